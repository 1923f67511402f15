"""The guide, as printed, with the real bash loop, sandbox and scoring."""

import json
import shlex
from pathlib import Path

import pytest

from hab.record.splits import split_of
from hab_cli import practice
from support.commands import in_process, ledger
from support.manual import examples

pytestmark = pytest.mark.slow

GUIDE = "guides/improve-an-agent.md"
HEADINGS = ("See why it fails", "Try a fix at that step", "Search for a better prompt", "Publish the result")


@pytest.fixture(scope="module")
def said(tmp_path_factory):
    """What each of the guide's commands printed, by its name. The working folder is the guide's."""
    with pytest.MonkeyPatch.context() as patch, practice.serving() as variables:
        patch.chdir(tmp_path_factory.mktemp("guide"))
        for name, value in variables.items():
            patch.setenv(name, value)
        practice.write_clinic(Path("clinic"))
        lines = [
            line for heading in HEADINGS for block in examples(GUIDE, heading, "sh") for line in block.splitlines()
        ]
        assert all(line.startswith("hab ") for line in lines)
        yield {line.split()[1]: in_process(*shlex.split(line)[1:]) for line in lines}


def test_the_guide_ends_in_a_verified_better_result_on_test_patients(said):
    assert "never_opened" in said["explain"]
    branches = [(bool(line["lineage"]["edits"]), line["passed"]) for line in ledger("runs/fix")]
    assert sorted(branches) == [(False, False), (False, True), (True, True), (True, True)]
    (shown,) = examples(GUIDE, "Search for a better prompt", "text")
    assert shown.strip() in " ".join(said["optimize"].split())
    assert practice.ADVICE["never_opened"] in Path("better/prompt.md").read_text()
    assert said["verify"].splitlines()[-1].startswith("Verified")
    (result,) = json.loads(in_process("compare", "published", "--a=variant=start", "--json", "--b=variant=prompt-1"))[
        "comparisons"
    ]
    test = json.loads(Path("better/optimization.json").read_text())["test"]
    assert (result["ahead"], result["p_value"], result["difference_ci"]) == (
        "B",
        test["p_value"],
        test["difference_ci"],
    )
    assert test["p_value"] < 0.05 and len(ledger("better")) <= 24
    tested = [line for line in ledger("better") if line["metadata"]["sampling"] == "fixed"]
    assert len(tested) == 12 and {split_of(line["metadata"]["subject"]) for line in tested} == {"test"}


def test_the_reflecting_model_is_shown_the_causes_and_the_located_step(said):
    (line,) = Path("better/reflections.jsonl").read_text().splitlines()
    attempts, _, earlier = json.loads(line)["request"].partition("<earlier_attempt>")
    assert attempts.count("Cause: never_opened") >= 2 and attempts.count("About NCT") >= 2
    assert "head -n 2" in earlier.split("The error step is step 2:\n")[1].splitlines()[0]


def test_the_printed_command_runs_the_winner(said):
    (command,) = (line for line in said["optimize"].splitlines() if line.startswith("  hab run"))
    in_process(*shlex.split(command)[1:], "--limit=1", "--out=again")
    (again,), winner = ledger("again"), ledger("better")[-1]
    systems = {
        json.loads(Path(run, line["trajectory"]).read_text())["steps"][0]["message"]
        for run, line in [("again", again), *(("better", each) for each in ledger("better"))]
        if run == "again" or line["variant"] == "prompt-1"
    }
    assert systems == {Path("better/prompt.md").read_text()}
    assert again["passed"] and again["model"] == winner["model"]


def test_the_run_is_read_like_any_other_and_only_its_test_is_shown_as_fair(said):
    whole, fair = (
        json.loads(in_process("report", "better", "--json", *where)) for where in ((), ("--where=split=test",))
    )
    assert [group["biased"] for group in whole["groups"]] == [True, True]
    assert [(group["variant"], group["biased"], group["pass_rate"]) for group in fair["groups"]] == [
        ("prompt-1", False, 1),
        ("start", False, 0),
    ]
    (found,) = whole["searches"]
    assert (found["run"], found["is_better"], found["test"]["n_tasks"]) == ("better", True, 6)
    assert practice.ADVICE["never_opened"] not in json.dumps(found)
    text = in_process("report", "better")
    assert "prompt-1 (winner)" in text and "Better: on 6 tasks" in text and "unfinished" not in text
    in_process("replay", "better", "--where=variant=prompt-1", "--limit=1", "--out=replayed")
    assert [line["passed"] for line in ledger("replayed")] == [True]


def test_the_demos_shell_has_the_clinic_and_the_model(tmp_path, monkeypatch):
    assert "hab demo --shell\n" in examples(GUIDE, "Set up", "sh")[0]
    (shell := tmp_path / "shell").write_text(
        '#!/bin/sh\necho "$SCRIPTED_BASE_URL" $(ls clinic/notes | wc -l) >> seen\n'
    )
    shell.chmod(0o755)
    monkeypatch.setenv("SHELL", str(shell))
    monkeypatch.chdir(tmp_path)
    for _ in range(2):
        in_process("demo", "--shell")
    assert [line.split(":")[1] + line.split()[1] for line in Path("seen").read_text().splitlines()] == [
        "//127.0.0.164"
    ] * 2
    Path("clinic/source.toml").write_text("cutoff = 10")
    with pytest.raises(Exception, match="never overwritten"):
        in_process("demo", "--shell")
