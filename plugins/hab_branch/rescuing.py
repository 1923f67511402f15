"""Trying one fix on many fails, each at its error step, beside fresh unchanged rollouts from that step."""

import functools
from collections.abc import Sequence

import attrs

import hab
from hab.record import labels
from hab.record.query import Entry
from hab.terminal import count, say
from hab.where import Where
from hab_analysis.results.rescues import Chosen
from hab_branch import pricing
from hab_branch.branching import Fix, branch, find_attempt, fork_with, no_error_step
from hab_branch.planning import Parent, Planner, report_skipped, scored
from hab_engine.plan import Branch
from hab_engine.session import Session
from hab_engine.watcher import Watcher

DEFAULT_ATTEMPTS = 4


def one_or_many(
    run: hab.Run,
    attempt: str | None,
    where: Where,
    limit: int | None,
    step: int | None,
    fix: Fix,
    options: hab.RunOptions,
    watcher: Watcher,
) -> Session | None:
    """`hab branch`, in either of its forms."""
    if attempt is None:
        return rescue(run, scored(run, where, "fail", limit), step, fix, options, watcher)
    if where or limit:
        raise hab.HabError("--where and --limit are for many fails.", "Leave them out, or leave out the attempt.")
    return branch(find_attempt(run, attempt), step, fix, options, watcher)


def rescue(
    run: hab.Run, fails: Sequence[Entry], step: int | None, fix: Fix, options: hab.RunOptions, watcher: Watcher
) -> Session | None:
    """With `step`, every fail is branched there, and needs no error step."""
    if fix.reply is not None:
        raise hab.HabError("A reply fits only one attempt.", "Name the attempt, or leave the reply out.")
    errors = {each.attempt.attempt_id: labels.error_step(run, each.attempt) for each in fails}
    steps = {name: at for name, error in errors.items() if (at := step or (error and error.step))}
    if not steps:
        raise no_error_step(run, f"None of the {len(fails)} fails has" if fails[1:] else "The fail does not have")
    options = attrs.evolve(options, attempts=options.attempts or DEFAULT_ATTEMPTS)
    planner = Planner(run, options, has_control=True)
    located = (each for each in fails if each.attempt.attempt_id in steps)
    arms, obstacles = planner.map_parents(located, functools.partial(_arms, planner, fix, steps))
    if not arms:
        raise hab.HabError(f"The fix can be tried on no fail. {next(iter(obstacles.values()))}")
    report_skipped(obstacles)
    if n := len(fails) - len(steps):
        say(f"Left out: {count(n, 'fail')} with no error step. `hab locate {run.path}` searches for it.")
    # The two sides of a fail are made together, so that a stop, or a provider's bad hour, affects both alike.
    starts = [(parent, side) for parent, *both in arms.values() for side in both]
    branches, size = [side for _, side in starts], pricing.describe_rescue(planner, starts)
    pricing.require_limit(planner, branches, (planner.task(parent) for parent, _ in starts), lambda: size)
    say(size)
    if not (out := planner.begin(branches, watcher)):
        return None
    chosen = Chosen(n_fails=len(fails), n_not_located=len(fails) - len(steps), n_not_branchable=len(obstacles))
    chosen.store(hab.Run(out))
    return planner.resume(out, watcher)


def _arms(planner: Planner, fix: Fix, steps: dict[str, int], parent: Parent) -> tuple[Parent, Branch, Branch]:
    fixed = fork_with(planner, parent, steps[parent.id], fix)
    if not fixed.lineage.edits:
        raise hab.HabError(
            "Nothing would change.", "Give --message, --system-prompt, --instruction, or another --model or --option."
        )
    return parent, fixed, planner.control(parent, steps[parent.id])
