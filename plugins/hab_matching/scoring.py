"""An answer's verdict, metrics and graded reward. docs/reference/trial-matching.md gives the rules."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import hab
from hab_matching import recipe
from hab_matching.task import verify, verify_judged
from hab_matching.task_files import is_scored_by_grades, read_cutoff, read_gold, read_grades, read_pool, read_ranking

_LABELS = (
    "recall",
    "recall_top_20",
    "recall_top_50",
    "precision",
    "f1",
    "n_predicted",
    "n_true_positives",
    "n_false_negatives",
    "n_discarded_outside_pool",
)
_WITHOUT_GOLD = ("n_predicted_raw", "n_predicted", "n_discarded_outside_pool", "discarded_outside_pool")
DEPTH = 10


def score(task: hab.Task, submission: hab.Submission) -> hab.Score:
    gold, pool, cutoff = read_gold(task), read_pool(task), read_cutoff(task)
    if is_scored_by_grades(task):
        metrics = _by_grades(task, submission)
    else:
        metrics = verify.measure(submission.answer, gold, pool, cutoff)
        metrics["passed"] = metrics["passed"] if gold else None
    if metrics["passed"] is None:
        return hab.Score(None, None, {name: metrics[name] for name in _WITHOUT_GOLD}, {"unjudged": True})
    passed, trec = bool(metrics["passed"]), measures(task, submission)
    padded = metrics["n_predicted"] >= min(cutoff, len(pool)) and metrics["n_predicted"] > metrics["n_true_positives"]
    labels = {name: metrics[name] for name in (*_LABELS, f"recall_top_{cutoff}", "judged_at_10") if name in metrics}
    labels |= {**trec, "passed": passed, "padded": padded}
    return hab.Score(float(passed), passed, {**metrics, **trec}, labels)


def measures(task: hab.Task, submission: hab.Submission) -> hab.Json:
    """TREC's measures. With no gold, a list with a judged trial scores 0, though nDCG rewards excluded trials."""
    ranking, grades = read_ranking(task, submission.answer), read_grades(task)
    if read_gold(task):
        return trec_measures(ranking, grades)
    return trec_measures(ranking, {}) if is_scored_by_grades(task) and grades.keys() & ranking else {}


def _by_grades(task: hab.Task, submission: hab.Submission) -> dict[str, Any]:
    gold, grades, ranking = read_gold(task), read_grades(task), read_ranking(task, submission.answer)
    metrics = verify_judged.measure(submission.answer, gold, read_pool(task), grades, read_cutoff(task))
    if top := ranking[:DEPTH]:
        metrics["judged_at_10"] = len(grades.keys() & top) / len(top)
    if gold:
        return metrics
    # There is nothing to recall, and a list with no judged trial has no precision.
    undefined = ("recall",) if metrics["n_false_positives"] else ("recall", "precision", "f1")
    metrics = {name: value for name, value in metrics.items() if not name.startswith(undefined)}
    if not ranking:
        has_finished = submission.answer is not None and submission.stop_reason in (None, hab.Ending.COMPLETED)
        metrics["passed"] = int(has_finished and not metrics["n_predicted_raw"])
    elif metrics["passed"]:
        metrics["passed"] = None  # It lists only unjudged trials, which may or may not be eligible.
    return metrics


def trec_measures(ranking: Sequence[str], grades: recipe.Grades) -> dict[str, float]:
    """The four measures of TREC's Clinical Trials track, as trec_eval computes them.

    nDCG uses the grade as the gain, and the others count only eligible trials. An unjudged trial has grade 0.
    """
    gains = [grades.get(trial, 0) for trial in ranking]
    hits = [gain == recipe.ELIGIBLE for gain in gains]
    n_eligible = len(recipe.eligible(grades))
    best = _dcg(sorted(grades.values(), reverse=True)[:DEPTH])
    return {
        "ndcg_at_10": _dcg(gains[:DEPTH]) / best if best else 0.0,
        "p_at_10": sum(hits[:DEPTH]) / DEPTH,
        "r_precision": sum(hits[:n_eligible]) / n_eligible if n_eligible else 0.0,
        "mrr": 1 / (hits.index(True) + 1) if any(hits) else 0.0,
    }


def _dcg(gains: Iterable[int]) -> float:
    return math.fsum(gain / math.log2(rank + 1) for rank, gain in enumerate(gains, 1))


def graded_reward(task: hab.Task, score: hab.Score) -> float | None:
    """The reward for training: the answer's F1, corrected for chance hits, and never below 0.

    This is Cohen's kappa between the list and the gold. Only the gold itself earns 1, and every wrong line costs,
    even one that names no trial of the pool.
    """
    if score.reward is None:
        return None
    metrics, n_pool = score.metrics, len(read_pool(task))
    chance_hits = metrics["n_predicted"] * metrics["n_gold_eligible"] / n_pool
    possible = (metrics["n_predicted_raw"] + metrics["n_gold_eligible"]) / 2
    if possible == chance_hits:  # The whole pool is gold, and the answer lists it.
        return score.reward
    return max(float(metrics["n_true_positives"] - chance_hits) / float(possible - chance_hits), 0.0)
