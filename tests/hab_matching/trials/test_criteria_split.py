"""Criteria as sponsors write them. The texts are model-written."""

import json
import re
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hab_matching.trials import parse_trial
from hab_matching.trials.criteria_split import Split, split_criteria

HEADINGS = [
    *("4.2 {}clusion Criteria:", "II. {}clusion Criteria", "Criteria for {}clusion:", "5.1.2. {}CLUSION CRITERIA"),
    *("2 {}clusion criteria", "(b) Main {}clusion critera:", "**{}clusion Criteria:**", "## {}clusion criteria"),
    *("Key criteria for {}clusion", "Criteria of {}clusion from the study:", "{}clusion criteria for the study"),
]


@pytest.mark.parametrize("heading", HEADINGS)
def test_a_numbered_or_reworded_heading(heading):
    text = f"{heading.format('In')}\n* Adults\n* Gout\n{heading.format('Ex')}\n* Pregnancy"
    assert split_criteria(text) == Split(("Adults", "Gout"), ("Pregnancy",))


@pytest.mark.parametrize("lead", ["Patients are not eligible if:", "You cannot take part if you have any of these:"])
def test_a_sentence_can_open_the_exclusions(lead):
    found = split_criteria(f"Inclusion Criteria:\n* Adults\n{lead}\n* Pregnancy\n* Anaemia")
    assert found == Split(("Adults",), (f"{lead} Pregnancy", f"{lead} Anaemia"))


ALTERNATIVES = "At least one of the following:\n  - Fever\n  - Cough"


@pytest.mark.parametrize(
    ("text", "inclusion"),
    [
        ("At least one of the following:\n* Fever\n* Cough", [ALTERNATIVES]),
        ("1. Adults\n2. At least one of the following:\n* Fever\n* Cough\n3. Gout", ["Adults", ALTERNATIVES, "Gout"]),
        ("* Adults\n* At least one of the following:\n  - Fever\n  - Cough\n* Gout", ["Adults", ALTERNATIVES, "Gout"]),
        ("They must have all of:\n* Fever\n* Cough", ["They must have all of: Fever", "They must have all of: Cough"]),
        ("* Fever or cough\n* 1.5 Tesla scan", ["Fever or cough", "1.5 Tesla scan"]),
        ("* Eastern Cooperative Oncology Group score: 0", ["Eastern Cooperative Oncology Group score: 0"]),
    ],
)
def test_alternatives_are_one_criterion_and_requirements_are_not(text, inclusion):
    assert split_criteria(f"Inclusion Criteria:\n{text}\nExclusion Criteria: None") == Split(tuple(inclusion))


@pytest.mark.parametrize(
    ("text", "doubt"),
    [
        ("Adults with gout. No pregnant women.", "under no heading"),
        ("Inclusion criteria (donors):\n* Well\nInclusion criteria (patients):\n* Ill", "cohorts"),
        ("Inclusion:\nCohort A:\n* Untreated\nCohort B:\n* Treated", "cohorts"),
        ("Inclusion:\n* Arm 1: untreated\n* Arm 2: treated", "cohorts"),
        ("Inclusion:\nChildren\n* Under 12\nParents\n* Over 18", "subheading"),
        ("Inclusion:\n* Adults\nWho should stay away\n* Smokers", "subheading"),
        ("Inclusion:\n* One of the following:\n* Fever\n* Cough\n* Consent", "where a list ends"),
        ("Inclusion:\n* Adults\nOne of the following:\n* Fever\n* Cough\n* Consent", "where a list ends"),
        ("Inclusion criteria (any one of):\n* Fever\n* Cough", "how its criteria combine"),
        ("Inclusion:\n* Fever, or\n* Cough", "alternatives"),
        ("Inclusion:\n* Fever\nOR\n* Cough", "alternatives"),
        ("Inclusion:\n* Adults\n* Grounds that exclude a patient: smoking", "hidden"),
        ("Inclusion:\n* Adults\n* Exlusion criteria\n* Smokers", "hidden"),
        ("Inclusion:\nAdults\nNot eligible\nSmokers", "hidden"),
        ("Inclusion:\n* Adults\n* At least one of\n* Fever\n* Cough", "where a list ends"),
        ("Inclusion:\n* Adults\n* One or more of these risk factors\n* Age\n* Smoking", "where a list ends"),
        ("Exclusion:\n* Pregnancy\n  For volunteers:\n* Any past infection", "subheading"),
        ("Exclusion:\n* Fever AND\n* Cough", "only together"),
        ("Exclusion:\n* Steroids\n* Inhaled steroids are allowed", "exception"),
    ],
)
def test_where_the_split_is_not_sure_it_says_so(text, doubt):
    assert doubt in split_criteria(text).doubt


def test_a_long_lead_in_is_not_repeated():
    text = f"Inclusion:\n{'word ' * 1000}all of:\n" + "* Gout\n" * 1000
    assert sum(map(len, split_criteria(text).inclusion)) < 2 * len(text)


LINES = st.sampled_from(["Inclusion:", "Exclusion criteria", "One of the following:", "All of:", "Cohort B:", "Gout"])


@given(st.lists(st.tuples(st.sampled_from(["", "* ", "  - ", "1. ", "a) "]), LINES), max_size=12))
def test_no_criterion_is_lost(lines):
    numbered = [f"{marker}{line}{f' x{n}x' * (line == 'Gout')}" for n, (marker, line) in enumerate(lines)]
    found = split_criteria(text := "\n".join(numbered))
    assert sorted(re.findall(r"x\d+x", " ".join(found.inclusion + found.exclusion))) == sorted(
        re.findall(r"x\d+x", text)
    )


def test_the_share_of_real_records_that_are_split(real_data):
    """The figures of docs/reference/benchmarks.md."""
    records = [path.read_bytes() for name in ("pools", "odd-records") for path in (real_data / name).rglob("NCT*.xml")]
    download, page = ((real_data / "ctgov-v2" / name).read_bytes() for name in ("lung-cancer.json", "page.json"))
    records += [json.dumps(each).encode() for each in json.loads(download) + json.loads(page)["studies"]]
    trials = list({trial.id: trial for trial in map(parse_trial, records) if trial.has_criteria}.values())
    doubts = Counter(trial.split_doubt for trial in trials)
    print(len(records), len(trials), doubts.most_common())
    assert 0.7 < doubts[""] / len(trials) < 0.8
    for trial in trials:
        if not trial.split_doubt and re.search(r"(?im)^\W*exclusion criteria:?\n\W*\w.{30}", trial.criteria):
            assert trial.exclusion, trial.id
