"""TREC's measures and run files, against trec_eval."""

import csv
import json
import shutil
import subprocess
import sys

import pytest
import pytrec_eval
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

import hab
from hab.shell import shell
from hab_matching.scoring import trec_measures
from support.commands import ledger
from support.matching import answer, build, grades, nct, write_source

pytestmark = pytest.mark.slow

NAMES = {"ndcg_at_10": "ndcg_cut_10", "p_at_10": "P_10", "r_precision": "Rprec", "mrr": "recip_rank"}
TRIALS = st.integers(0, 40).map(nct)


def trec_eval(qrels, run):
    """As `trec_eval -l 2`, which leaves nDCG's gains as they are."""
    results = pytrec_eval.RelevanceEvaluator(qrels, set(NAMES.values()), relevance_level=2).evaluate(run)
    return {topic: {ours: each[theirs] for ours, theirs in NAMES.items()} for topic, each in results.items()}


def invoke(*arguments):
    return CliRunner().invoke(shell, list(map(str, arguments)), catch_exceptions=False).stdout


@given(st.lists(TRIALS, unique=True, min_size=1), st.dictionaries(TRIALS, st.integers(0, 2), min_size=1))
def test_the_measures_match_trec_eval(ranking, judged):
    expected = trec_eval({"1": judged}, {"1": {trial: -float(rank) for rank, trial in enumerate(ranking)}})
    assert trec_measures(ranking, judged) == pytest.approx(expected["1"])


def test_an_excluded_trial_has_half_the_gain_and_is_not_a_hit():
    assert trec_measures(["a"], {"a": 1, "b": 2}) == pytest.approx(
        {"ndcg_at_10": 1 / (2 + 0.63093), "p_at_10": 0, "r_precision": 0, "mrr": 0}, abs=1e-5
    )


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return hab.run(harness="bm25", source="sample", limit=2, out=tmp_path_factory.mktemp("measures") / "run")


def test_trec_eval_reads_the_export_and_agrees_with_the_ledger(run, tmp_path):
    invoke("trec-run", run.path, "--out", tmp_path / "trec")
    qrels, ranked = ((tmp_path / "trec/sample" / name).read_text().splitlines() for name in ("qrels.txt", "bm25.run"))
    expected = trec_eval(pytrec_eval.parse_qrel(qrels), pytrec_eval.parse_run(ranked))
    assert len(expected) == 2
    for attempt in run.attempts():
        assert {name: attempt.metrics[name] for name in NAMES} == pytest.approx(
            expected[str(attempt.metadata["topic_id"])]
        )


def test_a_report_computes_the_measures_that_a_ledger_lacks(run, tmp_path):
    old = tmp_path / "old"
    shutil.copytree(run.path, old)
    rows = ledger(old)
    for row in rows:
        for part in ("metrics", "metadata"):
            row[part] = {key: value for key, value in row[part].items() if key not in NAMES}
    (old / "attempts.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    mean = sum(attempt.metrics["ndcg_at_10"] for attempt in run.attempts()) / 2
    report = invoke("report", old)
    assert mean > 0 and f"{mean:.3f}" in report
    assert "A pool is not the whole corpus" in " ".join(report.split())


def test_a_shortlist_is_the_top_of_each_answer(run, tmp_path):
    rows = json.loads(invoke("shortlist", run.path, "--top", 3, "--json", "--out", tmp_path / "list.csv"))
    attempts = sorted(run.attempts(), key=lambda each: each.task_id)
    expected = [trial for each in attempts for trial in run.submission(each).answer.decode().split()[:3]]
    assert [row["trial"] for row in rows] == expected
    assert [row["rank"] for row in rows] == [1, 2, 3] * 2 and all(row["title"] and row["grade"] for row in rows)
    sheet = csv.DictReader((tmp_path / "list.csv").read_text("utf-8-sig").splitlines())
    assert [row["Trial"] for row in sheet] == expected
    with pytest.raises(hab.HabError, match="never overwritten"):
        invoke("shortlist", run.path, "--out", tmp_path / "list.csv")


def test_the_verifier_in_the_task_uses_the_sources_cutoff(tmp_path):
    folder = write_source(tmp_path / "ward", {"1": grades(3, 5)})
    (folder / "source.toml").write_text("cutoff = 3")
    (task,) = build(tmp_path / "tasks", folder)
    for numbers, reward in (((0, 1, 2, 7), 1), ((7, 0, 1, 2), 0)):
        (tmp_path / "answer").write_bytes(answer(*map(nct, numbers)))
        subprocess.run([sys.executable, task.path / "tests/verify.py", tmp_path / "answer", tmp_path], check=True)
        assert float((tmp_path / "reward.txt").read_text()) == reward
