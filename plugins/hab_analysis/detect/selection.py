"""The attempts that a detector is run or scored on."""

from collections.abc import Mapping

import hab
from hab.record.query import Entry, narrow
from hab.record.splits import split_of, subject_of


def select(entries: list[Entry], where: Mapping[str, str], split: str | None, test_fraction: float) -> list[Entry]:
    """Those that `--where` and `--split` leave."""
    chosen = [
        entry
        for entry in narrow(entries, where)
        if not split or split == split_of(subject_of(entry.attempt.task_id, entry.attempt.metadata), test_fraction)
    ]
    if entries and not chosen:
        raise hab.HabError(f"No patient is in the {split} split.", "Give another --test-fraction, or more tasks.")
    return chosen
