"""Whole runs of real Pi, Claude Code and the bash loop on the clouds' stand-ins, and on Gemini's."""

import asyncio
import json
import re
from unittest import mock

import pytest

import hab
import hab_models
from hab.testing import Call, Say, ScriptedModel
from hab_pi.catalogue import built_in_traits
from hab_pi.harness import Pi
from support import clouds
from support.slipping import branch, replay

ONE = {"source": "sample", "limit": 1, "retries": 0}
GEMINI, SKIP = "gemini/gemini-3.1-pro-preview", "skip_thought_signature_validator"


def stored(run):
    return b"".join(path.read_bytes() for path in run.path.rglob("*") if path.is_file())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("cloud", "harness", "name", "options", "thinking"),
    [
        ("bedrock", "pi", clouds.PROFILE_ARN, {"base_model": clouds.SONNET}, "adaptive"),
        ("vertex", "pi", "claude-haiku-4-5@20251001", {"extra_body": {"stream": False}}, "enabled"),
        ("foundry", "pi", "claude-sonnet-5-5-prod", {}, "adaptive"),
        ("azure", "pi", "gpt-5-mini", {}, None),
        ("bedrock", "harbor:claude-code", "eu.anthropic.claude-sonnet-5-5", {}, "adaptive"),
        ("bedrock", "bash-loop", "eu.anthropic.claude-sonnet-5-5", {}, None),
    ],
)
def test_an_attempt_outlives_its_token_and_never_shows_it(
    tmp_path, monkeypatch, cloud, harness, name, options, thinking
):
    def script(request):
        server.tokens.expire_all()
        server.usage = hab.Usage(30_000 * (request.turn + 1), 50)  # A count that never grew would be probed.
        if request.turn:
            return Say(f"I saw {' '.join(server.tokens.issued)}.")
        tool = "Bash" if "Bash" in request.tools else "bash"
        return [Say(reasoning="Hm."), Call(tool, {"command": "env; cat /proc/*/environ /tmp/hab-pi/*.json; true"})]

    with clouds.serving(cloud, monkeypatch, tmp_path) as server:
        server.script = script
        run = hab.run(harness=harness, model=f"{cloud}/{name}", options=options, out=tmp_path / "run", **ONE)
    (attempt,) = run.attempts()
    assert (attempt.stop_reason, attempt.model, len(server.tokens.issued)) == ("completed", f"{cloud}/{name}", 2)
    assert [request.body.get("thinking", {}).get("type") for request in server.requests] == [thinking] * 2
    assert attempt.usage.cost_usd > 0
    (seen,) = server.requests[1].results
    assert "HAB_ANSWER_PATH" in seen and "_TOKEN_FILE" not in seen and not re.search(r"AWS_\w+=[^\s\0]", seen)
    assert not [each for each in server.tokens.secrets() if each in seen or each.encode() in stored(run)]
    if (harness, thinking) == ("pi", "adaptive"):
        assert '"contextWindow":1000000' in seen.replace(" ", "")


@pytest.mark.slow
def test_a_login_that_ends_stops_the_run_with_no_verdict_and_resume_goes_on(tmp_path, monkeypatch):
    def script(request):
        server.tokens.expire_all()
        server.tokens.refusals = 99
        return Call("bash", {"command": "true"})

    with clouds.serving("vertex", monkeypatch, tmp_path) as server:
        server.script = script
        run = hab.run(harness="pi", model=server.model, options={"model_retries": 0}, out=tmp_path / "run", **ONE)
        (stopped,) = run.attempts()
        assert (stopped.error.kind, stopped.passed) == ("auth", None)
        assert "could not be renewed" in stopped.error.message
        server.script, server.tokens.refusals = [], 0
        assert list(hab.resume(tmp_path / "run").attempts())[-1].status == "scored"


def first_signatures(request):
    turns = (each["tool_calls"] for each in request.body["messages"] if each.get("tool_calls"))
    return [turn[0]["extra_content"]["google"]["thought_signature"] for turn in turns]


@pytest.mark.slow
@pytest.mark.parametrize("harness", ["pi", "bash-loop"])
def test_gemini_takes_over_a_branch(tmp_path, monkeypatch, harness):
    script = [[Say(reasoning="Hm."), Call("bash", {"command": "echo 1"})], Call("bash", {"command": "echo 2"})]
    with ScriptedModel(script) as claude, ScriptedModel(script, host="gemini") as gemini:
        for name, value in {**claude.env, "GEMINI_API_KEY": gemini.key, "GEMINI_BASE_URL": gemini.url}.items():
            monkeypatch.setenv(name, value)
        run = hab.run(harness=harness, model="anthropic/claude-sonnet-5-5", out=tmp_path / "run", **ONE)
        taken = branch(run, next(run.attempts()), 2, tmp_path / "taken", model=GEMINI)
        (attempt,) = taken.attempts()
        foreign, own = first_signatures(gemini.requests[-1])
        assert (attempt.stop_reason, foreign, own != SKIP) == ("completed", SKIP, True)
        assert len(taken.trajectory(attempt).conversations()) == 1
        notes = ["system prompt" in note for note in attempt.metadata.get("not_restored", ())]
        assert attempt.usage.cost_usd > 0 and notes == [True] * (harness == "pi")
        assert "Claude" not in gemini.requests[-1].system

        again = branch(taken, attempt, 3, tmp_path / "again")
        assert first_signatures(gemini.requests[-1]) == [SKIP, own] and next(again.attempts()).status == "scored"
        edited = {"tool_calls": [{"name": "bash", "arguments": {"command": "echo 3"}}]}
        branch(taken, attempt, 2, tmp_path / "edited", reply=edited)
        assert first_signatures(gemini.requests[-1]) == [SKIP, SKIP] and not gemini.rejected
    assert [each.result for each in replay(taken, tmp_path / "replayed").values()] == ["reproduced"]


def test_pi_is_not_run_on_a_claude_model_that_it_cannot_name():
    options = {"base_url": "http://127.0.0.1:1"}
    with pytest.raises(hab.HabError, match="base_model"):
        Pi().check("bubblewrap", hab_models.resolve("foundry/triage", options))
    Pi().check("bubblewrap", hab_models.resolve("foundry/triage", {**options, "base_model": "claude-opus-5"}))


@pytest.mark.parametrize(
    ("model", "lacking"),
    [
        ("bedrock/eu.anthropic.claude-opus-5-v1:0", ["supportsStrictTools", "supportsMidConvoEffort"]),
        ("vertex/claude-opus-5", ["supportsStrictTools"]),
        ("anthropic/claude-opus-5", []),
    ],
)
def test_pi_uses_no_feature_that_the_cloud_refuses(model, lacking):
    compat = dict.fromkeys(("forceAdaptiveThinking", "supportsStrictTools", "supportsMidConvoEffort"), True)
    listed = json.dumps({"anthropic-messages": {"a": {"id": "claude-opus-5", "compat": compat}}})
    sandbox = mock.Mock(get=mock.AsyncMock(side_effect={"/anthropic.json": listed}.get))
    settings = hab_models.resolve(model, {"base_url": "http://127.0.0.1:1/v1/projects/p/locations/l"})
    assert asyncio.run(built_in_traits(settings, sandbox, ""))["compat"] == compat | dict.fromkeys(lacking, False)


@pytest.mark.parametrize(
    ("model", "size"),
    [
        ("bedrock/us.anthropic.claude-sonnet-4-5-20250929-v1:0", 200_000),
        (GEMINI, 7),
        ("lab/gemini-3.1-pro-preview", None),
    ],
)
def test_the_context_size_of_a_model_outside_its_hosts_catalogue(model, size):
    google = json.dumps({"google-generative-ai": {"a": {"id": "gemini-3.1-pro-preview", "contextWindow": 7}}})
    sandbox = mock.Mock(get=mock.AsyncMock(side_effect={"/google.json": google}.get))
    settings = hab_models.resolve(model, {"base_url": "http://127.0.0.1:1"})
    assert asyncio.run(built_in_traits(settings, sandbox, "")).get("contextWindow") == size
