"""A channel to a guest that no socket reaches, carried by calls."""

import asyncio
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Self

import hab
from hab_sandbox.channel import Channel

type Send = Callable[[bytes], Awaitable[object]]
type Poll = Callable[[], Awaitable[bytes]]


class Bridge:
    """Carries a channel's two byte streams: one call for each piece sent, and a long poll for what comes back.

    An exception from either call closes the channel with a fault.
    """

    def __init__(self, channel: Channel, far_end: socket.socket, send: Send, poll: Poll, most_bytes: int) -> None:
        self.channel = channel
        self._far_end = far_end
        self.carrying = asyncio.create_task(self._carry(send, poll, most_bytes))

    @classmethod
    async def open(cls, send: Send, poll: Poll, most_bytes: int) -> Self:
        """`send` is given at most `most_bytes` at a time."""
        near_end, far_end = socket.socketpair()
        far_end.setblocking(False)
        return cls(await Channel.over(near_end), far_end, send, poll, most_bytes)

    async def close(self) -> None:
        self.channel.close()
        self.carrying.cancel()
        self.carrying.add_done_callback(lambda _: self._far_end.close())
        await asyncio.wait([self.carrying])

    async def _carry(self, send: Send, poll: Poll, most_bytes: int) -> None:
        loop = asyncio.get_running_loop()

        async def outward() -> None:
            with suppress(ConnectionError):
                while data := await loop.sock_recv(self._far_end, most_bytes):
                    await send(data)

        async def inward() -> None:
            while True:
                await loop.sock_sendall(self._far_end, await poll())

        try:
            async with asyncio.TaskGroup() as directions:
                directions.create_task(outward())
                directions.create_task(inward())
        except ExceptionGroup as errors:
            error = errors.exceptions[0]
            self.channel.close(error if isinstance(error, hab.Fault) else hab.Fault(hab.Ending.SANDBOX, repr(error)))
