"""Each suite's answers: reduced to a form that scores the same, or withheld."""

import asyncio
import functools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hab
from hab_automd.packages import as_csv
from hab_automd.prediction import with_ids, without_ids
from hab_automd.task import verify as predictions
from hab_engine.grading import grade
from support.answered import answered_run, solution
from support.commands import ledger
from support.matching import nct
from support.suites import cases_of, choose, harbor_task, render

WORD = "zyxomma"
NOISE = st.sampled_from([WORD, "#", " # ", "\n", "\n", "\r\n", "\r", "\x0c", "\u2028", "\ufeff", ", ", "7", "nct", "é"])
quickly = settings(max_examples=60, deadline=None, derandomize=True)


def untidy(ids):
    names = st.sampled_from(ids).flatmap(lambda name: st.sampled_from([name, f"{name.swapcase()}\n", f"\n{name}"]))
    texts = st.lists(names | NOISE, max_size=25).map("".join)
    return st.builds(str.encode, texts, st.sampled_from(["utf-8", "utf-8", "utf-8-sig", "utf-16"]))


@pytest.mark.parametrize("name", ["trial-matching", "ehr-quality"])
def test_a_list_of_ids_scores_as_the_untidy_answer_did(name, tmp_path):
    suite = hab.registry().suite(name)
    selection = choose("sample")
    (case,) = cases_of(name, selection, suite.tasks(selection)[0].id).values()
    task, outcomes = render(case, tmp_path), set()

    def score(answer):
        return asyncio.run(grade(task, hab.Submission(answer=answer), None))

    @quickly
    @given(untidy([*case.solution.decode().split(), nct(999), "lab_0000001"]), st.booleans())
    def check(answer, is_whole):
        answer += (b"\n" + case.solution) * is_whole
        public = suite.public_answer(task, answer)
        assert all(map(suite.is_public_item, public.splitlines()))
        found = score(suite.restore_answer(task, public))
        assert found == score(answer)
        outcomes.add(found.passed)

    check()
    assert outcomes == {True, False}


@pytest.mark.parametrize(
    "key",
    [
        predictions.AnswerKey(["id", "PredictedProbability", "PredictedLabel"], [(WORD,), ("7",), ("a,b",)], [1, 0, 1]),
        predictions.AnswerKey(["id", "t_000", "t_001"], [(WORD,), ("7",), ("a,b",)], [1, 0, 1], [1, 3, 2], [1, 2]),
    ],
)
def test_predictions_score_the_same_without_their_ids(key):
    odd = st.sampled_from(["1", "0", "true", "0,25", "1e-30", "1.0000001", WORD])
    number, outcomes = st.floats(0, 1).map(repr), set()

    @quickly
    @given(st.permutations(key.keys), st.lists(number | number | odd, min_size=3, max_size=3), st.integers(0, 9))
    def check(order, cells, n_rows):
        answer = as_csv(key.columns, [[*name, cell, "0"] for name, cell in zip(order, cells, strict=True)][:n_rows])
        public = without_ids(answer, key)
        assert WORD not in public
        original, restored = (predictions.grade(each, key) | {"reason": ""} for each in (answer, with_ids(public, key)))
        assert restored == original
        outcomes.add(original["valid"])

    check()
    assert outcomes == {True, False}


@pytest.fixture
def publish(tmp_path, command):
    """Export a run of one task with these answers, and verify it."""

    def run(suite, source, *answers, options=None, verdict=None):
        making = answered_run(tmp_path / "run", source, suite=suite, options=options, limit=1, attempts=len(answers))
        with making as made:
            for slot, answer in zip(made.plan.slots(), answers, strict=True):
                made.add(slot, answer(made.task(slot)), verdict=verdict)
        command("export", tmp_path / "run", "--format", "results", "--out", folder := tmp_path / "results")
        assert not any(WORD in path.read_text() for path in folder.iterdir())
        assert all(line["answer_sha256"] for line in ledger(folder))
        original, published = (
            command("report", path, "--json").json()["groups"] for path in (tmp_path / "run", folder)
        )
        assert [row | {"metrics": [*row["metrics"].values()]} for row in published] == [
            row | {"metrics": [*row["metrics"].values()]} for row in original
        ]
        return functools.partial(command, "verify", folder, "--source", source)

    return run


def quoting(task):
    return f"Mrs {WORD} has gout.".encode()


@pytest.mark.parametrize(
    ("suite", "options"),
    [("trial-matching", {}), ("ehr-quality", {"seed": 3, "family": "conflicts"}), ("ehr-events", {}), ("automd", {})],
)
def test_these_suites_are_checked_with_the_options_that_the_run_had(publish, suite, options):
    found = publish(suite, "sample", solution, quoting, options=options)("--json").json()
    assert found["outcome"] == "verified"
    assert all(f"{key}={value}" in found["notes"][0] for key, value in options.items())
    assert found["variants"][0]["checked_mean"] == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize(
    ("suite", "reason"),
    [("medrbench", "a judge"), ("encounters", "a judge"), ("ehr-meds", "withholds"), ("harbor", "its sandbox")],
)
def test_other_answers_are_withheld_and_nothing_is_called_verified(publish, suite, reason, tmp_path):
    source = harbor_task(tmp_path / WORD / f"mrs-{WORD}") if suite == "harbor" else "sample"
    metrics = {"reason": WORD, "diagnosis": WORD, **({WORD: 0.5} if suite == "harbor" else {"form": 1.0})}
    verify = publish(suite, source, quoting, verdict=hab.Score(1.0, True, metrics, {"diagnosis": WORD}))
    said = verify(columns=300).out
    assert "verified" not in said.lower()
    assert "No verdict could be checked." in said
    assert reason in said


class Sums(hab.Suite):
    """A stranger's suite, which takes a path."""

    name = "sums"

    def tasks(self, selection):
        return [hab.Listing("sum")]

    def cases(self, selection, ids):
        files = {"inputs": {"terms": selection.options["terms"].encode()}, "private": {}, "solution": b"4"}
        yield hab.Case(id="sum", suite=self.name, instruction="Add.", answer_path="/workspace/submission/sum", **files)

    async def score(self, task, submission, judge):
        is_right = int(submission.answer.split()[-1]) == 4
        return hab.Score(float(is_right), is_right)

    def public_answer(self, task, answer):
        return answer.decode().rpartition(" ")[2]


def test_a_strangers_suite_needs_one_method_and_its_free_options_come_from_the_user(publish, install, tmp_path):
    install(Sums())
    verify = publish("sums", "sample", lambda _: f"{WORD} makes 4".encode(), options={"terms": f"/{WORD}"})
    assert "--suite-option terms=VALUE" in verify(expect=2).err
    assert verify("--suite-option", f"terms=/{WORD}", "--json").json()["outcome"] == "verified"
    answers = tmp_path / "results" / "answers.jsonl"
    answers.write_text(answers.read_text().replace('"4"', '"four"'))
    assert "cannot be scored" in verify("--suite-option", f"terms=/{WORD}", expect=1).out
