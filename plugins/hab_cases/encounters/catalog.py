"""The cases in a selection: the sample, AgentClinic's, and the user's own in either schema."""

import hashlib
from collections.abc import Iterator, Mapping
from pathlib import Path

import attrs
from attrs import field, frozen

import hab
from hab.files.sources import SAMPLE_FACTS, by_name, files_in, read_records, slug, source_paths
from hab_cases.encounters import agentclinic
from hab_cases.encounters.agentclinic import FILE, RELEASE
from hab_cases.encounters.patients import Patient, parse_nested, presentation, read_patient

#: The source that downloads AgentClinic's cases, unless there is a folder of that name.
_DOWNLOAD = "agentclinic"
_SAMPLE = Path(__file__).with_name("sample.json")
_FOLDER_FACTS = {
    "dataset": "Cases in CareBench's schema",
    "licence": "That of the cases; CareBench's is CC BY-NC-SA 4.0",
    "quote_warning": "Trajectories quote the cases. CareBench's own may not be used commercially.",
}

#: A task id, the place of its record, and the case.
type _Entry = tuple[str, str, Encounter]


@frozen
class Encounter:
    """One case: what the agent is told, what is hidden, and the metadata."""

    presentation: str
    patient: Patient
    facts: hab.Json
    terms: hab.Json
    #: The texts that name the diagnosis, by where they stand.
    giveaways: Mapping[str, list[str]] = field(factory=dict)


def encounters(selection: hab.Selection) -> dict[str, Encounter]:
    """The cases by task id."""
    return by_name(entry for source in _sources(selection) for entry in _entries(source))


def is_published(selection: hab.Selection) -> bool:
    return all(source in (None, _SAMPLE) or _is_release(_files(source)) for source in _sources(selection))


def _sources(selection: hab.Selection) -> list[Path | None]:
    """None stands for the download."""
    own = tuple(name for name in selection.sources if name != _DOWNLOAD or Path(name).exists())
    paths: list[Path | None] = [*source_paths(attrs.evolve(selection, sources=own), _SAMPLE)]
    return [None, *paths] if own != selection.sources else paths or [_SAMPLE]


def _files(source: Path | None) -> list[Path]:
    if source is None:
        return [RELEASE.files[FILE].download()]
    # The publisher's folder also holds the first half of these cases again, and cases of other kinds.
    return [source / FILE] if (source / FILE).is_file() else files_in(source, ".json", ".jsonl")


def _is_release(files: list[Path]) -> bool:
    return len(files) == 1 and RELEASE.files[FILE].matches(files[0])


def _entries(source: Path | None) -> Iterator[_Entry]:
    files = _files(source)
    records = [(path, *numbered) for path in files for numbered in enumerate(read_records(path), 1)]
    if not records:
        fix = "Give JSON or JSON Lines files of CareBench or AgentClinic records."
        raise hab.HabError(f"{source} has no cases.", fix)
    is_release = _is_release(files)
    for path, number, (place, record) in records:
        if is_release:
            yield _clinic_entry(f"agentclinic_{number:03}", place, record, RELEASE.facts)
        elif agentclinic.RECORD_KEY in record:
            yield _clinic_entry(f"{slug(path.stem)}_{number:03}", place, record, RELEASE.other_facts(path))
        else:
            yield _carebench_entry(place, record, SAMPLE_FACTS if source == _SAMPLE else _FOLDER_FACTS)


def _clinic_entry(name: str, place: str, record: hab.Json, terms: hab.Json) -> _Entry:
    case = agentclinic.read_case(record, place)
    giveaways = case.giveaways()
    facts = {"diagnosis_in_case": bool(giveaways), "diagnosis_stands_in": list(giveaways) or ["nowhere"]}
    terms = {**terms, "subject": _subject(case.patient_id)}
    return f"encounters_{name}", place, Encounter(case.presentation, case.patient, facts, terms, giveaways)


def _carebench_entry(place: str, record: hab.Json, terms: hab.Json) -> _Entry:
    case = parse_nested(record.get("case", record))
    if not isinstance(case, dict) or case.get("case_id") is None or not (name := slug(str(case["case_id"]))):
        raise hab.HabError(f"{place}: the record has no `case` with a `case_id`.", "Is it the right file?")
    patient = read_patient(case, place)
    facts: dict[str, object] = {key: str(case.get(key) or "unknown") for key in ("category", "difficulty")}
    facts |= {"n_evidence": len(patient.evidence), "n_red_flags": len(patient.red_flags)}
    terms = {**terms, "subject": _subject(str(case.get("patient_id") or name))}
    return f"encounters_{name}", place, Encounter(presentation(case), patient, facts, terms)


def _subject(patient_id: str) -> str:
    return f"encounters:{hashlib.sha256(patient_id.encode(errors='replace')).hexdigest()[:16]}"
