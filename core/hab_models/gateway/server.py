"""The gateway's loopback server. Agents authenticate with a per-attempt token, and never see the key."""

import asyncio
import json
import logging
import math
import secrets
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, nullcontext
from typing import Self

import attrs
from aiohttp import web

import hab
from hab.terminal import printable
from hab_models.calls import Call, Calls
from hab_models.clients import DIALECTS, responses
from hab_models.clients.dialect import MALFORMED, read_tools
from hab_models.clients.failures import CallFailure, Failed, error_body
from hab_models.clients.responses import input_items
from hab_models.clients.upstream import Received, WireRequest
from hab_models.gateway.policy import Overrides, objections
from hab_models.gateway.relay import Relay, respond
from hab_models.gateway.signatures import Signatures

MAX_REQUEST_BYTES = 32 << 20
#: To bound memory, an attempt has a limited number of large requests in flight. Its clock stops while one queues.
_LARGE_BYTES, _MAX_LARGE_AT_ONCE = 256 << 10, 16
#: At most this many distinct refusals are shown to the user. The journal records all of them.
_MAX_WARNINGS = 10
#: Each route's protocol, and its subpath under that protocol's path.
_ROUTES = {
    "/messages": ("messages", ""),
    "/messages/count_tokens": ("messages", "/count_tokens"),
    "/chat/completions": ("chat", ""),
    "/responses": ("responses", ""),
    "/responses/input_tokens": ("responses", "/input_tokens"),
}
_PASSED_HEADERS = ("anthropic-beta", "anthropic-version", "openai-beta")

# What an agent sends must not be able to fill the user's terminal with tracebacks.
_log = logging.getLogger(__name__)
_log.addHandler(logging.NullHandler())
_log.propagate = False


class Server:
    """One port serves all attempts. The token identifies the attempt."""

    def __init__(self) -> None:
        self._clients: dict[str, _Client] = {}
        self._warned: set[str] = set()
        app = web.Application(client_max_size=MAX_REQUEST_BYTES)
        app.router.add_route("*", "/{path:.*}", self._handle)
        self._runner = web.AppRunner(app, handler_cancellation=True, access_log=None, logger=_log, shutdown_timeout=1)

    @classmethod
    async def start(cls) -> Self:
        server = cls()
        await server._runner.setup()
        await web.TCPSite(server._runner, "127.0.0.1", 0, backlog=1024).start()
        return server

    @property
    def port(self) -> int:
        return int(self._runner.addresses[0][1])

    def admit(self, calls: Calls) -> str:
        token = f"hab-{secrets.token_hex(20)}"
        self._clients[token] = _Client(calls, self._warn)
        return token

    def dismiss(self, token: str) -> None:
        del self._clients[token]

    async def close(self) -> None:
        await self._runner.cleanup()

    async def _handle(self, http: web.Request) -> web.StreamResponse:
        offered = (http.headers.get(name, "").rpartition(" ")[2] for name in ("authorization", "x-api-key", "api-key"))
        client = next(filter(None, map(self._clients.get, offered)), None)
        if client is None:
            return respond(401, error_body("This is not the token of a running attempt.", "authentication_error"))
        return await client.calls.start(client.handle(http))

    def _warn(self, message: str) -> None:
        if message not in self._warned and len(self._warned) < _MAX_WARNINGS:
            self._warned.add(message)
            logging.getLogger("hab").warning(printable(message))


class _Client:
    """Serves the requests of one attempt's agent."""

    def __init__(self, calls: Calls, warn: Callable[[str], None]) -> None:
        self.calls = calls
        self._warn = warn
        self._stored = StoredResponses()
        self._large_requests = asyncio.Semaphore(_MAX_LARGE_AT_ONCE)
        self._overrides = Overrides(calls.settings)
        self._had_empty_reasoning = False
        self._signatures = Signatures()

    async def handle(self, http: web.Request) -> web.StreamResponse:
        api, subpath = _ROUTES.get(http.path.removeprefix("/v1"), ("", ""))
        if "upgrade" in http.headers and http.method == "GET":
            # On this status, clients that prefer a WebSocket go straight to plain HTTP.
            return self._refuse(http, "it asks for a WebSocket, and the gateway speaks plain HTTP", 426)
        if http.method != "POST" or not api or (api == "messages") != (self.calls.settings.api == "messages"):
            route = f"{http.method[:10]} {http.path[:80]}"
            return self._refuse(http, f"{route} is not an inference route of the {self.calls.settings.api} API", 404)
        async with nullcontext() if (http.content_length or math.inf) < _LARGE_BYTES else self._large_request_slot():
            try:
                body = json.loads(await http.read())
                if objection := next(objections(self.calls.settings, body), None) or self._stored.objection(body):
                    return self._refuse(http, objection, 400)
                request = self._request(http, api, subpath, body)
                call = self._read(request)
                with_usage = bool((body.get("stream_options") or {}).get("include_usage"))
            except web.HTTPRequestEntityTooLarge:
                return self._refuse(http, f"it is over the limit of {MAX_REQUEST_BYTES >> 20} MiB", 413)
            except MALFORMED as error:
                return self._refuse(http, f"it is not a valid request of the {api} API ({type(error).__name__})", 400)
            if subpath:
                return await self._count_tokens(request)
            buffers_content = self.calls.upstream.has_inline_reasoning
            relay = Relay(
                http, call, streamed=bool(body.get("stream")), with_usage=with_usage, buffers_content=buffers_content
            )
            return await self._relay(relay, call)

    @asynccontextmanager
    async def _large_request_slot(self) -> AsyncIterator[None]:
        with self.calls.meter.waiting() if self._large_requests.locked() else nullcontext():
            await self._large_requests.acquire()
        try:
            yield
        finally:
            self._large_requests.release()

    def _request(self, http: web.Request, api: str, subpath: str, body: hab.Json) -> WireRequest:
        body = {**body, "model": self.calls.settings.name}
        body = dict(self._signatures.restore(body)) if api == "chat" else body
        if api == "chat" and body.get("stream"):
            body["stream_options"] = {**(body.get("stream_options") or {}), "include_usage": True}
        headers = {name: ",".join(http.headers.getall(name)) for name in _PASSED_HEADERS if name in http.headers}
        if not subpath:
            body = self._overrides.apply(api, body, had_empty_reasoning=self._had_empty_reasoning)
        return WireRequest(
            api, body, headers, {"beta": "true"} if "beta" in http.query else {}, subpath, from_agent=True
        )

    def _read(self, request: WireRequest) -> Call:
        body, definitions = dict(request.body), list(request.body.get("tools") or ())
        if request.api == "responses":
            body = {**body, "input": self._stored.expand(body)}
            if self.calls.playback:  # The provider has none of the responses that were played back.
                body.pop("previous_response_id", None)
                request = attrs.evolve(request, body=body)
            definitions += [tool for item in responses.input_items(body) for tool in item.get("tools") or ()]
        return Call(request, DIALECTS[request.api].read_history(body), read_tools(definitions))

    async def _relay(self, relay: Relay, call: Call) -> web.StreamResponse:
        outcome = self.calls.start(self._make(call))
        try:
            return await relay.deliver(outcome)
        except MALFORMED as error:
            unreadable = f"The model's reply could not be passed on: {error!r}"
            self.calls.meter.ended(hab.Fault(hab.Ending.PROVIDER, hab.redact(unreadable)))
            raise
        finally:
            outcome.cancel()

    async def _make(self, call: Call) -> hab.Reply | CallFailure:
        as_sent = call.request.body
        try:
            result = await self.calls.make(call)
            if isinstance(result, hab.Reply):
                self._had_empty_reasoning |= any(block.get("reasoning_content") == "" for block in result.native)
                if call.request.api == "chat":
                    self._signatures.keep(result)
                if call.request.api == "responses":
                    self._stored.keep(as_sent, call.received.body)
        except Exception as error:
            return self.calls.internal_error(error)
        return result

    async def _count_tokens(self, request: WireRequest) -> web.Response:
        """Free, and not part of the conversation. Some endpoints lack this route, so a failure is not a fault."""
        try:
            await self.calls.upstream.receive(request, received := Received())
        except Failed as error:
            return respond(error.failure.status, error.failure.body)
        return respond(200, received.body)

    def _refuse(self, http: web.Request, why: str, status: int) -> web.Response:
        fault = hab.Fault(hab.Ending.BAD_REQUEST, hab.redact(f"The gateway refused a request: {why}."))
        self.calls.refuse(fault, {"method": http.method[:10], "path": http.path[:200], "status": status})
        self._warn(fault.message)
        return respond(status, error_body(fault.message))


#: Storing every request's history would take memory quadratic in the conversation's length.
_MAX_HISTORIES = 8


class StoredResponses:
    """Tracks the responses that the provider stores for one attempt, so that references to them can be expanded."""

    def __init__(self) -> None:
        self._ids: set[str] = set()
        self._histories: dict[str, list[hab.Json]] = {}
        self._items: dict[str, hab.Json] = {}

    def objection(self, request: hab.Json) -> str | None:
        """The key can read every response in its account, but an attempt may read only its own responses."""
        previous = request.get("previous_response_id")
        references = [item["id"] for item in input_items(request) if _is_reference(item)]
        if (previous and previous not in self._ids) or any(name not in self._items for name in references):
            return "it refers to a response that this attempt did not get"
        return None

    def expand(self, request: hab.Json) -> list[hab.Json]:
        """The items that the model sees. A branch from an evicted history lacks its start, which shows as an edit."""
        items = [self._items[item["id"]] if _is_reference(item) else item for item in input_items(request)]
        return [*self._histories.get(request.get("previous_response_id") or "", ()), *items]

    def keep(self, request: hab.Json, response: hab.Json) -> None:
        if request.get("store") is False or not response.get("id"):
            return
        self._ids.add(response["id"])
        self._items |= {item["id"]: item for item in response["output"] if "id" in item}
        self._histories[response["id"]] = [*self.expand(request), *response["output"]]
        if len(self._histories) > _MAX_HISTORIES:
            del self._histories[next(iter(self._histories))]


def _is_reference(item: hab.Json) -> bool:
    return item.get("type") == "item_reference" or (not item.get("type") and "id" in item and "role" not in item)
