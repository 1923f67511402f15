"""A label for each step, to train a process reward model with TRL's PRMTrainer."""

from collections.abc import Iterable, Iterator

import hab
from hab.record import labels
from hab_analysis.export.format import DatasetRow, ExportOptions, Format
from hab_analysis.export.sample import ExportSample, Labeller
from hab_models import chat_messages as chat


class Stepwise(Format):
    """A row for each pass, and for each fail that has an error step."""

    description = (
        "A row is one attempt. `prompt` is what its first step was shown. Each of `completions` is one step: what was "
        "new to it, and then its reply. `labels` is true for each step after which the attempt could still pass. A "
        "fail ends with its error step. Row n of the configuration `labels` describes row n."
    )

    def __init__(self, options: ExportOptions, labels: Labeller) -> None:
        super().__init__(options, labels)
        self.types = {"prompt": "string", "completions": ["string"], "labels": ["bool"]}
        self.label_types = dict(labels.types)

    def has_label(self, sample: ExportSample) -> bool:
        return bool(sample.attempt.model and (sample.attempt.passed or _error_step(sample)))

    def rows(self, *group: ExportSample) -> Iterator[DatasetRow]:
        (sample,) = group
        error_step = _error_step(sample)
        first, *later = sample.trajectory.numbered_steps[:error_step]
        completions = [_text([first.reply]), *(_text([*step.first_shown, step.reply]) for step in later)]
        step_labels = [step != error_step for step in range(1, len(completions) + 1)]
        data = {"prompt": _text(first.first_shown), "completions": completions, "labels": step_labels}
        yield DatasetRow(data=data, labels=self.labels.of(sample))


def _error_step(sample: ExportSample) -> int | None:
    error = labels.error_step(sample.run, sample.attempt)
    return error.step if error else None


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
