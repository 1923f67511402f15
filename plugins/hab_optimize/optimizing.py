"""A search from start to end: its run, the search on training patients, and the one test on the others."""

import asyncio
import importlib.util
import itertools
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import attrs

import hab
import hab_models
from hab.cli import flag_name
from hab.files import write_atomic
from hab.optimizing import SearchOptions
from hab.privacy import is_restricted
from hab.record import optimization, query
from hab.record.optimization import START, Candidate, FinalTest
from hab.record.splits import TEST_FRACTION, subject_of
from hab.record.variants import short_hash
from hab.terminal import count, warn
from hab_analysis.results.optimization import final_comparisons, final_sides
from hab_engine import runs
from hab_engine.building import build_tasks
from hab_engine.plan import Plan, SearchPlan
from hab_engine.planning import make_plan, read_job_file
from hab_engine.run_folder import RunFolder, read_plan
from hab_engine.session import Session
from hab_engine.watcher import Watcher
from hab_optimize.attempts import Attempts, Paused
from hab_optimize.command import REFUSED
from hab_optimize.design import design
from hab_optimize.feedback import located_fails
from hab_optimize.reflection import Reflector, reflection_settings
from hab_optimize.target import choose_target, starting_text

PROMPT_FILE = "prompt.md"
#: The flags that may differ when a search is continued. These are passed on to the engine.
_RESUMED = ("max_cost", "concurrency", "retries", "trust", "dry_run", "yes")
_MAY_DIFFER = (*_RESUMED, "out", "env_file", "max_attempts", "reflection_model", "reflection_options", "learn_from")


class Optimizer:
    """`show` is given lines of progress. `designed` is given the plan, and may raise `HabError` to call it off."""

    #: The record, once `run` has returned.
    found: hab.Optimization

    def __init__(
        self,
        options: hab.RunOptions,
        search: SearchOptions,
        show: Callable[[str], None] = lambda _: None,
        designed: Callable[[Plan, hab.Optimization], None] = lambda *_: None,
    ) -> None:
        if not importlib.util.find_spec("gepa"):
            fix = "Install it with `pip install '.[optimize]'` in hab's checkout, or with `pip install 'gepa<0.2'`."
            raise hab.HabError("`hab optimize` needs the package gepa.", fix)
        defaults = hab.RunOptions(suite=options.suite)
        for name, why in REFUSED.items():
            if getattr(options, name) != getattr(defaults, name):
                raise hab.HabError(f"`hab optimize` takes no {flag_name(name)}.", why)
        if "split" in options.where:
            fix = "Leave it out. --test-fraction sets the share of test patients."
            raise hab.HabError("`hab optimize` splits the patients itself, so it takes no --where split.", fix)
        self._options, self._search, self._show, self._designed = options, search, show, designed

    def run(self, watcher: Watcher) -> Session | None:
        """Begin the search or continue it, and return its run once it has stopped. A dry run gives None."""

        async def serve(session: Session) -> str | None:
            try:
                await self._work(session, watcher)
            except Paused as paused:
                return str(paused)
            return None

        options, job = self._options, read_job_file(self._options.config)
        out = options.out or (Path(job["out"]) if job.get("out") else None)
        if out and (out / "run.json").is_file() and read_plan(out).search:
            self._check_same(stored := optimization.read(hab.Run(out)))
            if stored and options.dry_run:
                self.found = stored
                return self._designed(read_plan(out), stored)
            classes = tuple(each for each in options.harness if isinstance(each, type))
            again = hab.RunOptions(harness=classes, **{name: getattr(options, name) for name in _RESUMED})
            return runs.resume(out, again, watcher, serve, self._prepare)
        plan = make_plan(options, job)
        if len(plan.agents) > 1:
            cause = f"These flags make {len(plan.agents)} variants, and a search starts from one."
            raise hab.HabError(cause, "Give one harness, model, instruction and set of options.")
        plan = attrs.evolve(plan, search=SearchPlan(), agents=(attrs.evolve(plan.agents[0], name=START),))
        session = runs.start_plan(plan, attrs.evolve(options, out=out), watcher, serve, self._prepare)
        if options.dry_run:
            with tempfile.TemporaryDirectory() as folder:
                listed = [hab.Task.load(each) for each in plan.task_dirs.values()]
                self.found = self._design(plan, listed or build_tasks(plan.choice, Path(folder), ids=list(plan.tasks)))
            self._designed(plan, self.found)
        return session

    def _flags(self) -> dict[str, str]:
        given = attrs.asdict(self._options, recurse=False) | attrs.asdict(self._search, recurse=False)
        given["harness"] = [getattr(each, "name", each) for each in self._options.harness]
        return {name: short_hash(value) for name, value in given.items() if name not in _MAY_DIFFER}

    def _check_same(self, stored: hab.Optimization | None) -> None:
        fix = "Give it as it was to continue that search, or give another --out."
        for name, value in self._flags().items() if stored else ():
            if stored and stored.flags.get(name, value) != value:
                raise hab.HabError(f"{self._options.out} holds a search with another {flag_name(name)}.", fix)
        if stored and self._search.max_attempts < stored.max_attempts:
            raise hab.HabError(f"The search has --max-attempts {stored.max_attempts}.", "It can only be raised.")

    def _design(self, plan: Plan, tasks: Sequence[hab.Task]) -> hab.Optimization:
        options, search, agent = self._options, self._search, plan.agents[0]
        fraction = TEST_FRACTION if options.test_fraction is None else options.test_fraction
        target = choose_target(agent, search.target, tasks)
        model = reflection_settings(plan, search).id
        chosen = design(tasks, fraction, search.max_attempts, plan.attempts, insists=options.yes)
        return hab.Optimization(
            target=target,
            candidates=(Candidate(name=START, text=hab.redact(starting_text(agent, target, tasks))),),
            reflection_model=model,
            max_attempts=search.max_attempts,
            test_fraction=fraction,
            train_tasks=chosen.train,
            validation_tasks=chosen.validation,
            test_tasks=chosen.test,
            restricted=any(is_restricted(task.metadata) for task in tasks),
            flags=self._flags(),
        )

    def _prepare(self, folder: RunFolder) -> None:
        """With the tasks built and nothing yet spent, refuse whatever cannot work."""
        tasks = [folder.task(name) for name in folder.plan.tasks]
        found = optimization.read(folder.run) or self._design(folder.plan, tasks)
        self._model = reflection_settings(folder.plan, self._search)
        folder.plan.check_address(self._model, tasks)
        hab_models.require_key(self._model)
        subjects = {subject_of(name, folder.task(name).metadata) for name in found.train_tasks}
        self._located = located_fails([folder.path, *self._search.learn_from], subjects)
        # A stored name is not signed, and could be that of any option.
        found = attrs.evolve(found, target=choose_target(folder.plan.agents[0], self._search.target, tasks))
        if found.winner in (None, START):
            found = attrs.evolve(found, max_attempts=self._search.max_attempts, reflection_model=self._model.id)
        self._designed(folder.plan, found)
        if self._located:
            self._show(f"  it is also shown the located error steps of {count(len(self._located), 'earlier fail')}")
        elif self._search.learn_from:
            warn("--learn-from adds nothing: no training patient's fail has a located step. `hab locate` finds them.")
        folder.update(search=attrs.evolve(folder.plan.search or SearchPlan(), test_tasks=found.test_tasks))
        self._run = folder.run
        self._save(found)

    def _save(self, found: hab.Optimization) -> None:
        self.found = found
        optimization.store(self._run, found)

    async def _work(self, session: Session, watcher: Watcher) -> None:
        from hab_optimize.search import Search  # It imports gepa.

        attempts, reflector = Attempts(session, watcher), Reflector(session, self._model)
        # Once another prompt has won, its test may have begun. A further search could then be steered by the result.
        if self.found.winner in (None, START):
            search = Search(session, attempts, reflector, self.found, self._located, self._save, self._show)
            await asyncio.to_thread(search.run)
        winner = str(self.found.winner)
        write_atomic(self._run.path / PROMPT_FILE, (self.found.prompt or "").encode())
        if not self.found.is_finished:
            self._show(f"{winner} won. It is now compared with the start on the test patients.")
            sides = (attempts.slots(name, self.found.test_tasks, session.plan.attempts) for name in (START, winner))
            # In pairs, so that a change in the model's server over time favours neither.
            await attempts.make_for_test(list(itertools.chain(*zip(*sides, strict=True))))
            self._save(attrs.evolve(self.found, test=_compare(self._run, self.found)))


def _compare(run: hab.Run, found: optimization.Optimization) -> FinalTest:
    entries = query.read([run])
    sides = final_sides(entries, found)
    if not (comparisons := final_comparisons(entries, found)):
        raise Paused("No test task has a verdict for both prompts. `hab report` says why.")
    result = comparisons[0]
    outcome: Any = "no_better" if result.ahead is None else "better" if result.ahead is result.b else "worse"
    graded = [[each for e in side if (each := e.attempt.metadata.get("graded_reward")) is not None] for side in sides]
    return FinalTest(
        outcome=outcome,
        measure=result.measure,
        n_tasks=result.n_tasks,
        start=result.a.mean,
        winner=result.b.mean,
        difference_ci=result.difference_ci,
        p_value=result.p_value,
        finding=result.finding() if result.ahead else f"{result.finding()} {result.sensitivity()}",
        graded_rewards=(fmean(graded[0]), fmean(graded[1])) if all(graded) else None,
    )
