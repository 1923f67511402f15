"""`hab.Sandbox` over any of Harbor's environments, with the harness's toolkits installed."""

import asyncio
import posixpath
import shlex
import tarfile
import tempfile
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Self, cast, override

from filelock import FileLock
from harbor.environments.base import BaseEnvironment
from harbor.environments.tar_transfer import remote_unpack_command

import hab
from hab_harbor.sandbox.bubblewrap import Bubblewrap
from hab_harbor.sandbox.relay import MissingTools, Pipe, Relay, connect
from hab_harbor.trial_results import regular_file
from hab_sandbox import cache
from hab_sandbox.channel import Channel, Killed
from hab_sandbox.sandbox import GuestSandbox

_COPY_TIMEOUT_SEC = 300
_UNPACK_TIMEOUT_SEC = 600
#: A relay runs a command for every 32 KiB that it sends, so more than this is uploaded as a file.
_MAX_RELAYED_BYTES = 96 << 10


class HarborSandbox(GuestSandbox):
    """The guest is reached over its socket on bubblewrap, and elsewhere over a relay.

    An agent can kill the relay's guest. That is not a fault: its commands end as killed, and a new guest starts.
    If the agent has removed bash or python3, which the guest needs, the agent is stopped.
    """

    def __init__(self, environment: BaseEnvironment, relay: Relay | Pipe | None, answer_path: str | None) -> None:
        super().__init__(
            relay.channel if relay else cast(Bubblewrap, environment).channel,
            answer_path,
            environment.variables() if isinstance(environment, Bubblewrap) else {},
        )
        self._environment = environment
        self._relay = relay
        self._restarting = asyncio.Lock()

    @classmethod
    @asynccontextmanager
    async def open(
        cls, environment: BaseEnvironment, *, answer_path: str | None = None, toolkits: Sequence[hab.Toolkit] = ()
    ) -> AsyncIterator[Self]:
        """Wrap an environment that has been started and not yet used."""
        if isinstance(environment, Bubblewrap):
            await environment.add_toolkits(toolkits)
        has_socket = isinstance(environment, Bubblewrap) and environment.options.relay == "socket"
        sandbox = cls(environment, None if has_socket else await connect(environment), answer_path)
        try:
            hello = await sandbox.prepare(toolkits)
            if not isinstance(environment, Bubblewrap):
                for toolkit in toolkits:
                    fitting = toolkit.for_python(hello.python) if toolkit.for_python else toolkit
                    await upload_toolkit(environment, fitting, hello.machine)
            yield sandbox
        finally:
            if sandbox._relay:
                await sandbox._relay.stop(tell_guest=not sandbox._channel.lost)

    async def with_environment[T](self, use: Callable[[BaseEnvironment], Awaitable[T]]) -> T:
        """Give a stock agent the Harbor environment. Its commands get the same variables as a harness's."""
        with self._environment.scoped_exec_env(self._variables):
            return await use(self._environment)

    @override
    async def write_files(self, files: hab.Json, contents: bytes) -> None:
        if not isinstance(self._relay, Relay) or len(contents) <= _MAX_RELAYED_BYTES:
            return await super().write_files(files, contents)
        remote = f"/tmp/hab-files-{uuid.uuid4().hex}"
        with tempfile.TemporaryDirectory(prefix="hab-files-") as private:
            await asyncio.to_thread((local := Path(private, "contents")).write_bytes, contents)
            local.chmod(0o644)  # The guest may not be the user that uploads it.
            try:
                await self._environment.upload_file(local, remote)
                await self._channel.about_files("write_files", {"files": files, "contents_at": remote})
                await self._environment.exec(f"rm -f {remote}", user="root")
            except Exception as error:
                raise hab.Fault(hab.Ending.SANDBOX, f"Cannot send a checkpoint to the sandbox: {error}") from error

    @override
    async def finish(self) -> bytes | None:
        try:
            return await super().finish()
        except hab.Stop:
            return await self._copy_answer()

    async def _copy_answer(self) -> bytes | None:
        """Download the answer through the environment, since there is no guest."""
        if not self._answer_path:
            raise hab.Fault(hab.Ending.VERIFIER, "The agent removed bash or python3, so its verifier cannot be run.")
        # An environment does not distinguish a missing file from a failure, so download the folder and look here.
        folder, name = posixpath.split(self._answer_path)
        with tempfile.TemporaryDirectory(prefix="hab-answer-") as scratch:
            try:
                await asyncio.wait_for(self._environment.download_dir(folder, scratch), _COPY_TIMEOUT_SEC)
            except Exception as error:
                cause = f"The agent removed bash or python3, and its answer cannot be taken: {error}"
                raise hab.Fault(hab.Ending.VERIFIER, cause) from error
            return regular_file(Path(scratch), name, hab.Task.MAX_ANSWER_BYTES)

    @override
    async def _live_channel(self) -> Channel:
        async with self._restarting:
            if self._relay and isinstance(self._channel.lost, Killed):
                await self._relay.stop(tell_guest=False)
                try:
                    self._relay = await connect(self._environment)
                except MissingTools as error:
                    raise hab.Stop(hab.Ending.KILLED, "The agent removed the sandbox's bash or python3.") from error
                await self._reconnect(self._relay.channel)
        return self._channel


async def upload_toolkit(environment: BaseEnvironment, toolkit: hab.Toolkit, machine: str) -> None:
    folder = await asyncio.to_thread(cache.toolkit_folder, toolkit, machine)
    if environment.capabilities.mounted:  # A container on this machine, which needs no tar of its own.
        await environment.exec(f"mkdir -p {shlex.quote(toolkit.path)}", user="root")
        await environment.upload_dir(folder, toolkit.path)
        return
    # Harbor's `upload_dir` would compress the folder for every attempt, on the event loop that they all share.
    archive, remote = await asyncio.to_thread(_packed, folder), f"/tmp/hab-{toolkit.name}.tar.gz"
    await environment.upload_file(archive, remote)
    unpack = f"{remote_unpack_command(remote, toolkit.path, no_same_owner=True)} && rm {remote}"
    done = await environment.exec(unpack, user="root", timeout_sec=_UNPACK_TIMEOUT_SEC)
    if done.return_code:
        archive.unlink(missing_ok=True)  # It may be damaged, so the retry packs a new archive.
        output = f"{done.stdout or ''}{done.stderr or ''}".strip()[-300:]
        raise hab.Fault(hab.Ending.SANDBOX, f"Cannot unpack {toolkit.name} in the sandbox: {output}")


def _packed(folder: Path) -> Path:
    """An archive of the folder, made once and cached beside it."""
    archive = Path(f"{folder}.tar.gz")
    with FileLock(f"{archive}.lock"):
        if not archive.exists():
            with tarfile.open(draft := Path(f"{archive}.part"), "w:gz", compresslevel=3) as packing:
                packing.add(folder, ".")
            draft.replace(archive)
    return archive
