"""Converting the caller's chat messages to and from events, and recording the conversation given to `finish`."""

import copy
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import attrs
from attrs import frozen

import hab
from hab.terminal import warn
from hab_models import chat_messages as chat
from hab_models.clients import chat as wire
from hab_models.clients.dialect import read_tools, with_ids

_ANY_SERVER = hab.ModelSettings(provider="", name="", api="chat", base_url="", api_key_var="")
_ROLES = ("system", "developer", "user", "assistant", "tool")
_OTHER_TOOL_FORMS = ("tool_use", "tool_result", "toolUse", "toolResult", "function_call", "functionCall")


@frozen
class CallerConversation:
    """The conversation as the caller's model saw it. `tools` is None if it was offered the episode's tools."""

    events: Sequence[hab.Event]
    tools: Sequence[hab.Tool] | None


def write_messages(events: Sequence[hab.Event]) -> list[chat.ChatMessage]:
    """What the bash loop would send to a chat API."""
    return copy.deepcopy(list(wire.write_request(_ANY_SERVER, events, ()).get("messages", ())))


def write_tools(tools: Sequence[hab.Tool]) -> list[hab.Json]:
    return copy.deepcopy(chat.tools(tools))


def read_reply(message: Any) -> hab.Reply:
    with _parse_errors("The reply"):
        plain = _plain(message)
        if plain.get("role", "assistant") != "assistant":
            raise ValueError(f"its role is {plain['role']!r}, and not 'assistant'")
        if not plain.keys() & {"role", "content", "tool_calls"}:
            raise ValueError("it has no role, content or tool_calls")
        return wire.read_turn(plain)


def bare_call(name: str, arguments: hab.Json | str) -> hab.Reply:
    """A reply of which only one tool call is known."""
    return read_reply({"tool_calls": [{"function": {"name": name, "arguments": arguments}}]})


def read_conversation(messages: Sequence[Any] | None, tools: Sequence[hab.Json] | None) -> CallerConversation | None:
    if messages is None:
        if tools is not None:
            raise hab.HabError("finish was given tools and no messages.", "Give both, or neither.")
        return None
    with _parse_errors("The conversation"):
        plain = [_plain(message) for message in messages]
        if not plain:
            raise ValueError("it is empty")
        unanswered: list[hab.Json] = []
        for number, message in enumerate(plain, 1):
            if message.get("role") not in _ROLES:
                raise ValueError(f"message {number} has the role {message.get('role')!r}")
            if message["role"] == "assistant":
                unanswered = list(message.get("tool_calls", ()))
            elif message["role"] == "tool":
                if not (call := next((call for call in unanswered if _answers(message, call)), None)):
                    raise ValueError(f"message {number} answers no call of the reply before it")
                unanswered.remove(call)
                message["tool_call_id"] = call["id"]
        definitions = None if tools is None else read_tools(json.loads(json.dumps(list(tools))))
        return CallerConversation(wire.read_history({"messages": plain}), definitions)


def revise(recorder: hab.Recorder, conversation: CallerConversation) -> None:
    """Record the conversation in place of the loop's report, with that report's times and error flags."""
    seen = recorder.trajectory()
    made = [(turn.reply, call, result) for turn in seen.turns for call, result in chat.paired(turn)[0]]
    at = next((step.sent_at for step in seen.steps if isinstance(step, hab.Message)), 0.0)
    events: list[hab.Event] = []
    results: dict[str, hab.ToolResult | None] = {}
    for event in conversation.events:
        if isinstance(event, hab.Reply):
            began_at, results = at, {}
            for call in event.tool_calls:
                if made and attrs.evolve(made[0][1], id=call.id) == call:
                    reply, _, result = made.pop(0)
                    at = at if results else max(at, reply.finished_at)
                    results[call.id] = result
            events.append(attrs.evolve(event, started_at=began_at, finished_at=at))
        elif isinstance(event, hab.Message):
            events.append(attrs.evolve(event, sent_at=at))
        else:
            ran = results.get(event.call_id) or attrs.evolve(event, started_at=at, finished_at=at)
            events.append(attrs.evolve(ran, call_id=event.call_id, text=event.text, images=event.images))
            at = max(at, ran.finished_at)
    if made:
        # Keep the loop's report, which has every call that was made.
        lack = f"the caller's messages lack a call to {made[0][1].name} that was made"
        warn(f"An episode is recorded as incomplete, and without its messages: {lack}.")
        recorder.journal.write("refused_messages", write_messages(conversation.events))
        recorder.note(incomplete=lack)
        return
    recorder.journal.write("revised", {})
    recorder.offer(seen.tools if conversation.tools is None else conversation.tools)
    recorder.add(*events)
    recorder.note(incomplete=None)


def _plain(message: Any) -> dict[str, Any]:
    """A copy of a dict or of an SDK's object, in which each call has an id, and its arguments as text."""
    given = message.model_dump(exclude_none=True) if hasattr(message, "model_dump") else message
    plain = {name: value for name, value in json.loads(json.dumps(given)).items() if value is not None}
    if thinking := plain.pop("thinking", None):  # As gpt-oss's chat template names it.
        plain.setdefault("reasoning_content", thinking)
    if not isinstance(plain.get("refusal", ""), str):
        raise TypeError("a refusal is not text")
    # These would be read as text, so nothing would run and the caller's mistake would be scored as the model's.
    parts = [part for part in plain.get("content", ()) if isinstance(part, dict)]
    for name in (*plain, *(name for part in parts for name in (part.get("type"), *part))):
        if name in _OTHER_TOOL_FORMS:
            raise ValueError(f"it has {name!r}, which is another API's way to use tools")
    if "tool_calls" in plain:
        plain["tool_calls"] = with_ids(plain["tool_calls"])
        for function in (call["function"] for call in plain["tool_calls"]):
            if not isinstance(arguments := function.get("arguments", {}), str):
                function["arguments"] = json.dumps(arguments, ensure_ascii=False)
    return plain


def _answers(message: hab.Json, call: hab.Json) -> bool:
    """Chat templates identify a result only by its tool's name or its position."""
    if message.get("tool_call_id"):
        return bool(str(message["tool_call_id"]) == call["id"])
    return message.get("name") in (None, call["function"].get("name"))


@contextmanager
def _parse_errors(what: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise hab.HabError(f"{what} cannot be read: {cause}.", "Give it in OpenAI's chat format.") from error
