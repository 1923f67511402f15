"""A job's finished trials as attempts, read from the files that Harbor left."""

import math
import re
import time
import warnings
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from harbor.models.task.task import Task as HarborTask
from harbor.models.trial.config import TrialConfig
from harbor.models.trial.result import ExceptionInfo, TimingInfo, TrialResult

import hab
from hab import Ending
from hab.files import read_text
from hab.record.variants import UNRECORDED, Revision, address_hash
from hab.terminal import say
from hab_engine.attempt_folder import AttemptFolder, Outcome, Start
from hab_engine.harness_code import code_hash
from hab_engine.plan import Slot
from hab_harbor.jobs.settings import harness_name, is_ours
from hab_harbor.stock.outcomes import AgentLog, ending_of
from hab_harbor.trial_results import regular_file, verified_execution
from hab_harbor.trials import NotGraded

_ADDRESS = re.compile(r"(base_url|api_base|endpoint)$", re.IGNORECASE)


def finished_trials(job_dir: Path) -> Iterator[tuple[Path, TrialResult]]:
    """The finished trials that are attempts, oldest first."""
    found = []
    for path in job_dir.glob("*/result.json"):
        try:
            with warnings.catch_warnings(action="ignore"):
                result = TrialResult.model_validate_json(read_text(path))
        except (ValueError, hab.HabError):
            say(f"{path} is not a valid trial result, and is skipped.")
            continue
        if is_attempt(result.config):
            found.append((path.parent, result))
    return iter(sorted(found, key=lambda pair: str(pair[1].finished_at)))


def is_attempt(trial: TrialConfig) -> bool:
    """False for a trial that only installs its agent or regrades another trial."""
    return not trial.install_only and not trial.is_regrade


def find_task(result: TrialResult, job_dir: Path) -> hab.Task:
    """The exact task that the trial ran. Harbor stores its path relative to an unrecorded working directory."""
    named = result.config.task.path if not result.config.task.git_url else None
    named = named or result.config.task.get_local_path()
    for folder in dict.fromkeys(base / named for base in (Path.cwd(), *job_dir.resolve().parents)):
        with suppress(OSError, ValueError), warnings.catch_warnings(action="ignore"):
            if HarborTask(folder, disable_verification=True).checksum == result.task_checksum:
                task = hab.Task.load(folder)
                return _as_harbor_suite(folder) if task.in_place else task
    fix = "Build it again as it was, and run this in the folder that the job ran in."
    raise hab.HabError(f"The task {named} is gone, or has changed since the job ran it.", fix)


def _as_harbor_suite(folder: Path) -> hab.Task:
    suite, selection = hab.registry().suite("harbor"), hab.Selection(sources=(str(folder),))
    (task,) = suite.cases(selection, [listing.id for listing in suite.tasks(selection)])
    assert isinstance(task, hab.Task)
    return task


def agent_names(result: TrialResult) -> tuple[str, str | None]:
    """The harness and the model, as `hab run` would be given them."""
    harness, known = harness_name(result.config.agent), result.agent_info.model_info
    model = result.config.agent.model_name or (known and "/".join(filter(None, (known.provider, known.name))))
    return harness, None if harness in ("oracle", "nop") else model or None


async def attempt_of(run: hab.Run, slot: Slot, trial_dir: Path, result: TrialResult) -> AttemptFolder:
    """An attempt with the trial's steps, usage, answer and outcome."""
    folder = AttemptFolder.begin(run, _start(slot, result), result.id.hex)
    folder.recorder.note(isolation="gateway" if is_ours(result.config.agent) else "harbor")
    log = AgentLog.read(trial_dir / "agent")
    if _uses_model(slot) or log.trajectory.steps:
        log.record(folder.recorder)
    n_input, n_cached, n_output, cost = result.compute_token_cost_totals()
    in_steps = sum((turn.reply.usage for turn in log.trajectory.turns), hab.Usage())
    folder.bill("agent", hab.Usage(n_input, n_output or 0, n_cached or 0, cost) if n_input else in_steps)
    task = run.task(slot.task_id)
    if task.answer_path:
        folder.keep_answer(regular_file(trial_dir, f"artifacts/{task.answer_path.lstrip('/')}", task.MAX_ANSWER_BYTES))
    folder.end(await _outcome(folder, log, task, execution_of(task, trial_dir, result), result))
    return folder


def _start(slot: Slot, result: TrialResult) -> Start:
    """For an agent that Harbor ran, only its module and any address in the job's settings are known."""
    known, config = result.agent_info.model_info if slot.model else None, result.config.agent
    name = slot.harness if slot.harness.startswith("harbor:") else hab.registry().harness(slot.harness).trace_name
    addresses = sorted(str(value) for key, value in {**config.env, **config.kwargs}.items() if _ADDRESS.search(key))
    revision = Revision(
        harness_version=result.agent_info.version,
        harness_code=code_hash(object, slot.harness) if slot.harness.count(":") > 1 else UNRECORDED,
        model_address=address_hash(" ".join(addresses)) if addresses else UNRECORDED if slot.model else None,
    )
    model, provider = (known.name, known.provider) if known else (slot.model, None)
    return Start(
        slot=slot,
        variant=hab.Variant(slot.harness, slot.model, name=slot.variant, revision=revision),
        trace_names={"harness": name or slot.harness, "model": model, "model_provider": provider},
        started_at=result.started_at.timestamp() if result.started_at else time.time(),
    )


def _uses_model(slot: Slot) -> bool:
    """Every built-in Harbor agent uses a model, even if none is named. A `module:Class` agent may not."""
    return slot.model is not None or slot.harness.count(":") == 1


def execution_of(task: hab.Task, trial_dir: Path, result: TrialResult, answer: bytes | None = None) -> hab.Execution:
    """The result of the trial's verifier."""
    rewards = result.verifier_result.rewards if result.verifier_result and task.has_verifier else None
    if not rewards or not all(map(math.isfinite, rewards.values())):
        return hab.Execution(answer=answer)
    return verified_execution(task, trial_dir, rewards, answer)


async def _outcome(
    folder: AttemptFolder, log: AgentLog, task: hab.Task, execution: hab.Execution, result: TrialResult
) -> Outcome:
    """A failure, unless the files show that the model was reached and that the stored answer is the verified one."""
    phase = result.agent_execution or TimingInfo()
    seconds = (phase.finished_at - phase.started_at).total_seconds() if phase.started_at and phase.finished_at else None
    errors = [
        error for error in result.recorded_exceptions() if task.has_verifier or not _is_from_verifier(error, result)
    ]
    endings = [_ending(error, result) for error in errors]
    failure = next(
        (hab.Failure(ending.kind, ending.message) for ending in endings if isinstance(ending, hab.Fault)), None
    )
    stop = next((ending for ending in endings if isinstance(ending, hab.Stop)), hab.Stop(Ending.COMPLETED))
    stop_reason = stop.reason
    # These endings make the last call fail too, but they are the agent's result and not a fault.
    if stop_reason not in (Ending.CONTEXT_OVERFLOW, Ending.MAX_TOKENS, Ending.REFUSAL):
        failure = failure or log.failure
    if stop.message and not (_uses_model(folder.slot) and _has_reached_model(folder, log)):
        failure = failure or hab.Failure(Ending.HARNESS, stop.message)
    if failure := failure or await _missing_evidence(folder, log, task, execution, result):
        return Outcome(failure=failure, agent_time_sec=seconds)
    if is_ours(result.config.agent) and result.agent_result and result.agent_result.metadata:
        stop_reason = result.agent_result.metadata["stop_reason"]
    facts = {"stop_message": stop.message} if stop.message else {}
    return Outcome(stop_reason=stop_reason, agent_time_sec=seconds, facts=facts)


def _is_from_verifier(error: ExceptionInfo, result: TrialResult) -> bool:
    began = result.verifier.started_at if result.verifier and error.exception_type != "CancelledError" else None
    return began is not None and error.occurred_at.timestamp() >= began.timestamp()


def _ending(error: ExceptionInfo, result: TrialResult) -> hab.Stop | hab.Fault:
    name = error.exception_type
    if name == "CancelledError":
        kind = Ending.INTERRUPTED
    elif _is_from_verifier(error, result):
        kind = Ending.VERIFIER
    elif name == NotGraded.__name__:
        kind = Ending.HARNESS
    elif result.agent_execution or result.step_results:
        return ending_of(name, error.exception_message)
    else:
        kind = Ending.HARNESS if result.agent_setup else Ending.SANDBOX
    return hab.Fault(kind, f"{name}: {error.exception_message[-1500:]}")


def _has_reached_model(folder: AttemptFolder, log: AgentLog) -> bool:
    replies = (turn.reply for turn in log.trajectory.turns)
    return bool(folder.usage["agent"].output_tokens) or any(r.text or r.reasoning or r.tool_calls for r in replies)


async def _missing_evidence(
    folder: AttemptFolder, log: AgentLog, task: hab.Task, execution: hab.Execution, result: TrialResult
) -> hab.Failure | None:
    """The reason, if any, why a trial that raised no exception still cannot have a verdict."""
    suite, checked = hab.registry().suite(task.suite), execution.verified
    if _uses_model(folder.slot) and not _has_reached_model(folder, log):
        return hab.Failure(Ending.HARNESS, "The agent ended with no sign that its model ever replied.")
    needs_host = suite.default_judge(task) or suite.service(task, None)
    if not task.has_verifier and not is_ours(result.config.agent) and needs_host:
        return hab.Failure(Ending.HARNESS, f"Only a harness can give {task.id} its service and judge.")
    if task.has_verifier and checked is None:
        return execution.failure or hab.Failure(Ending.VERIFIER, "The verifier gave no reward.")
    if checked and suite.default_judge(task) is None:
        score = await suite.score(task, hab.Submission(answer=folder.answer(), verified=checked), None)
        if (
            score.reward is None
            or checked.reward is None
            or not math.isclose(score.reward, checked.reward, abs_tol=1e-5)
        ):
            return hab.Failure(Ending.VERIFIER, "The answer in the trial's artifacts is not the one that was verified.")
    return None
