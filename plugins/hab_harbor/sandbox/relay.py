"""Channels to the guest in a Harbor environment: one open command in a container, or else only Harbor's `exec`."""

import asyncio
import base64
import functools
import io
import re
import shlex
import socket
import subprocess
import uuid
import zipfile
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Self

from harbor.environments.base import BaseEnvironment, ExecResult
from harbor.models.task.config import NetworkMode

import hab
from hab_harbor.compat import container_exec, is_container, quick_exec
from hab_sandbox import guest
from hab_sandbox.channel import Channel, Killed
from hab_sandbox.guest.mailbox import MAX_PIECE_BYTES, POLL_SEC

#: Once encoded, this still fits the shortest command line that a provider allows, 64 KiB.
_MAX_SENT_BYTES = 32 << 10
_RETRY_AFTER_SEC = (0, 0.5, 2, 8)
_EXEC_TIMEOUT_SEC = 6 * POLL_SEC
# Some environments mix their own messages, and the command itself, into its output.
_REPLY = re.compile(r"<<<([\w+/=]*)>>>")
_NOT_FOUND = 127
#: The exit statuses of a process that a signal ended. An engine gives others, such as 255, for its own errors.
_SIGNALLED = range(129, 193)
# Harbor's agents install what an image lacks in the same way.
_INSTALL_PYTHON = (
    "apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends python3"
    " || apk add python3 || dnf install -y python3"
)
_INSTALL_TIMEOUT_SEC = 600
# If the sandbox has a proxy, the gateway on loopback must be exempt from it.
_START = """import base64, importlib, os, sys, tempfile
with tempfile.NamedTemporaryFile(suffix=".zip") as package:
    package.write(base64.b64decode(sys.argv[1])); package.flush(); sys.path.insert(0, package.name)
    program = importlib.import_module("guest." + sys.argv[2])
if any(value for name, value in os.environ.items() if name.lower() in ("http_proxy", "all_proxy")):
    direct = os.environ.get("no_proxy") or os.environ.get("NO_PROXY") or "localhost"
    os.environ["no_proxy"] = os.environ["NO_PROXY"] = direct if direct == "*" else direct + ",127.0.0.1"
program.main(*sys.argv[3:])"""
_CHECK_VERSION = "import sys; sys.exit(sys.version_info < (3, 8))"
_CALL = f"""import _socket, sys
reply = b""
try:
    mailbox = _socket.socket(_socket.AF_UNIX); mailbox.settimeout({3 * POLL_SEC}); mailbox.connect("\\0" + sys.argv[1])
    mailbox.sendall(sys.argv[2].encode() + b"\\n")
    for data in iter(lambda: mailbox.recv(1 << 20), b""): reply += data
except OSError: reply = b""
print("<" * 3 + reply.decode() + ">" * 3)"""


class MissingTools(hab.Fault):
    """The sandbox works, but it has no bash or python3 to start a guest with."""


async def connect(environment: BaseEnvironment) -> "Relay | Pipe":
    """Start a guest in the environment. Raises `Fault`."""
    return await (Pipe.start(environment) if is_container(environment) else Relay.start(environment))


class Pipe:
    """Runs the guest as one command of a container engine, whose standard input and output are the channel."""

    def __init__(self, channel: Channel, far_end: socket.socket, client: asyncio.subprocess.Process) -> None:
        self.channel, self._client = channel, client
        self._watching = asyncio.create_task(self._watch(far_end))

    @classmethod
    async def start(cls, environment: BaseEnvironment) -> Self:
        await _run_python(environment, _python(_CHECK_VERSION))
        command = await container_exec(environment, f"exec {_python(_START, _package(), 'stdio')}")
        near_end, far_end = socket.socketpair()
        # In a session of its own, since Ctrl-C must not look like the agent killing the guest.
        client = await asyncio.create_subprocess_exec(
            *command, stdin=far_end.fileno(), stdout=far_end.fileno(), stderr=subprocess.PIPE, start_new_session=True
        )
        return cls(await Channel.over(near_end), far_end, client)

    async def stop(self, *, tell_guest: bool) -> None:
        self.channel.close()  # The guest exits at the end of its input.
        _, running = await asyncio.wait([self._watching], timeout=5)
        if running:
            self._client.kill()
            await self._watching

    async def _watch(self, far_end: socket.socket) -> None:
        """Holding `far_end` keeps the channel open until the exit status says who ended the guest."""
        with far_end:
            _, complaint = await self._client.communicate()
            status = self._client.returncode or 0
            problem = complaint.decode(errors="replace").strip()[-300:] or f"exit status {status}"
            fault = hab.Fault(hab.Ending.SANDBOX, f"The sandbox no longer runs commands: {problem}")
            self.channel.close(Killed() if status in _SIGNALLED else fault)


class Relay:
    """Reaches the guest's mailbox with one command for each piece sent, and a long poll for what comes back."""

    channel: Channel
    _far_end: socket.socket
    _carrying: asyncio.Task[None]

    def __init__(self, environment: BaseEnvironment) -> None:
        self._environment = environment
        self._name = f"hab-{uuid.uuid4().hex}"

    @classmethod
    async def start(cls, environment: BaseEnvironment) -> Self:
        relay = cls(environment)
        await _run_python(environment, _python(_START, _package(), "mailbox", relay._name))
        near_end, relay._far_end = socket.socketpair()
        relay._far_end.setblocking(False)
        relay.channel = await Channel.over(near_end)
        relay._carrying = asyncio.create_task(relay._carry())
        return relay

    async def stop(self, *, tell_guest: bool) -> None:
        self.channel.close()
        if tell_guest:  # This also ends the poll. Cancelling it would leave the engine's client running.
            with suppress(hab.Fault):
                await self._call("quit", 0)
            await asyncio.wait([self._carrying], timeout=5)
        self._carrying.cancel()
        self._carrying.add_done_callback(lambda _: self._far_end.close())
        await asyncio.wait([self._carrying])

    async def _carry(self) -> None:
        """Carry the channel's two byte streams. An error in either direction closes the channel with a fault."""
        try:
            async with asyncio.TaskGroup() as directions:
                directions.create_task(self._send())
                directions.create_task(self._poll())
        except ExceptionGroup as errors:
            error = errors.exceptions[0]
            self.channel.close(error if isinstance(error, hab.Fault) else hab.Fault(hab.Ending.SANDBOX, repr(error)))

    async def _send(self) -> None:
        loop, offset = asyncio.get_running_loop(), 0
        with suppress(ConnectionError):
            while data := await loop.sock_recv(self._far_end, _MAX_SENT_BYTES):
                await self._call("send", offset, data)
                offset += len(data)

    async def _poll(self) -> None:
        loop, offset = asyncio.get_running_loop(), 0
        while True:
            data = await self._call("poll", offset)
            offset += len(data)
            await loop.sock_sendall(self._far_end, data)

    async def _call(self, verb: str, offset: int, data: bytes = b"") -> bytes:
        command = _python(_CALL, self._name, f"{verb}:{offset}:{base64.b64encode(zlib.compress(data)).decode()}")
        problem = ""
        for delay in _RETRY_AFTER_SEC:
            await asyncio.sleep(delay)
            try:
                done = await quick_exec(self._environment, command, _EXEC_TIMEOUT_SEC)
                found = _REPLY.search(done.stdout or "")
                if found and found[1]:
                    return zlib.decompressobj().decompress(base64.b64decode(found[1]), MAX_PIECE_BYTES)
            except Exception as error:
                problem = str(error)
            else:
                if found or _found_no_program(done):
                    raise Killed
                problem = done.stderr or done.stdout or f"exit status {done.return_code}"
            if self.channel.lost:
                break
        raise hab.Fault(hab.Ending.SANDBOX, f"The sandbox no longer runs commands: {problem.strip()[-300:]}")


async def _run_python(environment: BaseEnvironment, command: str) -> None:
    """Run a Python command, and install Python first if the image lacks it and has a network."""
    try:
        started = await environment.exec(command, timeout_sec=_EXEC_TIMEOUT_SEC)
        if started.return_code == _NOT_FOUND and environment.network_policy.network_mode == NetworkMode.PUBLIC:
            await environment.exec(_INSTALL_PYTHON, user="root", timeout_sec=_INSTALL_TIMEOUT_SEC)
            started = await environment.exec(command, timeout_sec=_EXEC_TIMEOUT_SEC)
    except Exception as error:
        raise hab.Fault(hab.Ending.SANDBOX, f"The sandbox runs no commands: {error}") from error
    if started.return_code:
        output = f"{started.stdout or ''}{started.stderr or ''}".strip()[-300:]
        kind = MissingTools if _found_no_program(started) else hab.Fault
        raise kind(hab.Ending.SANDBOX, f"The task's image needs bash and python3, version 3.8 or later: {output}")


def _found_no_program(done: ExecResult) -> bool:
    """A container engine that cannot find bash may not exit with a shell's 127."""
    return done.return_code == _NOT_FOUND or "executable file not found" in f"{done.stdout}{done.stderr}"


def _python(source: str, *arguments: str) -> str:
    return shlex.join(["python3", "-I", "-S", "-c", source, *arguments])


@functools.cache
def _package() -> str:
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for path in Path(guest.__file__).parent.glob("*.py"):
            archive.writestr(f"guest/{path.name}", path.read_bytes())
    return base64.b64encode(packed.getvalue()).decode()
