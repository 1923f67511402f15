"""Totals for one variant's attempts at one task. Every statistic is computed from these."""

import itertools
import math
import operator
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any

from attrs import fields_dict, frozen

import hab
from hab.record.query import Entry, split
from hab_analysis.results.suite_columns import TaskFigure, measure, numbers

_usage_fields = operator.attrgetter(*fields_dict(hab.Usage))


@frozen(kw_only=True)
class TaskResult:
    """Means are over the scored attempts. Replays and branches are only in `entries` and `branched`."""

    task_id: str
    entries: Sequence[Entry]
    fresh: Sequence[hab.Attempt]
    branched: Sequence[hab.Attempt]
    scored: Sequence[hab.Attempt]
    rewards: Sequence[float]
    verdicts: Sequence[bool]
    errors: Sequence[str]
    n_cancelled: int
    #: Errors and cancelled attempts that no retry has replaced.
    n_no_verdict: int
    metrics: Mapping[str, float]
    steps: Sequence[float]
    seconds: Sequence[float]
    usage: hab.Usage
    judge_usage: hab.Usage
    stop_reasons: Sequence[str]
    causes: Mapping[str, int]
    n_incomplete: int
    #: The values of the suite's columns, by field.
    suite_figures: Mapping[str, TaskFigure]
    sampling: frozenset[str]
    task_hashes: frozenset[str]

    @property
    def is_unscored(self) -> bool:
        """Whether the task had fresh attempts, and none was scored."""
        return bool(self.fresh) and not self.scored

    @property
    def bounds(self) -> tuple[float, float] | None:
        """The pass rate if all the attempts with no verdict had failed, and if they had all passed."""
        passes, n = sum(self.verdicts), len(self.verdicts) + self.n_no_verdict
        return (passes / n, (passes + self.n_no_verdict) / n) if self.verdicts or (n and not self.scored) else None


def mean_bounds(bounds: Iterable[tuple[float, float] | None]) -> tuple[float, float] | None:
    if not (known := list(filter(None, bounds))):
        return None
    lows, highs = zip(*known, strict=True)
    return math.fsum(lows) / len(known), math.fsum(highs) / len(known)


def by_task(entries: Iterable[Entry], columns: Sequence[hab.Column]) -> list[TaskResult]:
    return [task_result(part, columns) for part in split(entries, lambda entry: entry.attempt.task_id).values()]


def task_result(entries: Sequence[Entry], columns: Sequence[hab.Column]) -> TaskResult:
    fresh = [entry.attempt for entry in entries if not entry.attempt.lineage]
    scored = [attempt for attempt in fresh if attempt.status == "scored"]
    causes: dict[str, int] = {}
    for attempt in scored:
        for cause, misses in (attempt.metadata.get("cause_counts") or {}).items():
            causes[cause] = causes.get(cause, 0) + misses
    return TaskResult(
        task_id=entries[0].attempt.task_id,
        entries=entries,
        fresh=fresh,
        branched=[e.attempt for e in entries if e.attempt.lineage] if len(fresh) < len(entries) else (),
        scored=scored,
        rewards=numbers([attempt.passed if attempt.reward is None else attempt.reward for attempt in scored]),
        verdicts=[attempt.passed for attempt in scored if attempt.passed is not None],
        errors=[a.error.kind if a.error else "unknown" for a in fresh if a.status == "error"],
        n_cancelled=sum(attempt.status == "cancelled" for attempt in fresh),
        n_no_verdict=sum(e.attempt.status != "scored" and not e.is_replaced and not e.attempt.lineage for e in entries),
        metrics=means([attempt.metrics for attempt in scored]),
        steps=numbers([attempt.metadata.get("num_steps") for attempt in scored]),
        seconds=numbers([seconds(attempt) for attempt in scored]),
        usage=total([attempt.usage for attempt in fresh]),
        judge_usage=total([attempt.judge_usage for attempt in fresh]),
        stop_reasons=[attempt.stop_reason for attempt in scored if attempt.stop_reason],
        causes=causes,
        n_incomplete=sum(bool(attempt.metadata.get("incomplete")) for attempt in fresh),
        suite_figures={column.field: measure(column, fresh, scored) for column in columns},
        sampling=frozenset(attempt.metadata.get("sampling") or "fixed" for attempt in fresh),
        task_hashes=frozenset(attempt.task_sha256 for attempt in scored),
    )


def is_own_time(attempt: hab.Attempt) -> bool:
    """Whether `seconds` is the agent's time alone, without the sandbox's set-up."""
    return isinstance(attempt.metadata.get("agent_time_sec"), int | float)


def seconds(attempt: hab.Attempt) -> float:
    """The agent's time if it was recorded, and otherwise the whole attempt's."""
    if isinstance(agent_time := attempt.metadata.get("agent_time_sec"), int | float):
        return agent_time
    return (datetime.fromisoformat(attempt.finished_at) - datetime.fromisoformat(attempt.started_at)).total_seconds()


def means(rows: Sequence[hab.Json]) -> dict[str, float]:
    """The mean of each key, over the rows in which it is a finite number."""
    names = dict.fromkeys(itertools.chain(*rows))
    columns = zip(names, map(numbers, zip(*[map(row.get, names) for row in rows], strict=True)), strict=True)
    return {name: math.fsum(column) / len(column) for name, column in columns if column}


def total_cost(attempts: Iterable[hab.Attempt]) -> float | None:
    """What the agents and their judges cost together. None if any price is unknown."""
    return total(usage for attempt in attempts for usage in (attempt.usage, attempt.judge_usage)).cost_usd


def total(usages: Iterable[hab.Usage]) -> hab.Usage:
    """Sums field by field, which is several times faster than adding thousands of `Usage` objects."""
    columns = zip(*map(_usage_fields, usages), strict=True)
    sums: list[Any] = [None if None in column else sum(column) for column in columns]
    return hab.Usage(*sums)
