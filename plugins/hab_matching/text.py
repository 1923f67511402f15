"""Cleaning the text of notes and trial records."""

import re
import unicodedata

_UNPRINTABLE = re.compile(r"\x1b\[[0-9;]*m|[\x00-\x08\x0e-\x1b\x7f\ufeff\ud800-\udfff]")


def clean(text: str) -> str:
    """In Unicode form NFC, without control characters or terminal colour codes."""
    return unicodedata.normalize("NFC", _UNPRINTABLE.sub("", text))


def as_written(text: str) -> str:
    """Without control characters or surrounding blank lines. Spacing is kept, since it shows a table's blank cells."""
    text = clean(text).replace("\N{NO-BREAK SPACE}", " ")
    text = "\n".join(text.splitlines()).rstrip()
    start = len(text) - len(text.lstrip())
    # The first line's indentation matters only beside other lines.
    return text[text.rfind("\n", 0, start) + 1 if "\n" in text[start:] else start :]


def collapse(text: str) -> str:
    return " ".join(text.split())


def has_columns(text: str) -> bool:
    """Whether the text is laid out in columns, so that its spacing carries meaning."""
    return re.search(r"\t|[^\S\n]{3}", text) is not None
