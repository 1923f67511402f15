"""The table with which a run ends."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean

import hab
from hab.record.query import Entry, read, split
from hab.terminal import dollars, print_table
from hab_analysis.results.by_task import total
from hab_engine.plan import Agent, Slot


def print_results(run: hab.Run, agents: Sequence[Agent]) -> list[str]:
    """Print a row for each variant, as reports tell them apart. Returns the lines to go under the table."""
    by_agent = split(read([run]), lambda entry: Slot.of(entry.attempt).agent)
    rows = [
        (agent, f"{agent} {suffix}".strip(), own)
        for agent in agents
        for suffix, own in (split(by_agent.get(agent.key, ()), lambda entry: entry.agent.suffix) or {"": []}).items()
    ]
    is_named = any(name != str(Agent(agent.harness, agent.model)) for agent, name, _ in rows)
    print_table(
        (*(["variant"] if is_named else ["harness", "model"]), "scored", "passed", "mean reward", "errors", "cost"),
        ((*([name] if is_named else [agent.harness, agent.model]), *_figures(own)) for agent, name, own in rows),
    )
    lines = []
    if len(rows) > len(agents):
        lines.append("A harness's code, a model's address or the judge changed during this run, so each has a row.")
    for _, name, own in rows:
        whose = f" ({name})" if len(rows) > 1 else ""
        stops = Counter(each.attempt.stop_reason for each in own if each.attempt.status == "scored")
        if early := [f"{n} {why}" for why, n in stops.most_common() if why not in (None, hab.Ending.COMPLETED)]:
            lines.append(f"Stopped early and scored{whose}: {', '.join(early)}.")
        lost = Counter(e.attempt.error.kind for e in own if e.attempt.error and not e.is_replaced)
        if kinds := [f"{n} {kind}" for kind, n in lost.most_common()]:
            lines.append(f"Not scored{whose}: {', '.join(kinds)}.")
    return lines


def _figures(entries: Sequence[Entry]) -> tuple[object, ...]:
    attempts = [entry.attempt for entry in entries]
    statuses = Counter(attempt.status for attempt in attempts)
    rewards = [attempt.reward for attempt in attempts if attempt.reward is not None]
    cost = total(usage for attempt in attempts for usage in (attempt.usage, attempt.judge_usage)).cost_usd
    return (
        statuses["scored"],
        _passed(entries),
        f"{fmean(rewards):.3f}" if rewards else None,
        statuses["error"],
        dollars(cost),
    )


def _passed(entries: Sequence[Entry]) -> str | None:
    if not (verdicts := [entry.attempt.passed for entry in entries if entry.attempt.passed is not None]):
        return None
    n_passed, rate = sum(verdicts), f"{fmean(verdicts):.0%}"
    if n_open := sum(entry.attempt.status != "scored" and not entry.is_replaced for entry in entries):
        n_tried = len(verdicts) + n_open
        rate += f"; {n_passed / n_tried:.0%} to {(n_passed + n_open) / n_tried:.0%} with the {n_open} unscored"
    return f"{n_passed} ({rate})"
