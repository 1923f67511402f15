"""A user's `--metadata`, which is copied into every trace and must steer nothing."""

import hab
from hab.record import labels
from hab.record.query import RESCORED_FROM, installed_suite
from hab.record.variants import REVISION_KEYS
from hab_engine.notices import warn
from hab_engine.recording import VERDICT_KEYS

#: The record itself sets these, so `--metadata` may not.
_RESERVED = frozenset(
    {"source", "domain", "generated", "harness", "model", "num_steps", "gt_event_identified", "passed", "reward"}
    | {"attempt_id", "run_id", "task_id", "suite", "status", "sampling", "restricted", "incomplete", labels.PARENT}
)
#: Keys that hab reads, and that an attempt or its task may lack.
_MEANINGFUL = frozenset(
    {*VERDICT_KEYS, *REVISION_KEYS, *labels.LINEAGE_KEYS, *labels.LABEL_KEYS, RESCORED_FROM, "hab_unmeasured"}
    | {"variant", "instruction", "inputs_changed", "drift", "stop_message", "refused_requests", "subject"}
    | {"dataset", "dataset_url", "licence", "credit", "quote_warning", "gt_event"}
    | {"gold_sha256", "pool_sha256", "eval_criterion"}
)


def user_metadata(given: hab.Json, suite: str) -> hab.Json:
    """The same values, with `user_` before each key that has a meaning to hab or to the suite."""
    if taken := _RESERVED & set(given):
        raise hab.HabError(f"The record sets the metadata key {min(taken)} itself.", "Choose another name.")
    if not given:
        return given
    found = installed_suite(suite)
    meaningful = {*_MEANINGFUL, *((*found.verdict_keys, *(c.key for c in found.columns)) if found else ())}
    kept = {key: value for key, value in given.items() if key not in meaningful}
    for key in sorted(meaningful & given.keys()):
        name = f"user_{key}"
        if name in given:
            raise hab.HabError(f"The metadata key {key} is stored as {name}, which is given too.", "Rename one.")
        warn(f"hab uses the metadata key {key} itself, so yours is stored as {name}.")
        kept[name] = given[key]
    return kept
