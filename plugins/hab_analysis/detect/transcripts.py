"""A trajectory reduced to what its model saw and wrote."""

import json
from collections.abc import Iterator

from attrs import frozen

import hab
from hab_models import chat_messages as chat


@frozen
class ModelCall:
    """One step. `tools` and `shown` leave out what the transcript already has."""

    step: int
    conversation: int
    tools: tuple[hab.Tool, ...]
    shown: tuple[hab.Event, ...]
    reply: hab.Reply


def model_calls(trajectory: hab.Trajectory) -> Iterator[ModelCall]:
    """A conversation that stands alone has its whole opening. One that grew from another has only what is new."""
    openings = {min(each.steps): each for each in trajectory.conversations()}
    tools: tuple[hab.Tool, ...] = ()
    for step, (turn, shown) in enumerate(zip(trajectory.turns, trajectory.first_shown(), strict=True), 1):
        earlier_tools = tools
        if opened := openings.get(step):
            tools, shown = opened.tools, shown if opened.parent else opened.shown(step)
        yield ModelCall(step, turn.conversation, () if tools == earlier_tools else tools, shown, turn.reply)


def transcript_of(trajectory: hab.Trajectory) -> hab.Transcript:
    """It has no ids of calls either, since their shape names the provider."""
    return hab.Transcript(tuple(passage for call in model_calls(trajectory) for passage in _passages(call)))


def written(reply: hab.Reply) -> str:
    """A reply's text and calls, as one text."""
    return "\n".join(filter(None, (reply.text, *map(_spelled, reply.tool_calls))))


def _passages(call: ModelCall) -> Iterator[hab.Passage]:
    place, reply = (call.step, call.conversation), call.reply
    if call.tools:
        definitions = [tool["function"] for tool in chat.tools(call.tools)]
        yield hab.Passage(*place, "tools", json.dumps(definitions, ensure_ascii=False))
    for event in call.shown:
        if isinstance(event, hab.Reply):
            yield hab.Passage(*place, "context", written(event))
        elif isinstance(event, hab.Message):
            yield hab.Passage(*place, event.role, event.text, event.images)
        else:
            yield hab.Passage(*place, "result", event.text, event.images)
    if reply.reasoning:
        yield hab.Passage(*place, "reasoning", reply.reasoning)
    if reply.text or not reply.tool_calls:
        yield hab.Passage(*place, "assistant", reply.text)
    for tool_call in reply.tool_calls:
        yield hab.Passage(*place, "call", _spelled(tool_call))


def _spelled(call: hab.ToolCall) -> str:
    return f"{call.name} {chat.arguments_text(call)}"
