"""The columns that describe an attempt. `--where` takes them all. Tables, exports and the viewer choose by name."""

from collections.abc import Callable, Iterable
from datetime import datetime
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from attrs import frozen

from hab.record.labels import error_step, label_metadata
from hab.record.splits import subject_of
from hab.record.variants import REVISION_KEYS

if TYPE_CHECKING:
    from hab.record.query import Entry

#: `str`, `int`, `float`, `bool`, `datetime`, `list[str]` or `list[int]`. Any value may also be None.
type ColumnType = Any

#: The fields of `Usage` and of `Finding` that tables show.
USAGE_TYPES = {"input_tokens": int, "output_tokens": int, "cached_tokens": int, "cost_usd": float}
FINDING_TYPES = {"item": str, "kind": str, "cause": str, "step": int, "detail": str, "evidence": str}


@frozen
class AttemptColumn:
    """A column's type, and the function that gives its value."""

    type: ColumnType
    value: Callable[["Entry"], Any]


def _field(kind: ColumnType, path: str) -> AttemptColumn:
    return AttemptColumn(kind, attrgetter(f"attempt.{path}"))


def _metadata(kind: ColumnType, key: str) -> AttemptColumn:
    return AttemptColumn(kind, lambda entry: entry.attempt.metadata.get(key))


def _lineage(kind: ColumnType, key: str) -> AttemptColumn:
    return AttemptColumn(kind, lambda entry: entry.attempt.lineage and entry.attempt.lineage.metadata().get(key))


def _error_step(kind: ColumnType, name: str) -> AttemptColumn:
    return AttemptColumn(kind, lambda entry: getattr(error_step(entry.run, entry.attempt), name, None))


def _located(kind: ColumnType, key: str) -> AttemptColumn:
    return AttemptColumn(kind, lambda entry: label_metadata(entry.run, entry.attempt).get(key))


COLUMNS: dict[str, AttemptColumn] = {
    # What was attempted
    "attempt_id": _field(str, "attempt_id"),
    "trace_id": _field(str, "trace_id"),
    "suite": _field(str, "suite"),
    "task_id": _field(str, "task_id"),
    "subject": AttemptColumn(str, lambda e: subject_of(e.attempt.task_id, e.attempt.metadata)),
    "repeat": _field(int, "repeat"),
    "run": AttemptColumn(str, lambda e: str(e.run.path)),
    # The data's terms
    **{key: _metadata(str, key) for key in ("dataset", "licence", "credit")},
    # By which variant
    "harness": _field(str, "agent.harness"),
    "model": _field(str, "agent.model"),
    "variant": AttemptColumn(str, lambda e: str(e.agent)),
    "instruction": AttemptColumn(str, attrgetter("agent.instruction")),
    **{key: AttemptColumn(str, attrgetter(f"agent.revision.{key}")) for key in REVISION_KEYS},
    # The outcome
    "status": _field(str, "status"),
    "verdict": AttemptColumn(str, attrgetter("verdict")),
    "passed": _field(bool, "passed"),
    "gt_event_identified": AttemptColumn(bool, lambda e: None if e.attempt.passed is None else not e.attempt.passed),
    "reward": _field(float, "reward"),
    "graded_reward": _metadata(float, "graded_reward"),
    **dict.fromkeys(
        ("cause", "causes"), AttemptColumn(list[str], lambda e: list(e.attempt.metadata.get("causes") or ()))
    ),
    "stop_reason": _field(str, "stop_reason"),
    "error_kind": AttemptColumn(str, lambda e: e.attempt.error and e.attempt.error.kind),
    "error_message": AttemptColumn(str, lambda e: e.attempt.error and e.attempt.error.message),
    "label_step": _error_step(int, "step"),
    "label_origin": _error_step(str, "origin"),
    **{
        key: _located(kind, key)
        for key, kind in (("decisive_step", int), ("locate_status", str), ("rollout_model", str))
    },
    # Time and cost. The usage is the agent's alone, and `total_cost_usd` includes the judge.
    "started_at": AttemptColumn(datetime, lambda e: datetime.fromisoformat(e.attempt.started_at)),
    "finished_at": AttemptColumn(datetime, lambda e: datetime.fromisoformat(e.attempt.finished_at)),
    "num_steps": _metadata(int, "num_steps"),
    **{name: _field(kind, f"usage.{name}") for name, kind in USAGE_TYPES.items()},
    "total_tokens": AttemptColumn(int, lambda e: e.attempt.usage.input_tokens + e.attempt.usage.output_tokens),
    "judge_cost_usd": _field(float, "judge_usage.cost_usd"),
    "total_cost_usd": AttemptColumn(float, lambda e: (e.attempt.usage + e.attempt.judge_usage).cost_usd),
    # The lineage
    "parent_attempt_id": _lineage(str, "parent_attempt_id"),
    "branch_kind": _lineage(str, "branch_kind"),
    "branch_step": _lineage(int, "branch_step"),
    "branch_edits": _lineage(list[str], "branch_edits"),
    "edited_steps": _lineage(list[int], "edited_steps"),
    "injected": AttemptColumn(bool, lambda e: bool(e.attempt.lineage and e.attempt.lineage.injection)),
    "slip": _lineage(str, "slip"),
    "slip_step": _lineage(int, "slip_step"),
}


def column_types(names: Iterable[str]) -> dict[str, ColumnType]:
    return {name: COLUMNS[name].type for name in names}


def column_values(entry: "Entry", names: Iterable[str]) -> dict[str, Any]:
    return {name: COLUMNS[name].value(entry) for name in names}
