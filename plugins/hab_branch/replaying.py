"""Replaying attempts from their record alone, and reporting which of them reproduce."""

import functools
from collections.abc import Mapping, Sequence

import attrs

import hab
from hab import Replayed
from hab.files import dump_json, to_json, write_atomic
from hab.record.query import Entry, read, split
from hab.terminal import listed
from hab_branch.planning import Planner, with_judge_address
from hab_engine.replay.findings import Difference, read_differences
from hab_engine.scheduler import Scheduler
from hab_engine.session import Session
from hab_engine.watcher import Watcher

#: The file in the new run that holds what `--json` prints.
RESULTS = "replays.json"
#: A step that has two likely outputs is taken for steady once in 32 times.
_MAX_REPLAYS = 5


def replay(
    run: hab.Run, entries: Sequence[Entry], options: hab.RunOptions, watcher: Watcher
) -> tuple[Session | None, list[Replayed]]:
    planner = Planner(run, attrs.evolve(options, retries=options.retries or 0), calls_models=False)
    planner.plan = with_judge_address(planner.plan)
    branches, obstacles = planner.map_parents(entries, planner.replay)
    if not branches:
        raise hab.HabError(f"No attempt can be replayed. {next(iter(obstacles.values()))}", "Run the agent again.")
    session = planner.start([*branches.values()], watcher, functools.partial(_replay_all, watcher))
    replays = _by_parent(session)
    ids = ((entry.attempt, entry.attempt.attempt_id) for entry in entries)
    results = [_result(original, replays.get(name, ()), obstacles.get(name)) for original, name in ids]
    if session:
        write_atomic(session.folder.path / RESULTS, dump_json(to_json(results), indent=2))
    return session, results


async def _replay_all(watcher: Watcher, session: Session) -> str | None:
    """Further replays tell a step that varies by itself from one that is steady, and not as it was recorded."""
    scheduler = Scheduler(session, watcher.finished)
    stopped_by = await scheduler.run()
    for number in range(2, _MAX_REPLAYS + 1):
        unsure = {name for name, replays in _by_parent(session).items() if _steady(replays)}
        if not unsure or scheduler.reason_to_stop():
            break
        again = {b.id: attrs.evolve(b, attempts=number) for b in session.plan.branches if b.lineage.parent_id in unsure}
        scheduler.set_branches(tuple(again.get(each.id, each) for each in session.plan.branches))
        watcher.planned(attrs.evolve(session.plan, branches=tuple(again.values())))
        stopped_by = await scheduler.run()
    return stopped_by


def _by_parent(session: Session | None) -> Mapping[str, Sequence[Entry]]:
    entries = read([session.folder.run]) if session else ()
    return split(entries, lambda each: each.attempt.lineage.parent_id if each.attempt.lineage else "")


def _scored(replays: Sequence[Entry]) -> list[Entry]:
    return [each for each in replays if each.attempt.status == "scored"]


def _steady(replays: Sequence[Entry]) -> list[Difference]:
    """The differences that every replay which got a verdict has found alike."""
    found = [read_differences(each.run, each.attempt) for each in _scored(replays)]
    alike = [{(each.place, each.found) for each in differences} for differences in found]
    return [each for each in next(iter(found), ()) if all((each.place, each.found) in other for other in alike)]


def _result(original: hab.Attempt, replays: Sequence[Entry], obstacle: str | None) -> Replayed:
    names = original.attempt_id, original.task_id
    if not replays:
        return Replayed(*names, "not_replayable" if obstacle else "unfinished", obstacle or "It was not begun.")
    # One replay that ends as recorded is enough, since the second has another sandbox on purpose.
    if not (scored := _scored(replays)):
        last = replays[-1].attempt
        result = "diverged" if last.error and is_divergence(last.error) else "unfinished"
        notes = [last.error.message] if last.error else []
        return Replayed(*names, result, " ".join([*notes, *last.metadata.get("not_restored", ())]), (), last.attempt_id)
    drift, replay_id = tuple(scored[0].attempt.metadata.get("drift", ())), scored[0].attempt.attempt_id
    if not (first := read_differences(scored[0].run, scored[0].attempt)):
        return Replayed(*names, "reproduced", f"Harmless drift: {', '.join(drift)}." if drift else "", drift, replay_id)
    if len(scored) < 2:
        return Replayed(*names, "unfinished", "Some steps differed, and no second replay ended.", drift, replay_id)
    steady = _steady(replays)
    differences = tuple(hab.StepDifference(each.step, each not in steady, each.detail) for each in first)
    # A harness that got its recorded results has no excuse. Nor has a record that no hash vouches for.
    if wrong := next((each for each in steady if each.kind == "request" or not original.record_sha256), None):
        result, detail = "diverged", f"{_after(wrong)}: {wrong.detail}"
    elif steady:
        result, detail = "disputed", f"The same each time here, but not as recorded: {_steps(steady)}."
    else:
        result, detail = "unconfirmed", f"Different each time: {_steps(first)}."
    return Replayed(*names, result, detail, drift, replay_id, differences)


def _after(difference: Difference) -> str:
    return f"After step {difference.step}" if difference.step else "Before step 1"


def _steps(differences: Sequence[Difference]) -> str:
    steps = [str(step or "start") for step in sorted({each.step for each in differences})]
    return f"step {steps[0]}" if len(steps) == 1 else f"{len(steps)} steps ({listed(steps)})"


def is_divergence(error: hab.Failure) -> bool:
    """Whether a replay's error shows a difference. Its judge is recorded, and so fails only on a new question."""
    return error.kind in (hab.Ending.DIVERGED, hab.Ending.JUDGE)
