"""ATIF files for Inspect Scout, and a validation set with their labels."""

import csv
from pathlib import Path

import hab
from hab_analysis.detect.targets import Target
from hab_analysis.export.documents import FILES, DocumentWriter, atif_files
from hab_analysis.export.format import DatasetRow, ExportOptions, RowWriter
from hab_analysis.export.formats.detection import Detection
from hab_analysis.export.sample import ExportSample, Labeller


class Scout(Detection):
    """A file and a validation case for each attempt."""

    description = (
        "The folder of each split has an ATIF file for each attempt, for `scout import atif`. The CSV of the same "
        "name is its validation set: `id` is the attempt's, and `target` is true for a wrong answer. Row n of "
        "`labels/SPLIT.ndjson` has the other labels of row n."
    )
    extension = "csv"

    def __init__(self, options: ExportOptions, labels: Labeller) -> None:
        super().__init__(options, labels)
        self.label_types = self.label_columns()

    def columns(self) -> dict[str, object]:
        return {"id": "string", "target": "bool"}

    def row(self, sample: ExportSample, transcript: hab.Transcript, target: Target) -> DatasetRow:
        files = atif_files(sample, with_images=True)
        data = {"id": sample.attempt.attempt_id, "target": target.wrong, FILES: files}
        return DatasetRow(data=data, labels=self.labelled(sample, target))

    def open(self, path: Path) -> RowWriter:
        return DocumentWriter(path, _ValidationWriter(path))


class _ValidationWriter:
    """Writes Scout's CSV of `id` and `target`."""

    def __init__(self, path: Path) -> None:
        self._file = path.open("w", encoding="utf-8", newline="")
        self._rows = csv.DictWriter(self._file, ("id", "target"))
        self._rows.writeheader()

    def write(self, row: hab.Json) -> None:
        self._rows.writerow(row)

    def close(self) -> None:
        self._file.close()


FORMAT = Scout
