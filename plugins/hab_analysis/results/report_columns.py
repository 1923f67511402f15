"""The columns that reports have for every suite.

To add one, add a `ReportColumn` to `COLUMNS`. It then appears in the terminal, JSON, CSV, Markdown, LaTeX and the
viewer. A column for one suite only is a `hab.Column` in that suite's `columns`.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal

from attrs import frozen

import hab
from hab.terminal import dollars
from hab_analysis.results import formatting, stats
from hab_analysis.results.by_task import TaskResult, total
from hab_analysis.results.suite_columns import numbers

#: The tables of a report that columns can go in.
type Section = Literal["results", "reliability", "metrics", "effort"]
type Tasks = Sequence[TaskResult]

_NEVER = object()


@frozen
class ReportColumn:
    """`value` computes a row's figure from one variant's results, task by task."""

    #: The column's name in JSON and CSV.
    field: str
    value: Callable[[Tasks], Any]
    #: The column's name in tables. A column with no title is only in JSON and CSV.
    title: str = ""
    section: Section = "results"
    format: Callable[[Any], str] = formatting.whole
    #: A table omits the column if every row has this value.
    hide_if_all: object = _NEVER
    #: False for a column that only presents other fields.
    in_json: bool = True


def _mean(values: Iterable[float]) -> float | None:
    return stats.mean(known) if (known := list(values)) else None


def _mean_over_tasks(tasks: Tasks, key: str) -> float | None:
    """The mean of a metadata key over each task's scored attempts, and then over tasks."""
    by_task = (numbers([attempt.metadata.get(key) for attempt in task.scored]) for task in tasks)
    return _mean(stats.mean(values) for values in by_task if values)


def _n_scored(tasks: Tasks) -> int:
    return sum(len(task.scored) for task in tasks)


def _n_passed(tasks: Tasks) -> int | None:
    return sum(sum(task.verdicts) for task in tasks) if any(task.verdicts for task in tasks) else None


def _n_branched(tasks: Tasks) -> int:
    return sum(len(task.branched) for task in tasks)


def _n_branched_passed(tasks: Tasks) -> int:
    return sum(attempt.passed is True for task in tasks for attempt in task.branched)


def _branches_passed(tasks: Tasks) -> str:
    return f"{_n_branched_passed(tasks):,} of {n:,}" if (n := _n_branched(tasks)) else "-"


def _usage(tasks: Tasks) -> hab.Usage:
    return total(task.usage for task in tasks)


def _tokens_per_attempt(tasks: Tasks) -> str:
    usage, n = _usage(tasks), _n_scored(tasks)
    return f"{formatting.tokens(usage.input_tokens / n)}/{formatting.tokens(usage.output_tokens / n)}" if n else "-"


def _cost(usages: Iterable[hab.Usage]) -> float | None:
    cost = total(usages).cost_usd
    return None if cost is None else round(cost, 10)


def _total_cost(tasks: Tasks) -> float | None:
    return _cost(usage for task in tasks for usage in (task.usage, task.judge_usage))


def _total_cost_text(tasks: Tasks) -> str:
    """Branches are left out, and a row that has only those was not free."""
    return dollars(_total_cost(tasks)) if any(task.fresh for task in tasks) else "-"


def _cost_per_attempt(tasks: Tasks) -> str:
    cost, n = _total_cost(tasks), _n_scored(tasks)
    return dollars(cost and cost / n) if n else "-"


COLUMNS = (
    ReportColumn("n_tasks", lambda tasks: sum(bool(task.scored) for task in tasks), "tasks"),
    ReportColumn("n_scored", _n_scored, "scored"),
    ReportColumn("n_passed", _n_passed),
    ReportColumn("n_error", lambda tasks: sum(len(task.errors) for task in tasks), "errors"),
    ReportColumn("n_no_verdict", lambda tasks: sum(task.n_no_verdict for task in tasks), "no verdict", hide_if_all=0),
    ReportColumn("n_cancelled", lambda tasks: sum(task.n_cancelled for task in tasks), "cancelled", hide_if_all=0),
    ReportColumn("n_incomplete", lambda tasks: sum(task.n_incomplete for task in tasks), "incomplete", hide_if_all=0),
    ReportColumn("n_branched", _n_branched),
    ReportColumn("n_branched_passed", _n_branched_passed),
    ReportColumn("branches_passed", _branches_passed, "branches passed", format=str, hide_if_all="-", in_json=False),
    ReportColumn("n_unscored_tasks", lambda tasks: sum(task.is_unscored for task in tasks)),
    ReportColumn(
        "chance",
        lambda tasks: _mean_over_tasks(tasks, "chance"),
        "pass by luck",
        "reliability",
        formatting.percent,
        hide_if_all=None,
    ),
    ReportColumn(
        "mean_steps", lambda tasks: _mean(n for task in tasks for n in task.steps), "steps", "effort", formatting.tenths
    ),
    ReportColumn(
        "mean_time_sec",
        lambda tasks: _mean(seconds for task in tasks for seconds in task.seconds),
        "time",
        "effort",
        formatting.duration,
    ),
    ReportColumn("input_tokens", lambda tasks: _usage(tasks).input_tokens),
    ReportColumn("output_tokens", lambda tasks: _usage(tasks).output_tokens),
    ReportColumn("cached_tokens", lambda tasks: _usage(tasks).cached_tokens),
    ReportColumn("tokens_per_attempt", _tokens_per_attempt, "tokens in/out", "effort", str, in_json=False),
    ReportColumn("cost_per_attempt", _cost_per_attempt, "cost", "effort", str, in_json=False),
    ReportColumn("cost_usd", _total_cost),
    ReportColumn("total_cost", _total_cost_text, "total cost", "effort", str, in_json=False),
    ReportColumn(
        "judge_cost_usd",
        lambda tasks: _cost(task.judge_usage for task in tasks),
        "judge's part",
        "effort",
        dollars,
        hide_if_all=0,
    ),
)
