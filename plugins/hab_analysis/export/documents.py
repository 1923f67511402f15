"""Helpers for formats that write a file for each attempt, such as a flattened ATIF transcript."""

from pathlib import Path
from urllib.parse import quote

import attrs

import hab
from hab.files import dump_json, write_atomic
from hab.record.atif import write_bare_atif
from hab_analysis.detect.transcripts import new_input, reply_text
from hab_analysis.export.format import RowWriter
from hab_analysis.export.sample import ExportSample, image_path, images_in

#: The key under which a row holds its files, as bytes by path in the split's folder.
FILES = "files"


class DocumentWriter:
    """Writes a row's files to the split's folder, and the rest of the row to the split's file."""

    def __init__(self, path: Path, index: RowWriter) -> None:
        self._folder = path.with_suffix("")
        self._index = index

    def write(self, row: hab.Json) -> None:
        for name, data in row[FILES].items():
            write_atomic(self._folder / name, data)
        self._index.write({key: value for key, value in row.items() if key != FILES})

    def close(self) -> None:
        self._index.close()


def atif_files(sample: ExportSample, *, with_images: bool) -> dict[str, bytes]:
    """The attempt's ATIF file and its images, which Scout reads only from within that file's folder."""
    attempt_id = sample.attempt.attempt_id
    shown = (event for step in sample.trajectory.numbered_steps for event in step.first_shown) if with_images else ()
    atif = write_bare_atif(attempt_id, _flat_steps(sample.trajectory, with_images))
    # A run may be untrusted, so its ids are never used as paths unquoted.
    return {f"{quote(attempt_id, safe='')}.json": dump_json(atif)} | {
        image_path(image): image.data for image in images_in(shown)
    }


def _flat_steps(trajectory: hab.Trajectory, with_images: bool) -> list[tuple[hab.Message | hab.Turn, hab.Json]]:
    """One flat list of ATIF steps, since these tools skip sub-agents. A message marks each change of conversation."""
    steps: list[tuple[hab.Message | hab.Turn, hab.Json]] = []
    # For each conversation: the index of its last turn, and the new ids of that turn's calls that have no result yet.
    latest: dict[int, tuple[int, dict[str, str]]] = {}
    conversation = 1
    for step in trajectory.numbered_steps:
        position = {"step": step.number, "conversation": step.conversation.number}
        if step.conversation.number != conversation:
            conversation = step.conversation.number
            steps.append((hab.Message("system", f"[conversation {conversation}]"), position))
        caller, open_calls = latest.get(conversation, (0, {}))
        for event in new_input(step):
            if isinstance(event, hab.Reply):
                steps.append((hab.Message("user", f"[context]\n{reply_text(event)}"), position))
                continue
            if not with_images:
                event = attrs.evolve(event, text=event.text + "\n[image]" * len(event.images), images=())
            if isinstance(event, hab.Message):
                steps.append((event, position))
            elif event.call_id in open_calls:
                turn, turn_position = steps[caller]
                assert isinstance(turn, hab.Turn)
                result = attrs.evolve(event, call_id=open_calls.pop(event.call_id))
                steps[caller] = hab.Turn(turn.reply, (*turn.results, result)), turn_position
            else:
                steps.append((hab.Message("user", event.text, images=event.images), position))
        calls = {f"step-{step.number}-{number}": tool_call for number, tool_call in enumerate(step.reply.tool_calls, 1)}
        latest[conversation] = len(steps), {tool_call.id: call_id for call_id, tool_call in calls.items()}
        renamed = tuple(_renamed(tool_call, call_id) for call_id, tool_call in calls.items())
        steps.append((hab.Turn(attrs.evolve(step.reply, tool_calls=renamed)), position))
    return steps


def _renamed(call: hab.ToolCall, call_id: str) -> hab.ToolCall:
    return hab.ToolCall(call_id, call.name, call.arguments if call.malformed is None else {"malformed": call.malformed})
