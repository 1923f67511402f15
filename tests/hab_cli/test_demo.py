"""`hab demo` through the real bash loop, sandbox and search, on one of its tasks and without the baselines."""

import pytest

import hab
import hab_cli.demo
from hab.record import labels
from support.reading import command

pytestmark = pytest.mark.slow

__all__ = ["command"]


def test_the_located_step_is_one_at_which_the_scripted_model_cut_its_output(command, tmp_path, monkeypatch):
    monkeypatch.setattr(hab_cli.demo, "_BASELINES", ())
    monkeypatch.setattr(hab_cli.demo, "_TASKS", (*hab_cli.demo._TASKS, "--limit=1"))
    for name in ("SCRIPTED_BASE_URL", "SCRIPTED_API_KEY"):
        monkeypatch.setenv(name, "")  # So that they are put back.
    done = command("demo", "--out", tmp_path / "demo")
    run = hab.Run(tmp_path / "demo")

    def cuts(attempt):
        turns = enumerate(run.trajectory(attempt).turns, 1)
        return [step for step, turn in turns if "| head" in str(turn.reply.tool_calls)]

    attempts = list(run.attempts())
    assert {attempt.model for attempt in attempts} == {"scripted/scripted-careful", "scripted/scripted-hasty"}
    assert {attempt.passed for attempt in attempts if not cuts(attempt)} == {True}
    ((fail, found),) = [(each, found) for each in attempts if (found := labels.location(run, each))]
    assert found.decisive_step in cuts(fail)
    (rollouts,) = run.related()
    assert {attempt.status for attempt in rollouts.attempts()} == {"scored"}
    page = run.path / "report.html"
    assert page.as_uri() in done.err and found.detail in page.read_text()
    assert "Warning" not in done.err
