"""The model is shown the recorded history, in each protocol, whatever the agent holds."""

import attrs
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hab
import hab_models
from hab.testing.scripted_requests import input_items, read_request
from hab_engine.replay.history import RecordedHistory
from hab_models.calls import Call
from hab_models.clients import DIALECTS
from hab_models.clients.upstream import WireRequest
from hab_models.editing import show

PICTURE = hab.Image("image/png", b"\x89PNG\r\n\x1a\n")
TOOLS = [hab.Tool("bash", "Run.", {"type": "object"})]
texts = st.sampled_from(["7", "17", "a\nb", "@x"])


def turn(number, *results):
    calls = tuple(hab.ToolCall(f"c{number}-{at}", "bash", {"command": f"job {number}"}) for at in range(len(results)))
    answers = (
        hab.ToolResult(call.id, text, images=images) for call, (text, images) in zip(calls, results, strict=True)
    )
    return [hab.Reply(tool_calls=calls, finish="tool_calls"), *answers]


@st.composite
def histories(draw):
    """Five turns, of which a compaction has kept the last few. A reminder may follow any of them."""
    history = [hab.Message("system", draw(texts))] * draw(st.booleans()) + [hab.Message("user", draw(texts))]
    for number in range(draw(st.integers(0, 4)), 5):
        results = [(draw(texts), draw(st.sampled_from([(), (), (PICTURE,)]))) for _ in range(number % 2 + 1)]
        reply, *answers = turn(number, *results)
        history += [reply, *draw(st.permutations(answers))] + [hab.Message("user", draw(texts))] * draw(st.booleans())
    return history


def sent(api, memory, own):
    settings = attrs.evolve(hab_models.resolve("anthropic/m", {}), api=api)
    body = DIALECTS[api].write_request(settings, own, TOOLS)
    call = Call(WireRequest(api, body, from_agent=True), DIALECTS[api].read_history(body), TOOLS)
    show(call, settings, memory.shown(call.history))
    return call


def said(history):
    return [(type(event), event.text, getattr(event, "images", ()), getattr(event, "call_id", "")) for event in history]


@pytest.mark.parametrize("api", DIALECTS)
@given(own=histories(), recorded=histories(), live=texts)
def test_a_later_request_is_valid_and_begins_with_the_recorded_history(api, own, recorded, live):
    if api == "chat":  # An agent's own client has no way to put an image in a result.
        own = [attrs.evolve(event, images=()) if isinstance(event, hab.ToolResult) else event for event in own]
    memory, later = RecordedHistory(lambda reply: reply), turn(9, (live, ()))
    memory.learn(own, recorded)
    assert memory.learn(own, recorded) == [], "a difference is new only once"
    call = sent(api, memory, own + later)
    body = call.request.body
    assert said(DIALECTS[api].read_history(body)) == said(call.history) == said(recorded + later)
    read_request(api, "", {}, body, input_items(body))
    assert str(body).count("cache_control") <= 4


def test_an_agents_cache_marks_and_other_fields_stay():
    mark = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}
    billing = {"type": "text", "text": "x-anthropic-billing-header: 1"}

    def body(prompt, output):
        call = {"type": "tool_use", "id": "c", "name": "bash", "input": {}}
        result = {"type": "tool_result", "tool_use_id": "c", **mark, "content": output}
        messages = [
            {"role": "user", "content": [{"type": "text", "text": "Go."}]},
            {"role": "system", "content": [], "output_config": {"effort": "low"}},
            {"role": "assistant", "content": [call]},
            {"role": "user", "content": [result]},
        ]
        return {"system": [billing, {"type": "text", "text": prompt, **mark}], "messages": messages, "top_k": 3}

    own, recorded = body("Today", "17"), body("Then", "23")
    call = Call(WireRequest("messages", own, from_agent=True), DIALECTS["messages"].read_history(own), ())
    memory = RecordedHistory(lambda reply: reply)
    memory.learn(call.history, DIALECTS["messages"].read_history(recorded))
    show(call, hab_models.resolve("anthropic/m", {}), memory.shown(call.history))
    assert call.request.body == recorded


def test_a_transcript_quotes_the_recorded_results_and_other_texts_are_left_alone():
    def history(*results):
        return [hab.Message("user", "Aged 17"), *(e for at, text in enumerate(results) for e in turn(at, (text, ())))]

    memory = RecordedHistory(lambda reply: reply)
    memory.learn(history("17\n", "count: 17", "17", "x" * 900), history("23\n", "count: 17", "5", "y" * 900))
    transcript = "job 0\n[out]: {}\njob 1\n[out]: count: 17\njob 2\n[out]: {}\njob 3\n[out]: {} [cut]"
    for text, expected in {
        transcript.format(17, 17, "x" * 300): transcript.format(23, 5, "y" * 300),
        "Aged 17": "Aged 17",
        "A sister of 17": "A sister of 17",
    }.items():
        assert [each.event.text for each in memory.shown([hab.Message("user", text)])] == [expected]
