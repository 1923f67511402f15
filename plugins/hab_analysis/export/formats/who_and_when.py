"""Fails with their error step, in the log format of the Who&When benchmark."""

import itertools
from pathlib import Path

import hab
from hab.files import dump_json
from hab_analysis.detect.targets import Target, target_of
from hab_analysis.export.documents import FILES, DocumentWriter
from hab_analysis.export.format import DatasetRow, RowWriter
from hab_analysis.export.formats.detection import Detection
from hab_analysis.export.sample import ExportSample
from hab_analysis.results.attempt_files import read_attempt, reference


class WhoAndWhen(Detection):
    """A numbered file for each fail that has an error step."""

    description = (
        "The folder of each split has a Who&When log for each fail that has an error step. Its `mistake_step` is the "
        "error step's index in `history`. A row of the split's file names a log's `file`, and has its labels."
    )
    flags = ()

    def columns(self) -> dict[str, object]:
        return {"file": "string", **self.label_columns()}

    def has_label(self, sample: ExportSample) -> bool:
        return super().has_label(sample) and 0 < (target_of(sample).step or 0) <= len(sample.trajectory.turns)

    def row(self, sample: ExportSample, transcript: hab.Transcript, target: Target) -> DatasetRow:
        history: list[hab.Json] = []
        index_of_step = {}
        for (step, conversation, role), passages in itertools.groupby(transcript.passages, _speaker):
            # The benchmark's scorer matches names by substring, so none may be part of another.
            name = f"agent_{conversation:03}" if role == "assistant" else role
            content = "\n".join(each.text + "\n[image]" * len(each.images) for each in passages)
            index_of_step[step] = len(history)
            history.append({"content": content, "role": name, "name": name, "step": step})
        error_index = index_of_step[target.step or 0]
        log = {
            "question_ID": sample.attempt.attempt_id,
            "question": next((each.text for each in transcript.passages if each.role == "user"), ""),
            "ground_truth": _ground_truth(sample),
            "is_correct": False,
            "history": history,
            "mistake_agent": history[error_index]["name"],
            "mistake_step": str(error_index),
            "mistake_reason": f"{target.detail} Causes: {', '.join(target.causes) or 'unknown'}.",
        }
        name = f"{len(self.examples)}.json"
        return DatasetRow(data={"file": name, **self.labelled(sample, target), FILES: {name: dump_json(log)}})

    def open(self, path: Path) -> RowWriter:
        return DocumentWriter(path, super().open(path))


def _ground_truth(sample: ExportSample) -> str:
    """The suite's reference answer, or else what this answer lacks."""
    if texts := reference(sample):
        return "\n\n".join(f"{title}: {text}" for title, text in texts.items())
    missed = [finding.item for finding in read_attempt(sample).findings or () if finding.kind == "miss"]
    return f"The answer must include {', '.join(missed)}." if missed else ""


def _speaker(passage: hab.Passage) -> tuple[int, int, str]:
    return passage.step, passage.conversation, "assistant" if passage.is_written else passage.role


FORMAT = WhoAndWhen
