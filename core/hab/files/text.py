"""Bytes to text. Everything is UTF-8: a user's file that is not is refused, and no encoding is guessed."""

import os
import re
from pathlib import Path

from hab.errors import HabError

_LIKE_A_PATH = re.compile(r"\S*(/\S*|\.[A-Za-z]\w*)")


def decode(data: bytes) -> str:
    """An agent's output as text with Unix line ends. A byte that is not UTF-8 becomes a replacement character."""
    return _unix_lines(data.decode("utf-8-sig", "replace"))


def decode_strictly(data: bytes, name: object) -> str:
    """The bytes of a user's file as text with Unix line ends. Raises `HabError` unless they are UTF-8."""
    try:
        text = _unix_lines(data.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise not_utf8(name, decode(error.object[: error.start]).count("\n") + 1) from error
    if (at := text.find("\0")) >= 0:
        raise not_utf8(name, text.count("\n", 0, at) + 1, " (it has a zero byte, as UTF-16 and binary files do)")
    return text


def read_text(path: Path, *, max_bytes: int = 256 << 20) -> str:
    """A user's text file, with Unix line ends. Raises `HabError` if it is unreadable, too large or not UTF-8."""
    try:
        with path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            # Asking for `max_bytes` allocates that much, so do it only for a pipe, which has no size.
            data = b"" if size > max_bytes else file.read(size or max_bytes + 1)
    except OSError as error:
        raise HabError(f"Cannot read {path}: {error.strerror}.", "Check the path.") from error
    if max(size, len(data)) > max_bytes:
        raise HabError(f"{path} is over the limit of {max_bytes >> 20} MiB.", "Is it the right file?")
    return decode_strictly(data, path)


def read_prompt(value: str) -> str:
    """An option's prompt, given as text or as a file.

    A value that looks like a path is read as a file, so that a mistyped file name never becomes the prompt.
    """
    is_file = os.path.isfile(value) or _LIKE_A_PATH.fullmatch(value)  # noqa: PTH113  Text may be too long for a path.
    text = read_text(Path(value), max_bytes=1 << 20) if is_file else value
    if not text.strip():
        raise HabError(f"The prompt {value!r} is empty.", "Give its text or its file, or leave the option out.")
    return text


def place(name: object, line: int) -> str:
    """A file and line, for an error message."""
    return f"{name}, line {line}"


def not_utf8(name: object, line: int, why: str = "") -> HabError:
    return HabError(
        f"{place(name, line)}: not UTF-8 text{why}.",
        'Save it as UTF-8: in Excel, choose "CSV UTF-8"; in Notepad or Word, choose UTF-8 as the encoding.',
    )


def _unix_lines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")
