"""Token ids, from a server that gives them as vLLM does to the journal."""

import json
import random

import anthropic
import openai
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hab
from hab.record.journal import Journal
from hab.record.tokens import Tokens, TokenWriter, read_steps
from hab.testing import Call, Drop, Say
from hab.testing.scripted_steps import Raw
from support.models import ASK, BASH, asynchronous, chat_by_sdk, chunk, in_turn, model_for
from support.sdk_agents import SCRIPT, on_chat, on_messages, on_responses


@pytest.fixture
def recorder(tmp_path, server):
    server.host = "vllm"
    return hab.Recorder(tmp_path / "journal.jsonl")


def texts(recorder):
    return [each and (bytes(each.prompt).decode(), bytes(each.completion).decode()) for each in steps(recorder)]


def steps(recorder):
    return read_steps(recorder.journal.lines())


@pytest.mark.parametrize(
    ("api", "agent"),
    [
        ("messages", on_messages),
        ("chat", on_chat),
        ("chat", on_responses("whole")),
        ("responses", on_responses("by id")),
    ],
)
@asynchronous
async def test_an_agent_of_any_protocol_has_its_ids_recorded(server, recorder, api, agent):
    server.script = SCRIPT
    async with model_for(api, traffic=recorder, token_ids=True) as model:
        await agent(await model.gateway())
    assert {request.path for request in server.requests} == {"/v1/chat/completions"}
    calls = '<call>bash {"command": "a"}</call><call>bash {"command": "b"}</call>'
    (prompt, first), _, (last_prompt, last) = texts(recorder)
    assert prompt.endswith(">Be brief.<end><user>Go.<end><assistant>")
    assert (BASH.description in prompt, last_prompt.count("<tool>output<end>")) == (True, 3)
    assert (first, last) == (f"<think>Hmm.</think>Two looks.{calls}<end>", "Finished.<end>")
    one, two, three = steps(recorder)
    assert one.logprobs == [-each / 256 for each in one.completion]
    # The chat agent does not send the reasoning back.
    assert (two.extends(one), three.extends(two)) == (agent is not on_chat, True)
    usages = [(turn.reply.usage.input_tokens, turn.reply.usage.output_tokens) for turn in recorder.trajectory().turns]
    assert usages == [(len(each.prompt), len(each.completion)) for each in (one, two, three)]


@pytest.mark.parametrize("streamed", [True, False])
@asynchronous
async def test_an_agent_sees_only_what_it_asked_for(recorder, streamed):
    async with model_for("chat", traffic=recorder, token_ids=True) as model:
        gateway, messages = await model.gateway(), [{"role": "user", "content": "Go."}]
        async with openai.AsyncOpenAI(base_url=gateway.url, api_key=gateway.token) as client:
            create = client.chat.completions.with_streaming_response.create
            async with create(model=gateway.model, messages=messages, stream=streamed) as response:
                seen = await response.text()
            asked = await chat_by_sdk(client, messages, streamed=streamed, logprobs=True)
    assert ("Done." in seen, "token_ids" in seen, "logprob" in seen) == (True, False, False)
    assert [each.logprob for each in asked.logprobs.content] == steps(recorder)[1].logprobs


@asynchronous
async def test_a_translated_request_keeps_its_sampling_and_a_tool_with_no_chat_form_is_refused(server, recorder):
    own = {"chat_template_kwargs": {"enable_thinking": False}, "repetition_penalty": 1.1}
    tool = {"name": BASH.name, "input_schema": BASH.parameters}
    request = {"max_tokens": 9, "messages": [{"role": "user", "content": "Go."}], "stop_sequences": ["!"]}
    async with model_for(
        "messages", traffic=recorder, token_ids=True, temperature=0.5, extra_body={"seed": 1}
    ) as model:
        gateway = await model.gateway()
        async with anthropic.AsyncAnthropic(base_url=gateway.url, api_key=gateway.token) as client:
            await client.messages.create(
                model=gateway.model, tools=[tool], tool_choice={"type": "any"}, extra_body=own, **request
            )
            with pytest.raises(anthropic.BadRequestError, match="cannot offer a tool of the type 'bash_20250124'"):
                await client.messages.create(
                    model=gateway.model, tools=[{"type": "bash_20250124", "name": "bash"}], **request
                )
    (sent,) = server.requests
    names = ("max_tokens", "stop", "tool_choice", "temperature", "seed", *own)
    assert [sent.body[name] for name in names] == [9, ["!"], "required", 0.5, 1, *own.values()]


LOSSY = [
    {**chunk(role="assistant"), "prompt_token_ids": [1]},
    {"choices": [{"delta": {"content": "Hi"}, "token_ids": [2], "logprobs": {"content": [{"logprob": -1}]}}]},
    {**chunk("stop"), "usage": {"prompt_tokens": 1, "completion_tokens": 2}},
]


@pytest.mark.parametrize(
    ("host", "script", "kind", "words"),
    [
        (None, [], "bad_server", "gave no token ids"),
        ("openai", [], "bad_setting", "refuses the setting token_ids"),
        (None, [Raw(LOSSY)], "bad_server", "1 ids and 1 log-probabilities for a reply of 2 tokens"),
    ],
)
@asynchronous
async def test_a_server_that_does_not_give_them_all_stops_the_run_at_its_first_reply(server, host, script, kind, words):
    server.host, server.script = host, script
    async with model_for("chat", token_ids=True) as model:
        with pytest.raises(hab.Fault, match=words) as raised:
            await model.complete(ASK)
    assert (raised.value.kind, len(server.requests) + len(server.rejected)) == (kind, 1)


@asynchronous
async def test_no_key_is_stored_as_ids_not_even_of_a_failed_try(server, recorder, monkeypatch):
    monkeypatch.setenv("WARD_PASSWORD", secret := 'a "quoted" secret')
    server.script = in_turn(Drop(), Say("One."), Call("bash", {"command": f"echo {secret}"}), Say("Three."))
    async with model_for("chat", traffic=recorder, token_ids=True) as model:
        await model.complete([hab.Message("user", server.key)])
        reply = await model.complete(ASK, [BASH])
        await model.complete([*ASK, reply, hab.ToolResult(reply.tool_calls[0].id, "")], [BASH])
        await model.complete(ASK)
    assert [each and each[1] for each in texts(recorder)] == [None, None, None, "Three.<end>"]
    (discarded,) = (line["body"] for kind, line in recorder.journal.lines() if kind == "discarded")
    assert ("token_ids" in discarded, "logprob" in discarded) == (False, False)


def conversations(n_steps, template, n_parallel):
    """Calls in which `template` makes each prompt from the turns so far, each a reasoning, a reply and an output."""
    draw = random.Random(0)

    def ids(n):
        return [draw.randrange(150_000) for _ in range(n)]

    opening, chats = ids(600), [[] for _ in range(n_parallel)]
    for step in range(n_steps):
        output = ids(60)  # The conversations are shown the same, as when each reads the same file.
        for turns in chats:
            reasoning, reply = ids(30), ids(30)
            yield Tokens(template(opening, turns, step), reasoning + reply, [-0.5] * 60)
            turns.append((reasoning, reply, output))


TEMPLATES = {
    "appends": lambda opening, turns, _: opening + [n for a, b, c in turns for n in a + b + c],
    "drops reasoning": lambda opening, turns, _: opening + [n for _, b, c in turns for n in b + c],
    "has a clock": lambda opening, turns, step: [step, *opening, *(n for a, b, c in turns for n in a + b + c)],
    "drops old outputs": lambda opening, turns, step: (
        opening + [n for at, (a, b, c) in enumerate(turns) for n in a + b + (c if at > step // 2 else [])]
    ),
}


@pytest.mark.parametrize(("template", "n_parallel"), [*((name, 1) for name in TEMPLATES), ("drops reasoning", 6)])
def test_four_times_the_steps_take_about_four_times_the_space(tmp_path, template, n_parallel):
    sizes = []
    for n_steps in (12, 48):
        journal, calls = Journal(tmp_path / str(n_steps)), list(conversations(n_steps, TEMPLATES[template], n_parallel))
        for call, tokens in enumerate(calls, 1):
            journal.tokens(call, tokens, "")
            journal.reply(call, hab.Reply())
        assert read_steps(journal.lines()) == calls
        sizes.append(journal.path.stat().st_size)
    assert sizes[1] < 4.4 * sizes[0]  # Whole prompts would take ten times or more.


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.lists(st.integers(0, 5), max_size=8), st.integers(0, 9)), max_size=8))
def test_any_calls_are_read_back_as_they_were(made):
    parts = [[], [7] * 300, [1, 2] * 40, *([*range(n * 50, n * 50 + 70)] for n in range(3))]
    calls = [Tokens([n for at in order for n in parts[at]], [3] * size, [-1.0] * size) for order, size in made]
    writer, lines = TokenWriter(), []
    for call, tokens in reversed(list(enumerate(calls, 1))):  # Replies need not come in the order of their calls.
        lines += [
            ("tokens", json.loads(json.dumps(writer.line(call, tokens)))),
            ("response", {"call": call, "reply": 1}),
        ]
    assert read_steps(lines) == calls
