"""Test doubles: a container whose network can be switched, and a stock agent that must hold a key."""

import json
import os
import shlex

from harbor.agents.capabilities import AgentCapabilities
from harbor.agents.installed.base import BaseInstalledAgent
from harbor.environments.capabilities import EnvironmentCapabilities

from hab_harbor.sandbox.bubblewrap import Bubblewrap


def log(*facts):
    with open(os.environ["HAB_TEST_LOG"], "a") as file:  # noqa: PTH123
        print(*facts, file=file)


class Switchable(Bubblewrap):
    """Logs each policy that it is asked for, and opens nothing."""

    @property
    def capabilities(self):
        switches = (
            "disable_internet",
            "network_allowlist",
            "network_allowlist_ipv4_addresses",
            "dynamic_network_policy",
        )
        return EnvironmentCapabilities(**dict.fromkeys(switches, True))

    async def _apply_network_policy(self, network_policy):
        log(network_policy.network_mode.value, *network_policy.allowed_hosts)


class KeyHolder(BaseInstalledAgent):
    """Takes no base URL, and writes its key into its own ATIF."""

    capabilities = AgentCapabilities(atif=True)

    @staticmethod
    def name():
        return "key-holder"

    async def install(self, environment):
        log("install")
        await environment.exec("sleep 2")

    async def run(self, instruction, environment, context):
        log("run")
        usage = {"prompt_tokens": 7, "completion_tokens": 3, "cost_usd": 0.25}
        steps = [
            {"source": "user", "message": "Go."},
            {"source": "agent", "message": "My key is %s.", "metrics": usage},
        ]
        atif = json.dumps({"agent": {"name": self.name(), "version": "1"}, "steps": steps})
        await self.exec_as_agent(
            environment,
            f'printf {shlex.quote(atif)} "$ACME_API_KEY$OTHER_API_KEY" > /logs/agent/trajectory.json',
            env={"OTHER_API_KEY": os.environ["OTHER_API_KEY"]},
        )
