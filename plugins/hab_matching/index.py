"""Index files: one row a task, with its gold and the hashes that a rebuild must match.

People edit indexes and audit files, so both are read leniently, by `read_objects` and `load_fields`.
"""

import functools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, get_args

from attrs import asdict, field, fields_dict, frozen

import hab
import hab_matching.task
from hab.files import dump_json, json_objects, load_json, read_text, write_atomic
from hab.files.text import place
from hab_matching import recipe
from hab_matching.corrections import CORRECTED, Correction, corrected_source, gold_with, new_grades
from hab_matching.ids import is_trial_id
from hab_matching.upgrade import check_row_format

if TYPE_CHECKING:
    import cattrs

PUBLISHED = Path(hab_matching.task.__file__).with_name("index.jsonl")
UNAUDITED = "qrels-unaudited"
#: The `gold_source` of a task that has no right answer yet.
NO_GOLD = "none"
_LISTED = ("source", "year", "topic_id", "gold_source", "n_gold", "n_pool", "gold_sha256", "pool_sha256")
_MAX_BYTES = 64 << 20
_FIX = "Fix that row, or write the index again with `hab index`."


@frozen(kw_only=True)
class IndexRow:
    """One task. Its pool is the recipe's, without the trials that are `missing` (no record) or `dropped` (doubtful).

    `gold` and `gold_source` are the values before the `corrections`, which the pool was drawn from. The file stores
    the values after them.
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
    #: The file and line that it was read from. Empty for a row that was drawn from the judgments by this command.
    origin: str = field(default="", eq=False)

    def facts(self) -> dict[str, Any]:
        """What `hab tasks` lists."""
        stored = self.to_json()
        return {name: stored[name] for name in _LISTED}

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


def write_index(path: Path, rows: Iterable[IndexRow], *, private: bool = False) -> None:
    ordered = sorted(rows, key=lambda row: (row.source, recipe.topic_order(row.topic)))
    write_atomic(path, b"".join(dump_json(row.to_json()) + b"\n" for row in ordered), private=private)


@functools.cache
def published_rows() -> tuple[IndexRow, ...]:
    return tuple(read_index(PUBLISHED))


def read_index(path: Path) -> list[IndexRow]:
    """The rows of an index, without duplicates. A row with no `source` belongs to TREC's track of its year."""
    rows: dict[str, IndexRow] = {}
    for origin, fields in read_objects(path, _FIX, max_bytes=_MAX_BYTES):
        row = load_fields(fields, _StoredRow, "row", origin, _FIX).to_row(origin)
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
    if invalid := sorted(trial for trial in trials if not is_trial_id(trial)):
        raise ValueError(f"holds {invalid[0]!r}, which is not NCT and 8 digits")
    return tuple(sorted(trials))


def _corrections(value: object) -> tuple[Correction, ...]:
    try:
        corrections = load_json(value or [], tuple[Correction, ...])
    except ValueError as error:
        raise ValueError(f"must each have a trial, a grade and a reviewer ({error})") from None
    grades = {grade for correction in corrections for grade in (correction.grade, correction.was or 0)}
    return checked(corrections, grades <= recipe.GRADE_NAMES.keys())


@frozen(kw_only=True)
class _StoredRow:
    """A row as it is stored in the file."""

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

    def to_row(self, origin: str) -> IndexRow:
        same = {name: value for name, value in asdict(self, recurse=False).items() if name in fields_dict(IndexRow)}
        same |= {"source": self.source or f"trec-{self.year}", "year": self.year or None}
        if self.corrections:
            same["gold"] = gold_with(
                self.gold, {correction.trial: correction.was for correction in reversed(self.corrections)}
            )
            same["gold_source"] = self.gold_source.removeprefix(CORRECTED).removeprefix("+") or NO_GOLD
        return IndexRow(**same, topic=self.topic_id, origin=origin)


def read_objects(path: Path, fix: str, *, max_bytes: int, torn_start: str = "") -> Iterator[tuple[str, dict[str, Any]]]:
    """Each object with its file and line, and with its keys in lower case."""
    for line, value in json_objects(path, read_text(path, max_bytes=max_bytes), fix, torn_start=torn_start):
        yield place(path, line), {key.strip().lower(): item for key, item in value.items()}


def load_fields[T](fields: hab.Json, kind: type[T], noun: str, origin: str, fix: str) -> T:
    """An instance of the attrs class `kind`. A null counts as a missing field.

    A field of the type `Annotated[T, function]` is parsed by that function, which raises `ValueError` to refuse it.
    """
    import cattrs

    given = {name: value for name, value in fields.items() if value is not None}
    check_row_format(given, origin)
    try:
        return _converter().structure(given, kind)
    except cattrs.ClassValidationError as errors:
        field_errors, row_errors = errors.group_exceptions()
        causes = [
            f"not a {noun}: {note.name} is missing" if isinstance(error, KeyError) else f"{note.name} {error}"
            for error, note in field_errors
        ]
        raise hab.HabError(f"{origin}: {[*causes, *row_errors][0]}.", fix) from errors


def as_text(value: object) -> str:
    """A value as text. A spreadsheet or a data frame turns 7 into 7.0, which this undoes."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()


def checked[T](value: T, is_valid: object) -> T:
    if not is_valid:
        raise ValueError(f"cannot be {as_text(value)[:80]!r}")
    return value


def whole_number(value: object) -> int:
    if not (text := as_text(value)).isdecimal():
        raise ValueError(f"must be a whole number, not {text[:80]!r}")
    return int(text)


def number(value: object) -> float:
    try:
        return float(as_text(value))
    except ValueError:
        raise ValueError(f"must be a number, not {as_text(value)[:80]!r}") from None


@functools.cache
def _converter() -> "cattrs.Converter":
    import cattrs

    converter = cattrs.Converter()
    converter.register_structure_hook(str, lambda value, _: as_text(value))
    converter.register_structure_hook(int, lambda value, _: whole_number(value))
    converter.register_structure_hook(float, lambda value, _: number(value))
    converter.register_structure_hook_func(
        lambda kind: hasattr(kind, "__metadata__"), lambda value, kind: get_args(kind)[1](value)
    )
    return converter
