"""Setting up and running a stock agent in a Harbor environment, with as little reach as it can work with."""

import os
import tempfile
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, nullcontext
from pathlib import Path
from typing import Any, cast

from attrs import frozen
from harbor.agents.base import BaseAgent
from harbor.agents.factory import AgentFactory
from harbor.agents.installed import base as installed
from harbor.environments.base import BaseEnvironment
from harbor.models.agent.context import AgentContext
from harbor.models.model_api_format import ModelApiFormat
from harbor.models.task.config import NetworkMode, NetworkPolicy
from harbor.models.trial.config import AgentConfig
from harbor.trial.network_policy import add_inference_hosts, inference_endpoint_host

import hab
from hab_engine.logged_sandbox import LoggedSandbox
from hab_harbor.compat import journaling
from hab_harbor.sandbox.adapter import HarborSandbox
from hab_harbor.stock.outcomes import ending_of, recorded_from_logs
from hab_harbor.stock.presets import QUIET, Preset

_FORMATS = {
    "messages": ModelApiFormat.ANTHROPIC_MESSAGES,
    "chat": ModelApiFormat.OPENAI_CHAT_COMPLETIONS,
    "responses": ModelApiFormat.OPENAI_RESPONSES,
}
_TUNING = ("reasoning_effort", "temperature", "max_tokens")
_TOKEN = "HAB_GATEWAY_TOKEN"
# Each of these would make an agent take the user's own login or cloud account into the sandbox.
_OWN_LOGINS = {
    **dict.fromkeys(("CLAUDE_FORCE_OAUTH", "CLAUDE_CODE_USE_BEDROCK", "CODEX_FORCE_AUTH_JSON"), "0"),
    **dict.fromkeys(("CODEX_AUTH_JSON_PATH", "GEMINI_OAUTH_CREDS_PATH", "AWS_BEARER_TOKEN_BEDROCK"), ""),
    "GEMINI_FORCE_OAUTH": "0",
}
_CLAUDE_RAN_OUT_OF_TURNS = "grep -q error_max_turns /logs/agent/claude-code.txt"
_PUBLIC = NetworkPolicy(network_mode=NetworkMode.PUBLIC)


def find_agent(name: str) -> type[BaseAgent]:
    if ":" not in name and name not in AgentFactory.registered_names():
        raise hab.unknown("agent of Harbor", name, AgentFactory.registered_names(), "`harbor run --help` lists them.")
    try:
        return AgentFactory.get_agent_class_from_config(AgentConfig(name=name))
    except (ImportError, ValueError, TypeError) as error:
        raise hab.HabError(f"Harbor cannot load the agent {name}: {error}", "Install what it needs.") from error


@frozen
class Launch:
    """An agent's class and options. `is_in_image` says that the task's image has all that it needs."""

    name: str
    agent: type[BaseAgent]
    preset: Preset
    options: hab.Json
    is_in_image: bool

    def apis(self) -> set[str]:
        """The gateway's protocols that the agent can be pointed at."""
        spec = self.agent.MODEL_CONNECTION
        formats = spec.supported_api_formats if spec and self.agent.capabilities.base_url else ()
        return {api for api, format in _FORMATS.items() if format in formats}

    @property
    def holds_key(self) -> bool:
        return not self.apis()

    def installs_itself(self, has_host_programs: bool) -> bool:
        return not (self.is_in_image or self.preset.toolkit or (self.preset.needs and has_host_programs))

    def check(self, model: hab.ModelSettings) -> None:
        if self.holds_key and not self.agent.capabilities.atif:
            raise hab.HabError(f"{self.name} neither uses the gateway nor writes a trajectory.", "Use another agent.")
        if not self.holds_key and model.api not in self.apis():
            raise hab.HabError(
                f"{self.name} speaks {' or '.join(sorted(self.apis()))}, and {model.id} is reached by {model.api}.",
                "Choose a model of another provider, or set --option api= if its server has that protocol.",
            )
        # Harbor refuses an option that an agent's schema lacks, but passes over any where there is no schema.
        unheard = ["extra_body", *(() if self.agent.options_model else _TUNING)] if self.holds_key else []
        if given := [name for name in unheard if getattr(model, name) not in (None, {})]:
            raise hab.HabError(f"{self.name} calls its provider directly, and takes no {given[0]}.", "Leave it out.")
        rehearsal = None if self.holds_key else hab.Gateway("http://127.0.0.1:1", "unused", model.api, model.name)
        with tempfile.TemporaryDirectory(prefix="hab-agent-") as logs:
            try:
                self._create(Path(logs), model, rehearsal)
            except (ValueError, TypeError, OSError) as error:
                raise hab.HabError(f"{self.name} cannot start: {' '.join(str(error).split())}") from error

    async def run(self, instruction: str, sandbox: hab.Sandbox, model: hab.Model, recorder: hab.Recorder) -> None:
        gateway = None if self.holds_key else await model.gateway(sandbox if self._runs_inside else None)
        host = inference_endpoint_host(model.settings.base_url) if self.holds_key else None
        has_programs = bool(self.preset.needs) and not (await sandbox.run(f"command -v {self.preset.needs}")).exit_code
        context, clock = AgentContext(), cast(LoggedSandbox, sandbox).clock

        async def work(environment: BaseEnvironment) -> None:
            own = environment.network_policy
            working = add_inference_hosts(own, [host]) if host else own
            is_open = working.network_mode == NetworkMode.PUBLIC
            recorder.note(isolation="gateway" if gateway else "none" if is_open else "allowlist")
            with tempfile.TemporaryDirectory(prefix="hab-agent-") as logs:
                agent = self._create(Path(logs), model.settings, gateway)
                with (
                    environment.scoped_exec_env(agent.extra_env),
                    journaling(environment, recorder, clock.host.call_begins),
                ):
                    async with _network(environment, _PUBLIC if self.installs_itself(has_programs) else own):
                        await agent.setup(environment)
                    clock.rewind(0.0)  # Installing it is not its work on the task.
                    # The gateway's traffic is the better record where there is any: no agent can edit it.
                    recording = nullcontext() if gateway else recorded_from_logs(agent, environment, context, recorder)
                    async with recording, _network(environment, working):
                        await self._run_agent(agent, instruction, environment, context)

        try:
            await cast(HarborSandbox, sandbox).with_environment(work)
        except installed.NonZeroAgentExitCodeError as error:
            said = str(error).partition("\nstdout: ")[2] or error
            raise hab.Fault(hab.Ending.HARNESS, f"{self.name} could not be set up: {said}") from error
        except hab.Stop as stop:
            may_be_limit = stop.reason == hab.Ending.EXIT_STATUS and "max_turns" in self.options
            if may_be_limit and not (await sandbox.run(_CLAUDE_RAN_OUT_OF_TURNS)).exit_code:
                raise hab.Stop(hab.Ending.MAX_STEPS) from stop
            raise
        # Terminus stops at its limit without a word.
        if (limit := self.options.get("max_turns")) and (context.metadata or {}).get("n_episodes", 0) >= int(limit):
            raise hab.Stop(hab.Ending.MAX_STEPS)

    async def _run_agent(
        self, agent: BaseAgent, instruction: str, environment: BaseEnvironment, context: AgentContext
    ) -> None:
        try:
            await agent.run(instruction, environment, context)
        except (hab.Fault, hab.Stop):
            raise
        except Exception as error:
            raise ending_of(type(error).__name__, str(error), behind_gateway=not self.holds_key) from error

    @property
    def _runs_inside(self) -> bool:
        return issubclass(self.agent, installed.BaseInstalledAgent)

    def _create(self, logs: Path, model: hab.ModelSettings, gateway: hab.Gateway | None) -> BaseAgent:
        env = {**_blanked_secrets(), **QUIET, **self.preset.env}
        tuning = {name: getattr(model, name) for name in _TUNING}
        arguments: dict[str, Any] = {name: value for name, value in tuning.items() if value is not None}
        arguments |= {name: value for name, value in self.options.items() if name != "skip_install"}
        if self._runs_inside:
            arguments["skip_install"] = not self.installs_itself(has_host_programs=False)
        if self.agent.capabilities.native_web_tools:
            arguments["disable_web_search"] = True
        if gateway:
            env[_TOKEN] = gateway.token
            arguments |= {
                "model_name": f"{'anthropic' if gateway.api == 'messages' else 'openai'}/{gateway.model}",
                "base_url": gateway.url,
                "model_api_format": _FORMATS[gateway.api],
                "model_api_key_name": _TOKEN,
            }
        else:
            env[model.api_key_var] = os.environ.get(model.api_key_var, "")
            arguments["model_name"] = model.id
            if self.agent.capabilities.base_url:
                arguments |= {"base_url": model.base_url, "model_api_key_name": model.api_key_var}
        return self.agent(logs_dir=logs, extra_env=env, **arguments)


def _blanked_secrets() -> Mapping[str, str]:
    """Harbor's agents pass on the host's keys and logins, unless they are given another value of that name."""
    host = dict(os.environ)
    cleaned = hab.redact(list(host.values()))
    secrets = {name: "" for (name, value), clean in zip(host.items(), cleaned, strict=True) if clean != value}
    return secrets | {name: off for name, off in _OWN_LOGINS.items() if name in host}


@asynccontextmanager
async def _network(environment: BaseEnvironment, policy: NetworkPolicy) -> AsyncIterator[None]:
    before = environment.network_policy
    if policy == before:
        yield
        return
    try:
        await environment.set_network_policy(policy)
    except ValueError as error:
        raise hab.Fault(hab.Ending.SANDBOX, f"This agent needs some network: {error}", fatal=True) from error
    try:
        yield
    finally:
        await environment.set_network_policy(before)
