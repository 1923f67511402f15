"""Offering a suite's host-side service as a command in the sandbox."""

import asyncio
import json
import secrets
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

import attrs

import hab
from hab.endings import Handling, fault_handling
from hab_engine.agent.clock import AgentClock
from hab_engine.attempt_folder import AttemptFolder

_MAX_REQUEST_BYTES = 1 << 20
_CLIENT = """#!/usr/bin/env python3
import json, socket, sys

with socket.create_connection(("127.0.0.1", {port})) as host:
    host.sendall(json.dumps(["{token}", *sys.argv[1:]]).encode() + b"\\n")
    reply = host.makefile("rb").readline()
if not reply:
    sys.exit("The request was not answered.")
sys.stdout.buffer.write(json.loads(reply).rstrip("\\n").encode("utf-8", "replace") + b"\\n")
"""


@asynccontextmanager
async def serve(
    service: hab.Service,
    sandbox: hab.Sandbox,
    folder: AttemptFolder,
    clock: AgentClock,
    end: Callable[[Exception], None],
) -> AsyncIterator[None]:
    """Answer the service's command while the block runs. A service that fails calls `end` with a fault."""
    token = secrets.token_hex(16)
    one_at_a_time = asyncio.Lock()
    handlers: set[asyncio.Task[None]] = set()

    async def answer(arguments: list[str]) -> str | None:
        async with one_at_a_time:
            try:
                with clock.paused():
                    exchange = attrs.evolve(await service.answer(arguments, tuple(folder.exchanges)), at=time.time())
                folder.log(exchange)
            except Exception as error:
                fatal = isinstance(error, hab.Fault) and error.fatal
                end(hab.Fault(_ending(error), f"`{service.command}` failed on the host: {error}", fatal=fatal))
                return None
            return exchange.text

    async def handle(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        # The agent can send anything here, and what is not a request is dropped.
        try:
            with suppress(ValueError, OSError, RecursionError):
                match json.loads(await reader.readline()):
                    case [given, *arguments] if given == token and all(isinstance(each, str) for each in arguments):
                        if (text := await answer(arguments)) is not None:
                            writer.write(json.dumps(text).encode() + b"\n")
                            await writer.drain()
        finally:
            writer.close()

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        handler = asyncio.create_task(handle(reader, writer))
        handlers.add(handler)
        handler.add_done_callback(handlers.discard)

    server = await asyncio.start_server(accept, "127.0.0.1", 0, limit=_MAX_REQUEST_BYTES)
    try:
        port = await sandbox.expose(server.sockets[0].getsockname()[1])
        client = _CLIENT.format(port=port, token=token)
        await sandbox.put(f"/tmp/.hab/bin/{service.command}", client.encode(), executable=True)
        yield
    finally:
        server.close()
        for handler in handlers:
            handler.cancel()
        await asyncio.gather(*handlers, return_exceptions=True)


def _ending(error: BaseException) -> str:
    """Only a transient fault is retried. Any other, such as a filter's, may follow from what the agent asked."""
    if not isinstance(error, hab.Fault):
        return hab.Ending.SERVICE if isinstance(error, OSError) else hab.Ending.BUG
    if error.fatal or fault_handling(error.kind) is Handling.RETRIED:
        return hab.Ending.SERVICE
    if error.kind == hab.Ending.JUDGE:  # The service's model is the judge, whose faults wrap those of its calls.
        return _ending(error.__cause__) if error.__cause__ else hab.Ending.BUG
    return error.kind
