"""Calling a model: hosts, settings, prices, retries, batches, and the gateway for agents that bring a client."""

import importlib
from typing import TYPE_CHECKING, Any

from hab_models.budget import Meter, cost
from hab_models.settings import SETTINGS, default_model, require_key, resolve

if TYPE_CHECKING:
    from hab_models.provider import Provider

__all__ = ["SETTINGS", "Meter", "Provider", "cost", "default_model", "require_key", "resolve"]


def __getattr__(name: str) -> Any:
    if name != "Provider":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module("hab_models.provider").Provider
