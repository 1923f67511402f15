"""The pools of one's own patients, and their scores once some trials are judged."""

import asyncio
import itertools
import json
import subprocess
import sys

import pytest
from click.testing import CliRunner

import hab
from hab.shell import shell
from hab_matching import recipe
from hab_matching.sources import folder as folder_source
from hab_matching.task import verify_judged
from support.matching import answer, build, nct, selection
from support.registry import NOTES, study, write_clinic

SUITE = hab.registry().suite("trial-matching")
STUDIES = [study(n) for n in range(12)]
#: For ana, one trial is eligible and two are not. All of ben's reviewed trials are excluded.
QRELS = f"ana 0 {nct(0)} 2\nana 0 {nct(3)} 1\nana 0 {nct(6)} 0\nben 0 {nct(1)} 1\nben 0 {nct(4)} 1\n"


def cases(chosen):
    return list(SUITE.cases(chosen, sorted(each.id for each in SUITE.tasks(chosen))))


def pool(case):
    return case.private["pool_ncts.txt"].decode().split()


def invoke(*arguments):
    done = CliRunner().invoke(shell, list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.output


def with_index(folder, index):
    return hab.Selection(sources=(str(folder),), index=index)


def test_the_pool_is_the_whole_download_and_an_index_of_retrieved_pools_still_builds(tmp_path):
    folder = write_clinic(tmp_path / "clinic", map(study, range(520)), qrels=f"ana 0 {nct(0)} 2")
    whole = cases(selection(folder))[0]
    assert (len(pool(whole)), whole.metadata["pool_source"]) == (520, "all")
    assert "retrieval" not in " ".join(SUITE.remarks(selection(folder)))

    # A row as it was written when retrieval to 500 was the default.
    retrieved = sorted(hab.registry().source(str(folder)).retrieve(NOTES["ana"], 500))
    row = {"task_id": whole.id, "source": "clinic", "topic_id": "ana", "gold": [nct(0)], "gold_source": "corrected"}
    row |= {"n_pool": 500, "gold_sha256": recipe.digest([nct(0)]), "pool_sha256": recipe.digest(retrieved)}
    (index := tmp_path / "index.jsonl").write_text(json.dumps(row))
    (old,) = cases(with_index(folder, index))
    assert (pool(old), old.metadata["pool_source"]) == (retrieved, "retrieval")
    assert "picked 500 of its 520 trials" in " ".join(SUITE.remarks(with_index(folder, index)))


def test_a_download_past_the_limit_needs_a_pool_size(tmp_path, monkeypatch):
    monkeypatch.setattr(folder_source, "MAX_WHOLE_POOL", 11)
    with pytest.raises(hab.HabError, match="has 12 trials, and the limit for a pool is 11"):
        cases(selection(write_clinic(tmp_path, STUDIES)))
    assert len(pool(cases(selection(write_clinic(tmp_path, settings="pool_size = 12")))[0])) == 12


def test_retrieval_keeps_what_is_judged_eligible_and_says_what_it_left_out(tmp_path):
    qrels = f"ana 0 {nct(0)} 2\nana 0 {nct(11)} 2\nana 0 {nct(8)} 1\nana 0 {nct(99)} 2"
    folder = write_clinic(tmp_path / "clinic", STUDIES, settings="pool_size = 5", qrels=qrels)
    (folder / "notes" / "cy.txt").write_text('"gout" NEAR( * AND - x:')
    ana, ben, cy = cases(selection(folder))
    assert pool(ana) == [nct(n) for n in (0, 1, 3, 6, 9, 11)]
    assert pool(ben) == pool(cy) == [nct(n) for n in (0, 1, 4, 7, 10)]
    facts = {"pool_source": "retrieval", "n_gold": 2, "retrieval_recall": 0.5, "retrieval_missed": [nct(11)]}
    assert ana.metadata.items() >= facts.items() and "retrieval_recall" not in ben.metadata
    said = " ".join(SUITE.remarks(selection(folder)))
    assert "picked 5 of its 12 trials for each pool, and left out 7" in said
    assert f"found 50% of the trials that are judged eligible, and missed 1 trial ({nct(11)}). They are put" in said

    (review := tmp_path / "review.csv").write_text(f"Topic,Trial,Grade\nben,{nct(2)},Eligible\nben,{nct(5)},Excluded")
    invoke("index", "--source", folder, "--corrections", review, "--out", index := tmp_path / "index.jsonl")
    same, ben, _ = cases(with_index(folder, index))
    assert pool(same) == pool(ana)
    assert (pool(ben), ben.solution) == ([nct(n) for n in (0, 1, 2, 4, 7, 10)], answer(nct(2)))


def test_an_index_keeps_patients_with_little_gold_or_none(tmp_path):
    folder = write_clinic(tmp_path / "clinic", STUDIES, qrels=QRELS)
    invoke("index", "--source", folder, "--out", index := tmp_path / "index.jsonl")
    assert [case.metadata["n_gold"] for case in cases(with_index(folder, index))] == [1, 0]


@pytest.fixture(scope="module")
def reviewed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reviewed")
    return build(folder / "tasks", write_clinic(folder / "clinic", STUDIES, qrels=QRELS, settings="cutoff = 4"))


def score(task, numbers, **ending):
    text = None if numbers is None else answer(*map(nct, numbers))
    return asyncio.run(SUITE.score(task, hab.Submission(answer=text, **ending), None))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("numbers", "passed", "precision"),
    [
        ([0], True, 1),
        ([7, 0, 8, 9, 10, 11], True, 1),
        ([0, 3, 6, 7, 8, 9], False, 1 / 3),
        ([0, 7, 8, 9, 3], True, 1 / 2),
        ([7, 8, 9, 10, 0], False, 1),
        ([7], False, 0),
    ],
)
def test_a_list_is_scored_on_its_judged_trials_here_and_in_the_task(reviewed, tmp_path, numbers, passed, precision):
    verdict = score(task := reviewed[0], numbers)
    assert (verdict.passed, verdict.metrics["precision"]) == (passed, precision)
    assert verdict.metrics["judged_at_10"] == len({0, 3, 6}.intersection(numbers)) / len(numbers)
    (tmp_path / "answer").write_bytes(answer(*map(nct, numbers)))
    assert "verify_judged.py" in task.private("test.sh").decode()
    script = task.path / "tests" / "verify_judged.py"
    subprocess.run([sys.executable, "-SB", script, tmp_path / "answer", tmp_path], check=True)
    assert json.loads((tmp_path / "metrics.json").read_text()).items() <= verdict.metrics.items()


def test_a_patient_whose_trials_were_all_excluded_counts(reviewed):
    ben = reviewed[1]
    wrong = score(ben, [1, 4, 7])
    assert wrong.passed is False and "recall" not in wrong.metrics
    assert [wrong.metrics[name] for name in ("precision", "p_at_10", "ndcg_at_10", "mrr")] == [0] * 4
    assert (score(ben, []).passed, "precision" in score(ben, []).metrics) == (True, False)
    assert score(ben, [7]).passed is None
    no_answers = (score(ben, None), score(ben, [99]), score(ben, [], stop_reason=hab.Ending.TIME_LIMIT))
    assert [each.passed for each in no_answers] == [False] * 3


def test_with_no_gold_an_excluded_trial_fails_at_any_rank(tmp_path):
    folder = write_clinic(tmp_path / "clinic", STUDIES, qrels=QRELS, settings="cutoff = 1")
    _, ben = build(tmp_path / "tasks", folder)
    assert (score(ben, [7, 1]).passed, ben.metadata["chance"]) == (False, 0)


def test_a_task_with_more_gold_than_the_cutoff_can_be_passed(tmp_path):
    folder = write_clinic(tmp_path / "clinic", STUDIES, qrels=f"{QRELS}ana 0 {nct(9)} 2", settings="cutoff = 1")
    ana, _ = build(tmp_path / "tasks", folder)
    assert [score(ana, numbers).passed for numbers in ([9, 7, 0], [9], [9, 0, 3])] == [True, False, False]
    assert "Warning" not in " ".join(SUITE.remarks(selection(folder)))


def test_a_warning_is_given_if_listing_the_whole_pool_passes(tmp_path):
    said = " ".join(SUITE.remarks(selection(write_clinic(tmp_path, STUDIES, qrels=f"ana 0 {nct(0)} 2"))))
    assert "listing the whole pool passes for topic ana" in said


@pytest.mark.parametrize("cutoff", [2, 3, 6])
def test_the_chance_is_that_of_a_shuffle(cutoff):
    orders = list(itertools.permutations("abcdef"))
    n_passing = sum(verify_judged.passes(list(order), "ab", "abcd", cutoff) for order in orders)
    assert recipe.chance(2, 6, cutoff, n_rejected=2) == pytest.approx(n_passing / len(orders))


@pytest.mark.slow
def test_a_bad_list_scores_badly_even_if_only_its_top_was_reviewed(tmp_path):
    hab.run(harness="bm25", source=write_clinic(tmp_path / "clinic", STUDIES), out=tmp_path / "run")
    (tmp_path / "qrels.txt").write_text(QRELS)
    invoke("rescore", tmp_path / "run", "--corrections", tmp_path / "qrels.txt", "--out", new := tmp_path / "new")
    report = invoke("report", new)
    assert "rest on the judged trials alone" in " ".join(report.split())
    attempts = list(hab.Run(new).attempts())
    assert sorted((each.passed, each.metrics["precision"]) for each in attempts) == [(False, 0), (False, 1 / 3)]
    assert f"{nct(1)}: excluded" in invoke("explain", new)
