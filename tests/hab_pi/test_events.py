import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import hab
import hab_models
from hab_pi.events import EventReader

SETTLED = '{"type":"agent_settled"}'
EXITED = hab.Output("", 0)
JSON = st.recursive(
    st.none() | st.integers() | st.sampled_from(["assistant", "system", "user", "toolResult", "stop", "text"]),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["role", "content", "type", "stopReason"]), inner),
    max_leaves=8,
)


def ended(message):
    return json.dumps({"type": "message_end", "message": message}, separators=(",", ":"), ensure_ascii=False)


def said(text, **fields):
    content = [{"type": "text", "text": text}]
    return ended({"role": "assistant", "content": content, "stopReason": "stop", **fields})


def read(path, *lines):
    path.unlink(missing_ok=True)
    recorder = hab.Recorder(path)
    reader = EventReader(recorder, hab_models.resolve("anthropic/claude-sonnet-5-5"))
    for line in lines:
        reader.read(line)
    return reader, recorder.trajectory()


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(text=st.text(), stray=st.text(), odd=JSON)
def test_no_stray_line_loses_a_turn(tmp_path, text, stray, odd):
    reader, trajectory = read(tmp_path / "steps", stray, ended(odd), stray + said(text) + "\r", SETTLED)
    reader.finish(EXITED)
    assert [turn.reply.text for turn in trajectory.turns] == [text]


def test_an_error_with_exit_0_is_raised_and_not_recorded_as_a_turn(tmp_path):
    reader, trajectory = read(tmp_path / "steps", said("", stopReason="error", errorMessage="Lost."), SETTLED)
    with pytest.raises(hab.Stop, match="Lost"):
        reader.finish(EXITED)
    assert not trajectory.turns


@pytest.mark.parametrize("lines", [[], [SETTLED], [said("a")]])
def test_exit_0_without_finished_work_is_not_completed(tmp_path, lines):
    with pytest.raises(hab.Stop):
        read(tmp_path / "steps", *lines)[0].finish(EXITED)
