"""A harness runs on a thread of its own, so one that blocks or will not stop holds up no other attempt."""

import asyncio
import contextvars
import ctypes
import inspect
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, cast

from hab_engine.agent.host_load import HostLoad

_NAME = "hab-harness"


def any_still_running() -> bool:
    return any(thread.name == _NAME for thread in threading.enumerate())


class HarnessThread:
    """`ended` gets the exception that the harness raised, or None."""

    def __init__(self, on_call_done: Callable[[BaseException | None], None], load: HostLoad) -> None:
        self._load = load
        self._main = asyncio.get_running_loop()
        self._on_call_done = on_call_done
        self._task: asyncio.Task[None] | None = None
        self._thread: threading.Thread | None = None
        self._is_stopped = False
        self.calls: set[asyncio.Task[Any]] = set()
        self.ended: asyncio.Future[BaseException | None] = self._main.create_future()

    def start(self, work: Callable[[], Awaitable[None]]) -> None:
        async def main() -> None:
            self._task = asyncio.current_task()
            error = None
            try:
                if not self._is_stopped:
                    await work()
            except BaseException as raised:
                error = raised
            with suppress(RuntimeError):  # The run ended without us.
                self._main.call_soon_threadsafe(self.ended.set_result, error)

        def run() -> None:
            self._load.add_thread()
            asyncio.set_event_loop(loop)
            # Closing the executor starts a thread, which an interpreter that is exiting refuses.
            with suppress(RuntimeError), asyncio.Runner(loop_factory=lambda: loop) as runner:
                runner.run(main())

        # A loop needs file descriptors. It is made here so that running out of them raises in the caller.
        loop = asyncio.new_event_loop()
        loop.set_default_executor(ThreadPoolExecutor(initializer=self._load.add_thread))
        self._thread = threading.Thread(target=contextvars.copy_context().run, args=(run,), name=_NAME, daemon=True)
        self._thread.start()

    def proxy[T](self, target: T) -> T:
        """Wrap `target` for use on the harness's thread. Its coroutines still run on the main loop."""
        return cast(T, _Proxy(target, self._forward))

    async def stop(self, grace_sec: float) -> None:
        """Cancel the harness and its calls."""
        self._is_stopped = True
        if self._task and not self.ended.done():
            with suppress(RuntimeError):  # Its loop has just closed.
                self._task.get_loop().call_soon_threadsafe(self._task.cancel)
        for call in self.calls:
            call.cancel()
        await asyncio.wait([self.ended, *self.calls], timeout=grace_sec)
        if not self.ended.done() and self._thread and self._thread.is_alive():
            # A busy loop that never awaits would compete for the GIL with every later attempt.
            thread = ctypes.c_ulong(self._thread.ident or 0)
            ctypes.pythonapi.PyThreadState_SetAsyncExc(thread, ctypes.py_object(SystemExit))

    async def _forward(self, call: Callable[[], Awaitable[Any]]) -> Any:
        async def tracked() -> Any:
            task = asyncio.current_task()
            if self._is_stopped or task is None:
                raise asyncio.CancelledError
            self.calls.add(task)
            self._load.call_begins()
            error = None
            try:
                return await call()
            except BaseException as raised:
                error = raised
                raise
            finally:
                self.calls.discard(task)
                self._on_call_done(error)

        if self._is_stopped:
            # Wait first, since a harness that ignores cancellation may retry forever.
            await asyncio.sleep(0.1)
            raise asyncio.CancelledError
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(tracked(), self._main))


class _Proxy:
    """An object whose coroutine methods go through `forward`."""

    def __init__(self, target: object, forward: Callable[[Callable[[], Awaitable[Any]]], Awaitable[Any]]) -> None:
        self._target = target
        self._forward = forward

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._target, name)
        if not inspect.iscoroutinefunction(member):
            return member

        async def forwarded(*arguments: Any, **keywords: Any) -> Any:
            return await self._forward(lambda: member(*arguments, **keywords))

        return forwarded
