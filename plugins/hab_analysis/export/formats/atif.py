"""Whole trajectories in Harbor's Agent Trajectory Interchange Format."""

from collections.abc import Iterator

import attrs

from hab_analysis.export.format import DatasetRow, Format
from hab_analysis.export.sample import ExportSample, images_in


class Atif(Format):
    """A row for each attempt."""

    description = (
        "A row is one trajectory in the Agent Trajectory Interchange Format. Its labels are in `extra.labels`. "
        "Conversations that are independent of the first are in `subagent_trajectories`."
    )

    def rows(self, *group: ExportSample) -> Iterator[DatasetRow]:
        (sample,) = group
        notes = {**sample.trajectory.notes, "labels": self.labels.of(sample), "metadata": sample.attempt.metadata}
        atif = attrs.evolve(sample.trajectory, id=sample.attempt.attempt_id, notes=notes).to_atif()
        for key, value in atif.items():
            self.types[key] = "string" if isinstance(value, str) else ["json"] if isinstance(value, list) else "json"
        yield DatasetRow(data=atif, images=images_in(sample.events()))


FORMAT = Atif
