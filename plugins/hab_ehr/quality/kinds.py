"""The kinds of error, by family, and planting a task's share of them."""

from collections.abc import Callable

from attrs import frozen

from hab_ehr.quality import conflicts, demographics, impossible
from hab_ehr.quality.draft import Draft, Planted


@frozen
class Kind:
    plant: Callable[[Draft], Planted | None]
    #: For the instruction of a task that names its kinds.
    description: str
    #: A task has few patients, so it has one error of a kind that takes a whole patient.
    is_single: bool = False

    @property
    def name(self) -> str:
        return self.plant.__name__


#: Errors in `patients` come first, so that no other error is planted in those patients' rows.
KINDS = {
    "demographics": (
        Kind(demographics.child_age, "A child's age, for a patient whose record is an adult's.", is_single=True),
        Kind(demographics.flipped_sex, "A `gender` that the rest of the patient's record contradicts.", is_single=True),
        Kind(demographics.other_sex_range, "A laboratory result with the reference range of the other sex."),
        Kind(demographics.other_sex_drug, "A prescription that only the other sex can be given.", is_single=True),
        Kind(demographics.other_sex_diagnosis, "A diagnosis that only the other sex can have."),
        Kind(demographics.newborn_diagnosis, "A newborn's diagnosis in an adult."),
    ),
    "impossible": (
        Kind(impossible.swapped_pressures, "A systolic and a diastolic pressure that have changed places."),
        Kind(impossible.extreme_value, "A laboratory value or a vital sign that no living patient has."),
        Kind(impossible.shifted_decimal, "A value that is impossible because its decimal point has moved."),
        Kind(impossible.other_unit, "A value that is impossible because it is in another unit than its label says."),
        Kind(impossible.wrong_unit, "An ordinary value with a unit label that makes it impossible."),
        Kind(impossible.overdose, "A prescription for 100 times the dose."),
    ),
    "conflicts": (
        Kind(conflicts.weight_jump, "Two weights of a patient, at most an hour apart, that cannot both be true."),
        Kind(conflicts.blood_count_disagrees, "A hemoglobin, hematocrit and MCHC of one specimen that do not fit."),
        Kind(conflicts.chart_disagrees, "A laboratory result that differs from its copy in `chartevents`."),
        Kind(conflicts.duplicate_result, "Two different results of one test on one specimen."),
    ),
}


def kinds_of(family: str) -> list[Kind]:
    return [kind for name, kinds in KINDS.items() if family in (name, "combined") for kind in kinds]


def plant_errors(draft: Draft, family: str) -> list[tuple[str, Planted]]:
    """One error of each kind on the easy level, two on the medium and three on the hard, as far as rows suit."""
    errors = []
    for kind in kinds_of(family):
        for _ in range(1 if kind.is_single else draft.level + 1):
            if error := kind.plant(draft):
                draft.reserve(error)
                errors.append((kind.name, error))
    return errors
