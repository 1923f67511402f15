"""Taking apart and packing the answers of ehr-meds."""

import io
import json
import tarfile
import tempfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from hab_ehr.meds import solution

EVENTS, CODES = "data/0.parquet", "metadata/codes.parquet"
SPLITS, ABOUT = "metadata/subject_splits.parquet", "metadata/dataset.json"


def oracle(case):
    with tempfile.TemporaryDirectory() as folder:
        solution.pack(json.loads(case.solution), answer := Path(folder, "answer"))
        return answer.read_bytes()


def unpack(answer):
    with tarfile.open(fileobj=io.BytesIO(answer)) as archive:
        files = {member.name: archive.extractfile(member).read() for member in archive if member.isfile()}
    return {
        name: json.loads(data) if name == ABOUT else pq.read_table(pa.BufferReader(data))
        for name, data in files.items()
    }


def parquet(table, **options):
    pq.write_table(table, sink := io.BytesIO(), **options)
    return sink.getvalue()


def pack(files, mode="w", **options):
    """A value is a table, JSON, bytes, or a ready member such as a link. None leaves the file out."""
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode=mode) as archive:
        for name, value in files.items():
            if isinstance(value, tarfile.TarInfo):
                archive.addfile(value)
            elif value is not None:
                data = parquet(value, **options) if isinstance(value, pa.Table) else value
                data = data if isinstance(data, bytes) else json.dumps(data).encode()
                (member := tarfile.TarInfo(name)).size = len(data)
                archive.addfile(member, io.BytesIO(data))
    return packed.getvalue()
