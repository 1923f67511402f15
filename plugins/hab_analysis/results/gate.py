"""The regression gate of `hab compare --fail-if-worse`: whether B is worse than A by more than a margin."""

import math
from collections.abc import Sequence
from typing import Literal

from attrs import frozen

import hab
from hab.record.query import installed_suite
from hab_analysis.results import stats
from hab_analysis.results.by_task import TaskResult
from hab_analysis.results.comparison import Measure
from hab_analysis.results.pairing import Pair

type Outcome = Literal["worse", "undecided", "not_worse"]

#: Each outcome's exit status, most severe first. 2 is every command's status for bad input.
STATUS: dict[Outcome, int] = {"worse": 1, "undecided": 3, "not_worse": 0}
RULE = (
    "The gate fails if B's mean over the tasks is below A's by more than the margin, in any suite or pair of variants. "
    "It counts every attempt that either side tried. A missing result could be anything, so the gate is undecided "
    "unless the answer is the same whatever it is. It is also undecided while a run has untried attempts."
)
_ROUNDING = 1e-9


@frozen(kw_only=True)
class GateCheck:
    """One pair of variants. Missing results leave B minus A between `least` and `most`. None is unbounded."""

    suite: str
    shared: str
    measure: Measure
    n_tasks: int
    missing: Sequence[str]
    #: The tasks that count as missing because their attempts were not all scored in the same way.
    other_gold: Sequence[str]
    least: float | None
    most: float | None
    outcome: Outcome


@frozen
class Gate:
    """The most severe outcome of its checks. The fields are those of `gate` in `hab compare --json`."""

    margin: float
    outcome: Outcome
    checks: Sequence[GateCheck]


def gate(pairs: Sequence[Pair], margin: float, *, has_untried: bool = False) -> Gate:
    """`has_untried` means that a run has planned attempts that are not in its ledger yet."""
    if not 0 <= margin < math.inf:
        raise hab.HabError(f"The margin cannot be {margin:g}.", "Give 0 or more, such as 0.05 for five points.")
    checks = [_check(pair, margin, has_untried) for pair in pairs]
    outcomes = {check.outcome for check in checks}
    return Gate(margin, next((outcome for outcome in STATUS if outcome in outcomes), "undecided"), checks)


def _check(pair: Pair, margin: float, has_untried: bool) -> GateCheck:
    is_rate = pair.has_pass_mark
    if is_rate and margin >= 1:
        raise hab.HabError(f"No pass rate can fall by more than {margin:g}.", "Give 0.05 for five points.")
    is_share = all(0 <= value <= 1 for side in pair.values(is_rate) for value in side.values())
    limits = (0, 1) if is_share else (-math.inf, math.inf)
    both = {task: (pair.a[task], pair.b[task]) for task in pair.a if task in pair.b}
    unjudged = {task for task, sides in both.items() if all(side.scored and not side.rewards for side in sides)}
    tasks = [task for task in {**pair.a, **pair.b} if task not in unjudged]
    suite = installed_suite(pair.suite)
    other_gold = [task for task in tasks if task in both and not _are_comparable(suite, both[task])]
    before, after = (
        {task: _bounds(None if task in other_gold else side.get(task), is_rate, limits) for task in tasks}
        for side in (pair.a, pair.b)
    )
    least, most = -math.inf, math.inf
    if tasks and not has_untried:
        least = stats.mean([after[task][0] - before[task][1] for task in tasks])
        most = stats.mean([after[task][1] - before[task][0] for task in tasks])
    limit = -margin - _ROUNDING
    return GateCheck(
        suite=pair.suite,
        shared=pair.shared,
        measure="pass_rate" if is_rate else "mean_reward",
        n_tasks=len(tasks),
        missing=[task for task in tasks if any(low < high for low, high in (before[task], after[task]))],
        other_gold=other_gold,
        least=least if math.isfinite(least) else None,
        most=most if math.isfinite(most) else None,
        outcome="worse" if most < limit else "not_worse" if least >= limit else "undecided",
    )


def _bounds(task: TaskResult | None, is_rate: bool, limits: tuple[float, float]) -> tuple[float, float]:
    """The lowest and highest mean that a side could have on a task, given its attempts with no result."""
    if task is None:
        return limits
    known = task.verdicts if is_rate else task.rewards
    n_open = task.n_no_verdict + len(task.scored) - len(known)
    if not known and not n_open:
        return limits
    low, high = (stats.mean([*known, *[limit] * n_open]) for limit in limits)
    return low, high


def _are_comparable(suite: hab.Suite | None, sides: Sequence[TaskResult]) -> bool:
    """Whether the results agree on the suite's keys. Without the suite, any change to the task's files may matter."""
    attempts = [attempt for side in sides for attempt in side.scored]
    if suite is None and len({attempt.task_sha256 for attempt in attempts}) > 1:
        return False
    keys = ("eval_criterion", *(suite.comparable_by if suite else ()))
    return all(len({str(a.metadata[key]) for a in attempts if key in a.metadata}) <= 1 for key in keys)
