"""Recording and delivering while `harbor run` is running. The agent and the plugin share one open run for each job."""

import asyncio
import os
import shlex
import signal
from collections.abc import Iterator, Mapping
from contextlib import AsyncExitStack, contextmanager, suppress
from pathlib import Path

from harbor.models.trial.config import TrialConfig
from harbor.utils.async_cleanup import register_async_cleanup

import hab
from hab.terminal import count, say
from hab_harbor.compat import is_harbors_command
from hab_harbor.jobs.record import JobRecord
from hab_harbor.jobs.settings import merge_variables

_open: dict[Path, tuple[JobRecord, AsyncExitStack]] = {}
_opening = asyncio.Lock()
_fatal_errors: list[hab.HabError | hab.Fault] = []
_variables: dict[str, str] = {}


def set_variables(env: Mapping[str, str]) -> None:
    """Set an agent's variables in this process. Raises `HabError` if another agent has set different values."""
    merge_variables(_variables, env)
    os.environ.update(env)


async def record_of(trial: TrialConfig) -> JobRecord:
    """The open run of the trial's job. It stays open until Harbor's command ends, however it ends."""
    job_dir = trial.trials_dir
    async with _opening:
        if job_dir not in _open:
            _cancel_on_sigterm()
            stack = AsyncExitStack()
            record = await stack.enter_async_context(JobRecord.open(job_dir, trial, is_live=True))
            _open[job_dir] = record, stack
            register_async_cleanup(lambda: close(job_dir))
            # A resumed job may have trials that ended without being recorded.
            for problem in await record.catch_up():
                say(f"hab: {problem}")
    return _open[job_dir][0]


async def close(job_dir: Path) -> None:
    """Wait for the deliveries, and say where the run is."""
    if job_dir not in _open:
        return
    record, stack = _open.pop(job_dir)
    await stack.aclose()
    deliveries, run = record.session.deliveries, record.session.folder.run
    path, statuses = shlex.quote(str(run.path)), [attempt.status for attempt in run.attempts()]
    say(f"hab: {count(len(statuses), 'attempt')} recorded in {path}, {statuses.count('scored')} of them scored.")
    for tally in deliveries.tallies():
        left = f" {tally.left} left for `hab push {path}` ({tally.error or 'interrupted'})." if tally.left else ""
        say(f"hab: {tally.sent} delivered to {tally.sink}.{left}")
    if deliveries.held_back:
        n_held = deliveries.held_back
        say(f"hab: {n_held} held back as restricted. `hab push --share-restricted {path}` sends them.")


@contextmanager
def end_job_on_error() -> Iterator[None]:
    """End the job with one message and no traceback, on bad input or a fault that would hit every trial.

    The exception makes Harbor cancel the other trials. Once they have ended, `SystemExit` replaces it.
    """
    try:
        yield
    except (hab.HabError, hab.Fault) as error:
        if not _fatal_errors:
            register_async_cleanup(_exit)
        _fatal_errors.append(error)
        raise


async def _exit() -> None:
    for job_dir in list(_open):
        await close(job_dir)
    error = _fatal_errors[0]
    _fatal_errors.clear()
    say(f"Error: {error}")
    raise SystemExit(2 if isinstance(error, hab.HabError) else 1)


def _cancel_on_sigterm() -> None:
    """Make SIGTERM cancel Harbor's command, as Ctrl-C does. A program that embeds Harbor keeps its own handler.

    Harbor's handler raises `KeyboardInterrupt` in whatever code is running. During a model call that can look like a
    broken connection, so the job keeps spending. In the event loop's code it can hang the process.
    """
    commands = (task for task in asyncio.all_tasks() if is_harbors_command(task))
    if (command := next(commands, None)) is None:
        return
    terminated = asyncio.Event()

    def terminate() -> None:
        if not terminated.is_set():  # A wrapper such as `timeout` sends it twice.
            terminated.set()
            command.cancel()

    async def leave() -> None:
        if terminated.is_set():
            raise KeyboardInterrupt

    with suppress(RuntimeError):  # Only the main thread gets signals.
        command.get_loop().add_signal_handler(signal.SIGTERM, terminate)
        register_async_cleanup(leave)
