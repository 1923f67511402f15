"""What a search should cost, from the usage of the fails themselves."""

from collections.abc import Iterable, Sequence

import hab
import hab_models
from hab.terminal import count, dollars
from hab_branch.planning import Parent, Planner
from hab_branch.search import expected_rollouts, max_rollouts
from hab_engine.plan import Plan


def describe_cost(planner: Planner, fails: Sequence[Parent], probe: int) -> str:
    prices = [_rollout_cost(planner, parent) for parent in fails]
    usual, most = ([n(len(each.usages), probe) for each in fails] for n in (expected_rollouts, max_rollouts))
    size = f"{count(len(fails), 'fail')} to search, in about {count(sum(usual), 'rollout')}."
    if None in prices:
        return f"{size} The price is unknown."
    expected, maximum = (sum(n * (price or 0.0) for n, price in zip(ns, prices, strict=True)) for ns in (usual, most))
    return f"{size} It should cost about {dollars(expected)}, or {dollars(maximum)} if no search finds a clear step."


def is_free(plan: Plan, tasks: Iterable[hab.Task]) -> bool:
    """Whether every model that the plan's branches call is known to cost nothing."""
    called = {branch.agent for branch in plan.branches}
    models = [settings for agent in plan.agents if agent.key in called for settings in agent.all_settings()]
    every_kind = hab.Usage(3, 1, cached_tokens=1, cache_write_tokens=1)
    return all(
        hab_models.cost(settings, every_kind) == 0
        for settings in (*models, *map(plan.judge_settings, tasks))
        if settings
    )


def _rollout_cost(planner: Planner, parent: Parent) -> float | None:
    """The mean over the steps that a rollout may start from."""
    settings = planner.live_agent(parent).settings()
    costs = [
        turn.reply.usage.cost_usd if turn.helper else settings and hab_models.cost(settings, turn.reply.usage)
        for turn in parent.trajectory().turns
    ]
    if None in costs or (judge := parent.attempt.judge_usage.cost_usd) is None:
        return None
    # A rollout from step n pays for that step and the later ones, so n of the branches pay for it.
    return sum(step * (cost or 0.0) for step, cost in enumerate(costs, 1)) / len(costs) + judge
