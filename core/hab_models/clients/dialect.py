"""The interface that each wire protocol's module implements, and the helpers that they share."""

import base64
import contextlib
import json
import uuid
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import hab

#: Providers accept only an object as a call's arguments, so malformed arguments are sent back under this key.
INVALID = "INVALID_JSON"
#: Deeper arguments count as malformed. Most JSON readers recurse, and would fail on the trajectory.
_MAX_DEPTH = 64
#: Represents the `[DONE]` that ends a stream.
DONE: hab.Json = {"done": True}
#: The exceptions raised by reading JSON of an unexpected shape.
MALFORMED = (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError)
#: `json.dumps` with options builds an encoder on every call, and a long history has hundreds of tool calls.
encode = json.JSONEncoder(ensure_ascii=False).encode
_encode_strictly = json.JSONEncoder(allow_nan=False).encode


class Incomplete(Exception):
    """A readable reply with no evidence that it is complete. The message says what is missing."""


class Assembler(Protocol):
    """Assembles the events of one stream as they arrive, in linear time."""

    @property
    def has_ended(self) -> bool:
        """Whether the protocol's closing event has come."""

    def add(self, event: hab.Json) -> None:
        """Add the next event. A tool call in it that lacks an id may be given an id, in place."""

    def body(self) -> hab.Json:
        """The reply so far, as it would be if it were not streamed."""


class Dialect(Protocol):
    """A wire protocol. `complete` writes its requests and the gateway reads them; both read its replies."""

    PATH: str

    def write_request(
        self, settings: hab.ModelSettings, history: Sequence[hab.Event], tools: Sequence[hab.Tool]
    ) -> hab.Json: ...

    def read_history(self, request: hab.Json) -> list[hab.Event]:
        """Everything that a request shows the model, except its tools."""

    def assembler(self) -> Assembler: ...

    def disassemble(self, body: hab.Json) -> list[hab.Json]:
        """Split a body into the events that would stream it."""

    def repair(self, body: hab.Json) -> hab.Json:
        """The body, with a unique id for each tool call."""

    def read_reply(self, body: hab.Json) -> hab.Reply:
        """The turn in a repaired body, without its usage. Raises `Incomplete` unless the body marks its end."""

    def write_reply(self, reply: hab.Reply, model: str) -> hab.Json:
        """The inverse of `read_reply` and `read_usage`."""

    def read_usage(self, usage: hab.Json) -> hab.Usage: ...


def non_empty(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None and value != [] and value != {}}


def new_id(prefix: str) -> str:
    return f"{prefix}_{uuid.uuid4().hex[:24]}"


def with_ids(calls: Sequence[hab.Json], field: str = "id") -> list[hab.Json]:
    """Tool calls with a new id wherever one is missing or repeats an earlier one."""
    by_id: dict[str, hab.Json] = {}
    for call in calls:
        given = str(call.get(field) or "")
        call_id = given if given and given not in by_id else new_id("call")
        by_id[call_id] = {**call, field: call_id}
    return list(by_id.values())


def finish_of(reason: object, known: Mapping[str, str], calls: Sequence[hab.ToolCall]) -> str:
    """Map a provider's finish reason to `Reply.finish`. An unknown reason may mean that the server gave up."""
    finish = known.get(str(reason))
    if finish is None:
        raise Incomplete(f"the reply's finish reason is {str(reason)[:80]!r}" if reason else "the reply never finished")
    if finish == "tool_calls" and not calls:
        raise Incomplete("the reply promised a tool call and holds none")
    return "tool_calls" if finish == "end" and calls else finish


def text_of(content: Any) -> str:
    """The text of a string or a list of parts. A part that is not text, such as a document, is given as its JSON."""
    if isinstance(content, list):
        return "\n".join(map(text_of, content))
    if isinstance(content, dict):
        for name in ("text", "refusal"):
            if isinstance(text := content.get(name), str):
                return text
        return json.dumps({name: value for name, value in content.items() if name != "cache_control"})
    return "" if content is None else str(content)


def read_content(content: Any) -> tuple[str, tuple[hab.Image, ...]]:
    """The text and the images of a message or a tool result, in any protocol's format."""
    if isinstance(content, str):
        return content, ()
    parts = [(part, _image(part)) for part in (content if isinstance(content, list) else [content])]
    return text_of([part for part, image in parts if not image]), tuple(image for _, image in parts if image)


def _image(part: Any) -> hab.Image | None:
    match part:
        case {"type": "image", "source": {"media_type": str(media_type), "data": str(data)}}:
            pass
        case {"image_url": str(url) | {"url": str(url)}} if url.startswith("data:image/"):
            media_type, _, data = url.removeprefix("data:").partition(";base64,")
        case _:
            return None
    with contextlib.suppress(ValueError):
        return hab.Image(media_type, base64.b64decode(data, validate=True)) if data else None
    return None


def read_message(role: object, content: Any) -> hab.Message:
    text, images = read_content(content)
    return hab.Message("system" if role in ("system", "developer") else "user", text, images=images)


def read_result(call_id: str, content: Any, *, is_error: bool = False) -> hab.ToolResult:
    text, images = read_content(content)
    return hab.ToolResult(call_id, text, is_error, images=images)


def read_call(call_id: str, name: str, arguments: Any) -> hab.ToolCall:
    """A tool call whose arguments are JSON text or an object."""
    call_id, name = str(call_id), str(name)
    value = parse_arguments(arguments) if isinstance(arguments, str) else arguments or {}
    if not isinstance(value, dict) or _is_too_deep(value):
        return hab.ToolCall(call_id, name, malformed=json.dumps(value))
    if value.keys() == {INVALID}:
        return hab.ToolCall(call_id, name, malformed=str(value[INVALID]))
    return hab.ToolCall(call_id, name, value)


def parse_arguments(text: str) -> hab.Json:
    try:
        value = json.loads(text.strip() or "{}")
        _encode_strictly(value)  # Python accepts NaN, which other readers of a trajectory may reject.
    except (ValueError, RecursionError):
        value = None
    return value if isinstance(value, dict) and not _is_too_deep(value) else {INVALID: text}


def _is_too_deep(arguments: hab.Json) -> bool:
    level: list[Any] = [arguments]
    for _ in range(_MAX_DEPTH):
        children = (each.values() if isinstance(each, dict) else each for each in level)
        if not (level := [child for group in children for child in group if isinstance(child, dict | list)]):
            return False
    return True


def arguments_of(call: hab.ToolCall) -> hab.Json:
    """A call's arguments in the form that a provider accepts back."""
    return dict(call.arguments) if call.malformed is None else {INVALID: call.malformed}


def arguments_as_written(arguments: hab.Json) -> str:
    """The model's original text for a value that `arguments_of` or `parse_arguments` returned."""
    if arguments.keys() == {INVALID} and parse_arguments(text := str(arguments[INVALID])) == arguments:
        return text
    return encode(arguments)


def read_tools(definitions: Any) -> list[hab.Tool]:
    """Read tool definitions in any protocol's format."""
    tools = []
    for definition in definitions or ():
        kind = definition.get("type")
        fields = definition[kind] if isinstance(definition.get(kind), dict) else definition
        if kind == "namespace":
            tools += read_tools(fields["tools"])
        else:
            schema = fields.get("parameters") or fields.get("input_schema") or {}
            tools.append(hab.Tool(str(fields.get("name") or kind), str(fields.get("description") or ""), schema))
    return tools


def read_openai_usage(usage: hab.Json, input_name: str, output_name: str) -> hab.Usage:
    inputs, outputs = usage.get(f"{input_name}_details") or {}, usage.get(f"{output_name}_details") or {}
    # Mistral, DeepSeek, Together and LiteLLM each use a different name for cached tokens.
    cached = count(inputs, "cached_tokens") or count(
        usage, "num_cached_tokens", "prompt_cache_hit_tokens", "cached_tokens", "cache_read_input_tokens"
    )
    written = count(inputs, "cache_write_tokens", "cache_creation_tokens") or count(
        usage, "cache_creation_input_tokens"
    )
    input_tokens = count(usage, input_name)
    if max(cached, written) > input_tokens:  # This server leaves cached tokens out of the input.
        input_tokens += cached + written
    # Gemini counts reasoning only in the total.
    unlisted = max(0, count(usage, "total_tokens") - input_tokens - count(usage, output_name))
    return hab.Usage(
        input_tokens=input_tokens,
        output_tokens=count(usage, output_name) + unlisted,
        cached_tokens=cached,
        # OpenRouter counts the tokens that Gemini has just cached as both written and read.
        cache_write_tokens=min(written, input_tokens - cached),
        reasoning_tokens=count(outputs, "reasoning_tokens") or count(usage, "reasoning_tokens"),
    )


def write_openai_usage(usage: hab.Usage, input_name: str, output_name: str) -> hab.Json:
    return {
        input_name: usage.input_tokens,
        f"{input_name}_details": {"cached_tokens": usage.cached_tokens, "cache_write_tokens": usage.cache_write_tokens},
        output_name: usage.output_tokens,
        f"{output_name}_details": {"reasoning_tokens": usage.reasoning_tokens},
        "total_tokens": usage.input_tokens + usage.output_tokens,
    }


def count(usage: hab.Json, *names: str) -> int:
    """The count under whichever of `names` has one."""
    return max(0, *(int(usage.get(name) or 0) for name in names))


#: An entry in these lists can change the reasoning effort from that point on, overriding the request's top-level field.
_CONVERSATIONS = ("messages", "input")


def with_last_effort(body: hab.Json) -> hab.Json:
    """The request, with its top-level effort set to the effort in force at the end of the conversation."""
    fields = dict(body)
    for entry in (entry for name in _CONVERSATIONS for entry in _entries(body, name)):
        if name := _effort_field(entry):
            fields[name] = {**(fields.get(name) or {}), **entry[name]}
    return fields


def without_effort_changes(body: hab.Json) -> hab.Json:
    fields = dict(body)
    for name in _CONVERSATIONS:
        if any(map(_effort_field, entries := _entries(body, name))):
            kept = (entry for entry in entries if entry.get("content") or not _effort_field(entry))
            fields[name] = [without(entry, _effort_field(entry)) for entry in kept]
    return fields


def without(fields: hab.Json, name: str | None) -> hab.Json:
    return {key: value for key, value in fields.items() if key != name}


def _entries(body: hab.Json, name: str) -> list[hab.Json]:
    return entries if isinstance(entries := body.get(name), list) else []


def _effort_field(entry: hab.Json) -> str | None:
    name = "reasoning" if entry.get("type") == "configuration_update" else "output_config"
    return name if isinstance(entry.get(name), dict) and "effort" in entry[name] else None
