"""Opening a published data set from a folder or a mirror, and the terms that go with each copy."""

import gzip
import hashlib

import attrs
import pytest

import hab
from hab.files.releases import PublishedFile, Release
from support.corpus_host import CorpusHost
from support.suites import choose

PEOPLE, VISITS = b"id\n1\n2\n", b"id,day\n1,3\n"
PACKED = gzip.compress(PEOPLE, mtime=0)


def sha256(data):
    return hashlib.sha256(data).hexdigest()


RELEASE = Release(
    dataset="Ward 1.0",
    dataset_url="https://example.invalid/ward",
    licence="ODbL-1.0",
    credit="Ward: its authors.",
    files={
        "a/people.csv.gz": PublishedFile(
            "https://example.invalid/a/people.csv.gz", sha256(PACKED), content_sha256=sha256(PEOPLE)
        ),
        "visits.csv": PublishedFile(
            "https://example.invalid/visits.csv", content_sha256=sha256(VISITS), other_names=("old/visits.txt",)
        ),
    },
)
COPY = {"a/people.csv.gz": PACKED, "visits.csv": VISITS}
OPEN_TERMS = {
    "dataset": "Ward 1.0",
    "dataset_url": "https://example.invalid/ward",
    "licence": "ODbL-1.0",
    "credit": "Ward: its authors.",
    "restricted": False,
}


def write(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return folder


@pytest.mark.parametrize(
    "files",
    [
        COPY,
        {"a/people.csv": PEOPLE, "visits.csv.gz": gzip.compress(VISITS)},
        {"a/people.csv.gz": gzip.compress(PEOPLE, 1, mtime=5), "old/visits.txt": VISITS, "notes.txt": b"not read"},
    ],
)
def test_a_copy_of_the_release_is_open_however_it_is_packed(files, tmp_path):
    opened = RELEASE.open(choose(write(tmp_path, files)))
    assert (opened.is_published, opened.facts) == (True, OPEN_TERMS)
    assert list(opened.paths.values()) == [tmp_path / name for name in list(files)[:2]]


@pytest.mark.parametrize(
    "changed",
    [
        {"visits.csv": VISITS + b"2,4\n"},
        {"a/people.csv.gz": gzip.compress(b"id\n9\n")},
        {"a/people.csv.gz": PACKED[:-9]},
    ],
)
def test_one_changed_file_makes_it_the_users_data(changed, tmp_path):
    opened = RELEASE.open(choose(write(tmp_path, COPY | changed)))
    assert not opened.is_published
    assert opened.facts == {
        "dataset": "Other data in the layout of Ward 1.0",
        "licence": "That of the data",
        "restricted": True,
    }
    (tmp_path / "source.toml").write_text("restricted = false")
    assert RELEASE.open(choose(tmp_path)).facts == opened.facts | {"restricted": False}


def test_only_the_files_that_are_asked_for_are_needed(tmp_path):
    write(tmp_path, {"visits.csv": VISITS, "renamed.csv": VISITS})
    assert RELEASE.open(choose(tmp_path), ["visits.csv"]).is_published
    assert RELEASE.open(choose(tmp_path / "renamed.csv"), ["visits.csv"]).is_published
    with pytest.raises(hab.HabError, match=r"has no a/people\.csv\.gz\. Give a folder in the layout of Ward"):
        RELEASE.open(choose(tmp_path))
    with pytest.raises(hab.HabError, match="Give --source once"):
        RELEASE.open(choose(tmp_path, tmp_path / "visits.csv"))
    sample = RELEASE.open(choose("sample"), ["visits.csv"], sample=tmp_path)
    assert (sample.is_sample, sample.is_published, sample.facts["licence"]) == (True, False, "MIT")


def test_downloads_are_checked_and_kept(tmp_path, monkeypatch):
    mirror = write(tmp_path / "mirror", {"people.csv.gz": PACKED, "visits.csv": b"id,day\n"})
    monkeypatch.setenv("HAB_HOME", str(tmp_path / "home"))
    monkeypatch.setattr("hab.files.web.BACKOFF_SEC", (0, 0))
    with CorpusHost(mirror) as host:
        monkeypatch.setenv("HAB_MIRROR", host.url)
        with pytest.raises(hab.HabError, match=r"visits\.csv does not have the published contents"):
            RELEASE.open(choose())
        with pytest.raises(hab.HabError, match="has the SHA-256 checksum"):
            attrs.evolve(RELEASE.files["a/people.csv.gz"], sha256=sha256(b"other")).download()
        write(mirror, {"visits.csv": VISITS})
        RELEASE.open(choose())
    opened = RELEASE.open(choose())
    assert (opened.is_published, opened.facts) == (True, OPEN_TERMS)
    assert {name: path.read_bytes() for name, path in opened.paths.items()} == COPY


def test_a_file_cannot_go_without_a_checksum():
    with pytest.raises(ValueError, match="has no checksum"):
        PublishedFile("https://example.invalid/visits.csv")
