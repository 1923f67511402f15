"""Pairs of replies, from the step at which a better and a worse attempt diverged.

Trainers such as TRL's `DPOTrainer` put loss on all of a completion, so each side is one reply and holds no tool output.
"""

import functools
from collections import defaultdict
from collections.abc import Iterator, Sequence

from attrs import frozen

import hab
from hab.record.ledger import AttemptIndex
from hab.record.query import Entry
from hab.record.variants import Variant
from hab_analysis.export import chats
from hab_analysis.export.format import DatasetRow, ExportOptions, Format, graded_reward
from hab_analysis.export.sample import ExportSample, Labeller, images_in, texts_of
from hab_analysis.export.selection import digest
from hab_models import chat_messages

#: An attempt's run, id and named variant.
type _Reference = tuple[hab.Run, str, Variant]


@frozen
class StateAction:
    """One step, as hashes of the state that the model saw and of its action."""

    step: int
    state: str
    action: str


@frozen
class Candidate:
    """An attempt to be paired. Its score is its verdict, or its reward if the suite has no pass mark."""

    score: float
    may_reject: bool
    steps: tuple[StateAction, ...]
    #: Breaks ties between equal scores.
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

    def __init__(self, options: ExportOptions, labels: Labeller) -> None:
        if options.filters.chooses_verdict:
            raise hab.HabError("A preference pair needs both verdicts.", "Leave out the filter on the verdict.")
        super().__init__(options, labels)
        self.types = {
            **{column: ["json"] for column in ("prompt", "chosen", "rejected", "tools")},
            **{column: {**labels.types, "step": "int64"} for column in ("chosen_labels", "rejected_labels")},
        }

    def has_label(self, sample: ExportSample) -> bool:
        return sample.attempt.reward is not None

    def groups(self, samples: Iterator[ExportSample]) -> Iterator[Sequence[ExportSample]]:
        """Holds only a reference to each attempt, and reads the attempts again one task at a time."""
        by_task: defaultdict[str, list[_Reference]] = defaultdict(list)
        for sample in samples:
            by_task[sample.attempt.task_sha256].append((sample.run, sample.attempt.attempt_id, sample.agent))
        index_of = functools.cache(AttemptIndex)

        def load(reference: _Reference) -> ExportSample:
            run, attempt_id, agent = reference
            return ExportSample.load(Entry(run, index_of(run)[attempt_id], agent=agent))

        for references in by_task.values():
            for pair in _pairs([self._candidate(load(reference)) for reference in references]):
                yield [load(references[at]) for at in pair]

    def _candidate(self, sample: ExportSample) -> Candidate:
        attempt = sample.attempt
        score = float(attempt.reward or 0) if attempt.passed is None else float(attempt.passed)
        may_reject = self.options.filters.admit_causes(sample)
        return Candidate(score, may_reject, _state_actions(sample), graded_reward(sample) or 0.0)

    def fork(self, chosen: ExportSample, rejected: ExportSample) -> tuple[int, int]:
        """The number, in each attempt, of the step that the row compares."""
        fork = _fork(_state_actions(chosen), _state_actions(rejected))
        assert fork
        return fork

    def rows(self, *group: ExportSample) -> Iterator[DatasetRow]:
        chosen, rejected = group
        fork = self.fork(chosen, rejected)
        conversation = next(each for each in chosen.conversations if fork[0] in each.steps)
        shown = conversation.shown(fork[0])
        prompt, tools = chats.for_trl(shown, ()), chat_messages.tools(conversation.tools)
        better, worse = (
            chats.for_trl([sample.trajectory.turns[step - 1].reply], [0])
            for sample, step in zip(group, fork, strict=True)
        )
        yield DatasetRow(
            data={
                "prompt": prompt,
                "chosen": better,
                "rejected": worse,
                "tools": tools,
                "chosen_labels": {**self.labels.of(chosen), "step": fork[0]},
                "rejected_labels": {**self.labels.of(rejected), "step": fork[1]},
            },
            images=images_in(shown),
            chats=[chats.Chat(prompt + side, tools) for side in (better, worse)],
        )

    def trainer_settings(self, max_length: int | None) -> str:
        return f"args = DPOConfig(max_length={max_length})"


def _pairs(candidates: Sequence[Candidate]) -> Iterator[tuple[int, int]]:
    """Pair the best candidate with the worst that diverges from it, and so on. Each index is used at most once."""
    worst_first = dict(sorted(enumerate(candidates), key=lambda item: item[1].score))
    for chosen, better in sorted(enumerate(candidates), key=lambda item: (-item[1].score, -item[1].graded_reward)):
        if worst_first.pop(chosen, None) is None:
            continue
        for rejected, worse in worst_first.items():
            if worse.score >= better.score:
                break
            if worse.may_reject and _fork(better.steps, worse.steps):
                del worst_first[rejected]
                yield chosen, rejected
                break


def _fork(better: Sequence[StateAction], worse: Sequence[StateAction]) -> tuple[int, int] | None:
    """The first steps at which both attempts were in the same state, and each took an action that the other did not."""
    common = {(c.state, c.action) for c in better} & {(c.state, c.action) for c in worse}
    others = {c.state: c.step for c in reversed(worse) if (c.state, c.action) not in common}
    forks = ((c.step, others[c.state]) for c in better if c.state in others and (c.state, c.action) not in common)
    return next(forks, None)


def _state_actions(sample: ExportSample) -> tuple[StateAction, ...]:
    """The steps that may be paired. Steps with tools come first, since others may be asides such as making a title."""
    found, excluded = [], {*sample.inexact_steps, sample.slip_step if sample.attempt.passed else None}
    for conversation in sample.conversations:
        steps = {at: step for step, at in conversation.steps.items()}
        state = digest(chat_messages.tools(conversation.tools))
        for at, event in enumerate(conversation.events):
            action = action_of(event)
            if at in steps and steps[at] not in excluded:
                found.append((not conversation.tools, steps[at], StateAction(steps[at], state, action)))
            state = digest([state, action])
    return tuple(step for *_, step in sorted(found))


def action_of(event: hab.Event) -> str:
    """A hash of an event. For a reply, only its tool calls count, or its text if it has none."""
    if isinstance(event, hab.Reply):
        return digest(
            [[call.name, chat_messages.arguments_text(call)] for call in event.tool_calls] or event.text.strip()
        )
    return digest([event.role if isinstance(event, hab.Message) else "tool", *texts_of(event)])


FORMAT = Preference
