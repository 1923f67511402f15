"""Reading MedRBench's case reports."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

from attrs import frozen

import hab
from hab.files.downloads import Download
from hab.files.sources import by_name, files_in, read_records, slug, source_paths

type Kind = Literal["diagnosis", "treatment"]

_SAMPLE = Path(__file__).with_name("sample.json")
_PUBLISHED = (
    "https://raw.githubusercontent.com/MAGIC-AI4Med/MedRBench/1eb1162059d9d2ef83a2879bd7813c68f0b69599/data/MedRBench"
)
_PUBLISHED_COUNTS = {
    "diagnosis_957_cases_with_rare_disease_491.json": 957,
    "treatment_496_cases_with_rare_disease_165.json": 496,
}
_REFERENCES: dict[Kind, str] = {"diagnosis": "diagnosis_results", "treatment": "treatment_plan_results"}
# In lower case, the words are a heading only at the start of a line, since some summaries use them in a sentence.
_TESTS_HEADING = re.compile(r"^(?:.*Ancillary Tests|[^A-Za-z\n]*(?i:ancillary tests))", re.MULTILINE)


@frozen(kw_only=True)
class CaseReport:
    """One case. The report's other fields give the answer away, so they are never read."""

    id: str
    kind: Kind
    summary: str
    reference: str
    body_systems: tuple[str, ...]
    is_rare: bool
    is_sample: bool

    def names_reference(self, text: str) -> bool:
        """Whether `text` contains the reference, ignoring case and punctuation."""
        return _words(self.reference) in _words(text)

    def may_give_away(self, result: str) -> bool:
        """Whether a test result contains the reference, or mentions a diagnosis at all."""
        return self.names_reference(result) or bool(re.search(r"\bdiagnos(is|es|ed)\b", result, re.IGNORECASE))

    def split_at_tests(self) -> tuple[str, str]:
        """The summary before its first line about ancillary tests, and from that line on."""
        if not (heading := _TESTS_HEADING.search(self.summary)) or not heading.start():
            fix = "Start a line with 'Ancillary Tests' between the history and the results, or use the mode oracle."
            raise hab.HabError(f"The results in the summary of {self.id} cannot be hidden.", fix)
        return self.summary[: heading.start()].rstrip(), self.summary[heading.start() :]


def reports(selection: hab.Selection) -> dict[str, CaseReport]:
    """The cases by task id, from the chosen sources or else from the published dataset."""
    found: list[tuple[Path, CaseReport]] = []
    for source in source_paths(selection, _SAMPLE):
        read = [(path, report) for path in files_in(source, ".json") for report in _read(path)]
        if not read:
            fix = "Give JSON files that map each case's id to an object with `generate_case`."
            raise hab.HabError(f"{source} has no MedRBench cases.", fix)
        found += read
    return by_name((f"medrbench_{r.kind}_{slug(r.id)}", str(path), r) for path, r in found or _published())


def _published() -> Iterator[tuple[Path, CaseReport]]:
    for name, count in _PUBLISHED_COUNTS.items():
        path = Download(f"{_PUBLISHED}/{name}").path()
        try:
            if len(read := list(_read(path))) != count:
                raise hab.HabError(f"The download of {name} has {len(read)} cases, not {count}.", "Check HAB_MIRROR.")
        except hab.HabError:
            path.unlink(missing_ok=True)
            raise
        yield from ((path, report) for report in read)


def _read(path: Path) -> Iterator[CaseReport]:
    for _, record in read_records(path):
        # The publisher's folder also holds JSON of other kinds.
        if any(isinstance(case, dict) and "generate_case" in case for case in record.values()):
            yield from (_report(path, name, case) for name, case in record.items())


def _report(path: Path, name: str, case: Any) -> CaseReport:
    texts = case.get("generate_case") if isinstance(case, dict) else None
    filled = {key: text for key, text in texts.items() if _words(text)} if isinstance(texts, dict) else {}
    kind = next((kind for kind, key in _REFERENCES.items() if key in filled), None)
    if kind is None or "case_summary" not in filled:
        wanted = f"`generate_case` needs the texts `case_summary` and `{'` or `'.join(_REFERENCES.values())}`."
        raise hab.HabError(f"{path}: the case {name} is incomplete.", wanted)
    systems = case.get("body_category") or ["Unclassified"]
    return CaseReport(
        id=name,
        kind=kind,
        summary=filled["case_summary"].replace("\r\n", "\n").strip(),
        reference=filled[_REFERENCES[kind]].strip(),
        body_systems=tuple(dict.fromkeys(map(str, systems if isinstance(systems, list) else [systems]))),
        is_rare=bool(case.get("checked_rare_disease")),
        is_sample=path == _SAMPLE,
    )


def _words(text: object) -> str:
    return " ".join(re.findall(r"\w+", text.casefold())) if isinstance(text, str) else ""
