"""Converting a Harbor job's agents and environment to the settings that `hab run` takes."""

import json
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from attrs import field, frozen
from harbor.models.trial.config import AgentConfig, EnvironmentConfig
from harbor.utils.env import resolve_env_vars

import hab
from hab_harbor.sandbox.choice import public_path, short_name
from hab_models.hosts import host_variables

#: The agents of lmnr-ai's fork of the benchmark.
_FORK_BASH = "scripts.harbor_agents.laminar_bash_agent:LaminarBashAgent"
_FORK_PI = "scripts.harbor_agents.pi_agent:LaminarPiAgent"
_APIS = {"anthropic_messages": "messages", "openai_chat_completions": "chat", "openai_responses": "responses"}
_LAMINAR_KEY, _LAMINAR_URL = "HAB_LMNR_PROJECT_API_KEY", "HAB_LMNR_BASE_URL"
#: Variables that locate or unlock a service. Others were meant for the sandbox, and PATH or HOME would harm the host.
_HOST_VARIABLES = re.compile(r"HAB_MODEL|\w*(KEY|TOKEN|SECRET|URL|ENDPOINT)")


@frozen(kw_only=True)
class AgentSettings:
    """One agent of a job. `env` may hold keys, and `notes` tell the user which settings are not applied."""

    harness: str
    model: str | None
    options: hab.Json
    env: Mapping[str, str] = field(repr=False)
    notes: tuple[str, ...]

    def listed(self) -> hab.Json:
        return {"harness": self.harness, "model": self.model, "options": self.options}


def is_ours(config: AgentConfig) -> bool:
    return public_path(config.import_path or config.name or "") == "hab_harbor:Agent"


def harness_name(config: AgentConfig) -> str:
    name = config.import_path or config.name or "oracle"
    if is_ours(config):
        if not isinstance(harness := config.kwargs.get("harness"), str):
            fix = "Add `harness: pi` under its kwargs, or --agent-kwarg harness=pi."
            raise hab.HabError(f"The agent {name} needs a harness.", fix)
        return harness
    return {_FORK_BASH: "bash-loop", _FORK_PI: "pi", "oracle": "oracle", "nop": "nop"}.get(name, f"harbor:{name}")


def agent_settings(config: AgentConfig) -> AgentSettings:
    notes: list[str] = []
    connection = {
        "base_url": config.base_url,
        "api_key_var": config.model_api_key_name,
        "api": config.model_api_format and _APIS.get(config.model_api_format, str(config.model_api_format)),
    }
    options = {**config.kwargs, **{name: value for name, value in connection.items() if value}}
    env = _variables(config, notes)
    env |= _laminar(options, env, notes)
    model, name = config.model_name, config.import_path or config.name
    if is_ours(config):
        options.pop("harness", None)
    elif name == _FORK_BASH:
        model = _fork_bash(model, options, env)
    elif name == _FORK_PI:
        _fork_pi(options, notes)
    return AgentSettings(harness=harness_name(config), model=model, options=options, env=env, notes=tuple(notes))


def merge_variables(chosen: dict[str, str], more: Mapping[str, str]) -> None:
    """A job's agents share one process. With two values, one agent's key or traces would go to the other's server."""
    for name, value in more.items():
        if chosen.setdefault(name, value) != value:
            raise hab.HabError(f"The job's agents need different values of {name}.", "Make a job for each agent.")


def sandbox_settings(config: EnvironmentConfig) -> hab.SandboxSettings:
    name = config.import_path or (config.type.value if config.type else "")
    settings = config.model_dump(
        mode="json",
        exclude_defaults=True,
        exclude={"type", "import_path", "kwargs"},
        context={"redact_sensitive_env": False},
    )
    return hab.SandboxSettings(short_name(name), {**settings, **config.kwargs})


def _variables(config: AgentConfig, notes: list[str]) -> dict[str, str]:
    env: dict[str, str] = {}
    needed = {*re.findall(r"\w+", json.dumps(config.kwargs, default=str)), config.model_api_key_name, *host_variables()}
    for name, template in config.env.items():
        if _HOST_VARIABLES.fullmatch(name) or name in needed:
            # An unset variable is reported where it is needed, and a flag may have removed the need.
            with suppress(ValueError):
                env |= resolve_env_vars({name: template})
        else:
            notes.append(f"env.{name} is not used: an agent's variables stay out of the sandbox.")
    return env


def _laminar(options: dict[str, Any], env: Mapping[str, str], notes: list[str]) -> dict[str, str]:
    chosen = {}
    if url := options.pop("lmnr_base_url", None):
        chosen[_LAMINAR_URL] = str(url)
    if variable := str(options.pop("lmnr_key_var", None) or ""):
        # Empty if it is not set, so that the traces do not go to the project of some other key.
        chosen[_LAMINAR_KEY] = env.get(variable) or os.environ.get(variable, "")
        if not chosen[_LAMINAR_KEY]:
            notes.append(f"lmnr_key_var names {variable}, which is not set, so the traces stay on disk.")
            return chosen
    if differing := [name for name, value in chosen.items() if os.environ.get(name) != value]:
        notes.append(f"The Laminar settings hold for this command. Later ones need {' and '.join(differing)} set.")
    return chosen


def _fork_bash(model: str | None, options: dict[str, Any], env: Mapping[str, str]) -> str | None:
    """The fork's loop sent any model's name to an OpenAI endpoint, and gave Azure the key in a header too."""
    url = str(options.get("base_url") or env.get("OPENAI_BASE_URL") or os.environ.get("OPENAI_BASE_URL", ""))
    if "azure" in url:
        options.setdefault("headers", {"api-key": f"${{{options.get('api_key_var', 'OPENAI_API_KEY')}}}"})
    is_bare = model and not model.startswith("openai/") and ("/" not in model or "base_url" in options)
    return f"openai/{model}" if is_bare else model


def _fork_pi(options: dict[str, Any], notes: list[str]) -> None:
    if "thinking" in options:
        # YAML reads `off` as false.
        level = options.pop("thinking")
        options.setdefault("reasoning_effort", "none" if level in ("off", False) else level)
    if "@lmnr-ai/pi-extension" in str(options.get("pi_extension")):
        notes.append("kwargs.pi_extension is not used: traces come from the record, so Pi needs no extension for them.")
        del options["pi_extension"]
    if options.pop("version", None):
        notes.append("kwargs.version is not used: Pi's version is pinned.")
