"""Reading and writing each protocol, with the quirks of servers that the scripted one does not have."""

import asyncio
import json

import attrs
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hab
from hab_models import resolve
from hab_models.clients import DIALECTS, chat
from hab_models.clients.dialect import DONE, Incomplete, read_call, read_tools
from hab_models.clients.sse import read_events
from support.models import APIS, BASH, assemble, chunk, written_and_read

TEXT = st.text(min_size=1).filter(str.strip)
ARGUMENTS = st.dictionaries(st.sampled_from("abc"), st.text() | st.integers())

IMAGES = st.lists(st.builds(hab.Image, st.just("image/png"), st.binary(min_size=1)), max_size=2).map(tuple)


@st.composite
def conversations(draw):
    history = [hab.Message("system", draw(TEXT)), hab.Message("user", draw(TEXT), images=draw(IMAGES))]
    for turn in range(draw(st.integers(0, 3))):
        calls = tuple(
            draw(
                st.builds(hab.ToolCall, st.just(f"c{turn}{n}"), st.just("bash"), ARGUMENTS)
                | st.builds(hab.ToolCall, st.just(f"c{turn}{n}"), st.just("bash"), st.just({}), st.text())
            )
            for n in range(draw(st.integers(0, 2)))
        )
        history.append(hab.Reply(text=draw(TEXT), tool_calls=calls, finish="tool_calls" if calls else "end"))
        results = [hab.ToolResult(call.id, draw(st.text())) for call in calls]
        results = [
            attrs.evolve(r, text=draw(TEXT | st.just("")), images=i) if (i := draw(IMAGES)) else r for r in results
        ]
        history += results or [hab.Message("user", draw(TEXT), images=draw(IMAGES))]
    return history


@pytest.mark.parametrize("api", APIS)
@given(history=conversations())
def test_a_request_reads_back_as_it_was_written(api, history):
    request = json.loads(json.dumps(DIALECTS[api].write_request(resolve("gpt-5"), history, [BASH])))
    read = DIALECTS[api].read_history(request)
    assert [(type(e), e.text, getattr(e, "tool_calls", ()), getattr(e, "call_id", "")) for e in read] == [
        (type(e), e.text, getattr(e, "tool_calls", ()), getattr(e, "call_id", "")) for e in history
    ]
    assert [getattr(event, "images", ()) for event in read] == [getattr(event, "images", ()) for event in history]
    assert read_tools(request["tools"]) == [BASH]


@st.composite
def replies(draw):
    arguments = st.tuples(ARGUMENTS, st.none()) | st.tuples(st.just({}), st.sampled_from(["", "{", "[1]", "é {}"]))
    calls = tuple(hab.ToolCall(f"c{n}", "bash", *each) for n, each in enumerate(draw(st.lists(arguments, max_size=3))))
    cached, written, plain, output = (draw(st.integers(0, 10**6)) for _ in range(4))
    return hab.Reply(
        text=draw(st.text()),
        reasoning=draw(TEXT | st.just("")),
        tool_calls=calls,
        finish=draw(st.sampled_from(["tool_calls" if calls else "end", "max_tokens", "refusal"])),
        usage=hab.Usage(cached + written + plain, output, cached, 0.0, written, output // 2),
    )


@pytest.mark.parametrize("api", APIS)
@given(reply=replies(), streamed=st.booleans())
def test_a_reply_reads_back_as_it_was_written(api, reply, streamed):
    read = written_and_read(api, reply, streamed)
    assert attrs.evolve(read, native=()) == reply
    assert written_and_read(api, read, streamed) == read, "with the provider's own blocks too"


@pytest.mark.parametrize(
    ("api", "request_", "shown"),
    [
        (
            "messages",
            {
                "messages": [
                    {"role": "user", "content": [{"type": "document", "source": {"type": "text", "data": "Hb 9"}}]}
                ]
            },
            "Hb 9",
        ),
        (
            "chat",
            {"messages": [{"role": "user", "content": [{"type": "file", "file": {"file_data": "QUJD"}}]}]},
            "QUJD",
        ),
        ("chat", {"messages": [{"role": "function", "name": "lab", "content": "Hb 9"}]}, "Hb 9"),
        ("responses", {"input": [{"type": "compaction", "encrypted_content": "gAAA"}]}, "gAAA"),
        ("responses", {"input": [{"role": "user", "content": [{"image_url": "data:image/png;base64,?"}]}]}, "base64,?"),
    ],
)
def test_a_part_that_is_neither_text_nor_an_image_is_kept(api, request_, shown):
    (event,) = DIALECTS[api].read_history(request_)
    assert shown in event.text


@given(st.lists(ARGUMENTS, min_size=1, max_size=3), st.integers(1, 9), st.data())
def test_calls_are_separated_however_a_server_numbers_them(arguments, size, data):
    index = data.draw(st.sampled_from([lambda n: {"index": n}, lambda _: {"index": 0}, lambda _: {}]))
    call_id = data.draw(st.sampled_from([lambda n: {"id": f"c{n}"}, lambda _: {"id": "same"}, lambda _: {}]))
    repeats_name, events = data.draw(st.booleans()), []
    for n, text in enumerate(map(json.dumps, arguments)):
        for at in range(0, len(text), size):
            function = {"arguments": text[at : at + size], **({"name": "bash"} if repeats_name or not at else {})}
            events.append(chunk(tool_calls=[{"function": function, **index(n), **({} if at else call_id(n))}]))
    calls = chat.read_reply(chat.repair(assemble(chat, [*events, chunk("tool_calls")])[0])).tool_calls
    assert [call.arguments for call in calls] == arguments
    assert len({call.id for call in calls} - {""}) == len(calls)


@given(st.lists(st.text(), max_size=4), st.sampled_from(["\n", "\r\n"]), st.integers(1, 40))
def test_events_survive_any_chunk_boundaries(texts, end, size):
    frames = [f": hi{end}{end}event: x{end}data: {json.dumps({'t': t}, ensure_ascii=False)}{end}{end}" for t in texts]
    data = ("".join(frames) + "data:[DONE]").encode()

    async def chunks():
        for at in range(0, len(data), size):
            yield data[at : at + size]

    async def read():
        return [event async for event in read_events(chunks())]

    assert asyncio.run(read()) == [*({"t": text} for text in texts), DONE]


@pytest.mark.parametrize("arguments", ["{", "[1]", '"text"', '{"a": NaN}', '{"a": 1e999}', "[" * 100_000], ids=range(6))
def test_non_object_arguments_are_kept_as_text(arguments):
    assert read_call("c", "bash", arguments) == hab.ToolCall("c", "bash", {}, arguments)


def test_calls_with_no_index_and_a_signature_beside_them():
    signed = {"extra_content": {"google": {"thought_signature": "abc"}}}
    body, whole = assemble(
        chat,
        [
            {"choices": [], "prompt_filter_results": []},
            chunk(role="assistant", reasoning="Hm", content=None),
            chunk(role="assistant", reasoning="m."),
            chunk(tool_calls=[{"id": "a", "function": {"name": "bash", "arguments": '{"n": 1}'}, **signed}]),
            chunk("stop", tool_calls=[{"id": "b", "function": {"name": "bash", "arguments": {"n": 2}}}]),
            DONE,
        ],
    )
    reply = chat.read_reply(body)
    assert (whole, reply.reasoning, reply.finish) == (True, "Hmm.", "tool_calls")
    assert reply.tool_calls == (hab.ToolCall("a", "bash", {"n": 1}), hab.ToolCall("b", "bash", {"n": 2}))
    (message,) = chat.write_request(resolve("gpt-5"), [reply], [])["messages"]
    assert (message["reasoning"], message["tool_calls"][0]["extra_content"]) == ("Hmm.", signed["extra_content"])


@pytest.mark.parametrize("events", [[chunk(content="Hi"), DONE], [chunk("stop")]])
def test_a_chat_stream_needs_a_finish_reason_and_an_end_marker(events):
    assert not assemble(chat, events)[1]


def test_a_chat_stream_that_ends_in_an_error_holds_no_reply():
    with pytest.raises(Incomplete, match="error"):
        chat.read_reply(assemble(chat, [chunk("error"), DONE])[0])


def test_reasoning_that_only_the_total_counts_is_output():
    assert chat.read_usage({"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 115}).output_tokens == 105
