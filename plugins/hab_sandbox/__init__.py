"""The sealed bubblewrap sandbox, on this machine or on a Ray cluster."""

import os
from collections.abc import Iterable

import hab


@hab.hookimpl
def hab_checks(sandbox: str | None) -> Iterable[hab.Check]:
    if sandbox != "ray":
        return
    from hab_sandbox.ray import connect

    try:
        nodes = connect().sizes().values()
    except hab.HabError:
        return  # The sandbox check reports the error.
    cpus, memory_mb = sum(node.cpus for node in nodes), sum(node.memory_mb for node in nodes)
    detail = f"{len(nodes)} nodes take sandboxes, with {cpus:g} CPUs and {memory_mb:,} MB in all"
    yield hab.Check("ray", True, f"{os.environ['RAY_ADDRESS']}: {detail}")
