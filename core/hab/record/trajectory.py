"""An attempt's trajectory: its messages and turns as recorded, and the steps and conversations derived from them."""

import functools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from attrs import field, frozen

from hab.conversation import Event, Json, Message, Reply, Tool, ToolResult
from hab.record.history import EventNumbers


@frozen
class Turn:
    """A model call's reply, and the results of its tool calls as the model was first sent them.

    The call was shown its conversation so far plus the messages just before it, unless `context` gives its history.
    A conversation's first turn has the `parent` step that its history grew from, if any, and has `tools` if they
    differ from the trajectory's. `helper` is the `PROVIDER/NAME` of the helper model that replied, if one did.
    """

    reply: Reply
    results: tuple[ToolResult, ...] = ()
    conversation: int = field(default=1, kw_only=True)
    parent: int | None = field(default=None, kw_only=True)
    context: tuple[Event, ...] | None = field(default=None, kw_only=True)
    tools: tuple[Tool, ...] | None = field(default=None, kw_only=True)
    helper: str | None = field(default=None, kw_only=True)

    @functools.cached_property
    def events(self) -> tuple[Event, ...]:
        """The reply and its results as a history holds them. A result with no call id was sent as a user message."""
        return self.reply, *(
            result if result.call_id else Message("user", result.text, result.finished_at, images=result.images)
            for result in self.results
        )


@frozen(kw_only=True)
class Conversation:
    """A series of model calls in which each request extends the previous request and its reply.

    `events` are exactly what the last call was shown, and then its reply. `steps` maps each step's number to the
    position of its reply in `events`. Any other reply there is context that the model did not write here.
    """

    number: int
    events: tuple[Event, ...]
    steps: Mapping[int, int]
    tools: tuple[Tool, ...] = ()
    parent: int | None = None

    def shown(self, step: int) -> tuple[Event, ...]:
        """What that step's call was sent."""
        return self.events[: self.steps[step]]


@frozen(kw_only=True, eq=False)
class Step:
    """One answered model call: what it was shown, its reply and its results. Steps are numbered from 1."""

    number: int
    turn: Turn
    conversation: Conversation = field(repr=False)
    #: The step before it in its conversation, or else the step that its conversation grew from.
    previous: "Step | None" = field(repr=False)
    #: What it was shown that no earlier step was shown or wrote.
    first_shown: tuple[Event, ...]
    #: Whether its results are known only from the harness's report, since no later call was sent them.
    is_unsent: bool
    is_last: bool
    _event_numbers: EventNumbers = field(repr=False)

    @property
    def reply(self) -> Reply:
        return self.turn.reply

    @property
    def results(self) -> tuple[ToolResult, ...]:
        return self.turn.results

    @property
    def position(self) -> int:
        """The index of its reply in its conversation's events."""
        return self.conversation.steps[self.number]

    @property
    def shown(self) -> tuple[Event, ...]:
        """All that the call was sent. It is exact except for `unknown_results`."""
        return self.conversation.shown(self.number)

    @property
    def unknown_results(self) -> tuple[str, ...]:
        """The ids of calls whose original output is in `shown`, although the model saw an unrecorded replacement."""
        # A recorded request that masks a result starts a new conversation, which holds the replacement text.
        # So results hidden in the first conversation are known only from a harness's report.
        return self.reply.hidden_results if self.conversation.number == 1 else ()

    @property
    def starts_conversation(self) -> bool:
        return self.previous is None or self.previous.conversation is not self.conversation

    @property
    def added(self) -> Sequence[Event]:
        """What it was shown beyond the previous step's history, reply and results: new messages and rewritten text."""
        return self._changes[0]

    @property
    def n_removed(self) -> int:
        """How many events of the previous step's history, reply and results were dropped or rewritten."""
        masked = set(self.unknown_results).difference(self.previous.unknown_results) if self.previous else ()
        return self._changes[1] + len(masked)

    @functools.cached_property
    def _changes(self) -> tuple[list[Event], int]:
        if (previous := self.previous) is None:
            return list(self.shown), 0
        if self.starts_conversation:
            before, after = (*previous.shown, *previous.turn.events), self.shown
        else:
            before, after = previous.turn.events[1:], self.conversation.events[previous.position + 1 : self.position]
        unmatched = Counter(map(self._event_numbers, before))
        added = []
        for event in after:
            if unmatched[key := self._event_numbers(event)]:
                unmatched[key] -= 1
            else:
                added.append(event)
        return added, unmatched.total()


@frozen(kw_only=True)
class Trajectory:
    """`steps` are ATIF's: every turn in order, each after its new messages. `notes` are facts about the recording."""

    steps: tuple[Message | Turn, ...]
    tools: tuple[Tool, ...] = ()
    id: str = ""
    agent: str = "unknown"
    agent_version: str = "unknown"
    model: str | None = None
    notes: Json = field(factory=dict)

    @property
    def turns(self) -> list[Turn]:
        """The model calls. Step number n is `turns[n - 1]`."""
        return [step for step in self.steps if isinstance(step, Turn)]

    @property
    def unanswered(self) -> list[Message]:
        """The messages after the last turn."""
        last = max((at for at, step in enumerate(self.steps) if isinstance(step, Turn)), default=-1)
        return [step for step in self.steps[last + 1 :] if isinstance(step, Message)]

    @functools.cached_property
    def numbered_steps(self) -> tuple[Step, ...]:
        """Each model call with what it was shown. Step number n is `numbered_steps[n - 1]`."""
        turns, unsent = self.turns, set(self.notes.get("unsent_results") or ())
        steps: dict[int, Step] = {}
        latest: dict[int, Step] = {}
        numbers, seen = EventNumbers(), set[int]()
        for number, turn in enumerate(turns, 1):
            conversation, previous = self._conversations[turn.conversation], latest.get(turn.conversation)
            *new, reply = conversation.events[previous.position + 1 if previous else 0 : conversation.steps[number] + 1]
            if previous is None:  # A conversation's opening may repeat what other conversations were shown.
                new = [event for event in new if numbers(event) not in seen]
            seen.update(map(numbers, (*new, reply)))
            steps[number] = latest[turn.conversation] = Step(
                number=number,
                turn=turn,
                conversation=conversation,
                previous=previous or steps.get(conversation.parent or 0),
                first_shown=tuple(new),
                is_unsent=number in unsent,
                is_last=number == len(turns),
                event_numbers=numbers,
            )
        return tuple(steps.values())

    def texts_shown(self) -> Iterator[tuple[int, str]]:
        """Each text that was sent to the model, with the number of the first call that was shown it."""
        for step in self.numbered_steps:
            for event in step.first_shown:
                if not (isinstance(event, ToolResult) and event.call_id in step.unknown_results):
                    yield step.number, event.text

    def conversations(self) -> list[Conversation]:
        """In the order in which they began. A plain loop has one."""
        return list(self._conversations.values())

    def to_atif(self) -> dict[str, Any]:
        """As Harbor's Agent Trajectory Interchange Format. Images are named as `images/NAME`."""
        from hab.record.atif import write_atif

        return write_atif(self)

    @classmethod
    def from_atif(cls, atif: Json, folder: Path | None = None) -> Self:
        """Read ATIF from any writer. Images are read from `folder`, or else become the text `[image]`."""
        from hab.record.atif import read_atif

        return cls(**read_atif(atif, folder))

    @functools.cached_property
    def _conversations(self) -> dict[int, Conversation]:
        first_turns: dict[int, Turn] = {}
        histories: dict[int, list[Event]] = {}
        positions: dict[int, dict[int, int]] = {}
        messages: list[Message] = []
        n_turns = 0
        for step in self.steps:
            if isinstance(step, Message):
                messages.append(step)
                continue
            n_turns += 1
            first_turns.setdefault(step.conversation, step)
            history = histories.setdefault(step.conversation, [])
            if step.context is None:
                history += messages
            else:
                history[:] = step.context
            positions.setdefault(step.conversation, {})[n_turns] = len(history)
            history += step.events
            messages = []
        return {
            number: Conversation(
                number=number,
                events=tuple(histories[number][: positions[number][max(positions[number])] + 1]),
                steps=positions[number],
                tools=self.tools if turn.tools is None else turn.tools,
                parent=turn.parent,
            )
            for number, turn in first_turns.items()
        }
