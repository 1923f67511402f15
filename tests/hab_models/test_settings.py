import subprocess
import sys

import pytest

import hab
from hab_models import cost, default_model, require_key, resolve
from hab_models.settings import key_checks as hab_checks


@pytest.mark.parametrize(
    ("model", "options", "expected"),
    [
        ("anthropic/x", {}, ("anthropic/x", "messages", "https://api.anthropic.com", "ANTHROPIC_API_KEY")),
        ("claude-x", {}, ("anthropic/claude-x", "messages", "https://api.anthropic.com", "ANTHROPIC_API_KEY")),
        ("gpt-5", {}, ("openai/gpt-5", "responses", "https://api.openai.com/v1", "OPENAI_API_KEY")),
        ("openai/x", {"base_url": "http://h:1/v1/"}, ("openai/x", "chat", "http://h:1/v1", "OPENAI_API_KEY")),
        ("my-lab/a/b", {"base_url": "http://h"}, ("my-lab/a/b", "chat", "http://h", "MY_LAB_API_KEY")),
        (
            "azure/d",
            {"base_url": "https://r/"},
            ("azure/d", "responses", "https://r/openai/v1", "AZURE_OPENAI_API_KEY"),
        ),
        (
            "gpt-5",
            {"base_url": "https://r/v1", "api": "responses", "headers": '{"api-key": "${OTHER}"}'},
            ("openai/gpt-5", "responses", "https://r/v1", "OTHER"),
        ),
    ],
)
def test_defaults(model, options, expected):
    settings = resolve(model, options)
    assert (settings.id, settings.api, settings.base_url, settings.api_key_var) == expected


def test_options_from_a_command_line_get_their_types():
    settings = resolve("gpt-5", {"max_tokens": "9", "temperature": "0", "extra_body": '{"seed": [1]}'})
    assert (settings.max_tokens, settings.temperature, settings.extra_body) == (9, 0.0, {"seed": [1]})


@pytest.mark.parametrize(
    ("model", "options", "complaint"),
    [
        ("openai/", {}, "PROVIDER/NAME"),
        ("antropic/x", {}, "ANTROPIC_BASE_URL"),
        ("gpt-5", {"api": "response"}, "Did you mean responses"),
        ("gpt-5", {"max_token": 1}, "Did you mean max_tokens"),
        ("gpt-5", {"max_tokens": "many"}, "max_tokens"),
        ("gpt-5", {"model_retries": -1}, "negative"),
        ("gpt-5", {"stall_timeout_sec": "nan"}, "above 0"),
        ("gpt-5", {"price": '{"input": 1}'}, "input and output"),
        ("gpt-5", {"base_url": "localhost:8000"}, "HTTP address"),
        ("gpt-5", {"headers": {"a": "b\nc: d"}}, "one line"),
    ],
)
def test_bad_settings_are_refused(model, options, complaint):
    with pytest.raises(hab.HabError, match=complaint):
        resolve(model, options)


@pytest.mark.parametrize(
    "options",
    [
        {"headers": {"Authorization": "Bearer sk-literal"}},
        {"headers": '{"api-key": "sk-literal"'},
        {"base_url": "https://me:sk-literal@host/v1"},
        {"base_url": "https://host/v1?api_key=sk-literal"},
        {"api_key_var": "sk-literal"},
    ],
)
def test_a_key_in_the_options_is_refused_and_not_repeated(options):
    with pytest.raises(hab.HabError) as caught:
        resolve("gpt-5", options)
    assert "sk-literal" not in str(caught.value)


def test_keys_are_required_and_then_redacted(monkeypatch):
    settings = resolve("gpt-5", {"api_key_var": "MINE", "headers": {"x-team": "t ${THEIRS}"}})
    monkeypatch.setenv("MINE", " first-secret\n")
    with pytest.raises(hab.HabError, match="THEIRS"):
        require_key(settings)
    monkeypatch.setenv("THEIRS", "second-secret")
    require_key(settings)
    assert hab.redact("first-secret second-secret") == "[redacted] [redacted]"


def test_the_default_model_follows_the_keys_and_has_a_price(monkeypatch):
    with pytest.raises(hab.HabError, match="ANTHROPIC_API_KEY or OPENAI_API_KEY"):
        default_model()
    for provider in ("openai", "anthropic"):
        monkeypatch.setenv(f"{provider.upper()}_API_KEY", "k")
        assert resolve(default_model()).provider == provider
        assert cost(resolve(default_model()), hab.Usage(1, 1)) > 0
    monkeypatch.setenv("HAB_MODEL", "a/b")
    assert default_model() == "a/b"


def test_prices():
    usage = hab.Usage(100_000, 10_000, cached_tokens=60_000, cache_write_tokens=10_000)
    # Published: $3 in, $0.30 read from the cache, $3.75 written to it, $15 out.
    assert cost(resolve("claude-sonnet-4-5"), usage) == pytest.approx(0.09 + 0.018 + 0.0375 + 0.15)
    assert cost(resolve("openai/unheard-of"), usage) is None
    priced = resolve("openai/unheard-of", {"price": '{"input": 2, "output": 10, "cached": 1}'})
    assert cost(priced, usage) == pytest.approx(0.08 + 0.06 + 0.1)


def test_doctor_names_keys_without_showing_them(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-not-for-show")
    checks = list(hab_checks())
    assert {check.name: check.ok for check in checks} == {"anthropic key": None, "openai key": True}
    assert "sk-not" not in repr(checks)


@pytest.mark.slow
def test_only_what_is_needed_is_imported():
    code = """
import asyncio, os, sys, hab_models
def loaded(): print(*sorted({"anthropic", "openai", "aiohttp.web", "genai_prices"} & set(sys.modules)))
async def main():
    async with hab_models.Provider(hab_models.resolve("gpt-5")): loaded()
loaded(); os.environ["OPENAI_API_KEY"] = "k"; asyncio.run(main())
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "\ngenai_prices openai\n"
