"""Chat messages as each kind of trainer reads them."""

from collections.abc import Collection, Sequence

from attrs import frozen

import hab
from hab_analysis.export.sample import image_path
from hab_models import chat_messages as chat


@frozen
class Chat:
    """What a trainer renders as one sequence. A reply with `weight` 0 is context, and must get no loss."""

    messages: list[chat.ChatMessage]
    tools: list[hab.Json]

    def arguments(self) -> list[object]:
        """Those of every tool call."""
        return [call["function"]["arguments"] for message in self.messages for call in message.get("tool_calls", ())]


def for_openai(events: Sequence[hab.Event], trained: Collection[int]) -> list[chat.ChatMessage]:
    """`trained` has the positions of the replies to learn from."""
    messages: list[chat.ChatMessage] = []
    waiting: list[hab.Json] = []
    for at, event in enumerate(events):
        message = chat.message(event, lambda image: {"type": "image_url", "image_url": {"url": image_path(image)}})
        # In this format only a user's message can hold an image, so a turn's images follow its results.
        if message["role"] == "tool" and not isinstance(message["content"], str):
            text, *images = message["content"]
            message["content"] = text["text"]
            waiting += images
        elif message["role"] != "tool" and waiting:
            messages.append({"role": "user", "content": waiting})
            waiting = []
        if isinstance(event, hab.Reply):
            message.pop("reasoning_content", None)
            if at not in trained:
                message["weight"] = 0
        messages.append(message)
    return messages


def for_trl(events: Sequence[hab.Event], trained: Collection[int]) -> list[chat.ChatMessage]:
    """One message for each event, as the chat templates of `transformers` take them."""
    messages = [chat.message(event, lambda image: {"type": "image", "path": image_path(image)}) for event in events]
    calls: list[hab.ToolCall] = []
    for at, (event, message) in enumerate(zip(events, messages, strict=True)):
        if isinstance(event, hab.Reply):
            calls = list(event.tool_calls)
            for call, written in zip(calls, message.get("tool_calls", ()), strict=True):
                if call.malformed is None:
                    written["function"]["arguments"] = call.arguments
            if at not in trained:
                message["weight"] = 0
        elif answered := next((call for call in calls if call.id == message.get("tool_call_id")), None):
            calls.remove(answered)
            message["name"] = answered.name
    return messages
