"""One of an attempt's models behind the gateway: what it is sent for an agent's request, and how it answers."""

import attrs
from aiohttp import web

import hab
from hab_models.calls import Call, Calls
from hab_models.clients import DIALECTS, responses
from hab_models.clients.dialect import MALFORMED, read_tools
from hab_models.clients.failures import CallFailure, Failed
from hab_models.clients.responses import input_items
from hab_models.clients.upstream import Received, WireRequest
from hab_models.gateway.policy import Overrides
from hab_models.gateway.relay import Relay, respond
from hab_models.gateway.signatures import Signatures

_PASSED_HEADERS = ("anthropic-beta", "anthropic-version", "openai-beta")


class ServedModel:
    """Holds what one attempt's earlier calls to one model imply for its next."""

    def __init__(self, calls: Calls) -> None:
        self.calls = calls
        self.stored = StoredResponses()
        self._overrides = Overrides(calls.settings)
        self._had_empty_reasoning = False
        self._signatures = Signatures()

    def read(self, http: web.Request, api: str, subpath: str, body: hab.Json) -> Call:
        return self._read(self._request(http, api, subpath, body))

    async def answer(self, http: web.Request, call: Call, *, streamed: bool, with_usage: bool) -> web.StreamResponse:
        if call.request.subpath:
            return await self._count_tokens(call.request)
        buffers_content = self.calls.upstream.has_inline_reasoning
        relay = Relay(http, call, streamed=streamed, with_usage=with_usage, buffers_content=buffers_content)
        return await self._relay(relay, call)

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
            body = {**body, "input": self.stored.expand(body)}
            # The provider has none of the responses that were played back, or that it gave as chat completions.
            if self.calls.playback or self.calls.settings.token_ids:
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
                    self.stored.keep(as_sent, call.received.body)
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
