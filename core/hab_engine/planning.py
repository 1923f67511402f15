"""From a user's flags and job file to a plan."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import attrs

import hab
from hab.api import names_for
from hab.cli import Choice
from hab.files import dump_json
from hab.record.metadata import user_key, user_metadata
from hab.record.query import installed_suite
from hab.terminal import warn
from hab_engine.plan import Plan
from hab_engine.sweeps import listed_agents, sweep

#: How often a run that samples to a quota tries one task, unless told.
_QUOTA_ATTEMPTS = 100
_FROM_JOB_FILE = ("attempts", "concurrency", "retries", "time_limit")
_ON_A_CLUSTER = 32


def read_job_file(path: Path | None) -> hab.Json:
    if path is None:
        return {}
    if not path.is_file():
        raise hab.HabError(f"The job file {path} does not exist.", "Check the path.")
    job = hab.registry().job_file(path)
    if job is None:
        raise hab.HabError(f"{path} is not a job file that any plugin reads.", "See configs/ for examples.")
    os.environ.update(job.get("env", {}))
    return job


def with_job_out(options: hab.RunOptions, job: hab.Json) -> hab.RunOptions:
    """The job file's folder stands in for a missing `--out`."""
    return attrs.evolve(options, out=options.out or (Path(job["out"]) if job.get("out") else None))


def plan_settings(options: hab.RunOptions, command: str) -> dict[str, Any]:
    """The options of `run` or `resume` that were given and that the plan stores under the same name."""
    shared = attrs.fields_dict(Plan).keys() & names_for(command)
    return {name: value for name in shared if (value := getattr(options, name)) is not None}


def make_plan(options: hab.RunOptions, job: hab.Json) -> Plan:
    """What the options ask for, with the job file's settings where they say nothing."""
    given = {name: job[name] for name in _FROM_JOB_FILE if job.get(name) is not None}
    given |= plan_settings(options, "run")
    given["agents"] = tuple(sweep(listed_agents(job.get("agents", ())), options))
    given["metadata"] = _user_metadata({**job.get("metadata", {}), **options.metadata}, options.suite)
    if quota := given.get("until_failures", 0) + given.get("until_passes", 0):
        given.setdefault("attempts", max(quota, _QUOTA_ATTEMPTS))
    sandbox = options.sandbox or job.get("sandbox") or ""
    from_job = job.get("sandbox_options", {}) if sandbox == (job.get("sandbox") or "") else {}
    given["sandbox"] = hab.SandboxSettings(sandbox, {**from_job, **options.sandbox_options})
    runner = hab.registry().runner(options.runner) if options.runner else hab.registry().runner_for(sandbox)
    given["runner"] = runner.name
    if "concurrency" not in given:
        given |= {"adapts_concurrency": True, **({"concurrency": _ON_A_CLUSTER} if runner.sandboxes else {})}
    choice = Choice.of(options)
    if not choice.wanted.only("task_id"):
        choice = attrs.evolve(choice, globs=tuple(job.get("globs", ())))
    if job.get("tasks") and Choice(suite_name=choice.suite_name, selection=choice.selection) == Choice():
        given |= _listed_tasks(map(Path, job["tasks"]), choice)
    else:
        given |= {"choice": _anchored(choice), "tasks": dict.fromkeys(each.id for each in choice.listings())}
    plan = Plan(**given)
    if not plan.task_ids():
        raise hab.HabError(f"Shard {plan.shard[0]}/{plan.shard[1]} would get no attempt.", "Use fewer shards.")
    try:
        dump_json([given["metadata"], options.options, options.judge_options, options.sandbox_options])
    except (TypeError, ValueError) as error:
        raise hab.HabError(f"An option cannot be stored with the run: {error}.", "Give what JSON can hold.") from error
    return plan


def _user_metadata(given: hab.Json, suite_name: str) -> hab.Json:
    suite = installed_suite(suite_name) if given else None
    declared = (*suite.verdict_keys, *suite.comparable_by, *(column.key for column in suite.columns)) if suite else ()
    stored = user_metadata(given, declared)
    for key in sorted(given.keys() - stored.keys()):
        warn(f"hab uses the metadata key {key} itself, so yours is stored as {user_key(key)}.")
    return stored


def ready_tasks(plan: Plan) -> list[hab.Task]:
    """The tasks that can be read with nothing fetched or built."""
    if plan.task_dirs:
        return [hab.Task.load(plan.task_dirs[task_id]) for task_id in plan.task_ids()]
    suite = plan.choice.suite
    cases = suite.cases(plan.choice.selection, plan.task_ids()) if suite.runs_in_place else ()
    return [case for case in cases if isinstance(case, hab.Task)]


def _listed_tasks(folders: Iterable[Path], choice: Choice) -> dict[str, Any]:
    tasks = list(map(hab.Task.load, folders))
    if foreign := [task.path for task in tasks if task.in_place]:
        raise hab.HabError(f"hab did not build {foreign[0]}.", "Run such tasks with --suite harbor --source FOLDER.")
    paths = {task.id: task.path for task in choice.among(tasks)}
    return {"choice": Choice(where=choice.where), "tasks": dict.fromkeys(paths), "task_dirs": paths}


def _anchored(choice: Choice) -> Choice:
    """The same choice from any working directory."""
    named = {source.name for source in hab.registry().sources()} | {"sample"}
    selection = choice.selection
    sources = tuple(s if s in named or not Path(s).exists() else str(Path(s).absolute()) for s in selection.sources)
    index = selection.index and selection.index.absolute()
    return attrs.evolve(choice, selection=attrs.evolve(selection, sources=sources, index=index))
