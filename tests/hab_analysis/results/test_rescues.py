"""What a run of a fix is said to show."""

import json

import numpy as np
import pytest

import hab
from hab_analysis.results import rescues
from hab_analysis.results.rescues import Fail, rescue_of
from support import commands
from support.records import RunBuilder


def simulate(n_tasks, gain, n_runs):
    """Tasks differ, a task's fails differ less, and a fix helps only some tasks. Returns each run's finding."""
    draw = np.random.default_rng(0)
    for _ in range(n_runs):
        fails = []
        for task in range(n_tasks):
            level, is_helped = draw.beta(0.5, 1.5), draw.random() < 0.5
            for _ in range(draw.choice([1, 1, 2, 6])):
                rate = draw.beta(20 * level + 1e-9, 20 * (1 - level) + 1e-9)
                passes = draw.binomial(4, [rate, rate + gain * is_helped * (1 - rate)]).tolist()
                fails.append(
                    Fail(attempt_id="", task_id=str(task), step=1, pairs=4, unchanged=passes[0], fixed=passes[1])
                )
        yield rescues.compare(*rescues.task_rates(fails))


@pytest.mark.parametrize("n_tasks", [6, 25])
@pytest.mark.parametrize("gain", [0, 0.9])
def test_the_interval_covers_the_true_gain_and_a_useless_fix_is_seldom_said_to_help(n_tasks, gain):
    found, truth = list(simulate(n_tasks, gain, 300)), gain * 0.5 * 0.75
    assert np.mean([low <= truth <= high for (low, high), _, _ in found]) >= 0.93
    helps = np.mean([sign > 0 for _, _, sign in found])
    assert helps <= 0.025 if not gain else helps > 0.9 or n_tasks == 6


def run_of(path, outcomes):
    """For each task, pairs of outcomes: with the fix, and without. A text is a fault."""
    builder = RunBuilder(path)
    for task, pairs in enumerate(outcomes):
        for repeat, pair in enumerate(pairs):
            for kind, outcome in zip(("branch", "rollout"), pair, strict=False):
                edits = ("model",) if kind == "branch" else ()
                lineage = hab.Lineage(kind=kind, branch_id=f"{kind}{task}", parent_id=f"p{task}", step=2, edits=edits)
                fields = {"error": outcome} if isinstance(outcome, str) else {"passed": outcome}
                fields |= {"status": "cancelled"} if outcome == "budget" else {}
                builder.add(f"task_{task}", repeat=repeat, lineage=lineage, metadata=lineage.metadata(), **fields)
    return builder.run


@pytest.mark.parametrize(
    ("outcomes", "result", "n_pairs", "words"),
    [
        ([[(True, False)]] * 7, "helps", 7, "+100.0 points"),
        ([[(False, True)]] * 7, "harms", 7, "The fix harms."),
        ([[(True, True), (False, False)]] * 7, "not_shown", 14, "+0.0 points"),
        ([[(True, False)] * 9] * 2, "not_shown", 18, "6 tasks or more"),
        # A stop left the control unmade or cut off, so those passes have no partner.
        ([[(False, False), (True,)]] * 4 + [[(False, False), (True, "budget")]] * 3, "not_shown", 7, "+0.0 points"),
        ([[(True, False), (True, False), ("filtered", False)]] * 7, "helps", 14, "7 errors with the fix, and 0"),
        ([[(True, False), ("filtered", True)]] * 7, "not_shown", 7, "no verdict could account"),
        # The fix only turns fails into errors, or makes them last until the run stops. One lucky pass is no proof.
        ([[(True, False), ("filtered", True)]] * 6 + [[(True, False)]], "not_shown", 7, "no verdict could account"),
        ([[(True, False), ("budget", True)]] * 7, "not_shown", 7, "no verdict could account"),
        ([[(False, True), (True, "filtered")]] * 6 + [[(False, True)]], "not_shown", 7, "no verdict could account"),
        ([[(True, False), (True, True)]] * 7, "not_shown", 14, "do not both rule out zero"),
        ([[("auth", False)]], "not_shown", 0, "1 error with the fix"),
    ],
)
def test_only_pairs_with_two_verdicts_count(tmp_path, outcomes, result, n_pairs, words):
    found = rescue_of(run_of(tmp_path / "run", outcomes))
    assert (found.result, found.n_pairs, words in " ".join(found.lines())) == (result, n_pairs, True)


def test_a_report_gives_the_whole_runs_result_and_borrows_no_rollouts_from_another(tmp_path):
    run, alone = run_of(tmp_path / "run", [[(True, False)]] * 7), run_of(tmp_path / "alone", [[(True,)]] * 7)
    (found,) = json.loads(commands.in_process("report", run.path, alone.path, "--json"))["rescues"]
    assert (found["result"], found["fixed"]["n_rescued"], found["unchanged"]["n_rescued"]) == ("helps", 7, 0)
    said = commands.in_process("report", run.path)
    assert ("The fix helps." in said, "7 of 14" in said) == (True, False)
    assert "7 of 7" in commands.in_process("report", run.path, "--by", "branch_kind").partition("Does the fix")[0]
    assert "The fix" not in commands.in_process("report", run.path, "--where", "verdict=pass")
