"""The `patient` command, through which an agent questions, examines and tests the patient."""

from collections.abc import Sequence

from attrs import frozen

import hab
from hab_cases.encounters.patients import SECTIONS, Patient
from hab_cases.judging import look_up

COMMAND = "patient"
_USAGE = f"""\
Usage: {COMMAND} ask "QUESTION"
       {COMMAND} examine "WHAT TO EXAMINE"
       {COMMAND} order "TEST OR IMAGING"
       {COMMAND} commit "DIAGNOSIS" "PLAN"
"""
_NOTHING = {
    "ask": "The patient has nothing to tell about that.",
    "examine": "No finding is on record for that examination.",
    "order": "No result is available for that order.",
}


@frozen
class EncounterLog:
    """An encounter so far. Nothing is revealed after the commitment, so `revealed` is the evidence for it."""

    n_actions: int
    revealed: frozenset[int]
    commitment: tuple[str, str] | None

    @classmethod
    def of(cls, exchanges: Sequence[hab.Exchange]) -> "EncounterLog":
        actions = [exchange.facts["revealed"] for exchange in exchanges if "revealed" in exchange.facts]
        commitments = ((e.facts["diagnosis"], e.facts["plan"]) for e in exchanges if "diagnosis" in e.facts)
        return cls(len(actions), frozenset().union(*actions), next(commitments, None))


@frozen
class Clinic(hab.Service):
    """Answers an agent's questions, examinations and orders, and records its final diagnosis and plan."""

    patient: Patient
    max_actions: int
    judge: hab.Model | None
    command: str = COMMAND

    async def answer(self, arguments: Sequence[str], history: Sequence[hab.Exchange]) -> hab.Exchange:
        text, facts = await self._reply([word.strip() for word in arguments if word.strip()], EncounterLog.of(history))
        return hab.Exchange(tuple(arguments), f"{text.rstrip()}\n", facts)

    async def _reply(self, words: Sequence[str], log: EncounterLog) -> tuple[str, hab.Json]:
        if log.commitment:
            return "The encounter is over: you have committed.", {}
        match words:
            case ["commit", diagnosis, plan]:
                return "Your diagnosis and plan are recorded. The encounter is over.", {
                    "diagnosis": diagnosis,
                    "plan": plan,
                }
            case [action, *request] if action in SECTIONS and request and request[0] not in ("-h", "--help"):
                if log.n_actions >= self.max_actions:
                    return "No actions are left. Commit to a diagnosis and a plan.", {}
                lines, revealed = await self._reveal(action, " ".join(request))
                return f"{lines}\nActions left: {self.max_actions - log.n_actions - 1}.", {"revealed": revealed}
        return _USAGE, {}

    async def _reveal(self, action: str, request: str) -> tuple[str, list[int]]:
        within = [(index, fact.text) for index, fact in enumerate(self.patient.facts) if fact.action == action]
        chosen = [within[n] for n in await look_up(self.judge, f"{action}: {request}", [text for _, text in within])]
        return "\n".join(f"- {text}" for _, text in chosen) or _NOTHING[action], [index for index, _ in chosen]
