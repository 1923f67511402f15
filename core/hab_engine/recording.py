"""Turning an attempt's journal and verdict into its trajectory, its trace metadata and its line of the ledger."""

import hashlib
import importlib.metadata
import json
import uuid
from collections import Counter
from typing import Any

import attrs

import hab
from hab.endings import Handling
from hab.files import dump_json, write_atomic
from hab.record import labels
from hab.record.atif import iso_time
from hab.record.derivation import derive
from hab.record.seal import sealed
from hab.terminal import warn
from hab_engine.attempt_folder import ANSWER, EXCHANGES, JOURNAL, TRAJECTORY, AttemptFolder, Outcome
from hab_engine.session import Session

type Verdict = hab.Score | hab.Failure

_VERSION = importlib.metadata.version("healthagentbench")
_JUDGE_KEYS = ("judge", "judge_settings")


def store_trajectory(folder: AttemptFolder, task: hab.Task) -> hab.Trajectory:
    """Derive the trajectory from the journal and store it. An existing trajectory is kept."""
    path, contents = folder.path / TRAJECTORY, folder.contents()
    if folder.exchanges:
        lines = (dump_json(attrs.asdict(exchange)) + b"\n" for exchange in folder.exchanges)
        write_atomic(folder.path / EXCHANGES, b"".join(lines))
    try:
        trajectory = hab.Trajectory.from_atif(json.loads(path.read_bytes()), folder.path)
    except (FileNotFoundError, ValueError, LookupError, TypeError, AttributeError):
        trajectory, is_as_reported = derive(contents)
        if path.exists() and not trajectory.steps:
            folder.damage = f"{TRAJECTORY} is damaged"
            return attrs.evolve(trajectory, notes={"source": "harness", "incomplete": folder.damage})
        steps = trajectory.steps
        if not contents.requests and not any(isinstance(s, hab.Message) and s.role == "user" for s in steps):
            steps = (hab.Message("user", task.instruction, folder.started_at), *steps)
        source = "harness" if is_as_reported else "traffic"
        folder.outcome()  # Sets `folder.damage` if the journal is truncated.
        trajectory = attrs.evolve(
            trajectory,
            steps=steps or (hab.Message("user", task.instruction, folder.started_at),),
            agent=folder.slot.harness,
            agent_version=folder.start.variant.revision.harness_version or "unknown",
            model=folder.slot.model,
            notes={**trajectory.notes, "source": source, **({"incomplete": folder.damage} if folder.damage else {})},
        )
    if trajectory.id != folder.attempt_id:
        trajectory = attrs.evolve(trajectory, id=folder.attempt_id)
        write_atomic(path, dump_json(trajectory.to_atif()), sync=True)
    return trajectory


def ledger_row(
    session: Session,
    folder: AttemptFolder,
    outcome: Outcome,
    submission: hab.Submission,
    trajectory: hab.Trajectory,
    verdict: Verdict,
    finished_at: float,
) -> hab.Attempt:
    slot, plan, task = folder.slot, session.plan, session.task(folder.slot)
    lineage = branch.lineage.renumbered(outcome.own_steps) if (branch := plan.branch(slot)) else None

    def stored(name: str, attempt_id: str = folder.attempt_id) -> str | None:
        return f"attempts/{attempt_id}/{name}" if (folder.path.with_name(attempt_id) / name).exists() else None

    attempt = hab.Attempt(
        attempt_id=folder.attempt_id,
        trace_id=str(uuid.UUID(folder.attempt_id)),
        run_id=plan.run_id,
        suite=task.suite,
        task_id=slot.task_id,
        task_sha256=plan.tasks[slot.task_id] or "",
        instruction_sha256=hashlib.sha256(task.instruction.encode()).hexdigest(),
        repeat=slot.repeat,
        started_at=iso_time(folder.started_at),
        finished_at=iso_time(finished_at),
        agent=folder.start.variant,
        lineage=lineage,
        status="error",
        stop_reason=outcome.stop_reason,
        usage=folder.usage["agent"],
        judge_usage=folder.usage["judge"],
        trajectory=stored(TRAJECTORY),
        answer=stored(ANSWER),
        answer_sha256=folder.answer_sha256(),
        exchanges=stored(EXCHANGES),
        exchanges_sha256=stored(EXCHANGES) and hashlib.sha256((folder.path / EXCHANGES).read_bytes()).hexdigest(),
        journal=stored(JOURNAL, folder.work_id()),
        regrades=folder.regrades,
        metadata=hab.redact(
            {**plan.metadata, **task.metadata, **(lineage.metadata() if lineage else {}), **outcome.facts}
        ),
    )
    attempt = with_verdict(attempt, task, submission, trajectory, verdict)
    facts = _facts(attempt, session, trajectory) | {"agent_time_sec": outcome.agent_time_sec}
    if plan.is_replay(slot) and (parent := session.parent(slot)):
        # A replay calls no model and no judge. Its replies are those that its parent got.
        inherited = {key: getattr(parent.attempt.agent.revision, key) for key in ("model_address", "judge_settings")}
        attempt, facts = _with_revision(attempt, **inherited), facts | inherited
    metadata = {**attempt.metadata, **attempt.agent.metadata(), **folder.start.trace_names, **facts}
    return sealed(session.folder.run, attrs.evolve(attempt, metadata=metadata))


def with_verdict(
    attempt: hab.Attempt, task: hab.Task, submission: hab.Submission, trajectory: hab.Trajectory, verdict: Verdict
) -> hab.Attempt:
    """The attempt with its status, its score or error, and the metadata that follows from them."""
    given = verdict.labels if isinstance(verdict, hab.Score) else {}
    judge = {key: None if given.get(key) is None else hab.redact(str(given[key])) for key in _JUDGE_KEYS}
    attempt = _with_revision(attempt, **judge)
    if isinstance(verdict, hab.Failure):
        error = hab.Failure(verdict.kind, hab.redact(verdict.message)[:4000])
        status: Any = "cancelled" if verdict.handling is Handling.CANCELLED else "error"
        metadata = {**attempt.metadata, "status": status}
        # A retry would resample the model's output, and so bias the pass rate.
        closes_slot = verdict.handling is Handling.NO_VERDICT and bool(attempt.model and trajectory.turns)
        attempt = attrs.evolve(attempt, closes_slot=closes_slot)
        return attrs.evolve(
            attempt, status=status, passed=None, reward=None, metrics={}, error=error, metadata=metadata
        )
    added = {**verdict.labels, **({} if verdict.reward is None else {"reward": verdict.reward}), "status": "scored"}
    if verdict.passed is not None:
        added |= {"gt_event_identified": not verdict.passed, "passed": verdict.passed}
    attempt = attrs.evolve(attempt, status="scored", passed=verdict.passed, reward=verdict.reward, error=None)
    if injection := attempt.failed_by:
        added["error_step"] = injection.step
    try:
        findings = hab.registry().suite(task.suite).explain(task, submission, trajectory)
        counts = Counter(finding.cause for finding in findings if finding.kind == "miss")
        added |= {"causes": sorted(counts), "cause_counts": dict(sorted(counts.items()))}
        if verdict.passed is False:
            added["explained_step"] = labels.first_evidence(findings)
    except Exception as error:
        # The verdict stands without its explanation, which `hab explain` can make again.
        warn(f"The misses of attempt {attempt.attempt_id} could not be explained: {error!r}")
    metadata = {**attempt.metadata, **hab.redact(added)}
    return attrs.evolve(attempt, metrics=hab.redact(dict(verdict.metrics)), metadata=metadata)


def _with_revision(attempt: hab.Attempt, **changes: str | None) -> hab.Attempt:
    revision = attrs.evolve(attempt.agent.revision, **changes)
    return attrs.evolve(attempt, agent=attrs.evolve(attempt.agent, revision=revision))


def _facts(attempt: hab.Attempt, session: Session, trajectory: hab.Trajectory) -> dict[str, Any]:
    plan, turns, notes = session.plan, trajectory.turns, trajectory.notes
    # The line of a regraded attempt or a branch bills only what is new, but its trace is the agent's whole work.
    is_part = attempt.regrades or attempt.lineage
    usage = sum((turn.reply.usage for turn in turns), hab.Usage()) if is_part else attempt.usage
    return {
        "source": "HealthAgentBench",
        "domain": "healthcare",
        "generated": True,
        "agent": attempt.harness,
        "runner": plan.runner,
        "runner_version": session.runner.version,
        "hab_version": _VERSION,
        "sandbox": plan.sandbox.name,
        "isolation": notes.get("isolation", "gateway"),
        "sampling": plan.sampling_of(attempt.task_id),
        "trajectory_source": notes["source"],
        **({"incomplete": notes["incomplete"]} if notes.get("incomplete") else {}),
        "num_steps": len(turns),
        "num_conversations": len({turn.conversation for turn in turns}),
        "num_tool_calls": sum(len(turn.reply.tool_calls) for turn in turns),
        "n_input_tokens": usage.input_tokens,
        "n_output_tokens": usage.output_tokens,
        "stop_reason": attempt.stop_reason,
        "instruction_sha256": attempt.instruction_sha256,
        "run_id": plan.run_id,
        "attempt_id": attempt.attempt_id,
        "suite": attempt.suite,
        "task_id": attempt.task_id,
    }
