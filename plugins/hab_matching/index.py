"""Index files: one row a task, with its gold and the hashes that a rebuild must match."""

import functools
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

from attrs import asdict, field, fields_dict, frozen

import hab
import hab_matching.task
from hab.files import dump_json, load_json, write_atomic
from hab_matching import recipe
from hab_matching.json_rows import as_text, checked, load, read_objects, whole_number
from hab_matching.review.corrections import CORRECTED, Correction, corrected_source, gold_with, new_grades

PUBLISHED = Path(hab_matching.task.__file__).with_name("index.jsonl")
UNAUDITED = "qrels-unaudited"
#: The `gold_source` of a task that has no right answer yet.
NO_GOLD = "none"
TRIAL_ID = re.compile(r"NCT[0-9]{8}")
_MAX_BYTES = 64 << 20
_MEND = "Mend that row, or write the index again with `hab index`."


@frozen(kw_only=True)
class Row:
    """One task. Its pool is the recipe's, without the `missing` trials (no record) and the `dropped` (doubtful).

    `gold` and `gold_source` are from before the `corrections`, since the pool is drawn so. A file has those after.
    """

    task_id: str
    source: str
    year: int | None
    topic: str
    gold: tuple[str, ...]
    gold_source: str
    n_pool: int
    pool_sha256: str
    missing: tuple[str, ...] = ()
    dropped: tuple[str, ...] = ()
    corrections: tuple[Correction, ...] = ()
    #: The file and line that it was read from. Empty for a row that was drawn from the judgments just now.
    origin: str = field(default="", eq=False)

    def to_json(self) -> dict[str, Any]:
        gold = gold_with(self.gold, new_grades(self.corrections))
        optional = {"missing": self.missing, "dropped": self.dropped, "corrections": [*map(asdict, self.corrections)]}
        return {
            "task_id": self.task_id,
            "year": self.year,
            "topic_id": recipe.as_number(self.topic),
            "gold": list(gold),
            "gold_source": corrected_source(self.gold_source, bool(self.gold))
            if self.corrections
            else self.gold_source,
            "n_gold": len(gold),
            "n_pool": self.n_pool,
            "gold_sha256": recipe.digest(gold),
            "pool_sha256": self.pool_sha256,
            "source": self.source,
        } | {name: list(items) for name, items in optional.items() if items}


def write_index(path: Path, rows: Iterable[Row], *, private: bool = False) -> None:
    ordered = sorted(rows, key=lambda row: (row.source, recipe.topic_order(row.topic)))
    write_atomic(path, b"".join(dump_json(row.to_json()) + b"\n" for row in ordered), private=private)


@functools.cache
def published_rows() -> tuple[Row, ...]:
    return tuple(read_index(PUBLISHED))


def read_index(path: Path) -> list[Row]:
    """The rows of an index, each once. A row with no `source` belongs to TREC's track of its year."""
    rows: dict[str, Row] = {}
    for origin, fields in read_objects(path, _MEND, max_bytes=_MAX_BYTES):
        row = load(fields, _StoredRow, "row", origin, _MEND).to_row(origin)
        if (first := rows.setdefault(row.task_id, row)) != row:
            raise hab.HabError(f"{origin}: {row.task_id} has a different row at {first.origin}.", "Keep one of them.")
    if not rows:
        raise hab.HabError(f"The index {path} has no rows.", "Write one with `hab index`.")
    return list(rows.values())


def _name(value: object) -> str:
    return checked(as_text(value), type(value) in (str, int, float) and as_text(value))


def _hash(value: object) -> str:
    if not re.fullmatch(r"[0-9a-f]{12,64}", text := _name(value).lower()):
        raise ValueError("must be a SHA-256 hash, or at least its first 12 digits")
    return text


def _trials(value: object) -> tuple[str, ...]:
    listed = value if isinstance(value, list) else re.findall(r"[^\s,;]+", str(value or ""))
    trials = {str(trial).strip().upper() for trial in listed}
    if strange := sorted(trial for trial in trials if not TRIAL_ID.fullmatch(trial)):
        raise ValueError(f"holds {strange[0]!r}, which is not NCT and 8 digits")
    return tuple(sorted(trials))


def _corrections(value: object) -> tuple[Correction, ...]:
    try:
        corrections = load_json(value or [], tuple[Correction, ...])
    except ValueError as error:
        raise ValueError(f"must each have a trial, a grade and a reviewer ({error})") from None
    grades = {grade for each in corrections for grade in (each.grade, each.was or 0)}
    return checked(corrections, grades <= recipe.GRADE_NAMES.keys())


@frozen(kw_only=True)
class _StoredRow:
    """A row as a file has it."""

    task_id: Annotated[str, _name]
    source: Annotated[str, lambda value: _name(value) if value else ""] = ""
    year: Annotated[int, lambda value: whole_number(value or 0)] = 0
    topic_id: Annotated[str, _name]
    gold: Annotated[tuple[str, ...], _trials] = ()
    gold_source: Annotated[str, _name]
    n_gold: int | None = None
    n_pool: int
    gold_sha256: Annotated[str, _hash]
    pool_sha256: Annotated[str, _hash]
    missing: Annotated[tuple[str, ...], _trials] = ()
    dropped: Annotated[tuple[str, ...], _trials] = ()
    corrections: Annotated[tuple[Correction, ...], _corrections] = ()

    def __attrs_post_init__(self) -> None:
        if not self.year and not self.source:
            raise ValueError("it has neither a source nor a year")
        if not self.gold and not self.corrections and self.gold_source != NO_GOLD:
            raise ValueError("gold names no trial")
        if gold_with(self.gold, new_grades(self.corrections)) != self.gold:
            raise ValueError("gold does not agree with its corrections")
        if self.n_gold not in (None, len(self.gold)):
            raise ValueError(f"n_gold is {self.n_gold}, but gold names {len(self.gold)} trials")
        if not recipe.digest(self.gold).startswith(self.gold_sha256):
            raise ValueError("gold_sha256 is not the hash of gold")
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,149}", self.task_id):
            raise ValueError(f"the task_id {self.task_id!r} cannot be a folder's name")

    def to_row(self, origin: str) -> Row:
        same = {name: value for name, value in asdict(self, recurse=False).items() if name in fields_dict(Row)}
        same |= {"source": self.source or f"trec-{self.year}", "year": self.year or None}
        if self.corrections:
            same["gold"] = gold_with(self.gold, {each.trial: each.was for each in reversed(self.corrections)})
            same["gold_source"] = self.gold_source.removeprefix(CORRECTED).removeprefix("+") or NO_GOLD
        return Row(**same, topic=self.topic_id, origin=origin)
