"""Giving Gemini back the signatures of its turns, which most clients drop.

A signature holds the turn's hidden reasoning, and comes in `extra_content`, beside a tool call or on the message.
"""

import json

import hab
from hab_models.clients import chat


class Signatures:
    """The signed turns of one attempt."""

    def __init__(self) -> None:
        self._turns: dict[str, hab.Json] = {}

    def keep(self, reply: hab.Reply) -> None:
        """Remember a chat reply's signatures."""
        if reply.tool_calls and reply.native and reply.native[0].keys() & {"extra_content", "tool_calls"}:
            self._turns[_key(reply)] = reply.native[0]

    def restore(self, request: hab.Json) -> hab.Json:
        return {**request, "messages": list(map(self._signed, request["messages"]))} if self._turns else request

    def _signed(self, message: hab.Json) -> hab.Json:
        native = self._turns.get(_key(chat.read_turn(message))) if message.get("tool_calls") else None
        if native is None:
            return message
        extras: list[hab.Json] = native.get("tool_calls") or [{}] * len(message["tool_calls"])
        calls = [{**extra, **call} for call, extra in zip(message["tool_calls"], extras, strict=True)]
        own = {"extra_content": native["extra_content"]} if "extra_content" in native else {}
        return {**own, **message, "tool_calls": calls}


def _key(reply: hab.Reply) -> str:
    """Ids may repeat between turns, and a call that the agent has changed is no longer the one that was signed."""
    return json.dumps([(call.id, call.name, call.arguments) for call in reply.tool_calls], sort_keys=True)
