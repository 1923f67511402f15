"""A folder as a source, and its optional `source.toml`. docs/reference/sources.md gives the layouts."""

import functools
import os
import re
import tomllib
import unicodedata
import zlib
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from attrs import fields_dict, frozen

import hab
from hab.files import read_text
from hab_matching.ids import TRIAL_ID
from hab_matching.sources import ctgov, say_once
from hab_matching.sources.ctgov import Query
from hab_matching.sources.notes import read_notes
from hab_matching.sources.qrels import Judgments
from hab_matching.sources.record_files import LocalTrials, read_studies, record_files
from hab_matching.sources.record_store import RecordStore
from hab_matching.sources.topics import read_topics

#: Each task holds a copy of its pool, so a larger pool needs an explicit `pool_size`.
MAX_WHOLE_POOL = 10_000
_TEXT_SUFFIXES = ("", ".xml", ".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".tab", ".txt", ".qrels", ".trec")
_TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".json", ".xlsx", ".xls")
_BEIR_QUERIES = "queries.jsonl"
_QRELS = re.compile(r"qrel|judge?ment", re.IGNORECASE)
_TOPICS = re.compile(r"topic|queries", re.IGNORECASE)
_EXAMPLES = {
    "topics": "topics.xml, topics.jsonl or topics.csv",
    "qrels": "qrels.txt, qrels.tsv or qrels.csv",
    "notes": 'notes.csv (in Excel, "CSV UTF-8")',
}
_MIRROR = "For TREC's own downloads, set HAB_MIRROR to the folder and name a year: --source trec-2021."
_LAYOUTS = "Put your own patients in notes/ or notes.csv. A judged collection has a topics and a qrels file."
_STATUSES = (
    *("RECRUITING", "NOT_YET_RECRUITING", "ENROLLING_BY_INVITATION", "ACTIVE_NOT_RECRUITING", "COMPLETED"),
    *("SUSPENDED", "TERMINATED", "WITHDRAWN", "AVAILABLE", "NO_LONGER_AVAILABLE", "TEMPORARILY_NOT_AVAILABLE"),
    *("APPROVED_FOR_MARKETING", "WITHHELD", "UNKNOWN"),
)


class FolderSource(hab.Source):
    """A folder of patients' notes, whose pools need no judgments, or a judged collection with a topics file."""

    def __init__(self, folder: Path) -> None:
        entries = _entries(folder)
        files = [path for path in entries if path.is_file()]
        qrels = [path for path in files if _QRELS.search(str(path.relative_to(folder)))]
        topics = [path for path in files if _TOPICS.search(path.name) and path not in qrels]
        if any(path.name.lower() == _BEIR_QUERIES for path in topics):
            # BEIR's users keep other forms of the queries beside it, such as id2queries.json.
            topics = [path for path in topics if path.name.lower() == _BEIR_QUERIES or "topic" in path.name.lower()]
        folders = [path for path in entries if path.name.lower() == "notes" and path.is_dir()]
        tables = [path for path in files if path.stem.lower() == "notes" and path.suffix.lower() in _TABLE_SUFFIXES]
        self._has_notes = bool(folders or tables) and not topics
        if self._has_notes:
            self._patients = (folders or _choose(tables, "notes", folder))[0]
        else:
            self._patients = _choose(topics, "topics", folder)[0]
        if self._patients not in tables:  # Do not warn about the workbook that a table was saved from.
            for unread in (path for path in (*folders, *tables) if path != self._patients):
                say_once(f"Warning: {unread} is not read, since {self._patients.name} gives the patients.")
        self._qrels = _choose(qrels, "qrels", folder) if qrels or not self._has_notes else []
        self._folder = folder
        self._settings = read_settings(folder)
        self.dataset = Path(os.path.abspath(folder)).name  # noqa: PTH100 - a link keeps the name that the user knows
        self.name = _safe_name(self.dataset)
        self.cutoff = self._settings.cutoff
        self.restricted = self._settings.restricted

    def topics(self) -> Mapping[str, str]:
        return self._topics

    def judgments(self) -> Mapping[str, Mapping[str, int]]:
        return self._judgments.grades

    def fetch(self, ids: Collection[str]) -> None:
        absent = set(ids) - self._trials.fetch(ids)
        self._report_absent(
            absent - self._json_beside_xml.fetch(absent) if absent and self._json_beside_xml else absent
        )

    def documents(self, ids: Collection[str]) -> Mapping[str, bytes]:
        found = self._trials.read(ids)
        if (absent := set(ids) - found.keys()) and self._json_beside_xml:
            found |= self._json_beside_xml.read(absent)
        self._report_absent(set(ids) - found.keys())
        return found

    def pick_pool(self, note: str) -> Sequence[str] | None:
        if not self._has_notes:
            return None
        if size := self._settings.pool_size:
            return self.retrieve(note, size)
        if self._store.size > MAX_WHOLE_POOL:
            raise hab.HabError(
                f"{self._folder} has {self._store.size:,} trials, and the limit for a pool is {MAX_WHOLE_POOL:,}.",
                "Narrow the download by condition and status. Or write pool_size = N in source.toml, to give each "
                "patient the N trials that share most words with the note.",
            )
        return self._store.ids

    def retrieve(self, note: str, size: int) -> Sequence[str]:
        return self._store.search(note, size)

    def task_metadata(self) -> hab.Json:
        facts: dict[str, object] = {"registry_date": self._pin.date} if self._pin else {}
        if self._has_notes:
            size, pool_size = self._store.size, self._settings.pool_size
            facts |= {"n_corpus": size, "pool_source": "retrieval" if pool_size and size > pool_size else "all"}
        return facts

    @functools.cached_property
    def _topics(self) -> dict[str, str]:
        return read_notes(self._patients) if self._patients.is_dir() else read_topics(self._patients)

    @functools.cached_property
    def _judgments(self) -> Judgments:
        # A file with no digit is a placeholder that has no judgments yet.
        filled = [path for path in self._qrels if not self._has_notes or re.search("[0-9]", read_text(path))]
        return Judgments(filled, self._topics, self._patients)

    @functools.cached_property
    def _pin(self) -> ctgov.Pin | None:
        return ctgov.fetch(self._folder / "ctgov", query) if (query := self._settings.ctgov) else None

    @functools.cached_property
    def _store(self) -> RecordStore:
        pinned = self._pin
        return RecordStore(self._folder, check=lambda: ctgov.verify(self._folder / "ctgov", pinned) if pinned else None)

    @functools.cached_property
    def _trials(self) -> LocalTrials | RecordStore:
        """A judged collection asks for records by id alone, and XML files can be found by their names."""
        in_xml = LocalTrials(self._folder)
        return in_xml if not self._has_notes and not self._settings.ctgov and in_xml.ids() else self._store

    @functools.cached_property
    def _json_beside_xml(self) -> RecordStore | None:
        """The records in JSON, where a judged collection has those as well as XML."""
        studies = (study for path in record_files(self._folder) for study in read_studies(path, self._folder))
        is_mixed = isinstance(self._trials, LocalTrials) and any(studies)
        return RecordStore(self._folder, check=lambda: None, with_xml=False) if is_mixed else None

    def _report_absent(self, absent: set[str]) -> None:
        if absent:
            self._judgments.report_absent(absent, str(self._folder))


def _entries(folder: Path) -> list[Path]:
    """The entries of the folder and of a BEIR-style `qrels/`, without hidden files and editors' backups."""
    try:
        paths = sorted(folder.iterdir())
        paths += [inner for path in paths if path.name.lower() == "qrels" for inner in sorted(path.glob("*"))]
    except OSError as error:
        raise hab.HabError(f"Cannot read {folder}: {error.strerror}.", "Check the path.") from error
    return [path for path in paths if path.name[0] not in ".~#" and path.name[-1] != "~"]


def _choose(paths: list[Path], kind: str, folder: Path) -> list[Path]:
    """The only readable file, or all the files in `qrels/`, which are BEIR's splits."""
    examples = _EXAMPLES[kind]
    readable = [path for path in paths if path.suffix.lower() in _TEXT_SUFFIXES]
    if len(readable) == 1 or (readable and all(path.parent != folder for path in readable)):
        return readable
    if readable:
        raise hab.HabError(
            f"{folder} has several {kind} files: {', '.join(path.name for path in readable)}.",
            "Keep one." if kind == "notes" else f"Keep one. {_MIRROR}",
        )
    if paths:
        raise hab.HabError(f"{paths[0]} is not in a form that can be read.", f"Save it as {examples}.")
    raise hab.HabError(f"{folder} has no {kind} file, such as {examples}.", _LAYOUTS)


def _safe_name(title: str) -> str:
    letters = "".join(char for char in unicodedata.normalize("NFKD", title) if not unicodedata.combining(char))
    name = "-".join(re.findall(r"[A-Za-z0-9_]+", letters))[:64]
    return name or f"folder-{zlib.crc32(os.fsencode(title)):08x}"


@frozen(kw_only=True)
class Settings:
    """The settings in `source.toml`."""

    restricted: bool = True
    cutoff: int = hab.Source.cutoff
    #: With None, a pool is all the records.
    pool_size: int | None = None
    ctgov: Query | None = None


def read_settings(folder: Path) -> Settings:
    if not (path := folder / "source.toml").exists():
        return Settings()
    try:
        given = tomllib.loads(read_text(path, max_bytes=1 << 20))
    except (ValueError, RecursionError) as error:
        raise hab.HabError(f"{path} is not valid TOML: {error}.", "Put text in quotation marks.") from error
    _check_names(given, Settings, f"setting of {path}")
    if not isinstance(given.get("restricted", False), bool):
        raise hab.HabError(f"{path}: restricted is {given['restricted']!r}.", "Write true or false, without quotes.")
    for name in given.keys() & {"cutoff", "pool_size"}:
        if type(given[name]) is not int or given[name] < 1:
            raise hab.HabError(f"{path}: {name} is {given[name]!r}.", "Write a whole number from 1, without quotes.")
    if "ctgov" in given:
        given["ctgov"] = _query(given["ctgov"], path)
    return Settings(**given)


def _query(given: Any, path: Path) -> Query:
    given = given if isinstance(given, dict) else {}
    _check_names(given, Query, f"setting of [ctgov] in {path}", "Other settings go above [ctgov].")

    def listed(name: str) -> list[str]:
        value = given.get(name, [])
        return [str(item).strip() for item in (value if isinstance(value, list) else [value]) if str(item).strip()]

    conditions = listed("condition")
    ids = {item.upper() for text in listed("ids") for item in re.findall(r"[^\s,;]+", text)}
    statuses = {re.sub(r"\W+", "_", item.upper()) for item in listed("status")}
    if invalid := sorted(statuses.difference(_STATUSES)):
        raise hab.unknown(f"status of the registry in {path}", invalid[0], _STATUSES)
    if invalid := sorted(item for item in ids if not TRIAL_ID.fullmatch(item)):
        raise hab.HabError(f"{path}: {invalid[0]!r} is not a trial's id.", "An id is NCT and 8 digits.")
    if not conditions and not ids and not statuses:
        raise hab.HabError(f"{path}: [ctgov] does not say what to fetch.", "Give a condition, a status or ids.")
    condition = conditions[0] if len(conditions) == 1 else " OR ".join(f"({item})" for item in conditions)
    return Query(condition=condition, status=tuple(sorted(statuses)), ids=tuple(sorted(ids)))


def _check_names(given: dict[str, Any], kind: Any, called: str, hint: str = "") -> None:
    if invalid := sorted(given.keys() - fields_dict(kind)):
        raise hab.unknown(called, invalid[0], fields_dict(kind), hint)
