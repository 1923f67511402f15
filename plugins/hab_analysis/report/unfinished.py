"""Which runs have yet to score all that they planned."""

from collections.abc import Iterable, Iterator

from attrs import frozen

import hab
from hab_engine.run_folder import UNFINISHED, has_untried, read_progress


@frozen
class Unfinished:
    """A run that is short of its plan. If it `has_untried` attempts, its ledger does not show all that is missing."""

    note: str
    has_untried: bool


def find_unfinished(runs: Iterable[hab.Run], ledger: list[hab.Attempt] | None = None) -> Iterator[Unfinished]:
    """`ledger` is that of the only run, if it has been read already."""
    for run in {run.path: run for run in runs}.values():
        if (run.path / UNFINISHED).exists():
            yield Unfinished(
                f"{run.path} was rescored from an unfinished run. Finish that, and rescore it again.", True
            )
        if not (run.path / "run.json").is_file():
            continue
        attempts = list(run.attempts()) if ledger is None else ledger
        try:
            done, planned, is_running = read_progress(run.path, attempts) or (0, 0, False)
        except hab.HabError as error:
            yield Unfinished(f"Whether {run.path} has finished is unknown. {error.cause}", True)
            continue
        if done < planned:
            state = "It is still running." if is_running else "`hab resume` goes on with it."
            note = f"{run.path} is unfinished, with {done:,} of {planned:,} attempts scored. {state}"
            yield Unfinished(note, has_untried(run.path, attempts))
