"""Passing a reply on to an agent, so that it can never take part of one for the whole.

Text and reasoning flow as they come. Tool calls and the closing events wait until the reply is whole and recorded, so
an agent never acts on a turn that the trajectory lacks. Until text has gone out, a failed try is replaced unseen.
"""

import asyncio
import functools
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Protocol

import attrs
from aiohttp import web

import hab
from hab.files import dump_json
from hab_models.calls import Call
from hab_models.clients import DIALECTS, chat, responses
from hab_models.clients.failures import MALFORMED_CALL, Failure, error_body
from hab_models.clients.sse import write_event

_TICK_SEC = 0.1
#: A stream that breaks this soon after its first text can still be replaced.
_GRACE_SEC = 0.5
_KEEP_ALIVE_SEC = 15.0


def respond(status: int, body: hab.Json) -> web.Response:
    # Whatever could be retried has been.
    headers = {"x-should-retry": "false"}
    return web.Response(status=status, body=dump_json(body), content_type="application/json", headers=headers)


class Relay:
    """The HTTP response to one call. `streamed` is what the agent asked for; the other flags are `ChatForwarder`'s."""

    def __init__(self, http: web.Request, call: Call, *, streamed: bool, with_usage: bool, holds_content: bool) -> None:
        self._http = http
        self._call = call
        self._streamed = streamed
        self._new_forwarder: Callable[[], Forwarder] = EventForwarder
        if call.request.api == "chat":
            self._new_forwarder = functools.partial(ChatForwarder, with_usage=with_usage, holds_content=holds_content)
        self._stream = web.StreamResponse(headers={"content-type": "text/event-stream", "cache-control": "no-cache"})
        self._written_at = time.monotonic()
        self.restart()
        call.listener = self

    def restart(self) -> None:
        self._forwarder = self._new_forwarder()
        self._prose_since: float | None = None

    def add(self, event: hab.Json) -> None:
        self._forwarder.add(event)

    async def deliver(self, outcome: asyncio.Task[hab.Reply | Failure]) -> web.StreamResponse:
        api, streamed = self._call.request.api, self._streamed
        while not outcome.done():
            await asyncio.wait([outcome], timeout=_TICK_SEC if streamed else None)
            if not outcome.done():
                await self._pass_on_prose()
        result, received = outcome.result(), self._call.received
        if isinstance(result, Failure):
            return await self._fail(result)
        if not streamed:
            return respond(200, chat.standardise(received.body) if api == "chat" else received.body)
        if not received.is_stream and api != "chat":
            # A client would read the plain body as a stream with nothing in it.
            for event in DIALECTS[api].disassemble(received.body):
                self.add(event)
        await self._write(self._forwarder.take_rest(received.body))
        return self._stream

    async def _pass_on_prose(self) -> None:
        now = time.monotonic()
        if self._forwarder.has_prose:
            self._prose_since = self._prose_since or now
        if self._forwarder.has_prose and now - (self._prose_since or now) >= _GRACE_SEC:
            self._call.passed_on = True
            await self._write(self._forwarder.take_prose())
        elif now - self._written_at >= _KEEP_ALIVE_SEC:
            await self._write(b": waiting\n\n")

    async def _write(self, data: bytes) -> None:
        self._written_at = time.monotonic()
        await self._stream.prepare(self._http)
        await self._stream.write(data)

    async def _fail(self, failure: Failure) -> web.StreamResponse:
        if isinstance(failure.outcome, hab.Reply) and failure.outcome.finish == hab.Ending.INVALID_OUTPUT:
            # A client asks again on seeing a word such as "timeout", and the server's error may quote the model.
            failure = attrs.evolve(failure, body=error_body(MALFORMED_CALL))
        if not self._stream.prepared:
            return respond(failure.status, failure.body)
        if not (failure.transient and self._call.passed_on):
            await self._write(write_event({**failure.body["error"], **failure.body, "type": "error"}))
        # An HTTP message that is left unfinished is what every client takes for a failure.
        if self._http.transport:
            self._http.transport.close()
        return self._stream


class Forwarder(Protocol):
    """Holds one try's stream until the relay takes it."""

    #: There is text or reasoning that may go out now.
    has_prose: bool

    def add(self, event: hab.Json) -> None: ...

    def take_prose(self) -> bytes: ...

    def take_rest(self, body: hab.Json) -> bytes:
        """What remains to be sent of `body`, the whole reply."""


class EventForwarder:
    """Passes on the events of the messages or responses protocol as they are, up to the first tool call."""

    def __init__(self) -> None:
        self.has_prose = False
        self._frames: list[bytes] = []
        self._prose_end = 0
        self._has_call = False

    def add(self, event: hab.Json) -> None:
        self._frames.append(write_event(event))
        block = event.get("content_block") or event.get("item") or {}
        self._has_call |= block.get("type") == "tool_use" or responses.is_call(block)
        kind = event["delta"].get("type") if event.get("type") == "content_block_delta" else event.get("type")
        if not self._has_call and str(kind).endswith(("text_delta", "thinking_delta", "_text.delta", ".refusal.delta")):
            self.has_prose, self._prose_end = True, len(self._frames)

    def take_prose(self) -> bytes:
        prose, self._frames = self._frames[: self._prose_end], self._frames[self._prose_end :]
        self.has_prose, self._prose_end = False, 0
        return b"".join(prose)

    def take_rest(self, body: hab.Json) -> bytes:
        return b"".join(self._frames)


class ChatForwarder:
    """Writes a chat stream anew, so that the agent reads the same turn as we do, whatever the server's habits.

    Reasoning waits for the text, so that a stream that breaks before then can be replaced. With `holds_content`, all
    of it waits: this server's content may turn out to have begun with reasoning.
    """

    def __init__(self, *, with_usage: bool, holds_content: bool) -> None:
        self.has_prose = False
        self._with_usage = with_usage
        self._envelope: hab.Json = {}
        self._waiting: defaultdict[str, list[str]] = defaultdict(list)
        self._sent: Counter[str] = Counter()
        #: Whether the content is plain text, once its start has shown that. A tag may open the reasoning.
        self._is_plain: bool | None = False if holds_content else None

    def add(self, event: hab.Json) -> None:
        for choice in event.get("choices") or ():
            self._envelope, delta = event, choice.get("delta") or {}
            for name in (*chat.REASONING, "content"):
                if not isinstance(piece := delta.get(name) or "", str):
                    self._is_plain = False
                elif piece:
                    self._waiting[name].append(piece)
                    if name == "content" and self._is_plain is None and not piece.isspace():
                        self._is_plain = not piece.lstrip().startswith("<")
        self.has_prose = bool(self._is_plain and self._waiting)

    def take_prose(self) -> bytes:
        head = {name: self._envelope.get(name) for name in ("id", "object", "created", "model")}
        deltas = [] if self._sent else [{"role": "assistant"}]
        for name in (*chat.REASONING, "content"):
            if text := "".join(self._waiting.pop(name, ())):
                self._sent[name] += len(text)
                deltas.append({name: text})
        self.has_prose = False
        choices = ({"index": 0, "delta": delta, "finish_reason": None} for delta in deltas)
        return b"".join(write_event({**head, "choices": [choice]}) for choice in choices)

    def take_rest(self, body: hab.Json) -> bytes:
        as_sent, body = body["choices"][0]["message"], chat.standardise(body)
        (choice,) = body["choices"]
        message = dict(choice["message"])
        if (
            isinstance(as_sent.get("content"), str)
            and self._sent["content"]
            and message["content"] != as_sent["content"]
        ):
            # Its reasoning has gone out as text, so the agent gets the rest as the server wrote it.
            message = {**message, "content": as_sent["content"], "reasoning_content": None}
        message |= {name: message[name][size:] for name, size in self._sent.items()}
        if self._sent:
            del message["role"]  # Some clients join whatever comes twice.
        # A client that did not ask for usage may not expect a chunk with no choices.
        usage = body.get("usage") if self._with_usage else None
        return b"".join(
            map(write_event, chat.disassemble({**body, "choices": [{**choice, "message": message}], "usage": usage}))
        )
