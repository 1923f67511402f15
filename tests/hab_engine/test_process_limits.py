"""Too few open files, and two commands that want one folder."""

import os
import resource
import subprocess

import pytest
from click.testing import CliRunner

import hab
from hab.files import build_folder
from hab.testing import Call, ScriptedModel
from hab_branch import locating
from hab_branch.commands import locate
from support import commands

pytestmark = pytest.mark.slow


def run_with_100_files(out, concurrency, env):
    flags = ["--harness=bash-loop", "--source=sample", "--limit=1", f"--attempts={concurrency}", "--retries=0"]
    return subprocess.run(
        [*commands.HAB, "run", *flags, f"--concurrency={concurrency}", f"--out={out}"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (50, 100)),
        env=os.environ | env,
        capture_output=True,
        text=True,
        timeout=200,
    )


def test_more_attempts_than_the_open_files_allow_are_refused_with_a_number_that_works(tmp_path):
    with ScriptedModel([Call("bash", {"command": "sleep 0.5"})]) as server:
        refused = run_with_100_files(tmp_path / "run", 64, server.env)
        assert (refused.returncode, list(tmp_path.iterdir())) == (2, [])
        assert "may have 100" in refused.stderr and "--concurrency 5 or less" in refused.stderr
        assert run_with_100_files(tmp_path / "run", 5, server.env).returncode == 0


@pytest.mark.parametrize("is_current", [False, True])
def test_of_two_commands_that_make_one_folder_the_later_is_told_and_changes_nothing(tmp_path, monkeypatch, is_current):
    (out := tmp_path / "out").mkdir()
    monkeypatch.chdir(out if is_current else tmp_path)
    with pytest.raises(hab.HabError, match="Another command wrote"), build_folder(out) as draft:
        (draft / "file").write_text("later")
        (out / "file").write_text("earlier")
    assert [path.read_text() for path in tmp_path.rglob("*") if path != out] == ["earlier"]


def test_a_second_locate_is_refused_while_the_first_has_yet_to_write_anything(tmp_path, monkeypatch):
    run = hab.run(harness="nop", source="sample", limit=1, out=tmp_path)
    said = []

    def begin_another(*_):
        monkeypatch.undo()
        said.append(str(CliRunner().invoke(locate, [str(run.path)]).exception))
        raise SystemExit

    monkeypatch.setattr(locating, "Locator", begin_another)
    CliRunner().invoke(locate, [str(run.path)])
    said.append(str(CliRunner().invoke(locate, [str(run.path)]).exception))
    assert ["Another hab locate" in each for each in said] == [True, False]
