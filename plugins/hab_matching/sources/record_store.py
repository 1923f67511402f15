"""A folder's records in one SQLite file in the cache, so that any number of them can be searched in little memory."""

import functools
import hashlib
import re
import sqlite3
import uuid
import zlib
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import hab
from hab.files.downloads import cache_folder, disk_faults
from hab.terminal import say
from hab_matching.sources import say_once
from hab_matching.sources.record_files import LocalTrials, read_studies, record_files
from hab_matching.trials import Trial, parse_trial
from hab_matching.trials.markdown import to_markdown

#: Increment this when the tables change, or the content stored for the same files.
_FORMAT = 1
_TABLES = """
    PRAGMA journal_mode = OFF;
    CREATE TABLE records (id TEXT PRIMARY KEY, updated TEXT, origin TEXT, record BLOB);
    CREATE TABLE superseded (id TEXT PRIMARY KEY);
    CREATE TEMP TABLE texts (number INTEGER PRIMARY KEY, text TEXT);
    CREATE VIRTUAL TABLE search USING fts5(text, content = '', tokenize = 'porter unicode61');
"""
_SAY_EVERY = 20_000


class RecordStore:
    """The database is rebuilt whenever a file has changed. `check` is called before each rebuild."""

    def __init__(self, folder: Path, check: Callable[[], object], *, with_xml: bool = True) -> None:
        self._folder, self._check, self._with_xml = folder, check, with_xml

    @functools.cached_property
    def size(self) -> int:
        return int(self._query("SELECT count(*) FROM records")[0][0])

    @functools.cached_property
    def ids(self) -> Sequence[str]:
        return [trial for (trial,) in self._query("SELECT id FROM records ORDER BY id")]

    def fetch(self, ids: Collection[str]) -> set[str]:
        """The ids that have a record."""
        return set(self._select("id", ids))

    def read(self, ids: Collection[str]) -> dict[str, bytes]:
        try:
            return {trial: zlib.decompress(record) for trial, record in self._select("record", ids).items()}
        except zlib.error as error:
            raise self._damaged(error) from error

    def search(self, note: str, limit: int) -> Sequence[str]:
        """The `limit` trials that BM25 ranks first for the note's words. Trials that share no word come last, by id."""
        words = dict.fromkeys(re.findall(r"[^\W_]+", note.lower())) if self.size > limit else ()
        ranked = "SELECT printf('NCT%08d', rowid) FROM search WHERE search MATCH ? ORDER BY bm25(search), rowid LIMIT ?"
        found = self._query(ranked, " OR ".join(f'"{word}"' for word in words), limit) if words else ()
        rest = self._query("SELECT id FROM records ORDER BY id LIMIT ?", limit)
        return list(dict.fromkeys(trial for (trial,) in (*found, *rest)))[:limit]

    def _select(self, column: str, ids: Collection[str]) -> dict[str, Any]:
        wanted = list(ids)
        batches = (wanted[at : at + 500] for at in range(0, len(wanted), 500))
        query = f"SELECT id, {column} FROM records WHERE id IN ({{}})"
        return dict(row for batch in batches for row in self._query(query.format(",".join("?" * len(batch))), *batch))

    def _query(self, query: str, *values: object) -> Sequence[Any]:
        try:
            return (_cached_rows if "MATCH" in query else _rows)(self._path, query, *values)
        except sqlite3.Error as error:
            raise self._damaged(error) from error

    def _damaged(self, error: Exception) -> hab.Fault:
        self._path.unlink(missing_ok=True)
        return hab.Fault(hab.Ending.DISK, f"{self._path} was damaged ({error}) and is removed. Run the command again.")

    @functools.cached_property
    def _path(self) -> Path:
        stamp = hashlib.sha256(str((_FORMAT, self._with_xml)).encode())
        for file in record_files(self._folder):
            facts = file.stat()
            stamp.update(repr((str(file.relative_to(self._folder)), facts.st_size, facts.st_ctime_ns)).encode())
        home = cache_folder("studies", "folder", ascii(self._folder.resolve()))
        if not (path := home / f"{stamp.hexdigest()[:16]}.sqlite").exists():
            self._check()
            with disk_faults(home):
                self._write(path)
        try:
            if n := _rows(path, "SELECT count(*) FROM superseded")[0][0]:
                say_once(f"{self._folder} has older and newer versions of {n:,} of its studies. The newest are used.")
        except sqlite3.Error:
            self._write(path)
        return path

    def _write(self, path: Path) -> None:
        path.parent.mkdir(0o700, parents=True, exist_ok=True)  # The records may be private.
        draft = path.with_name(f".{uuid.uuid4().hex}.part")
        try:
            with closing(sqlite3.connect(draft)) as database, database:
                _fill(database, self._records(), self._folder)
            for stale in path.parent.glob("*.sqlite"):
                if stale != path:
                    stale.unlink(missing_ok=True)
            draft.replace(path)
        except sqlite3.Error as error:
            raise hab.Fault(
                hab.Ending.DISK, f"Cannot write {path}: {error}. Set HAB_HOME to another folder."
            ) from error
        finally:
            draft.unlink(missing_ok=True)

    def _records(self) -> Iterator[tuple[str, str, Trial, bytes]]:
        """Each record's id, place, content and bytes for a task."""
        in_xml = LocalTrials(self._folder)
        for name in in_xml.ids() if self._with_xml else ():
            record = in_xml.read([name])[name]
            yield name, f"{name}.xml", parse_trial(record), record
        for path in record_files(self._folder):
            for where, trial in read_studies(path, self._folder):
                yield trial.id, where, trial, to_markdown(trial)


def _fill(database: sqlite3.Connection, records: Iterator[tuple[str, str, Trial, bytes]], folder: Path) -> None:
    database.executescript(_TABLES)
    number = 0
    for number, (name, where, trial, record) in enumerate(records, 1):
        if not number % _SAY_EVERY:
            say(f"Reading {folder}: {number:,} studies so far")
        packed = zlib.compress(record, 1)
        # A date in another form cannot say which version is the newer.
        updated = trial.updated if re.fullmatch(r"\d{4}-\d\d-\d\d", trial.updated) else ""
        old = database.execute("SELECT updated, origin, record FROM records WHERE id = ?", [name]).fetchone()
        if old and old[2] != packed:
            if old[0] == updated or not (old[0] and updated):
                raise hab.HabError(f"{name} has two different records: {old[1]} and {where}.", "Remove one.")
            database.execute("REPLACE INTO superseded VALUES (?)", [name])
        if not old or old[0] < updated:
            about = (trial.title, trial.official_title, *trial.conditions, *trial.keywords, trial.summary)
            origin = where.removeprefix(f"{folder}/").encode(errors="replace").decode()
            database.execute("REPLACE INTO records VALUES (?, ?, ?, ?)", [name, updated, origin, packed])
            database.execute("REPLACE INTO texts VALUES (?, ?)", [int(name[3:]), "\n".join((*about, trial.criteria))])
    if not number:
        raise hab.HabError(
            f"{folder} has no trial records.",
            "Put a download from ClinicalTrials.gov in trials/, as JSON (not CSV), or give [ctgov] in source.toml.",
        )
    # Index last, so that a superseded record does not affect any BM25 score.
    database.execute("INSERT INTO search (rowid, text) SELECT number, text FROM texts")


def _rows(path: Path, query: str, *values: object) -> Sequence[Any]:
    with closing(sqlite3.connect(f"{path.as_uri()}?immutable=1", uri=True)) as database:
        return tuple(database.execute(query, values))


#: A command opens its source several times, and a search of the whole registry takes seconds.
_cached_rows = functools.lru_cache(maxsize=1024)(_rows)
