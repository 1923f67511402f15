"""A Harbor environment that needs no engine, image or account: Linux namespaces over the host's own tools."""

import asyncio
import shlex
import shutil
import tempfile
from collections.abc import Sequence
from contextvars import ContextVar
from pathlib import Path, PurePosixPath
from typing import Any, Literal, override

from harbor.environments.base import BaseEnvironment, EnvironmentPath, ExecResult
from harbor.environments.capabilities import EnvironmentCapabilities, EnvironmentResourceCapabilities
from harbor.environments.options import EnvironmentOptions
from pydantic import Field

import hab
from hab.files import make_private
from hab.privacy import is_restricted
from hab_harbor.renderer import DATA_FOLDER
from hab_harbor.sandbox.dockerfile import NeedsContainer, NeedsDefaultNetwork, Recipe, omits_network_mode, read_recipe
from hab_harbor.trial_results import UNPACKED_PREFIX
from hab_sandbox import cache, hosts, jail
from hab_sandbox.channel import Channel

_PACKAGES = "/opt/packages"
_MAX_OUTPUT_BYTES = 16 << 20
_MAX_DOWNLOADED_BYTES = hab.Task.MAX_ANSWER_BYTES
_MAX_DOWNLOADED_FILES = 1000
#: The starting trial's toolkits, if they are already known. Its sandbox then need not restart to mount them.
expected_toolkits: ContextVar[Sequence[hab.Toolkit]] = ContextVar("toolkits", default=())
#: The starting trial's data is to be in the sandbox's memory, where files have other inodes and another order.
is_varied: ContextVar[bool] = ContextVar("is_varied", default=False)
_MAX_VARIED_BYTES = 128 << 20


class BubblewrapOptions(EnvironmentOptions):
    """The `--sandbox-option`s that only bubblewrap has."""

    max_processes: int = Field(default=512, ge=32, description="The most processes and threads in one sandbox.")
    offline: bool = Field(default=False, description="Run a task that does not mention the network, with none.")
    relay: Literal["socket", "exec"] = Field(
        default="socket", description="`exec` reaches the sandbox as a remote one is reached, which is for tests."
    )


class Bubblewrap(BaseEnvironment):
    """One sandbox with no network, in which one user owns everything that can be written. `user` is ignored."""

    options_model = BubblewrapOptions
    options: BubblewrapOptions

    _recipe: Recipe
    _bind_mounts: dict[str, Path]
    _unpacked: Path | None = None
    _jail: hosts.Jail | None = None
    _channel: Channel | None = None

    @staticmethod
    @override
    def type() -> str:
        return "bubblewrap"

    @property
    @override
    def capabilities(self) -> EnvironmentCapabilities:
        return EnvironmentCapabilities(disable_internet=True)

    @classmethod
    @override
    def resource_capabilities(cls) -> EnvironmentResourceCapabilities:
        return EnvironmentResourceCapabilities(memory_limit=True, fractional_cpus=True)

    @classmethod
    @override
    def preflight(cls, kwargs: dict[str, Any] | None = None) -> None:
        """Start an empty sandbox. Like Harbor's own environments, raises `SystemExit` with the fix."""
        super().preflight(kwargs)
        try:
            hosts.current().check()
        except hab.HabError as error:
            raise SystemExit(str(error)) from error

    @override
    def _validate_definition(self) -> None:
        """Validation is left to `start`, where an error fails one trial. Here it would end Harbor's whole job."""

    @property
    def channel(self) -> Channel:
        if self._channel is None:
            raise hab.Fault(hab.Ending.SANDBOX, "The sandbox has not been started.")
        return self._channel

    def variables(self, extra: dict[str, str] | None = None) -> dict[str, str]:
        """The environment of a command: the Dockerfile's, the task's and the job's."""
        cpus = str(max(1, round(self.task_env_config.cpus or 1)))
        packages = {"PYTHONPATH": _PACKAGES, "OMP_NUM_THREADS": cpus} if self._recipe.packages else {}
        merged = packages | self._recipe.env | (self._merge_env(extra) or {})
        if packages and merged["PYTHONPATH"] != _PACKAGES:
            merged["PYTHONPATH"] += f":{_PACKAGES}"
        return merged

    @override
    async def start(self, force_build: bool) -> None:
        try:
            self._recipe = read_recipe(self.environment_dir, self.task_env_config)
            if omits_network_mode(self.task_env_config) and not self.options.offline:
                raise NeedsDefaultNetwork
        except NeedsContainer as reason:
            fix = f"Use Docker or Podman.{reason.alternative}"
            raise hab.HabError(f"The task needs a container: {reason}.", fix) from None
        if self._host_mounts:
            raise hab.HabError("Bubblewrap takes no mounts.", "Use Docker or Podman.")
        self._bind_mounts = await self._data_mount(self._recipe.data) if self._recipe.data else {}
        if packages := self._recipe.packages:
            self._bind_mounts[_PACKAGES] = await asyncio.to_thread(
                cache.packages_folder, packages, hosts.current().machine
            )
        if self.environment_dir.name == "environment":  # The agent's sandbox, not the verifier's.
            self._bind_mounts |= await _toolkit_mounts(expected_toolkits.get())
        await self._launch()

    async def _data_mount(self, archive: Path) -> dict[str, Path]:
        """The mount for the task's data. Restricted data is never cached, and on another machine stays in memory."""
        if is_varied.get() and archive.stat().st_size <= _MAX_VARIED_BYTES:
            return {}
        task = hab.Task.load(self.environment_dir.parent)
        if not task.in_place and not is_restricted(task.metadata):
            return {DATA_FOLDER: archive}
        if is_restricted(task.metadata):  # Under `harbor run`, this may be the only hab code that can protect the job.
            trial = self.trial_paths.trial_dir
            make_private(trial.parent if (trial.parent / "job.log").exists() else trial)
        if not isinstance(hosts.current(), hosts.LocalHost):
            return {}
        self._unpacked = Path(tempfile.mkdtemp(prefix=UNPACKED_PREFIX, dir=self.trial_paths.trial_dir)).absolute()
        return {DATA_FOLDER: await asyncio.to_thread(_unpack, archive, self._unpacked / "data")}

    async def add_toolkits(self, toolkits: Sequence[hab.Toolkit]) -> None:
        """Restart with the toolkits mounted, unless they already are. A running sandbox cannot gain a mount."""
        if missing := [toolkit for toolkit in toolkits if toolkit.path not in self._bind_mounts]:
            self._bind_mounts |= await _toolkit_mounts(missing)
            await self._end_jail()
            await self._launch()

    async def _launch(self) -> None:
        config = self.task_env_config
        memory_mb = config.memory_mb or hosts.DEFAULT_MEMORY_MB
        sent = None if DATA_FOLDER in self._bind_mounts else self._recipe.data
        disk_mb = (config.storage_mb or memory_mb) + (2 * sent.stat().st_size >> 20 if sent else 0)
        layout = jail.Layout(
            workdir=self._recipe.workdir,
            folders=(*self._recipe.folders, *self._mount_targets()),
            mounts=self._bind_mounts,
            hidden=(self.environment_dir.parents[1], self.trial_paths.trial_dir.absolute().parents[1]),
            limits=jail.Limits(memory_mb, disk_mb, self.options.max_processes, config.cpus or 1),
        )
        self._jail = hosts.current().jail(layout)
        self._channel = await self._jail.start()
        try:
            await self._channel.hello()
        except hab.Fault as error:
            complaint = await self._jail.stop() or error.message
            raise hab.Fault(hab.Ending.SANDBOX, f"Bubblewrap did not start: {complaint[-500:]}") from error
        if sent:
            await send_data(self, sent)
        for source, target in self._recipe.copies:
            await (self.upload_dir if source.is_dir() else self.upload_file)(source, target)

    @override
    async def stop(self, delete: bool) -> None:
        try:
            await self._end_jail()
        finally:
            if self._unpacked:
                await asyncio.to_thread(shutil.rmtree, self._unpacked, ignore_errors=True)

    async def _end_jail(self) -> None:
        if self._channel:
            self._channel.close()
        if self._jail:
            await self._jail.stop()

    @override
    async def exec(
        self,
        command: str,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        timeout_sec: int | None = None,
        user: str | int | None = None,
    ) -> ExecResult:
        done = await self.channel.run(
            command, cwd=cwd, env=self.variables(env), timeout_sec=timeout_sec or None, max_bytes=_MAX_OUTPUT_BYTES
        )
        if done.timed_out:
            raise RuntimeError(f"Command timed out after {timeout_sec} seconds")  # As Harbor's Docker does.
        return ExecResult(stdout=done.stdout, stderr=done.stderr, return_code=done.exit_code)

    @override
    async def upload_file(self, source_path: Path | str, target_path: str) -> None:
        source = Path(source_path)
        await self.channel.put(target_path, source.read_bytes(), executable=bool(source.stat().st_mode & 0o100))

    @override
    async def upload_dir(self, source_dir: Path | str, target_dir: str) -> None:
        paths = {path: f"{target_dir}/{path.relative_to(source_dir)}" for path in sorted(Path(source_dir).rglob("*"))}
        folders = [target for path, target in paths.items() if path.is_dir() and not path.is_symlink()]
        await self.ensure_dirs([target_dir, *folders])
        for path, target in paths.items():
            if path.is_symlink():
                await self.exec(shlex.join(["ln", "-sfn", "--", str(path.readlink()), target]))
            elif path.is_file():
                await self.upload_file(path, target)

    # Harbor would start a shell and several programs for each of these two, and it calls them often.
    @override
    async def ensure_dirs(self, dirs: Sequence[EnvironmentPath], *, chmod: bool = True) -> None:
        await self.channel.arrange(make=list(map(str, dirs)))

    @override
    async def empty_dirs(self, dirs: Sequence[EnvironmentPath], *, chmod: bool = True) -> None:
        await self.channel.arrange(remove=list(map(str, dirs)), make=list(map(str, dirs)))

    @override
    async def download_file(self, source_path: str, target_path: Path | str) -> None:
        data = await self.channel.get(source_path, _MAX_DOWNLOADED_BYTES)
        if data is None:
            raise FileNotFoundError(f"{source_path} is missing, too large or not a regular file")
        _save(Path(target_path), data)

    @override
    async def download_dir(self, source_dir: str, target_dir: Path | str) -> None:
        """Download only regular files, up to a limit on their number and total size."""
        Path(target_dir).mkdir(parents=True, exist_ok=True)
        room = _MAX_DOWNLOADED_BYTES
        for name in map(PurePosixPath, await self.channel.files(source_dir, _MAX_DOWNLOADED_FILES)):
            escapes = name.is_absolute() or ".." in name.parts
            if not escapes and (data := await self.channel.get(f"{source_dir}/{name}", room)) is not None:
                room -= len(data)
                _save(Path(target_dir, name), data)


async def send_data(environment: BaseEnvironment, archive: Path) -> None:
    """Unpack a task's data in a running sandbox."""
    await environment.upload_file(archive, copy := "/tmp/data.tar")
    unpack = f"mkdir -p {DATA_FOLDER} && tar -xf {copy} -C {DATA_FOLDER} && rm {copy}"
    done = await environment.exec(unpack, user="root")
    if done.return_code:
        output = done.stderr or done.stdout or ""
        raise hab.Fault(hab.Ending.SANDBOX, f"Cannot unpack the task's data: {output[-300:]}")


def _unpack(archive: Path, folder: Path) -> Path:
    folder.mkdir()
    with archive.open("rb") as file:
        cache.extract(file, folder)
    folder.chmod(0o755)  # The sandbox's user may not be its owner.
    return folder


def _save(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)


async def _toolkit_mounts(toolkits: Sequence[hab.Toolkit]) -> dict[str, Path]:
    return {kit.path: await asyncio.to_thread(cache.toolkit_folder, kit, hosts.current().machine) for kit in toolkits}
