"""What an export was asked for."""

from collections.abc import Sequence
from typing import Literal

from attrs import frozen

import hab
from hab.record import query, splits

type Dialect = Literal["openai", "trl"]


@frozen(kw_only=True)
class Filters:
    """The user's choice of attempts. Repeats of one filter widen it, and different filters narrow each other."""

    verdict: str | None = None
    min_reward: float | None = None
    min_graded_reward: float | None = None
    causes: tuple[str, ...] = ()
    models: tuple[str, ...] = ()
    harnesses: tuple[str, ...] = ()
    variants: tuple[str, ...] = ()
    full_context: bool = False
    keep_padded: bool = False
    share_restricted: bool = False

    @property
    def chooses_outcome(self) -> bool:
        """Whether the user has said which outcomes to take. If not, `sft` takes passes."""
        return bool(self.verdict or self.causes) or (self.min_reward, self.min_graded_reward) != (None, None)

    def admit(self, entry: query.Entry) -> bool:
        """Every filter that the ledger can answer, but for the causes."""
        return (
            self.verdict in (None, "any", entry.verdict)
            and _is_at_least(entry.attempt.reward, self.min_reward)
            and _is_at_least(graded_reward(entry), self.min_graded_reward)
            and entry.matches("model", *self.models)
            and entry.matches("harness", *self.harnesses)
            and entry.matches("variant", *self.variants)
        )

    def admit_causes(self, entry: query.Entry) -> bool:
        return entry.matches("causes", *self.causes)

    def check(self, runs: Sequence[hab.Run]) -> None:
        """Refuse a name that no attempt has, which is most likely a slip."""
        for key, globs in (("model", self.models), ("harness", self.harnesses), ("variant", self.variants)):
            for glob in globs:
                query.require_match(query.scan_named(runs), key, glob, called=f"{key} in these runs")
        # Not each on its own: a list of causes that matter is a fair filter for runs that lack some.
        query.require_match(query.scan(runs), "causes", *self.causes, called="cause in these runs")


def graded_reward(entry: query.Entry) -> float | None:
    """The suite's reward for training, which a padded answer does not earn, or else the benchmark's."""
    reward: float | None = entry.attempt.metadata.get("graded_reward", entry.attempt.reward)
    return reward


def _is_at_least(value: float | None, least: float | None) -> bool:
    return least is None or (value is not None and value >= least)


@frozen(kw_only=True)
class ExportOptions:
    """The flags of `hab export`."""

    format: str
    dialect: Dialect | None = None
    each_step: bool = False
    chat_template: str | None = None
    keep_unrendered: bool = False
    balance: bool = False
    filters: Filters = Filters()
    test_fraction: float = splits.TEST_FRACTION
