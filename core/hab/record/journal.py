"""The journal: a permanent log of everything that happens in an attempt, appended as it happens."""

import copy
import hashlib
import threading
import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from pathlib import Path
from typing import Any

from attrs import define, field

from hab.conversation import Event, Json, Reply, Tool
from hab.endings import Ending
from hab.errors import Fault
from hab.files import append_json, dump_json, load_json, read_log
from hab.record.history import compact, difference, identity, read_event, restore, squeezed, store_images, write_event
from hab.record.tokens import Tokens, TokenWriter
from hab.redaction import redact

#: A text at least this long is written once. Later occurrences are `@` and its hash.
_LONG_TEXT_CHARS = 48
#: A request is stored as a difference from one of this many recent requests.
_MAX_BASES = 64


@define(eq=False)
class Request:
    """One model call in the journal. It has no `reply` if it failed or was cut off."""

    history: tuple[Event, ...]
    tools: tuple[Tool, ...]
    parameters: Json = field(factory=dict)
    reply: Reply | None = None
    #: For a reply played from a parent's record, the tool calls that failed there. They may not fail again.
    failed_tools: tuple[str, ...] | None = None


class Journal:
    """One attempt's log. API keys are redacted before writing, and any thread may write."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock = threading.RLock()
        self._calls = 0
        self._reset()

    def _reset(self) -> None:
        self._texts: set[str] = set()
        self._numbers: dict[Hashable, int] = {}
        self._source_call: dict[int, int] = {}
        self._reasoning: dict[int, set[str]] = {}
        self._bases: dict[int, list[int]] = {}
        self._last_history: dict[int, tuple[Event, object, int]] = {}
        self._latest: dict[str, object] = {}
        self._tokens = TokenWriter()

    def write(self, kind: str, value: object) -> None:
        """Add the line `{kind: value}`."""
        with self._lock:
            try:
                append_json(self.path, {kind: _map_texts(redact(value), self._shorten)})
            except OSError as error:
                self._reset()  # No later line may refer to this one.
                raise self._disk_fault(error) from error
            except (TypeError, ValueError):
                self._reset()
                raise

    def write_event(self, event: Event) -> None:
        """Add an event that the harness reports."""
        ((kind, fields),) = self._stored(event).items()
        self.write(kind, fields)

    def request(self, history: Sequence[Event], tools: Sequence[Tool], parameters: Json) -> int:
        """Record what the model is sent, as a difference from an earlier request. Returns the call's number."""
        with self._lock:
            self._calls = call = self._calls + 1
            numbers = self._number_all(history)
            sources = (self._source_call.get(number) for number in reversed(numbers))
            base = next((each for each in sources if each in self._bases), None)
            pieces = difference(self._bases.get(base or 0, ()), numbers, lambda at: self._stored(history[at]))
            line: dict[str, object] = {"call": call, "at": time.time(), "base": base, "history": pieces}
            given = {"tools": [compact(tool) for tool in tools], "parameters": dict(parameters)}
            self.write("request", line | {name: new for name, new in given.items() if new != self._latest.get(name)})
            self._latest = dict(given)
            self._bases[call] = numbers
            for number in numbers:
                self._source_call.setdefault(number, call)
            if len(self._bases) > _MAX_BASES:
                del self._bases[next(iter(self._bases))]
            return call

    def reply(self, call: int, reply: Reply) -> None:
        with self._lock:
            self.write("response", {"call": call, **write_event(reply)})
            number = self._numbers.setdefault(identity(reply), len(self._numbers))
            self._reasoning.setdefault(number, set()).add(squeezed(reply.reasoning))
            self._source_call[number] = call
            if call in self._bases:
                self._bases[call].append(number)

    def tokens(self, call: int, tokens: Tokens, texts: object) -> None:
        """Record a call's ids, unless the `texts` that they spell hold a key. Ids cannot be redacted."""
        has_key = dump_json(redact(texts)) != dump_json(texts)
        with self._lock:
            self.write("tokens", {"call": call, "withheld": "key"} if has_key else self._tokens.line(call, tokens))

    def failure(self, call: int, kind: str, message: str) -> None:
        self.write("response", {"call": call, "failure": {"kind": kind, "message": message}})

    def lines(self) -> Iterator[tuple[str, Any]]:
        """Each line's kind and value. Raises `HabError` on reaching a damaged one."""
        texts: dict[str, str] = {}

        def expand(text: str) -> str:
            if text.startswith("@") and not text.startswith("@@"):
                return texts[text]
            text = text.removeprefix("@")
            return texts.setdefault(_reference(text), text) if len(text) >= _LONG_TEXT_CHARS else text

        for line in read_log(self.path):
            ((kind, value),) = line.items()
            yield kind, _map_texts(value, expand)

    def _number_all(self, history: Sequence[Event]) -> list[int]:
        """Most events are the same objects as in the last request, and only a call's arguments are mutable."""
        last, self._last_history = self._last_history, {}
        for event in history:
            arguments = [call.arguments for call in event.tool_calls] if isinstance(event, Reply) else None
            known = last.get(id(event))
            if known is None or known[1] != arguments:
                known = event, arguments and copy.deepcopy([*map(dict, arguments)]), self._number(event)
            self._last_history[id(event)] = known
        return [self._last_history[id(event)][2] for event in history]

    def _number(self, event: Event) -> int:
        """Equal events get the same number. A reply with reasoning that the model never wrote gets a new one."""
        number = self._numbers.setdefault(identity(event), len(self._numbers))
        if isinstance(event, Reply) and event.reasoning:
            reasoning = squeezed(event.reasoning)
            if reasoning not in self._reasoning.get(number, ()):
                return self._numbers.setdefault((number, reasoning), len(self._numbers))
        return number

    def _stored(self, event: Event) -> Json:
        try:
            store_images([event], self.path.parent)
        except OSError as error:
            raise self._disk_fault(error) from error
        return write_event(event)

    def _shorten(self, text: str) -> str:
        if len(text) >= _LONG_TEXT_CHARS:
            if (reference := _reference(text)) in self._texts:
                return reference
            self._texts.add(reference)
        return f"@{text}" if text.startswith("@") else text

    def _disk_fault(self, error: OSError) -> Fault:
        return Fault(Ending.DISK, f"Cannot write {self.path}: {error.strerror}.")


@define
class Contents:
    """What a journal holds. `reported` are the harness's events, and `other` has the remaining lines by kind."""

    requests: list[Request] = field(factory=list)
    reported: list[Event] = field(factory=list)
    other: dict[str, list[Any]] = field(factory=dict)

    def read(self, journal: Journal) -> "Contents":
        """Read the journal in place, so that the lines before a damaged line remain if this raises."""
        folder = journal.path.parent
        calls: dict[int, Request] = {}
        latest = Request((), ())
        for kind, value in journal.lines():
            if kind == "request":
                base = calls[value["base"]] if value["base"] else Request((), ())
                history = restore((*base.history, *filter(None, [base.reply])), value["history"], folder)
                tools = load_json(value["tools"], tuple[Tool, ...]) if "tools" in value else latest.tools
                calls[value["call"]] = latest = Request(history, tools, value.get("parameters", latest.parameters))
                self.requests.append(latest)
            elif kind == "response" and "reply" in value:
                calls[value["call"]].reply = load_json(value["reply"], Reply)
            elif kind == "played":
                calls[value["call"]].failed_tools = tuple(value["failed_tools"])
            elif kind in ("message", "reply", "result"):
                self.reported.append(read_event({kind: value}, folder))
            elif kind == "revised":  # A complete report follows, and replaces the earlier one.
                self.reported.clear()
                self.other.pop("tools", None)
            else:
                self.other.setdefault(kind, []).append(value)
        return self


def _reference(text: str) -> str:
    return "@" + hashlib.blake2b(text.encode(errors="replace"), digest_size=8).hexdigest()


def _map_texts(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, str):
        return change(value)
    if isinstance(value, dict):
        return {key: _map_texts(each, change) for key, each in value.items()}
    return [_map_texts(each, change) for each in value] if isinstance(value, list | tuple) else value
