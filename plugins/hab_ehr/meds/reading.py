"""Reading an agent's archive as a MEDS dataset, and checking it against the standard. Nothing is written to disk."""

import hashlib
import io
import itertools
import json
import os
import tarfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import PurePosixPath
from typing import Any

import meds
import pyarrow as pa
import pyarrow.parquet
from attrs import Factory, define

import hab
from hab.terminal import count
from hab_ehr.meds.answer_key import Event

MAX_BYTES, MAX_FILES, MAX_ROWS = 256 << 20, 10_000, 1_000_000
DATA, CODES, SPLITS, ABOUT = "data", "codes.parquet", "subject_splits.parquet", "dataset.json"
_LISTED_FILES = 30


class Unusable(Exception):
    """Why nothing in the archive can be graded."""


@define
class Dataset:
    """What could be read of a dataset. A metadata file that is missing or unreadable is None."""

    shards: dict[str, list[Event]] = Factory(dict)
    #: Rows of code and description, and of subject and split.
    codes: list[tuple[Any, ...]] | None = None
    splits: list[tuple[Any, ...]] | None = None
    about: dict[str, str] | None = None
    #: Where it breaks the standard, whatever the task.
    findings: list[hab.Finding] = Factory(list)
    n_rows: int = 0

    def add(self, item: str, cause: str, detail: str) -> None:
        self.findings.append(hab.Finding(item=item, cause=cause, detail=detail))

    def summary(self) -> str:
        """For people to read. It is the same for two archives that differ only in packing or in the order of rows."""
        lines = [
            f"{name}: {count(len(events), 'event')} of {count(len({event.subject_id for event in events}), 'patient')}"
            for name, events in list(self.shards.items())[:_LISTED_FILES]
        ]
        lines += [f"... of {len(self.shards):,} files"] * (len(self.shards) > _LISTED_FILES)
        lines += [f"metadata/{name}: {len(rows):,} rows" for name, rows in self._metadata() if rows is not None]
        named = {key: str((self.about or {}).get(key))[:100] for key in ("dataset_name", "dataset_version")}
        lines += [f"metadata/{ABOUT}: {json.dumps(named)}"] * (self.about is not None)
        digest = hashlib.sha256()
        for rows in (*self.shards.values(), self.codes, self.splits):
            digest.update("\n".join([*sorted(map(repr, rows or ())), ""]).encode())
        causes = sorted({finding.cause for finding in self.findings})
        lines += [
            f"SHA-256 of the sorted rows: {digest.hexdigest()}",
            f"Against the standard: {', '.join(causes) or 'valid'}",
        ]
        return "\n".join(lines)

    def _metadata(self) -> list[tuple[str, list[tuple[Any, ...]] | None]]:
        return [(CODES, self.codes), (SPLITS, self.splits)]


def read_dataset(archive: bytes) -> Dataset:
    """Raises `Unusable`, or `MemoryError` at the process's limit."""
    files, dataset = _unpack(archive), Dataset()

    def read[T](item: str, name: str, parse: Callable[[bytes], T]) -> T | None:
        if name not in files:
            dataset.add(item, "missing_file", f"The archive has no {name}.")
            return None
        try:
            return parse(files[name])
        except (Unusable, MemoryError):
            raise
        except Exception as error:  # A crafted file can make a parser raise anything.
            dataset.add(item, "unreadable_file", f"{name}: {error}")
            return None

    def table(item: str, name: str, schema: Any, columns: Sequence[str]) -> list[tuple[Any, ...]] | None:
        return read(item, name, lambda data: _rows(data, schema, columns, dataset, item, name))

    shards = sorted(name for name in files if name.startswith(f"{DATA}/") and name.endswith(".parquet"))
    for name in shards or [f"{DATA}/**/*.parquet"]:
        if (rows := table(DATA, name, meds.DataSchema, Event._fields)) is not None:
            dataset.shards[name] = list(map(Event._make, rows))
    dataset.codes = table(CODES, f"metadata/{CODES}", meds.CodeMetadataSchema, ("code", "description"))
    dataset.splits = table(SPLITS, f"metadata/{SPLITS}", meds.SubjectSplitSchema, ("subject_id", "split"))
    dataset.about = read(ABOUT, f"metadata/{ABOUT}", lambda data: _about(data, dataset))
    for cause, details in itertools.groupby(sorted(_disorders(dataset.shards)), key=lambda each: each[0]):
        (_, first), *others = details
        dataset.add(DATA, cause, first + f" There are {len(others):,} more such cases." * bool(others))
    return dataset


def _unpack(archive: bytes) -> dict[str, bytes]:
    """The files by their paths from the dataset's root, which may be a folder in the archive."""
    files: dict[PurePosixPath, bytes] = {}
    size = 0
    try:
        with tarfile.open(fileobj=io.BytesIO(archive)) as packed:
            for number, member in enumerate(packed, 1):
                size += abs(member.size)
                # Each file may have a folder of its own.
                if size > MAX_BYTES or len(files) >= MAX_FILES + member.isdir() or number > 2 * MAX_FILES:
                    raise Unusable(f"It is over the limit of {MAX_BYTES >> 20} MiB or {MAX_FILES:,} files, unpacked.")
                if member.isfile() and (file := packed.extractfile(member)):
                    files[PurePosixPath(member.name.lstrip("/"))] = file.read()
                elif not member.isdir():
                    raise Unusable(f"{member.name} is a link or a device, and not a file.")
    except (Unusable, MemoryError):
        raise
    except Exception as error:
        raise Unusable(f"It is not a whole tar archive: {' '.join(str(error).split())}") from error
    root = PurePosixPath(os.path.commonpath([path.parent for path in files]) if files else "")
    if not any(path.relative_to(root).parts[0] in (DATA, "metadata") for path in files if path != root):
        root = PurePosixPath()
    return {str(path.relative_to(root)): data for path, data in files.items()}


def _rows(
    data: bytes, schema: Any, columns: Sequence[str], dataset: Dataset, item: str, name: str
) -> list[tuple[Any, ...]] | None:
    """A table that breaks its schema is still read if MEDS can align it, so that its other faults show."""
    file = pyarrow.parquet.ParquetFile(pa.BufferReader(data), pre_buffer=False)
    known = [
        column for column in file.schema_arrow.names if column in schema.columns() or not schema.allow_extra_columns
    ]
    batches = []
    for batch in file.iter_batches(columns=known, use_threads=False):
        batches.append(batch)
        dataset.n_rows += len(batch)
        if dataset.n_rows > MAX_ROWS or sum(each.nbytes for each in batches) > MAX_BYTES:
            raise Unusable(f"{name} takes it over the limit of {MAX_ROWS:,} rows or {MAX_BYTES >> 20} MiB, unpacked.")
    table = pa.Table.from_batches(batches) if batches else file.schema_arrow.empty_table().select(known)
    table = _without_arrow_hints(table, schema.schema())
    try:
        schema.validate(table)
    except Exception as error:
        dataset.add(item, "invalid_schema", f"{name}: {error}.")
        try:
            table = schema.align(table)
            schema.validate(table)
        except Exception:
            return None
    cells = (_cells(table[each]) if each in table.column_names else [None] * len(table) for each in columns)
    return list(zip(*cells, strict=True))


def _without_arrow_hints(table: pa.Table, wanted: pa.Schema) -> pa.Table:
    """Parquet has one type of string and one of list. Which of Arrow's a library asked for means nothing."""
    for at, field in enumerate(table.schema):
        kind = wanted.field(field.name).type if field.name in wanted.names else field.type
        if field.type == pa.null() or _plain_type(field.type) == _plain_type(kind):
            table = table.set_column(at, field.name, table[at].cast(kind))
    return table


def _plain_type(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_dictionary(kind):
        return _plain_type(kind.value_type)
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        return pa.list_(pa.string() if kind.value_type == pa.null() else _plain_type(kind.value_type))
    return pa.string() if kind in (pa.large_string(), pa.string_view()) else kind


def _cells(column: pa.ChunkedArray) -> list[Any]:
    cells: list[Any] = (column.cast(pa.int64()) if pa.types.is_timestamp(column.type) else column).to_pylist()
    return cells


def _about(data: bytes, dataset: Dataset) -> dict[str, str]:
    if not isinstance(about := json.loads(data), dict):
        raise ValueError("it is not a JSON object")
    try:
        meds.DatasetMetadataSchema.validate(about)
    except Exception as error:
        dataset.add(ABOUT, "invalid_schema", f"metadata/{ABOUT}: {getattr(error.__cause__, 'message', error)}.")
    return {key: value for key, value in about.items() if isinstance(value, str)}


def _disorders(shards: dict[str, list[Event]]) -> Iterator[tuple[str, str]]:
    """The standard's rules on order, which its schemas do not check."""
    homes: dict[int, str] = {}
    for name, events in shards.items():
        for subject, run in itertools.groupby(events, key=lambda event: event.subject_id):
            if subject in homes and homes[subject] != name:
                yield "patient_in_two_files", f"Patient {subject} is in {homes[subject]} and {name}."
            elif subject in homes:
                yield "not_sorted", f"{name}: the events of patient {subject} are not next to each other."
            homes[subject] = name
            times = [event.time for event in run]
            timed = sorted(time for time in times if time is not None)
            static = [None] * (len(times) - len(timed))
            if times not in ([*static, *timed], [*timed, *static]):
                yield "not_sorted", f"{name}: the events of patient {subject} are not sorted by time."
