"""The messages of a span, in OpenTelemetry's GenAI format, from which Laminar reads reasoning, calls and images."""

import base64
from collections.abc import Iterator, Sequence

from attrs import frozen

import hab
from hab.files import dump_json
from hab.terminal import count

#: The key that holds a part's content, by the part's type.
_CONTENT_KEYS = {"text": "content", "thinking": "content", "tool_call": "arguments", "tool_call_response": "result"}
_MIN_PART_BYTES = 200
#: LLM spans repeat their whole history until the repeats reach this size, so that a trace does not grow quadratically.
_REPEAT_BYTES = 1_000_000


@frozen
class Input:
    """The messages of one LLM span, and the number that it leaves out because earlier spans have them."""

    messages: list[hab.Json]
    n_left_out: int


def message(event: hab.Event) -> hab.Json:
    if isinstance(event, hab.Reply):
        said = (("thinking", event.reasoning), ("text", event.text))
        parts: list[hab.Json] = [{"type": kind, "content": text} for kind, text in said if text]
        parts += [
            {"type": "tool_call", "id": c.id, "name": c.name, "arguments": arguments(c)} for c in event.tool_calls
        ]
        # Laminar's page recognises the format by its parts, so a reply that says nothing still needs one.
        return {"role": "assistant", "parts": parts or [_text("")]}
    images = [
        {"type": "blob", "modality": "image", "mime_type": i.media_type, "content": base64.b64encode(i.data).decode()}
        for i in event.images
    ]
    if isinstance(event, hab.ToolResult) and event.call_id:
        # The convention calls this key `response`, but Laminar reads `result`.
        return {
            "role": "tool",
            "parts": [{"type": "tool_call_response", "id": event.call_id, "result": event.text}, *images],
        }
    return {"role": event.role if isinstance(event, hab.Message) else "user", "parts": [_text(event.text), *images]}


def arguments(call: hab.ToolCall) -> object:
    return call.arguments if call.malformed is None else call.malformed


def _gap(n_messages: int) -> hab.Json:
    """A placeholder for messages that a span does not repeat."""
    return {
        "role": "system",
        "parts": [_text(f"[hab: earlier spans hold the {count(n_messages, 'message')} left out here]")],
    }


def inputs(steps: Sequence[hab.Step]) -> Iterator[Input]:
    """Each step's input. It always has the task, the model's last reply and all after it, and whatever is new."""
    repeated_bytes = 0
    for step in steps:
        shown = step.shown
        replies = [at for at, event in enumerate(shown) if isinstance(event, hab.Reply)]
        middle = range(replies[0], replies[-1]) if replies else range(0)
        # Only a conversation's first call can have something new before its last reply.
        repeats = {at for at in middle if shown[at] not in step.first_shown} if step.starts_conversation else {*middle}
        if repeated_bytes <= _REPEAT_BYTES:
            repeated_bytes += sum(size(message(shown[at])) for at in repeats)
        is_whole = repeated_bytes <= _REPEAT_BYTES and not step.unknown_results
        yield _without(shown, set() if is_whole else repeats)


def size(value: object) -> int:
    return len(dump_json(value))


def fit(messages: Sequence[hab.Json], max_bytes: int) -> tuple[Sequence[hab.Json], int]:
    """The messages cut to `max_bytes`, and the number of parts cut. The longest are cut first, with a notice."""
    excess = size(messages) - max_bytes
    if excess <= 0:
        return messages, 0
    copies = [list(each["parts"]) for each in messages]
    n_opening = next((at + 1 for at, each in enumerate(messages) if each["role"] == "user"), 0)
    # Leave the task whole, unless it takes more than half of the room.
    n_spared = n_opening if size(messages[:n_opening]) <= max_bytes // 2 else 0
    places = [(size(part), parts, at) for parts in copies[n_spared:] for at, part in enumerate(parts)]
    n_cut = 0
    for part_bytes, parts, at in sorted(places, key=lambda place: -place[0]):
        if excess <= 0 or part_bytes <= 2 * _MIN_PART_BYTES:
            break
        parts[at] = _shortened(parts[at], max(part_bytes - excess, _MIN_PART_BYTES))
        excess -= part_bytes - size(parts[at])
        n_cut += 1
    fitted = [{**each, "parts": parts} for each, parts in zip(messages, copies, strict=True)]
    if excess <= 0 or len(fitted) <= n_spared + 2:
        return fitted, n_cut
    # There are too many messages to fit even when cut, so drop the older half.
    n_older = (len(fitted) - n_spared) // 2 + 1
    note = {"role": "system", "parts": [_text("[hab: older messages are cut to fit a request]")]}
    fewer, n_more = fit([*fitted[:n_spared], note, *fitted[n_spared + n_older :]], max_bytes)
    return fewer, n_cut + n_older + n_more


def _shortened(part: hab.Json, max_bytes: int) -> hab.Json:
    if part["type"] == "blob":
        return _text(f"[hab: an image of type {part['mime_type']} is too large for a request]")
    key = _CONTENT_KEYS[part["type"]]
    text = part[key] if isinstance(part[key], str) else dump_json(part[key]).decode()
    kept = len(text)
    while True:
        shorter = {**part, key: f"{text[:kept]}\n[hab: {len(text) - kept} more characters are cut to fit a request]"}
        if not kept or size(shorter) <= max_bytes:
            return shorter
        kept = int(kept * 0.99 * max_bytes / size(shorter))


def _text(text: str) -> hab.Json:
    return {"type": "text", "content": text}


def _without(shown: Sequence[hab.Event], left_out: set[int]) -> Input:
    kept: list[hab.Json] = []
    skipped = 0
    for at, event in enumerate(shown):
        if at in left_out:
            skipped += 1
            continue
        if skipped:
            kept.append(_gap(skipped))
        kept.append(message(event))
        skipped = 0
    return Input(kept, len(left_out))
