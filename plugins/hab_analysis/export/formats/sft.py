"""Conversations for supervised fine-tuning, exactly as the model saw them."""

import json
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

import attrs

import hab
from hab.terminal import count
from hab_analysis.export import chats
from hab_analysis.export.format import DatasetRow, ExportOptions, Format
from hab_analysis.export.sample import ExportSample, Labeller, images_in
from hab_analysis.export.summary import ExportSummary
from hab_models import chat_messages


class Sft(Format):
    """A row for each conversation, or with `--each-step` for each model call."""

    description = (
        "A row is one conversation: `messages` and `tools`. A reply with `weight` 0 is only context, and must get no "
        "loss. Row n of the configuration `labels` describes row n. Its `helper` is set if a helper model wrote it."
    )
    flags = ("--dialect", "--each-step")
    is_chat = defaults_to_passes = True

    def __init__(self, options: ExportOptions, labels: Labeller) -> None:
        super().__init__(attrs.evolve(options, dialect=options.dialect or "trl"), labels)
        self.is_for_templates = self.options.dialect == "trl"
        self.types = {"messages": ["json"], "tools": ["json"]}
        self.label_types = {**labels.types, "conversation": "int64", "steps": ["int64"], "helper": "string"}
        self._has_context = False

    def has_label(self, sample: ExportSample) -> bool:
        return sample.last_replaced_step < len(sample.trajectory.turns)

    def rows(self, *group: ExportSample) -> Iterator[DatasetRow]:
        (sample,) = group
        labels = self.labels.of(sample)
        for conversation in sample.conversations:
            for events, steps in self._examples(sample, conversation):
                trained = {conversation.steps[step] for step in steps}
                if self.options.dialect == "trl":
                    messages = chats.for_trl(events, trained)
                    self._has_context |= any("weight" in message for message in messages)
                else:
                    # A row must end with a reply. A reply that did not see every output in the row gets no loss.
                    events = events[: max(trained) + 1]
                    exact = {conversation.steps[step] for step in steps if step not in sample.inexact_steps}
                    messages = chats.for_openai(events, exact)
                tools = chat_messages.tools(conversation.tools)
                helper = sample.trajectory.turns[steps[-1] - 1].helper
                yield DatasetRow(
                    # OpenAI's format allows no other key.
                    data={"messages": messages, "tools": tools},
                    labels={**labels, "conversation": conversation.number, "steps": steps, "helper": helper},
                    images=images_in(events),
                    chats=[chats.Chat(messages, tools)],
                )

    def _examples(
        self, sample: ExportSample, conversation: hab.Conversation
    ) -> Iterator[tuple[Sequence[hab.Event], list[int]]]:
        """Each row's events, and the steps that get loss. A slip or edited reply and all before it are context."""
        steps = [step for step in conversation.steps if step > sample.last_replaced_step]
        if self.options.each_step:
            for step in (each for each in steps if each not in sample.inexact_steps):
                yield conversation.events[: conversation.steps[step] + 1], [step]
        elif steps:
            yield conversation.events, steps

    def finish(self, paths: Sequence[Path]) -> None:
        """Split rows that have context. TRL ignores `weight` but puts no loss on `prompt`, which all rows then need."""
        if not self._has_context:
            return
        self.types |= {"prompt": ["json"], "completion": ["json"]}
        for path in paths:
            plain = path.rename(path.with_suffix(".plain"))
            with plain.open("rb") as lines, closing(self.open(path)) as writer:
                for row in map(json.loads, lines):
                    at = _completion_start(row["messages"])
                    writer.write({**row, "prompt": row["messages"][:at], "completion": row["messages"][at:]})
            plain.unlink()

    def notes(self, summary: ExportSummary) -> Iterator[str]:
        filters = self.options.filters
        if not self.options.each_step and any("reasoning" in problem for problem in summary.unrendered):
            yield "many templates keep only the last reply's reasoning. --each-step suits them."
        n_failed = sum(counts[False] for counts in summary.verdicts.values())
        if n_failed and not filters.asks_for_fails:
            yield f"{count(n_failed, 'failed attempt')} earned that reward too. --verdict pass keeps only passes."

    def card_blocks(self, summary: ExportSummary) -> Iterator[str]:
        if self.options.dialect == "openai":
            yield "This dialect is for OpenAI's API, and many chat templates raise on it. For TRL, use `--dialect trl`."
            if summary.flagged["hidden_outputs"]:
                yield "A reply has `weight` 0 if its row shows tool outputs that the model was no longer shown."

    def trainer_settings(self, max_length: int | None) -> str | None:
        if self.options.dialect != "trl":
            return None
        return f"args = SFTConfig(max_length={max_length}, assistant_only_loss=True)"


def _completion_start(messages: Sequence[chat_messages.ChatMessage]) -> int:
    """The position of the first reply after the last reply that is only context."""
    last_context = max((at for at, message in enumerate(messages) if "weight" in message), default=-1)
    return next(at for at, message in enumerate(messages) if at > last_context and message["role"] == "assistant")


FORMAT = Sft
