"""A trajectory reduced to what its model saw and wrote."""

import json
from collections.abc import Iterator

import hab
from hab_models import chat_messages as chat


def transcript_of(trajectory: hab.Trajectory) -> hab.Transcript:
    """The ids of tool calls are left out too, since their form reveals the provider."""
    passages: list[hab.Passage] = []
    tools: tuple[hab.Tool, ...] = ()
    for step in trajectory.numbered_steps:
        earlier_tools, tools = tools, step.conversation.tools if step.starts_conversation else tools
        if tools and tools != earlier_tools:
            definitions = json.dumps([tool["function"] for tool in chat.tools(tools)], ensure_ascii=False)
            passages.append(hab.Passage(step.number, step.conversation.number, "tools", definitions))
        passages += _passages(step)
    return hab.Transcript(tuple(passages))


def new_input(step: hab.Step) -> tuple[hab.Event, ...]:
    """What a transcript gives before the step's reply. An independent conversation has its whole opening."""
    return step.first_shown if step.previous else step.shown


def reply_text(reply: hab.Reply) -> str:
    """A reply's text and calls, as one text."""
    return "\n".join(filter(None, (reply.text, *map(_call_text, reply.tool_calls))))


def _passages(step: hab.Step) -> Iterator[hab.Passage]:
    place, reply = (step.number, step.conversation.number), step.reply
    for event in new_input(step):
        if isinstance(event, hab.Reply):
            yield hab.Passage(*place, "context", reply_text(event))
        elif isinstance(event, hab.Message):
            yield hab.Passage(*place, event.role, event.text, event.images)
        else:
            yield hab.Passage(*place, "result", event.text, event.images)
    if reply.reasoning:
        yield hab.Passage(*place, "reasoning", reply.reasoning)
    if reply.text or not reply.tool_calls:
        yield hab.Passage(*place, "assistant", reply.text)
    for tool_call in reply.tool_calls:
        yield hab.Passage(*place, "call", _call_text(tool_call))


def _call_text(call: hab.ToolCall) -> str:
    return f"{call.name} {chat.arguments_text(call)}"
