"""A provider's failure is retried or reported as a fault, and never becomes the agent's result."""

import asyncio
import contextlib
import json
import socket
import time
import traceback

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from hypothesis import given
from hypothesis import strategies as st

import hab
from hab.testing import Call, Drop, Fail, Say, Stall
from hab_models import backoff, resolve
from hab_models.clients.failures import classify
from support.models import ASK, Log, asynchronous, in_turn, model_for, provider_for

WHOLE = [Say("The whole reply.", reasoning="Hmm."), Call("bash", {"command": "ls"})]


@pytest.mark.parametrize("streamed", [True, False])
@asynchronous
async def test_a_transient_error_is_retried(server, api, streamed):
    troubles = [Fail(429), Fail(503), Fail(529, midstream=True), Drop(WHOLE), Drop(WHOLE, quietly=True)]
    server.script = in_turn(*troubles, WHOLE)
    async with model_for(api, log := Log(), extra_body={"stream": streamed}) as model:
        reply = await model.complete(ASK)
    assert (reply.text, len(reply.tool_calls)) == ("The whole reply.", 1)
    assert log.tries == ["failed"] * 5 + ["answered"]
    assert len(server.requests) == 6
    assert len(log.waits) >= 5
    assert log.outcomes == [reply]
    # Only this API says what a request's input cost before the reply has ended.
    assert [bill.input_tokens for bill in log.bills] == [1000] * (4 if api == "messages" and streamed else 1)


@pytest.mark.parametrize(
    ("step", "kind", "fatal", "requests"),
    [
        (Fail(429), "rate_limit", False, 2),
        (Fail(429, midstream=True), "rate_limit", False, 2),
        (Fail(500), "provider", False, 2),
        (Drop(quietly=True), "provider", False, 2),
        (Fail(400), "bad_request", False, 1),
        (Fail(401), "auth", True, 1),
        (Fail(404), "unknown_model", True, 1),
        (Fail("credit"), "credit", True, 1),
        (Fail(429, retry_after=86_400), "rate_limit", True, 1),
        (Fail(307, headers={"location": "/v2/responses"}), "provider", True, 1),
    ],
)
@asynchronous
async def test_a_persistent_error_is_a_fault(server, api, step, kind, fatal, requests):
    server.script = [step]
    async with model_for(api, log := Log(), model_retries=1) as model:
        with pytest.raises(hab.Fault) as caught:
            await model.complete(ASK)
    assert (caught.value.kind, caught.value.fatal, len(server.requests)) == (kind, fatal, requests)
    assert log.outcomes == [caught.value]


@asynchronous
async def test_a_stalled_stream_is_a_fault(server, api):
    server.script = [Stall()]
    async with model_for(api, stall_timeout_sec=0.1, model_retries=0) as model:
        with pytest.raises(hab.Fault, match="stall_timeout_sec"):
            await model.complete(ASK)


@asynchronous
async def test_keep_alives_do_not_hide_a_stall(server):
    async def ping_for_ever(_, writer):
        with contextlib.suppress(ConnectionError), contextlib.closing(writer):
            writer.write(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\n")
            while True:
                writer.write(b'event: ping\ndata: {"type": "ping"}\n\n: comment\n\n')
                await writer.drain()
                await asyncio.sleep(0.02)

    async with await asyncio.start_server(ping_for_ever, "127.0.0.1") as pinger:
        url = f"http://127.0.0.1:{pinger.sockets[0].getsockname()[1]}"
        async with model_for("messages", base_url=url, stall_timeout_sec=0.15, model_retries=0) as model:
            with pytest.raises(hab.Fault, match="stall_timeout_sec"):
                await model.complete(ASK)


@asynchronous
async def test_an_address_that_has_never_answered_soon_stops_the_run(server, caplog, monkeypatch):
    monkeypatch.setattr(backoff, "_WARN_FROM_SEC", 0)
    with socket.socket() as unserved:
        unserved.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unserved.getsockname()[1]}"
        async with model_for("chat", log := Log(), base_url=url) as model:
            with pytest.raises(hab.Fault, match=f"{url}: the connection failed") as caught:
                await model.complete(ASK)
    assert (caught.value.fatal, len(log.tries)) == (True, 3)
    assert caplog.text.count("Trying again") == 1


@asynchronous
async def test_a_server_that_goes_down_later_is_waited_for(server):
    async def once(request):
        return web.json_response({"choices": [{"message": {"content": "Yes."}}], "usage": {"prompt_tokens": 0}})

    async with RawTestServer(once) as plain, model_for("chat", log := Log(), base_url=str(plain.make_url(""))) as model:
        assert (await model.complete(ASK)).usage.cost_usd is None
        await plain.close()
        with pytest.raises(hab.Fault) as caught:
            await model.complete(ASK)
    assert (caught.value.fatal, log.tries.count("failed")) == (False, 7)


@pytest.mark.parametrize("midstream", [True, False])
@asynchronous
async def test_a_full_context_is_the_agents_result(server, api, midstream):
    server.script = [Fail("context_overflow", midstream=midstream)]
    async with model_for(api) as model:
        with pytest.raises(hab.Stop, match="context_overflow"):
            await model.complete(ASK)
    assert len(server.requests) == 1


@asynchronous
async def test_a_key_echoed_by_the_provider_is_redacted_from_errors(server, api):
    server.script = [Fail(401, message=f"Wrong key: {server.key}")]
    async with model_for(api) as model:
        with pytest.raises(hab.Fault, match=r"Wrong key: \[redacted\]. Check \w+_API_KEY") as caught:
            await model.complete(ASK)
    assert server.key not in "".join(traceback.format_exception(caught.value))


@asynchronous
async def test_one_429_pauses_every_attempt(server):
    arrivals = []
    steps = in_turn(Fail(429, headers={"retry-after-ms": "400"}), Say("Yes."))
    server.script = lambda request: arrivals.append(time.monotonic()) or steps(request)
    async with provider_for("chat") as provider, provider.model(log := Log()) as first, provider.model() as second:
        throttled = asyncio.create_task(first.complete(ASK))
        while not log.tries:
            await asyncio.sleep(0.01)
        await asyncio.gather(throttled, second.complete(ASK))
    assert len(arrivals) == 3
    assert min(arrivals[1:]) - arrivals[0] >= 0.4


@asynchronous
async def test_throttling_uses_no_retries_while_other_calls_succeed(server):
    unlucky = in_turn(*[Fail(429, retry_after=0)] * 5, Say("At last."))
    loop = asyncio.get_running_loop()

    def script(request):
        if request.prompt == "Me too.":
            return Say("Yes.")
        asyncio.run_coroutine_threadsafe(model.complete([hab.Message("user", "Me too.")]), loop).result()
        return unlucky(request)

    server.script = script
    async with model_for("chat", model_retries=1) as model:
        assert (await model.complete(ASK)).text == "At last."


@asynchronous
async def test_the_meter_can_refuse_a_call(server):
    class Spent(Log):
        def call(self):
            raise hab.Stop("cost_limit")

    async with model_for("chat", log := Spent()) as model:
        with pytest.raises(hab.Stop, match="cost_limit") as caught:
            await model.complete(ASK)
    assert (server.requests, log.outcomes) == ([], [caught.value])


@asynchronous
async def test_no_call_outlives_its_attempt(server):
    server.script = [Stall()]
    async with model_for("messages", log := Log()) as model:
        call = asyncio.create_task(model.complete(ASK))
        while not server.requests:
            await asyncio.sleep(0.01)
    with pytest.raises(asyncio.CancelledError):
        await call
    with pytest.raises(asyncio.CancelledError):
        await model.complete(ASK)
    assert (len(server.requests), log.outcomes) == (1, [])


@pytest.mark.parametrize(
    ("status", "body", "meaning"),
    [
        (400, {"object": "error", "message": "This model's maximum context length is 4096 tokens."}, "overflow"),
        (400, {"error": {"code": 400, "message": "the request exceeds the available context size"}}, "overflow"),
        (413, "<html><h1>Request Entity Too Large</h1></html>", "provider"),
        (429, {"message": "Too many tokens for the context window of your plan, please wait."}, "rate_limit"),
        (429, [{"error": {"code": 429, "message": "You exceeded your current quota; see billing."}}], "rate_limit"),
        (500, {"error": "context deadline exceeded"}, "provider"),
        (502, "<html>Bad Gateway</html>", "provider"),
        (402, {"error": {"message": "Insufficient Balance"}}, "credit"),
        (400, [{"error": {"code": 400, "message": "API key not valid."}}], "auth"),
        (400, {"error": {"message": "a/b is not a valid model ID"}}, "unknown_model"),
        (404, {"error": {"code": "DeploymentNotFound", "message": "No such deployment."}}, "unknown_model"),
        (404, {"error": {"message": "Item with id 'rs_1' not found."}}, "bad_request"),
        (422, {"detail": [{"msg": "field required"}]}, "bad_request"),
        (None, {"error": {"code": 429, "message": "Slow down"}}, "rate_limit"),
    ],
)
def test_the_errors_of_compatible_servers(status, body, meaning):
    outcome = classify(resolve("gpt-5"), status, body if isinstance(body, str) else json.dumps(body), {}).outcome
    assert ("overflow" if isinstance(outcome, hab.Stop) else outcome.kind) == meaning


KEYS = st.sampled_from(["error", "message", "code", "type", "detail"])
BODIES = st.recursive(st.none() | st.integers() | st.text("xy<>"), lambda it: st.lists(it) | st.dictionaries(KEYS, it))


@given(st.none() | st.integers(500, 599), BODIES, st.text("abc ,:"))
def test_any_body_of_a_server_error_is_retried(status, body, wait):
    failure = classify(resolve("gpt-5"), status, json.dumps(body), {"retry-after": wait})
    assert isinstance(failure.outcome, hab.Fault)
    assert failure.transient or status is None
    assert "message" in failure.body["error"]
