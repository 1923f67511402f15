"""Asking a server for the ids that it sampled, as vLLM gives them, without the agent noticing.

Its messages and responses APIs do not take `return_token_ids`. So such a request is sent as a chat completion, and the
reply is written back in the agent's protocol.
"""

import math
from typing import Any, override

import attrs

import hab
from hab.record.tokens import Tokens
from hab_models.clients import DIALECTS, chat, responses
from hab_models.clients.dialect import MALFORMED, count, new_id, non_empty, read_tools, without
from hab_models.clients.failures import Failed, refused
from hab_models.clients.upstream import Received, Upstream, WireRequest

_ASK = {"return_token_ids": True, "logprobs": True}
_OUTPUT = {"messages": "content", "responses": "output"}
#: Fields that shape the prompt or the sampling, and have the same name in each of vLLM's APIs that takes them.
_SHARED_FIELDS = (
    *("stream", "temperature", "top_p", "top_k", "min_p", "seed", "logit_bias", "ignore_eos", "structured_outputs"),
    *("presence_penalty", "frequency_penalty", "repetition_penalty", "chat_template_kwargs", "mm_processor_kwargs"),
    *("skip_special_tokens", "include_stop_str_in_output", "vllm_xargs"),
)
_NO_IDS_FIX = "Use a server that takes return_token_ids, as vLLM does, or leave token_ids out, in a new run."
_LOST_IDS_FIX = """Some servers lose them in a stream: add --option 'extra_body={"stream": false}', in a new run."""


class TokenUpstream(Upstream):
    """The server of a model with the option `token_ids`."""

    @override
    async def receive(self, request: WireRequest, into: Received) -> None:
        if not _asks_for_a_turn(request):
            return await super().receive(request, into)
        sent = request
        if request.api != "chat":
            into.on_event = None  # The agent could not read these events, and gets the whole reply at its end.
            sent = self._as_chat(request)
        try:
            await super().receive(attrs.evolve(sent, body={**sent.body, **_ASK}), into)
            into.tokens = self._read_tokens(into.body)
        finally:
            into.body = _as_asked(into.body, sent.body)  # The body of a failed try is recorded too.
        return None

    @override
    def bills(self, request: WireRequest, received: Received) -> list[hab.Usage]:
        return super().bills(attrs.evolve(request, api="chat"), received)

    @override
    def read_reply(self, request: WireRequest, received: Received) -> hab.Reply:
        reply = super().read_reply(attrs.evolve(request, api="chat"), received)
        if request.api == "chat":
            return reply
        reply = attrs.evolve(reply, native=(), usage=next(iter(self.bills(request, received)), hab.Usage()))
        body, name = DIALECTS[request.api].write_reply(reply, self._settings.name), _OUTPUT[request.api]
        received.body, received.is_stream = {**body, name: list(map(_as_returnable, body[name]))}, False
        return super().read_reply(request, received)

    def _as_chat(self, request: WireRequest) -> WireRequest:
        settings, body = self._settings, request.body
        tools = [*(body.get("tools") or ()), *(t for i in responses.input_items(body) for t in i.get("tools") or ())]
        plain = (None, "custom") if request.api == "messages" else ("function",)
        for kind in (tool.get("type") for tool in tools if tool.get("type") not in plain):
            cause = f"Token ids come with chat completions, which cannot offer a tool of the type {str(kind)[:80]!r}."
            raise Failed(refused(hab.Fault(hab.Ending.BAD_SETTING, f"{cause} Turn that tool off, in a new run.")))
        history = map(_for_chat, DIALECTS[request.api].read_history(body))
        written = {**chat.write_request(settings, list(history), read_tools(tools)), **_chat_parameters(body)}
        written |= {name: value for name, value in settings.extra_body.items() if value is not None}
        path = "/v1" * (settings.api == "messages") + chat.PATH  # Such a base URL leaves out the version.
        return WireRequest("chat", written, from_agent=request.from_agent, path=path)

    def _read_tokens(self, body: hab.Json) -> Tokens:
        try:
            choice = body["choices"][0]
            prompt, completion = list(body["prompt_token_ids"]), list(choice.get("token_ids") or ())
            logprobs = [float(each["logprob"]) for each in (choice.get("logprobs") or {}).get("content") or ()]
            counted = count(body.get("usage") or {}, "completion_tokens") or len(completion)
            are_ids = all(type(each) is int and 0 <= each < 1 << 63 for each in (*prompt, *completion))
        except MALFORMED:
            are_ids = False
        if not (are_ids and prompt and all(map(math.isfinite, logprobs))):
            raise self._bad_server("no token ids", _NO_IDS_FIX)
        if not len(completion) == len(logprobs) == counted:
            what = f"{len(completion)} ids and {len(logprobs)} log-probabilities for a reply of {counted} tokens"
            raise self._bad_server(what, _LOST_IDS_FIX if completion else _NO_IDS_FIX)
        return Tokens(prompt, completion, logprobs)

    def _bad_server(self, what: str, fix: str) -> Failed:
        return Failed(
            refused(hab.Fault(hab.Ending.BAD_SERVER, f"The server of {self._settings.id} gave {what}. {fix}"))
        )

    @override
    def _check_for_error(self, request: WireRequest, part: hab.Json) -> None:
        """An error may be quoted whole, to the agent and in the journal."""
        super()._check_for_error(request, _as_asked(part, {}))


def _asks_for_a_turn(request: WireRequest) -> bool:
    return not (request.subpath or request.path)


def _as_asked(body: hab.Json, request: hab.Json) -> hab.Json:
    """A reply without the ids and the log-probabilities, unless the request itself asked for them."""
    unasked = [] if request.get("logprobs") else ["logprobs"]
    unasked += [] if request.get("return_token_ids") else ["prompt_token_ids", "token_ids"]

    def kept(fields: Any) -> Any:
        return {name: fields[name] for name in fields if name not in unasked} if isinstance(fields, dict) else fields

    choices = body.get("choices")
    return {**kept(body), **({"choices": list(map(kept, choices))} if isinstance(choices, list) else {})}


def _as_returnable(block: hab.Json) -> hab.Json:
    """Clients drop reasoning that has no signature or content, or send it back as text."""
    if block["type"] == "reasoning":
        return {**block, "content": [{"type": "reasoning_text", "text": part["text"]} for part in block["summary"]]}
    return {**block, "signature": new_id("sig")} if block["type"] == "thinking" else block


def _for_chat(event: hab.Event) -> hab.Event:
    """The template decides whether earlier reasoning is shown. vLLM has had two names for it."""
    if not isinstance(event, hab.Reply):
        return event
    return attrs.evolve(event, native=(dict.fromkeys(chat.REASONING, event.reasoning),) if event.reasoning else ())


def _chat_parameters(body: hab.Json) -> hab.Json:
    """What a request of the messages or the responses protocol says about sampling, in the chat protocol's words."""
    choice, config = body.get("tool_choice"), {**(body.get("output_config") or {}), **(body.get("text") or {})}
    in_parallel = body.get("parallel_tool_calls")
    if isinstance(choice, dict):
        in_parallel = False if choice.get("disable_parallel_tool_use") else in_parallel
        named = {"type": "function", "function": {"name": choice.get("name")}}
        choice = named if choice.get("name") else choice.get("mode") or choice.get("type")
    if (form := config.get("format")) and form.get("type") == "json_schema":
        form = {"type": "json_schema", "json_schema": {"name": "reply", **without(form, "type")}}
    return non_empty(
        **{name: body.get(name) for name in _SHARED_FIELDS},
        stream_options={"include_usage": True} if body.get("stream") else None,
        max_tokens=body.get("max_tokens") or body.get("max_output_tokens"),
        stop=body.get("stop_sequences") or body.get("stop"),
        tool_choice="required" if choice == "any" else choice,
        parallel_tool_calls=in_parallel,
        reasoning_effort=(body.get("reasoning") or config).get("effort"),
        response_format=form,
    )
