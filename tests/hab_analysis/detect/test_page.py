"""The detector commands of docs/guides/error-steps.md, on a real run."""

import itertools
import json
import shlex

import pytest
from click.testing import CliRunner

from hab.shell import shell
from hab.testing import Call, Say, ScriptedModel
from support.manual import examples

pytestmark = pytest.mark.slow

FIRST, *OTHERS = (block.splitlines() for block in examples("guides/error-steps.md", "Test a detector", "sh"))


def test_four_commands_go_from_a_run_to_a_scored_detector(tmp_path, monkeypatch):
    def script(request):
        if not request.tools:
            return Say(json.dumps({"score": float("| head -1" in request.prompt), "step": 1}))
        if request.turn:
            return Say("Done.")
        gold = "".join(path.read_text() for path in tmp_path.glob("runs/first/tasks/*/tests/gold.txt"))
        cut = "| head -1" if (number := next(numbers)) % 2 else ""
        return Call("bash", {"command": f"echo '{gold}' {cut} > submission/eligible_trials.txt # {number}"})

    numbers = itertools.count()
    monkeypatch.chdir(tmp_path)
    with ScriptedModel(script) as server:
        outputs = []
        for line in itertools.chain(FIRST, *OTHERS):
            done = CliRunner().invoke(shell, shlex.split(line)[1:], env=server.env, catch_exceptions=False)
            assert done.exit_code == 0, done.output
            outputs.append(" ".join(done.stdout.split()))
    assert len(FIRST) == 4 and "figure value 95% interval auroc 1.000" in outputs[2]
    assert "num_submitted auroc 1.000" in outputs[2]
    assert (tmp_path / "runs" / "first.html").is_file()
    assert "## Baselines" in (tmp_path / "datasets" / "detection" / "README.md").read_text()
