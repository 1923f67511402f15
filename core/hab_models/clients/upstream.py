"""Sending a request once, and reading its reply.

The provider's SDK is only the transport: it pools connections and follows proxy settings. Replies are parsed here,
since compatible servers deviate from the SDKs' types.
"""

import asyncio
import contextlib
import json
import math
import socket
import struct
import time
from collections.abc import AsyncIterator, Callable, Mapping

import attrs
import httpx2
from attrs import define, field, frozen

import hab
from hab.record.tokens import Tokens
from hab_models.budget import cost
from hab_models.clients import DIALECTS, chat
from hab_models.clients.connection import Connection
from hab_models.clients.dialect import MALFORMED, Assembler, Incomplete, with_last_effort
from hab_models.clients.envelopes import Post
from hab_models.clients.failures import (
    MALFORMED_CALL,
    CallFailure,
    Failed,
    classify,
    error_body,
    refused,
    transport_failure,
)

MAX_REPLY_BYTES = 128 << 20
#: A stream of only keep-alives, or the wait for a non-streamed reply, may last this many stall timeouts.
_STALL_FACTOR = 3
#: `tcpi_last_data_sent` and `tcpi_last_data_recv` in `struct tcp_info`, in milliseconds ago.
_TCP_AGES = struct.Struct("44xI4xI")
#: The fields of a request that hold the conversation. The others are its parameters.
CONTENT_FIELDS = ("system", "instructions", "messages", "input", "tools")


@frozen
class WireRequest:
    """A request as it is posted."""

    api: str
    body: hab.Json
    headers: Mapping[str, str] = field(factory=dict)
    query: Mapping[str, str] = field(factory=dict)
    #: A route below the protocol's own, such as `/count_tokens`.
    subpath: str = ""
    #: Written by an agent's client, which may change the parameters if they are rejected.
    from_agent: bool = False
    #: A route that replaces the protocol's own, such as `/embeddings`.
    path: str = ""

    @property
    def parameters(self) -> hab.Json:
        return {name: value for name, value in with_last_effort(self.body).items() if name not in CONTENT_FIELDS}


@define
class Received:
    """The response to one try, as far as it has arrived."""

    #: Called with each event of a stream as it arrives.
    on_event: Callable[[hab.Json], None] | None = None
    is_stream: bool = False
    #: The reply as one object, complete or not.
    body: hab.Json = field(factory=dict)
    #: When the try began, or last received something other than a keep-alive.
    heard_at: float = field(factory=time.monotonic)
    #: When the request was sent and when the last byte arrived, if the operating system reports that.
    waited: tuple[float, float] | None = None
    #: What was sampled, if the model has the option `token_ids`.
    tokens: Tokens | None = None


class Upstream:
    """The connections to one model's server, and the behaviour observed in its replies."""

    has_parsed_a_call = False
    #: The server leaves reasoning in a chat reply's content.
    has_inline_reasoning = False

    def __init__(self, settings: hab.ModelSettings) -> None:
        self._settings = settings
        self._connection = Connection(settings)
        self._sdk, self._envelope = self._connection.sdk, self._connection.envelope
        cost(settings, hab.Usage())  # Loads the table of prices.

    async def close(self) -> None:
        await self._connection.close()

    async def receive(self, request: WireRequest, into: Received) -> None:
        """Fill `into` with a complete body, or raise `Failed`."""
        assembler = DIALECTS[request.api].assembler()
        failure = transport_failure(self._settings, "the stream ended before the reply did")
        try:
            try:
                async with asyncio.timeout(self._settings.stall_timeout_sec * _STALL_FACTOR) as deadline:
                    await self._read(request, into, assembler, deadline)
            except self._sdk.APIStatusError as error:
                answer = error.response
                raise self._error(request, answer.status_code, answer.text, answer.headers) from None
            except (httpx2.HTTPError, self._sdk.APIConnectionError, OSError) as error:
                failure = self._connection_failure(error)
            finally:
                if into.is_stream:  # A partial reply may still report billed usage.
                    into.body = assembler.body()
        except MALFORMED as error:
            raise self._unreadable(request, error) from None
        self._check_for_error(request, into.body)
        if not (assembler.has_ended if into.is_stream else into.body):
            raise Failed(failure)

    def read_reply(self, request: WireRequest, received: Received) -> hab.Reply:
        """Repair a body and read its turn, without usage. Raises `Failed` unless the body is marked complete."""
        dialect = DIALECTS[request.api]
        try:
            received.body = dialect.repair(received.body)
            reply = dialect.read_reply(received.body)
        except Incomplete as error:
            raise Failed(transport_failure(self._settings, str(error))) from None
        except MALFORMED as error:
            raise self._unreadable(request, error) from None
        if reply.finish == hab.Ending.INVALID_OUTPUT:
            raise Failed(CallFailure(reply, 400, error_body(MALFORMED_CALL)))
        self.has_parsed_a_call |= bool(reply.tool_calls)
        self.has_inline_reasoning |= request.api == "chat" and any("content" in each for each in reply.native)
        return reply

    def with_received(self, rejected: hab.Reply, request: WireRequest, received: Received) -> hab.Reply:
        """A turn that the provider rejected, with the part of it that had already arrived."""
        with contextlib.suppress(*MALFORMED):
            sent = chat.read_turn(received.body["choices"][0]["message"])
            rejected = attrs.evolve(rejected, text=rejected.text or sent.text, reasoning=sent.reasoning)
        return attrs.evolve(rejected, usage=next(iter(self.bills(request, received)), hab.Usage()))

    def bills(self, request: WireRequest, received: Received) -> list[hab.Usage]:
        """The usage that the server reported: for the turn, then for any compaction that preceded it."""
        try:
            reported = received.body["usage"]
            compactions = [each for each in reported.get("iterations") or () if each["type"] == "compaction"]
            usages = [(DIALECTS[request.api].read_usage(each), each) for each in (reported, *compactions)]
            # Every request uses tokens, so all zeros mean that the server does not count them.
            return [
                attrs.evolve(usage, cost_usd=self._cost(usage, raw)) for usage, raw in usages if usage != hab.Usage()
            ]
        except MALFORMED:
            return []

    def _cost(self, usage: hab.Usage, reported: hab.Json) -> float | None:
        """OpenRouter reports its charge, and also the upstream provider's if the user brought their own key."""
        charged = reported.get("cost")
        if self._settings.price or not isinstance(charged, int | float) or not 0 <= charged < math.inf:
            return cost(self._settings, usage)
        details = (reported.get("cost_details") or {}) if reported.get("is_byok") else {}
        return charged + float(details.get("upstream_inference_cost") or 0)

    async def _read(
        self, request: WireRequest, into: Received, assembler: Assembler, deadline: asyncio.Timeout
    ) -> None:
        stall = self._settings.stall_timeout_sec
        path = request.path or DIALECTS[request.api].PATH + request.subpath
        response = await self._connection.post(Post(path, request.body, request.headers, request.query))
        try:
            # Simple servers ignore `stream` and send an arbitrary content type, so the first byte decides.
            first, chunks = await _peek(self._bounded(response, into))
            if first == b"<":
                raise Failed(
                    transport_failure(self._settings, f"not a reply of the {request.api} API (a web page)", no_api=True)
                )
            if not request.body.get("stream") or first in (b"{", b"["):
                into.body = self._envelope.unwrap({**json.loads(b"".join([chunk async for chunk in chunks]))})
                return
            into.is_stream, clock, extended_at = True, asyncio.get_running_loop().time, 0.0
            async for event in self._envelope.events(chunks):
                assembler.add(event)
                self._check_for_error(request, event)
                if into.on_event:
                    into.on_event(event)
                if event.get("type") in ("ping", "keepalive"):
                    continue
                into.heard_at = time.monotonic()
                # Rescheduling the deadline costs more than reading an event, so it is done only periodically.
                if clock() - extended_at > stall / 10:
                    deadline.reschedule((extended_at := clock()) + stall * _STALL_FACTOR)
        finally:
            await response.aclose()

    async def _bounded(self, response: httpx2.Response, into: Received) -> AsyncIterator[bytes]:
        size, declared = 0, int(response.headers.get("content-length", 0))
        async for chunk in response.aiter_bytes():
            into.waited = _last_traffic(response) or into.waited
            if max(size := size + len(chunk), declared) > MAX_REPLY_BYTES:
                what = f"The reply is over the limit of {MAX_REPLY_BYTES >> 20} MiB. Set max_tokens to end it sooner."
                raise Failed(refused(hab.Fault(hab.Ending.BAD_REQUEST, what)))
            yield chunk

    def _check_for_error(self, request: WireRequest, part: hab.Json) -> None:
        match part:
            case {"choices": [{"error": {"message": _}} as choice, *_]}:  # OpenRouter puts errors here.
                raise self._error(request, None, json.dumps(choice), {})
        if part.get("error") or "error" in (part.get("type"), part.get("object")):
            raise self._error(request, None, json.dumps(part), {})

    def _error(self, request: WireRequest, status: int | None, text: str, headers: Mapping[str, str]) -> Failed:
        return Failed(
            classify(self._settings, status, text, headers, request.parameters, from_agent=request.from_agent)
        )

    def _connection_failure(self, error: Exception) -> CallFailure:
        cause = error.__cause__ or error
        no_api = isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout)
        if isinstance(error, TimeoutError | httpx2.TimeoutException | self._sdk.APITimeoutError) and not no_api:
            return transport_failure(self._settings, "no answer in time; stall_timeout_sec sets how long to wait")
        return transport_failure(
            self._settings, f"the connection failed ({str(cause) or type(cause).__name__})", no_api=no_api
        )

    def _unreadable(self, request: WireRequest, error: Exception) -> Failed:
        return Failed(
            transport_failure(self._settings, f"not a reply of the {request.api} API ({type(error).__name__}: {error})")
        )


class NoUpstream(Upstream):
    """For a model that is only replayed. It needs no key, and loads no SDK."""

    def __init__(self, settings: hab.ModelSettings) -> None:
        self._settings = settings

    async def close(self) -> None:
        return

    async def receive(self, request: WireRequest, into: Received) -> None:
        raise Failed(refused(hab.Fault(hab.Ending.BAD_REQUEST, "A replay reaches no provider."), 404))


def _last_traffic(response: httpx2.Response) -> tuple[float, float] | None:
    """When the connection last sent and received data. Linux records this, however busy this process is."""
    with contextlib.suppress(AttributeError, KeyError, OSError, struct.error):
        connection = response.extensions["network_stream"].get_extra_info("socket")
        ages = _TCP_AGES.unpack(connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_AGES.size))
        return time.monotonic() - ages[0] / 1000, time.monotonic() - ages[1] / 1000
    return None


async def _peek(chunks: AsyncIterator[bytes]) -> tuple[bytes, AsyncIterator[bytes]]:
    """The first non-whitespace byte, and the chunks from that byte on."""
    start = b""
    async for chunk in chunks:
        if start := chunk.lstrip():
            break

    async def again() -> AsyncIterator[bytes]:
        yield start
        async for chunk in chunks:
            yield chunk

    return start[:1], again()
