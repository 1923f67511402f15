"""One row in `HOSTS` is all that a new host needs."""

import openai
import pytest

import hab
import hab_models
from hab.testing import Call, Say
from hab_models.hosts import HOSTS, Host
from hab_models.settings import has_default_address, key_checks, providers_with_own_address
from support.models import ASK, asynchronous, chat_by_sdk


def nest_temperature(settings, request):
    body = dict(request)
    body["sampling"] = {"temperature": body.pop("temperature")}
    return body


@pytest.fixture
def acme(server, monkeypatch):
    """A host that follows none of the conventions."""
    host = Host(
        url=f"{server.url}/v1",
        url_variable="ACME_SERVER",
        key_variable="ACME_PAT",
        key_header="X-Acme-Auth",
        default_model="large",
        max_tokens_field="max_completion_tokens",
        unsupported_fields=("stream_options",),
        adapt_request=nest_temperature,
    )
    monkeypatch.setitem(HOSTS, "acme-ai", host)
    for name in server.env:
        monkeypatch.delenv(name)
    monkeypatch.setenv("ACME_PAT", server.key)
    return server


def assert_quirks_applied(server):
    assert server.requests
    for request in server.requests:
        assert (request.api, request.headers["x-acme-auth"]) == ("chat", server.key)
        assert (request.body["sampling"], request.body["max_completion_tokens"]) == ({"temperature": 0.5}, 99)
        assert not request.body.keys() & {"temperature", "max_tokens", "stream_options"}


def test_the_default_model_doctor_and_the_address_guard_know_the_host(acme, monkeypatch):
    assert hab_models.default_model() == "acme-ai/large"
    assert {check.name: check.ok for check in key_checks()}["acme-ai key"] is True
    assert has_default_address(hab_models.resolve("acme-ai/large"))
    monkeypatch.setenv("ACME_SERVER", "http://127.0.0.1:1/v1")
    assert providers_with_own_address() == ("acme-ai",)
    assert hab_models.resolve("acme-ai/large").base_url == "http://127.0.0.1:1/v1"


@asynchronous
async def test_quirks_apply_to_our_requests_and_to_an_agents_client(acme):
    settings = hab_models.resolve("acme-ai/large", {"temperature": 0.5, "max_tokens": 99})
    async with hab_models.Provider(settings) as provider, provider.model() as model:
        await model.complete(ASK)
        gateway = await model.gateway()
        async with openai.AsyncOpenAI(base_url=gateway.url, api_key=gateway.token) as client:
            await chat_by_sdk(client, [{"role": "user", "content": "Go."}], model=gateway.model)
    assert len(acme.requests) == 2
    assert_quirks_applied(acme)


@pytest.mark.slow
@pytest.mark.parametrize("harness", ["bash-loop", "pi"])
def test_a_run_reaches_the_host_and_stores_no_key(acme, harness, tmp_path):
    acme.script = [Call("bash", {"command": "env"}), Say(f"The key is {acme.key}.")]
    options = {"temperature": 0.5, "max_tokens": 99}
    run = hab.run(harness=harness, source="sample", limit=1, options=options, out=tmp_path / "run")
    assert [(attempt.status, attempt.model) for attempt in run.attempts()] == [("scored", "acme-ai/large")]
    assert_quirks_applied(acme)
    assert not [path for path in run.path.rglob("*") if path.is_file() and acme.key.encode() in path.read_bytes()]
