"""A run's own copies of the attempts that it grew from, so that it needs no other folder."""

from collections.abc import Iterable
from pathlib import Path

import hab
from hab.record.history import IMAGES
from hab.record.ledger import PARENTS
from hab.record.query import Entry
from hab_engine.attempt_folder import JUDGE_JOURNAL
from hab_engine.replay.cassette import agrees_with, read_calls
from hab_engine.run_folder import link_or_copy


def check_parent(parent: Entry) -> tuple[hab.Trajectory, str | None]:
    """The attempt's trajectory and protocol. Raises `HabError` if its record lacks what playing it back needs."""
    calls, trajectory = read_calls(parent.run, parent.attempt), parent.run.trajectory(parent.attempt)
    parent.run.submission(parent.attempt)
    assert trajectory
    if calls and not agrees_with(calls, trajectory):
        raise hab.HabError("Its trajectory does not say what its journal does, so one of them has been changed.")
    return trajectory, calls[0].api if calls else None


def keep_parents(run: hab.Run, parents: Iterable[Entry]) -> None:
    kept, store = read_parents(run), hab.Run(run.path / PARENTS)
    for parent in (each for each in parents if each.attempt.attempt_id not in kept):
        source, attempt = parent.run, parent.attempt
        names = [name for name in (attempt.trajectory, attempt.answer, attempt.exchanges, attempt.journal) if name]
        images = (path for name in names for path in (source.path / name).with_name(IMAGES).glob("*"))
        others = [*images, *filter(None, [judge_journal(parent)])]
        for name in {*names, *(str(path.relative_to(source.path)) for path in others)}:
            file = source.file(name).resolve()
            target = store.path / file.relative_to(source.path.resolve())
            target.parent.mkdir(parents=True, exist_ok=True)
            target.unlink(missing_ok=True)
            link_or_copy(str(file), str(target))
        store.append(attempt)


def read_parents(run: hab.Run) -> dict[str, Entry]:
    store = hab.Run(run.path / PARENTS)
    return {attempt.attempt_id: Entry(store, attempt) for attempt in store.attempts()}


def judge_journal(parent: Entry) -> Path | None:
    path = parent.run.path / "attempts" / parent.attempt.attempt_id / JUDGE_JOURNAL
    return path if path.is_file() else None
