"""What rollouts should cost, from the usage of their parents, and whether the user has agreed to pay."""

from collections.abc import Callable, Iterable, Sequence

import hab
import hab_models
from hab.terminal import count, dollars
from hab_branch.planning import Parent, Planner
from hab_branch.search import expected_rollouts, max_rollouts
from hab_branch.slip_tests import STAGES
from hab_engine.plan import Agent, Branch, Plan


def require_limit(
    planner: Planner, branches: Iterable[Branch], tasks: Iterable[hab.Task], describe: Callable[[], str]
) -> None:
    """Only this command's flags count. A stored limit, or a price of 0 in another's run, may not be the user's."""
    options = planner.options
    if options.max_cost is not None or options.yes or options.dry_run:
        return
    if not (planner.is_trusted and _is_free(planner.plan, branches, tasks)):
        raise hab.HabError(
            f"This may cost money, so it needs a limit. {describe()}",
            "Give --max-cost USD, or --yes to run it with none. In Python, these are max_cost and yes=True.",
        )


def describe_search(planner: Planner, fails: Sequence[Parent], probe: int) -> str:
    prices = [_rollout_cost(planner, parent) for parent in fails]
    usual, most = ([n(len(each.usages), probe) for each in fails] for n in (expected_rollouts, max_rollouts))
    size = f"{count(len(fails), 'fail')} to search, in about {count(sum(usual), 'rollout')}."
    if None in prices:
        return f"{size} The price is unknown."
    expected, maximum = (sum(n * (price or 0.0) for n, price in zip(ns, prices, strict=True)) for ns in (usual, most))
    return f"{size} It should cost about {dollars(expected)}, or {dollars(maximum)} if no search finds a clear step."


def describe_injection(planner: Planner, passes: Sequence[Parent]) -> str:
    prices = [_rollout_cost(planner, parent) for parent in passes]
    fewest, most = sum(STAGES[0]), sum(STAGES[-1])
    size = f"{count(len(passes), 'slip')} to plant, and each is first tested in {fewest} to {most} rollouts."
    if None in prices:
        return f"{size} The price is unknown."
    low, high = (sum(filter(None, prices)) * (n + planner.plan.attempts) for n in (fewest, most))
    return f"{size} It should cost from {dollars(low)} to {dollars(high)}."


def describe_rescue(planner: Planner, starts: Sequence[tuple[Parent, Branch]]) -> str:
    """`starts` has each fail twice: with the fix, and without."""
    attempts = planner.plan.attempts
    times = "once" if attempts == 1 else f"{attempts} times"
    size = f"{count(len(starts) // 2, 'fail')} to continue, each {times} with the fix and without."
    prices = []
    for parent, branch in starts:
        costs = _step_costs(parent, planner.plan.agent(branch.slot(0)))
        if costs is None or (judge := parent.attempt.judge_usage.cost_usd) is None:
            return f"{size} The price is unknown."
        prices.append(sum(costs[(branch.step or 1) - 1 :]) + judge)
    return f"{size} It should cost about {dollars(attempts * sum(prices))}."


def _is_free(plan: Plan, branches: Iterable[Branch], tasks: Iterable[hab.Task]) -> bool:
    """Whether every model that the branches call is known to cost nothing."""
    called = {branch.agent for branch in branches}
    models = [settings for agent in plan.agents if agent.key in called for settings in agent.all_settings()]
    every_kind = hab.Usage(3, 1, cached_tokens=1, cache_write_tokens=1)
    return all(
        hab_models.cost(settings, every_kind) == 0
        for settings in (*models, *map(plan.judge_settings, tasks))
        if settings
    )


def _rollout_cost(planner: Planner, parent: Parent) -> float | None:
    """The mean over the steps that a rollout may start from."""
    costs = _step_costs(parent, planner.live_agent(parent))
    if costs is None or (judge := parent.attempt.judge_usage.cost_usd) is None:
        return None
    # A rollout from step n pays for that step and the later ones, so n of the branches pay for it.
    return sum(step * cost for step, cost in enumerate(costs, 1)) / len(costs) + judge


def _step_costs(parent: Parent, agent: Agent) -> list[float] | None:
    """What each of the parent's steps would cost this agent, if its price is known."""
    settings = agent.settings()
    costs = [
        turn.reply.usage.cost_usd if turn.helper else settings and hab_models.cost(settings, turn.reply.usage)
        for turn in parent.trajectory().turns
    ]
    return None if None in costs else [cost or 0.0 for cost in costs]
