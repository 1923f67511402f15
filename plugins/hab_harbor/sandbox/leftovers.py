"""Removing what a killed run left behind. A sandbox belongs to the run if it is named after one of its trials."""

import asyncio
import re
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path

import hab
from hab.terminal import say
from hab_harbor.trial_results import TRIAL_PREFIX, UNPACKED_PREFIX

type IsOurs = Callable[[str], bool]

_TRIAL_NAME = re.compile(rf"{TRIAL_PREFIX}[0-9a-f]{{32}}")
_HARBOR_LABELS = {"harbor.managed": "true"}
_TIMEOUT_SEC = 120


async def clean(folder: Path, sandbox: hab.SandboxSettings) -> None:
    for prefix in (".verifier-artifacts-", UNPACKED_PREFIX):
        for staging in folder.glob(f"{TRIAL_PREFIX}*/{prefix}*"):
            shutil.rmtree(staging, ignore_errors=True)
    trials = {path.name for path in folder.glob(f"{TRIAL_PREFIX}*")}
    if not trials or sandbox.name == "bubblewrap":  # Bubblewrap cannot outlive the process that started it.
        return

    def is_ours(name: str) -> bool:
        found = _TRIAL_NAME.match(name)
        return bool(found and found[0] in trials)

    try:
        async with asyncio.timeout(_TIMEOUT_SEC):
            match sandbox.name.removesuffix("-egress"):
                case "docker" | "podman" as engine:
                    await asyncio.to_thread(_clean_engine, engine, is_ours)
                case "gke":
                    await asyncio.to_thread(_clean_cluster, sandbox.options["namespace"], is_ours)
                case "daytona":
                    await _clean_daytona(is_ours)
                case "modal":
                    await _clean_modal(is_ours)
                case _ if unfinished := sorted(name for name in trials if not (folder / name / "result.json").exists()):
                    say(f"{sandbox.name} may still have sandboxes of {', '.join(unfinished)}. Remove them there.")
    except Exception as error:
        say(f"Could not look for sandboxes left on {sandbox.name} ({error!r}). `hab resume` looks again.")


def _clean_engine(engine: str, is_ours: IsOurs) -> None:
    def run(*arguments: str) -> list[str]:
        done = subprocess.run([engine, *arguments], capture_output=True, text=True, check=True, timeout=_TIMEOUT_SEC)
        return done.stdout.split()

    for kind, listing, removal in (
        ("container", ("--all", "--format", "{{.Names}}"), ("--force", "--volumes")),
        ("network", ("--format", "{{.Name}}"), ()),
        ("image", ("--format", "{{.Repository}}"), ()),
    ):
        if names := [name for name in run(kind, "ls", *listing) if is_ours(name.removeprefix("localhost/"))]:
            run(kind, "rm", *removal, *names)


def _clean_cluster(namespace: str, is_ours: IsOurs) -> None:
    from kubernetes import client, config

    with config.new_client_from_config() as connection:
        api = client.CoreV1Api(connection)
        for pod in api.list_namespaced_pod(namespace, label_selector="app=sandbox", _request_timeout=60).items:
            if is_ours(pod.metadata.name):
                api.delete_namespaced_pod(pod.metadata.name, namespace, grace_period_seconds=0, _request_timeout=60)


async def _clean_daytona(is_ours: IsOurs) -> None:
    from daytona import AsyncDaytona, ListSandboxesQuery

    async with AsyncDaytona() as daytona:
        for sandbox in [sandbox async for sandbox in daytona.list(ListSandboxesQuery(labels=_HARBOR_LABELS))]:
            if is_ours(sandbox.labels.get("harbor.session_id", "")):
                await sandbox.delete()


async def _clean_modal(is_ours: IsOurs) -> None:
    import modal

    async for sandbox in modal.Sandbox.list.aio(tags=_HARBOR_LABELS):
        if is_ours((await sandbox.get_tags.aio()).get("harbor.session_id", "")):
            await sandbox.terminate.aio()
