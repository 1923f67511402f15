"""A misconfigured server gives no verdict, and a working server gets no test requests."""

import asyncio
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import hab
import hab_models
from hab.testing import Call, Say, ScriptedModel
from hab_models.server_check import check_attempt, check_reply, holds_text_call, server_checks
from support import commands
from support.models import BASH, asynchronous
from support.servers import LocalServer

SETTINGS = {
    "no-parser": "--tool-call-parser",
    "in-reasoning": "--reasoning-parser",
    "swallows": "--tool-call-parser",
    "drops-tools": "--chat-template-file",
    "truncates": "OLLAMA_CONTEXT_LENGTH",
}


@pytest.fixture
def server(monkeypatch):
    with LocalServer() as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        yield server


async def attempt(provider, folder):
    """The trajectory of a loop whose every command prints 9,000 characters."""
    history = [hab.Message("system", "Work."), hab.Message("user", "Find the trials.")]
    recorder = hab.Recorder(folder / "journal.jsonl")
    async with provider.model(None, recorder) as model:
        while (reply := await model.complete(history, [BASH])).tool_calls:
            history += [reply, hab.ToolResult(reply.tool_calls[0].id, "criteria " * 1000)]
    return recorder.trajectory()


async def check(model, folder, *, times=1):
    """The outcomes of checking one attempt several times concurrently, and their cost."""
    meter = hab_models.Meter()
    async with hab_models.Provider(hab_models.resolve(model)) as provider:
        trajectory = await attempt(provider, folder)
        checks = [check_attempt(provider, trajectory, meter) for _ in range(times)]
        return await asyncio.gather(*checks, return_exceptions=True), meter.usage


@pytest.mark.parametrize(
    ("name", "calls"), [("no-parser", 5), ("in-reasoning", 5), ("swallows", 5), ("drops-tools", 3), ("truncates", 3)]
)
@asynchronous
async def test_concurrent_attempts_share_one_check_that_names_the_setting(server, tmp_path, name, calls):
    faults, usage = await check(f"local/{name}", tmp_path, times=5)
    assert [(fault.kind, SETTINGS[name] in fault.message) for fault in faults] == [("bad_server", True)] * 5
    assert (len(server.tests()), usage.output_tokens) == (calls, 20 * calls)


@pytest.mark.parametrize("name", ["idle", "clumsy", "unsteady", "caches", "strict", "flat", "silent", "guesses"])
@asynchronous
async def test_a_failure_stands_if_the_server_passes_its_check(server, tmp_path, name):
    assert (await check(f"local/{name}", tmp_path, times=3))[0] == [None] * 3
    assert 1 <= len(server.tests()) <= 3


@asynchronous
async def test_an_unsuspicious_attempt_sends_no_test_request(server, tmp_path):
    assert ((await check("local/sound", tmp_path))[0], server.tests()) == ([None], [])


@asynchronous
async def test_a_count_stuck_at_a_truncation_size_blames_the_context_setting(server, tmp_path):
    (fault,), _ = await check("local/stuck", tmp_path)
    assert "every prompt as 2,050 tokens" in fault.message and "num_ctx" in fault.message


@asynchronous
async def test_a_server_that_has_parsed_a_call_is_not_checked_for_tools(server, tmp_path):
    slip = hab.Turn(hab.Reply(reasoning='<tool_call>{"name": "bash", "arguments": {}}</tool_call>'))
    async with hab_models.Provider(hab_models.resolve("local/fails-tests")) as provider:
        await attempt(provider, tmp_path)
        await check_attempt(provider, hab.Trajectory(steps=(slip,), tools=(BASH,)), hab_models.Meter())
    assert server.tests() == []


@pytest.mark.parametrize(("images", "n_tests"), [(2, 0), (0, 3)])
@asynchronous
async def test_a_count_that_falls_as_old_reasoning_is_dropped_is_not_truncation(server, images, n_tests):
    """The server does cut long prompts, but this attempt's were well within its context."""
    call = hab.ToolCall("a", "bash", {"command": "ls"})
    first = hab.Reply(reasoning="Hm. " * 400, tool_calls=(call,), usage=hab.Usage(2000, 400))
    result = hab.ToolResult("a", "word " * 100, images=(hab.Image("image/png", b"x"),) * images)
    turns = hab.Turn(first, (result,)), hab.Turn(hab.Reply(text="Done.", usage=hab.Usage(1700, 5)))
    async with hab_models.Provider(hab_models.resolve("local/truncates")) as provider:
        trajectory = hab.Trajectory(steps=(hab.Message("user", "Work."), *turns), tools=(BASH,))
        await check_attempt(provider, trajectory, hab_models.Meter())
    assert len(server.tests()) == n_tests


@asynchronous
async def test_a_judge_gives_no_verdict_on_a_truncated_prompt(server):
    short, long = ([hab.Message("user", "criteria " * words)] for words in (1500, 3000))
    async with hab_models.Provider(hab_models.resolve("local/truncates")) as provider, provider.model() as model:
        await check_reply(model, short, await model.complete(short))
        assert server.tests() == []
        with pytest.raises(hab.Fault, match="num_ctx"):
            await check_reply(model, long, await model.complete(long))


@pytest.mark.parametrize("script", [[], [Call("bash"), Call("bash")], [Say('<tool_call>{"name": "bash"}</tool_call>')]])
@asynchronous
async def test_a_scripted_model_gets_only_the_requests_of_its_script(monkeypatch, tmp_path, script):
    with ScriptedModel(script) as scripted:
        for name, value in scripted.env.items():
            monkeypatch.setenv(name, value)
        assert await check("openai/gpt-5-mini", tmp_path) == ([None], hab.Usage())
    assert [request.prompt for request in scripted.requests] == ["Find the trials."] * len(scripted.requests)


@pytest.mark.slow
@pytest.mark.parametrize("harness", ["bash-loop", "pi"])
@pytest.mark.parametrize("name", SETTINGS)
def test_a_run_stops_with_the_setting_and_gives_no_verdict(server, tmp_path, harness, name):
    run = hab.run(harness=harness, model=f"local/{name}", source="sample", limit=2, concurrency=1, out=tmp_path / "run")
    (only,) = run.attempts()
    assert SETTINGS[name] in only.error.message
    assert (only.status, only.passed, only.error.kind) == ("error", None, "bad_server")


@pytest.mark.slow
def test_a_model_that_chose_no_tool_still_fails(server, tmp_path):
    attempts = hab.run(
        harness="bash-loop", model="local/idle", source="sample", limit=3, out=tmp_path / "run"
    ).attempts()
    assert [(a.status, a.passed, a.usage.output_tokens) for a in attempts] == [("scored", False, 20)] * 3
    assert len(server.tests()) == 2


@pytest.mark.parametrize(
    ("name", "tools", "context"),
    [
        ("sound", True, True),
        ("idle", True, True),
        ("strict", True, True),
        ("flat", None, None),
        ("no-parser", False, True),
        ("drops-tools", False, True),
        ("truncates", True, False),
    ],
)
def test_the_doctor_makes_the_same_checks(server, name, tools, context):
    found = {check.name: check.ok for check in server_checks(f"local/{name}", {})}
    assert found == {"model": True, "tools": tools, "context": context}


@pytest.mark.slow
def test_the_doctor_takes_a_models_options(server):
    option = f"base_url={server.env['LOCAL_BASE_URL']}"
    done = commands.hab("doctor", "--model=own/drops-tools", "--option", option, env={"OWN_API_KEY": "x"}, expect=1)
    assert "FAIL tools: The server of own/drops-tools drops the tools" in done.stdout


def test_the_doctor_reports_a_model_that_it_cannot_reach():
    (line,) = server_checks("nowhere/model", {})
    assert (line.ok, "NOWHERE_BASE_URL" in line.fix) == (False, True)


ARGUMENTS = json.dumps({"command": "ls"})
TEXT_CALLS = [
    f'<tool_call>\n{{"name": "bash", "arguments": {ARGUMENTS}}}\n</tool_call>',
    "<function=bash>\n<parameter=command>ls</parameter>\n</function>",
    f'{{"type": "function", "name": "bash", "parameters": {ARGUMENTS}}}',
    f"[TOOL_CALLS]bash[ARGS]{ARGUMENTS}",
    f"<\uff5ctool\u2581calls\u2581begin\uff5c>bash<\uff5ctool\u2581sep\uff5c>{ARGUMENTS}",
    f"<|tool_calls_section_begin|><|tool_call_begin|>functions.bash:0<|tool_call_argument_begin|>{ARGUMENTS}",
    f"<|channel|>commentary to=functions.bash <|constrain|>json<|message|>{ARGUMENTS}",
    '<minimax:tool_call><invoke name="bash"></invoke></minimax:tool_call>',
    '<|tool_call>call:bash{command:<|"|>ls<|"|>}<tool_call|>',
    '```tool_code\nbash(command="ls")\n```',
]


@given(st.sampled_from(TEXT_CALLS), st.text(), st.text(), st.sampled_from(["text", "reasoning"]))
def test_a_call_is_found_in_any_text(call, before, after, field):
    assert holds_text_call(hab.Reply(**{field: before + call + after}), [BASH])


@pytest.mark.parametrize(
    ("text", "is_call"),
    [
        ('[bash(command="ls")]', True),
        (f"bash{ARGUMENTS}", True),
        ("I used bash (the tool) to call ls.", False),
        ("```bash\nls\n```", False),
        ('{"name": "aspirin", "parameters": {}}', False),
    ],
)
def test_a_call_without_a_marker_must_name_an_offered_tool(text, is_call):
    assert holds_text_call(hab.Reply(text=text), [BASH]) is is_call


@pytest.mark.slow
def test_an_outage_during_the_check_does_not_run_the_agent_again(server, tmp_path, monkeypatch):
    faults = [hab.Fault(hab.Ending.PROVIDER, "Down.")]

    async def fail_once(*arguments):
        if faults:
            raise faults.pop()
        await check_attempt(*arguments)

    monkeypatch.setattr("hab_engine.attempt.check_attempt", fail_once)
    run = hab.run(harness="bash-loop", model="local/idle", source="sample", limit=1, out=tmp_path / "run")
    assert [(attempt.status, attempt.passed) for attempt in run.attempts()] == [("error", None), ("scored", False)]
    assert len(server.requests) - len(server.tests()) == 1


@pytest.mark.slow
def test_an_attempt_is_checked_when_it_is_graded_again(server, tmp_path, monkeypatch):
    suite, faults = type(hab.registry().suite("trial-matching")), [hab.Fault(hab.Ending.JUDGE, "Down.")] * 2
    score = suite.score

    async def score_at_the_third_try(*arguments):
        if faults:
            raise faults.pop()
        return await score(*arguments)

    monkeypatch.setattr(suite, "score", score_at_the_third_try)
    monkeypatch.setattr("hab_engine.scheduler._RETRY_WAIT_SEC", 0)
    run = hab.run(harness="bash-loop", model="local/no-parser", source="sample", limit=1, out=tmp_path / "run")
    assert [attempt.error.kind for attempt in run.attempts()] == ["judge", "judge", "bad_server"]
    assert len({attempt.journal for attempt in run.attempts()}) == 1
