"""An answer's verdict and figures. docs/trial-matching.md gives the rules."""

from typing import Any

import hab
from hab_matching.measures import DEPTH, trec_measures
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
    """With no eligible trial, a list that has a rejected one scores 0, though nDCG would reward its excluded ones."""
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
        metrics["passed"] = None  # Any trial that it lists may be eligible, or none.
    return metrics
