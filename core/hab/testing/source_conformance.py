"""The conformance suite for sources."""

import json
import os
import re
import socket
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar, NoReturn
from xml.etree import ElementTree

import pytest

from hab.corpus import Source
from hab.plugins import registry
from hab.suites import Selection
from hab.tasks import Task

_DOCUMENTS_TRIED = 20
_ID_IN_JSON_OR_MARKDOWN = re.compile(rb'(?:"(?:nctId|_id)"\s*:\s*"|\A# )(NCT[0-9]{8})', re.IGNORECASE)


def _picked_pool(source: Source) -> Sequence[str]:
    return source.pick_pool(next(iter(source.topics().values()))) or ()


class SourceConformance:
    """Subclass this in a test module, with a name that starts with `Test`, and set `source` as for `--source`.

    The source reads its real data, so a source on the web needs the network, `HAB_MIRROR` or a warm cache.
    """

    source: ClassVar[str]

    @pytest.fixture
    def opened(self) -> Source:
        return registry().source(self.source)

    @pytest.fixture
    def ids(self, opened: Source) -> list[str]:
        """A sample of the ids that a pool may hold, spread from the first to the last."""
        judged = sorted({each for grades in opened.judgments().values() for each in grades}.union(_picked_pool(opened)))
        return judged[:: max(1, len(judged) // _DOCUMENTS_TRIED)]

    def test_says_what_it_is(self, opened: Source) -> None:
        assert opened.name and not set(opened.name) & set("/\\ "), "a name goes into file names"
        assert opened.year is None or type(opened.year) is int, "a year is a number, or None"
        assert opened.dataset, "`dataset` names the collection in every trace"

    def test_topics_are_text(self, opened: Source) -> None:
        assert opened.topics(), "there is no topic"
        for topic, text in opened.topics().items():
            assert isinstance(topic, str), f"the id of topic {topic!r} is not a string"
            assert isinstance(text, str) and text, f"topic {topic} has no text"
            assert text == text.strip() and "\r" not in text, f"topic {topic} has stray white space"

    def test_judgments_grade_known_topics(self, opened: Source) -> None:
        assert opened.judgments() or _picked_pool(opened), "there is no judgment, and `pick_pool` gives no pool"
        for topic, grades in opened.judgments().items():
            assert topic in opened.topics(), f"{topic!r} is judged but is not a topic"
            assert grades, f"topic {topic} has no judgments, so leave it out"
            for document, grade in grades.items():
                assert type(grade) is int and 0 <= grade <= 2, f"{document} has the grade {grade!r}, not 0, 1 or 2"

    def test_documents_are_the_ones_asked_for(self, opened: Source, ids: list[str]) -> None:
        documents = opened.documents(ids)
        assert documents, "no judged document was found"
        assert documents.keys() <= set(ids), "it gave documents that were not asked for"
        assert not opened.documents([]), "it gave documents when none was asked for"
        for name, document in documents.items():
            assert isinstance(document, bytes), f"{name} is not bytes"
            found = _ID_IN_JSON_OR_MARKDOWN.search(document) if document.lstrip()[:1] in (b"{", b"#") else None
            record_id = found[1].decode() if found else ElementTree.fromstring(document).findtext(".//nct_id", name)
            assert record_id.strip().upper() == name, f"{name} holds the record of {record_id}"

    def test_records_have_criteria(self, capsys: pytest.CaptureFixture[str]) -> None:
        suite, selection = registry().suite(registry().default_suite()), Selection(sources=(self.source,))
        first = [listing.id for listing in suite.tasks(selection)[:1]]
        assert first, f"there is no task: {' '.join(suite.remarks(selection))}"
        suite.fetch(selection, first)
        list(suite.cases(selection, first))
        warnings = [line for line in capsys.readouterr().err.splitlines() if "has no eligibility criteria" in line]
        assert not warnings, warnings[0]

    def test_a_document_does_not_depend_on_the_others(self, opened: Source, ids: list[str]) -> None:
        documents = opened.documents(ids)
        for name in list(documents)[-3:]:
            assert opened.documents({name}) == {name: documents[name]}, f"{name} differs when asked for alone"

    def test_an_absent_document_is_left_out(self, opened: Source, ids: list[str]) -> None:
        unknown_ids = ["NCT00000000", f"../{ids[0]}", f"./{ids[0]}", ""]
        opened.fetch(unknown_ids)
        assert opened.documents([*ids, *unknown_ids]) == opened.documents(ids), "it gave a document for an unknown id"

    def test_needs_no_network_after_fetch(
        self, opened: Source, ids: list[str], monkeypatch: pytest.MonkeyPatch
    ) -> None:
        def refuse(*_: object) -> NoReturn:
            pytest.fail("it used the network after `fetch`")

        opened.fetch(ids)
        monkeypatch.setattr(socket, "getaddrinfo", refuse)
        monkeypatch.setattr(socket.socket, "connect", refuse)
        assert opened.topics() and (opened.judgments() or _picked_pool(opened)) and opened.documents(ids)

    def test_shipped_gold_is_judged_eligible(self, opened: Source) -> None:
        if (index := opened.index()) is None:
            pytest.skip("it ships no index")
        rows = [json.loads(line) for line in index.read_bytes().splitlines() if line.strip()]
        source_rows = [row for row in rows if row.get("source") == opened.name]
        assert source_rows, f"{index} has no row whose source is {opened.name}"
        for row in source_rows:
            grades = opened.judgments().get(str(row["topic_id"]), {})
            assert all(grades.get(gold) == 2 for gold in row["gold"]), f"the gold of {row['task_id']} is out of date"

    def test_builds_the_same_bytes_twice(self, tmp_path: Path) -> None:
        hashes = []
        # Each hash seed puts sets in another order.
        for seed in ("1", "2"):
            command = ["hab", "build", "--source", self.source, "--limit", "1", "--out", str(tmp_path / seed)]
            environment = {**os.environ, "PYTHONHASHSEED": seed}
            done = subprocess.run([sys.executable, "-m", *command], env=environment, capture_output=True, text=True)
            assert done.returncode == 0, done.stderr
            (config,) = (tmp_path / seed).glob("*/task.toml")
            hashes.append(Task.load(config.parent).sha256())
        assert hashes[0] == hashes[1], "two builds of one task differ"
