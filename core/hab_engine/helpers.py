"""An agent's helper models, from the flags or a job file."""

from collections.abc import Sequence

import attrs

import hab
import hab_models
from hab_engine.plan import Agent


def give_helpers(agents: Sequence[Agent], given: hab.RunOptions) -> list[Agent]:
    """The flags go to each agent that can call another model through the gateway."""

    def takes_helpers(agent: Agent) -> bool:
        return bool(agent.model and (harness := agent.new_harness()).takes_helpers and harness.is_metered)

    if not (given.helper_model or given.helper_options or any(agent.helpers for agent in agents)):
        return list(agents)
    if (given.helper_model or given.helper_options) and not any(map(takes_helpers, agents)):
        raise hab.HabError("No agent here can call a helper model.", "Leave out --helper-model.")
    return [
        with_helpers(agent, given.helper_model, given.helper_options)
        if takes_helpers(agent)
        else attrs.evolve(agent, helpers={})
        for agent in agents
    ]


def with_helpers(agent: Agent, models: Sequence[str], options: hab.Json) -> Agent:
    """`models` replace the agent's helpers. An option is `KEY` for every helper, or `MODEL:KEY` for one."""
    helpers = {name: dict(agent.helpers.get(name, {})) for name in sorted(set(models) or agent.helpers)}
    for given, value in options.items():
        model, _, key = given.rpartition(":")
        if key not in hab_models.SETTINGS:
            raise hab.unknown("option of a helper model", key, hab_models.SETTINGS, "Give it as MODEL:KEY=VALUE.")
        if not (chosen := [name for name in helpers if model in ("", name, name.partition("/")[2])]):
            raise hab.unknown("helper model", model or given, helpers, "Name it with --helper-model.")
        for name in chosen:
            helpers[name][key] = value
    # The main model needs no second entry, as when a sweep's models include a helper.
    return attrs.evolve(agent, helpers={name: own for name, own in helpers.items() if name != agent.model})


def check_helpers(agent: Agent) -> None:
    """A request says only a model's name, so two providers cannot both serve it."""
    seen: dict[str, str] = {}
    for settings in agent.all_settings():
        if seen.setdefault(settings.name, settings.id) != settings.id:
            raise hab.HabError(
                f"{seen[settings.name]} and {settings.id} have the same name, so a call could mean either.",
                "Leave one of them out.",
            )


def listed_helpers(models: object, options: object) -> tuple[Sequence[str], hab.Json]:
    """A job file's `helper_model` and `helper_options`, checked as the flags are."""
    given = hab.RunOptions.of({"suite": "", "helper_model": models, "helper_options": options})
    return given.helper_model, given.helper_options
