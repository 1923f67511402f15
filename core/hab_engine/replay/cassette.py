"""The model calls of a recorded attempt, and finding the one that a new request repeats."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from attrs import define, evolve

import hab
from hab.files import load_json
from hab.record.history import squeezed
from hab.record.journal import Contents, Journal
from hab.record.lineage import NewPrompt
from hab_engine.agent.meters import REFUSED_CALLS
from hab_engine.replay.findings import contrast

#: Provider errors that count as the agent's ending, and not as a fault.
PROVIDER_STOPS = (hab.Ending.CONTEXT_OVERFLOW, hab.Ending.INVALID_OUTPUT)
_encode = json.JSONEncoder(sort_keys=True, default=dict).encode


class Part(NamedTuple):
    """What an event says. Ids are left out, since clients rewrite them."""

    kind: str
    text: str
    images: tuple[hab.Image, ...] = ()


class Request(NamedTuple):
    """A new call, as it is compared with the recorded ones."""

    history: Sequence[hab.Event]
    tools: Sequence[hab.Tool]
    helper: str | None = None


@define(eq=False, kw_only=True)
class RecordedCall:
    """A request as the harness made it, and its `reply`, its `failure`, or neither if it was cut off."""

    history: Sequence[hab.Event]
    tools: Sequence[hab.Tool]
    #: Its step. A call with no reply has the step of the next call that has one.
    step: int
    #: Its number in the journal.
    number: int
    api: str | None = None
    #: The model that was called, unless it was the agent's own.
    helper: str | None = None
    reply: hab.Reply | None = None
    failure: hab.Json | None = None
    #: The status and body of the provider's error, if it answered with one.
    error: hab.Json | None = None
    #: What `hab branch --message` added to the end of this request.
    messages: tuple[str, ...] = ()
    #: The prompts that `hab branch` brought in at this call.
    prompts: tuple[NewPrompt, ...] = ()
    #: The texts that the model was sent here in place of the agent's prompts.
    reworded: tuple[str, ...] = ()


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
        calls, step, messages, prompts = [], 1, list[str](), list[NewPrompt]()
        for number, request in enumerate(contents.requests, 1):
            added = inserted.get(number, {})
            messages += added.get("new", ())  # If this try failed, they belong to the next try.
            prompts += load_json(added.get("prompts", []), list[NewPrompt])
            # By position, the agent's own text where the model was sent another, or None if it had no such message.
            own = dict(added.get("was", ())) | dict.fromkeys(added.get("at", ()))
            history = (
                evolve(event, text=text) if at in own else event
                for at, event in enumerate(request.history)
                if (text := own.get(at, "")) is not None
            )
            calls.append(
                RecordedCall(
                    history=list(history),
                    tools=request.tools,
                    step=step,
                    number=number,
                    api=request.parameters.get("api"),
                    helper=request.parameters.get("helper"),
                    reply=request.reply,
                    failure=failures.get(number, {}).get("failure"),
                    error=errors.get(number),
                    messages=tuple(messages if added and request.reply else ()),
                    prompts=tuple(prompts if request.reply else ()),
                    reworded=tuple(request.history[at].text for at, _ in added.get("was", ())),
                )
            )
            del messages[: len(calls[-1].messages)], prompts[: len(calls[-1].prompts)]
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
        RecordedCall(history=s.shown, tools=s.conversation.tools, step=s.number, number=s.number, reply=s.reply)
        for s in steps
    ]


def agrees_with(calls: Sequence[RecordedCall], trajectory: hab.Trajectory) -> bool:
    """Whether each step's call got its reply, and was sent every text that the step was shown."""
    answered, steps = [(call, call.reply) for call in calls if call.reply], trajectory.numbered_steps
    if [part_of(reply) for _, reply in answered] != [part_of(step.reply) for step in steps]:
        return False
    inserted = {text for call in calls for text in (*call.messages, *call.reworded)}

    def texts(events: Sequence[hab.Event]) -> Counter[str]:
        return Counter(each.text for each in events if not isinstance(each, hab.Reply) and each.text not in inserted)

    return all(texts(step.shown) <= texts(call.history) for step, (call, _) in zip(steps, answered, strict=True))


def part_of(event: hab.Event) -> Part:
    if isinstance(event, hab.Reply):
        calls = [(call.name, call.malformed or call.arguments) for call in event.tool_calls]
        return Part("reply", f"{squeezed(event.text)} {_encode(calls)}")
    return Part(f"{event.role} message" if isinstance(event, hab.Message) else "tool result", event.text, event.images)


def definitions(tools: Sequence[hab.Tool], *, names_only: bool = False) -> str:
    if names_only:
        # Pi adds `__pi_deferred_placeholder__` for some models only, and no model can call it.
        return _encode([tool.name for tool in tools if not (tool.name.startswith("__") and tool.name.endswith("__"))])
    return _encode([(tool.name, tool.description, tool.parameters) for tool in tools])


class Cassette:
    """The calls that have not been repeated yet."""

    def __init__(self, calls: Sequence[RecordedCall]) -> None:
        # Among equal requests, match the needed ones first: a failed or cut-off try need not be repeated.
        self.unused = sorted(calls, key=lambda call: not is_needed(call))
        self._recorded: dict[int, Part] = {}

    def same(self, call: Request) -> RecordedCall | None:
        """The first unused call with the same history, and tools of the same names."""
        parts, names = [*map(part_of, call.history)], _names(call)
        candidates = (each for each in self._of_same_model(call) if len(each.history) == len(parts))
        return next((each for each in candidates if self._parts(each.history) == parts and _names(each) == names), None)

    def in_same_place(self, call: Request) -> RecordedCall | None:
        """The unused call that follows the same reply, whatever was printed since. Replies are recorded, so stay true.

        Several may: an agent can repeat itself, and a conversation's first call follows no reply.
        """
        last = [*map(part_of, _last_reply(call.history))]
        candidates = [
            each
            for each in self._of_same_model(call)
            if self._parts(_last_reply(each.history)) == last and bool(each.tools) == bool(call.tools)
        ]

        def fit(each: RecordedCall) -> tuple[bool, ...]:
            is_alike = _names(each) == _names(call), len(each.history) == len(call.history)
            return is_needed(each), self.is_due(each), *is_alike

        best = max(map(fit, candidates), default=None)
        if len(candidates := [each for each in candidates if fit(each) == best]) < 2:
            return next(iter(candidates), None)
        words = _words(call.history)
        return min(candidates, key=lambda each: len(words ^ _words(each.history)))

    def is_due(self, call: RecordedCall) -> bool:
        """Whether it is the next call, or was made before that one had its reply."""
        first = self.unused[0]
        return call is first or bool(call.reply and first.reply and call.reply.started_at < first.reply.finished_at)

    def describe_difference(self, call: Request) -> str:
        """How an unmatched request differs from the one that is due."""
        if not any(map(is_needed, self.unused)):
            return "The agent made a call after the last one that was recorded."
        due = self.unused[0]
        old, new = ("".join(part_of(each).text for each in _last_reply(c.history)) for c in (due, call))
        why = (
            f"It follows another reply. {contrast(old, new)}" if old != new else "It has other tools or another model."
        )
        return f"At step {due.step} the agent made a call that is not in the record. {why}"

    def _of_same_model(self, call: Request) -> Iterator[RecordedCall]:
        return (each for each in self.unused if each.helper == call.helper)

    def _parts(self, history: Sequence[hab.Event]) -> list[Part]:
        """The requests of one journal share their events, so each is turned into a part once."""
        for event in history:
            if id(event) not in self._recorded:
                self._recorded[id(event)] = part_of(event)
        return [self._recorded[id(event)] for event in history]


def _names(call: Request | RecordedCall) -> set[str]:
    return {tool.name for tool in call.tools}


def _last_reply(history: Sequence[hab.Event]) -> list[hab.Event]:
    return next(([event] for event in reversed(history) if isinstance(event, hab.Reply)), [])


def _words(history: Sequence[hab.Event]) -> set[str]:
    return {word for event in history for word in event.text.split()}


def is_needed(call: RecordedCall) -> bool:
    """Whether the call's outcome shaped what the agent did next, which an outage or an abandoned call does not."""
    kind = call.failure["kind"] if call.failure else None
    return bool(call.reply) or kind in (*PROVIDER_STOPS, *REFUSED_CALLS)
