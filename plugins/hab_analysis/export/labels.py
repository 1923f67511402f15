"""What every format says about an attempt, beside its text."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from operator import attrgetter
from typing import get_args

import hab
from hab.api import default_suite
from hab.files import to_json
from hab.record import marks, query
from hab.record.attempt_columns import COLUMNS, AttemptColumn, ColumnType
from hab.record.query import with_related
from hab_analysis.export.sample import Sample
from hab_analysis.results.suite_columns import columns_of, is_set

#: The labels that every export has, in order.
_NAMES = (
    *("attempt_id", "trace_id", "suite", "task_id", "subject", "harness", "model", "variant"),
    *("passed", "gt_event_identified", "reward", "causes", "stop_reason", "num_steps", "hidden_from_step"),
    *("injected", "marks", "graded_reward", "label_step", "branch_step", "slip_step", "label_origin"),
    *("parent_attempt_id", "branch_kind", "slip", "branch_edits", "edited_steps"),
)
_ARROW_NAMES = {str: "string", int: "int64", float: "float64", bool: "bool", hab.Json: "json"}


def arrow_types(types: Mapping[str, ColumnType]) -> dict[str, object]:
    """The types as a format declares them: Arrow's name for a type, or a list of one such name."""
    return {name: [_ARROW_NAMES[item] for item in get_args(kind)] or _ARROW_NAMES[kind] for name, kind in types.items()}


class Labels:
    """The labels of one export: those of every attempt, and the counts and cautions that its suites declare."""

    def __init__(self, suites: Iterable[str], runs: Sequence[hab.Run]) -> None:
        #: Readers' marks, by the id that an attempt shares with its copies and rescorings.
        self.marks = _read_marks(with_related(runs))
        # Every export has the default suite's labels, so that datasets of different suites can be joined.
        declared = (column for suite in (default_suite(), *sorted(suites)) for column in columns_of(suite))
        self.columns = {
            column.key: column
            for column in declared
            if column.kind in ("count", "caution") and column.key not in _NAMES
        }
        known = COLUMNS | {
            "hidden_from_step": AttemptColumn(int, attrgetter("hidden_from_step")),
            "marks": AttemptColumn(list[hab.Json], self.marks_on),
        }
        self._labels = {name: known[name] for name in _NAMES} | {
            key: AttemptColumn(bool if column.kind == "count" else str, partial(_declared, column))
            for key, column in self.columns.items()
        }
        self.types = arrow_types({name: label.type for name, label in self._labels.items()})

    def marks_on(self, entry: query.Entry) -> list[hab.Json]:
        return [to_json(mark) for mark in self.marks.get(entry.original_id, ())]

    def of(self, sample: Sample) -> hab.Json:
        """Copied from the ledger. Nothing is scored again."""
        return {name: label.value(sample) for name, label in self._labels.items()}


def _read_marks(runs: Sequence[hab.Run]) -> dict[str, list[marks.Mark]]:
    marked = [(run, name) for run in runs for name in sorted(marks.marked_ids(run))]
    names = {name for _, name in marked}
    entries = query.scan(runs if marked else ())
    originals = {entry.attempt.attempt_id: entry.original_id for entry in entries if entry.attempt.attempt_id in names}
    found: dict[str, list[marks.Mark]] = {}
    for run, name in marked:
        own = found.setdefault(originals.get(name, name), [])
        own += [mark for mark in marks.read_marks(run, name) if mark not in own]
    return found


def _declared(column: hab.Column, entry: query.Entry) -> bool | str | None:
    if (value := entry.attempt.metadata.get(column.key)) is None:
        return None
    return is_set(column, entry.attempt) if column.kind == "count" else str(value)
