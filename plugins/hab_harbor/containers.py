"""Harbor's Docker and Podman environments, changed so that a no-network task has no network interface.

Harbor would filter that task's traffic through a second container, which needs two more images and a kernel feature
that not every engine has. `docker-egress` and `podman-egress` do that, and so can open the network to a stock agent.
"""

import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any, override

from harbor.environments.capabilities import EnvironmentCapabilities
from harbor.environments.docker.docker import DockerEnvironment
from harbor.environments.podman import PodmanEnvironment
from harbor.models.task.config import NetworkMode, NetworkPolicy

_SEALED = Path(__file__).with_name("sealed-container.yaml")


class Docker(DockerEnvironment):
    """Docker, where a sealed task's container has no interface but loopback."""

    _GET_COMPOSE = "Install Docker's Compose plugin."

    def __init__(
        self,
        environment_dir: Path,
        *arguments: Any,
        network_policy: NetworkPolicy | None = None,
        phase_network_policies: Sequence[NetworkPolicy] | None = None,
        **options: Any,
    ) -> None:
        policies = (network_policy or NetworkPolicy(), *(phase_network_policies or ()))
        has_services = (environment_dir / "docker-compose.yaml").exists() or options.get("extra_docker_compose")
        self._is_sealed = not has_services and all(policy.network_mode == NetworkMode.NO_NETWORK for policy in policies)
        options |= {"network_policy": network_policy, "phase_network_policies": phase_network_policies}
        super().__init__(environment_dir, *arguments, **options)

    @classmethod
    @override
    def preflight(cls, kwargs: dict[str, Any] | None = None) -> None:
        """Check Compose now. Harbor would notice that it is missing or too old only as each trial began."""
        super().preflight(kwargs)
        probe = cls.runtime().compose_cmd("version")
        if subprocess.run(probe, stdin=subprocess.DEVNULL, capture_output=True).returncode:
            raise SystemExit(f"`{' '.join(probe)}` fails. {cls._GET_COMPOSE}")

    @override
    def _requires_egress_control(self, **policies: Any) -> bool:  # type: ignore[override]
        return not self._is_sealed and super()._requires_egress_control(**policies)

    @property
    @override
    def capabilities(self) -> EnvironmentCapabilities:
        return super().capabilities.model_copy(update={"disable_internet": True} if self._is_sealed else {})

    @property
    @override
    def _docker_compose_paths(self) -> list[Path]:
        return [*super()._docker_compose_paths, *([_SEALED] if self._is_sealed else [])]


class Podman(Docker, PodmanEnvironment):
    """Podman, where a sealed task's container has no interface but loopback."""

    _GET_COMPOSE = "Install a current one: `pipx install podman-compose`."
