"""The attempts that a detector is run or scored on, and the ground truth for them."""

from attrs import frozen

import hab
from hab.record import labels
from hab.record.query import Entry

#: The origin of a fail whose error step is unknown.
VERDICT_ONLY = "verdict_only"


@frozen
class Target:
    """Whether the answer is wrong and, if it is, the error step, the causes, and how that step was found."""

    wrong: bool
    step: int | None = None
    causes: tuple[str, ...] = ()
    origin: str | None = None
    detail: str = ""


def has_target(attempt: hab.Attempt) -> bool:
    return attempt.passed is not None and not attempt.is_replay


def target_of(entry: Entry) -> Target:
    """The ground truth for an attempt. `has_target` must be true of it."""
    attempt, metadata = entry.attempt, entry.attempt.metadata
    if attempt.passed:
        return Target(False)
    error = labels.error_step(entry.run, attempt)
    slip = injection.slip if error and (injection := attempt.failed_by) and error.step == injection.step else None
    causes = tuple(map(str, filter(None, (slip, *(metadata.get("causes") or ())))))
    if error is None:
        return Target(True, None, causes, VERDICT_ONLY)
    return Target(True, error.step, causes, error.origin, error.detail)
