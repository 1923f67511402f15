"""Scoring a run's stored answers again, into a new run. The original is only read."""

import asyncio
import shutil
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

import attrs
from attrs import frozen

import hab
import hab_models
from hab.cli import Choice
from hab.files import append_json, build_folder, dump_json, make_private, refuse_existing, write_atomic
from hab.privacy import is_restricted
from hab.record import marks
from hab.record.checkpoints import ARCHIVE, archive_name
from hab.record.metadata import VERDICT_KEYS
from hab.record.query import split
from hab.record.seal import JUDGE_JOURNAL, is_intact, sealed
from hab.record.variants import REVISION_KEYS
from hab.terminal import count, listed, warn
from hab.where import Where
from hab_engine import trust
from hab_engine.attempt_folder import TRAJECTORY, copy_images
from hab_engine.building import ShowProgress, build_tasks, no_progress, write_case
from hab_engine.grading import Providers, grade
from hab_engine.plan import Plan
from hab_engine.recording import Verdict, with_verdict
from hab_engine.rescored_setup import write_setup
from hab_engine.run_folder import UNFINISHED, has_untried, read_plan
from hab_models.batch import run_batch
from hab_models.budget import Budget

_CONCURRENCY = 4
#: With a task's metadata, the keys of `--where` whose values are fixed before an attempt starts.
_SET_IN_ADVANCE = (
    *("run", "suite", "task_id", "subject", "split", "repeat"),
    *("variant", "harness", "model", "instruction", "options", *REVISION_KEYS),
)


@frozen(kw_only=True)
class Changes:
    """How the new scoring differs from the run's own."""

    index: Path | None = None
    sources: tuple[str, ...] = ()
    #: Files of corrected labels, which only the suite can read.
    corrections: tuple[Path, ...] = ()
    #: Other runs are rescored with these corrections too, so do not fail if none matches this run.
    is_one_of_several: bool = False
    judge: str | None = None
    judge_options: Mapping[str, str] = attrs.field(factory=dict)
    max_cost: float | None = None
    trust: bool = False
    #: How the attempts were chosen.
    where: Where = Where()


@frozen
class _TaskChange:
    """A task as the agent had it and as it is now. An `obstacle` says why the old answer cannot be scored."""

    old: hab.Task
    new: hab.Task
    sha256: str
    inputs_changed: bool = False
    obstacle: str | None = None


def rescore(
    run: hab.Run, out: Path, changes: Changes, show: ShowProgress = no_progress, chosen: Sequence[hab.Attempt] = ()
) -> list[tuple[hab.Attempt, hab.Attempt]]:
    """Write the new run atomically. Returns each attempt, or each of the `chosen`, before and after."""
    refuse_existing(out)
    if out.resolve().is_relative_to(run.path.resolve()):
        raise hab.HabError(f"{out} is inside the run, which must stay as it is.", "Give another --out.")
    lines = list(run.attempts())
    attempts = _marked(run, chosen or lines, changes.where)
    if not any(attempt.status == "scored" for attempt in attempts):
        if changes.where:
            raise hab.HabError(f"{run.path} has no scored attempt with {changes.where}.", "Choose other attempts.")
        raise hab.HabError(f"{run.path} has no scored attempt.", "Finish it with `hab resume`.")
    if any(attempt.rescored_from for attempt in attempts):
        raise hab.HabError(f"{run.path} is rescored, and may not show what its agents had.", "Rescore its original.")
    plan = _admitted(run, attempts, changes) if (run.path / "run.json").is_file() else Plan()
    with build_folder(out) as draft:
        task_changes = _update_tasks(run, attempts, plan, changes, draft / "tasks")
        if any(is_restricted(task.metadata) for each in task_changes.values() for task in (each.old, each.new)):
            make_private(draft)
        if has_untried(run.path, lines):
            (draft / UNFINISHED).touch()
        attempts = [attempt for attempt in attempts if attempt.task_id in task_changes]
        scoring = attrs.evolve(_with_judge(plan, changes), run_id=uuid.uuid4().hex)
        if (run.path / "run.json").is_file():
            write_setup(run, draft, scoring, ((each.old, each.new) for each in task_changes.values()))
        rescorer = _Rescorer(run, draft, task_changes, scoring)
        rescored = asyncio.run(rescorer.rescore_all(attempts, Budget(changes.max_cost), show))
        for attempt in rescored:
            append_json(draft / "attempts.jsonl", attempt.to_json())
    return list(zip(attempts, rescored, strict=True))


def _marked(run: hab.Run, attempts: Sequence[hab.Attempt], where: Where) -> list[hab.Attempt]:
    """Attempts that were chosen by how they went are a biased sample, and reports of the new run must say so."""
    task_ids = {attempt.task_id for attempt in attempts} if where else ()
    if not where.without(*_SET_IN_ADVANCE, *(key for name in task_ids for key in run.task(name).metadata)):
        return list(attempts)
    return [attrs.evolve(each, metadata={**each.metadata, "sampling": "chosen-by-outcome"}) for each in attempts]


def _admitted(run: hab.Run, attempts: Sequence[hab.Attempt], changes: Changes) -> Plan:
    """No agent or sandbox runs, and what the user gives replaces the run's own."""
    plan = read_plan(run.path)
    unused = {trust.AGENTS, trust.SANDBOX, trust.TASKS, *(f"{trust.JUDGE} {name}" for name in changes.judge_options)}
    if changes.judge and changes.judge != plan.judge:
        unused |= {trust.JUDGE, *(f"{trust.JUDGE} {name}" for name in plan.judge_options)}
    given = {trust.SOURCES: changes.sources, trust.INDEX: changes.index}
    unused |= {part for part in trust.SELECTION if given.get(part) or not _rebuilds(attempts, changes)}
    # A judge takes the address of an agent with its model, so theirs count only in the user's run.
    plan = plan if plan.is_own or changes.trust else attrs.evolve(plan, agents=())
    return trust.without_prices(trust.admit(plan, run.path, trust=changes.trust, unused=unused), run.path)


def _rebuilds(attempts: Sequence[hab.Attempt], changes: Changes) -> bool:
    """Whether to build the tasks again. Answers that had no judgments get any that their source has gained."""
    is_waiting = not changes.corrections and any(a.status == "scored" and a.reward is None for a in attempts)
    return bool(changes.index or changes.sources or is_waiting)


def _with_judge(plan: Plan, changes: Changes) -> Plan:
    """A different judge inherits none of the old settings, which could send its key to the wrong host."""
    inherited = plan.judge_options if changes.judge in (None, plan.judge) else {}
    return attrs.evolve(plan, judge=changes.judge or plan.judge, judge_options={**inherited, **changes.judge_options})


def _update_tasks(
    run: hab.Run, attempts: Sequence[hab.Attempt], plan: Plan, changes: Changes, folder: Path
) -> dict[str, _TaskChange]:
    old = {task_id: run.task(task_id) for task_id in dict.fromkeys(attempt.task_id for attempt in attempts)}
    if odd := [name for name, task in old.items() if task.id != name or Path(name).name != name]:
        raise hab.HabError(f"{run.path} does not hold its task {odd[0]} under that name.", "Restore the run.")
    if in_place := [task.id for task in old.values() if task.in_place]:
        raise hab.HabError(f"Only its own sandbox can grade {in_place[0]}, so it cannot be rescored.", "Run it again.")
    if _rebuilds(attempts, changes):
        new = _rebuild(old, plan, changes, folder)
    else:
        pinned = {attempt.task_id: attempt.task_sha256 for attempt in attempts if plan.tasks.get(attempt.task_id)}
        if changed := [name for name, sha256 in pinned.items() if old[name].sha256() != sha256]:
            fix = "Restore its files, or give the gold to score by with --index."
            raise hab.HabError(f"The run's copy of the task {changed[0]} has changed since it was run.", fix)
        if not (changes.corrections or changes.judge or changes.judge_options):
            warn("The run's own gold is used. To score by what its source has now, add --source.")
        new = {name: hab.Task.load(shutil.copytree(task.path, folder / name)) for name, task in old.items()}
    if changes.corrections:
        relabelled = {task.id: task for task in _relabel(new, changes.corrections)}
        if not relabelled and not changes.is_one_of_several:
            raise hab.HabError(f"No correction is about a task of {run.path}.", "Give the run that was reviewed.")
        new |= relabelled
    return {name: _compare(old[name], task) for name, task in new.items()}


def _rebuild(old: Mapping[str, hab.Task], plan: Plan, changes: Changes, folder: Path) -> dict[str, hab.Task]:
    given = plan.choice.selection
    selection = attrs.evolve(given, sources=changes.sources or given.sources, index=changes.index or given.index)
    new: dict[str, hab.Task] = {}
    for suite, tasks in split(old.values(), lambda task: task.suite).items():
        choice = Choice(suite_name=suite, selection=selection)
        known = {listing.id for listing in choice.listings()}
        ids = [task.id for task in tasks if task.id in known]
        new |= {task.id: task for task in build_tasks(choice, folder, ids=ids)}
    if not new:
        raise hab.HabError(f"This index has none of the tasks ({listed([*old])}).", "Check --index and --source.")
    if gone := sorted(old.keys() - new.keys()):
        warn(f"Left out, as the index has no row for them: {count(len(gone), 'task')} ({listed(gone)}).")
    return new


def _relabel(tasks: Mapping[str, hab.Task], corrections: Sequence[Path]) -> Iterator[hab.Task]:
    """Rewrite the tasks that the corrections apply to. The suite interprets the corrections."""
    for suite, own in split(tasks.values(), lambda task: task.suite).items():
        for case in hab.registry().suite(suite).relabel(own, corrections):
            yield hab.Task.load(write_case(case, hab.registry().renderer("harbor"), tasks[case.id].path.parent))


def _compare(old: hab.Task, new: hab.Task) -> _TaskChange:
    """Compare two versions of a task. An answer gets no verdict on inputs that its agent did not have."""
    had, has = old.inputs(), new.inputs()
    solution = b"".join(path.read_bytes() for path in (new.path / "solution").rglob("*") if path.is_file())
    obstacle, is_same = None, hab.registry().suite(new.suite).is_same_input
    if edited := sorted(name for name in had.keys() & has.keys() if not is_same(had[name], has[name])):
        obstacle = f"The agent had another version of {listed(edited)}."
    elif needed := sorted(name for name in has.keys() - had.keys() if PurePosixPath(name).stem.encode() in solution):
        obstacle = f"The solution now names {listed(needed)}, which the agent did not have."
    return _TaskChange(old, new, new.sha256(), had != has, obstacle)


def _has_same_grading(original: hab.Attempt, change: _TaskChange, verdict: Verdict) -> bool:
    if not isinstance(verdict, hab.Score) or (change.sha256, verdict.passed) != (original.task_sha256, original.passed):
        return False
    return all(verdict.labels.get(key) == original.metadata.get(key) for key in ("judge", "judge_settings"))


def _with_slip_excused(attempt: hab.Attempt) -> hab.Attempt:
    """A slip was shown to cause a fail by the old gold. By the new, the attempt might have failed without it."""
    if not (lineage := attempt.lineage) or not lineage.injection:
        return attempt
    lineage = attrs.evolve(lineage, injection=attrs.evolve(lineage.injection, is_excused=True))
    return attrs.evolve(attempt, lineage=lineage, metadata={**attempt.metadata, **lineage.metadata()})


class _Rescorer:
    """Copies attempts into the new run, each with a new verdict."""

    def __init__(self, run: hab.Run, draft: Path, task_changes: Mapping[str, _TaskChange], plan: Plan) -> None:
        self._run, self._draft, self._task_changes, self._plan = run, draft, task_changes, plan
        self._providers = Providers()
        self._run_id = uuid.UUID(plan.run_id)

    async def rescore_all(
        self, attempts: Sequence[hab.Attempt], budget: Budget, show: ShowProgress
    ) -> list[hab.Attempt]:
        rescored: dict[str, hab.Attempt] = {}

        async def work(original: hab.Attempt, meter: hab_models.Meter) -> None:
            rescored[original.attempt_id] = attempt = await self._rescore(original, meter)
            with suppress(hab.HabError):  # A record that was changed or damaged keeps a hash that says so.
                if original.record_sha256 and is_intact(self._run, original):
                    rescored[original.attempt_id] = sealed(hab.Run(self._draft), attempt)

        async with self._providers:
            with show("Rescoring", len(attempts)) as advance:
                summary = await run_batch(attempts, work, concurrency=_CONCURRENCY, budget=budget, advance=advance)
        if len(rescored) < len(attempts):
            raise summary.fault or hab.Fault(hab.Ending.BUDGET, summary.why_unfinished)
        return [rescored[attempt.attempt_id] for attempt in attempts]

    async def _rescore(self, original: hab.Attempt, meter: hab_models.Meter) -> hab.Attempt:
        change = self._task_changes[original.task_id]
        submission, trajectory = hab.Submission(answer=None), None
        verdict: Verdict | None = None
        try:
            submission, trajectory = self._run.submission(original), self._run.trajectory(original)
        except hab.HabError as error:
            verdict = hab.Failure(hab.Ending.DAMAGED, error.cause)
            original = attrs.evolve(original, answer=None, answer_sha256=None, exchanges=None)
        attempt = self._copy(original, trajectory, change)
        if original.status != "scored":
            return attempt
        # A replay is graded from the judge's recorded replies.
        recorder = hab.Recorder(self._draft / "attempts" / attempt.attempt_id / JUDGE_JOURNAL)
        verdict = verdict or await self._verdict(change, submission, meter, recorder)
        if not _has_same_grading(original, change, verdict):
            attempt = _with_slip_excused(attempt)
        attempt = attrs.evolve(attempt, judge_usage=attempt.judge_usage + meter.usage)
        return with_verdict(attempt, change.new, submission, trajectory or hab.Trajectory(steps=()), verdict)

    async def _verdict(
        self, change: _TaskChange, submission: hab.Submission, meter: hab_models.Meter, recorder: hab.Recorder
    ) -> Verdict:
        if change.obstacle:
            return hab.Failure(hab.Ending.INPUTS_CHANGED, change.obstacle)
        try:
            if settings := self._plan.judge_settings(change.new):
                self._plan.check_address(settings, [change.new])
            async with self._providers.model(settings, meter, recorder) as judge:
                return await grade(change.new, submission, judge)
        except hab.Fault as fault:
            if fault.fatal:
                raise
            return hab.Failure(fault.kind, fault.message)

    def _copy(self, original: hab.Attempt, trajectory: hab.Trajectory | None, change: _TaskChange) -> hab.Attempt:
        """The attempt, its files and its marks under a new id, with the new task's metadata and no old verdict."""
        identity = uuid.uuid5(self._run_id, original.attempt_id)

        folder = f"attempts/{identity.hex}"

        def store(name: str, data: bytes) -> str:
            write_atomic(self._draft / folder / name, data)
            return f"{folder}/{name}"

        def carry(name: str | None) -> str | None:
            try:
                return name and store(PurePosixPath(name).name, self._run.file(name).read_bytes())
            except hab.HabError:
                return None

        if trajectory and original.trajectory:
            copy_images(self._run.file(original.trajectory).parent, self._draft / folder)
        with suppress(hab.HabError):  # Whoever reads the checkpoints is told that they are missing.
            if archive := archive_name(self._run, original):
                (self._draft / folder).mkdir(parents=True, exist_ok=True)
                shutil.copyfile(self._run.file(archive), self._draft / folder / ARCHIVE)
        try:
            for mark in marks.read_marks(self._run, original.attempt_id):
                marks.store_mark(hab.Run(self._draft), identity.hex, mark)
        except hab.HabError as error:
            warn(f"{error.cause} The new run lacks those notes.")
        stale = (*VERDICT_KEYS, *hab.registry().suite(original.suite).verdict_keys, *original.metrics)
        old, new = change.old.metadata, change.new.metadata
        # Where the record overrode a task's key, as it does `source`, it still does.
        kept = {key: value for key, value in original.metadata.items() if key not in old or old[key] != value}
        renamed = trajectory and attrs.evolve(trajectory, id=identity.hex)
        return attrs.evolve(
            original,
            attempt_id=identity.hex,
            trace_id=str(identity),
            run_id=self._run_id.hex,
            rescored_from=original.attempt_id,
            task_sha256=change.sha256,
            trajectory=store(TRAJECTORY, dump_json(renamed.to_atif())) if renamed else None,
            answer=carry(original.answer),
            exchanges=carry(original.exchanges),
            journal=carry(original.journal),
            regrades=original.regrades and uuid.uuid5(self._run_id, original.regrades).hex,
            metadata={
                "rescored_from": original.attempt_id,
                **new,
                **{key: value for key, value in kept.items() if key not in stale},
                **({"inputs_changed": True} if change.inputs_changed else {}),
                "attempt_id": identity.hex,
                "run_id": self._run_id.hex,
            },
        )
