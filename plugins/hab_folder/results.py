"""Knowing hab's own results by their contents, under any name. They may hold gold and patients' notes."""

import os
import re
import zipfile
from pathlib import Path

#: A folder with one of these is a run, a job, a task or a source.
_MARKERS = ("attempts.jsonl", "job.log", "task.toml", "source.toml", "qrels.txt")
_SIGNS = re.compile(
    rb'"written_by": ?"hab export"'
    rb"|<title>HealthAgentBench</title>"
    rb'|"schema_version": ?"ATIF-'  # A trajectory
    rb'|"attempt_id": ?"[0-9a-f]{32}"|\A\W*attempt_id\W+task_id\b'  # Ledgers, and tables of attempts or misses
    rb"|, attempt [0-9a-f]{32}\b|  [0-9a-f]{8}\r?\n\r?\n- \S+: \w+"  # What `show` and `explain` print
    rb'|"gold_sha256": ?"[0-9a-f]{64}"|"grade": \d, "verdict": "\w+", "confidence"'  # An index, and an audit
    rb"|Label now\W*Verdicts at stake|Patient\W*Agent\W*Attempt\W*Rank"  # A review sheet, and a shortlist
)
_HEAD_BYTES = 1 << 18


def is_result(path: Path) -> bool:
    """Whether it is such a file, or an exported dataset's folder."""
    file = path / "manifest.json" if path.is_dir() else path
    if not file.is_file():
        return False
    with file.open("rb") as opened:
        head = opened.read(_HEAD_BYTES)
    return _is_zipped_result(file) if head.startswith(b"PK\3\4") else bool(_SIGNS.search(head))


def holds_tasks(folder: Path) -> bool:
    return any(os.path.lexists(folder / marker) for marker in _MARKERS)


def _is_zipped_result(file: Path) -> bool:
    """A zipped run, or a workbook."""
    try:
        with zipfile.ZipFile(file) as archive:
            for name in archive.namelist():
                if name in ("xl/sharedStrings.xml", "xl/worksheets/sheet1.xml"):
                    with archive.open(name) as cells:
                        if _SIGNS.search(re.sub(rb"<[^<>]*>", b" ", cells.read(_HEAD_BYTES))):
                            return True
            return any(Path(name).name in _MARKERS for name in archive.namelist())
    except (zipfile.BadZipFile, RuntimeError):  # It is damaged or encrypted.
        return False
