"""Tool loops on the providers' own SDKs, given a gateway, and a script for them."""

import anthropic
import openai

from hab.testing import Call, Say
from support.models import BASH

FIRST = [Say("Two looks.", reasoning="Hmm."), Call("bash", {"command": "a"}), Call("bash", {"command": "b"})]
SCRIPT = [FIRST, Call("bash", {"command": "c"}), Say("Finished.")]
FUNCTION = {"name": BASH.name, "description": BASH.description, "parameters": BASH.parameters}


async def on_messages(gateway):
    """Moves its cache mark, and changes a billing line each time, as Claude Code does."""
    tools = [{"name": BASH.name, "description": BASH.description, "input_schema": BASH.parameters}]
    messages, news = [], [{"type": "text", "text": "Go."}]
    async with anthropic.AsyncAnthropic(base_url=gateway.url, api_key=gateway.token) as client:
        while news:
            system = [
                {"type": "text", "text": t} for t in (f"x-anthropic-billing-header: {len(messages)}", "Be brief.")
            ]
            marked = {"role": "user", "content": [*news[:-1], news[-1] | {"cache_control": {"type": "ephemeral"}}]}
            request = {"system": system, "messages": [*messages, marked], "tools": tools}
            async with client.messages.stream(model=gateway.model, max_tokens=99, **request) as stream:
                content = (await stream.get_final_message()).content
            messages += [
                {"role": "user", "content": news[0].get("text", news)},
                {"role": "assistant", "content": content},
            ]
            calls = [block for block in content if block.type == "tool_use"]
            news = [{"type": "tool_result", "tool_use_id": c.id, "content": "output"} for c in calls]


async def on_chat(gateway):
    messages = [{"role": "developer", "content": "Be brief."}, {"role": "user", "content": "Go."}]
    tools = [{"type": "function", "function": FUNCTION}]
    async with openai.AsyncOpenAI(base_url=gateway.url, api_key=gateway.token) as client:
        while messages[-1]["role"] != "assistant":
            completion = await client.chat.completions.create(model=gateway.model, messages=messages, tools=tools)
            message = completion.choices[0].message
            messages.append(message.model_dump(include={"role", "content", "tool_calls"}, exclude_none=True))
            messages += [{"role": "tool", "tool_call_id": c.id, "content": "output"} for c in message.tool_calls or ()]


def on_responses(history):
    async def agent(gateway):
        items, news, previous = [], [{"role": "user", "content": "Go."}], None
        async with openai.AsyncOpenAI(base_url=gateway.url, api_key=gateway.token) as client:
            while news:
                items += news
                sent = {"input": news, "previous_response_id": previous} if history == "by id" else {"input": items}
                tools = [{"type": "function", **FUNCTION}]
                response = await client.responses.create(
                    model=gateway.model, instructions="Be brief.", tools=tools, **sent
                )
                references = [{"type": "item_reference", "id": item.id} for item in response.output]
                items += references if history == "by reference" else response.output
                previous, calls = response.id, [item for item in response.output if item.type == "function_call"]
                news = [{"type": "function_call_output", "call_id": c.call_id, "output": "output"} for c in calls]

    return agent
