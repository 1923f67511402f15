"""Finding and ending the sandbox's processes."""

from __future__ import annotations

import os
import signal
import time
from contextlib import suppress


class Process:
    """One process as /proc showed it. `cpu_ticks` includes the children that it has waited for."""

    def __init__(self, pid: int) -> None:
        fields = _status(f"/proc/{pid}")
        self.pid = pid
        self.parent, self.group, self.session = map(int, fields[1:4])
        self.threads = int(fields[17])
        self.ended = fields[0] == b"Z" and self.threads <= 1
        self.born = int(fields[19])
        self.resident_bytes = int(fields[21]) * os.sysconf("SC_PAGE_SIZE")
        self.cpu_ticks = sum(map(int, fields[11:15]))
        #: Its threads that have a core or are waiting for one.
        self.ready_threads = _ready_threads(pid) if self.threads > 1 else [pid] * (fields[0] == b"R")


def _status(folder: str) -> list[bytes]:
    return read(f"{folder}/stat").rpartition(b")")[2].split()


def _ready_threads(pid: int) -> list[int]:
    ready = []
    for name in os.listdir(f"/proc/{pid}/task"):
        with suppress(OSError, IndexError):
            if _status(f"/proc/{pid}/task/{name}")[0] == b"R":
                ready.append(int(name))
    return ready


def read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def oom_kills() -> int:
    """How many processes the kernel has killed for lack of memory, on the whole machine."""
    try:
        return int(read("/proc/vmstat").partition(b"\noom_kill ")[2].split()[0])
    except (OSError, IndexError):
        return 0


def others() -> list[Process]:
    """Every process but this one."""
    found = []
    for name in os.listdir("/proc"):
        if name.isdigit() and int(name) != os.getpid():
            with suppress(OSError, IndexError):
                found.append(Process(int(name)))
    return found


def kill(pid: int) -> bool:
    try:
        os.kill(pid, signal.SIGKILL)
    except OSError:
        return False
    return True


def kill_session(session: int) -> None:
    # A signal to a whole group also reaches a child that is being forked at that moment.
    for group in {session} | {process.group for process in others() if process.session == session}:
        if group > 1:
            kill(-group)


def kill_started_since(since: int) -> None:
    """Kill the processes started after the clock tick `since`, except the children of the task's own services."""
    if os.getpid() == 1:
        kill(-1)
    for _ in range(500):
        table = {process.pid: process for process in others()}
        targets = [p for p in table.values() if not p.ended and _started_since(p, table, since)]
        if not sum(kill(process.pid) for process in targets):
            return
        time.sleep(0.01)


def _started_since(process: Process, table: dict[int, Process], since: int) -> bool:
    while process.pid != 1 and process.born >= since:
        if process.parent == 1 or process.parent not in table:
            return True
        process = table[process.parent]
    return False
