"""Deciding which attempt starts next, and when the run is over."""

import asyncio
import functools
import math
import os
import time
from collections import defaultdict
from collections.abc import Callable, Sequence

import hab
from hab.endings import Handling
from hab_engine.agent.meters import disk_fault
from hab_engine.attempt import regrade, run_attempt
from hab_engine.plan import Agent, Branch, Slot
from hab_engine.session import Session
from hab_models.batch import WorkPool

#: An agent whose attempts fail this often in a row is broken, and gets no more.
_ERRORS_IN_A_ROW = 20
_RETRY_WAIT_SEC = 1.0


class Scheduler:
    """Fills a run's open slots, as many at once as its concurrency, its budget and the machine allow."""

    def __init__(self, session: Session, on_finished: Callable[[hab.Attempt], None]) -> None:
        self._session, self._on_finished = session, on_finished
        self._plan, self._progress = session.plan, session.progress
        self._pool = WorkPool(session.budget, self._expected_cost, self._has_capacity)
        self._guesses = {agent.key: self._guess_cost(agent) for agent in self._plan.agents}
        #: The times of each agent's errors since its last success.
        self._errors: defaultdict[str, list[float]] = defaultdict(list)
        #: The agents that get no more attempts, and why.
        self._broken: dict[str, str] = {}
        self._tried: set[Slot] = set()

    async def run(self) -> str | None:
        """Fill the open slots. Returns why the run stopped early, if it did."""
        try:
            await self._fill_open_slots()
        except BaseException:
            self._session.interrupt()
            await self._pool.drain()
            raise
        if self._progress.still_wanted() <= 0:
            return None
        return self.reason_to_stop() or next(iter(self._broken.values()), None)

    def set_branches(self, branches: tuple[Branch, ...]) -> None:
        """Replace the plan's branches. The next `run` fills the slots that this adds."""
        self._session.folder.update(branches=branches)
        self._plan = self._session.plan
        self._progress.follow(self._plan)

    async def _fill_open_slots(self) -> None:
        for slot in self._plan.slots():
            if slot in self._progress.scored or slot in self._progress.closed or slot in self._tried:
                continue
            await self._pool.wait_for_room(slot)
            if self.reason_to_stop() or self._progress.still_wanted() <= 0:
                break
            if not self._is_broken(slot):
                self._tried.add(slot)
                self._pool.start(slot, self._fill(slot))
        await self._pool.join()

    def _has_capacity(self, slots: Sequence[Slot]) -> bool:
        return len(slots) <= min(self._plan.concurrency, self._progress.still_wanted()) and self._has_cores(slots)

    def _has_cores(self, slots: Sequence[Slot]) -> bool:
        if not self._plan.adapts_concurrency or self._plan.sandbox.is_remote:
            return True
        tasks = (self._session.folder.task(slot.task_id) for slot in slots)
        busy = sum(hab.registry().suite(task.suite).cpus(task) for task in tasks)
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        return busy <= cores and not self._session.is_overloaded()

    def _expected_cost(self, slot: Slot) -> float:
        counts = self._progress.by_agent[slot.agent]
        return (counts.usage.cost_usd or 0.0) / counts.scored if counts.scored else self._guesses[slot.agent]

    def _guess_cost(self, agent: Agent) -> float:
        """Until the agent has a scored attempt, assume that an attempt costs as much as a million input tokens."""
        prices = agent.prices() if self._plan.max_cost else None
        return min(prices[0], self._plan.attempt_max_cost or math.inf) if prices else 0.0

    def reason_to_stop(self) -> str | None:
        session, total = self._session, self._progress.total
        if session.is_interrupted:
            return "Interrupted."
        if session.halted_by:
            return session.halted_by.message
        if objection := session.budget.objection():
            return objection.message
        if self._plan.sampling != "fixed" and total.scored > total.passed + total.failed:
            return "These tasks have no pass mark, so there are no passes or failures to sample for."
        return None

    def _is_broken(self, slot: Slot) -> bool:
        return str(self._plan.agent(slot)) in self._broken

    async def _fill(self, slot: Slot) -> None:
        agent = str(self._plan.agent(slot))
        for retry in range(self._plan.retries + 1):
            if retry:
                await self._session.unless_interrupted(functools.partial(asyncio.sleep, _RETRY_WAIT_SEC * retry))
            if self.reason_to_stop() or self._is_broken(slot):
                return
            self._progress.running += 1
            began_at = time.monotonic()
            try:
                earlier = self._progress.awaiting_judge.get(slot)
                attempt = await (regrade(self._session, earlier) if earlier else run_attempt(self._session, slot))
            except OSError as error:
                # What the attempt has written stays on disk, for `hab resume` to record.
                self._session.halt(disk_fault(error))
                return
            finally:
                self._progress.running -= 1
            self._progress.add(attempt)
            self._on_finished(attempt)
            if attempt.status != "error":
                self._errors[agent].clear()
                return
            if attempt.error and attempt.error.kind == hab.Ending.DIVERGED:
                continue  # That is a fault of one parent, and not of the agent.
            (errors := self._errors[agent]).append(time.monotonic())
            # One outage can end many attempts at once, so an attempt that began after it must fail too.
            if attempt.error and len(errors) >= _ERRORS_IN_A_ROW and began_at > errors[0]:
                self._broken[agent] = (
                    f"{agent} had {_ERRORS_IN_A_ROW} errors in a row. The last: {attempt.error.message}"
                )
            if attempt.error and attempt.error.handling is Handling.NO_VERDICT:
                return
