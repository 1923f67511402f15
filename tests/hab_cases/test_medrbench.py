import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

import hab
from hab.testing import Say
from hab_cases.medrbench.laboratory import results_in
from support.suites import cases_of, choose, converse, plain_judge, render, with_judge

SUITE = hab.registry().suite("medrbench")
EMBOLISM = "medrbench_diagnosis_SAMPLE1"


def record(summary="- Cough.", reference="Flu.", key="diagnosis_results"):
    return {
        "generate_case": {"case_summary": summary, key: reference, "final_diagnosis": "SECRET"},
        "raw_case": "SECRET",
    }


def test_the_real_cases(real_data):
    facts = [listing.facts for listing in SUITE.tasks(choose(real_data / "medrbench"))]
    diagnoses = [each for each in facts if each["kind"] == "diagnosis"]
    counts = [sum(each[name] for each in diagnoses) for name in ("rare_disease", "reference_in_summary")]
    assert (len(facts), len(diagnoses), counts) == (1057, 957, [491, 102])


def test_every_real_case_hides_its_tests_and_can_give_them_back(real_data):
    cases = cases_of("medrbench", choose(real_data / "medrbench", mode="free-turn"))
    originals = json.loads((real_data / "medrbench/diagnosis_957.json").read_bytes())
    assert len(cases) == 957
    for case in cases.values():
        summary, shown = originals[case.metadata["case_id"]]["generate_case"]["case_summary"], case.inputs["case.md"]
        assert summary.strip().startswith(shown.decode().strip()) and b"Ancillary Tests" not in shown
        assert len(shown) > 200
        measured = set(re.findall(r"\d+\.\d+", summary.partition("Ancillary Tests")[2]))
        assert (results := json.loads(case.private["results.json"])) and all(n in " ".join(results) for n in measured)
        assert not any(re.match(r"Diagnosis[^:.]*:", result) for result in results)
    assert sum(case.metadata["diagnosis_in_results"] for case in cases.values()) == 146


@pytest.mark.parametrize(
    ("result", "marked"),
    [("PCR: positive.", False), ("PCR: flu RNA.", True), ("PCR confirmed the diagnosis: influenza A.", True)],
)
def test_the_authors_diagnosis_is_left_out_and_a_result_that_reveals_it_is_flagged(tmp_path, result, marked):
    summary = f"Cough.\n- Ancillary Tests:\n  - {result}\n  - CT: Clear. Diagnosis: Flu.\n"
    summary += "  - **Final diagnosis after testing:**\n    - Flu."
    (tmp_path / "a.json").write_text(json.dumps({"P1": record(summary)}))
    [case] = cases_of("medrbench", choose(tmp_path, mode="one-turn")).values()
    assert json.loads(case.private["results.json"]) == [result, "CT: Clear."]
    assert case.metadata["diagnosis_in_results"] is marked


def test_the_agent_sees_the_summary_alone(tmp_path):
    (tmp_path / "a.JSON").write_text(json.dumps({"P1": record()}), "utf-8-sig")
    (tmp_path / "b.json").write_text(json.dumps({"P1": record("- **Rest**.", "rest", "treatment_plan_results")}))
    (tmp_path / "manifest.json").write_text('{"diagnosis": ["P1"]}')
    diagnosis, treatment = cases_of("medrbench", choose(tmp_path)).values()
    assert (diagnosis.id, treatment.id) == ("medrbench_diagnosis_P1", "medrbench_treatment_P1")
    assert (diagnosis.inputs, "SECRET" in repr(diagnosis)) == ({"case.md": b"- Cough.\n"}, False)
    assert [case.metadata["reference_in_summary"] for case in (diagnosis, treatment)] == [False, True]
    assert diagnosis.metadata["subject"] == treatment.metadata["subject"]
    references = [SUITE.reference(render(case, tmp_path)) for case in (diagnosis, treatment)]
    assert references == [{"Reference diagnosis": "Flu."}, {"Reference treatment": "rest"}]


@pytest.mark.parametrize(
    ("files", "options", "message"),
    [
        ([], {}, "no MedRBench cases"),
        ([{"P1": record(), "P2": record(reference=" ")}], {}, "the case P2 is incomplete"),
        ([{"P1": record()}, {"P1": record(reference="Cold.")}], {}, "0.json and .*1.json both give"),
        ([{"P1": record()}], {"mode": "one-turn"}, "cannot be hidden"),
        ([{"P1": record("Cough. Ancillary Tests: none.")}], {"mode": "one-turn"}, "cannot be hidden"),
        ([{"P1": record(key="treatment_plan_results")}], {"mode": "one-turn"}, "is for diagnosis"),
        ([{"P1": record()}], {"mode": "two-turn"}, "free-turn"),
    ],
)
def test_bad_input_is_refused(tmp_path, files, options, message):
    for number, content in enumerate(files):
        (tmp_path / f"{number}.json").write_text(json.dumps(content))
    with pytest.raises(hab.HabError, match=message):
        cases_of("medrbench", choose(tmp_path, **options))


def test_the_default_is_downloaded_once_and_counted(tmp_path, monkeypatch):
    monkeypatch.setenv("HAB_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("HAB_MIRROR", str(tmp_path))
    diagnoses = tmp_path / "diagnosis_957_cases_with_rare_disease_491.json"
    treatments = tmp_path / "treatment_496_cases_with_rare_disease_165.json"
    treatments.write_text(json.dumps({f"P{n}": record(key="treatment_plan_results") for n in range(496)}))
    diagnoses.write_text(json.dumps({"P1": record()}))
    with pytest.raises(hab.HabError, match="1 cases, not 957"):
        SUITE.tasks(choose())
    diagnoses.write_text(json.dumps({f"P{n}": record() for n in range(957)}))
    SUITE.tasks(choose())
    [cached] = (tmp_path / "home").rglob(diagnoses.name)
    cached.write_text(cached.read_text().replace("Flu.", "Gout."))
    [case] = cases_of("medrbench", choose(), "medrbench_diagnosis_P1").values()
    assert case.solution == b"Flu.\n"
    diagnoses.unlink()
    assert len(SUITE.tasks(choose())) == 1453


def test_a_mention_of_tests_is_not_their_heading(tmp_path):
    history = "Give the history and ancillary tests.\n- Cough.\n"
    summary = f"{history}2. *ancillary tests*: CRP high (40; normal 5); swab positive."
    (tmp_path / "a.json").write_text(json.dumps({"P1": record(summary)}))
    [case] = cases_of("medrbench", choose(tmp_path, mode="one-turn")).values()
    assert case.inputs["case.md"].decode() == history
    assert json.loads(case.private["results.json"]) == ["CRP high (40; normal 5)", "swab positive."]


def test_results_keep_their_headings():
    block = "- **Ancillary Tests**: Urine clear. CT: A mass. No nodes.\n"
    block += "  - Blood:\n    - Hb: 9.1 vs. Normal\n  - ECG: Fine\n---"
    assert results_in(block) == [
        "Urine clear.",
        "CT: A mass.",
        "CT: No nodes.",
        "Blood: Hb: 9.1 vs. Normal",
        "ECG: Fine",
    ]


@given(st.lists(st.text("aB1 .:-*#\t", max_size=20), max_size=6))
def test_results_invent_no_words(lines):
    block = "\n".join(lines)
    assert set(re.findall(r"\w+", " ".join(results_in(block)))) <= set(re.findall(r"\w+", block.replace("**", "")))


@pytest.mark.parametrize(("mode", "limit"), [("one-turn", 1), ("free-turn", 4)])
def test_each_mode_limits_the_number_of_requests(tmp_path, mode, limit):
    case = cases_of("medrbench", choose("sample", mode=mode))[EMBOLISM]
    task = render(case, tmp_path)

    async def attempt(judge):
        calls = [["--help"], ["D-dimer,", "ultrasound"], ["MRI"], ["MRI"], ["MRI"], ["angiogram"]]
        exchanges = await converse(SUITE.service(task, judge), *calls)
        return exchanges, await SUITE.score(task, hab.Submission(answer=case.solution, exchanges=exchanges), judge)

    (exchanges, score), requests = with_judge(plain_judge, attempt)
    assert exchanges[1].text.startswith("- D-dimer: 4.8 mg/L (normal below 0.5).\n- Leg ultrasound: The left")
    assert "last request" in exchanges[limit].text and "No requests are left" in exchanges[limit + 1].text
    assert score.labels == {"passed": True, "judge": "openai/gpt-5-mini", "n_requests": limit, "results_revealed": 0.5}
    assert ["embolism" in request.prompt for request in requests] == [False] * limit + [True]


def test_the_oracle_mode_has_no_service_and_no_answer_fails(tmp_path):
    task = render(cases_of("medrbench", choose("sample"))[EMBOLISM], tmp_path)
    score, requests = with_judge([Say("Correct")], lambda judge: SUITE.score(task, hab.Submission(answer=None), judge))
    assert (SUITE.service(task, None), score.passed, requests) == (None, False, [])
    for answer, causes in ((b" ", ["no_submission"]), (b"x" * 20_000, []), (b"x" * 20_001, ["invalid_submission"])):
        findings = SUITE.explain(task, hab.Submission(answer=answer), hab.Trajectory(steps=()))
        assert [each.cause for each in findings] == causes
