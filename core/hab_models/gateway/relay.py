"""Forwarding a reply to an agent, so that it can never mistake a partial reply for a complete one.

Text and reasoning are forwarded as they arrive. Tool calls and the closing events wait until the reply is complete and
recorded, so an agent never acts on a turn that the trajectory lacks. Until any text has been forwarded, a failed try is
retried without the agent noticing.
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
from hab_models.clients.failures import MALFORMED_CALL, CallFailure, error_body
from hab_models.clients.sse import write_event

_TICK_SEC = 0.1
#: Text is buffered this long, so that a stream that breaks early can still be retried.
_GRACE_SEC = 0.5
_KEEP_ALIVE_SEC = 15.0


def respond(status: int, body: hab.Json) -> web.Response:
    # The gateway has already done all the retrying.
    headers = {"x-should-retry": "false"}
    return web.Response(status=status, body=dump_json(body), content_type="application/json", headers=headers)


class Relay:
    """The HTTP response to one call. `streamed` is what the agent asked for; the other flags are `ChatForwarder`'s."""

    def __init__(
        self, http: web.Request, call: Call, *, streamed: bool, with_usage: bool, buffers_content: bool
    ) -> None:
        self._http = http
        self._call = call
        self._streamed = streamed
        self._new_forwarder: Callable[[], Forwarder] = EventForwarder
        if call.request.api == "chat":
            self._new_forwarder = functools.partial(
                ChatForwarder, with_usage=with_usage, buffers_content=buffers_content
            )
        self._stream = web.StreamResponse(headers={"content-type": "text/event-stream", "cache-control": "no-cache"})
        self._written_at = time.monotonic()
        self.restart()
        call.listener = self

    def restart(self) -> None:
        self._forwarder = self._new_forwarder()
        self._prose_since: float | None = None

    def add(self, event: hab.Json) -> None:
        self._forwarder.add(event)

    async def deliver(self, outcome: asyncio.Task[hab.Reply | CallFailure]) -> web.StreamResponse:
        api, streamed = self._call.request.api, self._streamed
        while not outcome.done():
            await asyncio.wait([outcome], timeout=_TICK_SEC if streamed else None)
            if not outcome.done():
                await self._forward_prose()
        result, received = outcome.result(), self._call.received
        if isinstance(result, CallFailure):
            return await self._fail(result)
        if not streamed:
            return respond(200, chat.standardise(received.body) if api == "chat" else received.body)
        if not received.is_stream and api != "chat":
            # A client would read the plain body as a stream with nothing in it.
            for event in DIALECTS[api].disassemble(received.body):
                self.add(event)
        await self._write(self._forwarder.take_rest(received.body))
        return self._stream

    async def _forward_prose(self) -> None:
        now = time.monotonic()
        if self._forwarder.has_prose:
            self._prose_since = self._prose_since or now
        if self._forwarder.has_prose and now - (self._prose_since or now) >= _GRACE_SEC:
            self._call.forwarded = True
            await self._write(self._forwarder.take_prose())
        elif now - self._written_at >= _KEEP_ALIVE_SEC:
            await self._write(b": waiting\n\n")

    async def _write(self, data: bytes) -> None:
        self._written_at = time.monotonic()
        await self._stream.prepare(self._http)
        await self._stream.write(data)

    async def _fail(self, failure: CallFailure) -> web.StreamResponse:
        if isinstance(failure.outcome, hab.Reply) and failure.outcome.finish == hab.Ending.INVALID_OUTPUT:
            # Clients retry on words such as "timeout", and the server's error may quote the model's output.
            failure = attrs.evolve(failure, body=error_body(MALFORMED_CALL))
        if not self._stream.prepared:
            return respond(failure.status, failure.body)
        if not (failure.transient and self._call.forwarded):
            await self._write(write_event({**failure.body["error"], **failure.body, "type": "error"}))
        # Every client treats an unfinished HTTP message as a failure.
        if self._http.transport:
            self._http.transport.close()
        return self._stream


class Forwarder(Protocol):
    """Buffers one try's stream until the relay takes it."""

    #: Some text or reasoning is ready to be forwarded.
    has_prose: bool

    def add(self, event: hab.Json) -> None: ...

    def take_prose(self) -> bytes: ...

    def take_rest(self, body: hab.Json) -> bytes:
        """The part of `body`, the complete reply, that has not been sent yet."""


class EventForwarder:
    """Forwards the events of the messages or responses protocol unchanged, up to the first tool call."""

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
    """Re-encodes a chat stream, so that the agent reads the same turn as we do, whatever the server's quirks.

    Reasoning is buffered until text follows, so that a stream that breaks before then can be retried. With
    `buffers_content`, everything is buffered, because this server's content may begin with inline reasoning.
    """

    def __init__(self, *, with_usage: bool, buffers_content: bool) -> None:
        self.has_prose = False
        self._with_usage = with_usage
        self._envelope: hab.Json = {}
        self._waiting: defaultdict[str, list[str]] = defaultdict(list)
        self._sent: Counter[str] = Counter()
        #: Whether the content is plain text rather than tagged reasoning. None until its start has arrived.
        self._is_plain: bool | None = False if buffers_content else None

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
            # The reasoning was already forwarded as text, so the agent gets the rest as the server wrote it.
            message = {**message, "content": as_sent["content"], "reasoning_content": None}
        message |= {name: message[name][size:] for name, size in self._sent.items()}
        if self._sent:
            del message["role"]  # Some clients concatenate repeated fields.
        # A client that did not ask for usage may not expect a chunk with no choices.
        usage = body.get("usage") if self._with_usage else None
        return b"".join(
            map(write_event, chat.disassemble({**body, "choices": [{**choice, "message": message}], "usage": usage}))
        )
