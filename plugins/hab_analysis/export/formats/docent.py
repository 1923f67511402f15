"""What Docent imports: ATIF files with no images and no sub-agents."""

from pathlib import Path

import hab
from hab_analysis.detect.targets import Target
from hab_analysis.export.documents import FILES, DocumentWriter, atif_files
from hab_analysis.export.formats.base import Row, RowWriter
from hab_analysis.export.formats.detection import Detection
from hab_analysis.export.sample import Sample


class Docent(Detection):
    """A file for each attempt. Docent shows a run's metadata to its judges, so the labels stay outside."""

    description = (
        "The folder of each split has an ATIF file for each attempt, for Docent's `convert_atif_to_agent_run`. A row "
        "of the split's own file has that attempt's labels: `label` is 1 for a wrong answer."
    )

    def columns(self) -> dict[str, object]:
        return self.label_columns()

    def row(self, sample: Sample, transcript: hab.Transcript, target: Target) -> Row:
        return Row(data={**self.labelled(sample, target), FILES: atif_files(sample, with_images=False)})

    def open(self, path: Path) -> RowWriter:
        return DocumentWriter(path, super().open(path))


FORMAT = Docent
