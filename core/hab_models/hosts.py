"""The model hosts: each one's address, key and quirks. To support a new host, add a row to `HOSTS`.

A host with no row also works: `NAME/MODEL` uses `NAME_BASE_URL`, `NAME_API_KEY` and the plain chat protocol.
"""

import re
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

import attrs
from attrs import frozen

import hab
from hab.agents import Api

OPENAI_URL = "https://api.openai.com/v1"


@frozen(kw_only=True)
class Host:
    """How a host differs from a generic OpenAI-compatible server."""

    #: The default base URL. Without it, the user must set `url_variable` or the option `base_url`.
    url: str = ""
    #: Appended to a base URL that has no path.
    url_path: str = ""
    #: Defaults to `NAME_BASE_URL`.
    url_variable: str = ""
    #: Defaults to `NAME_API_KEY`.
    key_variable: str = ""
    #: A header that must carry the key, besides the protocol's standard header.
    key_header: str = ""
    #: Defaults to `responses` at OpenAI's address, and to `chat` elsewhere.
    api: Api | None = None
    #: Used when the user names no model and this host's key is set. `hab doctor` checks the keys of these hosts.
    default_model: str = ""

    # The remaining fields apply to chat requests, both ours and those of an agent's client.

    #: Applies the quirks to any base URL in this domain, whatever the model's provider is called.
    domain: str = ""
    max_tokens_field: str = "max_tokens"
    #: Request fields that the host rejects, and that are therefore removed. Do not list a field that a user's setting
    #: becomes: the run would be labelled with a setting that the model never got.
    unsupported_fields: tuple[str, ...] = ()
    #: Send a tool's images in the tool message, rather than in a user message after it.
    images_in_tool_messages: bool = False
    adapt_message: Callable[[hab.Json], hab.Json] | None = None
    adapt_request: Callable[[hab.ModelSettings, hab.Json], hab.Json] | None = None


def _require_reasoning(message: hab.Json) -> hab.Json:
    """Every earlier turn must have reasoning, even if the model gave none. A single space is accepted."""
    lacks_reasoning = message.get("role") == "assistant" and not message.get("reasoning_content")
    return {**message, "reasoning_content": " "} if lacks_reasoning else message


def _rename_reasoning(message: hab.Json) -> hab.Json:
    return {"reasoning" if name == "reasoning_content" else name: value for name, value in message.items()}


def _move_reasoning_into_content(message: hab.Json) -> hab.Json:
    adapted = dict(message)
    if reasoning := adapted.pop("reasoning_content", None):
        content = adapted.get("content") or []
        parts: list[Any] = [{"type": "text", "text": content}] if isinstance(content, str) else content
        adapted["content"] = [{"type": "thinking", "thinking": [{"type": "text", "text": reasoning}]}, *parts]
    return adapted


def _enable_claude_cache(settings: hab.ModelSettings, request: hab.Json) -> hab.Json:
    messages = request.get("messages") or ()
    parts = [part for message in messages if isinstance(message.get("content"), list) for part in message["content"]]
    is_marked = any("cache_control" in fields for fields in (request, *parts))
    # A single question with no tools is never continued, so caching it would only cost more.
    is_continued = request.get("tools") or any(message.get("role") == "assistant" for message in messages)
    if "claude" in settings.name and is_continued and not is_marked:
        return {**request, "cache_control": {"type": "ephemeral"}}
    return request


#: By the `PROVIDER` in `PROVIDER/NAME`. When several keys are set, the earliest row gives the default model.
HOSTS = {
    "anthropic": Host(url="https://api.anthropic.com", api="messages", default_model="claude-sonnet-5-5"),
    "openai": Host(url=OPENAI_URL, default_model="gpt-5.5"),
    "azure": Host(
        url_path="/openai/v1",
        url_variable="AZURE_OPENAI_ENDPOINT",
        key_variable="AZURE_OPENAI_API_KEY",
        key_header="api-key",
        api="responses",
        max_tokens_field="max_completion_tokens",
    ),
    "deepseek": Host(domain="deepseek.com", adapt_message=_require_reasoning),
    "groq": Host(domain="groq.com", adapt_message=_rename_reasoning),
    "mistral": Host(
        domain="mistral.ai",
        unsupported_fields=("stream_options",),  # It reports usage without being asked.
        images_in_tool_messages=True,  # It rejects a user message directly after a tool message.
        adapt_message=_move_reasoning_into_content,
    ),
    "openrouter": Host(domain="openrouter.ai", adapt_request=_enable_claude_cache),
}


def host_named(provider: str) -> Host:
    """The provider's row, or a generic host, with the names of its environment variables filled in."""
    host, prefix = HOSTS.get(provider) or Host(), re.sub(r"\W", "_", provider).upper()
    return attrs.evolve(
        host,
        url_variable=host.url_variable or f"{prefix}_BASE_URL",
        key_variable=host.key_variable or f"{prefix}_API_KEY",
    )


def host_variables() -> set[str]:
    """The environment variables that hold the listed hosts' addresses and keys."""
    return {variable for host in map(host_named, HOSTS) for variable in (host.url_variable, host.key_variable)}


def host_serving(settings: hab.ModelSettings) -> Host:
    """The host whose quirks apply: the host of the base URL's domain, or else the model's provider."""
    hostname = f".{urlsplit(settings.base_url).hostname}"
    by_domain = (host for host in HOSTS.values() if host.domain and hostname.endswith(f".{host.domain}"))
    return next(by_domain, None) or host_named(settings.provider)


def adapt_chat_request(
    settings: hab.ModelSettings, request: hab.Json, *, had_empty_reasoning: bool = False
) -> hab.Json:
    """Rewrite a chat request into the form that its host accepts, without changing what the model is told.

    DeepSeek's models are also served by other hosts. An empty `reasoning_content`, in the request or in an earlier
    reply, identifies them under any name.
    """
    host, messages = host_serving(settings), request.get("messages") or ()
    body = {name: value for name, value in request.items() if name not in host.unsupported_fields}
    reasonings = [message["reasoning_content"] for message in messages if "reasoning_content" in message]
    is_deepseek = had_empty_reasoning or "" in reasonings or (reasonings and "deepseek" in settings.name.lower())
    if adapt_message := host.adapt_message or (_require_reasoning if is_deepseek else None):
        body["messages"] = [adapt_message(message) for message in messages]
    return host.adapt_request(settings, body) if host.adapt_request else body
