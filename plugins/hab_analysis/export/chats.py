"""Chat messages for trainers, and checking that a model's chat template renders them whole."""

import copy
import os
import re
import uuid
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

from attrs import frozen

import hab
from hab.files import dump_json, read_text
from hab_analysis.export.sample import image_path
from hab_models import chat_messages


@frozen
class Chat:
    """What a trainer renders as one sequence. A reply with `weight` 0 is context, and must get no loss."""

    messages: list[chat_messages.ChatMessage]
    tools: list[hab.Json]

    def arguments(self) -> list[object]:
        """The arguments of every tool call."""
        return [call["function"]["arguments"] for message in self.messages for call in message.get("tool_calls", ())]


def for_openai(events: Sequence[hab.Event], trained: Collection[int]) -> list[chat_messages.ChatMessage]:
    """`trained` has the positions of the replies to learn from."""
    messages: list[chat_messages.ChatMessage] = []
    pending_images: list[hab.Json] = []
    for at, event in enumerate(events):
        message = chat_messages.message(
            event, lambda image: {"type": "image_url", "image_url": {"url": image_path(image)}}
        )
        # In this format only a user's message can hold an image, so a turn's images follow its results.
        if message["role"] == "tool" and not isinstance(message["content"], str):
            text, *images = message["content"]
            message["content"] = text["text"]
            pending_images += images
        elif message["role"] != "tool" and pending_images:
            messages.append({"role": "user", "content": pending_images})
            pending_images = []
        if isinstance(event, hab.Reply):
            message.pop("reasoning_content", None)
            if at not in trained:
                message["weight"] = 0
        messages.append(message)
    return messages


def for_trl(events: Sequence[hab.Event], trained: Collection[int]) -> list[chat_messages.ChatMessage]:
    """One message for each event, in the form that the chat templates of `transformers` expect."""
    messages = [
        chat_messages.message(event, lambda image: {"type": "image", "path": image_path(image)}) for event in events
    ]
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


#: Low, so that estimates err on the long side. Records and ids take more tokens than prose.
BYTES_PER_TOKEN = 3


def estimate_tokens(chat: Chat) -> int:
    return len(dump_json([chat.messages, chat.tools])) // BYTES_PER_TOKEN


def common_problem(chat: Chat) -> str | None:
    """A problem that breaks many chat templates. It is checked when the user names no template."""
    is_malformed = any(isinstance(arguments, str) for arguments in chat.arguments())
    return "A call's arguments are malformed, on which many templates raise an error" if is_malformed else None


class ChatTemplate:
    """A chat template, from a model's name or folder or from a Jinja file."""

    def __init__(self, name: str) -> None:
        # On import it would tell the user to install torch, which nothing here needs.
        os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")
        try:
            import tokenizers
            import transformers
        except ImportError as error:
            fix = "pip install 'healthagentbench[templates]'"
            raise hab.HabError("--chat-template needs transformers.", fix) from error
        path = Path(name).expanduser()
        #: A file has no vocabulary, so the lengths that it gives are estimates.
        self.counts_tokens = not (path.is_file() or path.suffix == ".jinja")
        self._tokenizer: Any
        try:
            if self.counts_tokens:
                source = str(path) if path.is_dir() else name
                self._tokenizer = transformers.AutoTokenizer.from_pretrained(source, trust_remote_code=False)
            else:
                self._tokenizer = transformers.PreTrainedTokenizerFast(
                    tokenizer_object=tokenizers.Tokenizer(tokenizers.models.BPE()),
                    chat_template=read_text(path),
                    bos_token="<s>",
                    eos_token="</s>",
                )
            self._render(Chat([{"role": "user", "content": "Hello."}], []))
        except hab.HabError:
            raise
        except Exception as error:
            fix = "Give the name or folder of a chat model, or a Jinja file."
            raise hab.HabError(f"Cannot use the chat template of {name}: {_first_line(error)}.", fix) from error

    def n_tokens(self, chat: Chat) -> int:
        """The length of a chat, or an estimate if the template raises an error."""
        try:
            text = self._render(chat).encode("utf-8", "replace")
        except Exception:
            return estimate_tokens(chat)
        if not self.counts_tokens:
            return len(text) // BYTES_PER_TOKEN
        return len(self._tokenizer(text.decode(), add_special_tokens=False, verbose=False)["input_ids"])

    def problem(self, chat: Chat) -> str | None:
        """Why the template cannot render this chat whole, or None if it can."""
        # Templates trim and escape text, so each piece gets markers at its ends, to search for in the output.
        tagged, stem = copy.deepcopy(chat), uuid.uuid4().hex[:8]
        kinds: dict[str, str] = {}

        def marker(kind: str) -> str:
            kinds[name := f"m{stem}x{len(kinds)}x"] = kind
            return name

        for kind, holder, key in list(_pieces(tagged)):
            value = holder[key]
            holder[key] = (
                f"{marker(kind)}{value}{marker(kind)}" if isinstance(value, str) else {**value, "mark": marker(kind)}
            )
        try:
            text, tagged_text = self._render(chat), self._render(tagged)
        except Exception as error:  # A template is a program, and can raise anything.
            return f"It raises: {_first_line(error)}"
        found = set(re.findall(rf"m{stem}x\d+x", tagged_text))
        lost = {kind for name, kind in kinds.items() if name not in found}
        if any(isinstance(arguments, str) and arguments not in text for arguments in chat.arguments()):
            lost.add("tool calls")
        if (without := _without_images(chat)) != chat and self._drops_images(text, without):
            lost.add("images")
        return f"It loses {', '.join(sorted(lost))}" if lost else None

    def _drops_images(self, text: str, without: Chat) -> bool:
        # A template for text alone skips an image's part, or prints it as data.
        return bool(re.search(r"""type['"]: ['"]image""", text)) or self._render(without) == text

    def _render(self, chat: Chat) -> str:
        # As TRL calls it.
        return str(self._tokenizer.apply_chat_template(chat.messages, tools=chat.tools or None, tokenize=False))


def _pieces(chat: Chat) -> Iterator[tuple[str, Any, str]]:
    """Each piece that must appear in the rendered text: its kind, and the mapping and key that hold it."""
    for tool in chat.tools:
        yield "tool definitions", tool["function"], "description"
    for message in chat.messages:
        kind = "tool results" if message["role"] == "tool" else "text"
        yield from (("tool calls", call["function"], "arguments") for call in message.get("tool_calls", ()))
        # Many templates drop the prose of earlier replies, as they do when the model is served.
        if message.get("weight") == 0:
            continue
        if message.get("reasoning_content", "").strip():
            yield "reasoning", message, "reasoning_content"
        if not isinstance(message["content"], str):
            yield from ((kind, part, "text") for part in message["content"] if part["type"] == "text")
        elif message["content"].strip() or message["role"] == "tool":
            yield kind, message, "content"


def _without_images(chat: Chat) -> Chat:
    def text_of(content: Any) -> Any:
        return content if isinstance(content, str) else [part for part in content if part["type"] == "text"]

    return Chat([{**message, "content": text_of(message["content"])} for message in chat.messages], chat.tools)


def _first_line(error: Exception) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0][:200].rstrip(".")
