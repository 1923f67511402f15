"""The Ray actor on each node. It caches files and starts sandboxes, and never sees a key or a record."""

import asyncio
import functools
import hashlib
import select
import socket
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from attrs import frozen

import hab
from hab.files import home
from hab_sandbox import cache, hosts, jail
from hab_sandbox.guest import CHUNK
from hab_sandbox.ray import tls

type Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]

LENGTH_BYTES = 4
_CONNECT_SEC = 30
_CHECK_EVERY_SEC = 5


@functools.cache
def code_digest() -> str:
    """A hash of the code that the driver and a node must share. A version number would miss an edited checkout."""
    paths = sorted(Path(hosts.__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()


@frozen
class Driver:
    """The address at which the driver accepts one call's connection."""

    host: str
    port: int
    certificate: str


class Worker:
    """Starts a node's sandboxes. They die with the worker, and the worker dies with the driver."""

    async def describe(self) -> dict[str, str]:
        """The node's processor, its code and certificate, and why it cannot start a sandbox if it cannot."""
        host, cause, fix = hosts.LocalHost(), "", ""
        try:
            host.check()
        except hab.HabError as error:
            cause, fix = error.cause, error.fix
        return {
            "machine": host.machine,
            "code": code_digest(),
            "certificate": tls.certificate(),
            "cause": cause,
            "fix": fix,
        }

    async def find(self, key: str) -> Path | None:
        return await asyncio.to_thread(cache.find, key)

    async def unpack(self, driver: Driver, key: str) -> Path:
        """Cache the archive that the driver sends in length-prefixed pieces. An empty piece ends it."""
        home().mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=home()) as archive:
            async with _connect(driver) as (reader, _):
                while length := int.from_bytes(await reader.readexactly(LENGTH_BYTES)):
                    await asyncio.to_thread(archive.write, await reader.readexactly(length))
            archive.seek(0)
            try:
                return await asyncio.to_thread(cache.unpack, key, archive)
            except hab.Fault as fault:
                raise RuntimeError(fault.message) from None  # Ray cannot pickle a `Fault`.

    async def run(self, driver: Driver, layout: jail.Layout) -> str:
        """Run a sandbox until the driver disconnects, and return what bubblewrap printed."""
        async with _connect(driver) as (from_driver, to_driver):
            # A guest that has stopped reading blocks the stream, which would hide the driver's disconnection.
            hang_up = select.poll()
            hang_up.register(to_driver.get_extra_info("socket"), select.POLLRDHUP)
            ours, theirs = socket.socketpair()
            with theirs:
                from_guest, to_guest = await asyncio.open_unix_connection(sock=ours)
                process = await hosts.spawn(layout, theirs)
            inward = asyncio.create_task(_pass_on(from_driver, to_guest))
            outward = asyncio.create_task(_pass_on(from_guest, to_driver))
            while not (inward.done() or outward.done() or hang_up.poll(0)):
                await asyncio.wait([inward, outward], timeout=_CHECK_EVERY_SEC, return_when=asyncio.FIRST_COMPLETED)
            inward.cancel()
            outward.cancel()
            to_guest.transport.abort()
        return await hosts.reap(process)


@asynccontextmanager
async def _connect(driver: Driver) -> AsyncIterator[Streams]:
    """A TLS connection for commands and files. Ray's own calls are unencrypted by default, and cost twice as much."""
    try:
        async with asyncio.timeout(_CONNECT_SEC):
            settings = tls.context(driver.certificate, is_server=False)
            reader, writer = await asyncio.open_connection(driver.host, driver.port, ssl=settings)
    except OSError as error:
        cause = f"it cannot connect to the driver at {driver.host}, port {driver.port} ({error}). Check the firewall."
        raise RuntimeError(cause) from None
    writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    try:
        yield reader, writer
    finally:
        writer.transport.abort()


async def _pass_on(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with suppress(OSError):
        while data := await reader.read(CHUNK):
            writer.write(data)
            await writer.drain()
