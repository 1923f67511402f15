"""Retrying, metering and recording one attempt's model calls, from `complete` and from the gateway alike."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine, Hashable, Sequence
from typing import Any, Protocol

import attrs
from attrs import define, field

import hab
from hab.files import dump_json
from hab.record.history import write_event
from hab.record.journal import Journal
from hab_models.backoff import Backoff, Throttle
from hab_models.budget import Meter
from hab_models.clients import DIALECTS
from hab_models.clients.dialect import without
from hab_models.clients.failures import CallFailure, Failed, blame_model_output, refused, transport_failure
from hab_models.clients.upstream import Received, Upstream, WireRequest

#: A shorter silence is not a stall, and an action this soon after a reply counts as a reaction to that reply.
_REACTION_SEC = 1.0
#: Stands for any request for embeddings, among the calls that have failed.
EMBEDDINGS = "embeddings"


class Listener(Protocol):
    """Receives the events of a streamed reply as they arrive."""

    def add(self, event: hab.Json) -> None: ...

    def restart(self) -> None:
        """Discard the events so far, because the call is being retried."""


@define
class Call:
    """A request, the conversation that it shows the model, and its progress."""

    request: WireRequest
    history: Sequence[hab.Event]
    tools: Sequence[hab.Tool]
    listener: Listener | None = None
    #: The response to the latest try.
    received: Received = field(factory=Received)
    #: Part of the reply has reached the agent, so a retry can no longer replace it.
    forwarded: bool = False
    #: The provider has throttled or failed this call at least once.
    delayed: bool = False
    #: The call's number in the journal.
    number: int = 0
    #: The `PROVIDER/NAME` of the helper model that it asks, or None for the attempt's own model.
    helper: str | None = None


#: Returns a call's recorded outcome, or None if the provider should be called.
type Answer = Callable[[], Awaitable[hab.Reply | CallFailure | None]]


class Playback(Protocol):
    """Answers calls from an earlier attempt's record."""

    def take(self, call: Call, settings: hab.ModelSettings) -> Answer:
        """Inspect and possibly modify a call before it is recorded. The result is awaited after recording."""


class Calls:
    """Makes one attempt's calls to one model, and cancels any that remain when the attempt ends.

    Those of a helper model are given the `main` model's, with which they share what has failed and been answered.
    """

    def __init__(
        self,
        settings: hab.ModelSettings,
        upstream: Upstream,
        throttle: Throttle,
        meter: Meter,
        journal: Journal | None,
        playback: Playback | None = None,
        main: "Calls | None" = None,
    ) -> None:
        self._main = main or self
        self.helper = settings.id if main else None
        self.playback = playback
        self.settings = settings
        self.upstream = upstream
        self.meter = meter
        self.journal = journal
        self.throttle = throttle
        self._in_flight: set[asyncio.Task[Any]] = set()
        self._unanswered: set[Hashable] = main._unanswered if main else set()
        self._has_offered_tools = False
        self._replied_at = 0.0
        #: Twice the slowest reply so far.
        self._stall_sec = _REACTION_SEC
        self.closed = False

    def start[T](self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Run `work` as a task that does not outlive the attempt."""
        task = asyncio.create_task(work)
        self._in_flight.add(task)
        task.add_done_callback(self._in_flight.discard)
        if self.closed:
            task.cancel()
        return task

    async def close(self) -> None:
        self.closed = True
        for task in self._in_flight:
            task.cancel()
        await asyncio.gather(*self._in_flight, return_exceptions=True)

    async def make(self, call: Call) -> hab.Reply | CallFailure:
        """Run a call to its outcome, and report that to the meter."""
        result = await self._make(call)
        await self.meter.before_outcome()
        return result

    async def _make(self, call: Call) -> hab.Reply | CallFailure:
        call.helper = self.helper
        self._has_offered_tools |= bool(call.tools)
        try:
            result = await self._call_with_journal(call)
        except asyncio.CancelledError:
            if not self.closed and self._was_delayed_by_provider(call):
                self.remember_fault(None, hab.Fault(hab.Ending.PROVIDER, "The agent gave up waiting for its model."))
            raise
        except hab.Fault as error:
            result = refused(error)
        except Exception as error:
            return self.internal_error(error)
        outcome = result.outcome if isinstance(result, CallFailure) else result
        if isinstance(outcome, hab.Fault) and isinstance(result, CallFailure) and result.transient and call.forwarded:
            self.remember_fault(_retry_key(call), outcome)
            return result
        if isinstance(outcome, hab.Reply):
            self._on_reply(call, outcome)
        self.meter.ended(outcome)
        return result

    def _on_reply(self, call: Call, reply: hab.Reply) -> None:
        self._main._replied_at = time.monotonic()
        self._stall_sec = max(self._stall_sec, 2 * (reply.finished_at - reply.started_at))
        self.forget_faults(None, EMBEDDINGS, _retry_key(call))

    def forget_faults(self, *kinds: Hashable) -> None:
        if self._unanswered:
            self._unanswered.difference_update(kinds)
            if not self._unanswered:
                self.meter.pending(None)

    def _was_delayed_by_provider(self, call: Call) -> bool:
        """False if the agent cancelled by choice: at its own deadline, or in reaction to another call's reply."""
        is_side_call = self._has_offered_tools and not call.tools  # For example, to generate a title.
        has_stalled = not is_side_call and time.monotonic() - call.received.heard_at > self._stall_sec
        return (call.delayed or has_stalled) and time.monotonic() - self._main._replied_at > _REACTION_SEC

    def internal_error(self, error: Exception) -> CallFailure:
        """End the attempt without a verdict. If the exception reached the agent, it would count as the agent's."""
        fault = hab.Fault(hab.Ending.BUG, hab.redact(f"A model call failed inside hab: {error!r}"))
        self.meter.ended(fault)
        return refused(fault, 500)

    def refuse(self, fault: hab.Fault, request: hab.Json) -> None:
        """Record a request that the gateway refused. If no reply follows, the attempt has no verdict."""
        self.meter.refused()
        self.remember_fault(None, fault)
        if self.journal:
            self.journal.write("refused", {"at": time.time(), **request, "why": fault.message})

    def remember_fault(self, kind: Hashable, fault: hab.Fault) -> None:
        """Mark a kind of call as failed. A successful retry clears the mark, as does any reply if `kind` is None."""
        self._unanswered.add(kind)
        self.meter.pending(fault)

    async def _call_with_journal(self, call: Call) -> hab.Reply | CallFailure:
        """Record the request first, so that it is stored even if no reply comes."""
        recorded = self.playback.take(call, self.settings) if self.playback else None
        if self.journal:
            parameters = {"api": call.request.api, **without(call.request.parameters, "helper")}
            parameters |= {"helper": call.helper} if call.helper else {}
            call.number = self.journal.request(call.history, call.tools, parameters)
        try:
            replayed = await self._replay(call, recorded) if recorded else None
            self.meter.asked(call.number)
            result = replayed or await self._call_with_retries(call)
        except (hab.Stop, hab.Fault) as error:
            result = refused(error)
        outcome = result.outcome if isinstance(result, CallFailure) else result
        if self.journal and isinstance(outcome, hab.Reply):
            if (tokens := call.received.tokens) and outcome is result:
                # The events have the text of a call's arguments unescaped, and the body has what no event holds.
                texts = [call.request.body, *map(write_event, (*call.history, outcome))]
                self.journal.tokens(call.number, tokens, texts)
            self.journal.reply(call.number, outcome)
        elif self.journal and not isinstance(outcome, hab.Reply):
            kind = outcome.kind if isinstance(outcome, hab.Fault) else outcome.reason
            self.journal.failure(call.number, kind, str(outcome))
        if self.journal and isinstance(result, CallFailure):  # A replay needs the exact error, since clients act on it.
            self.journal.write("error", {"call": call.number, "status": result.status, "body": result.body})
        return result

    async def _replay(self, call: Call, recorded: Answer) -> hab.Reply | CallFailure | None:
        started_at = time.time()
        if not isinstance(result := await recorded(), hab.Reply):
            return result
        call.received = Received(body=DIALECTS[call.request.api].write_reply(result, self.settings.name))
        return attrs.evolve(result, started_at=started_at, finished_at=time.time())

    async def _call_with_retries(self, call: Call) -> hab.Reply | CallFailure:
        backoff = Backoff(self.throttle, self.meter, self.settings.model_retries)
        call.delayed = self.throttle.remaining() > 0
        while True:
            await backoff.wait()
            await self.meter.ready()
            started_at = time.time()
            try:
                with self.meter.call():
                    reply = await self._try(call)
            except Failed as error:
                failure = blame_model_output(error.failure, call.history, call.tools)
                if isinstance(failure.outcome, hab.Reply):
                    reply = self.upstream.with_received(failure.outcome, call.request, call.received)
                    return attrs.evolve(failure, outcome=attrs.evolve(reply, started_at=started_at))
                if final := backoff.failed(failure, can_retry=not call.forwarded):
                    self._journal_partial_reply(call)
                    return final
                self._discard_try(call, str(failure.outcome))
                continue
            self.throttle.succeeded()
            return attrs.evolve(reply, started_at=started_at, finished_at=time.time())

    async def _try(self, call: Call) -> hab.Reply:
        call.received = Received(call.listener.add if call.listener else None)
        try:
            await self.upstream.receive(call.request, call.received)
        finally:
            bills = self.upstream.bills(call.request, call.received)
            for usage in bills:
                self.meter.spent(usage)
        reply = self.upstream.read_reply(call.request, call.received)
        reply = attrs.evolve(reply, usage=bills[0] if bills else hab.Usage(cost_usd=None))
        if _is_empty(reply, is_counted=bool(bills)):
            raise Failed(transport_failure(self.settings, "the reply is empty"))
        if not bills:
            self.meter.spent(reply.usage)  # Tells the budget that this reply had no token counts.
        if call.received.waited:
            self.meter.answered(*call.received.waited)
        return reply

    def _discard_try(self, call: Call, why: str) -> None:
        call.delayed = True
        self._journal_partial_reply(call)
        if call.listener:
            call.listener.restart()
        if self.journal:
            self.journal.write("retry", {"call": call.number, "at": time.time(), "why": why})

    def _journal_partial_reply(self, call: Call) -> None:
        """Record what a failed try returned. It is stored as text, since it may have any shape."""
        if self.journal and call.received.body:
            self.journal.write("discarded", {"call": call.number, "body": dump_json(call.received.body).decode()})


def _is_empty(reply: hab.Reply, *, is_counted: bool) -> bool:
    """Whether there is no sign of any model output. Servers also send `stop` after losing a turn."""
    has_compaction = any(block.get("type") == "compaction" for block in reply.native)
    has_text = reply.text.strip() if is_counted else reply.text
    has_output = reply.usage.output_tokens or has_text or reply.reasoning or reply.tool_calls or has_compaction
    return not has_output and reply.finish in ("end", "max_tokens")


def _retry_key(call: Call) -> Hashable:
    """Distinguishes a retry from a side call. Clients change too much else in a request when they retry it."""
    return (call.helper, frozenset(tool.name for tool in call.tools)) if call.tools else None
