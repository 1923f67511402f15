"""Starting bubblewrap sandboxes on the nodes of a Ray cluster. This module loads without Ray."""

import importlib.metadata
import importlib.util
import os
from typing import TYPE_CHECKING

import hab

if TYPE_CHECKING:
    from hab_sandbox.ray.cluster import Cluster


def connect() -> "Cluster":
    """The cluster at RAY_ADDRESS. Raises `HabError`."""
    if importlib.util.find_spec("ray") is None or _ray_version() < (2, 61):  # The first with a token by default.
        fix = "Install its extra: `pip install '.[ray]'` in the checkout."
        raise hab.HabError("The sandbox ray needs Ray 2.61 or later.", fix)
    if not (address := os.environ.get("RAY_ADDRESS", "").strip()):
        fix = "Start a cluster as docs/reference/sandboxes.md shows, and set it to the head's HOST:PORT."
        raise hab.HabError("RAY_ADDRESS is not set.", fix)
    # Under `uv run`, Ray would copy the working directory to every node, and with it any .env file.
    os.environ.setdefault("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")
    os.environ.setdefault("RAY_ENABLE_AUTO_CONNECT", "0")  # Never start a cluster by accident.
    os.environ.setdefault("RAY_DISABLE_FAILURE_SIGNAL_HANDLER", "1")
    from hab_sandbox.ray.cluster import Cluster

    return Cluster.join(address)


def _ray_version() -> tuple[int, ...]:
    return tuple(map(int, importlib.metadata.version("ray").split(".")[:2]))
