"""Whatever a caller or its model writes is either recorded or refused with a clear error."""

import tempfile
from contextlib import suppress
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

import hab
from hab_env import messages as caller_messages

TEXT = st.text(st.characters() | st.sampled_from("\ud800\0"), max_size=8)
ANYTHING = st.recursive(
    st.none() | st.booleans() | st.floats() | TEXT,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(TEXT, inner, max_size=2),
    max_leaves=3,
)
FUNCTION = st.fixed_dictionaries({}, optional={"name": ANYTHING, "arguments": ANYTHING})
CALL = st.fixed_dictionaries({"function": FUNCTION}, optional={"id": ANYTHING})
FIELDS = dict.fromkeys(("content", "refusal", "reasoning_content", "thinking", "extra_content"), ANYTHING)
REPLY = st.fixed_dictionaries(
    {"role": st.just("assistant")}, optional={**FIELDS, "tool_calls": st.lists(CALL, max_size=2)}
)


@given(REPLY)
@settings(max_examples=200)
def test_an_accepted_reply_can_be_recorded_and_given_back_to_finish(message):
    with tempfile.TemporaryDirectory() as folder, suppress(hab.HabError):
        reply = caller_messages.read_reply(message)
        recorder = hab.Recorder(Path(folder, "journal.jsonl"))
        recorder.add(reply)
        (again,) = caller_messages.read_conversation(caller_messages.write_messages([reply]), None).events
        assert again.tool_calls == reply.tool_calls
        assert len(recorder.trajectory().turns) == 1
