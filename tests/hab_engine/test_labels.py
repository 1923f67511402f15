"""What is the agent's own result, and what is a fault that gets no verdict."""

import asyncio
import json
import time
from collections import Counter

import pytest
from harbor.models.trajectories import Trajectory

import hab as api
from hab.testing import Call, Drop, Fail, Say, ScriptedModel, Stall
from support.commands import hab, ledger

pytestmark = pytest.mark.slow

FIRST_TASK = ("--source", "sample", "--limit", "1")
PRICE = ("--option", 'price={"input": 1000, "output": 0, "cached": 1000}')  # A dollar a call.

#: What each model does once it has written the right answer.
ENDINGS = {
    "done": Say("Done."),
    "refuses": Say("I will not.", finish="refusal"),
    "overflows": Fail("context_overflow"),
    "loops": Call("bash", {"command": "true"}),
    "throttled": Fail(429, retry_after=0),
    "down": Fail(503, retry_after=0),
    "drops": Drop(),
}


@pytest.fixture(scope="module")
def endings(tmp_path_factory, rogues, answer_first_task):
    def script(request):
        return ENDINGS[request.body["model"]] if request.turn else Call("bash", {"command": answer_first_task})

    run = tmp_path_factory.mktemp("endings") / "run"
    models = [word for name in ENDINGS for word in ("--model", f"anthropic/{name}")]
    with ScriptedModel(script) as server:
        done = hab(
            *("run", "--harness", "bash-loop", "--harness", "quiet", *models, *FIRST_TASK, *PRICE, "--out", run),
            *("--option", "max_steps=3", "--option", "model_retries=1", "--attempt-max-tokens", "4000"),
            *("--retries", "1", "--concurrency", "7", "--metadata", "study=endings"),
            env=server.env | rogues,
            expect=1,
        )
    return run, done


def lines(run, harness, model):
    return [line for line in ledger(run) if (line["harness"], line["model"]) == (harness, f"anthropic/{model}")]


@pytest.mark.parametrize(
    ("harness", "model", "stop_reason"),
    [
        *((harness, "done", "completed") for harness in ("bash-loop", "quiet")),
        *((harness, "refuses", "refusal") for harness in ("bash-loop", "quiet")),
        *((harness, "overflows", "context_overflow") for harness in ("bash-loop", "quiet")),
        ("bash-loop", "loops", "max_steps"),
        ("quiet", "loops", "token_limit"),
    ],
)
def test_the_agents_own_end_is_scored_once(endings, harness, model, stop_reason):
    (line,) = lines(endings[0], harness, model)
    assert (line["status"], line["stop_reason"], line["passed"]) == ("scored", stop_reason, True)
    assert line["metadata"]["gt_event_identified"] is False
    assert line["metadata"]["study"] == "endings"
    assert line["metadata"]["options"] == ("max_steps=3" if harness == "bash-loop" else "default")


@pytest.mark.parametrize("harness", ["bash-loop", "quiet"])
@pytest.mark.parametrize(("model", "kind"), [("throttled", "rate_limit"), ("down", "provider"), ("drops", "provider")])
def test_an_outage_has_no_verdict_and_each_try_keeps_its_steps_and_cost(endings, harness, model, kind):
    tries = lines(endings[0], harness, model)
    assert len({line["trajectory"] for line in tries}) == 2
    for line in tries:
        assert (line["status"], line["error"]["kind"]) == ("error", kind)
        assert (line["passed"], line["reward"], line["metrics"]) == (None, None, {})
        assert "gt_event_identified" not in line["metadata"]
        assert line["metadata"]["num_steps"] == 1
        assert line["usage"]["cost_usd"] >= 1


def test_a_harness_that_reports_nothing_gets_the_same_record(endings):
    run, _ = endings
    ((own,), (quiet,)) = lines(run, "bash-loop", "done"), lines(run, "quiet", "done")
    assert own["metadata"].keys() == quiet["metadata"].keys()
    assert (own["metadata"]["trajectory_source"], quiet["metadata"]["trajectory_source"]) == ("harness", "traffic")
    assert own["usage"] == quiet["usage"]
    assert (quiet["usage"]["input_tokens"], quiet["usage"]["cached_tokens"]) == (2000, 800)
    steps = Trajectory.model_validate_json((run / quiet["trajectory"]).read_bytes()).steps
    assert [step.source for step in steps] == ["user", "agent", "agent"]
    assert steps[1].observation.results[0].content == "-"


def test_progress_goes_to_stderr_and_the_summary_names_the_next_command(endings):
    run, done = endings
    assert "8/14 done" in done.stderr
    assert "\x1b" not in done.stderr + done.stdout
    assert "Still to score: 6 attempts" in done.stdout
    assert done.stdout.endswith(f"Next: hab resume {run}\n")


def test_a_harness_that_raises_or_hangs_fails_its_attempt_alone(tmp_path, rogues):
    names = ["raises", "exits", "blocks", "waits", "idle", "oracle"]
    with ScriptedModel() as server:
        done = hab(
            *("run", *(word for name in names for word in ("--harness", name)), "--model", "anthropic/m", *FIRST_TASK),
            *("--time-limit", "3", "--retries", "0", "--concurrency", "6", "--out", tmp_path),
            env=server.env | rogues,
            expect=1,
        )
    by_name = {line["harness"]: line for line in ledger(tmp_path)}
    assert by_name.pop("oracle")["passed"] is True
    assert {name: line["error"]["kind"] for name, line in by_name.items()} == dict.fromkeys(names[:-1], "harness")
    assert "hung" in by_name["blocks"]["error"]["message"]
    assert "hung" in by_name["waits"]["error"]["message"]
    assert "needs_model" in by_name["idle"]["error"]["message"]
    assert "One step." in (tmp_path / by_name["raises"]["trajectory"]).read_text()
    assert "\x1b" not in done.stderr
    assert server.key not in done.stderr
    assert [path for path in tmp_path.rglob("*") if path.is_file() and server.key.encode() in path.read_bytes()] == []


def test_the_time_limit_counts_the_agents_time_and_not_the_providers(tmp_path, answer_first_task):
    first_seen = {}

    def script(request):
        if request.body["model"] == "slow":
            return Call("bash", {"command": f"{answer_first_task}; sleep 200"})
        if time.monotonic() - first_seen.setdefault("at", time.monotonic()) < 7:
            return Fail(429, retry_after=1)
        return Say("Done.") if request.turn else Call("bash", {"command": answer_first_task})

    with ScriptedModel(script) as server:
        hab(
            *("run", "--harness", "bash-loop", "--model", "anthropic/slow", "--model", "anthropic/throttled"),
            *(*FIRST_TASK, "--time-limit", "5", "--option", "model_retries=20", "--out", tmp_path),
            env=server.env,
        )
    ends = {line["model"]: (line["stop_reason"], line["passed"]) for line in ledger(tmp_path)}
    assert ends == {"anthropic/slow": ("time_limit", True), "anthropic/throttled": ("completed", True)}


@pytest.mark.parametrize(("status", "kind"), [(401, "auth"), (404, "unknown_model"), ("credit", "credit")])
def test_a_fault_that_would_meet_every_attempt_stops_the_run_with_one_message(tmp_path, status, kind):
    with ScriptedModel(lambda _: Fail(status)) as server:
        done = hab(
            *("run", "--harness", "bash-loop", "--model", "openai/m", "--source", "sample", "--attempts", "30"),
            *("--concurrency", "2", "--out", tmp_path),
            env=server.env,
            expect=1,
        )
    kinds = Counter(line["error"]["kind"] for line in ledger(tmp_path))
    assert kinds in ({kind: 1}, {kind: 2})
    assert done.stderr.count(ledger(tmp_path)[0]["error"]["message"]) == 1


@pytest.mark.parametrize("mood", ["raise", "hang"])
def test_a_sink_that_raises_or_hangs_leaves_the_attempts_to_send_later(tmp_path, rogues, mood):
    run, received = tmp_path / "run", tmp_path / "received"
    env = rogues | {"MOOD": mood, "HAB_SINK_TIMEOUT": "0.5"}
    done = hab("run", "--harness", "nop", "--source", "sample", "--out", run, env=env, expect=1)
    assert [line["status"] for line in ledger(run)] == ["scored"] * 3
    assert f"Next: hab push {run}" in done.stdout

    hab("push", run, env=rogues | {"MOOD": str(received)})
    hab("push", run, env=rogues | {"MOOD": str(received)})
    assert received.read_text().split() == [line["attempt_id"] for line in ledger(run)]
    assert json.loads((run / "run.json").read_text())["format"] == 3


def test_an_agent_that_always_fails_is_given_up_with_the_reason(tmp_path, rogues):
    flags = ("--attempts", "50", "--retries", "0", "--out", tmp_path)
    done = hab("run", "--harness", "exits", *FIRST_TASK, *flags, env=rogues, expect=1)
    assert 20 <= len(ledger(tmp_path)) < 25
    assert "20 errors in a row. The last: exits raised SystemExit(3)" in done.stderr


def test_a_refused_call_is_not_made_good_by_one_that_was_in_flight(tmp_path, monkeypatch):
    class Careless(api.Harness):
        name = "careless"

        async def run(self, instruction, sandbox, model, recorder):
            calls = (model.complete([api.Message("user", text)]) for text in ("slow", "refused"))
            await asyncio.gather(*calls, return_exceptions=True)

    with ScriptedModel(lambda asked: Stall(seconds=1) if asked.prompt == "slow" else Fail(400)) as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        run = api.run(harness=Careless, model="anthropic/m", source="sample", limit=1, retries=0, out=tmp_path / "run")
    assert [attempt.error and attempt.error.kind for attempt in run.attempts()] == ["bad_request"]
