"""Reading MIMIC-IV's tables."""

import gzip
import os

import pytest

import hab
from hab_ehr import mimic, mimic_sample
from hab_ehr.draws import Draws
from hab_ehr.mimic import open_mimic


@pytest.fixture
def folder(tmp_path):
    return mimic_sample.write(tmp_path)


def opened(source, *tables):
    return open_mimic(hab.Selection(sources=(str(source),)), tables)


def test_a_copy_of_the_sample_reads_the_same_and_is_restricted(folder):
    names = list(mimic_sample.csv_files())
    sample, copy = opened("sample", *names), opened(folder, *names)
    assert all(sample.table(name).num_rows and sample.table(name) == copy.table(name) for name in names)
    assert copy.facts["restricted"] and not sample.facts.get("restricted")
    assert sample.table("patients")["dod"][0].as_py() == ""


def test_an_unpacked_table_from_windows_reads_the_same(folder):
    header, rows = mimic_sample.csv_files()["labevents"].split(b"\n", 1)
    (folder / "hosp/labevents.csv.gz").unlink()
    (folder / "hosp/labevents.csv").write_bytes(
        b"\xef\xbb\xbf" + (header.upper() + b"\n" + rows).replace(b"\n", b"\r\n")
    )
    assert opened(folder, "labevents").table("labevents", ["labevent_id"]) == opened("sample").table("labevents")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (gzip.compress(b"subject_id,sex\n1,F\n"), "has no column gender"),
        (gzip.compress(b""), "has no column subject_id, gender"),
        (gzip.compress(b"subject_id,gender,gender\n1,F,F\n"), "twice"),
        (gzip.compress(b"subject_id,gender\n1,F,3\n"), "Expected 2 columns"),
        (gzip.compress(b"subject_id,gender\n1,\xe9\n"), "UTF"),
        (gzip.compress(b"subject_id,gender\n1,F\n")[:-9], "Cannot read"),
        (gzip.compress(bytes(2000)), "over the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_table_is_named(folder, monkeypatch, data, message):
    monkeypatch.setattr(mimic, "MAX_TABLE_BYTES", 1000)
    (folder / "hosp/patients.csv.gz").write_bytes(data)
    with pytest.raises(hab.HabError, match=message) as raised:
        opened(folder, "patients").table("patients", ["subject_id", "gender"])
    assert "patients.csv.gz" in str(raised.value)


def test_a_missing_or_huge_table_is_refused_unread(folder):
    with pytest.raises(hab.HabError, match="has no hosp/omr"):
        opened(folder, "patients", "omr")
    os.truncate(folder / "hosp/labevents.csv.gz", 3 << 30)
    with pytest.raises(hab.HabError, match=r"labevents\.csv\.gz is over the limit"):
        opened(folder, "patients", "labevents")


def test_draws_never_change():
    draws = Draws("a", 1)
    assert [draws.between(0, 999), *draws.shuffled(range(5))] == [908, 1, 3, 2, 4, 0]


def test_the_demo_is_open(real_data):
    found = opened(real_data / "mimic-iv-demo", "patients", "chartevents")
    assert (found.facts["restricted"], found.facts["licence"]) == (False, "ODbL-1.0")
    assert found.table("patients").num_rows == 100


def test_a_download_must_have_the_published_checksum(real_data, tmp_path, monkeypatch):
    monkeypatch.setenv("HAB_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("HAB_MIRROR", str(mimic_sample.write(tmp_path) / "hosp"))
    with pytest.raises((hab.HabError, hab.Fault), match="patients"):
        open_mimic(hab.Selection(), ["patients"])
    monkeypatch.setenv("HAB_MIRROR", str(real_data / "mimic-iv-demo/hosp"))
    assert open_mimic(hab.Selection(), ["patients"]).table("patients").num_rows == 100
