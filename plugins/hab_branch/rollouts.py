"""Making rollouts in rounds, where each round depends on the results so far."""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import attrs

import hab
from hab_branch.planning import Planner
from hab_branch.search import Count
from hab_engine.plan import Branch, Slot
from hab_engine.scheduler import Scheduler
from hab_engine.session import Session
from hab_engine.watcher import Watcher

#: A round's attempts, as a multiple of the concurrency. So a cost limit leaves little work half done.
ROUND_SIZE = 4
#: Rollouts with no verdict are replaced up to this number, or this share of the others. More could bias the rates.
_MAX_LOST, _MAX_LOST_SHARE = 3, 0.25


class Rollouts:
    """The branches of the run at `path`, and the attempts that it has made from each."""

    def __init__(self, path: Path, branches: Sequence[Branch] = ()) -> None:
        self.run = hab.Run(path)
        self.branches = {branch.id: branch for branch in branches}
        self._attempts: defaultdict[str, list[hab.Attempt]] = defaultdict(list)
        self._read_ledger()

    def __iter__(self) -> Iterator[hab.Attempt]:
        return (each for made in self._attempts.values() for each in made)

    def add(self, attempt: hab.Attempt) -> None:
        self._attempts[Slot.of(attempt).branch].append(attempt)

    def of(self, *branches: Branch) -> list[hab.Attempt]:
        return [each for branch in branches for each in self._attempts.get(branch.id, ())]

    def count(self, branch: Branch) -> Count:
        verdicts = [each.passed is True for each in self.of(branch) if each.status == "scored"]
        return Count(sum(verdicts), len(verdicts))

    def planned(self, branch: Branch) -> int:
        return (self.branches[branch.id].attempts or 1) if branch.id in self.branches else 0

    def plan(self, branch: Branch, attempts: int) -> None:
        """Ask for this many attempts from the branch, in all."""
        self.branches[branch.id] = attrs.evolve(branch, attempts=attempts)

    def is_open(self, branch: Branch) -> bool:
        return self.count(branch).rollouts + len(self.lost(branch)) < self.planned(branch)

    def lost(self, *branches: Branch) -> list[hab.Failure]:
        """The errors of the attempts that ended with no verdict, and are never made again."""
        return [each.error for each in self.of(*branches) if each.closes_slot and each.error]

    def has_lost_too_many(self, *branches: Branch) -> bool:
        n_scored = sum(self.count(branch).rollouts for branch in branches)
        return len(self.lost(*branches)) > max(_MAX_LOST, _MAX_LOST_SHARE * n_scored)

    def make(self, planner: Planner, watcher: Watcher, plan_more: Callable[[Session], bool]) -> Session | None:
        """Make what is planned, and call `plan_more`, until that returns False or the run stops."""
        planner.plan = attrs.evolve(planner.plan, branches=tuple(self.branches.values()))
        planner.write(self.run.path)
        return planner.resume(self.run.path, watcher, functools.partial(self._serve, watcher, plan_more))

    async def _serve(self, watcher: Watcher, plan_more: Callable[[Session], bool], session: Session) -> str | None:
        def on_finished(attempt: hab.Attempt) -> None:
            self.add(attempt)
            watcher.finished(attempt)

        self._read_ledger()  # The engine may have recovered attempts that a dead process left.
        scheduler = Scheduler(session, on_finished)
        stopped_by = await scheduler.run()
        while not scheduler.reason_to_stop() and plan_more(session):
            scheduler.set_branches(tuple(self.branches.values()))
            stopped_by = await scheduler.run()
        return stopped_by

    def _read_ledger(self) -> None:
        self._attempts.clear()
        for attempt in self.run.attempts():
            self.add(attempt)


def cost_of(attempts: Sequence[hab.Attempt] | Rollouts) -> float | None:
    """None if a price is unknown."""
    return sum((each.usage + each.judge_usage for each in attempts), hab.Usage()).cost_usd


def why_stopped(session: Session) -> str:
    why = "Interrupted." if session.is_interrupted else session.stopped_by or session.budget.objection()
    return str(why or "Some rollouts ended in errors.")
