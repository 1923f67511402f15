"""A program that follows the user docs of release 75419cd still works.

The Python examples run as printed, except that the sample replaces TREC's tasks and a mock replaces TRL.
"""

import ast
import json
import re
import shlex
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path
from unittest import mock

import pytest

import hab
from hab.testing import Say
from promises import documented, study
from promises.workspace import FOLDER, MODEL, reload_plugins, workspace
from support.commands import install_plugin, ledger

DOCS = FOLDER / "75419cd" / "docs"
SAMPLE = "--source sample --limit 1 --sandbox bubblewrap"


@pytest.fixture
def work(tmp_path):
    with workspace(tmp_path, "75419cd") as work:
        yield work


@pytest.fixture
def trl(monkeypatch, tmp_path):
    import datasets

    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "datasets-cache")
    monkeypatch.setitem(sys.modules, "trl", trl := mock.Mock())
    return trl


def example(name):
    return (DOCS / f"{name}.py.txt").read_text().replace('"trec-2022"', '"sample"')


def run_examples(*names):
    """Run examples as one script, and return its variables."""
    variables = {"__name__": "example"}
    for name in names:
        exec(compile(example(name), name, "exec"), variables)
    return variables


def install(work, name, module):
    install_plugin(work.env["PYTHONPATH"], module, example(name))
    reload_plugins()


def test_every_python_example_is_used_here():
    names = {file.name.removesuffix(".py.txt") for file in DOCS.glob("*.py.txt")}
    assert names == set(re.findall(r'"([a-z-]+-\d)"', Path(__file__).read_text()))


def missing(names):
    installed = documented.installed_names()
    return [name for name in names if name not in installed and (" " in name or not documented.resolves(name))]


def test_the_commands_flags_and_python_names_exist():
    assert missing((DOCS / "names.txt").read_text().splitlines()) == []


def test_a_lost_name_is_noticed():
    lost = [
        "hab gone",
        "hab run --gone",
        "hab export --format gone",
        "suite gone",
        "hab.Gone",
        "hab.Run.gone",
        "gone.a",
    ]
    assert missing(lost) == lost


def test_the_command_lines_parse(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for line in (DOCS / "commands.txt").read_text().splitlines():
        for word in shlex.split(line):  # Parsing checks that some inputs exist.
            if re.fullmatch(r"(runs|jobs|tasks)/[\w*-]+", word):
                Path(word).mkdir(parents=True, exist_ok=True)
                Path(word, "attempts.jsonl").touch()
            elif re.fullmatch(r"[\w/-]+\.(md|txt|csv|xlsx|jsonl|yaml)", word):
                Path(word).parent.mkdir(parents=True, exist_ok=True)
                Path(word).touch()
        assert documented.parse(line).command_path in line


@pytest.mark.parametrize("line", ["hab gone", "hab report . --gone", "hab report . --format gone"])
def test_a_wrong_command_line_does_not_parse(line):
    with pytest.raises(AssertionError, match="exit 2"):
        documented.parse(line)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("--harness bash-loop", "max_steps=9 exec_timeout_sec=9 max_output_chars=900 max_context_chars=9000"),
        ("--harness bash-loop", "system_prompt=Hello view_images=false reasoning_effort=low max_tokens=900"),
        ("--harness bash-loop", "temperature=1 extra_body={} api=chat api_key_var=OPENAI_API_KEY headers={}"),
        ("--harness bash-loop", """'price={"input":1,"output":2}' model_retries=1 stall_timeout_sec=9"""),
        ("--harness criteria", "parallel_calls=2 screen_batch=2 max_asks=2"),
        ("--harness pi", "pi_version=1.10.0 system_prompt=Hello append_system_prompt=Bye compaction=false"),
        ("--harness pi", "pi_skills=skill pi_extension=name@1.2.3 'pi_models={\"providers\":{}}'"),
        ("--harness random", "seed=1"),
        ("--harness nop --sandbox-option max_processes=99 --sandbox-option relay=exec", ""),
        ("--harness nop --sandbox-option override_cpus=1 --sandbox-option override_memory_mb=4096", ""),
        ("--harness nop --suite automd --suite-option hours=1 --suite-option cpus=1 --suite-option memory_mb=999", ""),
        ("--harness nop --suite medrbench --suite-option mode=free-turn", ""),
        ("--harness nop --suite encounters --suite-option max_actions=5", ""),
    ],
)
def test_the_options_are_accepted(work, flags, options):
    Path("skill").mkdir()
    Path("skill/SKILL.md").write_text("---\nname: skill\ndescription: Finds trials.\n---\n")
    options = shlex.join(f"--option={option}" for option in shlex.split(options))
    work.hab(f"run {SAMPLE} {flags} {options} --dry-run")


@pytest.mark.parametrize("flag", ["--option", "--sandbox-option", "--suite-option"])
def test_a_dry_run_refuses_an_unknown_option(work, flag):
    work.hab(f"run {SAMPLE} --harness bash-loop {flag} gone=1 --dry-run", expect=2)


def test_the_options_of_harbor_tasks_and_detectors_are_accepted(work):
    work.unpack()
    assert "rows" in work.hab(
        "tasks --suite harbor --source rows --suite-option pass_mark=0.8 --suite-option reward_key=a"
    )
    options = "--option question=Wrong? --option mode=whole --option causes=skimmed --option max_chars=90000"
    work.hab(f"detect tagged --model {MODEL} {options} --out predictions.jsonl")
    assert len(Path("predictions.jsonl").read_text().splitlines()) == 2


@pytest.mark.slow
def test_running_from_python(work, capsys):
    variables = run_examples("python-1", "python-2", "python-3")
    assert set(variables["attempts"]["variant"]) == {"random", "bm25"}
    assert [line["status"] for line in ledger("runs/b")] == ["scored"] * 2
    assert "bm25" in capsys.readouterr().out


def test_reading_a_run(work, capsys):
    work.unpack()
    shutil.copytree("matching", "runs/first")
    shutil.copytree("variants", "runs/a")
    run_examples("record-1", "python-3")
    printed = capsys.readouterr().out
    assert "task_1 3 ['never_opened', 'read_and_rejected']\n" in printed
    assert "task_1 1 2\n" in printed


@pytest.mark.slow
def test_a_renderer_and_a_sink(work):
    install(work, "plugins-1", "hab_plain")
    work.hab("build --source sample --limit 1 --renderer plain")
    assert list(Path().glob("tasks/*/instruction.txt"))
    Path("archive").mkdir()
    work.hab(f"run --harness nop {SAMPLE} --out run", env={"ARCHIVE": "archive"})
    assert [file.stem for file in Path("archive").iterdir()] == [line["attempt_id"] for line in ledger("run")]


def test_an_auditor(work):
    work.unpack()
    install(work, "audit-1", "hab_exclusion")
    work.hab("audit --auditor exclusion --option term=asthma --source gout --out votes.jsonl")
    assert [json.loads(line)["verdict"] for line in Path("votes.jsonl").read_text().splitlines()] == ["abstain"] * 4


@pytest.mark.slow
def test_a_slip(work):
    work.unpack()
    install(work, "replay-1", "hab_wrong_unit")
    steps = [[Say("He takes 300 mg."), study.read(study.ELIGIBLE[0])], study.submit(*study.ELIGIBLE)]
    work.model.script = lambda request: study.play(steps, request)
    work.hab(f"run --harness bash-loop --model {MODEL} --source gout --sandbox bubblewrap --out run")
    work.hab("inject run --kind wrong_unit --yes --out slips")
    run = hab.Run.open("slips")
    [attempt] = run.attempts()
    assert run.trajectory(attempt).turns[0].reply.text == "He takes 300 g."


@pytest.mark.slow
def test_a_harness(work):
    install(work, "write-a-harness-1", "one_shot")
    work.model.script = [Say("ls data/trials | head -4 > submission/eligible_trials.txt")]
    work.hab(f"run --harness one-shot --option timeout_sec=600 {SAMPLE} --out run")
    assert [line["metrics"]["n_predicted"] for line in ledger("run")] == [4]


@pytest.mark.slow
def test_an_agent_framework_and_its_conformance_test(work):
    install(work, "write-a-harness-2", "agents_sdk")
    Path("test_agents_sdk.py").write_text(example("write-a-harness-3"))
    command = [sys.executable, "-m", "pytest", "-q", "--basetemp", "pytest", "test_agents_sdk.py"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


@pytest.mark.slow
def test_an_image_in_a_tool_result(work):
    fragment = compile(example("models-1"), "models-1", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)

    class ShowsImage(hab.Harness):
        name = "shows-image"

        async def run(self, instruction, sandbox, model, recorder):
            history, tools = [hab.Message("user", instruction)], [hab.Tool("bash", "", {"type": "object"})]
            history.append(await model.complete(history, tools))
            given = {"call": history[-1].tool_calls[0], "data": b"\x89PNG\r\n\x1a\n", "history": history}
            await eval(fragment, given | {"hab": hab, "model": model, "tools": tools})

    work.model.script = [study.bash("ls")]
    hab.run(harness=ShowsImage, model=MODEL, source="sample", limit=1, out="run")
    assert [(line["stop_reason"], line["metadata"]["num_steps"]) for line in ledger("run")] == [("completed", 2)]
    assert len(list(Path().glob("run/attempts/*/images/*"))) == 1


def test_a_source(work):
    work.hab("new source trec-2030 --out template")
    data = Path("template/hab_trec_2030/data")
    shutil.copy(data / "topics.xml", "mirror/topics2030.xml")
    shutil.copy(data / "qrels.txt", "mirror/qrels2030.txt")
    zipfile.main(["-c", "mirror/ClinicalTrials.2030.zip", str(data / "trials")])
    install(work, "write-a-source-1", "hab_trec_2030")
    work.hab("build --source trec-2030 --out tasks")
    [config] = Path().glob("tasks/*/task.toml")
    assert hab.Task.load(config.parent).metadata["dataset"] == "Clinical Trials 2030"


@pytest.mark.slow
def test_a_suite(work):
    install(work, "write-a-suite-1", "hab_doses")
    assert "children" in work.hab("tasks --suite doses")
    work.hab("run --suite doses --harness oracle --harness nop --out run")
    assert {(line["harness"], line["passed"]) for line in ledger("run")} == {("oracle", True), ("nop", False)}
    assert "adults" in work.hab("report run")


@pytest.mark.slow
def test_an_episode(work):
    variables = run_examples("train-1")
    assert "topic.txt" in variables["text"]
    assert variables["reward"] == 0


@pytest.mark.slow
def test_a_training_loop(work):
    work.model.script = [study.bash("ls data")]
    rewards = run_examples("train-3")["rewards"]
    assert rewards and rewards == [0] * len(ledger("runs/rollouts"))


@pytest.mark.slow
def test_grpo(work, trl):
    def train():
        given = trl.GRPOTrainer.call_args.kwargs
        assert "prompt" in given["train_dataset"][0]
        assert callable(given["environment_factory"]().bash) and callable(given["reward_funcs"])

    trl.GRPOTrainer.return_value.train.side_effect = train
    run_examples("train-2")
    trl.GRPOTrainer.return_value.train.assert_called_once()


def test_loading_exported_datasets(work, trl):
    work.unpack()
    work.hab("export matching --format sft --verdict pass --test-fraction 0 --out datasets/passes")
    work.hab("export matching --format preference --test-fraction 0 --out datasets/pairs")
    run_examples("export-1", "export-2")
    assert trl.SFTTrainer.call_args.kwargs["train_dataset"][0]["messages"][-1]["content"] == "Done."
    assert {"prompt", "chosen", "rejected"} <= set(trl.DPOTrainer.call_args.kwargs["train_dataset"][0])
