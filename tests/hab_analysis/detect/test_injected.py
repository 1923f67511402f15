"""A slip that `hab inject` really planted leaves no mark in a transcript."""

import pytest
from click.testing import CliRunner

import hab
from hab.shell import shell
from hab.testing import ScriptedModel
from hab_analysis.detect.transcripts import transcript_of
from support.slipping import Habits, SlippingAgent, build_tasks

pytestmark = pytest.mark.slow


def test_the_transcript_differs_from_its_parents_only_in_what_was_said(tmp_path, monkeypatch):
    agent = SlippingAgent(build_tasks(["sample"], tmp_path / "tasks"), lambda *_: Habits(None), n_notes=2)
    with ScriptedModel(agent) as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        parent = hab.run(harness="bash-loop", model="anthropic/m", source="sample", limit=1, out=tmp_path / "run")
        arguments = ["inject", str(parent.path), "--kind=wrong_id", "--yes", "--out", str(tmp_path / "injected")]
        done = CliRunner().invoke(shell, arguments, catch_exceptions=False)
    assert done.exit_code == 0, done.output
    child = hab.Run(tmp_path / "injected")
    before, after = (transcript_of(run.trajectory(next(run.attempts()))) for run in (parent, child))
    pairs = list(zip(before.passages, after.passages, strict=True))
    assert all((a.step, a.conversation, a.role) == (b.step, b.conversation, b.role) for a, b in pairs)
    was, planted = next((a, b) for a, b in pairs if a != b)
    assert (planted.step, planted.role) == (next(child.attempts()).metadata["slip_step"], "call")
    assert planted.text.count("NCT") == was.text.count("NCT")
    assert not any(word in after.text.lower() for word in ("slip", "inject", "wrong_id", "branch"))
