"""An attempt's steps, and the conversations that they belong to."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import attrs
from attrs import field, frozen

from hab.conversation import Event, Json, Message, Reply, Tool, ToolResult
from hab.record.history import identity


@frozen
class Turn:
    """One step: a model call's reply, and the results of its tool calls as the model was first sent them.

    The call was shown its conversation so far and then the messages just before it, unless `context` says otherwise.
    The first turn of a conversation has the `parent` step that its history grew from, if any, and its own `tools`, if
    they are not the trajectory's.
    """

    reply: Reply
    results: tuple[ToolResult, ...] = ()
    conversation: int = field(default=1, kw_only=True)
    parent: int | None = field(default=None, kw_only=True)
    context: tuple[Event, ...] | None = field(default=None, kw_only=True)
    tools: tuple[Tool, ...] | None = field(default=None, kw_only=True)

    @functools.cached_property
    def events(self) -> tuple[Event, ...]:
        """The reply and its results as a history holds them. A result that names no call went back as a message."""
        return self.reply, *(
            each if each.call_id else Message("user", each.text, each.finished_at, images=each.images)
            for each in self.results
        )


@frozen(kw_only=True)
class Conversation:
    """Calls of which each was shown all of the one before, its reply, and more.

    `events` are exactly what the last call was shown, and then its reply. `steps` gives the position of each step's
    reply among them. Any other reply there is context, which the model did not write in this conversation.
    """

    number: int
    events: tuple[Event, ...]
    steps: Mapping[int, int]
    tools: tuple[Tool, ...] = ()
    parent: int | None = None

    def shown(self, step: int) -> tuple[Event, ...]:
        """What that step's call was sent."""
        return self.events[: self.steps[step]]


@frozen(kw_only=True)
class Trajectory:
    """Every turn in order, each after the messages that are new to it. `notes` are facts about the recording."""

    steps: tuple[Message | Turn, ...]
    tools: tuple[Tool, ...] = ()
    id: str = ""
    agent: str = "unknown"
    agent_version: str = "unknown"
    model: str | None = None
    notes: Json = field(factory=dict)

    @property
    def turns(self) -> list[Turn]:
        """The model calls. A `step` number elsewhere counts these, from 1."""
        return [step for step in self.steps if isinstance(step, Turn)]

    def conversations(self) -> list[Conversation]:
        """In the order in which they began. A plain loop has one."""
        opening: dict[int, Turn] = {}
        events: dict[int, tuple[Event, ...]] = {}
        steps: dict[int, dict[int, int]] = {}
        for step, (turn, shown) in enumerate(self._shown(), 1):
            opening.setdefault(turn.conversation, turn)
            events[turn.conversation] = (*shown, turn.reply)
            steps.setdefault(turn.conversation, {})[step] = len(shown)
        return [
            Conversation(
                number=number,
                events=events[number],
                steps=steps[number],
                tools=self.tools if turn.tools is None else turn.tools,
                parent=turn.parent,
            )
            for number, turn in opening.items()
        ]

    def first_shown(self) -> list[tuple[Event, ...]]:
        """For each step, what it was shown that no earlier call was, and that the model did not write itself."""
        known: set[object] = set()
        # Conversations share their events, so most need not be read again.
        met: set[int] = set()
        news: dict[int, tuple[Event, ...]] = {}
        starts: dict[int, tuple[Conversation, int]] = {}
        for conversation in self.conversations():
            positions = [-1, *conversation.steps.values()]
            starts |= {step: (conversation, at + 1) for step, at in zip(conversation.steps, positions, strict=False)}
        for step, (conversation, start) in sorted(starts.items()):
            *added, reply = conversation.events[start : conversation.steps[step] + 1]
            news[step] = tuple(event for event in added if start or not (id(event) in met or identity(event) in known))
            met.update(map(id, added))
            known.update(map(identity, (*news[step], reply)))
        return list(news.values())

    def only(self, conversation: Conversation) -> Self:
        """One conversation as a flat trajectory. Context that it did not write is there as turns that cost nothing."""
        turns = self.turns
        own = {at: turns[step - 1] for step, at in conversation.steps.items()}
        last = own[len(conversation.events) - 1]
        steps: list[Message | Turn] = []
        for at, event in enumerate((*conversation.events, *last.results)):
            if isinstance(event, Reply):
                reply = attrs.evolve(event, hidden_results=() if len(turns) > len(own) else event.hidden_results)
                steps.append(Turn(reply if at in own else attrs.evolve(reply, usage=Reply().usage)))
            elif isinstance(event, ToolResult) and steps and isinstance(turn := steps[-1], Turn):
                steps[-1] = Turn(turn.reply, (*turn.results, event))
            else:
                steps.append(event if isinstance(event, Message) else Message("user", event.text, images=event.images))
        return attrs.evolve(self, steps=tuple(steps), tools=conversation.tools)

    def to_atif(self) -> dict[str, Any]:
        """As Harbor's Agent Trajectory Interchange Format. Images are named as `images/NAME`."""
        from hab.record.atif import write_atif

        return write_atif(self)

    @classmethod
    def from_atif(cls, atif: Json, folder: Path | None = None) -> Self:
        """Read ATIF from any writer. Images are read from `folder`; without one, each leaves the mention `[image]`."""
        from hab.record.atif import read_atif

        return cls(**read_atif(atif, folder))

    def _shown(self) -> Iterator[tuple[Turn, tuple[Event, ...]]]:
        so_far: dict[int, tuple[Event, ...]] = {}
        for messages, turn in with_messages(self.steps):
            shown = (*so_far.get(turn.conversation, ()), *messages) if turn.context is None else turn.context
            so_far[turn.conversation] = (*shown, *turn.events)
            yield turn, shown


def with_messages(steps: Sequence[Message | Turn]) -> Iterator[tuple[list[Message], Turn]]:
    """Each turn, with the messages just before it."""
    messages: list[Message] = []
    for step in steps:
        if isinstance(step, Message):
            messages.append(step)
        else:
            yield messages, step
            messages = []
