"""Tools for testing plugins: a scripted model provider, and the conformance suites that the built-in plugins pass."""

import importlib
from typing import TYPE_CHECKING, Any

from hab.testing.scripted import ScriptedModel
from hab.testing.scripted_steps import Call, Drop, Fail, Request, Say, Stall

if TYPE_CHECKING:
    from hab.testing.harness_conformance import HarnessConformance
    from hab.testing.source_conformance import SourceConformance

__all__ = [
    "Call",
    "Drop",
    "Fail",
    "HarnessConformance",
    "Request",
    "Say",
    "ScriptedModel",
    "SourceConformance",
    "Stall",
]

# Imported lazily, since these need pytest and the scripted model does not.
_SUITES = {"HarnessConformance": "harness_conformance", "SourceConformance": "source_conformance"}


def __getattr__(name: str) -> Any:
    if name not in _SUITES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_SUITES[name]}"), name)
