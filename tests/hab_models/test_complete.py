"""Calling a model, on every protocol, through the real SDKs."""

import json

import attrs
import pytest

import hab
import hab_models
from hab.testing import Call, Fail, Say
from support.models import ASK, BASH, Log, asynchronous, model_for

ODD = "línea\u2028two\n\ndata: [DONE] 🫀"


@pytest.mark.parametrize("streamed", [True, False])
@asynchronous
async def test_a_reply_is_read_completely_and_accepted_when_sent_back(server, api, streamed):
    server.usage = hab.Usage(1000, 50, 400, cache_write_tokens=100, reasoning_tokens=20)
    server.script = [[Say(ODD, reasoning="Hmm."), Call("bash", {"command": ODD}), Call("bash", '{"command": "l')]]
    price = {"input": 2, "output": 10, "cached": 1, "cache_write": 4}
    async with model_for(api, log := Log(), price=price, extra_body={"stream": streamed}) as model:
        reply = await model.complete(ASK, [BASH])
        results = [hab.ToolResult(call.id, text, True) for call, text in zip(reply.tool_calls, ["", "no"], strict=True)]
        last = await model.complete([*ASK, reply, *results], [BASH])
    assert (reply.text, reply.reasoning, reply.finish) == (ODD, "Hmm.", "tool_calls")
    assert reply.tool_calls[0].arguments == {"command": ODD}
    # Unless it is streamed, a reply of the messages API has no place for text that is not JSON.
    assert reply.tool_calls[1].malformed == ('{"command": "l' if streamed or api != "messages" else None)
    assert reply.usage == attrs.evolve(server.usage, cost_usd=0.0023)
    assert (last.text, last.finish) == ("Done.", "end")
    assert log.outcomes == [reply, last]
    assert log.bills == [reply.usage] * 2
    seen = server.requests[1]
    assert (seen.api, seen.system, seen.prompt, seen.tools, seen.results) == (
        api,
        "Be brief.",
        "Go.",
        ("bash",),
        ("", "no"),
    )
    assert "Hmm." in json.dumps(seen.body)


@pytest.mark.parametrize(
    ("step", "text", "finish"),
    [
        (Say("I won't.", finish="refusal"), "I won't.", "refusal"),
        (Say(finish="refusal"), "", "refusal"),
        (Fail("content_filter"), "", "refusal"),
        (Say("And th", finish="max_tokens"), "And th", "max_tokens"),
        (Say(" "), " ", "end"),
    ],
)
@asynchronous
async def test_finish_reasons_are_read_and_the_conversation_can_continue(server, api, step, text, finish):
    server.script = lambda request: Say("Again.") if "Half a pair" in str(request.body) else step
    async with model_for(api) as model:
        reply = await model.complete(ASK)
        assert (reply.text, reply.finish) == (text, finish)
        assert (await model.complete([*ASK, reply, hab.Message("user", "Half a pair: \ud83d")])).text == "Again."


@pytest.mark.parametrize(
    ("model", "api", "expected"),
    [
        ("claude-sonnet-5-5", "messages", {"output_config": {"effort": "low"}, "max_tokens": 5000}),
        ("claude-sonnet-4-5-20250929", "messages", {"thinking": {"type": "enabled", "budget_tokens": 2048}}),
        ("gpt-5", "chat", {"reasoning_effort": "low", "max_completion_tokens": 5000}),
        ("openai/llama", "chat", {"max_tokens": 5000}),
        ("gpt-5", "responses", {"reasoning": {"effort": "low", "summary": "auto"}, "max_output_tokens": 5000}),
    ],
)
@asynchronous
async def test_options_reach_the_request(server, model, api, expected):
    options = {"api": api, "reasoning_effort": "low", "max_tokens": 5000, "temperature": 0, "extra_body": {"seed": 7}}
    async with hab_models.Provider(hab_models.resolve(model, options)) as provider, provider.model() as it:
        await it.complete(ASK)
    assert (expected | {"temperature": 0, "seed": 7}).items() <= server.requests[0].body.items()


@asynchronous
async def test_azure(server, monkeypatch):
    monkeypatch.setenv("AZURE_OPENAI_API_KEY", server.key)
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", f"{server.url}/?api-version=preview")
    async with hab_models.Provider(hab_models.resolve("azure/gpt-5-mini")) as provider, provider.model() as model:
        assert (await model.complete(ASK)).usage.cost_usd > 0
    assert server.requests[0].path == "/openai/v1/responses?api-version=preview"
    assert server.requests[0].headers["api-key"] == server.key


async def converse(model, history, turns):
    for _ in range(turns):
        reply = await model.complete(history, [BASH])
        history += [reply, hab.ToolResult(reply.tool_calls[0].id, "output")]


@asynchronous
async def test_each_request_reads_the_cache_that_the_last_one_wrote(server):
    server.script = lambda _: Call("bash")
    async with model_for("messages") as model:
        await converse(model, list(ASK), 4)
        await model.complete(ASK)
    marks = [
        [at for at, message in enumerate(request.body["messages"]) if "cache_control" in message["content"][-1]]
        for request in server.requests
    ]
    assert marks == [[0], [0, 2], [2, 4], [4, 6], []]
    assert "cache_control" in server.requests[0].body["system"][-1]


@asynchronous
async def test_thinking_that_was_signed_over_a_dropped_output_is_left_out(server):
    server.script = lambda request: [Say(reasoning=f"thought {request.turn}"), Call("bash")]
    history = list(ASK)
    async with model_for("messages") as model:
        await converse(model, history, 3)
        history[3] = attrs.evolve(history[3], text="[removed]")
        await converse(model, history, 2)
    blocks = [block for message in server.requests[-1].body["messages"] for block in message["content"]]
    assert [block["thinking"] for block in blocks if block["type"] == "thinking"] == ["thought 0", "thought 3"]


@asynchronous
async def test_usage_that_is_not_reported_has_no_known_cost(server):
    async with model_for("chat", extra_body={"stream_options": None}) as model:
        assert (await model.complete(ASK)).usage == hab.Usage(cost_usd=None)
