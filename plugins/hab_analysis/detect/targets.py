"""What a detector should say of an attempt."""

from attrs import frozen

import hab
from hab.record import labels
from hab.record.query import Entry

#: The origin of a fail whose step is not proven.
VERDICT_ONLY = "verdict_only"


@frozen
class Target:
    """Whether the answer is wrong, and for a wrong one where, why, and how that is known."""

    wrong: bool
    step: int | None = None
    causes: tuple[str, ...] = ()
    origin: str | None = None
    detail: str = ""


def has_target(attempt: hab.Attempt) -> bool:
    return attempt.passed is not None and not attempt.is_replay


def target_of(entry: Entry) -> Target:
    """For an attempt that `has_target`."""
    attempt, metadata = entry.attempt, entry.attempt.metadata
    if attempt.passed:
        return Target(False)
    label = labels.error_step(entry.run, attempt)
    slip = injection.slip if label and (injection := attempt.failed_by) and label.step == injection.step else None
    causes = tuple(map(str, filter(None, (slip, *(metadata.get("causes") or ())))))
    if label is None:
        return Target(True, None, causes, VERDICT_ONLY)
    return Target(True, label.step, causes, label.origin, label.detail)
