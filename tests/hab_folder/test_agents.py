"""Three agents that know nothing of hab each run from one command, are recorded exactly, and replay."""

import pytest

import hab
from hab.testing import Call, Say
from support.folders import AGENTS

pytestmark = pytest.mark.slow

HELPERS = ["openai/gpt-5-nano", "openai/text-embedding-3-small"]


@pytest.mark.parametrize(
    ("folder", "command", "helpers"),
    [("plain", "python agent.py", []), ("sdk", "screener", HELPERS), ("node", "npm start", [])],
)
def test_it_passes_is_recorded_exactly_and_replays(serve, run, answer, tmp_path, monkeypatch, folder, command, helpers):
    steps = [Call("bash", {"command": "head -c 19 data/topic.txt"}), Call("bash", {"command": answer}), Say("Done.")]
    server = serve(lambda request: steps[request.turn] if request.tools else Say("Read, then list."))
    made = run(agent_dir=AGENTS / folder, command=command, helper_model=helpers)

    (attempt,) = made.attempts()
    assert (attempt.passed, attempt.stop_reason, attempt.error) == (True, "completed", None)
    recorded = made.trajectory(attempt).numbered_steps
    assert [step.turn.helper for step in recorded] == [*helpers[:1], None, None, None]
    for step, request in zip(recorded, server.requests, strict=True):
        texts = {role: [e.text for e in step.shown if getattr(e, "role", "") == role] for role in ("system", "user")}
        assert texts["user"] == [request.prompt] == [made.task(attempt.task_id).instruction]
        assert texts["system"] == ([request.system] if request.system else [])
        assert tuple(event.text for event in step.shown if isinstance(event, hab.ToolResult)) == request.results
        assert tuple(tool.name for tool in step.conversation.tools) == request.tools
        assert request.body["model"] == (step.turn.helper or attempt.model).removeprefix("openai/")
    assert "A 58-year-old woman" in server.requests[-1].results[0]
    assert len(server.embedded) == len(helpers[1:])
    assert (made.path / attempt.journal).with_name("stdout.txt").read_text().endswith("Done.\n")

    n_calls = len(server.requests), len(server.embedded)
    monkeypatch.delenv("OPENAI_API_KEY")
    assert [each.result for each in hab.replay(made, out=tmp_path / "again")] == ["reproduced"]
    assert (len(server.requests), len(server.embedded)) == n_calls
