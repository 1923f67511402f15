"""Bedrock, Vertex, Foundry and Azure, through the makers' real credential SDKs, against loopback stand-ins."""

import asyncio
import contextlib
import json
import time

import anthropic
import httpx
import openai
import pytest
from google.auth.compute_engine import _metadata

import hab
import hab_models
from hab import Ending
from hab.testing import Call, Drop, Fail, Say
from hab.testing.scripted_steps import Raw
from hab_models import backoff
from support import clouds
from support.clouds import HAIKU, MODELS, SONNET
from support.models import ASK, BASH, Log, asynchronous, in_turn

every_cloud = pytest.mark.parametrize("cloud", MODELS, indirect=True)
every_login = pytest.mark.parametrize("cloud", ["bedrock", "vertex", "azure"], indirect=True)
bedrock = pytest.mark.parametrize("cloud", ["bedrock"], indirect=True)
GO = [{"role": "user", "content": "Go."}]


@pytest.fixture
def cloud(request, monkeypatch, tmp_path):
    monkeypatch.setattr(backoff, "_FIRST_SEC", 0.01)
    monkeypatch.setattr(backoff, "_MAX_SHARED_SEC", 0.0025)
    monkeypatch.setattr("botocore.credentials.ContainerMetadataFetcher.SLEEP_TIME", 0)
    with clouds.serving(request.param, monkeypatch, tmp_path) as server:
        yield server


@contextlib.asynccontextmanager
async def model_at(cloud, name=None, meter=None, **options):
    settings = hab_models.resolve(f"{cloud.cloud}/{name}" if name else cloud.model, options)
    async with hab_models.Provider(settings) as provider, provider.model(meter) as model:
        yield model


async def outcome(model):
    try:
        return await model.complete(ASK)
    except (hab.Fault, hab.Stop) as error:
        return error


@every_cloud
@pytest.mark.parametrize("streamed", [True, False])
@asynchronous
async def test_a_conversation_under_each_kind_of_id(cloud, streamed, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "sk-for-anthropic-alone")
    monkeypatch.setenv("OPENAI_API_KEY", "sk-for-openai-alone")
    for maker in ("ANTHROPIC", "OPENAI"):
        monkeypatch.setenv(f"{maker}_CUSTOM_HEADERS", "X-Proxy-Key: sk-for-the-makers-proxy")
    cloud.script = [[Say("Caf\u00e9.", reasoning="Hm."), Call("bash", {"command": "ls"})]]
    for name, real in MODELS[cloud.cloud].items():
        options = {"extra_body": {"stream": streamed}, "reasoning_effort": "low"}
        async with model_at(cloud, name, base_model=None if real in name else real, **options) as model:
            first = await model.complete(ASK, [BASH])
            last = await model.complete([*ASK, first, hab.ToolResult(first.tool_calls[0].id, "a.txt")], [BASH])
        assert (first.text, first.reasoning, last.text) == ("Caf\u00e9.", "Hm.", "Done.")
        assert first.usage.input_tokens == 1000 and first.usage.cost_usd > 0
        thinking = cloud.requests[-1].body.get("thinking", {}).get("type")
        assert thinking == {SONNET: "adaptive", HAIKU: "enabled"}.get(real)
    assert not cloud.rejected and len(cloud.tokens.issued) == len(MODELS[cloud.cloud])
    assert {bool(request.body["stream"]) for request in cloud.requests} == {streamed}
    assert "sk-for-" not in repr(cloud.received)


@pytest.mark.parametrize("cloud", ["bedrock", "vertex", "foundry"], indirect=True)
@asynchronous
async def test_an_agents_requests_leave_as_the_sdks_own_cloud_client_would_send_them(cloud):
    async def use(client, name):
        request = {"model": name, "messages": GO, "betas": ["context-1m-2025-08-07", "effort-2025-11-24"]}
        whole = await client.beta.messages.create(**request, max_tokens=50)
        async with client.beta.messages.stream(**request, max_tokens=50) as stream:
            assert await stream.get_final_text() == whole.content[0].text == "Done."
        sent = [(path.removesuffix("?beta=true"), json.loads(data)) for path, _, data in cloud.received[-2:]]
        betas = cloud.requests[-1].headers["anthropic-beta"]
        assert (await client.beta.messages.count_tokens(**request)).input_tokens == 1000
        return sent, betas, cloud.received[-1][0].removesuffix("?beta=true")

    grant = cloud.tokens.issued[token := cloud.tokens.issue("bedrock")]
    makers = {
        "bedrock": lambda: anthropic.AsyncAnthropicBedrock(
            aws_access_key=grant["key_id"], aws_secret_key=grant["secret"], aws_session_token=token, base_url=cloud.url
        ),
        "vertex": lambda: anthropic.AsyncAnthropicVertex(access_token=cloud.key, base_url=f"{cloud.url}/v1"),
        "foundry": lambda: anthropic.AsyncAnthropicFoundry(api_key=cloud.key, base_url=f"{cloud.url}/anthropic"),
    }
    for name in MODELS[cloud.cloud]:
        async with model_at(cloud, name) as model, makers[cloud.cloud]() as direct:
            gateway = await model.gateway()
            async with anthropic.AsyncAnthropic(base_url=gateway.url, api_key=gateway.token) as client:
                assert await use(client, gateway.model) == await use(direct, name)


@pytest.mark.parametrize(
    ("cloud", "version"), [("bedrock", "bedrock-2023-05-31"), ("vertex", "vertex-2023-10-16")], indirect=["cloud"]
)
@asynchronous
async def test_an_older_agent_that_knows_only_anthropics_name_for_the_model(cloud, version):
    headers = {"anthropic-version": "2023-06-01", "anthropic-beta": "prompt-caching-2024-07-31"}
    async with model_at(cloud, list(MODELS[cloud.cloud])[1]) as model:
        gateway = await model.gateway()
        async with anthropic.AsyncAnthropic(base_url=gateway.url, api_key=gateway.token) as client:
            await client.messages.create(model=HAIKU, messages=GO, max_tokens=9, extra_headers=headers)
            await client.messages.create(model=f"{HAIKU}-20251001", messages=GO, max_tokens=9)
            for other in (SONNET, f"{HAIKU}-20240101"):
                with pytest.raises(anthropic.BadRequestError, match="gateway refused"):
                    await client.messages.create(model=other, messages=GO, max_tokens=9)
    (_, _, data), _ = cloud.received
    assert json.loads(data)["anthropic_version"] == version


@pytest.mark.parametrize("cloud", ["azure"], indirect=True)
@asynchronous
async def test_openais_sdk_reaches_azure_with_entra_on_both_apis(cloud):
    async with model_at(cloud) as model:
        gateway = await model.gateway()
        async with openai.AsyncOpenAI(base_url=gateway.url, api_key=gateway.token) as client:
            assert (await client.responses.create(model=gateway.model, input="Go.")).output_text == "Done."
            chunks = await client.chat.completions.create(model=gateway.model, messages=GO, stream=True)
            assert "".join([chunk.choices[0].delta.content or "" async for chunk in chunks]) == "Done."


@pytest.mark.parametrize("cloud", ["vertex"], indirect=True)
@asynchronous
async def test_gemini_on_vertex(cloud):
    cloud.host = "gemini"
    foreign = hab.Reply(tool_calls=(hab.ToolCall("toolu_1", "bash", {"command": "ls"}),))
    async with model_at(cloud, "google/gemini-3.1-pro-preview") as model:
        reply = await model.complete([*ASK, foreign, hab.ToolResult("toolu_1", "a.txt")], [BASH])
    assert reply.text == "Done." and reply.usage.cost_usd > 0


@every_cloud
@asynchronous
async def test_a_key_is_used_in_place_of_the_clouds_credentials(cloud, monkeypatch):
    monkeypatch.setenv(hab_models.resolve(cloud.model).api_key_var, cloud.key)
    async with model_at(cloud) as model:
        assert (await model.complete(ASK)).text == "Done."
    assert not cloud.tokens.issued
    with pytest.raises(hab.HabError, match="needs OTHER_KEY, which is not set"):
        hab_models.require_key(hab_models.resolve(cloud.model, {"api_key_var": "OTHER_KEY"}))


@bedrock
@asynchronous
async def test_the_signature_covers_a_query_and_the_users_headers(cloud):
    options = {"base_url": f"{cloud.url}/?team=a%2Fb&cost=1", "headers": {"X-Amzn-Bedrock-Trace": "ENABLED"}}
    async with model_at(cloud, **options) as model:
        assert (await model.complete(ASK)).text == "Done."
    assert "x-amzn-bedrock-trace" in cloud.received[0][1]["authorization"]


@pytest.mark.slow
@every_login
@asynchronous
async def test_a_token_that_runs_out_is_renewed(cloud):
    cloud.tokens.lifetime, meter = 1, Log()
    async with model_at(cloud, meter=meter, model_retries=0) as model:
        await model.complete(ASK)
        first = set(cloud.tokens.issued)
        await asyncio.sleep(1.05)
        cloud.tokens.lifetime, refusals = 3600, len(cloud.rejected)
        await model.complete(ASK)
    assert all(cloud.tokens.issued[token]["expires"] < time.time() for token in first)
    assert (meter.tries, len(cloud.rejected)) == (["answered"] * 2, refusals)


@every_login
@asynchronous
async def test_calls_share_one_renewal_of_a_refused_token_and_the_event_loop_goes_on(cloud):
    async with model_at(cloud, meter=(meter := Log()), model_retries=0) as model:
        await model.complete(ASK)
        cloud.tokens.expire_all()
        cloud.tokens.gate.clear()
        calls = asyncio.gather(*(model.complete(ASK) for _ in range(6)))
        # Only this loop can let the token service answer.
        assert await asyncio.to_thread(cloud.tokens.has_caller.wait, 20)
        assert len(cloud.tokens.issued) == 1
        cloud.tokens.gate.set()
        await calls
    assert (meter.tries, len(cloud.tokens.issued)) == (["answered"] * 7, 2)


@every_login
@asynchronous
async def test_credentials_that_cannot_be_had_or_renewed_are_an_auth_fault(cloud):
    async with model_at(cloud, meter=(meter := Log()), model_retries=2) as model:
        cloud.tokens.refusals = 99
        never = await outcome(model)
        assert meter.tries == ["failed"]
        cloud.tokens.refusals = 0
        await model.complete(ASK)

        cloud.tokens.expire_all()
        cloud.tokens.refusals = 1
        assert (await outcome(model)).text == "Done."

        cloud.tokens.expire_all()
        cloud.tokens.refusals = 99
        lost = await outcome(model)
    assert (never.kind, lost.kind) == (Ending.AUTH, Ending.AUTH)
    assert "credentials, or a key in" in never.message and "could not be renewed" in lost.message


@pytest.mark.parametrize(
    ("cloud", "variable", "fix"),
    [
        ("bedrock", "AWS_CONTAINER_CREDENTIALS_FULL_URI", "aws sso login"),
        ("vertex", "GOOGLE_APPLICATION_CREDENTIALS", "gcloud auth"),
        ("foundry", "AZURE_FEDERATED_TOKEN_FILE", "az login"),
    ],
    indirect=["cloud"],
)
@asynchronous
async def test_with_no_credentials_nothing_is_sent(cloud, monkeypatch, variable, fix):
    assert _metadata._NO_GCE_CHECK, "conftest.py must switch off the metadata addresses, which a chain asks next"
    monkeypatch.delenv(variable)
    async with model_at(cloud) as model:
        fault = await outcome(model)
    assert (fault.kind, fix in fault.message, cloud.received) == (Ending.AUTH, True, [])


@bedrock
@asynchronous
async def test_a_credentials_file_that_another_program_rewrites_is_read_again(cloud, monkeypatch, tmp_path):
    def sign_in():
        grant = cloud.tokens.issued[token := cloud.tokens.issue("bedrock")]
        keys = {"access_key_id": grant["key_id"], "secret_access_key": grant["secret"], "session_token": token}
        (tmp_path / "aws").write_text("[default]\n" + "".join(f"aws_{k} = {v}\n" for k, v in keys.items()))

    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "aws"))
    async with model_at(cloud) as model:
        for _ in range(2):
            sign_in()
            assert (await outcome(model)).text == "Done."
            cloud.tokens.expire_all()
        fault = await outcome(model)
    assert fault.kind == Ending.AUTH and "is expired" in fault.message


@every_login
@asynchronous
async def test_an_error_that_echoes_the_request_reveals_nothing(cloud):
    cloud.script = lambda request: Fail(400, message=f"Blocked: {request.headers}")
    async with model_at(cloud) as model:
        fault = await outcome(model)
        gateway = await model.gateway()
        async with httpx.AsyncClient(headers={"x-api-key": gateway.token}, trust_env=False) as client:
            is_azure = cloud.cloud == "azure"
            path, body = (
                ("/responses", {"input": GO}) if is_azure else ("/v1/messages", {"messages": GO, "max_tokens": 9})
            )
            told = await client.post(gateway.url + path, json={"model": gateway.model, **body})
    signatures = [headers["authorization"][-40:] for _, headers, _ in cloud.received]
    assert "[redacted]" in told.text
    assert not [each for each in (*cloud.tokens.issued, *signatures) if each in told.text + fault.message]


def aws(status, kind, message):
    return status, {"message": message}, {"x-amzn-errortype": f"{kind}Exception:http://internal/"}


def google(status, word, message, **more):
    return status, [{"error": {"code": status, "message": message, "status": word, **more}}], {}


def azure(status, code, message):
    return status, {"error": {"code": code, "message": message}}, {}


ON_DEMAND = "Invocation of model ID anthropic.x with on-demand throughput isn\u2019t supported."
ERRORS = {
    "bedrock": [
        (aws(403, "AccessDenied", "You don't have access to the model with the specified model ID."), "auth"),
        (aws(403, "InvalidSignature", "Signature expired: 20270101T000000Z is now earlier than"), "auth"),
        (aws(400, "Validation", "The provided model identifier is invalid."), "unknown_model"),
        (aws(400, "Validation", ON_DEMAND), "unknown_model"),
        (aws(404, "ResourceNotFound", "This model version has reached the end of its life."), "unknown_model"),
        (aws(400, "Validation", "Input is too long for requested model."), "context_overflow"),
        (aws(400, "Validation", "The maximum tokens you requested exceeds the model limit of 64"), "bad_setting"),
        (aws(400, "Validation", "invalid beta flag"), "bad_request"),
        (aws(429, "Throttling", "Too many tokens, please wait before trying again."), "rate_limit"),
        (aws(400, "ServiceQuotaExceeded", "Your request exceeds the service quota for your account."), "rate_limit"),
        (aws(408, "ModelTimeout", "Model has timed out in processing the request."), "provider"),
        (aws(424, "ModelError", "The system encountered an unexpected error during processing."), "provider"),
        (aws(503, "ServiceUnavailable", "Bedrock is unable to process your request."), "provider"),
    ],
    "vertex": [
        (google(403, "PERMISSION_DENIED", "Permission 'aiplatform.endpoints.predict' denied on resource"), "auth"),
        (google(403, "PERMISSION_DENIED", "This API method requires billing to be enabled."), "credit"),
        (google(404, "NOT_FOUND", "Publisher Model `x` was not found."), "unknown_model"),
        (
            google(400, "FAILED_PRECONDITION", "Publisher Model `x` is not servable in region us-east1."),
            "unknown_model",
        ),
        (google(400, "FAILED_PRECONDITION", "Project `1` is not allowed to use Publisher Model `x`"), "unknown_model"),
        (google(429, "RESOURCE_EXHAUSTED", "Quota exceeded for aiplatform.googleapis.com/requests."), "rate_limit"),
        (google(413, "INVALID_ARGUMENT", "Prompt is too long"), "context_overflow"),
        (google(503, "UNAVAILABLE", "The service is currently unavailable."), "provider"),
    ],
    "foundry": [
        (azure(401, "PermissionDenied", "Principal does not have access to API/Operation."), "auth"),
        (azure(403, "403", "Public access is disabled. Please configure private endpoint."), "auth"),
        (azure(400, "Tenant", "Token tenant 1 does not match resource tenant."), "auth"),
        (azure(404, "DeploymentNotFound", "The API deployment for this resource does not exist."), "unknown_model"),
        (azure(429, "RateLimitReached", "Rate limit of 80000 per 60s exceeded."), "rate_limit"),
    ],
}


def ending(error):
    return error.kind if isinstance(error, hab.Fault) else error.reason


@pytest.mark.parametrize("cloud", ERRORS, indirect=True)
@asynchronous
async def test_each_error_has_its_ending(cloud):
    async with model_at(cloud, model_retries=0, max_tokens=999) as model:
        for error, expected in ERRORS[cloud.cloud]:
            cloud.errors = [error] * 2
            assert ending(await outcome(model)) == expected, error


def exception(kind, message):
    return Raw([{"type": "ping"}, {"type": "error", "error": {"type": kind, "message": message}}])


@bedrock
@asynchronous
async def test_bedrocks_stream_that_fails_is_never_a_reply(cloud):
    guarded = {"type": "message_stop", "amazon-bedrock-guardrailAction": "INTERVENED"}
    steps = [
        (exception("throttlingException", "Too many requests."), "rate_limit"),
        (exception("validationException", "Input is too long for requested model."), "context_overflow"),
        (exception("validationException", "Something else."), "bad_request"),
        (exception("modelStreamErrorException", "Retry your request."), "provider"),
        (exception("modelTimeoutException", "Too slow."), "provider"),
        (exception("serviceUnavailableException", "Later."), "provider"),
        (Fail(500, midstream=True), "provider"),
        (Drop(), "provider"),
        (Drop(quietly=True), "provider"),
        (Raw([guarded]), "filtered"),
        (Raw(guarded), "filtered"),
    ]
    async with model_at(cloud, model_retries=0) as model:
        for step, expected in steps:
            cloud.script = [step]
            assert ending(await outcome(model)) == expected, step
        cloud.script = []
        for at in (0, 3, 7, 11, 40, 300, -1):
            cloud.damage = lambda data, at=at: data[:at] + bytes([data[at] ^ 1]) + data[at:][1:]
            assert ending(await outcome(model)) == "provider", at
    cloud.damage, cloud.script = None, in_turn(steps[0][0], steps[3][0], Say("Whole."))
    async with model_at(cloud) as model:
        assert (await model.complete(ASK)).text == "Whole."
