"""Two attempts compared: which steps pair, which attempts pair, and `hab show` with two of them."""

import json
import random
import re

import pytest

import hab
from hab.record.query import read
from hab_analysis.diff.attempts import AttemptDiff
from hab_analysis.diff.partners import partner
from hab_analysis.diff.sides import read_side
from hab_analysis.results.attempt_files import read_attempt
from hab_analysis.viewer import embedded_pairs
from hab_analysis.viewer.attempt_data import detail
from support.findings import Explaining, derived
from support.pairs import WIDE, parted_run
from support.records import RunBuilder, conversation


@pytest.fixture
def parted(tmp_path, install):
    install(Explaining())
    return parted_run(tmp_path / "run")


def compared(path, *trajectories):
    run = RunBuilder(path)
    for trajectory in trajectories:
        run.add(trajectory=trajectory)
    return AttemptDiff(*(read_side(e.attempt, detail(e, read_attempt(e), {})) for e in read([run.run])))


def numbers(diff):
    return [tuple(step and step.number for step in row.steps) for row in diff.rows]


@pytest.mark.parametrize("question", ["Is she eligible?", "Think it over, and then say whether she may join."])
def test_parallel_calls_pair_by_their_trial_in_any_order(tmp_path, question):
    def calls(trials, question, rejected=None):
        system = hab.Message("system", question)
        prompts = {n: f"A 58-year-old woman with gout. Trial NCT{n} studies drug{n} in adults." for n in trials}
        replies = {n: hab.Reply(text="No." if n == rejected else "Yes.") for n in trials}
        return derived([([system, hab.Message("user", prompts[n])], replies[n]) for n in trials])

    order = random.Random(0).sample([*range(1, 60), 99], 60)
    diff = compared(tmp_path / "run", calls(range(1, 61), "Is she eligible?"), calls(order, question, rejected=25))
    expected = {(n, order.index(n) + 1) for n in range(1, 60)} | {(60, None), (None, order.index(99) + 1)}
    assert set(numbers(diff)) == expected and len(diff.rows) == 61
    assert [row.steps[0].number for row in diff.rows if all(row.steps) and row.state == "differs"] == [25]
    assert all(f"drug{a.number} " in b.name for a, b in (row.steps for row in diff.rows) if a and b)


def test_two_ways_to_read_one_trial_pair_and_an_extra_step_stands_alone(tmp_path):
    whole, start = "sed -n '/<eligibility>/,/<.eligibility>/p' {}.xml", "head -30 {}.xml"
    a = conversation(*((way.format(name), name) for way, name in ((whole, "NCT1"), (start, "NCT2"), (whole, "NCT3"))))
    b = conversation(
        ("pwd", "/"), (start.format("NCT1"), "1"), (whole.format("NCT2"), "2"), (start.format("NCT3"), "3")
    )
    assert numbers(compared(tmp_path / "run", a, b)) == [(None, 1), (1, 2), (2, 3), (3, 4), (4, 5)]


def test_prompts_are_compared_with_each_other_if_the_first_steps_are_in_different_rows(tmp_path):
    diff = compared(tmp_path / "run", conversation(("ls", "a")), conversation(("pwd", "/"), ("ls", "a")))
    assert numbers(diff)[:2] == [(None, 1), (1, 2)] and [row.state for row in diff.rows[:2]] == ["differs", "same"]
    given = [each.text for row in diff.rows for side in row.blocks for each in side if each.block.role]
    assert given and not any(text.changed for text in given)


def test_an_error_with_no_steps_lists_no_metric_as_different(parted, command):
    broken = parted.builder.add(error="provider", trajectory=None)
    text = command("show", parted.path, parted.right.attempt_id, broken.attempt_id).out
    assert "No steps of B were recorded." in text and "none in B" not in text


def test_a_partner_has_another_result_and_the_most_similar_agent(tmp_path):
    run = RunBuilder(tmp_path / "run")
    run.add(passed=False)
    for fields in ({}, {"harness": "pi"}, {"model": "anthropic/b"}, {"harness": "pi", "model": "anthropic/b"}):
        run.add(**fields)
    run.add(passed=False)
    run.add(error="provider")
    fail, *others = read([run.run])
    for best in range(len(others)):
        assert partner(fail, [fail, *reversed(others[best:])]) is others[best]
    assert partner(fail, [fail]) is None


def test_show_gives_the_difference_between_two_attempts(parted, command):
    names = [each.attempt_id[:8] for each in (parted.right, parted.fail)]
    text = command("show", parted.path, *names).out
    for part in (
        "They diverge at step 3 of A and step 3 of B · 2 of 5 rows differ",
        "== step 1, the same, but for times or ids: ls -l",
        f"     5 |  ... {WIDE[-120:]}\n       ^ NCT90000003: missed by B",
        "</b> [-100-] mg daily",
        "</b> {+300+} mg daily",
        "   150 | NCT90000002.xml: A study of gout",
        "B missed NCT90000002: read_and_rejected at step 2.",
        "They first differ on it at step 4 of A and step 4 of B.",
        "B wrongly included NCT90000001.",
    ):
        assert part in text
    assert "condition 60000100" not in text
    step = command("show", parted.path, *names, "--step", 4).out
    assert "condition {+60000100+}" in step and "Allopurinol" not in step
    turned = command("show", parted.path, names[1], parted.turned.attempt_id).out
    assert "They took the same steps, but their answers differ." in turned
    assert "The answers have the same lines, in another order.\nBoth missed NCT90000002, NCT90000003." in turned
    assert "matches 3 attempts" in command("show", parted.path, "task_1", names[0], expect=2).err
    assert "There is no step 6" in command("show", parted.path, *names, "--step", 6, expect=2).err


def test_a_file_holds_the_most_useful_pairs_and_none_of_their_text(parted, command, tmp_path, monkeypatch):
    def pairs(*flags):
        said = command("report", parted.path, "--html", tmp_path / "page.html", *flags).err
        found = re.findall(r'id="pair-(\w+)\+(\w+)">(.*?)</script>', (tmp_path / "page.html").read_text())
        return {(a, b): text for a, b, text in found}, said

    every, said = pairs()
    assert len(every) == 3 and "side by side" not in said
    assert all(json.loads(text)["rows"] and not re.search("NCT|gout|Allopurinol", text) for text in every.values())
    assert pairs("--no-text")[0] == {}
    monkeypatch.setattr(embedded_pairs, "MAX_PAIRS", 1)
    only, said = pairs()
    assert list(only) == [(parted.fail.attempt_id, parted.right.attempt_id)] and "1 pair" in said
    monkeypatch.setattr(embedded_pairs, "MAX_COMPARED_BYTES", 1000)
    assert pairs()[0] == {}


def test_a_file_compares_no_attempt_whose_text_is_withheld(parted, command, tmp_path):
    parted.builder.add(passed=False, metadata={"restricted": True})
    command("report", parted.path, "--html", tmp_path / "page.html")
    held = re.findall(r'id="pair-(\w+)\+(\w+)"', (tmp_path / "page.html").read_text())
    assert len(held) == 3 and all(parted.builder.attempts[-1].attempt_id not in pair for pair in held)
