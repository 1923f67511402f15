import json
import shutil

import pytest

import hab
from hab.record.marks import Mark, read_marks, store_mark
from hab.testing import Fail, Say, ScriptedModel
from hab_matching.recipe import digest
from support.commands import hab as run_hab
from support.commands import ledger
from support.records import RunBuilder

TASKS = [f"clinical_trial_matching_sample_task_{n}" for n in (1, 2, 3)]


def write_index(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def without(row, trial, tasks):
    """The row with a smaller gold. The recipe leaves the trial out of the pool too."""
    pool = hab.Task.load(tasks / row["task_id"]).private("pool_ncts.txt").decode().split()
    gold = [each for each in row["gold"] if each != trial]
    pool.remove(trial)
    changed = {"gold": gold, "n_gold": len(gold), "gold_sha256": digest(gold), "gold_source": "llm-audit:test"}
    return row | changed | {"n_pool": len(pool), "pool_sha256": digest(pool)}


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def folder(tmp_path_factory, command):
    """`run` is bm25's on the sample, with one trial fewer in the second task than `rows` has."""
    folder = tmp_path_factory.mktemp("rescore")
    command("index", "--source", "sample", "--out", folder / "full.jsonl")
    command("build", "--source", "sample", "--out", folder / "tasks")
    first, second, third = map(json.loads, (folder / "full.jsonl").read_text().splitlines())
    index = write_index(folder / "given.jsonl", [first, without(second, second["gold"][0], folder / "tasks"), third])
    run_hab("run", "--harness", "bm25", "--source", "sample", "--index", index, "--out", folder / "run")
    return folder


@pytest.mark.slow
def test_readers_notes_go_with_their_attempts(folder, tmp_path, command):
    run = hab.Run(shutil.copytree(folder / "run", tmp_path / "run"))
    noted, damaged, _ = (attempt.attempt_id for attempt in run.attempts())
    store_mark(run, noted, mark := Mark(1, "The gold is wrong.", "Ann", "2026-01-01"))
    (run.path / "marks" / f"{damaged}.json").write_text("{")
    assert "The new run lacks those notes." in command("rescore", run.path, "--out", tmp_path / "new").err
    new = hab.Run(tmp_path / "new")
    assert [read_marks(new, attempt.attempt_id) for attempt in new.attempts()] == [(mark,), (), ()]


@pytest.mark.slow
def test_new_gold_gives_a_new_run_with_new_labels(folder, tmp_path, command):
    run, out = folder / "run", tmp_path / "new"
    before, old = snapshot(run), {line["task_id"]: line for line in ledger(run)}
    [miss] = command("explain", run, "--json", "--where", f"task_id={TASKS[0]}").json()
    first, second, _ = map(json.loads, (folder / "given.jsonl").read_text().splitlines())
    index = write_index(tmp_path / "index.jsonl", [without(first, miss["nct_id"], folder / "tasks"), second])

    done = command("rescore", run, "--index", index, "--out", out)

    assert "2 attempts rescored, 1 changed" in done.out
    assert TASKS[2] in done.err
    assert snapshot(run) == before
    new = {line["task_id"]: line for line in ledger(out)}
    flipped, metadata = new[TASKS[0]], new[TASKS[0]]["metadata"]
    assert (old[TASKS[0]]["passed"], flipped["passed"], metadata["gt_event_identified"]) == (False, True, False)
    assert (metadata["causes"], metadata["recall_top_50"], metadata["gold_source"]) == ([], 1, "llm-audit:test")
    assert (metadata["rescored_from"], metadata["inputs_changed"]) == (old[TASKS[0]]["attempt_id"], True)
    assert metadata["attempt_id"] == flipped["attempt_id"] != old[TASKS[0]]["attempt_id"]
    assert flipped["task_sha256"] == hab.Run(out).task(TASKS[0]).sha256()
    same = new[TASKS[1]]["metadata"]
    renamed = {key: same[key] for key in ("attempt_id", "run_id", "rescored_from")}
    assert same == old[TASKS[1]]["metadata"] | renamed

    assert "other inputs" in command("report", out, "--html", tmp_path / "page.html").out
    assert command("explain", out, "--json", "--where", f"task_id={TASKS[0]}").json() == []
    assert "pass" in command("show", out, TASKS[0]).out
    command("export", out, "--format", "atif", "--out", tmp_path / "dataset")
    [compared] = command("compare", run, out, "--json").json()["comparisons"]
    assert [flip["task_id"] for flip in compared["flipped"]] == [TASKS[0]]
    assert "two scorings" in command("report", run, out, expect=2).err
    assert "Rescore its original" in command("rescore", out, expect=2).err


@pytest.mark.slow
def test_gold_that_the_agent_never_had_gives_no_verdict(folder, tmp_path, command):
    done = command("rescore", folder / "run", "--index", folder / "full.jsonl", "--out", tmp_path / "new", expect=1)
    assert "which the agent did not have" in done.err
    lines = {line["task_id"]: line for line in ledger(tmp_path / "new")}
    assert [lines[task]["status"] for task in TASKS] == ["scored", "error", "scored"]
    assert lines[TASKS[1]]["passed"] is None
    assert not {"gt_event_identified", "passed", "reward", "recall", "causes"} & lines[TASKS[1]]["metadata"].keys()


@pytest.mark.slow
def test_rescoring_an_unfinished_run_does_not_get_it_through_the_gate(folder, tmp_path, command):
    half = shutil.copytree(folder / "run", tmp_path / "half")
    (half / "run.json").write_text(json.dumps(json.loads((half / "run.json").read_text()) | {"attempts": 2}))
    for run, status in ((folder / "run", 0), (half, 3)):
        command("rescore", run, "--out", out := tmp_path / str(status))
        said = command("compare", folder / "run", out, "--fail-if-worse", 0.05, expect=status, columns=300).out
        assert ("rescored from an unfinished run" in said) == bool(status)


@pytest.mark.slow
def test_rescore_says_when_the_source_is_not_read(folder, tmp_path, command):
    assert "add --source" in command("rescore", folder / "run", "--out", tmp_path / "new").err


@pytest.mark.slow
def test_nothing_is_overwritten_or_left_half_done(folder, tmp_path, command):
    run, taken = folder / "run", tmp_path / "taken"
    taken.mkdir()
    (taken / "notes.txt").write_text("mine")
    assert "never overwritten" in command("rescore", run, "--out", taken, expect=2).err
    assert "inside the run" in command("rescore", run, "--out", run / "new", expect=2).err
    (taken / "index.jsonl").write_text("no index")
    command("rescore", run, "--index", taken / "index.jsonl", "--out", tmp_path / "new", expect=2)
    assert list(tmp_path.iterdir()) == [taken]


def test_a_task_is_written_only_under_its_own_name(tmp_path, command):
    run = RunBuilder(tmp_path / "runs" / "run")
    run.add("a")
    definition = run.path / "tasks" / "a" / "task.toml"
    definition.write_text(definition.read_text().replace('id = "a"', 'id = "../../../elsewhere"'))
    assert "under that name" in command("rescore", run.path, expect=2).err
    assert list((tmp_path / "runs").iterdir()) == [run.path]


class Judged(hab.Suite):
    name = "invented"
    tasks = cases = None

    def default_judge(self, task):
        return "openai/gpt-5-mini"

    async def score(self, task, submission, judge):
        reply = await judge.complete([hab.Message("user", submission.answer.decode())])
        return hab.Score(float(reply.text == "Correct"), reply.text == "Correct")


def test_a_judge_is_asked_again_and_its_fault_gives_no_verdict(tmp_path, command, install, monkeypatch):
    install(Judged())
    run = RunBuilder(tmp_path / "run")
    outage = run.add("a", error="judge", answer=b"right")
    run.add("a", passed=False, answer=b"right", regrades=outage.attempt_id, usage=hab.Usage())
    run.add("b", answer=b"unreadable")
    assert "OPENAI_API_KEY" in command("rescore", run.path, expect=2).err
    with ScriptedModel(lambda request: Say("Correct") if request.prompt == "right" else Fail(400)) as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        (run.path / "run.json").write_text(json.dumps({"format": 1, "judge_options": {"temperature": 0.5}}))
        judge = "--judge", "anthropic/claude-haiku-4-5", "--judge-option", "max_tokens=77"
        command("rescore", run.path, *judge, expect=1)
    asked = {tuple(map(request.body.get, ("model", "max_tokens", "temperature"))) for request in server.requests}
    assert asked == {("claude-haiku-4-5", 77, None)}
    failed, mended, refused = ledger(tmp_path / "run-rescored")
    assert (failed["status"], mended["passed"], refused["status"]) == ("error", True, "error")
    assert mended["regrades"] == failed["attempt_id"]
    assert mended["judge_usage"]["cost_usd"] > 0


def test_the_agents_order_has_bounds_where_a_verdict_is_missing(tmp_path, command, install, monkeypatch):
    install(Judged())
    run = RunBuilder(tmp_path / "run")
    for harness, error in (("pi", "provider"), ("pi", None), ("bash-loop", None), ("bash-loop", "filtered")):
        run.add(harness=harness, error=error)
    with ScriptedModel(lambda _: Say("Correct")) as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        said = command("rescore", run.path).out
    assert "model-a (100%, bounds 50% to 100%) = pi anthropic/model-a (100%)" in said
