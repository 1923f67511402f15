"""Our sources pass the conformance suite, and sources with the usual mistakes do not."""

import socket

import pytest

from hab.testing import SourceConformance
from hab_trec.sample import Sample
from support.corpora import record, write_mirror, write_zip

pytestmark = pytest.mark.slow


class TestSample(SourceConformance):
    source = "sample"


class TestFolder(SourceConformance):
    @pytest.fixture(autouse=True)
    def _folder(self, tmp_path):
        self.source = str(write_mirror(tmp_path / "downloads"))


@pytest.fixture(scope="module")
def mirror_of_2023(real_data, tmp_path_factory):
    """The real topics and qrels beside invented records for the first topic, in a cache of its own."""
    folder = tmp_path_factory.mktemp("mirror")
    for name in ("topics2023.xml", "qrels2023.txt"):
        (folder / name).symlink_to(real_data / "trec" / name)
    judged = [line.split() for line in (folder / "qrels2023.txt").read_text().splitlines()]
    everything = sorted({trial for _, _, trial, _ in judged})
    ids = sorted({trial for topic, _, trial, _ in judged if topic == "1"}.union(everything[:: len(everything) // 20]))
    for number in range(6):
        members = {f"{trial}.xml": record(trial) for trial in ids[number::6]}
        write_zip(folder / f"ClinicalTrials.2023-05-08.trials{number}.zip", members)
    return folder


class TestTrecYear(SourceConformance):
    source = "trec-2023"

    @pytest.fixture(autouse=True)
    def _mirror(self, mirror_of_2023, monkeypatch):
        monkeypatch.setenv("HAB_MIRROR", str(mirror_of_2023))
        monkeypatch.setenv("HAB_HOME", str(mirror_of_2023 / "home"))


GOOD = Sample()
IDS = list(GOOD.judgments()["1"])[:5]


@pytest.mark.parametrize(
    ("check", "mistake"),
    [
        ("says_what_it_is", {"year": "2030"}),
        ("topics_are_text", {"topics": lambda _: {1: "A man."}}),
        ("topics_are_text", {"topics": lambda _: {"1": "A man.\n"}}),
        ("judgments_grade_known_topics", {"judgments": lambda _: {"1": {IDS[0]: "2"}}}),
        ("judgments_grade_known_topics", {"judgments": lambda _: {"4": {IDS[0]: 2}}}),
        ("documents_are_the_ones_asked_for", {"documents": lambda _, ids: {each: record(IDS[0]) for each in ids}}),
        ("a_document_does_not_depend_on_the_others", {"documents": lambda _, ids: dict.fromkeys(ids, b"x" * len(ids))}),
        ("an_absent_document_is_left_out", {"documents": lambda _, ids: dict.fromkeys(ids, b"")}),
        ("needs_no_network_after_fetch", {"documents": lambda _, ids: socket.getaddrinfo("127.0.0.1", 0)}),
        ("shipped_gold_is_judged_eligible", {"judgments": lambda _: {"1": {IDS[0]: 2}}}),
    ],
)
def test_the_conformance_suite_catches_a_faulty_source(check, mistake, monkeypatch):
    test = getattr(SourceConformance(), f"test_{check}")
    given = {"opened": type("Mistaken", (Sample,), mistake)(), "ids": IDS, "monkeypatch": monkeypatch}
    with pytest.raises((AssertionError, pytest.fail.Exception)):
        test(*(given[name] for name in test.__code__.co_varnames[1 : test.__code__.co_argcount]))
