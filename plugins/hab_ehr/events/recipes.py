"""The suite's options, and the tasks that they name. This reads no data."""

from typing import Annotated

from attrs import field, frozen
from attrs.validators import ge, gt, le, lt, optional

import hab
from hab_automd import prediction
from hab_ehr.draws import Draws
from hab_ehr.events.outcomes import LAST_HOUR, OUTCOMES

SUITE = "ehr-events"
_FIRST_HOUR = 6
#: Each task takes its patients from the sets A and B, or from set C, whose `subject` is held out by default.
_TRAIN_SETS, _TEST_SETS = "ab", "c"
#: No number of outcomes has a factor in common with this, so each outcome gets its turn on set C.
_TEST_EVERY = 5


@frozen(kw_only=True)
class Options(prediction.Options):
    """Which tasks to make, and what the agent gets to work with."""

    seed: Annotated[int, "Another seed gives other times and other splits."] = field(
        default=0, validator=[ge(0), lt(10**18)]
    )
    count: Annotated[int, "The number of tasks."] = field(default=10, validator=[gt(0), le(10_000)])
    outcomes: Annotated[str, f"Any of {', '.join(OUTCOMES)}, separated by commas. By default, all in turn."] = ""
    at_hour: Annotated[int | None, "The hour of the prediction. By default, the seed chooses one for each task."] = (
        field(default=None, validator=optional([ge(_FIRST_HOUR), le(LAST_HOUR)]))
    )
    sets: Annotated[str, "The sets that supply the patients: `ab` or `c`. By default, every fifth task has `c`."] = ""
    hours: Annotated[float, "The time limit, which the agent is told."] = field(default=1, validator=[gt(0), lt(1000)])
    memory_mb: Annotated[int, "The sandbox's memory."] = field(default=4096, validator=gt(0))


@frozen(kw_only=True)
class Recipe:
    """All that decides a task, besides the data."""

    seed: int
    number: int
    outcome: str
    hour: int
    sets: str

    @property
    def id(self) -> str:
        return f"events_{self.seed}_{self.number}_{self.outcome}_{self.hour}h_{self.sets}"

    @property
    def facts(self) -> hab.Json:
        return {"outcome": self.outcome, "at_hour": self.hour, "subject": f"physionet2012:{self.sets}"}


def recipes(options: Options) -> dict[str, Recipe]:
    """The tasks by id. A higher `count` adds tasks, and changes none."""
    outcomes, chosen = _outcomes(options), "".join(sorted(set(options.sets.lower()) - set(", ")))
    if chosen not in ("", _TRAIN_SETS, _TEST_SETS):
        fix = f"Give {_TRAIN_SETS} for training, or {_TEST_SETS} for the patients who are held out."
        raise hab.HabError(f"The option sets is {options.sets!r}.", fix)
    made = []
    for number in range(1, options.count + 1):
        outcome = outcomes[(number - 1) % len(outcomes)]
        drawn = Draws("events", options.seed, number).between(_FIRST_HOUR, OUTCOMES[outcome].latest_hour)
        sets = chosen or (_TRAIN_SETS if number % _TEST_EVERY else _TEST_SETS)
        made.append(Recipe(seed=options.seed, number=number, outcome=outcome, hour=options.at_hour or drawn, sets=sets))
    return {recipe.id: recipe for recipe in made}


def _outcomes(options: Options) -> list[str]:
    possible = [name for name, outcome in OUTCOMES.items() if (options.at_hour or 0) <= outcome.latest_hour]
    named = options.outcomes.replace(",", " ").split()
    for name in named:
        if name not in OUTCOMES:
            raise hab.unknown("outcome", name, OUTCOMES)
        if name not in possible:
            cause = f"The records leave too little time to predict {name} at hour {options.at_hour}."
            raise hab.HabError(cause, f"Give at_hour={OUTCOMES[name].latest_hour} or less.")
    return named or possible
