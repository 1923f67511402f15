import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hab_matching.trials import Trial, parse_trial, task_file
from support.matching import nct, record
from support.registry import study

RECORD = record(
    nct(1), title="Café &amp; asthma", criteria="-  FEV1 < 80%,\n   twice\n\n-  No smoking", gender="Female"
)


def test_fields_are_unwrapped_and_unescaped():
    trial = parse_trial(RECORD)
    assert (trial.id, trial.title, trial.sex, trial.minimum_age) == (nct(1), "Café & asthma", "Female", "18 Years")
    assert trial.criteria.splitlines()[-2:] == ["- FEV1 < 80%, twice", "- No smoking"]


def test_a_byte_order_mark_and_a_declaration_change_nothing():
    text = f'<?xml version="1.0" encoding="UTF-8"?>\r\n{RECORD.decode()}'
    assert parse_trial(text.encode("utf-8-sig")) == parse_trial(RECORD)


def test_an_entity_is_never_fetched(tmp_path):
    (tmp_path / "secret").write_text("SECRET")
    doctype = f'<!DOCTYPE c [<!ENTITY e SYSTEM "{(tmp_path / "secret").as_uri()}">]>'
    title = parse_trial(f"{doctype}<c><brief_title>Before &e;</brief_title></c>".encode()).title
    assert title.startswith("Before")
    assert "SECRET" not in title


@given(st.integers(0, len(RECORD)), st.binary(max_size=20))
def test_a_damaged_record_never_raises(at, junk):
    assert isinstance(parse_trial(RECORD[:at] + junk), Trial)


def test_the_odd_real_records(real_data):
    trials = {path.stem: parse_trial(path.read_bytes()) for path in (real_data / "odd-records").glob("*.xml")}
    assert all(trial.id == name and trial.title for name, trial in trials.items())
    assert 0 < sum(not trial.criteria for trial in trials.values()) < len(trials)


def from_json(value):
    return parse_trial(json.dumps(value).encode())


def as_an_agent_gets_it(value):
    return parse_trial(task_file(nct(1), json.dumps(value).encode())[1])


@pytest.mark.parametrize(
    ("criteria", "inclusion", "exclusion"),
    [
        ("Adults\n\n2\\. BMI \\< 30 \\&amp; well", ["Adults", "BMI < 30 & well"], []),
        ("Key Inclusion Criteria\n* A\n  * a\n* B\nEXCLUSION:\n1. C", ["A\n  * a", "B"], ["C"]),
        ("Inclusion Criteria: - A - B Exclusion Criteria: - C", ["A", "B"], ["C"]),
        ("A. Inclusion Criteria:\n* A\n   B. Non-inclusion criteria:\n* C", ["A"], ["C"]),
        ("* Has consented Exclusion criteria\n* C", ["Has consented"], ["C"]),
        ("Exclusion Criteria:\n* Fails the inclusion criteria\n* C", [], ["Fails the inclusion criteria", "C"]),
        ("* Age at inclusion: over 18\nCohort 2:\n* B", ["Age at inclusion: over 18", "Cohort 2: B"], []),
        ("Exclusion criteria (donors):\n* C", [], ["Exclusion criteria (donors): C"]),
        ("* A\nThese will be excluded:\n* C", ["A"], ["These will be excluded: C"]),
        ("Inclusion Criteria:\n\n-\n\nExclusion Criteria:", [], []),
    ],
)
def test_criteria_become_items(criteria, inclusion, exclusion):
    trial = from_json(study(1, criteria=criteria))
    assert (list(trial.inclusion), list(trial.exclusion)) == (inclusion, exclusion)
    assert trial.has_criteria == bool(inclusion or exclusion)


def test_xml_keeps_its_nesting_and_its_numbers_are_aligned_on_the_right():
    lines = [
        " " * 8 + "Exclusion Criteria:",
        " " * 10 + "9. One\n" + " " * 13 + "of:",
        " " * 15 + "-  a",
        " " * 9 + "10. Two",
    ]
    trial = parse_trial("<c><eligibility><criteria>{}</criteria></eligibility></c>".format("\n\n".join(lines)).encode())
    assert [" ".join(item.split()) for item in trial.exclusion] == ["One of: - a", "Two"]


TEXTS = st.lists(st.sampled_from(["\n", "\\", "#", "## Summary", "Sex: ", "- ", " "]) | st.text(max_size=4)).map(
    "".join
)


@given(TEXTS, TEXTS)
def test_no_text_can_change_another_field_of_the_markdown(condition, criteria):
    value = study(1, condition, criteria=criteria)
    assert as_an_agent_gets_it(value) == from_json(value)


@given(
    st.recursive(st.none() | st.integers() | st.text(max_size=3), st.lists),
    st.sampled_from(list(study(1)["protocolSection"])),
)
def test_a_field_of_the_wrong_type_never_raises(junk, module):
    for value in (study(1), study(2)):
        section = value["protocolSection"]
        section[module] = junk if value == study(1) else dict.fromkeys(section[module], junk)
        assert isinstance(from_json(value), Trial)


def test_the_200_real_studies(real_data):
    def words(text):
        return re.findall(r"[^\W_]+|[<>≤≥]", re.sub(r"\\?&(?:amp;)*(?:(gt|lt);)?", entity, text))

    def entity(found):
        return {"gt": ">", "lt": "<"}.get(found[1], " ")

    download, page = (
        json.loads((real_data / "ctgov-v2" / name).read_bytes()) for name in ("lung-cancer.json", "page.json")
    )
    studies = download + page["studies"]
    assert len(studies) == 200
    for value in studies:
        trial, section = as_an_agent_gets_it(value), value["protocolSection"]
        who, names = section["eligibilityModule"], section["identificationModule"]
        assert trial == from_json(value)
        assert (trial.id, words(trial.title)) == (names["nctId"], words(names["briefTitle"]))
        assert trial.status.upper().replace(" ", "_") == section["statusModule"]["overallStatus"]
        assert (trial.sex.upper(), trial.gender_based) == (who["sex"], who.get("genderBased", False))
        assert (trial.minimum_age, trial.maximum_age) == (who.get("minimumAge", ""), who.get("maximumAge", ""))
        assert words(" ".join(trial.conditions)) == words(" ".join(section["conditionsModule"]["conditions"]))
        assert words(trial.summary) == words(section["descriptionModule"]["briefSummary"])
        assert words(trial.criteria) == words(who["eligibilityCriteria"])
        assert not re.search(r"\\\W|&\w+;", trial.criteria)
        # Where a record has just the two usual headings, each side holds exactly the words under its own.
        sides = re.split(r"(?m)^ *(?:Key )?(?:In|Ex)clusion Criteria:?$", trial.criteria)
        if len(sides) == 3 and not sides[0]:
            for items, text in zip((trial.inclusion, trial.exclusion), sides[1:], strict=True):
                lost = set(re.findall("[a-z]{3,}", " ".join(items))) ^ set(re.findall("[a-z]{3,}", text))
                assert not lost or (not items and re.match(r"(?i)\W*(?:no|there)", text)), trial.id
        assert trial.inclusion
