"""How attempts ended, and what a pass rate could be where verdicts are missing."""

import csv
import io

import pytest

import hab
from hab.testing import Call, Fail, Say, ScriptedModel
from hab_analysis.results.suite_columns import combine, measure
from support import commands
from support.records import RunBuilder

BARE = {"trajectory": None, "answer": None}


@pytest.fixture
def run(tmp_path):
    """Task a has a pass after a retry, a fail and a lost slot. Task b has only a lost slot, which was tried twice."""
    run = RunBuilder(tmp_path / "run")
    run.add("a", error="provider")
    run.add("a")
    run.add("a", passed=False, stop_reason="exception")
    run.add("a", error="filtered")
    run.add("b", error="provider")
    run.add("b", error="provider")
    run.add("a", harness="pi")
    return run


def test_every_form_of_report_has_the_bounds_and_the_endings(run, command, tmp_path):
    sound, buggy = command("report", run.path, "--json").json()["groups"]
    assert (sound["n_no_verdict"], sound["pass_rate_bounds"]) == (0, None)
    assert (buggy["pass_rate"], buggy["n_error"], buggy["n_no_verdict"]) == (0.5, 4, 2)
    assert buggy["pass_rate_bounds"] == pytest.approx([(1 / 3 + 0) / 2, (2 / 3 + 1) / 2])
    text = " ".join(command("report", run.path, "--svg", tmp_path / "plot.svg", columns=200).out.split())
    assert "bash-loop model-a 50.0% 16.7% to 83.3%" in text
    assert "completed exception error: provider error: filtered pi model-a 1 0 0 0 bash-loop model-a 1 1 3 1" in text
    assert "bounds 16.7% to 83.3%" in (tmp_path / "plot.svg").read_text()
    rows = list(csv.DictReader(io.StringIO(command("report", run.path, "--format", "csv").out)))
    assert [row["pass_rate_bounds_high"][:4] for row in rows] == ["", "0.83"]


def test_a_complete_run_shows_no_bounds_or_endings(run, command):
    text = command("report", run.path, "--where", "harness=pi").out
    assert "bounds" not in text and "Endings" not in text


def test_a_filter_does_not_reopen_a_slot_that_a_retry_filled(run, command):
    [group] = command("report", run.path, "--where", "verdict=error", "--where", "task_id=a", "--json").json()["groups"]
    assert (group["n_error"], group["n_no_verdict"]) == (2, 1)


@pytest.mark.parametrize(("n_lost", "ahead", "status"), [(0, "B", 0), (1, "B", 0), (3, None, 3)])
def test_a_side_cannot_win_or_pass_the_gate_by_losing_attempts(tmp_path, command, n_lost, ahead, status):
    base, new = RunBuilder(tmp_path / "base"), RunBuilder(tmp_path / "new")
    for task in "abcdefgh":
        for repeat in range(4):
            base.add(task, passed=repeat < 2, **BARE)
            new.add(task, repeat=repeat, error="filtered" if repeat < n_lost else None, **BARE)
    found = command("compare", base.path, new.path, "--fail-if-worse", 0.05, "--json", expect=status).json()
    [comparison] = found["comparisons"]
    assert (comparison["b"]["mean"], comparison["ahead"]) == (1, ahead)
    assert comparison["b"]["bounds"] == ([1 - n_lost / 4, 1] if n_lost else None)
    text = " ".join(command("compare", base.path, new.path).out.split())
    assert ("25.0% to 100.0%" in text) == ("could account for this difference" in text) == (ahead is None)


@pytest.mark.parametrize(("values", "matching"), [((True, False, False, False), None), (("ab", "b", "b", "b"), "a*")])
def test_a_rate_that_is_true_in_one_attempt_of_four_is_a_quarter(tmp_path, values, matching):
    run, column = (
        RunBuilder(tmp_path / "run"),
        hab.Column(kind="rate", key="k", field="k", title="k", matching=matching),
    )
    attempts = [run.add(metadata={"k": value}, **BARE) for value in (*values, None)]
    assert combine(column, [measure(column, attempts, attempts)]) == 0.25


@pytest.mark.slow
def test_a_run_ends_with_its_bounds_and_is_not_left_unfinished_by_a_closed_slot(tmp_path, command):
    steps = iter([Say("Done."), Call("bash", {"command": "ls"}), Fail(400)])
    with ScriptedModel(lambda _: next(steps)) as server:
        flags = ("--source", "sample", "--limit", 1, "--attempts", 2, "--concurrency", 1, "--out", tmp_path / "run")
        said = commands.hab("run", "--harness", "bash-loop", *flags, env=server.env, expect=1).stdout
    assert "0% to 50% with the 1 unscored" in said and "Not scored: 1 bad_request." in said
    assert "unfinished" not in command("report", tmp_path / "run").out
