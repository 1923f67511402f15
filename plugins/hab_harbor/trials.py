"""Running one attempt as a Harbor trial."""

import asyncio
import contextvars
import errno
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import override

from attrs import define
from harbor.agents.base import BaseAgent
from harbor.environments.base import BaseEnvironment
from harbor.models.agent.context import AgentContext
from harbor.models.job.config import RetryConfig
from harbor.models.trial.config import AgentConfig, TaskConfig, TrialConfig, VerifierConfig
from harbor.models.trial.error_policy import ErrorPolicyOverride
from harbor.models.trial.result import TrialResult
from harbor.trial.hooks import TrialEvent, TrialHookEvent
from harbor.trial.queue import TrialQueue

import hab
from hab_harbor import compat
from hab_harbor.renderer import ADD_DATA, COPY_DATA
from hab_harbor.sandbox import choice
from hab_harbor.sandbox.adapter import HarborSandbox
from hab_harbor.sandbox.bubblewrap import expected_toolkits, is_varied
from hab_harbor.trial_results import save_execution, trial_folder, verified_execution

_NEVER_SEC = 10.0**9  # The engine enforces the time limit, on a clock that pauses during a provider's delays.


class NotGraded(Exception):
    """Raised through Harbor to make it skip the verifier."""


@define
class TrialAttempt:
    """The state of one attempt while Harbor runs its trial in `folder`."""

    job: hab.Job
    folder: Path
    answer: bytes | None = None
    #: Whether the attempt is to be graded, or None until the agent has finished.
    graded: bool | None = None
    error: Exception | None = None
    is_stopped: bool = False

    async def run(self, environment: BaseEnvironment) -> None:
        """Run the trial's agent phase. Raises `NotGraded` unless there is a result to verify."""
        try:
            await self._run_harness(environment)
        except Exception as error:
            self.error = error
        finally:
            if not self.graded:  # Stop now, or Harbor would download whatever files the agent left.
                with suppress(Exception):
                    await environment.stop(delete=True)
                self.is_stopped = True
        if not self.graded:
            raise NotGraded(str(self.error or "the harness did not finish"))

    async def _run_harness(self, environment: BaseEnvironment) -> None:
        task = self.job.task
        async with HarborSandbox.open(environment, answer_path=task.answer_path, toolkits=self.job.toolkits) as sandbox:
            if not await self.job.drive(sandbox):
                self.graded = False
                return
            answer = await sandbox.finish()
            self.answer = answer and hab.redact(answer)
            self.graded = True

    async def place_answer(self, _: TrialHookEvent | None = None) -> None:
        """Give the verifier the answer that was read from the sandbox. Harbor's own download can fail silently."""
        task, artifacts = self.job.task, self.folder / "artifacts"
        if not task.answer_path:
            return
        copy = artifacts / task.answer_path.lstrip("/")
        if not task.in_place:  # A third-party task may have other artifacts besides the answer.
            shutil.rmtree(artifacts, ignore_errors=True)
        copy.unlink(missing_ok=True)
        if self.answer is not None:
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(self.answer)


# Harbor builds the agent from a configuration that it writes to disk, so the attempt cannot be an argument.
_current: contextvars.ContextVar[TrialAttempt] = contextvars.ContextVar("attempt")


class Driver(BaseAgent):
    """The agent that Harbor sees under `hab run`."""

    @staticmethod
    @override
    def name() -> str:
        return "hab"

    @override
    def version(self) -> None:
        return None

    @override
    async def setup(self, environment: BaseEnvironment) -> None:
        return

    @override
    async def set_web_tools_disabled(self, disabled: bool, environment: BaseEnvironment) -> None:
        return

    @override
    async def run(self, instruction: str, environment: BaseEnvironment, context: AgentContext) -> None:
        await _current.get().run(environment)


async def execute(job: hab.Job) -> hab.Execution:
    attempt = TrialAttempt(job, trial_folder(job.folder, job.attempt_id))
    trial = asyncio.create_task(_run(attempt))
    try:
        return await asyncio.shield(trial)
    except asyncio.CancelledError:
        # Harbor stops the sandbox on the first cancellation, and a second cancellation may interrupt that.
        trial.cancel()
        while unfinished := _pending_stops(attempt) if trial.done() else [trial]:
            with suppress(asyncio.CancelledError):
                await asyncio.wait(unfinished, timeout=2)
                if attempt.is_stopped:  # Harbor is only retrying to fetch logs from a sandbox that is gone.
                    trial.cancel()
        raise


def _pending_stops(attempt: TrialAttempt) -> list[asyncio.Task[object]]:
    ours = (task for task in asyncio.all_tasks() if task.get_context().get(_current) is attempt)
    return list(filter(compat.is_stopping_a_sandbox, ours))


async def _run(attempt: TrialAttempt) -> hab.Execution:
    _current.set(attempt)
    expected_toolkits.set(attempt.job.toolkits)
    is_varied.set(attempt.job.is_varied)
    choice.silence_harbor()
    queue = TrialQueue(1, RetryConfig(max_retries=0), {TrialEvent.VERIFICATION_START: [attempt.place_answer]})
    try:
        compat.separate_loops(attempt.job.sandbox.name)
        with _buildable_task(attempt.job) as task:
            result = await queue.submit(_trial_config(attempt.job, task, attempt.folder))
        execution = conclude(attempt, result)
    except Exception as error:
        return hab.Execution(failure=_failure(error))
    finally:
        compat.forget_loggers(attempt.folder.name)
        if attempt.job.task.answer_path:
            shutil.rmtree(attempt.folder / "artifacts", ignore_errors=True)
    with suppress(OSError):  # The caller's next write fails too, and it handles a full disk.
        save_execution(attempt.folder, execution)
    return execution


@contextmanager
def _buildable_task(job: hab.Job) -> Iterator[Path]:
    """The task's folder, or a copy with COPY in place of ADD if a stored task is going to a remote sandbox."""
    dockerfile = Path("environment", "Dockerfile")
    may_be_old = not job.task.in_place and not job.sandbox.name.startswith(choice.LOCAL)
    if not may_be_old or ADD_DATA not in (text := (job.task.path / dockerfile).read_text("utf-8")):
        yield job.task.path
        return
    with tempfile.TemporaryDirectory(prefix="hab-task-") as scratch:
        copy = shutil.copytree(job.task.path, Path(scratch, job.task.path.name))
        (copy / dockerfile).write_text(text.replace(ADD_DATA, COPY_DATA), "utf-8")
        yield copy


def _trial_config(job: hab.Job, task: Path, folder: Path) -> TrialConfig:
    return TrialConfig(
        task=TaskConfig(path=task),
        trials_dir=folder.parent.absolute(),
        trial_name=folder.name,
        agent=AgentConfig(import_path=Driver.import_path(), override_timeout_sec=_NEVER_SEC),
        environment=choice.configure(job.sandbox),
        verifier=VerifierConfig(disable=not job.task.has_verifier),
        override_error_policy={NotGraded.__name__: ErrorPolicyOverride(should_grade=False)},
    )


def conclude(attempt: TrialAttempt, result: TrialResult) -> hab.Execution:
    """A finished trial's result: the verifier's score, or the reason why there is none."""
    if attempt.graded is False:
        return hab.Execution()
    if attempt.error and not attempt.graded:
        return hab.Execution(failure=_failure(attempt.error))
    if attempt.graded and not attempt.job.task.has_verifier:
        return hab.Execution(answer=attempt.answer)
    if attempt.graded and result.verifier_result and result.verifier_result.rewards:
        return verified_execution(attempt.job.task, attempt.folder, result.verifier_result.rewards, attempt.answer)
    info = result.exception_info
    message = f"{info.exception_type}: {info.exception_message}" if info else "It gave no reward."
    if not attempt.graded:
        return hab.Execution(failure=hab.Failure(hab.Ending.SANDBOX, hab.redact(message)[-1000:]))
    with suppress(OSError):
        printed = (attempt.folder / "verifier" / "test-stdout.txt").read_text(errors="replace").strip()
        message += f" It printed: {printed[-500:]}" if printed else ""
    return hab.Execution(answer=attempt.answer, failure=hab.Failure(hab.Ending.VERIFIER, hab.redact(message)[-1500:]))


def _failure(error: Exception) -> hab.Failure:
    if isinstance(error, hab.Fault):
        return hab.Failure(error.kind, hab.redact(error.message))
    is_full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
    kind = hab.Ending.DISK if is_full else hab.Ending.SANDBOX
    return hab.Failure(kind, hab.redact(f"{type(error).__name__}: {error}")[-1000:])
