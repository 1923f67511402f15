"""The gateway's rules for an agent's request: what it refuses, and which fields it overrides.

Only inference by the run's models, on content in the request itself, is allowed. The run's model settings replace the
agent's, so that the attempt's label is true: an agent may ignore a setting, or substitute a value for it.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import hab
from hab_models.clients import DIALECTS
from hab_models.clients.dialect import without, without_effort_changes
from hab_models.clients.upstream import CONTENT_FIELDS
from hab_models.hosts import adapt_chat_request
from hab_models.names import known_name

#: Tools that the agent runs itself. Any other type is assumed to run at the provider, and is refused.
_CLIENT_TOOL = re.compile(
    r"function|custom|namespace|local_shell|shell|apply_patch|tool_search|computer(_use_preview)?"
    r"|(bash|text_editor|memory|computer|computer_toolset|browser_toolset|wait|tool_search_tool_\w+?)_\d{8}"
)
_HOSTED = re.compile(r"web_(search|fetch)|code_(execution|interpreter)|mcp|container|file_search")
_FIELDS = {
    "the provider's web search": ("web_search_options", "search_parameters", "enable_search", "plugins"),
    "the provider's own connections": ("mcp_servers", "container", "data_sources"),
    "another model": ("fallbacks", "models"),
    "state that is kept at the provider": ("conversation", "thread", "prompt", "background"),
}
_LINKS = {"url", "image_url", "file_url", "video_url", "audio_url", "file_data", "file_id", "server_url"}
#: These hold the agent's own data, which the provider does not interpret.
_OPAQUE = ("parameters", "input_schema", "output_schema", "input_examples", "arguments", "annotations", "citations")


def is_named(settings: hab.ModelSettings, name: object) -> bool:
    """Anthropic's name for a model may end in a date. If the host's id has a date too, they must agree."""
    known, dates = known_name(settings), re.findall(r"\d{8}(?!\d)", settings.base_model or settings.name)
    dated = known.startswith("claude-") and re.fullmatch(rf"{re.escape(known)}-(\d{{8}})", str(name))
    return name in (settings.name, settings.id, known) or bool(dated and (not dates or dated[1] in dates))


def unnamed_model(models: Sequence[hab.ModelSettings], name: object) -> str:
    allowed = ", ".join(each.name for each in models)
    return (
        f"the agent asked for the model {str(name)[:80]!r}, and may use only {allowed}. "
        "Have it ask for $MODEL, or allow the other with --helper-model PROVIDER/NAME"
    )


def objections(body: hab.Json) -> Iterator[str]:
    """The reasons to refuse a request to one of the attempt's models."""
    for what, names in _FIELDS.items():
        yield from (f"`{name}` would use {what}" for name in names if body.get(name) not in (None, False, []))
    if body.get("n") not in (None, 1):
        yield "`n` asks for several replies, and a trajectory holds one"
    content = {name: body.get(name) for name in CONTENT_FIELDS}
    for part in _objects(content):
        tools = [part["definition"]] if "definition" in part else part.get("tools") or ()
        hosted = [kind for tool in tools if not _CLIENT_TOOL.fullmatch(kind := tool.get("type") or "custom")]
        if _HOSTED.match(str(part.get("type"))):
            hosted.append(part["type"])
        for kind in hosted:
            yield f"the tool {kind[:80]} runs at the provider, outside the sandbox; turn it off"
        for name in _LINKS.intersection(part):
            if _is_link(name, part[name]):
                yield "content must be in the request, not at a URL or in a stored file"


def _is_link(name: str, value: object) -> bool:
    if not isinstance(value, str) or value.startswith("data:"):
        return False
    return ":" in value if name == "file_data" else bool(value)  # `file_data` may also be bare base64.


def _objects(content: hab.Json) -> Iterator[hab.Json]:
    stack: list[Any] = [content]
    while stack:
        value = stack.pop()
        if isinstance(value, list):
            stack += value
        elif isinstance(value, dict):
            yield value
            for name, each in value.items():
                if isinstance(each, str) or name in _OPAQUE or (name == "input" and value.get("type") == "tool_use"):
                    continue
                stack.append(each)


_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens")


class Overrides:
    """Applies the run's settings to one attempt's requests. The agent chooses any setting that the user left out."""

    def __init__(self, settings: hab.ModelSettings) -> None:
        self._settings = settings
        self._agent_knows_limit = False

    def apply(self, api: str, request: hab.Json, *, had_empty_reasoning: bool = False) -> hab.Json:
        """In the same order as for our own requests: the settings, the host's quirks, and then `extra_body`."""
        settings, body = self._settings, dict(request)
        reference = DIALECTS[api].write_request(settings, (), ())
        if settings.temperature is not None:
            body["temperature"] = settings.temperature
        if settings.max_tokens:
            self._set_limit(body, reference, settings.max_tokens)
        if settings.reasoning_effort:
            body = dict(without_effort_changes(body))
            if api == "messages":
                _set_thinking(body, reference)
            else:
                _set_effort(body, api, settings.reasoning_effort)
        if api == "chat":
            body = dict(adapt_chat_request(settings, body, had_empty_reasoning=had_empty_reasoning))
        body |= settings.extra_body
        if not body.get("stream") and "stream" in settings.extra_body:
            body.pop("stream_options", None)
        return {name: value for name, value in body.items() if value is not None or name not in settings.extra_body}

    def _set_limit(self, body: dict[str, Any], reference: hab.Json, limit: int) -> None:
        """An agent that has once sent the exact limit may later ask for less, as Pi does when its context fills."""
        for name in [name for name in _LIMITS if body.get(name)] or [name for name in _LIMITS if name in reference]:
            self._agent_knows_limit |= body.get(name) == limit
            body[name] = min(body.get(name) or limit, limit) if self._agent_knows_limit else limit


def _set_thinking(body: dict[str, Any], reference: hab.Json) -> None:
    agent_thinking, thinking = body.get("thinking") or {}, reference["thinking"]
    kept = without(agent_thinking, "budget_tokens") if agent_thinking.get("type") == thinking["type"] else {}
    body["thinking"] = {**thinking, **kept}
    if config := {**without(body.pop("output_config", None) or {}, "effort"), **reference.get("output_config", {})}:
        body["output_config"] = config
    if body.get("max_tokens", 0) <= thinking.get("budget_tokens", -1):  # The thinking budget counts toward the limit.
        body["max_tokens"] = reference["max_tokens"]


def _set_effort(body: dict[str, Any], api: str, effort: str) -> None:
    """Some chat hosts nest the effort as the responses protocol does, or have a separate switch for `none`."""
    reasoning = body.get("reasoning") or {}
    if is_nested := api == "responses" or "effort" in reasoning:
        body["reasoning"] = {**(without(reasoning, "summary") if effort == "none" else reasoning), "effort": effort}
    is_switched_off = (body.get("thinking") or {}).get("type") == "disabled" or body.get("enable_thinking") is False
    if "reasoning_effort" in body or not (is_nested or (effort == "none" and is_switched_off)):
        body["reasoning_effort"] = effort
