"""A folder of results has its runs' figures, and none of their text."""

import json
import shlex
import shutil

import attrs
import pytest

import hab
from hab.where import Where
from hab_engine.plan import Agent, Instruction
from support.answered import AGENT, answered_run, solution
from support.commands import ledger
from support.manual import DOCS, examples
from support.records import RunBuilder

#: These name a task, or an option that is hashed.
NAMES = ("notes", "variant", "variants", "options", "model", "runs", "flipped", "shared")


def figures(data):
    if isinstance(data, dict):
        return {key: figures(value) for key, value in data.items() if key not in NAMES}
    return list(map(figures, data)) if isinstance(data, list) else data


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def export(command, tmp_path):
    def run(*arguments, expect=0):
        done = command("export", *arguments, "--format", "results", "--out", tmp_path / "results", expect=expect)
        return done.err if expect else tmp_path / "results"

    return run


@pytest.mark.parametrize("data", ["study", "ward"])
def test_reports_and_comparisons_have_the_runs_figures(data, request, command):
    made = request.getfixturevalue(data)
    for words in (["report"], ["report", "--by", "split", "--test-fraction", "0.5"]):
        original, published = (command(*words, path, "--json").json() for path in (made.run, made.results))
        assert figures(published) == figures(original)
    assert sum(row["n_error"] for row in published["groups"]) == 3
    assert any(row["pass_rate_bounds"] for row in published["groups"])
    assert {row["value"] for row in published["breakdowns"]} == {"train", "test"}
    sides = "--a", "variant=a", "--b", "variant=bash*", "--json"
    original, published = (command("compare", path, *sides).json() for path in (made.run, made.results))
    assert figures(published) == figures(original)


@pytest.mark.parametrize("data", ["study", "ward"])
def test_no_note_name_prompt_address_or_path_is_published(data, request):
    made = request.getfixturevalue(data)
    assert made.word in (made.run / "attempts.jsonl").read_text()
    text = b"".join(contents(made.results).values()).decode().lower()
    assert [secret for secret in (made.word, "4711471147", str(made.run.parent), "/srv") if secret in text] == []
    assert "max_steps=9" in text
    assert made.results.stat().st_mode & 0o044 == 0o044


def test_names_that_a_harness_or_a_scorer_made_up_are_coded(ward, tmp_path, export):
    text = f"Mrs {ward.word}"
    with answered_run(tmp_path / "run", ward.source, limit=1) as run:
        (slot,) = run.plan.slots()
        run.add(slot, verdict=hab.Failure(ward.word, ""))
        attempt = run.add(slot, verdict=hab.Failure("provider", ""))
        labels = {**attempt.metadata, "padded": text, "cause_counts": {text: 1}}
        changes = {"status": "scored", "error": None, "stop_reason": ward.word, "metrics": {text: 1}}
        run.folder.run.append(attrs.evolve(attempt, attempt_id="last", metadata=labels, **changes))
    assert ward.word.encode() not in b"".join(contents(export(tmp_path / "run")).values())
    assert ledger(tmp_path / "results")[-1]["metadata"]["padded"] is True


def test_the_card_has_the_figures_the_credit_and_a_command_that_works(study, command, monkeypatch):
    card = (study.results / "README.md").read_text()
    (row,) = (row for row in command("report", study.run, "--json").json()["groups"] if row["variant"] == "a")
    assert f"| a | 4 | 7 | 1 | {row['pass_rate']:.1%} |" in card
    assert "Unaudited gold in 4 tasks" in card
    assert "| public |" in card.partition("## Credit")[2]
    _, *words = shlex.split(card.split("```sh\n")[1].split("\n")[0])
    assert words == ["verify", ".", "--source", "SOURCE"]
    monkeypatch.chdir(study.results)
    command(*words[:-1], study.source)


def test_an_export_is_the_same_each_time_and_replaces_only_an_earlier_one(study, export):
    folder = export(study.run)
    assert contents(folder) == contents(export(study.run)) == contents(study.results)
    (folder / "paper.tex").touch()
    assert "paper.tex was added" in export(study.run, expect=2)


def test_restricted_names_are_written_only_on_request_and_privately(ward, export, command):
    folder = export(ward.run, "--share-restricted")
    assert {line["task_id"] for line in ledger(folder)} == {line["task_id"] for line in ledger(ward.run)}
    assert ward.word not in (folder / "answers.jsonl").read_text()
    assert folder.stat().st_mode & 0o077 == 0
    command("verify", folder, "--source", ward.source)


@pytest.mark.parametrize(
    "words",
    [
        *(f"--where {pair}" for pair in ("passed=true", "cause=never*", "status=scored", "repeat=0", "recall=1")),
        *("--verdict pass", "--min-reward 1", "--min-graded-reward 0.5", "--cause never*", "--full-context"),
    ],
)
def test_attempts_cannot_be_picked(study, export, words):
    assert "picked attempts" in export(study.run, *words.split(), expect=2)


def test_a_flag_of_another_format_is_refused(study, export):
    assert "--balance is for" in export(study.run, "--balance", expect=2)


def test_a_choice_of_variants_and_tasks_is_stated(ward, export, command):
    chosen = "--where", "split=test", "--test-fraction", "0.5", "--where", f"topic_id=*{ward.word}*"
    folder = export(ward.run, "--variant", "a", *chosen)
    original = command("report", ward.run, "--where", "variant=a", *chosen, "--json").json()
    assert figures(command("report", folder, "--json").json()) == figures(original)
    found = command("verify", folder, "--source", ward.source, "--json").json()
    assert 0 < found["n_tasks"] < found["n_source_tasks"] == 4
    (note,) = found["notes"]
    assert "split=test (test fraction 0.5)" in note
    assert f"left out 1 variant and {4 - found['n_tasks']} task" in note
    assert note in (folder / "README.md").read_text()
    assert ward.word.encode() not in b"".join(contents(folder).values())


@pytest.mark.parametrize(
    ("data", "chosen", "said", "is_applied"),
    [
        ("study", {"globs": ("*_[123]",), "limit": 2}, "task_id=*_[123], and of those the first 2 tasks", True),
        ("ward", {"where": Where({"split": ("test",)}, 0.5)}, "split=test (test fraction 0.5)", True),
        ("ward", {"globs": ("*zyxomma*[12]",)}, "task_id=(withheld)", False),
    ],
)
def test_a_runs_choice_is_stated_and_applied_to_the_source(
    data, chosen, said, is_applied, request, tmp_path, export, command
):
    made = request.getfixturevalue(data)
    with answered_run(tmp_path / "run", made.source, **chosen) as run:
        for slot in run.plan.slots():
            run.add(slot, b"")
    folder = export(tmp_path / "run")
    found = command("verify", folder, "--source", made.source, "--strict", "--json").json()
    assert found["notes"] == [f"The run chose {said}."]
    assert found["summary"].endswith(f"on {len(run.plan.tasks)} of the source's 4 tasks.")
    assert found["cannot_check"][0].startswith("Whether a task was removed") != is_applied
    assert made.word.encode() not in b"".join(contents(folder).values())


def test_runs_on_different_sources_are_not_held_to_each_others_tasks(study, tmp_path, export, command):
    with answered_run(tmp_path / "run", "sample", limit=1) as run:
        run.add(next(run.plan.slots()), b"")
    command("verify", export(study.run, tmp_path / "run"), "--source", study.source, "--source", "sample")


def test_a_restricted_folder_and_a_run_say_how_to_be_compared(ward, command):
    assert "--format results" in command("compare", ward.run, ward.results, "--where=variant=a", expect=2).err


def test_an_unfinished_run_says_so_everywhere(study, tmp_path, export, command):
    with answered_run(tmp_path / "run", study.source, agents=(AGENT, attrs.evolve(AGENT, name="b"))) as run:
        slot = next(run.plan.slots())
        run.add(slot, solution(run.task(slot)))
    folder = export(tmp_path / "run")
    said = "unfinished, with 7 planned attempts"
    assert said in (folder / "README.md").read_text()
    assert said in command("report", folder, columns=300).out
    found = command("verify", folder, "--source", study.source, "--json", expect=1).json()
    assert [problem["detail"] for problem in found["problems"]] == ["It was planned, and not run."] * 7
    assert said in found["notes"][0]
    assert [(row["n_absent"], row["bounds"]) for row in found["variants"]] == [(3, [0.25, 1]), (4, [0, 1])]
    command("compare", folder, folder, "--fail-if-worse", "0.1", expect=3)


def test_sampling_to_a_quota_is_marked_and_is_not_unfinished(study, tmp_path, export, command):
    with answered_run(tmp_path / "run", study.source, attempts=100, until_failures=1) as run:
        for number, slot in zip(range(6), run.plan.slots(), strict=False):
            run.add(slot, solution(run.task(slot)) if number < 5 else b"")
    folder = export(tmp_path / "run")
    assert command("report", folder).out == command("report", tmp_path / "run").out
    (note,) = command("verify", folder, "--source", study.source, "--json").json()["notes"]
    assert note.startswith("Biased sampling (until-failures)")


def test_shards_make_one_plan(study, tmp_path, export, command):
    for shard in (1, 2):
        with answered_run(tmp_path / str(shard), study.source, shard=(shard, 2), attempts=3) as run:
            for slot in run.plan.slots():
                run.add(slot, solution(run.task(slot)))
    for shards, status in (("12", 0), ("1", 1)):
        folder = export(*(tmp_path / shard for shard in shards))
        command("verify", folder, "--source", study.source, "--strict", expect=status)


def test_runs_whose_instructions_share_a_name_stay_apart_and_branches_do_not_count(study, tmp_path, export, command):
    lineage = hab.Lineage(kind="branch", branch_id="b", parent_id="0" * 32, step=1)
    for name in "xy":
        agent = Agent("bash-loop", "openai/model-a", instruction=Instruction("careful", name))
        with answered_run(tmp_path / name, study.source, agents=[agent], limit=1) as run:
            (slot,) = run.plan.slots()
            run.add(slot, b"", instruction_sha256=name * 64)
            run.add(slot, solution(run.task(slot)), instruction_sha256=name * 64, lineage=lineage)
    folder = export(tmp_path / "x", tmp_path / "y")
    rows = command("report", folder, "--json").json()["groups"]
    assert [(row["instruction"], row["pass_rate"], row["n_branched"]) for row in rows] == [
        (f"careful#{name * 12}", 0, 0) for name in "xy"
    ]
    assert command("verify", folder, "--source", study.source).out.splitlines()[-1].startswith("Verified: 2 answers")


def test_a_rescored_run_is_checked_against_its_new_gold(study, tmp_path, export, command):
    source = shutil.copytree(study.source, tmp_path / study.source.name)
    qrels = source / "qrels.txt"
    qrels.write_text(qrels.read_text().replace("NCT90000005 1", "NCT90000005 2"))
    command("rescore", study.run, "--source", source, "--out", tmp_path / "rescored")
    folder = export(tmp_path / "rescored")
    original, before, published = (
        figures(command("report", path, "--json").json()) for path in (tmp_path / "rescored", study.run, folder)
    )
    assert published == original != before
    assert "rescored" in command("verify", folder, "--source", source).out
    problems = command("verify", folder, "--source", study.source, "--json", expect=1).json()["problems"]
    assert [problem["kind"] for problem in problems] == ["task"]


def test_what_cannot_be_exported_is_explained(study, tmp_path, export):
    assert "has finished yet" in export(RunBuilder(tmp_path / "empty").path, expect=2)
    (branches := RunBuilder(tmp_path / "branches")).add(metadata={"parent_attempt_id": "0" * 32})
    assert "parents' run" in export(branches.path, expect=2)
    (other := RunBuilder(tmp_path / "other")).add()
    assert "--where suite=" in export(study.run, other.path, expect=2)
    changed = shutil.copytree(study.run, tmp_path / "changed")
    next(changed.glob("tasks/*/tests/gold.txt")).write_text("NCT90000001\n")
    assert "has changed since it was run" in export(changed, expect=2)


@pytest.mark.parametrize(
    "words",
    ["show", "explain", "rescore", "replay", "export --format sft --out sft"],
)
def test_a_command_that_needs_trajectories_says_so(study, command, words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "without the trajectories" in command(*words.split(), study.results, expect=2).err


def test_the_guide_and_the_reference_are_true(study, tmp_path, command, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(study.run, "runs/first")
    shutil.copytree(study.source, "clinic")
    for line in examples("guides/results.md", "Publish results", "sh")[0].splitlines():
        command(*shlex.split(line, comments=True)[1:])
    reference = (DOCS / "reference/results.md").read_text()
    header = json.loads((study.results / "hab-results.json").read_text())
    keys = {*header, *header["plans"][0], *command("verify", study.results, "--source", "clinic", "--json").json()}
    assert [key for key in keys if f"`{key}`" not in reference] == []
