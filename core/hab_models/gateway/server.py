"""The gateway's loopback server. Agents authenticate with a per-attempt token, and never see the key."""

import asyncio
import json
import logging
import math
import secrets
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, nullcontext
from typing import Self

from aiohttp import web

import hab
from hab.terminal import printable
from hab_models.calls import Calls
from hab_models.clients.dialect import MALFORMED
from hab_models.clients.failures import error_body
from hab_models.gateway.embeddings import Recording, embed
from hab_models.gateway.policy import is_named, objections, unnamed_model
from hab_models.gateway.relay import respond
from hab_models.gateway.served_model import ServedModel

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
    "/embeddings": ("embeddings", ""),
    "/responses": ("responses", ""),
    "/responses/input_tokens": ("responses", "/input_tokens"),
}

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

    def admit(self, calls: Calls, helpers: Sequence[Calls] = (), embeddings: Recording | None = None) -> str:
        token = f"hab-{secrets.token_hex(20)}"
        self._clients[token] = _Client([calls, *helpers], embeddings, self._warn)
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
    """Serves the requests of one attempt's agent, each by the model that it names. The first model is its own."""

    def __init__(self, calls: Sequence[Calls], embeddings: Recording | None, warn: Callable[[str], None]) -> None:
        self.calls = calls[0]
        self._models = [ServedModel(each) for each in calls]
        self._embeddings = embeddings
        self._warn = warn
        self._large_requests = asyncio.Semaphore(_MAX_LARGE_AT_ONCE)

    async def handle(self, http: web.Request) -> web.StreamResponse:
        api, subpath = _ROUTES.get(http.path.removeprefix("/v1"), ("", ""))
        route = f"{http.method[:10]} {http.path[:80]}"
        if "upgrade" in http.headers and http.method == "GET":
            # On this status, clients that prefer a WebSocket go straight to plain HTTP.
            return self._refuse(http, "it asks for a WebSocket, and the gateway speaks plain HTTP", 426)
        if http.method != "POST" or not api:
            return self._refuse(http, f"{route} is not an inference route of the {self.calls.settings.api} API", 404)
        async with nullcontext() if (http.content_length or math.inf) < _LARGE_BYTES else self._large_request_slot():
            try:
                body = json.loads(await http.read())
                if (model := self._named(body.get("model"))) is None:
                    return self._refuse(
                        http, unnamed_model([e.calls.settings for e in self._models], body.get("model")), 400
                    )
                if wrong := _wrong_route(model.calls, api, route):
                    return self._refuse(http, wrong, 404)
                if objection := next(objections(body), None) or (api != "embeddings" and model.stored.objection(body)):
                    return self._refuse(http, objection, 400)
                call = None if api == "embeddings" else model.read(http, api, subpath, body)
                with_usage = bool((body.get("stream_options") or {}).get("include_usage"))
            except web.HTTPRequestEntityTooLarge:
                return self._refuse(http, f"it is over the limit of {MAX_REQUEST_BYTES >> 20} MiB", 413)
            except MALFORMED as error:
                return self._refuse(http, f"it is not a valid request of the {api} API ({type(error).__name__})", 400)
            if call is None:
                return respond(*await embed(model.calls, body, self._embeddings))
            return await model.answer(http, call, streamed=bool(body.get("stream")), with_usage=with_usage)

    def _named(self, name: object) -> ServedModel | None:
        """An exact name comes first, since two hosts' ids may stand for one model."""
        found = [each for each in self._models if is_named(each.calls.settings, name)]
        return min(found, key=lambda each: each.calls.settings.name != name, default=None)

    @asynccontextmanager
    async def _large_request_slot(self) -> AsyncIterator[None]:
        with self.calls.meter.waiting() if self._large_requests.locked() else nullcontext():
            await self._large_requests.acquire()
        try:
            yield
        finally:
            self._large_requests.release()

    def _refuse(self, http: web.Request, why: str, status: int) -> web.Response:
        fault = hab.Fault(hab.Ending.BAD_REQUEST, hab.redact(f"The gateway refused a request: {why}."))
        self.calls.refuse(fault, {"method": http.method[:10], "path": http.path[:200], "status": status})
        self._warn(fault.message)
        return respond(status, error_body(fault.message))


def _wrong_route(calls: Calls, api: str, route: str) -> str | None:
    """The gateway does not translate between Anthropic's protocol and OpenAI's."""
    if (api == "messages") != (calls.settings.api == "messages"):
        fix = f"Call {calls.settings.id} with {'Anthropic' if api != 'messages' else 'OpenAI'}'s client"
        return f"{route} is not an inference route of the {calls.settings.api} API. {fix}"
    if api == "embeddings" and not calls.helper:
        return "embeddings come only from a model that --helper-model names"
    return None
