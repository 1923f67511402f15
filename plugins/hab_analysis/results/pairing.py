"""Reading the two sides of a comparison, and pairing their variants."""

import glob
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from attrs import frozen

import hab
from hab.record.query import Entry, read_apart, split
from hab.record.variants import DEFAULT, REVISION_KEYS, Variant
from hab.terminal import count, listed, say
from hab.where import Where
from hab_analysis.results import stats
from hab_analysis.results.by_task import TaskResult, by_task
from hab_analysis.results.suite_columns import columns_of

#: The factors that `--a` and `--b` take as keys.
_FILTERS = ("harness", "model", "instruction", *REVISION_KEYS)
#: Stands for a variant's name without its revision. No option can be called this.
_NAME = "variant name"


@frozen
class Pair:
    """One variant from each side, with the common settings `shared`. A side that has no such variant is empty."""

    suite: str
    shared: str
    a: Mapping[str, TaskResult]
    b: Mapping[str, TaskResult]

    @property
    def has_pass_mark(self) -> bool:
        return all(task.verdicts for side in (self.a, self.b) for task in side.values() if task.rewards)

    def values(self, is_rate: bool) -> tuple[dict[str, float], dict[str, float]]:
        """Each side's pass rate or mean reward, on the tasks for which it has one."""
        before, after = (
            {
                task: stats.mean(known)
                for task, result in side.items()
                if (known := result.verdicts if is_rate else result.rewards)
            }
            for side in (self.a, self.b)
        )
        return before, after


def open_runs(side: str) -> list[hab.Run]:
    """Open a folder, a glob, or a comma-separated list of either."""
    if Path(side).exists():
        return [hab.Run.open(Path(side), results=True)]
    parts = [str(Path(part.strip()).expanduser()) for part in side.split(",")]
    return [hab.Run.open(Path(name), results=True) for part in parts for name in sorted(glob.glob(part)) or [part]]  # noqa: PTH207


def read_sides(a: str, b: str | None, a_where: Where, b_where: Where, where: Where) -> tuple[list[Entry], list[Entry]]:
    """With no `b` and no filter for either side, the sides are the two variants in `a`."""
    read = read_apart(*(open_runs(side) for side in (a, b) if side))
    # A value need be on one side only. A side that is left with nothing gets the error that says why.
    where.check(entry for entries in read for entry in entries)
    sides = [fresh(list(filter(where.matches, entries)) or where.select(entries)) for entries in read]
    if b or a_where or b_where:
        return a_where.select(sides[0]), b_where.select(sides[-1])
    agents = split(sides[0], lambda entry: entry.agent)
    if len(agents) != 2:
        factors = " or ".join(f"`--factor {factor}`" for factor in varying(agents))
        raise hab.HabError(
            f"{a} has {count(len(agents), 'agent')}, and a comparison takes two.",
            f"Give {factors or 'a second run'}, or choose the sides, as in `--a harness=pi --b harness=bash-loop`.",
        )
    first, second = sorted(agents, key=str)
    return agents[first], agents[second]


def fresh(entries: Sequence[Entry]) -> list[Entry]:
    """The attempts that are not replays or branches. Prints how many were left out."""
    kept = [entry for entry in entries if not entry.attempt.lineage]
    if n_branched := len(entries) - len(kept):
        say(f"Left out, as replays or branches of other attempts: {count(n_branched, 'attempt')}.")
    return kept


def varying(agents: Iterable[Variant]) -> list[str]:
    """The factors in which these variants differ. A revision key counts only if it splits one variant in two."""
    agents = list(agents)
    settings = [agent.factors for agent in agents]
    names = dict.fromkeys(name for factors in settings for name in factors)
    same_title = split((agent for agent in agents if agent.suffix), lambda agent: agent.title).values()
    revised = [
        key for key in REVISION_KEYS if any(len({a.revision.shown()[key] for a in part}) > 1 for part in same_title)
    ]
    shown = [key for key in revised if key not in names and any(f"{key}=" in agent.suffix for agent in agents)]
    return [name for name in names if len({factors.get(name) for factors in settings}) > 1] + shown


def level(agent: Variant, factor: str) -> str:
    return {**agent.revision.shown(), _NAME: agent.title, **agent.factors, "variant": str(agent)}.get(factor, DEFAULT)


def pair_up(a: Sequence[Entry], b: Sequence[Entry], across: Sequence[str] | None = None) -> list[Pair]:
    """Match the variants that agree in the factors `across`, by default the ones that vary within a side."""
    suites = [split(side, lambda entry: entry.attempt.suite) for side in (a, b)]
    pairs = []
    for suite in sorted({*suites[0], *suites[1]}):
        sides = [split(side.get(suite, ()), lambda entry: entry.agent) for side in suites]
        factors = list(dict.fromkeys([*varying(sides[0]), *varying(sides[1])])) if across is None else across
        if any(len({_shared(agent, factors) for agent in side}) < len(side) for side in sides):
            # Some variants differ only in name, as when one run has a model at two addresses.
            factors = [_NAME, *(key for key in REVISION_KEYS if any(key in varying(side) for side in sides))]
        columns = columns_of(suite)
        a_tasks, b_tasks = (
            {_shared(agent, factors): {t.task_id: t for t in by_task(part, columns)} for agent, part in side.items()}
            for side in sides
        )
        names = sorted({*a_tasks, *b_tasks})
        pairs += [Pair(suite, name, a_tasks.get(name, {}), b_tasks.get(name, {})) for name in names]
    return pairs


def require_counterparts(pairs: Sequence[Pair]) -> None:
    """Refuse several variants on a side, unless the other side has several that match them."""
    for part in split(pairs, lambda pair: pair.suite).values():
        sides = {flag: [_agent(t) for pair in part if (t := getattr(pair, flag))] for flag in "ab"}
        flag, agents = max(sides.items(), key=lambda item: len(item[1]))
        fewest = min(map(len, sides.values()))
        if len(agents) > 1 and fewest and (fewest == 1 or not any(pair.a and pair.b for pair in part)):
            key = next((name for name in varying(agents) if name in _FILTERS), "variant")
            raise hab.HabError(
                f"Side {flag.upper()} has {len(agents)} agents: {listed([str(agent) for agent in agents])}.",
                f"Choose one, as in `--{flag} {key}={level(agents[0], key)}`, or give --factor.",
            )


def _agent(tasks: Mapping[str, TaskResult]) -> Variant:
    return next(iter(tasks.values())).entries[0].agent


def _shared(agent: Variant, factors: Sequence[str]) -> str:
    bare = (_NAME, "harness", "model")
    return " ".join(level(agent, name) if name in bare else f"{name}={level(agent, name)}" for name in factors)
