"""Converting events to OpenAI's chat format, which chat APIs and trainers accept."""

import json
from collections.abc import Callable, Iterable
from typing import Any

import attrs

import hab

type ChatMessage = dict[str, Any]
type ImagePart = Callable[[hab.Image], hab.Json]


def inline_image(image: hab.Image) -> hab.Json:
    return {"type": "image_url", "image_url": {"url": image.url}}


def message(event: hab.Event, image_part: ImagePart = inline_image) -> ChatMessage:
    """One event as one message. Its content is text, or a list of parts if it has images."""
    if isinstance(event, hab.Reply):
        return _assistant(event)
    content = [{"type": "text", "text": event.text}, *map(image_part, event.images)] if event.images else event.text
    if isinstance(event, hab.Message):
        return {"role": event.role, "content": content}
    if event.call_id:
        return {"role": "tool", "tool_call_id": event.call_id, "content": content}
    # An agent that makes no tool calls gets its terminal's output as the user's next message.
    return {"role": "user", "content": content}


def events(steps: Iterable[hab.Message | hab.Turn]) -> list[hab.Event]:
    """Flatten steps into events. A turn's results follow the order of its calls, and unmatched results come last."""
    found: list[hab.Event] = []
    for step in steps:
        if isinstance(step, hab.Message):
            found.append(step)
            continue
        answers, others = paired(step)
        found.append(step.reply)
        found += [attrs.evolve(result, call_id=call.id) for call, result in answers if result]
        found += [attrs.evolve(result, call_id="") for result in others]
    return found


def paired(turn: hab.Turn) -> tuple[list[tuple[hab.ToolCall, hab.ToolResult | None]], list[hab.ToolResult]]:
    """Each call with its result, and the unmatched results. A result with no call id belongs to the last call."""
    others, calls = list(turn.results), turn.reply.tool_calls
    answers = []
    for number, call in enumerate(calls, 1):
        ids = (call.id, "") if number == len(calls) else (call.id,)
        at = next((at for wanted in ids for at, result in enumerate(others) if result.call_id == wanted), None)
        answers.append((call, None if at is None else others.pop(at)))
    return answers, others


def tools(definitions: Iterable[hab.Tool]) -> list[hab.Json]:
    """The `tools` of a chat request."""
    return [
        {"type": "function", "function": {"name": t.name, "description": t.description, "parameters": t.parameters}}
        for t in definitions
    ]


def arguments_text(call: hab.ToolCall) -> str:
    """A call's arguments as the model wrote them."""
    return json.dumps(call.arguments, ensure_ascii=False) if call.malformed is None else call.malformed


def _assistant(reply: hab.Reply) -> ChatMessage:
    written: ChatMessage = {"role": "assistant", "content": reply.text}
    if reply.reasoning:
        written["reasoning_content"] = reply.reasoning
    if reply.tool_calls:
        written["tool_calls"] = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": arguments_text(call)}}
            for call in reply.tool_calls
        ]
    return written
