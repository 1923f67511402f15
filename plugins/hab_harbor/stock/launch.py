"""Setting up and running a stock agent in a Harbor environment, with the least access that it needs."""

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
from hab_engine.agent.logged_sandbox import LoggedSandbox
from hab_harbor.compat import journaling
from hab_harbor.sandbox.adapter import HarborSandbox
from hab_harbor.stock.outcomes import ending_of, recorded_from_logs
from hab_harbor.stock.presets import QUIET, Preset
from hab_models.hosts import host_named
from hab_models.settings import signing_cloud

_FORMATS = {
    "messages": ModelApiFormat.ANTHROPIC_MESSAGES,
    "chat": ModelApiFormat.OPENAI_CHAT_COMPLETIONS,
    "responses": ModelApiFormat.OPENAI_RESPONSES,
}
_TUNING = ("reasoning_effort", "temperature", "max_tokens")
_TOKEN = "HAB_GATEWAY_TOKEN"
# Each of these would make an agent take the user's own login or cloud account into the sandbox.
_LOGIN_SWITCHES = {
    **dict.fromkeys(("CLAUDE_FORCE_OAUTH", "CLAUDE_CODE_USE_BEDROCK", "CODEX_FORCE_AUTH_JSON"), "0"),
    **dict.fromkeys(("CODEX_AUTH_JSON_PATH", "GEMINI_OAUTH_CREDS_PATH", "AWS_BEARER_TOKEN_BEDROCK"), ""),
    "GEMINI_FORCE_OAUTH": "0",
}
_CLAUDE_RAN_OUT_OF_TURNS = "grep -q error_max_turns /logs/agent/claude-code.txt"
_PUBLIC = NetworkPolicy(network_mode=NetworkMode.PUBLIC)


def find_agent(name: str) -> type[BaseAgent]:
    if ":" not in name and name not in AgentFactory.registered_names():
        raise hab.unknown("Harbor agent", name, AgentFactory.registered_names(), "`harbor run --help` lists them.")
    try:
        return AgentFactory.get_agent_class_from_config(AgentConfig(name=name))
    except (ImportError, ValueError, TypeError) as error:
        raise hab.HabError(f"Harbor cannot load the agent {name}: {error}", "Install what it needs.") from error


@frozen
class Launch:
    """An agent's class and options. `is_in_image` means that the agent is already installed in the task's image."""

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
        if self.holds_key and (cloud := signing_cloud(model)):
            cause = f"{self.name} calls its provider directly, and {cloud.name} credentials never enter a sandbox."
            raise hab.HabError(cause, f"Set {model.api_key_var}, or use an agent that works through the gateway.")
        if not self.holds_key and model.api not in self.apis():
            raise hab.HabError(
                f"{self.name} speaks {' or '.join(sorted(self.apis()))}, and {model.id} is reached by {model.api}.",
                "Choose a model of another provider, or set --option api= if its server has that protocol.",
            )
        # Harbor refuses options that an agent's schema lacks, but silently ignores them if the agent has no schema.
        ignored = ["extra_body", *(() if self.agent.options_model else _TUNING)] if self.holds_key else []
        if given := [name for name in ignored if getattr(model, name) not in (None, {})]:
            raise hab.HabError(f"{self.name} calls its provider directly, and takes no {given[0]}.", "Leave it out.")
        dummy_gateway = None if self.holds_key else hab.Gateway("http://127.0.0.1:1", "unused", model.api, model.name)
        with tempfile.TemporaryDirectory(prefix="hab-agent-") as logs:
            try:
                self._create(Path(logs), model, dummy_gateway)
            except (ValueError, TypeError, OSError) as error:
                raise hab.HabError(f"{self.name} cannot start: {' '.join(str(error).split())}") from error

    async def run(self, instruction: str, sandbox: hab.Sandbox, model: hab.Model, recorder: hab.Recorder) -> None:
        gateway = None if self.holds_key else await model.gateway(sandbox if self._runs_inside else None)
        host = inference_endpoint_host(model.settings.base_url) if self.holds_key else None
        has_programs = bool(self.preset.needs) and not (await sandbox.run(f"command -v {self.preset.needs}")).exit_code
        context, clock = AgentContext(), cast(LoggedSandbox, sandbox).clock

        async def work(environment: BaseEnvironment) -> None:
            task_policy = environment.network_policy
            run_policy = add_inference_hosts(task_policy, [host]) if host else task_policy
            is_open = run_policy.network_mode == NetworkMode.PUBLIC
            recorder.note(isolation="gateway" if gateway else "none" if is_open else "allowlist")
            with tempfile.TemporaryDirectory(prefix="hab-agent-") as logs:
                agent = self._create(Path(logs), model.settings, gateway)
                with (
                    environment.scoped_exec_env(agent.extra_env),
                    journaling(environment, recorder, clock.host.call_begins),
                ):
                    async with _network(environment, _PUBLIC if self.installs_itself(has_programs) else task_policy):
                        await agent.setup(environment)
                    await cast(HarborSandbox, sandbox).mark_start(self.preset.own_paths)
                    clock.rewind(0.0)  # Installation does not count against the time limit.
                    # Prefer the gateway's traffic to the agent's log, since no agent can edit the traffic.
                    recording = nullcontext() if gateway else recorded_from_logs(agent, environment, context, recorder)
                    async with recording, _network(environment, run_policy):
                        await self._run_agent(agent, instruction, environment, context)

        try:
            await cast(HarborSandbox, sandbox).with_environment(work)
        except installed.NonZeroAgentExitCodeError as error:
            output = str(error).partition("\nstdout: ")[2] or error
            raise hab.Fault(hab.Ending.HARNESS, f"{self.name} could not be set up: {output}") from error
        except hab.Stop as stop:
            may_be_limit = stop.reason == hab.Ending.EXIT_STATUS and "max_turns" in self.options
            if may_be_limit and not (await sandbox.run(_CLAUDE_RAN_OUT_OF_TURNS)).exit_code:
                raise hab.Stop(hab.Ending.MAX_STEPS) from stop
            raise
        # Terminus does not report that it stopped at its limit.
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
        env |= self.preset.cloud_env if host_named(model.provider).envelope else {}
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
    """Blank values for the host's keys and logins, which Harbor's agents would otherwise pass into the sandbox."""
    host = dict(os.environ)
    cleaned = hab.redact(list(host.values()))
    secrets = {name: "" for (name, value), clean in zip(host.items(), cleaned, strict=True) if clean != value}
    return secrets | {name: off for name, off in _LOGIN_SWITCHES.items() if name in host}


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
