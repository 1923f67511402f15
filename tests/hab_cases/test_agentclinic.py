"""AgentClinic's cases in the suite `encounters`. The records here are model-written."""

import hashlib
import json

import attrs
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hab
from hab.cli import Choice
from hab_cases.encounters.agentclinic import FILE, RELEASE, names_diagnosis, read_case
from hab_engine.building import names_restricted
from support.corpus_host import CorpusHost
from support.suites import cases_of, choose, converse, plain_judge, render, with_judge

SUITE = hab.registry().suite("encounters")
CASE = {
    "Objective_for_Doctor": "Assess a sore toe.",
    "Patient_Actor": {
        "Demographics": "60-year-old man",
        "History": "Drinks beer. Takes a thiazide.",
        "Review_of_Systems": {"General": "No fever"},
    },
    "Physical_Examination_Findings": {"Foot": {"Inspection": "A red first joint"}},
    "Test_Results": {"Aspirate": "Needles, as in gout"},
    "Correct_Diagnosis": "Gout",
    "Management_and_Follow_Up": "Colchicine",
}
RECORDS = [{"OSCE_Examination": CASE}, {"OSCE_Examination": CASE | {"Test_Results": {}}}]
#: Model-labelled: the published cases in which some text gives the diagnosis by its name, abbreviation or a synonym.
NAMED = {2, 3, 11, 13, 14, 18, 20, 23, 32, 34, 39, 48, 52, 54, 62, 86, 87, 97, 102, 104, 107, 108, 119, 129, 134}
NAMED |= {140, 144, 154, 155, 161, 163, 166, 174, 176, 185, 197, 199, 205, 208, 214}


def write(path, records):
    path.write_text("".join(f"{json.dumps(record)}\n" for record in records))
    return path


def is_restricted(*sources):
    return names_restricted(Choice(suite_name="encounters", selection=choose(*sources)))


def test_an_encounter_with_a_case_of_ones_own(tmp_path):
    source = write(tmp_path / "ward.jsonl", RECORDS)
    named, hidden = cases_of("encounters", choose(source)).values()
    task = render(named, tmp_path)
    calls = ["ask", "thiazide, general"], ["examine", "foot"], ["order", "aspirate"], ["commit", "Gout", "Rest."]

    async def attempt(judge):
        exchanges = await converse(SUITE.service(task, judge), *calls)
        return exchanges, await SUITE.score(task, hab.Submission(answer=None, exchanges=exchanges), judge)

    (exchanges, score), _ = with_judge(plain_judge, attempt)
    assert [line for each in exchanges for line in each.text.splitlines() if line.startswith("-")] == [
        "- History: Takes a thiazide.",
        "- Review of Systems, General: No fever",
        "- Foot, Inspection: A red first joint",
        "- Aspirate: Needles, as in gout",
    ]
    assert score.passed and named.inputs == {"patient.txt": b"60-year-old man\n\nAssess a sore toe.\n"}
    assert "Colchicine" not in str(named.private)
    assert SUITE.reference(task)["Named in the tests"] == "Aspirate: Needles, as in gout"
    marks = [(case.metadata["diagnosis_in_case"], case.metadata["diagnosis_stands_in"]) for case in (named, hidden)]
    assert marks == [(True, ["tests"]), (False, ["nowhere"])]
    assert (named.id, named.metadata["subject"]) == ("encounters_ward_001", hidden.metadata["subject"])
    assert named.metadata["restricted"] and is_restricted(source) and "credit" not in named.metadata


@pytest.mark.parametrize(
    ("text", "diagnosis", "expected"),
    [
        ("Dislocation of the hip, posterior", "Posterior hip dislocation", True),
        ("As in Crohn disease", "Crohn's Disease", True),
        ("Suggests CLL/SLL", "Chronic lymphocytic leukemia", True),
        ("Suggests TB", "Tuberculosis (TB)", True),
        ("All counts are normal", "Acute lymphoblastic leukemia", False),
        ("Respiratory distress", "Respiratory distress syndrome", False),
        ("Pseudogout", "Gout", False),
        ("Anything", "(?)", False),
    ],
)
def test_what_names_a_diagnosis(text, diagnosis, expected):
    assert names_diagnosis(text, diagnosis) is expected


VALUES = st.recursive(
    st.none() | st.integers() | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner, max_size=2),
    max_leaves=5,
)


@given(st.dictionaries(st.sampled_from(list(CASE)), VALUES))
def test_fields_of_any_type_give_a_case_or_say_which_is_wrong(fields):
    try:
        case = read_case({"OSCE_Examination": CASE | fields}, "here")
    except hab.HabError as error:
        assert any(f"has no `{key}`" in str(error) for key in fields)
    else:
        assert case.patient.diagnosis and set(case.giveaways()) <= {"presentation", "history", "examination", "tests"}


def test_the_source_agentclinic_is_a_pinned_download(tmp_path, monkeypatch):
    data = write(tmp_path / FILE, RECORDS).read_bytes()
    monkeypatch.setitem(RELEASE.files, FILE, attrs.evolve(RELEASE.files[FILE], sha256=hashlib.sha256(data).hexdigest()))
    monkeypatch.setenv("HAB_HOME", str(tmp_path / "home"))
    with CorpusHost(tmp_path) as host:
        monkeypatch.setenv("HAB_MIRROR", host.url)
        cases = cases_of("encounters", choose("agentclinic", "sample"))
    assert (len(cases), len(host.requests)) == (7, 1)
    assert cases["encounters_agentclinic_002"].metadata.items() >= RELEASE.facts.items()
    write(tmp_path / "agentclinic_nejm.jsonl", [{"question": "Of another kind."}])
    assert cases_of("encounters", choose(tmp_path, "sample")) == cases and not is_restricted(tmp_path)
    assert is_restricted(tmp_path, write(tmp_path / "ward.jsonl", RECORDS[:1]))


def test_with_no_source_the_sample_points_to_the_published_cases(capsys):
    assert cases_of("encounters", choose("sample")) == cases_of("encounters", choose())
    assert capsys.readouterr().err.splitlines() == SUITE.remarks(choose())
    assert "214 published cases, add --source agentclinic" in SUITE.remarks(choose())[0]


def test_the_published_cases(real_data, tmp_path):
    folder = real_data / "agentclinic"
    cases = list(cases_of("encounters", choose(folder)).values())
    marked = {number for number, case in enumerate(cases, 1) if case.metadata["diagnosis_in_case"]}
    assert (len(cases), len(marked), marked - NAMED, len(NAMED - marked)) == (214, 34, set(), 6)
    assert {(case.metadata["licence"], case.metadata["restricted"]) for case in cases} == {("MIT", False)}
    assert len({case.metadata["subject"] for case in cases}) == 191
    assert cases[112].metadata["subject"] == cases[184].metadata["subject"]

    text = (folder / FILE).read_text()
    (tmp_path / FILE).write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert list(cases_of("encounters", choose(tmp_path)).values()) == cases and not is_restricted(tmp_path)
    (tmp_path / FILE).write_text(text.replace("35-year-old", "36-year-old", 1))
    assert is_restricted(tmp_path)
