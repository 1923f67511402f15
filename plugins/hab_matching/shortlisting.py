"""What a clinician is shown of an answer, in a shortlist or a review sheet: open trials first, and the verdicts."""

import functools
import textwrap
from collections import Counter
from collections.abc import Sequence

from hab_matching.criteria.verdicts import CriterionVerdict, is_quoted
from hab_matching.task_files import Inputs
from hab_matching.trials import Trial, parse_trial

#: Patients mostly share their records.
read_trial = functools.lru_cache(maxsize=4096)(parse_trial)

_CRITERION_CHARS = 400
_OUTCOMES = ("against", "to check", "clear")


def tier(trial: Trial) -> int:
    """0 if it is open, 2 if it is closed, and 1 if nobody knows."""
    return (not trial.is_open) + trial.is_closed


def open_first(ranking: Sequence[str], inputs: Inputs, top: int) -> list[str]:
    """The first `top` trials by tier, and within a tier by rank."""
    tiers: tuple[list[str], ...] = ([], [], [])
    for trial in ranking:
        tiers[tier(read_trial(inputs.record(trial)))].append(trial)
        if len(tiers[0]) == top:
            break
    return [trial for each in tiers for trial in each][:top]


def tally(verdicts: Sequence[CriterionVerdict]) -> str:
    """Such as `1 against, 3 to check, 5 clear`. A whole text stands for many criteria, so it is named apart."""
    counts = Counter(_outcome(each) for each in verdicts if each.kind != "whole")
    whole = [f"whole text {_outcome(each) or 'to check'}" for each in verdicts if each.kind == "whole"]
    return ", ".join([*whole, *(f"{counts[outcome]} {outcome}" for outcome in _OUTCOMES if counts[outcome])])


def spelled_out(verdicts: Sequence[CriterionVerdict], note: str) -> str:
    """A line for each criterion that applies, with those against the patient first."""
    lines = []
    for outcome in _OUTCOMES:
        for each in (each for each in verdicts if _outcome(each) == outcome):
            quotes = [
                f'"{words}"' + ("" if is_quoted(words, note) else " (not in the note)") for words in each.evidence
            ]
            found = "" if outcome == "to check" else f", {each.verdict.replace('_', ' ')}"
            cited = f" Note: {'; '.join(quotes)}" if quotes else ""
            criterion = textwrap.shorten(each.criterion, _CRITERION_CHARS, placeholder=" [cut]").rstrip(".;,")
            lines.append(f"{outcome.capitalize()} ({each.kind}{found}): {criterion}.{cited}")
    return "\n".join(lines)


def _outcome(verdict: CriterionVerdict) -> str:
    if verdict.rules_out:
        return "against"
    return {"not_enough_information": "to check", "not_applicable": ""}.get(verdict.verdict, "clear")
