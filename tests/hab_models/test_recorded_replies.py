"""Replies recorded from real hosts, read by `hab` and, apart from it, by the providers' SDKs."""

import json
import re

import anthropic
import attrs
import openai
import pytest
from anthropic.lib.streaming._beta_messages import accumulate_event
from openai.lib.streaming._deltas import accumulate_delta

import hab
from hab.testing.scripted_steps import Raw
from support.models import ASK, Log, asynchronous, chat_by_sdk, model_for, written_and_read

ERRORS = {"model_not_found": "unknown_model", "not_found_error": "unknown_model", 429: "rate_limit"}
ERRORS["tool_use_failed"] = "invalid_output"


@pytest.fixture(scope="module")
def recorded(real_data):
    path = real_data / "replies" / "replies.jsonl"
    if not path.exists():
        pytest.skip("the real data has no recorded replies")
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def events_of(row):
    if "event-stream" not in row["content_type"]:
        return [json.loads(row["body"])]
    return [json.loads(data) for data in re.findall(r"^data: ?(\{.*)$", row["body"], re.MULTILINE)]


def expected_error(row):
    error = next((event["error"] for event in events_of(row) if event.get("error")), None)
    return error and (ERRORS.get(error.get("code")) or ERRORS.get(error.get("type"), "bad_request"))


def expected_messages(events):
    message = anthropic.types.beta.BetaMessage.construct(**events[0]) if len(events) == 1 else None
    for event in () if message else events:
        if event["type"] != "ping":
            message = accumulate_event(event=event, current_snapshot=message, request_headers={}, json_bufs={})
    blocks, usage = message.content, message.usage
    cached = usage.cache_read_input_tokens
    return (
        "".join(block.text for block in blocks if block.type == "text"),
        "".join(block.thinking for block in blocks if block.type == "thinking"),
        [(block.name, block.input) for block in blocks if block.type == "tool_use"],
        (usage.input_tokens + cached + usage.cache_creation_input_tokens, usage.output_tokens, cached),
    )


def expected_responses(events):
    response = openai.types.responses.Response.construct(**events[-1].get("response", events[-1]))
    thoughts = [item.content or item.summary for item in response.output if item.type == "reasoning"]
    usage = response.usage
    return (
        response.output_text,
        "".join(part.text for parts in thoughts for part in parts),
        [(item.name, json.loads(item.arguments)) for item in response.output if item.type == "function_call"],
        (usage.input_tokens, usage.total_tokens - usage.input_tokens, usage.input_tokens_details.cached_tokens),
    )


def expected_chat(events):
    message, text, thought, details = {}, "", "", ""
    for choice in (choice for event in events for choice in event["choices"]):
        delta = dict(choice.get("message") or choice["delta"])
        content = delta.pop("content", None) or ""
        for part in content if isinstance(content, list) else [{"text": content}]:
            text += part.get("text", "")
            thought += "".join(piece["text"] for piece in part.get("thinking", ()))
        details += "".join(part.get("text", "") for part in delta.pop("reasoning_details", None) or ())
        message = accumulate_delta(message, {name: value for name, value in delta.items() if value})
    if tagged := re.fullmatch(r"<think>(.*?)(?:</think>(.*))?", text, re.DOTALL):
        thought, text = tagged[1], tagged[2] or ""
    usage = [u for event in events if (u := event.get("usage") or event.get("x_groq", {}).get("usage"))][-1:]
    tokens = (0, 0, 0)
    for counts in usage:
        cached = (counts.get("prompt_tokens_details") or {}).get("cached_tokens") or counts.get("num_cached_tokens", 0)
        tokens = (counts["prompt_tokens"], counts["total_tokens"] - counts["prompt_tokens"], cached)
    functions = [call["function"] for call in message.get("tool_calls", ())]
    return (
        text,
        message.get("reasoning_content") or message.get("reasoning") or thought or details,
        [(function["name"], json.loads(function.get("arguments") or "{}") or {}) for function in functions],
        tokens,
    )


EXPECTED = {"messages": expected_messages, "responses": expected_responses, "chat": expected_chat}


def squeezed(text):
    """Blocks are joined with line breaks, which the SDKs leave to their users."""
    return text.replace("\n", "").strip()


@asynchronous
async def test_each_recorded_reply_gives_its_turn_or_its_error(server, api, recorded):
    rows = [row for row in recorded if row["api"] == api]
    assert len(rows) > 200
    async with model_for(api, model_retries=0) as model:
        for row in rows:
            server.script = [Raw(row["body"], row["status"], row["content_type"])]
            if (kind := expected_error(row)) == "invalid_output":
                reply = await model.complete(ASK)
                assert (reply.finish, bool(reply.text)) == (kind, True), row["id"]
                continue
            if kind:
                with pytest.raises(hab.Fault) as caught:
                    await model.complete(ASK)
                assert caught.value.kind == kind, row["id"]
                continue
            reply = await model.complete(ASK)
            text, reasoning, calls, tokens = EXPECTED[api](events_of(row))
            assert (squeezed(reply.text), squeezed(reply.reasoning)) == (squeezed(text), squeezed(reasoning)), row["id"]
            assert [(call.name, call.arguments) for call in reply.tool_calls] == calls, row["id"]
            assert attrs.astuple(reply.usage)[:3] == tokens, row["id"]
            assert all(call.id for call in reply.tool_calls), row["id"]
            assert written_and_read(api, reply, streamed=False) == reply, row["id"]
            replayed = written_and_read(api, reply, streamed=True)
            assert attrs.evolve(replayed, native=reply.native) == reply, row["id"]


@asynchronous
async def test_an_agents_sdk_reads_the_same_turn_through_the_gateway(server, recorded):
    rows = [row for row in recorded if row["api"] == "chat" and row["host"] != "api.openai.com"]
    async with model_for("chat", log := Log(), model_retries=0) as model:
        gateway = await model.gateway()
        async with openai.AsyncOpenAI(base_url=gateway.url, api_key=gateway.token) as client:
            for row in (row for row in rows if not expected_error(row)):
                server.script = [Raw(row["body"], row["status"], row["content_type"])]
                message = (await chat_by_sdk(client, [{"role": "user", "content": "Go."}])).message
                reply = log.outcomes[-1]
                reasoning = getattr(message, "reasoning_content", None) or getattr(message, "reasoning", None)
                assert (message.content or "", reasoning or "") == (reply.text, reply.reasoning), row["id"]
                calls = [(c.id, c.function.name, json.loads(c.function.arguments)) for c in message.tool_calls or ()]
                assert calls == [(c.id, c.name, c.arguments) for c in reply.tool_calls], row["id"]
