"""A run's folder while one process holds it: its plan, and its own copies of the tasks."""

import filecmp
import hashlib
import json
import os
import shlex
import shutil
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

import attrs

import hab
from hab.files import (
    dump_json,
    home,
    is_locked,
    load_json,
    lock_folder,
    make_private,
    refuse_existing,
    to_json,
    write_atomic,
)
from hab.privacy import is_restricted
from hab.record import upgrade
from hab_engine.building import ShowProgress, build_tasks, names_restricted
from hab_engine.plan import Plan, Slot
from hab_engine.progress import Counts, Progress
from hab_engine.trust import SELECTION, SIGNATURE, admit, is_signed, sign
from hab_models.settings import place_variables_in_use, providers_with_own_address

#: A rescored run has no plan. It has a file of this name if its original was unfinished.
UNFINISHED = "unfinished"
_BUSY = "Another hab is writing this run."
#: Smaller files are copied: they are the ones that people edit, and an edit would reach every hard link.
_LINK_FROM_BYTES = 64 << 10


class RunFolder:
    """A run that this process holds, and alone may write."""

    def __init__(self, path: Path, plan: Plan) -> None:
        self.path = path
        self.run = hab.Run(path)
        self.plan = plan
        self._tasks: dict[str, hab.Task] = {}

    @classmethod
    @contextmanager
    def create(cls, path: Path, plan: Plan) -> Iterator[Self]:
        """Hold a new run. `path` must not exist, or be an empty folder."""
        refuse_existing_run(path)
        path.mkdir(parents=True, exist_ok=True)
        with lock_folder(path, _BUSY):
            refuse_existing_run(path)
            listed = (hab.Task.load(each).metadata for each in plan.task_dirs.values())
            if names_restricted(plan.choice) or any(map(is_restricted, listed)):
                make_private(path)  # Before the plan is written, since it names the patients.
            folder = cls(path, plan)
            folder.update()
            (path / "attempts.jsonl").touch()
            yield folder

    @classmethod
    @contextmanager
    def open(cls, path: Path, *, trust: bool = False, unused: Collection[str] = ()) -> Iterator[Self]:
        """Hold an existing run, if `admit` lets it be acted on."""
        read_plan(path)  # Gives a clearer error than the lock would, if this is not a run.
        for each in (path, path / "attempts.jsonl", path / "attempts"):
            if each.exists() and not os.access(each, os.W_OK):
                fix = f"Make the run writable (`chmod -R u+w {shlex.quote(str(path))}`), or resume a copy of it."
                raise hab.HabError(f"{each} is read-only, and resuming adds to the run.", fix)
        with lock_folder(path, _BUSY):
            plan = read_plan(path)
            is_built = all(plan.tasks.values())  # Not only this shard's, since more attempts give it other tasks.
            plan = admit(plan, path, trust=trust, unused=(*unused, *(SELECTION if is_built else ())))
            (path / "attempts.jsonl").touch()
            yield cls(path, plan)

    def update(self, **changes: Any) -> None:
        """Change the plan, and store it."""
        own_addresses = tuple(sorted({*self.plan.own_addresses, *providers_with_own_address()}))
        places = tuple(sorted({*self.plan.place_variables, *place_variables_in_use()}))
        self.plan = attrs.evolve(self.plan, own_addresses=own_addresses, place_variables=places, **changes)
        agents = tuple(attrs.evolve(agent, factory=None) for agent in self.plan.agents)
        stored = {"format": upgrade.FORMAT, **to_json(attrs.evolve(self.plan, agents=agents))}
        for agent in stored["agents"]:
            del agent["run"], agent["factory"]
        # Options are not redacted: those with a key are refused, and `resume` needs the rest unchanged.
        stored["metadata"] = hab.redact(stored["metadata"])
        is_own = stored.pop("is_own")
        stored[SIGNATURE] = sign(stored, self.path) if is_own else None
        write_atomic(self.path / "run.json", dump_json(stored, indent=2), sync=True)

    def task(self, task_id: str) -> hab.Task:
        if task_id not in self._tasks:
            self._tasks[task_id] = self.run.task(task_id)
        return self._tasks[task_id]

    def gather_tasks(self, show_progress: ShowProgress) -> list[hab.Task]:
        """Build or copy the tasks that the run lacks, and check that the others are as they were."""
        plan, ids = self.plan, self.plan.task_ids()
        for task_id in ids:
            if (pinned := plan.tasks[task_id]) and not (task := self.task(task_id)).has_hash(pinned):
                raise hab.HabError(
                    f"The task {task_id} has changed since the run began: the files in {task.path} have another hash.",
                    "Attempts at two versions of a task cannot be pooled. Restore the files, or start a new run.",
                )
        missing = [task_id for task_id in ids if not plan.tasks[task_id]]
        if plan.task_dirs:
            self.keep(*(hab.Task.load(plan.task_dirs[task_id]) for task_id in missing))
        elif missing:
            tasks = self.path / "tasks"
            self.keep(*build_tasks(plan.choice, tasks, ids=missing, show=show_progress))
        gathered = [self.task(task_id) for task_id in ids]
        self._protect(gathered)
        return gathered

    def _protect(self, tasks: Iterable[hab.Task]) -> None:
        if any(is_restricted(task.metadata) for task in tasks):
            make_private(self.path)

    def keep(self, *tasks: hab.Task) -> None:
        """Add tasks to the run. A task that hab did not build may be huge or credentialed, so it is not copied."""
        self._protect(tasks)
        hashes = {}
        for task in tasks:
            if (copy := self.path / "tasks" / task.id).name != task.id or task.id.startswith("."):
                raise hab.HabError(f"{task.id!r} cannot name a task's folder.", f"Fix the id in {task.path}.")
            if task.path == copy.absolute():
                if not is_restricted(task.metadata):
                    _share_large_files(copy)
            elif not task.in_place:
                shutil.rmtree(copy, ignore_errors=True)
                shutil.copytree(task.path, copy, copy_function=link_or_copy)
            else:
                write_atomic(copy.with_name(f"{task.id}.json"), dump_json(to_json(task), indent=2))
            hashes[task.id] = self.task(task.id).sha256()
        if hashes:
            self.update(tasks={**self.plan.tasks, **hashes})


def read_plan(path: Path) -> Plan:
    """The plan as data. Pass it to `admit` before acting on it."""
    file = path / "run.json"
    if not file.is_file():
        raise hab.HabError(f"{path} has no run.json.", "Give a folder that `hab run` wrote.")
    try:
        stored = json.loads(file.read_bytes())
        plan = load_json(upgrade.plan(stored, path), Plan)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise hab.HabError(f"{file} is damaged ({error!r}).", "Restore it.") from error
    agents = tuple(attrs.evolve(agent, run=path.absolute(), factory=None) for agent in plan.agents)
    is_own = is_signed(stored, path)
    return attrs.evolve(plan, agents=agents, is_own=is_own, share_restricted=plan.share_restricted and is_own)


def read_progress(path: Path, attempts: Iterable[hab.Attempt] | None = None) -> tuple[int, int, bool] | None:
    """How many attempts a run has scored and is to score, and whether it is running. None if it has no plan."""
    if not (path / "run.json").is_file():
        return None
    progress = Progress(read_plan(path))
    verdicts: Counter[bool | None] = Counter()
    for attempt in hab.Run(path).attempts() if attempts is None else attempts:
        if attempt.status == "scored":
            verdicts[attempt.passed] += 1
        elif attempt.closes_slot:
            progress.closed.add(Slot.of(attempt))
    progress.total = Counts(scored=verdicts.total(), passed=verdicts[True], failed=verdicts[False])
    return progress.total.scored, progress.total.scored + max(progress.still_wanted(), 0), is_locked(path)


def has_untried(path: Path, attempts: Sequence[hab.Attempt]) -> bool:
    """Whether the run is unfinished and has slots with no line in the ledger."""
    done, planned, _ = read_progress(path, attempts) or (0, 0, False)
    return done < planned and not set(map(Slot.of, attempts)).issuperset(read_plan(path).slots())


def refuse_existing_run(path: Path) -> None:
    finish = f", or finish or add to that run with `hab resume {path}`" if (path / "run.json").is_file() else ""
    refuse_existing(path, f"Give another --out{finish}.")


def link_or_copy(source: str, target: str) -> None:
    if Path(source).stat().st_size >= _LINK_FROM_BYTES:
        with suppress(OSError):
            return os.link(source, target)
    shutil.copy(source, target)
    return None


def _share_large_files(folder: Path) -> None:
    """Hard-link each large file with the cache's copy, so that many runs of a task store it once."""
    store = home() / "task-files"
    for path in [each for each in folder.rglob("*") if each.is_file() and each.stat().st_size >= _LINK_FROM_BYTES]:
        with path.open("rb") as file:
            shared = store / hashlib.file_digest(file, "sha256").hexdigest()
        # Across file systems there are no links, so the run keeps its own copy.
        with suppress(OSError):
            if shared.exists() and filecmp.cmp(shared, path, shallow=False):
                link = folder.with_name(".hab-link")
                link.unlink(missing_ok=True)
                link.hardlink_to(shared)
                link.replace(path)
            else:
                store.mkdir(parents=True, exist_ok=True)
                shared.unlink(missing_ok=True)
                shared.hardlink_to(path)
