"""The scripted provider's replies and errors on each protocol, whole and as streams of events."""

import json
import time
import uuid
from collections.abc import Iterator
from http import HTTPStatus
from typing import Any

from hab.agents import Api
from hab.conversation import Json, Usage
from hab.testing import scripted_tokens
from hab.testing.scripted_requests import Host, offered_tools, sign, sign_call
from hab.testing.scripted_steps import Answer, Call, Fail, Request, Say

_ANTHROPIC_ERRORS: dict[int | str, tuple[int, str, str]] = {
    401: (401, "authentication_error", "invalid x-api-key"),
    403: (403, "permission_error", "Your API key does not have permission to use the specified resource."),
    404: (404, "not_found_error", "model: {model}"),
    413: (413, "request_too_large", "Request exceeds the maximum allowed number of bytes."),
    429: (429, "rate_limit_error", "This request would exceed your rate limit of 30,000 input tokens per minute."),
    529: (529, "overloaded_error", "Overloaded"),
    "credit": (400, "invalid_request_error", "Your credit balance is too low to access the Anthropic API."),
    "context_overflow": (400, "invalid_request_error", "prompt is too long: 210417 tokens > 200000 maximum"),
    "content_filter": (400, "invalid_request_error", "Output blocked by content filtering policy"),
}
_OPENAI_ERRORS: dict[int | str, tuple[int, str, str]] = {
    401: (401, "invalid_api_key", "Incorrect API key provided."),
    404: (404, "model_not_found", "The model `{model}` does not exist or you do not have access to it."),
    413: (413, "invalid_request_error", "The request exceeds the context window of this model."),
    429: (429, "rate_limit_exceeded", "Rate limit reached for {model} on tokens per min (TPM): Limit 30000."),
    "credit": (429, "insufficient_quota", "You exceeded your current quota, please check your plan and billing."),
    "context_overflow": (400, "context_length_exceeded", "Your input exceeds the context window of this model."),
    "content_filter": (400, "content_filter", "The response was filtered due to the content management policy."),
}


def error(api: Api, model: str, fail: Fail) -> tuple[int, Json]:
    """The status and body of an error."""
    known = (_ANTHROPIC_ERRORS if api == "messages" else _OPENAI_ERRORS).get(fail.status)
    if known is None:
        status = int(fail.status)
        server_code = "api_error" if api == "messages" else "server_error"
        phrase = HTTPStatus(status).phrase if status in HTTPStatus else "Server error"
        known = status, server_code if status >= 500 else "invalid_request_error", phrase
    status, code, message = known
    message = fail.message or message.format(model=model)
    if api == "messages":
        return status, {"type": "error", "error": {"type": code, "message": message}}
    kind = "invalid_request_error" if status < 429 else code
    return status, {"error": {"message": message, "type": kind, "param": None, "code": code}}


def error_event(api: Api, body: Json) -> Json:
    if api == "responses":
        return {"type": "response.failed", "response": {"status": "failed", "output": [], "error": body["error"]}}
    return body


def reply(request: Request, answer: Answer, usage: Usage, host: Host | None = None) -> tuple[Json, Iterator[Json]]:
    """A reply as one body, and as the events that stream it."""
    parts = [answer] if isinstance(answer, Say | Call) else answer
    say = next((part for part in parts if isinstance(part, Say)), Say())
    calls = [(p.name, _arguments(p)) for p in parts if isinstance(p, Call)]
    if request.api == "messages":
        whole = _message(request.body, say, calls, usage)
        return whole, _message_events(whole, [arguments for _, arguments in calls])
    if request.api == "chat":
        whole = _completion(request.body, say, calls, usage)
        if host == "gemini" and calls:  # Of parallel calls, only the first is signed.
            first = whole["choices"][0]["message"]["tool_calls"][0]
            first["extra_content"] = {"google": {"thought_signature": sign_call(first)}}
        if host == "vllm":
            whole = scripted_tokens.with_tokens(request.body, whole)
            return whole, scripted_tokens.streamed(whole, _completion_events(whole, request.body))
        return whole, _completion_events(whole, request.body)
    whole = _response(request.body, say, calls, usage)
    return whole, _response_events(whole)


def _message(body: Json, say: Say, calls: list[tuple[str, str]], usage: Usage) -> Json:
    content: list[Json] = []
    if say.reasoning:
        content.append({"type": "thinking", "thinking": say.reasoning, "signature": sign(say.reasoning)})
    if say.text:
        content.append({"type": "text", "text": say.text})
    content += [{"type": "tool_use", "id": _id("toolu"), "name": name, "input": _object(text)} for name, text in calls]
    return {
        "id": _id("msg"),
        "type": "message",
        "role": "assistant",
        "model": body["model"],
        "content": content,
        "stop_reason": say.finish if say.finish != "end" else "tool_use" if calls else "end_turn",
        "stop_sequence": None,
        "usage": {
            "input_tokens": usage.input_tokens - usage.cached_tokens - usage.cache_write_tokens,
            "cache_read_input_tokens": usage.cached_tokens,
            "cache_creation_input_tokens": usage.cache_write_tokens,
            "output_tokens": usage.output_tokens,
            "output_tokens_details": {"thinking_tokens": usage.reasoning_tokens},
        },
    }


def _message_events(whole: Json, arguments: list[str]) -> Iterator[Json]:
    start = {"content": [], "stop_reason": None, "usage": whole["usage"] | {"output_tokens": 1}}
    yield {"type": "message_start", "message": {**whole, **start}}
    yield {"type": "ping"}
    for index, block in enumerate(whole["content"]):
        kind = block["type"]
        blank: Json
        if kind == "tool_use":
            blank = {"input": {}}
            deltas = [{"type": "input_json_delta", "partial_json": half} for half in _halves(arguments.pop(0))]
        else:
            blank = {name: "" for name in block if name != "type"}
            deltas = [{"type": f"{kind}_delta", kind: half} for half in _halves(block[kind])]
        if kind == "thinking":
            deltas.append({"type": "signature_delta", "signature": block["signature"]})
        yield {"type": "content_block_start", "index": index, "content_block": block | blank}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}
    end = {"stop_reason": whole["stop_reason"], "stop_sequence": None}
    yield {"type": "message_delta", "delta": end, "usage": {"output_tokens": whole["usage"]["output_tokens"]}}
    yield {"type": "message_stop"}


def _completion(body: Json, say: Say, calls: list[tuple[str, str]], usage: Usage) -> Json:
    refused = say.finish == "refusal"
    message: dict[str, Any] = {"role": "assistant", "content": None, "refusal": None}
    if say.text or not calls:
        message["refusal" if refused else "content"] = say.text
    if say.reasoning:
        message["reasoning_content"] = say.reasoning
    if say.reasoning and not (say.text.strip() or calls):
        # When nothing follows the reasoning, only a signature shows that it is complete.
        signed = {"text": say.reasoning, "signature": sign(say.reasoning)}
        message["reasoning_details"] = [{"type": "reasoning.text", "index": 0, **signed}]
    if calls:
        message["tool_calls"] = [
            {"id": _id("call"), "type": "function", "function": {"name": name, "arguments": text}}
            for name, text in calls
        ]
    finish = "length" if say.finish == "max_tokens" else "tool_calls" if calls else "stop"
    finish = "content_filter" if refused and not say.text else finish
    return {
        "id": _id("chatcmpl"),
        "object": "chat.completion",
        "created": int(time.time()),
        "model": body["model"],
        "choices": [{"index": 0, "message": message, "finish_reason": finish}],
        "usage": _openai_usage(usage, "prompt_tokens", "completion_tokens"),
    }


def _completion_events(whole: Json, body: Json) -> Iterator[Json]:
    choice = whole["choices"][0]
    message = choice["message"]
    deltas: list[Json] = [{"role": "assistant", "content": ""}]
    for name in ("reasoning_content", "content", "refusal"):
        deltas += [{name: half} for half in _halves(message.get(name) or "")]
    deltas += [{"reasoning_details": [block]} for block in message.get("reasoning_details", ())]
    for index, call in enumerate(message.get("tool_calls", ())):
        deltas.append({"tool_calls": [call | {"index": index, "function": call["function"] | {"arguments": ""}}]})
        halves = _halves(call["function"]["arguments"])
        deltas += [{"tool_calls": [{"index": index, "function": {"arguments": half}}]} for half in halves]
    chunk = {**whole, "object": "chat.completion.chunk", "usage": None}
    yield from (chunk | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas)
    yield chunk | {"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]}
    if (body.get("stream_options") or {}).get("include_usage"):
        yield chunk | {"choices": [], "usage": whole["usage"]}


def _response(body: Json, say: Say, calls: list[tuple[str, str]], usage: Usage) -> Json:
    output: list[Json] = []
    if say.reasoning:
        wanted = "reasoning.encrypted_content" in (body.get("include") or ())
        encrypted = {"encrypted_content": sign(say.reasoning)} if wanted else {}
        summary = [{"type": "summary_text", "text": say.reasoning}]
        output.append({"type": "reasoning", "id": _id("rs"), "summary": summary, **encrypted})
    if say.text or not calls:
        text = {"type": "output_text", "text": say.text, "annotations": [], "logprobs": []}
        part = {"type": "refusal", "refusal": say.text} if say.finish == "refusal" else text
        output.append({"type": "message", "id": _id("msg"), "role": "assistant", "content": [part]})
    freeform = {tool["name"] for tool in offered_tools(body) if tool.get("type") == "custom"}
    for name, arguments in calls:
        kind, key = ("custom_tool_call", "input") if name in freeform else ("function_call", "arguments")
        output.append({"type": kind, "id": _id("fc"), "call_id": _id("call"), "name": name, key: arguments})
    cut = say.finish == "max_tokens"
    return {
        "id": _id("resp"),
        "object": "response",
        "created_at": int(time.time()),
        "model": body["model"],
        "status": "incomplete" if cut else "completed",
        "error": None,
        "incomplete_details": {"reason": "max_output_tokens"} if cut else None,
        "output": [item if item["type"] == "reasoning" else {**item, "status": "completed"} for item in output],
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": _openai_usage(usage, "input_tokens", "output_tokens"),
    }


def _response_events(whole: Json) -> Iterator[Json]:
    begun: Json = {**whole, "status": "in_progress", "output": [], "usage": None, "incomplete_details": None}
    events: list[Json] = [{"type": kind, "response": begun} for kind in ("created", "in_progress")]
    for index, item in enumerate(whole["output"]):
        events += [{**event, "output_index": index} for event in _item_events(item)]
    events.append({"type": whole["status"], "response": whole})
    for number, event in enumerate(events):
        yield {**event, "type": f"response.{event['type']}", "sequence_number": number}


def _item_events(item: Json) -> Iterator[Json]:
    at = {"item_id": item["id"]}
    key = next(name for name in ("summary", "content", "arguments", "input") if name in item)
    yield {"type": "output_item.added", "item": {**item, key: item[key][:0]}}
    if isinstance(item[key], list):
        (part,) = item[key]
        at |= {f"{key}_index": 0}
        frame = "reasoning_summary_part" if key == "summary" else "content_part"
        kind = "reasoning_summary_text" if key == "summary" else part["type"]
        field = "refusal" if kind == "refusal" else "text"
        extra: Json = {"logprobs": []} if kind == "output_text" else {}
        yield {"type": f"{frame}.added", **at, "part": part | {field: ""}}
        yield from ({"type": f"{kind}.delta", **at, **extra, "delta": half} for half in _halves(part[field]))
        yield {"type": f"{kind}.done", **at, **extra, field: part[field]}
        yield {"type": f"{frame}.done", **at, "part": part}
    else:
        kind = f"{item['type']}_{key}"
        yield from ({"type": f"{kind}.delta", **at, "delta": half} for half in _halves(item[key]))
        yield {"type": f"{kind}.done", **at, "name": item["name"], key: item[key]}
    yield {"type": "output_item.done", "item": item}


def _openai_usage(usage: Usage, input_name: str, output_name: str) -> Json:
    return {
        input_name: usage.input_tokens,
        f"{input_name}_details": {"cached_tokens": usage.cached_tokens, "cache_write_tokens": usage.cache_write_tokens},
        output_name: usage.output_tokens,
        f"{output_name}_details": {"reasoning_tokens": usage.reasoning_tokens},
        "total_tokens": usage.input_tokens + usage.output_tokens,
    }


def _arguments(call: Call) -> str:
    return call.arguments if isinstance(call.arguments, str) else json.dumps(dict(call.arguments))


def _object(text: str) -> Json:
    try:
        value = json.loads(text)
    except ValueError:
        return {}
    return value if isinstance(value, dict) else {}


def _halves(text: str) -> list[str]:
    return [half for half in (text[: len(text) // 2], text[len(text) // 2 :]) if half]


def _id(prefix: str) -> str:
    return f"{prefix}_{uuid.uuid4().hex[:24]}"
