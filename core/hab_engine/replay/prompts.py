"""Sending a branch's model another system prompt or instruction. The agent keeps its own, so any agent works."""

from collections.abc import Sequence

import attrs

import hab
from hab.record.lineage import NewPrompt
from hab_engine.replay.cassette import part_of
from hab_models.calls import Call
from hab_models.clients.messages import signs_context
from hab_models.editing import Shown


class Prompts:
    """The prompts that are in force in one attempt. `instruction` is the one that its agent was given."""

    def __init__(self, instruction: str) -> None:
        self._instruction = instruction.strip()
        self._new_instruction: str | None = None
        self._new_system: str | None = None
        #: The call at which the system prompt was replaced, which identifies its conversation.
        self._first: tuple[Sequence[hab.Event], Sequence[hab.Tool]] = (), ()
        #: The replies that were written under the old prompts.
        self._earlier: set[object] = set()

    def add(self, prompt: NewPrompt, shown: Sequence[Shown], call: Call) -> None:
        """Use the prompt from this call on."""
        history = [each.event for each in shown]
        self._earlier |= {part_of(event) for event in history if isinstance(event, hab.Reply)}
        self._new_instruction = prompt.instruction or self._new_instruction
        if prompt.system:
            self._new_system, self._first = prompt.system, (history, call.tools)

    def apply(self, shown: list[Shown], call: Call, settings: hab.ModelSettings) -> list[tuple[int, str | None]]:
        """Edit a request. Returns each changed message's position, and the agent's own text there, if it had any."""
        changed: dict[int, str | None] = {}
        if self._new_system and self._is_same_conversation([each.event for each in shown], call.tools):
            changed[0] = own = system_prompt([each.event for each in shown])
            new = hab.Message("system", self._new_system)
            shown[: own is not None] = [Shown(new, None if own is None else shown[0].source)]
        for at, (event, source) in enumerate(shown):
            is_message = isinstance(event, hab.Message) and at not in changed
            if self._new_instruction and is_message and self._instruction in event.text:
                changed[at] = event.text
                text = event.text.replace(self._instruction, self._new_instruction.strip())
                shown[at] = Shown(attrs.evolve(event, text=text), source)
            elif changed and signs_context(settings) and self._has_stale_reasoning(event):
                assert isinstance(event, hab.Reply)
                shown[at] = Shown(attrs.evolve(event, reasoning="", native=()), source)
        return list(changed.items())

    def _is_same_conversation(self, history: Sequence[hab.Event], tools: Sequence[hab.Tool]) -> bool:
        """A side call, such as a request for a summary, has a system prompt for its own job, and keeps it."""
        first, first_tools = self._first
        has_same_opening = _opening(history) == _opening(first)
        if (own := system_prompt(history)) == system_prompt(first):
            return own is not None or has_same_opening
        # The agent may write its system prompt anew for each turn, with the time in it.
        has_same_tools = [tool.name for tool in tools] == [tool.name for tool in first_tools]
        return has_same_opening and has_same_tools and any(isinstance(event, hab.Reply) for event in history)

    def _has_stale_reasoning(self, event: hab.Event) -> bool:
        is_signed = isinstance(event, hab.Reply) and bool(event.native and (event.text.strip() or event.tool_calls))
        return is_signed and part_of(event) in self._earlier


def system_prompt(history: Sequence[hab.Event]) -> str | None:
    first = next(iter(history), None)
    return first.text if isinstance(first, hab.Message) and first.role == "system" else None


def _opening(history: Sequence[hab.Event]) -> str | None:
    return next((event.text for event in history if isinstance(event, hab.Message) and event.role == "user"), None)
