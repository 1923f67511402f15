"""The scripted provider, judged by the providers' own SDKs with their strict validation on."""

import subprocess
import sys

import anthropic
import openai
import pytest

from hab.testing import Call, Drop, Fail, Say, ScriptedModel

TURN = [Say("Looking.", reasoning="Two things to do."), Call("bash", {"command": "ls"}), Call("bash", {"command": "é"})]
ASK = [{"role": "user", "content": "Go."}]


@pytest.fixture(scope="module")
def shared():
    with ScriptedModel() as server:
        settings = {"api_key": server.key, "max_retries": 0, "_strict_response_validation": True}
        with (
            anthropic.Anthropic(base_url=server.url, **settings) as claude,
            openai.OpenAI(base_url=f"{server.url}/v1", **settings) as gpt,
        ):
            yield server, claude, gpt


@pytest.fixture
def clients(shared):
    shared[0].script = [TURN]
    return shared


@pytest.mark.parametrize("streamed", [True, False])
def test_messages(clients, streamed):
    server, claude, _ = clients

    def ask(messages):
        request = {"model": "m", "max_tokens": 99, "system": "Be brief.", "messages": messages}
        if not streamed:
            return claude.messages.create(**request)
        with claude.messages.stream(**request) as stream:
            return stream.get_final_message()

    first = ask(ASK)
    thinking, text, *calls = first.content
    assert (thinking.thinking, text.text, first.stop_reason) == ("Two things to do.", "Looking.", "tool_use")
    assert [call.input for call in calls] == [{"command": "ls"}, {"command": "é"}]
    assert (first.usage.input_tokens, first.usage.cache_read_input_tokens, first.usage.output_tokens) == (600, 400, 50)
    results = [{"type": "tool_result", "tool_use_id": call.id, "content": "ok"} for call in calls]
    second = ask([*ASK, {"role": "assistant", "content": first.content}, {"role": "user", "content": results}])
    assert second.content[0].text == "Done."
    seen = server.requests[-1]
    assert (seen.api, seen.turn, seen.system, seen.prompt) == ("messages", 1, "Be brief.", "Go.")
    assert seen.results == ("ok", "ok")


@pytest.mark.parametrize("streamed", [True, False])
def test_chat(clients, streamed):
    *_, gpt = clients
    if streamed:
        with gpt.chat.completions.stream(model="m", messages=ASK, stream_options={"include_usage": True}) as stream:
            completion = stream.get_final_completion()
    else:
        completion = gpt.chat.completions.create(model="m", messages=ASK)
    message = completion.choices[0].message
    assert (message.content, message.reasoning_content) == ("Looking.", "Two things to do.")
    assert message.tool_calls[0].function.arguments == '{"command": "ls"}'
    assert (completion.usage.prompt_tokens, completion.usage.prompt_tokens_details.cached_tokens) == (1000, 400)


def test_a_chat_stream_reports_usage_only_when_asked(clients):
    *_, gpt = clients
    assert {chunk.usage for chunk in gpt.chat.completions.create(model="m", messages=ASK, stream=True)} == {None}


@pytest.mark.parametrize("streamed", [True, False])
def test_responses_continue_by_id(clients, streamed):
    server, _, gpt = clients
    if streamed:
        with gpt.responses.stream(model="m", input="Go.") as stream:
            first = stream.get_final_response()
    else:
        first = gpt.responses.create(model="m", input="Go.")
    assert [item.type for item in first.output] == ["reasoning", "message", "function_call", "function_call"]
    outputs = [{"type": "function_call_output", "call_id": c.call_id, "output": "ok"} for c in first.output[2:]]
    assert gpt.responses.create(model="m", input=outputs, previous_response_id=first.id).output_text == "Done."
    assert (server.requests[-1].turn, server.requests[-1].prompt) == (1, "Go.")


@pytest.mark.parametrize(
    ("block", "complaint"),
    [
        ({"type": "tool_use", "id": "t", "name": "bash", "input": {}}, "No tool output"),
        ({"type": "thinking", "thinking": "Edited.", "signature": "x"}, "signature"),
        ({"type": "text", "text": ""}, "non-whitespace"),
    ],
)
def test_invalid_conversations_are_refused(clients, block, complaint):
    server, claude, _ = clients
    with pytest.raises(anthropic.BadRequestError, match=complaint):
        claude.messages.create(
            model="m", max_tokens=9, messages=[*ASK, {"role": "assistant", "content": [block]}, *ASK]
        )
    assert complaint in server.rejected[-1]


def test_errors(clients):
    server, claude, gpt = clients
    with pytest.raises(openai.AuthenticationError):
        gpt.with_options(api_key="wrong").responses.create(model="m", input="Go.")
    server.script = [Fail(429, retry_after=7)]
    with pytest.raises(anthropic.RateLimitError) as caught:
        claude.messages.create(model="m", max_tokens=9, messages=ASK)
    assert caught.value.response.headers["retry-after"] == "7"
    server.script = [Fail(529, midstream=True)]
    with pytest.raises(anthropic.APIStatusError, match="Overloaded"):
        list(claude.messages.create(model="m", max_tokens=9, messages=ASK, stream=True))
    server.script = [Drop()]
    with pytest.raises(openai.APIConnectionError):
        gpt.chat.completions.create(model="m", messages=ASK)


def test_a_script_that_raises_fails_the_test(clients):
    *_, gpt = clients
    with (
        pytest.raises(IndexError),
        ScriptedModel(lambda request: Say(request.results[0])) as server,
        pytest.raises(openai.BadRequestError),
    ):
        gpt.with_options(base_url=server.url, api_key=server.key).responses.create(model="m", input="Go.")


@pytest.mark.slow
def test_hab_testing_imports_nothing_heavy():
    code = "import sys, hab.testing; print(*{'anthropic', 'openai', 'lxml', 'pytest', 'harbor'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""
