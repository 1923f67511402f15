"""Score one answer to a data-quality task: `python3 verify.py ANSWER FOLDER`.

This file is copied into every task, beside `gold.json`, and the host imports it too. So it needs nothing but the
standard library of Python 3.8.
"""

from __future__ import annotations

import json
import re
import sys
from pathlib import Path
from typing import Any

GOLD_FILE = "gold.json"
MAX_FALSE_ALARMS = 20
#: The table is so short that an agent could otherwise list all of it.
MAX_FALSE_PATIENTS = 1
MAX_ANSWER_BYTES = 16 << 20
PREFIXES = {
    "patients": "pat",
    "admissions": "adm",
    "icustays": "icu",
    "diagnoses_icd": "dx",
    "prescriptions": "rx",
    "labevents": "lab",
    "chartevents": "chart",
}
DIGITS = 7
ROW_ID = re.compile(rf"(?:{'|'.join(PREFIXES.values())})_[0-9]{{{DIGITS}}}(?![0-9])", re.IGNORECASE | re.ASCII)


def row_id(table: str, number: int) -> str:
    return f"{PREFIXES[table]}_{number:0{DIGITS}d}"


def is_patient(row: str) -> bool:
    return row.startswith(PREFIXES["patients"])


def listed_rows(answer: bytes | None) -> list[str]:
    """Every row id that is not in a comment, in order and without repeats."""
    if answer is None or len(answer) > MAX_ANSWER_BYTES:
        return []
    text = re.sub(r"(?m)(?:^|(?<=\r))[ \t]*#[^\r\n]*", "", answer.decode("utf-8-sig", "replace"))
    return list(dict.fromkeys(row.lower() for row in ROW_ID.findall(text)))


def judge(listed: list[str], gold: dict[str, Any]) -> tuple[list[dict[str, Any]], list[str]]:
    """The errors that these rows miss, and the rows that are false alarms."""
    named, missed = set(listed), []
    harmless = {row_id(table, number) for table, numbers in gold["harmless"].items() for number in numbers}
    for error in gold["errors"]:
        is_found = not named.isdisjoint(error["accepted"])
        # A patient's row is free only beside the error that it proves, or guessing patients would be cheap.
        harmless.update(error["accepted"], (row for row in error["related"] if is_found or not is_patient(row)))
        if not is_found:
            missed.append(error)
    return missed, [row for row in listed if row not in harmless]


def measure(answer: bytes | None, gold: dict[str, Any]) -> dict[str, Any]:
    """The contents of `metrics.json`."""
    listed = listed_rows(answer)
    missed, false_alarms = judge(listed, gold)
    n_errors, n_patients = len(gold["errors"]), sum(map(is_patient, false_alarms))
    n_found = n_errors - len(missed)
    return {
        "passed": int(not missed and len(false_alarms) <= MAX_FALSE_ALARMS and n_patients <= MAX_FALSE_PATIENTS),
        "recall": n_found / n_errors,
        "precision": n_found / (n_found + len(false_alarms)) if n_found else 0.0,
        "n_errors": n_errors,
        "n_found": n_found,
        "n_listed": len(listed),
        "n_false_alarms": len(false_alarms),
        "n_false_patients": n_patients,
    }


def _read_answer(path: Path) -> bytes | None:
    try:
        # A link could point at the gold, and a pipe would never end.
        if path.is_symlink() or not path.is_file():
            return None
        with path.open("rb") as file:
            return file.read(MAX_ANSWER_BYTES + 1)
    except OSError:
        return None


def main(answer: Path, folder: Path) -> None:
    metrics = measure(_read_answer(answer), json.loads(Path(__file__).with_name(GOLD_FILE).read_bytes()))
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "metrics.json").write_text(json.dumps(metrics, indent=2) + "\n")
    (folder / "reward.txt").write_text(f"{metrics['passed']:.6f}\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
