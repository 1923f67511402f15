"""Running a harness in its sandbox, and deciding whether it ended by the agent's own doing or by a fault."""

import asyncio
import errno
import math
import traceback
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from typing import cast

import hab
import hab_models
from hab.endings import Handling, stop_handling
from hab.record.lineage import OwnSteps
from hab.record.query import Entry
from hab_engine.agent.clock import TICK_SEC, AgentClock
from hab_engine.agent.logged_sandbox import LoggedSandbox
from hab_engine.agent.meters import REFUSED_CALLS, AgentMeter
from hab_engine.agent.service import serve
from hab_engine.agent.thread import HarnessThread
from hab_engine.attempt_folder import AttemptFolder, Outcome
from hab_engine.checkpoints.checkpointer import Checkpointer
from hab_engine.plan import Plan
from hab_engine.replay.embeddings import RecordedEmbeddings
from hab_engine.replay.player import Player
from hab_engine.replay.varying import is_varied, vary
from hab_models.budget import Budget

#: If the last reply finished in one of these ways, that is also the agent's ending.
_CUT_OFF = (hab.Ending.REFUSAL, hab.Ending.MAX_TOKENS, hab.Ending.INVALID_OUTPUT)
#: How a failed model call may surface in an agent's program. The meter knows the real cause.
_CRASHES = (hab.Ending.EXIT_STATUS, hab.Ending.EXCEPTION)
#: A starved agent is refunded at most this many times its time limit.
_MAX_STARVED_FACTOR = 20
_GRACE_SEC = 3.0
_MAX_EXCUSED_SEC = 6 * 3600.0


class AgentPhase:
    """One harness's work on one task."""

    def __init__(self, folder: AttemptFolder, task: hab.Task, plan: Plan, budget: Budget, sandbox: hab.Sandbox) -> None:
        self._folder, self._task, self._sandbox = folder, task, sandbox
        self._agent = plan.agent(folder.slot)
        self._cut_short: asyncio.Future[Exception] = asyncio.get_running_loop().create_future()
        # A sandbox that does not subclass the protocol may lack these methods.
        self.clock = AgentClock(getattr(sandbox, "starved_sec", float), getattr(sandbox, "worked_sec", float))
        time_limit = plan.time_limit or task.timeout_sec or math.inf
        self.checkpointer = Checkpointer(sandbox, folder.recorder.journal, self.clock)
        self._meter = AgentMeter(folder, budget, plan, self.clock, time_limit, self._end, self.checkpointer)
        self._thread = HarnessThread(self._call_done, self.clock.host)
        self._has_made_calls = False
        self._branch, self._sandbox_name = plan.branch(folder.slot), plan.sandbox.name
        self._is_varied = is_varied(plan, folder.slot)
        #: Metadata about how the agent ended, and about differences from a replayed parent.
        self._facts: hab.Json = {}
        self._own_steps = OwnSteps()

    def outcome(self, stop_reason: str | None, failure: hab.Failure | None) -> Outcome:
        seconds = round(self.clock.used(), 3)
        return Outcome(
            stop_reason=stop_reason,
            failure=failure,
            agent_time_sec=seconds,
            facts=self._facts,
            own_steps=self._own_steps,
        )

    async def run(
        self,
        provider: hab_models.Provider | None,
        service: hab.Service | None,
        parent: Entry | None,
        helpers: Sequence[hab_models.Provider] = (),
    ) -> str:
        """Return the agent's `stop_reason`, or raise `Fault`. A branch first replays the steps of its `parent`."""
        recorder = self._folder.recorder
        player = None
        if self._branch and parent:
            player = Player(
                self._branch,
                parent,
                self._folder,
                self._meter,
                self._sandbox,
                self.checkpointer,
                self._task.instruction,
            )
        if self._is_varied:
            await vary(self._sandbox)
        async with AsyncExitStack() as stack:
            model: hab.Model = _NoModel()
            await stack.enter_async_context(self._checkpointing(provider))
            if provider:
                is_replay = self._branch is not None and self._branch.step is None
                embeddings = (
                    RecordedEmbeddings(parent, self._meter, is_replay=is_replay) if parent and helpers else None
                )
                model = await stack.enter_async_context(
                    provider.model(self._meter, recorder, player, helpers, embeddings)
                )
            if service:
                service = player.service(service) if player else service
                await stack.enter_async_context(serve(service, self._sandbox, self._folder, self.clock, self._end))
            played = player.sandbox if player else self._sandbox
            sandbox = cast(hab.Sandbox, LoggedSandbox(played, recorder.journal, self.clock, self.checkpointer.store))
            proxies = self._thread.proxy(sandbox), self._thread.proxy(model)
            self.clock.rewind(0.0)
            self._thread.start(lambda: self._agent.new_harness().run(self._task.instruction, *proxies, recorder))
            try:
                ending = await self._watch()
            finally:
                self.clock.stop()
                self._meter.is_stopping = not self._thread.ended.done()
                await self._thread.stop(_GRACE_SEC)
                self._facts = {"refused_requests": self._meter.n_refused} if self._meter.n_refused else {}
            if player:
                await player.end()
                self._facts = {**self._facts, **player.metadata(self._sandbox_name)}
        if provider and not self._agent.new_harness().is_metered:
            for turn in self._folder.recorder.trajectory().turns:
                self._meter.spent(turn.reply.usage)
        stop = self._own_ending(ending)
        message = {"stop_message": stop.message[:4000]} if stop.message else {}
        if player:
            self._own_steps = player.conclude()
        self._facts = {**self._facts, **message}
        return stop.reason

    @asynccontextmanager
    async def _checkpointing(self, provider: hab_models.Provider | None) -> AsyncIterator[None]:
        """Checkpoints are taken at model calls that pass through hab, and once more when the agent has ended."""
        if provider:
            is_metered = isinstance(provider, hab_models.Provider) and self._agent.new_harness().is_metered
            await self.checkpointer.start(None if is_metered else "hab did not make the model's calls")
        try:
            yield
            self.checkpointer.take(None)
            await self.checkpointer.settle()
        finally:
            await self.checkpointer.close()

    async def _watch(self) -> BaseException | None:
        clock, limit = self._meter.clock, self._meter.time_limit
        while not self._cut_short.done():
            if self._thread.ended.done():
                return self._thread.ended.result()
            left = clock.left(limit)
            # A call in flight may turn out to be a provider's stall, and then its time is refunded.
            if left <= 0 and not self._meter.calls_in_flight:
                return hab.Stop(hab.Ending.TIME_LIMIT)
            if clock.excused > _MAX_EXCUSED_SEC:
                return hab.Fault(
                    hab.Ending.RATE_LIMIT, f"The attempt waited {clock.excused / 3600:.0f} hours for its provider."
                )
            if clock.starved > _MAX_STARVED_FACTOR * limit + 60:
                cause = f"Other work kept the agent waiting for {clock.starved:.0f} s."
                return hab.Fault(
                    hab.Ending.STARVED, f"{cause} Lower --concurrency, or use a machine that is less busy."
                )
            either: list[asyncio.Future[BaseException | None] | asyncio.Future[Exception]]
            either = [self._thread.ended, self._cut_short]
            await asyncio.wait(either, timeout=min(max(left, 0.02), TICK_SEC), return_when=asyncio.FIRST_COMPLETED)
        return self._cut_short.result()

    def _own_ending(self, ending: BaseException | None) -> hab.Stop:
        """The agent's own ending. Raises `Fault` if something else ended it, or if it never started."""
        # A task group wraps what its tasks raise.
        if isinstance(ending, BaseExceptionGroup) and (ours := ending.subgroup((hab.Fault, hab.Stop))):
            return self._own_ending(ours.exceptions[0])
        if isinstance(ending, hab.Fault):
            raise ending
        stop, name = self._as_stop(ending), self._agent.harness
        last, pending = self._meter.last, self._meter.unrecovered_fault
        # An agent with its own client may hide a failed call or rename it.
        if fault := pending or (last if isinstance(last, hab.Fault) else None):
            raise fault
        if isinstance(last, hab.Stop):
            stop = last
        elif isinstance(last, hab.Reply) and last.finish in _CUT_OFF and (not ending or stop.reason in _CRASHES):
            stop = hab.Stop(last.finish)
        if stop_handling(stop.reason) is not Handling.SCORED:
            raise hab.Fault(stop.reason, stop.message or f"{name} stopped for the reason {stop.reason}.")
        if self._agent.model and last is None and not self._folder.recorder.trajectory().turns:
            why = stop if ending else "A harness that uses none must set needs_model = False."
            raise hab.Fault(hab.Ending.HARNESS, f"{name} ended without one turn of its model. {why}")
        if not self._agent.model and stop.reason in (*_CRASHES, hab.Ending.KILLED):
            raise hab.Fault(hab.Ending.HARNESS, stop.message)
        if not self._agent.model and stop.reason == hab.Ending.TIME_LIMIT and not self._has_made_calls:
            raise hab.Fault(hab.Ending.HARNESS, f"{name} hung: it never used its sandbox.")
        return stop

    def _as_stop(self, ending: BaseException | None) -> hab.Stop:
        if ending is None or isinstance(ending, hab.Stop):
            return ending or hab.Stop(hab.Ending.COMPLETED)
        if isinstance(ending, OSError) and ending.errno == errno.EMFILE:  # All attempts share the open files.
            raise ending
        trace = "".join(traceback.format_exception(ending))
        (self._folder.path / "traceback.txt").write_text(hab.redact(trace), errors="replace")
        raised = f"{self._agent.harness} raised {ending!r}"
        if self._agent.harness_class().exceptions_are_bugs:
            raise hab.Fault(hab.Ending.BUG, raised)
        return hab.Stop(hab.Ending.EXCEPTION, raised)

    def _end(self, reason: Exception) -> None:
        if not self._cut_short.done():
            self._cut_short.set_result(reason)

    def _call_done(self, error: BaseException | None) -> None:
        self._has_made_calls = True
        # A framework may show a sandbox's fault to its model as a tool error and go on, which gives a false verdict.
        if isinstance(error, hab.Fault) and error.kind not in REFUSED_CALLS:
            self._end(error)


class _NoModel:
    """The model of a harness that says it needs none. Any use of it is a fault."""

    @property
    def settings(self) -> hab.ModelSettings:
        raise self._fault()

    async def complete(self, history: Sequence[hab.Event], tools: Sequence[hab.Tool] = ()) -> hab.Reply:
        raise self._fault()

    async def gateway(self, sandbox: hab.Sandbox | None = None) -> hab.Gateway:
        raise self._fault()

    def _fault(self) -> hab.Fault:
        return hab.Fault(hab.Ending.HARNESS, "The harness used a model, but it says needs_model = False.")
