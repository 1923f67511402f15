"""Real containers, through Harbor. Slow, so run only with HAB_TEST_ENGINE=podman or docker."""

import asyncio
import json
import os
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

import hab as api
from hab.testing import Call, Say, ScriptedModel
from hab_harbor.renderer import BASE_IMAGE
from hab_harbor.runner import HarborRunner
from support.commands import HAB, hab, ledger
from support.docker import ENGINE, PROXY_PASSWORD
from support.matching import build
from support.sandboxes import ANSWER, GOLD, ONLY_INSIDE, VERIFIER, attempt, foreign, job, render

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not ENGINE, reason="set HAB_TEST_ENGINE to podman or docker"),
    pytest.mark.timeout(1200),
    pytest.mark.usefixtures("engine_storage"),
]


def engine(*arguments):
    return subprocess.run([ENGINE, *arguments], capture_output=True, text=True, check=True).stdout


def left_by(run):
    names = engine("ps", "--all", "--format", "{{.Names}}") + engine("image", "ls", "--format", "{{.Repository}}")
    return [trial.name for trial in (run / "harbor").iterdir() if trial.name in names]


def test_pi_passes_in_a_container_after_a_killed_run_whose_container_is_removed(tmp_path):
    task = build(tmp_path / "tasks", "sample")[0]
    work = f"ls /sys/class/net; ls data; env; echo '{task.private('gold.txt').decode()}' >{task.answer_path}"
    asked, run = threading.Event(), tmp_path / "run"

    def script(request):
        if not asked.is_set():
            asked.set()
            first.kill()
        return Say("Done.") if request.turn else Call("bash", {"command": work})

    with ScriptedModel(script) as model:
        options = ["--source", "sample", "--task", task.id, "--sandbox", ENGINE, "--out", run]
        first = subprocess.Popen(
            [*HAB, "run", "--harness", "pi", "--model", "anthropic/m", *options], env=os.environ | model.env
        )
        first.wait()
        assert asked.is_set()
        assert left_by(run)
        hab("resume", run, env=model.env, timeout=1000)

    assert [(line["status"], line["passed"]) for line in ledger(run)] == [("cancelled", None), ("scored", True)]
    [shown] = model.requests[-1].results
    assert shown.startswith("lo\ntopic.txt\n")
    assert model.key not in shown
    assert PROXY_PASSWORD not in shown
    assert left_by(run) == []


AGENT = """import subprocess, sys, os, json, openai
messages = [{"role": "user", "content": sys.stdin.read()}]
tools = [{"type": "function", "function": {"name": "bash", "parameters": {"type": "object"}}}]
while True:
    reply = openai.OpenAI().chat.completions.create(model=os.environ["MODEL"], messages=messages, tools=tools)
    messages.append(message := reply.choices[0].message)
    for call in message.tool_calls or sys.exit():
        printed = subprocess.getoutput(json.loads(call.function.arguments)["command"])
        messages.append({"role": "tool", "tool_call_id": call.id, "content": printed})
"""


@pytest.mark.parametrize("agent", ["bash-loop", "pi", "folder"])
def test_each_kind_of_agent_passes_and_its_branch_finds_a_random_file(tmp_path, agent):
    task = build(tmp_path / "tasks", "sample")[0]
    (tmp_path / "agent.py").write_text(AGENT)
    (tmp_path / "requirements.txt").write_text("openai\n")
    (tmp_path / ".gitignore").write_text("tasks/\n")
    flags = ["--agent-dir", tmp_path, "--command", "python agent.py"] if agent == "folder" else ["--harness", agent]
    commands = [
        "echo $RANDOM$RANDOM | tee /tmp/number",
        f"cat /tmp/number; echo '{task.private('gold.txt').decode()}' >{task.answer_path}",
    ]
    run, branch = tmp_path / "tasks" / "run", tmp_path / "tasks" / "branch"

    def script(request):
        return Call("bash", {"command": commands[request.turn]}) if request.turn < len(commands) else Say("Done.")

    with ScriptedModel(script) as model:
        options = ["--model", "openai/m", "--source", "sample", "--task", task.id, "--sandbox", ENGINE]
        hab("run", *flags, *options, "--out", run, env=model.env, timeout=1000)
        first = model.requests[-1].results
        [line] = ledger(run)
        hab("branch", run, line["attempt_id"], "--step", 2, "--out", branch, env=model.env, timeout=1000)

    assert line["passed"]
    assert {each["passed"] for each in ledger(branch)} == {True}
    assert first[0] == first[1]
    assert model.requests[-1].results == first
    assert left_by(run) == []


def test_the_doctor_finds_the_seal_whole():
    assert "ok   seal" in hab("doctor", "--sandbox", ENGINE).stdout


def test_the_engine_keeps_no_copy_of_a_note_or_the_gold(tmp_path, engine_storage):
    word = os.urandom(8).hex().encode()
    task = render(tmp_path, inputs={"note.txt": word}, private={"gold.txt": word, "verify.py": VERIFIER})

    def copies():
        search = ["grep", "-rlFa", "--devices=skip", "--exclude-dir=usr", word, engine_storage]
        return subprocess.run(search, capture_output=True).stdout

    async def agent(sandbox):
        await sandbox.run(f"cp data/note.txt {ANSWER}")
        assert copies()

    assert attempt(task, agent, sandbox=ENGINE).verified.reward == 1
    assert not copies()


def test_a_container_that_is_killed_from_outside_is_a_fault(tmp_path):
    async def agent(sandbox):
        name = (await sandbox.run("cat /etc/hostname")).text.strip()
        threading.Timer(1, engine, ["kill", name]).start()
        with pytest.raises(api.Fault):
            await sandbox.run("sleep 60")
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        attempt(render(tmp_path), agent, sandbox=ENGINE)


def test_reading_every_open_file_or_filling_the_memory_does_not_break_the_sandbox(tmp_path):
    async def agent(sandbox):
        await sandbox.run("for file in /proc/[0-9]*/fd/*; do cat $file >/dev/null 2>&1 & done; sleep 1")
        assert (await sandbox.run("python3 -c \"b'x' * (4 << 30)\"", timeout_sec=120)).exit_code == 137
        await sandbox.put(ANSWER, GOLD)

    assert attempt(render(tmp_path, memory_mb=256), agent, sandbox=ENGINE).verified.reward == 1


def test_an_agent_that_kills_everything_is_scored(tmp_path):
    async def agent(sandbox):
        assert (await sandbox.run(f"{ONLY_INSIDE} kill -9 -1; sleep 60")).exit_code == 137
        await sandbox.put(ANSWER, GOLD)

    assert attempt(render(tmp_path), agent, sandbox=ENGINE).verified.reward == 1


def test_a_third_party_task_keeps_its_service_and_loses_the_agents_processes(tmp_path):
    task = foreign(
        tmp_path,
        f"""FROM {BASE_IMAGE}\nRUN echo 'sleep 7001 & exec "$@"' >/start\nENTRYPOINT ["bash", "/start"]\n""",
        config='[environment]\nnetwork_mode = "no-network"',
        test="cat /proc/*/cmdline >/tmp/all; grep -qa 7001 /tmp/all && ! grep -qa 7002 /tmp/all\n"
        "echo $((1 - $?)) >/logs/verifier/reward.txt",
    )

    assert attempt(task, lambda sandbox: sandbox.run("setsid sleep 7002 &"), sandbox=ENGINE).verified.reward == 1


def test_a_task_with_a_network_a_user_and_a_second_service_reaches_that_service_and_the_gateway(tmp_path):
    # By address, since Docker resolves services' names only with iptables.
    files = {"image": BASE_IMAGE, "command": "python3 -m http.server 8000", "stop_grace_period": "1s"}
    compose = {
        "services": {"files": files | {"networks": {"default": {"ipv4_address": "10.77.0.9"}}}},
        "networks": {"default": {"ipam": {"config": [{"subnet": "10.77.0.0/24"}]}}},
    }
    task = foreign(
        tmp_path,
        f"FROM {BASE_IMAGE}\nRUN useradd nurse\nWORKDIR /srv\n",
        config='[agent]\nuser = "nurse"\n[environment]\nnetwork_mode = "public"\nenv = {WARD = "7"}',
        files={"environment/docker-compose.yaml": json.dumps(compose)},
    )

    async def agent(sandbox):
        assert (await sandbox.run("echo $(whoami) $PWD $WARD")).text == "nurse /srv 7\n"
        assert not (await sandbox.run("until : </dev/tcp/10.77.0.9/8000; do sleep 1; done", timeout_sec=30)).exit_code
        with ThreadingHTTPServer(("127.0.0.1", 0), BaseHTTPRequestHandler) as server:
            threading.Thread(target=server.handle_request, daemon=True).start()
            address = f"http://127.0.0.1:{await sandbox.expose(server.server_port)}"
            answered = await sandbox.run(f"python3 -c 'import urllib.request as r; r.urlopen({json.dumps(address)})'")
        assert "HTTP Error 501" in answered.text

    assert attempt(task, agent, sandbox=ENGINE).verified.reward == 1


def test_a_failed_build_is_reported_by_its_cause(tmp_path):
    task = foreign(tmp_path, f"FROM {BASE_IMAGE}\nRUN no-such-program\n")

    failure = asyncio.run(HarborRunner().execute(job(task, None, sandbox=ENGINE))).failure

    assert "no-such-program" in failure.message
    assert "--project-name" not in failure.message
