"""Small synthetic data sets in their publishers' layouts. They describe no real person."""

import random
from collections.abc import Iterator
from pathlib import Path

from hab_automd.packages import as_csv
from hab_automd.releases import SETS

_STAYS_IN_A_SET = 300
_PATIENTS = 400
#: Each parameter's usual value, how far one unit of illness moves it, and the most hours between its measurements.
_SIGNS = {
    "HR": (85, 12, 9),
    "NIMAP": (78, -5, 9),
    "Temp": (37.2, 0.5, 12),
    "GCS": (11, -1.2, 12),
    "BUN": (30, 7, 16),
    "Creatinine": (1.3, 0.25, 16),
}
_DRUGS = (
    *("metformin", "repaglinide", "nateglinide", "chlorpropamide", "glimepiride", "acetohexamide", "glipizide"),
    *("glyburide", "tolbutamide", "pioglitazone", "rosiglitazone", "acarbose", "miglitol", "troglitazone"),
    *("tolazamide", "examide", "citoglipton", "insulin", "glyburide-metformin", "glipizide-metformin"),
    *("glimepiride-pioglitazone", "metformin-rosiglitazone", "metformin-pioglitazone"),
)


class _Draws:
    """Random values from `random()` and arithmetic alone, which are the same in every Python."""

    def __init__(self, seed: int) -> None:
        self._uniform = random.Random(seed).random

    def below(self, limit: int) -> int:
        return int(self._uniform() * limit)

    def among(self, *choices: str) -> str:
        return choices[self.below(len(choices))]

    def bell(self) -> float:
        """Nearly a standard normal."""
        return 2 * (self._uniform() + self._uniform() + self._uniform()) - 3


def write_stays(folder: Path) -> Path:
    """Write stays as the PhysioNet Challenge 2012 lays them out. Every sign adds a little to every outcome."""
    draws = _Draws(2012)
    for number, letter in enumerate(SETS):
        (folder / f"set-{letter}").mkdir(parents=True)
        outcomes = []
        for record in range(1000 * (number + 1), 1000 * (number + 1) + _STAYS_IN_A_SET):
            age, signs = 20 + draws.below(70), {name: draws.bell() for name in _SIGNS}
            illness = (age - 55) / 20
            for level in signs.values():
                illness += level
            rows = sorted(_events(draws, record, age, signs, illness), key=lambda row: row[0])
            lines = ([f"{minutes // 60:02d}:{minutes % 60:02d}", name, value] for minutes, name, value in rows)
            (folder / f"set-{letter}" / f"{record}.txt").write_bytes(as_csv(["Time", "Parameter", "Value"], lines))
            days, risk = max(3, round(11 + 2 * illness + 2 * draws.bell())), illness + draws.bell()
            survival = days - 1 if risk > 1.5 else days + 1 + draws.below(300) if risk > 0.5 else -1
            outcomes.append([record, round(14 + illness), round(7 + illness / 2), days, survival, int(risk > 1.5)])
        header = ["RecordID", "SAPS-I", "SOFA", "Length_of_stay", "Survival", "In-hospital_death"]
        (folder / f"Outcomes-{letter}.txt").write_bytes(as_csv(header, outcomes))
    return folder


def _events(
    draws: _Draws, record: int, age: int, signs: dict[str, float], illness: float
) -> Iterator[tuple[int, str, float]]:
    height = 150 + draws.below(45) if draws.below(2) else -1
    admission = {"RecordID": record, "Age": age, "Gender": draws.below(2), "Height": height}
    for name, value in (admission | {"ICUType": 1 + draws.below(4), "Weight": 50 + draws.below(60)}).items():
        yield 0, name, value
    for name, (usual, step, hours) in _SIGNS.items():
        minutes = 1 + draws.below(120)
        while minutes <= 48 * 60:
            yield minutes, name, round(usual + step * (signs[name] + draws.bell() / 4), 1)
            minutes += 60 + draws.below(hours * 60)
    if illness + 2 * draws.bell() > 2:
        yield 240 + draws.below(44 * 60), "NIMAP", 45 + draws.below(10)
    if not draws.below(4):
        yield 1 + draws.below(240), "MechVent", 1


def encounters() -> str:
    """Encounters as in UCI's `diabetic_data.csv`. Earlier admissions and emergencies make a readmission likelier."""
    draws, rows = _Draws(130), list[dict[str, object]]()
    for patient in [1 + draws.below(_PATIENTS) for _ in range(_PATIENTS * 3 // 2)]:
        inpatient, emergency = draws.below(5), draws.below(3)
        is_early = inpatient + emergency + draws.bell() > 4.5
        rows.append(
            {
                "encounter_id": 5000 + len(rows),
                "patient_nbr": patient,
                "race": draws.among("Caucasian", "AfricanAmerican", "Asian", "?"),
                "gender": draws.among("Female", "Male"),
                "age": draws.among("[40-50)", "[50-60)", "[60-70)", "[70-80)"),
                "weight": "?",
                **{f"{name}_id": 1 + draws.below(3) for name in ("admission_type", "discharge_disposition")},
                "admission_source_id": 1 + draws.below(7),
                "time_in_hospital": 1 + draws.below(14),
                "payer_code": draws.among("MC", "?"),
                "medical_specialty": draws.among("Cardiology", "?"),
                **{f"num_{name}": draws.below(20) for name in ("lab_procedures", "procedures", "medications")},
                "number_outpatient": draws.below(3),
                "number_emergency": emergency,
                "number_inpatient": inpatient,
                **{f"diag_{number}": draws.among("250.01", "428", "V57", "38", "?") for number in (1, 2, 3)},
                "number_diagnoses": 1 + draws.below(9),
                "max_glu_serum": draws.among("None", "Norm", ">200"),
                "A1Cresult": draws.among("None", "Norm", ">7", ">8"),
                **{drug: draws.among("No", "No", "No", "Steady", "Up", "Down") for drug in _DRUGS},
                "change": draws.among("No", "Ch"),
                "diabetesMed": draws.among("No", "Yes"),
                "readmitted": "<30" if is_early else draws.among("NO", ">30"),
            }
        )
    return as_csv(rows[0], (row.values() for row in rows)).decode()
