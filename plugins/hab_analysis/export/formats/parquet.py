"""A table with a row for each attempt, with its messages, steps and findings."""

import functools
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow
import pyarrow.parquet

import hab
from hab.files import dump_json
from hab.record.attempt_columns import FINDING_TYPES, USAGE_TYPES
from hab.terminal import count
from hab_analysis.export.format import DatasetRow, Format
from hab_analysis.export.sample import ExportSample, arrow_types, image_path, images_in
from hab_analysis.results.attempt_files import answer_text
from hab_models import chat_messages as chat

_GROUP_BYTES = 4 << 20
_GROUP_ROWS = 256
_CALL = {"id": "string", "type": "string", "function": {"name": "string", "arguments": "string"}}
_TYPES = {
    **arrow_types(USAGE_TYPES),
    "answer": "string",
    "messages": [
        {
            **dict.fromkeys(("role", "content", "reasoning_content", "tool_call_id"), "string"),
            "tool_calls": [_CALL],
            "images": ["string"],
            "conversation": "int64",
        }
    ],
    "marks": [{"step": "int64", "note": "string", "author": "string", "marked_at": "string"}],
    "steps": [
        {
            "step": "int64",
            "conversation": "int64",
            "helper": "string",
            "message_index": "int64",
            "previous": "int64",
            "shown": [["int64"]],
            "tools": ["string"],
            "tool_error": "bool",
            "hidden_results": ["string"],
            "causes": ["string"],
            "missed": ["string"],
            "wrongly_included": ["string"],
        }
    ],
    "findings": [arrow_types(FINDING_TYPES)],
    **dict.fromkeys(("tools", "metrics", "metadata"), "string"),
}


class ParquetWriter:
    """Writes rows in small row groups."""

    def __init__(self, path: Path, types: hab.Json) -> None:
        self._schema = pyarrow.schema(_arrow(types))
        self._writer = pyarrow.parquet.ParquetWriter(path, self._schema, compression="zstd", write_statistics=False)
        self._rows: list[hab.Json] = []
        self._size = 0

    def write(self, row: hab.Json) -> None:
        # A round trip through JSON replaces lone surrogates, which Arrow refuses.
        encoded = dump_json(row)
        self._rows.append(json.loads(encoded))
        self._size += len(encoded)
        if self._size >= _GROUP_BYTES or len(self._rows) >= _GROUP_ROWS:
            self._flush()

    def close(self) -> None:
        self._flush()
        self._writer.close()

    def _flush(self) -> None:
        if self._rows:
            self._writer.write_table(pyarrow.Table.from_pylist(self._rows, self._schema))
        self._rows, self._size = [], 0


class Parquet(Format):
    """A row for each attempt."""

    description = (
        "A row is one attempt. `messages` has its conversations one after another, with a history that is carried "
        "over given once. `steps` describes each model call, and `findings` says why each item is missing from the "
        "answer or wrongly in it. A finding's `step` is its evidence step, where the evidence was first shown. It may "
        "differ from the error step, which is `label_step`."
    )
    extension = "parquet"
    _n_unexplained = 0

    def open(self, path: Path) -> ParquetWriter:
        return ParquetWriter(path, {**self.labels.types, **_TYPES})

    def rows(self, *group: ExportSample) -> Iterator[DatasetRow]:
        (sample,) = group
        data = {**self.labels.of(sample), **_columns(sample)}
        self._n_unexplained += data["findings"] is None
        yield DatasetRow(data=data, images=images_in(sample.events()))

    def warnings(self) -> Iterator[str]:
        if self._n_unexplained:
            rows = count(self._n_unexplained, "row")
            yield f"There are no findings for {rows}, whose suite is not installed or whose task is damaged."


def _columns(sample: ExportSample) -> hab.Json:
    """`findings`, and the labels that come from them, are null if the suite or the task is unavailable."""
    attempt, trajectory = sample.attempt, sample.trajectory
    submission = sample.run.submission(attempt)
    findings = _findings(sample, submission)
    messages, places = _messages(sample)
    usage = sum((turn.reply.usage for turn in trajectory.turns), hab.Usage())
    return {
        **{name: getattr(usage, name) for name in USAGE_TYPES},
        "answer": None if submission.answer is None else answer_text(sample, submission.answer),
        "messages": messages,
        "steps": [
            {
                "step": number,
                "conversation": turn.conversation,
                "helper": turn.helper,
                **places[number],
                "tools": [call.name for call in turn.reply.tool_calls],
                "tool_error": any(result.is_error for result in turn.results),
                "hidden_results": list(turn.reply.hidden_results),
                **({} if findings is None else _step_findings([each for each in findings if each.step == number])),
            }
            for number, turn in enumerate(trajectory.turns, 1)
        ],
        "findings": None if findings is None else [_fields(finding) for finding in findings],
        "tools": dump_json(chat.tools(trajectory.tools)).decode(),
        "metrics": dump_json(attempt.metrics).decode(),
        "metadata": dump_json(attempt.metadata).decode(),
    }


def _messages(sample: ExportSample) -> tuple[list[hab.Json], dict[int, hab.Json]]:
    """The messages and, for each step, the index of its reply and the spans of messages that it was shown.

    A conversation does not repeat its parent's messages, or rewritten histories would take quadratic space.
    So the spans in `shown` index a joined list: the history and reply of the step `previous`, then all the messages.
    """
    messages: list[hab.Json] = []
    places: dict[int, hab.Json] = {}
    for conversation in sample.conversations:
        previous, steps = conversation.parent, {at: step for step, at in conversation.steps.items()}
        parent = sample.trajectory.numbered_steps[previous - 1] if previous else None
        earlier = parent.conversation.events[: parent.position + 1] if parent else ()
        # A trajectory's conversations share the events that they have in common.
        carried, n_earlier = {id(event): at for at, event in enumerate(earlier)}, len(earlier)
        spans: list[list[int]] = []
        for at, event in enumerate(_events(sample.trajectory, conversation)):
            if (index := carried.get(id(event))) is None:
                index = n_earlier + len(messages)
                messages.append(_message(event, conversation.number))
            if at in steps:
                places[steps[at]] = {"message_index": len(messages) - 1, "previous": previous, "shown": spans}
                previous, carried, n_earlier, spans = steps[at], {}, at + 1, [[0, at + 1]]
            elif spans and spans[-1][1] == index:
                spans[-1][1] += 1
            else:
                spans.append([index, index + 1])
    return messages, places


def _events(trajectory: hab.Trajectory, conversation: hab.Conversation) -> Sequence[hab.Event]:
    """The conversation's events, plus its last results if they reached no model and so appear nowhere else."""
    last = trajectory.numbered_steps[max(conversation.steps) - 1] if conversation.steps else None
    if last and (last.is_last or last.is_unsent) and last.position == len(conversation.events) - 1:
        return (*conversation.events, *last.turn.events[1:])
    return conversation.events


def _message(event: hab.Event, conversation: int) -> hab.Json:
    # A column has one type, so the content is always text.
    images = [image_path(image) for image in images_in([event])]
    return {**chat.message(event), "content": event.text, "images": images, "conversation": conversation}


def _fields(finding: hab.Finding) -> hab.Json:
    return {name: getattr(finding, name) for name in FINDING_TYPES}


def _step_findings(findings: Sequence[hab.Finding]) -> hab.Json:
    return {
        "causes": sorted({finding.cause for finding in findings}),
        "missed": [finding.item for finding in findings if finding.kind == "miss"],
        "wrongly_included": [finding.item for finding in findings if finding.kind == "extra"],
    }


def _findings(sample: ExportSample, submission: hab.Submission) -> Sequence[hab.Finding] | None:
    try:
        suite = hab.registry().suite(sample.attempt.suite)
        task = _unchanged_task(sample.run, sample.attempt.task_id, sample.attempt.task_sha256)
        return None if task is None else suite.explain(task, submission, sample.trajectory)
    except (hab.HabError, hab.Fault, OSError):
        return None


@functools.lru_cache(maxsize=256)
def _unchanged_task(run: hab.Run, task_id: str, sha256: str) -> hab.Task | None:
    """The task, unless it was damaged or edited since the attempt, in which case its findings could be false."""
    task = run.task(task_id)
    return task if task.has_hash(sha256) else None


def _arrow(kind: Any) -> Any:
    if isinstance(kind, list):
        return pyarrow.list_(_arrow(kind[0]))
    if isinstance(kind, dict):
        return pyarrow.struct([(name, _arrow(each)) for name, each in kind.items()])
    return pyarrow.type_for_alias(kind)


FORMAT = Parquet
