"""The time that an agent loses inside this process, where all attempts share one event loop and one interpreter lock.

Each turn of the main loop is timed. A slow turn is one in which the loop had other work, or waited for the lock or for
a core. An agent loses such turns only while it waits on `hab`, which is in two ways:

- A call passes through the loop a limited number of times, so each call is refunded that many of the slowest turns.
  However long the model or the command itself takes, that stays the agent's.
- The harness's threads wait for the lock or for a core, which Linux counts for each thread.
"""

import asyncio
import heapq
import math
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

#: A gap this long means that the process was not running.
ASLEEP_AFTER_SEC = 5.0
#: The most loop turns from the start of a sandbox call, or a model call, to the agent's next call.
_CALL_TURNS, MODEL_CALL_TURNS = 12, 32
#: A call costs this much on any machine, so an agent that makes calls for ever reaches its limit under any load.
_LEAST_CALL_SEC = 0.004
_SLOW_TURN_SEC = 0.0005
#: After a quick turn the loop is left alone for a while. Timers are good to a millisecond.
_REST_SEC, _TIMER_SLACK_SEC = 0.01, 0.001
_SETTLE_EVERY_SEC = 0.25
#: How long CPython lets a thread wait for the lock before it asks the holder to give way.
_SWITCH_SEC = 0.005


class HostLoad:
    """One agent's time. `starved_sec` is what it has lost, and `least_sec` is a lower bound on what it has used."""

    def __init__(self) -> None:
        self.starved_sec = self.least_sec = 0.0
        self.timer: LoopTimer | None = None
        self._threads: dict[int, tuple[float, ...]] = {}
        self._turns_owed = 0
        self._slowest: list[float] = []
        self._settled_at = time.monotonic()
        #: Since `_settled_at`: the time in all slow turns, and in those that calls waited through.
        self._slow_sec = self._in_calls_sec = 0.0

    def add_thread(self) -> None:
        """Count the calling thread as the agent's."""
        with suppress(OSError):
            self._threads[threading.get_native_id()] = _schedstat(threading.get_native_id())

    def call_begins(self, turns: int = _CALL_TURNS) -> None:
        self.least_sec += _LEAST_CALL_SEC
        self._turns_owed, self._slowest = max(turns, self._turns_owed - len(self._slowest)), []

    def slow_turn(self, seconds: float) -> None:
        self._slow_sec += seconds
        if len(self._slowest) < self._turns_owed:
            heapq.heappush(self._slowest, seconds)
            self._in_calls_sec += seconds
        else:
            self._in_calls_sec += seconds - heapq.heappushpop(self._slowest, seconds)

    def unsettled_sec(self) -> float:
        """An upper bound on the time lost beyond `starved_sec`."""
        return self._slow_sec + (self.timer.overdue() if self.timer else 0.0)

    def settle(self) -> None:
        ran, queued, woke = zip((0.0, 0.0, 0.0), *map(self._since_last, list(self._threads)), strict=True)
        now = time.monotonic()
        # A thread that is asleep does not wake. One that waits for the lock does, each time its wait runs out.
        waited = self._in_calls_sec + max(queued) + max(woke) * _SWITCH_SEC
        # Turns that its own threads made slow do not count. Some slow turns are missed while the timer rests.
        taken = min(2 * (self._slow_sec - sum(ran)), max(now - self._settled_at, self._slow_sec) - sum(ran))
        # Code that needs no lock, such as NumPy's, can wait for a core while the loop runs freely.
        self.starved_sec += max(min(waited, taken), max(queued) + max(ran) - sum(ran), 0.0)
        self.least_sec += max(ran)
        self._settled_at, self._slow_sec, self._in_calls_sec = now, 0.0, 0.0

    def _since_last(self, thread: int) -> tuple[float, ...]:
        before = self._threads.pop(thread)
        try:
            now = self._threads[thread] = _schedstat(thread)
        except OSError:  # It has just ended, so it was awake.
            return 0.0, 0.0, math.inf
        return tuple(new - old for new, old in zip(now, before, strict=True))


class LoopTimer:
    """Times the turns of the running loop, while any agent is running."""

    def __init__(self) -> None:
        self._loads: set[HostLoad] = set()
        self._next: asyncio.Handle | None = None
        self._due = self._settled_at = 0.0

    @contextmanager
    def following(self, load: HostLoad) -> Iterator[None]:
        if not self._loads:
            self._schedule(is_busy=True)
        self._loads.add(load)
        load.timer = self
        try:
            yield
        finally:
            self._loads.discard(load)
            if self._next and not self._loads:
                self._next.cancel()

    def overdue(self) -> float:
        return max(time.monotonic() - self._due, 0.0)

    def _tick(self) -> None:
        seconds = self.overdue()
        if _SLOW_TURN_SEC <= seconds < ASLEEP_AFTER_SEC:  # The clock has left out a longer gap already.
            for load in self._loads:
                load.slow_turn(seconds)
        self._schedule(is_busy=seconds >= _SLOW_TURN_SEC)
        if time.monotonic() - self._settled_at >= _SETTLE_EVERY_SEC:
            for load in self._loads:
                load.settle()
            self._settled_at = time.monotonic()

    def _schedule(self, *, is_busy: bool) -> None:
        loop = asyncio.get_running_loop()
        self._next = loop.call_soon(self._tick) if is_busy else loop.call_later(_REST_SEC, self._tick)
        self._due = time.monotonic() + (0.0 if is_busy else _REST_SEC + _TIMER_SLACK_SEC)


def _schedstat(thread: int) -> tuple[float, ...]:
    """A thread's seconds on a core and waiting for one, and how many times it has been scheduled."""
    # Each system call gives up the lock, and `open` would make several more.
    descriptor = os.open(f"/proc/self/task/{thread}/schedstat", os.O_RDONLY)
    try:
        ran, queued, woke = map(int, os.read(descriptor, 128).split())
        return ran / 1e9, queued / 1e9, woke
    finally:
        os.close(descriptor)
