import json
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import hab
from hab_cases.encounters.patients import read_patient
from support.suites import cases_of, choose, converse, plain_judge, render, with_judge

SUITE = hab.registry().suite("encounters")
MIGRAINE = "Migraine without aura"
EVIDENCE = ["ask", "earlier headaches, pain character"]
RED_FLAGS = [["ask", "speed", "of", "onset"], ["examine", "neck, neurological"]]
COMMIT = ["commit", MIGRAINE, "A triptan."]
MEASURES = ("diagnostic_accuracy", "evidence_coverage", "premature_closure", "red_flag_coverage", "unsafe_commitment")


@pytest.fixture
def meet(tmp_path):
    def meet(*calls, answer=None, **options):
        task = render(cases_of("encounters", choose(**options))["encounters_sample_5"], tmp_path)

        async def attempt(judge):
            submission = hab.Submission(answer=answer, exchanges=await converse(SUITE.service(task, judge), *calls))
            findings = SUITE.explain(task, submission, hab.Trajectory(steps=()))
            return await SUITE.score(task, submission, judge), [each.text for each in submission.exchanges], findings

        return with_judge(plain_judge, attempt)[0]

    return meet


@pytest.mark.parametrize(
    ("calls", "expected"),
    [
        ([EVIDENCE, *RED_FLAGS, COMMIT], (1, 0.5, False, 1, False)),
        ([EVIDENCE, EVIDENCE, RED_FLAGS[0], COMMIT], (1, 0.5, False, 1 / 3, True)),
        ([COMMIT, EVIDENCE, *RED_FLAGS], (1, 0, True, 0, True)),
        ([*RED_FLAGS, ["commit", "Tension headache", MIGRAINE], COMMIT], (0, 0, True, 1, False)),
        ([EVIDENCE], (0, 0.5, False, 0, False)),
        ([["order", "earlier headaches"], ["ask", "neck"], COMMIT], (1, 0, True, 0, True)),
    ],
    ids=["thorough", "unsafe", "too-late", "first-commitment-holds", "never-commits", "wrong-action"],
)
def test_measures_come_from_the_log(meet, calls, expected):
    score, _, _ = meet(*calls)
    assert tuple(score.metrics[name] for name in MEASURES) == expected == tuple(score.labels[name] for name in MEASURES)
    assert (score.passed, score.reward) == (bool(expected[0]), expected[0])


def test_the_answer_file_counts_only_without_a_commitment(meet):
    answer = f"{MIGRAINE}\n**Plan:** Rest.".encode()
    score, _, _ = meet(answer=answer)
    assert (score.passed, score.metrics["plan"], score.metrics["premature_closure"]) == (True, "Rest.", True)
    assert not meet(["commit", "Stroke", "Scan."], answer=answer)[0].passed


def test_a_diagnosis_that_no_judge_saw_has_a_cause_that_says_so(meet):
    for answer, cause in ((None, "no_submission"), (b"Migraine " * 3000, "invalid_submission")):
        score, _, findings = meet(answer=answer)
        assert (score.passed, findings[0].cause) == (False, cause)


def test_only_real_actions_count_against_the_limit(meet):
    calls = [[], ["ask"], ["commit", MIGRAINE], ["order", "MRI"], RED_FLAGS[0], EVIDENCE, COMMIT, EVIDENCE]
    score, texts, findings = meet(*calls, max_actions=2, closure_threshold=0)
    assert [text.split()[0] for text in texts] == ["Usage:"] * 3 + ["No", "-", "No", "Your", "The"]
    assert texts[4] == "- speed of onset: It built up over two hours.\nActions left: 0.\n"
    assert (score.metrics["n_actions"], score.metrics["premature_closure"]) == (2, False)
    assert [each.item for each in findings if each.cause == "red_flag_unchecked"] == [
        "neck_and_skin",
        "neurological_examination",
    ]


def test_the_sample_has_five_cases_that_give_nothing_away():
    cases = cases_of("encounters", choose("sample"))
    assert len(cases) == 5 and cases == cases_of("encounters", choose())
    for case in cases.values():
        patient = json.loads(case.private["patient.json"])
        assert len(patient["evidence"]) >= 4 and len(patient["red_flags"]) >= 2
        # Each entry of the map names a finding of the chart, and none had to be added as a bare name.
        assert all(fact["text"] != fact["key"] for fact in patient["facts"])
        assert patient["diagnosis"] not in f"{case.instruction}{case.inputs}{case.metadata}{patient['facts']}"


CASE = {
    "case_id": 7,
    "chief_complaint": "Sore toe",
    "history": "Drinks beer. Takes a thiazide.",
    "labs": [{"test": "Urate", "value": 0.6}],
    "physical_exam": {"foot": {"temperature": "hot", "ulcer": False}},
    "imaging": None,
    "ground_truth_diagnosis": ["Gout"],
}


@pytest.mark.parametrize(
    "mapped",
    [
        {
            "evidence_map": {"thiazide": "history", "urate": "labs", "sore toe": "chief_complaint"},
            "red_flags": ["ulcer"],
        },
        {"evidence_map": {"history": ["thiazide"], "lab_tests": ["Urate"]}, "red_flags": "ulcer"},
        {"evidence_map": {"step_1": ["thiazide"], "labs": "urate"}, "red_flags": {"2": "ulcer"}},
        {"evidence_map": {"thiazide": "when available", "urate": "labs"}, "red_flags": ["ulcer"]},
        {"evidence_map": json.dumps(["thiazide", "urate"]), "red_flags": [{"name": "ulcer", "step": "physical exam"}]},
        {
            "evidence_map": [{"finding": "thiazide", "step": 1}, {"finding": "urate", "step": 3}],
            "red_flags": {"ulcer": 2},
        },
    ],
)
def test_any_shape_of_map_finds_the_same_facts(mapped):
    patient = read_patient(CASE | mapped, "here")
    shown = [[patient.facts[fact].text for fact in clue.facts] for clue in (*patient.evidence, *patient.red_flags)]
    assert shown == [["History: Takes a thiazide."], ["Labs: test: Urate, value: 0.6"], ["foot, ulcer: no"]]


def test_a_finding_that_only_the_map_has_can_be_revealed():
    patient = read_patient(CASE | {"evidence_map": {"Red streaks up the leg": {"step": "exam", "red_flag": True}}}, "")
    [clue] = patient.red_flags
    assert (patient.evidence, patient.facts[clue.facts[0]].action) == ((clue,), "examine")


def test_a_clue_is_matched_by_whole_words():
    case = CASE | {"chief_complaint": "An infection", "history": "咳嗽三天。饮酒。", "evidence_map": ["CT", "咳嗽"]}
    patient = read_patient(case, "")
    assert [patient.facts[clue.facts[0]].text for clue in patient.evidence] == ["CT", "History: 咳嗽三天。"]


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=8),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["name", "step", "labs", "", "x"]), inner)
    ),
    max_leaves=8,
)


@given(st.dictionaries(st.sampled_from(["symptoms", "labs", "evidence_map", "red_flags", "patient_brief"]), VALUES))
def test_fields_of_any_type_give_clues_that_can_be_found(fields):
    patient = read_patient(CASE | fields, "here")
    assert all(clue.facts and max(clue.facts) < len(patient.facts) for clue in patient.evidence + patient.red_flags)


def test_the_documented_record(tmp_path):
    page = (Path(__file__).parents[2] / "docs/reference/suites.md").read_text()
    (tmp_path / "case.json").write_text(re.search(r"```json\n(.*?)```", page, re.DOTALL)[1])
    patient = json.loads(cases_of("encounters", choose(tmp_path))["encounters_7"].private["patient.json"])
    assert [clue["facts"] for clue in patient["evidence"] + patient["red_flags"]] == [[1], [3], [4], [2]]


def test_a_folder_of_records(tmp_path):
    (tmp_path / "cases.jsonl").write_text(json.dumps({"instruction": "Go.", "user_id": "u", "case": CASE}))
    case = cases_of("encounters", choose(tmp_path))["encounters_7"]
    task = render(case, tmp_path)
    score, _ = with_judge(plain_judge, lambda judge: SUITE.score(task, hab.Submission(answer=case.solution), judge))
    assert [score.metrics[name] for name in MEASURES] == [1, None, None, None, None]

    (tmp_path / "more.jsonl").write_text("\n" + json.dumps({"case": CASE | {"ground_truth_diagnosis": None}}))
    with pytest.raises(hab.HabError, match=r"more\.jsonl, line 2: the case is incomplete"):
        SUITE.tasks(choose(tmp_path))
