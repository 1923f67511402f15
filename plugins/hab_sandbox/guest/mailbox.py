"""The guest as a daemon, for an environment that can only run separate commands.

Each command that the host runs connects to a named socket and leaves or collects a piece of the two byte streams.
Pieces carry their offset, so a command that failed in transit can be retried.
"""

from __future__ import annotations

import base64
import os
import socket
import threading
import zlib
from contextlib import suppress

from . import CHUNK
from .commands import in_background
from .server import Server

POLL_SEC = 20
MAX_PIECE_BYTES = 1 << 20
_REPORT_SEC = 0.5  # Each report costs the host a command.


def main(name: str) -> None:
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(f"\0{name}")  # Abstract, so that no file can be removed from under it.
    listener.listen()
    detached, on_detached = os.pipe()
    if os.fork():
        # Some environments give each command a terminal, and hang up on its session when it ends.
        os.close(on_detached)
        os.read(detached, 1)
        os._exit(0)
    os.setsid()
    os.close(on_detached)
    for descriptor in range(3):
        os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
    ours, servers = socket.socketpair()
    in_background(Server(servers, _REPORT_SEC).serve)
    mailbox = _Mailbox(ours)
    while True:
        in_background(mailbox.handle, listener.accept()[0])


class _Mailbox:
    """Buffers the server's output until the host has collected it."""

    def __init__(self, server: socket.socket) -> None:
        self._server = server
        self._delivering = threading.Lock()
        self._delivered = 0
        self._changed = threading.Condition()
        self._outbox = bytearray()
        self._collected = 0
        in_background(self._fill)

    def handle(self, caller: socket.socket) -> None:
        with caller, suppress(OSError, ValueError, zlib.error):
            verb, offset, data = caller.makefile("rb").readline().decode().split(":")
            if verb == "quit":
                os._exit(0)
            if verb == "send":
                self._deliver(int(offset), zlib.decompress(base64.b64decode(data)))
            reply = self._collect(int(offset)) if verb == "poll" else b""
            caller.sendall(base64.b64encode(zlib.compress(reply, 1)))

    def _deliver(self, offset: int, data: bytes) -> None:
        with self._delivering:
            if offset == self._delivered:
                self._server.sendall(data)
                self._delivered += len(data)

    def _collect(self, offset: int) -> bytes:
        with self._changed:
            if offset > self._collected:
                del self._outbox[: offset - self._collected]
                self._collected = offset
                self._changed.notify_all()
            self._changed.wait_for(lambda: self._outbox, POLL_SEC)
            return bytes(self._outbox[:MAX_PIECE_BYTES])

    def _fill(self) -> None:
        while data := self._server.recv(CHUNK):
            with self._changed:
                self._changed.wait_for(lambda: len(self._outbox) < MAX_PIECE_BYTES)
                self._outbox += data
                self._changed.notify_all()
