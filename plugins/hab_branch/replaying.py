"""Replaying attempts from their record alone, and reporting which of them reproduce."""

from collections.abc import Sequence

import attrs

import hab
from hab import Replayed
from hab.record.query import Entry
from hab_branch.planning import Planner, with_judge_address
from hab_engine.session import Session
from hab_engine.watcher import Watcher


def replay(
    run: hab.Run, entries: Sequence[Entry], options: hab.RunOptions, watcher: Watcher
) -> tuple[Session | None, list[Replayed]]:
    planner = Planner(run, attrs.evolve(options, retries=options.retries or 0), calls_models=False)
    planner.plan = with_judge_address(planner.plan)
    branches, obstacles = planner.map_parents(entries, planner.replay)
    if not branches:
        raise hab.HabError(f"No attempt can be replayed. {next(iter(obstacles.values()))}", "Run the agent again.")
    session = planner.start([*branches.values()], watcher)
    replays = session.folder.run.attempts() if session else ()
    latest = {attempt.lineage.parent_id: attempt for attempt in replays if attempt.lineage}
    ids = ((entry.attempt, entry.attempt.attempt_id) for entry in entries)
    return session, [_result(original, latest.get(name), obstacles.get(name)) for original, name in ids]


def _result(original: hab.Attempt, again: hab.Attempt | None, obstacle: str | None) -> Replayed:
    names = original.attempt_id, original.task_id
    if again is None:
        return Replayed(*names, "not_replayable" if obstacle else "unfinished", obstacle or "It was not begun.")
    if again.error:
        result = "diverged" if is_divergence(again.error) else "unfinished"
        return Replayed(*names, result, again.error.message, replay_id=again.attempt_id)
    drift = tuple(again.metadata.get("drift", ()))
    return Replayed(
        *names, "reproduced", f"Harmless drift: {', '.join(drift)}." if drift else "", drift, again.attempt_id
    )


def is_divergence(error: hab.Failure) -> bool:
    """Whether a replay's error shows a difference. Its judge is recorded, and so fails only on a new question."""
    return error.kind in (hab.Ending.DIVERGED, hab.Ending.JUDGE)
