"""One attempt, from start to end."""

import asyncio
import functools
import time
from contextlib import AsyncExitStack, suppress

import hab
import hab_models
from hab.endings import Handling
from hab_engine.agent.meters import BillingMeter, disk_fault
from hab_engine.agent.phase import AgentPhase
from hab_engine.attempt_folder import AttemptFolder, Outcome, Start
from hab_engine.grading import grade
from hab_engine.plan import Slot
from hab_engine.recording import Verdict, ledger_row, store_trajectory
from hab_engine.replay.parents import check_same_ending, check_same_score
from hab_engine.replay.varying import is_varied
from hab_engine.session import Session
from hab_models.server_check import check_attempt

INTERRUPTED = hab.Failure(hab.Ending.INTERRUPTED, "The run was stopped before the attempt had finished.")


async def run_attempt(session: Session, slot: Slot) -> hab.Attempt:
    """The functions below are these three parts, in order. `harbor run` and the RL environment call them too."""
    # A folder on disk, whose journal gets every request, reply and command from here on.
    folder = begin(session, slot)
    # The runner starts a sandbox, `run_agent` runs the harness in it, and the task's own verifier reads the answer.
    execution = await execute(session, folder)
    # The journal gives the trajectory. Only an ending of the agent's own is graded. Then the ledger gets its line.
    return await finish(session, folder, execution)


def begin(session: Session, slot: Slot, attempt_id: str | None = None) -> AttemptFolder:
    """Make the attempt's folder. From here on, a later process can record the attempt if this one dies."""
    return AttemptFolder.begin(session.folder.run, Start.of(slot, session.plan.agent(slot)), attempt_id)


async def execute(
    session: Session, folder: AttemptFolder, provider: "hab_models.Provider | None" = None
) -> hab.Execution:
    """Have the runner start a sandbox for the agent, and verify what it left. `provider` replaces the agent's own."""
    agent, task = session.plan.agent(folder.slot), session.folder.task(folder.slot.task_id)
    try:
        job = hab.Job(
            attempt_id=folder.attempt_id,
            task=task,
            folder=session.runner_folder,
            sandbox=session.plan.sandbox,
            toolkits=tuple(agent.new_harness().toolkits()),
            # The runner calls this once the sandbox is up.
            drive=functools.partial(run_agent, session, folder, provider=provider),
            is_varied=is_varied(session.plan, folder.slot),
        )
        execution = await session.unless_interrupted(lambda: session.runner.execute(job))
    except Exception as error:
        execution = hab.Execution(failure=session.failure(error, hab.Ending.SANDBOX))
    return execution or hab.Execution(failure=INTERRUPTED)


async def run_agent(
    session: Session, folder: AttemptFolder, sandbox: hab.Sandbox, provider: "hab_models.Provider | None" = None
) -> bool:
    """Run the harness in a started sandbox, and store how it ended. Returns whether there is an answer to grade."""
    task = session.task(folder.slot)
    phase = AgentPhase(folder, task, session.plan, session.budget, sandbox)
    stop_reason = failure = None
    try:
        async with AsyncExitStack() as stack:
            judge = await stack.enter_async_context(session.judge(task, folder))
            service = hab.registry().suite(task.suite).service(task, judge)
            stack.enter_context(session.watching_load(phase.clock))
            provider = provider or await session.provider(folder.slot)
            ending = await phase.run(provider, service, session.parent(folder.slot), await session.helpers(folder.slot))
        # Stored now, so that the agent need not run again if the verifier or this process fails.
        await _keep_answer(folder, task, sandbox)
        stop_reason = ending
    except Exception as error:
        failure = session.failure(error, hab.Ending.BUG)
        with suppress(hab.Fault, OSError):  # The sandbox or the disk may be what failed.
            await _keep_answer(folder, task, sandbox)
    try:
        folder.end(phase.outcome(stop_reason, failure))
    except OSError as error:
        session.halt(disk_fault(error))
        return False
    return failure is None


async def _keep_answer(folder: AttemptFolder, task: hab.Task, sandbox: hab.Sandbox) -> None:
    if task.answer_path:
        folder.keep_answer(await sandbox.get(task.answer_path, max_bytes=task.MAX_ANSWER_BYTES))


async def finish(
    session: Session, folder: AttemptFolder, execution: hab.Execution, finished_at: float | None = None
) -> hab.Attempt:
    """Derive the trajectory, grade the answer if the ending was the agent's own, and add the attempt to the ledger."""
    task = session.task(folder.slot)
    async with session.writing:
        trajectory, submission, outcome = await asyncio.to_thread(_gather, folder, task, execution)
    verdict: Verdict = outcome.failure or await _verdict(session, folder, task, submission, trajectory, execution)
    # A runner returns its fault and does not raise it, so it has not halted the run yet.
    if isinstance(verdict, hab.Failure) and verdict is execution.failure and verdict.handling is Handling.STOPS_RUN:
        session.halt(hab.Fault(verdict.kind, verdict.message))

    def record() -> hab.Attempt:
        ended_at = finished_at or time.time()
        attempt = ledger_row(session, folder, outcome, submission, trajectory, verdict, ended_at)
        folder.keep_row(attempt)
        session.add(attempt)
        return attempt

    async with session.writing:
        return await asyncio.to_thread(record)


async def regrade(session: Session, earlier: hab.Attempt) -> hab.Attempt:
    """Ask the judge again about an attempt whose agent had finished."""
    return await finish(session, AttemptFolder.regrade(session.folder.run, earlier), hab.Execution())


async def recover(session: Session) -> list[hab.Attempt]:
    """Record the attempts that an earlier process began and that the ledger lacks."""
    run = session.folder.run
    recorded = {attempt.attempt_id for attempt in run.attempts()}
    recovered = []
    for path in sorted((run.path / "attempts").glob("*")):
        if path.name in recorded or not (folder := AttemptFolder.load(path)):
            continue
        session.budget.add(folder.usage["agent"] + folder.usage["judge"])
        if attempt := folder.row():
            session.add(attempt)
        else:
            task = session.folder.task(folder.slot.task_id)
            execution = session.runner.recover(session.runner_folder, folder.attempt_id, task)
            execution = execution or hab.Execution(failure=INTERRUPTED)
            attempt = await finish(session, folder, execution, folder.last_written_at)
        recovered.append(attempt)
    return recovered


def _gather(
    folder: AttemptFolder, task: hab.Task, execution: hab.Execution
) -> tuple[hab.Trajectory, hab.Submission, Outcome]:
    """Read the attempt's files. If any is damaged, the outcome is that failure."""
    trajectory = store_trajectory(folder, task)
    outcome = folder.outcome() or Outcome(failure=execution.failure or INTERRUPTED)
    if execution.verified and not outcome.failure and execution.answer != folder.answer():
        # The agent's background processes went on writing until the runner ended them.
        folder.keep_answer(execution.answer)
        folder.end(outcome)
    submission = hab.Submission(
        answer=folder.answer(),
        verified=execution.verified,
        exchanges=tuple(folder.exchanges),
        stop_reason=outcome.stop_reason,
    )
    return trajectory, submission, outcome


async def _verdict(
    session: Session,
    folder: AttemptFolder,
    task: hab.Task,
    submission: hab.Submission,
    trajectory: hab.Trajectory,
    execution: hab.Execution,
) -> Verdict:
    """The score, unless a replay differs from its parent, or the model's server fails its check."""
    original = session.parent(folder.slot) if session.plan.is_replay(folder.slot) else None
    try:
        if original:
            check_same_ending(original, submission)
        async with session.judge(task, folder) as judge:
            grading = functools.partial(grade, task, submission, judge)
            score = await (session.unless_interrupted(grading) if judge else grading())
        if original and score:
            check_same_score(original, score)
    except Exception as error:
        failure = session.failure(error, hab.Ending.VERIFIER)
        # The failure of the task's own verifier is the root cause, so it is preferred to the suite's.
        return failure if original or failure.handling is Handling.REGRADED else execution.failure or failure
    if score is None:
        return hab.Failure(hab.Ending.JUDGE, "The run was stopped before the verdict.")
    try:
        if folder.has_requests() and (provider := await session.provider(folder.slot)):
            meter = BillingMeter(folder, "judge", session.budget)
            await check_attempt(provider, trajectory, meter)
            for helper in await session.helpers(folder.slot):
                await check_attempt(helper, trajectory, meter, helper.settings.id)
    except Exception as error:
        failure = session.failure(error, hab.Ending.JUDGE)
        # If the check could not be made, it is made again. The agent is not run again.
        unchecked = hab.Failure(hab.Ending.JUDGE, f"The model's server could not be checked. {failure.message}")
        return failure if failure.kind == hab.Ending.BAD_SERVER else unchecked
    return score
