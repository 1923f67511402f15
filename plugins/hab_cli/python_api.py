"""`hab.run` and `hab.resume`: runs the engine in its own thread, so that the caller may be in an event loop."""

import asyncio
import concurrent.futures
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import attrs

import hab
from hab.cli import load_env_file
from hab.optimizing import SearchOptions
from hab.terminal import warn
from hab_engine import runs
from hab_engine.run_folder import read_plan
from hab_engine.session import Session
from hab_engine.watcher import Watcher


class _Interruptible(Watcher):
    """Lets another thread stop the work, whether or not its attempts have begun."""

    def __init__(self) -> None:
        self._is_interrupted = False
        self._stop: Callable[[], object] = lambda: None

    def opened(self, session: Session) -> None:
        loop = asyncio.get_running_loop()
        self._stop = lambda: loop.call_soon_threadsafe(session.interrupt)
        if self._is_interrupted:
            session.interrupt()

    def interrupt(self) -> None:
        self._is_interrupted = True
        with suppress(RuntimeError):  # The run has just ended.
            self._stop()


def run(options: hab.RunOptions, resumed: Path | None) -> hab.Run:
    def work(watcher: Watcher) -> Session | None:
        return runs.resume(resumed, options, watcher) if resumed else runs.start(options, watcher)

    if resumed and read_plan(resumed).search:
        hab.registry().optimize(attrs.evolve(options, out=resumed), SearchOptions())
        return hab.Run(resumed)
    load_env_file(options.env_file)
    return ended_run(in_thread(work), options)


def in_thread[T](work: Callable[[Watcher], T]) -> T:
    """The result of work that makes attempts. Ctrl-C stops them through the watcher."""
    watcher, result = _Interruptible(), concurrent.futures.Future[T]()

    def settle() -> None:
        try:
            result.set_result(work(watcher))
        except BaseException as error:
            result.set_exception(error)

    threading.Thread(target=settle, name="hab-run", daemon=True).start()
    try:
        return result.result()
    except KeyboardInterrupt:
        watcher.interrupt()
        result.exception()  # Wait until finished work is recorded. A second interrupt exits at once.
        raise
    except (hab.Fault, OSError) as error:
        raise hab.HabError(str(error)) from error


def ended_run(session: Session | None, options: hab.RunOptions) -> hab.Run:
    """The run, with a warning of what it lacks. A dry run has no session."""
    if session is None:
        return hab.Run(options.out or Path("runs"))
    if (wanted := session.progress.still_wanted()) > 0:
        why = session.stopped_by or "They ended in errors."
        warn(
            f"{wanted} of the run's attempts are not scored. {why} hab.resume({str(session.folder.path)!r}) continues."
        )
    if n := len(session.progress.closed):
        warn(f"{n} of the run's attempts have no verdict. The model had already replied, so they are not retried.")
    return session.folder.run
