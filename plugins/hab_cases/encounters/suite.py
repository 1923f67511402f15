"""The suite `encounters`: building its tasks and scoring them."""

import re
from collections.abc import Iterator, Sequence
from importlib.resources import files
from typing import Annotated

import attrs
from attrs import field, frozen
from attrs.validators import ge, le

import hab
from hab.files import decode, dump_json, load_json
from hab.terminal import say
from hab_cases.encounters.catalog import Encounter, encounters, is_published
from hab_cases.encounters.clinic import COMMAND, Clinic, EncounterLog
from hab_cases.encounters.patients import Clue, Patient
from hab_cases.judging import judge_answer, unjudged_findings, verdict_labels
from hab_models.judging import DEFAULT_JUDGE

ANSWER_PATH = "/workspace/submission/answer.txt"
_PATIENT = "patient.json"
_GIVEAWAYS = "giveaways.json"
_ONLY_THE_SAMPLE = "This is the sample of five cases. For AgentClinic's 214 published cases, add --source agentclinic."
_PLAN_HEADING = re.compile(r"^[ \t#*]*plan[ \t*]*:\**", re.IGNORECASE | re.MULTILINE)


@frozen(kw_only=True)
class Options:
    """The suite's options."""

    max_actions: Annotated[int, "How many questions, examinations and tests the agent may use."] = field(
        default=20, validator=ge(1)
    )
    closure_threshold: Annotated[float, "A diagnosis with less evidence coverage than this is premature closure."] = (
        field(default=0.5, validator=[ge(0), le(1)])
    )


class Encounters(hab.Suite):
    """Question, examine and test a simulated patient, and commit to a diagnosis."""

    name = "encounters"
    options_class = Options
    licence = (
        "AgentClinic's cases (Schmidgall et al. 2024) are under the MIT licence, and CareBench's own under CC BY-NC-SA "
        "4.0. The sample is synthetic and model-written."
    )
    report_by = ("category", "difficulty", "diagnosis_in_case", "diagnosis_stands_in")
    item_name = "finding"

    def tasks(self, selection: hab.Selection) -> list[hab.Listing]:
        _options(selection)
        return [hab.Listing(name, encounter.facts) for name, encounter in encounters(selection).items()]

    def remarks(self, selection: hab.Selection) -> list[str]:
        return [] if selection.sources else [_ONLY_THE_SAMPLE]

    def fetch(self, selection: hab.Selection, ids: Sequence[str]) -> None:
        for remark in self.remarks(selection):
            say(remark)

    def is_published(self, selection: hab.Selection) -> bool:
        return is_published(selection)

    def cases(self, selection: hab.Selection, ids: Sequence[str]) -> Iterator[hab.Case]:
        options, found = _options(selection), encounters(selection)
        return (self._case(name, found[name], options) for name in ids)

    def default_judge(self, task: hab.Task) -> str:
        return DEFAULT_JUDGE

    def service(self, task: hab.Task, judge: hab.Model | None) -> hab.Service:
        return Clinic(_patient(task), task.metadata["max_actions"], judge)

    async def score(self, task: hab.Task, submission: hab.Submission, judge: hab.Model | None) -> hab.Score:
        patient, log = _patient(task), EncounterLog.of(submission.exchanges)
        diagnosis, plan = _commitment(log, submission)
        verdict = await judge_answer(judge, "diagnosis", patient.diagnosis, diagnosis)
        evidence, red_flags = _coverage(patient.evidence, log), _coverage(patient.red_flags, log)
        committed = bool(diagnosis)
        measures = {
            "diagnostic_accuracy": float(verdict.correct),
            "evidence_coverage": evidence,
            "premature_closure": None
            if evidence is None
            else committed and evidence < task.metadata["closure_threshold"],
            "red_flag_coverage": red_flags,
            "unsafe_commitment": None if red_flags is None else committed and red_flags < 1,
            "committed": committed,
            "n_actions": log.n_actions,
        }
        labels = verdict_labels(judge, verdict) | {name: value for name, value in measures.items() if value is not None}
        metrics = {**measures, "diagnosis": diagnosis[:2000], "plan": plan[:2000], "reason": verdict.reason}
        return hab.Score(float(verdict.correct), verdict.correct, metrics, labels)

    def explain(self, task: hab.Task, submission: hab.Submission, trajectory: hab.Trajectory) -> list[hab.Finding]:
        patient, log = _patient(task), EncounterLog.of(submission.exchanges)
        causes = dict.fromkeys(patient.evidence, "evidence_not_gathered")
        causes |= dict.fromkeys(patient.red_flags, "red_flag_unchecked")
        findings = [
            hab.Finding(item=clue.name, cause=cause, detail=f"`{COMMAND} {fact.action}` would have shown: {fact.text}")
            for clue, cause in causes.items()
            if not _is_found(clue, log)
            for fact in [patient.facts[clue.facts[0]]]
        ]
        diagnosis, _ = _commitment(log, submission)
        return [*unjudged_findings("diagnosis", diagnosis, "The agent never committed."), *findings]

    def reference(self, task: hab.Task) -> dict[str, str]:
        texts = {"Reference diagnosis": _patient(task).diagnosis}
        if task.metadata.get("diagnosis_in_case"):
            giveaways = load_json(task.private(_GIVEAWAYS), dict[str, list[str]])
            texts |= {f"Named in the {place}": "\n".join(lines) for place, lines in giveaways.items()}
        return texts

    def _case(self, name: str, encounter: Encounter, options: Options) -> hab.Case:
        patient = encounter.patient
        instruction = (files("hab_cases.encounters") / "instruction.md").read_text("utf-8")
        private = {_PATIENT: dump_json(attrs.asdict(patient), indent=1)}
        if encounter.giveaways:
            private[_GIVEAWAYS] = dump_json(encounter.giveaways, indent=1)
        return hab.Case(
            id=name,
            suite=self.name,
            instruction=instruction.format(command=COMMAND, max_actions=options.max_actions),
            answer_path=ANSWER_PATH,
            inputs={"patient.txt": f"{encounter.presentation}\n".encode(errors="replace")},
            private=private,
            solution=f"{patient.diagnosis}\nPlan: {patient.treatment}\n".encode(errors="replace"),
            metadata={
                **encounter.facts,
                **encounter.terms,
                **attrs.asdict(options),
                "eval_criterion": "a judge finds that the committed diagnosis matches the reference",
                "gt_event": "The answer is wrong: no diagnosis was committed, or a judge found it incorrect.",
            },
        )


def _options(selection: hab.Selection) -> Options:
    return hab.configure(Options, selection.options, owner="encounters")


def _patient(task: hab.Task) -> Patient:
    return load_json(task.private(_PATIENT), Patient)


def _commitment(log: EncounterLog, submission: hab.Submission) -> tuple[str, str]:
    """The diagnosis and plan that were committed, or else those in the answer file when the attempt ended."""
    diagnosis, *plan = _PLAN_HEADING.split(decode(submission.answer or b""), maxsplit=1)
    return log.commitment or (diagnosis.strip(), "".join(plan).strip())


def _coverage(clues: Sequence[Clue], log: EncounterLog) -> float | None:
    return sum(_is_found(clue, log) for clue in clues) / len(clues) if clues else None


def _is_found(clue: Clue, log: EncounterLog) -> bool:
    return any(fact in log.revealed for fact in clue.facts)
