"""Endings that are neither the agent's own nor a passing fault, and their neighbours that are."""

import asyncio
import contextlib
import json

import aiohttp
import pytest

import hab
from hab.testing import Call, Fail, Say, ScriptedModel, Stall
from hab.testing.scripted_steps import Raw
from hab_toolkits import CommandHarness
from support import commands
from support.models import BASH

pytestmark = pytest.mark.slow

FILTER = Raw({"error": {"code": "content_filter", "param": "prompt", "message": "It was filtered."}}, 400)
TOOL = {"type": "function", "function": {"name": "bash", "parameters": {"type": "object"}}}


@pytest.fixture
def run_once(tmp_path, monkeypatch):
    """Runs one slot, and resumes it. The model's name is `m`."""

    def run(harness, script=(), **options):
        with ScriptedModel(script) as server:
            for name, value in server.env.items():
                monkeypatch.setenv(name, value)
            made = hab.run(harness=harness, model="openai/m", source="sample", limit=1, out=tmp_path / "run", **options)
            hab.resume(made.path, **({} if isinstance(harness, str) else {"harness": harness}))
        return made, list(made.attempts())

    return run


def host_harness(answer, then):
    """It has one turn of its model, writes the right answer, and then does `then`."""

    class Agent(hab.Harness):
        name = "agent"

        async def run(self, instruction, sandbox, model, recorder):
            await model.complete([hab.Message("user", instruction)])
            await sandbox.run(answer)
            await then(model)

    return Agent


async def crash(_):
    raise RuntimeError("MaxTurnsExceeded")


async def hang(_):
    await asyncio.Future()


async def stop_in_a_group(_):
    raise ExceptionGroup("tasks", [hab.Stop("max_steps")])


@pytest.mark.parametrize(
    ("then", "reason"), [(crash, "exception"), (hang, "time_limit"), (stop_in_a_group, "max_steps")]
)
def test_a_right_answer_passes_however_the_agent_then_ends_itself(run_once, answer_first_task, then, reason):
    _, (attempt,) = run_once(host_harness(answer_first_task, then), time_limit=3 if then is hang else None)
    assert (attempt.passed, attempt.stop_reason) == (True, reason)
    assert ("MaxTurnsExceeded" in attempt.metadata.get("stop_message", "")) == (then is crash)


def test_an_agent_that_never_reached_its_model_is_an_error_that_a_resume_tries_again(run_once, answer_first_task):
    class Broken(CommandHarness):
        name = "broken"
        command = f"{answer_first_task}; echo No module named x; exit 1"

    _, attempts = run_once(Broken)
    assert [(each.error.kind, "No module named x" in each.error.message) for each in attempts] == [
        ("harness", True)
    ] * 2


@pytest.mark.parametrize(("step", "kind"), [(FILTER, "filtered"), (Fail(400), "bad_request")])
def test_what_the_model_wrote_is_not_drawn_again_and_its_answer_is_kept(run_once, answer_first_task, step, kind):
    run, (attempt,) = run_once("bash-loop", [Call("bash", {"command": answer_first_task}), step])
    assert (attempt.error.kind, attempt.passed) == (kind, None)
    assert run.submission(attempt).answer.startswith(b"NCT")


def test_a_bug_in_one_of_our_harnesses_is_no_fail(run_once, monkeypatch):
    monkeypatch.setattr("hab_bash_loop.loop._argument", lambda *_: {}["bug"])
    _, (attempt,) = run_once("bash-loop", [Call("bash", {"command": "ls"})])
    assert (attempt.error.kind, attempt.passed) == ("bug", None)


@pytest.mark.parametrize("goes_on", [False, True])
@pytest.mark.parametrize(("route", "name"), [("/embeddings", "m"), ("/chat/completions", "another")])
def test_the_gateway_records_and_tells_what_it_refuses(run_once, caplog, route, name, goes_on):
    async def overstep(model):
        gateway = await model.gateway()
        async with aiohttp.ClientSession(headers={"x-api-key": gateway.token}) as session:
            await session.post(gateway.url + route, json={"model": name, "messages": []})
        if goes_on:
            await model.complete([hab.Message("user", "Then without it.")])

    run, (attempt,) = run_once(host_harness("true", overstep))
    assert (attempt.passed, attempt.error and attempt.error.kind) == (
        (False, None) if goes_on else (None, "bad_request")
    )
    lines = map(json.loads, run.file(attempt.journal).read_text().splitlines())
    assert [line["refused"]["path"] for line in lines if "refused" in line] == [f"/v1{route}"]
    assert (attempt.metadata["refused_requests"], caplog.text.count("The gateway refused")) == (1, 1)


def test_an_agent_that_gets_past_a_filter_is_scored(run_once, answer_first_task):
    async def rephrase(model):
        with contextlib.suppress(hab.Fault):
            await model.complete([hab.Message("user", "bad")])
        await model.complete([hab.Message("user", "good")])

    script = lambda request: FILTER if request.prompt == "bad" else Say("Yes.")  # noqa: E731
    _, (attempt,) = run_once(host_harness(answer_first_task, rephrase), script)
    assert attempt.passed is True


async def ask_through_the_gateway(model):
    gateway = await model.gateway()
    body = {"model": "m", "messages": [{"role": "user", "content": "More."}], "tools": [TOOL]}
    async with aiohttp.ClientSession(headers={"x-api-key": gateway.token}) as session:
        await session.post(f"{gateway.url}/chat/completions", json=body)


async def ask_directly(model):
    await model.complete([hab.Message("user", "More.")])


@pytest.mark.parametrize("ask", [ask_directly, ask_through_the_gateway])
@pytest.mark.parametrize("trouble", [None, Fail(429, retry_after=4), Stall(seconds=9)])
def test_an_agents_own_deadline_is_its_own_unless_the_provider_held_it_up(run_once, ask, trouble):
    async def impatient(model):
        try:
            async with asyncio.timeout(3):
                while True:
                    await ask(model)
        finally:
            await asyncio.sleep(0.3)  # As a program takes a while to exit.

    def script(request):
        return (trouble or Stall(seconds=0.8)) if request.prompt == "More." else Say("Yes.")

    _, (attempt, *_) = run_once(host_harness("true", impatient), script, retries=0)
    assert (attempt.error.kind if attempt.error else attempt.stop_reason) == ("provider" if trouble else "exception")


@pytest.mark.parametrize("goes_on", [False, True])
def test_an_agent_that_does_without_a_stalled_side_call_is_scored(run_once, goes_on):
    async def with_a_side_call(model):
        await model.complete([hab.Message("user", "Work.")], [BASH])
        with contextlib.suppress(TimeoutError):
            tools = [hab.Tool("search", "", {})] * goes_on
            await asyncio.wait_for(model.complete([hab.Message("user", "More.")], tools), 2.5)
        if goes_on:
            await model.complete([hab.Message("user", "Work.")], [BASH])

    script = lambda request: Stall() if request.prompt == "More." else Say("Yes.")  # noqa: E731
    _, (attempt,) = run_once(host_harness("true", with_a_side_call), script)
    assert attempt.stop_reason == "completed"


def test_an_agent_that_aborts_at_a_filter_has_no_verdict(run_once):
    async def abort(model):
        await ask_through_the_gateway(model)
        raise hab.Stop.exited(134, "")

    _, (attempt,) = run_once(
        host_harness("true", abort), lambda request: FILTER if request.prompt == "More." else Say("Y")
    )
    assert attempt.error.kind == "filtered"


@pytest.mark.parametrize(("step", "kinds"), [(FILTER, ["filtered"]), (Fail(503), ["service"] * 2)])
def test_a_services_model_is_asked_again_only_after_a_passing_fault(tmp_path, monkeypatch, step, kinds):
    def script(request):
        return Call("bash", {"command": "patient ask 'Any overdose?'"}) if "tools" in request.body else step

    with ScriptedModel(script) as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        given = {"suite": "encounters", "source": "sample", "limit": 1, "judge_options": {"model_retries": 0}}
        run = hab.run(harness="bash-loop", model="openai/m", retries=1, out=tmp_path, **given)
    assert [each.error.kind for each in run.attempts()] == kinds


@pytest.mark.parametrize(
    "step",
    [
        Call("a|b"),
        Raw({"error": {"message": "tool_use_failed", "failed_generation": "x"}}, 400),
        Raw({"error": {"message": "Failed to parse tool call arguments as JSON"}}, 500),
    ],
)
def test_a_turn_that_the_provider_rejected_is_a_step_and_replays(run_once, tmp_path, step):
    run, (attempt,) = run_once("bash-loop", [Call("bash", {"command": "true"}), step, Fail(400)])
    assert len(run.trajectory(attempt).turns) == 2
    commands.hab("replay", run.path, "--out", tmp_path / "replay")
    (again,) = hab.Run(tmp_path / "replay").attempts()
    assert (attempt.stop_reason, again.stop_reason, again.passed) == ("invalid_output", "invalid_output", False)
