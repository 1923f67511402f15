"""The runners `harbor` and `ray`. Harbor takes a second to import, so each method imports what it needs."""

import importlib.metadata
import warnings
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import attrs

import hab
from hab.files import read_text
from hab_harbor.trial_results import load_execution, trial_folder
from hab_sandbox.ray import connect

if TYPE_CHECKING:
    from hab_sandbox.ray.cluster import Resources

#: What an attempt reserves on Ray if its suite says that it mostly waits for its model.
_MIN_CPUS = 0.25


class HarborRunner(hab.Runner):
    """Runs each attempt as one of Harbor's trials, in any of its environments."""

    name = "harbor"

    @property
    def version(self) -> str:
        return importlib.metadata.version("harbor")

    def choose_sandbox(self, name: str | None, options: hab.Json, tasks: Sequence[hab.Task]) -> hab.SandboxSettings:
        from hab_harbor.sandbox.choice import choose

        return choose(name, options, tasks)

    def prepare(self, sandbox: hab.SandboxSettings, tasks: Sequence[hab.Task], toolkits: Sequence[hab.Toolkit]) -> None:
        from hab_harbor.sandbox import choice
        from hab_sandbox import cache, hosts
        from hab_toolkits.packages import IMAGE_PYTHON

        # For a container or remote sandbox this is a guess. Each attempt checks, and installs again if it was wrong.
        machine = hosts.current().machine if sandbox.name.startswith(choice.LOCAL) else "x86_64"
        for toolkit in toolkits:
            for_image = toolkit.for_python if sandbox.name != "bubblewrap" else None
            cache.toolkit_folder(for_image(IMAGE_PYTHON) if for_image else toolkit, machine)
        if sandbox.name == "bubblewrap":
            for packages in {task.packages for task in tasks if task.packages}:
                cache.packages_folder(packages, machine)

    async def execute(self, job: hab.Job) -> hab.Execution:
        from hab_harbor.trials import execute

        return await execute(job)

    def recover(self, folder: Path, attempt_id: str, task: hab.Task) -> hab.Execution | None:
        return load_execution(trial_folder(folder, attempt_id))

    async def clean(self, folder: Path, sandbox: hab.SandboxSettings) -> None:
        from hab_harbor.compat import release_loop
        from hab_harbor.sandbox.leftovers import clean

        await release_loop()
        await clean(folder, sandbox)


class RayRunner(HarborRunner):
    """Runs each attempt as on local bubblewrap, but starts its sandbox on a node of a Ray cluster.

    The harness, model calls and record stay in this process. Only commands and files travel to the node.
    """

    name = "ray"
    sandboxes = ("ray",)

    @property
    def version(self) -> str:
        return f"{importlib.metadata.version('ray')}+harbor.{super().version}"

    def choose_sandbox(self, name: str | None, options: hab.Json, tasks: Sequence[hab.Task]) -> hab.SandboxSettings:
        from hab_sandbox import hosts

        if name not in (None, "ray"):
            raise hab.HabError(f"The runner ray has no sandbox named {name}.", "Leave out --runner.")
        cluster = connect()
        with hosts.use(cluster.checked_nodes()[0]):
            options = super().choose_sandbox("bubblewrap", options, tasks).options
        for needed, task in {_resources(task, options): task for task in tasks}.items():
            cluster.check_fit(needed, f"the task {task.id}")
        return hab.SandboxSettings("ray", options, is_remote=True)

    def prepare(self, sandbox: hab.SandboxSettings, tasks: Sequence[hab.Task], toolkits: Sequence[hab.Toolkit]) -> None:
        from hab_sandbox import hosts

        for node in {node.machine: node for node in connect().checked_nodes()}.values():
            with hosts.use(node):
                super().prepare(_as_bubblewrap(sandbox), tasks, toolkits)

    async def execute(self, job: hab.Job) -> hab.Execution:
        from hab_sandbox import hosts

        try:
            async with connect().reserve(_resources(job.task, job.sandbox.options)) as node:
                with hosts.use(node):
                    return await super().execute(attrs.evolve(job, sandbox=_as_bubblewrap(job.sandbox)))
        except (hab.Fault, hab.HabError) as error:
            return hab.Execution(failure=hab.Failure(hab.Ending.SANDBOX, str(error)))

    async def clean(self, folder: Path, sandbox: hab.SandboxSettings) -> None:
        await super().clean(folder, _as_bubblewrap(sandbox))


def _as_bubblewrap(sandbox: hab.SandboxSettings) -> hab.SandboxSettings:
    return hab.SandboxSettings("bubblewrap", sandbox.options)


def _resources(task: hab.Task, options: hab.Json) -> "Resources":
    """The cores that an attempt keeps busy, and the larger of its sandbox's and its verifier's memory limits."""
    from harbor.models.task.config import TaskConfig

    from hab_sandbox.hosts import DEFAULT_MEMORY_MB
    from hab_sandbox.ray.cluster import Resources

    cpus = _MIN_CPUS
    with suppress(hab.HabError):  # The task's suite may not be installed, as with the doctor's task.
        cpus = max(cpus, hab.registry().suite(task.suite).cpus(task))
    with warnings.catch_warnings(action="ignore"):
        config = TaskConfig.model_validate_toml(read_text(task.path / "task.toml"))
    machines = (config.environment, config.verifier.environment or config.environment)
    memory_mb = max(machine.memory_mb or DEFAULT_MEMORY_MB for machine in machines)
    return Resources(float(options.get("override_cpus") or cpus), int(options.get("override_memory_mb") or memory_mb))
