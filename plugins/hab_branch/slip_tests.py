"""Testing that a slip turns a pass into a fail. An agent also fails by chance, and the slip must not be blamed then."""

import math
from collections.abc import Mapping
from pathlib import Path

from attrs import frozen

from hab_branch.planning import Planner
from hab_branch.rollouts import ROUND_SIZE, Rollouts
from hab_branch.search import Count
from hab_engine.plan import Branch
from hab_engine.session import Session
from hab_engine.watcher import Watcher

#: The rollouts with the slip and without it, after each stage. Most slips do no harm, which one rollout shows.
STAGES = ((1, 0), (3, 3), (5, 5), (8, 8))
_ONE_IN = 20


@frozen
class Arms:
    """Two branches that differ only in whether one step's reply has the slip."""

    with_slip: Branch
    without: Branch


def is_shown(with_slip: Count, without: Count) -> bool:
    """Whether Fisher's exact test finds, at one in twenty, that the slip lowers the pass rate."""
    n_passes = with_slip.passes + without.passes
    ways = [math.comb(with_slip.rollouts, n) * math.comb(without.rollouts, n_passes - n) for n in range(n_passes + 1)]
    return _ONE_IN * sum(ways[: with_slip.passes + 1]) <= sum(ways)


def next_stage(with_slip: Count, without: Count) -> tuple[int, int] | None:
    """None once the test has ended. It is given up if the agent recovers half the time, or cannot pass anyway."""
    if (made := (with_slip.rollouts, without.rollouts)) not in STAGES:  # Some rollouts of a stage lack a verdict.
        return next(stage for stage in STAGES if stage[0] >= made[0] and stage[1] >= made[1])
    recovers = with_slip.passes and 2 * with_slip.passes >= with_slip.rollouts
    if recovers or is_shown(with_slip, without) or (without.rollouts and not without.passes):
        return None
    return next((stage for stage in STAGES if stage[0] > with_slip.rollouts), None)


class SlipTests:
    """The tests of some slips, by any names. Their rollouts are a run at `path`."""

    def __init__(self, planner: Planner, path: Path, tests: Mapping[str, Arms]) -> None:
        self._planner, self._tests = planner, tests
        self.rollouts = Rollouts(path)

    def run(self, watcher: Watcher) -> Session | None:
        self._plan_more()
        return self.rollouts.make(self._planner, watcher, lambda _: self._plan_more())

    def is_shown(self, name: str) -> bool:
        arms = self._tests[name]
        return not self._is_cut_short(arms) and is_shown(*self._counts(arms))

    def unfinished(self) -> list[str]:
        tests = self._tests.items()
        return [name for name, arms in tests if self._is_cut_short(arms) or next_stage(*self._counts(arms))]

    def _plan_more(self) -> bool:
        room = size = ROUND_SIZE * self._planner.plan.concurrency
        for arms in self._tests.values():
            if room > 0 and not self._is_cut_short(arms) and (stage := next_stage(*self._counts(arms))):
                for branch, verdicts in zip((arms.with_slip, arms.without), stage, strict=True):
                    if attempts := verdicts + len(self.rollouts.lost(branch)):
                        room -= attempts - self.rollouts.planned(branch)
                        self.rollouts.plan(branch, attempts)
        return room < size

    def _counts(self, arms: Arms) -> tuple[Count, Count]:
        return self.rollouts.count(arms.with_slip), self.rollouts.count(arms.without)

    def _is_cut_short(self, arms: Arms) -> bool:
        both = arms.with_slip, arms.without
        return any(map(self.rollouts.is_open, both)) or self.rollouts.has_lost_too_many(*both)
