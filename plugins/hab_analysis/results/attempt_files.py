"""Reading one attempt's files. A damaged file is reported, and only what depends on it is left out."""

from collections.abc import Callable, Mapping, Sequence

from attrs import asdict, evolve, frozen

import hab
from hab.record import labels
from hab.record.query import Entry, installed_suite

_NOT_LOCATED = "Rollouts found no error step."
_EVIDENCE_DETAIL = "This step was the first to be shown something that the answer missed."


@frozen(kw_only=True)
class AttemptFiles:
    """An attempt's trajectory and answer, and its suite's findings. `problems` says what could not be read."""

    trajectory: hab.Trajectory | None
    answer: bytes | None
    exchanges: Sequence[hab.Exchange]
    #: None if they could not be computed, and empty if there are none.
    findings: Sequence[hab.Finding] | None
    error_step: labels.ErrorStep | None
    evidence_step: int | None
    #: Why `hab locate` found no error step, if it tried.
    search_note: str | None
    problems: Sequence[str]

    @property
    def label_notes(self) -> list[str]:
        """Sentences on the error step or else the evidence step, and on a search that found no error step."""
        notes = []
        if error := self.error_step:
            notes.append(f"Error step {error.step} ({error.origin}). {error.detail}")
        elif self.evidence_step:
            notes.append(f"Evidence step {self.evidence_step}. {_EVIDENCE_DETAIL}")
        return [*notes, self.search_note] if self.search_note else notes


def step_badge(error_step: labels.ErrorStep | None, evidence_step: int | None, has_text: bool) -> hab.Json | None:
    """The step to point a reader to: the error step, or else the evidence step."""
    if error_step and error_step.origin == "located" and not has_text:
        # A search's detail may quote the agent's commands and files.
        error_step = evolve(error_step, detail="Rollouts passed far less often after this step than before it.")
    if error_step:
        return asdict(error_step)
    return {"step": evidence_step, "origin": "evidence", "detail": _EVIDENCE_DETAIL} if evidence_step else None


def read_attempt(entry: Entry) -> AttemptFiles:
    run, attempt = entry.run, entry.attempt
    problems: list[str] = []

    def try_read[T](failure: str, read: Callable[[], T]) -> T | None:
        try:
            return read()
        except (hab.HabError, OSError) as error:
            problems.append(f"{failure} {error.cause if isinstance(error, hab.HabError) else error}")
            return None

    trajectory = try_read("The trajectory cannot be read.", lambda: run.trajectory(attempt))
    answer = try_read("The answer cannot be read.", lambda: run.submission(evolve(attempt, exchanges=None)).answer)
    log_only = evolve(attempt, answer=None, answer_sha256=None)
    exchanges = try_read("The service's log cannot be read.", lambda: run.submission(log_only).exchanges)
    submission = hab.Submission(answer=answer, exchanges=exchanges or (), stop_reason=attempt.stop_reason)
    # From an incomplete record, a suite would give a false cause, such as that nothing was read.
    findings = None
    if not problems:
        findings = try_read("Causes are not shown.", lambda: _explain(entry, submission, trajectory))
    unread = "Its label cannot be read."
    located = try_read(unread, lambda: (labels.error_step(run, attempt), labels.location(run, attempt)))
    error_step, found = located or (None, None)
    return AttemptFiles(
        trajectory=trajectory,
        answer=answer,
        exchanges=submission.exchanges,
        findings=findings,
        error_step=error_step,
        evidence_step=labels.evidence_step(attempt, findings or ()) if located else None,
        search_note=f"{_NOT_LOCATED} {found.detail}" if found and not found.decisive_step else None,
        problems=problems,
    )


def answer_text(entry: Entry, answer: bytes) -> str:
    """The answer as text, or the suite's description of it."""
    suite = installed_suite(entry.attempt.suite)
    try:
        return (suite and suite.answer_text(answer)) or answer.decode(errors="replace")
    except Exception as error:
        return f"It cannot be described: {error}"


def reference(entry: Entry) -> Mapping[str, str]:
    """The suite's reference answer as texts by title, or the reason that it cannot be shown."""
    suite = installed_suite(entry.attempt.suite)
    if suite is None or type(suite).reference is hab.Suite.reference:
        return {}
    try:
        return suite.reference(entry.run.task(entry.attempt.task_id))
    except Exception as error:
        return {"Reference": f"It cannot be read: {error}"}


def warnings(attempt: hab.Attempt) -> list[str]:
    """Warnings to show above the steps: a fault, a limit that was reached, or missing or replayed steps."""
    lines = [f"{attempt.error.kind}: {attempt.error.message}"] if attempt.error else []
    if attempt.stop_reason not in (None, hab.Ending.COMPLETED) and not attempt.error:
        lines.append(f"Stopped early: {str(attempt.stop_reason).replace('_', ' ')}. What it had written was scored.")
        if message := attempt.metadata.get("stop_message"):
            lines.append(str(message))
    if reason := attempt.metadata.get("incomplete"):
        lines.append(f"The trajectory is incomplete: {reason}")
    if lineage := attempt.lineage:
        if slip := lineage.injection:
            lines.append(
                f"Injected: the reply of step {slip.step} is a planted slip ({slip.slip}), not the model's own."
            )
        for edited in lineage.edited_steps:
            lines.append(f"The reply of step {edited} was given with `hab branch --reply`, not by the model.")
        for edit in (each.replace("_", " ") for each in lineage.edits if each in ("system_prompt", "instruction")):
            lines.append(f"From step {lineage.first_own_step} on, the model was sent another {edit}.")
        step, source = lineage.step, f"attempt {lineage.parent_id[:8]}"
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
        raise hab.HabError(cause, f"Is {run.path} a complete copy of the run?") from error
