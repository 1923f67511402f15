"""Fixed groups of MIMIC-IV patients. A task takes its patients from one group, so splits never share a patient."""

import hashlib

N_GROUPS = 8


def group_of(subject_id: str) -> int:
    """It depends on the id alone, so no seed, option or other copy of the data moves a patient."""
    return hashlib.sha256(subject_id.encode()).digest()[0] % N_GROUPS


def subject_name(group: int) -> str:
    """The `subject` in a task's metadata. By default, `hab.record.splits` holds out group 5."""
    return f"mimic-iv:part-{group}"
