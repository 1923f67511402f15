"""Distinguishing a misconfigured model server from a model that is simply wrong.

Three server faults look like an agent's failure: dropping the tools from the prompt, returning tool calls as text, and
silently truncating a long prompt. A trajectory can only suggest them. A few test requests, sent once per provider,
confirm them. The check ignores whether the attempt passed.
"""

import asyncio
import functools
import re
import uuid
import weakref
from collections.abc import Mapping, Sequence
from typing import ClassVar

import hab
from hab_models.budget import Meter
from hab_models.provider import Provider
from hab_models.settings import credentials, resolve

#: The prefix of `hab.testing.ScriptedModel`'s keys. Its token counts are constant, and a test request would consume its
#: script.
_SCRIPTED_KEY = "sk-scripted-"

_TOOL = hab.Tool(
    "bash",
    "Run a command in a shell and get its output.",
    {"type": "object", "properties": {"command": {"type": "string"}}, "required": ["command"]},
)
_QUESTION = "Which files are in the current folder? Find out with the command ls. If you cannot, say so in a few words."
#: Each repetition takes at min_tokens one token.
_FILLER = " word"
_FILLER_PER_MESSAGE = 256
#: No chat template renders `_TOOL` in fewer tokens, and no server's overhead varies by this many.
_FEW_TOKENS = 10
#: A model on a working server may occasionally write a call as text, but not this many times in a row.
_TOOL_TESTS = 5
_DOCTOR_TOKENS = 16_384
#: Ollama truncates a prompt to its context size, or to half of that plus 2 tokens.
_TRUNCATED_SIZES = {2**power + more for power in range(11, 18) for more in (0, 2)}

_TOOLS_FIX = (
    "Give the server a chat template that has tools: for llama.cpp, --jinja with --chat-template-file; for vLLM, "
    "--chat-template; for Ollama, a model that lists tools."
)
_PARSER_FIX = (
    "Set the server's tool parser: for vLLM, --enable-auto-tool-choice with the --tool-call-parser and "
    "--reasoning-parser of this model; for SGLang, --tool-call-parser; for llama.cpp, --jinja with this model's "
    "chat template."
)
_CONTEXT_FIX = (
    "Raise the server's context size: for Ollama, OLLAMA_CONTEXT_LENGTH or num_ctx; for llama.cpp, --ctx-size with "
    "--no-context-shift; for vLLM, leave out truncate_prompt_tokens."
)


async def check_attempt(
    provider: Provider, trajectory: hab.Trajectory, meter: Meter, helper: str | None = None
) -> None:
    """Raise `Fault(BAD_SERVER)` if the server spoiled this attempt. Only a suspicious attempt triggers test requests.

    `meter` is billed for the test requests, and a provider's fault during them is raised here. `helper` names the
    provider's model if that is a helper. Only its own steps count.
    """
    if provider.is_offline or _is_scripted(provider.settings):
        return
    conversations, turns = trajectory.conversations(), trajectory.turns
    own = {step: turn.reply for step, turn in enumerate(turns, 1) if turn.helper == helper}
    offered = [(own[step], chat.tools) for chat in conversations if chat.tools for step in chat.steps if step in own]
    async with provider.model(meter) as model:
        has_answered = any(reply.finish != "refusal" for reply, _ in offered)
        if has_answered and not provider.has_parsed_a_call and not any(reply.tool_calls for reply in own.values()):
            has_text_call = any(holds_text_call(reply, tools) for reply, tools in offered)
            check = await _Probe.of(model).tools(model, has_text_call=has_text_call)
            if not provider.has_parsed_a_call:  # Another attempt may have got one meanwhile.
                _require(check)
        counts = {step: reply.usage.input_tokens for step, reply in own.items()}
        by_index = ((each, {at: counts.get(step, 0) for step, at in each.steps.items()}) for each in conversations)
        if size := max((_size_to_test(each.events, its_counts) for each, its_counts in by_index), default=0):
            _require(await _Probe.of(model).context(model, size))


async def check_reply(model: hab.Model, history: Sequence[hab.Event], reply: hab.Reply) -> None:
    """Raise `Fault(BAD_SERVER)` if the server truncated the prompt of a single call, such as a judge's."""
    size = _size_to_test([*history, reply], {len(history): reply.usage.input_tokens})
    if size and not getattr(model, "is_offline", False) and not _is_scripted(model.settings):
        _require(await _Probe.of(model).context(model, size))


def server_checks(model: str, options: hab.Json) -> list[hab.Check]:
    """The lines of `hab doctor --model`."""
    checks: list[hab.Check] = []

    async def examine() -> None:
        async with Provider(resolve(model, {"model_retries": 1, **options})) as provider, provider.model() as client:
            await client.complete([hab.Message("user", "Say OK.")])
            checks.append(hab.Check("model", True, f"{client.settings.id} answers at {client.settings.base_url}"))
            checks.append(await _Probe.of(client).tools(client))
            checks.append(await _Probe.of(client).context(client, _DOCTOR_TOKENS))

    try:
        asyncio.run(examine())
    except hab.HabError as error:
        checks.append(hab.Check("model", False, error.cause, error.fix))
    except (hab.Fault, hab.Stop) as error:
        checks.append(hab.Check("model", False, hab.redact(str(error))))
    return checks


def _output_was_dropped(reply: hab.Reply) -> bool:
    """Whether the server counted output tokens but sent no output, as when its parser drops a tool call."""
    written = reply.usage.output_tokens - reply.usage.reasoning_tokens
    return written > _FEW_TOKENS and reply.finish == "end" and not (reply.text.strip() or reply.reasoning)


def _is_scripted(settings: hab.ModelSettings) -> bool:
    return credentials(settings)[0].startswith(_SCRIPTED_KEY)


def _require(check: hab.Check) -> None:
    if check.ok is False:
        raise hab.Fault(hab.Ending.BAD_SERVER, f"{check.detail} {check.fix}")


def _size_to_test(events: Sequence[hab.Event], counts: Mapping[int, int]) -> int:
    """Slightly more than the true size of the longest prompt that the server undercounted, or 0 if there is none.

    `counts` has the server's token count for each call's prompt, by the index of its reply in `events`.
    """
    size = characters = characters_before = min_tokens = min_tokens_before = counted_before = 0
    has_reasoned = False
    for index, event in enumerate(events):
        if counted := counts.get(index):
            added = min_tokens - min_tokens_before
            grew_too_little = counted_before and added > _FEW_TOKENS and counted - counted_before < added
            if counted < min_tokens or grew_too_little or (counted in _TRUNCATED_SIZES and counted < characters // 4):
                grown = counted_before and counted_before + (characters - characters_before) // 3
                size = max(size, counted * (2 if counted in _TRUNCATED_SIZES else 1), grown, characters // 3)
            characters_before, min_tokens_before, counted_before = characters, min_tokens, counted
        characters += len(event.text)
        if isinstance(event, hab.Reply):
            has_reasoned |= bool(event.reasoning or event.usage.reasoning_tokens)
            continue
        min_tokens += _min_tokens(event.text)
        # Chat templates drop earlier reasoning at a user message, and a tool's images are sent as a user message.
        if has_reasoned and (isinstance(event, hab.Message) or event.images):
            counted_before = 0
    return size * 5 // 4


@functools.lru_cache(maxsize=1024)  # An agent that rewrites its history sends each text in many conversations.
def _min_tokens(text: str) -> int:
    """A lower bound. Tokenizers first split text into words and punctuation, and some servers estimate by length."""
    return min(len(re.findall(r"[^\w\s]?\w+|[^\w\s]+", text)) * 9 // 10, len(text) // 5)


class _Probe:
    """The test requests to one provider. Each request is sent once, however many attempts need it."""

    #: Keyed by the identity of a provider's settings object, which all of its models share.
    _known: ClassVar[dict[int, "_Probe"]] = {}

    @classmethod
    def of(cls, model: hab.Model) -> "_Probe":
        if (key := id(model.settings)) not in cls._known:
            cls._known[key] = cls()
            weakref.finalize(model.settings, cls._known.pop, key)
        return cls._known[key]

    def __init__(self) -> None:
        self._replies: dict[tuple[int, int], hab.Reply | None] = {}
        self._lock = asyncio.Lock()

    async def tools(self, model: hab.Model, *, has_text_call: bool = False) -> hab.Check:
        """`has_text_call` means that the model has already written a call as text. Only a parsed call clears that."""
        server = f"The server of {model.settings.id}"
        for number in range(1, _TOOL_TESTS + 1):
            reply = await self._ask(model, tool_test=number)
            if reply and reply.tool_calls:
                return hab.Check("tools", True, "the model was given a tool, and its call arrived")
            has_text_call |= bool(reply and holds_text_call(reply, [_TOOL]))
            if not (has_text_call or (reply and _output_was_dropped(reply))):
                break
        else:
            fault = "returns tool calls as text" if has_text_call else "counts a reply's tokens and sends none of them"
            return hab.Check("tools", False, f"{server} {fault}.", _PARSER_FIX)
        if reply is None:
            return hab.Check("tools", None, "the server refused a request with a tool", _PARSER_FIX)
        counted, without = reply.usage.input_tokens, await self._count(model)
        if counted - without >= _FEW_TOKENS:
            return hab.Check("tools", True, "the model was given a tool, though it did not call it")
        if not counted or not await self._counts_tokens(model):
            return hab.Check("tools", None, "the model called no tool, and the server's token counts do not show why")
        cause = f"{server} drops the tools: it counts {counted:,} prompt tokens with a tool and {without:,} without."
        return hab.Check("tools", False, cause, _TOOLS_FIX)

    async def context(self, model: hab.Model, tokens: int) -> hab.Check:
        server = f"The server of {model.settings.id}"
        if not await self._counts_tokens(model):
            if (stuck := await self._count(model)) in _TRUNCATED_SIZES:
                cause = f"{server} counts every prompt as {stuck:,} tokens, the size of a prompt that has been cut."
                return hab.Check("context", False, cause, _CONTEXT_FIX)
            return hab.Check("context", None, "the server does not count tokens, so a cut prompt would go unnoticed")
        # Reuse an earlier test if it was no longer and was truncated, or was no shorter and was not truncated.
        for size, _ in list(self._replies):
            is_cut = 0 < await self._count(model, size) < size
            if size <= tokens if is_cut else size >= tokens:
                tokens = size
                break
        counted = await self._count(model, tokens)
        if not counted:
            return hab.Check("context", True, f"the server refuses a prompt of {tokens:,} tokens, and does not cut it")
        if counted >= tokens:
            return hab.Check("context", True, f"a prompt of {counted:,} tokens reached the model whole")
        cause = f"cuts long prompts without saying so: it kept {counted:,} tokens of more than {tokens:,}."
        return hab.Check("context", False, f"{server} {cause}", _CONTEXT_FIX)

    async def _counts_tokens(self, model: hab.Model) -> bool:
        """Whether the server's token count grows with the prompt. Some servers report none, or a constant."""
        short = await self._count(model)
        return short > 0 and await self._count(model, 4 * _FEW_TOKENS) - short >= 3 * _FEW_TOKENS

    async def _count(self, model: hab.Model, filler: int = 0) -> int:
        reply = await self._ask(model, filler)
        return reply.usage.input_tokens if reply else 0

    async def _ask(self, model: hab.Model, filler: int = 0, *, tool_test: int = 0) -> hab.Reply | None:
        """The reply to `_QUESTION` padded with `filler` tokens, or None if the server rejects the request."""
        async with self._lock:
            if (key := (filler, tool_test)) not in self._replies:
                try:
                    self._replies[key] = await model.complete(_history(filler), [_TOOL] if tool_test else [])
                except hab.Stop:
                    self._replies[key] = None
                except hab.Fault as fault:
                    if fault.kind not in (hab.Ending.BAD_REQUEST, hab.Ending.FILTERED):
                        raise
                    self._replies[key] = None
            return self._replies[key]


def _history(filler: int) -> list[hab.Event]:
    # Some servers leave cached tokens out of the count, so each test begins differently.
    history: list[hab.Event] = [hab.Message("system", f"{uuid.uuid4().int % 10**9:09} is the number of this test.")]
    # Ollama truncates by dropping whole messages, so the filler is split over many.
    messages, rest = divmod(filler, _FILLER_PER_MESSAGE)
    history += [hab.Message("user", f"Ignore this:{_FILLER * _FILLER_PER_MESSAGE}"), hab.Reply(text="OK.")] * messages
    return [*history, hab.Message("user", _QUESTION + _FILLER * rest)]


#: How the common chat templates open a tool call.
_CALL_MARKERS = re.compile(
    r"<(\w+:)?(tool_?calls?|function_calls?)>"  # Hermes, Qwen, GLM, MiniMax, Seed, Nemotron, Granite
    r"|<function[= ]|<invoke name="  # Llama, Qwen Coder, and XML in Claude's style
    r"|\[TOOL_(CALLS|REQUEST)\]"  # Mistral, LM Studio
    r"|<\|(python_tag|python_start|tool_call\w*|action_start|START_ACTION)\|?>"  # Llama, Kimi, Gemma, InternLM, Cohere
    r"|<\uff5c(tool\u2581call|DSML\uff5c)"  # DeepSeek
    r"|\bto=functions\.|\bfunctools\[|<start_function_call>|```tool_(code|call)",  # gpt-oss, Phi, Gemma
    re.IGNORECASE,
)


def holds_text_call(reply: hab.Reply, tools: Sequence[hab.Tool]) -> bool:
    """Whether a reply with no parsed tool call contains a call in its text or reasoning."""
    if reply.tool_calls:
        return False
    names = "|".join(re.escape(tool.name) for tool in tools)
    # Some templates have no marker, and a server may strip one that is a special token.
    as_json = rf'"(name|tool_name)"\s*:\s*"({names})"\s*,\s*"(arguments|parameters)"'
    as_code = rf'\A\s*(\[({names})\(\w+=|({names})\s*\{{\s*")'
    return any(_CALL_MARKERS.search(t) or re.search(f"{as_json}|{as_code}", t) for t in (reply.text, reply.reasoning))
