"""Running the engine on a separate thread, so that episodes do not depend on the caller's threads and event loops."""

import asyncio
import atexit
import os
import threading
from collections import Counter
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress

import hab
from hab_engine import runs
from hab_engine.session import Session
from hab_engine.watcher import Watcher
from hab_env.episode_attempt import EpisodeAttempt


class EngineThread:
    """Holds a new run open until `stop`, or until the interpreter exits."""

    def __init__(self, options: hab.RunOptions) -> None:
        self._pid = os.getpid()
        self._opened: Future[tuple[asyncio.AbstractEventLoop, Session]] = Future()
        self._stopped: Future[None] = Future()
        self._ended: Future[None] = Future()
        # Reentrant, since garbage collection may call `stop` at any moment.
        self._lock = threading.RLock()
        self._repeats: Counter[str] = Counter()
        self._attempts: dict[Future[None], EpisodeAttempt] = {}
        threading.Thread(target=self._run, args=(options,), name="hab-environment", daemon=True).start()
        try:
            self._loop, self.session = self._opened.result()
        except BaseException:
            self.stop()
            raise
        atexit.register(self._close_at_exit)
        self._ended.add_done_callback(lambda _: atexit.unregister(self._close_at_exit))

    @property
    def is_inherited(self) -> bool:
        """Whether this is a forked child's copy. The thread, and all that it has open, stayed with the parent."""
        return os.getpid() != self._pid

    def refuse_if_forked(self) -> None:
        if self.is_inherited:
            raise hab.HabError("A forked process cannot use its parent's environment.", "Open one in each process.")

    def begin(self, task_id: str, *, graded: bool) -> EpisodeAttempt:
        """Start an attempt at the task."""
        self.refuse_if_forked()
        if fault := self.session.halted_by:
            raise hab.Fault(fault.kind, fault.message, fatal=True)
        with self._lock:
            slot = self.session.plan.agents[0].slot(task_id, self._repeats[task_id])
            attempt = EpisodeAttempt(self.session, slot, graded=graded)
            self._attempts[running := self.submit(attempt.run)] = attempt
            self._repeats[task_id] += 1
        running.add_done_callback(self._attempts.pop)
        return attempt

    def submit[T](self, work: Callable[[], Awaitable[T]]) -> Future[T]:
        """Do the work on the engine's loop. Work begins in the order in which it was submitted."""

        async def awaited() -> T:
            return await work()

        self.refuse_if_forked()
        with self._lock:
            if self._stopped.done():
                raise hab.HabError("The environment is closed.", "Use its episodes inside its `with` block.")
            return asyncio.run_coroutine_threadsafe(awaited(), self._loop)

    def abandon(self, attempt: EpisodeAttempt) -> None:
        """This does not wait, so garbage collection may call it on any thread."""
        if self.is_inherited:
            return
        with suppress(RuntimeError):  # The loop has closed, and every attempt with it.
            self._loop.call_soon_threadsafe(attempt.abandon)

    def stop(self) -> None:
        """Ask the engine to stop, without waiting."""
        if self.is_inherited:
            return
        with self._lock:
            if not self._stopped.done():
                self._stopped.set_result(None)

    def close(self) -> None:
        self.stop()
        if not self.is_inherited:
            self._ended.result()

    def _close_at_exit(self) -> None:
        with suppress(RuntimeError):  # The last act of `asyncio.run` is to start a thread, which may be too late.
            self.close()

    def _run(self, options: hab.RunOptions) -> None:
        try:
            runs.start(options, Watcher(), self._serve)
        except BaseException as error:
            (self._ended if self._opened.done() else self._opened).set_exception(error)
        else:
            self._ended.set_result(None)

    async def _serve(self, session: Session) -> None:
        loop = asyncio.get_running_loop()
        loop.set_default_executor(_ExitProofExecutor())
        # With no planned attempts, reports do not call the run unfinished and `hab resume` starts nothing.
        session.folder.update(attempts=0)
        self._opened.set_result((loop, session))
        await asyncio.wrap_future(self._stopped)
        attempts = self._attempts.copy()
        for attempt in attempts.values():
            attempt.abandon()
        await asyncio.gather(*map(asyncio.wrap_future, attempts))


class _ExitProofExecutor(ThreadPoolExecutor):
    """An exiting interpreter refuses work for threads, yet sandboxes must still be stopped and attempts recorded."""

    def submit[**P, T](self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        with suppress(RuntimeError):
            return super().submit(fn, *args, **kwargs)
        done: Future[T] = Future()
        try:
            done.set_result(fn(*args, **kwargs))
        except Exception as error:
            done.set_exception(error)
        return done
