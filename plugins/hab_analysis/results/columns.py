"""The figures that suites declare, computed over one agent's tasks."""

import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from attrs import evolve

import hab
from hab.cli import Choice
from hab.record.query import Entry, fits, installed_suite, spell

_NUMERIC = frozenset({bool, int, float})
#: Marks an attempt whose measures could not be taken.
UNMEASURED = "hab_unmeasured"
# Thousands of attempts share a few values.
_fits = functools.lru_cache(fits)


class TaskFigure(NamedTuple):
    """What a column comes to on one task, and how many of the attempts that it concerns passed."""

    value: float | None
    n_passed: int = 0


def columns_of(suite: str) -> list[hab.Column]:
    """A suite's columns, after the default suite's but for its means, whose fields every report's JSON has."""
    suites = filter(None, map(installed_suite, (Choice().suite_name, suite)))
    return list(
        {c.field: c for each in suites for c in each.columns if c.kind != "mean" or each.name == suite}.values()
    )


def is_set(column: hab.Column, attempt: hab.Attempt) -> bool:
    value = attempt.metadata.get(column.key)
    return bool(value) if column.matching is None else _fits(spell(value), column.matching)


def numbers(values: Sequence[Any]) -> Sequence[float]:
    """Those that are finite numbers. Mostly all are, which their sum shows at once."""
    try:
        if math.isfinite(sum(values)):
            return values
    except TypeError:
        pass
    return [value for value in values if type(value) in _NUMERIC and math.isfinite(value)]


def with_measures(entries: Sequence[Entry], columns: Sequence[hab.Column]) -> Sequence[Entry]:
    """One suite's attempts, with the measures that were not taken when they were stored, where their files allow."""
    suite = installed_suite(entries[0].attempt.suite)
    keys = {column.key for column in columns if column.kind == "mean"}
    if not suite or not keys:
        return entries
    task = functools.cache(hab.Run.task)

    def filled(entry: Entry) -> Entry:
        run, attempt = entry.run, entry.attempt
        if attempt.reward is None or keys <= attempt.metadata.keys():
            return entry
        try:
            measures = suite.measures(task(run, attempt.task_id), run.submission(attempt))
        except (hab.HabError, OSError):
            measures = {UNMEASURED: True}
        return evolve(entry, attempt=evolve(attempt, metadata={**measures, **attempt.metadata}))

    return list(map(filled, entries))


def measure(column: hab.Column, attempts: Sequence[hab.Attempt], scored: Sequence[hab.Attempt]) -> TaskFigure:
    """A column's figure over the attempts at one task."""
    if column.kind in ("rate", "mean"):
        known = [attempt for attempt in scored if attempt.metadata.get(column.key) is not None]
        values = numbers([is_set(column, a) if column.matching else a.metadata[column.key] for a in known])
        return TaskFigure(math.fsum(values) / len(values) if values else None)
    marked = [attempt for attempt in (scored if column.kind == "count" else attempts) if is_set(column, attempt)]
    return TaskFigure(len(marked) if column.kind == "count" else bool(marked), sum(a.passed is True for a in marked))


def combine(column: hab.Column, figures: Iterable[TaskFigure]) -> float | None:
    """Over several tasks: the mean of a rate, the sum of a count, or whether a caution applies to any."""
    values = [each.value for each in figures if each.value is not None]
    if column.kind in ("rate", "mean"):
        return math.fsum(values) / len(values) if values else None
    return sum(values) if column.kind == "count" else any(values)


def note(column: hab.Column, figures: Sequence[TaskFigure]) -> str:
    """The column's note, or nothing if it concerns no attempt."""
    values = [each.value for each in figures if each.value is not None]
    n = len(values) if column.kind == "mean" else sum(values if column.kind == "count" else map(bool, values))
    passed = sum(each.n_passed for each in figures)
    return column.note.format(n=f"{n:,}", s="" if n == 1 else "s", passed=passed or "none") if n else ""
