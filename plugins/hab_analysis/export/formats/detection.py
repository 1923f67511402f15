"""Transcripts with their labels beside them, for training and testing error detectors."""

from collections.abc import Iterator, Sequence

import hab
from hab.record import query
from hab_analysis.detect import baselines
from hab_analysis.detect.metrics import FALSE_ALARM_RATE
from hab_analysis.detect.targets import Target, has_target
from hab_analysis.detect.transcripts import transcript_of
from hab_analysis.export.formats.base import Format, Row
from hab_analysis.export.labels import Labels
from hab_analysis.export.options import ExportOptions
from hab_analysis.export.sample import Sample
from hab_analysis.export.selection import digest
from hab_analysis.results.formatting import decimal, interval


class Detection(Format):
    """A row for each attempt. The formats of other tools for finding errors subclass it, and replace `row`."""

    description = (
        "A row is one attempt. Its `transcript` has only what the agent's model saw and wrote, and is all that a "
        "detector should read. `label` is 1 for a wrong answer, and `label_step` is the step at which it went wrong, "
        "where `hab locate` or `hab inject` has shown that."
    )

    def __init__(self, options: ExportOptions, labels: Labels) -> None:
        super().__init__(options, labels)
        self.types = self.columns()
        self.examples: list[baselines.DetectionExample] = []

    def columns(self) -> dict[str, object]:
        return {"attempt_id": "string", "transcript": "string", **self.label_columns()}

    def row(self, sample: Sample, transcript: hab.Transcript, target: Target) -> Row:
        data = {"attempt_id": sample.attempt.attempt_id, "transcript": transcript.text, **self.labelled(sample, target)}
        return Row(data=data, images=[image for passage in transcript.passages for image in passage.images])

    def label_columns(self) -> dict[str, object]:
        return {"label": "int64", **self.labels.types}

    def labelled(self, sample: Sample, target: Target) -> hab.Json:
        return {"label": int(target.wrong), **self.labels.of(sample)}

    def has_label(self, sample: Sample) -> bool:
        return has_target(sample.attempt) and bool(sample.trajectory.turns)

    def groups(self, samples: Iterator[Sample]) -> Iterator[Sequence[Sample]]:
        return super().groups(_balanced(samples) if self.options.balance else samples)

    def rows(self, *group: Sample) -> Iterator[Row]:
        (sample,) = group
        transcript = transcript_of(sample.trajectory)
        self.examples.append(baselines.example_of(sample, transcript, sample.run.submission(sample.attempt).answer))
        yield self.row(sample, transcript, self.examples[-1].target)

    def shortcuts(self) -> Iterator[tuple[str, str, str, str]]:
        """For the card: what each shortcut is, a figure's name, and its value and interval on these rows."""
        evaluator = baselines.Evaluator(self.examples, FALSE_ALARM_RATE)
        for name, guesses in baselines.fit(self.examples).items():
            for figure, estimate in evaluator.measure(guesses).items():
                if figure in baselines.COMPARED_FIGURES and estimate.value is not None:
                    yield (
                        baselines.DESCRIPTIONS[name],
                        figure,
                        decimal(estimate.value),
                        interval(estimate.interval, decimal),
                    )


def _balanced(samples: Iterator[Sample]) -> Iterator[Sample]:
    """A hash of the id chooses among the commoner verdict's attempts, so neither time nor agent decides."""
    entries = (query.Entry(sample.run, sample.attempt, agent=sample.agent) for sample in samples)
    for of_task in query.split(entries, lambda entry: entry.attempt.task_id).values():
        of_task.sort(key=lambda entry: digest(entry.attempt.attempt_id))
        sides = [[entry for entry in of_task if entry.attempt.passed is verdict] for verdict in (True, False)]
        for pair in zip(*sides, strict=False):
            # By another hash, or a row's position would give its label away.
            yield from map(Sample.load, sorted(pair, key=lambda entry: digest([entry.attempt.attempt_id])))


FORMAT = Detection
