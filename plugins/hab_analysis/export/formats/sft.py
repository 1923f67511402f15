"""Conversations for supervised fine-tuning, exactly as the model saw them."""

import json
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

import hab
from hab_analysis.export import dialects
from hab_analysis.export.formats.base import Format, Row
from hab_analysis.export.labels import Labels
from hab_analysis.export.options import ExportOptions
from hab_analysis.export.sample import Sample, images_in
from hab_models import chat_messages as chat


class Sft(Format):
    """A row for each conversation, or with `--each-step` for each model call."""

    description = (
        "A row is one conversation: `messages` and `tools`. A reply with `weight` 0 is only context, and must get no "
        "loss. Row n of the configuration `labels` describes row n."
    )
    is_chat = True

    def __init__(self, options: ExportOptions, labels: Labels) -> None:
        super().__init__(options, labels)
        self.types = {"messages": ["json"], "tools": ["json"]}
        self.label_types = {**labels.types, "conversation": "int64", "steps": ["int64"]}
        self._has_context = False

    def has_label(self, sample: Sample) -> bool:
        return sample.last_foreign_step < len(sample.trajectory.turns)

    def rows(self, *group: Sample) -> Iterator[Row]:
        (sample,) = group
        labels = self.labels.of(sample)
        for conversation in sample.conversations:
            for events, steps in self._examples(sample, conversation):
                trained = {conversation.steps[step] for step in steps}
                if self.options.dialect == "trl":
                    messages = dialects.for_trl(events, trained)
                    self._has_context |= any("weight" in message for message in messages)
                else:
                    # The format ends with a reply. One made without outputs that the row shows is no example.
                    events = events[: max(trained) + 1]
                    exact = {conversation.steps[step] for step in steps if step not in sample.inexact_steps}
                    messages = dialects.for_openai(events, exact)
                tools = chat.tools(conversation.tools)
                yield Row(
                    # OpenAI's format allows no other key.
                    data={"messages": messages, "tools": tools},
                    labels={**labels, "conversation": conversation.number, "steps": steps},
                    images=images_in(events),
                    chats=[dialects.Chat(messages, tools)],
                )

    def _examples(
        self, sample: Sample, conversation: hab.Conversation
    ) -> Iterator[tuple[Sequence[hab.Event], list[int]]]:
        """Each row's events, and the steps that it teaches. A slip or edited reply and all before it are context."""
        steps = [step for step in conversation.steps if step > sample.last_foreign_step]
        if self.options.each_step:
            for step in (each for each in steps if each not in sample.inexact_steps):
                yield conversation.events[: conversation.steps[step] + 1], [step]
        elif steps:
            yield conversation.events, steps

    def finish(self, paths: Sequence[Path]) -> None:
        """TRL ignores `weight`. It spares a `prompt` from the loss, but then every row must have one."""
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

    def trainer_settings(self, max_length: int | None) -> str | None:
        if self.options.dialect != "trl":
            return None
        return f"args = SFTConfig(max_length={max_length}, assistant_only_loss=True)"


def _completion_start(messages: Sequence[chat.ChatMessage]) -> int:
    """The first reply after which none is only context."""
    last_context = max((at for at, message in enumerate(messages) if "weight" in message), default=-1)
    return next(at for at, message in enumerate(messages) if at > last_context and message["role"] == "assistant")


FORMAT = Sft
