"""The harnesses `harbor:NAME` and `oracle`. Harbor is imported only when one of them is used."""

import json
import os
import time
from typing import TYPE_CHECKING

import hab
from hab_harbor.stock.presets import LITELLM_OFFLINE, PRESETS, Preset

if TYPE_CHECKING:
    from harbor.environments.base import BaseEnvironment

    from hab_harbor.stock.launch import Launch

#: The sandboxes that expose their host's programs.
_BUBBLEWRAP = ("bubblewrap", "ray")
#: The environments in which Harbor can open and close the network of a running sandbox.
_SWITCH_NETWORK = (
    *("docker-egress", "podman-egress", "daytona", "modal", "e2b", "beam", "hyperbrowser"),
    *("islo", "novita", "prime", "runta", "sail", "superserve", "tensorlake", "vercel"),
)

_MAX_SHOWN_CHARACTERS = 100_000


class StockAgent(hab.Harness):
    """NAME is an agent that `harbor run --agent` takes, or `module:Class`. The options are that agent's own."""

    name = "harbor:"
    exceptions_are_bugs = True

    def __init__(self, agent: str, /, **options: object) -> None:
        if agent in ("oracle", "nop"):
            raise hab.HabError(f"{agent} is a built-in harness.", f"Use --harness {agent}.")
        os.environ.update(LITELLM_OFFLINE)
        self._agent = agent
        self._preset = PRESETS.get(agent, Preset())
        self._options = {**self._preset.options, **{name: _decoded(value) for name, value in options.items()}}
        self._is_in_image = hab.configure(_skip_install_option, self._options, owner=self.name + agent)
        self.name = f"harbor:{agent}"
        self.version = str(options.get("version") or (not self._is_in_image and self._preset.version) or "unknown")

    @property
    def is_metered(self) -> bool:  # type: ignore[override]
        return not self._launch().holds_key

    def toolkits(self) -> list[hab.Toolkit]:
        return [self._preset.toolkit(self.version)] if self._preset.toolkit and not self._is_in_image else []

    def model_options(self, model: str) -> hab.Json:
        openai_apis = self._launch().apis() - {"messages"}
        return {"api": openai_apis.pop()} if len(openai_apis) == 1 and not model.startswith("anthropic/") else {}

    def check(self, sandbox: str, model: hab.ModelSettings | None) -> None:
        launch = self._launch()
        if model:
            launch.check(model)
        if self._preset.needs and not launch.installs_itself(sandbox in _BUBBLEWRAP) and not self._is_in_image:
            self._preset.check_host(self.name)
        needs = ["installs its tools from the network"] if launch.installs_itself(sandbox in _BUBBLEWRAP) else []
        needs += ["must reach its model without the gateway"] if launch.holds_key else []
        if needs and sandbox not in _SWITCH_NETWORK and ":" not in sandbox:
            raise hab.HabError(
                f"{self.name} {' and '.join(needs)}, which the sandbox {sandbox} does not allow.",
                f"Use --sandbox docker-egress or daytona, or one of Harbor's {', '.join(PRESETS)}.",
            )

    async def run(self, instruction: str, sandbox: hab.Sandbox, model: hab.Model, recorder: hab.Recorder) -> None:
        await self._launch().run(instruction, sandbox, model, recorder)

    def _launch(self) -> "Launch":
        from hab_harbor.stock.launch import Launch, find_agent

        return Launch(self.name, find_agent(self._agent), self._preset, self._options, self._is_in_image)


def _skip_install_option(skip_install: bool = False, **_: object) -> bool:
    return skip_install


def _decoded(value: object) -> object:
    """Parse an option that is a JSON object or list. Harbor converts numbers and booleans itself."""
    try:
        return json.loads(value) if isinstance(value, str) and value.startswith(("{", "[")) else value
    except ValueError:
        return value


class Oracle(hab.Harness):
    """Runs the task's reference solution, to show that the task can be passed. Its one step is that command."""

    name = "oracle"
    version = "1"
    needs_model = False

    async def run(self, instruction: str, sandbox: hab.Sandbox, model: hab.Model, recorder: hab.Recorder) -> None:
        with_environment = getattr(sandbox, "with_environment", None)
        if with_environment is None:
            raise hab.Fault(hab.Ending.HARNESS, "The oracle works only with the runner `harbor`.", fatal=True)
        call = hab.ToolCall("solve", "bash", {"command": "/solution/solve.sh"})
        recorder.offer([hab.Tool("bash", "Run a command.", {"type": "object", "properties": {"command": {}}})])
        recorder.add(
            hab.Message("user", instruction),
            hab.Reply(text="Running the task's reference solution.", tool_calls=(call,), finish="tool_calls"),
        )
        started_at = time.time()
        output, failed = await with_environment(lambda environment: _solve(environment, recorder))
        recorder.add(hab.ToolResult(call.id, output[:_MAX_SHOWN_CHARACTERS], failed, started_at))


async def _solve(environment: "BaseEnvironment", recorder: hab.Recorder) -> tuple[str, bool]:
    from harbor.agents.oracle import OracleAgent
    from harbor.models.agent.context import AgentContext

    from hab_harbor.compat import journaling

    paths = environment.trial_paths
    agent = OracleAgent(paths.agent_dir, environment.environment_dir.parent, paths, logger=environment.logger)
    with journaling(environment, recorder):
        await agent.run("", environment, AgentContext())
    log = paths.agent_dir / "oracle.txt"
    return log.read_text(errors="replace") if log.exists() else "", (paths.agent_dir / "exit-code.txt").exists()
