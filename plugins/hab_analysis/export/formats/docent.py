"""ATIF files for Docent, without images or sub-agents."""

from pathlib import Path

import hab
from hab_analysis.detect.targets import Target
from hab_analysis.export.documents import FILES, DocumentWriter, atif_files
from hab_analysis.export.format import DatasetRow, RowWriter
from hab_analysis.export.formats.detection import Detection
from hab_analysis.export.sample import ExportSample


class Docent(Detection):
    """A file for each attempt. Docent shows a run's metadata to its judges, so the labels are stored separately."""

    description = (
        "The folder of each split has an ATIF file for each attempt, for Docent's `convert_atif_to_agent_run`. A row "
        "of the split's own file has that attempt's labels: `label` is 1 for a wrong answer."
    )

    def columns(self) -> dict[str, object]:
        return self.label_columns()

    def row(self, sample: ExportSample, transcript: hab.Transcript, target: Target) -> DatasetRow:
        return DatasetRow(data={**self.labelled(sample, target), FILES: atif_files(sample, with_images=False)})

    def open(self, path: Path) -> RowWriter:
        return DocumentWriter(path, super().open(path))


FORMAT = Docent
