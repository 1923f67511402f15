"""Telling a badly set up model server from a model that is merely wrong.

Three faults of a server look like an agent's failure: it leaves the tools out of the prompt, it passes tool calls on
as text, or it cuts a long prompt without saying so. A trajectory can only raise the suspicion. A few test requests
settle it, once for each provider. Whether the attempt passed plays no part.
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

#: `hab.testing.ScriptedModel` makes such keys. Its counts are constant, and a test request would use up its script.
_SCRIPTED_KEY = "sk-scripted-"

_TOOL = hab.Tool(
    "bash",
    "Run a command in a shell and get its output.",
    {"type": "object", "properties": {"command": {"type": "string"}}, "required": ["command"]},
)
_QUESTION = "Which files are in the current folder? Find out with the command ls. If you cannot, say so in a few words."
#: Each repetition takes at least one token.
_FILLER = " word"
_FILLER_PER_MESSAGE = 256
#: No template writes `_TOOL` in fewer tokens, and no server's own overhead varies by as many.
_FEW_TOKENS = 10
#: A sound server's model may write a call as text now and then, but not this often in a row.
_TOOL_TESTS = 5
_DOCTOR_TOKENS = 16_384
#: Ollama cuts a prompt to its context size, or to half of that and 2 tokens.
_CUT_SIZES = {2**power + more for power in range(11, 18) for more in (0, 2)}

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


async def check_attempt(provider: Provider, trajectory: hab.Trajectory, meter: Meter) -> None:
    """Raise `Fault(BAD_SERVER)` if the server spoiled this attempt. Only a suspicious attempt causes any call.

    `meter` pays for the test requests, and a provider's fault during one of them comes out here.
    """
    if provider.is_offline or _is_scripted(provider.settings):
        return
    conversations, turns = trajectory.conversations(), trajectory.turns
    offered = [(turns[step - 1].reply, each.tools) for each in conversations if each.tools for step in each.steps]
    async with provider.model(meter) as model:
        has_answered = any(reply.finish != "refusal" for reply, _ in offered)
        if has_answered and not provider.has_parsed_a_call and not any(turn.reply.tool_calls for turn in turns):
            has_text_call = any(holds_text_call(reply, tools) for reply, tools in offered)
            check = await _Probe.of(model).tools(model, has_text_call=has_text_call)
            if not provider.has_parsed_a_call:  # Another attempt may have got one meanwhile.
                _require(check)
        counts = [turn.reply.usage.input_tokens for turn in turns]
        by_index = ((each, {at: counts[step - 1] for step, at in each.steps.items()}) for each in conversations)
        if size := max((_size_to_test(each.events, its_counts) for each, its_counts in by_index), default=0):
            _require(await _Probe.of(model).context(model, size))


async def check_reply(model: hab.Model, history: Sequence[hab.Event], reply: hab.Reply) -> None:
    """Raise `Fault(BAD_SERVER)` if the server cut the prompt of one call, such as a judge's."""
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


def _is_swallowed(reply: hab.Reply) -> bool:
    """Whether the server counted output and sent none of it, as when its parser drops a call."""
    written = reply.usage.output_tokens - reply.usage.reasoning_tokens
    return written > _FEW_TOKENS and reply.finish == "end" and not (reply.text.strip() or reply.reasoning)


def _is_scripted(settings: hab.ModelSettings) -> bool:
    return credentials(settings)[0].startswith(_SCRIPTED_KEY)


def _require(check: hab.Check) -> None:
    if check.ok is False:
        raise hab.Fault(hab.Ending.BAD_SERVER, f"{check.detail} {check.fix}")


def _size_to_test(events: Sequence[hab.Event], counts: Mapping[int, int]) -> int:
    """A little more than the true size of the longest prompt that was counted as too few tokens, or 0 if none was.

    `counts` has the server's count of the prompt of each call, by the index of its reply in `events`.
    """
    size = characters = characters_before = least = least_before = counted_before = 0
    has_reasoned = False
    for index, event in enumerate(events):
        if counted := counts.get(index):
            added = least - least_before
            grew_too_little = counted_before and added > _FEW_TOKENS and counted - counted_before < added
            if counted < least or grew_too_little or (counted in _CUT_SIZES and counted < characters // 4):
                grown = counted_before and counted_before + (characters - characters_before) // 3
                size = max(size, counted * (2 if counted in _CUT_SIZES else 1), grown, characters // 3)
            characters_before, least_before, counted_before = characters, least, counted
        characters += len(event.text)
        if isinstance(event, hab.Reply):
            has_reasoned |= bool(event.reasoning or event.usage.reasoning_tokens)
            continue
        least += _least_tokens(event.text)
        # Templates drop earlier reasoning at a user's message, which is also how a tool's images are sent.
        if has_reasoned and (isinstance(event, hab.Message) or event.images):
            counted_before = 0
    return size * 5 // 4


@functools.lru_cache(maxsize=1024)  # An agent that rewrites its history sends each text in many conversations.
def _least_tokens(text: str) -> int:
    """Tokenizers first split text into words and runs of punctuation. Servers that only guess count characters."""
    return min(len(re.findall(r"[^\w\s]?\w+|[^\w\s]+", text)) * 9 // 10, len(text) // 5)


class _Probe:
    """The test requests to one provider. Each is sent once, however many attempts ask."""

    #: By the identity of a provider's settings, which all its models share.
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
        """`has_text_call` says that the model has written a call as text, which only a parsed call clears."""
        server = f"The server of {model.settings.id}"
        for number in range(1, _TOOL_TESTS + 1):
            reply = await self._ask(model, tool_test=number)
            if reply and reply.tool_calls:
                return hab.Check("tools", True, "the model was given a tool, and its call arrived")
            has_text_call |= bool(reply and holds_text_call(reply, [_TOOL]))
            if not (has_text_call or (reply and _is_swallowed(reply))):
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
            if (stuck := await self._count(model)) in _CUT_SIZES:
                cause = f"{server} counts every prompt as {stuck:,} tokens, the size of a prompt that has been cut."
                return hab.Check("context", False, cause, _CONTEXT_FIX)
            return hab.Check("context", None, "the server does not count tokens, so a cut prompt would go unnoticed")
        # An earlier test stands for this one, if it was no longer and was cut, or was no shorter and was not.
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
        """Whether the server's count follows the prompt. Some report none, or always the same."""
        short = await self._count(model)
        return short > 0 and await self._count(model, 4 * _FEW_TOKENS) - short >= 3 * _FEW_TOKENS

    async def _count(self, model: hab.Model, filler: int = 0) -> int:
        reply = await self._ask(model, filler)
        return reply.usage.input_tokens if reply else 0

    async def _ask(self, model: hab.Model, filler: int = 0, *, tool_test: int = 0) -> hab.Reply | None:
        """The reply to `_QUESTION` with `filler` tokens more, or None if the server refuses it."""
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
    # Some servers leave what they have cached out of the count, so no two tests begin alike.
    history: list[hab.Event] = [hab.Message("system", f"{uuid.uuid4().int % 10**9:09} is the number of this test.")]
    # Ollama cuts by dropping whole messages, so the filler comes in many.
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
    """Whether a reply with no tool call spells one out in its text or reasoning."""
    if reply.tool_calls:
        return False
    names = "|".join(re.escape(tool.name) for tool in tools)
    # Some templates have no marker, and a server may strip one that is a special token.
    as_json = rf'"(name|tool_name)"\s*:\s*"({names})"\s*,\s*"(arguments|parameters)"'
    as_code = rf'\A\s*(\[({names})\(\w+=|({names})\s*\{{\s*")'
    return any(_CALL_MARKERS.search(t) or re.search(f"{as_json}|{as_code}", t) for t in (reply.text, reply.reasoning))
