"""The code that uses Harbor's internals. Check it whenever Harbor is upgraded.

The subclasses in containers.py and gke.py override private methods too.
"""

import asyncio
import inspect
import logging
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, cast

from harbor.environments.base import BaseEnvironment, ExecResult
from harbor.trial.trial import Trial
from harbor.utils.async_cleanup import with_async_cleanup
from harbor.utils.logger import logger as harbor_logger

import hab

# Created here, or `logging` would put a placeholder in its place that keeps every child logger alive.
_TRIAL_LOGS = harbor_logger.getChild(Trial.__module__)
#: True in a Harbor agent's asyncio tasks, and false in the relay's, which use the same environment.
_in_stock_agent = ContextVar("in_stock_agent", default=False)
_LOOP_LOCALS: weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, dict[str, Any]] = weakref.WeakKeyDictionary()


def enclosing_trial() -> Trial:
    """The trial that is constructing the calling agent. Harbor does not tell an agent how its trial ends."""
    frame = inspect.currentframe()
    while frame and not isinstance(frame.f_locals.get("self"), Trial):
        frame = frame.f_back
    if frame is None:
        raise RuntimeError("Only a Harbor trial can create hab_harbor:Agent.")
    return cast(Trial, frame.f_locals["self"])


def take_time_limit(trial: Trial) -> float | None:
    """Stop Harbor from timing the agent, and return the limit that Harbor would have enforced."""
    limit, trial._agent_timeout_sec = trial.agent_timeout_sec, None
    return limit


def is_harbors_command(task: asyncio.Task[object]) -> bool:
    """Whether this is the main task of `harbor run` or another of Harbor's commands."""
    return getattr(task.get_coro(), "cr_code", None) is with_async_cleanup.__code__


def is_stopping_a_sandbox(task: asyncio.Task[object]) -> bool:
    """Harbor stops a sandbox in a separate task, and does not wait for that task if the trial is cancelled."""
    return getattr(task.get_coro(), "__name__", None) == BaseEnvironment.stop.__name__


def forget_loggers(trial_name: str) -> None:
    """Harbor creates loggers for each trial, which `logging` would never free."""
    prefix, loggers = f"{_TRIAL_LOGS.name}.{trial_name}", logging.Logger.manager.loggerDict
    for name in [name for name in list(loggers) if name.startswith(prefix)]:
        del loggers[name]


async def quick_exec(environment: BaseEnvironment, command: str, timeout_sec: int) -> ExecResult:
    """Run a command that leaves no process behind and needs no particular user or variable.

    On Daytona this takes one request. Harbor's `exec` takes four or more, lasts a second and leaves a shell running.
    """
    if environment.type() != "daytona" or environment._uses_compose:
        return await environment.exec(command, cwd="/", timeout_sec=timeout_sec)
    done = await cast(Any, environment)._sandbox.process.exec(command, cwd="/", timeout=timeout_sec)
    return ExecResult(stdout=done.result, return_code=done.exit_code)


def is_container(environment: BaseEnvironment) -> bool:
    return environment.type() in ("docker", "podman")


async def container_exec(environment: BaseEnvironment, command: str) -> list[str]:
    """The arguments that run `command` in a container as Harbor's `exec` would, but with standard input open."""
    docker = cast(Any, environment)
    options = [f"--env={name}={value}" for name, value in (environment._merge_env(None) or {}).items()]
    settings = {"workdir": environment.task_env_config.workdir, "user": environment._resolve_user(None)}
    options += [f"--{name}={value}" for name, value in settings.items() if value is not None]
    container = await docker._platform._resolve_service_container("main")
    return [*docker._engine_cmd("exec", "--interactive", *options, container, "bash", "-c", command)]


@contextmanager
def journaling(
    environment: BaseEnvironment, recorder: hab.Recorder, on_command: Callable[[], None] = lambda: None
) -> Iterator[None]:
    """Journal the commands that one of Harbor's agents runs. Their variables are left out, since they hold tokens."""
    plain, token = environment.exec, _in_stock_agent.set(True)

    async def logged(command: str, *arguments: Any, **options: Any) -> ExecResult:
        if _in_stock_agent.get():
            on_command()
            recorder.journal.write("command", {"at": round(time.time(), 3), "text": command})
        return await plain(command, *arguments, **options)

    vars(environment)["exec"] = logged
    try:
        yield
    finally:
        del vars(environment)["exec"]
        _in_stock_agent.reset(token)


def loop_local[T](name: str, make: Callable[[], T]) -> T:
    """The running event loop's value for `name`, created on first use."""
    values = _LOOP_LOCALS.setdefault(asyncio.get_running_loop(), {})
    if name not in values:
        values[name] = make()
    return cast(T, values[name])


def separate_loops(sandbox: str) -> None:
    """Give each event loop, and so each run, its own copy of the locks and clients that Harbor shares per process."""
    if sandbox.startswith(("docker", "podman")):
        from harbor.environments.docker.docker import DockerEnvironment

        cast(Any, DockerEnvironment)._image_build_locks = property(lambda _: loop_local("build locks", dict))
    elif sandbox == "daytona":
        from harbor.environments.daytona.environment import DaytonaClientManager

        async def get_instance() -> DaytonaClientManager:
            return loop_local("daytona", DaytonaClientManager)

        cast(Any, DaytonaClientManager).get_instance = get_instance


async def release_loop() -> None:
    """Close and drop the running event loop's `loop_local` values."""
    if daytona := _LOOP_LOCALS.pop(asyncio.get_running_loop(), {}).get("daytona"):
        await daytona._cleanup()
