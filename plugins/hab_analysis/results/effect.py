"""The effect of one factor, such as the instruction, with every other held equal."""

import itertools
from collections.abc import Sequence

from attrs import evolve, frozen

import hab
from hab.record.query import Entry, split
from hab.record.variants import DEFAULT
from hab.terminal import listed
from hab_analysis.results import stats
from hab_analysis.results.comparison import Comparison, compare_pairs
from hab_analysis.results.pairing import level, pair_up, varying

_MOST_LEVELS = 20


@frozen(kw_only=True)
class Effect:
    """Each level of a factor against each other, on one suite. `best` is the level that beats all the others."""

    suite: str
    factor: str
    levels: Sequence[str]
    best: str | None
    comparisons: Sequence[Comparison]

    def conclusion(self) -> str:
        if self.best is None:
            return f"These tasks do not show which {self.factor} is {'better' if len(self.levels) == 2 else 'best'}."
        return f"The {'better' if len(self.levels) == 2 else 'best'} {self.factor} is {self.best}."

    def to_json(self) -> hab.Json:
        return {"suite": self.suite, "factor": self.factor, "levels": self.levels, "best": self.best}


def effects(entries: Sequence[Entry], factor: str) -> list[Effect]:
    """One for each suite in which two levels of `factor` were tried alike. The entries must be fresh ones."""
    agents = dict.fromkeys(entry.agent for entry in entries)
    factors = [*varying(agents), *["variant"] * (len(agents) > 1)]
    if factor not in factors:
        fix = f"Give one of: {', '.join(factors)}." if factors else "Give runs that hold two variants or more."
        raise hab.HabError(f"No two variants here differ in {factor}.", fix)
    others = [] if factor == "variant" else [name for name in factors[:-1] if name != factor]
    suites = sorted(split(entries, lambda entry: entry.attempt.suite).items())
    if found := [each for suite, own in suites if (each := _effect(suite, own, factor, others)).comparisons]:
        return found
    raise hab.HabError(
        f"No task was scored for two variants that differ in {factor} alone.",
        "`hab resume` adds variants to a run, and `--factor variant` compares them as they are.",
    )


def _effect(suite: str, entries: Sequence[Entry], factor: str, others: Sequence[str]) -> Effect:
    by_agent = split(entries, lambda entry: entry.agent)
    agents = split(by_agent, lambda agent: level(agent, factor))
    levels = sorted(agents, key=lambda name: (name != DEFAULT, float(name) if name.isdecimal() else 0, name))
    if len(levels) > _MOST_LEVELS:
        cause = f"The factor {factor} has over {_MOST_LEVELS} levels ({listed(levels)})."
        raise hab.HabError(cause, "Choose among them with --where.")
    sides = {name: [entry for agent in own for entry in by_agent[agent]] for name, own in agents.items()}
    found = [
        comparison
        for a, b in itertools.combinations(levels, 2)
        for comparison in compare_pairs(pair_up(sides[a], sides[b], others), (a, b), factor)
    ]
    adjusted = stats.holm([each.p_value for each in found])
    found = [evolve(each, adjusted_p_value=p_value) for each, p_value in zip(found, adjusted, strict=True)]
    # A level that met no other, such as the model of a baseline, is no rival.
    levels = [name for name in levels if any(name in (each.a.name, each.b.name) for each in found)]
    unmet = [f"Left out, as nothing was run alike: the {factor} {name}." for name in agents if name not in levels]
    found = [evolve(each, notes=[*each.notes, *unmet]) for each in found]
    wins = [each.ahead.name for each in found if each.ahead]
    best = next((name for name in levels if wins.count(name) == len(levels) - 1), None)
    return Effect(suite=suite, factor=factor, levels=levels, best=best, comparisons=found)
