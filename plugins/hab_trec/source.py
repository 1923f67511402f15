"""A source made of a topics file, a qrels file and trial records, each on disk or on a web host."""

import functools
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import hab
from hab.files.downloads import Download

if TYPE_CHECKING:
    from hab_matching.sources.qrels import Judgments
    from hab_matching.sources.record_files import LocalTrials
    from hab_trec.snapshot import Snapshot


class TrecSource(hab.Source):
    """A collection laid out like TREC's Clinical Trials track. Nothing is read until it is needed.

    `trials` is a folder of records or zips, or else the URLs of a snapshot's zips, from which only the records
    that are asked for are fetched. `index` is a file of index rows that ships with the source.
    """

    def __init__(
        self,
        *,
        name: str,
        topics: Path | Download,
        qrels: Path | Download,
        trials: Path | list[str],
        year: int | None = None,
        dataset: str = "",
        dataset_url: str = "",
        licence: str = "",
        credit: str = "",
        index: Path | None = None,
    ) -> None:
        if isinstance(trials, str) or not all(isinstance(file, Path | Download) for file in (topics, qrels)):
            raise TypeError("topics and qrels must each be a Path or a Download, and trials a Path or a list of URLs")
        self.name = name
        self.year = year
        self.dataset = dataset or name
        self.dataset_url = dataset_url
        self.licence = licence
        self.credit = credit
        self.snapshot = "" if isinstance(trials, Path) else " ".join(trials)
        self._topics_place = topics
        self._qrels_place = qrels
        self._trials_place = trials
        self._index = index

    def topics(self) -> Mapping[str, str]:
        return self._topics

    def judgments(self) -> Mapping[str, Mapping[str, int]]:
        return self._judgments.grades

    def fetch(self, ids: Collection[str]) -> None:
        self._report_absent(set(ids) - self._trials.fetch(ids))

    def documents(self, ids: Collection[str]) -> Mapping[str, bytes]:
        found = self._trials.read(ids)
        self._report_absent(set(ids) - found.keys())
        return found

    def index(self) -> Path | None:
        return self._index

    @functools.cached_property
    def _topics_file(self) -> Path:
        return _on_disk(self._topics_place)

    @functools.cached_property
    def _topics(self) -> dict[str, str]:
        from hab_matching.sources.topics import read_topics

        return read_topics(self._topics_file)

    @functools.cached_property
    def _judgments(self) -> "Judgments":
        from hab_matching.sources.qrels import Judgments

        return Judgments([_on_disk(self._qrels_place)], self._topics, self._topics_file)

    @functools.cached_property
    def _trials(self) -> "LocalTrials | Snapshot":
        from hab_matching.sources.record_files import LocalTrials
        from hab_trec.snapshot import Snapshot

        place = self._trials_place
        return LocalTrials(place) if isinstance(place, Path) else Snapshot(place)

    def _report_absent(self, absent: set[str]) -> None:
        if absent:
            self._judgments.report_absent(absent, str(self._trials))


def _on_disk(file: Path | Download) -> Path:
    return file.path() if isinstance(file, Download) else file
