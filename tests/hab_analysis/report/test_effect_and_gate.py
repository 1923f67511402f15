"""`hab compare --factor` and `--fail-if-worse`."""

import csv
import io
import itertools
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from hab.record import query
from hab_analysis.results import gate, pairing
from support.records import RunBuilder


def add(run, results, model="m", prompt="default", **metadata):
    """One character a task: 1 a pass, 0 a fail, e an error, and a dot a task that was not tried."""
    facts = {"instruction": prompt, "instruction_sha256": prompt} | metadata
    for task, result in enumerate(results):
        if result != ".":
            outcome = {"error": "provider"} if result == "e" else {"passed": result == "1"}
            run.add(f"task_{task}", model=f"x/{model}", metadata=facts, trajectory=None, answer=None, **outcome)
    return run


@pytest.fixture
def new(tmp_path):
    return lambda name, suite="invented": RunBuilder(tmp_path / name, suite)


def test_a_factor_is_paired_across_the_others_in_several_runs(new, command):
    runs = [new(name) for name in "123"]
    add(add(runs[0], "00000000", "m", "short"), "11111110", "m", "careful")
    add(runs[1], "00000001", "n", "short")
    add(runs[2], "11110001", "n", "careful")
    add(runs[2], "11111111", "strong", "short")
    arguments = ("compare", *(run.path for run in runs), "--factor", "instruction")
    found = command(*arguments, "--json").json()
    assert found["effects"] == [
        {"suite": "invented", "factor": "instruction", "levels": ["careful", "short"], "best": "careful"}
    ]
    [each] = found["comparisons"]
    assert (each["n_tasks"], each["difference"], each["ahead"]) == (8, -11 / 16, "careful")
    assert each["p_value"] == pytest.approx(binomtest(7, 7).pvalue)
    assert [(part["shared"], part["a"], part["b"]) for part in each["parts"]] == [
        ("x/m", 7 / 8, 0),
        ("x/n", 5 / 8, 1 / 8),
    ]
    assert each["notes"] == ["Left out, with no task scored on both sides: x/strong."]
    assert command(*arguments).out.endswith("The better instruction is careful.\n")
    assert next(csv.DictReader(io.StringIO(command(*arguments, "--format", "csv").out)))["b.name"] == "short"


def test_a_factors_comparison_is_written_as_a_page(new, command, tmp_path):
    run = add(add(new("run"), "0" * 6, "m", "short"), "1" * 6, "m", "careful")
    command("compare", run.path, "--factor", "instruction", "--html", tmp_path / "page.html")
    assert "careful is ahead by more than chance" in (tmp_path / "page.html").read_text()
    command("compare", run.path, new("none").path, "--fail-if-worse", 0, "--html", tmp_path / "page.html", expect=3)


def test_a_task_under_many_models_is_still_one_task(new, command):
    run = new("run")
    for model in "mnopq":
        add(add(run, "000", model, "short"), "111", model, "careful")
    text = " ".join(command("compare", run.path, "--factor", "instruction").out.split())
    assert all(part in text for part in ("p = 0.250", "on 3 tasks: that takes 6", "do not show which instruction"))


@pytest.mark.parametrize(("tasks", "best"), [(6, None), (7, "80")])
def test_the_best_of_several_levels_must_beat_each_after_adjustment(new, command, tasks, best):
    run = new("run")
    for steps, result in (("5", "0"), ("20", "0"), ("80", "1")):
        add(run, result * tasks, options=f"max_steps={steps} temperature=0")
    found = command("compare", run.path, "--factor", "max_steps", "--json").json()
    assert (found["effects"][0]["levels"], found["effects"][0]["best"]) == (["5", "20", "80"], best)
    assert [each["adjusted_p_value"] for each in found["comparisons"]] == pytest.approx([1, 6 / 2**tasks, 6 / 2**tasks])
    assert "adjusted p" in command("compare", run.path, "--factor", "variant", columns=200).out


def test_a_factor_that_is_constant_or_confounded_is_refused(new, command):
    run = add(add(new("run"), "1", "m", "short"), "0", "n", "careful").path
    assert "one of: model, instruction, variant" in command("compare", run, "--factor", "prompt", expect=2).err
    assert "differ in model alone" in command("compare", run, "--factor", "model", expect=2).err
    assert "its own sides" in command("compare", run, "--factor", "model", "--fail-if-worse", 0, expect=2).err
    assert "which side is the base" in command("compare", run, "--fail-if-worse", 0, expect=2).err
    assert "3 sides" in command("compare", run, run, run, expect=2).err


def test_branches_and_blank_attempts_are_not_compared(new, command):
    a, b = add(new("a"), "00"), add(new("b"), "0")
    add(b, "11", parent_attempt_id="other")
    b.add("task_1", model="x/m", passed=None, metadata={"instruction_sha256": "default"})
    done = command("compare", a.path, b.path, "--json")
    assert [(each["n_tasks"], each["difference"]) for each in done.json()["comparisons"]] == [(1, 0)]
    assert "2 attempts" in done.err


@pytest.mark.parametrize(
    ("base", "changed", "margin", "status"),
    [
        ("1111111111", "1111111110", 0.05, 1),
        ("1111111111", "1111111110", 0.1, 0),
        ("1111111000", "0111111111", 0, 0),
        ("1111111111", "111111111e", 0.05, 3),
        ("1111111111", "111111111.", 0.05, 3),
        ("111111111e", "111111111e", 0.05, 3),
        ("1111111110", "111111111e", 0.05, 0),
        ("1111111111", "001111111e", 0.05, 1),
        ("1111111111", "eeeeeeeeee", 0.05, 3),
        ("1111111111", "", 0.05, 3),
        ("", "", 0.05, 3),
        ("1", "0", 5, 2),
        ("1", "0", "nan", 2),
    ],
)
def test_the_gates_status(new, command, base, changed, margin, status):
    runs = add(new("base"), base).path, add(new("new"), changed).path
    done = command("compare", *runs, "--fail-if-worse", margin, "--format", "markdown", expect=status)
    assert done.out.startswith({0: "## Gate passed", 1: "## Gate failed", 2: "", 3: "## Gate undecided"}[status])


def test_one_variants_gain_does_not_hide_anothers_loss(new, command):
    base, changed = add(add(new("base"), "1" * 8), "0" * 8, "n"), add(add(new("new"), "0" * 8), "1" * 8, "n")
    arguments = ("compare", base.path, changed.path, "--fail-if-worse", 0.05)
    found = command(*arguments, "--json", expect=1).json()
    assert [(check["shared"], check["outcome"]) for check in found["gate"]["checks"]] == [
        ("x/m", "worse"),
        ("x/n", "not_worse"),
    ]
    text = command(*arguments, "--where", "model=n", "--format", "markdown").out
    assert all(part in text for part in ("The gate fails if", "smallest difference", "luck alone"))


def test_a_missing_reward_with_no_bounds_leaves_the_gate_undecided(new, command):
    base, changed = new("base"), new("new")
    base.add("a", passed=None, reward=10)
    changed.add("a", passed=None, reward=7)
    command("compare", base.path, changed.path, "--fail-if-worse", 2, expect=1)
    base.add("b", passed=None, reward=10)
    assert "unknown" in command("compare", base.path, changed.path, "--fail-if-worse", 2, expect=3).out


@given(st.lists(st.tuples(*[st.sampled_from("01e")] * 2), min_size=1, max_size=4), st.sampled_from([0, 0.25, 0.4]))
def test_the_gate_decides_only_when_every_way_of_filling_the_gaps_agrees(tmp_path_factory, tasks, margin):
    sides = list(zip(*tasks, strict=True))
    a, b = (query.read([add(RunBuilder(tmp_path_factory.mktemp("gate") / "run"), side).run]) for side in sides)
    sums = (
        {sum(way) for way in itertools.product(*((0, 1) if r == "e" else (int(r),) for r in side))} for side in sides
    )
    answers = {(before - after) / len(tasks) > margin for before, after in itertools.product(*sums)}
    wanted = "undecided" if len(answers) == 2 else "worse" if answers.pop() else "not_worse"
    assert gate.gate(pairing.pair_up(a, b), margin).outcome == wanted


def plan(run, n_tasks):
    tasks = {f"task_{n}": None for n in range(n_tasks)}
    stored = {"format": 1, "agents": [{"harness": "bash-loop", "model": "x/m"}], "tasks": tasks}
    (run.path / "run.json").write_text(json.dumps(stored))
    return run.path


@pytest.mark.parametrize(("results", "status"), [("11..", 3), ("00..", 3), ("111e", 0), ("1111", 0)])
def test_attempts_that_were_never_tried_leave_the_gate_undecided(new, command, results, status):
    runs = plan(add(new("base"), results.replace("0", "1")), 4), plan(add(new("new"), results), 4)
    done = command("compare", *runs, "--fail-if-worse", 0.3, "--format", "markdown", expect=status)
    assert ("is unfinished" in done.out) == (results != "1111")


@pytest.mark.parametrize("form", ["table", "markdown", "latex", "json", "csv"])
def test_a_report_says_that_its_run_is_unfinished(new, command, form):
    done = command("report", plan(add(new("run"), "1"), 3), "--format", form, columns=400)
    assert "1 of 3 attempts scored" in (done.err if form in ("json", "csv") else done.out)


def test_an_error_among_repeats_is_missing_until_a_retry_replaces_it(new, command):
    base, changed = add(add(new("base"), "11"), "11"), add(add(new("new"), "11"), "1e")
    arguments = ("compare", base.path, changed.path, "--fail-if-worse", 0.05, "--json")
    [check] = command(*arguments, expect=3).json()["gate"]["checks"]
    assert (check["missing"], check["least"], check["most"]) == (["task_1"], -0.25, 0)
    add(changed, ".1")
    command(*arguments)


@pytest.mark.parametrize(
    ("suite", "key"),
    [("trial-matching", "gold_sha256"), ("trial-matching", "pool_sha256"), ("not-installed", "eval_criterion")],
)
def test_results_that_were_scored_differently_decide_nothing(new, command, suite, key):
    base, changed = add(new("base", suite), "1", **{key: "old"}), add(new("new", suite), "1", **{key: "new"})
    assert "hab rescore" in command("compare", base.path, changed.path, "--fail-if-worse", 0, expect=3, columns=400).out
    command("compare", add(new("older", suite), "1", **{key: None}).path, changed.path, "--fail-if-worse", 0)


def test_the_gate_ignores_a_key_that_only_another_suite_declares(new, command):
    base, changed = add(new("base"), "1", gold_sha256="old"), add(new("new"), "1", gold_sha256="new")
    gated = command("compare", base.path, changed.path, "--fail-if-worse", 0, "--json").json()["gate"]
    assert gated["outcome"] == "not_worse"


@pytest.mark.parametrize(("suite", "status"), [("not-installed", 3), ("trial-matching", 0)])
def test_without_its_suite_a_changed_task_decides_nothing(new, command, suite, status):
    runs = new("base", suite), new("new", suite)
    for run, notes in zip(runs, (b"old", b"new"), strict=True):
        run.task("a", private={"notes.txt": notes})
        run.add("a")
    command("compare", *(run.path for run in runs), "--fail-if-worse", 0, expect=status)


def test_a_task_with_no_judgments_yet_is_left_out(new, command):
    runs = new("base"), new("new")
    arguments = ("compare", *(run.path for run in runs), "--fail-if-worse", 0)
    for run in runs:
        run.add("unjudged", passed=None)
    command(*arguments, expect=3)
    for run in runs:
        run.add("judged")
    command(*arguments)
    assert "no pass mark" not in command("report", runs[0].path, columns=400).out
