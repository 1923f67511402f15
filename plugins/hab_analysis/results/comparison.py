"""Comparing two sides, or all the levels of one factor, paired by task."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Literal

from attrs import evolve, frozen

import hab
from hab.record.query import Entry, split
from hab.record.variants import DEFAULT
from hab.terminal import count, listed
from hab_analysis.publish.allowed import CODE
from hab_analysis.results import formatting, stats
from hab_analysis.results.by_task import TaskResult, mean_bounds
from hab_analysis.results.notes import group_notes, merge_notes, pairing_notes
from hab_analysis.results.pairing import Pair, level, pair_up, require_counterparts, varying

type Measure = Literal["pass_rate", "mean_reward"]

_MAX_LEVELS = 20


@frozen(kw_only=True)
class Side:
    """One side, over the tasks that both have. `harness` and `model` are None if its variants differ in them."""

    harness: str | None
    model: str | None
    runs: Sequence[str]
    n_scored: int
    mean: float
    variants: Sequence[str]
    #: Its name in text: A, B, or a factor's level.
    name: str
    #: Its lowest and highest possible pass rate on the tasks that both tried. None if no verdict is missing.
    bounds: stats.Interval | None = None


@frozen
class Flip:
    """A task on which the sides differ, with both results."""

    task_id: str
    a: float
    b: float
    #: The ids of an attempt from each side that show the difference. Their variants are a pair.
    attempts: Sequence[str] = ()


@frozen
class Part:
    """Both sides' results in one pair of variants, whose common settings are `shared`."""

    shared: str
    n_tasks: int
    a: float
    b: float


@frozen(kw_only=True)
class Comparison:
    """B against A on one suite. The fields are those of `hab compare --json`."""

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
    #: `p_value`, adjusted for the other comparisons among one factor's levels.
    adjusted_p_value: float
    detectable_difference: float | None
    parts: Sequence[Part]

    @property
    def ahead(self) -> Side | None:
        """The better side, if the data show one."""
        if self.adjusted_p_value >= stats.LEVEL or self._bounds_overlap:
            return None
        return self.b if self.difference > 0 else self.a

    @property
    def _bounds_overlap(self) -> bool:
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
        if self._bounds_overlap and self.adjusted_p_value < stats.LEVEL:
            ahead = "The attempts with no verdict could account for this difference."
        return (
            f"{self.b.name} - {self.a.name}: {change(self.difference)}{' points' * (self.measure == 'pass_rate')} "
            f"(95% interval {formatting.interval(self.difference_ci, change)}), "
            f"{formatting.p_value(self.adjusted_p_value)}. {ahead or 'These tasks do not distinguish the two.'}"
        )

    def sensitivity(self) -> str:
        if self.detectable_difference is None:
            return f"No difference could be detected on {count(self.n_tasks, 'task')}: that takes {stats.MIN_TASKS}."
        size = amount(self.detectable_difference, self.measure)
        return f"The smallest difference that these runs could have detected, four times in five, is about {size}."


def amount(size: float, measure: Measure) -> str:
    return f"{100 * size:.1f} points" if measure == "pass_rate" else formatting.decimal(size)


def compare(a: Sequence[Entry], b: Sequence[Entry]) -> list[Comparison]:
    """Like `compare_pairs`, but raises an error if the sides cannot be compared."""
    pairs = pair_up(a, b)
    require_counterparts(pairs)
    if comparisons := compare_pairs(pairs):
        return comparisons
    fix = "Run both on the same tasks."
    if len({entry.attempt.task_id.startswith(CODE) for entry in (*a, *b)}) > 1:
        fix = "One has codes for restricted tasks. Export the other with `--format results`, and compare the two."
    raise hab.HabError("The two sides have no scored task in common.", fix)


def compare_pairs(pairs: Sequence[Pair], names: tuple[str, str] = ("A", "B"), factor: str = "") -> list[Comparison]:
    """One comparison for each suite in which the sides share a scored task. A difference in `factor` is expected."""
    suites = split(pairs, lambda pair: pair.suite)
    others = [suite for suite, part in suites.items() if not any(map(_common, part))]
    notes = [f"Left out, with no task scored on both sides: the suite {suite}." for suite in others]
    return [_compare(part, names, factor, notes) for suite, part in suites.items() if suite not in others]


def _compare(pairs: Sequence[Pair], names: tuple[str, str], factor: str, notes: Sequence[str]) -> Comparison:
    matched = [(pair, tasks) for pair in pairs if (tasks := _common(pair))]
    is_rate = all(side[task].verdicts for pair, tasks in matched for side in (pair.a, pair.b) for task in tasks)
    rows, parts = [], []
    for pair, tasks in matched:
        a_values, b_values = pair.values(is_rate)
        rows += [Flip(task, a_values[task], b_values[task]) for task in tasks]
        parts.append(Part(pair.shared, len(tasks), *_means(rows[-len(tasks) :])))
    # A task that several pairs share is still one task, so it gives one value per side.
    results = [Flip(task, *_means(part)) for task, part in split(rows, lambda row: row.task_id).items()]
    before, after = [row.a for row in results], [row.b for row in results]
    differences = [round(row.b - row.a, 12) for row in results]
    flips = [_illustrated(row, pairs, is_rate) for row, change in zip(results, differences, strict=True) if change]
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


def _illustrated(flip: Flip, pairs: Sequence[Pair], is_rate: bool) -> Flip:
    """In the pair that changed most in the flip's direction, the winner's best attempt and the loser's worst."""
    sign = 1 if flip.b > flip.a else -1
    results = [(pair.a.get(flip.task_id), pair.b.get(flip.task_id)) for pair in pairs]

    def value(result: TaskResult) -> float:
        return stats.mean(result.verdicts if is_rate else result.rewards)

    def example(result: TaskResult, sign: int) -> str:
        def rank(attempt: hab.Attempt) -> tuple[float, ...]:
            reward = sign * (attempt.reward or 0)
            return sign * bool(attempt.passed) if is_rate else reward, attempt.trajectory is not None, reward

        return max((attempt for attempt in result.scored if attempt.reward is not None), key=rank).attempt_id

    scored = [(a, b) for a, b in results if a and b and a.rewards and b.rewards]
    a, b = max(scored, key=lambda sides: sign * (value(sides[1]) - value(sides[0])))
    return evolve(flip, attempts=(example(a, -sign), example(b, sign)))


def _common(pair: Pair) -> list[str]:
    return [task for task, result in pair.a.items() if result.rewards and task in pair.b and pair.b[task].rewards]


def _bounds(pairs: Sequence[Pair]) -> Sequence[stats.Interval | None]:
    """Both sides' bounds. Unlike the means, they also cover the tasks on which a side has only errors."""
    tried = [(result, pair.b[task]) for pair in pairs for task, result in pair.a.items() if task in pair.b]
    tried = [sides for sides in tried if all(side.bounds for side in sides)]
    if not any(side.n_no_verdict for sides in tried for side in sides):
        return None, None
    by_task = split(tried, lambda sides: sides[0].task_id).values()
    return [mean_bounds(mean_bounds(sides[at].bounds for sides in part) for part in by_task) for at in (0, 1)]


def _means(rows: Sequence[Flip]) -> tuple[float, float]:
    return stats.mean([row.a for row in rows]), stats.mean([row.b for row in rows])


def _notes(pair: Pair, names: tuple[str, str], factor: str) -> list[str]:
    a, b = [*pair.a.values()], [*pair.b.values()]
    by_side = dict(zip(names, (group_notes(side, with_metrics=False) for side in (a, b)), strict=True))
    return [*pairing_notes(a, b, names, with_settings=not factor), *merge_notes(by_side)]


def _side(tasks: Sequence[TaskResult], values: Sequence[float], name: str, bounds: stats.Interval | None) -> Side:
    agents = dict.fromkeys(task.entries[0].agent for task in tasks)
    return Side(
        harness=_only_value(agent.harness for agent in agents),
        model=_only_value(agent.model for agent in agents),
        runs=list(dict.fromkeys(str(entry.run.path) for task in tasks for entry in task.entries)),
        n_scored=sum(len(task.scored) for task in tasks),
        mean=stats.mean(values),
        variants=list(map(str, agents)),
        name=name,
        bounds=bounds,
    )


def _only_value(values: Iterable[str | None]) -> str | None:
    return distinct.pop() if len(distinct := set(values)) == 1 else None


@frozen(kw_only=True)
class Effect:
    """All pairs of a factor's levels on one suite, with other factors held equal. `best` beats all other levels."""

    suite: str
    factor: str
    levels: Sequence[str]
    best: str | None
    comparisons: Sequence[Comparison]

    def conclusion(self) -> str:
        if self.best is None:
            return f"These tasks do not show which {self.factor} is {'better' if len(self.levels) == 2 else 'best'}."
        return f"The {'better' if len(self.levels) == 2 else 'best'} {self.factor} is {self.best}."

    def to_json(self) -> hab.Json:
        return {"suite": self.suite, "factor": self.factor, "levels": self.levels, "best": self.best}


def effects(entries: Sequence[Entry], factor: str) -> list[Effect]:
    """An effect for each suite that has two variants which differ only in `factor`. The attempts must be fresh."""
    agents = dict.fromkeys(entry.agent for entry in entries)
    factors = [*varying(agents), *["variant"] * (len(agents) > 1)]
    if factor not in factors:
        fix = f"Give one of: {', '.join(factors)}." if factors else "Give runs that hold two variants or more."
        raise hab.HabError(f"No two variants here differ in {factor}.", fix)
    others = [] if factor == "variant" else [name for name in factors[:-1] if name != factor]
    suites = sorted(split(entries, lambda entry: entry.attempt.suite).items())
    if found := [effect for suite, part in suites if (effect := _effect(suite, part, factor, others)).comparisons]:
        return found
    raise hab.HabError(
        f"No task was scored for two variants that differ in {factor} alone.",
        "`hab resume` adds variants to a run, and `--factor variant` compares them as they are.",
    )


def _effect(suite: str, entries: Sequence[Entry], factor: str, others: Sequence[str]) -> Effect:
    by_agent = split(entries, lambda entry: entry.agent)
    agents = split(by_agent, lambda agent: level(agent, factor))
    levels = sorted(agents, key=lambda name: (name != DEFAULT, float(name) if name.isdecimal() else 0, name))
    if len(levels) > _MAX_LEVELS:
        cause = f"The factor {factor} has over {_MAX_LEVELS} levels ({listed(levels)})."
        raise hab.HabError(cause, "Choose among them with --where.")
    sides = {name: [entry for agent in part for entry in by_agent[agent]] for name, part in agents.items()}
    found = [
        comparison
        for a, b in itertools.combinations(levels, 2)
        for comparison in compare_pairs(pair_up(sides[a], sides[b], others), (a, b), factor)
    ]
    adjusted = stats.holm([result.p_value for result in found])
    found = [evolve(result, adjusted_p_value=p_value) for result, p_value in zip(found, adjusted, strict=True)]
    # A level that was compared with no other, such as a baseline's model, need not be beaten.
    levels = [name for name in levels if any(name in (result.a.name, result.b.name) for result in found)]
    unpaired = [
        f"Left out, as no other variant has the same settings: the {factor} {name}."
        for name in agents
        if name not in levels
    ]
    found = [evolve(result, notes=[*result.notes, *unpaired]) for result in found]
    wins = [result.ahead.name for result in found if result.ahead]
    best = next((name for name in levels if wins.count(name) == len(levels) - 1), None)
    return Effect(suite=suite, factor=factor, levels=levels, best=best, comparisons=found)
