"""Patients' notes: a text file each, or a folder of documents each, which are joined into one chart."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path

from attrs import field, frozen

import hab
from hab.files import read_text
from hab.terminal import count, listed, one_line
from hab_matching.ids import natural_order, topic_id, topic_key
from hab_matching.sources import say_once
from hab_matching.sources.record_files import files_under
from hab_matching.text import as_written, collapse

_ISO_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}")
#: A time such as 9:05 or 2 pm, which does not sort as text.
_SHORT_TIME = re.compile(r"(?i) [0-9]:|[0-9] ?[ap]\.?m\b")
MAX_NOTE_BYTES = 1 << 20
_OTHER_FORMATS = ("%PDF-", "{\\rtf")
_TABLES = (".csv", ".tsv")


def _label(text: str) -> str:
    return one_line(collapse(as_written(text)))


@frozen
class Document:
    """One document of a chart. Its date stays as it was written, since 01/02/2030 can be read two ways."""

    text: str = field(converter=as_written)
    name: str = field(default="", converter=_label)
    date: str = field(default="", converter=_label)


def chart(documents: Iterable[Document]) -> str:
    """The distinct documents as one text with headings, sorted by date if every date is like 2030-01-31."""
    ordered = _distinct(documents)
    if all(_ISO_DATE.match(document.date) for document in ordered):
        by_day = any(_SHORT_TIME.search(document.date) for document in ordered)
        ordered.sort(key=lambda document: document.date[:10] if by_day else document.date)
    parts = []
    for number, document in enumerate(ordered, 1):
        about = ", ".join(filter(None, (document.name, document.date)))
        parts.append(f"=== Document {number} of {len(ordered)}{about and ': '}{about} ===\n{document.text}")
    return "\n\n".join(parts)


def _distinct(documents: Iterable[Document]) -> list[Document]:
    """Drops duplicates. An undated repeat that follows another document is kept, since it may be a later finding."""
    return list(
        {(document, document.date or at): document for at, (document, _) in enumerate(groupby(documents))}.values()
    )


def say_charts(path: Path, charts: Mapping[str, Sequence[Document]]) -> None:
    """Show what was joined, so that a folder or an id that several patients share is noticed."""
    sizes = sorted(((len(_distinct(documents)), name) for name, documents in charts.items()), key=lambda pair: -pair[0])
    if several := [f"{name} has {size:,}" for size, name in sizes if size > 1]:
        say_once(f"{path}: {count(len(several), 'patient')} with several documents ({listed(several)}).")


def read_notes(folder: Path) -> dict[str, str]:
    """Each patient's text, by the name of their file or folder."""
    found: dict[Path, list[Document]] = {}
    for owner, document in _documents(folder):
        found.setdefault(owner, []).append(document)
    notes: dict[str, str] = {}
    charts: dict[str, list[Document]] = {}
    owners: dict[str, Path] = {}
    for owner, documents in found.items():
        is_chart = owner.is_dir()
        name = topic_id(owner.name if is_chart else owner.stem, str(owner))
        if (first := owners.setdefault(topic_key(name), owner)) != owner:
            fix = "Put one patient's documents in one folder, or rename one."
            raise hab.HabError(f"{first} and {owner} are both the note of {name}.", fix)
        charts[name] = sorted(documents, key=lambda document: natural_order(document.name))
        notes[name] = chart(charts[name]) if is_chart else documents[0].text
    if not notes:
        raise hab.HabError(f"{folder} has no notes.", "Save each patient's note there as plain text, in ID.txt.")
    say_charts(folder, charts)
    return {name: notes[name] for name in sorted(notes, key=natural_order)}


def _documents(folder: Path) -> Iterator[tuple[Path, Document]]:
    """Each document, with the file or folder that identifies its patient."""
    for path in files_under(folder):
        top, *inside = path.relative_to(folder).parts
        if path.name[0] in "~#" or path.name[-1] == "~" or top == "__MACOSX":
            continue
        outcome = f"is not in the chart of {top}" if inside else "has no task"
        suffix = path.suffix.lower()
        if suffix in _TABLES and not inside:
            say_once(f"Warning: {path} {outcome}: a table of notes is read as notes.csv, in place of the folder.")
        elif suffix not in (".txt", ".md", *_TABLES):
            say_once(f"Warning: {path} {outcome}: only .txt and .md files are read as notes.")
        elif not (document := Document(_read(path), "/".join(inside))).text:
            say_once(f"Warning: {path} {outcome}: it is empty.")
        else:
            yield folder / top, document


def _read(path: Path) -> str:
    if (text := read_text(path, max_bytes=MAX_NOTE_BYTES)).startswith(_OTHER_FORMATS):
        raise hab.HabError(f"{path} is not plain text, whatever its name says.", "Save it as plain text.")
    return text
