"""Codes that replace restricted task names and metadata in an HTML file, which may be shared."""

import re
from collections.abc import Collection
from typing import Any

from attrs import evolve

from hab.record.query import Entry
from hab.record.variants import REVISION_KEYS
from hab_analysis.results.suite_columns import columns_of

#: Metadata that hab writes itself, and that never comes from a task's files or their names.
_SAFE_KEYS = frozenset(
    {"attempt_id", "run_id", "suite", "status", "stop_reason", "sampling", "causes", "cause_counts"}
    | {"harness", "harness_version", "hab_version", "model", "options", "variant", "instruction", "judge", "sandbox"}
    | {"branch_kind", "branch_id", "branch_edits", "parent_attempt_id", "slip", "rescored_from"}
)
#: Likewise, the other keys of `--by`. A task's id is coded later.
_SAFE_COLUMNS = frozenset(
    {"task_id", "trace_id", "split", "verdict", "cause", "error_kind", "label_origin", "locate_status", "rollout_model"}
    | {"started_at", "finished_at", *REVISION_KEYS}
)
_NAME = re.compile(r"[\w.+-]+")


class Codes:
    """Numbered codes for restricted values, valid within one page. Equal values stay equal, so no figure changes."""

    def __init__(self) -> None:
        self._tasks: dict[str, str] = {}
        self._values: dict[str, dict[str, str]] = {}

    def conceal(self, entry: Entry) -> Entry:
        """The entry with codes in its metadata. The task id locates its files, so `rename` codes that later."""
        attempt = entry.attempt
        self._tasks.setdefault(attempt.task_id, f"restricted-task-{len(self._tasks) + 1}")
        # A column with `matching` needs the real value, which is one of the suite's fixed words.
        kept = _SAFE_KEYS | {column.key for column in columns_of(attempt.suite) if column.matching}
        metadata = {key: value if key in kept else self._coded(key, value) for key, value in attempt.metadata.items()}
        entry = self._with_coded(entry, entry.by.keys() - kept - _SAFE_COLUMNS)
        return evolve(entry, attempt=evolve(attempt, metadata={**metadata, "restricted": True}))

    def without_text(self, entry: Entry) -> Entry:
        """For `--no-text`: a breakdown may be by a metric that quotes an answer, or by an error's message."""
        return self._with_coded(entry, entry.by.keys() & {*entry.attempt.metrics, "error_message", "stop_message"})

    def _with_coded(self, entry: Entry, keys: Collection[str]) -> Entry:
        coded: dict[str, Any] = {key: tuple(self._coded(key, value) for value in entry.by[key]) for key in keys}
        return evolve(entry, by={**entry.by, **coded}) if coded else entry

    def rename(self, data: Any) -> Any:
        """JSON data with a code in place of each concealed task's name, including inside sentences."""
        if not self._tasks:
            return data
        if isinstance(data, str):
            return _NAME.sub(self._task_code, data)
        if isinstance(data, dict):
            return {self.rename(key): self.rename(value) for key, value in data.items()}
        return list(map(self.rename, data)) if isinstance(data, list | tuple) else data

    def _task_code(self, word: re.Match[str]) -> str:
        name = word[0] if word[0] in self._tasks else word[0].rstrip(".")
        return self._tasks.get(name, name) + word[0].removeprefix(name)

    def _coded(self, key: str, value: object) -> object:
        # An id that is a number may be a medical record number.
        is_figure = isinstance(value, int | float) and not key.endswith("_id")
        if key.endswith("sha256") or is_figure or not value:
            return value
        if isinstance(value, list):
            return [self._coded(key, item) for item in value]
        known = self._values.setdefault(key, {})
        return known.setdefault(repr(value), f"restricted-{len(known) + 1}")
