"""The driver's end of one node: sandboxes that start there, and the files that they need."""

import asyncio
import subprocess
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import attrs
import ray
from ray.exceptions import RayActorError, RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

import hab
from hab_sandbox import cache, hosts, jail
from hab_sandbox.channel import Channel
from hab_sandbox.ray import tls
from hab_sandbox.ray.worker import LENGTH_BYTES, Driver, Streams, Worker, code_digest

_START_SEC = 300
_STOP_SEC = 30
_CHUNK = 4 << 20
_INSTALL = "Install the same hab on every node, in the Python that runs `ray start`."
_WORKER: Any = ray.remote(Worker)
_own_address: Callable[[], str] = ray.util.get_node_ip_address


class Node(hosts.Host):
    """One worker process serves all of a node's sandboxes: a process for each would cost more than the attempt."""

    def __init__(self, node_id: str, name: str) -> None:
        self.name = name
        self.is_lost = False
        here = NodeAffinitySchedulingStrategy(node_id, soft=False)
        # Each sandbox keeps a call open. Reservations limit their number, so `max_concurrency` must not.
        self._worker = _WORKER.options(scheduling_strategy=here, num_cpus=0, max_concurrency=100_000).remote()
        self._description = self._worker.describe.remote().future()
        self._copying: dict[str, asyncio.Task[Path]] = {}

    @property
    def machine(self) -> str:
        return str(self._description.result()["machine"])

    def check(self) -> None:
        try:
            description = self._description.result(_START_SEC)
            if description["code"] != code_digest():
                raise hab.HabError(f"The Ray node {self.name} has another version of hab.", _INSTALL)
            if description["cause"]:
                raise hab.HabError(f"On the Ray node {self.name}: {description['cause']}", description["fix"])
        except (RayError, TimeoutError) as error:
            self.is_lost = True
            raise hab.HabError(f"hab cannot start on the Ray node {self.name}: {_reason(error)}", _INSTALL) from error
        except hab.HabError:
            self.is_lost = True  # So that the node is checked again, in case it has been fixed.
            raise

    async def started(self) -> None:
        """Run `check` without blocking other attempts while a new node's worker starts."""
        await asyncio.to_thread(self.check)

    def jail(self, layout: jail.Layout) -> hosts.Jail:
        return _RemoteJail(self, layout)

    async def call(self, method: str, *arguments: object) -> Any:
        """Call a method of the node's `Worker`. Any failure is a fault of the sandbox."""
        try:
            return await getattr(self._worker, method).remote(*arguments)
        except RayTaskError as error:
            raise hab.Fault(hab.Ending.SANDBOX, f"On the Ray node {self.name}: {_reason(error)}") from error
        except RayError as error:
            self.is_lost |= isinstance(error, RayActorError)
            raise hab.Fault(hab.Ending.SANDBOX, f"The Ray node {self.name} was lost: {_reason(error)}") from error

    async def copy(self, source: Path) -> Path:
        """The node's copy of an archive's files or of a cached folder, which is sent if the node's cache lacks it."""
        key = await asyncio.to_thread(cache.key_of, source)
        if key not in self._copying:
            self._copying[key] = asyncio.create_task(self._copy(key, source))
            self._copying[key].add_done_callback(lambda _: self._copying.pop(key))
        return await asyncio.shield(self._copying[key])

    async def _copy(self, key: str, source: Path) -> Path:
        if found := await self.call("find", key):
            return Path(found)
        unpacking, streams = await self.call_with_connection("unpack", key)
        if streams:
            _, writer = streams
            unpacking.add_done_callback(lambda _: writer.transport.abort())
            try:
                with suppress(OSError):  # The call reports the error.
                    await _send(source, writer)
            except BaseException:
                unpacking.cancel()
                raise
        return Path(await unpacking)

    async def call_with_connection(self, method: str, argument: object) -> tuple[asyncio.Task[Any], Streams | None]:
        """Begin a call whose worker connects to this process. There are no streams if the call ended first."""
        arrived: asyncio.Future[Streams] = asyncio.get_running_loop().create_future()

        def admit(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            writer.transport.abort() if arrived.done() else arrived.set_result((reader, writer))

        settings = tls.context(self._description.result()["certificate"], is_server=True)
        server = await asyncio.start_server(admit, _own_address(), 0, ssl=settings)
        host, port = server.sockets[0].getsockname()[:2]
        call = asyncio.create_task(self.call(method, Driver(host, port, tls.certificate()), argument))
        either: list[asyncio.Future[Any]] = [arrived, call]
        try:
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            if not arrived.cancel():
                arrived.result()[1].transport.abort()
            # Close the server only after the call ends: asyncio leaks a connection that arrives as it closes.
            await asyncio.wait([asyncio.gather(call, return_exceptions=True)], timeout=_STOP_SEC)
            raise
        finally:
            server.close()
        return call, None if arrived.cancel() else arrived.result()


class _RemoteJail(hosts.Jail):
    """A sandbox on a node, which lasts as long as one call of `Worker.run`."""

    def __init__(self, node: Node, layout: jail.Layout) -> None:
        self._node = node
        self._layout = layout
        self._running: asyncio.Task[str] | None = None
        self._channel: Channel | None = None

    async def start(self) -> Channel:
        mounts = {target: await self._node.copy(source) for target, source in self._layout.mounts.items()}
        running, streams = await self._node.call_with_connection("run", attrs.evolve(self._layout, mounts=mounts))
        self._running = asyncio.create_task(self._ending(running))
        if streams is None:
            raise hab.Fault(hab.Ending.SANDBOX, await self._running)
        self._channel = Channel(*streams, f"The sandbox on the Ray node {self._node.name}")
        return self._channel

    async def stop(self) -> str:
        if self._channel:
            self._channel.close()
        if self._running is None:
            return ""
        await asyncio.wait([self._running], timeout=_STOP_SEC)
        return self._running.result() if self._running.done() and not self._running.cancelled() else ""

    async def _ending(self, running: asyncio.Task[str]) -> str:
        """Why the sandbox ended. A machine that loses power closes no connection, but Ray notices."""
        try:
            return f"On the Ray node {self._node.name}: {await running}"
        except hab.Fault as fault:
            if self._channel:
                self._channel.close(fault)
            return fault.message


async def _send(source: Path, writer: asyncio.StreamWriter) -> None:
    """Send an archive, or a folder packed as an archive, in the form that `Worker.unpack` reads."""
    command = ["tar", "-c", "-C", str(source), "-f", "-", "."] if source.is_dir() else ["cat", str(source)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        while process.stdout and (chunk := await asyncio.to_thread(process.stdout.read, _CHUNK)):
            writer.write(len(chunk).to_bytes(LENGTH_BYTES) + chunk)
            await writer.drain()
    if process.returncode:
        raise hab.Fault(hab.Ending.SANDBOX, f"Cannot read {source} to send it to a Ray node.")
    writer.write(bytes(LENGTH_BYTES))


def _reason(error: Exception) -> str:
    """Ray's messages are many lines, of which the last says what happened."""
    return (str(error).strip().splitlines() or ["it did not answer."])[-1].strip()[:400]
