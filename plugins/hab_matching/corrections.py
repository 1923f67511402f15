"""Corrections to labels, and their effect on a task. The task's pool never changes."""

import itertools
from collections.abc import Iterable, Mapping, Sequence

import attrs
from attrs import frozen

import hab
from hab.privacy import is_restricted
from hab_matching import recipe
from hab_matching.task import verify
from hab_matching.task_files import KEY_FACTS, AnswerKey

#: The prefix of `gold_source` once a label is corrected.
CORRECTED = "corrected"


@frozen(kw_only=True)
class Correction:
    """One trial's new grade, with who gave it and why. `was` is None if the trial had no grade."""

    trial: str
    grade: int
    was: int | None = None
    reviewer: str
    reason: str = ""

    @property
    def change(self) -> str:
        return f"{self.trial} from {grade_name(self.was)} to {grade_name(self.grade)}"

    def __str__(self) -> str:
        return f"{self.change}, by {self.reviewer}" + (f": {self.reason}" if self.reason else "")


def grade_name(grade: int | None) -> str:
    return "Not judged" if grade is None else recipe.GRADE_NAMES[grade].replace("_", " ").capitalize()


def gold_with(gold: Iterable[str], grades: Mapping[str, int | None]) -> tuple[str, ...]:
    """The gold after applying these grades."""
    eligible = {trial for trial, grade in grades.items() if grade == recipe.ELIGIBLE}
    return tuple(sorted(set(gold).difference(grades) | eligible))


def new_grades(corrections: Iterable[Correction]) -> dict[str, int]:
    return {correction.trial: correction.grade for correction in corrections}


def corrected_source(gold_source: str, had_gold: bool) -> str:
    if gold_source.startswith(CORRECTED):
        return gold_source
    return f"{CORRECTED}+{gold_source}" if had_gold else CORRECTED


def corrected(case: hab.Case, corrections: Sequence[Correction]) -> hab.Case:
    if not corrections:
        return case
    old_gold, pool, graded = (case.private[f"{name}.txt"].decode().split() for name in ("gold", "pool_ncts", "grades"))
    changes, cutoff = new_grades(corrections), case.metadata.get("cutoff", verify.CUTOFF)
    grades = {trial: int(grade) for trial, grade in itertools.batched(graded, 2)} | changes
    # A pool that was drawn from judgments has a grade for every trial.
    is_picked = "pool_source" in case.metadata or len(graded) < 2 * len(pool)
    key = AnswerKey(gold_with(old_gold, changes), pool, grades, cutoff, is_picked)
    facts = {name: value for name, value in case.metadata.items() if name not in KEY_FACTS}
    # A shared index omits a restricted task's reviewers and reasons, and must still build an identical task.
    lines = (correction.change if is_restricted(case.metadata) else str(correction) for correction in corrections)
    facts |= {
        **key.facts(),
        "gold_source": corrected_source(facts["gold_source"], bool(old_gold)),
        "corrections": [*facts.get("corrections", ()), *lines],
        "corrected_trials": sorted({*facts.get("corrected_trials", ()), *changes}),
    }
    return attrs.evolve(
        case,
        private=key.files(),
        solution=recipe.lines(key.gold),
        verifier=key.verifier,
        metadata=facts,
    )
