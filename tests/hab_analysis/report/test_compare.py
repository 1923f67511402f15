import csv
import io
import json

import pytest
from scipy.stats import binomtest

from support.records import RunBuilder


def make(path, verdicts, first=0, **fields):
    run = RunBuilder(path)
    for number, passed in enumerate(verdicts, first):
        run.add(f"task_{number}", passed=bool(passed), trajectory=None, answer=None, **fields)
    return run


@pytest.fixture
def compare(command):
    def only(*arguments):
        [found] = command("compare", *arguments, "--json").json()["comparisons"]
        return found

    return only


def test_tasks_are_paired(tmp_path, compare, command):
    a = make(tmp_path / "a", [0] * 9 + [1, 1, 0])
    b = make(tmp_path / "b", [1] * 9 + [0, 1, 0], harness="pi", metadata={"harness_version": "9"})
    found = compare(a.path, b.path)
    assert (found["a"]["harness"], found["b"]["harness"], found["n_tasks"]) == ("bash-loop", "pi", 12)
    assert found["difference"] == pytest.approx(8 / 12)
    assert 0 < found["difference_ci"][0] < 8 / 12 < found["difference_ci"][1] <= 1
    assert found["p_value"] == pytest.approx(binomtest(9, 10).pvalue)
    assert [flip["task_id"] for flip in found["flipped"]] == [f"task_{n}" for n in range(10)]
    assert found["notes"] == []
    text = " ".join(command("compare", a.path, b.path).out.split())
    assert all(part in text for part in ("+66.7 points", "B is ahead", "task_9 100.0% 0.0%"))
    assert "A is ahead" in " ".join(command("compare", b.path, a.path, "--format", "markdown").out.split())
    [row] = csv.DictReader(io.StringIO(command("compare", a.path, b.path, "--format", "csv").out))
    assert (row["b.harness"], float(row["p_value"])) == ("pi", found["p_value"])


def test_equal_results_still_leave_doubt(tmp_path, compare):
    found = compare(make(tmp_path / "a", [1] * 5).path, make(tmp_path / "b", [1] * 5).path)
    assert (found["difference"], found["p_value"], found["flipped"]) == (0, 1, [])
    assert found["difference_ci"][0] < -0.3


def test_differing_tasks_and_versions_get_a_note(tmp_path, compare):
    a = make(tmp_path / "a", [1, 0, 0])
    b = make(tmp_path / "b", [1], first=1, task_sha256="new", metadata={"harness_version": "2.0"})
    b.add("task_2", error="provider")
    found = compare(a.path, b.path)
    assert (found["n_tasks"], found["a"]["mean"], found["b"]["mean"]) == (1, 0, 1)
    notes = " ".join(found["notes"])
    assert "only A has a verdict: 2 tasks (task_0, task_2)" in notes
    assert "different versions of 1 task (task_1)" in notes
    assert "harness_version: 1.0 and 2.0" in notes
    assert "B: 1 error" in notes


def test_differing_judges_get_a_note(tmp_path, compare, command):
    a, b = (make(tmp_path / name, [1], metadata={"judge": f"openai/gpt-5-{name}"}).path for name in ("mini", "nano"))
    other = make(tmp_path / "other", [1], harness="pi", metadata={"judge": "openai/gpt-5-nano"}).path
    assert compare(a, b)["notes"] == [
        "The sides differ in judge: openai/gpt-5-mini and openai/gpt-5-nano.",
        "A: The verdicts are a judge's: the model openai/gpt-5-mini gave them, and may be wrong.",
        "B: The verdicts are a judge's: the model openai/gpt-5-nano gave them, and may be wrong.",
    ]
    rows = [group["variant"].split()[-1] for group in command("report", a, b, "--json").json()["groups"]]
    assert rows == ["judge=openai/gpt-5-mini", "judge=openai/gpt-5-nano"]
    assert ["different judges" in command("report", run, other).out for run in (a, b)] == [True, False]


def test_a_side_can_be_several_shards(tmp_path, compare):
    shards = [make(tmp_path / f"old-{n}", [0, 0], first=2 * n).path for n in range(2)]
    new = make(tmp_path / "new, with a comma", [1] * 4).path
    assert compare(tmp_path / "old-*", new)["a"]["runs"] == list(map(str, shards))
    assert compare(f"{shards[0]},{shards[1]}", new)["n_tasks"] == 4


def test_sides_are_chosen_within_a_matrix_run(tmp_path, compare, command):
    run = make(tmp_path / "matrix", [0])
    run.add("task_0", harness="pi")
    assert compare(run.path)["difference"] == 1
    run.add("task_0", harness="pi", model="openai/model-b", passed=False)
    assert "has 3 agents" in command("compare", run.path, expect=2).err
    vague = command("compare", run.path, "--a", "harness=bash-loop", "--b", "harness=pi", expect=2)
    assert "`--b model=anthropic/model-a`" in vague.err
    found = compare(run.path, "--a", "model=model-b", "--b", "harness=pi", "--b", "model=anthropic/*")
    assert (found["a"]["model"], found["b"]["harness"], found["difference"]) == ("openai/model-b", "pi", 1)


def test_a_suite_with_no_pass_mark_is_compared_by_reward(tmp_path, compare):
    runs = [RunBuilder(tmp_path / name) for name in "ab"]
    for run, reward in zip(runs, (0.25, 0.75), strict=True):
        run.add(passed=None, reward=reward)
    found = compare(*(run.path for run in runs))
    assert (found["measure"], found["difference"]) == ("mean_reward", 0.5)


def test_sides_with_nothing_in_common_are_refused(tmp_path, command):
    a, b = make(tmp_path / "a", [1]), make(tmp_path / "b", [1], first=1)
    assert "no scored task in common" in command("compare", a.path, b.path, expect=2).err
    assert "is not a run" in command("compare", a.path, tmp_path / "none-*", expect=2).err


def test_differing_options_get_a_note(tmp_path, compare, command):
    a, b = (make(tmp_path / name, [1], metadata={"options": f"effort={name}"}).path for name in ("low", "high"))
    assert compare(a, b)["notes"] == ["The sides differ in options: effort=low and effort=high."]
    assert [group["options"] for group in command("report", a, b, "--json").json()["groups"]] == [
        "effort=high",
        "effort=low",
    ]


def test_a_flip_names_two_attempts_of_paired_variants_that_show_it(tmp_path, command):
    old, new = RunBuilder(tmp_path / "old"), RunBuilder(tmp_path / "new")
    # The first fail of one side and the first pass of the other are by different models, and model c got worse.
    for model, before, after in (("a", [0], [0]), ("b", [1], [1]), ("c", [1, 1], [1, 0]), ("d", [0, 0, 1], [1, 1, 1])):
        for run, verdicts in ((old, before), (new, after)):
            for passed in verdicts:
                run.add(model=f"anthropic/model-{model}", passed=bool(passed))
    attempts = {attempt.attempt_id: attempt for attempt in (*old.attempts, *new.attempts)}
    for sides, verdicts in (((old, new), [False, True]), ((new, old), [True, False])):
        paths = [side.path for side in sides]
        (flip,) = json.loads(command("compare", *paths, "--json").out)["comparisons"][0]["flipped"]
        chosen = [attempts[name] for name in flip["attempts"]]
        assert [(each.model, each.passed) for each in chosen] == [("anthropic/model-d", each) for each in verdicts]
        assert " ".join(name[:8] for name in flip["attempts"]) in command("compare", *paths).out
