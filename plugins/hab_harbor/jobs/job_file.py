"""Reading a Harbor job file as the settings of `hab run -c`. Unsupported settings are refused or reported."""

import difflib
import fnmatch
import glob
import json
import math
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import attrs
import yaml
from harbor.models.job.config import DatasetConfig, JobConfig, migrate_legacy_job_config
from pydantic import BaseModel, ValidationError

import hab
from hab.cli import Choice
from hab.files import read_text
from hab.terminal import say
from hab_harbor.jobs.settings import agent_settings, merge_variables, sandbox_settings

_MAX_BYTES = 1 << 20
_MAX_VALUES = 100_000
_DEFAULT_TASKS_FOLDER = Path("tasks")
_DEFAULT_TIMEOUT_SEC = attrs.fields(hab.Case).timeout_sec.default
#: Settings that `hab run` applies, or that make no difference. Any other non-default setting is reported.
_USED = {
    "": "schema_version job_name n_attempts n_concurrent_trials retry environment agents datasets tasks verifier "
    "timeout_multiplier agent_timeout_multiplier",
    "retry": "max_retries",
    "agents": "name import_path model_name base_url model_api_key_name model_api_format kwargs env "
    "override_timeout_sec max_timeout_sec skip_model_parsing",
    "datasets": "path task_names exclude_task_names n_tasks",
    "tasks": "path",
}
#: Settings that `hab run` cannot apply, and whose loss would change the experiment.
_REFUSED = {
    "": "install_only user_agent source_jobs extra_instructions extra_instruction_paths",
    "verifier": "disable import_path",
    "agents": "skills mcp_servers load_trajectory",
    "datasets": "name repo",
    "tasks": "name git_url",
}


def read_job_file(path: Path) -> hab.Json | None:
    document = _parse(path)
    if not isinstance(document, dict) or document.keys().isdisjoint(JobConfig.model_fields):
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            # Treat an empty key as absent: commenting out its lines leaves one.
            document = _without_nulls(migrate_legacy_job_config(document))
            config = JobConfig.model_validate(document)
    except ValueError as error:
        raise hab.HabError(f"{path}: {_problem(error)}", "Fix the file; configs/ has examples.") from error
    notes = list(_unused(config, document, section="", prefix=f"{path}: "))

    agents = [agent_settings(agent) for agent in config.agents] if "agents" in document else []
    notes += [f"{path}: agents[{number}]: {note}" for number, agent in enumerate(agents) for note in agent.notes]
    env: dict[str, str] = {}
    for agent in agents:
        merge_variables(env, agent.env)

    job: dict[str, Any] = {"agents": [agent.listed() for agent in agents], "env": env, **_tasks(config, path, notes)}
    job["time_limit"] = _time_limit(config, job.get("tasks", ()), path)
    job["attempts"] = document.get("n_attempts") and config.n_attempts
    job["concurrency"] = document.get("n_concurrent_trials") and config.n_concurrent_trials
    if "max_retries" in config.retry.model_fields_set:
        job["retries"] = config.retry.max_retries
    if "job_name" in document:
        job["metadata"] = {"job_name": config.job_name}
    if given := document.get("environment"):
        sandbox = sandbox_settings(config.environment)
        job["sandbox"] = sandbox.name if given.keys() & {"type", "import_path"} else None
        job["sandbox_options"] = sandbox.options
    for note in notes:
        say(note)
    return job


def _parse(path: Path) -> object:
    text = read_text(path, max_bytes=_MAX_BYTES)
    try:
        try:
            return json.loads(text)
        except ValueError:
            document = yaml.safe_load(text)
        _check_size(document, path)
        return json.loads(json.dumps(document, default=str))
    except (yaml.YAMLError, ValueError, TypeError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f", line {mark.line + 1}" if mark else ""
        problem = getattr(error, "problem", None) or str(error).partition("\n")[0]
        raise hab.HabError(f"{path}{where} is not valid YAML: {problem}.", "Fix it; indent with spaces.") from error


def _check_size(document: object, path: Path) -> None:
    """A few lines of aliases can stand for billions of values."""
    waiting, n_values = [document], 0
    while waiting:
        value = waiting.pop()
        children = list(value.values()) if isinstance(value, dict) else value if isinstance(value, list) else []
        if (n_values := n_values + len(children)) > _MAX_VALUES:
            raise hab.HabError(f"{path} has over {_MAX_VALUES:,} values.", "Is it the right file?")
        waiting += children


def _without_nulls(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_without_nulls, value))
    if not isinstance(value, dict):
        return value
    return {k: v if k == "kwargs" else _without_nulls(v) for k, v in value.items() if v is not None}


def _problem(error: ValueError) -> str:
    if not isinstance(error, ValidationError):
        return str(error)
    first = error.errors()[0]
    where = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in first["loc"]).lstrip(".")
    return f"{where or 'the job'} is wrong: {first['msg'].rstrip('.')}."


def _unused(model: BaseModel, given: hab.Json, *, section: str, prefix: str) -> Iterator[str]:
    fields = type(model).model_fields
    for name, raw in given.items():
        if name not in fields:
            nearest = difflib.get_close_matches(name, fields, n=1)
            yield f"{prefix}{name} is not a Harbor setting." + "".join(f" Did you mean {n}?" for n in nearest)
            continue
        value = getattr(model, name)
        is_default = value == fields[name].get_default(call_default_factory=True)
        if name in _REFUSED.get(section, "").split() and not is_default:
            raise hab.HabError(f"{prefix}{name} is not supported by `hab run`.", "Remove it, or use `harbor run`.")
        if section != "environment" and name not in _USED.get(section, "").split():
            yield from () if is_default else [f"{prefix}{name} is not used by `hab run`."]
        elif not section and isinstance(value, BaseModel):
            yield from _unused(value, raw, section=name, prefix=f"{prefix}{name}.")
        elif not section and isinstance(value, list):
            for number, (item, raw_item) in enumerate(zip(value, raw, strict=True)):
                yield from _unused(item, raw_item, section=name, prefix=f"{prefix}{name}[{number}].")


def _tasks(config: JobConfig, path: Path, notes: list[str]) -> hab.Json:
    """The task directories or, if hab has not built any yet, which of the published tasks to build."""
    folders = [task.path.expanduser() for task in config.tasks if task.path]
    for dataset in config.datasets:
        assert dataset.path is not None
        found = {toml.parent.name: toml.parent for toml in sorted(dataset.path.expanduser().glob("*/task.toml"))}
        stands_for_published = dataset.path == _DEFAULT_TASKS_FOLDER and len(config.datasets) == 1 and not folders
        if stands_for_published and all(hab.Task.load(folder).in_place for folder in found.values()):
            published = [listing.id for listing in Choice().listings()]
            if found.keys() <= set(published):
                if found:
                    notes.append(
                        f"{path}: hab did not build the tasks in {dataset.path}/, so it builds its own copies."
                    )
                names = _chosen(dataset, list(found) or sorted(published), path)
                return {"globs": list(map(glob.escape, names))} if len(names) < len(published) else {}
        if not found:
            fix = f"Paths start at the working directory. `hab build --out {dataset.path}` writes tasks."
            raise hab.HabError(f"{path}: the dataset {dataset.path} holds no task.", fix)
        folders += [found[name] for name in _chosen(dataset, list(found), path)]
    return {"tasks": folders} if folders else {}


def _chosen(dataset: DatasetConfig, names: list[str], path: Path) -> list[str]:
    def matches(name: str, patterns: list[str] | None) -> bool:
        return any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns or ())

    wanted = (name for name in names if matches(name, dataset.task_names or ["*"]))
    chosen = [name for name in wanted if not matches(name, dataset.exclude_task_names)][: dataset.n_tasks]
    if not chosen:
        raise hab.HabError(f"{path}: the filters of {dataset.path} leave no task.", f"One is named {names[0]}.")
    return chosen


def _time_limit(config: JobConfig, folders: list[Path], path: Path) -> float | None:
    factor = config.timeout_multiplier if config.agent_timeout_multiplier is None else config.agent_timeout_multiplier
    if factor == 1 and not any(agent.override_timeout_sec or agent.max_timeout_sec for agent in config.agents):
        return None
    task_limits = {hab.Task.load(folder).timeout_sec for folder in folders} or {_DEFAULT_TIMEOUT_SEC}
    limits = {
        min(agent.override_timeout_sec or seconds or math.inf, agent.max_timeout_sec or math.inf) * factor
        for agent in config.agents
        for seconds in task_limits
    }
    if len(limits) > 1 or not min(limits) > 0:
        fix = "Give every agent the same override_timeout_sec."
        raise hab.HabError(f"{path}: these timeouts differ or are not above 0, and a run has one time limit.", fix)
    return None if math.inf in limits else limits.pop()
