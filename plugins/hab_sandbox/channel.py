"""The host's end of the connection to the guest: requests, and tunnels to exposed servers.

Everything that the guest sends is checked and bounded.
"""

import asyncio
import errno
import itertools
import json
import os
import socket
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Self

from attrs import define, field, frozen

import hab
from hab_sandbox.guest import CHUNK, LENGTHS, frame

_NO_REPLY_SEC = 600
#: A command's deadline is extended by at most this many times its `timeout_sec`, plus the spare seconds.
_MAX_STARVED_FACTOR, _SPARE_SEC = 20, 60
_CHECK_EVERY_SEC = 5.0
_MAX_PATH_BYTES = 4096
#: Errors that say nothing about the file, so treating the file as missing could give a false verdict.
_UNRELATED_ERRORS = {errno.EIO, errno.EMFILE, errno.ENFILE, errno.ENOMEM}
#: The providers' SDKs open at most 1,000.
_MAX_CONNECTIONS = 1024
_MAX_UNREAD_BYTES = 128 << 20


class Killed(hab.Fault):
    """The guest was killed from inside a sandbox that still works."""

    def __init__(self) -> None:
        super().__init__(hab.Ending.SANDBOX, "The relay in the sandbox was killed.")


@frozen
class Hello:
    """The sandbox's processor, PATH and version of Python, and the clock tick at which the guest started."""

    machine: str
    path: str
    born: int
    python: str


@frozen
class Finished:
    """How a command ended, and the start and the end of what it printed."""

    stdout: str
    stderr: str
    exit_code: int
    timed_out: bool
    omitted: int


@define
class _Call:
    """A pending request, whose reply may have up to `room` more bytes."""

    result: asyncio.Future[dict[str, Any]]
    room: int
    on_live: Callable[[bytes], None] | None
    parts: defaultdict[str, bytearray] = field(factory=lambda: defaultdict(bytearray))

    def take[T](self, name: str, kind: type[T]) -> T:
        value = self.result.result().get(name)
        if not isinstance(value, kind):
            raise hab.Fault(hab.Ending.SANDBOX, f"The sandbox sent a reply without its {name}.")
        return value


class Channel:
    """Concurrent requests to one guest. Once the guest is lost, every request raises `Fault`."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, name: str = "The sandbox") -> None:
        self._name = name
        self._writer = writer
        self._calls: dict[int, _Call] = {}
        self._numbers = itertools.count()
        self._tunnels = _Tunnels(writer, self.close)
        self._reading = asyncio.create_task(self._read(reader))
        self._opened_at = time.monotonic()
        self.lost: hab.Fault | None = None
        #: The time that the sandbox has lost to other work on its machine, as the guest last reported it.
        self.starved_sec = 0.0
        #: How long its commands' CPU work so far would have taken on an idle machine.
        self.worked_sec = 0.0

    @classmethod
    async def over(cls, end: socket.socket) -> Self:
        return cls(*await asyncio.open_unix_connection(sock=end))

    def close(self, why: hab.Fault | None = None) -> None:
        self.lost = self.lost or why or hab.Fault(hab.Ending.SANDBOX, "The sandbox has been stopped.")
        self._reading.cancel()
        self._tunnels.close()
        # A forked child may hold a copy of the socket, and the guest would not see this end close.
        if connection := self._writer.get_extra_info("socket"):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        self._writer.transport.abort()
        for call in self._calls.values():
            if not call.result.done():
                call.result.set_exception(self.lost)

    async def hello(self) -> Hello:
        call = await self._ask("hello")
        return Hello(
            call.take("machine", str), call.take("path", str), call.take("born", int), call.take("python", str)
        )

    async def run(
        self,
        command: str,
        *,
        env: Mapping[str, str],
        max_bytes: int,
        timeout_sec: float | None = None,
        cwd: str | None = None,
        merged: bool = False,
        on_stdout: Callable[[bytes], None] | None = None,
    ) -> Finished:
        """With `merged`, standard error is part of `stdout`. With `on_stdout`, standard output is not kept."""
        call = await self._ask(
            "run",
            {"cwd": cwd, "env": dict(env), "timeout": timeout_sec}
            | {"max_bytes": max_bytes, "merged": merged, "live": on_stdout is not None},
            command.encode(errors="replace"),
            room=2 * max_bytes + CHUNK,
            timeout_sec=timeout_sec,
            on_live=on_stdout,
        )
        stdout, stderr = (call.parts[name].decode(errors="replace") for name in ("out", "err"))
        status = call.take("exit_code", int), call.take("timed_out", bool), call.take("omitted", int)
        return Finished(stdout, stderr, *status)

    async def put(self, path: str, data: bytes, *, executable: bool = False) -> None:
        call = await self._ask("put", {"path": path, "mode": 0o755 if executable else 0o644}, data)
        if "errno" in call.result.result():
            raise OSError(number := call.take("errno", int), os.strerror(number), path)

    async def get(self, path: str, max_bytes: int) -> bytes | None:
        call = await self._ask("get", {"path": path, "max_bytes": max_bytes}, room=max_bytes)
        if "errno" not in call.result.result():
            return bytes(call.parts["out"]) if call.take("found", bool) else None
        if (number := call.take("errno", int)) in _UNRELATED_ERRORS:
            raise hab.Fault(hab.Ending.SANDBOX, f"The sandbox could not read {path}: {os.strerror(number)}.")
        return None

    async def files(self, folder: str, limit: int) -> list[str]:
        """The names of the first files under a folder, relative to it."""
        call = await self._ask("list", {"path": folder, "limit": limit}, room=limit * _MAX_PATH_BYTES)
        return [os.fsdecode(name) for name in bytes(call.parts["out"]).split(b"\0") if name]

    async def arrange(self, *, remove: Sequence[str] = (), make: Sequence[str] = ()) -> None:
        await self._ask("arrange", {"remove": remove, "make": make})

    async def about_files(
        self, operation: str, arguments: hab.Json, body: bytes = b"", on_data: Callable[[bytes], None] | None = None
    ) -> hab.Json:
        """A request for checkpoints. It has no deadline, since missing one would close the channel."""
        call = await self._ask(operation, arguments, body, timeout_sec=None, on_live=on_data)
        result = call.result.result()
        if "refused" in result:
            raise hab.HabError(call.take("refused", str))
        if "errno" in result:
            raise hab.HabError(f"the sandbox's files cannot be listed ({os.strerror(call.take('errno', int))})")
        return result

    async def sweep(self, since: int) -> None:
        """End the processes started after the clock tick `since`."""
        await self._ask("sweep", {"since": since})

    async def expose(self, host_port: int, inner_port: int = 0) -> int:
        inner_port = (await self._ask("listen", {"port": inner_port})).take("port", int)
        self._tunnels.allow(inner_port, host_port)
        return inner_port

    async def _ask(
        self,
        operation: str,
        arguments: hab.Json | None = None,
        body: bytes = b"",
        *,
        room: int = 0,
        timeout_sec: float | None = 0,
        on_live: Callable[[bytes], None] | None = None,
    ) -> _Call:
        if self.lost:
            raise self.lost
        number = next(self._numbers)
        call = self._calls[number] = _Call(asyncio.get_running_loop().create_future(), room, on_live)
        try:
            self._writer.write(frame({"id": number, "op": operation, **(arguments or {})}, body))
            await self._wait(call, timeout_sec)
            result = call.result.result()
        except BaseException:
            if not self.lost:
                self._writer.write(frame({"abandon": number}))
            raise
        finally:
            del self._calls[number]
        if "broken" in result:
            raise hab.Fault(hab.Ending.SANDBOX, f"The sandbox could not {operation}: {result['broken']}")
        return call

    async def _wait(self, call: _Call, timeout_sec: float | None) -> None:
        """Wait for a reply. The guest enforces `timeout_sec` itself, extended by the time that it is starved of CPU."""
        began_at, starved_before = time.monotonic(), self.starved_sec
        while not (await asyncio.wait([call.result], timeout=None if timeout_sec is None else _CHECK_EVERY_SEC))[0]:
            allowed, starved = timeout_sec or 0, self.starved_sec - starved_before
            if allowed and starved > _MAX_STARVED_FACTOR * allowed + _SPARE_SEC:
                cause = f"A command with a limit of {allowed:g} s lost {starved:.0f} s to other work on the machine."
                raise hab.Fault(hab.Ending.STARVED, cause)
            if time.monotonic() - began_at > allowed + starved + _NO_REPLY_SEC:
                self.close(hab.Fault(hab.Ending.SANDBOX, f"{self._name} has stopped answering."))

    async def _read(self, reader: asyncio.StreamReader) -> None:
        try:
            while True:
                header_length, body_length = LENGTHS.unpack(await reader.readexactly(LENGTHS.size))
                if max(header_length, body_length) > CHUNK:
                    raise ValueError("a frame is too long")
                self._receive(
                    json.loads(await reader.readexactly(header_length)), await reader.readexactly(body_length)
                )
                await asyncio.sleep(0)  # Reading what is buffered never yields, and a flood would starve the loop.
        except (EOFError, OSError):
            self.close(hab.Fault(hab.Ending.SANDBOX, f"{self._name} ended unexpectedly."))
        except Exception as error:
            self.close(hab.Fault(hab.Ending.SANDBOX, f"The sandbox sent something unreadable ({error!r})."))

    def _receive(self, header: dict[str, Any], body: bytes) -> None:
        if "connection" in header:
            self._tunnels.receive(header["connection"], header.get("opened"), body)
            return
        self.worked_sec = max(self.worked_sec, header.get("worked", 0.0))
        if "starved" in header:
            self.starved_sec = min(max(self.starved_sec, header["starved"]), time.monotonic() - self._opened_at)
            return
        call = self._calls.get(header["id"])
        if call is None or call.result.done():
            return
        if "result" in header:
            call.result.set_result(dict(header["result"]))
        elif header["part"] == "live" and call.on_live:
            try:
                call.on_live(body)
            except Exception as error:
                call.result.set_exception(error)
        else:
            call.room -= len(body)
            if call.room < 0 or header["part"] not in ("out", "err"):
                raise ValueError("a reply has more than was asked for")
            call.parts[header["part"]] += body


class _Tunnels:
    """Connections from inside the sandbox to the host's exposed servers, and to no others.

    In both directions a connection is a series of frames with its number, and an empty frame ends it.
    """

    def __init__(self, guest: asyncio.StreamWriter, on_fault: Callable[[hab.Fault], None]) -> None:
        self._guest = guest
        self._on_fault = on_fault
        self._routes: dict[int, int] = {}
        self._open: dict[int, tuple[asyncio.Queue[bytes], asyncio.Task[None]]] = {}
        self._unread = 0

    def allow(self, inner_port: int, host_port: int) -> None:
        self._routes[inner_port] = host_port

    def receive(self, number: int, opened_port: int | None, data: bytes) -> None:
        if opened_port is not None:
            if opened_port in self._routes and number not in self._open and len(self._open) < _MAX_CONNECTIONS:
                queue: asyncio.Queue[bytes] = asyncio.Queue()
                self._open[number] = queue, asyncio.create_task(self._carry(number, self._routes[opened_port], queue))
            else:
                self._send(number, b"")
        elif number in self._open:
            queue, task = self._open[number]
            if self._unread > _MAX_UNREAD_BYTES:
                task.cancel()
            else:
                self._unread += len(data)
                queue.put_nowait(data)

    def close(self) -> None:
        for _, task in self._open.values():
            task.cancel()

    def _send(self, number: int, data: bytes) -> None:
        if not self._guest.is_closing():
            self._guest.write(frame({"connection": number}, data))

    async def _carry(self, number: int, port: int, queue: asyncio.Queue[bytes]) -> None:
        try:
            reader, writer = await asyncio.open_connection("127.0.0.1", port)
            requests = asyncio.create_task(self._pass_on(queue, writer))
            try:
                while data := await reader.read(CHUNK):
                    self._send(number, data)
                    await self._guest.drain()
            finally:
                requests.cancel()
                writer.transport.abort()
        except OSError as error:
            # The agent would see only a closed connection, and be scored on what it did next.
            if error.errno in (errno.EMFILE, errno.ENFILE):
                cause = "hab ran out of open files. Lower --concurrency, or raise the limit that `ulimit -Hn` shows."
                self._on_fault(hab.Fault(hab.Ending.SANDBOX, cause))
        finally:
            del self._open[number]
            while not queue.empty():
                self._unread -= len(queue.get_nowait())
            self._send(number, b"")

    async def _pass_on(self, queue: asyncio.Queue[bytes], server: asyncio.StreamWriter) -> None:
        with suppress(OSError):
            while data := await queue.get():
                self._unread -= len(data)
                server.write(data)
                await server.drain()
            server.write_eof()
