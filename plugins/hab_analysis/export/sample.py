"""An attempt to export, with its trajectory, and the labels that every format gives it."""

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from operator import attrgetter
from typing import get_args

from attrs import frozen

import hab
from hab.api import default_suite
from hab.files import to_json
from hab.record import marks, query
from hab.record.attempt_columns import COLUMNS, AttemptColumn, ColumnType
from hab_analysis.results.suite_columns import columns_of, is_set
from hab_models import chat_messages as chat

#: The labels that every export has, in order.
_LABEL_NAMES = (
    *("attempt_id", "trace_id", "suite", "task_id", "subject", "harness", "model", "variant"),
    *("passed", "gt_event_identified", "reward", "causes", "stop_reason", "num_steps", "hidden_from_step"),
    *("injected", "marks", "graded_reward", "label_step", "branch_step", "slip_step", "label_origin"),
    *("parent_attempt_id", "branch_kind", "slip", "branch_edits", "edited_steps"),
    *("dataset", "licence", "credit"),
)
_ARROW_NAMES = {str: "string", int: "int64", float: "float64", bool: "bool", hab.Json: "json"}


@frozen
class ExportSample(query.Entry):
    """An attempt that passed the export's checks, with its trajectory."""

    trajectory: hab.Trajectory

    @classmethod
    def load(cls, entry: query.Entry) -> "ExportSample":
        """Load the trajectory again, for an attempt that has already passed the checks."""
        trajectory = entry.run.trajectory(entry.attempt)
        assert trajectory is not None
        return cls(entry.run, entry.attempt, trajectory, agent=entry.agent)

    @property
    def slip_step(self) -> int | None:
        """The step whose reply `hab inject` planted."""
        lineage = self.attempt.lineage
        return lineage.injection.step if lineage and lineage.injection else None

    @property
    def last_replaced_step(self) -> int:
        """The last step whose reply was injected or written by the user, or 0 if there is none."""
        return max([self.slip_step or 0, *(self.attempt.lineage.edited_steps if self.attempt.lineage else ())])

    @property
    def subject(self) -> str:
        return str(COLUMNS["subject"].value(self))

    @property
    def has_requests(self) -> bool:
        """Whether the trajectory comes from the recorded requests, rather than from the harness's report."""
        return bool(self.attempt.journal) and self.attempt.metadata.get("isolation") == "gateway"

    @property
    def _has_context(self) -> bool:
        return any(turn.context is not None for turn in self.trajectory.turns)

    @functools.cached_property
    def conversations(self) -> list[hab.Conversation]:
        """The trajectory's conversations. A harness's report is given whole, with its results in chat order."""
        trajectory = self.trajectory
        if self.has_requests or len(trajectory.conversations()) > 1 or self._has_context:
            return trajectory.conversations()
        events = tuple(chat.events(trajectory.steps))
        positions = {step.number: step.position for step in trajectory.numbered_steps}
        return [hab.Conversation(number=1, events=events, steps=positions, tools=trajectory.tools)]

    @functools.cached_property
    def inexact_steps(self) -> set[int]:
        """The steps that were not shown some outputs that their conversation holds."""
        return {step.number for step in self.trajectory.numbered_steps if step.unknown_results}

    @functools.cached_property
    def hidden_from_step(self) -> int | None:
        """The first step at which the harness had dropped an earlier output from the model's context."""
        return next((step.number for step in self.trajectory.numbered_steps if _lacks_outputs(step)), None)

    def events(self) -> Iterator[hab.Event]:
        """Every event, including text that a harness put into a history. An event may appear twice."""
        yield from chat.events(self.trajectory.steps)
        for step in self.trajectory.numbered_steps if self._has_context else ():
            yield from step.first_shown


def images_in(events: Iterable[hab.Event]) -> list[hab.Image]:
    return [image for event in events if not isinstance(event, hab.Reply) for image in event.images]


def image_path(image: hab.Image) -> str:
    """The image's path, relative to the dataset's folder. ATIF uses the same path."""
    return f"images/{image.name}"


def texts_of(event: hab.Event) -> list[str]:
    """An event's text, without the ids and times that differ between equal conversations."""
    if isinstance(event, hab.Reply):
        return [event.reasoning, event.text, *(f"{call.name} {chat.arguments_text(call)}" for call in event.tool_calls)]
    return [event.text, *(image.name for image in event.images)]


def _lacks_outputs(step: hab.Step) -> bool:
    if step.reply.hidden_results:
        return True
    return bool(step.starts_conversation and step.previous and _outputs(step.previous.shown) - _outputs(step.shown))


def _outputs(events: Iterable[hab.Event]) -> set[tuple[str, str]]:
    return {(event.call_id, event.text) for event in events if isinstance(event, hab.ToolResult)}


def arrow_types(types: Mapping[str, ColumnType]) -> dict[str, object]:
    """The types as a format declares them: Arrow's name for a type, or a list of one such name."""
    return {name: [_ARROW_NAMES[item] for item in get_args(kind)] or _ARROW_NAMES[kind] for name, kind in types.items()}


class Labeller:
    """Gives an export's attempts their labels: the standard ones, and the counts and cautions that suites declare."""

    def __init__(self, suites: Iterable[str], runs: Sequence[hab.Run]) -> None:
        #: Readers' marks, by the id that an attempt shares with its copies and rescorings.
        self.marks = _read_marks(query.with_related(runs))
        # Every export has the default suite's labels, so that datasets of different suites can be joined.
        declared = (column for suite in (default_suite(), *sorted(suites)) for column in columns_of(suite))
        self.columns = {
            column.key: column
            for column in declared
            if column.kind in ("count", "caution") and column.key not in _LABEL_NAMES
        }
        known = COLUMNS | {
            "hidden_from_step": AttemptColumn(int, attrgetter("hidden_from_step")),
            "marks": AttemptColumn(list[hab.Json], self.marks_on),
        }
        self._labels = {name: known[name] for name in _LABEL_NAMES} | {
            key: AttemptColumn(bool if column.kind == "count" else str, functools.partial(_suite_label, column))
            for key, column in self.columns.items()
        }
        self.types = arrow_types({name: label.type for name, label in self._labels.items()})

    def marks_on(self, entry: query.Entry) -> list[hab.Json]:
        return [to_json(mark) for mark in self.marks.get(entry.original_id, ())]

    def of(self, sample: ExportSample) -> hab.Json:
        """The attempt's labels, from the record. Nothing is scored again."""
        return {name: label.value(sample) for name, label in self._labels.items()}


def _read_marks(runs: Sequence[hab.Run]) -> dict[str, list[marks.Mark]]:
    marked = [(run, name) for run in runs for name in sorted(marks.marked_ids(run))]
    names = {name for _, name in marked}
    entries = query.scan(runs if marked else ())
    originals = {entry.attempt.attempt_id: entry.original_id for entry in entries if entry.attempt.attempt_id in names}
    found: dict[str, list[marks.Mark]] = {}
    for run, name in marked:
        merged = found.setdefault(originals.get(name, name), [])
        merged += [mark for mark in marks.read_marks(run, name) if mark not in merged]
    return found


def _suite_label(column: hab.Column, entry: query.Entry) -> bool | str | None:
    if (value := entry.attempt.metadata.get(column.key)) is None:
        return None
    return is_set(column, entry.attempt) if column.kind == "count" else str(value)
