"""The gateway applies the run's model settings to an agent's requests, and does not slow the agent down."""

import asyncio
import threading

import aiohttp
import pytest

import hab_models
from hab.testing import Fail, Say
from hab_models.clients.dialect import with_last_effort
from hab_models.gateway.policy import Overrides
from support.models import APIS, ASK, Log, asynchronous, model_for

ROUTES = {"messages": "/v1/messages", "chat": "/chat/completions", "responses": "/responses"}
LIMIT = {"messages": "max_tokens", "chat": "max_completion_tokens", "responses": "max_output_tokens"}


async def ask(gateway, text="Go.", **fields):
    conversation = {"input" if gateway.api == "responses" else "messages": [{"role": "user", "content": text}]}
    body = {"model": gateway.model, LIMIT[gateway.api]: 99, **conversation, **fields}
    async with (
        aiohttp.ClientSession(headers={"x-api-key": gateway.token}) as session,
        session.post(gateway.url + ROUTES[gateway.api], json=body) as response,
    ):
        return response.status, await response.text()


def overrides(model, **options):
    return Overrides(hab_models.resolve(model, options))


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("effort", ["none", "xhigh"])
@asynchronous
async def test_an_agent_that_ignores_the_settings_sends_what_the_bash_loop_does(server, api, effort):
    options = {"reasoning_effort": effort, "temperature": 0.5, "max_tokens": 500, "extra_body": {"seed": 1}}
    async with model_for(api, **options) as model:
        await model.complete(ASK)
        await ask(await model.gateway(), temperature=1)
    ours, theirs = (each.body for each in server.requests)
    names = ("temperature", LIMIT[api], "seed", "thinking", "output_config", "reasoning_effort")
    assert {name: theirs.get(name) for name in names} == {name: ours.get(name) for name in names}
    assert theirs.get("reasoning", {}).get("effort") == ours.get("reasoning", {}).get("effort")


@pytest.mark.parametrize("api", APIS)
def test_the_agent_keeps_settings_that_the_user_left_out(api):
    body = {"temperature": 1, LIMIT[api]: 9, "reasoning_effort": "low", "thinking": {"type": "adaptive"}, "user": None}
    assert overrides("openai/m").apply(api, body) == body


@asynchronous
async def test_an_effort_that_the_model_lacks_stops_the_run(server):
    server.script = [Fail(400, message="Unsupported value: 'reasoning.effort' does not support 'max' with this model.")]
    async with model_for("responses", log := Log(), reasoning_effort="max") as model:
        await ask(await model.gateway())
    assert [each.kind for each in log.outcomes] == ["bad_setting"]


def test_only_an_agent_that_knows_the_limit_may_ask_for_less():
    limited = overrides("openai/m", max_tokens=500)
    sent = [limited.apply("chat", {"max_tokens": asked})["max_tokens"] for asked in (99, 900, 500, 99, 900)]
    assert sent == [500, 500, 500, 99, 500]


@pytest.mark.parametrize(
    ("effort", "body", "expected"),
    [
        ("max", {"reasoning": {"effort": "high"}}, {"reasoning": {"effort": "max"}}),
        ("none", {"thinking": {"type": "disabled"}}, {"thinking": {"type": "disabled"}}),
        ("low", {"enable_thinking": True}, {"enable_thinking": True, "reasoning_effort": "low"}),
    ],
)
def test_a_host_specific_effort_field_is_kept(effort, body, expected):
    assert overrides("openai/m", reasoning_effort=effort).apply("chat", body) == expected


def test_the_thinking_budget_fits_in_max_tokens():
    sent = overrides("anthropic/claude-haiku-4-5", reasoning_effort="high").apply("messages", {"max_tokens": 1024})
    assert 16_384 == sent["thinking"]["budget_tokens"] < sent["max_tokens"]


def test_a_change_of_effort_inside_the_conversation_is_recorded_or_overruled():
    body = {
        "reasoning": {"effort": "medium"},
        "input": [{"type": "configuration_update", "reasoning": {"effort": "low"}}],
    }
    assert with_last_effort(body)["reasoning"] == {"effort": "low"}
    sent = overrides("openai/m", reasoning_effort="high").apply("responses", body)
    assert sent == {"reasoning": {"effort": "high"}, "input": []}


@pytest.mark.parametrize(("chars", "at_once", "waits"), [(9, 40, 0), (300_000, 16, 1)])
@asynchronous
async def test_only_large_requests_queue_and_the_clock_stops_meanwhile(server, chars, at_once, waits):
    release = threading.Event()
    server.script = lambda _: release.wait(120) and Say("Here.")
    async with model_for("chat", log := Log()) as model:
        gateway, begun, waiting = await model.gateway(), [], log.waiting
        log.waiting = lambda: begun.append(1) or waiting()
        asked = asyncio.gather(*(ask(gateway, "x" * chars) for _ in range(at_once + waits)))
        async with asyncio.timeout(100):
            while (len(server.requests), len(begun)) != (at_once, waits):
                await asyncio.sleep(0.01)
        release.set()
        assert {status for status, _ in await asked} == {200}
