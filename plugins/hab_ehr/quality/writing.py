"""A finished draft as the agent's files and the gold."""

import functools
import hashlib
import json
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from attrs import frozen
from numpy.typing import NDArray

import hab
from hab_ehr.quality.draft import Draft, Place, Planted
from hab_ehr.quality.tables import DICTIONARIES, Positions, Row, csv_line, joined
from hab_ehr.quality.task.verify import DIGITS, PREFIXES, row_id

#: The rows of evidence that the gold quotes for one error. The others are only named.
_QUOTED = 6


@frozen
class Written:
    files: dict[str, bytes]
    gold_file: bytes
    errors: list[hab.Json]


def write(draft: Draft, errors: Sequence[tuple[str, Planted]]) -> Written:
    """Rows are shuffled and then numbered, so neither an id nor a position says anything about a row."""
    files, numbers, harmless = {}, {}, {}
    for name, table in draft.cohort.tables.items():
        changed = {at: row for (other, at), row in draft.changed.items() if other == name}
        size = len(table) + sum(at >= len(table) for at in changed)
        order = _shuffle(size, f"{draft.draws.fraction()!r} {name}")
        numbers[name] = np.empty(size, np.intp)
        numbers[name][order] = np.arange(1, size + 1)
        # The changed lines follow the clean ones, and `origin` says which line each row takes.
        lines = pa.concat_arrays(
            [table.lines, pa.array([csv_line(row.values()) for row in changed.values()], pa.string())]
        )
        origin = np.arange(size)
        origin[list(changed)] = len(table) + np.arange(len(changed))
        numbered = pc.binary_join_element_wise(f"\n{PREFIXES[name]}_", _numerals(size), lines.take(origin[order]), "")
        files[f"{name}.csv"] = b"".join((csv_line(["row_id", *table.columns]).encode(), joined(numbered), b"\n"))
        doubtful = draft.cohort.odd[name] | table.has("subject_id", *(e.patient for _, e in errors if e.patient))
        harmless[name] = np.sort(numbers[name][np.flatnonzero(doubtful)]).tolist()
    for name, (described, key) in DICTIONARIES.items():
        files[f"{name}.csv"] = _dictionary(draft, name, described, key)
    described_errors = [_describe(draft, kind, error, numbers) for kind, error in errors]
    labels = {
        label for name in ("d_labitems", "d_items") for label in draft.cohort.dictionaries[name].distinct("label")
    }
    gold = {"format": 1, "errors": described_errors, "harmless": harmless, "labels": sorted(labels)}
    return Written(files, json.dumps(gold, separators=(",", ":")).encode(), described_errors)


def _shuffle(size: int, seed: str) -> Positions:
    """Each key ends in its own position, so there are no ties, and any sorting method gives the same order."""
    keys = np.frombuffer(hashlib.shake_128(seed.encode()).digest(5 * size + 3), np.uint8)
    random: NDArray[np.uint64] = np.ndarray(size, "<u8", keys, strides=5) << np.uint64(24)
    return (np.sort(random | np.arange(size, dtype=np.uint64)) & np.uint64((1 << 24) - 1)).astype(np.intp)


def _numerals(size: int) -> pa.Array:
    return _numerals_up_to(1 << size.bit_length())[:size]


@functools.cache
def _numerals_up_to(size: int) -> pa.Array:
    digits = pc.ascii_lpad(pa.array(np.arange(1, size + 1)).cast(pa.string()), DIGITS, "0")
    return pc.binary_join_element_wise(digits, ",", "")


def _dictionary(draft: Draft, name: str, described: str, key: str) -> bytes:
    """Only the entries that the finished table uses. A spare one would be the code that an error has replaced."""
    dictionary, table = draft.cohort.dictionaries[name], draft.table(described)
    columns = [column for column in (key, "icd_version") if column in dictionary.columns]
    changed = {at: row for (other, at), row in draft.changed.items() if other == described}
    if columns[1:]:
        used = dict(enumerate(zip(*(table.cells[column].to_pylist() for column in columns), strict=True)))
        keys = set((used | {at: tuple(row[column] for column in columns) for at, row in changed.items()}).values())
    else:
        keys = {(text,) for text in table.distinct(key)}
    entries = zip(
        dictionary.lines.to_pylist(), *(dictionary.cells[column].to_pylist() for column in columns), strict=True
    )
    lines = sorted(line for line, *entry in entries if tuple(entry) in keys)
    return "".join(f"{line}\n" for line in (csv_line(dictionary.columns), *lines)).encode()


def _describe(draft: Draft, kind: str, error: Planted, numbers: dict[str, Positions]) -> hab.Json:
    def name(place: Place) -> str:
        return row_id(place[0], int(numbers[place[0]][place[1]]))

    def quote(place: Place, column: str) -> hab.Json:
        table, at = draft.table(place[0]), place[1]
        row = draft.row(place)
        before = table.row(at) if at < len(table) else None
        return {
            "id": name(place),
            "table": place[0],
            "column": column,
            "label": _label(draft, place[0], row),
            "cells": row,
            "is_added": before is None,
            "before": {key: text for key, text in (before or {}).items() if text != row[key]},
        }

    related = dict.fromkeys((*(place for place, _ in error.evidence), *error.related))
    return {
        "kind": kind,
        "proof": error.proof,
        "accepted": [name(place) for place in error.accepted],
        "related": [name(place) for place in related if place not in error.accepted],
        "rows": [quote(place, error.column) for place in error.accepted],
        "evidence": [quote(*each) for each in error.evidence[:_QUOTED]],
        "seen_with": "pair" if error.is_pair else "evidence" if error.evidence and not error.is_plain else "itself",
    }


def _label(draft: Draft, name: str, row: Row) -> str:
    for dictionary, (described, key) in DICTIONARIES.items():
        if described == name:
            entries = draft.cohort.dictionaries[dictionary]
            for at in np.flatnonzero(entries.has(key, row[key])).tolist():
                entry = entries.row(at)
                if entry.get("icd_version") == row.get("icd_version"):
                    return entry.get("label") or entry.get("long_title", "")
    return row.get("drug", "")
