"""The oracle: `python3 solution.py ANSWER_KEY ANSWER`. It runs in the sandbox, and imports nothing of hab.

The task holds this script and not the archive, since Parquet's bytes, and so the task's hash, vary with pyarrow.
"""

import json
import sys
import tarfile
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import meds
import pyarrow as pa
import pyarrow.parquet as pq


def write(path: Path, schema: pa.Schema, rows: Sequence[Sequence[Any]]) -> None:
    path.parent.mkdir(exist_ok=True)
    pq.write_table(pa.table([list(column) for column in zip(*rows, strict=True)], schema=schema), path)


def pack(key: dict[str, Any], answer: Path) -> None:
    events = [event for rows in key["events"].values() for event in rows]
    events.sort(key=lambda event: (event[0], event[1] is not None, event[1] or 0))  # By patient and time.
    codes = [(code, key["descriptions"].get(code), None) for code in sorted({event[2] for event in events})]
    splits = [(int(subject), split) for subject, split in key["splits"].items()]
    with tempfile.TemporaryDirectory() as scratch, tarfile.open(answer, "w") as archive:
        root = Path(scratch)
        write(root / meds.data_subdirectory / "0.parquet", meds.DataSchema.schema(), events)
        write(root / meds.code_metadata_filepath, meds.CodeMetadataSchema.schema(), codes)
        write(root / meds.subject_splits_filepath, meds.SubjectSplitSchema.schema(), splits)
        (root / meds.dataset_metadata_filepath).write_text(json.dumps(key["dataset"]))
        for folder in sorted(root.iterdir()):
            archive.add(folder, folder.name, filter=lambda member: member.replace(mtime=0, uid=0, gid=0, deep=False))


if __name__ == "__main__":
    pack(json.loads(Path(sys.argv[1]).read_bytes()), Path(sys.argv[2]))
