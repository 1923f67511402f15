"""Searching each fail for its error step. All state is in the run that holds the rollouts, so a search resumes."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import attrs

import hab
from hab.files import lock_folder
from hab.record import labels
from hab.record.ledger import ROLLOUTS
from hab.record.query import Entry
from hab.terminal import count
from hab_analysis.results.attempt_files import read_attempt
from hab_analysis.results.stats import mean_interval
from hab_branch import pricing
from hab_branch.planning import Parent, Planner
from hab_branch.replaying import is_divergence
from hab_branch.rollouts import ROUND_SIZE, Rollouts, cost_of
from hab_branch.search import DEFAULT_PROBE, Count, Search
from hab_engine.checks import check_plan
from hab_engine.plan import Branch
from hab_engine.session import Session
from hab_engine.watcher import Watcher

NOT_RESTORED = "Not restored in some rollouts:"
_MAX_NOTES = 3


@contextmanager
def searching(
    run: hab.Run, fails: Sequence[Entry], options: hab.RunOptions, rollouts: int | None
) -> Iterator["Locator"]:
    """Hold the run for one search. Raises `HabError` if the search cannot start, or may not."""
    # A search reads its state long before it writes. It avoids the run's lock, so that `hab run` can continue.
    busy = "Another hab locate is searching this run."
    with nullcontext() if options.dry_run else lock_folder(run.path / "attempts", busy):
        locator = Locator(run, fails, options, rollouts or DEFAULT_PROBE)
        locator.check()
        yield locator


class Locator:
    """The searches of one `hab locate` command."""

    def __init__(self, run: hab.Run, fails: Sequence[Entry], options: hab.RunOptions, probe: int) -> None:
        self._run, self._fails, self._probe = run, fails, probe
        self._planner = planner = Planner(run, options)
        if (run.path / ROLLOUTS / "run.json").is_file():
            planner.plan = planner.with_settings(planner.admit_plan(run.path / ROLLOUTS))
        self.rollouts = Rollouts(run.path / ROLLOUTS, planner.plan.branches)
        self._searches, self._obstacles = planner.map_parents(fails, self._begin)
        self._open = dict(self._searches)
        #: Whether `run` is to make attempts. `check` decides it.
        self.has_work = False

    @property
    def n_open(self) -> int:
        return len(self._open)

    @property
    def spent(self) -> float | None:
        """What all the run's rollouts have cost, if their price is known."""
        return cost_of(self.rollouts)

    def _begin(self, parent: Parent) -> "_FailSearch":
        if not (forks := self._planner.rollouts(parent)):
            raise hab.HabError("It has no step.")
        if (step := parent.last_message_step()) > 1:
            raise hab.HabError(
                f"It was sent a message at step {step}, or a new prompt, which rollouts from earlier steps would lack."
            )
        replay, earlier = self._planner.replay(parent), labels.location(self._run, parent.attempt)
        search = _FailSearch(parent, forks[0].slot(0).model, _first_guess(parent), replay, forks, earlier)
        self.rollouts.branches.setdefault(replay.id, replay)
        return search

    def describe(self) -> str:
        """The size of the search, and what it should cost."""
        max_cost = self._planner.plan.max_cost
        return f"{self._size()} " + ("It has no cost limit." if max_cost is None else f"It stops at ${max_cost:g}.")

    def _size(self) -> str:
        return pricing.describe_search(self._planner, self._unfinished(), self._probe)

    def _unfinished(self) -> list[Parent]:
        return [each.parent for each in self._searches.values() if self._location(each).status == "unfinished"]

    def check(self) -> None:
        """Raises `HabError` if a search still needs rollouts that cannot be made, or that nobody agreed to pay for."""
        planner, searches = self._planner, self._searches.values()
        if not searches:
            raise hab.HabError(f"No fail can be searched. {next(iter(self._obstacles.values()))}")
        options, tasks = planner.options, [planner.task(each.parent) for each in searches]
        plan = attrs.evolve(planner.plan, branches=tuple(each.forks[0] for each in searches))
        try:
            check_plan(plan, tasks, needs_keys=not options.dry_run)
            pricing.require_limit(planner, plan.branches, tasks, self._size)
        except hab.HabError:
            if self._unfinished():
                raise
        else:
            self.has_work = not options.dry_run

    def run(self, watcher: Watcher, on_round: Callable[[Session], None] = lambda _: None) -> Session | None:
        """Make rollouts until every search has ended or the run stops. `on_round` is called before each round."""

        def plan_more(session: Session) -> bool:
            if has_more := self._add_probes():
                on_round(session)
            return has_more

        return self.rollouts.make(self._planner, watcher, plan_more) if self.has_work else None

    def _add_probes(self) -> bool:
        """Add one probe to each of the next few searches, and store the results of searches that have ended."""
        wanted, added = math.ceil(ROUND_SIZE * self._planner.plan.concurrency / self._probe), 0
        for name, search in list(self._open.items()):
            if added == wanted:
                break
            state = self._search(search)
            is_over = self._open_slots(search) or self._given_up(search) or search.has_ended(state)
            step = None if is_over else state.next_step()
            if step is None:
                self._store(self._location(self._open.pop(name)))
                continue
            fork = search.forks[step - 1]
            self.rollouts.plan(fork, self.rollouts.planned(fork) + self._probe)
            added += 1
        return added > 0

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

    def _open_slots(self, search: "_FailSearch") -> list[Branch]:
        return [each for each in (search.replay, *search.forks) if self.rollouts.is_open(each)]

    def _given_up(self, search: "_FailSearch") -> dict[str, Any] | None:
        """The result of a search that cannot go on, since its attempts end with no verdict."""
        if lost := self.rollouts.lost(search.replay):
            return {"status": "not_replayable", "detail": f"Its replay ended with no verdict. {lost[-1].message}"}
        if self.rollouts.has_lost_too_many(*search.forks):
            lost = self.rollouts.lost(*search.forks)
            return {"status": "undecided", "detail": f"{len(lost)} rollouts ended with no verdict. {lost[-1].message}"}
        return None

    def _search(self, search: "_FailSearch") -> Search:
        counts = {step: made for step, made in enumerate(map(self.rollouts.count, search.forks), 1) if made.rollouts}
        return Search(len(search.forks), counts, search.guess, self._probe)

    def _location(self, search: "_FailSearch") -> labels.Location:
        state, attempt = self._search(search), search.parent.attempt
        if search.earlier and search.has_ended(state):
            return search.earlier
        made = self.rollouts.of(*search.forks)
        known: dict[str, Any] = {
            "attempt_id": attempt.attempt_id,
            "task_id": attempt.task_id,
            "model": search.model,
            "first_guess": search.guess,
            "probes": tuple(_probe(step, made) for step, made in sorted(state.counts.items())),
            "cost_usd": cost_of(made),
        }
        open_slots = self._open_slots(search)
        for branch in open_slots:
            for error in (each.error for each in reversed(self.rollouts.of(branch)) if each.error):
                if error.kind == hab.Ending.DIVERGED or (branch is search.replay and is_divergence(error)):
                    return labels.Location(**known, status="diverged", detail=error.message)
                break
        if given_up := self._given_up(search):
            return labels.Location(**known, **given_up)
        if open_slots or state.next_step():
            return labels.Location(**known, status="unfinished", detail="The search has not ended.")
        if any(each.passed and _has_same_answer(Entry(self.rollouts.run, each), search.parent) for each in made):
            detail = "A rollout passed with the very answer that failed, so the verdict varies and no step is to blame."
            return labels.Location(**known, status="undecided", detail=detail)
        found = _conclusion(state, search.model)
        if lost := self.rollouts.lost(*search.forks):
            found["detail"] += f" {count(len(lost), 'other rollout')} had no verdict."
        if notes := dict.fromkeys(sentence for each in made for sentence in each.metadata.get("not_restored", ())):
            found["detail"] += f" {NOT_RESTORED} {' '.join([*notes][:_MAX_NOTES])}"
        return labels.Location(**known, **found)


@attrs.frozen
class _FailSearch:
    """One fail, its replay, and a branch for each step, of which the search runs a few."""

    parent: Parent
    model: str | None
    guess: int | None
    replay: Branch
    forks: Sequence[Branch]
    #: What an earlier search stored.
    earlier: labels.Location | None

    def has_ended(self, state: Search) -> bool:
        """Whether these very rollouts were found to be enough. Another `--rollouts` does not reopen such a search."""
        if not self.earlier or self.earlier.status not in ("located", "never_solvable"):
            return False
        counts = {probe.step: Count(probe.passes, probe.rollouts) for probe in self.earlier.probes}
        return self.earlier.model == self.model and bool(counts) and counts == state.counts


def _first_guess(parent: Parent) -> int | None:
    """A planted slip, the step that spoiled a passing answer, or else the evidence step."""
    attempt = parent.attempt
    if attempt.failed_by:
        return attempt.failed_by.step
    return (
        parent.run.timeline(attempt).broken_at
        or (attempt.lineage.injection.step if attempt.lineage and attempt.lineage.injection else None)
        or labels.evidence_step(attempt)
        or labels.evidence_step(attempt, read_attempt(parent).findings or ())
    )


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


def _conclusion(state: Search, model: str | None) -> dict[str, Any]:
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
