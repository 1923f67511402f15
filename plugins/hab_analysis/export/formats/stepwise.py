"""A label for each step, as TRL's `PRMTrainer` reads them for a process reward model."""

from collections.abc import Iterable, Iterator

import hab
from hab.record import labels
from hab_analysis.export.formats.base import Format, Row
from hab_analysis.export.labels import Labels
from hab_analysis.export.options import ExportOptions
from hab_analysis.export.sample import Sample
from hab_models import chat_messages as chat


class Stepwise(Format):
    """A row for each pass, and for each fail whose step is known by experiment."""

    description = (
        "A row is one attempt. `prompt` is what its first step was shown. Each of `completions` is one step: what was "
        "new to it, and then its reply. `labels` is true for each step after which the attempt could still pass. A "
        "fail ends with the step that lost it. Row n of the configuration `labels` describes row n."
    )

    def __init__(self, options: ExportOptions, labels: Labels) -> None:
        super().__init__(options, labels)
        self.types = {"prompt": "string", "completions": ["string"], "labels": ["bool"]}
        self.label_types = dict(labels.types)

    def has_label(self, sample: Sample) -> bool:
        return bool(sample.attempt.model and (sample.attempt.passed or _lost_at(sample)))

    def rows(self, *group: Sample) -> Iterator[Row]:
        (sample,) = group
        lost_at = _lost_at(sample)
        first, *later = sample.trajectory.numbered_steps[:lost_at]
        completions = [_text([first.reply]), *(_text([*step.first_shown, step.reply]) for step in later)]
        marks = [step != lost_at for step in range(1, len(completions) + 1)]
        data = {"prompt": _text(first.first_shown), "completions": completions, "labels": marks}
        yield Row(data=data, labels=self.labels.of(sample))


def _lost_at(sample: Sample) -> int | None:
    label = labels.error_step(sample.run, sample.attempt)
    return label.step if label else None


def _text(events: Iterable[hab.Event]) -> str:
    parts = []
    for event in events:
        if isinstance(event, hab.Reply):
            calls = (f"{call.name} {chat.arguments_text(call)}" for call in event.tool_calls)
            parts.append("\n".join(filter(None, ("[assistant]", event.reasoning, event.text, *calls))))
        else:
            role = event.role if isinstance(event, hab.Message) else "tool"
            parts.append("\n".join((f"[{role}]", event.text, *("[image]" for _ in event.images))))
    return "".join(f"{part}\n" for part in parts)


FORMAT = Stepwise
