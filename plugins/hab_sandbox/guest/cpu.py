"""Sharing a machine's cores: the time that other work takes from a sandbox, and keeping a sandbox to its share."""

from __future__ import annotations

import math
import os
import time
from contextlib import suppress

from .processes import Process, read

_TICKS_PER_SEC = os.sysconf("SC_CLK_TCK")
#: The columns of /proc/stat that count work: user, nice, system, irq, softirq, and what a hypervisor stole.
_BUSY_COLUMNS = (1, 2, 3, 6, 7, 8)
_QUOTA_FILES = (("cpu.max",), ("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"))
#: Sampling errors go both ways. Up to this much is carried to the next sample, so that they cancel.
_CARRIED_SEC = 0.3
#: Each step of niceness divides a thread's share of a busy core by this.
_NICE_STEP, _NICEST = 1.25, 19


class StarvationMeter:
    """Counts the seconds by which the sandbox's work has fallen behind what it would have done on an idle machine.

    On an idle machine each runnable thread has a core, up to the number of cores. The shortfall counts only up
    to the CPU time that other work used meanwhile, so a sandbox that overloads itself gains nothing. States are
    sampled because the kernel's own count of a thread's waiting is lost when the thread exits.
    """

    def __init__(self) -> None:
        self.seconds = 0.0
        #: How long its commands' CPU work so far would have taken on an idle machine.
        self.worked = self._commands_total = 0.0
        self._quota = _quota()
        self._sampled_at = time.monotonic()
        self._own_total = self._used = 0.0
        self._others_total = _busy_sec(os.sched_getaffinity(0))
        self._behind = self._taken = 0.0

    def sample(self, processes: list[Process]) -> None:
        now, cores = time.monotonic(), os.sched_getaffinity(0)
        elapsed, self._sampled_at = now - self._sampled_at, now
        commands_total = sum(os.times()[2:4]) + sum(process.cpu_ticks for process in processes) / _TICKS_PER_SEC
        total = sum(os.times()[:2]) + commands_total
        used, self._own_total = max(total - self._own_total, 0.0), total
        self._used += used
        ready = sum(len(process.ready_threads) for process in processes)
        wanted = min(max(ready, 1), len(cores), self._quota)
        self.worked += min(max(commands_total - self._commands_total, 0.0) / wanted, elapsed)
        self._commands_total = max(commands_total, self._commands_total)
        if ready:
            self._behind += elapsed - used / wanted
            others_total = _busy_sec(cores) - self._used
            # Where the machine's load is hidden, the whole shortfall counts.
            self._taken += elapsed if math.isnan(others_total) else (others_total - self._others_total) / wanted
            self._others_total = others_total
        elif processes:
            self._behind -= used
        lost = max(min(self._behind, self._taken, elapsed), 0.0)
        self.seconds += lost
        self._behind, self._taken = _carried(self._behind - lost), _carried(self._taken - lost)


def keep_to_share(processes: list[Process], cpus: float) -> None:
    """Lower the priority of a sandbox's busy threads until together they weigh as much as `cpus` ordinary ones.

    That costs them nothing on an idle machine. Linux shares cores among threads, or with autogroups first among
    sessions, so both are lowered.
    """
    share = max(min(cpus, len(os.sched_getaffinity(0))), 1)
    busy = [process for process in processes if process.ready_threads]
    threads = [thread for process in busy for thread in process.ready_threads]
    if steps := _nice_steps(len(threads), share):
        niceness = min(os.nice(0) + steps, _NICEST)
        for thread in threads:
            with suppress(OSError):  # It has ended, or is nicer already.
                os.setpriority(os.PRIO_PROCESS, thread, niceness)
    sessions = {process.session: f"/proc/{process.pid}/autogroup" for process in busy}
    if steps := _nice_steps(len(sessions), share):
        for path in sessions.values():
            with suppress(OSError, IndexError):
                if int(read(path).split()[-1]) < steps:
                    with open(path, "w") as file:
                        file.write(str(steps))
                    return  # The kernel allows an ordinary user one such change in a tenth of a second.


def _nice_steps(competitors: int, share: float) -> int:
    return min(round(math.log(competitors / share, _NICE_STEP)), _NICEST) if competitors > share else 0


def _carried(seconds: float) -> float:
    return max(min(seconds, _CARRIED_SEC), -_CARRIED_SEC)


def _busy_sec(cores: set[int]) -> float:
    """The total busy time of these cores, or NaN if the system does not report it."""
    names = {b"cpu%d" % core for core in cores}
    try:
        rows = [line.split() for line in read("/proc/stat").splitlines() if line.partition(b" ")[0] in names]
    except OSError:
        return math.nan
    return sum(int(row[column]) for row in rows for column in _BUSY_COLUMNS) / _TICKS_PER_SEC or math.nan


def _quota() -> float:
    """The cores that a container is limited to."""
    for names in _QUOTA_FILES:
        with suppress(OSError, ValueError):
            allowed, period = map(int, b" ".join(read(f"/sys/fs/cgroup/{name}") for name in names).split())
            if allowed > 0:
                return allowed / period
    return math.inf
