"""Two sides, paired by task. The fields of `Comparison` are those of `hab compare --json`."""

from collections.abc import Iterable, Sequence
from typing import Literal

from attrs import frozen

import hab
from hab.record.query import Entry, split
from hab.terminal import count
from hab_analysis.results import formatting, stats
from hab_analysis.results.by_task import TaskResult, mean_bounds
from hab_analysis.results.notes import group_notes, merge_notes, pairing_notes
from hab_analysis.results.pairing import Pair, pair_up, require_counterparts

type Measure = Literal["pass_rate", "mean_reward"]


@frozen(kw_only=True)
class Side:
    """One side, over the tasks that both have. `harness` and `model` are None if its variants differ in them."""

    harness: str | None
    model: str | None
    runs: Sequence[str]
    n_scored: int
    mean: float
    variants: Sequence[str]
    #: What sentences call it: A, B, or a factor's level.
    name: str
    #: The least and the most that its pass rate could be, on the tasks that both tried. None if no verdict is missing.
    bounds: stats.Interval | None = None


@frozen
class Flip:
    """A task on which the sides differ, with the result of each."""

    task_id: str
    a: float
    b: float


@frozen
class Part:
    """The result of each side in one pair of variants, which have the settings `shared`."""

    shared: str
    n_tasks: int
    a: float
    b: float


@frozen(kw_only=True)
class Comparison:
    """B against A on one suite."""

    suite: str
    measure: Measure
    a: Side
    b: Side
    n_tasks: int
    difference: float
    difference_ci: stats.Interval | None
    p_value: float
    flipped: Sequence[Flip]
    notes: Sequence[str]
    #: `p_value`, raised for the other comparisons that were made among one factor's levels.
    adjusted_p_value: float
    detectable_difference: float | None
    parts: Sequence[Part]

    @property
    def ahead(self) -> Side | None:
        """The better side, if the data show one."""
        if self.adjusted_p_value >= stats.LEVEL or self._is_open:
            return None
        return self.b if self.difference > 0 else self.a

    @property
    def _is_open(self) -> bool:
        """Whether the attempts with no verdict could undo the lead."""
        if not (self.a.bounds and self.b.bounds):
            return False
        lower, higher = (self.a.bounds, self.b.bounds) if self.difference > 0 else (self.b.bounds, self.a.bounds)
        return higher[0] <= lower[1]

    def finding(self) -> str:
        change = formatting.points if self.measure == "pass_rate" else formatting.signed
        ahead = self.ahead and f"{self.ahead.name} is ahead by more than chance explains."
        if ahead and self.difference_ci and self.difference_ci[0] < 0 < self.difference_ci[1]:
            ahead += " The interval is more cautious than the test."
        if self._is_open and self.adjusted_p_value < stats.LEVEL:
            ahead = "The attempts with no verdict could account for this difference."
        return (
            f"{self.b.name} - {self.a.name}: {change(self.difference)}{' points' * (self.measure == 'pass_rate')} "
            f"(95% interval {formatting.interval(self.difference_ci, change)}), "
            f"{formatting.p_value(self.adjusted_p_value)}. {ahead or 'These tasks do not tell the two apart.'}"
        )

    def sensitivity(self) -> str:
        if self.detectable_difference is None:
            return f"No difference could be detected on {count(self.n_tasks, 'task')}: that takes {stats.FEWEST_TASKS}."
        size = amount(self.detectable_difference, self.measure)
        return f"The smallest difference that these runs could have detected, four times in five, is about {size}."


def amount(size: float, measure: Measure) -> str:
    return f"{100 * size:.1f} points" if measure == "pass_rate" else formatting.decimal(size)


def compare(a: Sequence[Entry], b: Sequence[Entry]) -> list[Comparison]:
    """As `compare_pairs`, but sides that cannot be compared are refused."""
    pairs = pair_up(a, b)
    require_counterparts(pairs)
    if comparisons := compare_pairs(pairs):
        return comparisons
    raise hab.HabError("The two sides have no scored task in common.", "Run both on the same tasks.")


def compare_pairs(pairs: Sequence[Pair], names: tuple[str, str] = ("A", "B"), factor: str = "") -> list[Comparison]:
    """One comparison for each suite in which the sides share a scored task. They are meant to differ in `factor`."""
    suites = split(pairs, lambda pair: pair.suite)
    others = [suite for suite, own in suites.items() if not any(map(_common, own))]
    notes = [f"Left out, with no task scored on both sides: the suite {suite}." for suite in others]
    return [_compare(own, names, factor, notes) for suite, own in suites.items() if suite not in others]


def _compare(pairs: Sequence[Pair], names: tuple[str, str], factor: str, notes: Sequence[str]) -> Comparison:
    matched = [(pair, tasks) for pair in pairs if (tasks := _common(pair))]
    is_rate = all(side[task].verdicts for pair, tasks in matched for side in (pair.a, pair.b) for task in tasks)
    rows, parts = [], []
    for pair, tasks in matched:
        ours, theirs = pair.values(is_rate)
        rows += [Flip(task, ours[task], theirs[task]) for task in tasks]
        parts.append(Part(pair.shared, len(tasks), *_means(rows[-len(tasks) :])))
    # One task under several models is not several tasks, so it gives one value a side.
    results = [Flip(task, *_means(own)) for task, own in split(rows, lambda row: row.task_id).items()]
    before, after = [each.a for each in results], [each.b for each in results]
    differences = [round(each.b - each.a, 12) for each in results]
    flips = [each for each, difference in zip(results, differences, strict=True) if difference]
    p_value = stats.sign_flip_p_value(differences)
    bounds = _bounds([pair for pair, _ in matched]) if is_rate else (None, None)
    return Comparison(
        suite=pairs[0].suite,
        measure="pass_rate" if is_rate else "mean_reward",
        a=_side([pair.a[task] for pair, tasks in matched for task in tasks], before, names[0], bounds[0]),
        b=_side([pair.b[task] for pair, tasks in matched for task in tasks], after, names[1], bounds[1]),
        n_tasks=len(results),
        difference=stats.mean(after) - stats.mean(before),
        difference_ci=stats.difference_interval(before, after),
        p_value=p_value,
        flipped=sorted(flips, key=lambda flip: (-abs(flip.b - flip.a), flip.b < flip.a)),
        notes=[
            *merge_notes({pair.shared: _notes(pair, names, factor) for pair, _ in matched}),
            *(f"Left out, with no task scored on both sides: {pair.shared}." for pair in pairs if not _common(pair)),
            *notes,
        ],
        adjusted_p_value=p_value,
        detectable_difference=stats.detectable_difference(differences),
        parts=parts if len(pairs) > 1 else (),
    )


def _common(pair: Pair) -> list[str]:
    return [task for task, each in pair.a.items() if each.rewards and task in pair.b and pair.b[task].rewards]


def _bounds(pairs: Sequence[Pair]) -> Sequence[stats.Interval | None]:
    """Each side's. They cover the tasks on which a side has only errors too, which its mean cannot."""
    tried = [(each, pair.b[task]) for pair in pairs for task, each in pair.a.items() if task in pair.b]
    tried = [sides for sides in tried if all(each.bounds for each in sides)]
    if not any(each.n_no_verdict for sides in tried for each in sides):
        return None, None
    by_task = split(tried, lambda sides: sides[0].task_id).values()
    return [mean_bounds(mean_bounds(sides[at].bounds for sides in own) for own in by_task) for at in (0, 1)]


def _means(rows: Sequence[Flip]) -> tuple[float, float]:
    return stats.mean([row.a for row in rows]), stats.mean([row.b for row in rows])


def _notes(pair: Pair, names: tuple[str, str], factor: str) -> list[str]:
    a, b = [*pair.a.values()], [*pair.b.values()]
    own = dict(zip(names, (group_notes(side, with_metrics=False) for side in (a, b)), strict=True))
    return [*pairing_notes(a, b, names, with_settings=not factor), *merge_notes(own)]


def _side(tasks: Sequence[TaskResult], values: Sequence[float], name: str, bounds: stats.Interval | None) -> Side:
    agents = dict.fromkeys(each.entries[0].agent for each in tasks)
    return Side(
        harness=_sole(agent.harness for agent in agents),
        model=_sole(agent.model for agent in agents),
        runs=list(dict.fromkeys(str(entry.run.path) for each in tasks for entry in each.entries)),
        n_scored=sum(len(each.scored) for each in tasks),
        mean=stats.mean(values),
        variants=list(map(str, agents)),
        name=name,
        bounds=bounds,
    )


def _sole(values: Iterable[str | None]) -> str | None:
    return distinct.pop() if len(distinct := set(values)) == 1 else None
