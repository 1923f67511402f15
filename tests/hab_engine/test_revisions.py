"""What a run records of its harness's code, its model's address and its judge, and of the user's own words."""

import importlib
import sys

import pytest

import hab
from hab.record.query import read
from hab.testing import Say, ScriptedModel
from hab_engine.harness_code import code_hash
from hab_engine.recording import with_verdict
from support.reading import command  # noqa: F401
from support.records import SHORT, RunBuilder
from support.suites import plain_judge

FIRST_TASK = {"source": "sample", "limit": 1}
SCRIPT = """
import hab
PROMPT, LIMIT, OUT = "Go.", 3, "runs/a"
TOOLS = [{"name": "bash"}]
seen, n_calls = [], 0

def ask():
    import helpers
    return [PROMPT, TOOLS]

class Mine(hab.Harness):
    name = "mine"

    async def run(self, instruction, sandbox, model, recorder):
        global n_calls
        n_calls += 1
        seen.append(ask()[:LIMIT])  # A remark.
"""


@pytest.fixture
def load(tmp_path_factory):
    def harness(form, source=SCRIPT, helpers="", prompt="", prompt_file="prompt.md"):
        """The class's hash and the class, from a new folder."""
        folder = tmp_path_factory.mktemp(form)
        (folder / "helpers.py").write_text(helpers)
        with pytest.MonkeyPatch.context() as patch:
            patch.syspath_prepend(folder)
            if form == "notebook":
                exec(source, scope := {"__name__": "__main__"})
                found = scope["Mine"]
            else:
                path = folder / ("mine.py" if form == "file" else "mine/__init__.py")
                path.parent.mkdir(exist_ok=True)
                path.write_text(source)
                path.with_name(prompt_file).write_text(prompt)
                found = importlib.import_module("mine").Mine
            try:
                return code_hash(found, "mine"), found
            finally:
                sys.modules.pop("mine", None)

    return harness


@pytest.mark.parametrize("form", ["package", "file", "notebook"])
def test_an_edit_changes_the_hash_and_a_move_does_not(load, form):
    edits = [('"Go."', '"Run."'), (", 3,", ", 4,"), ('"bash"', '"sh"'), ("[PROMPT, TOOLS]", "[TOOLS, PROMPT]")]
    hashes = [load(form)[0], load(form, helpers="X = 1")[0], *(load(form, SCRIPT.replace(*each))[0] for each in edits)]
    assert len(set(hashes)) == len(hashes)
    assert load(form)[0] == load(form, SCRIPT.replace("\n", "\r\n"))[0] == hashes[0]
    for name in ("prompt.md", "prompts.json"):
        before, after = (load(form, prompt=text, prompt_file=name)[0] for text in ("", "Be brief."))
        assert (before != after) == (form == "package")


def test_the_rest_of_a_script_and_a_harnesss_state_are_not_its_code(load):
    source = SCRIPT.replace("import helpers", "pass")
    before, harness = load("notebook", source)
    assert load("notebook", "\n" + source.replace("runs/a", "runs/b").replace("A remark.", ""))[0] == before
    scope = harness.run.__globals__
    scope["seen"].append("state")
    scope["n_calls"] += 1
    assert code_hash(harness, "mine") == before
    scope["PROMPT"] = "Another cell set this."
    assert code_hash(harness, "mine") != before


@pytest.mark.slow
def test_an_edit_or_another_address_before_a_resume_gets_its_own_row(tmp_path, monkeypatch, command):  # noqa: F811
    def harness(prompt):
        class Asks(hab.Harness):
            name = "asks"

            async def run(self, instruction, sandbox, model, recorder):
                await model.complete([hab.Message("user", prompt)])

        return Asks

    out = tmp_path / "run"
    with ScriptedModel(lambda _: Say("No.")) as first, ScriptedModel(lambda _: Say("No.")) as second:
        for name, value in first.env.items():
            monkeypatch.setenv(name, value)
        run = hab.run(harness=harness("a"), model="openai/ckpt", out=out, **FIRST_TASK)
        hab.resume(out, harness=harness("a"), attempts=2)
        assert {str(entry.agent) for entry in read([run])} == {"asks openai/ckpt"}
        hab.resume(out, harness=harness("b"), attempts=3)
        for name, value in second.env.items():
            monkeypatch.setenv(name, value)
        hab.resume(out, harness=harness("b"), attempts=4)
    groups = command("report", out, "--json").json()["groups"]
    assert sorted(group["n_scored"] for group in groups) == [1, 1, 2]
    assert {row["variant"] for row in run.table("attempts")} == {group["variant"] for group in groups}
    command("export", out, "--format", "detection", "--out", tmp_path / "data")
    assert "harness_code=" in (tmp_path / "data" / "README.md").read_text()
    assert first.url not in (out / "attempts.jsonl").read_text()


@pytest.mark.slow
def test_a_judge_with_other_settings_is_another_judge(tmp_path, monkeypatch):
    class Answers(hab.Harness):
        name, needs_model = "answers", False

        async def run(self, instruction, sandbox, model, recorder):
            await sandbox.run("echo Gout > $HAB_ANSWER_PATH")

    with ScriptedModel(plain_judge) as judge:
        for name, value in judge.env.items():
            monkeypatch.setenv(name, value)
        runs = [
            hab.run(harness=Answers, suite="medrbench", judge_options=options, out=tmp_path / str(n), **FIRST_TASK)
            for n, options in enumerate([{}, {"model_retries": 1}, {"temperature": 1}])
        ]
    same, retried, warmer = (str(entry.agent) for entry in read(runs))
    assert same == retried != warmer and warmer.startswith("answers judge_settings=")


@pytest.mark.slow
def test_a_version_that_is_a_number_is_recorded_as_text(tmp_path):
    class Numbered(hab.Harness):
        name, needs_model, version = "numbered", False, 2

        async def run(self, instruction, sandbox, model, recorder):
            await sandbox.run("true")

    (attempt,) = hab.run(harness=Numbered, out=tmp_path / "run", **FIRST_TASK).attempts()
    assert attempt.agent.revision.harness_version == "2"


def test_a_suites_labels_and_a_tasks_metadata_reach_the_typed_record_safely(tmp_path):
    built = RunBuilder(tmp_path / "run", suite="medrbench")
    attempt = built.add("a", metadata={"explained_step": 9})
    hab.keep_secret(key := "sk-invented-0123456789abcdef")
    score = hab.Score(0.0, False, labels={"judge": f"https://judge.example/?key={key}", "judge_settings": 7})
    line = with_verdict(attempt, built.run.task("a"), hab.Submission(answer=None), SHORT, score).to_json()
    assert key not in str(line)
    assert hab.Attempt.from_json(line).agent.revision.judge_settings == "7"
    assert line["metadata"]["explained_step"] is None


@pytest.mark.slow
def test_a_users_words_steer_nothing(tmp_path, command):  # noqa: F811
    class Prompted(hab.Harness):
        name, needs_model = "prompted", False

        def __init__(self, system_prompt: str): ...

        async def run(self, instruction, sandbox, model, recorder): ...

    metadata = {"branch_kind": "replay", "rescored_from": "x", "instruction": "y", "unjudged": "yes", "team": "blue"}
    metadata["gold_sha256"] = "mine"
    options = [{"system_prompt": f"Use k={k}"} for k in (3, 5)]
    run = hab.run(harness=Prompted, options=options, metadata=metadata, out=tmp_path / "run", **FIRST_TASK)
    entries = read([run], {"team": "blue", "user_branch_kind": "replay", "user_gold_sha256": "mine"})
    assert sorted(entry.agent.factors["system_prompt"] for entry in entries) == ["Use k=3", "Use k=5"]
    assert "Give one of: system_prompt, variant." in command("compare", run.path, "--factor", "k", expect=2).err
    groups = command("report", run.path, "--json").json()["groups"]
    assert {(group["instruction"], group["n_unjudged"]) for group in groups} == {("default", 0)}
    assert "Exported 1 of 2" in command("export", run.path, "--format", "atif", "--out", tmp_path / "data").out
