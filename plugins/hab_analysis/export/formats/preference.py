"""Pairs of replies: what a better and a worse attempt did at the point where they parted.

Trainers such as TRL's `DPOTrainer` put loss on all of a completion, so each side is one reply and holds no tool output.
"""

import json
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

from attrs import frozen

import hab
from hab.files import dump_json, load_json, to_json
from hab.record.query import Entry
from hab.record.variants import Variant
from hab_analysis.export import dialects
from hab_analysis.export.formats.base import Format, Row
from hab_analysis.export.labels import Labels
from hab_analysis.export.options import ExportOptions, graded_reward
from hab_analysis.export.sample import Sample, images_in, words
from hab_analysis.export.selection import digest
from hab_models import chat_messages as chat


@frozen
class Choice:
    """One step: hashes of the situation that the model was in, and of what it did there."""

    step: int
    situation: str
    action: str


@frozen
class Candidate:
    """An attempt that waits for a partner. Its merit is its verdict, or with no pass mark its reward."""

    merit: float
    may_reject: bool
    choices: tuple[Choice, ...]
    #: Decides which of equal merit is chosen first.
    graded_reward: float


class Preference(Format):
    """A row for each pair of attempts at one task."""

    description = (
        "A row is the step at which two attempts at one task first acted differently. `prompt` is the history up to "
        "there, `chosen` is the reply of the one that passed, and `rejected` that of the one that failed; where a "
        "suite has no pass mark, `chosen` is from the higher reward. `chosen_labels` and `rejected_labels` describe "
        "the attempts."
    )
    is_chat = True
    filters_causes = True

    def __init__(self, options: ExportOptions, labels: Labels) -> None:
        super().__init__(options, labels)
        self.types = {
            **{column: ["json"] for column in ("prompt", "chosen", "rejected", "tools")},
            **{column: {**labels.types, "step": "int64"} for column in ("chosen_labels", "rejected_labels")},
        }

    def has_label(self, sample: Sample) -> bool:
        return sample.attempt.reward is not None

    def groups(self, samples: Iterator[Sample]) -> Iterator[Sequence[Sample]]:
        # A database with no name is a temporary file, so memory does not grow with the attempts.
        with closing(sqlite3.connect("")) as scratch:
            scratch.execute("CREATE TABLE waiting (task TEXT, candidate BLOB, run TEXT, attempt BLOB)")
            scratch.execute("CREATE INDEX by_task ON waiting (task)")
            for sample in samples:
                attempt = sample.attempt
                merit = float(attempt.reward or 0) if attempt.passed is None else float(attempt.passed)
                may_reject = self.options.filters.admit_causes(sample)
                candidate = Candidate(merit, may_reject, _choices(sample), graded_reward(sample) or 0.0)
                source = json.dumps([str(sample.run.path), to_json(sample.agent)])
                stored = (dump_json(to_json(candidate)), source, dump_json(attempt.to_json()))
                scratch.execute("INSERT INTO waiting VALUES (?, ?, ?, ?)", (attempt.task_sha256, *stored))
            for (task,) in scratch.execute("SELECT task FROM waiting GROUP BY task ORDER BY min(rowid)"):
                rows = scratch.execute("SELECT rowid, candidate FROM waiting WHERE task = ? ORDER BY rowid", (task,))
                for pair in _pairs({row: load_json(data, Candidate) for row, data in rows}):
                    yield [_load(scratch, row) for row in pair]

    def fork(self, chosen: Sample, rejected: Sample) -> tuple[int, int]:
        """The step of each that the row is about."""
        fork = _fork(_choices(chosen), _choices(rejected))
        assert fork
        return fork

    def rows(self, *group: Sample) -> Iterator[Row]:
        chosen, rejected = group
        fork = self.fork(chosen, rejected)
        conversation = next(each for each in chosen.conversations if fork[0] in each.steps)
        shown = conversation.shown(fork[0])
        prompt, tools = dialects.for_trl(shown, ()), chat.tools(conversation.tools)
        better, worse = (
            dialects.for_trl([sample.trajectory.turns[step - 1].reply], [0])
            for sample, step in zip(group, fork, strict=True)
        )
        yield Row(
            data={
                "prompt": prompt,
                "chosen": better,
                "rejected": worse,
                "tools": tools,
                "chosen_labels": {**self.labels.of(chosen), "step": fork[0]},
                "rejected_labels": {**self.labels.of(rejected), "step": fork[1]},
            },
            images=images_in(shown),
            chats=[dialects.Chat(prompt + side, tools) for side in (better, worse)],
        )

    def trainer_settings(self, max_length: int | None) -> str:
        return f"args = DPOConfig(max_length={max_length})"


def _pairs(candidates: dict[int, Candidate]) -> Iterator[tuple[int, int]]:
    """The best with the worst that it parts from, then the next best, and so on. Each is used once."""
    worst_first = dict(sorted(candidates.items(), key=lambda item: item[1].merit))
    for row, better in sorted(candidates.items(), key=lambda item: (-item[1].merit, -item[1].graded_reward)):
        if worst_first.pop(row, None) is None:
            continue
        for other, worse in worst_first.items():
            if worse.merit >= better.merit:
                break
            if worse.may_reject and _fork(better.choices, worse.choices):
                del worst_first[other]
                yield row, other
                break


def _fork(better: Sequence[Choice], worse: Sequence[Choice]) -> tuple[int, int] | None:
    """The first step of each at which they were in one situation, and did what the other never did there."""
    common = {(c.situation, c.action) for c in better} & {(c.situation, c.action) for c in worse}
    others = {c.situation: c.step for c in reversed(worse) if (c.situation, c.action) not in common}
    forks = (
        (c.step, others[c.situation]) for c in better if c.situation in others and (c.situation, c.action) not in common
    )
    return next(forks, None)


def _choices(sample: Sample) -> tuple[Choice, ...]:
    """Every step. Those with tools come first, since the others may be asides such as asking for a title."""
    found, unfit = [], {*sample.inexact_steps, sample.slip_step if sample.attempt.passed else None}
    for conversation in sample.conversations:
        steps = {at: step for step, at in conversation.steps.items()}
        situation = digest(chat.tools(conversation.tools))
        for at, event in enumerate(conversation.events):
            action = action_of(event)
            if at in steps and steps[at] not in unfit:
                found.append((not conversation.tools, steps[at], Choice(steps[at], situation, action)))
            situation = digest([situation, action])
    return tuple(choice for *_, choice in sorted(found))


def action_of(event: hab.Event) -> str:
    """A reply acts by its calls, or if it has none by its text. Its other prose changes nothing in the sandbox."""
    if isinstance(event, hab.Reply):
        return digest([[call.name, chat.arguments_text(call)] for call in event.tool_calls] or event.text.strip())
    return digest([event.role if isinstance(event, hab.Message) else "tool", *words(event)])


def _load(scratch: sqlite3.Connection, row: int) -> Sample:
    source, line = map(
        json.loads, scratch.execute("SELECT run, attempt FROM waiting WHERE rowid = ?", (row,)).fetchone()
    )
    path, agent = source
    return Sample.load(Entry(hab.Run(Path(path)), hab.Attempt.from_json(line), agent=load_json(agent, Variant)))


FORMAT = Preference
