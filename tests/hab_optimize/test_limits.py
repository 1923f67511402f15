"""Budgets, stopping and resuming, and what is refused before any money is spent."""

import importlib.util
import itertools
import json
import os
import shutil
import signal
import time
from collections import Counter
from pathlib import Path

import pytest
from click.testing import CliRunner

import hab
from hab.record import optimization
from hab.shell import shell
from hab.testing import Fail, ScriptedModel
from support.commands import in_process, ledger
from support.searching import DOLLAR, FIX, Asks, added, is_reflection, listing, mendable, write_clinic

COMMAND = ["optimize", "--harness=bash-loop", "--model=openai/agent", "--source=clinic", "--out=better"]


def scored(run):
    return Counter((line["variant"], line["task_id"]) for line in ledger(run) if line["status"] == "scored")


def slow_to_mend(request):
    """Its first prompt is useless, and its second works."""
    if is_reflection(request) and not Path("better/reflections.jsonl").exists():
        return added(request, "Be useless.")
    return mendable(request)


def test_a_killed_search_goes_on_and_pays_for_nothing_twice(search):
    """A kill leaves the run's folder as it is at that moment, so copies are taken while the model is being asked."""
    moments = {}

    def script(request):
        n = len(search.server.requests)
        is_second_reflection = is_reflection(request) and len(search.reflections) == 2
        if is_second_reflection or n in (2, 14, 22):
            moments[shutil.copytree("better", f"killed-{n}")] = n - 1
        return slow_to_mend(request)

    whole = search(script, concurrency=1)
    n_calls = len(search.server.requests)
    assert len(moments) == 4 and whole.winner == "prompt-2"
    for copy, n_paid in moments.items():
        shutil.rmtree("better")
        Path(copy).rename("better")
        search.server.requests.clear()
        assert search(slow_to_mend) == whole
        assert n_paid + len(search.server.requests) == n_calls
        assert set(scored("better").values()) == {1}


def test_the_test_is_made_once_whatever_comes_after(search, installed):
    found, lines = search(), ledger("better")
    search.server.requests.clear()
    assert search(max_attempts=400, max_cost=1000) == found
    assert "Better:" in in_process("resume", "better")
    with pytest.raises(hab.HabError, match="another --model"):
        in_process("resume", "better", "--model=openai/other")
    with pytest.raises(hab.HabError, match="another --attempts"):
        hab.resume("better", harness=Asks, attempts=3)
    with pytest.raises(hab.HabError, match="another --test-fraction"):
        search(test_fraction=0.5)
    assert ledger("better") == lines and search.server.requests == []


def test_the_cost_limit_covers_reflection_and_leaves_enough_for_the_test(search):
    numbers = itertools.count()

    def never_content(request):
        """Its first prompt gains a little, and no later one does."""
        if is_reflection(request):
            return added(request, f"{FIX} {next(numbers)}")
        return listing(2 if FIX in request.system else 1)

    found = search(never_content, max_attempts=400, max_cost=36)
    assert "--max-cost" in found.stopped_because and found.test.n_tasks == 6
    assert found.reflection_cost_usd == pytest.approx(len(search.reflections)) and len(search.reflections) > 1
    assert len(search.server.requests) <= 36


def test_a_costly_prompt_cannot_eat_the_tests_share(search):
    class Dithers(Asks):
        name = "dithers"

        async def run(self, instruction, sandbox, model, recorder):
            for _ in range(30 if "Dither" in self.system_prompt else 1):
                await super().run(instruction, sandbox, model, recorder)

    advice = iter([FIX, "Dither."])

    def script(request):
        return added(request, next(advice)) if is_reflection(request) else listing(2 if FIX in request.system else 1)

    found = search(script, harness=Dithers, max_cost=40, concurrency=1)
    assert (found.winner, found.test.n_tasks) == ("prompt-1", 6) and len(search.server.requests) <= 40
    assert found.candidates[2].status == "rejected" and "unfinished" not in in_process("report", "better")


def test_too_little_money_to_try_a_prompt_is_unfinished_and_not_no_better(search, caplog):
    found = search(max_cost=10)
    assert (found.winner, found.is_finished, search.reflections) == (None, False, [])
    assert "--max-cost is too low" in caplog.text
    assert search(max_cost=40).is_better and set(scored("better").values()) == {1}


@pytest.mark.parametrize("down", ["reflection", "search", "test"])
def test_an_outage_stops_the_work_and_decides_nothing(search, down):
    def script(request):
        is_test = any(note in request.prompt for note in search.notes["test"])
        role = "reflection" if is_reflection(request) else "test" if is_test else "search" * (FIX in request.system)
        return Fail("credit" if is_test else 500, retry_after=0) if role == down else mendable(request)

    given = {"options": {**DOLLAR, "model_retries": 0}, "retries": 0, "reflection_model": "openai/reflects"}
    found = search(script, **given)
    assert not found.is_finished and found.winner == ("prompt-1" if down == "test" else None)
    assert "Unfinished" in (said := in_process("report", "better")) and "hab resume" in said
    search.server.script = mendable
    found = optimization.read(hab.resume("better", harness=Asks))
    assert found.is_better and found.max_attempts == 40 and set(scored("better").values()) == {1}
    assert {each.body["model"] for each in search.reflections} == {"reflects"}


def test_a_test_patient_whom_the_provider_refuses_does_not_hold_up_the_result(search):
    def script(request):
        return Fail(400) if search.notes["test"][0] in request.prompt else mendable(request)

    found = search(script)
    assert (found.test.n_tasks, found.test.outcome) == (5, "no_better")
    assert "unfinished" not in in_process("report", "better")
    assert "2 of them errors" in in_process(
        "export", "better", "--format=results", "--where=split=test", "--out=published"
    )


def test_a_strangers_search_is_continued_only_with_trust(search):
    search(max_cost=10)
    plan = json.loads(Path("better/run.json").read_text())
    plan["search"]["options"] |= {"reflection_model": "openai/theirs", "reflection_options": DOLLAR}
    Path("better/run.json").write_text(json.dumps(plan))
    search.server.requests.clear()
    for again in (search, lambda: hab.resume("better", harness=Asks)):
        with pytest.raises(hab.HabError, match="made elsewhere"):
            again()
    assert search.server.requests == []
    assert optimization.read(hab.resume("better", harness=Asks, trust=True)).reflection_model == "openai/theirs"


@pytest.mark.parametrize(("n_patients", "n_test"), [(12, 6), (30, 10)])
def test_a_small_clinic_holds_out_enough_patients_to_show_a_difference(search, n_patients, n_test):
    write_clinic(Path("small"), n_patients - 1, 1)
    found = search(source="small", max_attempts=None, dry_run=True)
    assert abs(len(found.test_tasks) - n_test) <= 1 and len(found.test_tasks) >= 6 and found.test_fraction > 0.1
    assert len({*found.train_tasks, *found.test_tasks}) == n_patients


def test_ctrl_c_says_how_to_go_on(search):
    def script(request):
        os.kill(os.getpid(), signal.SIGINT)
        time.sleep(0.2)
        return mendable(request)

    search.server.script = script
    done = CliRunner().invoke(shell, [*COMMAND, "--concurrency=1"], catch_exceptions=False)
    assert done.exit_code == 130 and "Next: hab resume better" in done.stdout


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--task=*_train*", "--yes"], "Add patients: there are only 4"),
        (["--test-fraction=0.03"], r"Give --test-fraction 0\.\d+\. With --yes"),
        (["--max-attempts=19"], "the final test takes 12.*Give at least 20"),
        (["--until-failures=3"], "takes no --until-failures"),
        (["--shard=1/2"], "takes no --shard"),
        (["--where=split=train"], "splits the patients itself"),
        (["--model=openai/other"], "2 variants"),
        (["--target=system_promt"], "Did you mean system_prompt"),
        (["--target=max_steps"], "not a text"),
        (
            ["--reflection-model=openai/dear", "--max-cost=5", '--option=price={"input": 1, "output": 1}'],
            "--reflection-o",
        ),
        (["--learn-from=nowhere"], "not a run"),
        (['--reflection-option=extra_body={"api_key": "sk-0123456789abcdefghijklmn"}'], "holds a key"),
        (["--source=sample", "--task=*clinic*", "--task=*sample*1"], "Only some of these tasks are restricted"),
    ],
)
def test_what_cannot_work_is_refused_before_any_call(search, flags, words):
    with pytest.raises(hab.HabError, match=f"(?s){words}"):
        in_process(*COMMAND, *flags)
    assert search.server.requests == [] and not Path("better").exists()


def test_restricted_text_goes_to_no_default_model_and_unjudged_patients_cost_nothing(search):
    with pytest.raises(hab.HabError, match="only to a model that you name"):
        search(model=None, reflection_model="openai/named")
    with pytest.raises(hab.HabError, match="uses no model"):
        search(harness="bm25", model=None, options=None)
    Path("clinic/qrels.txt").unlink()
    with pytest.raises(hab.HabError, match="No task has a right answer"):
        search()
    assert search.server.requests == []


def test_a_named_model_reflects_at_the_agents_own_address(search, monkeypatch):
    with ScriptedModel() as usual:
        monkeypatch.setenv("OPENAI_BASE_URL", f"{usual.url}/v1")
        search(options={"base_url": f"{search.server.url}/v1"}, reflection_model="openai/reflects")
    assert [each.body["model"] for each in search.reflections] == ["reflects"] and usual.rejected == []


def test_a_dry_run_shows_the_division_and_writes_nothing(search):
    said = in_process(*COMMAND, "--dry-run", "--attempts=2")
    assert "up to 126 on 4 tasks of training patients" in said and "then 24 to compare" in said
    assert not Path("better").exists()


def test_without_gepa_it_says_how_to_install_it(search, monkeypatch):
    find_spec = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda name, *more: name != "gepa" and find_spec(name, *more))
    with pytest.raises(hab.HabError, match=r"pip install '\.\[optimize\]'"):
        in_process(*COMMAND)
