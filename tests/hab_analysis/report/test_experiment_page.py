"""The commands of docs/tutorial.md, with scripted models, and invented patients in place of TREC's."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from hab.testing import Call, Say, ScriptedModel
from support.commands import ledger
from support.matching import grades, nct, write_source

pytestmark = pytest.mark.slow

PAGE = (Path(__file__).parents[3] / "docs/tutorial.md").read_text()
N_TASKS = 6


def play(request):
    """Every model passes with the careful prompt, and only one with the short."""
    is_right = request.body["model"] == "gpt-5" or "every criterion" in request.prompt
    trials = " ".join(map(nct, range(3)))
    command = f"printf '%s\\n' {trials} > /workspace/submission/eligible_trials.txt"
    return Call("bash", {"command": command}) if is_right and not request.turn else Say("Done.")


def test_the_tutorial_runs_and_prints_what_it_shows(tmp_path):
    write_source(tmp_path / "patients", {topic: grades(3, 3) for topic in range(1, N_TASKS + 1)})
    script = "".join(re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL)).replace("--source trec-2022", "--source patients")
    assert "--source patients" in script
    with ScriptedModel(play) as server:
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        environment = {**os.environ, **server.env, "PATH": path, "COLUMNS": "110"}
        done = subprocess.run(["bash", "-ec", script], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr

    attempts = ledger(tmp_path / "runs" / "prompts")
    assert (len(attempts), len({attempt["variant"] for attempt in attempts})) == (8 * N_TASKS, 8)
    first_report, comparison = re.findall(r"```text\n(.*?)```", PAGE, re.DOTALL)
    assert comparison.endswith("The better instruction is careful.\n")
    for part in (*first_report.split("...\n"), *comparison.split("...\n")):
        assert part.rstrip() in done.stdout
    assert "instruction=careful" in (tmp_path / "results.tex").read_text()
    assert "instruction=careful" in (tmp_path / "chart.svg").read_text()
    assert "every criterion" not in (tmp_path / "results.html").read_text()
