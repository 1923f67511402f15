"""Anthropic's messages protocol."""

import base64
import itertools
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import attrs

import hab
from hab_models.clients.dialect import (
    arguments_as_written,
    arguments_of,
    count,
    finish_of,
    new_id,
    non_empty,
    parse_arguments,
    read_call,
    read_message,
    read_result,
    text_of,
    with_ids,
)
from hab_models.names import known_name

PATH = "/v1/messages"

_MAX_TOKENS = 32_000
#: Models that take a number of thinking tokens in place of an effort.
_BUDGETED = re.compile(r"claude-(3|(opus|sonnet|haiku)-4(-[015])?$)")
_BUDGETS = {"minimal": 1024, "low": 2048, "medium": 8192, "high": 16_384, "xhigh": 24_576, "max": 30_000}
#: Models that turn thinking off with `between_tools`, and reject `disabled`.
_BETWEEN_TOOLS = re.compile(r"claude-sonnet-5-[56]")
#: `pause_turn`, `server_timeout` and `schema_enforcement_failed` are left out: the server ended those turns.
_FINISHES = {
    **dict.fromkeys(("end_turn", "stop_sequence", "compaction"), "end"),
    **dict.fromkeys(("max_tokens", "model_context_window_exceeded"), "max_tokens"),
    "tool_use": "tool_calls",
    "refusal": "refusal",
}
_CACHE = {"cache_control": {"type": "ephemeral"}}
#: Claude Code sends this system block, which differs on every request. It is for billing, not for the model.
_BILLING = "x-anthropic-billing-header:"


def signs_context(settings: hab.ModelSettings) -> bool:
    """Newer models sign their thinking over its context, and reject it if that changes."""
    return settings.api == "messages" and not _BUDGETED.search(known_name(settings))


class SignedThinking:
    """Tracks the context of each reply, for a model that signs it."""

    def __init__(self, settings: hab.ModelSettings) -> None:
        self._applies = signs_context(settings)
        self._written_after: dict[float, int] = {}

    def note(self, reply: hab.Reply, history: Sequence[hab.Event], tools: Sequence[hab.Tool]) -> None:
        if self._applies and reply.native:
            self._written_after[reply.finished_at] = _fingerprints(history, tools)[-1]

    def without_stale(self, history: Sequence[hab.Event], tools: Sequence[hab.Tool]) -> list[hab.Event]:
        if not self._written_after:
            return list(history)
        return [
            attrs.evolve(event, native=(), reasoning="")
            if isinstance(event, hab.Reply) and self._written_after.get(event.finished_at, before) != before
            else event
            for event, before in zip(history, _fingerprints(history, tools), strict=False)
        ]


def _fingerprints(history: Sequence[hab.Event], tools: Sequence[hab.Tool]) -> list[int]:
    """A hash of each prefix of `history`, from the empty prefix to the whole."""
    contents = (event.text if isinstance(event, hab.Reply) else (event.text, event.images) for event in history)
    return list(itertools.accumulate(contents, lambda *pair: hash(pair), initial=hash(repr(list(tools)))))


def write_request(settings: hab.ModelSettings, history: Sequence[hab.Event], tools: Sequence[hab.Tool]) -> hab.Json:
    opening = list(itertools.takewhile(lambda e: isinstance(e, hab.Message) and e.role == "system", history))
    system = [block for event in opening for block in _blocks(event)]
    messages: list[dict[str, Any]] = []
    for event in history[len(opening) :]:
        role = "assistant" if isinstance(event, hab.Reply) else "user"
        if messages and messages[-1]["role"] == role:
            messages[-1]["content"] += _blocks(event)
        elif blocks := _blocks(event):
            messages.append({"role": role, "content": blocks})

    # The second-to-last cache mark reads what the previous request wrote, however many blocks lie between. A single
    # question with no tools is never continued, so caching it would only cost more.
    marked = [m["content"] for m in messages if m["role"] == "user"][-2:] if tools or len(messages) > 1 else []
    for blocks in filter(None, [system, *marked]):
        blocks[-1] = {**blocks[-1], **_CACHE}
    max_tokens = settings.max_tokens or _MAX_TOKENS
    return non_empty(
        model=settings.name,
        max_tokens=max_tokens,
        system=system,
        messages=messages,
        tools=[{"name": t.name, "description": t.description, "input_schema": dict(t.parameters)} for t in tools],
        temperature=settings.temperature,
        **_thinking(settings, max_tokens),
    )


def _thinking(settings: hab.ModelSettings, max_tokens: int) -> hab.Json:
    effort, model = settings.reasoning_effort, known_name(settings)
    if effort is None:
        return {}
    if effort == "none":
        return {"thinking": {"type": "between_tools" if _BETWEEN_TOOLS.search(model) else "disabled"}}
    if _BUDGETED.search(model) and effort in _BUDGETS:
        return {"thinking": {"type": "enabled", "budget_tokens": min(_BUDGETS[effort], max_tokens - 1)}}
    return {"thinking": {"type": "adaptive", "display": "summarized"}, "output_config": {"effort": effort}}


def _blocks(event: hab.Event) -> list[hab.Json]:
    blocks: list[hab.Json] = [{"type": "text", "text": event.text}]
    if isinstance(event, hab.Reply):
        blocks = list(event.native) or blocks + _call_blocks(event)
    else:
        blocks += map(_image_block, event.images)
    # The API returns blank text blocks, but rejects them in a request.
    blocks = [block for block in blocks if block["type"] != "text" or block["text"].strip()]
    if not isinstance(event, hab.ToolResult):
        return blocks
    content = blocks if event.images else event.text
    # It also rejects an error result that is empty or holds an image.
    failed = {"is_error": True} if event.is_error and event.text and not event.images else {}
    return [{"type": "tool_result", "tool_use_id": event.call_id, "content": content, **failed}]


def _call_blocks(reply: hab.Reply) -> list[hab.Json]:
    return [{"type": "tool_use", "id": c.id, "name": c.name, "input": arguments_of(c)} for c in reply.tool_calls]


def _image_block(image: hab.Image) -> hab.Json:
    data = base64.b64encode(image.data).decode()
    return {"type": "image", "source": {"type": "base64", "media_type": image.media_type, "data": data}}


def read_history(request: hab.Json) -> list[hab.Event]:
    system = [block for block in as_blocks(request.get("system")) if not is_billing(block)]
    history: list[hab.Event] = [read_message("system", system)] if system else []
    for message in request["messages"]:
        blocks = as_blocks(message["content"])
        if message["role"] == "assistant":
            history.append(_read_turn(blocks))
            continue
        for are_results, group in itertools.groupby(blocks, lambda block: block["type"] == "tool_result"):
            if are_results:
                history += [
                    read_result(b["tool_use_id"], b.get("content"), is_error=bool(b.get("is_error"))) for b in group
                ]
            else:
                history.append(read_message(message["role"], list(group)))
    return history


def is_billing(block: hab.Json) -> bool:
    return text_of(block).startswith(_BILLING)


def as_blocks(content: Any) -> list[hab.Json]:
    return [{"type": "text", "text": content}] if content and isinstance(content, str) else content or []


class _Assembler:
    """Assembles the events of a message, block by block."""

    def __init__(self) -> None:
        self.has_ended = False
        self._body: dict[str, Any] = {}
        self._blocks: dict[int, hab.Json] = {}
        self._call_ids: set[str] = set()
        self._pieces: defaultdict[tuple[int, str], list[str]] = defaultdict(list)

    def add(self, event: hab.Json) -> None:
        match event.get("type"):
            case "message_start":
                self._body = dict(event["message"])
            case "content_block_start":
                self._blocks[event["index"]] = block = event["content_block"]
                if block["type"] == "tool_use":
                    if not block.get("id") or block["id"] in self._call_ids:
                        block["id"] = new_id("call")
                    self._call_ids.add(block["id"])
            case "content_block_delta":
                for name, piece in event["delta"].items():
                    if name != "type" and isinstance(piece, str):
                        self._pieces[event["index"], name].append(piece)
            case "message_delta":
                usage = {**(self._body.get("usage") or {}), **non_empty(**event.get("usage") or {})}
                self._body |= {**non_empty(**event["delta"]), "usage": usage}
            case "message_stop":
                self.has_ended = True

    def body(self) -> hab.Json:
        blocks = {index: dict(block) for index, block in self._blocks.items()}
        for (index, name), texts in self._pieces.items():
            if name == "partial_json":
                blocks[index]["input"] = parse_arguments("".join(texts))
            else:
                blocks[index][name] = (blocks[index].get(name) or "") + "".join(texts)
        return self._body | {"content": list(blocks.values())}


def assembler() -> _Assembler:
    return _Assembler()


def disassemble(body: hab.Json) -> list[hab.Json]:
    usage = body.get("usage") or {"input_tokens": 0, "output_tokens": 0}
    begun = {**body, "content": [], "stop_reason": None, "usage": usage}
    events: list[hab.Json] = [{"type": "message_start", "message": begun}]
    for index, block in enumerate(body["content"]):
        prose = [name for name in ("text", "thinking", "signature") if name in block]
        start, deltas = block | dict.fromkeys(prose, ""), [{"type": f"{n}_delta", n: block[n]} for n in prose]
        if isinstance(block.get("input"), dict):
            start["input"] = {}
            deltas = [{"type": "input_json_delta", "partial_json": arguments_as_written(block["input"])}]
        events.append({"type": "content_block_start", "index": index, "content_block": start})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    ending = {name: body.get(name) for name in ("stop_reason", "stop_sequence")}
    return [*events, {"type": "message_delta", "delta": ending, "usage": usage}, {"type": "message_stop"}]


def repair(body: hab.Json) -> hab.Json:
    calls = iter(with_ids([block for block in body["content"] if block["type"] == "tool_use"]))
    return {**body, "content": [next(calls) if block["type"] == "tool_use" else block for block in body["content"]]}


def read_reply(body: hab.Json) -> hab.Reply:
    reply = _read_turn(body["content"])
    return attrs.evolve(reply, finish=finish_of(body.get("stop_reason"), _FINISHES, reply.tool_calls))


def _read_turn(blocks: Sequence[hab.Json]) -> hab.Reply:
    calls = tuple(read_call(b["id"], b.get("name") or "", b.get("input")) for b in blocks if b["type"] == "tool_use")
    inputs = map(arguments_of, calls)
    blocks = [{**block, "input": next(inputs)} if block["type"] == "tool_use" else block for block in blocks]
    return hab.Reply(
        text="\n".join(block["text"] for block in blocks if block["type"] == "text"),
        reasoning="\n\n".join(b["thinking"] for b in blocks if b["type"] == "thinking" and b["thinking"]),
        tool_calls=calls,
        finish="tool_calls" if calls else "end",
        native=tuple(blocks) if any(block["type"] not in ("text", "tool_use") for block in blocks) else (),
    )


def write_reply(reply: hab.Reply, model: str) -> hab.Json:
    thinking = [{"type": "thinking", "thinking": reply.reasoning, "signature": ""}] if reply.reasoning else []
    text = [{"type": "text", "text": reply.text}] if reply.text else []
    usage, default = reply.usage, "tool_use" if reply.tool_calls else "end_turn"
    return {
        "id": new_id("msg"),
        "type": "message",
        "role": "assistant",
        "model": model,
        "content": list(reply.native) or [*thinking, *text, *_call_blocks(reply)],
        "stop_reason": reply.finish if reply.finish in ("max_tokens", "refusal") else default,
        "stop_sequence": None,
        "usage": {
            "input_tokens": usage.input_tokens - usage.cached_tokens - usage.cache_write_tokens,
            "cache_read_input_tokens": usage.cached_tokens,
            "cache_creation_input_tokens": usage.cache_write_tokens,
            "output_tokens": usage.output_tokens,
            "output_tokens_details": {"thinking_tokens": usage.reasoning_tokens},
        },
    }


def read_usage(usage: hab.Json) -> hab.Usage:
    cached, written = count(usage, "cache_read_input_tokens"), count(usage, "cache_creation_input_tokens")
    return hab.Usage(
        input_tokens=count(usage, "input_tokens") + cached + written,
        output_tokens=count(usage, "output_tokens"),
        cached_tokens=cached,
        cache_write_tokens=written,
        reasoning_tokens=count(usage.get("output_tokens_details") or {}, "thinking_tokens"),
    )
