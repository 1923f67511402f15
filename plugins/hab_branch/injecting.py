"""Injecting one slip into each passed attempt, and letting its agent continue from there."""

import functools
from collections.abc import Iterator, Sequence
from random import Random

import attrs

import hab
from hab.record.lineage import Injection
from hab.record.query import Entry
from hab_branch.branching import in_place_of
from hab_branch.planning import Parent, Planner, report_skipped
from hab_engine.plan import Branch
from hab_engine.session import Session
from hab_engine.watcher import Watcher


def inject(
    run: hab.Run,
    passes: Sequence[Entry],
    options: hab.RunOptions,
    watcher: Watcher,
    kinds: Sequence[str] = (),
    seed: int = 0,
) -> Session | None:
    known = hab.registry().slips()
    for name in set(kinds) - known.keys():
        raise hab.unknown("kind of slip", name, known)
    slips = [known[name] for name in sorted(set(kinds) or known)]
    planner = Planner(run, options)
    branches, obstacles = planner.map_parents(passes, functools.partial(_injection, planner, slips, seed))
    if not branches:
        raise hab.HabError(f"No slip can be planted. {next(iter(obstacles.values()))}", "Give another run or --kind.")
    report_skipped(obstacles)
    return planner.start([*branches.values()], watcher)


def _injection(planner: Planner, slips: Sequence[hab.Slip], seed: int, parent: Parent) -> Branch:
    if parent.attempt.lineage and parent.attempt.lineage.injection:
        raise hab.HabError("It holds a slip already.")
    for name, step, reply in _candidate_slips(planner.task(parent), parent, slips, Random(f"{seed} {parent.id}")):
        return attrs.evolve(planner.fork(parent, step, injection=Injection(name, step)), reply=reply)
    raise hab.HabError("None of its steps has room for a slip of these kinds.")


def _candidate_slips(
    task: hab.Task, parent: Parent, slips: Sequence[hab.Slip], random: Random
) -> Iterator[tuple[str, int, hab.Reply]]:
    """The kind is drawn before the step, so that a kind that fits few steps is as common as the others."""
    trajectory = parent.trajectory()
    turns = trajectory.turns
    # A branch from an earlier step would lose the user's edits, and the slip would be blamed for that.
    edited = parent.attempt.lineage.edited_steps if parent.attempt.lineage else ()
    steps = range(max(parent.last_message_step(), max(edited, default=0) + 1), len(turns) + 1)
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
