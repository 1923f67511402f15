"""What release ea68d7a stored opens whole, and gives the results that it gave then. Results may gain keys."""

import json
from unittest.mock import ANY

import pytest

from promises import uses
from promises.workspace import STORED, workspace


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    with workspace(tmp_path_factory.mktemp("stored")) as work:
        work.unpack()
        yield work


def corrected(value):
    """The release's result, with the changes that were made on purpose."""
    if isinstance(value, list):
        return list(map(corrected, value))
    if not isinstance(value, dict):
        return value
    value = {key: corrected(each) for key, each in value.items()}
    if isinstance(value.get("sha256"), dict):
        value["sha256"] = dict.fromkeys(value["sha256"], ANY)  # An export's files gain keys, and its card is prose.
    if value.get("dataset_format") == "sft":  # It now takes a flag to get the fails too.
        value["filters"]["verdict"] = "any"
    if "chosen" in value:  # A pair is now the two replies at which the attempts parted, here their first.
        value |= {side: value[side][:1] for side in ("chosen", "rejected")}
    if "format" in value and "trace_id" in value:
        value["format"] = 2  # Of a line that is written today.
    # The release named the step whose tool printed a text. It is now the next one, the first that was shown it.
    if "cause" in value and value.get("step"):
        value["step"] += 1
    if "gt_event_identified" in value and (steps := value.get("steps")):
        marks = [{key: step[key] for key in ("causes", "missed", "wrongly_included")} for step in steps]
        value["steps"] = [step | mark for step, mark in zip(steps, marks[-1:] + marks[:-1], strict=True)]
    return value


def differences(then, now, place=""):
    if isinstance(then, dict) and isinstance(now, dict):
        for key in then:
            yield from differences(then[key], now.get(key, "(no such key)"), f"{place}.{key}")
    elif isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        for at, pair in enumerate(zip(then, now, strict=True)):
            yield from differences(*pair, f"{place}[{at}]")
    elif now != (pytest.approx(then) if isinstance(then, float) else then):
        yield f"{place} was {then!r} and is {now!r}"


@pytest.mark.parametrize("name", uses.USES)
def test_the_result_is_as_it_was(work, name):
    stored = json.loads((STORED / "results" / f"{name}.json").read_text())
    then, now = corrected(stored), uses.result(uses.USES[name], work)
    if found := list(differences(then, now)):
        pytest.fail("\n".join(found), pytrace=False)


def test_a_changed_or_lost_value_is_a_difference_and_a_new_key_is_none():
    then = [{"passed": True, "cost": 0.3, "steps": [1], "error": None}]
    assert list(differences(then, [then[0] | {"cost": 0.1 + 0.2, "new": 1}])) == []
    assert list(differences(then, [{"passed": False, "cost": 0.3, "steps": [1, 2]}])) == [
        "[0].passed was True and is False",
        "[0].steps was [1] and is [1, 2]",
        "[0].error was None and is '(no such key)'",
    ]
