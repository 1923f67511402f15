"""What a stock agent's own log and exceptions say about its attempt.

The log gives the trajectory only when the gateway did not carry the agent's calls.
"""

import asyncio
import json
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Self

from attrs import frozen
from harbor.agents.base import BaseAgent
from harbor.agents.installed.base import BaseInstalledAgent
from harbor.environments.base import BaseEnvironment
from harbor.models.agent.context import AgentContext

import hab
from hab.record.atif import read_third_party_atif
from hab_harbor.trial_results import regular_file
from hab_models.server_check import holds_text_call

_FAILED_CALL = hab.Failure(
    hab.Ending.PROVIDER, "The agent's last call to its model failed or was not answered in full."
)
_CALLS_AS_TEXT = hab.Failure(
    hab.Ending.HARNESS,
    "The model's only tool call came as text. Without the gateway, hab cannot tell whether its server is at fault.",
)
_MAX_IMAGE_BYTES = 64 << 20
_MAX_ATIF_BYTES = 2 << 30
_DOWNLOAD_TIMEOUT_SEC = 60
_SHELL = hab.Tool("bash", "", {})
#: Exceptions that count as the agent's result, by name, which is all that a trial's result stores.
#: Harbor raises all but the first when it recognises a provider's message.
_LIMITS = {
    "AgentTimeoutError": hab.Ending.TIME_LIMIT,
    "ContextWindowExceededError": hab.Ending.CONTEXT_OVERFLOW,
    "ContextLengthExceededError": hab.Ending.CONTEXT_OVERFLOW,
    "OutputTokenExceededError": hab.Ending.MAX_TOKENS,
    "OutputLengthExceededError": hab.Ending.MAX_TOKENS,
    "AgentSafetyRefusalError": hab.Ending.REFUSAL,
}
_FAULTS = {
    "RateLimit": hab.Ending.RATE_LIMIT,
    "Authentication": hab.Ending.AUTH,
    "ModelNotFound": hab.Ending.UNKNOWN_MODEL,
    "UsageLimit": hab.Ending.CREDIT,
    "UnsupportedModelParameters": hab.Ending.BAD_SETTING,
    **dict.fromkeys(("Api", "API", "Server", "Service", "Connection"), hab.Ending.PROVIDER),
}


@frozen
class AgentLog:
    """The trajectory in an agent's own ATIF log. `incomplete` says what may be missing from it."""

    trajectory: hab.Trajectory = hab.Trajectory(steps=())
    incomplete: str | None = "the agent left no readable trajectory"
    #: A failure that the log shows, whatever the agent's exit status.
    failure: hab.Failure | None = None

    @classmethod
    def read(cls, folder: Path) -> Self:
        """Read `trajectory.json` in the folder of an agent's logs, and the images that it names there."""

        def is_usable_image(name: str) -> bool:
            data = regular_file(folder, name, _MAX_IMAGE_BYTES)
            return data is not None and hab.redact(data) == data

        try:
            atif = json.loads(regular_file(folder, "trajectory.json", _MAX_ATIF_BYTES) or b"")
            read = read_third_party_atif(atif, folder, is_usable_image)
            as_text = _CALLS_AS_TEXT if _calls_came_as_text(read.trajectory) else None
            return cls(read.trajectory, read.incomplete, _FAILED_CALL if read.last_call_failed else as_text)
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
            return cls()

    def record(self, recorder: hab.Recorder) -> None:
        recorder.offer(self.trajectory.tools)
        for step in self.trajectory.steps:
            recorder.add(*([step] if isinstance(step, hab.Message) else [step.reply, *step.results]))
        if self.incomplete:
            recorder.note(incomplete=self.incomplete)


def _calls_came_as_text(trajectory: hab.Trajectory) -> bool:
    """Whether the server seems to lack a tool parser: no call was ever made, and the last reply has one as text."""
    replies = [turn.reply for turn in trajectory.turns]
    has_acted = any(turn.reply.tool_calls or turn.results for turn in trajectory.turns)
    return bool(replies) and not has_acted and holds_text_call(replies[-1], trajectory.tools or [_SHELL])


@asynccontextmanager
async def recorded_from_logs(
    agent: BaseAgent, environment: BaseEnvironment, context: AgentContext, recorder: hab.Recorder
) -> AsyncIterator[None]:
    """When the block ends, even by an exception, have Harbor convert the agent's logs to ATIF and record the steps."""
    crash = None
    try:
        yield
    except hab.Stop as stop:
        if stop.reason not in (hab.Ending.EXIT_STATUS, hab.Ending.EXCEPTION):
            raise
        crash = stop
    finally:
        try:
            if isinstance(agent, BaseInstalledAgent):
                async with asyncio.timeout(_DOWNLOAD_TIMEOUT_SEC):
                    await environment.download_dir(str(agent.environment_logs_dir), agent.logs_dir)
                _keep_regular_files(agent.logs_dir)
            agent.populate_context_post_run(context)
            log = AgentLog.read(agent.logs_dir)
        except Exception as error:
            log = AgentLog(incomplete=f"the agent's logs could not be read ({type(error).__name__})")
        log.record(recorder)
    if log.failure:
        raise hab.Fault(log.failure.kind, log.failure.message)
    if crash:
        raise crash


def _keep_regular_files(folder: Path) -> None:
    # A link could make Harbor's converter read a host file, and a pipe would hang it.
    for parent, _, names in folder.walk():
        for path in (parent / name for name in names):
            if path.is_symlink() or not path.is_file():
                path.unlink()


def ending_of(exception: str, message: str, *, behind_gateway: bool = False) -> hab.Stop | hab.Fault:
    """The ending for an exception that an agent raised while it worked.

    Harbor guesses provider faults from the agent's output. Behind the gateway the meter knows, so guesses are ignored.
    """
    if limit := _LIMITS.get(exception):
        return hab.Stop(limit)
    # The message of a failed command begins with the whole command, which may hold the whole instruction.
    output = message.partition("\nstdout: ")[2] or message
    if not behind_gateway and (kind := next((kind for part, kind in _FAULTS.items() if part in exception), None)):
        return hab.Fault(kind, f"{exception}: {output[-1500:]}")
    if failed := re.match(r"Command failed \(exit (\d+)\)", message):
        return hab.Stop.exited(int(failed[1]), output)
    return hab.Stop(hab.Ending.EXCEPTION, f"{exception}: {output[-1500:]}")
