"""Connections from inside a sandbox to the servers that the host has exposed, and to no others."""

import asyncio
import errno
from collections.abc import Callable
from contextlib import suppress

import hab
from hab_sandbox.guest.frames import CHUNK, frame

#: The providers' SDKs keep to 1,000.
_MOST_CONNECTIONS = 1024
_MOST_UNREAD_BYTES = 128 << 20


class Tunnels:
    """In either direction, a connection is frames that carry its number, and an empty one is its end."""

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
            if opened_port in self._routes and number not in self._open and len(self._open) < _MOST_CONNECTIONS:
                queue: asyncio.Queue[bytes] = asyncio.Queue()
                self._open[number] = queue, asyncio.create_task(self._carry(number, self._routes[opened_port], queue))
            else:
                self._send(number, b"")
        elif number in self._open:
            queue, task = self._open[number]
            if self._unread > _MOST_UNREAD_BYTES:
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
            # The agent would see only a closed connection, and be blamed for what it then did.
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
