"""Editing a reply or a request while keeping it valid in its provider's wire format."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import attrs

import hab
from hab_models.calls import Call
from hab_models.clients import DIALECTS, messages, responses
from hab_models.clients.dialect import text_of, without
from hab_models.hosts import adapt_chat_request

_REASONING = ("thinking", "redacted_thinking", "reasoning")
#: The role that marks a request's `system` or `instructions` field while it is handled as one more item.
_TOP = "top level"


class Shown(NamedTuple):
    """An event to show the model, and the position in the agent's own history of the event that it stands for."""

    event: hab.Event
    source: int | None = None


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


def show(call: Call, settings: hab.ModelSettings, shown: Sequence[Shown]) -> None:
    """Give a call another history. An agent's request keeps all that is not changed, such as its cache marks."""
    request, history = call.request, [each.event for each in shown]
    if request.from_agent:
        body = _edited(request.api, request.body, call.history, shown, settings)
    else:
        written = DIALECTS[request.api].write_request(settings, history, call.tools)
        body = {**request.body, **{name: written[name] for name in ("system", "messages", "input") if name in written}}
    if request.api == "chat":
        body = adapt_chat_request(settings, body)
    call.request, call.history = attrs.evolve(request, body=body), history


def _edited(
    api: str, body: hab.Json, history: Sequence[hab.Event], shown: Sequence[Shown], settings: hab.ModelSettings
) -> hab.Json:
    top, listed = ("instructions", "input") if api == "responses" else ("system", "messages")
    own = list(_ITEMS_BY_EVENT[api](body))
    items: list[hab.Json] = []
    for event, source in shown:
        if source is not None and event is history[source]:
            items += own[source]
            continue
        written = DIALECTS[api].write_request(settings, [event], ())
        new = [*written.get(listed, ())] or [{"role": _TOP, "content": written.get(top, [])}]
        items += new if source is None else _patched(own[source], new)
    system = [item["content"] for item in items if item.get("role") == _TOP and item["content"]]
    items = [item for item in (*items, *own[-1]) if item.get("role") != _TOP]
    if api == "responses":
        return {**without(body, top), **({top: text_of(system)} if system else {}), listed: items}
    if api == "chat":
        # A result's images follow it in a user message, which may not come between the results of one turn.
        turns = itertools.groupby(items, lambda item: item["role"] == "assistant")
        return {**body, listed: [item for _, turn in turns for item in sorted(turn, key=lambda i: i["role"] != "tool")]}
    billing = [block for block in messages.as_blocks(body.get(top)) if messages.is_billing(block)]
    blocks = [*billing, *itertools.chain.from_iterable(system)]
    return {**without(body, top), **({top: blocks} if blocks else {}), listed: _with_results_joined(items)}


def _patched(own: Sequence[hab.Json], new: Sequence[hab.Json]) -> list[hab.Json]:
    """The agent's items for a message or a result, with the content of the `new` ones."""
    *before, old = own
    name = "output" if "output" in new[0] else "content"
    content: Any = new[0][name]
    if _has_results(old):
        (old_block,), (block,) = old[name], content
        content = [{**old_block, **({"is_error": False} if "is_error" in old_block else {}), **block}]
    elif content and isinstance(old.get(name), list) and any("cache_control" in part for part in old[name]):
        *parts, last = messages.as_blocks(content)
        mark = [part["cache_control"] for part in old[name] if "cache_control" in part][-1]
        content = [*parts, {**last, "cache_control": mark}]
    elif isinstance(content, list):
        content = [without(part, "cache_control") for part in content]  # A request may have only four marks.
    return [*before, {**old, name: content}, *new[1:]]


def _has_results(item: hab.Json) -> bool:
    return isinstance(blocks := item.get("content"), list) and bool(blocks) and blocks[-1].get("type") == "tool_result"


def _with_results_joined(items: Sequence[hab.Json]) -> list[hab.Json]:
    """The messages protocol wants a turn's results in one message."""
    joined: list[hab.Json] = []
    for item in items:
        if joined and _has_results(joined[-1]) and item["role"] == "user":
            item = {**item, "content": [*joined.pop()["content"], *messages.as_blocks(item["content"])]}
        joined.append(item)
    return joined


def _messages_items(body: hab.Json) -> Iterator[list[hab.Json]]:
    if system := [block for block in messages.as_blocks(body.get("system")) if not messages.is_billing(block)]:
        yield [{"role": _TOP, "content": system}]
    silent: list[hab.Json] = []  # A message with no content, which may change a setting.
    for message in body["messages"]:
        blocks = messages.as_blocks(message["content"])
        parts = [message] if message["role"] == "assistant" else []
        for are_results, group in itertools.groupby([] if parts else blocks, lambda b: b["type"] == "tool_result"):
            alike = list(group)
            contents = [[block] for block in alike] if are_results else [alike]
            parts += [{**message, "content": content} for content in contents]
        for part in parts:
            yield [*silent, part]
            silent = []
        silent += [] if parts else [message]
    yield silent


def _responses_items(body: hab.Json) -> Iterator[list[hab.Json]]:
    if body.get("instructions"):
        yield [{"role": _TOP, "content": body["instructions"]}]
    silent: list[hab.Json] = []  # Tool definitions.
    for are_output, group in itertools.groupby(responses.input_items(body), responses.is_output):
        for items in [list(group)] if are_output else ([item] for item in group):
            silent += items
            if items[0].get("type") != "additional_tools":
                yield silent
                silent = []
    yield silent


def _chat_items(body: hab.Json) -> Iterator[list[hab.Json]]:
    yield from ([message] for message in body["messages"])
    yield []


#: The items that hold each event of `read_history`, and then any that follow the last event.
_ITEMS_BY_EVENT: dict[str, Callable[[hab.Json], Iterator[list[hab.Json]]]] = {
    "messages": _messages_items,
    "chat": _chat_items,
    "responses": _responses_items,
}
