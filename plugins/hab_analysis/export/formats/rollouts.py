"""The token ids and log-probabilities that were sampled, as Harbor's rollout details."""

import itertools
from collections.abc import Iterator, Sequence

import hab
from hab.record import splits
from hab.record.journal import Journal
from hab.record.tokens import Tokens, read_steps
from hab.terminal import count, say
from hab_analysis.export.format import DatasetRow, ExportOptions, Format
from hab_analysis.export.sample import ExportSample, Labeller


class Rollouts(Format):
    """A row for each attempt that was made with the model option `token_ids`."""

    description = (
        "A row is one attempt. `rollout_details` has Harbor's `RolloutDetail` for each conversation: the "
        "`prompt_token_ids`, `completion_token_ids` and `logprobs` of each turn. Its `extra` has each turn's `step`, "
        "`model` and `extends_previous`, which is false if the prompt does not begin with the turn before. "
        "`prompt_breaks` lists those steps. Replayed, edited and injected replies were not sampled, and are left out."
    )
    # Trainers compare a task's attempts with each other, so the number of equal ones matters.
    keeps_copies = True

    def __init__(self, options: ExportOptions, labels: Labeller) -> None:
        super().__init__(options, labels)
        self.types = {"rollout_details": ["json"], "prompt_breaks": ["int64"], "split": "string", **labels.types}
        #: Those of the attempt that `has_label` last saw, which is the next to be written.
        self._tokens: Sequence[Tokens | None] = ()
        self._n_turns = self._n_breaks = self._n_unsampled = 0

    def has_label(self, sample: ExportSample) -> bool:
        self._tokens = _read(sample)
        return any(self._tokens)

    def rows(self, *group: ExportSample) -> Iterator[DatasetRow]:
        (sample,) = group
        turns, details = sample.trajectory.turns, []
        # Harbor's readers take the first for the main agent's.
        for conversation in sorted(sample.conversations, key=lambda each: bool(turns[min(each.steps) - 1].helper)):
            sampled = {step: tokens for step in conversation.steps if (tokens := self._tokens[step - 1])}
            if sampled:
                details.append(_detail(sampled, [turns[step - 1].helper or sample.attempt.model for step in sampled]))
        extras = (zip(each["extra"]["step"], each["extra"]["extends_previous"], strict=True) for each in details)
        breaks = sorted(step for step, extends in itertools.chain.from_iterable(extras) if extends is False)
        self._n_turns += sum(map(bool, self._tokens))
        self._n_unsampled += sum(tokens is None for tokens in self._tokens)
        self._n_breaks += len(breaks)
        split = splits.split_of(sample.subject, self.options.test_fraction)
        yield DatasetRow(
            data={"rollout_details": details, "prompt_breaks": breaks, "split": split, **self.labels.of(sample)}
        )

    def warnings(self) -> Iterator[str]:
        if self._n_breaks:
            yield (
                f"In {self._n_breaks} of {count(self._n_turns, 'turn')}, the prompt does not extend the turn before, "
                "as when a template drops reasoning. `prompt_breaks` lists them. Start a new training sequence at each."
            )
        if self._n_unsampled:
            yield (
                f"Left out {count(self._n_unsampled, 'turn')} with no token ids: "
                "replayed, edited or injected, or by a helper model without the option."
            )


def _read(sample: ExportSample) -> list[Tokens | None]:
    attempt = sample.attempt
    try:
        found = read_steps(Journal(sample.run.file(attempt.journal)).lines()) if attempt.journal else []
        if any(found) and len(found) != len(sample.trajectory.turns):
            raise ValueError("its journal and its trajectory disagree")
    except (hab.HabError, ValueError, LookupError, TypeError) as error:
        say(f"Warning: attempt {attempt.attempt_id} is damaged, and is left out: {error}")
        return []
    return found


def _detail(sampled: dict[int, Tokens], models: Sequence[str | None]) -> hab.Json:
    turns = sampled.values()
    extends = [None, *(later.extends(earlier) for earlier, later in itertools.pairwise(turns))]
    return {
        "prompt_token_ids": [each.prompt for each in turns],
        "completion_token_ids": [each.completion for each in turns],
        "logprobs": [each.logprobs for each in turns],
        "extra": {"step": list(sampled), "model": models, "extends_previous": extends},
    }


FORMAT = Rollouts
