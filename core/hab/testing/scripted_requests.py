"""Reading a request to the scripted provider, and rejecting the mistakes that real providers reject.

The per-host rules at the end come from the hosts' SDKs and their users' reports.
"""

import base64
import hashlib
import json
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal

from hab.agents import Api
from hab.conversation import Image, Json
from hab.testing.scripted_steps import Request

type _Kind = Literal["system", "user", "model", "call", "result"]
#: A piece of the conversation: what it is, its text, and the id of its tool call if it has one.
type _Piece = tuple[_Kind, str, str]

_SIGNATURES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"(?s)RIFF....WEBP",
}
#: The maximum base64 length of one image.
_IMAGE_LIMITS = {"messages": 5 << 20, "chat": 20 << 20, "responses": 20 << 20}


class Invalid(Exception):
    """A request that the provider would answer with 400."""


def sign(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()


def read_request(
    api: Api, path: str, headers: Mapping[str, str], body: Json, items: list[Json], *, tools_take_images: bool = False
) -> Request:
    """`items` is the input of a responses request, with its references expanded."""
    roles = ("user", "tool") if tools_take_images else ("user",)
    turns = items if api == "responses" else [{"role": "system", "content": body.get("system")}, *body["messages"]]
    pieces = list(_messages(body) if api == "messages" else _chat(body) if api == "chat" else _responses(body, items))
    turn, unanswered, prompt, was_model = 0, set[str](), [], False
    for kind, text, call_id in pieces:
        is_model = kind in ("model", "call")
        if unanswered and (kind == "user" or (is_model and not was_model)):
            break
        turn += is_model and not was_model
        was_model = is_model
        if kind == "call":
            unanswered.add(call_id)
        elif kind == "result":
            require(call_id in unanswered, f"No tool call found for the tool result with id {call_id}.")
            unanswered.remove(call_id)
        elif kind == "user" and not turn:
            prompt.append(text)
    require(not unanswered, f"No tool output found for tool call {', '.join(sorted(unanswered))}.")
    require(any(kind != "system" for kind, _, _ in pieces), "At least one message is required.")
    return Request(
        api=api,
        turn=turn,
        system="\n\n".join(text for kind, text, _ in pieces if kind == "system" and text),
        prompt="\n\n".join(prompt),
        results=tuple(text for kind, text, _ in pieces if kind == "result"),
        tools=tuple(tool.get("function", tool).get("name") or tool["type"] for tool in offered_tools(body)),
        path=path,
        headers=headers,
        body=body,
        images=tuple(image for turn in turns for image in _images(api, turn, turn.get("role", "user") in roles)),
    )


def input_items(body: Json) -> list[Json]:
    items = body.get("input") or []
    return [{"role": "user", "content": items}] if isinstance(items, str) else items


def offered_tools(body: Json) -> Iterator[Json]:
    added = [tool for item in input_items(body) if item.get("type") == "additional_tools" for tool in item["tools"]]
    for tool in [*(body.get("tools") or ()), *added]:
        yield from tool["tools"] if tool.get("type") == "namespace" else [tool]


def _messages(body: Json) -> Iterator[_Piece]:
    require(isinstance(body.get("max_tokens"), int), "max_tokens: Field required")
    thinking = body.get("thinking") or {}
    require(thinking.get("budget_tokens", 0) < body["max_tokens"], "`max_tokens` must exceed `thinking.budget_tokens`")
    yield "system", _text(body.get("system")), ""
    for message in body["messages"]:
        content = message["content"]
        kind: _Kind = "model" if message["role"] == "assistant" else message["role"]
        require(content or kind == "system", "messages: all messages must have non-empty content")
        for block in [{"type": "text", "text": content}] if isinstance(content, str) else content:
            match block["type"]:
                case "tool_use":
                    require(isinstance(block["input"], dict), "tool_use.input: Input should be a valid dictionary")
                    yield "call", "", block["id"]
                case "tool_result":
                    text = _text(block.get("content"))
                    require(text or not block.get("is_error"), "tool_result: content cannot be empty if `is_error`")
                    yield "result", text, block["tool_use_id"]
                case "thinking":
                    require(block.get("signature") == sign(block["thinking"]), "Invalid `signature` in `thinking`")
                    require("cache_control" not in block, "thinking.cache_control: Extra inputs are not permitted")
                    yield kind, "", ""
                case "text":
                    require(block["text"].strip(), "messages: text content blocks must contain non-whitespace text")
                    yield kind, block["text"], ""


def _chat(body: Json) -> Iterator[_Piece]:
    require(body.get("stream") or not body.get("stream_options"), "'stream_options' needs 'stream' to be enabled.")
    require(body.get("tools") != [], "Invalid 'tools': empty array.")
    for message in body["messages"]:
        text = _text(message.get("content"))
        if message["role"] == "assistant":
            calls = message.get("tool_calls")
            require(calls != [], "Invalid 'tool_calls': empty array.")
            said = message.get("content") is not None or message.get("refusal")
            require(calls or said, "Invalid value for 'content': expected a string, got null.")
            yield "model", text, ""
            for call in calls or ():
                require(isinstance(call["function"]["arguments"], str), "Invalid 'arguments': expected a string.")
                yield "call", "", call["id"]
        elif message["role"] == "tool":
            yield "result", text, message["tool_call_id"]
        else:
            yield "user" if message["role"] == "user" else "system", text, ""


def _responses(body: Json, items: list[Json]) -> Iterator[_Piece]:
    yield "system", body.get("instructions") or "", ""
    for item in items:
        kind = item.get("type") or "message"
        if kind == "reasoning":
            encrypted = item.get("encrypted_content")
            kept = body.get("store") is not False
            require(encrypted or kept, "Item not found. Items are not persisted when `store` is set to false.")
            require(not encrypted or encrypted == sign(_text(item["summary"])), "The encrypted content is invalid.")
            yield "model", "", ""
        elif kind.endswith("_call"):
            yield "call", "", item["call_id"]
        elif kind.endswith("_call_output"):
            yield "result", _text(item["output"]), item["call_id"]
        elif kind == "message":
            role = item["role"]
            yield "model" if role == "assistant" else "user" if role == "user" else "system", _text(item["content"]), ""


def _images(api: Api, holder: Json, is_allowed: bool) -> Iterator[Image]:
    """The images in a message, a tool result, or the results in a message."""
    parts = holder.get("content") or holder.get("output")
    for part in parts if isinstance(parts, list) else ():
        if part.get("type") == "tool_result":
            images = list(_images(api, part, is_allowed))
            require(not (images and part.get("is_error")), "all content must be type `text` if `is_error` is true")
            yield from images
        elif part.get("type") in ("image", "image_url", "input_image"):
            require(is_allowed, f"Images are only allowed in messages with role 'user', not {holder.get('role')!r}.")
            if api == "messages":
                media_type, data = part["source"].get("media_type"), part["source"].get("data")
            else:
                url = part["image_url"]["url"] if api == "chat" else part.get("image_url") or ""
                media_type, _, data = url.removeprefix("data:").partition(";base64,")
            if media_type and data:
                yield _image(api, media_type, data)


def _image(api: Api, media_type: str, data: str) -> Image:
    require(media_type in _SIGNATURES, f"An image's media type should be one of {', '.join(_SIGNATURES)}.")
    require(len(data) <= _IMAGE_LIMITS[api], f"The image exceeds the {_IMAGE_LIMITS[api] >> 20} MB maximum.")
    image = Image(media_type, base64.b64decode(data, validate=True))
    require(re.match(_SIGNATURES[media_type], image.data), f"The image does not match its media type, {media_type}.")
    return image


def _text(content: Any) -> str:
    if isinstance(content, list):
        return "\n".join(part["text"] for part in content if "text" in part)
    return content or ""


def require(condition: object, message: str) -> None:
    if not condition:
        raise Invalid(message)


type Host = Literal["anthropic", "openai", "deepseek", "openrouter", "groq", "mistral", "gemini", "vllm"]


def check_request(host: Host | None, body: Json) -> None:
    if host in _CHECKS:
        _CHECKS[host](body)


def _anthropic(body: Json) -> None:
    model, thinking = body["model"], (body.get("thinking") or {}).get("type")
    effort = (body.get("output_config") or {}).get("effort")
    levels = (None, "low", "medium", "high", "xhigh", "max")
    require(effort in levels, "output_config.effort: Input should be 'low', 'medium', 'high', 'xhigh' or 'max'")
    if re.match(r"claude-[a-z]+-(4-[78]|5)(-|$)", model):
        require("temperature" not in body, "`temperature` is deprecated for this model.")
        require(thinking != "enabled", '"thinking.type.enabled" is not supported for this model.')
    if re.match(r"claude-(fable|mythos|(sonnet|opus)-5-[56])", model):
        require(thinking != "disabled", '"thinking.type.disabled" is not supported for this model.')
    is_supported = thinking != "between_tools" or model.startswith(("claude-sonnet-5-5", "claude-sonnet-5-6"))
    require(is_supported, '"thinking.type.between_tools" is not supported for this model.')


def _openai(body: Json) -> None:
    require("return_token_ids" not in body, "Unknown parameter: 'return_token_ids'.")
    if not (model := re.match(r"gpt-5(\.\d)?|o\d", body["model"])):
        return
    effort = body.get("reasoning_effort") or (body.get("reasoning") or {}).get("effort")
    lacks = "minimal" if model[1] else "none"
    require(effort != lacks, f"Unsupported value: 'reasoning.effort' does not support {lacks!r} with this model.")
    require("max_tokens" not in body, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.")
    is_fixed = effort != "none" and body.get("temperature", 1) != 1
    require(not is_fixed, "Unsupported parameter: 'temperature' is not supported with this model.")


def _deepseek(body: Json) -> None:
    has_all = all(turn.get("reasoning_content") for turn in _model_turns(body))
    require(has_all, "The `reasoning_content` in the thinking mode must be passed back to the API.")


def _openrouter(body: Json) -> None:
    for turn in _model_turns(body):
        for block in turn.get("reasoning_details") or ():
            is_signed = block["type"] != "reasoning.text" or block.get("signature") == sign(block.get("text", ""))
            require(is_signed, "messages.1.content.0: Invalid `signature` in `thinking` block")


def _groq(body: Json) -> None:
    for turn in _model_turns(body):
        for name in turn.keys() - {"role", "content", "name", "reasoning", "function_call", "tool_calls"}:
            require(False, f"'messages.2' : for 'role:assistant' property {name!r} is unsupported")


def _mistral(body: Json) -> None:
    extra = [name for turn in _model_turns(body) for name in turn.keys() - {"role", "content", "tool_calls", "prefix"}]
    for name in [*extra, *body.keys() & {"stream_options", "store", "max_completion_tokens"}]:
        require(False, f"{name}: Extra inputs are not permitted")
    roles = " ".join(message["role"] for message in body["messages"])
    require("tool user" not in roles, "Unexpected role 'user' after role 'tool'")


_GEMINI_FIELDS = {
    *("model", "messages", "tools", "tool_choice", "parallel_tool_calls", "stream", "stream_options", "n", "stop"),
    *("max_tokens", "max_completion_tokens", "temperature", "top_p", "presence_penalty", "reasoning_effort"),
    *("response_format", "user", "extra_body"),
}


def _gemini(body: Json) -> None:
    for name in body.keys() - _GEMINI_FIELDS:
        require(False, f'Invalid JSON payload received. Unknown name "{name}": Cannot find field.')
    for first, *_ in filter(None, (turn.get("tool_calls") for turn in _model_turns(body))):
        signature = first.get("extra_content", {}).get("google", {}).get("thought_signature")
        require(signature, "Function call is missing a thought_signature in functionCall parts.")
        require(signature in (sign_call(first), "skip_thought_signature_validator"), "Corrupted thought signature.")


def sign_call(call: Json) -> str:
    """Gemini's signature of a call, which a client may send back with other spacing."""
    try:
        arguments = json.loads(call["function"]["arguments"])
    except ValueError:
        arguments = None
    return sign(json.dumps([call["function"]["name"], arguments], sort_keys=True))


def _model_turns(body: Json) -> list[Json]:
    return [message for message in body.get("messages", ()) if message["role"] == "assistant"]


_CHECKS: Mapping[Host | None, Callable[[Json], None]] = {
    "anthropic": _anthropic,
    "openai": _openai,
    "deepseek": _deepseek,
    "openrouter": _openrouter,
    "groq": _groq,
    "mistral": _mistral,
    "gemini": _gemini,
}
