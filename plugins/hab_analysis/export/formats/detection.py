"""Transcripts and their labels, for training and testing error detectors."""

from collections.abc import Iterator, Sequence

import hab
from hab.record import query
from hab_analysis.detect import baselines
from hab_analysis.detect.metrics import FALSE_ALARM_RATE
from hab_analysis.detect.targets import Target, has_target
from hab_analysis.detect.transcripts import transcript_of
from hab_analysis.export import card
from hab_analysis.export.format import DatasetRow, ExportOptions, Format
from hab_analysis.export.sample import ExportSample, Labeller
from hab_analysis.export.selection import digest
from hab_analysis.export.summary import ExportSummary
from hab_analysis.results.formatting import decimal, interval


class Detection(Format):
    """A row for each attempt. Formats for other error-finding tools subclass it and override `row`."""

    description = (
        "A row is one attempt. Its `transcript` has only what the agent's model saw and wrote, and is all that a "
        "detector should read. `label` is 1 for a wrong answer, and `label_step` is its error step, if `hab locate` "
        "found one or `hab inject` planted one."
    )
    flags: tuple[str, ...] = ("--balance",)

    def __init__(self, options: ExportOptions, labels: Labeller) -> None:
        super().__init__(options, labels)
        self.types = self.columns()
        self.examples: list[baselines.DetectionExample] = []

    def columns(self) -> dict[str, object]:
        return {"attempt_id": "string", "transcript": "string", **self.label_columns()}

    def row(self, sample: ExportSample, transcript: hab.Transcript, target: Target) -> DatasetRow:
        data = {"attempt_id": sample.attempt.attempt_id, "transcript": transcript.text, **self.labelled(sample, target)}
        return DatasetRow(data=data, images=[image for passage in transcript.passages for image in passage.images])

    def label_columns(self) -> dict[str, object]:
        return {"label": "int64", **self.labels.types}

    def labelled(self, sample: ExportSample, target: Target) -> hab.Json:
        return {"label": int(target.wrong), **self.labels.of(sample)}

    def has_label(self, sample: ExportSample) -> bool:
        return has_target(sample.attempt) and bool(sample.trajectory.turns)

    def groups(self, samples: Iterator[ExportSample]) -> Iterator[Sequence[ExportSample]]:
        return super().groups(_balanced(samples) if self.options.balance else samples)

    def rows(self, *group: ExportSample) -> Iterator[DatasetRow]:
        (sample,) = group
        transcript = transcript_of(sample.trajectory)
        self.examples.append(baselines.example_of(sample, transcript, sample.run.submission(sample.attempt).answer))
        yield self.row(sample, transcript, self.examples[-1].target)

    def card_blocks(self, summary: ExportSummary) -> Iterator[str]:
        yield "## Baselines"
        if self.options.balance:
            yield "Each task has as many passes as fails here."
        if not (rows := list(self._baseline_rows())):
            yield "These rows have too few patients or labels to measure any baseline."
            return
        yield (
            "These baselines do not understand a transcript, so a detector is useful only where it beats them. Each is "
            "measured on all the rows, and fitted without the patient that it predicts. An AUROC of 0.5 is chance."
        )
        yield card.table(("Baseline", "Figure", "Value", "95% interval"), rows)

    def _baseline_rows(self) -> Iterator[tuple[str, str, str, str]]:
        evaluator = baselines.Evaluator(self.examples, FALSE_ALARM_RATE)
        for name, predicted in baselines.fit(self.examples).items():
            for figure, estimate in evaluator.measure(predicted).items():
                if figure in baselines.COMPARED_FIGURES and estimate.value is not None:
                    description = baselines.DESCRIPTIONS[name]
                    yield description, figure, decimal(estimate.value), interval(estimate.interval, decimal)


def _balanced(samples: Iterator[ExportSample]) -> Iterator[ExportSample]:
    """Downsample each task's more common verdict by a hash of the id, so that time and agent do not bias it."""
    entries = (query.Entry(sample.run, sample.attempt, agent=sample.agent) for sample in samples)
    for of_task in query.split(entries, lambda entry: entry.attempt.task_id).values():
        of_task.sort(key=lambda entry: digest(entry.attempt.attempt_id))
        sides = [[entry for entry in of_task if entry.attempt.passed is verdict] for verdict in (True, False)]
        for pair in zip(*sides, strict=False):
            # Ordered by another hash, so that a row's position does not reveal its label.
            yield from map(ExportSample.load, sorted(pair, key=lambda entry: digest([entry.attempt.attempt_id])))


FORMAT = Detection
