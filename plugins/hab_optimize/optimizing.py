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
from hab.privacy import SHARE_FLAG, is_restricted
from hab.record import optimization, query
from hab.record.optimization import PROMPT_FILE, START, Candidate, FinalTest
from hab.terminal import count, warn
from hab_analysis.results.optimization import final_comparisons, final_sides
from hab_engine import runs
from hab_engine.building import build_tasks
from hab_engine.checks import refuse_keys
from hab_engine.plan import Plan
from hab_engine.planning import make_plan, read_job_file, with_job_out
from hab_engine.run_folder import RunFolder, read_plan
from hab_engine.session import Session
from hab_engine.trust import Untrusted
from hab_engine.watcher import Watcher
from hab_optimize import flags
from hab_optimize.attempts import Attempts, Paused
from hab_optimize.command import REFUSED
from hab_optimize.design import design
from hab_optimize.feedback import located_fails
from hab_optimize.reflection import Reflector, reflection_settings
from hab_optimize.target import choose_target, starting_text


class Optimizer:
    """`show` is given lines of progress. `designed` is given the plan, and may raise `HabError` to call it off."""

    #: The record, once `run` has returned.
    found: hab.Optimization
    _located: Sequence[query.Entry]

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
        refuse_keys(search.reflection_options)
        self._options, self._search, self._show, self._designed = options, search, show, designed

    def run(self, watcher: Watcher) -> Session | None:
        """Begin the search or continue it, and return its run once it has stopped. A dry run gives None."""

        async def serve(session: Session) -> str | None:
            try:
                await self._work(session, watcher)
            except Paused as paused:
                return str(paused)
            return None

        job = read_job_file(self._options.config)
        options = with_job_out(self._options, job)
        if (out := options.out) and (out / "run.json").is_file() and (plan := read_plan(out)).search:
            if not (plan.is_own or options.trust):
                cause = f"{out} was made elsewhere or has been edited, and it names the prompts and models to use."
                raise Untrusted(
                    cause, "Add --trust if you trust its maker with your keys and files, or give another --out."
                )
            self._search = flags.continued(plan.search, options, self._search)
            if options.dry_run and (stored := optimization.read(hab.Run(out))):
                limit = stored.max_attempts if stored.test else self._search.max_attempts or stored.max_attempts
                self.found = attrs.evolve(stored, max_attempts=limit)
                return self._designed(attrs.evolve(plan, max_cost=options.max_cost or plan.max_cost), self.found)
            self._show(f"Continuing the search in {out}, with the agent and the tasks as they were when it began.")
            classes = tuple(each for each in options.harness if isinstance(each, type))
            again = hab.RunOptions(harness=classes, **{name: getattr(options, name) for name in flags.RESUMED})
            return runs.resume(out, again, watcher, serve, self._prepare)
        plan = make_plan(options, job)
        if len(plan.agents) > 1:
            cause = f"These flags make {len(plan.agents)} variants, and a search starts from one."
            raise hab.HabError(cause, "Give one harness, model, instruction and set of options.")
        begun = flags.begun(options, self._search)
        self._search = begun.options
        plan = attrs.evolve(plan, search=begun, agents=(attrs.evolve(plan.agents[0], name=START),))
        session = runs.start_plan(plan, options, watcher, serve, self._prepare)
        if options.dry_run:
            with tempfile.TemporaryDirectory() as folder:
                listed = [hab.Task.load(each) for each in plan.task_dirs.values()]
                self.found = self._design(plan, listed or build_tasks(plan.choice, Path(folder), ids=list(plan.tasks)))
            self._designed(plan, self.found)
        return session

    def _design(self, plan: Plan, tasks: Sequence[hab.Task]) -> hab.Optimization:
        search, agent = self._search, plan.agents[0]
        assert plan.search and search.max_attempts is not None
        restricted = {is_restricted(task.metadata) for task in tasks}
        if len(restricted) > 1 and not plan.share_restricted:
            raise hab.HabError(
                "Only some of these tasks are restricted. A prompt that is written from them would be shared with the "
                "traces of the others.",
                f"Search on one kind, or give {SHARE_FLAG}.",
            )
        target = choose_target(agent, search.target, tasks)
        model = reflection_settings(plan, search).id
        fraction = next(map(float, plan.search.flags.get("test_fraction", ())), None)
        chosen = design(tasks, fraction, search.max_attempts, plan.attempts, insists=self._options.yes)
        return hab.Optimization(
            target=target,
            candidates=(Candidate(name=START, text=hab.redact(starting_text(agent, target, tasks))),),
            reflection_model=model,
            max_attempts=search.max_attempts,
            test_fraction=chosen.fraction,
            train_tasks=chosen.train,
            validation_tasks=chosen.validation,
            test_tasks=chosen.test,
            restricted=any(restricted),
        )

    def _prepare(self, folder: RunFolder) -> None:
        """With the tasks built and nothing yet spent, refuse whatever cannot work."""
        plan, search = folder.plan, self._search
        assert plan.search and search.max_attempts is not None
        tasks = [folder.task(name) for name in plan.tasks]
        found = optimization.read(folder.run) or self._design(plan, tasks)
        # The record is not signed, so its target could be any option.
        found = attrs.evolve(found, target=choose_target(plan.agents[0], search.target, tasks))
        self._model, self._located = reflection_settings(plan, search), []
        if is_open := found.winner in (None, START):
            plan.check_address(self._model, tasks)
            hab_models.require_key(self._model)
            self._located = located_fails([folder.path, *search.learn_from], list(map(folder.task, found.train_tasks)))
            found = attrs.evolve(found, max_attempts=search.max_attempts, reflection_model=self._model.id)
        self._designed(plan, found)
        if self._located:
            self._show(
                f"  the prompts also draw on the located error steps of {count(len(self._located), 'earlier fail')}"
            )
        elif search.learn_from and is_open:
            warn("--learn-from adds nothing: no training patient's fail has a located step. `hab locate` finds them.")
        options = search if is_open else plan.search.options
        folder.update(search=attrs.evolve(plan.search, test_tasks=found.test_tasks, options=options))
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
