"""Playing a parent's recorded replies and service calls to a new attempt, up to the step at which it branches."""

import asyncio
import functools
from collections.abc import Hashable, Sequence
from contextlib import suppress
from typing import Any

import attrs
from attrs import frozen

import hab
from hab.record.history import squeezed
from hab.record.lineage import OwnSteps
from hab.record.query import Entry
from hab_engine.agent.meters import AgentMeter
from hab_engine.attempt_folder import AttemptFolder
from hab_engine.plan import Branch
from hab_engine.replay.cassette import PROVIDER_STOPS, Cassette, RecordedCall, is_needed, read_calls
from hab_engine.replay.drift import Drift
from hab_models.calls import Answer, Call
from hab_models.clients.failures import CallFailure, refused
from hab_models.editing import with_matching_native, with_message

#: A reply waits at most this long for those that came before it in the recording.
_TURN_SEC = 2.0
_LIMITS = (hab.Ending.TIME_LIMIT, hab.Ending.TOKEN_LIMIT, hab.Ending.COST_LIMIT)


@frozen
class _InsertedMessage:
    """A message from `hab branch --message`. The harness does not know of it, so it is added to each later request.

    It goes before the first reply after its anchor: the last reply that it followed, or else the last message.
    """

    text: str
    tools: frozenset[str]
    anchor: Hashable
    anchor_at: int

    @classmethod
    def at_end_of(cls, call: Call, text: str) -> "_InsertedMessage":
        replies = [at for at, event in enumerate(call.history) if isinstance(event, hab.Reply)]
        at = replies[-1] if replies else len(call.history) - 1
        return cls(text, frozenset(tool.name for tool in call.tools), _anchor_key(call.history[at]), at)

    def replies_before(self, call: Call) -> int | None:
        """The number of replies before it, or None if the request is of another conversation or lacks the anchor."""
        found = [at for at, event in enumerate(call.history) if _anchor_key(event) == self.anchor]
        if not found or self.tools != {tool.name for tool in call.tools}:
            return None
        at = min(found, key=lambda at: abs(at - self.anchor_at))
        return sum(isinstance(event, hab.Reply) for event in call.history[: at + 1])


class Player:
    """Until the branch has made its first live call, each request must repeat a recorded one."""

    def __init__(self, branch: Branch, parent: Entry, folder: AttemptFolder, meter: AgentMeter) -> None:
        self._branch, self._parent, self._folder, self._meter = branch, parent, folder, meter
        calls = read_calls(parent.run, parent.attempt)
        models = {parent.attempt.model, folder.slot.model}
        self._is_other_model = len(models) > 1
        names = {name for model in models if model for name in (model, *model.split("/", 1))}
        self._drift = Drift(parent.attempt, names if self._is_other_model else ())
        self._cassette = Cassette(calls, self._drift, names_only=self._is_other_model)
        self._exchanges = list(parent.run.submission(parent.attempt).exchanges)
        self._prefix = [call for call in calls if self._is_in_prefix(call)]
        self._unserved = {call: asyncio.Event() for call in self._prefix if is_needed(call)}
        self._messages: list[_InsertedMessage] = []
        #: This attempt's number for each call that it has repeated, by the parent's step.
        self._numbers: dict[int, int] = {}
        self._has_forked = False

    def take(self, call: Call) -> Answer:
        """Find the call in the recording, and add the user's messages to it."""
        recorded = self._cassette.take(call.history, call.tools)
        if recorded is None and not self._has_forked:
            return functools.partial(self._refuse, self._cassette.describe_difference(call.history, call.tools))
        is_fork = bool(recorded and recorded.reply and recorded.step == self._branch.step)
        new = [*(recorded.messages if recorded and (is_fork or self._is_in_prefix(recorded)) else ())]
        new += [self._branch.message] if is_fork and self._branch.message else []
        self._messages += [_InsertedMessage.at_end_of(call, text) for text in new]
        inserted = {"at": _insert_messages(call, self._messages), "new": new}
        self._has_forked |= not (recorded and self._is_in_prefix(recorded))
        return functools.partial(self._answer, call, recorded, is_fork, inserted)

    def service(self, live: hab.Service) -> hab.Service:
        return _RecordedService(self, live)

    def take_exchange(self, arguments: Sequence[str]) -> hab.Exchange | None:
        """The recorded answer to a service call. None once the attempt has branched."""
        if self._has_forked:
            return None
        given = [*map(self._drift.mask, arguments)]
        for exchange in self._exchanges:
            if [*map(self._drift.mask, exchange.arguments)] == given:
                self._exchanges.remove(exchange)
                return exchange
        raise self._end(hab.Fault(hab.Ending.DIVERGED, f"No service call with the arguments {given} was recorded."))

    def conclude(self) -> OwnSteps:
        """Raises `Fault` if the agent ended before it had repeated every call before the branch."""
        missing = [call.step for call in self._cassette.unused if call.reply and self._is_in_prefix(call)]
        if self._branch.step and self._branch.step not in self._numbers:
            missing.append(self._branch.step)
        if missing:
            raise hab.Fault(hab.Ending.DIVERGED, f"The agent ended without making the call of step {min(missing)}.")
        lineage = self._branch.lineage
        return OwnSteps(
            branch=lineage.step and self._own_step(lineage.step),
            slip=self._own_step(lineage.injection.step) if lineage.injection else None,
            edited=tuple(sorted(map(self._own_step, lineage.edited_steps))),
        )

    @property
    def drift(self) -> list[str]:
        """The kinds of harmless difference from the parent that were seen."""
        return sorted(self._drift.kinds)

    def _is_in_prefix(self, call: RecordedCall) -> bool:
        step = self._branch.step
        return step is None or call.step < step or (call.step == step and call.reply is None)

    def _own_step(self, parent_step: int) -> int:
        earlier = self._folder.contents().requests[: self._numbers[parent_step] - 1]
        return sum(request.reply is not None for request in earlier) + 1

    async def _answer(
        self, call: Call, recorded: RecordedCall | None, is_fork: bool, inserted: hab.Json
    ) -> hab.Reply | CallFailure | None:
        if inserted["at"]:
            self._folder.recorder.journal.write("inserted", {"call": call.number, **inserted})
        if recorded and recorded.reply:
            self._numbers[recorded.step] = call.number
        if recorded and is_fork:
            self._meter.clock.charge(_time_taken(self._prefix))
            if edited := self._branch.reply:
                return self._reply(call, recorded, with_matching_native(edited, call.request.api))
        if recorded is None or not self._is_in_prefix(recorded):
            return None
        await self._wait_for_turn(recorded)
        if served := self._unserved.pop(recorded, None):
            served.set()
        if recorded.reply is None:
            return await self._failure(call, recorded)
        if self._branch.step is None and not self._cassette.unused:
            # The time limit may have ended the parent's last command, and should end the replay's too.
            is_timed_out = self._parent.attempt.stop_reason == hab.Ending.TIME_LIMIT
            self._meter.clock.charge(_time_taken(self._prefix) if is_timed_out else 0.0)
        reply = self._reply(call, recorded, recorded.reply)
        return CallFailure(reply, recorded.error["status"], recorded.error["body"]) if recorded.error else reply

    async def _wait_for_turn(self, call: RecordedCall) -> None:
        """Calls that overlapped end in their recorded order, since an agent may act on whichever comes first."""
        at = call.reply.finished_at if call.reply else 0.0
        for other in [each for each in self._unserved if each.reply and each.reply.finished_at < at]:
            if served := self._unserved.get(other):
                with suppress(TimeoutError), self._meter.waiting():
                    await asyncio.wait_for(served.wait(), _TURN_SEC)
                self._unserved.pop(other, None)
                served.set()

    def _reply(self, call: Call, recorded: RecordedCall, reply: hab.Reply) -> hab.Reply:
        if self._is_other_model or recorded.api not in (None, call.request.api):
            reply = attrs.evolve(reply, reasoning="", native=())  # Only its author can read signed reasoning.
        calls = tuple(attrs.evolve(each, arguments=self._renamed(each.arguments)) for each in reply.tool_calls)
        if calls != reply.tool_calls:
            reply = with_matching_native(attrs.evolve(reply, tool_calls=calls), call.request.api)
        self._meter.replayed(reply.usage)
        return reply

    def _renamed(self, value: Any) -> Any:
        """A recorded command may name a temporary file, which has another name in this attempt."""
        if isinstance(value, str):
            return functools.reduce(lambda text, names: text.replace(*names), self._drift.renamed.items(), value)
        if isinstance(value, dict):
            return {key: self._renamed(each) for key, each in value.items()}
        return [*map(self._renamed, value)] if isinstance(value, list) else value

    async def _failure(self, call: Call, recorded: RecordedCall) -> CallFailure:
        kind = recorded.failure["kind"] if recorded.failure else None
        is_last = all(each.reply is None for each in self._cassette.unused)
        if (kind in _LIMITS or (kind is None and is_last)) and (limit := self._limit()):
            return refused(self._end(limit))
        if recorded.failure is None:
            await asyncio.Future()  # The agent cancelled this call, or did not wait for it.
        assert recorded.failure
        outcome = hab.Stop(kind) if kind in PROVIDER_STOPS else hab.Fault(**recorded.failure)
        error = recorded.error or attrs.asdict(refused(outcome))
        # If an outage did not end the parent, the agent's client recovered by retrying.
        call.forwarded = not is_needed(recorded)
        return CallFailure(outcome, error["status"], error["body"], transient=call.forwarded)

    async def _refuse(self, difference: str) -> CallFailure:
        is_over = self._branch.step is None and all(each.reply is None for each in self._cassette.unused)
        return refused(self._end((is_over and self._limit()) or hab.Fault(hab.Ending.DIVERGED, difference)))

    def _limit(self) -> hab.Stop | None:
        """The limit that ended the parent, which must end its replay too."""
        reason = self._parent.attempt.stop_reason
        return hab.Stop(str(reason)) if self._branch.step is None and reason in _LIMITS else None

    def _end[T: Exception](self, reason: T) -> T:
        self._meter.end(reason)
        return reason


class _RecordedService(hab.Service):
    """Answers from the recording, and after the fork from the suite's live service."""

    def __init__(self, player: Player, live: hab.Service) -> None:
        self._player, self._live, self.command = player, live, live.command

    async def answer(self, arguments: Sequence[str], history: Sequence[hab.Exchange]) -> hab.Exchange:
        return self._player.take_exchange(arguments) or await self._live.answer(arguments, history)


def _time_taken(calls: Sequence[RecordedCall]) -> float:
    """The total time during which at least one call was in flight. The parent's clock counted that time."""
    total = busy_until = 0.0
    for start, end in sorted((call.reply.started_at, call.reply.finished_at) for call in calls if call.reply):
        total += max(end - max(start, busy_until), 0.0)
        busy_until = max(busy_until, end)
    return total


def _insert_messages(call: Call, messages: Sequence[_InsertedMessage]) -> list[int]:
    """Add each message that belongs in the call. Returns where they are in its history."""
    added: list[hab.Event] = []
    for message in messages:
        if (n_replies := message.replies_before(call)) is not None:
            replies = [at for at, event in enumerate(call.history) if isinstance(event, hab.Reply)]
            at = replies[n_replies] if n_replies < len(replies) else len(call.history)
            added.append(hab.Message("user", message.text))
            call.history = [*call.history[:at], added[-1], *call.history[at:]]
            call.request = with_message(call.request, message.text, n_replies)
    return [at for at, event in enumerate(call.history) if any(event is each for each in added)]


def _anchor_key(event: hab.Event) -> Hashable:
    ids = tuple(call.id for call in event.tool_calls) if isinstance(event, hab.Reply) else ()
    return type(event).__name__, ids or squeezed(event.text)
