"""Talking to a model's server: the three wire protocols, sending a request once, and classifying errors."""

from collections.abc import Mapping

from hab_models.clients import chat, messages, responses
from hab_models.clients.dialect import Dialect

DIALECTS: Mapping[str, Dialect] = {"messages": messages, "chat": chat, "responses": responses}
