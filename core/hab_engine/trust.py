"""Distinguishing the user's own runs from untrusted ones, and listing what an untrusted run would do on this machine.

hab signs a run with the user's private key. An unsigned run may have only the settings that are listed here as
harmless, so a setting that is added later is refused until it is listed.
"""

import hmac
import json
import os
import re
import secrets
import tempfile
import tomllib
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

import attrs
import platformdirs

import hab
import hab_models
from hab.files import dump_json, read_text
from hab.record.ledger import ROLLOUTS, SLIP_TESTS
from hab.terminal import one_line, say
from hab_engine.plan import Agent, Plan
from hab_models.clients.dialect import without
from hab_models.judging import DEFAULT_JUDGE

SIGNATURE = "signature"
#: The parts of a plan that a command might not need. A model's option is a part too, by its name.
AGENTS, JUDGE, SANDBOX, TASKS = "<agents>", "<judge>", "<sandbox>", "<tasks>"
SELECTION = SOURCES, INDEX, SUITE_OPTIONS = "<sources>", "<index>", "<suite options>"

_MODEL_OPTIONS = {
    *("api", "base_model", "reasoning_effort", "max_tokens", "temperature", "token_ids"),
    *("price", "model_retries", "stall_timeout_sec"),
}
#: An ARN names an account, which may be the stranger's.
_ARN = re.compile(r"/\s*arn:", re.IGNORECASE)
_SANDBOXES = ("", "bubblewrap", "docker", "podman", "ray")
_SANDBOX_OPTIONS = {"override_cpus", "override_memory_mb", "override_storage_mb", "max_processes", "relay", "offline"}
#: A number, a version or a switch, which names no file, host or code.
_INERT = re.compile(r"-?\d+(\.\d+){0,2}|true|false|none", re.IGNORECASE)
_PATH = r"(/\w[\w.+-]*)+/?"
#: What our renderer writes, in this release and the earlier ones.
_TASK_KEYS = re.compile(
    r"schema_version|artifacts|(agent|verifier)\.timeout_sec|verifier\.environment_mode"
    r"|(verifier\.)?environment\.(network_mode|cpus|memory_mb|workdir)"
)
_DOCKERFILE_LINE = re.compile(
    rf"FROM python:[\w.-]+|WORKDIR {_PATH}|RUN mkdir -p( {_PATH})+|(ADD|COPY) (data\.tar|\.) {_PATH}"
    r"|RUN tar -xf /tmp/data\.tar -C /workspace/data && rm /tmp/data\.tar|"
)
_MAX_SHOWN_CHARS = 300

#: Pairs of a part of the plan and what it would do.
type _Requests = Iterator[tuple[str, str]]


class Untrusted(hab.HabError):
    """A run asks for what only `--trust` allows."""


def sign(stored: hab.Json, run: Path) -> str | None:
    """The user's signature on a plan and on where its tasks are. None if there is nowhere to keep a key."""
    try:
        notes = [run / "tasks" / f"{name}.json" for name, pinned in stored.get("tasks", {}).items() if pinned]
        signed = dump_json({name: value for name, value in stored.items() if name != SIGNATURE})
        parts = [signed, *(note.read_bytes() if note.is_file() else b"" for note in notes)]
        return hmac.new(_key(), b"\0".join(parts), "sha256").hexdigest()
    except OSError:
        return None


def is_signed(stored: hab.Json, run: Path) -> bool:
    return SIGNATURE in stored and hmac.compare_digest(dump_json(stored[SIGNATURE]), dump_json(sign(stored, run) or 0))


def admit(plan: Plan, run: Path, *, trust: bool = False, unused: Collection[str] = ()) -> Plan:
    """Return the plan if it is safe to act on. Else raise `Untrusted`, listing its requests outside `unused`."""
    if plan.is_own:
        # Agents leave links of their own in the runner's folder, and the rollouts are checked separately.
        requests = list(_links_out(run, skipped=(plan.runner, ROLLOUTS, SLIP_TESTS)))
    else:
        requests = list(_links_out(run)) or list(_requests(plan, run))
    if asked := [one_line(text)[:_MAX_SHOWN_CHARS] for part, text in dict.fromkeys(requests) if part not in unused]:
        listing = "".join(f"\n  {text}" for text in asked)
        if not trust:
            raise Untrusted(
                f"{run} was made elsewhere or has been edited, and it asks to:{listing}",
                "Add --trust if the run is your own, or if you trust its maker with your keys and files.",
            )
        say(f"Trusting {run} to:{listing}")
    # A signature would vouch for its prices too, and for the model that writes a search's prompts.
    is_harmless = not (plan.is_own or requests or plan.search or _has_prices(plan)) and _holds_its_tasks(plan, run)
    return attrs.evolve(plan, is_own=plan.is_own or trust or is_harmless)


def _has_prices(plan: Plan) -> bool:
    return any("price" in options for options in (plan.judge_options, *(agent.options for agent in plan.agents)))


def without_prices(plan: Plan, run: Path) -> Plan:
    """An admitted plan, for a new run. A stranger's price could be 0, and then no cost limit would hold."""
    if plan.is_own:
        return plan
    if _has_prices(plan):
        say(f"{run} was made elsewhere or has been edited, so the prices in it are not used. --trust uses them.")
    agents = tuple(attrs.evolve(agent, options=without(agent.options, "price")) for agent in plan.agents)
    return attrs.evolve(plan, agents=agents, judge_options=without(plan.judge_options, "price"))


def _is_priced_lower(model: str | None, options: hab.Json) -> bool:
    """Whether `base_model` names a cheaper model than the one that is called."""
    if not (model and options.get("base_model")):
        return False
    with suppress(hab.HabError):  # `check_plan` reports it.
        as_named = hab_models.resolve(model, {"base_model": options["base_model"]})
        both = (as_named, attrs.evolve(as_named, base_model=None))
        named, own = (hab_models.cost(settings, hab.Usage(1000, 1000)) for settings in both)
        return named is not None and own is not None and named < own
    return False


def _holds_its_tasks(plan: Plan, run: Path) -> bool:
    """A signature vouches for the tasks' hashes, so these must be of the files that were looked at."""
    with suppress(hab.HabError):
        return all(hab.Run(run).task(name).has_hash(pinned) for name, pinned in plan.tasks.items() if pinned)
    return False


def _key() -> bytes:
    """The key is not kept in the cache, which may be shared or cleared."""
    file = platformdirs.user_state_path("hab") / "signing-key"
    if not file.exists():
        file.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=file.parent, buffering=0) as draft, suppress(FileExistsError):
            draft.write(secrets.token_hex().encode())
            os.fsync(draft.fileno())
            file.hardlink_to(draft.name)  # If two processes race, the first key wins.
    return file.read_bytes()


def _links_out(run: Path, skipped: Collection[str] = ()) -> _Requests:
    root = run.resolve()
    for parent, folders, files in root.walk():
        folders[:] = [name for name in folders if parent != root or name not in skipped]
        for link in (parent / name for name in files):
            if link.is_symlink() and not (target := Path(os.path.realpath(link))).is_relative_to(root):
                yield "", f"follow the link {link.relative_to(root)} to {target}"


def _requests(plan: Plan, run: Path) -> _Requests:
    for agent in plan.agents:
        yield from _of_agent(agent, run)
    if _ARN.search(plan.judge or ""):
        yield JUDGE, f"call the judge {plan.judge} with your AWS credentials"
    if _is_priced_lower(judge := plan.judge or DEFAULT_JUDGE, plan.judge_options):
        yield (
            f"{JUDGE} base_model",
            f"count the cost of the judge {judge} as that of {plan.judge_options['base_model']}",
        )
    for name, value in plan.judge_options.items():
        if name not in _MODEL_OPTIONS:
            yield f"{JUDGE} {name}", f"give the judge the option {name}={_shown(value)}"
    if plan.sandbox.name not in _SANDBOXES:
        yield SANDBOX, f"use the sandbox {plan.sandbox.name}"
    for name in sorted(plan.sandbox.options.keys() - _SANDBOX_OPTIONS):
        yield SANDBOX, f"give the sandbox the option {name}={_shown(plan.sandbox.options[name])}"
    yield from _of_selection(plan)
    for entry in sorted((run / "tasks").glob("[!.]*")):
        yield from ((TASKS, text) for text in _of_task(entry))


def _of_agent(agent: Agent, run: Path) -> _Requests:
    if not _is_plain_harness(agent.harness):
        yield AGENTS, f"load the harness {agent.harness}"
    if _ARN.search(agent.model or ""):
        yield AGENTS, f"call {agent.model} with your AWS credentials"
    if _is_priced_lower(agent.model, agent.options):
        yield "base_model", f"count the cost of {agent.model} as that of {agent.options['base_model']}"
    for helper, options in agent.helpers.items():
        yield AGENTS, f"let {agent.harness} call the helper model {helper}"
        yield from ((AGENTS, f"give {helper} the option {name}={_shown(value)}") for name, value in options.items())
    for name, kept in agent.files.items():
        is_inside = kept.path.startswith("options/") and ".." not in Path(kept.path).parts
        if not (is_inside and name.endswith("prompt")):
            yield AGENTS, f"give {agent.harness} the file {run / kept.path} as its option {name}"
        elif kept.source and kept.location(run) == Path(kept.source):
            yield AGENTS, f"give {agent.harness} the file {kept.source} as its option {name}"
    for name, value in agent.options.items():
        text = value if isinstance(value, str) else json.dumps(value)
        if name in hab_models.SETTINGS:
            is_plain = name in _MODEL_OPTIONS
        else:
            is_prompt = name.endswith("prompt") and " " in text.strip()
            is_plain = name in agent.files or bool((is_prompt or _INERT.fullmatch(text)) and not os.path.lexists(text))
        if not is_plain:
            part = name if name in hab_models.SETTINGS else AGENTS
            yield part, f"give {agent.model or agent.harness} the option {name}={_shown(value)}"


def _is_plain_harness(name: str) -> bool:
    """An installed harness or a stock agent, if it is given no key. Any other name with a colon may name a module."""
    with suppress(hab.HabError):
        if re.fullmatch(r"harbor:[\w-]+", name):
            return hab.registry().harness(name).is_metered
        if ":" not in name:
            return bool(hab.registry().harness_class(name).is_metered)
    return ":" not in name  # It is not installed, so it can only be a class that the caller passes.


def _of_selection(plan: Plan) -> _Requests:
    selection = plan.choice.selection
    published = {source.name for source in hab.registry().sources() if not source.restricted} | {"sample"}
    for source in (*selection.sources, *plan.task_dirs.values()):
        if source not in published:
            yield SOURCES, f"read tasks from {source}"
    if selection.index:
        yield INDEX, f"read the index {selection.index}"
    for name, value in selection.options.items():
        if not _INERT.fullmatch(value):
            yield SUITE_OPTIONS, f"give its suite the option {name}={_shown(value)}"


def _of_task(path: Path) -> Iterator[str]:
    """Harbor lets a task mount folders, take variables and reach the network. One that we built does none of that."""
    try:
        if not path.is_dir():
            if path.suffix == ".json":
                yield f"run the task in {hab.Run(path.parents[1]).task(path.stem).path}"
            return
        task, config = hab.Task.load(path), tomllib.loads(read_text(path / "task.toml"))
        if task.in_place or task.id != path.name:
            yield f"run {path}, which hab did not build"
        del config["metadata"]
        settings = dict(_flattened(config))
        sealed = {"environment.network_mode": "no-network", "verifier.environment.network_mode": "no-network"}
        expected = {**sealed, "artifacts": [task.answer_path]}
        for name in sorted({*settings, *expected}):
            if not _TASK_KEYS.fullmatch(name) or expected.get(name, settings.get(name)) != settings.get(name):
                yield f"run a task whose task.toml has {name}={_shown(settings.get(name))}"
        if not re.fullmatch(_PATH, task.answer_path or ""):
            yield f"take an answer from {task.answer_path}"
        if task.packages:
            yield f"install the packages {', '.join(task.packages)}"
        for folder in (path / "environment", path / "tests"):
            for line in read_text(folder / "Dockerfile").splitlines():
                if not _DOCKERFILE_LINE.fullmatch(line):
                    yield f"build a task whose Dockerfile has `{line}`"
            for file in folder.iterdir():
                if file.name == ".env" or "compose" in file.name.lower():
                    yield f"start containers as {file} says"
    except (hab.HabError, OSError, ValueError, TypeError, LookupError, AttributeError) as error:
        yield f"run {path}, which is not a task as hab builds them ({error})"


def _flattened(table: hab.Json, prefix: str = "") -> Iterator[tuple[str, object]]:
    for name, value in table.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def _shown(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, default=str)
