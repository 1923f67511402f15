"""OpenAI's responses protocol."""

import hashlib
import itertools
import json
import re
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import attrs

import hab
from hab.files import dump_json
from hab_models.clients.dialect import (
    arguments_as_written,
    arguments_of,
    encode,
    finish_of,
    new_id,
    non_empty,
    read_call,
    read_message,
    read_openai_usage,
    read_result,
    text_of,
    with_ids,
    write_openai_usage,
)
from hab_models.names import known_name

PATH = "/responses"

#: Models that reject a request for encrypted reasoning.
_NON_REASONING_MODEL = re.compile(r"gpt-[34]|chatgpt|.*-chat")
_ENDS = ("response.completed", "response.incomplete", "response.failed")
#: Keyed by the status, or by the reason for `incomplete`. Other reasons mean that the server hit its own limit.
_FINISHES = {"completed": "end", "complete": "end", "max_output_tokens": "max_tokens", "content_filter": "refusal"}


def write_request(settings: hab.ModelSettings, history: Sequence[hab.Event], tools: Sequence[hab.Tool]) -> hab.Json:
    items = [item for event in history for item in _items(event)]
    effort = settings.reasoning_effort
    return non_empty(
        model=settings.name,
        input=items,
        # By default, `strict` would make every optional parameter required.
        tools=[
            {"type": "function", "name": t.name, "description": t.description}
            | non_empty(parameters=dict(t.parameters), strict=False)
            for t in tools
        ],
        store=False,
        include=None if _NON_REASONING_MODEL.match(known_name(settings)) else ["reasoning.encrypted_content"],
        reasoning=non_empty(effort=effort, summary=None if effort in (None, "none") else "auto"),
        prompt_cache_key=hashlib.sha256(dump_json(items[:2])).hexdigest()[:32] if tools else None,
        max_output_tokens=settings.max_tokens,
        temperature=settings.temperature,
    )


def _items(event: hab.Event) -> list[hab.Json]:
    if isinstance(event, hab.Message):
        return [{"role": event.role, "content": _content(event)}]
    if isinstance(event, hab.ToolResult):
        return [{"type": "function_call_output", "call_id": event.call_id, "output": _content(event)}]
    if event.native:
        # The provider stores nothing, so a reasoning item without its content cannot be sent back.
        return [i for i in event.native if i["type"] != "reasoning" or i.get("encrypted_content") or i.get("content")]
    calls = [_call_item(call, encode(arguments_of(call))) for call in event.tool_calls]
    return [{"role": "assistant", "content": event.text}, *calls] if event.text else calls


def _content(event: hab.Message | hab.ToolResult) -> Any:
    if not event.images:
        return event.text
    parts = [{"type": "input_image", "image_url": image.url, "detail": "auto"} for image in event.images]
    return [{"type": "input_text", "text": event.text}, *parts] if event.text else parts


def _call_item(call: hab.ToolCall, arguments: str) -> hab.Json:
    return {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": arguments}


def input_items(request: hab.Json) -> list[hab.Json]:
    items = request.get("input") or []
    return [{"role": "user", "content": items}] if isinstance(items, str) else items


def read_history(request: hab.Json) -> list[hab.Event]:
    instructions = request.get("instructions")
    history: list[hab.Event] = [read_message("system", instructions)] if instructions else []
    for are_output, items in itertools.groupby(input_items(request), is_output):
        if are_output:
            history.append(_read_turn(list(items)))
        else:
            history += [_read_input(item) for item in items if item.get("type") != "additional_tools"]
    return history


def is_output(item: hab.Json) -> bool:
    return item.get("role") == "assistant" or item.get("type") == "reasoning" or is_call(item)


def is_call(item: hab.Json) -> bool:
    return str(item.get("type")).endswith("_call")


def _read_input(item: hab.Json) -> hab.Event:
    if str(item.get("type")).endswith("_output"):
        output = item["output"] if "output" in item else json.dumps(item.get("tools"))
        return read_result(item.get("call_id") or item.get("id") or "", output)
    return read_message(item.get("role"), item.get("content", item))


class _Assembler:
    """Waits for the closing event, which holds the whole response, though some servers omit the items from it."""

    def __init__(self) -> None:
        self.has_ended = False
        self._body: hab.Json = {}
        self._items: list[hab.Json] = []
        self._call_ids: defaultdict[object, str] = defaultdict(lambda: new_id("call"))

    def add(self, event: hab.Json) -> None:
        if item := event.get("item"):
            self._identify(item, event.get("output_index"))
            if event.get("type") == "response.output_item.done":
                self._items.append(item)
        elif event.get("type") in _ENDS:
            self.has_ended, response = True, event["response"]
            for index, item in enumerate(response.get("output") or ()):
                self._identify(item, index)
            response["output"] = max(response.get("output") or [], self._items, key=len)
            self._body = {"status": event["type"].removeprefix("response."), **non_empty(**response)}

    def body(self) -> hab.Json:
        return {"output": [], **self._body}

    def _identify(self, item: dict[str, Any], index: object) -> None:
        if item.get("type") == "function_call" and not item.get("call_id"):
            item["call_id"] = self._call_ids[index]


def assembler() -> _Assembler:
    return _Assembler()


def disassemble(body: hab.Json) -> list[hab.Json]:
    begun: hab.Json = {**body, "status": "in_progress", "output": [], "usage": None, "incomplete_details": None}
    events: list[hab.Json] = [{"type": "response.created", "response": begun}]
    for index, item in enumerate(body["output"]):
        events += [{**event, "output_index": index} for event in _item_events(item)]
    ending = "response.incomplete" if body.get("status") == "incomplete" else "response.completed"
    events.append({"type": ending, "response": body})
    return [{**event, "sequence_number": number} for number, event in enumerate(events)]


def _item_events(item: hab.Json) -> Iterator[hab.Json]:
    parts = item["content"] if item.get("type") == "message" and isinstance(item["content"], list) else []
    arguments = item.get("arguments") if item.get("type") == "function_call" else None
    blank: hab.Json = {"content": []} if parts else {"arguments": ""} if arguments else {}
    yield {"type": "response.output_item.added", "item": {**item, **blank}}
    for number, part in enumerate(parts):
        at, name = {"item_id": item.get("id"), "content_index": number}, "refusal" if "refusal" in part else "text"
        yield {"type": "response.content_part.added", **at, "part": {**part, name: ""}}
        yield {"type": f"response.{part['type']}.delta", **at, "delta": part.get(name, ""), "logprobs": []}
    if arguments:
        yield {"type": "response.function_call_arguments.delta", "item_id": item.get("id"), "delta": arguments}
    yield {"type": "response.output_item.done", "item": item}


def repair(body: hab.Json) -> hab.Json:
    items = body["output"]
    calls = iter(with_ids([item for item in items if item.get("type") == "function_call"], "call_id"))
    return {**body, "output": [next(calls) if item.get("type") == "function_call" else item for item in items]}


def read_reply(body: hab.Json) -> hab.Reply:
    reply = _read_turn(body["output"])
    reason = (body.get("incomplete_details") or {}).get("reason") or body.get("status", "completed")
    finish = finish_of(reason, _FINISHES, reply.tool_calls)
    return attrs.evolve(reply, finish="refusal" if reply.finish == "refusal" else finish)


def _read_turn(items: Sequence[hab.Json]) -> hab.Reply:
    contents = [item["content"] for item in items if item.get("type", "message") == "message"]
    parts = [part for content in contents if isinstance(content, list) for part in content]
    thoughts = [item.get("content") or item.get("summary") for item in items if item.get("type") == "reasoning"]
    calls = tuple(_read_call(item) for item in items if is_call(item))
    return hab.Reply(
        text=text_of(contents),
        reasoning="\n\n".join(text_of(part) for thought in thoughts for part in thought or ()),
        tool_calls=calls,
        finish="refusal" if any(part.get("type") == "refusal" for part in parts) else "tool_calls" if calls else "end",
        native=tuple(items),
    )


def _read_call(item: hab.Json) -> hab.ToolCall:
    call_id = item.get("call_id") or item["id"]
    name = item.get("name") or ("" if item["type"] == "function_call" else item["type"].removesuffix("_call"))
    if "input" in item:
        return hab.ToolCall(call_id, name, {"input": item["input"]})
    return read_call(call_id, name, item.get("arguments") or item.get("action") or item.get("operation"))


def write_reply(reply: hab.Reply, model: str) -> hab.Json:
    cut = {"max_tokens": "max_output_tokens", "refusal": "content_filter"}.get(reply.finish)
    if reply.native and _read_turn(reply.native).finish == "refusal":
        cut = None
    return {
        "id": new_id("resp"),
        "object": "response",
        "created_at": int(time.time()),
        "model": model,
        "status": "incomplete" if cut else "completed",
        "incomplete_details": {"reason": cut} if cut else None,
        "output": list(reply.native or _output(reply)),
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": write_openai_usage(reply.usage, "input_tokens", "output_tokens"),
    }


def _output(reply: hab.Reply) -> Iterator[hab.Json]:
    if reply.reasoning:
        yield {"type": "reasoning", "id": new_id("rs"), "summary": [{"type": "summary_text", "text": reply.reasoning}]}
    if reply.text:
        content = [{"type": "output_text", "text": reply.text, "annotations": []}]
        yield {"type": "message", "id": new_id("msg"), "role": "assistant", "status": "completed", "content": content}
    for call in reply.tool_calls:
        yield {**_call_item(call, arguments_as_written(arguments_of(call))), "id": new_id("fc"), "status": "completed"}


def read_usage(usage: hab.Json) -> hab.Usage:
    return read_openai_usage(usage, "input_tokens", "output_tokens")
