"""Searching each fail for its error step. All state is in the run that holds the rollouts, so a search resumes."""

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import attrs

import hab
import hab_models
from hab.files import lock_folder
from hab.record import labels
from hab.record.ledger import ROLLOUTS
from hab.record.query import Entry
from hab.terminal import count, dollars
from hab_analysis.results.attempt_files import read_attempt
from hab_analysis.results.stats import mean_interval
from hab_branch.planning import Parent, Planner
from hab_branch.replaying import is_divergence
from hab_branch.search import Count, Search, halvings, max_probes
from hab_engine.checks import check_plan
from hab_engine.plan import Branch, Plan, Slot
from hab_engine.run_folder import RunFolder
from hab_engine.scheduler import Scheduler
from hab_engine.session import Session
from hab_engine.watcher import Watcher

#: Beyond its halvings, a search usually takes this many probes to be sure.
_CONFIRMING_PROBES = 3
#: A round's attempts, as a multiple of the concurrency. So a cost limit leaves few searches half done.
_ROUND_SIZE = 4


@contextmanager
def searching(
    run: hab.Run, fails: Sequence[Entry], options: hab.RunOptions, rollouts: int | None
) -> Iterator["Locator"]:
    """Hold the run for one search. Raises `HabError` if the search cannot start, or may not."""
    # A search reads its state long before it writes. It avoids the run's lock, so that `hab run` can continue.
    busy = "Another hab locate is searching this run."
    with nullcontext() if options.dry_run else lock_folder(run.path / "attempts", busy):
        locator = Locator(run, fails, options, rollouts or 8)
        locator.check()
        yield locator


def why_stopped(session: Session) -> str:
    why = "Interrupted." if session.is_interrupted else session.stopped_by or session.budget.objection()
    return str(why or "Some rollouts ended in errors.")


class Locator:
    """The searches of one `hab locate` command."""

    def __init__(self, run: hab.Run, fails: Sequence[Entry], options: hab.RunOptions, rollouts: int) -> None:
        self._run, self._fails, self._rollouts = run, fails, rollouts
        self._path = run.path / ROLLOUTS
        self._planner = planner = Planner(run, options)
        if (self._path / "run.json").is_file():
            planner.plan = planner.with_settings(planner.admit_plan(self._path))
        self._branches = {branch.id: branch for branch in planner.plan.branches}
        self._attempts: defaultdict[str, list[hab.Attempt]] = defaultdict(list)
        self._searches, self._obstacles = planner.map_parents(fails, self._begin)
        self._open = dict(self._searches)
        #: Whether `run` is to make attempts. `check` decides it.
        self.has_work = False
        self._read_ledger()

    @property
    def n_open(self) -> int:
        return len(self._open)

    @property
    def spent(self) -> float | None:
        """What all the run's rollouts have cost, if their price is known."""
        return _cost(each for made in self._attempts.values() for each in made)

    def _begin(self, parent: Parent) -> "_FailSearch":
        if not (forks := self._planner.rollouts(parent)):
            raise hab.HabError("It has no step.")
        if (step := parent.last_message_step()) > 1:
            raise hab.HabError(f"It was sent a message at step {step}, which rollouts from earlier steps would lack.")
        model = forks[0].slot(0).model
        replay = self._planner.replay(parent)
        self._branches.setdefault(replay.id, replay)
        return _FailSearch(parent, model, _first_guess(parent), replay, forks)

    def describe(self) -> str:
        """The size of the search, and what it should cost."""
        max_cost = self._planner.plan.max_cost
        limit = "It has no cost limit." if max_cost is None else f"It stops at ${max_cost:g}."
        return f"{self._describe_cost()} {limit}"

    def _describe_cost(self) -> str:
        n_fails, expected, maximum = self._estimate()
        cost = (
            "The price is unknown"
            if expected is None
            else f"It should cost about {dollars(expected)}, or {dollars(maximum)} if no search finds a clear step"
        )
        return f"{count(n_fails, 'fail')} to search, with {count(self._rollouts, 'rollout')} per probe. {cost}."

    def _estimate(self) -> tuple[int, float | None, float | None]:
        """The number of fails that need rollouts, and the expected and maximum cost, from the fails' own usage."""
        expected = maximum = 0.0
        searches = [each for each in self._searches.values() if self._location(each).status == "unfinished"]
        for parent in (each.parent for each in searches):
            settings, n_steps = self._planner.live_agent(parent).settings(), len(parent.usages)
            costs = [settings and hab_models.cost(settings, usage) for usage in parent.usages]
            if None in costs:
                return len(searches), None, None
            # A rollout from step n pays for that step and the later ones, so n of the n_steps branches pay for it.
            rollout = sum(step * (cost or 0.0) for step, cost in enumerate(costs, 1)) / n_steps
            probe = self._rollouts * (rollout + (parent.attempt.judge_usage.cost_usd or 0.0))
            expected += probe * (halvings(n_steps) + _CONFIRMING_PROBES)
            maximum += probe * max_probes(n_steps)
        return len(searches), expected, maximum

    def check(self) -> None:
        """Raises `HabError` if a search still needs rollouts that cannot be made, or that nobody agreed to pay for."""
        planner, searches = self._planner, self._searches.values()
        if not searches:
            raise hab.HabError(f"No fail can be searched. {next(iter(self._obstacles.values()))}")
        options, tasks = planner.options, [planner.task(each.parent) for each in searches]
        plan = attrs.evolve(planner.plan, branches=tuple(each.forks[0] for each in searches))
        try:
            check_plan(plan, tasks, needs_keys=not options.dry_run)
            if plan.max_cost is None and not (options.yes or options.dry_run or _is_free(plan, tasks)):
                raise hab.HabError(
                    f"A search that may cost money needs a limit. {self._describe_cost()}",
                    "Give --max-cost USD, or --yes to run it with none. In Python, these are max_cost and yes=True.",
                )
        except hab.HabError:
            if any(self._location(each).status == "unfinished" for each in searches):
                raise
        else:
            self.has_work = not options.dry_run

    def run(self, watcher: Watcher, on_round: Callable[[Session], None] = lambda _: None) -> Session | None:
        """Make rollouts until every search has ended or the run stops. `on_round` is called before each round."""
        if not self.has_work:
            return None
        planner = self._planner
        planner.plan = attrs.evolve(planner.plan, branches=tuple(self._branches.values()))
        if (self._path / "run.json").is_file():
            with RunFolder.open(self._path, trust=True) as folder:  # Its plan was admitted at the start.
                planner.fill(folder)
        else:
            planner.create(self._path)
        return planner.resume(self._path, watcher, functools.partial(self._run_rounds, watcher, on_round))

    async def _run_rounds(self, watcher: Watcher, on_round: Callable[[Session], None], session: Session) -> str | None:
        def on_finished(attempt: hab.Attempt) -> None:
            self.add(attempt)
            watcher.finished(attempt)

        self._read_ledger()  # The engine may have recovered attempts that a dead process left.
        scheduler = Scheduler(session, on_finished)
        stopped_by = await scheduler.run()
        while not scheduler.reason_to_stop() and (branches := self._next_branches()):
            on_round(session)
            scheduler.set_branches(branches)
            stopped_by = await scheduler.run()
        return stopped_by

    def add(self, attempt: hab.Attempt) -> None:
        self._attempts[Slot.of(attempt).branch].append(attempt)

    def _next_branches(self) -> tuple[Branch, ...] | None:
        """Add one probe to each of the next few searches, and store the results of searches that have ended."""
        wanted, added = math.ceil(_ROUND_SIZE * self._planner.plan.concurrency / self._rollouts), 0
        for name, search in list(self._open.items()):
            if added == wanted:
                break
            step = None if self._open_slots(search) else self._search(search).next_step(self._rollouts)
            if step is None:
                self._store(self._location(self._open.pop(name)))
                continue
            fork = search.forks[step - 1]
            self._branches[fork.id] = attrs.evolve(fork, attempts=self._planned(fork) + self._rollouts)
            added += 1
        return tuple(self._branches.values()) if added else None

    def _read_ledger(self) -> None:
        self._attempts.clear()
        for attempt in hab.Run(self._path).attempts():
            self.add(attempt)

    def conclude(self) -> list[labels.Location]:
        """The result for each fail, which is also stored in the run."""
        found = []
        for attempt in (entry.attempt for entry in self._fails):
            if search := self._searches.get(name := attempt.attempt_id):
                found.append(self._location(search))
                self._store(found[-1])
            else:
                obstacle = self._obstacles[name]
                found.append(
                    labels.Location(attempt_id=name, task_id=attempt.task_id, status="not_replayable", detail=obstacle)
                )
        return found

    def _store(self, found: labels.Location) -> None:
        """A search that found nothing does not replace an error step that another model's rollouts found."""
        earlier = labels.location(self._run, self._searches[found.attempt_id].parent.attempt)
        keeps_earlier = earlier and earlier.decisive_step and earlier.model != found.model and not found.decisive_step
        if found.status != "unfinished" and not keeps_earlier and not self._planner.options.dry_run:
            labels.store_location(self._run, found)

    def _planned(self, branch: Branch) -> int:
        return (self._branches[branch.id].attempts or 1) if branch.id in self._branches else 0

    def _count(self, branch: Branch) -> Count:
        verdicts = [each.passed is True for each in self._attempts.get(branch.id, ()) if each.status == "scored"]
        return Count(sum(verdicts), len(verdicts))

    def _open_slots(self, search: "_FailSearch") -> list[Branch]:
        return [each for each in (search.replay, *search.forks) if self._count(each).rollouts < self._planned(each)]

    def _search(self, search: "_FailSearch") -> Search:
        counts = {step: made for step, made in enumerate(map(self._count, search.forks), 1) if made.rollouts}
        return Search(len(search.forks), counts, search.guess)

    def _location(self, search: "_FailSearch") -> labels.Location:
        state, attempt = self._search(search), search.parent.attempt
        made = [each for fork in search.forks for each in self._attempts.get(fork.id, ())]
        known: dict[str, Any] = {
            "attempt_id": attempt.attempt_id,
            "task_id": attempt.task_id,
            "model": search.model,
            "first_guess": search.guess,
            "probes": tuple(_probe(step, made) for step, made in sorted(state.counts.items())),
            "cost_usd": _cost(made),
        }
        open_slots = self._open_slots(search)
        for branch in open_slots:
            for error in (each.error for each in reversed(self._attempts.get(branch.id, ())) if each.error):
                if error.kind == hab.Ending.DIVERGED or (branch is search.replay and is_divergence(error)):
                    return labels.Location(**known, status="diverged", detail=error.message)
                break
        if open_slots or state.next_step(self._rollouts):
            return labels.Location(**known, status="unfinished", detail="The search has not ended.")
        if any(each.passed and _has_same_answer(Entry(hab.Run(self._path), each), search.parent) for each in made):
            detail = "A rollout passed with the very answer that failed, so the verdict varies and no step is to blame."
            return labels.Location(**known, status="undecided", detail=detail)
        return labels.Location(**known, **_conclusion(state, search.model))


@attrs.frozen
class _FailSearch:
    """One fail, its replay, and a branch for each step, of which the search runs a few."""

    parent: Parent
    model: str | None
    guess: int | None
    replay: Branch
    forks: Sequence[Branch]


def _is_free(plan: Plan, tasks: Iterable[hab.Task]) -> bool:
    """Whether every model that a rollout calls is known to cost nothing."""
    models = (*(plan.agent(branch.slot(0)).settings() for branch in plan.branches), *map(plan.judge_settings, tasks))
    every_kind = hab.Usage(3, 1, cached_tokens=1, cache_write_tokens=1)
    return all(hab_models.cost(settings, every_kind) == 0 for settings in models if settings)


def _first_guess(parent: Parent) -> int | None:
    attempt = parent.attempt
    if attempt.failed_by:
        return attempt.failed_by.step
    return labels.evidence_step(attempt) or labels.evidence_step(attempt, read_attempt(parent).findings or ())


def _cost(attempts: Iterable[hab.Attempt]) -> float | None:
    return sum((each.usage + each.judge_usage for each in attempts), hab.Usage()).cost_usd


def _has_same_answer(*pair: Entry) -> bool:
    """Also compares service calls. False with no answer file, since the sandbox that was graded is not stored."""
    one, other = (each.attempt for each in pair)
    if one.answer is None or one.answer_sha256 != other.answer_sha256:
        return False
    first, second = ([call.arguments for call in each.run.submission(each.attempt).exchanges] for each in pair)
    return first == second


def _probe(step: int, made: Count) -> labels.Probe:
    verdicts = [1.0] * made.passes + [0.0] * (made.rollouts - made.passes)
    low, high = mean_interval(verdicts, made.rollouts) or (0.0, 1.0)
    return labels.Probe(step, made.passes, made.rollouts, (round(low, 3), round(high, 3)))


def _conclusion(state: Search, model: str | None) -> hab.Json:
    step, (first, last) = state.best, state.interval()
    probability = round(float(state.probabilities[step]), 3)
    total = Count(*map(sum, zip(*state.counts.values(), strict=True)))
    if not state.is_decided:
        detail = f"{total.passes} of {total.rollouts} rollouts of {model} passed, with no clear drop at one step."
        return {"status": "undecided", "interval": (first, last), "detail": detail}
    if step == 0:
        detail = f"Never solvable by this model: none of {total.rollouts} rollouts of {model} passed."
        return {"status": "never_solvable", "probability": probability, "detail": detail}
    before, after = state.count(step), state.count(step + 1)
    detail = f"{before.passes} of {before.rollouts} rollouts of {model} passed from just before it"
    detail += (
        f", and {after.passes} of {after.rollouts} from just after." if after.rollouts else ", and it is the last."
    )
    found = {"decisive_step": step, "probability": probability, "interval": (first, last)}
    return {"status": "located", "detail": detail, **found}
