"""Injecting one slip into each passed attempt, testing whether it does harm, and letting the agent continue from it."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from random import Random

import attrs

import hab
from hab.record.ledger import SLIP_TESTS
from hab.record.lineage import Injection
from hab.record.query import Entry
from hab.terminal import count, say, warn
from hab_branch import pricing
from hab_branch.branching import in_place_of
from hab_branch.planning import Parent, Planner, report_skipped
from hab_branch.rollouts import why_stopped
from hab_branch.slip_tests import Arms, SlipTests
from hab_engine.plan import Branch
from hab_engine.session import Session
from hab_engine.watcher import Watcher

#: The share of `--max-cost` that the tests may take, so that some is left for the attempts.
_TESTS_SHARE = 0.75


@attrs.frozen
class _Planted:
    parent: Parent
    branch: Branch
    arms: Arms


def inject(
    run: hab.Run,
    passes: Sequence[Entry],
    options: hab.RunOptions,
    watcher: Watcher,
    kinds: Sequence[str] = (),
    seed: int = 0,
) -> Session | None:
    planner = Planner(run, options)
    planted, obstacles = planner.map_parents(passes, functools.partial(_plant, planner, chosen_slips(kinds), seed))
    if not planted:
        raise hab.HabError(f"No slip can be planted. {next(iter(obstacles.values()))}", "Give another run or --kind.")
    report_skipped(obstacles)
    parents, branches = [each.parent for each in planted.values()], [each.branch for each in planted.values()]
    size = pricing.describe_injection(planner, parents)
    pricing.require_limit(planner, branches, map(planner.task, parents), lambda: size)
    say(size)
    # No slip is blamed until its test has ended, so a run that is killed and resumed has no false label.
    if not (out := planner.begin(branches, watcher)):
        return None
    _test(planner, out, {each.branch.id: each.arms for each in planted.values()}, watcher)
    return planner.resume(out, watcher)


def chosen_slips(kinds: Sequence[str] = ()) -> list[hab.Slip]:
    known = hab.registry().slips()
    for name in set(kinds) - known.keys():
        raise hab.unknown("kind of slip", name, known)
    return [slip for name, slip in sorted(known.items()) if name in kinds or (slip.is_default and not kinds)]


def _test(planner: Planner, out: Path, arms: Mapping[str, Arms], watcher: Watcher) -> None:
    """Run the tests, and store in the plan at `out` which slips a fail may be blamed on."""
    limit = planner.plan.max_cost
    tests = SlipTests(planner.for_another_run(max_cost=limit and limit * _TESTS_SHARE), out / SLIP_TESTS, arms)
    session = tests.run(watcher)
    assert session
    branches = tuple(_blamed(each) if tests.is_shown(each.id) else each for each in planner.plan.branches)
    left = limit and max(limit - session.budget.spent, 1e-9)
    planner.plan = attrs.evolve(planner.plan, branches=branches, max_cost=left)
    planner.write(out)
    if n := len(tests.unfinished()):
        why = why_stopped(session)
        warn(f"The tests of {count(n, 'slip')} did not end. {why} Only `hab locate` can label a fail after those.")
    if session.is_interrupted:
        warn(f"`hab resume {out}` makes the attempts.")
        raise KeyboardInterrupt


def _blamed(branch: Branch) -> Branch:
    assert branch.lineage.injection
    injection = attrs.evolve(branch.lineage.injection, is_excused=False)
    return attrs.evolve(branch, lineage=attrs.evolve(branch.lineage, injection=injection))


def _plant(planner: Planner, slips: Sequence[hab.Slip], seed: int, parent: Parent) -> _Planted:
    lineage, trajectory = parent.attempt.lineage, parent.trajectory()
    if lineage and lineage.injection:
        raise hab.HabError("It holds a slip already.")
    # A branch from an earlier step would lose the user's edits, and the slip would be blamed for that.
    first = max(parent.last_message_step(), max(lineage.edited_steps if lineage else (), default=0) + 1)
    for name, step, reply in candidate_slips(
        planner.task(parent), trajectory, slips, Random(f"{seed} {parent.id}"), first
    ):
        branch = attrs.evolve(planner.fork(parent, step, injection=Injection(name, step, is_excused=True)), reply=reply)
        control = attrs.evolve(planner.fork(parent, step), reply=trajectory.turns[step - 1].reply)
        rollouts = (
            attrs.evolve(each, lineage=attrs.evolve(each.lineage, kind="rollout")) for each in (branch, control)
        )
        return _Planted(parent, branch, Arms(*rollouts))
    raise hab.HabError("None of its steps has room for a slip of these kinds.")


def candidate_slips(
    task: hab.Task, trajectory: hab.Trajectory, slips: Sequence[hab.Slip], random: Random, first_step: int = 1
) -> Iterator[tuple[str, int, hab.Reply]]:
    """The kind is drawn before the step, so that a kind that fits few steps is as common as the others."""
    turns = trajectory.turns
    steps = range(first_step, len(turns) + 1)
    for slip in random.sample(slips, len(slips)):
        for step in random.sample(steps, len(steps)):
            original = turns[step - 1].reply
            try:
                reply = slip.plant(task, trajectory, step, random)
                is_changed = reply and (reply.text, reply.tool_calls) != (original.text, original.tool_calls)
            except Exception as error:
                raise hab.HabError(f"The slip {slip.name} failed at step {step}: {error!r}") from error
            if reply and is_changed:
                yield slip.name, step, in_place_of(original, reply)
