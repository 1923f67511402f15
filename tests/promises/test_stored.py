"""What each release stored still opens, and gives the results that the release gave. Results may gain keys."""

import functools
import json
from contextlib import ExitStack
from unittest.mock import ANY

import pytest

from promises import study, uses
from promises.workspace import FOLDER, workspace

#: ea68d7a's view.json is not compared, because the JSON that the viewer's server sends to its page is internal.
RESULTS = [(file.parts[-3], file.stem) for file in sorted(FOLDER.glob("*/results/*.json")) if file.stem != "view"]


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    """A function that gives a release's workspace. Only one is open at a time, since it sets the environment."""
    with ExitStack() as stack:

        @functools.lru_cache(maxsize=1)
        def switch_to(release):
            stack.close()
            work = stack.enter_context(workspace(tmp_path_factory.mktemp("stored"), release))
            work.unpack()
            return work

        yield switch_to


def corrected(value, work, name):
    """A release's result for the use `name`, with the changes that CHANGELOG.md lists."""
    if isinstance(value, list):
        return [corrected(item, work, name) for item in value]
    if not isinstance(value, dict):
        return value
    value = {key: corrected(item, work, name) for key, item in value.items()}
    if isinstance(value.get("sha256"), dict):
        value["sha256"] = dict.fromkeys(value["sha256"], ANY)  # An export's files gain keys, and its card is prose.
    if "format" in value and "trace_id" in value and name.startswith(("resume-", "rescore-")):
        value["format"] = ANY  # New lines of the ledger are in today's format.
    if work.release == "ea68d7a":
        _correct_ea68d7a(value)
    if work.release in ("ea68d7a", "75419cd"):
        _correct_75419cd(value, work, name)
    return value


def _correct_ea68d7a(value):
    if "chosen" in value:  # A pair is the two replies at which the attempts diverge, which here are their first.
        value |= {side: value[side][:1] for side in ("chosen", "rejected")}
    # The release named the step whose tool printed a text. The evidence step is the next, which was shown that text.
    if "cause" in value and value.get("step"):
        value["step"] += 1
    if "gt_event_identified" in value and (steps := value.get("steps")):
        marks = [{key: step[key] for key in ("causes", "missed", "wrongly_included")} for step in steps]
        value["steps"] = [step | mark for step, mark in zip(steps, marks[-1:] + marks[:-1], strict=True)]


def _correct_75419cd(value, work, name):
    _correct_user_keys(value, work)
    if name == "show":  # `--full` also gives the criteria of the missed trial, which the agent never opened.
        value["shown"].append(study.TRIALS["NCT90000004"][2])
    if value.get("dataset_format") == "sft":  # It takes a flag to export the fails too.
        value["filters"]["verdict"] = "any"
    if "pass_rate_ci" in value and value.get("suite") != "trial-matching":  # A report has only its suite's columns.
        for field in ("retrieval_recall", "n_retrieved", "n_judged_only", "n_padded", "n_unjudged", "unaudited"):
            value.pop(field, None)
    # An evidence step is not a label.
    if value.get("label_origin") == "explained":
        value |= {"label_step": None, "label_origin": None}
        if "explained_step" in value and "gt_event" in value:  # Trace metadata has no null keys.
            del value["label_step"], value["label_origin"]
        if isinstance(value.get("metadata"), str):
            value["metadata"] = ANY  # Only its hash was stored.
    if "explained" in value.get("by_origin", ()):
        value |= {"n_step_labels": 0, "step_accuracy": None, "step_accuracy_within_one": None, "warnings": ANY}
        value["by_origin"] = {"verdict_only": {key: value[key] for key in ("n", "n_wrong", "auroc", "brier")}}
    # A verdict on a criterion that the release may have split wrongly is not held against the model.
    if value.get("cause") == "ruled_out":
        value["detail"] = (
            'The agent judged the inclusion criterion "Minimum age: 18 Years" to be not met, citing "has gout".'
        )
    # In Parquet, a conversation that grew from another does not repeat its history.
    if name == "export-parquet" and any(
        step["conversation"] == 2 for step in value.get("steps", ()) if "conversation" in step
    ):
        value["messages"] = [
            message for index, message in enumerate(value["messages"]) if index not in (7, 8, 9, 11, 13)
        ]
        for step in value["steps"][3:]:
            step["message_index"] -= 5


def _correct_user_keys(value, work):
    """The fixtures have `--metadata` keys that hab derives itself. They get a prefix, beside the true values."""
    user_values = {
        "variant": "mine",
        "instruction": "spoken",
        "branch_kind": "pilot",
        "judge": "nobody",
        "error_step": "7",
    }
    has_metadata = "gt_event" in value
    for key in [key for key in user_values if value.get(key) == user_values[key]]:
        if has_metadata:
            value[f"user_{key}"] = user_values[key]
        if key == "instruction":
            value[key] = "matching"
        elif key == "variant":
            lines = [*work.stored_ledger("variants"), *work.stored_ledger("tagged")]
            names = [line["variant"] for line in lines if line["attempt_id"] == value.get("attempt_id")]
            value[key] = uses.shortened(names[0]) if names else ANY  # A resumed attempt is in no stored ledger.
        else:
            del value[key]
    # Only the hash of this JSON was stored. It has gained those prefixes or, for the user's own cases, `restricted`.
    text = value.get("metadata")
    if isinstance(text, str) and (text.startswith('{"variant": "mine"') or value.get("suite") == "encounters"):
        value["metadata"] = ANY


def differences(then, now, place=""):
    if isinstance(then, dict) and isinstance(now, dict):
        for key in then:
            yield from differences(then[key], now.get(key, "(no such key)"), f"{place}.{key}")
    elif isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        for at, pair in enumerate(zip(then, now, strict=True)):
            yield from differences(*pair, f"{place}[{at}]")
    elif now != (pytest.approx(then) if isinstance(then, float) else then):
        yield f"{place} was {then!r} and is {now!r}"


@pytest.mark.slow
@pytest.mark.parametrize(("release", "name"), RESULTS)
def test_the_result_is_unchanged(unpacked, release, name):
    work = unpacked(release)
    then = corrected(json.loads((FOLDER / release / "results" / f"{name}.json").read_text()), work, name)
    if found := list(differences(then, uses.result(uses.USES[name], work))):
        pytest.fail("\n".join(found), pytrace=False)


def test_a_changed_or_lost_value_is_a_difference_but_a_new_key_is_not():
    then = [{"passed": True, "cost": 0.3, "steps": [1], "error": None}]
    assert list(differences(then, [then[0] | {"cost": 0.1 + 0.2, "new": 1}])) == []
    assert list(differences(then, [{"passed": False, "cost": 0.3, "steps": [1, 2]}])) == [
        "[0].passed was True and is False",
        "[0].steps was [1] and is [1, 2]",
        "[0].error was None and is '(no such key)'",
    ]
