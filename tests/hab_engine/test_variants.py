"""An agent in a run is a named variant, and two that differ are never one."""

import hashlib
from pathlib import Path

import pytest

import hab
from hab.testing import Say, ScriptedModel
from support.commands import hab as command

pytestmark = pytest.mark.slow

FIRST_TASK = {"source": "sample", "limit": 1}


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in (("A.md", "Be careful."), ("B.md", "Be quick."), ("other/A.md", "Be bold.")):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
    with ScriptedModel(lambda _: Say("None suits.")) as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        yield server


def test_two_prompts_run_together_and_a_model_and_a_prompt_are_added_later(server):
    run = hab.run(harness="bash-loop", model="anthropic/m", instruction=["A.md", "B.md"], **FIRST_TASK, out="run")
    Path("A.md").write_text("Edited.")
    hab.resume("run", model="anthropic/n")
    hab.resume("run", model="anthropic/n")
    hab.resume("run", model="anthropic/n", instruction="other/A.md", name="bold")

    sent = sorted((request.body["model"], request.prompt) for request in server.requests)
    prompts = ["Be careful.", "Be quick."]
    assert sent == sorted([*((model, prompt) for model in "mn" for prompt in prompts), ("n", "Be bold.")])
    attempts = {attempt.variant: attempt for attempt in run.attempts()}
    names = {f"bash-loop anthropic/{model} instruction={name}" for model in "mn" for name in "AB"}
    assert attempts.keys() == {*names, "bold"}
    assert len({attempt.task_sha256 for attempt in attempts.values()}) == 1
    facts = [attempts["bold"].metadata[key] for key in ("variant", "instruction", "instruction_sha256")]
    assert facts == ["bold", "A", hashlib.sha256(b"Be bold.").hexdigest()]


def test_a_dry_run_shows_each_variant_of_flags_and_of_a_job_file(server):
    flags = ["--harness", "bash-loop", "--harness", "nop", "--model", "anthropic/m", "--source", "sample", "--dry-run"]
    sweep = ["--option", "max_steps=3", "--option", "max_steps=4", "--option", "temperature=0"]
    shown = command("run", *flags, *sweep, "--instruction", "A.md", "--instruction", "other/A.md").stdout
    assert shown.startswith("18 attempts on 3 tasks")
    names = [line.partition(":")[0] for line in shown.splitlines()[1:7]]
    assert len(set(names)) == 6
    assert sum("max_steps=3 temperature=0 instruction=" in name for name in names) == 2
    assert sum("instruction=other/A" in name for name in names) == 3

    agent = "- {import_path: 'hab_harbor:Agent', model_name: anthropic/m, kwargs: {harness: bash-loop, %s}}\n"
    Path("job.yaml").write_text("agents:\n" + agent % "instruction: A.md, variant: careful" + agent % "max_steps: 9")
    shown = command("run", "-c", "job.yaml", "--source", "sample", "--dry-run").stdout
    assert "  careful: bash-loop with anthropic/m instruction=A" in shown
    assert "  bash-loop with anthropic/m max_steps=9" in shown


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"instruction": ["A.md", "B.md"], "name": "x"}, "names one new variant, and there are 2"),
        ({"options": [f"key{n}={value}" for n in range(40) for value in "ab"]}, "over 1,000 variants"),
        ({"instruction": "missing.md"}, "Cannot read missing.md"),
    ],
)
def test_a_sweep_that_cannot_work_is_refused(server, given, message):
    with pytest.raises(hab.HabError, match=message):
        hab.run(harness="nop", **FIRST_TASK, out="run", **given)
    assert not Path("run").exists()


def test_a_key_under_any_name_stays_out_of_the_files_of_a_variant(server, monkeypatch):
    monkeypatch.setattr("hab.redaction._declared", set())
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    monkeypatch.delenv("OPENAI_API_KEY")
    monkeypatch.setenv("LAB_CRED", server.key)
    Path("A.md").write_text(f"Use {server.key}.")
    given = {"harness": "bash-loop", "model": "anthropic/m", **FIRST_TASK}
    run = hab.run(**given, options={"api_key_var": "LAB_CRED", "system_prompt": "A.md"}, instruction="A.md", out="run")
    assert [path for path in run.path.rglob("*") if path.is_file() and server.key.encode() in path.read_bytes()] == []
    with pytest.raises(hab.HabError, match="extra_body holds a key"):
        hab.run(**given, options={"extra_body": '{"auth": {"api_key": "sk-abcdef"}}'}, out="refused")


def test_a_harness_can_read_what_lies_beside_its_file(server):
    class Configured(hab.Harness):
        name, needs_model = "configured", False

        def __init__(self, config: str = ""):
            self.config = Path(config)

        async def run(self, instruction, sandbox, model, recorder):
            recorder.note(own=self.config.read_text(), has_neighbour=self.config.with_name("B.md").exists())

    run = hab.run(harness=Configured, options={"config": "A.md"}, **FIRST_TASK, out="run")
    Path("A.md").write_text("Edited.")
    hab.resume("run", harness=Configured, attempts=2)
    notes = [run.trajectory(attempt).notes for attempt in run.attempts()]
    assert [(each["own"], each["has_neighbour"]) for each in notes] == [("Be careful.", True), ("Be careful.", False)]
