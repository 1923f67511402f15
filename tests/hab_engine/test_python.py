"""`hab.run`, `hab.resume` and a run's tables."""

import asyncio
import concurrent.futures
import os
import signal
import subprocess
import sys
from datetime import datetime
from pathlib import Path

import pandas as pd
import polars as pl
import pytest

import hab
from hab.testing import Call, Say, ScriptedModel
from hab_matching.baselines.harnesses import Nop

pytestmark = pytest.mark.slow

FIRST_TASK = {"source": "sample", "limit": 1}


class Echo(hab.Harness):
    """Submits the text of a file."""

    name = "echo"
    needs_model = False

    def __init__(self, answer: Path, times: int = 1):
        self.answer = answer.read_bytes() * times

    async def run(self, instruction, sandbox, model, recorder):
        await sandbox.put((await sandbox.run("printf %s $HAB_ANSWER_PATH")).text, self.answer)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"harnes": "nop"}, "Did you mean harness"),
        ({"harness": "nopp"}, "Did you mean nop"),
        ({"harness": Nop()}, "harness cannot be"),
        ({"harness": dict}, "dict is not a harness"),
        ({"harness": type("Mine", (Nop,), {})}, "a name of its own"),
        ({"harness": "nop", "attempts": 0}, "attempts cannot be 0"),
        ({"harness": "nop", "max_cost": float("nan")}, "max_cost cannot be nan"),
        ({"harness": "nop", "shard": (3, 2)}, "I from 1 to N"),
        ({"harness": "nop", "metadata": {"when": object()}}, "cannot be stored"),
        ({"harness": "nop", "config": "no-such.yaml"}, "does not exist"),
        ({"harness": "bash-loop", "model": "anthropic/m"}, "ANTHROPIC_API_KEY"),
    ],
)
def test_bad_input_raises_and_leaves_nothing(tmp_path, given, message):
    with pytest.raises(hab.HabError, match=message):
        hab.run(**FIRST_TASK, out=tmp_path / "run", **given)
    assert list(tmp_path.iterdir()) == []


def test_it_works_in_a_running_loop_and_in_several_threads_at_once(tmp_path, capsys):
    async def cell():
        return hab.run(harness="oracle", **FIRST_TASK, out=tmp_path / "notebook")

    handler = signal.getsignal(signal.SIGTERM)
    with concurrent.futures.ThreadPoolExecutor() as pool:
        threads = [pool.submit(hab.run, harness=name, **FIRST_TASK, out=tmp_path / name) for name in ("nop", "oracle")]
        runs = [asyncio.run(cell()), *(each.result() for each in threads)]
    assert [[attempt.passed for attempt in run.attempts()] for run in runs] == [[True], [False], [True]]
    assert (capsys.readouterr().out, signal.getsignal(signal.SIGTERM)) == ("", handler)


def test_a_class_needs_no_package_and_its_run_keeps_the_file_that_an_option_names(tmp_path, monkeypatch, sample_tasks):
    monkeypatch.chdir(tmp_path)
    Path("answer.txt").write_bytes((sample_tasks[0] / "tests" / "gold.txt").read_bytes())
    run = hab.run(harness=Echo, options={"answer": Path("answer.txt")}, **FIRST_TASK, out="a")
    Path("answer.txt").write_text("NCT90000000\n")
    other = hab.run(harness=Echo, option="answer=answer.txt", **FIRST_TASK, out="b")

    monkeypatch.chdir("b")
    moved = (tmp_path / run.path).rename(tmp_path / "moved")
    first, second = hab.resume(moved, harness=Echo, attempts=2).attempts()
    (edited,) = hab.Run.open(tmp_path / other.path).attempts()
    assert (first.passed, second.passed, edited.passed) == (True, True, False)
    assert first.metadata["options"] == second.metadata["options"] != edited.metadata["options"]

    next(moved.glob("options/*/answer.txt")).write_text("Edited.")
    with pytest.raises(hab.HabError, match="which the option answer names, has changed"):
        hab.resume(moved, harness=Echo, attempts=3)


def test_a_file_that_holds_a_key_is_pinned_and_not_copied(tmp_path, monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", key := "sk-in-a-file-of-settings")
    (tmp_path / "settings.txt").write_text(key)
    run = hab.run(harness=Echo, options={"answer": tmp_path / "settings.txt"}, **FIRST_TASK, out=tmp_path / "run")
    assert not [path for path in run.path.rglob("*") if path.is_file() and key.encode() in path.read_bytes()]
    (tmp_path / "settings.txt").write_text("Other settings.")
    with pytest.raises(hab.HabError, match="has changed since the run began"):
        hab.resume(run.path, harness=Echo, attempts=2)


def test_tables_are_typed_and_go_straight_into_pandas_and_polars(tmp_path, monkeypatch, answer_first_task):
    with ScriptedModel([Call("bash", {"command": answer_first_task}), Say("Done.")]) as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        run = hab.run(harness=["bash-loop", "nop"], model="anthropic/m", source="sample", limit=2, out=tmp_path)
    attempts, steps, findings = map(run.table, ("attempts", "steps", "findings"))
    assert (len(attempts), len(steps)) == (4, 4)
    assert sum(row["kind"] == "miss" for row in findings) == sum(row["n_false_negatives"] for row in attempts) > 0
    for table in (attempts, steps, findings):
        assert pd.DataFrame(table).shape == pl.DataFrame(table).shape == (len(table), len(table.columns))
    assert pd.DataFrame(attempts).groupby("harness")["passed"].sum().to_dict() == {"bash-loop": 1, "nop": 0}
    assert pl.DataFrame(attempts).schema["error_kind"] == pl.String  # Although every value is null.
    assert pl.DataFrame(findings).schema["step"] == pl.Int64
    assert (steps[0]["step"], steps[0]["tools"], type(steps[0]["started_at"])) == (1, ["bash"], datetime)
    with pytest.raises(hab.HabError, match="Did you mean steps"):
        run.table("step")


def test_ctrl_c_records_the_attempt_and_then_reaches_the_script(tmp_path):
    script = f"""
import hab
class Sleeps(hab.Harness):
    name, needs_model = "sleeps", False
    async def run(self, instruction, sandbox, model, recorder):
        print("begun", flush=True)
        await sandbox.run("sleep 200")
try:
    hab.run(harness=Sleeps, source="sample", limit=1, out={str(tmp_path)!r})
except KeyboardInterrupt:
    print("caught")
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, text=True, env=os.environ) as process:
        assert process.stdout.readline() == "begun\n"
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=100)[0] == "caught\n"
    assert [attempt.status for attempt in hab.Run.open(tmp_path).attempts()] == ["cancelled"]
