import json
import os
import runpy
import site
import subprocess
import sys
import tomllib

import pytest
from click.testing import CliRunner

import hab
from hab.testing import Call, ScriptedModel
from hab_cli.new import new
from support import commands
from support.commands import install_plugin, ledger
from support.records import RunBuilder, conversation


def scaffold(*arguments):
    return CliRunner().invoke(new, ["harness", *map(str, arguments)], catch_exceptions=False)


def call(*command, env=None, cwd=None):
    done = subprocess.run(command, env={**os.environ, **(env or {})}, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """A new venv into which pip has put both kinds of package. It borrows hab and Harbor from this one."""
    folder = tmp_path_factory.mktemp("installed")
    scaffold("my-loop", "--out", folder / "loop")
    scaffold("my-cli", "--kind=cli", "--out", folder / "cli")
    call(sys.executable, "-m", "venv", "--without-pip", folder / "venv")
    python = folder / "venv" / "bin" / "python"
    (packages,) = folder.glob("venv/lib/python*/site-packages")
    (packages / "parent.pth").write_text(f"import site; site.addsitedir({site.getsitepackages()[0]!r})\n")
    has_pip = subprocess.run([python, "-c", "import pip"], capture_output=True).returncode == 0
    pip = [python, "-m", "pip", "install"] if has_pip else [python, "-m", "uv", "pip", "install", "--python", python]
    call(*pip, "--no-index", "--no-build-isolation", folder / "loop", folder / "cli")
    return folder, python


@pytest.mark.slow
def test_an_installed_scaffold_passes_its_own_tests(installed):
    folder, python = installed
    flags = ["-q", "-p", "no:cacheprovider", "--basetemp", folder / "pytest"]
    assert "10 passed" in call(python, "-I", "-m", "pytest", *flags, "tests", cwd=folder / "loop")


@pytest.mark.slow
def test_an_installed_command_line_agent_gets_a_complete_record(installed):
    folder, python = installed
    with ScriptedModel([Call("bash", {"command": "ls data/trials | head -2 > $HAB_ANSWER_PATH"})]) as server:
        flags = ["--model=openai/gpt-5-mini", "--source=sample", "--limit=1", "--out", folder / "run"]
        call(python, "-m", "hab", "run", "--harness=my-cli", *flags, env=server.env)
    (attempt,) = ledger(folder / "run")
    facts = [attempt["metadata"][key] for key in ("harness", "trajectory_source", "num_steps", "n_predicted")]
    assert facts == ["my-cli", "traffic", 2, 2]
    assert server.requests[0].prompt == hab.Run(folder / "run").task(attempt["task_id"]).instruction.strip()


def test_a_package_makes_pip_fetch_nothing(tmp_path):
    scaffold("a1", "--out", tmp_path)
    assert tomllib.loads((tmp_path / "pyproject.toml").read_text())["project"]["dependencies"] == []


@pytest.mark.parametrize("install", ["npm:@a/b@1.0.0", "pip:b[c]==1"])
def test_any_command_stays_text_in_the_generated_code(tmp_path, install):
    command = 'b --model "$MODEL" \'\\n\' """ {{ name }} é😀\nsecond line'
    scaffold("none", "--kind=cli", "--install", install, "--command", command, "--out", tmp_path)
    harness = runpy.run_path(str(tmp_path / "hab_none" / "harness.py"))["NoneHarness"]()
    assert (harness.name, harness.command, harness.toolkits()[0].name) == ("none", command, "none")


@pytest.mark.parametrize("name", ["", "My Agent", "../up", "9lives", "a--b", "a:b", "é", "a\n", "x" * 51, "pi", "cli"])
def test_an_invalid_or_taken_name_is_refused(tmp_path, name):
    with pytest.raises(hab.HabError):
        scaffold(name, "--out", tmp_path)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    "flags", [["--command=x"], ["--kind=cli", "--command=x"], ["--kind=cli", "--command=x", "--install=apt:x"]]
)
def test_options_that_do_not_go_together_are_refused(tmp_path, flags):
    with pytest.raises(hab.HabError):
        scaffold("a1", "--out", tmp_path, *flags)


@pytest.mark.parametrize("taken", ["pyproject.toml", "tests"])
def test_nothing_is_overwritten_or_half_written(tmp_path, taken):
    (tmp_path / taken).write_text("mine")
    with pytest.raises(hab.HabError):
        scaffold("a1", "--out", tmp_path)
    assert [(path.name, path.read_text()) for path in tmp_path.rglob("*") if path.is_file()] == [(taken, "mine")]


@pytest.mark.slow
def test_a_new_detector_passes_its_own_test_and_runs(tmp_path):
    root = tmp_path / "package"
    CliRunner().invoke(new, ["detector", "my-eye", "--out", str(root)], catch_exceptions=False)
    (module,) = tomllib.loads((root / "pyproject.toml").read_text())["project"]["entry-points"]["hab"].values()
    env = install_plugin(root, module, "")  # The package comes before this empty module of the same name.
    command = [sys.executable, "-m", "pytest", "-q", "tests"]
    assert "1 passed" in subprocess.run(command, cwd=root, env=os.environ | env, capture_output=True, text=True).stdout
    run = RunBuilder(tmp_path / "run")
    run.add(trajectory=conversation(("ls", "files"), ("cat", "Oops")))
    commands.hab("detect", run.path, "--detector=my-eye", "--option=pattern=oops", env=env)
    stored = json.loads((run.path / "predictions" / "my-eye.jsonl").read_bytes())
    assert (stored["score"], stored["step"], stored["model"]) == (0.5, 3, None)
