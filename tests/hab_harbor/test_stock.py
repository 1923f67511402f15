"""Harbor's real agents against the scripted model. HAB_TEST_ALL_AGENTS=1 adds the two that take longest to install."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import hab
import hab_models
from hab.testing import Call, Say, ScriptedModel
from hab_harbor.stock.outcomes import AgentLog
from support import commands

LOGINS = {"CLAUDE_CODE_OAUTH_TOKEN": "the-users-own-login", "CLAUDE_FORCE_OAUTH": "1", "CODEX_FORCE_AUTH_JSON": "1"}
WORK = (
    "ls /workspace/data/trials | head -3 > /workspace/submission/eligible_trials.txt; "
    "echo {} > /logs/agent/trajectory.json; env | grep -e KEY -e TOKEN -e ^PATH"
)

# An agent that runs on the host has no sandbox to block its telemetry.
WATCHER = """
import sys

def watch(event, arguments):
    if event == "socket.getaddrinfo" and arguments[0] not in ("127.0.0.1", b"127.0.0.1", "localhost", None):
        print(arguments[0], file=open(__file__ + ".hosts", "a"), flush=True)
        raise OSError("no network in tests")

sys.addaudithook(watch)
"""


def keys(typed, done):
    typing = [{"keystrokes": f"{typed}\n", "duration": 2}] if typed else []
    return Say(json.dumps({"analysis": "", "plan": "", "commands": typing, "task_complete": done}))


AGENTS = {
    "claude-code": ("anthropic/claude-sonnet-5-5", [Call("Bash", {"command": WORK}), Say("Done.")]),
    "terminus-2": ("openai/gpt-5-mini", [keys(WORK, False), keys("", True), keys("", True)]),
    "codex": ("openai/gpt-5-mini", [Call("exec_command", {"cmd": WORK}), Say("Done.")]),
    "mini-swe-agent": (
        "anthropic/claude-sonnet-5-5",
        [Call("bash", {"command": WORK}), Call("bash", {"command": "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"})],
    ),
}


def attempt(folder, agent, *arguments, env):
    options = ["--source=sample", "--limit=1", "--retries=0", "--out", folder / "run"]
    commands.hab("run", f"--harness=harbor:{agent}", *arguments, *options, env=env)
    run = hab.Run(folder / "run")
    (made,) = run.attempts()
    return made, run.trajectory(made)


@pytest.mark.slow
@pytest.mark.parametrize("agent", AGENTS)
def test_a_stock_agent_works_through_the_gateway_with_no_key_and_no_web_tool(agent, tmp_path):
    if agent in ("codex", "mini-swe-agent") and not os.environ.get("HAB_TEST_ALL_AGENTS"):
        pytest.skip("a large install; set HAB_TEST_ALL_AGENTS=1")
    if agent == "terminus-2" and not shutil.which("tmux"):
        pytest.skip("tmux is not installed")
    model, script = AGENTS[agent]
    watched = commands.install_plugin(tmp_path, "watcher", WATCHER)
    with ScriptedModel(script) as server:
        made, trajectory = attempt(tmp_path, agent, f"--model={model}", env=server.env | LOGINS | watched)
    assert [path.read_text() for path in tmp_path.glob("*.hosts")] == []
    assert (made.stop_reason, made.metrics["n_predicted"], server.rejected) == ("completed", 3, [])
    facts = [made.metadata[key] for key in ("harness", "isolation", "trajectory_source", "num_steps")]
    assert facts == [f"harbor:{agent}", "gateway", "traffic", len(script)]
    assert made.usage.input_tokens == sum(turn.reply.usage.input_tokens for turn in trajectory.turns) > 0
    sent = json.dumps(server.requests[-1].body)
    assert "PATH=/" in sent and server.key not in sent and LOGINS["CLAUDE_CODE_OAUTH_TOKEN"] not in sent
    assert not [tool for request in server.requests for tool in request.tools if "web" in tool.lower()]
    changed = [change.path for state in hab.Run(tmp_path / "run").timeline(made).steps for change in state.changes]
    assert changed[0] == "/workspace/submission/eligible_trials.txt"
    assert agent in ("codex", "mini-swe-agent") or len(changed) == 1, "the agent's own files are in its checkpoints"


@pytest.mark.slow
def test_an_agent_that_holds_a_key_reaches_only_its_model_and_is_recorded_from_its_atif(tmp_path):
    env = {"ACME_API_KEY": "acme-key-12345", "OTHER_API_KEY": "other-key-12345", "HAB_TEST_LOG": str(tmp_path / "log")}
    env["PYTHONPATH"] = str(Path(__file__).parents[1])
    flags = ["--model=acme/m", "--option=base_url=http://127.0.0.1:1", "--sandbox=support.stock:Switchable"]
    made, trajectory = attempt(tmp_path, "support.stock:KeyHolder", *flags, env=env)
    order = ["public", "install", "no-network", "allowlist 127.0.0.1", "run", "no-network"]
    assert (tmp_path / "log").read_text().splitlines() == order
    assert [turn.reply.text for turn in trajectory.turns] == ["My key is [redacted]."]
    assert (made.status, made.metadata["isolation"], made.usage.cost_usd) == ("scored", "allowlist", 0.25)
    assert made.metadata["agent_time_sec"] < 2  # Which is how long it took to install.
    stored = b"".join(path.read_bytes() for path in (tmp_path / "run").rglob("*") if path.is_file())
    assert b"acme-key-12345" not in stored


SPOKEN = {"source": "agent", "message": "Done.", "metrics": {"prompt_tokens": 7, "completion_tokens": 3}}


@pytest.fixture
def read_log(tmp_path):
    def read(*steps, **more):
        atif = {"agent": {"name": "a", "version": "1"}, "steps": steps, **more}
        (tmp_path / "trajectory.json").write_text(json.dumps(atif))
        return AgentLog.read(tmp_path)

    return read


@pytest.mark.parametrize(
    ("step", "has_failed"),
    [
        ({"message": "Half a sent", "extra": {"stop_reason": "error"}}, True),
        ({"message": "API Error: 500", "model_name": "<synthetic>"}, True),
        ({"message": "", "metrics": {"prompt_tokens": 0, "completion_tokens": 0}}, True),
        ({"message": "", "extra": {"stop_reason": "error", "raw_stop_reason": "refusal"}}, False),
        ({"message": "", "metrics": {"prompt_tokens": 7, "completion_tokens": 2}}, False),
    ],
)
def test_a_failed_call_in_an_agents_log_is_dropped_and_is_a_failure_only_if_last(read_log, step, has_failed):
    step = {"source": "agent", **step}
    ended, recovered = read_log(SPOKEN, step), read_log(step, SPOKEN)
    assert (bool(ended.failure), recovered.failure) == (has_failed, None)
    assert len(ended.trajectory.turns) == len(recovered.trajectory.turns) == 2 - has_failed


CALL = {"tool_call_id": "1", "function_name": "bash", "arguments": {}}
AS_TEXT = '<tool_call>\n{"name": "bash", "arguments": {"command": "ls"}}\n</tool_call>'


@pytest.mark.parametrize(
    ("step", "is_complete"),
    [
        ({"message": "Let me ch", "extra": {"stop_reason": "abort"}}, False),
        ({"message": "Submitting.", "extra": {"stop_reason": "toolUse"}}, False),
        ({"message": "", "reasoning_content": "Next I will op", "metrics": {"completion_tokens": 5}}, True),
        ({"message": "", "metrics": {"prompt_tokens": 7}}, False),
        ({"message": AS_TEXT}, False),
        ({"message": "No trial suits.", "extra": {"stop_reason": "end_turn"}}, True),
        ({"message": '{"trials": []}'}, True),
        ({"message": "", "reasoning_content": "Hm", "extra": {"stop_reason": "length"}}, True),
        ({"message": "", "tool_calls": [CALL], "extra": {"stop_reason": "tool_use"}}, True),
    ],
)
def test_an_incomplete_last_reply_is_recorded_but_is_a_failure(read_log, step, is_complete):
    read = read_log(SPOKEN, {"source": "agent", **step})

    assert (bool(read.failure), len(read.trajectory.turns)) == (not is_complete, 2)


@pytest.mark.parametrize(
    "name", ["scan.png", "absent.png", "../outside.png", "link.png", "key.png", "{logs}/../outside.png"]
)
def test_an_image_in_an_agents_log_is_stored_or_marked_as_lost(read_log, tmp_path, monkeypatch, name):
    monkeypatch.setenv("ACME_API_KEY", "acme-key-0123456789abcdef")
    (tmp_path / "scan.png").write_bytes(b"pixels")
    (tmp_path / "key.png").write_bytes(b"acme-key-0123456789abcdef")
    (tmp_path.parent / "outside.png").write_bytes(b"the host's")
    (tmp_path / "link.png").symlink_to(tmp_path.parent / "outside.png")
    image = {"type": "image", "source": {"media_type": "image/png", "path": name.format(logs=tmp_path)}}

    read = read_log(SPOKEN | {"observation": {"results": [{"content": [image]}]}})

    [result] = read.trajectory.turns[0].results
    kept = ("", (hab.Image("image/png", b"pixels"),), None)
    lost = ("[image]", (), "some images could not be kept")
    assert (result.text, result.images, read.incomplete) == (kept if name == "scan.png" else lost)


def test_a_log_that_continues_elsewhere_or_is_invalid_is_incomplete(read_log, tmp_path):
    delegating = SPOKEN | {"observation": {"results": [{"subagent_trajectory_ref": [{"session_id": "b"}]}]}}
    assert not read_log(SPOKEN).incomplete
    for each in (
        read_log(SPOKEN, continued_trajectory_ref="next.json"),
        read_log(delegating),
        read_log(3),
        AgentLog.read(tmp_path / "absent"),
    ):
        assert each.incomplete


def check(agent, sandbox="bubblewrap", model="anthropic/claude-sonnet-5-5", settings=None, **options):
    harness = hab.registry().harness(f"harbor:{agent}", options)
    harness.check(sandbox, hab_models.resolve(model, {**harness.model_options(model), **(settings or {})}))
    return harness


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ({"agent": "claude-cod"}, "Did you mean claude-code"),
        ({"agent": "oracle"}, "--harness oracle"),
        ({"agent": "no.such:Agent"}, "cannot load"),
        ({"agent": "opencode"}, "installs its tools.*--sandbox docker-egress"),
        ({"agent": "cursor-cli", "sandbox": "docker", "skip_install": "true"}, "without the gateway.*docker-egress"),
        ({"agent": "claude-code", "model": "openai/gpt-5-mini"}, "speaks messages"),
        ({"agent": "claude-code", "max_turn": "3"}, "Unknown option 'max_turn'"),
        ({"agent": "codex", "model": "openai/gpt-5-mini", "settings": {"temperature": 1}}, "temperature"),
        ({"agent": "cursor-cli", "sandbox": "daytona", "settings": {"extra_body": {"seed": 1}}}, "no extra_body"),
        ({"agent": "support.stock:KeyHolder", "sandbox": "daytona", "settings": {"temperature": 0}}, "no temperature"),
    ],
)
def test_an_unusable_agent_or_option_is_refused_before_the_run(arguments, complaint):
    with pytest.raises(hab.HabError, match=complaint):
        check(**arguments)


def test_an_agent_that_installs_itself_is_allowed_with_a_network_or_skip_install():
    assert check("opencode", "daytona").is_metered and check("opencode", skip_install="true").toolkits() == []
    assert not check("cursor-cli", "docker-egress").is_metered


def test_the_option_version_chooses_the_toolkit():
    pinned, chosen = check("claude-code"), check("claude-code", version="2.1.0")
    assert chosen.version == "2.1.0" and chosen.toolkits()[0].version != pinned.toolkits()[0].version


@pytest.mark.slow
def test_listing_harnesses_does_not_import_harbor():
    code = "import sys, hab; hab.registry().harness('harbor:codex'); print('harbor' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "False\n"
