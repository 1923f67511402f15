"""From a user's flags and job file to a plan, and refusing one that cannot work before any work is done."""

import json
import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import attrs

import hab
import hab_models
from hab.api import names_for
from hab.cli import Choice
from hab.files import dump_json
from hab.privacy import is_restricted, unnamed_model
from hab.record.metadata import user_key, user_metadata
from hab.record.query import installed_suite
from hab_engine.building import names_restricted
from hab_engine.notices import warn
from hab_engine.open_files import make_room
from hab_engine.plan import Plan
from hab_engine.variants import listed_agents, sweep

#: How often a run that samples to a quota tries one task, unless told.
_QUOTA_ATTEMPTS = 100
_FROM_JOB_FILE = ("attempts", "concurrency", "retries", "time_limit")
_ON_A_CLUSTER = 32
_KEY_OPTION = re.compile(r"(api.?key|(^|auth.|access.)token|password)$", re.IGNORECASE)
#: In a tool's own settings, a key's place may hold the name of a variable, or a short placeholder.
_NO_KEY = re.compile(r"[A-Z][A-Z0-9]*(_[A-Z0-9]+)+|.{0,7}")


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
    choice = attrs.evolve(Choice.of(options), globs=options.task or tuple(job.get("globs", ())))
    if job.get("tasks") and attrs.evolve(choice, globs=(), limit=None) == Choice():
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
    tasks = {task.id: task for task in map(hab.Task.load, folders)}
    if foreign := [task.path for task in tasks.values() if task.in_place]:
        raise hab.HabError(f"hab did not build {foreign[0]}.", "Run such tasks with --suite harbor --source FOLDER.")
    ids = [listing.id for listing in choice.narrow([hab.Listing(name) for name in tasks])]
    return {"tasks": dict.fromkeys(ids), "task_dirs": {name: tasks[name].path for name in ids}}


def _anchored(choice: Choice) -> Choice:
    """The same choice from any working directory."""
    named = {source.name for source in hab.registry().sources()} | {"sample"}
    selection = choice.selection
    sources = tuple(s if s in named or not Path(s).exists() else str(Path(s).absolute()) for s in selection.sources)
    index = selection.index and selection.index.absolute()
    return attrs.evolve(choice, selection=attrs.evolve(selection, sources=sources, index=index))


def check_plan(plan: Plan, tasks: Sequence[hab.Task] = (), *, needs_keys: bool = True) -> hab.SandboxSettings:
    """Raise `HabError` for an unfit model, key, budget, sandbox or concurrency. Returns the sandbox to use."""
    make_room(plan)
    for options in (plan.judge_options, plan.sandbox.options, *(agent.options for agent in plan.agents)):
        _refuse_keys(options)
    if any(agent.instruction for agent in plan.agents) and (foreign := [task for task in tasks if task.in_place]):
        raise hab.HabError(f"{foreign[0].id} runs in place, with its own instruction.", "Leave out --instruction.")
    if any(agent.has_default_model for agent in plan.agents) and (
        names_restricted(plan.choice.selection) or any(is_restricted(task.metadata) for task in tasks)
    ):
        raise unnamed_model()
    judges = {repr(settings): settings for settings in map(plan.judge_settings, tasks) if settings}
    agents = [(agent, agent.settings()) for agent in plan.agents]
    live = {branch.agent for branch in plan.branches if branch.step} if plan.branches else {a.key for a in plan.agents}
    called = [settings for agent, settings in agents if settings and agent.key in live]
    for settings in (*called, *(judges.values() if live or not plan.branches else ())):
        plan.check_address(settings, tasks)
        if needs_keys:
            hab_models.require_key(settings)
        is_judge = repr(settings) in judges
        is_limited = plan.max_cost is not None or (plan.attempt_max_cost is not None and not is_judge)
        if is_limited and hab_models.cost(settings, hab.Usage(1, 1)) is None:
            flag = "--judge-option" if is_judge else "--option"
            raise hab.HabError(
                f"The price of {settings.id} is unknown, so a cost limit cannot hold.",
                f"""Give it in dollars a million tokens: {flag} 'price={{"input": 3, "output": 15}}'.""",
            )
    sandbox = hab.registry().runner(plan.runner).choose_sandbox(plan.sandbox.name or None, plan.sandbox.options, tasks)
    for agent, model in agents:
        harness = agent.new_harness()
        harness.check(sandbox.name, model)
        if not harness.is_metered and (plan.max_cost or plan.attempt_max_cost or plan.attempt_max_tokens):
            raise hab.HabError(
                f"{agent.harness} calls its provider directly, so no cost or token limit can stop it.",
                "Leave the limit out, and set one with the provider.",
            )
    return sandbox


def _refuse_keys(options: hab.Json) -> None:
    """Options are stored in `run.json`, and on the command line every user of the machine can read them."""
    for name, value in options.items():
        if _is_literal_key(name, value) or hab.redact(value) != value:
            raise hab.HabError(
                f"The option {name} holds a key, which would be stored with the run.",
                "Keep the key in an environment variable. In a header, write '${VARIABLE}' in single quotes.",
            )


def _is_literal_key(name: str, value: object) -> bool:
    """Also inside an object, such as `extra_body`, which a flag gives as JSON text."""
    if isinstance(value, str) and value.lstrip().startswith("{"):
        with suppress(ValueError):
            value = json.loads(value)
    if isinstance(value, dict):
        return any(_is_literal_key(str(key), each) for key, each in value.items() if not _NO_KEY.fullmatch(str(each)))
    return bool(_KEY_OPTION.search(name)) and isinstance(value, str) and not re.search(r"^\$|\$\{", value)
