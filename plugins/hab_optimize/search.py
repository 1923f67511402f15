"""The adapter through which `gepa` searches. It chooses the prompts to build on, and the tasks to try them on.

A resumed search begins again with the same seed. The ledger and the log of reflections then give it the same answers,
so it reaches the same place at no cost. gepa's own saved state is not used, since it is a pickle.
"""

import asyncio
import functools
from collections.abc import Callable, Coroutine, Mapping, Sequence
from statistics import fmean
from typing import Any, cast

import attrs
from gepa.api import optimize
from gepa.core.adapter import EvaluationBatch

import hab
from hab.record.optimization import START, Candidate
from hab.record.query import Entry
from hab.terminal import count
from hab_analysis.export.format import graded_reward
from hab_engine.building import OWN_INSTRUCTION
from hab_engine.plan import Slot
from hab_engine.session import Session
from hab_optimize import feedback
from hab_optimize.attempts import Attempts, Ended, Paused
from hab_optimize.design import MINIBATCH
from hab_optimize.leaks import Leaks
from hab_optimize.reflection import Reflector, prompt_in
from hab_optimize.target import with_prompt

#: gepa's candidates have one component, which holds the name of ours.
_NAME = "name"
_FULL_MARKS = 1
#: Replies in a row that may lead to no new attempt.
_PATIENCE = 5
#: A prompt may have this many characters more than the start.
_MAX_GROWTH = 20_000


class _Escape(BaseException):
    """Carries its cause out of gepa, which would catch an ordinary exception and go on."""


class Search:
    """gepa calls the public methods, on a thread of its own. `save` is given the record after each change."""

    def __init__(
        self,
        session: Session,
        attempts: Attempts,
        reflector: Reflector,
        found: hab.Optimization,
        located: Sequence[Entry],
        save: Callable[[hab.Optimization], None],
        show: Callable[[str], None],
    ) -> None:
        self._session, self._attempts, self._reflector = session, attempts, reflector
        self._found, self._located, self._save, self._show = found, located, save, show
        self._loop = asyncio.get_running_loop()
        self._start = found.candidates[0].text or ""
        self._candidates = {START: Candidate(name=START, text=self._start)}
        #: Each accepted prompt's score on each validation task.
        self._scores: dict[str, dict[str, float]] = {}
        self._used: set[Slot] = set()
        self._allowed = found.max_attempts - 2 * session.plan.attempts * len(found.test_tasks)
        self._tried: list[Entry] = []
        #: The tasks that the reflecting model has read about.
        self._shown: dict[str, hab.Task] = {}
        #: The prompt that has earned a score on the validation tasks most recently.
        self._promoted = START
        self._n_replies = self._n_idle = 0
        self._n_logged, self._has_read_a_prompt = len(reflector.replies), False

    def run(self) -> None:
        """Search until a limit is near, and save the winner. Raises `Paused`."""
        found = self._found
        try:
            optimize(
                seed_candidate={_NAME: START},
                trainset=list(found.train_tasks),
                valset=list(found.validation_tasks),
                adapter=cast(Any, self),
                acceptance_criterion=self,
                logger=self,
                reflection_minibatch_size=min(MINIBATCH, len(found.train_tasks)),
                skip_perfect_score=False,
                # A round that has nothing to reflect on, and whose attempts exist already, uses up no limit.
                stop_callbacks=lambda gepa_state: gepa_state.i > 10 * (len(found.train_tasks) + found.max_attempts),
                seed=0,
            )
            why = "no attempt was left to learn from"
        except _Escape as escape:
            if not isinstance(escape.__cause__, Ended):
                raise escape.__cause__ or escape from None
            why = str(escape.__cause__)
        for name in [name for name, each in self._candidates.items() if each.status == "pending"]:
            self._change(name, status="rejected", reason="the search ended before it was scored")
        if self._n_replies and not self._has_read_a_prompt:
            raise Paused(f"{self._why_untried()} The search ended because {why}, so raise that limit too.")
        # The first of equals wins, so the start is replaced only by a prompt that beat it.
        winner = max(self._scores, key=lambda name: round(self._candidates[name].score or 0.0, 9))
        self._save(attrs.evolve(self._record(), winner=winner, stopped_because=why))

    def evaluate(self, batch: list[str], candidate: dict[str, str], capture_traces: bool = False) -> Any:
        """gepa scores a parent on a few tasks, then its child on the same, and an accepted child on the validation."""
        return self._escaping(self._evaluate, candidate[_NAME], batch)

    def make_reflective_dataset(
        self, candidate: dict[str, str], eval_batch: Any, components_to_update: list[str]
    ) -> Any:
        self._tried = eval_batch.trajectories
        return {}

    def propose_new_texts(self, candidate: dict[str, str], reflective_dataset: Any, components_to_update: Any) -> Any:
        name = self._escaping(self._propose, self._candidates[candidate[_NAME]])
        return {_NAME: name} if name else {}

    def should_accept(self, proposal: Any, state: Any) -> bool:
        """Only the tasks on which both have a verdict count."""
        both = zip(proposal.eval_before.outputs, proposal.eval_after.outputs, strict=True)
        pairs = [pair for pair in dict(zip(proposal.subsample_indices, both, strict=True)).values() if None not in pair]
        name = proposal.candidate[_NAME]
        if not pairs:
            self._change(name, status="rejected", reason="it got no verdict")
            return False
        before, after = (round(fmean(side), 9) for side in zip(*pairs, strict=True))
        reason = f"{after:.3f} against its parent's {before:.3f} on {count(len(pairs), 'task')}"
        self._change(name, status="pending" if after > before else "rejected", reason=reason)
        if after > before:
            self._promoted = name
        return after > before

    def log(self, message: str) -> None:
        """gepa's own log says nothing that the record does not."""

    def _evaluate(self, name: str, batch: Sequence[str]) -> Any:
        tasks = list(dict.fromkeys(batch))  # gepa fills a short batch by repeating a task.
        slots, is_parent = self._attempts.slots(name, tasks), name in self._scores
        if is_parent:
            self._begin_round(name, slots)
        elif not self._used.issuperset(slots):
            self._n_idle = 0
        self._used.update(slots)
        self._wait(self._attempts.make_for_search(slots, self._kept(name)))
        run = self._session.folder.run
        entries = [Entry(run, attempt) if (attempt := self._attempts.scored(slot)) else None for slot in slots]
        rewards = [graded_reward(entry) if entry else None for entry in entries]
        scores = self._without_gaps(name, dict(zip(tasks, rewards, strict=True)))
        if not is_parent and name == self._promoted:
            self._accept(name, scores)
        scored = [entry for entry in entries if entry]
        outputs = [rewards[tasks.index(task)] for task in batch]
        has_lesson = any(each not in (None, _FULL_MARKS) for each in rewards)
        return EvaluationBatch(outputs, [scores[task] for task in batch], scored * has_lesson)

    def _without_gaps(self, name: str, rewards: Mapping[str, float | None]) -> dict[str, float]:
        """No verdict is no score of 0. A prompt gets its parent's score there, or else its own mean."""
        known = [reward for reward in rewards.values() if reward is not None]
        if name == START and not self._scores and not known:
            raise Paused("No attempt with the starting prompt has a reward. `hab report` says why.")
        inherited = self._scores.get(self._candidates[name].parent or "", {})
        # A prompt that breaks most of its attempts must not win by the few that are left.
        if inherited.keys() == rewards.keys() and 2 * len(known) < len(rewards):
            return dict(inherited)
        mean = fmean(known) if known else 0.0
        return {task: inherited.get(task, mean) if reward is None else reward for task, reward in rewards.items()}

    def _accept(self, name: str, scores: dict[str, float]) -> None:
        self._scores[name] = scores
        self._change(name, status="accepted", score=fmean(scores.values()))
        if all(score == _FULL_MARKS for score in scores.values()):
            raise Ended(f"{name} has full marks on the validation tasks")

    def _begin_round(self, parent: str, slots: Sequence[Slot]) -> None:
        """A round begins only if its new prompt could be scored on the validation tasks too."""
        is_live = self._n_replies >= len(self._reflector.replies)
        if is_live and not self._has_read_a_prompt:
            if self._n_replies - self._n_logged >= _PATIENCE:
                raise Paused(self._why_untried())
        elif is_live and min(self._n_idle, self._n_replies - self._reflector.n_inherited) >= _PATIENCE:
            raise Ended(f"{_PATIENCE} replies in a row had no new prompt that could be used")
        n_new = len(set(slots) - self._used) + len({*(slot.task_id for slot in slots), *self._found.validation_tasks})
        if len(self._used) + n_new > self._allowed:
            raise Ended("--max-attempts left no room for another prompt")
        reflection = (self._reflector.usage.cost_usd or 0.0) / max(len(self._reflector.replies), 1)
        needed = reflection + n_new * self._attempts.mean_cost(parent) + self._kept(parent)
        if is_live and not (budget := self._session.budget).covers(needed):
            if not self._has_read_a_prompt:
                least = budget.spent + needed
                raise Paused(f"--max-cost is too low to try a prompt and test it. That takes over ${least:.3g}.")
            raise Ended("the rest of --max-cost was kept for the final test")

    def _why_untried(self) -> str:
        """With no prompt tried, "no better" would be a finding about the agent that nothing supports."""
        return (
            f"No reply of {self._found.reflection_model} held a usable prompt. reflections.jsonl has the replies. "
            "`hab optimize` takes another --reflection-model, or --reflection-option max_tokens=N, with the same --out."
        )

    def _kept(self, name: str) -> float:
        return self._attempts.test_cost(START, [name, *self._scores]) if self._scores else 0.0

    def _propose(self, parent: Candidate) -> str | None:
        """The name of a prompt to try, unless the reply has none that may be."""
        earlier = feedback.in_turn(self._located, self._n_replies)
        self._shown |= {e.attempt.task_id: e.run.task(e.attempt.task_id) for e in (*self._tried, *earlier)}
        if self._n_replies == len(self._reflector.replies):
            request = feedback.request(self._found.target, parent.text or "", self._tried, earlier)
            self._wait(self._reflector.ask(request))
        text = prompt_in(self._reflector.replies[self._n_replies])
        self._n_replies += 1
        self._n_idle += 1
        if len(text.split()) > 1 and OWN_INSTRUCTION in self._start and OWN_INSTRUCTION not in text:
            text = f"{OWN_INSTRUCTION}\n\n{text}"
        same = next((each for each in self._candidates.values() if text and (each.text or "").strip() == text), None)
        name = f"prompt-{self._n_replies}"
        objection = f"it is the same as {same.name}" if same else self._objection(name, text)
        self._has_read_a_prompt |= bool(same or not objection)
        if same and same.status == "rejected":  # It may do better on these tasks.
            self._change(same.name, parent=parent.name, status="pending", reason="")
            return same.name
        if objection:
            self._candidates[name] = Candidate(name=name, text=None, parent=parent.name)
            self._change(name, status="rejected", reason=objection)
            return None
        if not self._attempts.agent(name):
            self._attempts.add_agent(with_prompt(self._session.plan.agents[0], self._found.target, name, text))
        self._candidates[name] = Candidate(name=name, text=text, parent=parent.name)
        self._change(name)
        return name

    def _objection(self, name: str, text: str) -> str | None:
        if self._attempts.agent(name):  # It passed before the search was resumed.
            return None
        if len(text.split()) < 2:
            return "the reply held no whole prompt"
        if len(text) > len(self._start) + _MAX_GROWTH:
            return "it is too long"
        return self._leaks.found_in(text, self._shown.values())

    @functools.cached_property
    def _leaks(self) -> Leaks:
        return Leaks([self._session.folder.task(name) for name in self._session.plan.tasks], self._start)

    def _change(self, name: str, **changes: Any) -> None:
        self._candidates[name] = each = attrs.evolve(self._candidates[name], **changes)
        self._save(self._record())
        if each.status != "pending":
            result = (
                f"is rejected: {each.reason}" if each.score is None else f"has a training score of {each.score:.3f}"
            )
            self._show(f"{name} {result}. The search has used {len(self._used)} of its {self._allowed} attempts.")

    def _record(self) -> hab.Optimization:
        candidates, cost = tuple(self._candidates.values()), self._reflector.usage.cost_usd
        return attrs.evolve(
            self._found, candidates=candidates, winner=None, stopped_because="", reflection_cost_usd=cost
        )

    def _wait(self, work: Coroutine[Any, Any, None]) -> None:
        asyncio.run_coroutine_threadsafe(work, self._loop).result()

    def _escaping[T](self, work: Callable[..., T], *arguments: object) -> T:
        try:
            return work(*arguments)
        except Exception as error:
            raise _Escape from error
