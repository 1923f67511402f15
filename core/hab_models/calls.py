"""One attempt's calls: retried, metered and recorded alike, whether they come by `complete` or through the gateway."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from typing import Any, Protocol

import attrs
from attrs import define, field

import hab
from hab.files import dump_json
from hab.record.journal import Journal
from hab_models.backoff import Backoff, Throttle
from hab_models.budget import Meter
from hab_models.clients import DIALECTS
from hab_models.clients.failures import Failed, Failure, about_model_output, broken, refused
from hab_models.clients.upstream import Received, Upstream, WireRequest

#: A shorter silence is no stall, and what an agent does this soon after a reply is its reaction to that reply.
_MOMENT_SEC = 1.0


class Listener(Protocol):
    """Follows a streamed reply as it comes."""

    def add(self, event: hab.Json) -> None: ...

    def restart(self) -> None:
        """Forget the events so far, which were those of a try that is being replaced."""


@define
class Call:
    """A request, what it shows the model, and how far it has got."""

    request: WireRequest
    history: Sequence[hab.Event]
    tools: Sequence[hab.Tool]
    listener: Listener | None = None
    #: What the latest try has brought.
    received: Received = field(factory=Received)
    #: Part of a reply has reached the agent, so a second try could not take its place.
    passed_on: bool = False
    #: The provider has held this call up.
    delayed: bool = False
    #: Its number in the journal.
    number: int = 0


#: Gives a call's recorded outcome, or None if the provider is to be asked.
type Answer = Callable[[], Awaitable[hab.Reply | Failure | None]]


class Playback(Protocol):
    """Answers calls from an earlier attempt's record."""

    def take(self, call: Call) -> Answer:
        """Look at a call, and perhaps add to it, before it is recorded. The result is awaited after that."""


class Calls:
    """Makes one attempt's calls, and ends them with the attempt."""

    def __init__(
        self,
        settings: hab.ModelSettings,
        upstream: Upstream,
        throttle: Throttle,
        meter: Meter,
        journal: Journal | None,
        playback: Playback | None = None,
    ) -> None:
        self.playback = playback
        self.settings = settings
        self.upstream = upstream
        self.meter = meter
        self._journal = journal
        self._throttle = throttle
        self._in_flight: set[asyncio.Task[Any]] = set()
        self._unanswered: set[frozenset[str] | None] = set()
        self._has_offered_tools = False
        self._replied_at = 0.0
        #: Twice the slowest reply so far.
        self._stall_sec = _MOMENT_SEC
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

    async def make(self, call: Call) -> hab.Reply | Failure:
        """See a call through to its outcome, and tell the meter."""
        self._has_offered_tools |= bool(call.tools)
        try:
            result = await self._journalled(call)
        except asyncio.CancelledError:
            if not self.closed and self._was_held_up(call):
                self.remember_fault(None, hab.Fault(hab.Ending.PROVIDER, "The agent gave up waiting for its model."))
            raise
        except hab.Fault as error:
            result = refused(error)
        except Exception as error:
            return self.own_bug(error)
        outcome = result.outcome if isinstance(result, Failure) else result
        if isinstance(outcome, hab.Fault) and isinstance(result, Failure) and result.transient and call.passed_on:
            self.remember_fault(call, outcome)
            return result
        if isinstance(outcome, hab.Reply):
            self._note_reply(call, outcome)
        self.meter.ended(outcome)
        return result

    def _note_reply(self, call: Call, reply: hab.Reply) -> None:
        self._replied_at = time.monotonic()
        self._stall_sec = max(self._stall_sec, 2 * (reply.finished_at - reply.started_at))
        if self._unanswered:
            self._unanswered -= {None, _tool_names(call)}
            if not self._unanswered:
                self.meter.pending(None)

    def _was_held_up(self, call: Call) -> bool:
        """Otherwise the agent dropped the call by its own choice: at its own deadline, or on another call's reply."""
        is_aside = self._has_offered_tools and not call.tools  # Such as for a title.
        has_stalled = not is_aside and time.monotonic() - call.received.heard_at > self._stall_sec
        return (call.delayed or has_stalled) and time.monotonic() - self._replied_at > _MOMENT_SEC

    def own_bug(self, error: Exception) -> Failure:
        """End the attempt with no verdict. Left to reach the agent, the exception would be taken for its own."""
        fault = hab.Fault(hab.Ending.BUG, hab.redact(f"A model call failed inside hab: {error!r}"))
        self.meter.ended(fault)
        return refused(fault, 500)

    def refuse(self, fault: hab.Fault, request: hab.Json) -> None:
        """Record a request that the gateway refused. An agent that gets no reply after it has no verdict."""
        self.meter.refused()
        self.remember_fault(None, fault)
        if self._journal:
            self._journal.write("refused", {"at": time.time(), **request, "why": fault.message})

    def remember_fault(self, call: Call | None, fault: hab.Fault) -> None:
        """Remember that a call failed. A successful retry of it clears that, as does any reply if `call` is None."""
        self._unanswered.add(_tool_names(call) if call else None)
        self.meter.pending(fault)

    async def _journalled(self, call: Call) -> hab.Reply | Failure:
        """The request is recorded at once, so that it is kept even if no reply comes."""
        recorded = self.playback.take(call) if self.playback else None
        if self._journal:
            parameters = {"api": call.request.api, **call.request.parameters}
            call.number = self._journal.request(call.history, call.tools, parameters)
        try:
            result = (recorded and await self._played(call, recorded)) or await self._retried(call)
        except (hab.Stop, hab.Fault) as error:
            result = refused(error)
        outcome = result.outcome if isinstance(result, Failure) else result
        if self._journal and isinstance(outcome, hab.Reply):
            self._journal.reply(call.number, outcome)
        elif self._journal and not isinstance(outcome, hab.Reply):
            kind = outcome.kind if isinstance(outcome, hab.Fault) else outcome.reason
            self._journal.failure(call.number, kind, str(outcome))
        if self._journal and isinstance(result, Failure):  # An agent's own client acts on the provider's words.
            self._journal.write("error", {"call": call.number, "status": result.status, "body": result.body})
        return result

    async def _played(self, call: Call, recorded: Answer) -> hab.Reply | Failure | None:
        started_at = time.time()
        if not isinstance(result := await recorded(), hab.Reply):
            return result
        call.received = Received(body=DIALECTS[call.request.api].write_reply(result, self.settings.name))
        return attrs.evolve(result, started_at=started_at, finished_at=time.time())

    async def _retried(self, call: Call) -> hab.Reply | Failure:
        backoff = Backoff(self._throttle, self.meter, self.settings.model_retries)
        call.delayed = self._throttle.remaining() > 0
        while True:
            await backoff.wait()
            await self.meter.ready()
            started_at = time.time()
            try:
                with self.meter.call():
                    reply = await self._try(call)
            except Failed as error:
                failure = about_model_output(error.failure, call.history, call.tools)
                if isinstance(failure.outcome, hab.Reply):
                    reply = self.upstream.with_received(failure.outcome, call.request, call.received)
                    return attrs.evolve(failure, outcome=attrs.evolve(reply, started_at=started_at))
                if final := backoff.failed(failure, can_retry=not call.passed_on):
                    self._keep_received(call)
                    return final
                self._discard_try(call, str(failure.outcome))
                continue
            self._throttle.succeeded()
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
            raise Failed(broken(self.settings, "the reply is empty"))
        if not bills:
            self.meter.spent(reply.usage)  # A limit has to know that this reply was not counted.
        if call.received.waited:
            self.meter.answered(*call.received.waited)
        return reply

    def _discard_try(self, call: Call, why: str) -> None:
        call.delayed = True
        self._keep_received(call)
        if call.listener:
            call.listener.restart()
        if self._journal:
            self._journal.write("retry", {"call": call.number, "at": time.time(), "why": why})

    def _keep_received(self, call: Call) -> None:
        """What a failed try had brought. It is kept as text, since it may have any shape."""
        if self._journal and call.received.body:
            self._journal.write("discarded", {"call": call.number, "body": dump_json(call.received.body).decode()})


def _is_empty(reply: hab.Reply, *, is_counted: bool) -> bool:
    """Whether nothing shows that the model wrote at all. Servers send `stop` after losing a turn, too."""
    has_compaction = any(block.get("type") == "compaction" for block in reply.native)
    has_text = reply.text.strip() if is_counted else reply.text
    has_output = reply.usage.output_tokens or has_text or reply.reasoning or reply.tool_calls or has_compaction
    return not has_output and reply.finish in ("end", "max_tokens")


def _tool_names(call: Call) -> frozenset[str] | None:
    """Tells a second try from a side call, such as for a title. Clients change too much else when they try again."""
    return frozenset(tool.name for tool in call.tools) or None
