"""What the attempts of an open run share."""

import asyncio
import functools
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, contextmanager
from typing import Any, Self

import attrs

import hab
import hab_models
from hab.record.query import Entry
from hab_engine.agent.clock import AgentClock
from hab_engine.agent.host_load import LoopTimer
from hab_engine.agent.meters import FULL_DISK, BillingMeter, disk_fault
from hab_engine.attempt_folder import AttemptFolder
from hab_engine.building import reworded
from hab_engine.delivery import DeliveryQueue
from hab_engine.grading import Providers
from hab_engine.plan import Plan, Slot
from hab_engine.progress import Progress
from hab_engine.replay.parents import RecordedJudge, read_parents
from hab_engine.run_folder import RunFolder
from hab_models.budget import Budget


class Session:
    """An open run. Leaving it waits for deliveries. `halted_by` is the first fault that would hit every attempt."""

    def __init__(self, folder: RunFolder, *, deliver: bool = True) -> None:
        self.folder = folder
        self.runner = hab.registry().runner(self.plan.runner)
        self.runner_folder = folder.path / self.runner.name
        self.budget = Budget(self.plan.max_cost)
        self.progress = Progress(self.plan)
        self.providers = Providers()
        self.deliveries = DeliveryQueue(folder.run, share_restricted=self.plan.share_restricted)
        #: Attempts are written one at a time, which also bounds the memory that reading journals takes.
        self.writing = asyncio.Lock()
        self.halted_by: hab.Fault | None = None
        self.is_interrupted = False
        #: Why the run ended with work left, if it did.
        self.stopped_by: str | None = None
        self._delivers = deliver
        self._stack = AsyncExitStack()
        self._interruptible: set[asyncio.Future[Any]] = set()
        self._clocks: set[AgentClock] = set()
        self._loop_timer = LoopTimer()

    @property
    def plan(self) -> Plan:
        return self.folder.plan

    async def __aenter__(self) -> Self:
        await self._stack.enter_async_context(self.providers)
        if self._delivers:
            self._stack.enter_context(self.deliveries)
        for attempt in self.folder.run.attempts():
            self.budget.add(attempt.usage + attempt.judge_usage)
            self.progress.add(attempt)
            self._deliver(attempt)
        return self

    async def __aexit__(self, *_: object) -> None:
        try:
            await asyncio.to_thread(self.deliveries.wait)
        finally:
            await self._stack.aclose()

    def add(self, attempt: hab.Attempt) -> None:
        """Append a line to the ledger, and queue its delivery."""
        self.folder.run.append(attempt)
        self._deliver(attempt)

    def _deliver(self, attempt: hab.Attempt) -> None:
        """Replays and rollouts would flood a project, so they wait for `hab push`."""
        if not attempt.lineage or attempt.lineage.kind not in ("replay", "rollout"):
            self.deliveries.send(attempt)

    def task(self, slot: Slot) -> hab.Task:
        """The task as that slot's agent is given it."""
        task = self.folder.task(slot.task_id)
        own = next((agent.instruction for agent in self.plan.agents if agent.key == slot.agent), None)
        return attrs.evolve(task, instruction=reworded(task.instruction, own.text)) if own else task

    def judge(self, task: hab.Task, folder: AttemptFolder) -> AbstractAsyncContextManager[hab.Model | None]:
        meter = BillingMeter(folder, "judge", self.budget)
        settings, parent = self.plan.judge_settings(task), self.parent(folder.slot)
        playback = RecordedJudge(parent) if settings and parent and self.plan.is_replay(folder.slot) else None
        return self.providers.model(settings, meter, folder.judge_recorder, playback)

    async def provider(self, slot: Slot) -> "hab_models.Provider | None":
        return await self.providers.get(self.plan.agent(slot).settings(), offline=self.plan.is_replay(slot))

    async def helpers(self, slot: Slot) -> "list[hab_models.Provider]":
        helpers = self.plan.agent(slot).all_settings()[1:]
        found = [await self.providers.get(each, offline=self.plan.is_replay(slot)) for each in helpers]
        return [provider for provider in found if provider]

    def parent(self, slot: Slot) -> Entry | None:
        return self._parents[branch.lineage.parent_id] if (branch := self.plan.branch(slot)) else None

    @functools.cached_property
    def _parents(self) -> dict[str, Entry]:
        return read_parents(self.folder.run)

    def failure(self, error: Exception, default_kind: hab.Ending) -> hab.Failure:
        """An exception as a ledger's error. A fatal fault also halts the run."""
        if isinstance(error, OSError) and error.errno in FULL_DISK:
            error = disk_fault(error)
        if not isinstance(error, hab.Fault):
            return hab.Failure(default_kind, str(error) if isinstance(error, hab.HabError) else repr(error))
        if error.fatal:
            self.halt(error)
        return hab.Failure(error.kind, error.message)

    @contextmanager
    def watching_load(self, clock: AgentClock) -> Iterator[None]:
        self._clocks.add(clock)
        try:
            with self._loop_timer.following(clock.host):
                yield
        finally:
            self._clocks.discard(clock)

    def is_overloaded(self) -> bool:
        """Whether a running agent is losing time to other work."""
        return any(clock.is_starving for clock in self._clocks)

    async def unless_interrupted[T](self, work: Callable[[], Awaitable[T]]) -> T | None:
        """The work's result, or None if `interrupt` came first."""
        if self.is_interrupted:
            return None
        task = asyncio.ensure_future(work())
        self._interruptible.add(task)
        try:
            await asyncio.wait([task])
        finally:
            self._interruptible.discard(task)
            task.cancel()
        return None if task.cancelled() else task.result()

    def interrupt(self) -> None:
        """Stop every agent and judge. Recording goes on."""
        self.is_interrupted = True
        self.deliveries.hurry()
        for task in self._interruptible:
            task.cancel()

    def halt(self, fault: hab.Fault) -> None:
        self.halted_by = self.halted_by or fault
