"""A run as tables, for pandas and polars."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import UTC, datetime
from typing import Any

from hab.conversation import Json
from hab.errors import HabError, unknown
from hab.plugins import registry
from hab.record.attempt_columns import FINDING_TYPES, USAGE_TYPES, column_types, column_values
from hab.record.ledger import Run
from hab.record.query import Entry, scan_named
from hab.record.trajectory import Trajectory
from hab.record.variants import REVISION_KEYS
from hab.terminal import say
from hab.where import Where

#: The first columns of every table. The revision distinguishes variants when the tables of several runs are joined.
_COMMON = ("attempt_id", "task_id", "harness", "model", "variant", "passed", *REVISION_KEYS)
_TIMES = ("started_at", "finished_at")
_ATTEMPTS = (
    *("suite", "repeat", "status", "reward", "stop_reason", "error_kind", "error_message"),
    *(*_TIMES, *USAGE_TYPES, "judge_cost_usd"),
)
_STEP_TYPES = {
    "step": int,
    "conversation": int,
    "text": str,
    "reasoning": str,
    "finish": str,
    "tools": list,
    "arguments": list,
    "results": list,
    "is_error": bool,
    **dict.fromkeys(_TIMES, datetime),
    **USAGE_TYPES,
}


class RunTable:
    """A sequence of dicts with typed columns, which `pandas.DataFrame` and `polars.DataFrame` accept.

    `columns` gives each type: `str`, `int`, `float`, `bool`, `datetime`, or `list` for a list of strings.
    """

    def __init__(self, columns: Mapping[str, type], rows: Iterable[Json]) -> None:
        given = list(rows)
        undeclared = dict.fromkeys(name for row in given for name in row if name not in columns)
        self.columns = {**columns, **{name: _type_of([row.get(name) for row in given]) for name in undeclared}}
        self._rows = [{name: _converted(row.get(name), kind) for name, kind in self.columns.items()} for row in given]

    def __len__(self) -> int:
        return len(self._rows)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return iter(self._rows)

    def __getitem__(self, index: int) -> dict[str, Any]:
        return self._rows[index]

    def __repr__(self) -> str:
        return f"<Table of {len(self):,} rows: {', '.join(self.columns)}>"

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        import pyarrow as pa

        types = {str: pa.string(), int: pa.int64(), float: pa.float64(), bool: pa.bool_()}
        types |= {datetime: pa.timestamp("us", "UTC"), list: pa.list_(pa.string())}
        schema = pa.schema({name: types[kind] for name, kind in self.columns.items()})
        return pa.Table.from_pylist(self._rows, schema).__arrow_c_stream__(requested_schema)


def table(run: Run, name: str, where: Where) -> RunTable:
    tables: dict[str, tuple[Mapping[str, type], Callable[[Entry], Iterator[Json]]]] = {
        "attempts": (column_types(_ATTEMPTS), _attempt_rows),
        "steps": (_STEP_TYPES, _step_rows),
        "findings": (FINDING_TYPES, _finding_rows),
    }
    if name not in tables:
        raise unknown("table", name, tables)
    types, rows_of = tables[name]
    entries, rows = list(scan_named([run])), []
    # A regraded attempt and its regrading have the same steps.
    regraded = {entry.attempt.regrades for entry in entries} if name == "steps" else set()
    for entry in (entry for entry in where.select(entries) if entry.attempt.attempt_id not in regraded):
        common = column_values(entry, _COMMON)
        try:
            rows += [{**row, **common} for row in rows_of(entry)]
        except HabError as error:
            say(f"Warning: attempt {entry.attempt.attempt_id} is left out. {error.cause}")
    return RunTable({**column_types(_COMMON), **types}, rows)


def _attempt_rows(entry: Entry) -> Iterator[Json]:
    yield {**entry.attempt.metrics, **entry.attempt.metadata, **column_values(entry, _ATTEMPTS)}


def _step_rows(entry: Entry) -> Iterator[Json]:
    trajectory = entry.run.trajectory(entry.attempt)
    for step, turn in enumerate(trajectory.turns if trajectory else (), 1):
        reply = turn.reply
        yield {
            "step": step,
            "conversation": turn.conversation,
            **{name: getattr(reply, name) for name in ("text", "reasoning", "finish")},
            "tools": [call.name for call in reply.tool_calls],
            "arguments": [call.malformed or dict(call.arguments) for call in reply.tool_calls],
            "results": [result.text for result in turn.results],
            "is_error": any(result.is_error for result in turn.results),
            **{name: datetime.fromtimestamp(getattr(reply, name), UTC) for name in _TIMES},
            **{name: getattr(reply.usage, name) for name in USAGE_TYPES},
        }


def _finding_rows(entry: Entry) -> Iterator[Json]:
    run, attempt = entry.run, entry.attempt
    if attempt.status == "scored":
        task, trajectory = run.task(attempt.task_id), run.trajectory(attempt) or Trajectory(steps=())
        for finding in registry().suite(attempt.suite).explain(task, run.submission(attempt), trajectory):
            yield {name: getattr(finding, name) for name in FINDING_TYPES}


def _type_of(values: list[Any]) -> type:
    kinds = {type(value) for value in values if value is not None}
    if kinds == {int, float}:
        return float
    return kinds.pop() if len(kinds) == 1 and kinds <= {int, float, bool, list} else str


def _converted(value: Any, kind: type) -> Any:
    """The value as the column's type. In a string column, any other value becomes JSON."""
    if value is None or isinstance(value, str | datetime):
        return value
    if kind is list:
        return [_converted(item, str) for item in value]
    return json.dumps(value, ensure_ascii=False) if kind is str else kind(value)
