"""The agent's clock: elapsed time, less the time lost to a provider, to other work or to a sleeping machine."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from hab_engine.agent.host_load import ASLEEP_AFTER_SEC, HostLoad

#: The clock is read at least this often.
TICK_SEC = 1.0
#: A sandbox may report lost time this late.
_LAG_SEC = 2.0
#: An agent is starving if it has lost this share of the last few seconds.
_STARVING_SHARE = 0.25


class AgentClock:
    """`excused` is the time refunded for waiting on a provider, and `starved` for waiting on other work."""

    def __init__(self, starved_sec: Callable[[], float] = float, worked_sec: Callable[[], float] = float) -> None:
        """The arguments give the time that the sandbox has lost to other work, and the time that it has computed."""
        self.host = HostLoad()
        self._starved_sec, self._worked_sec = starved_sec, worked_sec
        self._read_at, self._read_starved, self._read_worked = time.monotonic(), starved_sec(), worked_sec()
        self._window = self._read_at, 0.0
        self._used = self._least = 0.0
        self._pauses = 0
        self._is_stopped = False
        self.excused = self.starved = 0.0
        self.is_starving = False

    def used(self) -> float:
        if self._is_stopped:
            return self._used
        now, starved = time.monotonic(), self._starved_sec() + self.host.starved_sec
        worked = self._worked_sec() + self.host.least_sec
        gap, lost, done = now - self._read_at, starved - self._read_starved, worked - self._read_worked
        self._read_at, self._read_starved, self._read_worked = now, starved, worked
        if gap < ASLEEP_AFTER_SEC and self._pauses:
            self.excused += gap
        elif gap < ASLEEP_AFTER_SEC:
            # The sandbox and the host may both report the same lost second, and a slow turn costs nothing while the
            # model works. So the refund never takes the clock below the work that was really done.
            self._least += max(done, 0.0)
            lost = max(min(max(lost, 0.0), self._used + gap - self._least), -self.starved)
            self._used += gap - lost
            self.starved += lost
            self._least = min(self._least, self._used)  # Overlapping work counts once.
        if (span := now - self._window[0]) >= _LAG_SEC:
            self.is_starving = self.starved - self._window[1] > span * _STARVING_SHARE
            self._window = now, self.starved
        return self._used

    def left(self, limit: float) -> float:
        """The time to the limit. An agent that has been starved may have lost more than has yet been counted."""
        return limit - self.used() + min(self._starved_sec(), _LAG_SEC) + self.host.unsettled_sec()

    @contextmanager
    def paused(self) -> Iterator[None]:
        self.used()
        self._pauses += 1
        try:
            yield
        finally:
            self.used()
            self._pauses -= 1

    def stop(self) -> None:
        """The agent has ended. Stopping its calls and taking its answer is not its time."""
        self.host.settle()
        self.used()
        self._is_stopped = True

    def charge(self, seconds: float) -> None:
        self._used += seconds

    def rewind(self, reading: float) -> None:
        """Refund the time since `used` returned `reading`."""
        given_back = max(self.used() - reading, 0.0)
        self._used -= given_back
        self._least = min(self._least, self._used)
        self.excused += given_back
