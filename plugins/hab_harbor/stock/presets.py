"""Settings for particular stock agents: how to install each one, and how to turn off its telemetry and updates."""

import shutil
from collections.abc import Callable, Mapping

from attrs import field, frozen

import hab
from hab_toolkits import npm_toolkit, pip_toolkit

#: Without these, LiteLLM downloads tables when it is imported or first called.
LITELLM_OFFLINE = {
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
}
#: Set for every agent. The first two are conventions that many programs follow.
QUIET = {"DO_NOT_TRACK": "1", "NO_UPDATE_NOTIFIER": "1", **LITELLM_OFFLINE}
# The gateway sends nothing for as long as a provider makes it wait.
_IDLE_TIMEOUT_SEC = 24 * 3600


@frozen(kw_only=True)
class Preset:
    """How to run one agent. `toolkit` takes a version, and `needs` is a program that bubblewrap takes from the host."""

    version: str | None = None
    toolkit: Callable[[str], hab.Toolkit] | None = None
    needs: str | None = None
    options: hab.Json = field(factory=dict)
    env: Mapping[str, str] = field(factory=dict)
    #: Also set on Bedrock and Vertex. Behind the gateway, the agent cannot tell them from Anthropic's own API.
    cloud_env: Mapping[str, str] = field(factory=dict)
    #: Patterns of the paths where it keeps its own state, which checkpoints neither store nor restore.
    own_paths: tuple[str, ...] = ()

    def check_host(self, harness: str) -> None:
        if self.needs and not shutil.which(self.needs, path="/usr/bin:/bin"):
            raise hab.HabError(
                f"{harness} needs {self.needs}, and bubblewrap has only the programs in /usr/bin.",
                f"Install {self.needs} with your system's package manager, or use --sandbox docker-egress.",
            )


def _claude_code(version: str) -> hab.Toolkit:
    commands = {"claude": "@anthropic-ai/claude-code-linux-*/claude"}
    return npm_toolkit("claude-code", f"@anthropic-ai/claude-code@{version}", node=None, commands=commands)


def _codex(version: str) -> hab.Toolkit:
    commands = {"codex": "@openai/codex-linux-*/vendor/*/*/codex"}
    return npm_toolkit("codex", f"@openai/codex@{version}", node=None, commands=commands)


def _mini_swe_agent(version: str) -> hab.Toolkit:
    return pip_toolkit("mini-swe-agent", f"mini-swe-agent=={version}")


PRESETS = {
    "claude-code": Preset(
        version="2.1.358",
        toolkit=_claude_code,
        own_paths=(r"/tmp/claude-(\d+|\w+-cwd|code-settings)", "/tmp/cc-socks"),
        env={
            "API_TIMEOUT_MS": str(_IDLE_TIMEOUT_SEC * 1000),
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "DISABLE_AUTOUPDATER": "1",
            "DISABLE_ERROR_REPORTING": "1",
            "DISABLE_TELEMETRY": "1",
        },
        cloud_env={"CLAUDE_CODE_DISABLE_EXPERIMENTAL_BETAS": "1"},
    ),
    "codex": Preset(
        version="0.177.3",
        toolkit=_codex,
        own_paths=("/installed-agent/codex-home", "/tmp/codex-secrets"),
        options={
            "config": {
                # With its built-in provider, Codex first spends a while trying WebSockets.
                "model_provider": "hab",
                "model_providers": {
                    "hab": {
                        "name": "hab",
                        "env_key": "OPENAI_API_KEY",
                        "stream_idle_timeout_ms": _IDLE_TIMEOUT_SEC * 1000,
                    }
                },
                "analytics": {"enabled": False},
                "feedback": {"enabled": False},
                "features": {"apps": False, "plugins": False},
                "check_for_update_on_startup": False,
            }
        },
    ),
    "mini-swe-agent": Preset(version="2.4.6", toolkit=_mini_swe_agent, own_paths=("/tmp/mswea-config",)),
    "terminus-2": Preset(needs="tmux", options={"record_terminal_session": False}),
}
