"""What a rescored run keeps so that its attempts can be branched: how to start their agents, and what they were given.

It is a run with no attempts. Each of its tasks has the inputs that the agents had, and the new gold.
"""

import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import attrs

import hab
from hab.record.ledger import SETUP
from hab_engine.option_files import copy_files
from hab_engine.plan import Plan
from hab_engine.run_folder import RunFolder, link_or_copy, read_plan

_GIVEN_TO_THE_AGENT = ("environment", "instruction.md")


def write_setup(original: hab.Run, rescored: Path, scoring: Plan, tasks: Iterable[tuple[hab.Task, hab.Task]]) -> None:
    """`scoring` has the new run's id and judge. `tasks` are pairs of a task as it was run and as it is now."""
    plan = read_plan(original.path)  # It stays signed only if it was. Rescoring has not looked at its agents.
    changes = {name: getattr(scoring, name) for name in ("run_id", "judge", "judge_options")}
    empty = attrs.evolve(plan, **changes, tasks={}, task_dirs={}, branches=())
    with RunFolder.create(rescored / SETUP, empty) as folder:
        for agent in plan.agents:
            paths = [Path(kept.path) for kept in agent.files.values()]
            if not any(".." in path.parts for path in paths):
                with suppress(OSError):  # Only a branch needs the file, and it will say that it is missing.
                    copy_files([agent], original.path, folder.path)
        unchanged = ((old, new) for old, new in tasks if plan.tasks.get(old.id) == old.sha256())
        folder.keep(*(_regraded(old, new, folder.path / "tasks" / old.id) for old, new in unchanged))


def setup_of(run: hab.Run) -> hab.Run:
    """The run that has the plan and the tasks from which this run's attempts are continued."""
    if not any(attempt.rescored_from for attempt in run.attempts()):
        return run
    if not (run.path / SETUP / "run.json").is_file():
        raise hab.HabError(
            f"{run.path} does not say how to start its agents: an earlier release rescored it, or its original has no "
            "run.json.",
            "Run `hab rescore` on its original again, and use the new run.",
        )
    return hab.Run(run.path / SETUP)


def _regraded(old: hab.Task, new: hab.Task, folder: Path) -> hab.Task:
    folder.mkdir(parents=True)
    graded_by = (path for path in new.path.iterdir() if path.name not in _GIVEN_TO_THE_AGENT)
    for path in (*graded_by, *(old.path / name for name in _GIVEN_TO_THE_AGENT)):
        if path.is_dir():
            shutil.copytree(path, folder / path.name, copy_function=link_or_copy)
        else:
            shutil.copy(path, folder / path.name)
    return hab.Task.load(folder)
