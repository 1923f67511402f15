"""Continuing from a step of an attempt."""

import json
import shutil
import uuid

import openai
import pytest

import hab
from hab.testing import Fail, Say
from support import commands
from support.slipping import Habits, SlippingAgent, bash, branch, replay

pytestmark = pytest.mark.slow

SECOND_TASK = {"source": "sample", "task": "*_2"}
PRICE = {"price": {"input": 1000, "output": 0, "cached": 1000}}  # A dollar a call.
HINT = "Look at the exclusions again."


@pytest.fixture(scope="module")
def run(server, tasks, tmp_path_factory):
    """In each protocol, the bash loop loses the attempt at step 3 of 6."""
    server.script = agent = SlippingAgent(tasks, lambda *_: Habits(3), n_notes=2)
    out = tmp_path_factory.mktemp("parents") / "run"
    run = hab.run(harness="bash-loop", model=["anthropic/m", "local/m"], options=PRICE, **SECOND_TASK, out=out)
    hab.resume(out, model="openai/m", options={"api": "responses"})
    agent.is_planting = False
    return run


@pytest.fixture(autouse=True)
def _own_requests(run, server):
    script = server.script
    server.requests.clear()
    yield
    server.script = script
    assert server.rejected == []


def attempt_by(run, model="anthropic/m"):
    return next(attempt for attempt in run.attempts() if attempt.model == model)


def test_only_live_calls_are_billed_and_no_pass_rate_counts_a_branch(run, server, tmp_path):
    parent = attempt_by(run)
    commands.hab("branch", run.path, parent.attempt_id[:8], "--step", 3, "--attempts", 2, "--out", tmp_path / "new")
    assert sorted(request.turn + 1 for request in server.requests) == [3, 3, 4, 4, 5, 5, 6, 6]
    for attempt in (new := hab.Run(tmp_path / "new")).attempts():
        assert (attempt.passed, attempt.usage.cost_usd) == (True, pytest.approx(4))
        marks = [attempt.metadata[key] for key in ("branch_kind", "parent_attempt_id", "branch_step", "subject")]
        assert marks == ["branch", parent.attempt_id, 3, parent.metadata["subject"]]
        assert new.trajectory(attempt).turns[:2] == run.trajectory(parent).turns[:2]
    rows = json.loads(commands.hab("report", run.path, new.path, "--json").stdout)["groups"]
    assert [(row["pass_rate"], row["n_scored"]) for row in rows] == [(0, 1)] * 3


def test_the_sandbox_is_as_the_replayed_steps_left_it(run, tmp_path):
    assert [each.passed for each in branch(run, attempt_by(run), 4, tmp_path / "new").attempts()] == [False]


def test_a_branch_run_is_resumed_elsewhere_without_its_parent(run, server, tmp_path, monkeypatch):
    copy, script = hab.Run(shutil.copytree(run.path, tmp_path / "copy")), server.script
    server.script = lambda _: Fail(401)
    branch(copy, attempt_by(copy), 3, tmp_path / "new")
    shutil.rmtree(copy.path)
    (tmp_path / "new").rename(tmp_path / "moved")
    monkeypatch.chdir(tmp_path / "moved")
    server.script = script
    assert [each.passed for each in hab.resume(".", attempts=2).attempts()] == [None, True, True]
    with pytest.raises(hab.HabError, match="takes no new variant"):
        hab.resume(".", model="anthropic/n")


@pytest.mark.parametrize(("model", "step"), [("anthropic/m", 3), ("local/m", 1), ("openai/m", 3)])
def test_a_message_stays_in_its_place_and_is_replayed_with_the_branch(run, server, tmp_path, model, step):
    new = branch(run, attempt_by(run, model), step, tmp_path / "new", message=HINT)
    (attempt,) = new.attempts()
    (conversation,) = new.trajectory(attempt).conversations()
    assert conversation.shown(step)[-1] == hab.Message("user", HINT)
    sent = [request.body.get("input") or request.body["messages"] for request in server.requests]
    places = {tuple(at for at, item in enumerate(items) if HINT in json.dumps(item)) for items in sent}
    assert places == {(len(sent[0]) - 1,)}

    assert replay(new, tmp_path / "again")[attempt.attempt_id].result == "reproduced"
    server.requests.clear()
    branch(new, attempt, 5, tmp_path / "later")
    assert [json.dumps(request.body).count(HINT) for request in server.requests] == [1, 1]


@pytest.mark.parametrize("model", ["anthropic/m", "local/m", "openai/m"])
def test_an_edited_reply_is_acted_on_and_sent_back_with_its_reasoning(run, server, tmp_path, model):
    call = {"name": "bash", "arguments": {"command": "tac data/topic.txt | tac"}}
    (tmp_path / "reply.json").write_text(json.dumps({"text": "Edited.", "tool_calls": [call]}))
    new = branch(run, attempt_by(run, model), 1, tmp_path / "new", reply=tmp_path / "reply.json")
    assert [(each.passed, each.metadata["branch_edits"]) for each in new.attempts()] == [(True, ["reply"])]
    sent = json.dumps(server.requests[0].body)
    assert [text in sent for text in ("Edited.", "| tac", "comes first", "I will read")] == [True, True, True, False]


def test_pi_continues_with_a_message_and_a_model_of_another_protocol(server, tasks, tmp_path):
    server.script = agent = SlippingAgent(tasks, lambda *_: Habits(3), n_notes=2)
    run = hab.run(harness="pi", model="anthropic/m", **SECOND_TASK, out=tmp_path / "run")
    agent.is_planting = False
    server.requests.clear()
    (attempt,) = branch(run, attempt_by(run), 3, tmp_path / "new", message=HINT, model="local/other").attempts()
    assert (attempt.model, attempt.passed, attempt.metadata["num_conversations"]) == ("local/other", True, 1)
    sent = [(request.api, request.body["model"], json.dumps(request.body).count(HINT)) for request in server.requests]
    assert sent == [("chat", "other", 1)] * 4


class Stored(hab.Harness):
    """Leaves its history with the provider."""

    name = "stored"

    async def run(self, instruction, sandbox, model, recorder):
        gateway, previous = await model.gateway(), openai.omit
        async with openai.AsyncOpenAI(base_url=gateway.url, api_key=gateway.token) as client:
            for text in ("One", "Two", "Three"):
                previous = (await client.responses.create(model="m", input=text, previous_response_id=previous)).id


def test_a_history_that_the_provider_never_stored_is_sent_whole(server, tmp_path):
    server.script = [Say("A"), Say("B"), Say("C")]
    run = hab.run(harness=Stored, model="openai/m", options={"api": "responses"}, **SECOND_TASK, out=tmp_path / "run")
    server.requests.clear()
    branch(run, next(run.attempts()), 2, tmp_path / "new", message=HINT, harness=Stored)
    assert [(request.turn, json.dumps(request.body).count(HINT)) for request in server.requests] == [(1, 1), (2, 1)]


def test_replayed_steps_count_towards_an_attempts_limits(server, tmp_path):
    server.script = lambda _: bash("true")
    run = hab.run(harness="bash-loop", model="anthropic/m", attempt_max_tokens=4000, **SECOND_TASK, out=tmp_path / "a")
    (attempt,) = branch(run, attempt_by(run), 3, tmp_path / "new").attempts()
    assert (attempt.stop_reason, attempt.metadata["num_steps"]) == ("token_limit", 4)


class Fickle(hab.Harness):
    """Its second call follows a reply of its own making."""

    name = "fickle"

    async def run(self, instruction, sandbox, model, recorder):
        await model.complete([question := hab.Message("user", "One")])
        await model.complete([question, hab.Reply(text=uuid.uuid4().hex), hab.Message("user", "Two")])


def test_a_call_that_is_not_in_the_record_is_not_made_and_gives_no_verdict(server, tmp_path):
    server.script = []
    run = hab.run(harness=Fickle, model="anthropic/m", **SECOND_TASK, out=tmp_path / "run")
    server.requests.clear()
    (attempt,) = branch(run, attempt_by(run), 2, tmp_path / "new", retries=0, harness=Fickle).attempts()
    assert (attempt.error.kind, server.requests) == ("diverged", [])


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"step": 7}, "from 1 to 6"),
        ({"message": " "}, "is empty"),
        ({"message": "KEY"}, "holds a key"),
        ({"reply": "[]"}, "is not a reply"),
        ({"reply": '{"tool_calls": [{"name": 3}]}'}, "is not a reply"),
        ({"reply": '{"txet": "a"}'}, "text"),
        ({"options": {"max_steps": 3}}, "harness must stay"),
        ({"model": "anthropic/unpriced", "max_cost": 1}, "price"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(run, server, tmp_path, given, message):
    given = {"step": 2, **given}
    if "reply" in given:
        (tmp_path / "reply.json").write_text(given["reply"])
        given["reply"] = tmp_path / "reply.json"
    if given.get("message") == "KEY":
        given["message"] = server.key
    with pytest.raises(hab.HabError, match=message):
        branch(run, attempt_by(run), out=tmp_path / "new", **given)
    assert not (tmp_path / "new").exists()
