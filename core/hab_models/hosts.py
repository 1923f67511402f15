"""The model hosts: each one's address, key and quirks. To support a new host, add a row to `HOSTS`.

A host with no row also works: `NAME/MODEL` uses `NAME_BASE_URL`, `NAME_API_KEY` and the plain chat protocol.
"""

import os
import re
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

import attrs
from attrs import frozen

import hab
from hab.agents import Api
from hab_models.clouds import addresses, credentials
from hab_models.names import known_name

OPENAI_URL = "https://api.openai.com/v1"


@frozen(kw_only=True)
class Host:
    """How a host differs from a generic OpenAI-compatible server."""

    #: The default base URL. Without it, the user must set `url_variable` or the option `base_url`.
    url: str = ""
    #: Gives the default base URL where that depends on the environment, as a cloud's does on the region.
    find_url: Callable[[], str] | None = None
    #: They choose a cloud's region and account. Where one is unset, another choice takes its place.
    place_variables: tuple[str, ...] = ()
    #: Appended to a base URL that has no path.
    url_path: str = ""
    #: Completes a base URL's path, given the model's name.
    complete_path: Callable[[str, str], str] | None = None
    #: Defaults to `NAME_BASE_URL`.
    url_variable: str = ""
    #: Defaults to `NAME_API_KEY`.
    key_variable: str = ""
    #: A header that must carry the key, besides the protocol's standard header.
    key_header: str = ""
    #: False if its messages API reads the standard header as a cloud's token, so a key goes in `key_header` alone.
    takes_bearer_key: bool = True
    #: Defaults to `responses` at OpenAI's address, and to `chat` elsewhere.
    api: Api | None = None
    #: Used when the user names no model and this host's key is set. `hab doctor` checks the keys of these hosts.
    default_model: str = ""
    #: Its credentials are used when `key_variable` is not set.
    cloud: credentials.Cloud | None = None
    #: How it wraps the messages protocol: a key of `clients.envelopes.ENVELOPES`.
    envelope: str = ""
    #: Its name in the table of prices, if that is not the provider's.
    price_list: str = ""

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


def _sign_foreign_calls(settings: hab.ModelSettings, request: hab.Json) -> hab.Json:
    """From version 3, Gemini refuses a turn of tool calls with no signature. It takes this in place of one."""
    if not re.match(r"gemini-(?![12]\.)", known_name(settings)):
        return request
    unsigned = {"extra_content": {"google": {"thought_signature": "skip_thought_signature_validator"}}}

    def signed(message: hab.Json) -> hab.Json:
        calls = message.get("tool_calls")
        if not calls or any(call.get("extra_content") for call in calls):
            return message
        return {**message, "tool_calls": [{**calls[0], **unsigned}, *calls[1:]]}

    return {**request, "messages": [signed(message) for message in request["messages"]]}


_GOOGLE_CHAT = Host(
    domain="googleapis.com",
    unsupported_fields=(
        "store",
        "metadata",
        "prompt_cache_key",
        "prompt_cache_retention",
        "frequency_penalty",
        "top_k",
    ),
    adapt_request=_sign_foreign_calls,
)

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
        cloud=credentials.entra("https://cognitiveservices.azure.com"),
        max_tokens_field="max_completion_tokens",
    ),
    "bedrock": Host(
        find_url=addresses.bedrock_url,
        place_variables=addresses.AWS_VARIABLES,
        url_variable="ANTHROPIC_BEDROCK_BASE_URL",
        key_variable="AWS_BEARER_TOKEN_BEDROCK",
        api="messages",
        cloud=credentials.AWS,
        envelope="bedrock",
        price_list="aws",
    ),
    "vertex": attrs.evolve(
        _GOOGLE_CHAT,
        find_url=addresses.vertex_url,
        place_variables=addresses.VERTEX_VARIABLES,
        complete_path=addresses.vertex_path,
        url_variable="ANTHROPIC_VERTEX_BASE_URL",
        key_variable="VERTEX_ACCESS_TOKEN",
        api="messages",
        cloud=credentials.GOOGLE,
        envelope="vertex",
    ),
    "foundry": Host(
        find_url=addresses.foundry_url,
        url_path="/anthropic",
        url_variable="ANTHROPIC_FOUNDRY_BASE_URL",
        key_variable="ANTHROPIC_FOUNDRY_API_KEY",
        key_header="x-api-key",
        takes_bearer_key=False,
        api="messages",
        cloud=credentials.entra("https://ai.azure.com"),
        price_list="azure",
    ),
    "gemini": attrs.evolve(_GOOGLE_CHAT, url="https://generativelanguage.googleapis.com/v1beta/openai"),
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


def host_named(provider: str, *, is_own_server: bool = False) -> Host:
    """The provider's row, or a generic host, with the names of its environment variables filled in.

    Users also name their own servers after a cloud. What they meant for such a server must not go to the cloud.
    """
    host, prefix = HOSTS.get(provider) or Host(), re.sub(r"\W", "_", provider).upper()
    if host.find_url and (is_own_server or os.environ.get(f"{prefix}_BASE_URL") or os.environ.get(f"{prefix}_API_KEY")):
        host = Host()
    return attrs.evolve(
        host,
        url_variable=host.url_variable or f"{prefix}_BASE_URL",
        key_variable=host.key_variable or f"{prefix}_API_KEY",
    )


def host_variables() -> set[str]:
    """The environment variables that hold the listed hosts' addresses and keys."""
    hosts = (host_named(name, is_own_server=is_own) for name in HOSTS for is_own in (False, True))
    return {*addresses.VARIABLES, *(name for host in hosts for name in (host.url_variable, host.key_variable))}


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
