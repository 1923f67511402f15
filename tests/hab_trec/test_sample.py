"""Run this file as a script to write the sample's index again."""

import re
import statistics
from collections import Counter
from xml.etree import ElementTree

import attrs
import pytest

import hab
from hab_matching.index import write_index
from hab_matching.pools import JudgedSource
from hab_trec import sample

SOURCE = hab.registry().source("sample")
each_patient = pytest.mark.parametrize("patient", sample.patients(), ids=lambda patient: patient.condition)


def write_rows(path):
    judged = JudgedSource(SOURCE)
    rows = map(judged.unaudited_row, judged.unaudited_topics())
    write_index(path, [attrs.evolve(row, gold_source="synthetic-model-written") for row in rows])


def graded(patient, grade):
    return [trial for trial, given in SOURCE.judgments()[patient.id].items() if given == grade]


def test_the_shipped_index_matches_the_tables(tmp_path):
    write_rows(tmp_path / "index.jsonl")
    assert SOURCE.index().read_bytes() == (tmp_path / "index.jsonl").read_bytes()
    assert len(SOURCE.index().read_bytes().splitlines()) == len(SOURCE.topics()) == 3


@each_patient
def test_a_pool_is_large_and_full_of_near_misses(patient):
    counts = Counter(SOURCE.judgments()[patient.id].values())
    assert counts.total() >= 150
    assert 3 <= counts[2] <= 10
    assert counts[1] + counts[2] > 50, "naming every trial of the condition must not be enough to pass"


@each_patient
def test_grades_follow_from_the_note_and_the_record(patient):
    assert (
        f"{patient.age}-year-old {'woman' if patient.sex == 'Female' else ('man', 'boy')[patient.age < 18]}"
        in patient.note
    )
    reasons = Counter()
    for trial, grade in SOURCE.judgments()[patient.id].items():
        record = ElementTree.fromstring(SOURCE.documents([trial])[trial])
        assert (record.findtext("condition") == patient.condition) == (grade > 0)
        if grade:
            youngest, oldest = (re.match(r"\d*", record.findtext(f".//{end}imum_age"))[0] for end in ("min", "max"))
            bars = sample.trials()[trial].bars
            assert all(quote in patient.note for quote in bars)
            against = ["age"] * (not int(youngest) <= patient.age <= int(oldest or 200)) + ["criterion"] * len(bars)
            against += ["sex"] * (record.findtext(".//gender") not in ("All", patient.sex))
            assert (grade == 1) == bool(against)
            reasons[tuple(against)] += 1
    assert all(reasons[(alone,)] for alone in ("age", "sex", "criterion"))


def test_records_are_distinct_marked_synthetic_and_do_not_leak_their_grades():
    records = SOURCE.documents(sample.trials())
    titles = {ElementTree.fromstring(record).findtext("brief_title") for record in records.values()}
    assert len(titles) == len(records) == 218
    for trial, record in records.items():
        assert re.fullmatch(r"NCT9\d{7}", trial)
        assert b"Synthetic and model-written" in record
        assert b"|" not in record


def test_neither_id_nor_length_gives_the_gold_away():
    records = SOURCE.documents(sample.trials())
    for key in (str, lambda trial: len(records[trial])):
        places = []
        for patient in sample.patients():
            ranked = sorted(graded(patient, 1) + graded(patient, 2), key=key)
            places += [ranked.index(trial) / len(ranked) for trial in graded(patient, 2)]
        assert 0.25 < statistics.mean(places) < 0.75


if __name__ == "__main__":
    write_rows(SOURCE.index())
