"""What a trace looks like once it has arrived."""

import base64
import json

import attrs
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import hab
from hab_laminar import api, messages, spans
from hab_laminar.sink import LaminarSink
from support.conversations import MASKED, TASK, add_calls, looking_at, png
from support.records import INSTRUCTION, START, conversation


def delivered(laminar, run, **fields):
    attempt = run.add(**fields)
    LaminarSink().deliver(run.run, attempt)
    return laminar.traces()[attempt.trace_id]


def delivered_calls(laminar, run, calls):
    attempt = add_calls(run, calls)
    LaminarSink().deliver(run.run, attempt)
    return laminar.traces()[attempt.trace_id]


def texts(span):
    """The gist of each message in a span's input: its last part's text, result or arguments."""
    parts = (message["parts"][-1] for message in span.input)
    return [next(part[key] for key in ("content", "result", "arguments") if key in part) for part in parts]


def whole(trace, span, side):
    rest = [each for each in trace.spans if each.parent_id == span.span_id and each.name == "continued"]
    rest = sorted((each for each in rest if getattr(each, side)), key=lambda each: each.attributes["hab.part"])
    assert 1 + len(rest) == span.attributes.get(f"hab.{side}_parts", 1)
    return "".join(getattr(each, side) for each in (span, *rest))


def test_a_trace_has_a_span_for_each_turn_and_call_at_its_real_time(laminar, run):
    trace = delivered(laminar, run, trajectory=conversation(("ls", "a b"), ("cat a", "text"), reasoning="Look."))
    root = trace.root
    assert (root.name, root.input, root.output) == ("task_1", INSTRUCTION, "NCT90000001\n")
    steps = [span for span in trace.spans if span is not root]
    assert [(s.type, s.name, s.start - START, s.end - START) for s in steps] == [
        ("LLM", "model-a", 0, 1),
        ("TOOL", "bash", 1, 2),
        ("LLM", "model-a", 2, 3),
        ("TOOL", "bash", 3, 4),
        ("LLM", "model-a", 4, 5),
    ]
    assert (root.start - START, root.end - START) == (0, 7)
    for span in steps:
        assert span.parent_id == root.span_id
        assert span.attributes["lmnr.span.path"] == ["task_1", span.name]
        assert span.attributes["lmnr.span.ids_path"] == [root.span_id, span.span_id]
    assert (steps[3].input, steps[3].output) == ({"command": "cat a"}, "text")
    assert [message["role"] for message in steps[4].input] == ["system", "user", *["assistant", "tool"] * 2]
    call = {"type": "tool_call", "id": "call_1", "name": "bash", "arguments": {"command": "ls"}}
    assert steps[0].output == [{"role": "assistant", "parts": [{"type": "thinking", "content": "Look."}, call]}]
    result = {"type": "tool_call_response", "id": "call_1", "result": "a b"}
    assert steps[4].input[2:4] == [*steps[0].output, {"role": "tool", "parts": [result]}]
    assert json.loads(steps[0].attributes["gen_ai.tool.definitions"])[0]["function"]["name"] == "bash"
    assert {
        "gen_ai.system": "anthropic",
        "gen_ai.request.model": "model-a",
        "gen_ai.usage.input_tokens": 1000,
        "gen_ai.usage.output_tokens": 100,
        "gen_ai.usage.cache_read_input_tokens": 400,
        "gen_ai.usage.cost": 0.005,
    }.items() <= steps[0].attributes.items()


def test_the_verdict_is_in_the_metadata_and_changes_no_span(laminar, run):
    traces = [delivered(laminar, run, passed=passed) for passed in (True, False)]
    assert [trace.metadata["gt_event_identified"] for trace in traces] == [False, True]
    assert traces[1].metadata == run.attempts[1].metadata | {"cause_counts": '{"never_opened": 2}'}

    def unlabelled(span):
        hidden = ("lmnr.association.properties.metadata.", "lmnr.span.ids_path")
        attributes = {k: v for k, v in span.attributes.items() if not k.startswith(hidden)}
        return span.name, span.failed, span.input, span.output, attributes

    assert list(map(unlabelled, traces[0].spans)) == list(map(unlabelled, traces[1].spans))


def test_an_error_is_marked_and_has_no_verdict(laminar, run):
    trace = delivered(laminar, run, error="rate_limit", answer=None)
    assert trace.root.failed
    assert trace.root.events["exception"] == {
        "exception.type": "rate_limit",
        "exception.message": "An invented rate_limit fault.",
    }
    assert "gt_event_identified" not in trace.metadata


def test_a_harness_with_no_model_has_the_same_keys(laminar, run):
    with_one, without = (delivered(laminar, run, model=model).metadata for model in ("a/b", None))
    assert with_one.keys() == without.keys()
    assert (without["model"], without["model_provider"]) == ("none", "none")


def test_parallel_unanswered_and_malformed_calls_each_get_a_span(laminar, run):
    calls = (hab.ToolCall("a", "bash", {"command": "x"}), hab.ToolCall("b", "bash", malformed="{oops"))
    results = (hab.ToolResult("b", "not JSON", True), hab.ToolResult("a", "half a pair: \ud83d"))
    steps = (
        hab.Message("user", "Go."),
        hab.Turn(hab.Reply(tool_calls=calls), results),
        hab.Turn(hab.Reply(tool_calls=(hab.ToolCall("c", "bash", {"command": "sleep"}),))),
        hab.Message("user", "Time is up."),
    )
    trace = delivered(laminar, run, trajectory=hab.Trajectory(steps=steps), answer=b"\xff")
    assert [(span.input, span.output, span.attributes.get("hab.is_error")) for span in trace.of_type("TOOL")] == [
        ({"command": "x"}, "half a pair: ?", False),
        ("{oops", "not JSON", True),
        ({"command": "sleep"}, None, None),
    ]
    assert trace.spans[-2].input == [{"role": "user", "content": "Time is up."}]
    assert not any(span.failed for span in trace.spans)
    assert all(trace.root.start <= span.start <= span.end <= trace.root.end for span in trace.spans)


def test_a_turn_does_not_show_outputs_that_were_hidden_from_the_model(laminar, run):
    trajectory = conversation(("cat a", "old output"), ("cat b", "new output"))
    last = hab.Turn(attrs.evolve(trajectory.turns[-1].reply, hidden_results=("call_1",)))
    trace = delivered(laminar, run, trajectory=attrs.evolve(trajectory, steps=(*trajectory.steps[:-1], last)))
    span = trace.of_type("LLM")[-1]
    gap = "[hab: earlier spans hold the 2 messages left out here]"
    assert texts(span) == ["You work in a sandbox.", INSTRUCTION, gap, {"command": "cat b"}, "new output"]
    assert (span.attributes["hab.outputs_hidden"], span.attributes["hab.messages_left_out"]) == (1, 2)


def test_20_mb_of_steps_arrive_whole_in_bounded_requests_of_linear_total_size(laminar, run):
    outputs = [f"{number:04} " * 4000 for number in range(1000)]
    trace = delivered(laminar, run, trajectory=conversation(*(("cat", output) for output in outputs)))
    assert [span.output for span in trace.of_type("TOOL")] == outputs
    assert [texts(span)[-1] for span in trace.of_type("LLM")[1:]] == outputs
    for step, span in enumerate(trace.of_type("LLM"), 1):
        assert texts(span)[1] == INSTRUCTION
        n_left_out = span.attributes["hab.messages_left_out"]
        assert len(span.input) + n_left_out == 2 * step + bool(n_left_out)
    assert max(laminar.request_sizes) <= api.MAX_REQUEST_BYTES + 100
    # Each output is in its TOOL span and in the next turn's input.
    assert sum(laminar.request_sizes) < 2.2 * 20_000_000


def test_one_output_of_20_mb_arrives_whole_in_parts(laminar, run):
    output = "".join(f'é"{number}\n' for number in range(20_000)).replace("\n", "\n" + "x" * 1000)
    trace = delivered(laminar, run, trajectory=conversation(("cat", output)))
    (tool,) = trace.of_type("TOOL")
    assert whole(trace, tool, "output") == output
    _, task, _, shown = texts(llm := trace.of_type("LLM")[1])
    kept, _, note = shown.rpartition("\n")
    assert (task, llm.attributes["hab.parts_cut"]) == (INSTRUCTION, 1)
    assert len(kept) > 4_000_000
    assert output.startswith(kept)
    assert note == f"[hab: {len(output) - len(kept)} more characters are cut to fit a request]"
    assert max(laminar.request_sizes) <= api.MAX_REQUEST_BYTES + 100


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=25)
@given(output=st.text(min_size=1, max_size=400), answer=st.text(min_size=1, max_size=200))
def test_any_text_survives_being_cut_into_parts(laminar, run, monkeypatch, output, answer):
    monkeypatch.setattr(spans, "MAX_TEXT_BYTES", 40)
    trace = delivered(laminar, run, trajectory=conversation(("ls", output)), answer=answer.encode())
    assert whole(trace, trace.of_type("TOOL")[0], "output") == output
    assert whole(trace, trace.root, "output") == answer
    assert len({span.span_id for span in trace.spans}) == len(trace.spans)


@settings(max_examples=40)
@given(sizes=st.lists(st.integers(0, 3000), max_size=60), letter=st.sampled_from('x"é\x00'))
def test_messages_of_any_sizes_fit_and_keep_the_task(sizes, letter):
    task = messages.message(hab.Message("user", "t" * 900))
    given = [task, *(messages.message(hab.ToolResult("a", letter * size)) for size in sizes)]
    fitted, n_cut = messages.fit(given, 2000)
    assert messages.size(fitted) <= 2000
    assert fitted[0] == task
    assert (fitted != given) == bool(n_cut) == ("to fit a request]" in json.dumps(fitted))


def test_conversations_stay_apart_and_each_call_shows_what_it_was_sent(laminar, run):
    trace = delivered_calls(laminar, run, MASKED)
    names = {span.span_id: span.name for span in trace.spans}
    calls = trace.of_type("LLM")
    assert [names[span.parent_id] for span in calls] == [f"conversation {number}" for number in (1, 1, 2, 3, 3)]
    assert [names[span.parent_id] for span in trace.of_type("TOOL")] == [f"conversation {n}" for n in (1, 1, 3)]
    assert [len(span.input) for span in calls] == [len(call) - 1 for call in MASKED]
    assert (texts(calls[1])[2], texts(calls[2]), texts(calls[4])[2]) == ("all of a", ["Name this chat."], "[removed]")


def test_past_the_budget_for_repeats_a_rewritten_history_still_shows_what_is_new(laminar, run, monkeypatch):
    monkeypatch.setattr(messages, "_REPEAT_BYTES", 0)
    masking = delivered_calls(laminar, run, MASKED).of_type("LLM")[3]
    gap = "[hab: earlier spans hold the 1 message left out here]"
    assert texts(masking) == [TASK.text, gap, "[removed]", {"command": "cat b"}, "all of b"]


def test_an_image_is_a_blob_in_its_tool_span_and_in_the_next_input_unless_no_request_can_hold_it(laminar, run):
    small, large, huge = png("red"), hab.Image("image/png", bytes(3_000_000)), hab.Image("image/png", bytes(4_000_000))
    trace = delivered_calls(laminar, run, looking_at(small, large, huge))
    shown = [span.input[-1] for span in trace.of_type("LLM")[1:]]
    assert [span.output for span in trace.of_type("TOOL")] == [[message] for message in shown]
    *blobs, note = (message["parts"][1] for message in shown)
    assert [(blob["type"], blob["mime_type"], base64.b64decode(blob["content"])) for blob in blobs] == [
        ("blob", "image/png", image.data) for image in (small, large)
    ]
    assert "too large for a request" in note["content"]
    assert [span.attributes["hab.parts_cut"] for span in trace.of_type("TOOL")] == [0, 0, 1]
