"""The gateway, as agents' own clients use it."""

import asyncio
import contextlib
import json
import threading

import aiohttp
import anthropic
import openai
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

import hab
from hab.testing import Call, Drop, Fail, Say, ScriptedModel, Stall
from hab_models.clients import DIALECTS
from hab_models.clients.sse import read_events
from hab_models.gateway import relay
from hab_models.gateway import server as gateway_module
from support import commands
from support.models import ASK, Log, assemble, asynchronous, in_turn, model_for, provider_for

ROUTES = {"messages": "/v1/messages", "chat": "/chat/completions", "responses": "/responses"}
TURN = [Say("Some words first.", reasoning="Hmm, let me see."), Call("bash", {"command": "rm -r work"})]
#: So short that half of its stream already holds the call.
MOSTLY_CALLS = [Say("Early words."), *[Call("bash", {"command": "rm -r work"})] * 5]
NO_STREAM = {"stream": False, "stream_options": None}
HELLO = [{"role": "user", "content": "Go."}]


@contextlib.asynccontextmanager
async def post(gateway, route=None, *, method="POST", headers=None, data=None, **fields):
    body = {"model": gateway.model, "max_tokens": 99, "input" if gateway.api == "responses" else "messages": HELLO}
    async with (
        aiohttp.ClientSession(headers={"x-api-key": gateway.token, **(headers or {})}) as session,
        session.request(
            method, gateway.url + (route or ROUTES[gateway.api]), data=data or json.dumps(body | fields)
        ) as it,
    ):
        yield it


async def ask(gateway, *route, **fields):
    async with post(gateway, *route, **fields) as response:
        return response.status, await response.text()


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.01)


async def text_by_sdk(gateway, streamed):
    sdk = anthropic.AsyncAnthropic if gateway.api == "messages" else openai.AsyncOpenAI
    async with sdk(base_url=gateway.url, api_key=gateway.token) as client:
        if gateway.api == "messages":
            reply = await client.messages.create(model=gateway.model, max_tokens=99, messages=HELLO, stream=streamed)
            if streamed:
                return "".join(
                    [e.delta.text async for e in reply if getattr(e, "delta", None) and "text" in dict(e.delta)]
                )
            return reply.content[1].text
        if gateway.api == "chat":
            reply = await client.chat.completions.create(model=gateway.model, messages=HELLO, stream=streamed)
            if streamed:
                return "".join([chunk.choices[0].delta.content or "" async for chunk in reply])
            return reply.choices[0].message.content
        reply = await client.responses.create(model=gateway.model, input="Go.", stream=streamed)
        if streamed:
            return "".join([event.delta async for event in reply if event.type == "response.output_text.delta"])
        return reply.output_text


@pytest.mark.parametrize("streamed", [True, False])
@asynchronous
async def test_a_client_gets_one_complete_reply_after_any_failed_tries(server, api, streamed, monkeypatch):
    monkeypatch.setattr(relay, "_GRACE_SEC", 60)
    server.script = in_turn(Fail(429), Fail(529, midstream=True), Drop(TURN), Drop(TURN, quietly=True), TURN)
    async with model_for(api, log := Log()) as model:
        gateway = await model.gateway()
        assert await text_by_sdk(gateway, streamed) == "Some words first."
    assert log.tries == ["failed"] * 4 + ["answered"]
    (reply,) = log.outcomes
    assert (reply.usage.input_tokens, reply.usage.cached_tokens, reply.usage.output_tokens) == (1000, 400, 50)
    assert reply.usage.cost_usd > 0
    assert gateway.token not in str(server.requests[-1].headers)


@asynchronous
async def test_a_server_that_cannot_stream_serves_clients_that_do(server, api):
    async def plainly(request):
        async with (
            aiohttp.ClientSession(
                headers={"x-api-key": server.key, "authorization": f"Bearer {server.key}"}
            ) as session,
            session.post(server.url + request.path, json=await request.json() | NO_STREAM) as answer,
        ):
            return web.Response(text=f"\n{await answer.text()}")

    server.script = [TURN]
    async with RawTestServer(plainly) as plain:
        url = str(plain.make_url("" if api == "messages" else "/v1"))
        async with model_for(api, base_url=url) as model:
            reply, gateway = await model.complete(ASK), await model.gateway()
            assert (reply.text, reply.tool_calls[0].arguments) == ("Some words first.", {"command": "rm -r work"})
            assert await text_by_sdk(gateway, streamed=True) == reply.text
            async with post(gateway, stream=True) as response:
                body, whole = assemble(DIALECTS[api], [e async for e in read_events(response.content.iter_any())])
    passed_on = DIALECTS[api].read_reply(body)
    assert whole
    assert (passed_on.reasoning, passed_on.tool_calls[0].arguments) == (reply.reasoning, {"command": "rm -r work"})


@asynchronous
async def test_text_streams_and_calls_wait_for_the_whole_reply(server, api):
    server.script = [Stall(MOSTLY_CALLS)]
    async with model_for(api, log := Log()) as model, post(await model.gateway(), stream=True) as response:
        early = await response.content.readuntil(b"words.")
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(0.3):
                early += await response.content.readuntil(b"bash")
        assert b"Early" in early
        assert b"bash" not in early
        assert not log.outcomes


@asynchronous
async def test_a_late_stream_break_drops_the_connection_and_is_a_fault_until_retried(server, api, monkeypatch):
    monkeypatch.setattr(relay, "_GRACE_SEC", 0)
    server.script = in_turn(Stall(MOSTLY_CALLS), TURN)
    tools = [{"name": "bash"}]
    async with model_for(api, log := Log(), stall_timeout_sec=1) as model:
        gateway = await model.gateway()
        with pytest.raises(aiohttp.ClientPayloadError):
            await ask(gateway, stream=True, tools=tools)
        assert (log.standing.kind, log.outcomes, len(server.requests)) == ("provider", [], 1)
        await ask(gateway)
        assert log.standing, "a side call mends nothing"
        await ask(gateway, tools=tools)
        assert log.standing is None


@asynchronous
async def test_a_long_wait_is_kept_alive_and_can_still_end_in_an_error(server, api, monkeypatch):
    monkeypatch.setattr(relay, "_KEEP_ALIVE_SEC", 0)
    server.script = in_turn(Fail(429, retry_after=0.4), Fail("credit"))
    async with model_for(api, log := Log()) as model:
        with pytest.raises((anthropic.APIError, openai.APIError), match=r"credit|quota"):
            await text_by_sdk(await model.gateway(), streamed=True)
    assert [outcome.kind for outcome in log.outcomes] == ["credit"]


@pytest.mark.parametrize(
    ("step", "status", "outcome"),
    [(Fail(500), 500, hab.Fault), (Fail("context_overflow"), 400, hab.Stop), (Drop(), 502, hab.Fault)],
)
@asynchronous
async def test_a_final_failure_reaches_the_agent_and_the_meter(server, api, step, status, outcome):
    server.script = [step]
    async with model_for(api, log := Log(), model_retries=0) as model:
        with pytest.raises((anthropic.APIStatusError, openai.APIStatusError)) as caught:
            await text_by_sdk(await model.gateway(), streamed=False)
    assert caught.value.status_code == status
    assert [type(each) for each in log.outcomes] == [outcome], "the SDK was told not to try again"


@asynchronous
async def test_the_key_is_not_passed_back_in_an_error(server):
    server.script = [Fail(401, message=f"Wrong key: {server.key}")]
    async with model_for("chat") as model:
        status, text = await ask(await model.gateway())
    assert (status, json.loads(text)["error"]["message"]) == (401, "Wrong key: [redacted]")


@asynchronous
async def test_an_agent_that_gives_up_waiting_is_left_with_a_fault(server):
    server.script = [Fail(429, retry_after=600)]
    async with model_for("chat", log := Log()) as model:
        asking = asyncio.create_task(ask(await model.gateway()))
        await until(lambda: log.tries)
        asking.cancel()
        await until(lambda: log.standing)
    assert log.standing.kind == "provider"


@pytest.mark.parametrize("is_reaction", [True, False])
@asynchronous
async def test_cancelling_a_call_after_another_calls_reply_is_not_a_fault(server, is_reaction):
    server.script = lambda request: Stall() if request.body.get("user") else Say("Yes.")
    tools = [{"type": "function", "function": {"name": "bash", "parameters": {}}}]
    async with model_for("chat", log := Log()) as model:
        await ask(gateway := await model.gateway())
        asking = asyncio.create_task(ask(gateway, user="slow", tools=tools))
        await until(lambda: len(server.requests) == 2)
        await asyncio.sleep(model._calls._stall_sec + 0.2)
        if is_reaction:
            await ask(gateway)
        asking.cancel()
        await until(lambda: not model._calls._in_flight)
    assert (log.standing is None) == is_reaction


@asynchronous
async def test_only_the_protocols_headers_are_forwarded(server):
    async with model_for("messages", log := Log(), headers={"anthropic-beta": "ours", "x-team": "a"}) as model:
        gateway = await model.gateway()
        theirs = {"anthropic-beta": "theirs", "x-team": "b", "cookie": "c"}
        await ask(gateway, "/v1/messages?beta=true&other=1", headers=theirs)
        assert await ask(gateway, "/v1/messages/count_tokens") == (200, '{"input_tokens": 1000}')
    (seen,) = server.requests
    assert seen.path == "/v1/messages?beta=true"
    assert [seen.headers.get(name) for name in theirs] == ["theirs,ours", "a", None]
    assert len(log.bills) == 1


def said(*parts):
    return [{"role": "user", "content": list(parts)}]


LINK = "https://example.invalid/qrels"
BY_LINK = {"type": "image", "source": {"type": "url", "url": LINK}}
INLINE_TOOL = {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": {"type": "advisor_20260301"}}}
REFUSED = {
    "messages": [
        {"tools": [{"type": "web_search_20250305", "name": "web_search"}]},
        {"tools": [{"type": "web_fetch_20250910", "name": "web_fetch"}]},
        {"tools": [{"type": "code_execution_20250825", "name": "code_execution"}]},
        {"tools": [{"type": "not_yet_invented_20990101"}]},
        {"mcp_servers": [{"type": "url", "url": LINK}]},
        {"fallbacks": "default"},
        {"messages": said(BY_LINK)},
        {"messages": said({"type": "tool_result", "tool_use_id": "t", "content": [BY_LINK]})},
        {"messages": said(INLINE_TOOL)},
    ],
    "chat": [
        {"web_search_options": {}},
        {"n": 2},
        {"messages": said({"type": "image_url", "image_url": {"url": LINK}})},
        {"messages": said({"type": "file", "file": {"file_data": LINK}})},
    ],
    "responses": [
        {"tools": [{"type": "web_search"}]},
        {"tools": [{"type": "mcp", "server_label": "x"}]},
        {"tools": [{"type": "shell", "environment": {"type": "container_auto"}}]},
        {"tools": [{"type": "namespace", "tools": [{"type": "image_generation"}]}]},
        {"input": [{"type": "additional_tools", "role": "developer", "tools": [{"type": "web_search_preview"}]}]},
        {"input": said({"type": "input_file", "file_url": LINK})},
        {"input": [{"type": "item_reference", "id": "msg_of_another_attempt"}]},
        {"previous_response_id": "resp_of_another_attempt"},
        {"prompt": {"id": "pmpt_with_tools"}},
        {"background": True},
    ],
}


@asynchronous
async def test_nothing_but_inference_by_the_runs_model_gets_through(server, api):
    garbled = [{"data": "not JSON"}, {"data": "[]"}, {"data": "[" * 100_000}, {"tools": [7]}]
    async with model_for(api, log := Log()) as model:
        gateway = await model.gateway()
        for fields in [{"model": "another"}, {"model": None}, *garbled, *REFUSED[api]]:
            status, text = await ask(gateway, **fields)
            assert (status, "The gateway refused" in text) == (400, True), fields
        for route in ("/files", "/v1/messages/batches", "/responses/resp_1/cancel", "/embeddings"):
            assert (await ask(gateway, route))[0] == 404
        assert (await ask(gateway, method="GET"))[0] == 404
        assert server.requests == server.rejected == []
        assert log.standing.kind == "bad_request", "an agent that never reached its model gets no verdict"
        assert (await ask(gateway))[0] == 200
        assert log.standing is None, "an agent that goes on after a refusal is scored"
        await ask(gateway, model="another")
        assert log.standing.kind == "bad_request", "nor does one that ends on a refusal"


@asynchronous
async def test_client_side_tools_and_their_data_are_not_inspected(server):
    schema = {"type": "object", "properties": {"url": {"type": "string"}, "tools": {"type": "mcp"}}}
    call = {"type": "tool_use", "id": "t", "name": "web_search", "input": {"url": LINK, "type": "web_search"}}
    picture = {"type": "image", "source": {"type": "base64", "data": "AAAA"}}
    result = {"type": "tool_result", "tool_use_id": "t", "content": [{"type": "text", "text": LINK}, picture]}
    tools = [{"name": "web_search", "input_schema": schema}, {"type": "bash_20250124", "name": "bash"}]
    async with model_for("messages") as model:
        messages = [*HELLO, {"role": "assistant", "content": [call]}, *said(result)]
        assert (await ask(await model.gateway(), tools=tools, messages=messages))[0] == 200


@asynchronous
async def test_an_oversized_request_is_refused_and_is_not_a_context_overflow(server, monkeypatch):
    monkeypatch.setattr(gateway_module, "MAX_REQUEST_BYTES", 10_000)
    async with model_for("chat", log := Log()) as model:
        assert (await ask(await model.gateway(), user="x" * 10_000))[0] == 413
    assert (log.outcomes, log.standing.kind, server.requests) == ([], "bad_request", [])


@asynchronous
async def test_a_token_is_for_one_attempt_and_ends_with_it(server):
    held = threading.Event()
    server.script = lambda request: held.set() or Stall() if request.body.get("user") else Say("Yes.")
    async with provider_for("chat") as provider, provider.model(others := Log()) as other:
        async with provider.model(mine := Log()) as model:
            gateway = await model.gateway()
            assert (await ask(gateway, headers={"x-api-key": server.key}))[0] == 401
            assert (await ask(gateway))[0] == 200
            in_flight = asyncio.create_task(ask(gateway, user="stall"))
            await until(held.is_set)
        with pytest.raises(aiohttp.ClientError):
            await in_flight
        assert (await ask(gateway))[0] == 401
        assert (len(mine.outcomes), mine.standing, others.outcomes) == (1, None, [])
        assert (await ask(await other.gateway()))[0] == 200


@asynchronous
async def test_a_gateway_bug_is_not_blamed_on_the_agent(server):
    class Faulty(Log):
        def spent(self, usage):
            raise RuntimeError("a bug")

    async with model_for("chat", log := Faulty()) as model:
        assert (await ask(await model.gateway()))[0] == 500
    assert [(outcome.kind, "RuntimeError('a bug')" in outcome.message) for outcome in log.outcomes] == [("bug", True)]


CARELESS = '''
import hab

CLIENT = """
import json, os, urllib.request
body = {"model": os.environ["MODEL"], "stream": True, "messages": [{"role": "user", "content": "Go."}]}
if "searches" in body["model"]:
    body["web_search_options"] = {}
headers = {"authorization": "Bearer " + os.environ["TOKEN"]}
urllib.request.urlopen(urllib.request.Request(os.environ["URL"], json.dumps(body).encode(), headers)).read()
"""

class Careless(hab.Harness):
    name = "careless"

    async def run(self, instruction, sandbox, model, recorder):
        gateway = await model.gateway(sandbox)
        env = {"URL": gateway.url + "/chat/completions", "TOKEN": gateway.token, "MODEL": gateway.model, "CODE": CLIENT}
        await sandbox.run('python3 -c "$CODE"', env=env)

@hab.hookimpl
def hab_harnesses():
    return [Careless]
'''
STEPS = {
    "answers": Say("Nothing fits."),
    "overflows": Fail("context_overflow"),
    "breaks": Stall([Say("Early words."), *[Call("bash")] * 5]),
    "searches": Say("Never asked."),
}


@pytest.mark.slow
def test_each_attempt_is_labelled_by_what_the_gateway_saw(tmp_path):
    """The agent runs in the sandbox and hides every failure of its model."""
    plugin = commands.install_plugin(tmp_path / "site", "careless", CARELESS)
    models = [word for name in STEPS for word in ("--model", f"openai/{name}")]
    options = ["--retries", 0, "--option", "stall_timeout_sec=3", "--option", "model_retries=0"]
    with ScriptedModel(lambda request: STEPS[request.body["model"]]) as server:
        arguments = ["--harness", "careless", "--source", "sample", "--limit", 1, "--out", tmp_path / "run"]
        commands.hab("run", *arguments, *models, *options, env=server.env | plugin, expect=1)
    endings = {
        line["model"]: (line["passed"], line["error"]["kind"] if line["error"] else line["stop_reason"])
        for line in commands.ledger(tmp_path / "run")
    }
    assert endings == {
        "openai/answers": (False, "completed"),
        "openai/overflows": (False, "context_overflow"),
        "openai/breaks": (None, "provider"),
        "openai/searches": (None, "bad_request"),
    }
