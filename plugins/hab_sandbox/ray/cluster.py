"""The driver's view of a Ray cluster: its nodes, and reservations on them through Ray's scheduler."""

import asyncio
import logging
import socket
import threading
import time
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import asynccontextmanager
from typing import Any, ClassVar
from urllib.parse import urlsplit

import ray
from attrs import frozen
from ray._private.authentication.authentication_utils import is_token_auth_enabled
from ray.exceptions import AuthenticationError
from ray.util import placement_group, placement_group_table, remove_placement_group

import hab
from hab_sandbox.ray.node import Node

_CHECK_EVERY_SEC = 5.0
#: How long an attempt waits while no node is large enough, in case one is restarting.
_NO_NODE_SEC = 60.0
_TOKEN_FIX = (
    "Start the cluster with a token and with RAY_AUTH_MODE unset, and give this machine that token "
    "(docs/reference/sandboxes.md)."
)
_all_nodes: Callable[[], list[dict[str, Any]]] = ray.nodes


@frozen
class Resources:
    """What a node has, or what an attempt reserves."""

    cpus: float
    memory_mb: int

    def __str__(self) -> str:
        return f"{self.cpus:g} CPUs and {self.memory_mb:,} MB"


class Cluster:
    """A joined cluster. Ray removes everything that this process started there when the process ends."""

    _joined: ClassVar["Cluster | None"] = None

    def __init__(self) -> None:
        self._nodes: dict[str, Node] = {}

    @classmethod
    def join(cls, address: str) -> "Cluster":
        """Join the cluster at `address`. A process can join only one, so a cluster that it has joined is reused."""
        if cls._joined and ray.is_initialized():
            return cls._joined
        _probe(address)
        # With token authentication on, Ray itself refuses to join a cluster that has it off.
        if not is_token_auth_enabled():
            cause = "Ray's token is turned off, so anyone who reaches the cluster could run code beside the tasks."
            raise hab.HabError(cause, _TOKEN_FIX)
        # Ray has no setting for this, and would mix its notices into the output of `--json`.
        ray._private.worker._worker_logs_enabled = False
        try:
            with ThreadPoolExecutor(1) as thread:  # On the main thread, Ray would take over SIGTERM.
                thread.submit(
                    ray.init, address, log_to_driver=False, logging_level=logging.CRITICAL, ignore_reinit_error=True
                ).result()
        except AuthenticationError as error:
            cause = f"The Ray cluster at {address} takes work without a token, or this machine lacks its token."
            raise hab.HabError(cause, _TOKEN_FIX) from error
        except Exception as error:
            raise hab.HabError(
                f"Cannot join the Ray cluster at {address}: {' '.join(str(error).split())[:500]}",
                "Run hab on the cluster's head, with the same versions of Python and Ray.",
            ) from error
        cls._joined = cls()
        return cls._joined

    def sizes(self) -> dict[str, Resources]:
        """The live nodes that have CPUs, by id."""
        return {
            node["NodeID"]: Resources(cpus, int(node["Resources"].get("memory", 0)) >> 20)
            for node in _all_nodes()
            if node["Alive"] and (cpus := node["Resources"].get("CPU"))
        }

    def checked_nodes(self) -> list[Node]:
        """Raises `HabError` unless there is a node with CPUs, and each of them can start a sandbox."""
        nodes = [self._node(node_id) for node_id in self.sizes()]
        if not nodes:
            raise hab.HabError("No node of the Ray cluster has a CPU.", "Add one with `ray start --address HOST:PORT`.")
        for node in nodes:
            node.check()
        return nodes

    def check_fit(self, needed: Resources, what: str) -> None:
        sizes = set(self.sizes().values())
        if not any(size.cpus >= needed.cpus and size.memory_mb >= needed.memory_mb for size in sizes):
            raise hab.HabError(
                f"No node of the Ray cluster can hold {what}, which needs {needed}. "
                f"The nodes have {'; '.join(sorted(map(str, sizes))) or 'no CPUs'}.",
                "Add a larger node, or lower --sandbox-option override_cpus or override_memory_mb.",
            )

    @asynccontextmanager
    async def reserve(self, needed: Resources) -> AsyncIterator[Node]:
        """Reserve resources until the block ends, waiting for as long as the cluster is full."""
        group = placement_group([{"CPU": needed.cpus, "memory": needed.memory_mb << 20}])
        granted, is_held = group.ready(), False
        try:
            await self._wait_for(asyncio.wrap_future(granted.future()), needed)
            is_held = True
            node = self._node(placement_group_table(group)["bundles_to_node_id"][0])
            await node.started()
            yield node
        finally:
            if is_held:
                remove_placement_group(group)
            else:  # Ray never frees a placement group that is removed while it is being granted.
                granted.future().add_done_callback(lambda done, keep_alive=granted: _release(group, done))

    async def _wait_for(self, ready: asyncio.Future[object], needed: Resources) -> None:
        fitted_at = time.monotonic()
        try:
            while not (await asyncio.wait([ready], timeout=_CHECK_EVERY_SEC))[0]:
                try:
                    self.check_fit(needed, "the attempt")
                    fitted_at = time.monotonic()
                except hab.HabError:
                    if time.monotonic() - fitted_at > _NO_NODE_SEC:
                        raise
            ready.result()
        finally:
            ready.cancel()

    def _node(self, node_id: str) -> Node:
        if not node_id:
            raise hab.Fault(hab.Ending.SANDBOX, "The Ray node was lost just as it was given the attempt.")
        if node_id not in self._nodes or self._nodes[node_id].is_lost:
            hostname = next(node["NodeManagerHostname"] for node in _all_nodes() if node["NodeID"] == node_id)
            self._nodes[node_id] = Node(node_id, f"{hostname} ({node_id[:8]})")
        return self._nodes[node_id]


def _release(group: Any, granted: Future[object]) -> None:
    """Also called when this process leaves the cluster, where a call to Ray would start a new cluster."""
    if not granted.cancelled() and granted.exception() is None and ray.is_initialized():
        # Ray's callbacks must not block.
        threading.Thread(target=remove_placement_group, args=(group,), daemon=True).start()


def _probe(address: str) -> None:
    """Fail at once on a bad address, which Ray would retry for minutes."""
    if address == "auto":
        return
    try:
        parts = urlsplit(f"//{address}")
        if "/" in address or not parts.hostname or not parts.port:
            raise ValueError(address)
        socket.create_connection((parts.hostname, parts.port), timeout=10).close()
    except ValueError:
        fix = "Run hab on the cluster's head, with the address that `ray start` printed."
        raise hab.HabError(f"RAY_ADDRESS is {address!r}, which is neither HOST:PORT nor auto.", fix) from None
    except OSError as error:
        raise hab.HabError(f"No Ray cluster answers at {address}: {error}.", "Start it, or fix RAY_ADDRESS.") from error
