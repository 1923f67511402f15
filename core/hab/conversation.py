"""The messages between an agent and its model. Times are seconds since the epoch."""

import base64
import functools
import hashlib
import time
from collections.abc import Mapping
from typing import Any, Literal

from attrs import field, frozen

type Json = Mapping[str, Any]

_EXTENSIONS = {"image/png": ".png", "image/jpeg": ".jpg", "image/gif": ".gif", "image/webp": ".webp"}


@frozen
class Usage:
    """Tokens and their price, counted the same way for every provider.

    `input_tokens` includes `cached_tokens` (read from the cache) and `cache_write_tokens`, and `output_tokens`
    includes `reasoning_tokens`. `cost_usd` is None when the price is unknown, and so is any sum that includes it.
    """

    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    cost_usd: float | None = 0.0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cached_tokens + other.cached_tokens,
            None if self.cost_usd is None or other.cost_usd is None else self.cost_usd + other.cost_usd,
            self.cache_write_tokens + other.cache_write_tokens,
            self.reasoning_tokens + other.reasoning_tokens,
        )


@frozen(cache_hash=True)
class Image:
    """A picture that the model is shown. Providers take `image/png`, `image/jpeg`, `image/gif` and `image/webp`."""

    media_type: str
    data: bytes = field(repr=False)

    @functools.cached_property
    def name(self) -> str:
        """A file name derived from the content."""
        return hashlib.sha256(self.data).hexdigest()[:32] + _EXTENSIONS.get(self.media_type, "")

    @property
    def url(self) -> str:
        return f"data:{self.media_type};base64,{base64.b64encode(self.data).decode()}"


@frozen
class Message:
    """A system prompt or a user's message."""

    role: Literal["system", "user"]
    text: str
    sent_at: float = field(factory=time.time, eq=False)
    images: tuple[Image, ...] = field(default=(), kw_only=True)


@frozen
class Tool:
    """A function that the model may call. `parameters` is a JSON Schema."""

    name: str
    description: str
    parameters: Json


@frozen
class ToolCall:
    """A call as the model made it. If the arguments are not a JSON object, `malformed` holds their text."""

    id: str
    name: str
    arguments: Json = field(factory=dict)
    malformed: str | None = None


@frozen
class ToolResult:
    """A tool's output exactly as the model sees it, after any truncation."""

    call_id: str
    text: str
    is_error: bool = False
    started_at: float = field(factory=time.time, eq=False)
    finished_at: float = field(factory=time.time, eq=False)
    images: tuple[Image, ...] = field(default=(), kw_only=True)


@frozen(kw_only=True)
class Reply:
    """One model turn.

    `finish` is `end`, `tool_calls`, `max_tokens`, `refusal`, or `invalid_output` if the provider rejected the turn.
    `native` holds the provider's own blocks, such as signed reasoning, which go back unchanged with the next request.
    `hidden_results` names the calls whose earlier output had been dropped from the context when the model made this
    turn.
    """

    text: str = ""
    reasoning: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    finish: str = "end"
    usage: Usage = Usage()
    native: tuple[Json, ...] = ()
    hidden_results: tuple[str, ...] = ()
    started_at: float = field(factory=time.time, eq=False)
    finished_at: float = field(factory=time.time, eq=False)


type Event = Message | Reply | ToolResult
