"""The steps of a script for `ScriptedModel`, and the `Request` that a script function receives."""

from collections.abc import Callable, Mapping, Sequence
from typing import Literal

from attrs import field, frozen

from hab.agents import Api
from hab.conversation import Image, Json


@frozen
class Say:
    """Text. Reasoning comes signed or encrypted, and is checked when the client sends it back."""

    text: str = ""
    reasoning: str = field(default="", kw_only=True)
    finish: Literal["end", "max_tokens", "refusal"] = field(default="end", kw_only=True)


@frozen
class Call:
    """A tool call. Arguments given as a string are sent as they are, so they can be malformed."""

    name: str
    arguments: Json | str = field(factory=dict)


#: One model turn. A list makes parallel calls, with text and reasoning if it holds a `Say`.
type Answer = Say | Call | Sequence[Say | Call]


@frozen
class Fail:
    """An error, worded as the protocol's provider words it. 404 is an unknown model.

    Errors whose status depends on the provider are given by name. With `midstream`, a streamed reply begins with 200
    and the error arrives as an event.
    """

    status: int | Literal["credit", "context_overflow", "content_filter"]
    retry_after: float | str | None = None
    message: str | None = field(default=None, kw_only=True)
    headers: Mapping[str, str] = field(factory=dict, kw_only=True)
    midstream: bool = field(default=False, kw_only=True)


@frozen
class Drop:
    """Half of a reply, and then the connection is cut. With `quietly`, the HTTP message ends as if it were whole."""

    answer: Answer = Say("This reply never arrives whole.")
    quietly: bool = field(default=False, kw_only=True)


@frozen
class Stall:
    """Half of a reply, then silence for `seconds` or until the server closes, then the rest."""

    answer: Answer = Say("This reply was held up.")
    seconds: float | None = field(default=None, kw_only=True)


@frozen
class Raw:
    """A response exactly as given, for behaviour that no other step covers. A list is a stream of events."""

    body: str | Json | Sequence[Json | str]
    status: int = 200
    content_type: str = "application/json"


@frozen(kw_only=True)
class Request:
    """A client's request, in the same form for every protocol.

    `turn` counts the model turns in it, `prompt` is the user's text before the first of them, `results` are the tool
    outputs so far, `images` are those of all its messages and results, and `tools` are names. Header names are in
    lower case.
    """

    api: Api
    turn: int
    system: str
    prompt: str
    results: tuple[str, ...]
    tools: tuple[str, ...]
    path: str
    headers: Mapping[str, str] = field(repr=False)
    body: Json = field(repr=False)
    images: tuple[Image, ...] = ()


type Step = Answer | Fail | Drop | Stall | Raw
type Script = Sequence[Step] | Callable[[Request], Step]
