"""A run from start to end: preparing its folder, and then making the attempts that it lacks."""

import asyncio
import itertools
import shutil
import tempfile
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

import attrs

import hab
import hab_models
from hab.terminal import warn
from hab_engine.attempt import recover
from hab_engine.checks import check_plan
from hab_engine.delivery import check_sinks
from hab_engine.option_files import check_files, copy_files, keep_files
from hab_engine.plan import Agent, Plan
from hab_engine.planning import make_plan, plan_settings, read_job_file, ready_tasks, with_job_out
from hab_engine.run_folder import RunFolder, refuse_existing_run
from hab_engine.scheduler import Scheduler
from hab_engine.session import Session
from hab_engine.sweeps import name_new, sweep
from hab_engine.watcher import Watcher
from hab_models.judging import DEFAULT_JUDGE

#: Makes a run's attempts in place of the scheduler, and returns why it stopped early, if it did.
type Serve = Callable[[Session], Awaitable[str | None]]
#: Is given the run with its tasks, before any attempt. It may raise `HabError` to call the run off.
type Prepare = Callable[[RunFolder], None]


def start(options: hab.RunOptions, watcher: Watcher, serve: Serve | None = None) -> Session | None:
    """Make a new run, and return it once it has ended. A dry run gives None. `serve` brings its own model."""
    job = read_job_file(options.config)
    plan = make_plan(options, job)
    if serve:
        plan = attrs.evolve(plan, agents=tuple(attrs.evolve(agent, is_external=True) for agent in plan.agents))
    return start_plan(plan, with_job_out(options, job), watcher, serve)


def start_plan(
    plan: Plan, options: hab.RunOptions, watcher: Watcher, serve: Serve | None = None, prepare: Prepare | None = None
) -> Session | None:
    """`start`, for a caller that has made the plan."""
    if out := options.out:
        refuse_existing_run(out)
    existed = out is not None and out.exists()
    with ExitStack() as holding:
        with tempfile.TemporaryDirectory() as staging:
            plan = attrs.evolve(plan, agents=_new_agents(plan, (), plan.agents, options, Path(staging)))
            if not approve(plan, ready_tasks(plan), options, watcher):
                return None
            folder = holding.enter_context(RunFolder.create(out or _new_folder(plan), plan))
            folder.update(agents=copy_files(plan.agents, Path(staging), folder.path))
        try:
            _prepare(folder, watcher, prepare)
        except (hab.HabError, hab.Fault):
            # Nothing has run, so the same command should work once the cause is fixed.
            for path in folder.path.iterdir():
                shutil.rmtree(path) if path.is_dir() else path.unlink()
            if not existed:
                folder.path.rmdir()
            raise
        return asyncio.run(_make_attempts(folder, watcher, serve))


def resume(
    path: Path, options: hab.RunOptions, watcher: Watcher, serve: Serve | None = None, prepare: Prepare | None = None
) -> Session | None:
    """Finish a run. A few options change its plan, and those that describe an agent add variants to it."""
    changes = plan_settings(options, "resume")
    classes = {each.name: each for each in options.harness if isinstance(each, type)}
    with RunFolder.open(path, trust=options.trust) as folder:
        plan = folder.plan
        own = [classes.get(agent.harness) for agent in plan.agents]
        adds = (
            any(each not in own for each in options.harness)
            or options.agent_dir
            or options.command
            or options.model
            or options.helper_model
            or options.helper_options
            or options.instruction
            or any(options.options)
            or options.name
        )
        if any(agent.is_external for agent in plan.agents) and (adds or options.attempts):
            raise hab.HabError(
                "An environment made this run, so it takes no more attempts.", "Start one with `hab run`."
            )
        if plan.branches and adds:
            raise hab.HabError("A run of branches takes no new variant.", "Use `hab branch --model`.")
        if changes.get("attempts", plan.attempts) < plan.attempts:
            raise hab.HabError(f"The run has {plan.attempts} attempts a task.", "--attempts can only raise that.")
        agents = tuple(attrs.evolve(agent, factory=classes.get(agent.harness)) for agent in plan.agents)
        for agent in agents:
            check_files(agent)
        is_adaptive = plan.adapts_concurrency and "concurrency" not in changes
        with tempfile.TemporaryDirectory() as staging:
            added: tuple[Agent, ...] = ()
            if adds:
                bases = copy_files([attrs.evolve(agent, name="") for agent in agents], path, Path(staging))
                added = _new_agents(plan, agents, sweep(bases, options), options, Path(staging))
            plan = attrs.evolve(plan, agents=(*agents, *added), adapts_concurrency=is_adaptive, **changes)
            if not added and not options.dry_run:
                check_plan(plan)
                check_sinks()
            elif not approve(
                plan, [folder.task(name) for name in plan.task_ids() if plan.tasks[name]], options, watcher
            ):
                return None
            folder.plan = attrs.evolve(plan, agents=(*agents, *copy_files(added, Path(staging), path)))
        _prepare(folder, watcher, prepare)
        return asyncio.run(_make_attempts(folder, watcher, serve))


def _new_agents(
    plan: Plan, existing: Sequence[Agent], agents: Sequence[Agent], options: hab.RunOptions, staging: Path
) -> tuple[Agent, ...]:
    """Option files are copied first, since their content distinguishes variants."""
    for agent in agents:
        _declare_keys(agent.all_settings)
    _declare_keys(lambda: [hab_models.resolve(plan.judge or DEFAULT_JUDGE, plan.judge_options)])
    selection = plan.choice.selection
    inputs = [Path(each) for each in (*selection.sources, selection.index) if each and Path(each).is_absolute()]
    told = ((agent, agent.instruction) for agent in agents)
    safe = (
        attrs.evolve(agent, instruction=own and attrs.evolve(own, text=hab.redact(own.text))) for agent, own in told
    )
    return name_new(existing, [keep_files(agent, staging, inputs) for agent in safe], options.name)


def _declare_keys(settings: Callable[[], list[hab.ModelSettings]]) -> None:
    """Register models' keys with `redact`, whatever their variables are called. `check_plan` reports any error."""
    with suppress(hab.HabError):
        for found in settings():
            hab_models.require_key(found)


def approve(plan: Plan, tasks: Sequence[hab.Task], options: hab.RunOptions, watcher: Watcher) -> bool:
    """Check the plan and show it. Returns whether to go on."""
    sandbox = check_plan(plan, tasks, needs_keys=not options.dry_run)
    if not options.dry_run:
        check_sinks()
    # Tasks that are still to be built may need another sandbox, so this choice is only shown.
    watcher.planned(attrs.evolve(plan, sandbox=sandbox))
    return not options.dry_run


def _new_folder(plan: Plan) -> Path:
    name = f"{time.strftime('%Y%m%d-%H%M%S')}-{plan.agents[0].harness.replace(':', '-').replace('/', '-')}"
    for number in itertools.count(1):
        with suppress(FileExistsError):
            (path := Path("runs", name if number == 1 else f"{name}-{number}")).mkdir(parents=True)
            break
    return path


def _prepare(folder: RunFolder, watcher: Watcher, prepare: Prepare | None) -> None:
    tasks = folder.gather_tasks(watcher.progress)
    folder.plan = folder.plan.with_named_judge(tasks)
    folder.update(sandbox=check_plan(folder.plan, tasks))
    if prepare:
        prepare(folder)
    toolkits = {(kit.path, kit.version): kit for agent in folder.plan.agents for kit in agent.new_harness().toolkits()}
    hab.registry().runner(folder.plan.runner).prepare(folder.plan.sandbox, tasks, list(toolkits.values()))


async def _make_attempts(folder: RunFolder, watcher: Watcher, serve: Serve | None) -> Session:
    session = Session(folder)
    watcher.opened(session)
    async with session:
        await session.runner.clean(session.runner_folder, folder.plan.sandbox)
        if recovered := await recover(session):
            scored = sum(attempt.status == "scored" for attempt in recovered)
            warn(f"Recorded {len(recovered)} that the ledger lacked, of which {scored} had finished.")
        for attempt in recovered:
            session.progress.add(attempt)
        try:
            with watcher.running(session):
                session.stopped_by = await (serve(session) if serve else Scheduler(session, watcher.finished).run())
        finally:
            await session.runner.clean(session.runner_folder, folder.plan.sandbox)
    return session
