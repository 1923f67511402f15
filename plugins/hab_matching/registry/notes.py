"""Patients' notes: one text file each, or one folder of documents each."""

from collections.abc import Iterator
from pathlib import Path

import hab
from hab.files import read_text
from hab_matching.cohorts.charts import Document, chart, say_charts
from hab_matching.cohorts.ids import topic_id, topic_key, topic_order
from hab_matching.cohorts.judgments import say_once
from hab_matching.cohorts.local import files_under

MAX_BYTES = 1 << 20
_OTHER_FORMATS = ("%PDF-", "{\\rtf")
_TABLES = (".csv", ".tsv")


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
        charts[name] = sorted(documents, key=lambda each: topic_order(each.name))
        notes[name] = chart(charts[name]) if is_chart else documents[0].text
    if not notes:
        raise hab.HabError(f"{folder} has no notes.", "Save each patient's note there as plain text, in ID.txt.")
    say_charts(folder, charts)
    return {name: notes[name] for name in sorted(notes, key=topic_order)}


def _documents(folder: Path) -> Iterator[tuple[Path, Document]]:
    """Each document, with the file or folder that stands for its patient."""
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
    if (text := read_text(path, max_bytes=MAX_BYTES)).startswith(_OTHER_FORMATS):
        raise hab.HabError(f"{path} is not plain text, whatever its name says.", "Save it as plain text.")
    return text
