import json
import os
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hab_matching.task import verify
from support.matching import answer, build, grades, nct, write_source

POOL = [nct(n) for n in range(80)]
GOLD = POOL[:3]
OTHERS = POOL[3:]
rankings = st.lists(st.sampled_from([*POOL, nct(900), nct(901)]), max_size=120)


def measure(data):
    return verify.measure(data, GOLD, POOL)


def test_every_metric_of_a_mixed_answer():
    assert measure(answer(GOLD[1], nct(900), *OTHERS[:24], GOLD[1], GOLD[0])) == {
        "passed": 0,
        "recall": 2 / 3,
        "recall_top_20": 1 / 3,
        "recall_top_50": 2 / 3,
        "precision": 2 / 26,
        "f1": pytest.approx(2 * (2 / 26) * (2 / 3) / (2 / 26 + 2 / 3)),
        "n_gold_eligible": 3,
        "n_predicted_raw": 27,
        "n_predicted": 26,
        "n_discarded_outside_pool": 1,
        "n_true_positives": 2,
        "n_false_positives": 24,
        "n_false_negatives": 1,
        "n_top_20_considered": 20,
        "n_top_50_considered": 26,
        "missed_eligible": [GOLD[2]],
        "false_positive_picks": OTHERS[:24],
        "discarded_outside_pool": [nct(900)],
    }


def test_rank_50_passes_and_rank_51_does_not():
    assert measure(answer(*OTHERS[:47], *GOLD))["passed"] == 1
    assert measure(answer(*OTHERS[:48], *GOLD))["passed"] == 0


def test_repeats_and_ids_outside_the_pool_take_no_rank():
    assert measure(answer(*[OTHERS[0]] * 60, *map(nct, range(900, 960)), *GOLD))["passed"] == 1


@pytest.mark.parametrize(
    ("text", "named"),
    [
        (b"1. nct90000001 is better than NCT90000002", [nct(1)]),
        (b"  # NCT90000001\n\nNCT90000002\r\nNCT90000003\rNCT90000004", [nct(2), nct(3), nct(4)]),
        (b"\xef\xbb\xbf# NCT90000001", []),
        (b"\xff\xfeNCT90000001\x92\0\nNCT9000\xff0002", [nct(1)]),
        (b"NCT9000001", []),
        ("NCT" + "\N{ARABIC-INDIC DIGIT ONE}" * 8, []),
    ],
)
def test_which_ids_an_answer_names(text, named):
    assert verify.named_trials(text if isinstance(text, bytes) else text.encode()) == named


@given(rankings)
def test_passing_is_all_gold_among_the_first_50_of_the_pool(ranking):
    counted = [trial for at, trial in enumerate(ranking) if trial in POOL and trial not in ranking[:at]]
    metrics = measure(answer(*ranking))
    assert metrics["passed"] == all(trial in counted[:50] for trial in GOLD)
    assert metrics["recall_top_20"] <= metrics["recall_top_50"] <= metrics["recall"]
    assert metrics["n_true_positives"] + metrics["n_false_positives"] == metrics["n_predicted"] == len(counted)


@given(rankings, st.sampled_from(["{}", "- {} (likely)", "\t{}\r", "trials/{}.xml\n\n# a remark"]), st.booleans())
def test_decoration_changes_nothing(ranking, form, lower):
    decorated = [form.format(trial.lower() if lower else trial) for trial in ranking]
    assert measure(answer(*decorated)) == measure(answer(*ranking))


@given(rankings, st.sampled_from(["utf-8-sig", "cp1252"]))
def test_a_bom_or_bad_bytes_change_nothing(ranking, encoding):
    text = "".join(f"{line}\r\n" for line in [f"# “Not” {GOLD[0]}, café", *ranking])
    assert measure(text.encode(encoding)) == measure(answer(*ranking))


@given(st.binary())
def test_any_bytes_get_a_score(data):
    assert json.loads(json.dumps(measure(data)))["passed"] == 0


@pytest.fixture(scope="module")
def task(tmp_path_factory):
    folder = tmp_path_factory.mktemp("verifier")
    return build(folder / "tasks", write_source(folder / "pool", {"1": grades(3, 77)}))[0]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["right", "from Windows", "missing", "link", "pipe", "folder", "huge"])
def test_the_standalone_verifier_scores_only_a_regular_file(task, tmp_path, kind):
    path = tmp_path / "answer"
    {
        "right": lambda: path.write_bytes(answer(*GOLD)),
        "from Windows": lambda: path.write_text("\r\n".join(GOLD), "utf-8-sig"),
        "missing": lambda: None,
        "link": lambda: path.symlink_to(task.path / "tests" / "gold.txt"),
        "pipe": lambda: os.mkfifo(path),
        "folder": path.mkdir,
        "huge": lambda: path.write_bytes(answer(*GOLD) + bytes(verify.MAX_ANSWER_BYTES)),
    }[kind]()
    is_right = kind in ("right", "from Windows")
    script = task.path / "tests" / "verify.py"
    subprocess.run([sys.executable, "-I", "-S", script, path, tmp_path / "out"], check=True, timeout=60)
    assert (tmp_path / "out" / "reward.txt").read_text().strip() == ("1.000000" if is_right else "0.000000")
    expected = measure(answer(*GOLD) if is_right else None)
    assert json.loads((tmp_path / "out" / "metrics.json").read_text()) == expected
