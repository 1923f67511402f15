"""Sending finished attempts to sinks in the background, and recording what each sink has acknowledged."""

import os
import queue
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from typing import Self

from attrs import define, field

import hab
from hab.endings import Handling
from hab.files import lock_folder
from hab.privacy import is_withheld
from hab.terminal import warn

#: After this many failures in a row, or one hang, the end of a run stops waiting for a sink.
_GIVE_UP_AFTER = 3
_HURRIED_SEC = 2.0
_CHECK_SEC = 45.0
_FIRST_NOTICE_SEC = 5.0


def is_deliverable(attempt: hab.Attempt, *, share_restricted: bool = False) -> bool:
    """An attempt that waits for its judge is held back, since its regrading carries the same trajectory."""
    awaits_judge = attempt.error is not None and attempt.error.handling is Handling.REGRADED
    return attempt.trajectory is not None and not awaits_judge and not is_withheld(attempt.metadata, share_restricted)


@define
class Deliveries:
    """One sink's counts. `error` is the latest reason why an attempt is `left`."""

    sink: str
    sent: int = 0
    left: int = 0
    error: str = ""


@define
class _Route:
    """One sink, and the attempts that wait for it."""

    sink: hab.Sink
    destination: str
    acknowledged: set[str]
    tally: Deliveries
    waiting: queue.SimpleQueue[hab.Attempt | None] = field(factory=queue.SimpleQueue)


def check_sinks() -> None:
    """Raise `HabError` if a sink says that delivery is bound to fail. A check that crashes or hangs only warns."""
    for sink, _ in _active_sinks():
        error = _call_with_timeout(sink.check, min(_time_limit(), _CHECK_SEC))
        if isinstance(error, hab.HabError):
            raise error
        if error:
            warn(f"The sink {sink.name} could not be checked: {error}")


def deliver_missing(run: hab.Run, attempts: Iterable[hab.Attempt], *, share_restricted: bool) -> list[Deliveries]:
    """Send each sink those of the run's attempts that it has not acknowledged."""
    with DeliveryQueue(run, share_restricted=share_restricted) as deliveries:
        for attempt in attempts:
            deliveries.send(attempt)
        deliveries.wait()
    return deliveries.tallies()


class DeliveryQueue:
    """One thread per sink, so that no attempt waits for a delivery."""

    def __init__(self, run: hab.Run, *, share_restricted: bool) -> None:
        self._run = run
        self._share_restricted = share_restricted
        self._routes: list[_Route] = []
        self._threads: list[threading.Thread] = []
        self._stack = ExitStack()
        self._counting = threading.Lock()
        self._limit = _time_limit()
        self._is_awaited = False
        self._deadline = float("inf")
        self.held_back = 0

    def __enter__(self) -> Self:
        if sinks := _active_sinks():
            (self._run.path / "delivered").mkdir(exist_ok=True)
            self._stack.enter_context(lock_folder(self._run.path / "delivered", "Another hab is delivering this run."))
        for sink, destination in sinks:
            route = _Route(sink, destination, self._run.delivered(destination), Deliveries(sink.name))
            self._routes.append(route)
            self._threads.append(threading.Thread(target=self._work, args=(route,), daemon=True))
            self._threads[-1].start()
        return self

    def __exit__(self, *_: object) -> None:
        self._deadline = 0.0
        self._stack.close()

    def send(self, attempt: hab.Attempt) -> None:
        if not is_deliverable(attempt, share_restricted=self._share_restricted):
            self.held_back += bool(self._routes) and is_deliverable(attempt, share_restricted=True)
            return
        for route in self._routes:
            if attempt.attempt_id not in route.acknowledged:
                with self._counting:
                    route.tally.left += 1
                route.waiting.put(attempt)

    def wait(self) -> None:
        """Block until all that was queued has been sent or given up."""
        self._is_awaited = True
        for route in self._routes:
            route.waiting.put(None)
        for route, thread in zip(self._routes, self._threads, strict=True):
            notice_at = time.monotonic() + _FIRST_NOTICE_SEC
            while thread.is_alive() and time.monotonic() < self._deadline:
                if time.monotonic() > notice_at:
                    notice_at += _FIRST_NOTICE_SEC * 6
                    warn(f"Delivering to {route.sink.name}: {route.tally.left} left. After Ctrl-C, `hab push` goes on.")
                thread.join(0.2)

    def hurry(self) -> None:
        self._deadline = min(self._deadline, time.monotonic() + _HURRIED_SEC)

    def tallies(self) -> list[Deliveries]:
        return [route.tally for route in self._routes]

    def _work(self, route: _Route) -> None:
        failures_in_a_row = 0
        while (attempt := route.waiting.get()) and time.monotonic() < self._deadline:
            if self._is_awaited and failures_in_a_row >= _GIVE_UP_AFTER:
                return
            error = self._deliver(route, attempt)
            if isinstance(error, hab.Fault) and error.kind == hab.Ending.DAMAGED:
                warn(f"Warning: attempt {attempt.attempt_id} was not sent to {route.sink.name}: {error}")
                route.tally.error = route.tally.error or "a damaged record"
            elif error:
                if not route.tally.error:
                    warn(f"{route.sink.name} did not take an attempt, which is kept for `hab push`: {error}")
                route.tally.error = str(error) or repr(error)
                failures_in_a_row += _GIVE_UP_AFTER if isinstance(error, _Hang) else 1
            else:
                failures_in_a_row = 0

    def _deliver(self, route: _Route, attempt: hab.Attempt) -> BaseException | None:
        def deliver() -> None:
            route.sink.deliver(self._run, attempt)
            with self._counting:
                self._run.mark_delivered(route.destination, attempt)
                route.tally.sent += 1
                route.tally.left -= 1

        return _call_with_timeout(deliver, self._limit)


def _active_sinks() -> list[tuple[hab.Sink, str]]:
    active = []
    for sink in hab.registry().sinks():
        try:
            if destination := sink.destination():
                active.append((sink, destination))
        except hab.HabError:
            raise
        except Exception as error:
            warn(f"The sink {sink.name} is off, because it failed: {error!r}")
    return active


class _Hang(Exception):
    """A sink's method did not return in time."""


def _time_limit() -> float:
    setting = os.environ.get("HAB_SINK_TIMEOUT") or "120"
    with suppress(ValueError):
        if 0 < float(setting) <= 86_400:
            return float(setting)
    raise hab.HabError(f"HAB_SINK_TIMEOUT is {setting!r}.", "Set it to a number of seconds, up to a day.")


def _call_with_timeout(work: Callable[[], None], limit: float) -> BaseException | None:
    """Run a sink's method, and return what it raised. A method that hangs is abandoned on its thread."""
    ended: queue.SimpleQueue[BaseException | None] = queue.SimpleQueue()

    def guarded() -> None:
        try:
            work()
        except BaseException as error:
            ended.put(error)
        else:
            ended.put(None)

    threading.Thread(target=guarded, daemon=True).start()
    try:
        return ended.get(timeout=limit)
    except queue.Empty:
        return _Hang(f"no answer in {limit:g} s")
