"""The outcomes that a task may ask for. cohorts.py has who is at risk of each, and who has it."""

from attrs import frozen

#: The records end at this hour.
LAST_HOUR = 48
LONG_STAY_DAYS = 14
#: Mean arterial pressures in mmHg.
LOW_PRESSURE, IMPLAUSIBLE_PRESSURE = 55, 20


@frozen
class Outcome:
    #: Completes "Predict ...".
    question: str
    latest_hour: int = LAST_HOUR
    #: Who is left out, besides those who have died or left, for the task's description.
    left_out: str = ""


# An outcome belongs here only if the baseline beats every single variable, and a better model beats the baseline.
# A rise in creatinine and a fever fail the first test, and the start of ventilation fails the second.
OUTCOMES = {
    "hospital_death": Outcome("whether the patient dies before leaving hospital"),
    "death_in_a_year": Outcome(
        "whether the patient dies, in hospital or elsewhere, within 365 days of admission to the unit"
    ),
    "long_stay": Outcome(
        f"whether the patient stays in hospital for more than {LONG_STAY_DAYS} days from admission to the unit",
        left_out=" Stays of unknown length are left out.",
    ),
    "hypotension": Outcome(
        f"whether a mean arterial pressure (`MAP` or `NIMAP`) under {LOW_PRESSURE} mmHg is recorded later, by hour "
        f"{LAST_HOUR}",
        latest_hour=24,
        left_out=f" Patients who have had such a reading already are left out. A reading of {IMPLAUSIBLE_PRESSURE} "
        "mmHg or less is taken for an error, and does not count.",
    ),
}
