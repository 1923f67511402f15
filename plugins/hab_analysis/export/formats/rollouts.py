"""The token ids and log-probabilities that were sampled, as Harbor's rollout details."""

import functools
import itertools
from collections.abc import Iterator
from pathlib import Path

import hab
from hab.record import splits
from hab.record.journal import Journal
from hab.record.query import split
from hab.record.tokens import Tokens, read_steps
from hab.terminal import count, say
from hab_analysis.export.format import DatasetRow, ExportOptions, Format
from hab_analysis.export.sample import ExportSample, Labeller


class Rollouts(Format):
    """A row for each attempt that was made with the model option `token_ids`."""

    description = (
        "A row is one attempt. `rollout_details` has Harbor's `RolloutDetail` for the main agent, and then for any "
        "sub-agent, side call or helper model: the `prompt_token_ids`, `completion_token_ids` and `logprobs` of each "
        "turn. Its `extra` has each turn's `step`, `model` and `extends_previous`, which is false if the prompt does "
        "not begin with the turn before. `prompt_breaks` lists those steps. Replayed, edited and injected replies were "
        "not sampled, and are left out."
    )
    # Trainers compare a task's attempts with each other, so the number of equal ones matters.
    keeps_copies = True

    def __init__(self, options: ExportOptions, labels: Labeller) -> None:
        super().__init__(options, labels)
        self.types = {"rollout_details": ["json"], "prompt_breaks": ["int64"], "split": "string", **labels.types}
        self._read_journal = functools.lru_cache(maxsize=1)(_read_journal)  # An attempt is checked, then written.
        self._n_turns = self._n_breaks = self._n_unsampled = 0

    def has_label(self, sample: ExportSample) -> bool:
        try:
            return any(self._tokens(sample))
        except (hab.HabError, ValueError, LookupError, TypeError) as error:
            say(f"Warning: attempt {sample.attempt.attempt_id} is damaged, and is left out: {error}")
            return False

    def _tokens(self, sample: ExportSample) -> list[Tokens | None]:
        found = self._read_journal(sample.run.file(sample.attempt.journal)) if sample.attempt.journal else []
        if any(found) and len(found) != len(sample.trajectory.turns):
            raise ValueError("its journal and its trajectory disagree")
        return found

    def rows(self, *group: ExportSample) -> Iterator[DatasetRow]:
        (sample,) = group
        tokens, details = self._tokens(sample), []
        for model, steps in _threads(sample):
            if sampled := {step: found for step in steps if (found := tokens[step - 1])}:
                details.append(_detail(sampled, model))
        extras = (zip(each["extra"]["step"], each["extra"]["extends_previous"], strict=True) for each in details)
        breaks = sorted(step for step, extends in itertools.chain.from_iterable(extras) if extends is False)
        self._n_turns += sum(map(bool, tokens))
        self._n_unsampled += tokens.count(None)
        self._n_breaks += len(breaks)
        part = splits.split_of(sample.subject, self.options.test_fraction)
        yield DatasetRow(
            data={"rollout_details": details, "prompt_breaks": breaks, "split": part, **self.labels.of(sample)}
        )

    def warnings(self) -> Iterator[str]:
        if self._n_breaks:
            yield (
                f"In {self._n_breaks} of {count(self._n_turns, 'turn')}, the prompt does not extend the turn before, "
                "as when reasoning or old output is dropped. `prompt_breaks` lists them. "
                "Start a new training sequence at each."
            )
        if self._n_unsampled:
            yield (
                f"Left out {count(self._n_unsampled, 'turn')} with no token ids: "
                "replayed, edited or injected, or by a helper model without the option."
            )


def _read_journal(path: Path) -> list[Tokens | None]:
    return read_steps(Journal(path).lines())


def _threads(sample: ExportSample) -> list[tuple[str | None, list[int]]]:
    """Each model's steps in each line of work, with the main agent's first, where Harbor's readers look for it.

    An agent that rewrites its history begins a new conversation in the record, but continues the same line of work.
    """
    by_last_step: dict[int | None, list[hab.Step]] = {}
    steps = sample.trajectory.numbered_steps
    for conversation in sample.conversations:
        thread = [*by_last_step.pop(conversation.parent, ()), *(steps[number - 1] for number in conversation.steps)]
        by_last_step[thread[-1].number] = thread
    # Two models' ids never make one sequence.
    threads = [own for thread in by_last_step.values() for own in split(thread, lambda step: step.turn.helper).values()]
    threads.sort(key=lambda own: (bool(own[0].turn.helper), not own[0].conversation.tools, own[0].number))
    return [(own[0].turn.helper or sample.attempt.model, [step.number for step in own]) for own in threads]


def _detail(sampled: dict[int, Tokens], model: str | None) -> hab.Json:
    turns = sampled.values()
    extends = [None, *(later.extends(earlier) for earlier, later in itertools.pairwise(turns))]
    return {
        "prompt_token_ids": [each.prompt for each in turns],
        "completion_token_ids": [each.completion for each in turns],
        "logprobs": [each.logprobs for each in turns],
        "extra": {"step": list(sampled), "model": [model] * len(turns), "extends_previous": extends},
    }


FORMAT = Rollouts
