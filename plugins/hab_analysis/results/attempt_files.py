"""Whatever can be read of one attempt. A damaged file is reported, and spoils only what depends on it."""

from collections.abc import Callable, Mapping, Sequence

from attrs import evolve, frozen

import hab
from hab.record import labels
from hab.record.query import Entry, installed_suite


@frozen(kw_only=True)
class AttemptFiles:
    """An attempt's trajectory and answer, and what its suite says of them. `problems` tells what is left out."""

    trajectory: hab.Trajectory | None
    answer: bytes | None
    exchanges: Sequence[hab.Exchange]
    #: None where they could not be found, which is not the same as there being none.
    findings: Sequence[hab.Finding] | None
    label: labels.StepLabel | None
    #: Where the attempt went wrong and how that is known, or why `hab locate` could not say.
    label_notes: Sequence[str]
    problems: Sequence[str]


def read_attempt(entry: Entry) -> AttemptFiles:
    run, attempt = entry.run, entry.attempt
    problems: list[str] = []

    def tried[T](failure: str, read: Callable[[], T]) -> T | None:
        try:
            return read()
        except (hab.HabError, OSError) as error:
            problems.append(f"{failure} {error.cause if isinstance(error, hab.HabError) else error}")
            return None

    trajectory = tried("The trajectory cannot be read.", lambda: run.trajectory(attempt))
    answer = tried("The answer cannot be read.", lambda: run.submission(evolve(attempt, exchanges=None)).answer)
    log_only = evolve(attempt, answer=None, answer_sha256=None)
    exchanges = tried("The service's log cannot be read.", lambda: run.submission(log_only).exchanges)
    submission = hab.Submission(answer=answer, exchanges=exchanges or (), stop_reason=attempt.stop_reason)
    # Given part of the record, a suite would name a false cause, such as that nothing was read.
    findings = None if problems else tried("Causes are not shown.", lambda: _explain(entry, submission, trajectory))
    unread = "Its label cannot be read."
    label, found = tried(
        unread, lambda: (labels.step_label(run, attempt, findings or ()), labels.location(run, attempt))
    ) or (None, None)
    return AttemptFiles(
        trajectory=trajectory,
        answer=answer,
        exchanges=submission.exchanges,
        findings=findings,
        label=label,
        label_notes=[str(each) for each in (label, found and not found.decisive_step and found.detail) if each],
        problems=problems,
    )


def reference(entry: Entry) -> Mapping[str, str]:
    """What the suite takes as the right answer, as titled texts, or why that is not shown."""
    suite = installed_suite(entry.attempt.suite)
    if suite is None or type(suite).reference is hab.Suite.reference:
        return {}
    try:
        return suite.reference(entry.run.task(entry.attempt.task_id))
    except Exception as error:
        return {"Reference": f"It cannot be read: {error}"}


def warnings(attempt: hab.Attempt) -> list[str]:
    """What a reader must know before the steps: a fault, a limit that ended it, or missing or borrowed steps."""
    lines = [f"{attempt.error.kind}: {attempt.error.message}"] if attempt.error else []
    if attempt.stop_reason not in (None, hab.Ending.COMPLETED) and not attempt.error:
        lines.append(f"Stopped early: {str(attempt.stop_reason).replace('_', ' ')}. What it had written was scored.")
    if reason := attempt.metadata.get("incomplete"):
        lines.append(f"The trajectory is incomplete: {reason}")
    if attempt.metadata.get(labels.INJECTED):
        step, slip = (attempt.metadata.get(key) for key in (labels.SLIP_STEP, labels.SLIP))
        lines.append(f"Injected: the reply of step {step} is a planted slip ({slip}), not the model's own.")
    for edited in attempt.metadata.get(labels.EDITED_STEPS, ()):
        lines.append(f"The reply of step {edited} was given with `hab branch --reply`, not by the model.")
    if parent := attempt.metadata.get(labels.PARENT):
        step, source = attempt.metadata.get(labels.BRANCH_STEP), f"attempt {str(parent)[:8]}"
        lines.append(f"The steps before step {step} are replayed from {source}." if step else f"A replay of {source}.")
    return lines


def _explain(entry: Entry, submission: hab.Submission, trajectory: hab.Trajectory | None) -> Sequence[hab.Finding]:
    run, attempt = entry.run, entry.attempt
    if attempt.status != "scored":
        return ()
    suite = hab.registry().suite(attempt.suite)
    try:
        return suite.explain(run.task(attempt.task_id), submission, trajectory or hab.Trajectory(steps=()))
    except hab.HabError:
        raise
    except Exception as error:
        cause = f"The suite {suite.name} could not explain attempt {attempt.attempt_id[:8]} ({error!r})."
        raise hab.HabError(cause, f"Is {run.path} a whole copy of the run?") from error
