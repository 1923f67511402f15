"""AgentClinic's cases: the open release, reading a record as a patient, and finding a diagnosis that it gives away."""

import hashlib
import json
import re
from pathlib import Path

from attrs import frozen

import hab
from hab.files.releases import PublishedFile, Release
from hab.files.sources import read_records
from hab_cases.encounters.patients import Fact, Patient, as_text, findings_in

#: The key that a record of AgentClinic has.
RECORD_KEY = "OSCE_Examination"
FILE = "agentclinic_medqa_extended.jsonl"
_COMMIT = "b6570edefb940857a7c334350656b29f9d984f24"
_PLACES = {"ask": "history", "examine": "examination", "order": "tests"}
_BRACKETS = re.compile(r"\((.*?)\)")


def _records_sha256(path: Path) -> str:
    return hashlib.sha256(json.dumps([record for _, record in read_records(path)], sort_keys=True).encode()).hexdigest()


RELEASE = Release(
    dataset="AgentClinic-MedQA, extended",
    dataset_url="https://github.com/SamuelSchmidgall/AgentClinic",
    licence="MIT",
    credit="Cases: AgentClinic (Schmidgall et al. 2024), from the questions of MedQA.",
    files={
        FILE: PublishedFile(
            f"https://raw.githubusercontent.com/SamuelSchmidgall/AgentClinic/{_COMMIT}/{FILE}",
            "54a024eb2705c6c55d1988766adf4ab02ea7bbe2a28f843107b740032200f232",
            content_sha256="c90990f7066b30ddc0180a0d9a9a61b2515c3206c0148a7086ff6a894ad852aa",
            digest=_records_sha256,
        )
    },
)


@frozen
class ClinicCase:
    """A case: what the agent is told at the start, and what it must find out."""

    demographics: str
    objective: str
    patient: Patient

    @property
    def presentation(self) -> str:
        return f"{self.demographics}\n\n{self.objective}".strip()

    @property
    def patient_id(self) -> str:
        """The release has many patients twice, reworded. The two cases have the same age and diagnosis."""
        age = re.findall(r"\d+", self.demographics)[:1]
        return " ".join([*age, *sorted(_words(_BRACKETS.sub("", self.patient.diagnosis)))])

    def giveaways(self) -> dict[str, list[str]]:
        """The texts that name the diagnosis, by where they stand: `presentation`, `history`, `examination`, `tests`."""
        texts = [("presentation", self.demographics), ("presentation", self.objective)]
        texts += [(_PLACES[fact.action], fact.text) for fact in self.patient.facts]
        found: dict[str, list[str]] = {}
        for place, text in texts:
            if names_diagnosis(text, self.patient.diagnosis):
                found.setdefault(place, []).append(text)
        return found


def read_case(record: hab.Json, place: str) -> ClinicCase:
    """Fields that are not named here, such as a plan of management, give the answer away and are never shown."""
    case = record[RECORD_KEY] if isinstance(record[RECORD_KEY], dict) else {}
    actor = case.get("Patient_Actor")
    if not isinstance(actor, dict):
        raise hab.HabError(f"{place}: the case has no `Patient_Actor` object.", "Is it in AgentClinic's schema?")
    for key in ("Objective_for_Doctor", "Correct_Diagnosis"):
        if not as_text(case.get(key)):
            raise hab.HabError(f"{place}: the case has no `{key}`.", "Add it, or remove the case.")
    sections = [("ask", name, value) for name, value in actor.items() if name != "Demographics"]
    sections += [("examine", "Examination", case.get("Physical_Examination_Findings"))]
    sections += [("order", "Tests", case.get("Test_Results"))]
    facts = tuple(
        Fact(action, text, key)
        for action, name, value in sections
        for label in [name.replace("_", " ")]
        # A part of the history keeps its heading, without which "None" or "Cough" would say little.
        for key, text in findings_in(value, label, name if action == "ask" and isinstance(value, dict) else "")
    )
    patient = Patient(
        facts=facts, evidence=(), red_flags=(), diagnosis=as_text(case["Correct_Diagnosis"]), treatment=""
    )
    return ClinicCase(as_text(actor.get("Demographics")), as_text(case["Objective_for_Doctor"]), patient)


def names_diagnosis(text: str, diagnosis: str) -> bool:
    """Whether the text has every word of the diagnosis in any order, or its abbreviation or initials in capitals."""
    words = _words(_BRACKETS.sub("", diagnosis))
    initials = "".join(word[0] for word in words).upper() if len(words) > 2 else ""
    abbreviations = {initials, *filter(str.isupper, _BRACKETS.findall(diagnosis))}
    return bool(words and set(words) <= set(_words(text))) or not abbreviations.isdisjoint(re.findall(r"\w+", text))


def _words(text: str) -> list[str]:
    """In lower case, with no plural or possessive ending."""
    words = (word.removesuffix("s") for word in re.findall(r"[^\W_]+", text.casefold()))
    return [word for word in words if word not in ("", "of", "the")]
