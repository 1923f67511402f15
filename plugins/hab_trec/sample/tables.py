"""Patients, trials and grades from the TOML tables beside this file.

A condition has `treatments` and `cohorts`, and a cohort names the treatments that are tried in it: each such pair is
one trial, with the criteria of all three. Grades are derived, never written down. A trial of another condition is not
relevant. A trial of the patient's condition may exclude them by age, by sex, or by a criterion written `TEXT | QUOTE`,
where the quote is the part of the note that rules them out. The patient is eligible for the other trials.
"""

import functools
import hashlib
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from attrs import frozen

_POOL_SIZE = 160
_NOT_RELEVANT, _EXCLUDED, _ELIGIBLE = 0, 1, 2


@frozen(kw_only=True)
class SamplePatient:
    """An invented patient."""

    id: str
    condition: str
    age: int
    sex: str
    note: str


@frozen(kw_only=True)
class SampleTrial:
    """An invented trial."""

    id: str
    condition: str
    cohort: str
    treatment: str
    kind: str
    description: str
    outcomes: tuple[str, ...]
    min_age: int
    max_age: int | None
    sex: str
    inclusion: tuple[str, ...]
    exclusion: tuple[str, ...]
    #: Quotes from the note of the patient with this condition, each of which fails a criterion.
    bars: tuple[str, ...]


def draw(*key: object) -> int:
    """A number that depends on the key alone. `random` does not promise that across Python versions."""
    return int.from_bytes(hashlib.sha256("/".join(map(str, key)).encode()).digest()[:8])


@functools.cache
def _conditions() -> list[dict[str, Any]]:
    paths = sorted(Path(__file__).parent.glob("*.toml"))
    return [condition for path in paths for condition in tomllib.loads(path.read_text("utf-8"))["condition"]]


def patients() -> list[SamplePatient]:
    found = [
        SamplePatient(condition=condition["name"], **{**patient, "note": " ".join(patient["note"].split())})
        for condition in _conditions()
        if (patient := condition.get("patient"))
    ]
    return sorted(found, key=lambda patient: patient.id)


@functools.cache
def trials() -> dict[str, SampleTrial]:
    return {trial.id: trial for condition in _conditions() for trial in _trials_of(condition)}


def _trials_of(condition: dict[str, Any]) -> Iterator[SampleTrial]:
    for title, cohort in condition["cohorts"].items():
        for key in cohort["try"].split():
            treatment = condition["treatments"][key]
            inclusion, exclusion = (
                [text.partition(" | ") for part in (condition, cohort, treatment) for text in part.get(side, ())]
                for side in ("include", "exclude")
            )
            youngest, _, oldest = cohort["ages"].partition("-")
            yield SampleTrial(
                id=f"NCT9{draw(condition['name'], title, key) % 10**7:07}",
                condition=condition["name"],
                cohort=title,
                treatment=treatment["name"],
                kind=treatment.get("kind", "Drug"),
                description=treatment["is"],
                outcomes=tuple(condition["outcomes"]),
                min_age=int(youngest),
                max_age=int(oldest) if oldest else None,
                sex=cohort.get("sex", "All"),
                inclusion=tuple(text for text, _, _ in inclusion),
                exclusion=tuple(text for text, _, _ in exclusion),
                bars=tuple(quote for _, _, quote in (*inclusion, *exclusion) if quote),
            )


def pool(patient: SamplePatient) -> dict[str, int]:
    """The grades of every trial of the patient's condition, and of enough others to fill the pool."""
    ranked = sorted(
        trials().values(), key=lambda trial: (trial.condition != patient.condition, draw(patient.id, trial.id))
    )
    return dict(sorted((trial.id, _grade(patient, trial)) for trial in ranked[:_POOL_SIZE]))


def _grade(patient: SamplePatient, trial: SampleTrial) -> int:
    if trial.condition != patient.condition:
        return _NOT_RELEVANT
    of_age = trial.min_age <= patient.age <= (trial.max_age or patient.age)
    return _ELIGIBLE if of_age and trial.sex in ("All", patient.sex) and not trial.bars else _EXCLUDED
