"""Train and test splits that keep each patient on one side."""

import hashlib
from typing import Literal

from hab.conversation import Json

SPLITS = ("train", "test")
TEST_FRACTION = 0.1


def subject_of(task_id: str, metadata: Json) -> str:
    """The patient that a task's or an attempt's metadata names, or else the task."""
    return str(metadata.get("subject") or task_id)


def split_of(subject: str, test_fraction: float = TEST_FRACTION) -> Literal["train", "test"]:
    """It depends on the subject alone, so no choice of runs, tasks or filters moves a patient across."""
    position = int.from_bytes(hashlib.sha256(subject.encode()).digest()[:6]) / (1 << 48)
    return "test" if position < test_fraction else "train"
