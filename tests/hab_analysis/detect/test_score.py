import random

import pytest

import hab
from hab.record import splits
from support.records import RunBuilder, conversation


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    """24 patients, each with two passes and two fails. A fail is shorter, and two of three went wrong at step 2."""
    run = RunBuilder(tmp_path_factory.mktemp("mixed") / "run")
    for task in range(24):
        for passed in (True, True, False, False):
            metadata = {} if passed else {"injected": True, "error_step": 2 if task % 3 else 4}
            run.add(f"task_{task}", passed=passed, trajectory=steps(9 if passed else 4), metadata=metadata)
    return run


def steps(n, word="ls"):
    return conversation(*[(word, "files")] * (n - 1))


def said(run, score_of):
    return [(attempt, score_of(attempt)) for attempt in run.attempts]


@pytest.mark.parametrize(("of_fail", "of_pass", "figure"), [(1, 0, 1), (0.5, 0.5, 0.5), (0, 1, 0)])
def test_a_perfect_a_constant_and_an_inverted_detector(mixed, score, of_fail, of_pass, figure):
    found = score(mixed, said(mixed, lambda attempt: of_pass if attempt.passed else of_fail))
    assert [found[name] for name in ("auroc", "auroc_within_task", "balanced_accuracy")] == [figure] * 3
    assert (found["n"], found["n_wrong"], found["n_patients"], found["step_accuracy"]) == (96, 48, 24, None)
    assert found["brier"] == (1 - figure) ** 2
    low, high = found["intervals"]["auroc"]
    assert low <= figure <= high and (low < high or figure == 0.5)


def test_a_detector_that_is_no_better_than_length_gets_a_warning(mixed, score):
    perfect = said(mixed, lambda attempt: not attempt.passed)
    found = score(mixed, perfect)
    assert {
        name: (each.get("auroc"), each["beaten"]) for name, each in found["baselines"].items() if "auroc" in each
    } == {
        "length": (1, False),
        "num_steps": (1, False),
        "num_submitted": (0.5, True),
        "task_base_rate": (0.5, True),
        "model_name": (0.5, True),
        "bag_of_words": (0.5, True),
    }
    done = score(mixed, perfect, flags=())
    assert "does not beat these baselines: length, num_steps." in done.stderr
    assert "auroc 1.000" in " ".join(done.stdout.split())


@pytest.mark.parametrize(
    ("baseline", "of_fail"),
    [
        ("num_submitted", {"answer": b"NCT90000001\nNCT90000002\n"}),
        ("model_name", {"model": "openai/weak"}),
        ("bag_of_words", {"trajectory": steps(2, "rm")}),
        ("length", {"trajectory": steps(2, "ls ls")}),
    ],
)
def test_each_baseline_finds_its_own_cue_and_no_other(run, score, baseline, of_fail):
    for task in range(6):
        run.add(f"task_{task}", trajectory=steps(2))
        run.add(f"task_{task}", passed=False, **{"trajectory": steps(2), **of_fail})
    found = score(run, said(run, lambda _: 0.5))["baselines"]
    assert {name: each["auroc"] for name, each in found.items() if each.get("auroc", 0.5) != 0.5} == {baseline: 1}


def test_no_baseline_learns_from_the_patient_that_it_judges(run, score):
    """Each patient has two tasks, one verdict, and words of their own."""
    draw = random.Random(0)
    for patient in range(15):
        passed = draw.random() < 0.5
        for task in "ab":
            facts = {"subject": f"patient-{patient}"}
            run.add(f"{task}_{patient}", passed=passed, trajectory=steps(2, f"x{patient:02}"), metadata=facts)
    found = score(run, said(run, lambda _: 0.5))
    assert found["n_patients"] == 15 and found["auroc_within_task"] is None
    assert found["baselines"]["task_base_rate"]["auroc"] == 0.5
    assert found["baselines"]["bag_of_words"]["auroc"] <= 0.6


def test_the_base_rate_of_a_data_set_carries_over_to_a_new_patient(run, score):
    for task in range(12):
        run.add(f"task_{task}", passed=task % 2 == 0, metadata={"dataset": f"set {task % 2}"})
    assert score(run, said(run, lambda _: 0.5))["baselines"]["task_base_rate"]["auroc"] == 1


def test_a_step_that_its_place_length_or_words_give_away_is_found_by_a_baseline(run, score):
    for task in range(10):
        before = [(f"ls {task}", "")] * (1 + task % 4)
        steps = conversation(*before, ("grep telltale words in a much longer command", ""), ("ls", ""))
        marks = {"injected": True, "error_step": len(before) + 1}
        run.add(f"task_{task}", passed=False, trajectory=steps, metadata=marks)
    found = score(run, said(run, lambda _: 1))["baselines"]
    assert [found[name]["step_accuracy"] for name in ("best_step_from_end", "longest_step", "step_words")] == [1] * 3
    assert found["best_fixed_step"]["step_accuracy"] <= 0.3


def test_steps_and_causes(mixed, score):
    fails = [attempt for attempt in mixed.attempts if not attempt.passed]
    right = [(a, 1, {"step": a.metadata["error_step"], "cause": "Never opened."}) for a in fails[:24]]
    near = [(a, 1, {"step": a.metadata["error_step"] + 1, "cause": "skimmed"}) for a in fails[24:36]]
    found = score(mixed, right + near + [(a, 1) for a in fails[36:]])
    assert (found["step_accuracy"], found["step_accuracy_within_one"], found["cause_accuracy"]) == (0.5, 0.75, 0.5)
    baselines = found["baselines"]
    assert [baselines[name]["step_accuracy"] for name in ("last_step", "best_fixed_step")] == [1 / 3, 2 / 3]
    assert baselines["commonest_cause"]["cause_accuracy"] == 1 and baselines["best_fixed_step"]["beaten"] is False
    assert found["auroc"] is None and any("Every attempt is a fail" in each for each in found["warnings"])


def test_steps_and_causes_without_ground_truth_get_a_warning(run, score):
    fail = run.add(passed=False, metadata={"explained_step": 1, "causes": []})
    found = score(run, [(run.add(), 0), (fail, 1, {"step": 1, "cause": "skimmed"})])
    assert all(f"so {name} are not scored" in " ".join(found["warnings"]) for name in ("steps", "causes"))


def test_scores_are_split_by_the_labels_origin(tmp_path, score):
    run, rows = RunBuilder(tmp_path / "run", "trial-matching"), []
    for task in ("task_1", "task_2"):
        slip = {"injected": True, "slip": "wrong_id", "error_step": 1}
        rows += [
            (run.add(task), 0.5),
            (run.add(task, passed=False, metadata=slip), 1, {"step": 1, "cause": "wrong_id"}),
            (run.add(task, passed=False, metadata={"explained_step": 2}), 0, {"step": 1}),
            (run.add(task, passed=False, metadata={"gold_source": "unaudited"}), 0.5),
        ]
    found = score(run, rows, flags=("--json", "--by", "task_id"))
    names = ("n", "auroc", "step_accuracy", "cause_accuracy")
    assert {origin: [part[name] for name in names] for origin, part in found["by_origin"].items()} == {
        "injected": [4, 1, 1, 1],
        "verdict_only": [6, 0.25, None, 0],
    }
    assert (found["n_step_labels"], found["step_accuracy"]) == (2, 1)
    assert found["by_origin"]["injected"]["baselines"]["length"]["auroc"] == 0.5
    assert {key: list(parts) for key, parts in found["by"].items()} == {
        "task_id": ["task_1", "task_2"],
        "gold_source": ["model-labelled", "unaudited"],
    }


def test_every_id_that_is_not_scored_is_named(run, score):
    good, bad, twice, disputed, blank, absent = (run.add(passed=n % 2 == 0) for n in range(6))
    error, replay = run.add(error="provider"), run.add(metadata={"branch_kind": "replay", "parent_attempt_id": "a"})
    rows = [(good, 0), (bad, 1), (twice, 0), (twice, 0), (disputed, 0), (disputed, 1), (blank, None)]
    rows += [(error, 1), (replay, 1), ("\x1b[2Jstranger", 1)]
    found = score(run, rows)
    assert (found["n"], found["auroc"], found["baselines"]) == (3, 1, {})
    assert found["missing"] == [each.attempt_id for each in (disputed, blank, absent)]
    assert found["repeated"] == [twice.attempt_id, disputed.attempt_id]
    assert found["unknown"] == ["\x1b[2Jstranger"]
    assert set(found["unlabelled"]) == {error.attempt_id, replay.attempt_id}
    warnings = score(run, rows, flags=()).stderr
    assert all(name in warnings for name in (absent.attempt_id, twice.attempt_id, "\\x1b[2Jstranger"))
    with pytest.raises(hab.HabError, match="no score for any attempt"):
        score(run, [("stranger", 1)])


def test_a_split_is_scored_alone(mixed, score):
    tested = [a for a in mixed.attempts if splits.split_of(a.metadata["subject"], 0.3) == "test"]
    found = score(mixed, said(mixed, lambda a: a in tested), flags=("--json", "--split=test", "--test-fraction=0.3"))
    assert (found["n"], found["n_not_chosen"], found["missing"]) == (len(tested), 96 - len(tested), [])


def test_scores_that_are_not_probabilities_have_no_calibration(mixed, score):
    found = score(mixed, said(mixed, lambda a: 10 if a.passed else 90), flags=("--json", "--threshold=50"))
    assert (found["auroc"], found["balanced_accuracy"], found["brier"], found["calibration"]) == (1, 1, None, None)


def test_two_files_are_compared_in_pairs_on_the_attempts_that_both_have(mixed, score):
    draw = random.Random(0)
    noisy = said(mixed, lambda attempt: draw.random() + 0.1 * (not attempt.passed))
    better = [(attempt, value + 0.05 * (not attempt.passed)) for attempt, value in noisy[4:]]
    found = score(mixed, noisy, better)
    (first, second), comparison = found["detectors"], found["comparison"]
    assert (first["n"], comparison["n"], comparison["second"]["auroc"]) == (96, 92, second["auroc"])
    assert comparison["difference"]["auroc"] == pytest.approx(second["auroc"] - comparison["first"]["auroc"])
    # Their own intervals overlap, so only pairing shows the gain.
    assert second["intervals"]["auroc"][0] < first["auroc"] and comparison["difference"]["intervals"]["auroc"][0] > 0
    assert "on the 92 attempts that both have" in score(mixed, noisy, better, flags=()).stdout


def test_three_patients_prove_no_lead_even_for_a_perfect_detector(run, score):
    rows = [(run.add(f"task_{task}", passed=passed), not passed) for task in range(3) for passed in (True, False)]
    found = score(run, rows)
    assert found["intervals"]["auroc"] == pytest.approx([0.025 ** (1 / 3), 1])
    assert (found["baselines"]["length"]["lead"], found["baselines"]["length"]["beaten"]) == (0.5, False)
    assert "by more than chance: length" in found["warnings"][-1]
