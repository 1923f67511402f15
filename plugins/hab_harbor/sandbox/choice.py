"""`--sandbox` and its options as a Harbor environment, checked against this machine and the tasks before the run."""

import functools
import json
import logging
import re
import tempfile
import warnings
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from harbor.environments.factory import EnvironmentFactory
from harbor.models.task.config import EnvironmentConfig as TaskEnvironment
from harbor.models.task.task import Task as HarborTask
from harbor.models.task.verifier_mode import resolve_task_verifier_mode, resolve_verifier_environment_definition
from harbor.models.trial.config import AgentConfig, EnvironmentConfig, VerifierConfig
from harbor.models.trial.paths import TrialPaths
from harbor.trial.network_policy import resolve_trial_network_plan
from harbor.utils.env import resolve_env_vars
from pydantic import ValidationError

import hab
from hab.files import decode, read_text
from hab.terminal import say
from hab_harbor.compose import host_paths
from hab_harbor.sandbox.bubblewrap import BubblewrapOptions
from hab_harbor.sandbox.dockerfile import NeedsContainer, NeedsDefaultNetwork, omits_network_mode, read_recipe
from hab_sandbox.hosts import DEFAULT_MEMORY_MB

#: Sandboxes on this machine, in the order in which they are tried.
LOCAL = ("bubblewrap", "docker", "podman")
_OURS = {
    "bubblewrap": "hab_harbor:Bubblewrap",
    "docker": "hab_harbor.containers:Docker",
    "podman": "hab_harbor.containers:Podman",
    "gke": "hab_harbor.gke:Gke",
    "docker-egress": "harbor.environments.docker.docker:DockerEnvironment",
    "podman-egress": "harbor.environments.podman:PodmanEnvironment",
}
_SHORT_NAMES = {"kubernetes": "gke", **{path: name for name, path in _OURS.items()}}
_SETTINGS = set(EnvironmentConfig.model_fields) - {"type", "import_path", "kwargs"}
#: Remote sandboxes that have a pip extra of the same name.
_REMOTE = ("daytona", "gke", "modal")
_DOWNLOADS = re.compile(r"(?m)^[^#\n]*\b(apt(-get)? +(\S+ +)*(install|update)|(pip3?|npm) +install|uvx|curl|wget)\b")
_ADDS_A_FILE = re.compile(r"(?im)^\s*ADD\s+(--\S+\s+)*+(?!<<|\S+://|git@)")
_INSTALL = (
    "On Linux, install bubblewrap (`sudo apt install bubblewrap`, or dnf or pacman). "
    "On macOS, install Docker Desktop (`brew install --cask docker`) and start it."
)


def silence_harbor() -> None:
    """Keep Harbor's log off the terminal. Each trial's folder still has it."""
    logger = logging.getLogger("harbor")
    logger.propagate = False
    if not logger.handlers:
        logger.addHandler(logging.NullHandler())


def public_path(import_path: str) -> str:
    """A stored job or run may name `Agent` or `Bubblewrap` by the module that defined it at the time."""
    return re.sub(r"^hab_harbor\.[\w.]+:(Agent|Bubblewrap)$", r"hab_harbor:\1", import_path)


def short_name(name: str) -> str:
    """The `--sandbox` name of an environment that a job file gives by its import path."""
    return _SHORT_NAMES.get(public_path(name), name)


def is_remote(name: str) -> bool:
    """A `module:Class` sandbox is unknown, so it is assumed to use this machine's cores."""
    return ":" not in name and not name.startswith((*LOCAL, "apple-container", "kata", "sbx", "singularity"))


def configure(sandbox: hab.SandboxSettings) -> EnvironmentConfig:
    """Options that Harbor has for every environment, such as `override_cpus`, are settings. The rest are kwargs."""
    settings = {name: value for name, value in sandbox.options.items() if name in _SETTINGS}
    settings["kwargs"] = {name: value for name, value in sandbox.options.items() if name not in _SETTINGS}
    if sandbox.name in _OURS or ":" in sandbox.name:
        settings["import_path"] = _OURS.get(sandbox.name, sandbox.name)
    elif sandbox.name in EnvironmentFactory.registered_names():
        settings["type"] = sandbox.name
    else:
        raise hab.unknown("sandbox", sandbox.name, {*_OURS, *EnvironmentFactory.registered_names()})
    try:
        return EnvironmentConfig.model_validate(settings)
    except ValidationError as error:
        problem = error.errors()[0]
        cause = f"The sandbox option {problem['loc'][0]} is wrong: {problem['msg']}."
        raise hab.HabError(cause, "Fix its --sandbox-option.") from error


def _parse_options(options: hab.Json) -> hab.Json:
    """Parse options from a command line. Harbor converts numbers itself, but not lists, objects or every boolean."""
    converted = dict(options)
    for name, value in options.items():
        if isinstance(value, str) and (value.startswith(("{", "[")) or value in ("true", "false", "null")):
            with suppress(ValueError):
                converted[name] = json.loads(value)
    return converted


def choose(name: str | None, options: hab.Json, tasks: Sequence[hab.Task]) -> hab.SandboxSettings:
    silence_harbor()
    options = _parse_options(options)
    loaded = [(task, _load(task)) for task in {_requirements_key(task): task for task in tasks}.values()]
    if name:
        name = short_name(name)
        return _checked(hab.SandboxSettings(name, options, is_remote=is_remote(name)), loaded)
    problems: list[hab.HabError] = []
    for candidate in LOCAL:
        try:
            return _checked(hab.SandboxSettings(candidate, options), loaded)
        except _BadUsage:
            raise
        except hab.HabError as problem:
            problems.append(problem)
    causes = "".join(f"\n  {n}: {problem.cause}" for n, problem in zip(LOCAL, problems, strict=True))
    fix = _INSTALL
    if isinstance(reason := problems[0].__cause__, NeedsContainer):
        fix = f"Install Docker or Podman, or name a remote sandbox with --sandbox.{reason.alternative}"
    raise hab.HabError(f"No sandbox here can run the tasks.{causes}", fix)


class _BadUsage(hab.HabError):
    """A mistake that trying another sandbox would hide."""


def _requirements_key(task: hab.Task) -> object:
    """Rendered tasks with the same key need the same of a sandbox, so only one of them is checked."""
    return task.path if task.in_place else (task.suite, task.packages, task.has_verifier)


def _load(task: hab.Task) -> HarborTask:
    try:
        with warnings.catch_warnings(action="ignore"):
            loaded = HarborTask(task.path, disable_verification=not task.has_verifier)
    except (OSError, ValueError, RuntimeError) as error:
        raise hab.HabError(f"Harbor cannot read the task {task.id}: {error}", "Fix or rebuild it.") from error
    environment = loaded.config.environment
    unsupported = {
        "several steps": loaded.has_steps,
        "MCP servers": environment.mcp_servers,
        "skills": environment.skills_dir,
        "a trajectory to continue": loaded.paths.trajectory_path.is_file(),
        "Windows": environment.os.value == "windows",
    }
    if feature := next((text for text, used in unsupported.items() if used), None):
        raise hab.HabError(
            f"The task {task.id} uses {feature}, which a harness does not support.", "Use `harbor run` for it."
        )
    _check_variables(task, loaded)
    return loaded


def _check_variables(task: hab.Task, loaded: HarborTask) -> None:
    """Check for missing variables now. Harbor would notice only as each trial began, or after its agent had run."""
    for used in host_paths(loaded.paths.environment_dir):
        if used.use == "variables" and not used.path.is_file():
            cause = f"The task {task.id} reads its variables from {used.path}, which does not exist."
            raise hab.HabError(cause, "Make that file, as the task's README says.")
    try:
        resolve_env_vars({**loaded.config.environment.env, **loaded.config.verifier.env})
    except ValueError as error:
        raise hab.HabError(f"The task {task.id} needs a variable: {error}.", "Set it.") from error


def _checked(sandbox: hab.SandboxSettings, tasks: Sequence[tuple[hab.Task, HarborTask]]) -> hab.SandboxSettings:
    config = configure(sandbox)
    try:
        _check_machine(config)
        for task, loaded in tasks:
            _check_task(sandbox.name, task.id, loaded, config)
    except ImportError as error:
        install_extra = f"Install its extra: `pip install '.[{sandbox.name}]'` in the checkout."
        fix = install_extra if sandbox.name in _REMOTE else str(error)
        raise hab.HabError(f"The sandbox {sandbox.name} needs more packages.", fix) from error
    return sandbox


def _check_machine(config: EnvironmentConfig) -> None:
    try:
        kind = EnvironmentFactory.get_environment_class(config.type, config.import_path)
        kind.parse_options(config.kwargs)
    except (ValueError, TypeError) as error:
        cause = str(error).replace("Invalid kwargs", "Wrong options").partition("\nSee harbor")[0]
        raise _BadUsage(cause, "Fix --sandbox or --sandbox-option; docs/reference/sandboxes.md lists them.") from error
    try:
        kind.preflight(config.kwargs)
    except (SystemExit, ValueError) as error:
        raise hab.HabError(str(error)) from error


def _check_task(sandbox: str, task_id: str, task: HarborTask, config: EnvironmentConfig) -> None:
    try:
        if sandbox == "bubblewrap":
            _check_bubblewrap(task, config)
        else:
            _check_uploads(sandbox, task)
            _check_environment(task, config)
    except NeedsContainer as reason:
        cause = f"The task {task_id} needs a container: {reason}."
        raise hab.HabError(cause, f"Run it with --sandbox docker or --sandbox podman.{reason.alternative}") from reason
    except (ValueError, RuntimeError, OSError) as error:
        cause = f"The sandbox {sandbox} cannot run the task {task_id}: {error}"
        raise hab.HabError(cause, "Choose another --sandbox; docs/reference/sandboxes.md compares them.") from error


def _machines(task: HarborTask) -> list[tuple[Path, TaskEnvironment]]:
    """The agent's environment, and the verifier's if it has its own."""
    verifier = resolve_verifier_environment_definition(task.config, task.paths, validate_inputs=False)
    separate = [(verifier.directory, verifier.config)] if verifier else []
    return [(task.paths.environment_dir, task.config.environment), *separate]


def _check_bubblewrap(task: HarborTask, config: EnvironmentConfig) -> None:
    for folder, machine in _machines(task):
        sources = [source for source, _ in read_recipe(folder, machine).copies]
        size = sum(path.lstat().st_size for source in sources for path in (source, *source.rglob("*")))
        memory_mb = config.override_memory_mb or machine.memory_mb or DEFAULT_MEMORY_MB
        if 2 * size >> 20 > min(memory_mb, config.override_storage_mb or machine.storage_mb or memory_mb):
            raise NeedsContainer(f"its {size >> 20} MiB of files would not fit in memory")
    for phase in (task.config.agent, task.config.verifier):
        if phase.user not in (None, "root", 0):
            raise NeedsContainer(f"it runs as the user {phase.user}")
        if phase.network_mode and phase.network_mode.value != "no-network":
            raise NeedsContainer("it asks for a network")
    # Without a network, a verifier that downloads would fail a correct answer.
    for script in (task.paths.test_path, task.paths.solve_path):
        if script.is_file() and (found := _DOWNLOADS.search(decode(script.read_bytes()))):
            raise NeedsContainer(f"its {script.name} uses the network ({found[1]})")
    if config.mounts or config.extra_docker_compose or config.extra_allowed_hosts:
        raise NeedsContainer("the sandbox options ask for mounts, services or a network")
    # Checked last, since its advice helps only if nothing else rules out bubblewrap.
    if any(omits_network_mode(machine) for _, machine in _machines(task)):
        if not BubblewrapOptions.model_validate(config.kwargs).offline:
            raise NeedsDefaultNetwork
        _warn_offline()


@functools.cache
def _warn_offline() -> None:
    say("This run has offline=true, so tasks that do not mention the network get none. Harbor would give them one.")


def _check_environment(task: HarborTask, config: EnvironmentConfig) -> None:
    """Construct the environments, which checks the task's network, resources and definition but starts nothing."""
    mode = resolve_task_verifier_mode(task.config)
    plan = resolve_trial_network_plan(task.config, AgentConfig(), config, VerifierConfig(), None, verifier_mode=mode)
    networks = [[plan.agent_env_baseline, plan.agent_phase, plan.verifier_phase]]
    if plan.verifier_env_baseline:
        networks.append([plan.verifier_env_baseline, networks[0].pop()])
    with tempfile.TemporaryDirectory() as scratch:
        for (folder, machine), (at_start, *later) in zip(_machines(task), networks, strict=True):
            EnvironmentFactory.create_environment_from_config(
                config,
                environment_dir=folder,
                environment_name=task.short_name,
                session_id="check",
                trial_paths=TrialPaths(Path(scratch)),
                task_env_config=machine.model_copy(),
                network_policy=at_start,
                phase_network_policies=later,
            )


def _check_uploads(sandbox: str, task: HarborTask) -> None:
    """Raise `ValueError` if a remote sandbox would not be sent all that the task's images need."""
    if sandbox not in _REMOTE or "hab" in task.config.metadata:
        return
    for folder, machine in _machines(task):
        if outside := [used.path for used in host_paths(folder) if not used.path.is_relative_to(folder.absolute())]:
            raise ValueError(f"its services use {outside[0]}, and only {folder.name}/ is uploaded.")
        dockerfile = folder / "Dockerfile"
        is_built = dockerfile.is_file() and not machine.docker_image and not (folder / "docker-compose.yaml").exists()
        if sandbox != "gke" and is_built and _ADDS_A_FILE.search(read_text(dockerfile)):
            raise ValueError(f"{dockerfile} has an ADD, and the SDK uploads only the files that COPY names.")
