"""Grade a submission against the answer key and the pass mark beside this file.

Usage: python3 verify.py SUBMISSION FOLDER
"""

import json
import math
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hab_automd.task.validate import MAX_BYTES
from hab_automd.task.verify import KEY_FILE, AnswerKey, grade

MARK_FILE = "pass_mark.json"


def chance_limit(labels: Sequence[bool]) -> float:
    """The AUROC that random predictions of these labels reach once in a thousand tries: 3.1 standard errors."""
    positives = sum(labels)
    return 0.5 + 3.1 * math.sqrt((len(labels) + 1) / (12 * positives * (len(labels) - positives)))


def verdict(submission: bytes | None, key: AnswerKey, mark: float) -> dict[str, Any]:
    """The metrics of a prediction task, and whether its AUROC reaches the mark."""
    metrics = grade(submission, key)
    return {**metrics, "pass_mark": mark, "passed": metrics["valid"] and metrics["auroc"] >= mark}


def main(answer: Path, folder: Path) -> None:
    submission = None
    if answer.is_file() and not answer.is_symlink():
        with answer.open("rb") as file:
            submission = file.read(MAX_BYTES + 1)
    key, mark = (Path(__file__).with_name(name).read_bytes() for name in (KEY_FILE, MARK_FILE))
    metrics = verdict(submission, AnswerKey.parse(key), json.loads(mark))
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "metrics.json").write_text(json.dumps(metrics, indent=2))
    (folder / "reward.txt").write_text(f"{int(metrics['passed'])}\n")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:3]))
