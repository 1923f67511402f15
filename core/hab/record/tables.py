"""A run as tables, for pandas and polars."""

import json
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime
from typing import Any

import attrs

from hab.errors import HabError, unknown
from hab.plugins import registry
from hab.record.ledger import Attempt, Run
from hab.record.naming import VariantNames
from hab.record.trajectory import Trajectory
from hab.record.variants import REVISION_KEYS
from hab.terminal import say

type Row = dict[str, Any]

_WHOSE = {"attempt_id": str, "task_id": str, "harness": str, "model": str, "variant": str, "passed": bool}
#: These tell variants apart when the tables of several runs are joined.
_WHOSE |= dict.fromkeys(REVISION_KEYS, str)
_USAGE = {"input_tokens": int, "output_tokens": int, "cached_tokens": int, "cost_usd": float}
_TIMES = {"started_at": datetime, "finished_at": datetime}
_ATTEMPTS = _WHOSE | {"suite": str, "repeat": int, "status": str, "reward": float, "stop_reason": str}
_ATTEMPTS |= {"error_kind": str, "error_message": str, **_TIMES, **_USAGE, "judge_cost_usd": float}
_STEPS = _WHOSE | {"step": int, "conversation": int, "text": str, "reasoning": str, "finish": str, "tools": list}
_STEPS |= {"arguments": list, "results": list, "is_error": bool, **_TIMES, **_USAGE}
_FINDINGS = _WHOSE | {"item": str, "kind": str, "cause": str, "step": int, "detail": str, "evidence": str}


class Table:
    """Rows that are dicts, with one type a column. `pandas.DataFrame(table)` and `polars.DataFrame(table)` take it.

    `columns` gives each type: `str`, `int`, `float`, `bool`, `datetime`, or `list` for a list of texts.
    """

    def __init__(self, columns: Mapping[str, type], rows: Iterable[Row]) -> None:
        given = list(rows)
        others = dict.fromkeys(name for row in given for name in row if name not in columns)
        self.columns = {**columns, **{name: _type_of([row.get(name) for row in given]) for name in others}}
        self._rows = [{name: _fitted(row.get(name), kind) for name, kind in self.columns.items()} for row in given]

    def __len__(self) -> int:
        return len(self._rows)

    def __iter__(self) -> Iterator[Row]:
        return iter(self._rows)

    def __getitem__(self, index: int) -> Row:
        return self._rows[index]

    def __repr__(self) -> str:
        return f"<Table of {len(self):,} rows: {', '.join(self.columns)}>"

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        import pyarrow as pa

        types = {str: pa.string(), int: pa.int64(), float: pa.float64(), bool: pa.bool_()}
        types |= {datetime: pa.timestamp("us", "UTC"), list: pa.list_(pa.string())}
        schema = pa.schema({name: types[kind] for name, kind in self.columns.items()})
        return pa.Table.from_pylist(self._rows, schema).__arrow_c_stream__(requested_schema)


def table(run: Run, name: str) -> Table:
    tables = {"attempts": (_ATTEMPTS, _attempt), "steps": (_STEPS, _steps), "findings": (_FINDINGS, _findings)}
    if name not in tables:
        raise unknown("table", name, tables)
    columns, rows_of = tables[name]
    attempts, rows = list(run.attempts()), []
    # A regraded attempt and its regrading have the same steps.
    regraded = {attempt.regrades for attempt in attempts} if name == "steps" else set()
    names = VariantNames((run, attempt) for attempt in attempts)
    for attempt in (each for each in attempts if each.attempt_id not in regraded):
        variant = names.of(run, attempt)
        whose = attrs.asdict(variant.revision)
        whose |= {key: getattr(attempt, key) for key in _WHOSE if key not in whose} | {"variant": str(variant)}
        try:
            rows += [row | whose for row in rows_of(run, attempt)]
        except HabError as error:
            say(f"Warning: attempt {attempt.attempt_id} is left out. {error.cause}")
    return Table(columns, rows)


def _attempt(run: Run, attempt: Attempt) -> Iterator[Row]:
    yield {
        **attempt.metrics,
        **attempt.metadata,
        **{name: getattr(attempt, name) for name in ("suite", "repeat", "status", "reward", "stop_reason")},
        "error_kind": attempt.error and attempt.error.kind,
        "error_message": attempt.error and attempt.error.message,
        **{name: datetime.fromisoformat(getattr(attempt, name)) for name in _TIMES},
        **{name: getattr(attempt.usage, name) for name in _USAGE},
        "judge_cost_usd": attempt.judge_usage.cost_usd,
    }


def _steps(run: Run, attempt: Attempt) -> Iterator[Row]:
    trajectory = run.trajectory(attempt)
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
            **{name: getattr(reply.usage, name) for name in _USAGE},
        }


def _findings(run: Run, attempt: Attempt) -> Iterator[Row]:
    if attempt.status == "scored":
        task, trajectory = run.task(attempt.task_id), run.trajectory(attempt) or Trajectory(steps=())
        for finding in registry().suite(attempt.suite).explain(task, run.submission(attempt), trajectory):
            yield {name: getattr(finding, name) for name in _FINDINGS if name not in _WHOSE}


def _type_of(values: list[Any]) -> type:
    kinds = {type(value) for value in values if value is not None}
    if kinds == {int, float}:
        return float
    return kinds.pop() if len(kinds) == 1 and kinds <= {int, float, bool, list} else str


def _fitted(value: Any, kind: type) -> Any:
    """What does not fit a column of text goes into it as JSON."""
    if value is None or isinstance(value, str | datetime):
        return value
    if kind is list:
        return [_fitted(each, str) for each in value]
    return json.dumps(value, ensure_ascii=False) if kind is str else kind(value)
