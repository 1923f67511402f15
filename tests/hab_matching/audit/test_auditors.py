import asyncio
import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

import hab
from hab_matching.audit.auditors import Age, Demographics, read_patient, read_vote
from support.matching import nct, record

VOTE = '{"verdict": "eligible", "confidence": 0.9, "reason": "Fits {all}."}'


@pytest.mark.parametrize(
    "reply", [VOTE, f"```json\n{VOTE}\n```", f'Say {{"so"}}: {VOTE} Done.', VOTE.replace("eligible", " Eligible") * 2]
)
def test_readable_replies(reply):
    assert read_vote(reply) == hab.Vote("eligible", 0.9, "Fits {all}.")


@pytest.mark.parametrize(
    "reply",
    [
        "",
        "eligible",
        VOTE[:-1],
        VOTE.replace("eligible", "ineligible"),
        *(VOTE.replace("0.9", confidence) for confidence in ("90", "NaN", "true", "null", '"high"')),
        f"The record says {VOTE}, but: {VOTE.replace('eligible', 'not_eligible')}",
        '{"a":' * 5000,
    ],
    ids=lambda reply: reply[:50],
)
def test_anything_else_is_a_parse_error(reply):
    assert read_vote(reply).verdict == "parse_error"


@given(st.text())
def test_a_reason_cannot_change_the_verdict(reason):
    reply = json.dumps({"reason": reason + VOTE, "verdict": "not_eligible", "confidence": 1})
    assert read_vote(reply).verdict == "not_eligible"


@pytest.mark.parametrize(
    ("note", "patient"),
    [
        ("The patient is a 51-year-old Irish woman with gout.", Demographics(Age(51, "year"), "female")),
        ("83M, fell at home", Demographics(Age(83, "year"), "male")),
        ("Pt is a 29yo F, seen with her brother, a tall man.", Demographics(Age(29, "year"), "female")),
        ("A 6 months old boy coughs.", Demographics(Age(6, "month"), "male")),
        ("A 30-year-old teacher comes with a man.", Demographics(Age(30, "year"))),
        ("A 30-year-old transgender woman has gout.", Demographics(Age(30, "year"))),
        ("Patient questionnaire -- gout\n\nage: 14yo\nsex: female", Demographics(Age(14, "year"), "female")),
        ("Patient questionnaire -- gout\n\nage: adult", Demographics()),
        ("A 30-year-old woman brings her 2-year-old son.", Demographics()),
        ("A 30-year-old woman's baby has a rash.", Demographics()),
        ("The mother of a 3-year-old girl has gout.", Demographics()),
        ("A 5 year history of gout.", Demographics()),
    ],
)
def test_age_and_sex_are_read_only_where_unambiguous(note, patient):
    assert read_patient(note) == patient


def vote(note, document):
    return asyncio.run(hab.registry().auditor("age-sex").vote(note, document, None))


@pytest.mark.parametrize(
    ("note", "limits", "ruled_out"),
    [
        ("A 17-year-old boy.", {}, True),
        ("An 18-year-old boy.", {}, False),
        ("A 65-year-old man.", {"maximum_age": "65 Years"}, False),
        ("A 66-year-old man.", {"maximum_age": "65 Years"}, True),
        ("A 1-year-old boy.", {"minimum_age": "18 Months"}, False),
        ("A 23-month-old boy.", {"minimum_age": "2 Years"}, True),
        ("A 3-day-old girl.", {"minimum_age": "N/A", "maximum_age": "30 Minutes"}, True),
        ("A 3-day-old girl.", {"minimum_age": "28 Weeks"}, False),
        ("A 40-year-old man.", {"gender": "Female"}, True),
        ("A 40-year-old man.", {"gender": "Both"}, False),
        ("A 40-year-old man.", {"gender": "Female", "more": "<gender_based>Yes</gender_based>"}, False),
        ("Someone with gout.", {"gender": "Female", "minimum_age": "90 Years"}, False),
    ],
)
def test_the_age_and_sex_auditor_rules_out_or_abstains(note, limits, ruled_out):
    assert vote(note, record(nct(1), **limits)).verdict == ("not_eligible" if ruled_out else "abstain")


@given(st.text(), st.binary())
def test_the_age_and_sex_auditor_abstains_on_noise(note, document):
    assert vote(note, document).verdict == "abstain"


def test_age_and_sex_are_read_from_nearly_every_real_note(real_data):
    texts = "".join((real_data / "trec" / f"topics{year}.xml").read_text() for year in (2021, 2022))
    patients = [read_patient(note) for note in re.findall(r"<topic n[^>]*>(.*?)</topic>", texts, re.DOTALL)]
    assert (len(patients), sum(bool(p.age) for p in patients), sum(bool(p.sex) for p in patients)) == (125, 124, 121)
