"""`hab.run` and `hab.resume`: runs the engine in its own thread, so that the caller may be in an event loop."""

import asyncio
import concurrent.futures
import threading
from contextlib import suppress
from pathlib import Path

import hab
from hab.cli import load_env_file
from hab.terminal import warn
from hab_engine import runs
from hab_engine.session import Session
from hab_engine.watcher import Watcher


class _Interruptible(Watcher):
    """Lets another thread stop the run, whether or not its attempts have begun."""

    def __init__(self) -> None:
        self._opened: concurrent.futures.Future[tuple[asyncio.AbstractEventLoop, Session]] = concurrent.futures.Future()

    def opened(self, session: Session) -> None:
        self._opened.set_result((asyncio.get_running_loop(), session))

    def interrupt(self) -> None:
        def stop(opened: concurrent.futures.Future[tuple[asyncio.AbstractEventLoop, Session]]) -> None:
            loop, session = opened.result()
            with suppress(RuntimeError):  # The run has just ended.
                loop.call_soon_threadsafe(session.interrupt)

        self._opened.add_done_callback(stop)


def run(options: hab.RunOptions, resumed: Path | None) -> hab.Run:
    load_env_file(options.env_file)
    watcher, result = _Interruptible(), concurrent.futures.Future[Session | None]()

    def work() -> None:
        try:
            result.set_result(runs.resume(resumed, options, watcher) if resumed else runs.start(options, watcher))
        except BaseException as error:
            result.set_exception(error)

    threading.Thread(target=work, name="hab-run", daemon=True).start()
    try:
        session = result.result()
    except KeyboardInterrupt:
        watcher.interrupt()
        result.exception()  # Wait until finished work is recorded. A second interrupt exits at once.
        raise
    except (hab.Fault, OSError) as error:
        raise hab.HabError(str(error)) from error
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
