import json

import attrs
import pytest
from harbor.models.trajectories import Trajectory as HarborTrajectory
from hypothesis import given
from hypothesis import strategies as st

import hab
from hab.files import dump_json

text = st.text(max_size=20)
tokens = st.integers(0, 10**6)
usages = st.builds(hab.Usage, tokens, tokens, tokens, st.none() | st.floats(0, 100), tokens, tokens)
calls = st.builds(hab.ToolCall, st.text(min_size=1), text, st.dictionaries(text, text, max_size=2), st.none() | text)
replies = st.builds(
    hab.Reply,
    text=text,
    reasoning=text,
    tool_calls=st.lists(calls, max_size=3).map(tuple),
    finish=st.sampled_from(["end", "tool_calls", "refusal"]),
    usage=usages,
    native=st.lists(st.dictionaries(text, text, max_size=2), max_size=2).map(tuple),
    hidden_results=st.lists(text, max_size=2).map(tuple),
)
turns = st.builds(
    lambda reply, output, failed: hab.Turn(
        reply, tuple(hab.ToolResult(c.id, output, failed) for c in reply.tool_calls)
    ),
    replies,
    text,
    st.booleans(),
)
steps = st.lists(turns | st.builds(hab.Message, st.sampled_from(["system", "user"]), text), min_size=1, max_size=4)
BASH = hab.Tool("bash", "Run it.", {"type": "object"})


@given(steps)
def test_atif_is_valid_for_harbor_and_loses_nothing(steps):
    trajectory = hab.Trajectory(steps=tuple(steps), tools=(BASH,), id="a", model="m/n", notes={"k": 1})
    stored = dump_json(trajectory.to_atif())
    HarborTrajectory.model_validate_json(stored)
    assert hab.Trajectory.from_atif(json.loads(stored)) == trajectory


def test_a_journal_gives_back_steps_and_times_with_no_key(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-never-stored")
    reply = hab.Reply(tool_calls=(hab.ToolCall("a", "bash"), hab.ToolCall("b", "bash")), started_at=5, finished_at=7)
    recorder = hab.Recorder(tmp_path / "steps")
    recorder.offer([BASH])
    recorder.add(hab.Message("user", "go"), reply, hab.ToolResult("b", "sk-never-stored"), hab.ToolResult("a", "1"))

    trajectory = hab.Trajectory.from_atif(hab.Recorder(tmp_path / "steps").trajectory().to_atif())
    results = (hab.ToolResult("b", "[redacted]"), hab.ToolResult("a", "1"))
    assert trajectory.steps == (hab.Message("user", "go"), hab.Turn(reply, results))
    assert trajectory.tools == (BASH,)
    assert (trajectory.turns[0].reply.started_at, trajectory.turns[0].reply.finished_at) == (5, 7)


def test_a_result_with_no_call_is_kept_and_marks_the_trajectory(tmp_path):
    recorder = hab.Recorder(tmp_path / "steps")
    recorder.add(hab.ToolResult("lost", "output"))
    assert recorder.trajectory().steps == (hab.Message("user", "output"),)
    assert "lost" in recorder.trajectory().notes["incomplete"]


def test_half_a_surrogate_pair_does_not_spoil_the_file(tmp_path):
    recorder = hab.Recorder(tmp_path / "steps")
    recorder.add(hab.Reply(text="a\ud83db"))
    assert HarborTrajectory.model_validate_json(dump_json(recorder.trajectory().to_atif())).steps[0].message == "a?b"


def test_an_unknown_price_makes_the_sum_unknown():
    assert hab.Usage(1, 2, 1, 0.5) + hab.Usage(1, 1, 0, None) == hab.Usage(2, 3, 1, None)


ATTEMPT = hab.Attempt(
    **dict.fromkeys(["attempt_id", "trace_id", "suite", "task_id", "task_sha256", "started_at", "finished_at"], "x"),
    repeat=0,
    agent=hab.Variant("h"),
    status="error",
    error=hab.Failure("provider", "down"),
)


def test_a_run_reads_what_it_wrote_and_refuses_a_newer_format(tmp_path):
    run = hab.Run(tmp_path)
    run.append(ATTEMPT)
    assert list(hab.Run.open(tmp_path).attempts()) == [ATTEMPT]
    (tmp_path / "attempts.jsonl").write_text(json.dumps(ATTEMPT.to_json() | {"format": 4}))
    with pytest.raises(hab.HabError, match="Upgrade"):
        list(run.attempts())


def test_a_run_cannot_name_a_file_outside_itself(tmp_path):
    (tmp_path / "private").write_text("not the run's")
    (tmp_path / "run").mkdir()
    with pytest.raises(hab.HabError, match="not a file inside it"):
        hab.Run(tmp_path / "run").submission(attrs.evolve(ATTEMPT, answer="../private"))


@pytest.mark.parametrize(
    ("event", "field"),
    [
        (hab.Reply(text=None), "Reply.text"),
        (hab.Reply(usage=None), "Reply.usage"),
        (hab.Reply(usage=hab.Usage(None)), "Reply.usage.input_tokens"),
        (hab.Reply(started_at=1.7e12), "Reply.started_at"),
        (hab.Reply(tool_calls=({"id": "a"},)), "Reply.tool_calls"),
        (hab.Reply(tool_calls=[hab.ToolCall("a", "bash", "{}")]), r"Reply.tool_calls\[0\].arguments"),
        (hab.Reply(hidden_results="abc"), "Reply.hidden_results"),
        (hab.Message("assistant", "Hello."), "Message.role"),
        ("Hello.", "An event"),
    ],
)
def test_a_step_that_no_trajectory_could_hold_is_refused_as_it_is_recorded(tmp_path, event, field):
    recorder = hab.Recorder(tmp_path / "steps.jsonl")
    with pytest.raises(TypeError, match=field):
        recorder.add(event)
    assert recorder.trajectory().steps == ()
