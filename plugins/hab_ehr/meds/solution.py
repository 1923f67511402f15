"""The oracle's archive. Its Parquet is written here, since pyarrow's bytes, and so a task's hash, vary by version."""

import base64
import io
import itertools
import json
import struct
import tarfile
from collections.abc import Sequence
from typing import Any

import meds
import pyarrow as pa

from hab_ehr.meds.answer_key import AnswerKey

#: Parquet's numbers for its types, encodings and optional columns.
_INT64, _FLOAT, _BYTES = 2, 4, 6
_PLAIN, _RLE, _OPTIONAL = 0, 3, 1
#: Logical types, in Thrift's field numbers: a string, and a timestamp in microseconds with no time zone.
_STRING: dict[int, object] = {1: {}}
_TIMESTAMP: dict[int, object] = {8: {1: False, 2: {2: {}}}}


def solution(key: AnswerKey) -> bytes:
    events = itertools.chain.from_iterable(key.events.values())
    ordered = sorted(events, key=lambda event: (event.subject_id, event.time is not None, event.time or 0))
    codes = [(code, key.descriptions.get(code)) for code in sorted({event.code for event in ordered})]
    splits = [(int(subject), split) for subject, split in key.splits.items()]
    files = {
        "data/0.parquet": _parquet(meds.DataSchema.schema(), ordered),
        "metadata/codes.parquet": _parquet(meds.CodeMetadataSchema.schema().remove(2), codes),
        "metadata/subject_splits.parquet": _parquet(meds.SubjectSplitSchema.schema(), splits),
        "metadata/dataset.json": json.dumps(key.dataset).encode(),
    }
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w", format=tarfile.USTAR_FORMAT) as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return packed.getvalue()


def _parquet(schema: pa.Schema, rows: Sequence[Sequence[Any]]) -> bytes:
    """One row group, with one uncompressed page for each column. The keys are the field numbers in parquet.thrift."""
    body, n_rows = bytearray(b"PAR1"), _Long(len(rows))
    elements: list[dict[int, object]] = [{4: "schema", 5: len(schema)}]
    chunks = []
    for field, cells in zip(schema, zip(*rows, strict=True), strict=True):
        kind, logical = _types(field.type)
        data = _presence(cells) + b"".join(_plain(kind, cell) for cell in cells if cell is not None)
        page = _thrift({1: 0, 2: len(data), 3: len(data), 5: {1: len(rows), 2: _PLAIN, 3: _RLE, 4: _RLE}}) + data
        start, size = _Long(len(body)), _Long(len(page))
        about = {1: kind, 2: [_PLAIN, _RLE], 3: [field.name], 4: 0, 5: n_rows, 6: size, 7: size, 9: start}
        chunks.append({2: start, 3: about})
        elements.append({1: kind, 3: _OPTIONAL, 4: field.name, **({10: logical} if logical else {})})
        body += page
    # Only Arrow's own copy of the schema can say that a string is a large one.
    arrow_schema = {1: "ARROW:schema", 2: base64.b64encode(schema.serialize()).decode()}
    group = {1: chunks, 2: _Long(len(body) - 4), 3: n_rows}
    footer = _thrift({1: 1, 2: elements, 3: n_rows, 4: [group], 5: [arrow_schema]})
    return bytes(body) + footer + struct.pack("<I", len(footer)) + b"PAR1"


def _types(kind: pa.DataType) -> tuple[int, dict[int, object] | None]:
    others = {pa.int64(): (_INT64, None), pa.float32(): (_FLOAT, None), pa.timestamp("us"): (_INT64, _TIMESTAMP)}
    return others.get(kind, (_BYTES, _STRING))


def _plain(kind: int, cell: Any) -> bytes:
    if kind == _BYTES:
        data: bytes = cell.encode()
        return struct.pack("<I", len(data)) + data
    return struct.pack("<q" if kind == _INT64 else "<f", cell)


def _presence(cells: Sequence[object]) -> bytes:
    """The definition levels, as runs of cells that are all null or all not."""
    runs = itertools.groupby(cell is not None for cell in cells)
    data = b"".join(_varint(2 * len(list(run))) + bytes([is_present]) for is_present, run in runs)
    return struct.pack("<I", len(data)) + data


class _Long(int):
    """An i64 in Thrift. Any other int is an i32."""


_THRIFT_TYPES: dict[type, int] = {bool: 2, int: 5, _Long: 6, str: 8, list: 9, dict: 12}


def _thrift(value: object) -> bytes:
    """Thrift's compact protocol, for structs, lists of under 15 items, text, False and numbers from 0."""
    match value:
        case dict():
            steps = (number - before for before, number in itertools.pairwise([0, *value]))
            fields = zip(steps, value.values(), strict=True)
            return b"".join(bytes([step << 4 | _THRIFT_TYPES[type(v)]]) + _thrift(v) for step, v in fields) + b"\0"
        case list():
            return bytes([len(value) << 4 | _THRIFT_TYPES[type(value[0])]]) + b"".join(map(_thrift, value))
        case str():
            return _varint(len(value.encode())) + value.encode()
        case False:
            return b""
        case int():
            return _varint(2 * value)
    raise TypeError(value)


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _varint(number >> 7)
