"""Reading files of predictions."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from attrs import frozen

import hab
from hab.files import json_objects, read_text, tables
from hab.files.text import place

#: The folder of a run that holds a file for each detector.
FOLDER = "predictions"

_FIELDS = {"attempt_id": ("attemptid", "id"), **{name: (name,) for name in ("score", "step", "cause", "reason")}}
_BLANKS = ("", "none", "null", "na", "n/a", "#n/a", "nan", "-")
_FIX = "Give JSON Lines or CSV with attempt_id, score, and optionally step and cause."


@frozen
class PredictionFile:
    """A file's predictions. `by_id` omits an id whose score is blank, or whose `repeated` rows disagree."""

    path: Path
    by_id: Mapping[str, hab.Prediction]
    ids: frozenset[str]
    repeated: tuple[str, ...]

    def __add__(self, other: "PredictionFile") -> "PredictionFile":
        by_id = {**self.by_id, **other.by_id}
        return PredictionFile(self.path, by_id, self.ids | other.ids, (*self.repeated, *other.repeated))


def read_predictions(path: Path) -> PredictionFile:
    text = read_text(path)
    is_json = path.suffix.lower() in (".json", ".jsonl", ".ndjson") or text.lstrip().startswith(("{", "["))
    found: dict[str, hab.Prediction | None] = {}
    counts: Counter[str] = Counter()
    conflicting = set()
    for line, row in _json_rows(path, text) if is_json else _csv_rows(path, text):
        attempt_id, prediction = _prediction(place(path, line), row)
        counts[attempt_id] += 1
        earlier = found.get(attempt_id)
        if earlier and prediction and _without_reason(earlier) != _without_reason(prediction):
            conflicting.add(attempt_id)
        found[attempt_id] = earlier or prediction
    by_id = {name: prediction for name, prediction in found.items() if prediction and name not in conflicting}
    return PredictionFile(path, by_id, frozenset(found), tuple(name for name, n in counts.items() if n > 1))


def stored_files(runs: Iterable[hab.Run]) -> list[Path]:
    """The runs' files of predictions. A file's stem names its detector."""
    return [
        run.file(f"{FOLDER}/{path.name}")
        for run in runs
        for path in sorted((run.path / FOLDER).glob("[!.]*"))
        if path.suffix in (".jsonl", ".csv")
    ]


def _without_reason(prediction: hab.Prediction) -> object:
    return prediction.score, prediction.step, prediction.cause


def _columns(headings: Iterable[str]) -> dict[str, int]:
    """The position of each field. It is empty if `attempt_id` or `score` is missing."""
    names = list(headings)
    found = {name: at for name, wanted in _FIELDS.items() if (at := tables.find_column(names, wanted)) is not None}
    return found if found.keys() >= {"attempt_id", "score"} else {}


def _json_rows(path: Path, text: str) -> Iterator[tuple[int, Mapping[str, str]]]:
    for line, row in json_objects(path, text, _FIX, numbers_as_text=True, torn_start='{"attempt_id"'):
        if not (columns := _columns(row)):
            raise hab.HabError(f"{place(path, line)}: it lacks attempt_id or score.", _FIX)
        values = list(row.values())
        yield line, {name: "" if values[at] is None else str(values[at]).strip() for name, at in columns.items()}


def _csv_rows(path: Path, text: str) -> Iterator[tuple[int, Mapping[str, str]]]:
    header = tables.find_header(text, _columns)
    if header is None:
        raise hab.HabError(f"{path} has no header row with attempt_id and score.", _FIX)
    columns = _columns(header.row.cells)
    for row in tables.rows_under(path, text, header):
        if any(row.cells[len(header.row.cells) :]):
            cause = f"{place(path, row.line)}: it has more cells than the header."
            raise hab.HabError(cause, f"Put quotation marks around a value that holds {header.delimiter!r}.")
        yield row.line, {name: row.cell(at) for name, at in columns.items()}


def _prediction(where: str, row: Mapping[str, str]) -> tuple[str, hab.Prediction | None]:
    given = {name: value for name, value in row.items() if value.lower() not in _BLANKS}
    if "attempt_id" not in given:
        raise hab.HabError(f"{where}: the attempt_id is blank.", _FIX)
    if "score" not in given:
        return given["attempt_id"], None
    try:
        step = _number(given["step"]) if "step" in given else None
        if step is not None and not step.is_integer():
            raise ValueError(f"{given['step'][:40]!r} is not a whole number")
        score = _number({"true": "1", "false": "0"}.get(given["score"].lower(), given["score"]))
        prediction = hab.Prediction(
            score, None if step is None else int(step), given.get("cause"), row.get("reason", "")
        )
    except ValueError as error:
        fix = "A score is a number. Steps count model calls from 1; leave the step blank if it is unknown."
        raise hab.HabError(f"{where}: {error}.", fix) from error
    return given["attempt_id"], prediction


def _number(text: str) -> float:
    """Parse a number with a decimal point or comma, or a percentage."""
    if not re.fullmatch(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)([eE][+-]?\d+)?\s?%?", text):
        raise ValueError(f"{text[:40]!r} is not a number")
    return float(text.replace(",", ".").removesuffix("%")) / (100 if text.endswith("%") else 1)
