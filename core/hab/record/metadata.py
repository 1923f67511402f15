"""The keys of trace metadata that hab writes. A user's `--metadata` is kept apart from them."""

from collections.abc import Collection
from typing import Any

from hab.conversation import Json
from hab.errors import HabError
from hab.record.variants import REVISION_KEYS

#: Derived from `Attempt.lineage`.
LINEAGE_KEYS = (
    *("branch_kind", "branch_id", "parent_attempt_id", "parent_run_id", "branch_step", "branch_own_step"),
    *("branch_edits", "edited_steps", "injected", "slip", "slip_step", "slip_excused"),
)
#: Set with the verdict, whatever the suite.
VERDICT_KEYS = (
    *("gt_event_identified", "passed", "reward", "causes", "cause_counts", "graded_reward"),
    *("judge", "judge_settings", "explained_step", "error_step"),
)
#: Added when an attempt is read, from the files that `hab locate` stores beside the ledger.
LABEL_KEYS = ("label_step", "label_origin", "decisive_step", "locate_status", "rollout_model")

#: `--metadata` may not have these keys.
_REFUSED = frozenset(
    {"source", "domain", "generated", "harness", "model", "num_steps", "gt_event_identified", "passed", "reward"}
    | {"attempt_id", "run_id", "task_id", "suite", "status", "sampling", "restricted", "incomplete"}
    | {"parent_attempt_id"}
)
#: The user's values for these keys get a prefix. An attempt may lack them, and the user's would then pass for hab's.
_PREFIXED = frozenset(
    {*LINEAGE_KEYS, *VERDICT_KEYS, *LABEL_KEYS, *REVISION_KEYS, "variant", "instruction", "rescored_from"}
    | {"inputs_changed", "stop_message", "refused_requests", "subject", "overlaps_subject", "chance"}
    | {"drift", "not_restored", "unconfirmed_steps"}
    | {"dataset", "dataset_url", "licence", "credit", "quote_warning", "gt_event", "eval_criterion"}
)


def user_key(key: str) -> str:
    return f"user_{key}"


def user_metadata(given: Json, suite_keys: Collection[str] = ()) -> dict[str, Any]:
    """The same values, with a prefix on each key that has a meaning to hab or to the suite."""
    if taken := _REFUSED & given.keys():
        raise HabError(f"The record sets the metadata key {min(taken)} itself.", "Choose another name.")
    clashes = given.keys() & {*_PREFIXED, *suite_keys}
    for key in sorted(key for key in clashes if user_key(key) in given):
        raise HabError(f"The metadata key {key} is stored as {user_key(key)}, which is given too.", "Rename one.")
    return {user_key(key) if key in clashes else key: value for key, value in given.items()}
