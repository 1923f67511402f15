"""OpenAI's chat completions protocol, with the extensions that compatible servers add."""

import itertools
import re
import time
from collections.abc import Iterator, Sequence
from typing import Any

import attrs

import hab
from hab_models.clients.dialect import (
    DONE,
    INVALID,
    Incomplete,
    arguments_as_written,
    arguments_of,
    count,
    encode,
    finish_of,
    new_id,
    non_empty,
    parse_arguments,
    read_call,
    read_content,
    read_message,
    read_openai_usage,
    read_result,
    text_of,
    with_ids,
    write_openai_usage,
)
from hab_models.hosts import host_serving
from hab_models.names import known_name

PATH = "/chat/completions"

#: OpenAI's models reject `max_tokens`, while many other servers accept nothing else.
_OPENAI_MODEL = re.compile(r"gpt-\d|o\d")
_FINISHES = {
    **dict.fromkeys(("stop", "eos", "eos_token", "end_turn", "stop_sequence", "complete"), "end"),
    **dict.fromkeys(("tool_calls", "tool_call", "tool_use", "function_call"), "tool_calls"),
    **dict.fromkeys(("length", "model_length", "max_tokens", "model_context_window_exceeded"), "max_tokens"),
    **dict.fromkeys(("content_filter", "refusal", "sensitive", "safety", "prohibited_content"), "refusal"),
}
#: LiteLLM and OpenRouter report some failures as `stop`, with the provider's reason in another field.
_NATIVE_FAILURE = re.compile(r"error|abort|unspecified|unexpected|too_many|missing|cancel|timeout|resource")
#: Fields that carry reasoning and its signatures. Their names differ by server.
_SIGNED = ("reasoning_details", "thinking_blocks", "extra_content")
#: A tool message cannot hold images, so they follow in a user message under this heading.
_IMAGES_OF = "Images in the result of tool call "


def write_request(settings: hab.ModelSettings, history: Sequence[hab.Event], tools: Sequence[hab.Tool]) -> hab.Json:
    host = host_serving(settings)
    max_tokens_field = "max_completion_tokens" if _OPENAI_MODEL.match(known_name(settings)) else host.max_tokens_field
    functions = [{"name": t.name, "description": t.description, "parameters": dict(t.parameters)} for t in tools]
    return non_empty(
        model=settings.name,
        messages=list(_messages(history, tools_take_images=host.images_in_tool_messages)),
        tools=[{"type": "function", "function": function} for function in functions],
        reasoning_effort=settings.reasoning_effort,
        temperature=settings.temperature,
        **{max_tokens_field: settings.max_tokens},
    )


def _messages(history: Sequence[hab.Event], *, tools_take_images: bool) -> Iterator[hab.Json]:
    for _, events in itertools.groupby(history, type):
        following: list[hab.Json] = []
        for event in events:
            if isinstance(event, hab.Reply):
                yield _assistant(event, [encode(arguments_of(c)) for c in event.tool_calls])
            elif isinstance(event, hab.Message):
                yield {"role": event.role, "content": _content(event.text, event.images)}
            else:
                content = _content(event.text, event.images if tools_take_images else ())
                yield {"role": "tool", "tool_call_id": event.call_id, "content": content}
                if event.images and not tools_take_images:
                    following += _content(_IMAGES_OF + event.call_id, event.images)
        if following:
            yield {"role": "user", "content": following}


def _content(text: str, images: Sequence[hab.Image]) -> Any:
    if not images:
        return text
    parts = [{"type": "image_url", "image_url": {"url": image.url}} for image in images]
    return [{"type": "text", "text": text}, *parts] if text else parts


def _assistant(reply: hab.Reply, arguments: Sequence[str]) -> dict[str, Any]:
    added = dict(reply.native[0]) if reply.native else {}
    added_to_calls = added.pop("tool_calls", None) or itertools.repeat({})
    calls = [
        {**extra, "id": call.id, "type": "function", "function": {"name": call.name, "arguments": text}}
        for call, text, extra in zip(reply.tool_calls, arguments, added_to_calls, strict=False)
    ]
    content = None if calls and not reply.text else reply.text
    return {"role": "assistant", "content": content, **added, **non_empty(tool_calls=calls)}


def read_history(request: hab.Json) -> list[hab.Event]:
    history: list[hab.Event] = []
    for message in request["messages"]:
        role, content = message["role"], message.get("content")
        if role == "assistant":
            history.append(read_turn(message))
        elif role in ("tool", "function"):
            history.append(read_result(message["tool_call_id" if role == "tool" else "name"], content))
        elif not _restore_images(history, content):
            history.append(read_message(role, content))
    return history


def _restore_images(history: list[hab.Event], content: Any) -> bool:
    """If `content` holds images that `_messages` moved out of the last tool results, restore them and return True."""
    if not isinstance(content, list) or not content:
        return False
    results = list(itertools.takewhile(lambda event: isinstance(event, hab.ToolResult), reversed(history)))[::-1]
    headings = {
        _IMAGES_OF + result.call_id: at for at, result in enumerate(results) if isinstance(result, hab.ToolResult)
    }
    at = None
    for part in content:
        text, images = read_content(part)
        at = at if images else headings.get(text)
        if at is None or not isinstance(result := results[at], hab.ToolResult):
            return False
        results[at] = attrs.evolve(result, images=result.images + images)
    history[-len(results) :] = results
    return True


def assembler() -> "_Assembler":
    return _Assembler()


def repair(body: hab.Json) -> hab.Json:
    choice = body["choices"][0]
    message = {**choice["message"], "role": "assistant"}
    if calls := message.pop("tool_calls", None):
        message["tool_calls"] = with_ids(calls)
    return {**body, "choices": [{**choice, "message": message}]}


def read_reply(body: hab.Json) -> hab.Reply:
    choice = body["choices"][0]
    reply = read_turn(choice["message"])
    native = {**choice, **(choice.get("provider_specific_fields") or {})}.get("native_finish_reason")
    if "malformed" in f"{native} {choice.get('finish_reason')}".lower():  # Gemini could not parse a call.
        return attrs.evolve(reply, tool_calls=(), finish=hab.Ending.INVALID_OUTPUT.value)
    if native and _NATIVE_FAILURE.search(str(native).lower()):
        raise Incomplete(f"the provider's own finish reason is {str(native)[:80]!r}")
    # Some servers never give a finish reason. Those that do send null until the reply has finished.
    reason = choice.get("finish_reason", "")
    reason = "stop" if reason == "" else reason and str(reason).lower().partition(":")[0]
    finish = finish_of(reason, _FINISHES, reply.tool_calls)
    return attrs.evolve(reply, finish="refusal" if reply.finish == "refusal" else finish)


def read_turn(message: hab.Json) -> hab.Reply:
    """Read an assistant message, from a reply or a request."""
    given = message.get("tool_calls") or ()
    calls = tuple(map(_read_call, given))
    if not calls and (old := message.get("function_call") or {}).get("name"):
        calls = (read_call(old["name"], old["name"], old.get("arguments")),)
    native = {name: message[name] for name in (*REASONING, *_SIGNED) if message.get(name)}
    if message.get("reasoning_content") == "":
        native["reasoning_content"] = ""
    if any("extra_content" in call for call in given):
        native["tool_calls"] = [non_empty(extra_content=call.get("extra_content")) for call in given]
    separate_reasoning = _read_reasoning(message)
    thought, text = _split_content(message.get("content"), may_lack_opening=not separate_reasoning)
    if thought is not None:
        native["content"] = message["content"]
    return hab.Reply(
        text=text or message.get("refusal") or "",
        reasoning=separate_reasoning or thought or "",
        tool_calls=calls,
        finish="refusal" if message.get("refusal") else "tool_calls" if calls else "end",
        native=(native,) if native else (),
    )


def _split_content(content: Any, *, may_lack_opening: bool) -> tuple[str | None, str]:
    """Split the content into inline reasoning, which some servers leave there, and text."""
    if isinstance(content, list):
        thoughts = [part["thinking"] for part in content if part.get("type") == "thinking"]
        pieces = [
            text_of(piece) for thought in thoughts for piece in (thought if isinstance(thought, list) else [thought])
        ]
        text = "".join(text_of(part) for part in content if part.get("type") != "thinking")
        return "".join(pieces) if thoughts else None, text
    text = text_of(content)
    opening = re.match(r"\s*<think>", text)
    thought, closing, rest = text[opening.end() if opening else 0 :].partition("</think>")
    # Some chat templates write the opening tag themselves. Text that merely mentions the tags contains both.
    if not (opening or (closing and may_lack_opening and "<think>" not in thought)):
        return None, text
    return thought.strip(), rest.lstrip()


def _read_reasoning(message: hab.Json) -> str:
    if not any(map(message.get, (*REASONING, *_SIGNED))):
        return ""
    blocks = [*(message.get("reasoning_details") or ()), *(message.get("thinking_blocks") or ())]
    in_blocks = (block.get("text") or block.get("summary") or block.get("thinking") for block in blocks)
    candidates = [*(text_of(message.get(name)) for name in REASONING), "\n\n".join(filter(None, in_blocks))]
    return next(filter(str.strip, candidates), "")


def _read_call(call: hab.Json) -> hab.ToolCall:
    call_id, function, custom = call.get("id") or "", call.get("function") or {}, call.get("custom") or {}
    if custom.get("name"):
        return hab.ToolCall(call_id, custom["name"], {"input": custom.get("input", "")})
    return read_call(call_id, function.get("name") or "", function.get("arguments"))


def standardise(body: hab.Json) -> hab.Json:
    """Normalise a complete reply, so that every client reads it as `read_reply` does."""
    reply, choice = read_reply(body), body["choices"][0]
    message = {name: value for name, value in choice["message"].items() if name != "tool_calls"}
    message["content"] = None if message.get("refusal") and not message.get("content") else reply.text or None
    if reply.reasoning and not any(map(message.get, REASONING)):
        message["reasoning_content"] = reply.reasoning
    if calls := choice["message"].get("tool_calls"):
        message["tool_calls"] = list(map(_standard_call, calls))
    elif not reply.text:
        message["content"] = ""
    reason = choice.get("finish_reason")
    # A textual refusal ends with `stop`, and the protocol's legacy function call has its own reason.
    if reason != "function_call" and not (reason == "stop" and message.get("refusal")):
        reason = _finish_reason(reply)
    return {**body, "choices": [{**choice, "index": 0, "message": message, "finish_reason": reason}]}


def _standard_call(call: hab.Json) -> hab.Json:
    if (call.get("custom") or {}).get("name"):
        return call
    read, text = _read_call(call), (call.get("function") or {}).get("arguments")
    text = text if isinstance(text, str) and text.strip() else arguments_as_written(arguments_of(read))
    rest = {name: value for name, value in call.items() if name not in ("custom", "index")}
    return rest | {"type": "function", "function": {"name": read.name, "arguments": text}}


def _finish_reason(reply: hab.Reply) -> str:
    usual = "tool_calls" if reply.tool_calls else "stop"
    return {"max_tokens": "length", "refusal": "content_filter"}.get(reply.finish, usual)


def write_reply(reply: hab.Reply, model: str) -> hab.Json:
    message = _assistant(reply, [arguments_as_written(arguments_of(call)) for call in reply.tool_calls])
    if reply.reasoning and not reply.native:
        message["reasoning_content"] = reply.reasoning
    return {
        "id": new_id("chatcmpl"),
        "object": "chat.completion",
        "created": int(time.time()),
        "model": model,
        "choices": [{"index": 0, "message": message, "finish_reason": _finish_reason(reply)}],
        "usage": write_openai_usage(reply.usage, "prompt_tokens", "completion_tokens"),
    }


def read_usage(usage: hab.Json) -> hab.Usage:
    return read_openai_usage(usage, "prompt_tokens", "completion_tokens")


REASONING = ("reasoning_content", "reasoning")
#: Fields whose text is streamed in pieces. Any other string is sent whole, and may be repeated.
_STREAMED = frozenset((*REASONING, "content", "refusal", "arguments", "input", "text", "summary", "thinking"))
#: Lists of blocks, where each block may be streamed in pieces.
_BLOCKS = ("content", "reasoning_details", "thinking_blocks")


class _Pieces(list[str]):
    """Streamed text. Joining the pieces once, at the end, keeps assembly linear."""


class _Assembler:
    """Assembles streamed chunks. Servers differ in how they number tool calls and where they put reasoning."""

    def __init__(self) -> None:
        self._envelope: dict[str, Any] = {}
        self._choice: dict[str, Any] = {}
        self._message: dict[str, Any] = {}
        self._blocks: dict[str, list[dict[str, Any]]] = {name: [] for name in _BLOCKS}
        self._calls: list[dict[str, Any]] = []
        self._latest_call: dict[object, dict[str, Any]] = {}
        self._usage: hab.Json | None = None
        self._is_done = False

    @property
    def has_ended(self) -> bool:
        if self._choice.get("finish_reason"):
            return self._is_done or self._usage is not None
        # Snowflake, recognised by its empty ids, gives no finish reason. A final output count marks its end.
        return self._is_done and self._envelope.get("id") == "" and count(self._usage or {}, "completion_tokens") > 0

    def add(self, event: hab.Json) -> None:
        if event is DONE:
            self._is_done = True
            return
        self._usage = event.get("usage") or (event.get("x_groq") or {}).get("usage") or self._usage
        if not self._envelope.get("id"):  # Azure's first chunk has an empty id.
            self._envelope = {name: value for name, value in event.items() if name not in ("choices", "usage")}
        for choice in event.get("choices") or ():
            self._usage = choice.get("usage") or self._usage
            for name in ("finish_reason", "native_finish_reason", "provider_specific_fields"):
                # Some gateways append a final `stop`, which must not replace an earlier reason.
                if name in choice and (not self._choice.get(name) or choice[name] not in (None, "", "stop")):
                    self._choice[name] = choice[name] or None
            _extend(self._choice, {name: choice[name] for name in ("logprobs", "token_ids") if choice.get(name)})
            self._add_delta(dict(choice.get("delta") or {}))

    def body(self) -> hab.Json:
        message = _joined(self._message) | non_empty(**_joined(self._blocks), tool_calls=_joined(self._calls))
        if all(part.get("type") == "text" for part in message.get("content", ())):
            message["content"] = "".join(part["text"] for part in message.get("content", ())) or None
        choice = {**_joined(self._choice), "index": 0, "message": message}
        return {**self._envelope, "object": "chat.completion", "choices": [choice], "usage": self._usage}

    def _add_delta(self, delta: dict[str, Any]) -> None:
        for piece in delta.pop("tool_calls", None) or ():
            call = self._latest_call.get(index := piece.get("index"))
            if call is None or _begins_another_call(piece, call):
                self._calls.append(call := {})
                self._latest_call[index] = call
            _extend(call, {name: value for name, value in piece.items() if name != "index"})
        for name in _BLOCKS:
            if pieces := delta.pop(name, None):
                for piece in [{"type": "text", "text": pieces}] if isinstance(pieces, str) else pieces:
                    _add_to_blocks(self._blocks[name], piece)
        _extend(self._message, delta)


def _begins_another_call(piece: hab.Json, call: hab.Json) -> bool:
    """Some servers give every call the same index or none, some give no id, and some repeat the name in each piece."""
    new, old = piece.get("function") or {}, call.get("function") or {}
    if piece.get("id") and call.get("id") and piece["id"] != call["id"]:
        return bool(new.get("name")) or _has_all_arguments(old)
    if not (new.get("name") and old.get("name")):
        return False
    is_anonymous = piece.get("index") is None and not piece.get("id")
    may_begin = is_anonymous or isinstance(new.get("arguments"), dict) or str(new.get("arguments")).startswith("{")
    return new["name"] != old["name"] or (may_begin and _has_all_arguments(old))


def _has_all_arguments(function: hab.Json) -> bool:
    pieces = function.get("arguments")
    if not isinstance(pieces, _Pieces):
        return pieces is not None
    return pieces[-1].rstrip().endswith("}") and INVALID not in parse_arguments("".join(pieces))


def _add_to_blocks(blocks: list[dict[str, Any]], piece: hab.Json) -> None:
    """Pieces with the same type and index form one block, which its signature closes. Encrypted blocks come whole."""
    last = blocks[-1] if blocks else {}
    is_same = bool(blocks) and all(last.get(name) == piece.get(name) for name in ("type", "index"))
    is_closed = last.get("signature") and piece.get("index") is None
    if not is_same or is_closed or "data" in piece:
        blocks.append(last := {})
    if isinstance(piece.get("thinking"), list):  # Mistral nests blocks here.
        for inner in piece["thinking"]:
            _add_to_blocks(last.setdefault("thinking", []), inner)
        piece = {**piece, "thinking": None}
    _extend(last, piece)
    if "index" in piece:
        last["index"] = piece["index"]


def _extend(whole: dict[str, Any], delta: hab.Json) -> None:
    for name, piece in delta.items():
        if isinstance(piece, str) and name in _STREAMED:
            pieces = whole.setdefault(name, _Pieces())
            if piece or not pieces:
                pieces.append(piece)
        elif isinstance(piece, dict) and name != "arguments":
            _extend(whole.setdefault(name, {}), piece)
        elif isinstance(piece, list):
            whole.setdefault(name, []).extend(piece)
        elif piece or piece == {}:
            whole[name] = piece


def _joined(value: Any) -> Any:
    if isinstance(value, _Pieces):
        return "".join(value)
    if isinstance(value, dict):
        return {name: _joined(each) for name, each in value.items()}
    return [_joined(each) for each in value] if isinstance(value, list) else value


def disassemble(body: hab.Json) -> list[hab.Json]:
    choice = dict(body["choices"][0])
    message = choice.pop("message")
    calls = [{**call, "index": index} for index, call in enumerate(message.get("tool_calls") or ())]
    reasoning = non_empty(**{name: message.get(name) for name in ("role", *REASONING)})
    rest = non_empty(**{name: value for name, value in message.items() if name not in (*reasoning, "tool_calls")})
    chunk = {**{name: value for name, value in body.items() if name != "usage"}, "object": "chat.completion.chunk"}
    deltas = filter(None, [reasoning, rest, *({"tool_calls": [call]} for call in calls)])
    return [
        *(chunk | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas),
        chunk | {"choices": [{**choice, "index": 0, "delta": {}}]},
        *([chunk | {"choices": [], "usage": body["usage"]}] if body.get("usage") else []),
        DONE,
    ]
