"""What `hab rescore` changed: the verdicts that flipped, and the agents' ranking."""

import itertools
from collections.abc import Mapping, Sequence

from hab.record.query import Entry, split
from hab_analysis.results import attempt_words
from hab_analysis.results.summary import Group, summarise

#: Each attempt before and after.
type Pairs = Sequence[tuple[Entry, Entry]]


def flips(pairs: Pairs) -> list[tuple[str, ...]]:
    """For each attempt whose verdict or reward changed: its task, agent, new id, and old and new verdict."""
    return sorted(
        (new.attempt.task_id, str(new.agent), new.attempt.attempt_id[:8], _verdict(old), _verdict(new))
        for old, new in pairs
        if (old.attempt.passed, old.attempt.reward) != (new.attempt.passed, new.attempt.reward)
    )


def order_of_agents(pairs: Pairs) -> list[str]:
    """Lines for each suite with several agents. Breaking or forming a tie counts as a change of order."""
    lines = []
    for part in split(pairs, lambda pair: pair[0].attempt.suite).values():
        before, after = (_ranked([pair[side] for pair in part]) for side in (0, 1))
        if len(after) < 2:
            continue
        if not before:
            lines += ["The agents have an order for the first time.", f"  after:  {_ranking_text(after)}"]
            continue
        is_same = list(map(set, _tiers(before))) == list(map(set, _tiers(after)))
        lines.append("The agents' order is the same." if is_same else "The agents' order changed.")
        lines += [f"  before: {_ranking_text(before)}", f"  after:  {_ranking_text(after)}"]
    return lines


def _verdict(entry: Entry) -> str:
    attempt = entry.attempt
    if attempt.reward is None:
        return "no verdict"
    has_own_reward = attempt.passed is not None and attempt.reward != attempt.passed
    return attempt_words.verdict(attempt) + f" ({attempt.reward:.3g})" * has_own_reward


def _ranked(entries: Sequence[Entry]) -> dict[str, Group]:
    return {str(group.agent): group for group in summarise(entries).groups if group.score is not None}


def _tiers(ranked: Mapping[str, Group]) -> list[list[str]]:
    """The agents, best first, grouped into ties."""
    return [list(tied) for _, tied in itertools.groupby(ranked, lambda name: round(ranked[name].score or 0, 9))]


def _ranking_text(ranked: Mapping[str, Group]) -> str:
    def with_score(name: str) -> str:
        group = ranked[name]
        bounds = ", bounds {:.0%} to {:.0%}".format(*group.pass_rate_bounds) if group.pass_rate_bounds else ""
        return f"{name} ({group.score:.3g})" if group.pass_rate is None else f"{name} ({group.pass_rate:.0%}{bounds})"

    return " > ".join(" = ".join(map(with_score, tied)) for tied in _tiers(ranked))
