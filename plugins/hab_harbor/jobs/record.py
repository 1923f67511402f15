"""The run that records a Harbor job, either while `harbor run` is running or afterwards for `hab push JOB_DIR`."""

import asyncio
import os
import shutil
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Literal, Self

import attrs
from attrs import frozen
from harbor.models.trial.config import TrialConfig
from harbor.models.trial.result import TrialResult

import hab
from hab.files import dump_json, load_json, make_private, to_json, write_atomic
from hab.privacy import is_restricted, unnamed_model
from hab.terminal import count, say
from hab_engine import trust
from hab_engine.attempt import finish, recover
from hab_engine.attempt_folder import AttemptFolder
from hab_engine.checks import check_plan
from hab_engine.option_files import keep_files
from hab_engine.plan import Agent, Plan, Slot
from hab_engine.run_folder import RunFolder, read_plan
from hab_engine.session import Session
from hab_engine.sweeps import name_new
from hab_harbor.jobs import finished
from hab_harbor.jobs.settings import sandbox_settings

#: A file in the job's folder that locates the run, so that the job is not recorded again from another directory.
_POINTER = "hab-run.json"


@frozen
class _Pointer:
    """The content of `hab-run.json`: the run's path, relative to the job's folder."""

    format: Literal[1]
    run: str


@frozen
class _JobConfig:
    """What the run needs of Harbor's `config.json`."""

    n_attempts: int = 1


class JobRecord:
    """A job's open run. An attempt has its trial's id, so a trial is never recorded twice."""

    def __init__(self, session: Session, job_dir: Path) -> None:
        self.session = session
        self.job_dir = job_dir
        attempts = list(session.folder.run.attempts())
        self._recorded = {attempt.attempt_id for attempt in attempts}
        self._taken = {Slot.of(attempt) for attempt in attempts if _fills_slot(attempt)}
        self._tasks: dict[str, hab.Task] = {}
        self._agents: dict[str, Agent] = {}
        self._writing: set[asyncio.Task[hab.Attempt]] = set()

    @classmethod
    @asynccontextmanager
    async def open(cls, job_dir: Path, trial: TrialConfig, *, is_live: bool) -> AsyncIterator[Self]:
        """Open and lock the run of the job that `trial` belongs to, creating the run if it is new."""
        run_id = (trial.job_id or uuid.uuid5(uuid.NAMESPACE_URL, job_dir.resolve().as_uri())).hex
        path = _run_path(job_dir, run_id)
        plan = Plan(
            run_id=run_id,
            attempts=_read(job_dir / "config.json", _JobConfig()).n_attempts,
            sandbox=hab.SandboxSettings(sandbox_settings(trial.environment).name),
            metadata={"job_name": job_dir.resolve().name},
            is_own=is_live,
        )
        # A live job is trusted, since Harbor is running it. A finished job is not, but its import starts no sandbox.
        existing = RunFolder.open(path, trust=is_live, unused=(trust.SANDBOX, trust.TASKS))
        with existing if (path / "run.json").is_file() else RunFolder.create(path, plan) as folder:
            pointer = _Pointer(1, os.path.relpath(path.resolve(), job_dir.resolve()))
            with suppress(PermissionError):
                write_atomic(job_dir / _POINTER, dump_json(to_json(pointer)))
            async with Session(folder, deliver=is_live) as session:
                record = cls(session, job_dir)
                yield record
                await asyncio.gather(*record._writing, return_exceptions=True)

    def task(self, result: TrialResult) -> hab.Task:
        """A trial's task, which is also added to the run. Raises `HabError` if the task is gone or has changed."""
        key = f"{result.config.task.get_local_path()} {result.task_checksum}"
        if key not in self._tasks:
            task, folder = finished.find_task(result, self.job_dir), self.session.folder
            if is_restricted(task.metadata) and self.job_dir.stat().st_uid == os.getuid():
                make_private(self.job_dir)
            if not (pinned := folder.plan.tasks.get(task.id)):
                folder.keep(task)
            elif not attrs.evolve(task, writes_into=folder.task(task.id).writes_into).has_hash(pinned):
                raise hab.HabError(f"The job has two different tasks named {task.id}.", "Make a job for each.")
            self._tasks[key] = task
        return self._tasks[key]

    def agent(self, given: Agent, sandbox: hab.SandboxSettings, task: hab.Task) -> Agent:
        """The run's variant for one of the job's agents, which is checked and added when it is first seen."""
        if given.has_default_model and is_restricted(task.metadata):
            raise unnamed_model("model_name:")
        if (key := given.fingerprint()) not in self._agents:
            folder, known = self.session.folder, self.session.plan.agents
            checked = check_plan(attrs.evolve(folder.plan, agents=(given,), sandbox=sandbox), [task])
            kept = keep_files(given, folder.path)
            if (agent := next((other for other in known if other.fingerprint() == kept.fingerprint()), None)) is None:
                agent = name_new(known, [kept], None)[0] if any(other.key == kept.key for other in known) else kept
                known = (*known, agent)
            folder.update(agents=known, sandbox=checked)
            self._agents[key] = agent
        return self._agents[key]

    def free_slot(self, agent: Agent, task: hab.Task) -> Slot:
        """Reserve the first repeat that is neither scored nor running. Harbor does not number its repeats."""
        repeat = 0
        while (slot := agent.slot(task.id, repeat)) in self._taken:
            repeat += 1
        self._taken.add(slot)
        return slot

    async def record(self, folder: AttemptFolder, execution: hab.Execution, result: TrialResult) -> hab.Attempt:
        self._recorded.add(folder.attempt_id)
        finished_at = result.finished_at.timestamp() if result.finished_at else None
        writing = asyncio.create_task(finish(self.session, folder, execution, finished_at))
        self._writing.add(writing)
        writing.add_done_callback(self._writing.discard)
        # Harbor can cancel a trial at any point, including inside this hook.
        return self._mark_slot(await asyncio.shield(writing))

    async def take(self, trial_dir: Path, result: TrialResult) -> None:
        """Record a finished trial from its files, unless it is recorded already."""
        if result.id.hex in self._recorded:
            return
        task, run = self.task(result), self.session.folder.run
        path = run.path / "attempts" / result.id.hex
        folder = AttemptFolder.load(path)
        # No outcome means an interrupted import, which may lack steps, or that our agent never started.
        if folder is None or folder.outcome() is None:
            shutil.rmtree(path, ignore_errors=True)
            slot = self.free_slot(Agent(*finished.agent_names(result)), task)
            folder = await finished.attempt_of(run, slot, trial_dir, result)
        await self.record(folder, finished.execution_of(task, trial_dir, result, folder.answer()), result)

    async def catch_up(self) -> list[hab.HabError]:
        """Record every finished trial, and recover a dead process's attempts. Returns the errors of failed imports."""
        problems = []
        for trial_dir, result in finished.finished_trials(self.job_dir):
            try:
                await self.take(trial_dir, result)
            except hab.HabError as problem:
                problems.append(problem)
        for attempt in await recover(self.session):
            self._recorded.add(self._mark_slot(attempt).attempt_id)
        return problems

    def _mark_slot(self, attempt: hab.Attempt) -> hab.Attempt:
        (self._taken.add if _fills_slot(attempt) else self._taken.discard)(Slot.of(attempt))
        return attempt


def _fills_slot(attempt: hab.Attempt) -> bool:
    return attempt.status == "scored" or attempt.closes_slot


def _run_path(job_dir: Path, run_id: str) -> Path:
    name = job_dir.resolve().name
    usual, other = Path("runs", name), Path("runs", f"{name}-{run_id[:8]}")
    noted = job_dir.resolve() / _read(job_dir / _POINTER, _Pointer(1, str(usual))).run
    for path in (usual, other, noted.resolve()):
        if (path / "run.json").is_file() and read_plan(path).run_id == run_id:
            return path
    return other if usual.exists() else usual


def _read[T](path: Path, if_absent: T) -> T:
    try:
        return load_json(path.read_bytes(), type(if_absent)) if path.exists() else if_absent
    except ValueError as error:
        raise hab.HabError(f"{path} is damaged ({error}).", "Restore it.") from error


def import_job(folder: Path) -> hab.Run | None:
    """None if the folder is not a job. If a trial cannot be recorded, records the rest and then raises `HabError`."""
    if not (folder / "config.json").is_file() or not (folder / "job.log").is_file():
        return None
    try:
        return asyncio.run(_import(folder))
    except trust.Untrusted as error:
        fix = (
            "`hab push` of that run sends what it has recorded. If it is your own, `hab resume --trust` takes it over."
        )
        raise hab.HabError(error.cause, fix) from error


async def _import(folder: Path) -> hab.Run:
    if not (first := next(finished.finished_trials(folder), None)):
        raise hab.HabError(f"The job {folder} has no finished attempt.", "`harbor job resume` finishes a job.")
    async with JobRecord.open(folder, first[1].config, is_live=False) as record:
        run = record.session.folder.run
        before = sum(1 for _ in run.attempts())
        problems = await record.catch_up()
    say(f"{folder}: {count(sum(1 for _ in run.attempts()) - before, 'new attempt')} recorded in {run.path}")
    if problems:
        cause = f"{count(len(problems), 'trial')} could not be recorded. {problems[0].cause}"
        raise hab.HabError(cause, f"{problems[0].fix} `hab push {run.path}` sends the others.")
    return run
