"""`hab_harbor:Agent`: any harness as an agent of `harbor run`, recorded and delivered with no other flag."""

import functools
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, override

import attrs
from harbor.agents.agent_auth_resolution import ResolvedModelConnection
from harbor.environments.base import BaseEnvironment
from harbor.models.agent.context import AgentContext
from harbor.models.trial.config import AgentConfig
from harbor.models.trial.error_policy import ErrorPolicyOverride
from harbor.models.trial.result import AgentInfo, ExceptionInfo, ModelInfo
from harbor.trial.hooks import TrialEvent, TrialHookEvent
from harbor.trial.trial import Trial

import hab
import hab_models
from hab.files import write_atomic
from hab.privacy import model_variable
from hab.terminal import printable, say
from hab_engine.attempt import begin, run_agent
from hab_engine.attempt_folder import AttemptFolder, copy_images
from hab_engine.delivery import check_sinks
from hab_engine.plan import Agent as PlannedAgent
from hab_engine.sweeps import listed_agents, sweep
from hab_harbor import compat
from hab_harbor.jobs import live
from hab_harbor.jobs.finished import is_attempt
from hab_harbor.jobs.record import JobRecord
from hab_harbor.jobs.settings import agent_settings, sandbox_settings
from hab_harbor.trials import Driver, NotGraded, TrialAttempt, conclude

_NO_REWARD = ErrorPolicyOverride(should_grade=False, has_valid_reward=False)
_say_once = functools.cache(say)
_check_sinks_once = functools.cache(check_sinks)


class BadRequestError(NotGraded):
    """An ending that must not be retried. Harbor decides by an exception's name, and does not retry this name."""


class Agent(Driver):
    """The kwarg `harness` names the harness, and the others are its `--option`s. Its variables stay on the host."""

    _record: JobRecord
    _folder: AttemptFolder
    _attempt: TrialAttempt

    def __init__(self, logs_dir: Path, logger: Any = None, **_: Any) -> None:
        super().__init__(logs_dir, logger=logger)
        self._trial = compat.enclosing_trial()
        with live.end_job_on_error():
            self._agent = _planned_agent(self._trial.config.agent)
        # The engine enforces the limit instead, on a clock that pauses during a provider's delays.
        self._time_limit = compat.take_time_limit(self._trial)
        if is_attempt(self._trial.config):
            self._trial.add_hook(TrialEvent.START, self._begin)
            self._trial.add_hook(TrialEvent.VERIFICATION_START, lambda _: self._attempt.place_answer())
            self._trial.add_hook(TrialEvent.END, self._end)

    @classmethod
    @override
    def preflight(cls, kwargs: dict[str, Any] | None = None, env: Mapping[str, str] | None = None) -> None:
        """Left to `check_model_credentials`, since only that is given the model's name."""

    @classmethod
    @override
    def check_model_credentials(cls, connection: object, *, kwargs: dict[str, Any], **given: Any) -> None:
        options = {name: value for name, value in kwargs.items() if name != "skip_model_parsing"}
        fields = {name: options.pop(name, None) for name in ("model_name", "model_api_key_name", "model_api_format")}
        config = AgentConfig(import_path=cls.import_path(), kwargs=options, env=given["explicit_env"], **fields)
        try:
            if settings := _planned_agent(config).settings():
                hab_models.require_key(settings)
            _check_sinks_once()
        except hab.HabError as error:
            # Harbor prints a ValueError without a traceback.
            raise ValueError(printable(hab.redact(str(error)))) from error

    @classmethod
    @override
    def resolve_model_connection_config(cls, *_: Any, **__: Any) -> ResolvedModelConnection:
        return ResolvedModelConnection()

    @override
    def to_agent_info(self) -> AgentInfo:
        settings = self._agent.settings()
        model = ModelInfo(name=settings.name, provider=settings.provider) if settings else None
        return AgentInfo(name=self._agent.harness, version=self._agent.new_harness().version, model_info=model)

    @override
    async def run(self, instruction: str, environment: BaseEnvironment, context: AgentContext) -> None:
        try:
            await self._attempt.run(environment)
        except NotGraded as error:
            outcome = self._folder.outcome()
            failure = outcome and outcome.failure
            kind = BadRequestError if failure and failure.handling.name == "NO_VERDICT" else NotGraded
            error = kind(f"{failure.kind}: {failure.message}" if failure else hab.redact(str(error)))
            # Harbor gives a reward after an unknown exception, unless the result says otherwise.
            policy = {kind.__name__: _NO_REWARD}
            self._trial.result.exception_info = ExceptionInfo.from_exception(error, override_error_policy=policy)
            raise
        finally:
            # After an error the sandbox is gone. Harbor's warnings about that go only to the trial's log.
            self._trial.logger.propagate = bool(self._attempt.graded)
            usage, outcome = self._folder.usage["agent"], self._folder.outcome()
            context.n_input_tokens, context.n_cache_tokens = usage.input_tokens, usage.cached_tokens
            context.n_output_tokens, context.cost_usd = usage.output_tokens, usage.cost_usd
            context.metadata = {"stop_reason": outcome and outcome.stop_reason}

    async def _begin(self, event: TrialHookEvent) -> None:
        with live.end_job_on_error():
            _refuse_unsupported(self._trial)
            self._record = record = await live.record_of(event.config)
            task, session = record.task(event.result), record.session
            agent = record.agent(self._agent, sandbox_settings(event.config.environment), task)
            self._folder = begin(session, record.free_slot(agent, task), event.trial_id.hex)
        job = hab.Job(
            attempt_id=self._folder.attempt_id,
            task=task,
            folder=record.job_dir,
            sandbox=session.folder.plan.sandbox,
            toolkits=tuple(agent.new_harness().toolkits()),
            drive=self._run_agent,
        )
        self._attempt = TrialAttempt(job, self._trial.paths.trial_dir)

    async def _run_agent(self, sandbox: hab.Sandbox) -> bool:
        session = self._record.session
        limit = None if self._time_limit == self._attempt.job.task.timeout_sec else self._time_limit
        if limit != session.folder.plan.time_limit:
            session.folder.update(time_limit=limit)
        return await run_agent(session, self._folder, sandbox)

    async def _end(self, event: TrialHookEvent) -> None:
        session, error = self._record.session, event.result.exception_info
        was_cancelled = error is not None and error.exception_type == "CancelledError"
        execution = hab.Execution() if was_cancelled else conclude(self._attempt, event.result)
        attempt = await self._record.record(self._folder, execution, event.result)
        if attempt.trajectory:
            with suppress(OSError):  # Only for `harbor view`.
                write_atomic(self.logs_dir / "trajectory.json", (session.folder.path / attempt.trajectory).read_bytes())
                copy_images(self._folder.path, self.logs_dir)
        if session.halted_by and not was_cancelled:
            with live.end_job_on_error():
                raise hab.Fault(session.halted_by.kind, f"The job stopped early. {session.halted_by.message}")


def _planned_agent(config: AgentConfig) -> PlannedAgent:
    given = agent_settings(config)
    live.set_variables(given.env)
    for note in given.notes:
        _say_once(f"hab: {note}")
    listed = dict(given.listed())
    if is_default := not given.model and listed_agents([listed])[0].new_harness().needs_model:
        listed["model"] = hab_models.default_model()
        _say_once(f"hab: using the model {listed['model']}. Choose another with model_name or HAB_MODEL.")
    agent = sweep(listed_agents([listed]), hab.RunOptions())[0]
    return attrs.evolve(agent, has_default_model=is_default and not model_variable())


def _refuse_unsupported(trial: Trial) -> None:
    config = trial.config
    unsupported = {
        "extra instructions": config.extra_instructions or config.extra_instruction_paths,
        "a user agent": config.user_agent,
        "skills": config.agent.skills,
        "MCP servers": config.agent.mcp_servers,
        "a task with several steps": trial.task.has_steps,
    }
    if feature := next((name for name, is_used in unsupported.items() if is_used), None):
        raise hab.HabError(f"A harness cannot work with {feature}.", "Use one of Harbor's agents, with --plugin hab.")
