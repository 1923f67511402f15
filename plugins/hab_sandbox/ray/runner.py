"""The runner `ray`: reserve a place on the cluster, and run the attempt as on local bubblewrap but for its host."""

import importlib.metadata
import importlib.util
import os
import tomllib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import attrs

import hab
from hab.files import read_text

if TYPE_CHECKING:
    from hab_sandbox.ray.cluster import Cluster, Resources

#: What an attempt reserves if its suite says that it mostly waits for its model.
_FEWEST_CPUS = 0.25


class RayRunner(hab.Runner):
    """The harness, model calls and record stay in this process. Only commands and files travel to a node."""

    name = "ray"
    sandboxes = ("ray",)

    @property
    def version(self) -> str:
        return f"{importlib.metadata.version('ray')}+harbor.{_harbor().version}"

    def choose_sandbox(self, name: str | None, options: hab.Json, tasks: Sequence[hab.Task]) -> hab.SandboxSettings:
        from hab_sandbox import hosts

        if name not in (None, "ray"):
            raise hab.HabError(f"The runner ray has no sandbox named {name}.", "Leave out --runner.")
        cluster = connect()
        with hosts.use(cluster.checked_nodes()[0]):
            options = _harbor().choose_sandbox("bubblewrap", options, tasks).options
        for needed, task in {_needs(task, options): task for task in tasks}.items():
            cluster.check_fit(needed, f"the task {task.id}")
        return hab.SandboxSettings("ray", options, is_remote=True)

    def prepare(self, sandbox: hab.SandboxSettings, tasks: Sequence[hab.Task], toolkits: Sequence[hab.Toolkit]) -> None:
        from hab_sandbox import hosts

        for node in {node.machine: node for node in connect().checked_nodes()}.values():
            with hosts.use(node):
                _harbor().prepare(_bubblewrap(sandbox), tasks, toolkits)

    async def execute(self, job: hab.Job) -> hab.Execution:
        from hab_sandbox import hosts

        try:
            async with connect().reserve(_needs(job.task, job.sandbox.options)) as node:
                with hosts.use(node):
                    return await _harbor().execute(attrs.evolve(job, sandbox=_bubblewrap(job.sandbox)))
        except (hab.Fault, hab.HabError) as error:
            return hab.Execution(failure=hab.Failure(hab.Ending.SANDBOX, str(error)))

    def recover(self, folder: Path, attempt_id: str, task: hab.Task) -> hab.Execution | None:
        return _harbor().recover(folder, attempt_id, task)

    async def clean(self, folder: Path, sandbox: hab.SandboxSettings) -> None:
        await _harbor().clean(folder, _bubblewrap(sandbox))


def connect() -> "Cluster":
    """The cluster at RAY_ADDRESS. Raises `HabError`."""
    if importlib.util.find_spec("ray") is None or _ray_version() < (2, 61):  # The first with a token by default.
        fix = "Install its extra: `pip install '.[ray]'` in the checkout."
        raise hab.HabError("The sandbox ray needs Ray 2.61 or later.", fix)
    if not (address := os.environ.get("RAY_ADDRESS", "").strip()):
        fix = "Start a cluster as docs/reference/sandboxes.md shows, and set it to the head's HOST:PORT."
        raise hab.HabError("RAY_ADDRESS is not set.", fix)
    # Under `uv run`, Ray would copy the working directory to every node, and with it any .env file.
    os.environ.setdefault("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")
    os.environ.setdefault("RAY_ENABLE_AUTO_CONNECT", "0")  # Never start a cluster by accident.
    os.environ.setdefault("RAY_DISABLE_FAILURE_SIGNAL_HANDLER", "1")
    from hab_sandbox.ray.cluster import Cluster

    return Cluster.join(address)


def _ray_version() -> tuple[int, ...]:
    return tuple(map(int, importlib.metadata.version("ray").split(".")[:2]))


def _needs(task: hab.Task, options: hab.Json) -> "Resources":
    """The cores that the attempt keeps busy, and the memory limit of its sandbox or its verifier's."""
    from hab_sandbox.ray.cluster import Resources

    cpus = _FEWEST_CPUS
    with suppress(hab.HabError):  # A task of no installed suite, such as the doctor's.
        cpus = max(cpus, hab.registry().suite(task.suite).cpus(task))
    config = tomllib.loads(read_text(task.path / "task.toml"))
    agent = config.get("environment", {})
    machines = (agent, config.get("verifier", {}).get("environment", agent))
    memory_mb = max(map(_memory_mb, machines))
    return Resources(float(options.get("override_cpus") or cpus), int(options.get("override_memory_mb") or memory_mb))


def _memory_mb(machine: hab.Json) -> int:
    from hab_sandbox.hosts import DEFAULT_MEMORY_MB

    if size := machine.get("memory", "").strip().upper():  # Harbor's older form, such as "4G".
        return int(float(size[:-1]) * {"G": 1024, "M": 1, "K": 1 / 1024}[size[-1]])
    return int(machine.get("memory_mb") or DEFAULT_MEMORY_MB)


def _harbor() -> hab.Runner:
    return hab.registry().runner("harbor")


def _bubblewrap(sandbox: hab.SandboxSettings) -> hab.SandboxSettings:
    return hab.SandboxSettings("bubblewrap", sandbox.options)
