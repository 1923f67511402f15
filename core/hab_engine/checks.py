"""Refusing a plan that cannot work, before any work is done."""

import itertools
import json
import re
import resource
from collections.abc import Sequence
from contextlib import suppress

import hab
import hab_models
from hab.privacy import is_restricted, unnamed_model
from hab_engine.building import names_restricted
from hab_engine.helpers import check_helpers
from hab_engine.plan import Plan

_KEY_OPTION = re.compile(r"(api.?key|(^|auth.|access.)token|password)$", re.IGNORECASE)
#: In a tool's own settings, a key's place may hold the name of a variable, or a short placeholder.
_NO_KEY = re.compile(r"[A-Z][A-Z0-9]*(_[A-Z0-9]+)+|.{0,7}")
#: An attempt with a gateway and one call in flight holds 10 open files. The rest are for its start, and for the run.
_FILES_PER_ATTEMPT, _SPARE_FILES = 12, 40
#: An agent may have many calls in flight, at three files each. Some systems refuse a limit as high as the first.
_WANTED_FILES = (65_536, 10_000)


def check_plan(plan: Plan, tasks: Sequence[hab.Task] = (), *, needs_keys: bool = True) -> hab.SandboxSettings:
    """Raise `HabError` for an unfit model, key, budget, sandbox or concurrency. Returns the sandbox to use."""
    _raise_file_limit(plan)
    for options in (plan.judge_options, plan.sandbox.options, *(agent.options for agent in plan.agents)):
        refuse_keys(options)
    for agent in (each for each in plan.agents if each.helpers):
        for options in agent.helpers.values():
            refuse_keys(options)
        check_helpers(agent)
    if any(agent.instruction for agent in plan.agents) and (foreign := [task for task in tasks if task.in_place]):
        raise hab.HabError(f"{foreign[0].id} runs in place, with its own instruction.", "Leave out --instruction.")
    if any(agent.has_default_model for agent in plan.agents) and (
        names_restricted(plan.choice) or any(is_restricted(task.metadata) for task in tasks)
    ):
        raise unnamed_model()
    judges = {repr(settings): settings for settings in map(plan.judge_settings, tasks) if settings}
    agents = [(agent, agent.settings()) for agent in plan.agents]
    live = {branch.agent for branch in plan.branches if branch.step} if plan.branches else {a.key for a in plan.agents}
    called = [settings for agent, settings in agents if settings and agent.key in live]
    helpers = [
        each for agent in plan.agents if agent.helpers and agent.key in live for each in agent.all_settings()[1:]
    ]
    for settings in (*called, *helpers, *(judges.values() if live or not plan.branches else ())):
        plan.check_address(settings, tasks)
        if needs_keys:
            hab_models.require_key(settings)
        is_judge = repr(settings) in judges
        is_limited = plan.max_cost is not None or (plan.attempt_max_cost is not None and not is_judge)
        if is_limited and settings.price and not plan.is_own:
            raise hab.HabError(
                "The run was made elsewhere or by an earlier release, or has been edited. So a cost limit cannot rest "
                f"on its price of {settings.id}: {json.dumps(settings.price)}.",
                "Add --trust if the run is your own, or if that price is right and you trust the run's maker.",
            )
        if is_limited and hab_models.cost(settings, hab.Usage(1, 1)) is None:
            flag = "--judge-option '" if is_judge else "--option '"
            flag = f"--helper-option '{settings.name}:" if settings in helpers else flag
            raise hab.HabError(
                f"The price of {settings.id} is unknown, so a cost limit cannot hold.",
                f"""Give it in dollars a million tokens: {flag}price={{"input": 3, "output": 15}}'.""",
            )
    sandbox = hab.registry().runner(plan.runner).choose_sandbox(plan.sandbox.name or None, plan.sandbox.options, tasks)
    for agent, model in agents:
        harness = agent.new_harness()
        harness.check(sandbox.name, model)
        if not harness.is_metered and model and model.token_ids:
            cause = f"{agent.harness} calls its provider directly, so hab cannot ask for its token ids."
            raise hab.HabError(cause, "Leave token_ids out, or use an agent that goes through the gateway.")
        if not harness.is_metered and (plan.max_cost or plan.attempt_max_cost or plan.attempt_max_tokens):
            raise hab.HabError(
                f"{agent.harness} calls its provider directly, so no cost or token limit can stop it.",
                "Leave the limit out, and set one with the provider.",
            )
    return sandbox


def refuse_keys(options: hab.Json) -> None:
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


def _raise_file_limit(plan: Plan) -> None:
    """Raise the limit on open files, and raise `HabError` if the plan's attempts still would not fit."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in _WANTED_FILES:
        with suppress(ValueError, OSError):
            if 0 <= soft < (allowed := wanted if hard == resource.RLIM_INFINITY else min(hard, wanted)):
                resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
                soft = allowed
    # A search adds branches as it goes.
    at_once = plan.concurrency if plan.branches else len(list(itertools.islice(plan.slots(), plan.concurrency)))
    if 0 <= soft < (needed := _SPARE_FILES + at_once * _FILES_PER_ATTEMPT):
        fewer = (
            f"Give --concurrency {most} or less, or raise"
            if (most := (soft - _SPARE_FILES) // _FILES_PER_ATTEMPT) > 0
            else "Raise"
        )
        raise hab.HabError(
            f"{at_once} attempts at once need about {needed} open files, and this process may have {soft}.",
            f"{fewer} the hard limit that `ulimit -Hn` shows.",
        )
