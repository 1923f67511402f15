"""Who is still at risk of an outcome at the time of the prediction, and who then has it."""

import numpy as np

from hab_automd.physionet2012 import Flags, Stays
from hab_ehr.events.outcomes import IMPLAUSIBLE_PRESSURE, LAST_HOUR, LONG_STAY_DAYS, LOW_PRESSURE

_NOT_RECORDED = -1


def cohort(stays: Stays, outcome: str, hour: int) -> tuple[Flags, Flags]:
    """For each stay, whether it can be asked about at that hour, and its label."""
    to_death, in_hospital = stays.days_to_death, stays.days_in_hospital
    has_died, has_left = ((days != _NOT_RECORDED) & (days * 24 < hour) for days in (to_death, in_hospital))
    present = ~has_died & ~has_left
    match outcome:
        case "hospital_death":
            return present, stays.died_in_hospital
        case "death_in_a_year":
            return present, (to_death != _NOT_RECORDED) & (to_death <= 365)
        case "long_stay":
            return present & (in_hospital != _NOT_RECORDED), in_hospital > LONG_STAY_DAYS
        case "hypotension":
            return present & ~_has_had_low_pressure(stays, hour), _has_had_low_pressure(stays, LAST_HOUR)
    raise ValueError(f"{outcome} is not an outcome")


def _has_had_low_pressure(stays: Stays, hour: int) -> Flags:
    events = stays.events
    is_low = events.of("MAP", "NIMAP") & (events.value > IMPLAUSIBLE_PRESSURE) & (events.value < LOW_PRESSURE)
    return np.bincount(events.stay[is_low & (events.minutes <= hour * 60)], minlength=len(stays.ids)) > 0
