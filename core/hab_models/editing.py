"""Editing a reply or a request while keeping it valid in its provider's wire format."""

from collections.abc import Sequence

import attrs

import hab
from hab_models.clients import DIALECTS, responses
from hab_models.clients.upstream import WireRequest

_REASONING = ("thinking", "redacted_thinking", "reasoning")


def with_matching_native(reply: hab.Reply, api: str) -> hab.Reply:
    """Rewrite an edited reply's native blocks to match its text and calls. Its reasoning is unchanged."""
    if not reply.native:
        return reply
    if api == "chat":
        # Gemini signs each call, and must not get its signature on one that it did not write.
        added = {name: value for name, value in reply.native[0].items() if name not in ("content", "tool_calls")}
        return attrs.evolve(reply, native=(added,) if added else ())
    body = DIALECTS[api].write_reply(attrs.evolve(reply, native=(), reasoning=""), "")
    written = body["content" if api == "messages" else "output"]
    if api == "responses":
        # OpenAI rejects a reasoning item unless the item that it was issued with follows it.
        ids = {(item.get("type"), item.get("call_id")): item["id"] for item in reply.native if "id" in item}
        written = [{**item, "id": ids.get((item["type"], item.get("call_id")), item["id"])} for item in written]
    return attrs.evolve(reply, native=(*(block for block in reply.native if block.get("type") in _REASONING), *written))


def with_message(request: WireRequest, text: str, after_replies: int) -> WireRequest:
    """Insert a user message before reply number `after_replies + 1`, or at the end if there is no such reply."""
    is_responses = request.api == "responses"
    items: Sequence[hab.Json] = responses.input_items(request.body) if is_responses else request.body["messages"]
    is_reply = [responses.is_output(item) for item in items]
    starts = [at for at in range(len(items)) if is_reply[at] and not (at and is_reply[at - 1])]
    at = starts[after_replies] if after_replies < len(starts) else len(items)
    items = [*items[:at], {"role": "user", "content": text}, *items[at:]]
    return attrs.evolve(request, body={**request.body, "input" if is_responses else "messages": items})
