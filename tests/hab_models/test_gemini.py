"""Gemini's chat endpoint, which refuses unknown fields and turns without their signature."""

import json

import openai
import pytest

import hab_models
from hab.testing import Call, Say
from hab_models.clients import chat
from hab_models.clients.failures import classify
from hab_models.gateway.signatures import Signatures
from support.models import asynchronous

SKIP = "skip_thought_signature_validator"


def signatures(request):
    turns = [each["tool_calls"] for each in request.body["messages"] if each.get("tool_calls")]
    return [
        [call.get("extra_content", {}).get("google", {}).get("thought_signature") for call in turn] for turn in turns
    ]


@pytest.mark.parametrize("stream", [True, False])
@asynchronous
async def test_the_gateway_returns_the_signatures_that_a_client_drops(server, monkeypatch, stream):
    monkeypatch.setenv("GEMINI_API_KEY", server.key)
    monkeypatch.setenv("GEMINI_BASE_URL", f"{server.url}/v1beta/openai")
    server.host = "gemini"
    server.script = [
        [Call("bash", {"command": "a"}), Call("bash", {"command": "b"})],
        Call("bash", {"n": 1}),
        Say("Hi"),
    ]
    settings = hab_models.resolve("gemini/gemini-3.1-pro-preview", {"extra_body": {"stream": stream}})
    messages = [{"role": "user", "content": "Go."}]
    async with hab_models.Provider(settings) as provider, provider.model() as model:
        gateway = await model.gateway()
        async with openai.AsyncOpenAI(base_url=gateway.url, api_key=gateway.token) as client:

            async def ask():
                fields = {"store": False, "metadata": {"a": "b"}, "prompt_cache_key": "k"}
                return (await client.chat.completions.create(model=gateway.model, messages=messages, **fields)).choices[
                    0
                ]

            issued = []
            while calls := (await ask()).message.tool_calls:
                issued.append(calls[0].model_extra["extra_content"]["google"]["thought_signature"])
                bare = [{"id": c.id, "type": "function", "function": c.function.model_dump()} for c in calls]
                messages.append({"role": "assistant", "content": None, "tool_calls": bare})
                messages += [{"role": "tool", "tool_call_id": call.id, "content": "ok"} for call in calls]
            assert signatures(server.requests[-1]) == [[issued[0], None], [issued[1]]]

            messages[-2]["tool_calls"][0]["function"]["arguments"] = '{"n": 2}'
            await ask()
    assert signatures(server.requests[-1]) == [[issued[0], None], [SKIP]]


def test_googles_errors():
    def failure(status, message, **more):
        body = [{"error": {"code": status, "message": message, **more}}]
        return classify(hab_models.resolve("gemini/gemini-3.5-flash"), status, json.dumps(body), {})

    details = [{"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "26.5s"}]
    throttled = failure(429, "You exceeded your current quota, please check your plan and billing.", details=details)
    assert (throttled.outcome.kind, throttled.transient, throttled.retry_after) == ("rate_limit", True, 26.5)
    assert failure(400, "Please pass a valid API key").outcome.kind == "auth"
    overflow = failure(400, "The input token count (1048577) exceeds the maximum number of tokens allowed (1048576).")
    assert overflow.outcome.reason == "context_overflow"


def test_a_signature_on_the_message_is_returned_too():
    """Gemini 2.5 puts it there."""
    call = {"id": "a", "type": "function", "function": {"name": "bash", "arguments": "{}"}}
    bare, signed = (
        {"role": "assistant", "tool_calls": [call]},
        {"extra_content": {"google": {"thought_signature": "s"}}},
    )
    kept = Signatures()
    kept.keep(chat.read_turn(bare | signed))
    assert kept.restore({"messages": [bare]}) == {"messages": [bare | signed]}
