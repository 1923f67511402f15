"""An option that gives a prompt, as its text or as a file."""

import os
import re
from pathlib import Path

import hab
from hab.files import read_text

_LIKE_A_PATH = re.compile(r"\S*(/\S*|\.[A-Za-z]\w*)")


def read_prompt(value: str) -> str:
    """What looks like a path is read as one, so that a mistyped name never becomes the prompt."""
    is_file = os.path.isfile(value) or _LIKE_A_PATH.fullmatch(value)  # noqa: PTH113  Text may be too long for a path.
    text = read_text(Path(value), max_bytes=1 << 20) if is_file else value
    if not text.strip():
        raise hab.HabError(f"The prompt {value!r} is empty.", "Give its text or its file, or leave the option out.")
    return text
