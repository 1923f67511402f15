"""Computing the columns that a suite declares with `hab.Column`."""

import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from attrs import evolve

import hab
from hab.record.query import Entry, installed_suite
from hab.where import fits, spell

_NUMERIC = frozenset({bool, int, float})
# Thousands of attempts share a few values.
_fits = functools.lru_cache(fits)


class TaskFigure(NamedTuple):
    """A column's value on one task, and how many of the attempts that it counts passed."""

    value: float | None
    n_passed: int = 0


def columns_of(suite_name: str) -> Sequence[hab.Column]:
    """A suite that is not installed has no columns."""
    suite = installed_suite(suite_name)
    return suite.columns if suite else ()


def is_set(column: hab.Column, attempt: hab.Attempt) -> bool:
    value = attempt.metadata.get(column.key)
    return bool(value) if column.matching is None else _fits(spell(value), column.matching)


def numbers(values: Sequence[Any]) -> Sequence[float]:
    """The values that are finite numbers. Usually all are, which a finite sum proves quickly."""
    try:
        if math.isfinite(sum(values)):
            return values
    except TypeError:
        pass
    return [value for value in values if type(value) in _NUMERIC and math.isfinite(value)]


def mean_keys(columns: Sequence[hab.Column]) -> set[str]:
    return {column.key for column in columns if column.kind == "mean"}


def is_unmeasured(attempt: hab.Attempt, keys: set[str]) -> bool:
    """Whether the attempt has a reward but lacks some of these `mean_keys`."""
    return attempt.reward is not None and not keys <= attempt.metadata.keys()


def with_measures(entries: Sequence[Entry]) -> Sequence[Entry]:
    """One suite's attempts, with any missing `mean` values computed from their files, if those can be read."""
    suite = installed_suite(entries[0].attempt.suite)
    if not suite or not (keys := mean_keys(suite.columns)):
        return entries
    task = functools.cache(hab.Run.task)

    def measured(entry: Entry) -> Entry:
        run, attempt = entry.run, entry.attempt
        try:
            measures = suite.measures(task(run, attempt.task_id), run.submission(attempt))
        except (hab.HabError, OSError):
            return entry
        return evolve(entry, attempt=evolve(attempt, metadata={**dict.fromkeys(keys), **measures, **attempt.metadata}))

    return [measured(entry) if is_unmeasured(entry.attempt, keys) else entry for entry in entries]


def measure(column: hab.Column, attempts: Sequence[hab.Attempt], scored: Sequence[hab.Attempt]) -> TaskFigure:
    """A column's value over the attempts at one task."""
    if column.kind in ("rate", "mean"):
        known = [attempt for attempt in scored if attempt.metadata.get(column.key) is not None]
        values = numbers([is_set(column, a) if column.matching else a.metadata[column.key] for a in known])
        return TaskFigure(math.fsum(values) / len(values) if values else None)
    marked = [attempt for attempt in (scored if column.kind == "count" else attempts) if is_set(column, attempt)]
    return TaskFigure(len(marked) if column.kind == "count" else bool(marked), sum(a.passed is True for a in marked))


def combine(column: hab.Column, figures: Iterable[TaskFigure]) -> float | None:
    """A column's value over several tasks: the mean of a rate, the sum of a count, or whether any has a caution."""
    values = [figure.value for figure in figures if figure.value is not None]
    if column.kind in ("rate", "mean"):
        return math.fsum(values) / len(values) if values else None
    return sum(values) if column.kind == "count" else any(values)


def note(column: hab.Column, figures: Sequence[TaskFigure]) -> str:
    """The column's note, or "" if it applies to no attempt."""
    values = [figure.value for figure in figures if figure.value is not None]
    n = len(values) if column.kind == "mean" else sum(values if column.kind == "count" else map(bool, values))
    passed = sum(figure.n_passed for figure in figures)
    return column.note.format(n=f"{n:,}", s="" if n == 1 else "s", passed=passed or "none") if n else ""
