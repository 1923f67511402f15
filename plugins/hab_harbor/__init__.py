"""Everything that touches Harbor: its task format, trials, environments and agents.

To Harbor, `hab_harbor:Bubblewrap` is an environment and `hab_harbor:Agent` is an agent.
"""

import importlib
import os
from collections.abc import Iterable
from pathlib import Path

import hab

# Harbor and LiteLLM contact their own servers unless these are set before they are imported.
os.environ.setdefault("HARBOR_TELEMETRY", "0")
os.environ.setdefault("LITELLM_LOCAL_MODEL_COST_MAP", "True")

_LAZY = {"Agent": "jobs.agent", "Bubblewrap": "sandbox.bubblewrap"}


def __getattr__(name: str) -> object:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_LAZY[name]}"), name)


@hab.hookimpl
def hab_renderers() -> Iterable[hab.Renderer]:
    from hab_harbor.renderer import HarborRenderer

    return [HarborRenderer()]


@hab.hookimpl
def hab_suites() -> Iterable[hab.Suite]:
    from hab_harbor.suite import HarborTasks

    return [HarborTasks()]


@hab.hookimpl
def hab_runners() -> Iterable[hab.Runner]:
    from hab_harbor.runner import HarborRunner, RayRunner

    return [HarborRunner(), RayRunner()]


@hab.hookimpl
def hab_harnesses() -> Iterable[type[hab.Harness]]:
    from hab_harbor.stock.harnesses import Oracle, StockAgent

    return [Oracle, StockAgent]


@hab.hookimpl
def hab_checks(sandbox: str | None) -> Iterable[hab.Check]:
    from hab_harbor.sandbox.doctor import checks

    return checks(sandbox)


@hab.hookimpl(trylast=True)
def hab_job_file(path: Path) -> hab.Json | None:
    from hab_harbor.jobs.job_file import read_job_file

    return read_job_file(path)


@hab.hookimpl(trylast=True)
def hab_import_run(folder: Path) -> hab.Run | None:
    from hab_harbor.jobs.record import import_job

    return import_job(folder)
