"""The requests that the host can make.

Each request has an `id` and runs on its own thread. Its reply is any number of `part` frames and then one `result`.
The guest also sends `starved` frames, with the time that the sandbox has lost to other work. Those frames and the
results have `worked`, the time that its commands' CPU work would have taken on an idle machine.
"""

from __future__ import annotations

import itertools
import json
import os
import socket
import stat
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from . import CHUNK, LENGTHS, frame
from .checkpoints import Refusal, Watcher
from .commands import Command, Excerpt, in_background
from .cpu import StarvationMeter
from .processes import Process, kill_started_since, oom_kills, others, read

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Json = dict[str, Any]

_MAX_UNREAD_BYTES = 64 << 20
_WATCH_EVERY_SEC = 0.1
_KILLED = 137


class Server:
    """Serves one host, and reports each time that the sandbox has been starved for another `report_sec`."""

    def __init__(self, channel: socket.socket, report_sec: float) -> None:
        self._starvation = StarvationMeter()
        self._report_sec, self._reported = report_sec, 0.0
        self._report_due = threading.Event()
        self._channel = channel
        self._sending = threading.Lock()
        self._home = os.getcwd()
        self._commands: dict[int, Command] = {}
        self._abandoned: set[int] = set()
        self._connections: dict[int, _Connection] = {}
        self._numbers = itertools.count()
        self._enforces_limits = False
        self._watcher: Watcher | None = None

    def serve(self, enforce: Callable[[list[Process]], None] | None = None) -> None:
        """Returns when the host disconnects. `enforce` is called with the sandbox's processes ten times a second."""
        self._enforces_limits = enforce is not None
        in_background(self._watch, enforce)
        in_background(self._report)
        incoming = self._channel.makefile("rb")
        with suppress(ConnectionError):
            while lengths := incoming.read(LENGTHS.size):
                header_length, body_length = LENGTHS.unpack(lengths)
                request, body = json.loads(incoming.read(header_length)), incoming.read(body_length)
                if "op" in request:
                    in_background(self._answer, request, body)
                elif "abandon" in request:
                    self._abandon(request["abandon"])
                elif connection := self._connections.get(request["connection"]):
                    connection.deliver(body)

    def _watch(self, enforce: Callable[[list[Process]], None] | None) -> None:
        while True:
            time.sleep(_WATCH_EVERY_SEC)
            with suppress(OSError):
                found = others()
                self._starvation.sample(found)
                if enforce:
                    enforce(found)
            if self._starvation.seconds >= self._reported + self._report_sec:
                self._report_due.set()

    def _report(self) -> None:
        """Runs on its own thread, so that limits are enforced even while the host is slow to read."""
        while self._report_due.wait():
            self._report_due.clear()
            self._reported = self._starvation.seconds
            self._send({"starved": self._reported, "worked": self._starvation.worked})

    def _clock(self) -> float:
        """The clock for timeouts, which pauses while the sandbox is starved."""
        return time.monotonic() - self._starvation.seconds

    def _answer(self, request: Json, body: bytes) -> None:
        try:
            result = getattr(self, f"_{request['op']}")(request, body) or {}
        except Refusal as refusal:
            result = {"refused": str(refusal)}
        except OSError as error:
            result = {"errno": error.errno or 0}
        except Exception as error:
            result = {"broken": repr(error)[:500]}
        self._send({"id": request["id"], "result": result, "worked": self._starvation.worked})

    def _send(self, header: Json, body: bytes = b"") -> None:
        with self._sending, suppress(ConnectionError):
            self._channel.sendall(frame(header, body))

    def _part(self, request: Json, name: str) -> Callable[[bytes], None]:
        def send(data: bytes) -> None:
            for start in range(0, len(data), CHUNK):
                self._send({"id": request["id"], "part": name}, data[start : start + CHUNK])

        return send

    def _hello(self, request: Json, _: bytes) -> Json:
        about = {"machine": os.uname().machine, "python": f"{sys.version_info[0]}.{sys.version_info[1]}"}
        return {**about, "path": os.environ.get("PATH", ""), "born": Process(os.getpid()).born}

    def _run(self, request: Json, script: bytes) -> Json:
        out, err = Excerpt(request["max_bytes"]), Excerpt(request["max_bytes"])
        kills_before = oom_kills()
        try:
            cwd = request["cwd"] or self._home
            command = Command(script, cwd, request["env"], merged=request["merged"], private=request["live"])
        except (OSError, ValueError) as error:  # A null byte in the command, or an agent that has removed its shell.
            self._part(request, "out" if request["merged"] else "err")(f"bash: cannot start: {error}\n".encode())
            return {"exit_code": 126, "timed_out": False, "omitted": 0}
        self._commands[request["id"]] = command
        if request["id"] in self._abandoned:
            command.kill()
        stdout = self._part(request, "live") if request["live"] else out.add
        exit_code, timed_out = command.follow([stdout, err.add], request["timeout"], self._clock)
        del self._commands[request["id"]]
        # If the guest enforces the memory limit, an OOM kill means that the whole machine ran out.
        if self._enforces_limits and exit_code == _KILLED and not timed_out and oom_kills() > kills_before:
            return {"broken": "the machine ran out of memory, and the kernel killed the command. Lower --concurrency."}
        self._part(request, "out")(bytes(out))
        self._part(request, "err")(bytes(err))
        return {"exit_code": exit_code, "timed_out": timed_out, "omitted": out.omitted + err.omitted}

    def _abandon(self, number: int) -> None:
        self._abandoned.add(number)
        if command := self._commands.get(number):
            command.kill()

    def _put(self, request: Json, data: bytes) -> None:
        path = os.path.join(self._home, request["path"])
        os.makedirs(os.path.dirname(path), exist_ok=True)
        # Opening a pipe would wait for ever, and writing through a link would change some other file.
        with suppress(FileNotFoundError):
            os.unlink(path)
        with open(path, "xb") as file:
            file.write(data)
        os.chmod(path, request["mode"])

    def _get(self, request: Json, _: bytes) -> Json:
        path = os.path.join(self._home, request["path"])
        with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY), "rb") as file:
            status = os.fstat(file.fileno())
            if not stat.S_ISREG(status.st_mode) or status.st_size > request["max_bytes"]:
                return {"found": False}
            left = request["max_bytes"]
            while data := file.read(CHUNK):
                left -= len(data)
                if left < 0:
                    return {"found": False}
                self._part(request, "out")(data)
        return {"found": True}

    def _list(self, request: Json, _: bytes) -> None:
        top = os.path.join(self._home, request["path"])
        names = (os.path.relpath(os.path.join(at, name), top) for at, _, files in os.walk(top) for name in files)
        self._part(request, "out")(b"\0".join(map(os.fsencode, itertools.islice(names, request["limit"]))))

    def _arrange(self, request: Json, _: bytes) -> None:
        """Remove paths and then make folders. Errors are ignored, since the agent may have broken either."""
        for path in request["remove"]:
            with suppress(RecursionError):
                _remove(path)
        for path in request["make"]:
            with suppress(OSError):
                os.makedirs(path)

    def _watch_files(self, request: Json, _: bytes) -> None:
        self._watcher = Watcher(request)

    def _changed_files(self, request: Json, _: bytes) -> Json:
        return self._started_watcher().changes(self._part(request, "live"))

    def _write_files(self, request: Json, contents: bytes) -> None:
        contents = read(request["contents_at"]) if "contents_at" in request else contents
        self._started_watcher().write(request["files"], contents)

    def _started_watcher(self) -> Watcher:
        if self._watcher is None:
            raise Refusal("the agent killed the process that takes them")
        return self._watcher

    def _sweep(self, request: Json, _: bytes) -> None:
        kill_started_since(request["since"])

    def _listen(self, request: Json, _: bytes) -> Json:
        listener = socket.create_server(("127.0.0.1", request["port"]), backlog=1024)
        port = listener.getsockname()[1]
        in_background(self._accept, listener, port)
        return {"port": port}

    def _accept(self, listener: socket.socket, port: int) -> None:
        while True:
            with suppress(OSError):
                client, number = listener.accept()[0], next(self._numbers)
                self._connections[number] = _Connection(client)
                self._send({"connection": number, "opened": port})
                in_background(self._forward, number, client)

    def _forward(self, number: int, client: socket.socket) -> None:
        """Forward one connection. In either direction, an empty body ends it."""
        in_background(self._read_client, number, client)
        self._connections[number].write_until_end()
        del self._connections[number]

    def _read_client(self, number: int, client: socket.socket) -> None:
        with suppress(OSError):
            while data := client.recv(CHUNK):
                self._send({"connection": number}, data)
        self._send({"connection": number})


def _remove(path: str) -> None:
    with suppress(OSError):
        if stat.S_ISDIR(os.lstat(path).st_mode):
            for name in os.listdir(path):
                _remove(os.path.join(path, name))
            os.rmdir(path)
        else:
            os.unlink(path)


class _Connection:
    """Queues the host's data for a client, so that a client that does not read blocks nothing else."""

    def __init__(self, client: socket.socket) -> None:
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._client = client
        self._queue: deque[bytes] = deque()
        self._queued = threading.Semaphore(0)
        self._received = self._written = 0

    def deliver(self, data: bytes) -> None:
        if self._received - self._written > _MAX_UNREAD_BYTES:
            self._queue.clear()
            data = b""
            with suppress(OSError):
                self._client.shutdown(socket.SHUT_RDWR)
        self._received += len(data)
        self._queue.append(data)
        self._queued.release()

    def write_until_end(self) -> None:
        with suppress(OSError, IndexError):
            while self._queued.acquire() and (data := self._queue.popleft()):
                self._client.sendall(data)
                self._written += len(data)
            self._client.shutdown(socket.SHUT_WR)
