"""Making the attempts that a search asks for. Those that the ledger has are never made again."""

from collections.abc import Iterable, Sequence

import attrs

import hab
from hab.endings import Handling
from hab.terminal import count
from hab_engine.plan import Agent, Slot
from hab_engine.scheduler import Scheduler
from hab_engine.session import Session
from hab_engine.watcher import Watcher

#: The final test may cost this much more than the attempts so far suggest.
_MARGIN = 1.25


class Paused(Exception):
    """The work cannot go on now. The same command continues it."""


class Ended(Exception):
    """The search is over. The message completes "The search ended because"."""


class Attempts:
    """The attempts of an open run, by slot."""

    def __init__(self, session: Session, watcher: Watcher) -> None:
        self._session, self._watcher = session, watcher
        self._latest = {Slot.of(attempt): attempt for attempt in session.folder.run.attempts()}
        assert session.plan.search
        self._search = session.plan.search

    def agent(self, name: str) -> Agent | None:
        return next((agent for agent in self._session.plan.agents if agent.name == name), None)

    def add_agent(self, agent: Agent) -> None:
        self._session.folder.update(agents=(*self._session.plan.agents, agent))

    def slots(self, name: str, tasks: Iterable[str], repeats: int = 1) -> list[Slot]:
        agent = self.agent(name)
        assert agent
        return [agent.slot(task, repeat) for task in tasks for repeat in range(repeats)]

    def scored(self, slot: Slot) -> hab.Attempt | None:
        attempt = self._latest.get(slot)
        return attempt if attempt and attempt.status == "scored" else None

    def mean_cost(self, name: str) -> float:
        agent = self.agent(name)
        counts = self._session.progress.by_agent[agent.key] if agent else None
        return (counts.usage.cost_usd or 0.0) / counts.scored if counts and counts.scored else 0.0

    def test_cost(self, start: str, contenders: Iterable[str]) -> float:
        """What to keep for the final test, whichever of these prompts wins."""
        each = self.mean_cost(start) + max(map(self.mean_cost, (start, *contenders)))
        return _MARGIN * each * self._session.plan.attempts * len(self._search.test_tasks)

    async def make_for_search(self, slots: Sequence[Slot], kept: float) -> None:
        """Fill the slots, leaving `kept` dollars unspent. A few that end with no verdict are given up."""
        if not (wanted := [slot for slot in slots if self._is_open(slot) and not self._is_given_up(slot)]):
            return
        budget, limit = self._session.budget, self._session.budget.limit
        budget.limit = limit and limit - kept
        try:
            stopped_by = await self._fill(wanted)
            is_spent = not budget.covers()
        finally:
            budget.limit = limit
        left = [slot for slot in wanted if self._is_open(slot)]
        if left and is_spent and kept and not (self._session.is_interrupted or self._session.halted_by):
            self._plan([])
            raise Ended("the rest of --max-cost was kept for the final test")
        # An outage says nothing of a prompt, and would leave too little to judge it by.
        is_outage = 2 * sum(not self._has_no_verdict(slot) for slot in left) > len(slots)
        if left and (stopped_by or is_outage or not self._session.progress.scored):
            raise Paused(stopped_by or self._why_open(left))
        self._plan([])

    async def make_for_test(self, slots: Sequence[Slot]) -> None:
        """Fill the slots. A few whose errors no retry can mend are given up, and the comparison allows for them."""
        stopped_by = await self._fill([slot for slot in slots if self._is_open(slot)])
        left = [slot for slot in slots if self._is_open(slot)]
        if 2 * len(left) >= len(slots) or not all(map(self._has_no_verdict, left)):
            raise Paused(stopped_by or self._why_open(left))
        self._plan([])

    async def _fill(self, slots: Sequence[Slot]) -> str | None:
        def on_finished(attempt: hab.Attempt) -> None:
            self._latest[Slot.of(attempt)] = attempt
            self._watcher.finished(attempt)

        self._plan(slots)
        return await Scheduler(self._session, on_finished).run()

    def _plan(self, slots: Sequence[Slot]) -> None:
        """Plan these beside those that are done, and no others."""
        done = (slot for slot in self._search.slots if not self._is_open(slot))
        self._search = attrs.evolve(self._search, slots=(*done, *slots))
        self._session.folder.update(search=self._search)
        self._session.progress.follow(self._session.plan)

    def _is_open(self, slot: Slot) -> bool:
        return slot not in self._session.progress.scored and slot not in self._session.progress.closed

    def _has_no_verdict(self, slot: Slot) -> bool:
        error = attempt.error if (attempt := self._latest.get(slot)) else None
        return error is not None and error.handling is Handling.NO_VERDICT

    def _is_given_up(self, slot: Slot) -> bool:
        """The search has gone on without it. A verdict now would send a resumed search down another path."""
        return slot in self._latest and self._latest[slot].status == "error" and slot not in self._search.slots

    def _why_open(self, slots: Sequence[Slot]) -> str:
        errors = [attempt.error.message for slot in slots if (attempt := self._latest.get(slot)) and attempt.error]
        return f"{count(len(slots), 'attempt')} ended in errors. {errors[-1] if errors else ''}".strip()
