"""The error step of a failed attempt, and the results of `hab locate`, which a run stores beside its ledger."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal
from urllib.parse import quote

import attrs
from attrs import frozen

from hab.conversation import Json
from hab.errors import HabError
from hab.files import dump_json, load_json, to_json, write_atomic
from hab.record.ledger import Attempt, Run
from hab.record.upgrade import check_format
from hab.suites import Finding

type Status = Literal["located", "undecided", "never_solvable", "diverged", "not_replayable", "unfinished"]

FOLDER = "labels"
_FORMAT = 1


@frozen
class ErrorStep:
    """The step at which a fail went wrong. `detail` says in a sentence how that was proved."""

    step: int
    origin: Literal["located", "injected"]
    detail: str


@frozen
class Probe:
    """The rollouts that went live at `step`, and a 95% interval of their pass rate."""

    step: int
    passes: int
    rollouts: int
    interval: tuple[float, float]


@frozen(kw_only=True)
class Location:
    """What `hab locate` found for one fail. `interval` contains the error step with a probability of 95%."""

    attempt_id: str
    task_id: str
    status: Status
    detail: str
    #: The error step, if it was found.
    decisive_step: int | None = None
    probability: float | None = None
    interval: tuple[int, int] | None = None
    model: str | None = None
    first_guess: int | None = None
    probes: tuple[Probe, ...] = ()
    cost_usd: float | None = 0.0


def error_step(run: Run, attempt: Attempt) -> ErrorStep | None:
    """The only step that may be given out as ground truth. A located step takes precedence over an injected one."""
    return error_step_from(attempt, location(run, attempt))


def error_step_from(attempt: Attempt, found: Location | None) -> ErrorStep | None:
    """`error_step`, for a caller that has already read the attempt's location."""
    if found and found.decisive_step:
        return ErrorStep(found.decisive_step, "located", found.detail)
    if injection := attempt.failed_by:
        return ErrorStep(injection.step, "injected", f"The slip {injection.slip} was planted there.")
    return None


def evidence_step(attempt: Attempt, findings: Iterable[Finding] = ()) -> int | None:
    """The first step that was shown something that a fail went on to miss. It is a hint, and not a label."""
    if attempt.passed is not False:
        return None
    return attempt.metadata.get("explained_step") or first_evidence(findings)


def first_evidence(findings: Iterable[Finding]) -> int | None:
    return min((finding.step for finding in findings if finding.kind == "miss" and finding.step), default=None)


def with_labels(run: Run, attempt: Attempt) -> Attempt:
    """The attempt with `label_metadata` added to its metadata."""
    added = label_metadata(run, attempt)
    return attrs.evolve(attempt, metadata={**attempt.metadata, **added}) if added else attempt


def label_metadata(run: Run, attempt: Attempt) -> Json:
    found = location(run, attempt)
    error = error_step_from(attempt, found)
    added: dict[str, object] = {}
    if found or error:
        added |= {"label_step": error and error.step, "label_origin": error and error.origin}
    if found:
        added |= {"locate_status": found.status, "decisive_step": found.decisive_step, "rollout_model": found.model}
    return added


def location(run: Run, attempt: Attempt) -> Location | None:
    if attempt.passed is not False or not os.path.isfile(path := _path(run, attempt.attempt_id)):  # noqa: PTH113
        return None
    try:
        stored = load_json(Path(path).read_bytes(), dict[str, Any])
        check_format(stored, path, _FORMAT)
        return load_json(stored, Location)
    except ValueError as error:
        raise HabError(f"{path} is damaged ({error}).", "Delete it, and `hab locate` writes it again.") from error


def store_location(run: Run, found: Location) -> None:
    write_atomic(Path(_path(run, found.attempt_id)), dump_json({"format": _FORMAT, **to_json(found)}, indent=2))


def _path(run: Run, attempt_id: str) -> str:
    """A string, since making a `Path` for each of thousands of fails is slow."""
    return f"{run.path}/{FOLDER}/{quote(attempt_id, safe='')}.json"
