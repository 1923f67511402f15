import math

import pytest

import hab
from hab.testing import ScriptedModel
from hab_matching.baselines import rank
from support.commands import hab as run_hab
from support.commands import ledger
from support.matching import grades, nct, record, write_source

pytestmark = pytest.mark.slow


def test_bm25_follows_the_formula():
    records = {
        "a": b"<t>gout gout gout gout pain</t>",
        "b": b"<t>Gout &amp; ASTHMA</t>",
        "c": b"<asthma>pain</asthma>",
        "d": b"<t>asthma pain pain pain pain pain pain pain</t>",
        "e": b"<t>gout</t>",
    }
    counts = {"a": (4, 0, 5), "b": (1, 1, 2), "c": (0, 0, 1), "d": (0, 1, 8), "e": (1, 0, 1)}

    def score(trial):
        *frequencies, length = counts[trial]
        idfs = [math.log(1 + (5 - holders + 0.5) / (holders + 0.5)) for holders in (3, 2)]
        damping = 1.2 * (0.25 + 0.75 * length / (17 / 5))
        return sum(idf * n * 2.2 / (n + damping) for idf, n in zip(idfs, frequencies, strict=True))

    assert rank.bm25(b"Gout, asthma.", records) == sorted(records, key=score, reverse=True) == list("baedc")


def test_a_shuffle_depends_on_the_seed_and_the_patient_alone():
    trials = [nct(n) for n in range(40)]
    order = rank.shuffle(b"note", trials, "1")
    assert sorted(order) == trials != order == rank.shuffle(b"note", trials[::-1], "1")
    assert order not in (rank.shuffle(b"note", trials, "2"), rank.shuffle(b"other", trials, "1"))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("baselines")
    records = {nct(n): record(nct(n), title="Night wheezes in asthma") for n in range(200, 203)}
    source = write_source(folder / "ward", {"1": grades(0, 200) | grades(3, 0, first=200)}, records=records)
    harnesses = ("--harness", "bm25", "--harness", "random", "--harness", "nop")
    run_hab("run", *harnesses, "--option", "seed=5", "--source", source, "--out", folder / "run")
    return hab.Run.open(folder / "run")


def attempt_of(run, harness):
    return next(attempt for attempt in run.attempts() if attempt.harness == harness)


def test_verdicts_and_causes(run):
    assert {each.harness: (each.status, each.passed, each.metadata["causes"]) for each in run.attempts()} == {
        "bm25": ("scored", True, []),
        "random": ("scored", False, ["ranked_too_low"]),
        "nop": ("scored", False, ["no_submission"]),
    }


def test_random_gives_the_order_of_its_seed(run):
    attempt = attempt_of(run, "random")
    expected = rank.shuffle(run.task(attempt.task_id).inputs()["topic.txt"], [nct(n) for n in range(203)], "5")
    assert run.submission(attempt).answer.decode().split() == expected


def test_the_trajectory_records_the_command_that_ran(run):
    [turn] = run.trajectory(attempt_of(run, "bm25")).turns
    assert turn.reply.tool_calls[0].arguments["command"].endswith("rank.py bm25")
    assert turn.results[0].text.startswith("Ranked 203 trials")
    assert run.trajectory(attempt_of(run, "nop")).turns == []


def test_another_suites_task_is_an_error_that_says_why(tmp_path):
    flags = ("--suite", "medrbench", "--source", "sample", "--limit", 1, "--out", tmp_path / "run")
    with ScriptedModel() as judge:
        done = run_hab("run", "--harness", "bm25", *flags, env=judge.env, expect=1)
    assert "only rank trials" in done.stderr
    assert [(each["status"], each["passed"]) for each in ledger(tmp_path / "run")] == [("error", None)]


def test_the_scores_in_the_docs(real_data, tmp_path):
    pools = real_data / "pools"
    run_hab("run", "--harness", "bm25", "--source", pools / "ct2022", "--source", pools / "ct2023", "--out", tmp_path)
    scores = {each["metadata"]["topic_id"]: each["metrics"]["recall_top_50"] for each in ledger(tmp_path)}
    assert scores == {46: 0.3, 23: 0.1, 24: 0.1, 25: 0.2}
