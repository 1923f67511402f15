"""A model for a whole run, and the `hab.Model` that each attempt gets from it."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Sequence
from typing import TYPE_CHECKING, Self

import hab
from hab_models.backoff import Throttle
from hab_models.budget import Meter
from hab_models.calls import Call, Calls, Playback
from hab_models.clients import DIALECTS
from hab_models.clients.failures import CallFailure
from hab_models.clients.messages import SignedThinking
from hab_models.clients.token_ids import TokenUpstream
from hab_models.clients.upstream import NoUpstream, Upstream, WireRequest
from hab_models.hosts import adapt_chat_request

if TYPE_CHECKING:
    from hab_models.gateway.embeddings import Recording
    from hab_models.gateway.server import Server


class Provider:
    """State shared by all users of one model: connections, the back-off after failures, and the gateway server.

    Use it as `async with Provider(settings) as provider, provider.model() as model`. An `offline` provider only replays
    recorded replies.
    """

    def __init__(self, settings: hab.ModelSettings, *, offline: bool = False) -> None:
        self.settings = settings
        self.is_offline = offline
        self._throttle = Throttle()
        self._server: Server | None = None
        self._starting = asyncio.Lock()

    async def __aenter__(self) -> Self:
        live = TokenUpstream if self.settings.token_ids else Upstream
        # Importing an SDK is slow enough to stall the event loop.
        self._upstream = await asyncio.to_thread(NoUpstream if self.is_offline else live, self.settings)
        return self

    async def __aexit__(self, *_: object) -> None:
        try:
            if self._server:
                await self._server.close()
        finally:
            await self._upstream.close()

    @property
    def has_parsed_a_call(self) -> bool:
        """Whether any reply from this server has contained a tool call."""
        return self._upstream.has_parsed_a_call

    @contextlib.asynccontextmanager
    async def model(
        self,
        meter: Meter | None = None,
        traffic: hab.Recorder | None = None,
        playback: Playback | None = None,
        helpers: Sequence["Provider"] = (),
        embeddings: "Recording | None" = None,
    ) -> AsyncIterator[hab.Model]:
        """The model for one attempt. Leaving the block revokes its gateway token and cancels its calls.

        `traffic` records every request and reply, from which the trajectory is built. The gateway also serves the
        `helpers`, under the same meter, record and playback.
        """
        journal = traffic.journal if traffic else None
        calls = Calls(self.settings, self._upstream, self._throttle, meter or Meter(), journal, playback)
        others = [
            Calls(each.settings, each._upstream, each._throttle, calls.meter, journal, playback, calls)
            for each in helpers
        ]
        model = _Model(self, calls, others, embeddings)
        try:
            yield model
        finally:
            if self._server and model.token:
                self._server.dismiss(model.token)
            await asyncio.gather(*(each.close() for each in (calls, *others)))

    async def _serve(self) -> "Server":
        async with self._starting:
            if self._server is None:
                from hab_models.gateway.server import Server

                self._server = await Server.start()
            return self._server


class _Model:
    """The `hab.Model` that one attempt gets."""

    def __init__(
        self, provider: Provider, calls: Calls, helpers: Sequence[Calls], embeddings: "Recording | None"
    ) -> None:
        self._helpers, self._embeddings = helpers, embeddings
        self._provider = provider
        self._calls = calls
        self.is_offline = provider.is_offline
        self._thinking = SignedThinking(calls.settings)
        self.token: str | None = None

    @property
    def settings(self) -> hab.ModelSettings:
        return self._calls.settings

    async def complete(self, history: Sequence[hab.Event], tools: Sequence[hab.Tool] = ()) -> hab.Reply:
        settings = self.settings
        history = self._thinking.without_stale(history, tools)
        # Only streaming can distinguish a long reply from a stalled one.
        body: hab.Json = {**DIALECTS[settings.api].write_request(settings, history, tools), "stream": True}
        if settings.api == "chat":
            usage = {"stream_options": {"include_usage": True}} if settings.extra_body.get("stream", True) else {}
            body = adapt_chat_request(settings, {**body, **usage})
        body = {**body, **settings.extra_body}
        request = WireRequest(settings.api, {name: value for name, value in body.items() if value is not None})
        result = await self._calls.start(self._calls.make(Call(request, history, tools)))
        outcome = result.outcome if isinstance(result, CallFailure) else result
        if not isinstance(outcome, hab.Reply):
            raise outcome
        self._thinking.note(outcome, history, tools)
        return outcome

    async def gateway(self, sandbox: hab.Sandbox | None = None) -> hab.Gateway:
        server = await self._provider._serve()
        if self._calls.closed:
            raise hab.Fault(hab.Ending.HARNESS, "The gateway was asked for after the attempt had ended.")
        self.token = self.token or server.admit(self._calls, self._helpers, self._embeddings)
        port = await sandbox.expose(server.port) if sandbox else server.port
        token = self.token

        def reaching(settings: hab.ModelSettings, *helpers: hab.Gateway) -> hab.Gateway:
            url = f"http://127.0.0.1:{port}{'' if settings.api == 'messages' else '/v1'}"
            return hab.Gateway(url, token, settings.api, settings.name, helpers)

        gateway = reaching(self.settings, *(reaching(each.settings) for each in self._helpers))
        self._calls.meter.connected(gateway)
        return gateway
