"""The guest on standard input and output, for an environment that can keep one command connected to the host."""

from __future__ import annotations

import os
import socket
from contextlib import suppress

from . import CHUNK
from .commands import in_background
from .server import Server

_PR_SET_DUMPABLE = 4
_REPORT_SEC = 0.05


def main() -> None:
    incoming, outgoing = os.dup(0), os.dup(1)
    for descriptor in (0, 1):
        os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
    with suppress(ImportError):  # Otherwise a command such as `grep -R x /proc` could open the pipes and read them.
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0)
    ours, servers = socket.socketpair()
    in_background(_copy, incoming, ours.fileno())
    in_background(_copy, ours.fileno(), outgoing)
    Server(servers, _REPORT_SEC).serve()


def _copy(source: int, target: int) -> None:
    """The guest ends when either direction does."""
    with suppress(OSError):
        while data := os.read(source, CHUNK):
            while data:
                data = data[os.write(target, data) :]
    os._exit(0)
