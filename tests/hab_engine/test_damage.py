"""Damage never changes a verdict or destroys a trajectory."""

import json
import os
import shutil

import pytest

import hab
from hab.testing import Call, Say, ScriptedModel
from hab_engine.rescoring import Changes, rescore

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def server(answer_first_task):
    script = [Call("bash", {"command": f"{answer_first_task}; cat $HAB_ANSWER_PATH"}), Say("Done.")]
    with ScriptedModel(script) as server, pytest.MonkeyPatch.context() as patch:
        for name, value in server.env.items():
            patch.setenv(name, value)
        yield server


def one_attempt(out):
    return hab.run(harness="bash-loop", model="anthropic/m", source="sample", limit=1, out=out)


@pytest.fixture(scope="module")
def whole(server, tmp_path_factory):
    return one_attempt(tmp_path_factory.mktemp("whole"))


@pytest.fixture
def run(whole, tmp_path):
    return hab.Run(shutil.copytree(whole.path, tmp_path / "run"))


def cut(path, n_bytes=20):
    path.write_bytes(path.read_bytes()[:-n_bytes])


@pytest.mark.parametrize("lost", [(), ("attempt.json",), ("attempt.json", "trajectory.json")])
def test_a_cut_ledger_is_reported_and_gets_its_line_back(run, server, capsys, lost):
    (before,), calls = run.attempts(), len(server.requests)
    stored = (run.path / before.trajectory).read_bytes()
    cut(run.path / "attempts.jsonl")
    for name in lost:
        (run.path / "attempts" / before.attempt_id / name).unlink()
    assert list(hab.Run.open(run.path).attempts()) == []
    assert "cut short" in capsys.readouterr().err

    (after,) = hab.resume(run.path).attempts()
    assert (after.passed, after.usage, after.metadata) == (True, before.usage, before.metadata)
    assert ((run.path / after.trajectory).read_bytes(), len(server.requests)) == (stored, calls)


@pytest.mark.parametrize("name", ["journal.jsonl", "answer", "outcome.json"])
def test_a_damaged_file_of_an_unrecorded_attempt_is_an_error_and_the_slot_runs_again(run, name):
    (before,) = run.attempts()
    folder = run.path / "attempts" / before.attempt_id
    (run.path / "attempts.jsonl").write_bytes(b"")
    (folder / "attempt.json").unlink()
    cut(folder / name, 5)
    damaged, again = hab.resume(run.path).attempts()
    assert (damaged.error.kind, damaged.passed, again.passed) == ("damaged", None, True)
    assert name in damaged.error.message
    assert len(run.trajectory(damaged).turns) == 2


@pytest.mark.parametrize("field", ["answer", "trajectory"])
def test_rescoring_gives_no_verdict_on_a_damaged_attempt(run, tmp_path, field):
    (before,) = run.attempts()
    cut(run.path / getattr(before, field), 5)
    ((_, after),) = rescore(run, tmp_path / "again", Changes())
    assert (after.status, after.error.kind) == ("error", "damaged")
    assert "gt_event_identified" not in after.metadata


def test_rescoring_refuses_gold_that_was_edited_in_the_run(run, tmp_path):
    next(run.path.glob("tasks/*/tests/gold.txt")).write_text("NCT90000001\n")
    with pytest.raises(hab.HabError, match="has changed since it was run"):
        rescore(run, tmp_path / "again", Changes())


@pytest.mark.parametrize("variable", ["SORT_KEY", "DB_PASSWORD"])
def test_a_variable_whose_value_is_in_the_answer_changes_nothing(server, sample_tasks, tmp_path, monkeypatch, variable):
    monkeypatch.setattr("hab.redaction._task_data", set())
    monkeypatch.setenv(variable, trial := (sample_tasks[0] / "tests" / "gold.txt").read_text().split()[0])
    run = one_attempt(tmp_path / "run")
    ((before, after),) = rescore(run, tmp_path / "again", Changes())
    assert (before.passed, after.passed) == (True, True)
    assert trial in run.trajectory(before).turns[0].results[0].text


def test_a_doubtful_variable_is_a_secret_only_if_its_value_looks_like_one(monkeypatch):
    values = {"SORT_KEY": "pneumonia", "DB_PASSWORD": "arguments", "GH_TOKEN": "ghp_012345", "X_KEY": "0.50000000"}
    for name, value in values.items():
        monkeypatch.setenv(name, value)
    assert hab.redact({"arguments": " ".join(values.values())}) == {
        "arguments": "pneumonia [redacted] [redacted] 0.50000000"
    }


def test_a_read_only_run_is_refused_with_the_fix(run, monkeypatch):
    run.path.chmod(0o555)
    if os.geteuid() == 0:  # Root may write anywhere, so ask as the mode alone would answer.
        monkeypatch.setattr(os, "access", lambda path, _: bool(os.stat(path).st_mode & 0o200))  # noqa: PTH116
    with pytest.raises(hab.HabError, match=r"is read-only.*chmod"):
        hab.resume(run.path)
    run.path.chmod(0o755)


def test_the_journal_keeps_every_request_reply_and_command(whole, answer_first_task):
    (attempt,) = whole.attempts()
    lines = list(hab.Recorder(whole.path / attempt.journal).journal.lines())
    assert [line["call"] for kind, line in lines if kind in ("request", "response")] == [1, 1, 2, 2]
    assert next(line for kind, line in lines if kind == "request")["parameters"]["model"] == "m"
    commands = [line["text"] for kind, line in lines if kind == "command"]
    assert commands[-1].startswith(answer_first_task)
    assert [line["code"] for kind, line in lines if kind == "exit"] == [0] * len(commands)
    assert json.loads((whole.path / "attempts.jsonl").read_text())["format"] == 3
