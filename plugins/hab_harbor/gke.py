"""Harbor's Google Kubernetes Engine environment, plus sealed pods that expire and reliable file transfers."""

import asyncio
import functools
import io
import posixpath
import shlex
import tarfile
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO, Any, override

from harbor.environments.capabilities import EnvironmentCapabilities
from harbor.environments.gke import GKEEnvironment
from harbor.environments.tar_transfer import extract_dir_from_bytes

from hab.files import write_atomic
from hab_harbor.compat import loop_local

_FRAME_BYTES = 1 << 20
_TRANSFER_TIMEOUT_SEC = 600
# Not every cluster can signal the end of the input, so `head` supplies it.
_UNPACK = 'mkdir -p "$1" && head -c "$2" | tar -xf - -C "$1"'
_READ_FILE = 'test -f "$1" && cat "$1"'
_LIFETIME_SEC = 24 * 3600
_LABEL = {"hab-network": "none"}
_POLICY = {
    "apiVersion": "networking.k8s.io/v1",
    "kind": "NetworkPolicy",
    "metadata": {"name": "hab-no-network"},
    "spec": {"podSelector": {"matchLabels": _LABEL}, "policyTypes": ["Ingress", "Egress"]},
}
_REACH_OWN_CLUSTER = 'timeout 3 bash -c ": </dev/tcp/$KUBERNETES_SERVICE_HOST/$KUBERNETES_SERVICE_PORT" && echo open'


class Gke(GKEEnvironment):
    """One pod for each sandbox."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        if dind := self._dind:  # A task with several services, which runs Docker inside its pod.
            dind._tar_extract_to_pod = functools.partial(self._unpack, container=dind._DIND_CONTAINER)  # type: ignore[method-assign]
            dind._tar_read_from_pod = functools.partial(self._output, container=dind._DIND_CONTAINER)  # type: ignore[method-assign]

    @property
    @override
    def _api(self) -> Any:
        """A new client each time: the SDK mutates a client to start a command, and the relay starts two at once."""
        from kubernetes import client

        return client.CoreV1Api(client.ApiClient(super()._api.api_client.configuration))

    @property
    @override
    def capabilities(self) -> EnvironmentCapabilities:
        return super().capabilities.model_copy(update={"disable_internet": True})

    @property
    def _needs_policy(self) -> bool:
        """Harbor seals a task with several services itself, in a pod that must still pull their images."""
        return self._network_disabled and not self._compose_mode

    @override
    async def start(self, force_build: bool) -> None:
        # Harbor uses a thread for each running command, and every attempt's relay always has a command running.
        asyncio.get_running_loop().set_default_executor(loop_local("threads", lambda: ThreadPoolExecutor(1024)))
        await super().start(force_build)
        # A cluster accepts network policies even if it does not enforce them.
        if self._needs_policy and "open" in ((await self.exec(_REACH_OWN_CLUSTER)).stdout or ""):
            raise RuntimeError("The cluster does not enforce network policies. Use one with Dataplane V2 or Autopilot.")

    @override
    async def _create_pod(self, pod: Any) -> None:
        from kubernetes import client

        pod.spec.active_deadline_seconds = _LIFETIME_SEC
        if self._needs_policy:
            pod.metadata.labels |= _LABEL
            create = client.NetworkingV1Api(self._api.api_client).create_namespaced_network_policy
            try:
                await asyncio.to_thread(create, self.namespace, _POLICY)
            except client.ApiException as error:
                if error.status != 409:  # The policy exists already.
                    raise
        await super()._create_pod(pod)

    @override
    async def upload_file(self, source_path: Path | str, target_path: str) -> None:  # type: ignore[override]
        if self._compose_mode:
            await super().upload_file(source_path, target_path)
        else:
            await self._upload(source_path, posixpath.basename(target_path), posixpath.dirname(target_path))

    @override
    async def upload_dir(self, source_dir: Path | str, target_dir: str) -> None:  # type: ignore[override]
        if self._compose_mode or not Path(source_dir).is_dir():
            await super().upload_dir(source_dir, target_dir)
        else:
            await self._upload(source_dir, ".", target_dir)

    @override
    async def download_file(self, source_path: str, target_path: Path | str) -> None:  # type: ignore[override]
        if self._compose_mode:
            await super().download_file(source_path, target_path)
        else:
            write_atomic(Path(target_path), await self._output(["sh", "-c", _READ_FILE, "sh", source_path]))

    @override
    async def download_dir(self, source_dir: str, target_dir: Path | str) -> None:  # type: ignore[override]
        if self._compose_mode:
            await super().download_dir(source_dir, target_dir)
        else:
            archive = await self._output(["tar", "-cf", "-", "-C", source_dir, "."])
            Path(target_dir).mkdir(parents=True, exist_ok=True)
            extract_dir_from_bytes(archive, Path(target_dir))

    async def _output(self, command: list[str], **where: str) -> bytes:
        """A command's output as bytes. Harbor reads it as text, which corrupts binary files."""
        from kubernetes.stream import stream

        def receive() -> bytes:
            options = {"stdout": True, "stderr": True, "binary": True, "_preload_content": False, **where}
            call = self._api.connect_get_namespaced_pod_exec
            connection = stream(call, self.pod_name, self.namespace, command=command, **options)
            try:
                connection.run_forever(timeout=_TRANSFER_TIMEOUT_SEC)
                if self._exec_return_code(connection):
                    raise RuntimeError(
                        f"The pod could not run {shlex.join(command)}: {connection.read_stderr(0)[-300:]}"
                    )
                return connection.read_stdout(0) or b""
            finally:
                connection.close()

        await self._ensure_client()  # type: ignore[no-untyped-call]
        return await asyncio.to_thread(receive)

    async def _upload(self, source: Path | str, name: str, folder: str) -> None:
        await self._wait_for_container_exec_ready()
        await self.exec(f"mkdir -p {shlex.quote(folder)}", user="root")
        with tempfile.TemporaryFile() as archive:
            with tarfile.open(fileobj=archive, mode="w") as packing:
                await asyncio.to_thread(packing.add, source, name)
            await self._unpack(archive, folder)

    async def _unpack(self, archive: IO[bytes], folder: str, **where: str) -> None:
        """Send in pieces and check the result. Harbor sends one frame, which Kubernetes refuses past 32 MiB."""
        from kubernetes.stream import stream

        def send() -> None:
            command = ["sh", "-c", _UNPACK, "sh", folder, str(archive.seek(0, io.SEEK_END))]
            options = {"stdin": True, "stdout": True, "stderr": True, "_preload_content": False, **where}
            call = self._api.connect_get_namespaced_pod_exec
            connection = stream(call, self.pod_name, self.namespace, command=command, **options)
            try:
                archive.seek(0)
                while frame := archive.read(_FRAME_BYTES):
                    connection.write_stdin(frame)
                connection.run_forever(timeout=_TRANSFER_TIMEOUT_SEC)
                if self._exec_return_code(connection):
                    raise RuntimeError(f"The pod could not unpack into {folder}: {connection.read_stderr(0)[-300:]}")
            finally:
                connection.close()

        await asyncio.to_thread(send)
