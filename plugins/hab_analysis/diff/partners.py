"""Which attempt to put beside another."""

from collections.abc import Iterable

from hab.record.query import Entry


def partner(entry: Entry, others: Iterable[Entry]) -> Entry | None:
    """An attempt with another result, by the agent that is most like its own."""
    own, factors = entry.attempt, entry.agent.factors

    def worth(other: Entry) -> tuple[float, ...]:
        attempt, settings = other.attempt, other.agent.factors
        gap = abs(attempt.reward - own.reward) if attempt.reward is not None and own.reward is not None else 0
        return (
            (attempt.metadata.get("num_steps") or 0) > 1,
            attempt.reward is not None,
            gap > 0 if own.passed is None else attempt.passed != own.passed,
            attempt.task_sha256 == own.task_sha256,
            other.agent == entry.agent,
            -sum(factors.get(name) != settings.get(name) for name in factors | settings),
            attempt.model == own.model,
            attempt.lineage is None,
            gap,
        )

    return max((other for other in others if other.attempt.attempt_id != own.attempt_id), key=worth, default=None)
