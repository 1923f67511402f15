"""Finding and reading studies in JSON, in every form that the registry and BEIR give them."""

import re
from collections.abc import Iterator
from pathlib import Path

import hab
from hab.files import decode
from hab.files.json_files import stream_json_objects
from hab_matching.cohorts.ids import MAX_RECORD_BYTES, TRIAL_ID, trial_in
from hab_matching.cohorts.judgments import say_once
from hab_matching.cohorts.local import UNREADABLE, StoredFile, files_under, zip_members
from hab_matching.trials import Trial
from hab_matching.trials.from_json import from_json

_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_NAMED_AS_STUDIES = re.compile(r"NCT[0-9]{8}|corpus\.|ctg-studies|page-[0-9]{4}\.", re.IGNORECASE)
_SECTION = re.compile(r'"(?:protocol|results|annotation|document|derived)Section"')
_OTHER_FORMS = (".csv", ".tsv", ".xlsx", ".ris", ".gz", ".tgz", ".tar", ".bz2", ".xz", ".7z", ".rar")
_HEAD_BYTES = 4096
_FIX = "Download it again from ClinicalTrials.gov as JSON, with all fields."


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
                yield (where := f"{file}, study {number}"), _checked(from_json(study), file, where)


def _holds_studies(file: StoredFile, folder: Path) -> bool:
    """A source's folder also has JSON of other kinds, such as topics, indexes and runs."""
    if file.name.startswith(".") or not file.name.lower().endswith(_JSON_SUFFIXES):
        return False
    if _NAMED_AS_STUDIES.match(file.name) or file.path.relative_to(folder).parts[0].lower() == "trials":
        return True
    try:
        # A download that was saved as UTF-16 must be refused, and not passed over.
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


def _checked(trial: Trial, file: StoredFile, where: str) -> Trial:
    if not TRIAL_ID.fullmatch(trial.id):
        problem = f"{trial.id[:80]!r} is not NCT and 8 digits" if trial.id else "it has no id"
        raise hab.HabError(
            f"{where}: {problem}.", "The id is protocolSection.identificationModule.nctId, or BEIR's _id."
        )
    if TRIAL_ID.fullmatch(named := file.name.rpartition(".")[0].upper()) and named != trial.id:
        raise hab.HabError(f"{file} holds the record of {trial.id}.", "Rename or replace it.")
    return trial
