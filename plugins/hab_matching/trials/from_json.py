"""A study in the JSON of ClinicalTrials.gov's API v2, or a document of a BEIR corpus."""

import re

from hab_matching.text import clean
from hab_matching.trials.trial import Trial, unescape

_MARKDOWN_ESCAPE = re.compile(r"\\([!-/:-@\[-`{-~])")
_FIRST_HEADING = re.compile(r"(?i)\b(?:key )?(?:inclusion|exclusion|eligibility) criteria *:")


def from_json(study: object) -> Trial:
    """A field of an unexpected type counts as absent."""
    return _from_registry(section) if (section := _at(study, "protocolSection")) else _from_beir(study)


def _from_registry(section: object) -> Trial:
    def text(path: str) -> str:
        return _text(_MARKDOWN_ESCAPE.sub(r"\1", _string(_at(section, path))))

    def line(path: str) -> str:
        return _line(_at(section, path))

    def term(code: object) -> str:
        """`Not yet recruiting` for `NOT_YET_RECRUITING`, and `Phase 2` for `PHASE2`."""
        return "N/A" if code == "NA" else re.sub(r"(?<=\D)(?=\d)|_", " ", _line(code)).capitalize().strip()

    def every(path: str, *keys: str) -> tuple[str, ...]:
        items = _list(_at(section, path))
        return _lines([", ".join(_lines([_at(item, key) for key in keys])) for item in items] if keys else items)

    healthy = _at(section, "eligibilityModule.healthyVolunteers")
    return Trial(
        id=line("identificationModule.nctId").upper(),
        title=line("identificationModule.briefTitle"),
        official_title=line("identificationModule.officialTitle"),
        status=term(line("statusModule.overallStatus")),
        updated=line("statusModule.lastUpdatePostDateStruct.date"),
        study_type=term(line("designModule.studyType")),
        phase="/".join(map(term, every("designModule.phases"))),
        conditions=every("conditionsModule.conditions"),
        keywords=every("conditionsModule.keywords"),
        interventions=every("armsInterventionsModule.interventions", "name"),
        summary=text("descriptionModule.briefSummary"),
        description=text("descriptionModule.detailedDescription"),
        population=text("eligibilityModule.studyPopulation"),
        criteria=text("eligibilityModule.eligibilityCriteria"),
        sex=term(line("eligibilityModule.sex")),
        gender_based=_at(section, "eligibilityModule.genderBased") is True,
        gender_description=text("eligibilityModule.genderDescription"),
        minimum_age=line("eligibilityModule.minimumAge"),
        maximum_age=line("eligibilityModule.maximumAge"),
        healthy_volunteers=("Yes" if healthy else "No") if isinstance(healthy, bool) else "",
        locations=every("contactsLocationsModule.locations", "facility", "city", "state", "country"),
    )


def _from_beir(document: object) -> Trial:
    """BEIR has only a title and a text. Cohorts of trials often repeat the text's parts under `metadata`."""
    text = _string(_at(document, "text"))
    start = found.start() if (found := _FIRST_HEADING.search(text)) else len(text)
    summary, criteria = text[:start].removeprefix("Summary:"), text[start:]
    parts = {kind: _string(_at(document, f"metadata.{kind.lower()}_criteria")) for kind in ("Inclusion", "Exclusion")}
    parts = {kind: re.sub(rf"(?i)\A\s*+(?:{kind} criteria)?\s*+:", "", part) for kind, part in parts.items()}
    if any(map(str.strip, parts.values())):
        criteria = "\n".join(f"{kind} Criteria:\n{part}" for kind, part in parts.items() if part.strip())
    return Trial(
        id=_line(_at(document, "_id")).upper(),
        title=_line(_at(document, "title") or _at(document, "metadata.brief_title")),
        phase=_line(_at(document, "metadata.phase")),
        conditions=_lines(_list(_at(document, "metadata.diseases_list"))),
        interventions=_lines(_list(_at(document, "metadata.drugs_list"))),
        summary=_text(summary) or _text(_string(_at(document, "metadata.brief_summary"))),
        # A lone space before a paragraph is padding, and not nesting.
        criteria=_text(re.sub(r"(?m)^ (?=\S)", "", criteria)),
    )


def _at(value: object, path: str) -> object:
    for key in path.split("."):
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _string(value: object) -> str:
    return value if isinstance(value, str) else ""


def _list(value: object) -> list[object]:
    return value if isinstance(value, list) else [value]


def _text(text: str) -> str:
    """Lines keep their indentation, which shows how a list is nested."""
    text = clean(unescape(unescape(text)))
    return "\n".join(line.rstrip() for line in text.splitlines() if line.strip()).strip()


def _line(value: object) -> str:
    return " ".join(_text(_string(value)).split())


def _lines(values: list[object]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(filter(None, map(_line, values))))
