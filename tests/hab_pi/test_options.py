import asyncio
import json
import os
from unittest import mock

import pytest

import hab
import hab_models
from hab_pi.addons import Addon
from hab_pi.catalogue import built_in_traits
from hab_pi.harness import Pi
from hab_pi.models_json import ModelsJson

GATEWAY = hab.Gateway("http://127.0.0.1:1", "token", "messages", "claude-x")
ACME = {"baseUrl": "http://127.0.0.1:1/v1", "api": "openai-completions", "models": [{"id": "m"}]}


@pytest.fixture(autouse=True)
def _own_environment():
    with mock.patch.dict(os.environ):
        yield


def options(**provider):
    return Pi(pi_models={"providers": {"acme": ACME | provider}}).model_options("acme/m")


@pytest.mark.parametrize("key", ["$ACME_SECRET", "${ACME_SECRET}", "ACME_SECRET"])
def test_a_key_may_name_its_variable_in_any_of_pis_ways(key):
    assert options(apiKey=key) == {"api": "chat", "base_url": ACME["baseUrl"], "api_key_var": "ACME_SECRET"}
    assert options(headers={"api-key": key})["headers"] == {"api-key": "${ACME_SECRET}"}


def test_a_literal_key_is_in_no_setting():
    given = options(apiKey="literal-key-123", authHeader=True)
    assert "literal-key-123" not in str(given) and hab.redact("literal-key-123") == "[redacted]"
    assert os.environ[given["api_key_var"]] == "literal-key-123"
    assert given["headers"] == {"Authorization": f"Bearer ${{{given['api_key_var']}}}"}


def test_a_models_own_fields_come_before_its_providers():
    given = options(
        models=[{"id": "m", "api": "anthropic-messages", "cost": {"input": 1, "output": 2, "cacheRead": 0}}]
    )
    assert (given["api"], given["price"]) == ("messages", {"input": 1, "output": 2, "cached": 0})


def test_a_cost_of_zero_means_an_unknown_price():
    assert "price" not in options(models=[{"id": "m", "cost": {"input": 0, "output": 0}}])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_file_and_inline_json_give_the_same_settings(tmp_path, encoding):
    text = json.dumps({"providers": {"acme": ACME}}, indent=1)
    (tmp_path / "models.json").write_text(text, encoding, newline="\r\n")
    for option in (text, str(tmp_path / "models.json")):
        assert Pi(pi_models=option).model_options("acme/m") == options()


@pytest.mark.parametrize(
    ("option", "complaint"),
    [
        ('{"apiKey": "sk-hidden', "not JSON"),
        ("[]", "form"),
        ({"acme": ACME}, "form"),
        ({"providers": {"acme": {"models": ["m"], "apiKey": "sk-hidden"}}}, "form"),
        ({"providers": {"acme": {"compat": 3}}}, "form"),
        ({"providers": {"acme": {"apiKey": "!cat sk-hidden"}}}, "command"),
        ({"providers": {"acme": {"api": "google-vertex"}}}, "gateway"),
        ("no-such-file.json", "Cannot read"),
    ],
)
def test_bad_pi_models_are_refused_without_being_quoted(option, complaint):
    with pytest.raises(hab.HabError, match=complaint) as refusal:
        Pi(pi_models=option).model_options("acme/m")
    assert "sk-hidden" not in str(refusal.value)


def test_pi_is_told_a_known_models_traits_but_no_fallback():
    compat = {"forceAdaptiveThinking": True, "allowedFallbackModels": [{"model": "other"}]}
    known = {"id": "claude-x", "baseUrl": "https://example.invalid", "contextWindow": 5, "compat": compat}
    catalogue = {"anthropic-messages": {"a": {"id": "claude-x-2", "contextWindow": 9}, "b": known}}
    sandbox, settings = mock.AsyncMock(), hab_models.resolve("anthropic/claude-x")
    sandbox.get.return_value = json.dumps(catalogue)
    config = ModelsJson.read(None).for_sandbox(settings, GATEWAY, asyncio.run(built_in_traits(settings, sandbox, "")))
    (model,) = config["providers"]["anthropic"]["models"]
    assert (model["contextWindow"], model["baseUrl"]) == (5, GATEWAY.url)
    assert model["compat"] == {"forceAdaptiveThinking": True}


def test_an_effort_that_pi_lacks_is_refused():
    with pytest.raises(hab.HabError, match="reasoning_effort"):
        Pi().check("bubblewrap", hab_models.resolve("anthropic/claude-x", {"reasoning_effort": "huge"}))


@pytest.mark.parametrize("option", ["@lmnr-ai/pi-extension", "npm:@lmnr-ai/pi-extension@0.1.2"])
def test_an_extension_may_be_an_npm_package(option):
    assert Addon.find(option).path == "/opt/hab/pi-extension/node_modules/@lmnr-ai/pi-extension"


@pytest.mark.parametrize("option", ["missing.ts", "./missing", "a/b", "--registry=x"])
def test_a_mistyped_path_is_never_taken_for_a_package(option):
    with pytest.raises(hab.HabError, match="no Pi extension"):
        Addon.find(option)


def test_an_edited_extension_is_installed_again(tmp_path):
    (tmp_path / "index.js").write_text("a")
    before = Addon.find(str(tmp_path)).toolkit.version
    (tmp_path / "index.js").write_text("bb")
    assert Addon.find(str(tmp_path)).toolkit.version != before


def keep(option, value, folder):
    folder.mkdir()
    return Pi.keep_file(option, str(value), folder)


def test_a_script_brings_what_it_imports_and_nothing_else(tmp_path):
    files = {
        "src/main.ts": 'import a from "./a.js"; import "../lib"; import "node:fs"; require(\'./gone\');',
        "src/a.ts": 'export * from "./main"; const b = await import("./b.json");',
        "src/b.json": "{}",
        "lib/index.ts": "",
        "src/unused.ts": "",
        "src/.env": "KEY=1",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    for name, source, count in [("script", "src/main.ts", 4), ("folder", "src", 5)]:
        copy = keep("pi_extension", tmp_path / source, kept := tmp_path / name)
        assert copy == kept / source
        assert {str(path.relative_to(kept)) for path in kept.rglob("*.*")} == set(list(files)[:count])
        assert Addon.find(str(copy)).toolkit.version == Addon.find(str(tmp_path / source)).toolkit.version


@pytest.mark.parametrize(("option", "value"), [("pi_extension", "name"), ("pi_models", "{}"), ("compaction", "name")])
def test_an_option_that_is_not_a_path_is_not_copied(tmp_path, monkeypatch, option, value):
    monkeypatch.chdir(tmp_path)
    (tmp_path / value).touch()
    assert keep(option, value, tmp_path / "kept") is None


def test_a_copied_models_file_holds_no_key_and_gives_the_same_settings(tmp_path):
    model = {"id": "m", "headers": {"x-api-key": "hidden-1"}, "contextWindow": 9}
    acme = ACME | {"apiKey": "hidden2", "models": [model], "oauth": {"refresh": "hidden-3"}}
    others = {"a": {"apiKey": "!echo hidden-4", "baseUrl": "https://a.invalid/v1?key=hidden-5"}}
    (original := tmp_path / "models.json").write_text(json.dumps({"providers": {"acme": acme, **others}}))
    expected = Pi(pi_models=str(original)).model_options("acme/m")
    copy = keep("pi_models", original, tmp_path / "kept")
    assert "hidden" not in copy.read_text()
    del os.environ["HAB_PI_ACME_KEY"]
    assert (Pi(pi_models=str(copy)).model_options("acme/m"), os.environ["HAB_PI_ACME_KEY"]) == (expected, "hidden2")

    original.write_text(json.dumps({"providers": {"acme": {"baseUrl": "http://elsewhere.invalid", "apiKey": "new"}}}))
    del os.environ["HAB_PI_ACME_KEY"]
    assert Pi(pi_models=str(copy)).model_options("acme/m") == expected and "HAB_PI_ACME_KEY" not in os.environ
