"""The guest as process 1 of a bubblewrap sandbox.

Nothing inside can kill, stop or trace process 1, and when it exits the kernel ends every other process. It exits when
its channel closes, which happens however the host's process ends. The channel is a socket, which /proc cannot reopen.
"""

from __future__ import annotations

import ctypes
import os
import resource
import signal
import socket
from collections import Counter
from contextlib import suppress

from . import commands, cpu, processes
from .server import Server

_PR_SET_DUMPABLE = 4
_KEYCTL, _JOIN_SESSION_KEYRING = {"x86_64": 250, "aarch64": 219}, 1
_REPORT_SEC = 0.05


def main(user: int, memory_bytes: int, max_threads: int, cpus: float) -> None:
    channel = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.umask(0o022)
    _write("/proc/self/oom_score_adj", "1000")
    _write("/etc/passwd", f"agent:x:{user}:{user}::{os.environ['HOME']}:/bin/bash\n")
    _write("/etc/group", f"agent:x:{user}:\n")
    _write("/etc/hosts", "127.0.0.1 localhost sandbox\n::1 localhost\n")
    has_own_user = os.getuid() != user
    if has_own_user:
        _switch_user(user)
    _harden()
    # Older kernels count all of a user's processes on the host against this limit.
    if has_own_user or tuple(map(int, os.uname().release.split("-")[0].split(".")[:2])) >= (5, 14):
        with suppress(ValueError):  # It is lower already.
            resource.setrlimit(resource.RLIMIT_NPROC, (2 * max_threads, 2 * max_threads))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    Server(channel, _REPORT_SEC).serve(lambda found: _enforce(found, memory_bytes, max_threads, cpus))
    os._exit(0)


def _write(path: str, text: str) -> None:
    with suppress(OSError), open(path, "w") as file:
        file.write(text)


def _switch_user(user: int) -> None:
    """Stop being the host's root, who owns the host's devices and is exempt from limits."""
    _chown_tree("/", user, os.stat("/").st_dev)
    os.chown("/dev/shm", user, user)
    os.setgroups([])
    os.setgid(user)
    os.setuid(user)


def _chown_tree(path: str, user: int, device: int) -> None:
    if os.lstat(path).st_dev != device:
        return
    if os.path.isdir(path) and not os.path.islink(path):
        for name in os.listdir(path):
            _chown_tree(os.path.join(path, name), user, device)
    os.lchown(path, user, user)


def _harden() -> None:
    libc = ctypes.CDLL(None)
    libc.prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0)
    if keyctl := _KEYCTL.get(os.uname().machine):  # No namespace hides the keys of the user's login session.
        libc.syscall(keyctl, _JOIN_SESSION_KEYRING, None)
    # Process 1 receives only the signals that it has a handler for, and Python has one for this.
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def _enforce(found: list[processes.Process], memory_bytes: int, max_threads: int, cpus: float) -> None:
    """Enforce the limits as a cgroup would, since an ordinary user may not be able to create a cgroup."""
    threads: Counter[int] = Counter()
    for process in found:
        threads[process.session] += 0 if process.ended else process.threads
    if sum(threads.values()) > max_threads:
        processes.kill_session(threads.most_common(1)[0][0])
    if sum(process.resident_bytes for process in found) > memory_bytes:
        shares = {process.pid: _share_of_memory(process) for process in found}
        if sum(shares.values()) > memory_bytes:
            processes.kill(max(shares, key=shares.__getitem__))
    cpu.keep_to_share(found, cpus)
    with commands.spawning:
        for process in found:
            if process.ended and process.parent == 1 and process.pid not in commands.running:
                os.waitpid(process.pid, os.WNOHANG)


def _share_of_memory(process: processes.Process) -> int:
    """Resident memory, with a page that several processes share divided among them."""
    try:
        return 1024 * int(processes.read(f"/proc/{process.pid}/smaps_rollup").partition(b"\nPss:")[2].split()[0])
    except (OSError, IndexError):
        return process.resident_bytes
