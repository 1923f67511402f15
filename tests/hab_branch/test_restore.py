"""Branching attempts whose commands are never the same twice."""

import json
import re
import tempfile
import threading
from typing import ClassVar

import pytest

import hab
from hab.record.checkpoints import Checkpoints
from hab.testing import Fail, Say
from hab_engine.checkpoints.checkpointer import Checkpointer
from support import commands
from support.noisy import COMMANDS, NoisyAgent
from support.slipping import bash, branch, replay

pytestmark = pytest.mark.slow

TASK = {"source": "sample", "limit": 1}
PASSING = ("reproduced", "unconfirmed", "disputed")


@pytest.fixture(autouse=True)
def _valid_requests(server):
    server.requests.clear()
    server.rejected.clear()
    yield
    assert server.rejected == []


def only(run):
    (attempt,) = run.attempts()
    return attempt


def attempt_of(server, script, folder, harness="bash-loop", model="anthropic/m", **options):
    server.script = script
    run = hab.run(harness=harness, model=model, **TASK, **options, out=folder / "run")
    server.requests.clear()
    return run, only(run)


@pytest.mark.parametrize(
    ("harness", "model", "api", "noise"),
    [
        ("bash-loop", "anthropic/m", "messages", COMMANDS),
        ("pi", "anthropic/m", "messages", COMMANDS[10:17]),
        ("pi", "local/m", "chat", COMMANDS[11:15]),
        ("pi", "openai/m", "responses", COMMANDS[11:15]),
    ],
)
def test_a_moved_run_branches_with_its_history_and_files(server, tmp_path, monkeypatch, harness, model, api, noise):
    agent = NoisyAgent(0, len(noise) + 4, len(noise) + 2, noise)
    attempt_of(server, agent, tmp_path, harness, model, options={"api": api})
    parent, step = only(run := hab.Run((tmp_path / "run").rename(tmp_path / "moved"))), agent.audit_step
    with tempfile.TemporaryDirectory(dir="/dev/shm") as cache:  # Another file system lists files in another order.
        if harness == "bash-loop":
            monkeypatch.setenv("HAB_HOME", cache)
        agent.is_branch = True
        child = only(new := branch(run, parent, step, tmp_path / "branch"))
        assert agent.faults_of_branch() == [] and "not_restored" not in child.metadata
        (conversation,) = new.trajectory(child).conversations()
        shown = [event.text for event in conversation.shown(step + 1) if isinstance(event, hab.ToolResult)]
        assert shown == list(server.requests[-1].results), "the record holds what was sent"
        assert new.trajectory(child).turns[: step - 1] == run.trajectory(parent).turns[: step - 1]
        if api != "messages":
            return

        agent.shown[True].clear()
        branch(new, child, step, tmp_path / "grandchild")
        assert agent.faults_of_branch() == []
        monkeypatch.setattr("hab_branch.replaying._MAX_REPLAYS", 2)
        result = replay(new, tmp_path / "replay")[child.attempt_id]
        steps = {each.step for each in result.differences}
        assert result.result in PASSING[1:] and 1 in steps and step not in steps


class Trainer(hab.Harness):
    """Uses every operation of its sandbox. The folder /logs/agent is in no checkpoint, so it shows what really ran."""

    name = "trainer"
    prompt = "Train."
    seen: ClassVar[list] = []

    async def run(self, instruction, sandbox, model, recorder):
        lines = []
        await sandbox.put("/tmp/train.sh", b"sleep 0.5; head -c 99000 /dev/urandom > /tmp/model; echo $RANDOM")
        trained = await sandbox.run("mkdir -p /logs/agent; touch /logs/agent/ran; bash /tmp/train.sh; exit 3")
        await sandbox.stream("shuf -i 1-9999 -n 3; sleep 99 >/dev/null 2>&1 &", lines.append)
        log = await sandbox.run("shuf -i 1-99999; echo $RANDOM > /tmp/small")
        files = [await sandbox.get(path) for path in ("/tmp/model", "/tmp/small", "/tmp/none")]
        await sandbox.run("rm /tmp/small")
        with pytest.raises(OSError) as refused:
            await sandbox.put("/usr/bin/x", b"")
        await model.complete([hab.Message("system", self.prompt), hab.Message("user", trained.text)])
        now = await sandbox.get("/tmp/model"), await sandbox.get("/logs/agent/ran") is not None
        self.seen.append((trained, lines, log, files, refused.value.errno, *now))


def test_a_harness_on_the_host_gets_its_results_and_is_charged_their_time(server, tmp_path, monkeypatch):
    run, parent = attempt_of(server, [], tmp_path, Trainer)
    assert run.file(parent.journal).stat().st_size < 10_000, "a long output is compressed, outside the journal"
    monkeypatch.setattr(Trainer, "prompt", "Train twice.")
    child = only(branch(run, parent, 1, tmp_path / "new", harness=Trainer))
    (*first, has_run), (*second, has_run_again) = Trainer.seen
    assert (second, has_run, has_run_again) == (first, True, False)
    assert child.metadata["agent_time_sec"] >= 0.4
    assert [request.system for request in server.requests] == ["Train."]
    prompts, processes = child.metadata["not_restored"]
    assert "prompts are not the recorded ones" in prompts and "sleep 99" in processes


def test_past_the_limit_of_checkpoints_commands_run_again_and_the_terminal_says_so(server, tmp_path):
    script = [bash("echo $RANDOM$RANDOM > /tmp/n"), bash("truncate -s 200M /tmp/big; echo $RANDOM$RANDOM > /tmp/m")]
    run, parent = attempt_of(server, [*script, bash("cat /tmp/n /tmp/m; wc -c /tmp/big")], tmp_path)
    shown = commands.in_process("branch", run.path, parent.attempt_id, "--step", 3, "--out", tmp_path / "new")
    assert server.requests[-1].results[-1] == run.trajectory(parent).turns[2].results[0].text
    notes = only(hab.Run(tmp_path / "new")).metadata["not_restored"]
    assert any("/tmp/big" in note and "run again" in note for note in notes) and all(note in shown for note in notes)


@pytest.mark.parametrize("harness", ["bash-loop", "pi"])
def test_with_no_checkpoints_commands_run_again_and_find_their_temporary_files(server, tmp_path, harness):
    def script(request):
        name = request.results and request.results[0].strip()
        return [bash("mktemp -d"), bash(f"echo 7 > {name}/n"), bash(f"cat {name}/n"), Say("Done.")][request.turn]

    start = Checkpointer.start
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Checkpointer, "start", lambda self, _: start(self, "this sandbox has none"))
        run, parent = attempt_of(server, script, tmp_path, harness)
    child = only(new := branch(run, parent, 3, tmp_path / "new"))
    assert [each.strip() for each in server.requests[-1].results[::2]] == [
        run.trajectory(parent).turns[0].results[0].text.strip(),
        "7",
    ]
    (note,) = child.metadata["not_restored"]
    assert "this sandbox has none" in note and "differed at step 1." in note
    if harness == "bash-loop":
        assert replay(new, tmp_path / "again")[child.attempt_id].result in PASSING


def test_pi_summarises_the_recorded_history_and_is_branched_after_a_summary(server, tmp_path):
    def script(request):
        if not request.tools:
            return Say("Brief.")
        if "Brief." in request.prompt:
            return Say("Done.") if request.results[-1].startswith("last") else bash("echo last")
        # Long enough for Pi to compact, and of another length each time.
        return bash("shuf -i 1-99999 -n $((7000 + RANDOM % 900)) | xargs") if request.turn < 3 else overflow

    overflow, server.script = Fail("context_overflow"), script
    run = hab.run(harness="pi", model="anthropic/m", **TASK, out=tmp_path / "run")
    parent, before = only(run), [(each.prompt, each.results) for each in server.requests]
    n_steps, summary = parent.metadata["num_steps"], next(each.prompt for each in server.requests if not each.tools)
    assert re.search(r"\d+ \d+ \d+", summary)

    server.requests.clear()
    assert only(branch(run, parent, n_steps - 1, tmp_path / "after")).status == "scored"
    assert [(each.prompt, each.results) for each in server.requests] == before[-2:]

    server.requests.clear()
    server.script = lambda request: overflow if request.tools and "Brief." not in request.prompt else Say("Brief.")
    branch(run, parent, 3, tmp_path / "before")
    quoted = re.findall(r"(?:\d+ ){200}", " ".join(each.prompt for each in server.requests if not each.tools))
    assert quoted and all(each in before[2][1][0] + before[2][1][1] for each in quoted)


TEAM = """
import json, os, random, sys, tempfile, urllib.request
from concurrent.futures import ThreadPoolExecutor

url, token, model = sys.argv[1:]
own = tempfile.mkdtemp()

def ask(*texts):
    messages = [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(texts)]
    body = json.dumps({"model": model, "messages": messages}).encode()
    request = urllib.request.Request(url + "/chat/completions", body, {"authorization": "Bearer " + token})
    return json.load(urllib.request.urlopen(request))["choices"][0]["message"]["content"]

def work(name):
    open(f"{own}/{name}", "w").close()
    question = f"About {name} {random.random()}"
    return ask(question, ask(question), f"Saw {random.random()}")

with ThreadPoolExecutor(3) as pool:
    names = random.sample("abc", 3)
    found = dict(zip(names, pool.map(work, names)))
ask("Sum", ask("Sum"), json.dumps([found, os.path.isdir(own)], sort_keys=True))
"""


class Team(hab.Harness):
    """Inside the sandbox, three sub-agents start at once, in any order and with noise in every request."""

    name = "team"

    async def run(self, instruction, sandbox, model, recorder):
        gateway = await model.gateway(sandbox)
        await sandbox.put("/tmp/team.py", TEAM.encode())
        await sandbox.run(f"python3 /tmp/team.py {gateway.url} {gateway.token} {gateway.model}")


def test_sub_agents_get_their_own_replies_and_keep_their_own_folder(server, tmp_path):
    together = threading.Barrier(3)

    def script(request):
        if request.prompt == "Sum":
            return Say(f"Summed {len(server.requests)}")
        together.wait(20)
        return Say(f"{request.prompt.split()[1]}{request.turn}")

    run, parent = attempt_of(server, script, tmp_path, Team, "local/m")
    assert only(branch(run, parent, 7, tmp_path / "new", harness=Team)).status == "scored"
    assert [request.prompt for request in server.requests] == ["Sum", "Sum"]
    assert json.loads(server.requests[1].body["messages"][-1]["content"]) == [{n: f"{n}1" for n in "abc"}, True]
    result = replay(run, tmp_path / "again", harness=Team)[parent.attempt_id]
    assert result.result == "unconfirmed", result


def test_a_harness_that_reads_its_whole_task_and_saves_by_the_clock_reproduces(server, tmp_path, monkeypatch):
    unknown = {"evidence": [], "verdict": "not_enough_information"}

    def script(request):
        material = json.loads(request.prompt)
        if "trials" in material:
            return Say(json.dumps({name: 2 * (at < 3) for at, name in enumerate(material["trials"])}))
        return Say(json.dumps(dict.fromkeys(material["criteria"], unknown)))

    with monkeypatch.context() as patch:
        patch.setattr("hab_matching.criteria.matching._SAVE_EVERY_SEC", 0)
        run, parent = attempt_of(server, script, tmp_path, "criteria", options={"parallel_calls": 1})
    stored = [path for path, file in Checkpoints.read(run, parent).files(None).items() if file.size and file.pieces]
    assert stored == [run.task(parent.task_id).answer_path], "the task is not stored again"
    with tempfile.TemporaryDirectory(dir="/dev/shm") as cache:
        monkeypatch.setenv("HAB_HOME", cache)
        assert replay(run, tmp_path / "again")[parent.attempt_id].result == "reproduced"
        child = only(branch(run, parent, parent.metadata["num_steps"], tmp_path / "new"))
    assert (child.answer_sha256, child.metadata.get("not_restored")) == (parent.answer_sha256, None)
    assert len(server.requests) == 1
