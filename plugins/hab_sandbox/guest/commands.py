"""Running a command in bounded time and memory, whatever it does."""

from __future__ import annotations

import fcntl
import os
import selectors
import socket
import struct
import subprocess
import termios
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress

from . import CHUNK
from .processes import kill_session

_BASH = next(filter(os.path.isfile, (f"{folder}/bash" for folder in os.get_exec_path())), "/bin/bash")
_MAX_ARGUMENT_BYTES = 120_000
#: Held while starting a child and while reaping orphans, so that the reaper never takes a command's exit status.
spawning = threading.Lock()
running: set[int] = set()


def in_background(work: Callable[..., object], *arguments: object) -> None:
    while True:
        try:
            return threading.Thread(target=work, args=arguments, daemon=True).start()
        except RuntimeError:  # The sandbox is at its limit of processes, until the watchdog acts.
            time.sleep(0.1)


class Excerpt:
    """The start and the end of a stream."""

    def __init__(self, limit: int) -> None:
        self._head, self._tail = bytearray(), bytearray()
        self._head_limit, self._tail_limit = limit // 2, limit - limit // 2
        self.omitted = 0

    def add(self, data: bytes) -> None:
        room = self._head_limit - len(self._head)
        self._head += data[:room]
        self._tail += data[room:]
        excess = max(0, len(self._tail) - self._tail_limit)
        del self._tail[:excess]
        self.omitted += excess

    def __bytes__(self) -> bytes:
        marker = b"\n[... %d bytes omitted ...]\n" % self.omitted if self.omitted else b""
        return bytes(self._head + marker + self._tail)


class Command:
    """A shell in a session of its own. It has finished when the shell exits, whoever still holds its output open."""

    def __init__(self, script: bytes, cwd: str, env: dict[str, str], *, merged: bool, private: bool) -> None:
        """`private` makes standard output a socket, which other processes cannot open through /proc and write to."""
        with ExitStack() as child_ends:
            inherited: list[int] = []
            if len(script) > _MAX_ARGUMENT_BYTES:
                source, feed = os.pipe()
                child_ends.callback(os.close, source)
                in_background(_feed, feed, script)
                inherited, script = [source], b'eval "$(</proc/self/fd/%d)"' % source
            ours, theirs = socket.socketpair() if private else (None, None)
            with spawning:
                self._shell = subprocess.Popen(
                    ["bash", "-c", script],
                    executable=_BASH,
                    cwd=cwd if os.access(cwd, os.X_OK) else "/",
                    env={**os.environ, **env},
                    stdin=subprocess.DEVNULL,
                    stdout=child_ends.enter_context(theirs).fileno() if theirs else subprocess.PIPE,
                    stderr=subprocess.STDOUT if merged else subprocess.PIPE,
                    pass_fds=inherited,
                    start_new_session=True,
                )
                running.add(self._shell.pid)
        self._outputs = [output for output in (ours, self._shell.stdout, self._shell.stderr) if output]

    def kill(self) -> None:
        kill_session(self._shell.pid)

    def follow(
        self, sinks: list[Callable[[bytes], None]], timeout: float | None, clock: Callable[[], float]
    ) -> tuple[int, bool]:
        """Feed standard output and error to the sinks. Returns the exit code, and whether time ran out on `clock`."""
        deadline = None if timeout is None else clock() + timeout
        timed_out = False
        exited, on_exit = os.pipe()
        in_background(self._wait, on_exit)
        selector = selectors.PollSelector()
        for index, pipe in enumerate(self._outputs):
            selector.register(pipe, selectors.EVENT_READ, sinks[index])
        selector.register(exited, selectors.EVENT_READ)
        while self._shell.returncode is None:
            if deadline is not None and clock() >= deadline:
                deadline, timed_out = None, True
                self.kill()
            for key, _ in selector.select(None if deadline is None else min(deadline - clock(), 3600)):
                if key.fd != exited and (data := _read(selector, key)):
                    key.data(data)
        selector.unregister(exited)
        os.close(exited)
        for key in selector.get_map().values():
            (waiting,) = struct.unpack("i", fcntl.ioctl(key.fd, termios.FIONREAD, bytes(4)))
            if waiting:
                key.data(os.read(key.fd, waiting))
        if selector.get_map():
            in_background(_discard, selector)
        status = self._shell.returncode
        return (128 - status if status < 0 else status), timed_out

    def _wait(self, on_exit: int) -> None:
        self._shell.wait()
        running.discard(self._shell.pid)
        os.close(on_exit)


def _feed(pipe: int, data: bytes) -> None:
    with suppress(OSError), open(pipe, "wb") as file:
        file.write(data)


def _read(selector: selectors.BaseSelector, key: selectors.SelectorKey) -> bytes:
    data = os.read(key.fd, CHUNK)
    if not data:
        selector.unregister(key.fileobj)
    return data


def _discard(selector: selectors.BaseSelector) -> None:
    """Keep draining the output of background processes, which a closed pipe would kill."""
    while selector.get_map():
        for key, _ in selector.select():
            _read(selector, key)
