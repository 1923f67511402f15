"""For tools that read a folder with a JSON file for each attempt: writing those files, and a transcript as ATIF."""

from pathlib import Path
from typing import Any
from urllib.parse import quote

import hab
from hab.files import dump_json, write_atomic
from hab_analysis.detect.transcripts import model_calls, written
from hab_analysis.export.formats.base import RowWriter
from hab_analysis.export.sample import Sample, image_path, images_in

#: The key of a row that holds its files: the bytes of each, by its path in the split's folder.
FILES = "files"


class DocumentWriter:
    """Writes each row's files in a folder that is named as the split's file, and the rest of the row to that."""

    def __init__(self, path: Path, index: RowWriter) -> None:
        self._folder = path.with_suffix("")
        self._index = index

    def write(self, row: hab.Json) -> None:
        for name, data in row[FILES].items():
            write_atomic(self._folder / name, data)
        self._index.write({key: value for key, value in row.items() if key != FILES})

    def close(self) -> None:
        self._index.close()


def atif_files(sample: Sample, *, with_images: bool) -> dict[str, bytes]:
    """The attempt's ATIF file and its images, which Scout reads only from within that file's folder."""
    attempt_id = sample.attempt.attempt_id
    shown = (event for new in sample.trajectory.first_shown() for event in new) if with_images else ()
    # A run may come from a stranger, so an id is never trusted as a path.
    atif = {f"{quote(attempt_id, safe='')}.json": dump_json(_bare_atif(attempt_id, sample.trajectory, with_images))}
    return atif | {image_path(image): image.data for image in images_in(shown)}


def _bare_atif(attempt_id: str, trajectory: hab.Trajectory, with_images: bool) -> hab.Json:
    """Only what the transcript has. Readers skip embedded sub-agents, so a line marks each change of conversation."""

    def content(event: hab.Message | hab.ToolResult) -> object:
        if not (with_images and event.images):
            return event.text + "\n[image]" * len(event.images)
        sources = ({"media_type": image.media_type, "path": image_path(image)} for image in event.images)
        return [{"type": "text", "text": event.text}, *({"type": "image", "source": source} for source in sources)]

    steps: list[dict[str, Any]] = []
    # For each conversation, its last step, and the new ids of that step's calls that have no result yet.
    latest: dict[int, tuple[dict[str, Any], dict[str, str]]] = {}
    conversation = 1
    for call in model_calls(trajectory):
        place = {"extra": {"step": call.step, "conversation": call.conversation}}
        if call.conversation != conversation:
            conversation = call.conversation
            steps.append({"source": "system", "message": f"[conversation {conversation}]", **place})
        caller, open_calls = latest.get(conversation, ({}, {}))
        for event in call.shown:
            if isinstance(event, hab.Reply):
                steps.append({"source": "user", "message": f"[context]\n{written(event)}", **place})
            elif isinstance(event, hab.ToolResult) and event.call_id in open_calls:
                results = caller.setdefault("observation", {"results": []})["results"]
                results.append({"source_call_id": open_calls.pop(event.call_id), "content": content(event)})
            else:
                source = event.role if isinstance(event, hab.Message) else "user"
                steps.append({"source": source, "message": content(event), **place})
        step: dict[str, Any] = {"source": "agent", "message": call.reply.text, **place}
        steps.append(step)
        if call.reply.reasoning:
            step["reasoning_content"] = call.reply.reasoning
        calls = {f"step-{call.step}-{number}": each for number, each in enumerate(call.reply.tool_calls, 1)}
        if calls:
            step["tool_calls"] = [_call(call_id, each) for call_id, each in calls.items()]
        latest[conversation] = step, {each.id: call_id for call_id, each in calls.items()}
    return {
        "schema_version": "ATIF-v1.7",
        "session_id": attempt_id,
        "trajectory_id": attempt_id,
        "agent": {"name": "agent", "version": "unknown"},
        "steps": [{"step_id": number, **step} for number, step in enumerate(steps, 1)],
    }


def _call(call_id: str, call: hab.ToolCall) -> hab.Json:
    arguments = dict(call.arguments) if call.malformed is None else {"malformed": call.malformed}
    return {"tool_call_id": call_id, "function_name": call.name, "arguments": arguments}
