"""The model calls of a recorded attempt, and finding the one that a new request repeats."""

import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from attrs import define

import hab
from hab.record.history import squeezed
from hab.record.journal import Contents, Journal
from hab_engine.agent.meters import REFUSED_CALLS
from hab_engine.replay.drift import Drift

#: Provider errors that count as the agent's ending, and not as a fault.
PROVIDER_STOPS = (hab.Ending.CONTEXT_OVERFLOW, hab.Ending.INVALID_OUTPUT)


class Part(NamedTuple):
    """A request's message, or its tool definitions. Ids are left out, since clients rewrite them."""

    kind: str
    text: str
    images: tuple[hab.Image, ...] = ()


@define(eq=False, kw_only=True)
class RecordedCall:
    """A request as the harness made it, and its `reply`, its `failure`, or neither if it was cut off."""

    history: Sequence[hab.Event]
    tools: Sequence[hab.Tool]
    #: Its step. A call with no reply has the step of the next call that has one.
    step: int
    api: str | None = None
    reply: hab.Reply | None = None
    failure: hab.Json | None = None
    #: The status and body of the provider's error, if it answered with one.
    error: hab.Json | None = None
    #: What `hab branch --message` added to the end of this request.
    messages: tuple[str, ...] = ()


def read_calls(run: hab.Run, attempt: hab.Attempt) -> list[RecordedCall]:
    """An attempt's calls. Raises `HabError` if its record does not have all that a replay needs."""
    trajectory, metadata = run.trajectory(attempt), attempt.metadata
    if attempt.status != "scored" or trajectory is None:
        raise hab.HabError("It has no verdict or no trajectory.")
    if reason := metadata.get("incomplete"):
        raise hab.HabError(f"Its record is incomplete: {reason}")
    if attempt.model is None:
        return []
    if metadata.get("isolation", "gateway") != "gateway":
        raise hab.HabError("Its agent called the provider directly, so no request was recorded.")
    calls = read_journal(run.file(attempt.journal)) if attempt.journal else []
    return calls or _from_trajectory(trajectory)


def read_journal(path: Path) -> list[RecordedCall]:
    try:
        contents = Contents().read(Journal(path))
        failures, errors, inserted = (
            {line["call"]: line for line in contents.other.get(kind, ())} for kind in ("response", "error", "inserted")
        )
        calls, step, messages = [], 1, list[str]()
        for number, request in enumerate(contents.requests, 1):
            added = inserted.get(number, {})
            messages += added.get("new", ())  # If this try failed, they belong to the next try.
            calls.append(
                RecordedCall(
                    history=[event for at, event in enumerate(request.history) if at not in added.get("at", ())],
                    tools=request.tools,
                    step=step,
                    api=request.parameters.get("api"),
                    reply=request.reply,
                    failure=failures.get(number, {}).get("failure"),
                    error=errors.get(number),
                    messages=tuple(messages if added and request.reply else ()),
                )
            )
            del messages[: len(calls[-1].messages)]
            step += request.reply is not None
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise hab.HabError(f"{path} is damaged ({error!r}).", "Restore it.") from error
    return calls


def _from_trajectory(trajectory: hab.Trajectory) -> list[RecordedCall]:
    """The calls of an attempt with no recorded requests, if its steps say exactly what they were shown."""
    steps = trajectory.numbered_steps
    if masked := next((step.number for step in steps if step.unknown_results), None):
        raise hab.HabError(f"Its requests were not recorded, and from step {masked} the harness rewrote its history.")
    return [
        RecordedCall(history=step.shown, tools=step.conversation.tools, step=step.number, reply=step.reply)
        for step in steps
    ]


def agrees_with(calls: Sequence[RecordedCall], trajectory: hab.Trajectory) -> bool:
    """Whether the calls hold the trajectory's replies, and every text that its steps were shown."""
    events = {id(event): event for call in calls for event in call.history}.values()
    sent = {part.text for part in map(part_of, events)} | {text for call in calls for text in call.messages}
    shown = (e for step in trajectory.numbered_steps for e in step.first_shown if not isinstance(e, hab.Reply))
    replies = Counter(part_of(call.reply) for call in calls if call.reply)
    return replies == Counter(part_of(turn.reply) for turn in trajectory.turns) and all(e.text in sent for e in shown)


def part_of(event: hab.Event) -> Part:
    if isinstance(event, hab.Reply):
        calls = [(call.name, call.malformed or call.arguments) for call in event.tool_calls]
        return Part("reply", f"{squeezed(event.text)} {json.dumps(calls, sort_keys=True, default=dict)}")
    return Part(f"{event.role} message" if isinstance(event, hab.Message) else "tool result", event.text, event.images)


class Cassette:
    """The calls that have not been repeated yet. With `names_only`, tools are compared by name."""

    def __init__(self, calls: Sequence[RecordedCall], drift: Drift, *, names_only: bool = False) -> None:
        # Among equal requests, match the needed ones first: a failed or cut-off try need not be repeated.
        self.unused = sorted(calls, key=lambda call: not is_needed(call))
        self._drift = drift
        self._names_only = names_only
        self._recorded: dict[int, Part] = {}

    def take(self, history: Sequence[hab.Event], tools: Sequence[hab.Tool]) -> RecordedCall | None:
        """The first unused call with an identical request, or else with one that differs only by drift."""
        new = [self._tools(tools), *map(part_of, history)]
        candidates = [call for call in self.unused if len(call.history) == len(history)]
        found = next((call for call in candidates if self._parts(call) == new), None)
        found = found or next((call for call in candidates if self._first_difference(call, new) is None), None)
        if found:
            self.unused.remove(found)
            for old, part in zip(self._parts(found), new, strict=True):
                self._drift.note(old.text, part.text)
        return found

    def describe_difference(self, history: Sequence[hab.Event], tools: Sequence[hab.Tool]) -> str:
        """How an unmatched request differs from the closest recorded request."""
        if not self.unused:
            return "The agent made a call after the last one that was recorded."
        new = [self._tools(tools), *map(part_of, history)]
        call = max(self.unused, key=lambda call: self._first_difference(call, new) or 0)
        at, old = self._first_difference(call, new) or 0, self._parts(call)
        if at >= min(len(old), len(new)):
            return f"At step {call.step} the request has {len(history)} messages, and had {len(call.history)}."
        if old[at].text == new[at].text and old[at].images != new[at].images:
            return f"At step {call.step} an image differs."
        return f"At step {call.step} a {old[at].kind} differs. {self._drift.contrast(old[at].text, new[at].text)}"

    def _first_difference(self, call: RecordedCall, new: Sequence[Part]) -> int | None:
        old, mask = self._parts(call), self._drift.mask
        for at, (a, b) in enumerate(zip(old, new, strict=False)):
            if a != b and (a.kind, a.images, mask(a.text)) != (b.kind, b.images, mask(b.text)):
                return at
        return None if len(old) == len(new) else min(len(old), len(new))

    def _parts(self, call: RecordedCall) -> list[Part]:
        """The requests of one journal share their events, so each is turned into a part once."""
        for event in call.history:
            if id(event) not in self._recorded:
                self._recorded[id(event)] = part_of(event)
        return [self._tools(call.tools), *(self._recorded[id(event)] for event in call.history)]

    def _tools(self, tools: Sequence[hab.Tool]) -> Part:
        described = [
            tool.name if self._names_only else (tool.name, tool.description, tool.parameters) for tool in tools
        ]
        return Part("tool's definition", json.dumps(described, sort_keys=True, default=dict))


def is_needed(call: RecordedCall) -> bool:
    """Whether the call's outcome shaped what the agent did next, which an outage or an abandoned call does not."""
    kind = call.failure["kind"] if call.failure else None
    return bool(call.reply) or kind in (*PROVIDER_STOPS, *REFUSED_CALLS)
