"""How many fails a fix rescued, beside unchanged rollouts from the same steps. It reads a run of `hab branch`.

Each continuation with the fix has an unchanged partner, and counts only if both have a verdict. So a run that stops
early, or a model that is down, takes as much from one side as from the other.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Literal

from attrs import frozen

import hab
from hab.files import dump_json, load_json, to_json, write_atomic
from hab.record import query
from hab.record.lineage import Edit
from hab.record.upgrade import check_format
from hab.terminal import count, dollars
from hab_analysis.results import stats
from hab_analysis.results.attempt_words import EDITS
from hab_analysis.results.by_task import total_cost
from hab_analysis.results.formatting import interval, p_value, percent, points

_FILE, _FORMAT = "fails.json", 1


@frozen(kw_only=True)
class Chosen:
    """How many fails were chosen, and how many of them got no branch. The ledger cannot say that."""

    n_fails: int = 0
    n_not_located: int = 0
    n_not_branchable: int = 0

    def store(self, run: hab.Run) -> None:
        write_atomic(run.path / _FILE, dump_json({"format": _FORMAT, **to_json(self)}, indent=2))

    @classmethod
    def read(cls, run: hab.Run) -> "Chosen | None":
        if not (path := run.path / _FILE).is_file():
            return None
        try:
            check_format(stored := load_json(path.read_bytes(), dict[str, int]), path, _FORMAT)
            return load_json(stored, cls)
        except ValueError as error:
            raise hab.HabError(f"{path} is damaged ({error}).", "Restore it, or delete it.") from error


@frozen(kw_only=True)
class Fail:
    """One failed attempt, and the passes among its `pairs` of continuations from `step`."""

    attempt_id: str
    task_id: str
    step: int
    pairs: int
    fixed: int
    unchanged: int


@frozen(kw_only=True)
class Side:
    """The continuations with the fix, or those without. `pass_rate` is the mean over tasks."""

    n_passed: int
    #: The fails with at least one pass.
    n_rescued: int
    n_errors: int
    pass_rate: float | None


@frozen(kw_only=True)
class Rescue:
    """The result of one fix. `difference` is in the pass rate, and its interval and test take a task as one unit."""

    edits: tuple[Edit, ...]
    result: Literal["helps", "harms", "not_shown"]
    n_tasks: int
    n_pairs: int
    fixed: Side
    unchanged: Side
    difference: float | None
    difference_ci: stats.Interval | None
    p_value: float | None
    #: Whether the continuations with no verdict could account for a difference.
    errors_could_explain: bool
    chosen: Chosen
    cost_usd: float | None
    fails: tuple[Fail, ...]

    def to_json(self) -> hab.Json:
        return dict(to_json(self))

    def lines(self) -> list[str]:
        """The result in sentences, which name no task."""
        fix = " and ".join(EDITS[edit] for edit in self.edits) or "a fix"
        cost = "" if self.cost_usd is None else f", for {dollars(self.cost_usd)}"
        lines = [f"Tried {fix} on {count(len(self.fails), 'fail')} at {count(self.n_tasks, 'task')}{cost}."]
        if self.difference is not None and self.p_value is not None:
            for name, side in (("With the fix", self.fixed), ("Unchanged", self.unchanged)):
                passes = f"{side.n_passed} of {count(self.n_pairs, 'continuation')} passed"
                rescued = f"{side.n_rescued} of {count(len(self.fails), 'fail')} rescued at least once"
                lines.append(f"{name}: {passes} (mean of tasks {percent(side.pass_rate)}); {rescued}.")
            spread = f"95% CI {interval(self.difference_ci, points)}, {p_value(self.p_value)}"
            lines.append(f"The fix changes the pass rate by {points(self.difference)} points ({spread}).")
        return [*lines, self._conclusion(), *self._left_out()]

    def _conclusion(self) -> str:
        if self.result != "not_shown":
            return f"The fix {self.result}."
        if self.n_tasks < stats.MIN_TASKS:
            why = f"That takes fails at {stats.MIN_TASKS} tasks or more."
        elif self.errors_could_explain:
            why = "The continuations with no verdict could account for the difference."
        else:
            why = "The interval and the test do not both rule out zero. Fails at more tasks may decide it."
        return f"The fix is not shown to help. {why}"

    def _left_out(self) -> Iterable[str]:
        chosen, errors = self.chosen, (self.fixed.n_errors, self.unchanged.n_errors)
        if any(errors):
            yield f"Not counted, nor their partners: {count(errors[0], 'error')} with the fix, and {errors[1]} without."
        if n := chosen.n_not_located:
            yield f"Left out: {count(n, 'fail')} with no error step. `hab locate` on the original run searches for it."
        if n := chosen.n_not_branchable:
            yield f"Left out: {count(n, 'fail')} that could not be branched with this fix."
        if (n := chosen.n_fails - chosen.n_not_located - chosen.n_not_branchable - len(self.fails)) > 0:
            yield f"Left out: {count(n, 'fail')} with no verdict on both sides yet."


def rescues(entries: Iterable[query.Entry]) -> list[Rescue]:
    """The result of each run of a fix that the entries come from. It is of the whole run, whichever were chosen."""
    runs = {entry.run: None for entry in entries if (lineage := entry.attempt.lineage) and lineage.edits}
    return [found for run in runs if (found := rescue_of(run))]


def replaces_rates(n_fixes: int, runs: Sequence[hab.Run], by: Sequence[str]) -> bool:
    """Whether to leave out the table by variant, which would only pool continuations with and without a fix."""
    return n_fixes == len(runs) and not by


def rescue_of(run: hab.Run) -> Rescue | None:
    """None unless the run tried a fix on many fails. The rollouts of `hab locate` are never used as its control.

    They chose the step by failing there, so any fix would look good beside them.
    """
    entries = [entry for entry in query.read([run]) if entry.attempt.lineage]
    fixed: dict[tuple[str, int], hab.Attempt] = {}
    unchanged: dict[tuple[str, int], hab.Attempt] = {}
    for attempt in (entry.attempt for entry in entries if not entry.is_replaced):
        if (lineage := attempt.lineage) and (lineage.edits or lineage.kind == "rollout"):
            (fixed if lineage.edits else unchanged)[lineage.parent_id, attempt.repeat] = attempt
    if (chosen := Chosen.read(run)) is None and not (fixed and unchanged):
        return None
    pairs = [(attempt, unchanged[key]) for key, attempt in fixed.items() if key in unchanged]
    edits = next((each.lineage.edits for each in fixed.values() if each.lineage), ())
    n_errors = [sum(each.status == "error" for each in side.values()) for side in (fixed, unchanged)]
    return _judge(pairs, n_errors, edits, chosen or Chosen(), total_cost(entry.attempt for entry in entries))


def task_rates(fails: Iterable[Fail]) -> tuple[list[float], list[float]]:
    """Each task's pass rate unchanged, and with the fix. A task's fails, and a fail's rollouts, are not independent."""
    tasks = query.split(fails, lambda fail: fail.task_id).values()
    unchanged = [stats.mean([fail.unchanged / fail.pairs for fail in own]) for own in tasks]
    return unchanged, [stats.mean([fail.fixed / fail.pairs for fail in own]) for own in tasks]


def compare(unchanged: Sequence[float], fixed: Sequence[float]) -> tuple[stats.Interval | None, float, int]:
    """The difference's interval and p-value, and its sign if both rule out zero, or else 0."""
    ends = stats.difference_interval(unchanged, fixed)
    chance = stats.sign_flip_p_value([b - a for a, b in zip(unchanged, fixed, strict=True)])
    return ends, chance, (ends[0] > 0) - (ends[1] < 0) if ends and chance < stats.LEVEL else 0


def _judge(
    pairs: Sequence[tuple[hab.Attempt, hab.Attempt]],
    n_errors: Sequence[int],
    edits: tuple[Edit, ...],
    chosen: Chosen,
    cost_usd: float | None,
) -> Rescue:
    fails = _fails(pair for pair in pairs if all(each.passed is not None for each in pair))
    unchanged, fixed = task_rates(fails)
    ends, chance, sign = compare(unchanged, fixed) if fails else (None, None, 0)
    # A side that ends its worst attempts in errors looks better than it is. So the finding must also hold if the
    # leading side's missing verdicts were all fails, and the other side's all passes.
    is_doubtful = bool(sign) and compare(*task_rates(_fails(pairs, against_fix=sign > 0)))[2] != sign

    def side(passes: Sequence[int], rates: Sequence[float], errors: int) -> Side:
        rate = stats.mean(rates) if rates else None
        return Side(n_passed=sum(passes), n_rescued=sum(map(bool, passes)), n_errors=errors, pass_rate=rate)

    return Rescue(
        edits=edits,
        result="not_shown" if is_doubtful or not sign else "helps" if sign > 0 else "harms",
        n_tasks=len(fixed),
        n_pairs=sum(fail.pairs for fail in fails),
        fixed=side([fail.fixed for fail in fails], fixed, n_errors[0]),
        unchanged=side([fail.unchanged for fail in fails], unchanged, n_errors[1]),
        difference=stats.mean(fixed) - stats.mean(unchanged) if fails else None,
        difference_ci=ends,
        p_value=chance,
        errors_could_explain=is_doubtful,
        chosen=chosen,
        cost_usd=cost_usd,
        fails=tuple(fails),
    )


def _fails(pairs: Iterable[tuple[hab.Attempt, hab.Attempt]], *, against_fix: bool = True) -> list[Fail]:
    """A missing verdict is counted against the fix, or else for it."""

    def passed(attempt: hab.Attempt, if_missing: bool) -> int:
        return int(if_missing if attempt.passed is None else attempt.passed)

    counts: dict[tuple[str, str, int], Counter[str]] = {}
    for fixed, unchanged in pairs:
        assert fixed.lineage
        own = counts.setdefault((fixed.task_id, fixed.lineage.parent_id, fixed.lineage.step or 1), Counter())
        own.update(pairs=1, fixed=passed(fixed, not against_fix), unchanged=passed(unchanged, against_fix))
    return [Fail(attempt_id=name, task_id=task, step=step, **own) for (task, name, step), own in sorted(counts.items())]
