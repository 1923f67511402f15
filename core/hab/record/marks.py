"""Readers' notes on steps. They are kept in a run's `marks` folder, beside its record and never in it."""

from pathlib import Path
from urllib.parse import quote, unquote

from attrs import frozen

import hab
from hab.files import dump_json, load_json, lock_folder, to_json, write_atomic
from hab.record.upgrade import check_format

FOLDER = "marks"
MAX_NOTE_CHARS = 100_000
_FORMAT = 1
#: How long a save waits for those of other servers.
_LOCK_WAIT_SEC = 10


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
    """An attempt's marks, by step. An author may have several on one step."""
    if not (path := _path(run, attempt_id)).is_file():
        return ()
    try:
        stored = load_json(run.file(f"{FOLDER}/{path.name}").read_bytes(), _MarkFile)
    except ValueError as error:
        raise hab.HabError(f"{path} is damaged ({error}).", "Fix it, or delete it and its marks.") from error
    except OSError as error:
        raise hab.HabError(f"Cannot read {path}: {error.strerror}.") from error
    check_format({"format": stored.format}, path, _FORMAT)
    return stored.marks


def marked_ids(run: hab.Run) -> set[str]:
    return {unquote(path.stem) for path in (run.path / FOLDER).glob("*.json")}


def store_mark(run: hab.Run, attempt_id: str, mark: Mark, replaces: str = "") -> None:
    """Add `mark`, unless its note is empty, and remove its author's note on that step whose text is `replaces`.

    So a note is only ever removed by someone who has seen it. Storing the same note twice changes nothing.
    """
    if len(mark.note) > MAX_NOTE_CHARS:
        raise hab.HabError(f"A note holds at most {MAX_NOTE_CHARS:,} characters.", "Shorten it.")
    path = _path(run, attempt_id)
    if path.parent.is_symlink():  # A run may be untrusted.
        raise hab.HabError(f"{path.parent} is a link, and nothing is written through one.", "Make it a folder.")
    try:
        path.parent.mkdir(exist_ok=True)
        with lock_folder(path.parent, "Another mark is being saved.", wait_sec=_LOCK_WAIT_SEC):
            if marks := _with_mark(read_marks(run, attempt_id), mark, replaces):
                write_atomic(path, dump_json(to_json(_MarkFile(_FORMAT, marks)), indent=2), sync=True)
            else:
                path.unlink(missing_ok=True)
    except OSError as error:
        raise hab.HabError(f"Cannot write {path}: {error.strerror}.") from error


def _with_mark(stored: tuple[Mark, ...], mark: Mark, replaces: str) -> tuple[Mark, ...]:
    def says(other: Mark, note: str) -> bool:
        return (other.step, other.author, other.note) == (mark.step, mark.author, note)

    marks = [each for each in stored if replaces == mark.note or not says(each, replaces)]
    if mark.note and not any(says(each, mark.note) for each in marks):
        marks.append(mark)
    return tuple(sorted(marks, key=lambda each: each.step))


def _path(run: hab.Run, attempt_id: str) -> Path:
    return run.path / FOLDER / f"{quote(attempt_id, safe='')}.json"
