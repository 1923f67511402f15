"""Requests that each host takes, with the scripted server as strict as that host."""

import contextlib
import json

import openai
import pytest

import hab
import hab_models
from hab.testing import Call, Fail, Say
from hab.testing.scripted_requests import sign
from hab.testing.scripted_steps import Raw
from support.models import ASK, BASH, Log, asynchronous, chat_by_sdk, chat_stream, whole_call

PICTURE = hab.Image("image/png", b"\x89PNG\r\n\x1a\npixels")
OTHER = hab.Image("image/jpeg", b"\xff\xd8\xffpixels")
PIECES = [{"text": "One "}, {"text": "two."}, {"signature": sign("One two.")}]
#: A model at each host, how its reply begins, and the reasoning in that.
HOSTS = {
    "deepseek": ("deepseek-v4-pro", [{"reasoning_content": ""}], ""),
    "openrouter": (
        "anthropic/claude-sonnet-5.5",
        [{"reasoning_details": [{"type": "reasoning.text", "index": 0, **piece}]} for piece in PIECES],
        "One two.",
    ),
    "groq": ("qwen3", [{"content": "<think>\nOne two.\n</think>\n"}], "One two."),
    "mistral": (
        "magistral-medium",
        [{"content": [{"type": "thinking", "thinking": [{"type": "text", "text": t}]}]} for t in ("One ", "two.")],
        "One two.",
    ),
}


@pytest.fixture
def at(server, monkeypatch):
    """Opens a model whose server plays the host that its name begins with."""

    @contextlib.asynccontextmanager
    async def open_model(name, meter=None, traffic=None, **options):
        server.host = host = name.partition("/")[0]
        monkeypatch.setenv(f"{host.upper()}_API_KEY", server.key)
        settings = hab_models.resolve(name, {"base_url": server.url, **options})
        async with hab_models.Provider(settings) as provider, provider.model(meter, traffic) as model:
            yield model

    return open_model


@pytest.mark.parametrize("host", HOSTS)
@asynchronous
async def test_later_turns_are_accepted_from_complete_and_from_an_agents_client(server, at, host):
    name, opening, reasoning = HOSTS[host]
    server.script = [chat_stream(*opening, {"content": "Looking."}, whole_call("ls", index=0, id="a"))]
    async with at(f"{host}/{name}", log := Log()) as model:
        reply = await model.complete(ASK, [BASH])
        await model.complete([*ASK, reply, hab.ToolResult("a", "ok", images=(PICTURE,))], [BASH])
        gateway = await model.gateway()
        async with openai.AsyncOpenAI(base_url=gateway.url, api_key=gateway.token) as client:
            messages = [{"role": "user", "content": "Go."}]
            said = (await chat_by_sdk(client, messages, model=name)).message.model_dump(exclude_none=True)
            messages += [{k: v for k, v in said.items() if v}, {"role": "tool", "tool_call_id": "a", "content": "ok"}]
            await chat_by_sdk(client, messages, model=name)
    assert [(each.text, each.reasoning) for each in log.outcomes] == [("Looking.", reasoning), ("Done.", "")] * 2
    assert server.requests[1].images == (PICTURE,)
    for request in server.requests[1::2]:
        assert reasoning in json.dumps(request.body["messages"])
        assert ("cache_control" in request.body) == (host == "openrouter")


@asynchronous
async def test_deepseek_is_recognised_under_another_name_by_its_empty_reasoning(server, at):
    server.script = [chat_stream({"reasoning_content": ""}, whole_call("ls")), Call("bash")]
    async with at("openai/house-model") as model:
        server.host, history = "deepseek", list(ASK)
        for _ in range(3):
            reply = await model.complete(history, [BASH])
            history += [reply, *(hab.ToolResult(call.id, "ok") for call in reply.tool_calls)]
        assert reply.text == "Done."
        gateway = await model.gateway()
        async with openai.AsyncOpenAI(base_url=gateway.url, api_key=gateway.token) as client:
            messages = [{"role": "user", "content": "Go."}]
            await chat_by_sdk(client, messages, model="house-model")
            await chat_by_sdk(
                client, [*messages, {"role": "assistant", "content": "Hm."}, *messages], model="house-model"
            )
    assert server.requests[-1].body["messages"][1]["reasoning_content"] == " "


@pytest.mark.parametrize(
    ("reported", "options", "dollars"),
    [
        ({"cost": 0.5}, {}, 0.5),
        ({"cost": 0.5, "is_byok": True, "cost_details": {"upstream_inference_cost": 2}}, {}, 2.5),
        ({"cost": 0.5}, {"price": {"input": 10_000, "output": 0}}, 1.0),
        ({"cost": -1}, {}, None),
    ],
)
@asynchronous
async def test_a_hosts_reported_cost_is_used(server, at, reported, options, dollars):
    choice = {"message": {"content": "Yes."}, "finish_reason": "stop"}
    server.script = [Raw({"choices": [choice], "usage": {"prompt_tokens": 100, "completion_tokens": 1, **reported}})]
    async with at("openrouter/lab/unheard-of", **options) as model:
        assert (await model.complete(ASK)).usage.cost_usd == dollars


@asynchronous
async def test_a_compaction_at_the_provider_is_billed_beside_the_turn(server, at):
    turn, summary = {"input_tokens": 200, "output_tokens": 8}, {"input_tokens": 50_000, "output_tokens": 100}
    usage = turn | {"iterations": [summary | {"type": "compaction"}, turn | {"type": "message"}]}
    server.script = [Raw({"content": [{"type": "text", "text": "Hi."}], "stop_reason": "end_turn", "usage": usage})]
    async with at("anthropic/claude-sonnet-5-5", meter := hab_models.Meter()) as model:
        assert (await model.complete(ASK)).usage.input_tokens == 200
    assert meter.usage.input_tokens == 50_200


@pytest.mark.parametrize("name", ["anthropic/claude-sonnet-5-5", "openai/gpt-5.5"])
@pytest.mark.parametrize("effort", ["none", "low", "medium", "high"])
@asynchronous
async def test_the_documented_efforts_are_valid_on_the_default_models(at, name, effort):
    api = "messages" if "claude" in name else "responses"
    async with at(name, api=api, reasoning_effort=effort, max_tokens=4000) as model:
        assert (await model.complete(ASK, [BASH])).text == "Done."


TOO_LARGE = "'max_tokens' is too large: 9000. This model's maximum context length is 8192 tokens."


@pytest.mark.parametrize(
    ("name", "options", "refusal", "named"),
    [
        ("anthropic/claude-sonnet-5-5", {"temperature": 0}, None, "temperature=0"),
        ("anthropic/claude-sonnet-5-5", {"reasoning_effort": "minimal"}, None, "reasoning_effort=minimal"),
        ("anthropic/claude-opus-5-5", {"reasoning_effort": "none"}, None, "reasoning_effort=none"),
        ("openai/gpt-5-mini", {"temperature": 0.5, "reasoning_effort": "low"}, None, "temperature=0.5"),
        ("openai/gpt-5.5", {"api": "responses", "reasoning_effort": "minimal"}, None, "reasoning_effort=minimal"),
        ("openai/m", {"max_tokens": 9000}, TOO_LARGE, "max_tokens=9000"),
        ("openai/m", {"extra_body": {"seed": 1}}, "Unrecognized request argument supplied: seed", "seed"),
        ("openai/m", {}, "stream_options: Extra inputs are not permitted", "stream_options. Add --option 'extra_body"),
    ],
)
@asynchronous
async def test_a_refused_setting_stops_the_run_at_once_by_name(server, at, name, options, refusal, named):
    server.script = [Fail(400, message=refusal)] if refusal else []
    async with at(name, log := Log(), **options) as model:
        with pytest.raises(hab.Fault, match=f"setting {named}") as caught:
            await model.complete(ASK)
    assert (caught.value.kind, caught.value.fatal, log.tries) == ("bad_setting", True, ["failed"])


@pytest.mark.parametrize(("options", "kind"), [({}, "bad_request"), ({"temperature": 0}, "bad_setting")])
@asynchronous
async def test_a_rejected_agent_parameter_does_not_stop_the_run(at, options, kind):
    async with at("openai/gpt-5-mini", log := Log(), **options) as model:
        gateway = await model.gateway()
        async with openai.AsyncOpenAI(base_url=gateway.url, api_key=gateway.token) as client:
            with pytest.raises(openai.BadRequestError, match="temperature"):
                await chat_by_sdk(client, [{"role": "user", "content": "Go."}], temperature=0)
    assert [fault.kind for fault in log.outcomes] == [kind]


@asynchronous
async def test_an_error_about_the_conversation_blames_no_setting(server, at):
    server.script = [Fail(400, message="messages.1.content.0: Invalid `signature` in `thinking` block")]
    async with at("anthropic/claude-sonnet-5-5", reasoning_effort="low") as model:
        with pytest.raises(hab.Fault) as caught:
            await model.complete(ASK)
    assert caught.value.kind == "bad_request"


@asynchronous
async def test_images_reach_the_model_and_the_journal_through_complete_and_the_gateway(server, at, api, tmp_path):
    server.script = [[Say("Looking."), Call("bash"), Call("bash"), Call("bash")]]
    history = [ASK[0], hab.Message("user", "What is this?", images=(OTHER,))]
    name = "anthropic/claude-sonnet-5-5" if api == "messages" else "openai/m"
    recorder = hab.Recorder(tmp_path / "journal.jsonl")
    async with at(name, None, recorder, api=api) as outer:
        # `complete` plays an agent's own client here, so that the gateway reads what it wrote.
        gateway = await outer.gateway()
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("TOKEN", gateway.token)
            async with at(name, api=api, base_url=gateway.url, api_key_var="TOKEN") as model:
                reply = await model.complete(history, [BASH])
                shown = zip(
                    reply.tool_calls, ["", "no picture", "two"], [(PICTURE,), (), (OTHER, PICTURE)], strict=True
                )
                results = [hab.ToolResult(call.id, text, images=images) for call, text, images in shown]
                await model.complete([*history, reply, *results], [BASH])
    assert server.requests[1].images == (OTHER, PICTURE, OTHER, PICTURE)
    (conversation,) = recorder.trajectory().conversations()
    assert [event for event in conversation.events if not isinstance(event, hab.Reply)] == [*history, *results]


@pytest.mark.parametrize(
    ("message", "complaint"),
    [
        (hab.Message("user", "", images=(hab.Image("image/tiff", b"II*\0"),)), "media type"),
        (hab.Message("user", "", images=(hab.Image("image/png", OTHER.data),)), "does not match"),
        (hab.Message("system", "Look.", images=(PICTURE,)), "only allowed"),
    ],
)
@asynchronous
async def test_an_image_that_providers_refuse_is_refused(at, api, message, complaint):
    async with at("anthropic/m" if api == "messages" else "openai/m", api=api) as model:
        with pytest.raises(hab.Fault, match=complaint):
            await model.complete([message, ASK[1]])
