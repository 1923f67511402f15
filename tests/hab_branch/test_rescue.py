"""Trying a fix on many fails, and giving any agent's model another prompt."""

import json
import re
import shlex
import shutil
from collections import Counter

import attrs
import pydantic
import pytest
from click.testing import CliRunner
from harbor.models.agent.context import AgentContext
from harbor.models.agent.rollout_detail import RolloutDetail

import hab
from hab.record import labels
from hab.shell import shell
from hab.testing import Say
from hab_analysis.results.rescues import rescue_of
from support import commands, folders
from support.laminar import Laminar
from support.manual import examples
from support.models import BASH
from support.slipping import bash

pytestmark = pytest.mark.slow

PRICE = {"price": {"input": 1000, "output": 0, "cached": 1000}}  # A dollar a call.
HINT = "Check every exclusion before you rule a trial out."


@pytest.fixture(scope="module")
def script(tasks):
    """It reads the note, and at step 2 submits the gold only if it has been given the hint."""
    by_note = {task.inputs()["topic.txt"].decode().strip(): task for task in tasks}

    def reply(request):
        if request.turn == 0:
            return [Say("I will read the note.", reasoning="The patient comes first."), bash("cat data/topic.txt")]
        task = by_note[request.results[0].strip()]
        gold = task.private("gold.txt").decode().split()[HINT not in json.dumps(request.body) :]
        return bash(f"printf '%s\\n' {' '.join(gold)} > {task.answer_path}") if request.turn == 1 else Say("Done.")

    return reply


@pytest.fixture(autouse=True)
def _own_server(server, script):
    server.script, server.host = script, None
    yield
    server.host = None
    assert server.rejected == []


@pytest.fixture(scope="module")
def run(server, script, tmp_path_factory):
    """Three fails, of which two have an error step."""
    server.script, out = script, tmp_path_factory.mktemp("fails") / "run"
    run = hab.run(harness="bash-loop", model="anthropic/m", options=PRICE, source="sample", out=out)
    for each in sorted(run.attempts(), key=lambda each: each.task_id)[:2]:
        found = {"status": "located", "detail": "", "decisive_step": 2}
        labels.store_location(run, labels.Location(attempt_id=each.attempt_id, task_id=each.task_id, **found))
    return run


def printed(*words):
    """Both streams, as a terminal shows them."""
    done = CliRunner().invoke(shell, [*map(str, words)], catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.output


def files(run):
    return {path: path.read_bytes() for path in run.path.rglob("*") if path.is_file()}


def test_the_manuals_command_stops_at_its_limit_without_favouring_a_side_and_resumes(run, server, tmp_path):
    (command,) = (
        line
        for block in examples("guides/error-steps.md", "Try a fix", "sh")
        for line in block.splitlines()
        if "--message" in line
    )
    _, *words = shlex.split(
        command.replace("runs/a-hint", str(new := tmp_path / "new")).replace("runs/a", str(run.path))
    )
    words[words.index("--max-cost") + 1] = 6
    before = files(run)
    server.requests.clear()
    commands.in_process(*words, "--dry-run")
    assert (server.requests, new.exists()) == ([], False)

    stopped = json.loads(commands.in_process(*words, "--attempts", 2, "--concurrency", 1, "--json", expect=1))
    assert Counter(each.lineage.kind for each in hab.Run(new).attempts() if each.passed is not None) == {
        "branch": 2,
        "rollout": 1,
    }
    assert (stopped["n_pairs"], stopped["fixed"]["n_passed"], stopped["cost_usd"]) == (1, 1, pytest.approx(6))

    said = printed("resume", new, "--max-cost", 20)
    sides = re.findall(r"^(pass|fail) +\S+, ([a-z ]+) \|", said, re.MULTILINE)
    assert set(sides) == {("pass", "with the fix"), ("fail", "unchanged")}
    assert "With the fix: 4 of 4 continuations passed (mean of tasks 100.0%); 2 of 2 fails rescued" in said
    assert "Unchanged: 0 of 4 continuations" in said and "1 fail with no error step. `hab locate`" in said
    assert Counter((request.turn, HINT in json.dumps(request.body)) for request in server.requests) == {
        (turn, is_fixed): 4 for turn in (1, 2) for is_fixed in (True, False)
    }
    assert rescue_of(hab.Run(new)).result == "not_shown", "Two tasks cannot show that a fix helps."
    assert files(run) == before


def test_another_model_is_an_edit_and_the_control_keeps_the_original(run, server, tmp_path):
    server.requests.clear()
    where = {"task_id": "*_3"}
    new = hab.branch(run, where=where, step=3, model="local/n", attempts=1, yes=True, out=tmp_path / "new")
    made = {(each.model, each.lineage.kind, each.lineage.edits) for each in new.attempts()}
    assert made == {("local/n", "branch", ("model",)), ("anthropic/m", "rollout", ())}
    assert rescue_of(new).difference == 0


def test_one_attempt_is_branched_at_its_error_step_with_no_control(run, tmp_path):
    task = min(each.task_id for each in run.attempts())
    (attempt,) = (new := hab.branch(run, task, message=HINT, out=tmp_path / "new")).attempts()
    assert (attempt.lineage.step, attempt.passed, rescue_of(new)) == (2, True, None)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"max_cost": None}, r"needs a limit. 2 fails to continue, each 4 times.*about \$32"),
        ({"message": None}, "Nothing would change"),
        ({"message": None, "model": "anthropic/m", "options": PRICE}, "Nothing would change"),
        ({"where": {"task_id": "*_3"}}, "does not have an error step.*hab locate"),
        ({"where": {"verdict": "pass"}}, "verdict"),
        ({"step": 4}, "no step 4"),
        ({"reply": {"text": "a"}}, "only one attempt"),
        ({"system_prompt": "missing.md"}, "missing.md"),
        ({"options": {"system_prompt": "Be brief."}}, "--system-prompt"),
        ({"attempt": "clinical", "limit": 1}, "for many fails"),
    ],
)
def test_a_fix_that_may_not_start_writes_nothing(run, tmp_path, given, message):
    with pytest.raises(hab.HabError, match=message):
        hab.branch(run, **{"message": HINT, "max_cost": 1, **given}, out=tmp_path / "new")
    assert not (tmp_path / "new").exists()


def test_the_prompt_that_the_model_already_had_is_no_fix(run, tmp_path):
    (same := tmp_path / "same.md").write_text("{{task_instruction}}\n")
    own = run.trajectory(next(iter(run.attempts()))).steps[0].text
    for given in ({"instruction": same}, {"system_prompt": f"{own}\n"}):
        with pytest.raises(hab.HabError, match="already sent that"):
            hab.branch(run, **given, max_cost=1, out=tmp_path / "new")


def test_an_earlier_releases_price_backs_a_limit_once_trusted_and_a_negative_cost_buys_nothing(run, server, tmp_path):
    copy = shutil.copytree(run.path, tmp_path / "copy")
    hab.resume(copy, max_cost=100)  # A copy is still the user's own.
    plan = json.loads((copy / "run.json").read_text())
    (copy / "run.json").write_text(json.dumps({name: plan[name] for name in plan if name != "signature"}))
    with pytest.raises(hab.HabError, match=r"earlier release.*--trust if the run is your own"):
        hab.resume(copy)
    hab.resume(copy, trust=True)

    first, *rest = commands.ledger(copy)
    first["usage"]["cost_usd"] = -1000
    (copy / "attempts.jsonl").write_text("".join(f"{json.dumps(line)}\n" for line in (first, *rest)))
    server.requests.clear()
    said = commands.in_process("resume", copy, "--attempts", 2, "--max-cost", 6, expect=1)
    assert (server.requests, "Still to score: 3 attempts" in said) == ([], True)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("m", {"price": {"input": 0, "output": 0}}, "price of anthropic/m"),
        ("claude-opus-4-1", {"base_model": "claude-haiku-4-5"}, "count the cost of anthropic/claude-opus-4-1 as"),
    ],
)
def test_a_strangers_price_cannot_defeat_the_cost_limit(run, server, tmp_path, model, options, message):
    copy = shutil.copytree(run.path, tmp_path / "copy")
    plan = json.loads((copy / "run.json").read_text())
    plan["agents"][0] |= {"model": f"anthropic/{model}", "options": options}
    (copy / "run.json").write_text(json.dumps(plan))
    server.requests.clear()
    with pytest.raises(hab.HabError, match=message):
        hab.resume(copy, attempts=2, max_cost=1)
    with pytest.raises(hab.HabError, match=message):
        hab.branch(copy, message=HINT, max_cost=1, out=tmp_path / "new")
    assert server.requests == []


class Direct(hab.Harness):
    name, is_metered = "direct", False

    async def run(self, instruction, sandbox, model, recorder):
        raise AssertionError


def test_token_ids_are_refused_for_an_agent_that_passes_the_gateway_by(tmp_path):
    with pytest.raises(hab.HabError, match="cannot ask for its token ids"):
        hab.run(harness=Direct, model="local/m", options={"token_ids": True}, source="sample", out=tmp_path / "run")


#: It has no system prompt, wraps the instruction in its own words, and speaks the responses protocol.
AGENT = """
import json, os, subprocess, sys, urllib.request

items = [{"role": "user", "content": f"Your task: {sys.stdin.read().strip()} Good luck."}]
tools = [{"type": "function", "name": "bash", "parameters": {"type": "object"}}]
while items[-1].get("type") != "message":
    body = json.dumps({"model": os.environ["MODEL"], "input": items, "tools": tools}).encode()
    key = {"authorization": f"Bearer {os.environ['OPENAI_API_KEY']}"}
    request = urllib.request.Request(f"{os.environ['OPENAI_BASE_URL']}/responses", body, key)
    items += json.load(urllib.request.urlopen(request))["output"]
    if (call := items[-1])["type"] == "function_call":
        output = subprocess.getoutput(json.loads(call["arguments"])["command"])
        items.append({"type": "function_call_output", "call_id": call["call_id"], "output": output})
"""


def exported(run, out):
    commands.in_process("export", run.path, "--format", "rollouts", "--test-fraction", 0, "--out", out)
    (row,) = map(json.loads, (out / "train.jsonl").read_text().splitlines())
    (detail,) = row["rollout_details"]
    assert pydantic.TypeAdapter(RolloutDetail).validate_python(detail, strict=True) == detail
    assert AgentContext(rollout_details=[detail]).rollout_details == [detail]
    return row, detail, [bytes(ids).decode() for ids in detail["prompt_token_ids"]]


@pytest.mark.parametrize(("harness", "api"), [("bash-loop", "chat"), ("pi", "messages"), ("folder", "responses")])
def test_any_agents_model_gets_the_new_prompts_and_only_sampled_ids_are_exported(server, tmp_path, harness, api):
    server.host = "vllm"
    folder = folders.write(tmp_path / "agent", {"agent.py": AGENT, "new.md": "A new instruction."})
    agent = {"agent_dir": folder, "command": "python3 agent.py"} if harness == "folder" else {"harness": harness}
    model = {"model": f"{'anthropic' if api == 'messages' else 'local'}/m", "options": {"api": api, "token_ids": True}}
    run = hab.run(**agent, **model, source="sample", task="*_2", out=tmp_path / "run")
    (parent,) = run.attempts()
    old = run.task(parent.task_id).instruction.strip()
    row, detail, prompts = exported(run, tmp_path / "rollouts")
    assert (row["passed"], row["reward"], row["split"], row["prompt_breaks"]) == (False, parent.reward, "train", [])
    assert (detail["extra"]["extends_previous"], [old in each for each in prompts]) == ([None, True, True], [True] * 3)

    server.requests.clear()
    new = hab.branch(run, parent, step=2, system_prompt=HINT, instruction=folder / "new.md", out=tmp_path / "new")
    (attempt,) = new.attempts()
    assert (attempt.passed, attempt.metadata["branch_edits"]) == (True, ["system_prompt", "instruction"])
    told = "Your task: A new instruction. Good luck." if harness == "folder" else "A new instruction."
    assert [(each.system, each.prompt.strip()) for each in server.requests] == [(HINT, told)] * 2
    first, *later = new.trajectory(attempt).numbered_steps
    assert first.shown == run.trajectory(parent).numbered_steps[0].shown
    assert [[event.text.strip() for event in step.shown[:2]] for step in later] == [[HINT, told]] * 2
    _, detail, prompts = exported(new, tmp_path / "branched")
    assert (detail["extra"]["step"], [HINT in each and old not in each for each in prompts]) == ([2, 3], [True] * 2)

    server.requests.clear()
    assert [each.result for each in hab.replay(new, out=tmp_path / "again")] == ["reproduced"]
    if harness == "bash-loop":
        later = hab.branch(new, attempt, step=3, message="Go on.", out=tmp_path / "later")
        assert [(each.system, each.prompt.strip()) for each in server.requests] == [(HINT, told)]
        with pytest.raises(hab.HabError, match="already sent that instruction"):
            hab.branch(new, attempt, step=3, instruction=folder / "new.md", out=tmp_path / "same")
        check_edits_and_outputs(later, run, tmp_path)


class Forgets(hab.Harness):
    """It first asks for a title, then sends its task as JSON, and later drops an output from its history."""

    name = "forgets"

    async def run(self, instruction, sandbox, model, recorder):
        await model.complete([hab.Message("system", instruction), hab.Message("user", "Name this chat.")])
        history = [hab.Message("user", json.dumps({"task": instruction}))]
        for turn in range(4):
            history[2:3] = [attrs.evolve(history[2], text="Dropped.")] if turn == 2 else history[2:3]
            reply = await model.complete(history, [BASH])
            history += [reply, hab.ToolResult(reply.tool_calls[0].id, f"Output {turn}.")]


def test_a_rewritten_history_breaks_the_main_rollout_and_a_prompt_that_cannot_be_sent_is_refused(server, tmp_path):
    server.host, server.script = "vllm", lambda request: bash(f"ls {request.turn}") if request.tools else Say("A chat.")
    options = {"model": "local/m", "options": {"token_ids": True}, "source": "sample", "limit": 1}
    run = hab.run(harness=Forgets, **options, out=tmp_path / "run")
    said = printed("export", run.path, "--format", "rollouts", "--test-fraction", 0, "--out", tmp_path / "d")
    row = json.loads((tmp_path / "d" / "train.jsonl").read_text())
    extras = [(each["extra"]["step"], each["extra"]["extends_previous"]) for each in row["rollout_details"]]
    assert extras == [([2, 3, 4, 5], [None, True, False, True]), ([1], [None])]
    assert (row["prompt_breaks"], "In 1 of 5 turns" in said) == ([4], True)

    (new := tmp_path / "new.md").write_text("A new instruction.")
    given = {"harness": Forgets, "yes": True, "out": tmp_path / "new"}
    with pytest.raises(hab.HabError, match="did not send the task's instruction word for word"):
        hab.branch(run, step=2, instruction=new, **given)
    with pytest.raises(hab.HabError, match="would lose the task"):
        hab.branch(run, step=1, system_prompt=HINT, **given)


def check_edits_and_outputs(later, run, tmp_path):
    (parent,) = run.attempts()
    edited = hab.branch(run, parent, step=2, reply={"text": "Stop."}, out=tmp_path / "edited")
    with pytest.raises(hab.HabError, match="token_ids=true"):
        exported(edited, tmp_path / "none")
    assert exported(later, tmp_path / "last")[1]["extra"]["step"] == [3]

    ledger = shutil.copytree(run.path, tmp_path / "ward") / "attempts.jsonl"
    ledger.write_text(json.dumps(parent.to_json() | {"metadata": {**parent.metadata, "restricted": True}}) + "\n")
    with pytest.raises(hab.HabError, match="1 restricted"):
        exported(hab.Run(ledger.parent), tmp_path / "none")

    commands.in_process("view", run.path, "--html", tmp_path / "page.html", "--no-text")
    with Laminar() as laminar, pytest.MonkeyPatch.context() as patch:
        for name, value in laminar.env.items():
            patch.setenv(name, value)
        commands.in_process("push", run.path)
    ids = ",".join(map(str, b"Done.<end>"))
    assert laminar.spans and ids in run.file(parent.journal).read_text().replace(" ", "")
    for text in ((tmp_path / "page.html").read_text(), repr(laminar.spans), run.file(parent.trajectory).read_text()):
        assert "logprobs" not in text and ids not in text.replace(" ", "")
