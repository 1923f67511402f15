"""Finding and reading the trial records in a folder: XML or JSON, flat, nested or zipped."""

import functools
import lzma
import os
import re
import zipfile
import zlib
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import IO

from attrs import frozen

import hab
from hab.files import decode
from hab.files.json_files import stream_json_objects
from hab.files.text import decode_strictly
from hab_matching.ids import MAX_RECORD_BYTES, TRIAL_ID, trial_in
from hab_matching.sources import say_once
from hab_matching.trials import Trial
from hab_matching.trials.from_json import from_json

UNREADABLE = (OSError, EOFError, RuntimeError, ValueError, zipfile.BadZipFile, zlib.error, lzma.LZMAError)
_NCT_ID_TAG = re.compile(r"<nct_id>\s*(NCT[0-9]{8})\s*</nct_id>", re.IGNORECASE)
_ROOT = re.compile(r"<(\w+)[\s>]")
_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_NAMED_AS_STUDIES = re.compile(r"NCT[0-9]{8}|corpus\.|ctg-studies|page-[0-9]{4}\.", re.IGNORECASE)
_SECTION = re.compile(r'"(?:protocol|results|annotation|document|derived)Section"')
_OTHER_FORMS = (".csv", ".tsv", ".xlsx", ".ris", ".gz", ".tgz", ".tar", ".bz2", ".xz", ".7z", ".rar")
_HEAD_BYTES = 4096
_FIX = "Download it again from ClinicalTrials.gov as JSON, with all fields."


@frozen
class StoredFile:
    """A file, or a member of the zip at `path`."""

    path: Path
    member: tuple[zipfile.ZipFile, zipfile.ZipInfo] | None = None

    def __str__(self) -> str:
        return f"{self.member[1].filename} in {self.path}" if self.member else str(self.path)

    @property
    def name(self) -> str:
        return re.split(r"[/\\]", self.member[1].filename)[-1] if self.member else self.path.name

    @property
    def size(self) -> int:
        return self.member[1].file_size if self.member else self.path.stat().st_size

    def open(self) -> IO[bytes]:
        return self.member[0].open(self.member[1]) if self.member else self.path.open("rb")

    def read(self) -> bytes:
        try:
            if (size := self.size) > MAX_RECORD_BYTES:
                raise hab.HabError(f"{self} is over the limit of {MAX_RECORD_BYTES >> 20} MiB.", "Is it one record?")
            with self.open() as file:
                return file.read(size + 1)
        except UNREADABLE as error:
            raise hab.HabError(f"Cannot read {self}: {error}.", "Replace it with a good copy.") from error


class LocalTrials:
    """XML records, found by their file names. Zips are never extracted, so a member's path is harmless."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def __str__(self) -> str:
        return str(self._folder)

    def ids(self) -> Collection[str]:
        return self._copies.keys()

    def fetch(self, ids: Collection[str]) -> set[str]:
        """The ids that have a record."""
        return self._copies_or_raise.keys() & set(ids)

    def read(self, ids: Collection[str]) -> dict[str, bytes]:
        return {trial: self._record(trial) for trial in ids if trial in self._copies_or_raise}

    @functools.cached_property
    def _copies(self) -> dict[str, list[StoredFile]]:
        copies: dict[str, list[StoredFile]] = {}
        for path in files_under(self._folder):
            for trial, copy in _copies_in(path):
                copies.setdefault(trial, []).append(copy)
        return copies

    @property
    def _copies_or_raise(self) -> dict[str, list[StoredFile]]:
        if not self._copies:
            raise hab.HabError(
                f"{self._folder} has no trial records.", "Put files such as NCT90000001.xml in trials/, or in a zip."
            )
        return self._copies

    def _record(self, trial: str) -> bytes:
        first, *others = self._copies[trial]
        record = first.read()
        for other in others:
            if other.read() != record:
                raise hab.HabError(f"{trial} has two different records: {first} and {other}.", "Remove one.")
        head = decode_strictly(record, first)[:4096].lstrip()
        if not head.startswith("<") or re.match(r"(?i)<(!doctype )?html", head):
            raise hab.HabError(f"{first} is not a trial's XML record.", "If it is a download, fetch it again.")
        if (named := _NCT_ID_TAG.search(head)) and named[1].upper() != trial:
            raise hab.HabError(f"{first} holds the record of {named[1]}.", "Rename or replace it.")
        # The exclusions come late in a record, so a truncated record would admit patients whom the trial does not.
        if (root := _ROOT.search(head)) and f"</{root[1]}".encode() not in record:
            raise hab.HabError(f"{first} is cut short: it has no </{root[1]}>.", "If it is a download, fetch it again.")
        return record


def _copies_in(path: Path) -> list[tuple[str, StoredFile]]:
    if path.suffix.lower() == ".zip":
        facts = path.stat()
        return _copies_in_zip(path, (facts.st_ino, facts.st_size, facts.st_ctime_ns))
    return [(trial, StoredFile(path))] if (trial := trial_in(path.name)) else []


@functools.lru_cache(maxsize=16)
def _copies_in_zip(path: Path, _version: object) -> list[tuple[str, StoredFile]]:
    """Listing a snapshot's zips takes seconds, and one command may open their folder several times."""
    return [(trial, file) for file in zip_members(path) if (trial := trial_in(file.name))]


def zip_members(path: Path) -> Iterator[StoredFile]:
    try:
        archive = zipfile.ZipFile(path)
    except UNREADABLE as error:
        raise hab.HabError(f"Cannot read {path}: {error}.", "If it is a download, fetch it again.") from error
    return (StoredFile(path, (archive, member)) for member in archive.infolist())


def files_under(folder: Path) -> Iterator[Path]:
    """Regular files at any depth, except hidden files. Follows links, but not in a loop."""

    def refuse(error: OSError) -> None:
        raise hab.HabError(f"Cannot read {error.filename}: {error.strerror}.", "Check the path.") from error

    seen = set()
    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        real = Path(parent).resolve()
        if real in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        yield from (path for name in sorted(names) if name[0] != "." and (path := Path(parent, name)).is_file())


def record_files(folder: Path) -> Iterator[Path]:
    """The files that may hold records, in any format."""
    for path in files_under(folder):
        if path.suffix.lower() == ".zip" or trial_in(path.name) or _holds_studies(StoredFile(path), folder):
            yield path
        elif path.suffix.lower() in _OTHER_FORMS and path.relative_to(folder).parts[0].lower() == "trials":
            say_once(f"Warning: {path} is not read. Records must be JSON or XML, as they are or in a zip.")


def read_studies(path: Path, folder: Path) -> Iterator[tuple[str, Trial]]:
    """Each study in a file or a zip, with its place."""
    for file in zip_members(path) if path.suffix.lower() == ".zip" else [StoredFile(path)]:
        if file.member and file.name.lower().endswith(".zip") and not file.name.startswith("."):
            say_once(f"Warning: {file} is not read. Take it out of the outer zip.")
        elif _holds_studies(file, folder):
            for number, study in enumerate(_objects(file), 1):
                yield (where := f"{file}, study {number}"), _checked_study(from_json(study), file, where)


def _holds_studies(file: StoredFile, folder: Path) -> bool:
    """Whether a JSON file holds studies. A source's folder may also have topics, indexes and runs."""
    if file.name.startswith(".") or not file.name.lower().endswith(_JSON_SUFFIXES):
        return False
    if _NAMED_AS_STUDIES.match(file.name) or file.path.relative_to(folder).parts[0].lower() == "trials":
        return True
    try:
        # A download that was saved as UTF-16 must be refused, and not skipped.
        return _SECTION.search(_head(file).replace("\0", "")) is not None
    except UNREADABLE as error:
        raise hab.HabError(f"Cannot read {file}: {error}.", "Replace it with a good copy.") from error


def _head(file: StoredFile) -> str:
    with file.open() as opened:
        head = opened.read(_HEAD_BYTES)
    return decode(head)


def _objects(file: StoredFile) -> Iterator[object]:
    try:
        if not file.size:
            raise hab.HabError(f"{file} is empty.", _FIX)
        with file.open() as opened:
            found = stream_json_objects(opened, file, _FIX, items_key="studies", max_object_bytes=MAX_RECORD_BYTES)
            yield from (study for _, study in found)
    except UNREADABLE as error:
        raise hab.HabError(f"Cannot read {file}: {error}.", _FIX) from error


def _checked_study(trial: Trial, file: StoredFile, where: str) -> Trial:
    if not TRIAL_ID.fullmatch(trial.id):
        problem = f"{trial.id[:80]!r} is not NCT and 8 digits" if trial.id else "it has no id"
        raise hab.HabError(
            f"{where}: {problem}.", "The id is protocolSection.identificationModule.nctId, or BEIR's _id."
        )
    if TRIAL_ID.fullmatch(named := file.name.rpartition(".")[0].upper()) and named != trial.id:
        raise hab.HabError(f"{file} holds the record of {trial.id}.", "Rename or replace it.")
    return trial
