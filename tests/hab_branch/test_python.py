"""Replay, branch, locate and inject from Python: on a harness that is a class, on a rescored run, and at a price."""

import asyncio
import itertools
import json
import shutil

import pytest
from click.testing import CliRunner

import hab
from hab.record import labels
from hab.testing import Fail, Say
from hab_branch.commands import locate as locate_command
from hab_engine.rescoring import Changes, rescore
from support.slipping import bash, index_without

pytestmark = pytest.mark.slow

FREE = {"price": {"input": 0, "output": 0}}
ANSWER = "$HAB_ANSWER_PATH"


class Commands(hab.Harness):
    """Runs each of three replies as a command."""

    name = "commands"

    async def run(self, instruction, sandbox, model, recorder):
        history = [hab.Message("user", instruction)]
        for _ in range(3):
            reply = await model.complete(history)
            history += [reply, hab.Message("user", f"Output: {(await sandbox.run(reply.text)).text}")]


@pytest.fixture(scope="module")
def gold(tasks):
    return tasks[0].private("gold.txt").decode().split()


@pytest.fixture(scope="module")
def fail(server, gold, tmp_path_factory):
    """Step 1 leaves out the first gold trial, and step 2 deletes the second. Rollouts make neither mistake."""
    count = Say("ls data/trials | wc -l")
    server.script = [Say(f"printf '%s\\n' {' '.join(gold[1:])} > {ANSWER}"), Say(f"sed -i 1d {ANSWER}"), count]
    out = tmp_path_factory.mktemp("fail") / "run"
    run = hab.run(harness=Commands, model="anthropic/m", options=FREE, source="sample", limit=1, out=out)
    server.script = [Say(f"printf '%s\\n' {' '.join(gold)} > {ANSWER}"), count, count]
    return run


@pytest.fixture
def copy(fail, tmp_path):
    return hab.Run(shutil.copytree(fail.path, tmp_path / "run"))


def filter_some(server, monkeypatch, is_filtered):
    """The provider refuses the last call of the attempts with these numbers, which leaves them with no verdict."""
    steps, numbers = server.script, itertools.count()

    def script(request):
        return Fail(400) if request.turn == 2 and is_filtered(next(numbers)) else steps[request.turn]

    monkeypatch.setattr(server, "script", script)


def test_a_search_ends_if_its_rollouts_keep_having_no_verdict(copy, server, monkeypatch):
    filter_some(server, monkeypatch, lambda _: True)
    (found,) = hab.locate(copy, harness=Commands)
    assert (found.status, found.decisive_step) == ("undecided", None) and "4 rollouts ended with no" in found.detail


def test_a_price_of_0_in_another_persons_run_does_not_start_a_search(copy):
    plan = json.loads((copy.path / "run.json").read_text())
    (copy.path / "run.json").write_text(json.dumps(plan | {"signature": "another's"}))
    with pytest.raises(hab.HabError, match="needs a limit"):
        hab.locate(copy, harness=Commands)


def test_a_rescored_run_is_searched_by_the_new_gold_with_the_inputs_that_its_agent_had(
    copy, gold, server, tmp_path, monkeypatch
):
    filter_some(server, monkeypatch, lambda n: n == 0)
    (old,) = hab.locate(copy, harness=Commands, rollouts=3)
    assert (old.status, old.decisive_step, old.first_guess) == ("located", 1, None)
    assert "1 other rollout had no verdict" in old.detail
    ((_, attempt),) = rescore(copy, tmp_path / "new", Changes(index=index_without(gold[0], copy, tmp_path)))
    shutil.rmtree(copy.path)
    rescored = hab.Run((tmp_path / "new").rename(tmp_path / "moved"))
    assert attempt.metadata["inputs_changed"] and labels.error_step(rescored, attempt) is None

    server.requests.clear()
    (found,) = hab.locate(rescored.path, harness=Commands)
    assert isinstance(found, hab.Location) and (found.status, found.decisive_step) == ("located", 2)
    assert found.first_guess == 2, "By the new gold, step 2 spoiled a passing answer."
    assert any("Output: 160" in str(request.body) for request in server.requests)
    assert labels.error_step(rescored, attempt).step == 2

    server.requests.clear()
    assert hab.locate(rescored, harness=Commands, rollouts=1000) == [found] and server.requests == []


def test_replay_branch_and_inject_take_a_class_and_work_inside_an_event_loop(fail, gold, server, monkeypatch, tmp_path):
    async def notebook():
        (attempt,) = fail.attempts()
        (replayed,) = hab.replay(fail, out=tmp_path / "again", where={"passed": False}, harness=Commands)
        assert isinstance(replayed, hab.Replayed) and replayed.result == "reproduced"
        reply = {"text": f"echo {gold[0]} >> {ANSWER}"}
        mended = hab.branch(fail, attempt, step=2, reply=reply, out=tmp_path / "mended", harness=Commands)
        assert [(each.passed, each.lineage.edited_steps) for each in mended.attempts()] == [(True, (2,))]
        passed = hab.branch(str(fail.path), attempt.attempt_id[:6], step=1, out=tmp_path / "passed", harness=Commands)
        slips = {"kind": ["dropped_trial"], "out": tmp_path / "slips", "harness": Commands}
        with pytest.raises(hab.HabError, match=r"needs a limit.*1 to 16 rollouts.*from \$"):
            hab.inject(passed, **slips, options={"price": {"input": 0, "output": 1}})
        filter_some(server, monkeypatch, lambda n: n == 1)
        (lost,) = hab.inject(passed, **slips).attempts()
        tests = [each.passed for each in hab.Run(tmp_path / "slips" / "slip-tests").attempts()]
        assert [tests.count(verdict) for verdict in (True, False, None)] == [3, 3, 1]
        assert (lost.metadata["error_step"], lost.metadata["num_steps"], lost.metrics["n_predicted"]) == (1, 3, 4)

    asyncio.run(notebook())


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"options": {"price": {"input": 0, "output": 1}}}, r"needs a limit.*about \$"),
        ({"options": {"price": {"input": 0, "output": 0, "cache_write": 1}}}, "needs a limit"),
        ({"model": "local/unpriced"}, "needs a limit.*price is unknown"),
        ({"model": "local/unpriced", "max_cost": 1}, "cost limit cannot hold"),
        ({"harness": ()}, r"harness=MyHarness"),
        ({"harness": "pi"}, "must stay as it was"),
        ({"harness": type("Other", (Commands,), {"name": "other"})}, "No harness of this run"),
        ({"max_cots": 1}, "Did you mean max_cost"),
        ({"model": ["a/b", "a/c"]}, "one model"),
        ({"rollouts": 0}, "from 1 to 1,000"),
        ({"where": 7}, "Give a dict"),
        ({"where": {"task_id": "none"}}, "No task_id matches"),
    ],
)
def test_a_search_that_may_not_start_calls_no_model_and_writes_nothing(copy, server, given, message):
    server.requests.clear()
    with pytest.raises(hab.HabError, match=message):
        hab.locate(copy, **{"harness": Commands, **given})
    assert server.requests == [] and not {"rollouts", "labels"} & {path.name for path in copy.path.iterdir()}


def test_a_new_judge_is_replayed_and_a_free_model_does_not_make_a_search_free(server, tmp_path, monkeypatch):
    def script(request):
        if request.tools:
            return Say("Done.") if request.turn else bash("patient commit Flu Rest")
        return Say("Alike.\nCorrect" if request.body["model"] == "kind" else "Unlike.\nIncorrect")

    monkeypatch.setattr(server, "script", script)
    given = {"suite": "encounters", "source": "sample", "limit": 1, "judge": "local/kind", "options": FREE}
    run = hab.run(harness="bash-loop", model="anthropic/m", **given, out=tmp_path / "run")
    ((old, new),) = rescore(run, tmp_path / "new", Changes(judge="local/strict"))
    assert (old.passed, new.passed) == (True, False)
    server.requests.clear()
    assert [each.result for each in hab.replay(tmp_path / "new", out=tmp_path / "again")] == ["reproduced"]
    with pytest.raises(hab.HabError, match="needs a limit"):
        hab.locate(tmp_path / "new")
    assert server.requests == []
    (attempt,) = hab.branch(tmp_path / "new", new, step=1, out=tmp_path / "branch").attempts()
    assert (attempt.passed, attempt.metadata["judge"]) == (False, "local/strict")


def test_the_command_needs_a_limit_too_and_a_dry_run_does_not(server, tmp_path):
    run = hab.run(harness="bash-loop", model="local/unpriced", source="sample", limit=1, out=tmp_path / "run")
    assert "--max-cost USD, or --yes" in str(CliRunner().invoke(locate_command, [str(run.path)], input="y\n").exception)
    assert [each.status for each in hab.locate(run, dry_run=True)] == ["unfinished"]
    assert not {"rollouts", "labels"} & {path.name for path in run.path.iterdir()}
