"""Which labels are most worth a reviewer's time. docs/guides/audit.md gives the rules."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean

from attrs import frozen

import hab
from hab.record.query import Entry, split
from hab.record.variants import Variant
from hab.terminal import count, say
from hab_matching import pseudonyms, recipe
from hab_matching.audit.outcomes import topic_outcomes
from hab_matching.audit.votes import VERDICTS, StoredVote
from hab_matching.criteria.verdicts import CriterionVerdict, read_verdicts
from hab_matching.rankings import open_first, read_trial, tier
from hab_matching.review.decisions import read_labels
from hab_matching.task import verify_judged
from hab_matching.task_files import (
    counted_trials,
    is_scored_by_grades,
    open_inputs,
    read_cutoff,
    read_gold,
    read_ranking,
)

#: An agent is strong if its mean average precision is at least this share of the best agent's.
_STRONG = 0.75
#: If an answer is padded to the cutoff, only this many trials count as the agent's picks.
_PICKS_IF_PADDED = 10


@frozen(kw_only=True)
class Doubt:
    """A label, the verdicts that would change if it were reversed, and the reasons to look at it."""

    task: hab.Task
    trial: str
    grade: int | None
    n_verdicts: int
    reasons: Sequence[str]
    #: How many auditors and attempts of strong agents disagree with the label.
    n_against: int
    mean_rank: float
    #: Sorts open trials first among those with no grade. 0 for a graded trial.
    tier: int
    #: By agent, its verdicts on the trial's criteria in its last attempt that has any.
    verdicts: Mapping[str, Sequence[CriterionVerdict]]


@frozen
class _Answer:
    """One attempt's ranking, its part above the cutoff, and the labels that it was scored by."""

    entry: Entry
    task: hab.Task
    gold: frozenset[str]
    labels: Mapping[str, int | None]
    ranking: Sequence[str]
    top: Sequence[str]
    picks: Sequence[str]
    verdicts: Mapping[str, Sequence[CriterionVerdict]]

    def average_precision(self) -> float:
        ranks = [rank for rank, trial in enumerate(self.top, 1) if trial in self.gold]
        return sum(hits / rank for hits, rank in enumerate(ranks, 1)) / len(self.gold)

    def would_change(self, trial: str) -> bool:
        if is_scored_by_grades(self.task) and trial in self.labels:
            grades = {name: grade for name, grade in self.labels.items() if grade is not None}
            return (
                len({self._passes(grades), *(self._passes(grades | {trial: new}) for new in (0, recipe.ELIGIBLE))}) > 1
            )
        before, after = (gold.issubset(self.top) if gold else None for gold in (self.gold, self.gold ^ {trial}))
        return trial in self.labels and before != after

    def _passes(self, grades: recipe.Grades) -> bool | None:
        gold = recipe.eligible(grades)
        passes = verify_judged.passes(list(self.ranking), gold, grades, read_cutoff(self.task))
        return None if passes and self.ranking and not gold else passes


def find_doubts(entries: Sequence[Entry], votes: Sequence[StoredVote]) -> list[Doubt]:
    """The labels that agents or auditors disagree with, sorted by how many verdicts they would change."""
    if any(vote.source == pseudonyms.WITHHELD for vote in votes):
        raise hab.HabError("These votes name restricted patients by codes.", "Give --audit the file from `hab audit`.")
    answers = list(_answers(entries))
    strong, objections = _strong_agents(answers), _objections(votes)
    by_task = split(answers, lambda answer: answer.task.id)
    if votes and by_task.keys().isdisjoint(map(_task_of, votes)):
        raise hab.HabError("The audit has no vote on a task of these runs.", "Check --audit.")
    doubts = [
        doubt
        for name, task_answers in by_task.items()
        for doubt in _doubts(task_answers, strong, objections.get(name, {}))
    ]
    return sorted(doubts, key=lambda d: (d.tier, -d.n_verdicts, -d.n_against, d.mean_rank, d.task.id, d.trial))


def _answers(entries: Sequence[Entry]) -> Iterator[_Answer]:
    for same_task in split(entries, lambda entry: (entry.run.path, entry.attempt.task_id)).values():
        task = same_task[0].run.task(same_task[0].attempt.task_id)
        gold, labels, cutoff = frozenset(read_gold(task)), read_labels(task), read_cutoff(task)
        for entry in same_task:
            try:
                answer = entry.run.submission(entry.attempt).answer
            except hab.HabError as error:
                say(f"Warning: attempt {entry.attempt.attempt_id[:8]} is left out. {error}")
                continue
            ranking = read_ranking(task, answer)
            top = counted_trials(task, ranking)
            picks = top[:_PICKS_IF_PADDED] if len(top) >= min(cutoff, len(labels)) else top
            if None in labels.values():
                with open_inputs(task.path) as inputs:
                    shortlist = open_first(ranking, inputs, _PICKS_IF_PADDED)
                picks = [*picks, *(trial for trial in shortlist if labels[trial] is None)]
            verdicts = split(read_verdicts(answer or b""), lambda verdict: verdict.trial)
            yield _Answer(entry, task, gold, labels, ranking, top, picks, verdicts)


def _strong_agents(answers: Sequence[_Answer]) -> set[Variant]:
    """An agent whose tasks have no gold yet counts as strong."""
    agents = split((answer for answer in answers if answer.top), lambda a: a.entry.agent)
    precisions = {
        agent: [a.average_precision() for a in agent_answers if a.gold] for agent, agent_answers in agents.items()
    }
    best = max((fmean(values) for values in precisions.values() if values), default=0)
    return {agent for agent, values in precisions.items() if not values or fmean(values) >= _STRONG * best}


def _doubts(answers: Sequence[_Answer], strong: set[Variant], objections: Mapping[str, list[str]]) -> Iterator[Doubt]:
    # Runs may differ in a task's labels. Review the labels of the last run given.
    last = answers[-1]
    witnesses = [answer for answer in answers if answer.top and answer.entry.agent in strong]
    candidates = {*last.gold, *objections, *(trial for answer in witnesses for trial in answer.picks)}
    for trial in candidates.intersection(last.labels).difference(last.task.metadata.get("corrected_trials", ())):
        had_it = [answer for answer in witnesses if trial in answer.labels]
        is_gold = trial in last.gold
        against = [answer for answer in had_it if (trial not in answer.top if is_gold else trial in answer.picks)]
        reasons = list(objections.get(trial, ()))
        n_against = len(against) + len(reasons)
        if against and (last.labels[trial] is None or 2 * len(against) >= len(had_it)):
            agents = ", ".join(sorted({str(answer.entry.agent) for answer in against}))
            verb = "Left out" if is_gold else "Submitted"
            reasons.insert(0, f"{verb} in {len(against)} of {count(len(had_it), 'attempt')}, by {agents}.")
        if reasons:
            yield Doubt(
                task=last.task,
                trial=trial,
                grade=last.labels[trial],
                n_verdicts=sum(a.would_change(trial) for a in answers if (trial in a.gold) == is_gold),
                reasons=reasons,
                n_against=n_against,
                mean_rank=fmean([a.ranking.index(trial) for a in against if not is_gold] or [0]),
                tier=_tier(last.task, trial) if last.labels[trial] is None else 0,
                verdicts={str(a.entry.agent): a.verdicts[trial] for a in answers if trial in a.verdicts},
            )


def _tier(task: hab.Task, trial: str) -> int:
    with open_inputs(task.path) as inputs:
        return tier(read_trial(inputs.record(trial)))


def _objections(votes: Sequence[StoredVote]) -> dict[str, dict[str, list[str]]]:
    """By task and trial, the objection of each auditor that doubts the label."""
    found: dict[str, dict[str, list[str]]] = {}
    for task, task_votes in split(votes, _task_of).items():
        by_voter = split(task_votes, lambda vote: (vote.nct_id, vote.voter))
        for outcome in topic_outcomes(task_votes, task_votes[-1].min_confidence):
            for trial, opinions in {**outcome.positives, **outcome.negatives}.items():
                said = [_objection(by_voter[trial, voter]) for voter, upholds in opinions.items() if not upholds]
                found.setdefault(task, {})[trial] = said
    return found


def _objection(votes: Sequence[StoredVote]) -> str:
    """The vote that is furthest from upholding the grade."""
    vote = min((v for v in votes if v.verdict in VERDICTS), key=lambda v: (v.agrees_with_grade, v.confidence))
    verdict = vote.verdict.replace("_", " ")
    return f"The auditor {vote.voter} says {verdict}, with confidence {vote.confidence:g}. {vote.reason}".strip()


def _task_of(vote: StoredVote) -> str:
    return recipe.task_name(vote.year or vote.source, vote.topic_id)
