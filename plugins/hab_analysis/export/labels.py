"""What every format says about an attempt, beside its text."""

from collections.abc import Iterable, Sequence

import hab
from hab.files import to_json
from hab.record import marks, query
from hab.record.query import with_related
from hab_analysis.export.sample import Sample
from hab_analysis.results.columns import columns_of, is_set

#: A type is Arrow's name for it, a list of one type, or a mapping of fields.
_TYPES: hab.Json = {
    **dict.fromkeys(("attempt_id", "trace_id", "suite", "task_id", "subject", "harness", "model"), "string"),
    "variant": "string",
    "passed": "bool",
    "gt_event_identified": "bool",
    "reward": "float64",
    "causes": ["string"],
    "stop_reason": "string",
    "num_steps": "int64",
    "hidden_from_step": "int64",
    "injected": "bool",
    "marks": ["json"],
}
#: Those that are copied from the metadata as they are.
_METADATA_TYPES = {
    "graded_reward": "float64",
    **dict.fromkeys(("label_step", "branch_step", "slip_step"), "int64"),
    **dict.fromkeys(("label_origin", "parent_attempt_id", "branch_kind", "slip"), "string"),
    "branch_edits": ["string"],
    "edited_steps": ["int64"],
}


class Labels:
    """The labels of one export: those of every attempt, and the counts and cautions that its suites declare."""

    def __init__(self, suites: Iterable[str], runs: Sequence[hab.Run]) -> None:
        #: Readers' marks, by the id that an attempt shares with its copies and rescorings.
        self.marks = _read_marks(with_related(runs))
        declared = (column for suite in sorted(suites) for column in columns_of(suite))
        self.columns = {
            column.key: column
            for column in declared
            if column.kind in ("count", "caution") and column.key not in _TYPES
        }
        self.types = {
            **_TYPES,
            **_METADATA_TYPES,
            **{key: "bool" if c.kind == "count" else "string" for key, c in self.columns.items()},
        }

    def marks_on(self, entry: query.Entry) -> list[hab.Json]:
        return [to_json(mark) for mark in self.marks.get(entry.original_id, ())]

    def of(self, sample: Sample) -> hab.Json:
        """Copied from the ledger. Nothing is scored again."""
        attempt = sample.attempt
        return {
            "attempt_id": attempt.attempt_id,
            "trace_id": attempt.trace_id,
            "suite": attempt.suite,
            "task_id": attempt.task_id,
            "subject": sample.subject,
            "harness": attempt.harness,
            "model": attempt.model,
            "variant": str(sample.agent),
            "passed": attempt.passed,
            "gt_event_identified": None if attempt.passed is None else not attempt.passed,
            "reward": attempt.reward,
            "causes": list(attempt.metadata.get("causes") or ()),
            "stop_reason": attempt.stop_reason,
            "num_steps": len(sample.trajectory.turns),
            "hidden_from_step": sample.hidden_from_step,
            "injected": sample.slip_step is not None,
            "marks": self.marks_on(sample),
            **{key: attempt.metadata.get(key) for key in _METADATA_TYPES},
            **{key: _declared(column, attempt) for key, column in self.columns.items()},
        }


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


def _declared(column: hab.Column, attempt: hab.Attempt) -> bool | str | None:
    if (value := attempt.metadata.get(column.key)) is None:
        return None
    return is_set(column, attempt) if column.kind == "count" else str(value)
