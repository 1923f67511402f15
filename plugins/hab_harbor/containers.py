"""Harbor's Docker and Podman environments, changed so that a no-network task has no network interface.

Harbor would filter that task's traffic through a second container, which needs two more images and a kernel feature
that not every engine has. `docker-egress` and `podman-egress` do that, and so can open the network to a stock agent.
"""

import re
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, override

from harbor.environments.capabilities import EnvironmentCapabilities
from harbor.environments.docker.docker import DockerEnvironment
from harbor.environments.podman import PodmanEnvironment
from harbor.models.task.config import NetworkMode, NetworkPolicy

from hab.files import decode
from hab_harbor.renderer import ADD_DATA, BASE_IMAGE, COPY_DATA, COPY_TESTS, DATA_ARCHIVE
from hab_harbor.sandbox.bubblewrap import send_data

#: A Dockerfile that `hab` wrote: steps that need none of the task's files, and then the step that copies those.
_OUR_DOCKERFILE = re.compile(
    rf"(?P<steps>FROM {re.escape(BASE_IMAGE)}\n(?:(?:WORKDIR|RUN pip install|RUN mkdir) .*\n)*)"
    rf"(?P<copy>{'|'.join(map(re.escape, (COPY_DATA, ADD_DATA, COPY_TESTS)))})\n"
)
#: Harbor's errors quote the whole Compose command, which would crowd out the cause.
_QUOTED_COMMAND = re.compile(r" for environment .*? Return code: -?\d+\. Stdout:|\s*\. Stderr: None\. $", re.DOTALL)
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
    async def start(self, force_build: bool) -> None:
        try:
            await self._start(force_build)
        except RuntimeError as error:
            raise RuntimeError(_QUOTED_COMMAND.sub(".", str(error))) from error

    async def _start(self, force_build: bool) -> None:
        """Copy a generated task's files into the running container, and never into an image.

        The engine's build cache outlives a run, and would keep the patient's note and the gold.
        """
        dockerfile = self._dockerfile_path
        ours = dockerfile.is_file() and _OUR_DOCKERFILE.fullmatch(decode(dockerfile.read_bytes()))
        if not ours or self.task_env_config.docker_image or self._environment_docker_compose_path.exists():
            await super().start(force_build)
            return
        with tempfile.TemporaryDirectory(prefix="hab-image-") as context:
            Path(context, "Dockerfile").write_text(ours["steps"], "utf-8")
            whole, self._env_vars.context_dir = self._env_vars.context_dir, context
            try:
                await super().start(force_build)
            finally:
                self._env_vars.context_dir = whole  # Later Compose commands need a folder that exists.
        if ours["copy"] == COPY_TESTS:
            await self.upload_dir(self.environment_dir, "/tests")
        else:
            await send_data(self, self.environment_dir / DATA_ARCHIVE)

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
