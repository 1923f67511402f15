"""Reports name each variant, and never pool two that differ."""

import pytest

import hab
from hab.record import query
from support.records import RunBuilder

LOOP = "bash-loop anthropic/model-a"


@pytest.fixture
def make(tmp_path):
    def run(name, text, tasks=("a", "b"), **fields):
        """A run in which each task's instruction is `text`, with the task's name for `{}`."""
        built = RunBuilder(tmp_path / name)
        for task in tasks:
            built.task(task, instruction=text.format(task))
            built.add(task, **fields)
        return built.path

    return run


@pytest.fixture
def rows(command):
    return lambda *given: {g["variant"]: g["n_scored"] for g in command("report", *given, "--json").json()["groups"]}


def test_one_name_for_two_settings_gives_two_variants(make, rows, command):
    low, high = (make(n, "Go.", variant="mine", metadata={"options": f"effort={n}"}) for n in ("low", "high"))
    again = make("again", "Go.", variant="mine", metadata={"options": "effort=low"})
    assert rows(low, again) == {"mine": 4}
    assert rows(low, high, again) == {f"mine ({LOOP} effort=low)": 4, f"mine ({LOOP} effort=high)": 2}
    assert len(rows(low, high, "--where", "variant=mine*high)")) == 1


def test_an_edited_instruction_file_is_another_variant_even_on_other_tasks(make, rows):
    named = {"variant": f"{LOOP} instruction=A", "metadata": {"instruction": "A"}}
    first, shard, edited = make("1", "Go.", **named), make("2", "Go.", "cd", **named), make("3", "Run.", "e", **named)
    assert rows(first, shard) == {f"{LOOP} instruction=A": 4}
    found = rows(first, shard, edited)
    assert sorted(found.values()) == [1, 4]
    assert all(name.startswith(f"{LOOP} instruction=A#") for name in found)
    assert rows(first, shard, edited, "--where", "instruction=A") == found


def test_instructions_that_vary_by_task_are_one_variant_until_they_conflict(make, rows):
    first, shard, other = make("1", "Treat {}."), make("2", "Treat {}.", "bc"), make("3", "Cure {}.")
    assert rows(first, shard) == {LOOP: 4}
    assert sorted(rows(first, shard, other).values()) == [2, 4]
    runs = [hab.Run(path) for path in (first, shard, other)]
    assert {str(entry.agent) for entry in query.scan_named(runs)} == rows(first, shard, other).keys()


def test_every_command_uses_the_name(make, command, tmp_path):
    run = make("run", "Go.", "a", variant="careful")
    assert "careful" in command("report", run).out
    assert "careful, attempt" in command("show", run, "--where", "variant=careful").out
    command("report", run, "--html", tmp_path / "page.html")
    assert '"agent":"careful"' in (tmp_path / "page.html").read_text()


def test_branches_are_counted_apart_from_fresh_attempts(tmp_path, command):
    run = RunBuilder(tmp_path / "run")
    branch = {"parent_attempt_id": run.add("a", passed=False).attempt_id, "branch_kind": "rollout"}
    for task in "aab":
        run.add(task, metadata=branch)
    [group] = command("report", run.path, "--json").json()["groups"]
    wanted = {"pass_rate": 0, "n_scored": 1, "n_unscored_tasks": 0, "n_branched": 3, "cost_usd": 0.01, "biased": False}
    assert wanted.items() <= group.items()
    assert group["notes"] == ["Left out, as replays or branches of other attempts: 3 attempts (3 passed, cost $0.030)."]
    assert "3 of 3" in command("report", run.path, "--where", "verdict=pass").out
    assert "pass (rollout)" in command("show", run.path, "--where", "task_id=b").out


def test_an_attempt_with_neither_verdict_nor_reward_is_in_no_figure(tmp_path, command):
    run = RunBuilder(tmp_path / "run")
    run.add("a", passed=None)
    assert "neither a verdict nor a reward: 1 attempt" in command("report", run.path).out
    assert "no verdict" in command("show", run.path).out
    run.add("b")
    [group] = command("report", run.path, "--json").json()["groups"]
    assert (group["pass_rate"], group["mean_reward"]) == (1, 1)


@pytest.mark.slow
def test_instructions_with_one_file_name_are_distinguished_by_their_folders(tmp_path, command):
    flags = []
    for name in ("old/A.md", "new/A.md", "new/B.md"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(name)
        flags += ["--instruction", tmp_path / name]
    done = command("run", "--harness", "bm25", "--source", "sample", *flags, "--dry-run", columns=200)
    assert all(f"instruction={name}" in done.out + done.err for name in ("old/A", "new/A", "B"))


def test_only_what_differs_is_added_to_a_name(make, rows, command):
    def at(name, address, code="c0", tasks="ab", **fields):
        return make(name, "Go.", tasks, metadata={"model_address": address, "harness_code": code}, **fields)

    right, shard, wrong = at("right", "a1"), at("shard", "a1", tasks="c"), at("wrong", "a2", passed=False)
    other_model, edited = at("other", "a3", model="openai/m"), at("edited", "a1", "c1")
    assert rows(right, shard, other_model) == {LOOP: 3, "bash-loop openai/m": 2}
    assert rows(right, shard, wrong) == {f"{LOOP} model_address=a1": 3, f"{LOOP} model_address=a2": 2}
    assert rows(right, edited) == {f"{LOOP} harness_code=c0": 2, f"{LOOP} harness_code=c1": 2}
    assert rows(right, wrong, "--where", "model_address=a2") == {f"{LOOP} model_address=a2": 2}
    assert f"model_address=a2 is in {wrong}" in command("report", right, wrong, columns=300).out
    [found] = command("compare", right, wrong, "--factor", "model_address", "--json").json()["comparisons"]
    assert (found["a"]["name"], found["b"]["name"], found["difference"]) == ("a1", "a2", -1)


@pytest.mark.parametrize("names", [(None, None), ("first", "second")])
def test_the_gate_pairs_variants_whose_code_and_address_changed(tmp_path, command, names):
    for side in ("base", "new"):
        run = RunBuilder(tmp_path / side)
        for name, harness in zip(names, ("bash-loop", "bash-loop" if names[0] else "pi"), strict=True):
            code = side if harness == "bash-loop" else "same"
            run.add(harness=harness, variant=name, metadata={"harness_code": code, "model_address": f"{side}{name}"})
    gate = command("compare", tmp_path / "base", tmp_path / "new", "--fail-if-worse", 0, "--json").json()["gate"]
    assert [check["outcome"] for check in gate["checks"]] == ["not_worse"] * 2


def test_attempts_that_lack_a_revision_share_the_row_of_the_rest_of_their_run(make, rows, tmp_path):
    resumed = RunBuilder(tmp_path / "resumed")
    resumed.add("a")
    resumed.add("b", metadata={"harness_code": "c1", "model_address": "a1"})
    assert rows(resumed.path) == {LOOP: 2}
    assert sorted(rows(resumed.path, make("bare", "Go.", "cde")).values()) == [2, 3]


def test_errors_at_a_mistyped_address_or_before_the_judge_make_no_row(tmp_path, command):
    run = RunBuilder(tmp_path / "run")
    run.add(error="provider", metadata={"model_address": "typo"})
    run.add(metadata={"model_address": "a1", "judge": "openai/j"})
    [group] = command("report", run.path, "--json").json()["groups"]
    assert (group["variant"], group["n_error"], group["pass_rate_bounds"]) == (LOOP, 1, None)


def test_a_judge_in_one_suite_renames_nothing_in_another(tmp_path, command):
    plain, judged = RunBuilder(tmp_path / "plain"), RunBuilder(tmp_path / "judged", suite="other")
    plain.add()
    judged.add(metadata={"judge": "openai/j"})
    groups = command("report", plain.path, judged.path, "--json").json()["groups"]
    assert [group["variant"] for group in groups] == [LOOP, LOOP]
