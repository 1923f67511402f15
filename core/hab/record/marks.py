"""Readers' notes on steps. They are kept in a run's `marks` folder, beside its record and never in it."""

from pathlib import Path
from urllib.parse import quote, unquote

from attrs import frozen

import hab
from hab.files import dump_json, load_json, lock_folder, to_json, write_atomic
from hab.record.upgrade import check_format

FOLDER = "marks"
MAX_NOTE_CHARS = 2000
_FORMAT = 1


@frozen
class Mark:
    """One reader's note on one step. `marked_at` is in ISO 8601."""

    step: int
    note: str
    author: str
    marked_at: str


@frozen
class _MarkFile:
    """The marks of one attempt."""

    format: int
    marks: tuple[Mark, ...]


def read_marks(run: hab.Run, attempt_id: str) -> tuple[Mark, ...]:
    """An attempt's marks, by step."""
    if not (path := _path(run, attempt_id)).is_file():
        return ()
    try:
        stored = load_json(run.file(f"{FOLDER}/{path.name}").read_bytes(), _MarkFile)
    except ValueError as error:
        raise hab.HabError(f"{path} is damaged ({error}).", "Fix it, or delete it and its marks.") from error
    check_format({"format": stored.format}, path, _FORMAT)
    return stored.marks


def marked_ids(run: hab.Run) -> set[str]:
    return {unquote(path.stem) for path in (run.path / FOLDER).glob("*.json")}


def store_mark(run: hab.Run, attempt_id: str, mark: Mark) -> None:
    """Replace what the author had noted on that step. An empty note removes it."""
    if len(mark.note) > MAX_NOTE_CHARS:
        raise hab.HabError(f"A note holds at most {MAX_NOTE_CHARS:,} characters.", "Shorten it.")
    path = _path(run, attempt_id)
    if path.parent.is_symlink():  # A run may be untrusted.
        raise hab.HabError(f"{path.parent} is a link, and nothing is written through one.", "Make it a folder.")
    path.parent.mkdir(exist_ok=True)
    with lock_folder(path.parent, "Another mark is being saved."):
        kept = [each for each in read_marks(run, attempt_id) if (each.step, each.author) != (mark.step, mark.author)]
        if marks := sorted([*kept, mark] if mark.note else kept, key=lambda each: each.step):
            write_atomic(path, dump_json(to_json(_MarkFile(_FORMAT, tuple(marks))), indent=2))
        else:
            path.unlink(missing_ok=True)


def _path(run: hab.Run, attempt_id: str) -> Path:
    return run.path / FOLDER / f"{quote(attempt_id, safe='')}.json"
