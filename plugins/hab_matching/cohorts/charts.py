"""A patient's note as it was written, and a chart of several documents as one text."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from pathlib import Path

from attrs import field, frozen

from hab.terminal import count, listed, one_line
from hab_matching.cohorts.judgments import say_once

UNPRINTABLE = re.compile(r"\x1b\[[0-9;]*m|[\x00-\x08\x0e-\x1b\x7f\ufeff\ud800-\udfff]")
_ISO_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}")
#: Such a time does not sort as text.
_SHORT_TIME = re.compile(r"(?i) [0-9]:|[0-9] ?[ap]\.?m\b")


def as_written(text: str) -> str:
    """Without control characters and the blank lines around it. Spacing stays: it shows a table's blank cells."""
    text = unicodedata.normalize("NFC", UNPRINTABLE.sub("", text)).replace("\N{NO-BREAK SPACE}", " ")
    text = "\n".join(text.splitlines()).rstrip()
    start = len(text) - len(text.lstrip())
    # The first line's indentation matters only beside other lines.
    return text[text.rfind("\n", 0, start) + 1 if "\n" in text[start:] else start :]


def collapse(text: str) -> str:
    return " ".join(text.split())


def has_columns(text: str) -> bool:
    """Whether the text is laid out in columns, so that its spacing carries meaning."""
    return re.search(r"\t|[^\S\n]{3}", text) is not None


def same_notes(note: str) -> list[str]:
    """The note, and the two ways in which earlier releases collapsed it, unless that could change its meaning."""
    if has_columns(note):
        return [note]
    by_line = re.sub(r"\n{3,}", "\n\n", "\n".join(map(collapse, note.split("\n")))).strip()
    return list(dict.fromkeys((note, collapse(note), by_line)))


def _label(text: str) -> str:
    return one_line(collapse(as_written(text)))


@frozen
class Document:
    """One document of a chart. Its date stays as it was written, since 01/02/2030 can be read two ways."""

    text: str = field(converter=as_written)
    name: str = field(default="", converter=_label)
    date: str = field(default="", converter=_label)


def chart(documents: Iterable[Document]) -> str:
    """Each document once, under a heading. They are sorted by date if every date is like 2030-01-31."""
    ordered = _unrepeated(documents)
    if all(_ISO_DATE.match(each.date) for each in ordered):
        by_day = any(_SHORT_TIME.search(each.date) for each in ordered)
        ordered.sort(key=lambda each: each.date[:10] if by_day else each.date)
    parts = []
    for number, each in enumerate(ordered, 1):
        about = ", ".join(filter(None, (each.name, each.date)))
        parts.append(f"=== Document {number} of {len(ordered)}{about and ': '}{about} ===\n{each.text}")
    return "\n\n".join(parts)


def _unrepeated(documents: Iterable[Document]) -> list[Document]:
    """With no date, the same words after another document may be a later finding."""
    return list({(each, each.date or at): each for at, (each, _) in enumerate(groupby(documents))}.values())


def say_charts(path: Path, charts: Mapping[str, Sequence[Document]]) -> None:
    """Show what was joined, so that a folder or an id that several patients share is noticed."""
    sizes = sorted(((len(_unrepeated(own)), name) for name, own in charts.items()), key=lambda pair: -pair[0])
    if several := [f"{name} has {size:,}" for size, name in sizes if size > 1]:
        say_once(f"{path}: {count(len(several), 'patient')} with several documents ({listed(several)}).")
