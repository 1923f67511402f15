"""Rendering rows with a model's own chat template, to learn their lengths and what the template would lose."""

import copy
import os
import re
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import hab
from hab.files import dump_json, read_text
from hab_analysis.export.dialects import Chat

#: Few, so that an estimate errs on the long side: records and ids take more tokens than prose.
BYTES_A_TOKEN = 3


def estimate_tokens(chat: Chat) -> int:
    return len(dump_json([chat.messages, chat.tools])) // BYTES_A_TOKEN


def common_problem(chat: Chat) -> str | None:
    """What stops a trainer with many templates, for an export that names none."""
    is_malformed = any(isinstance(arguments, str) for arguments in chat.arguments())
    return "A call's arguments are malformed, on which many templates raise an error" if is_malformed else None


class ChatTemplate:
    """The template of a model, named as `transformers` names it, or the one in a Jinja file."""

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
        """The length of a chat, or an estimate if the template refuses it."""
        try:
            text = self._render(chat).encode("utf-8", "replace")
        except Exception:
            return estimate_tokens(chat)
        if not self.counts_tokens:
            return len(text) // BYTES_A_TOKEN
        return len(self._tokenizer(text.decode(), add_special_tokens=False, verbose=False)["input_ids"])

    def problem(self, chat: Chat) -> str | None:
        """Why the template cannot render this chat whole, or None if it can."""
        # Templates trim and escape text, so each piece is found again by marks at its ends.
        marked, stem = copy.deepcopy(chat), uuid.uuid4().hex[:8]
        kinds: dict[str, str] = {}

        def mark(kind: str) -> str:
            kinds[name := f"m{stem}x{len(kinds)}x"] = kind
            return name

        for kind, holder, key in list(_pieces(marked)):
            value = holder[key]
            holder[key] = (
                f"{mark(kind)}{value}{mark(kind)}" if isinstance(value, str) else {**value, "mark": mark(kind)}
            )
        try:
            text, marked_text = self._render(chat), self._render(marked)
        except Exception as error:  # A template is a program, and can raise anything.
            return f"It raises: {_first_line(error)}"
        found = set(re.findall(rf"m{stem}x\d+x", marked_text))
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
    """Each thing that must show in the rendering: what it is, and the mapping and key that hold it."""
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
