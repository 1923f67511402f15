"""A reply counts only with evidence that it is complete, and only a provider's own error can lead to a verdict."""

import asyncio
import json

import aiohttp
import openai
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

import hab
from hab.testing import Call, Fail, Say, ScriptedModel
from hab.testing.scripted_steps import Raw
from hab_models import resolve
from hab_models.clients import chat, upstream
from hab_models.clients.failures import blame_model_output, classify
from hab_models.gateway import relay
from support import commands
from support.models import ASK, BASH, Log, asynchronous, chat_by_sdk, chat_stream, chunk, in_turn, model_for, whole_call

HELLO = [{"role": "user", "content": "Go."}]
LS = Call("bash", {"command": "ls"})
COUNTS = {"id": "c", "choices": [], "usage": {"prompt_tokens": 100, "completion_tokens": 9}}
TPM = "Request too large for model `m` on tokens per minute (TPM): Limit 6000, Requested 9000."


def message(*content, stop_reason="end_turn", output=9):
    usage = {"input_tokens": 100, "output_tokens": output}
    return Raw({"type": "message", "content": list(content), "stop_reason": stop_reason, "usage": usage})


def response(*output, tokens=9, **fields):
    usage = {"input_tokens": 100, "output_tokens": tokens}
    return Raw({"status": "completed", "output": list(output), "usage": usage, **fields})


CUT_TEXT = {"type": "text", "text": "Let me ch"}
CUT_ITEM = {"type": "message", "content": [{"type": "output_text", "text": "Let me ch"}]}
BROKEN = {
    "chat": {
        "empty": chat_stream(usage=(0, 0)),
        "empty-with-input": chat_stream({"content": "\n"}, usage=(100, 0)),
        "empty-at-a-limit": chat_stream(finish="length", usage=(100, 0)),
        "promised": chat_stream({"content": "Submitting."}, finish="tool_calls"),
        "aborted": chat_stream({"content": "Let me ch"}, finish="abort"),
        "aborted-then-stop": Raw([chunk("abort", content="Let me ch"), chunk("stop"), COUNTS, "[DONE]"]),
        "stop-then-error": Raw([chunk("stop", content="Let me ch"), chunk("error"), COUNTS, "[DONE]"]),
        "overloaded": chat_stream({"content": "Let me ch"}, finish="insufficient_system_resource"),
        "no-reason": chat_stream({"content": "Let me ch"}, finish=None),
        "no-reason-field": Raw([{"id": "c", "choices": [{"delta": {"content": "Let me ch"}}]}, COUNTS, "[DONE]"]),
        "litellm": chat_stream({"content": "Let"}, provider_specific_fields={"native_finish_reason": "network_error"}),
        "openrouter": chat_stream({"content": "Let"}, native_finish_reason="FINISH_REASON_UNSPECIFIED"),
        "error-in-choice": chat_stream({"content": "Let"}, error={"code": 502, "message": "Upstream went away"}),
        "web-filter": Raw("<p>This page was flagged by your network's content policy.", 403, "text/html"),
        "proxy-limit": Raw("<h1>413 Request Entity Too Large</h1>", 413, "text/html"),
        "token-rate": Raw({"error": {"code": "rate_limit_exceeded", "type": "tokens", "message": TPM}}, 413),
    },
    "messages": {
        "empty-message": message(output=0),
        "promised-use": message(CUT_TEXT, stop_reason="tool_use"),
        "timed-out": message(CUT_TEXT, stop_reason="server_timeout"),
        "no-stop-reason": message(CUT_TEXT, stop_reason=None),
    },
    "responses": {
        "empty-response": response(tokens=0),
        "deadline": response(CUT_ITEM, status="incomplete", incomplete_details={"reason": "max_messages"}),
        "incomplete": response(CUT_ITEM, status="incomplete"),
        "cancelled": response(CUT_ITEM, status="cancelled"),
    },
}


async def through_gateway(model):
    gateway = await model.gateway()
    route = {"messages": "/v1/messages", "chat": "/chat/completions", "responses": "/responses"}[gateway.api]
    content = {"input" if gateway.api == "responses" else "messages": HELLO}
    body = {"model": gateway.model, "max_tokens": 99, "stream": True, **content}
    async with (
        aiohttp.ClientSession(headers={"x-api-key": gateway.token}) as session,
        session.post(gateway.url + route, json=body) as answer,
    ):
        return await answer.text()


@asynchronous
async def test_a_broken_reply_is_retried_and_never_scored(server, api, monkeypatch):
    monkeypatch.setattr(relay, "_GRACE_SEC", 60)
    async with model_for(api, log := Log(), model_retries=1) as model:
        for quirk, step in BROKEN[api].items():
            server.script = in_turn(step, LS)
            assert (await model.complete(ASK, [BASH])).tool_calls[0].arguments == LS.arguments, quirk
            server.script = in_turn(step, LS)
            seen = await through_gateway(model)
            assert (log.outcomes[-1].tool_calls[0].id in seen, "Let" in seen) == (True, False), quirk
            server.script = [step]
            with pytest.raises(hab.Fault) as caught:
                await model.complete(ASK, [BASH])
            kind = "rate_limit" if quirk == "token-rate" else "provider"
            assert (caught.value.kind, caught.value.fatal) == (kind, False), quirk


@pytest.mark.parametrize("silence", [Say(), Say(reasoning="Nothing is left to do.")])
@asynchronous
async def test_an_empty_reply_with_output_tokens_is_accepted(server, api, silence):
    server.script = in_turn(silence, LS)
    async with model_for(api) as model:
        reply = await model.complete(ASK, [BASH])
    assert (reply.text, reply.reasoning, reply.finish, len(server.requests)) == ("", silence.reasoning, "end", 1)


@pytest.mark.parametrize("retries", [0, 1])
@asynchronous
async def test_a_failed_trys_partial_reply_stays_in_the_journal(server, tmp_path, retries):
    recorder = hab.Recorder(tmp_path / "journal.jsonl")
    server.script = in_turn(BROKEN["chat"]["aborted"], LS)
    async with model_for("chat", None, recorder, model_retries=retries) as model:
        await asyncio.gather(model.complete(ASK, [BASH]), return_exceptions=True)
    (kept,) = (json.loads(line["body"]) for kind, line in recorder.journal.lines() if kind == "discarded")
    assert kept["choices"][0]["message"]["content"] == "Let me ch"


@asynchronous
async def test_a_models_own_bad_output_is_not_retried(server):
    in_reasoning = '<tool_call>\n{"name": "bash", "arguments": {"command": "ls"}}\n</tool_call>'
    steps = [
        (chat_stream({"content": "No trial suits."}), "end"),
        (chat_stream({"content": "No trial suits."}, finish="eos_token"), "end"),
        (chat_stream(finish="content_filter", usage=(0, 0)), "refusal"),
        (chat_stream(finish="content_filter: PROHIBITED_CONTENT"), "refusal"),
        (chat_stream({"reasoning_content": "Round and round"}, finish="length"), "max_tokens"),
        (chat_stream({"reasoning_content": in_reasoning}), "end"),
        (chat_stream({"content": "\n\n"}, usage=(100, 87)), "end"),
        (chat_stream({"content": "\n\n"}, usage=(0, 0)), "end"),
        (chat_stream(finish="length", usage=(100, 1)), "max_tokens"),
        (chat_stream({"content": "<think>Next I"}), "end"),
        (chat_stream({"content": "I give up.</think>"}), "end"),
        (chat_stream(whole_call("ls", name=""), finish="tool_calls"), "tool_calls"),
        (chat_stream(native_finish_reason="MALFORMED_FUNCTION_CALL"), "invalid_output"),
        (
            Raw(error("Failed to call a function.", code="tool_use_failed", failed_generation="x"), 400),
            "invalid_output",
        ),
    ]
    async with model_for("chat") as model:
        for step, finish in steps:
            server.script = [step]
            assert (await model.complete(ASK, [BASH])).finish == finish
    assert len(server.requests) == len(steps)


THINKING = {"content": [{"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}]}
CALLS = [whole_call("ls"), whole_call("pwd")]
REPAIRED = {
    "no-index-or-id": [{"reasoning_content": "Hm."}, {"content": "Look"}, {"content": "ing."}, *CALLS],
    "content-as-a-list": [THINKING, {"content": [{"type": "text", "text": "Look"}]}, {"content": "ing."}, *CALLS],
    "closing-tag": [{"content": "Hm.</think>\n\nLooking."}, *CALLS],
    "think-tags": [{"content": text} for text in ("<th", "ink>\nHm.</thi", "nk>\n\nLooking.")] + CALLS,
}


@pytest.mark.parametrize("quirk", REPAIRED)
@asynchronous
async def test_the_agent_gets_the_repaired_reply_that_is_recorded(server, quirk, monkeypatch):
    """The stream is slow enough for its text to go out in pieces, where it may."""
    monkeypatch.setattr(relay, "_GRACE_SEC", 0)
    monkeypatch.setattr(relay, "_TICK_SEC", 0.001)

    async def slowly(request):
        await (stream := web.StreamResponse()).prepare(request)
        for event in chat_stream(*REPAIRED[quirk]).body:
            await stream.write(f"data: {event if event == '[DONE]' else json.dumps(event)}\n\n".encode())
            await asyncio.sleep(0.01)
        return stream

    async with RawTestServer(slowly) as slow, model_for("chat", log := Log(), base_url=str(slow.make_url(""))) as model:
        gateway = await model.gateway()
        async with openai.AsyncOpenAI(base_url=gateway.url, api_key=gateway.token) as client:
            first, choice = await chat_by_sdk(client, HELLO), await chat_by_sdk(client, HELLO)
    (earlier, reply), seen = log.outcomes, choice.message
    # Until one reply has shown that quirk, reasoning with no opening tag may go out as the server wrote it.
    assert first.message.content in (earlier.text, "Hm.</think>\n\nLooking.")
    assert (reply.text, reply.reasoning) == (seen.content, seen.reasoning_content) == ("Looking.", "Hm.")
    assert (seen.role, choice.finish_reason) == ("assistant", "tool_calls")
    assert [call.arguments["command"] for call in reply.tool_calls] == ["ls", "pwd"]
    assert [call.id for call in seen.tool_calls] == [call.id for call in reply.tool_calls]


def error(message, **fields):
    return {"error": {"message": message, **fields}}


def openrouter(raw):
    return error("Provider returned error", code=400, metadata={"raw": json.dumps(raw)})


@pytest.mark.parametrize(
    ("status", "body", "meaning"),
    [
        (400, error("Your input is long.", code="context_length_exceeded"), "context_overflow"),
        (400, error("The input token count (9) exceeds the maximum number of tokens allowed"), "context_overflow"),
        (400, error("Prompt contains 9 tokens, too large for model with 8 maximum context length"), "context_overflow"),
        (400, error("litellm.ContextWindowExceededError: litellm.BadRequestError: x", code="400"), "context_overflow"),
        (400, error("Please reduce the length of the messages or completion."), "context_overflow"),
        (400, openrouter(error("prompt is too long: 210417 tokens > 200000 maximum")), "context_overflow"),
        (400, "Sorry, that exceeds the context length of this proxy.", "provider"),
        (400, error("Invalid option context_length"), "bad_request"),
        (500, error("Context size has been exceeded."), "provider"),  # llama.cpp, when its slots share one cache.
        (413, {"message": "Request Too Long"}, "provider"),
        (413, {"message": "Request exceeds the maximum size"}, "provider"),
        (413, error("Request exceeds the maximum size", type="request_too_large"), "context_overflow"),
        (400, {"error": "Blocked by your organisation's content filter"}, "bad_request"),
        (403, error("Blocked by the corporate DLP proxy", code="policy_violation"), "auth"),
        (400, error("x", code="content_filter", innererror={"code": "ResponsibleAIPolicyViolation"}), "filtered"),
        (400, error("The response was filtered.", code="content_filter", param="prompt"), "filtered"),
        (400, error("Output blocked by content filtering policy"), "refusal"),
        (400, {"error": "Context size has been exceeded."}, "context_overflow"),
        (400, {"error": "Cannot truncate prompt with n_keep (13575) >= n_ctx (4096)"}, "context_overflow"),
        (403, {"Message": "Bearer Token has expired"}, "auth"),
        (500, {"error": "error parsing tool call: raw='rate limit', err=invalid character"}, "invalid_output"),
        (500, error('unexpected tokens remaining in message header: Some("to=functions.bash")'), "invalid_output"),
        (400, error("The name get.billing_codes does not match the pattern."), "bad_request"),
        (400, error("Invalid prompt: it was flagged under our usage policy.", code="invalid_prompt"), "filtered"),
        (400, error("litellm.ContentPolicyViolationError: x", code="400"), "filtered"),
        (400, error("Content Exists Risk"), "filtered"),
        (403, error('m requires moderation on OpenAI. Your input was flagged for "x".', code=403), "filtered"),
        (400, error("Invalid Responses API request", code="invalid_prompt"), "bad_request"),
        (403, error("This request was flagged by your network's content filter."), "auth"),
        (402, error("Add credits.", code=402, metadata={"reason": "in_flight_budget_exhausted"}), "rate_limit"),
        (402, error("Insufficient credits", code=402), "credit"),
        (400, error("Budget has been exceeded! Current cost: 2, Max budget: 1", type="budget_exceeded"), "credit"),
        (498, error("Flex tier capacity exceeded"), "provider"),
    ],
)
def test_only_a_providers_own_error_message_can_end_in_a_verdict(status, body, meaning):
    outcome = classify(resolve("gpt-5"), status, body if isinstance(body, str) else json.dumps(body), {}).outcome
    name = {hab.Reply: "finish", hab.Stop: "reason", hab.Fault: "kind"}[type(outcome)]
    assert getattr(outcome, name) == meaning


@pytest.mark.parametrize(
    ("limit", "prompt", "meaning"),
    [(32000, 900, "bad_setting"), (16384, 17000, "bad_setting"), (4000, 30000, "stop"), (16384, 40000, "stop")],
)
def test_an_oversized_max_tokens_is_not_a_context_overflow(limit, prompt, meaning):
    said = f"This model's maximum context length is 32768 tokens and your request has {prompt} input tokens"
    outcome = classify(resolve("gpt-5"), 400, json.dumps(error(said)), {}, {"max_tokens": limit}).outcome
    assert getattr(outcome, "kind", "stop") == meaning


@pytest.mark.parametrize(
    ("turn", "said", "meaning"),
    [
        (hab.ToolCall("a", "functions.bash"), "Function name was functions.bash but must be a-z.", "invalid_output"),
        (hab.ToolCall("a", "bash", malformed="{"), "Unterminated string", "invalid_output"),
        (hab.ToolCall("a", "bash"), "Invalid 'input[2].arguments': string too long.", "invalid_output"),
        (None, "Assistant message must have either content or tool_calls.", "invalid_output"),
        (hab.ToolCall("a", "bash"), "Function call is missing a thought_signature.", "bad_request"),
        (hab.ToolCall("a", "bash"), "Invalid 'tools[0].function.name': it does not match.", "bad_request"),
        (hab.ToolCall("a", "bash"), "Blocked by your organisation's proxy.", "bad_request"),
    ],
)
def test_a_400_is_the_agents_failure_only_if_the_models_output_caused_it(turn, said, meaning):
    failure = classify(resolve("gpt-5"), 400, json.dumps(error(said)), {})
    outcome = blame_model_output(failure, [*ASK, hab.Reply(tool_calls=(turn,) if turn else ())], [BASH]).outcome
    assert (outcome.reason if isinstance(outcome, hab.Stop) else outcome.kind) == meaning
    assert blame_model_output(failure, ASK, [BASH]) == failure


@pytest.mark.parametrize(
    ("message", "reasoning", "text"),
    [
        ({"content": "Let me think.</think>The answer."}, "Let me think.", "The answer."),
        ({"content": "Use <think> and </think>."}, "", "Use <think> and </think>."),
        ({"content": "It ends at </think>.", "reasoning_content": "Hm."}, "Hm.", "It ends at </think>."),
    ],
)
def test_reasoning_with_no_opening_tag_is_separated_from_the_text(message, reasoning, text):
    reply = chat.read_turn(message)
    assert (reply.reasoning, reply.text) == (reasoning, text)


@pytest.mark.parametrize(("depth", "is_malformed"), [(20, False), (1000, True)])
@asynchronous
async def test_arguments_that_are_nested_too_deep_are_malformed(server, api, tmp_path, depth, is_malformed):
    server.script = [[Say(reasoning="Hm."), Call("bash", '{"command": ' + "[" * depth + "]" * depth + "}")]]
    recorder = hab.Recorder(tmp_path / "journal.jsonl")
    async with model_for(api, None, recorder) as model:
        (call,) = (reply := await model.complete(ASK, [BASH])).tool_calls
        await model.complete([*ASK, reply, hab.ToolResult(call.id, "-")], [BASH])
    assert (call.malformed is not None, len(recorder.trajectory().turns)) == (is_malformed, 2)


def test_an_error_shows_the_providers_own_message_as_plain_text():
    failure = classify(resolve("gpt-5"), 400, json.dumps(openrouter(error("Bad \x1b[2Jturn"))), {})
    assert "Provider returned error: Bad [2Jturn" in failure.outcome.message


@asynchronous
async def test_a_scripted_413_is_still_an_overflow(server, api):
    server.script = [Fail(413)]
    async with model_for(api) as model:
        with pytest.raises(hab.Stop, match="context_overflow"):
            await model.complete(ASK)


@pytest.mark.parametrize("step", [Raw([chunk(content="x" * 1000)] * 1100), Raw({"padding": "x" * (1 << 20)})])
@asynchronous
async def test_a_reply_past_the_limit_is_refused_once(server, monkeypatch, step):
    monkeypatch.setattr(upstream, "MAX_REPLY_BYTES", 1 << 20)
    server.script = [step]
    async with model_for("chat") as model:
        with pytest.raises(hab.Fault, match="limit of 1 MiB"):
            await model.complete(ASK)
    assert len(server.requests) == 1


@asynchronous
async def test_a_reply_that_cannot_be_forwarded_gives_no_verdict(server):
    server.script = [response({"type": "message", "content": [{"text": "This part has no type."}]})]
    async with model_for("responses", log := Log()) as model:
        await through_gateway(model)
    assert log.outcomes[-1].kind == "provider"


@pytest.mark.parametrize("scheme", ["socks5", "socks"])
@asynchronous
async def test_an_invalid_proxy_is_ignored_for_a_no_proxy_address(server, api, monkeypatch, scheme):
    monkeypatch.setenv("ALL_PROXY", f"{scheme}://127.0.0.1:{server.url.rpartition(':')[2]}")
    for name in ("NO_PROXY", "no_proxy"):
        monkeypatch.setenv(name, "127.0.0.1")
    async with model_for(api) as model:
        assert (await model.complete(ASK)).text == "Done."


@asynchronous
async def test_a_proxy_that_cannot_be_used_is_named(server, monkeypatch):
    monkeypatch.setenv("all_proxy", f"gopher://me:password@127.0.0.1:{server.url.rpartition(':')[2]}")
    for name in ("NO_PROXY", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
    with pytest.raises(hab.Fault, match=r"ALL_PROXY.*add 127\.0\.0\.1 to NO_PROXY") as caught:
        async with model_for("chat"):
            pass
    assert "password" not in caught.value.message


@pytest.mark.slow
def test_pi_and_the_bash_loop_work_with_each_server_quirk(tmp_path):
    once = {name: BROKEN["chat"][name] for name in ("empty", "aborted", "promised")}
    met = set()

    def script(request):
        quirk = request.body["model"]
        if request.turn:
            return Say("Done.")
        if quirk in once and (key := (quirk, request.system[:40])) not in met:
            met.add(key)
            return once[quirk]
        return chat_stream(*REPAIRED.get(quirk, REPAIRED["no-index-or-id"]))

    models = [f"--model=openai/{quirk}" for quirk in (*once, "content-as-a-list")]
    with ScriptedModel(script) as server:
        arguments = ["--harness=pi", "--harness=bash-loop", "--source=sample", "--limit=1", "--retries=0"]
        commands.hab("run", *arguments, *models, "--out", tmp_path / "run", env=server.env)
    run = hab.Run(tmp_path / "run")
    assert (len(list(run.attempts())), len(met), server.rejected) == (8, 6, [])
    for attempt in run.attempts():
        first, _ = (trajectory := run.trajectory(attempt)).turns
        assert (attempt.stop_reason, len(trajectory.conversations())) == ("completed", 1)
        assert (first.reply.text, first.reply.reasoning, len(first.results)) == ("Looking.", "Hm.", 2)
