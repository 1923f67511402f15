"""The auditor with no model. It can rule a patient out by age or sex, and can never rule one in."""

import re

from attrs import frozen

import hab
from hab_matching.trials import Trial, parse_trial

_MINUTES = {"minute": 1, "hour": 60, "day": 1440, "week": 10_080, "month": 43_830, "year": 525_960}
_UNIT = "|".join(_MINUTES)
_LIMIT = re.compile(rf"(\d{{1,6}}) ({_UNIT})s?", re.IGNORECASE)
_STATED_AGE = (
    rf"(?P<number>\d{{1,3}})[ -]?(?:(?P<unit>{_UNIT})s?[ -]old\b|(?:yrs?[ -]old|yo|y/o|y\.o\.?)(?![a-z])"
    r"|(?:years? )?(?=(?-i:[MF])\b|(?:wo)?man\b|(?:fe)?male\b))"
)
# Only an age that opens the note is surely the patient's: a later one may be a relative's.
_OPENING = re.compile(
    rf"(?:(?:(?:the )?patients?(?: \w)?|pt|this|\w+) is |(?:patient|pt):? )?(?:an? )?{_STATED_AGE}", re.IGNORECASE
)
_ANOTHER_AGE = re.compile(rf"\d[ -]?(?:(?:{_UNIT})s?[ -]old|yo|y/o)\b", re.IGNORECASE)
_SENTENCE_END = re.compile(r"\.(?:\s|$)")
_DESCRIPTION_END = re.compile(r"\b(?:with|w/|who|whose|is|was|has|and|of|in|to|by|for|\w+(?:es|ts))\b|'s\b")
_SEXES = {
    **dict.fromkeys(("m", "male", "man", "boy", "gentleman"), "male"),
    **dict.fromkeys(("f", "female", "woman", "girl", "lady"), "female"),
}
_SEX_IS_NOT_PLAIN = re.compile(
    r"\btrans(?:gender|sexual|[ -](?:wo)?man)|non-?binary|intersex|\bassigned (?:fe)?male", re.I
)


@frozen
class Age:
    """Whole units: someone of 17 years is anywhere from 17 up to 18."""

    number: int
    unit: str

    @property
    def start(self) -> int:
        return self.number * _MINUTES[self.unit]

    @property
    def end(self) -> int:
        return self.start + _MINUTES[self.unit]

    def __str__(self) -> str:
        return f"{self.number} {self.unit}{'' if self.number == 1 else 's'}"


@frozen
class Patient:
    """The age and sex that a note plainly states."""

    age: Age | None = None
    sex: str | None = None


class AgeSexAuditor(hab.Auditor):
    """Votes `not_eligible` where a trial's age or sex limit rules the patient out, and otherwise abstains."""

    name = "age-sex"

    async def vote(self, topic: str, document: bytes, model: hab.Model | None) -> hab.Vote:
        patient = read_patient(topic)
        if patient == Patient():
            return hab.Vote("abstain", reason="The note does not plainly give the patient's age or sex.")
        if broken := _broken_limit(patient, parse_trial(document)):
            return hab.Vote("not_eligible", 1.0, broken)
        return hab.Vote("abstain", reason="No age or sex limit rules the patient out.")


def read_patient(note: str) -> Patient:
    """What the note's opening, or a questionnaire's fields, plainly say."""
    text = " ".join(note.split())
    patient = _from_opening(text) or _from_fields(note)
    return Patient(patient.age) if _SEX_IS_NOT_PLAIN.search(text) else patient


def _from_opening(text: str) -> Patient | None:
    opening = _OPENING.match(text)
    if not opening:
        return None
    rest = _SENTENCE_END.split(text[opening.end() :], maxsplit=1)[0].lower()
    description = _DESCRIPTION_END.split(rest, maxsplit=1)[0]
    if _ANOTHER_AGE.search(rest) or rest[len(description) :].startswith("'s"):
        return None
    sexes = (_SEXES[word] for word in re.findall(r"\w+", description)[:5] if word in _SEXES)
    return Patient(_age(opening), next(sexes, None))


def _from_fields(note: str) -> Patient:
    fields: dict[str, str] = {}
    for name, _, value in (map(str.strip, line.partition(":")) for line in note.lower().split("\n")):
        # A chart's documents may give several ages, or a relative's.
        fields[name] = value if fields.get(name, value) == value else ""
    age = re.fullmatch(_STATED_AGE, fields.get("age", "")) or re.fullmatch(
        rf"(?P<number>\d{{1,3}})(?: (?P<unit>{_UNIT})s?)?", fields.get("age", "")
    )
    return Patient(_age(age) if age else None, _SEXES.get(fields.get("sex") or fields.get("gender", "")))


def _age(found: re.Match[str]) -> Age:
    return Age(int(found["number"]), (found["unit"] or "year").lower())


def _broken_limit(patient: Patient, trial: Trial) -> str | None:
    wanted = trial.sex.lower()
    if patient.sex and wanted in ("male", "female") and wanted != patient.sex and not trial.gender_based:
        return f"The patient is {patient.sex}, and the trial takes only {wanted} participants."
    if age := patient.age:
        if (youngest := _limit(trial.minimum_age, age)) and age.end <= youngest.start:
            return f"The patient's age is {age}, and the trial's minimum is {youngest}."
        if (oldest := _limit(trial.maximum_age, age)) and age.start >= oldest.end:
            return f"The patient's age is {age}, and the trial's maximum is {oldest}."
    return None


def _limit(text: str, patient: Age) -> Age | None:
    found = _LIMIT.fullmatch(text)
    if not found:
        return None
    limit = Age(int(found[1]), found[2].lower())
    # Trials of newborns often put gestational age here.
    return None if limit.unit == "week" and patient.start < _MINUTES["year"] else limit
