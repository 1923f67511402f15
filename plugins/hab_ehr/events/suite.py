"""The suite `ehr-events`: listing its tasks, scoring them and explaining a failure."""

import json
from collections.abc import Iterator, Sequence

import hab
from hab.files.sources import SAMPLE_FACTS, source_paths
from hab_automd import prediction
from hab_automd.releases import PHYSIONET2012
from hab_automd.task.validate import read_submission
from hab_automd.task.verify import AnswerKey
from hab_ehr.events.recipes import SUITE, Options, recipes
from hab_ehr.events.task.verify import MARK_FILE, chance_limit, verdict

_ITEM = "submission.csv"
_LABELS = ("valid", "auroc", "auprc", "brier", "ece", "normalized")


class EhrEvents(hab.Suite):
    """Predict an outcome from each intensive-care patient's events up to a time, at least as well as a baseline."""

    name = SUITE
    options_class = Options
    licence = f"{PHYSIONET2012.credit} Licence: ODC-By 1.0. Other data in that layout has its own terms."
    report_by = ("outcome",)
    comparable_by = ("data_sha256", "pass_mark")
    verdict_keys = _LABELS

    def tasks(self, selection: hab.Selection) -> list[hab.Listing]:
        if not _is_sample(selection):
            source_paths(selection)  # Refuses a folder that does not exist.
        return [hab.Listing(name, recipe.facts) for name, recipe in recipes(_options(selection)).items()]

    def is_published(self, selection: hab.Selection) -> bool:
        return bool(selection.sources) and not _is_sample(selection) and PHYSIONET2012.open(selection).is_published

    def fetch(self, selection: hab.Selection, ids: Sequence[str]) -> None:
        if not selection.sources:
            PHYSIONET2012.open(selection)

    def cases(self, selection: hab.Selection, ids: Sequence[str]) -> Iterator[hab.Case]:
        from hab_automd.physionet2012 import read_stays, sample_stays
        from hab_ehr.events.building import build

        options = _options(selection)
        listed = recipes(options)
        data = None if _is_sample(selection) else PHYSIONET2012.open(selection)
        stays, facts = (read_stays(data.paths), data.facts) if data else (sample_stays(), SAMPLE_FACTS)
        for name in ids:
            yield build(listed[name], stays, facts, options)

    def cpus(self, task: hab.Task) -> float:
        return prediction.cores(task)

    async def score(self, task: hab.Task, submission: hab.Submission, judge: hab.Model | None) -> hab.Score:
        metrics = verdict(submission.answer, prediction.answer_key(task), _mark(task))
        passed = metrics.pop("passed")
        return hab.Score(float(passed), passed, metrics, {name: metrics[name] for name in _LABELS if name in metrics})

    def graded_reward(self, task: hab.Task, submission: hab.Submission, score: hab.Score) -> float:
        return float(score.metrics["normalized"])

    def reference(self, task: hab.Task) -> dict[str, str]:
        key = prediction.answer_key(task)
        return {
            "Pass mark": f"An AUROC of {_mark(task):.4f}",
            "Test patients": f"{sum(key.events)} of {len(key.events)} have the outcome",
        }

    def explain(self, task: hab.Task, submission: hab.Submission, trajectory: hab.Trajectory) -> list[hab.Finding]:
        key = prediction.answer_key(task)
        if (unusable := prediction.format_findings(submission.answer, key)) or submission.answer is None:
            return unusable
        return _shortfall(submission.answer, key, _mark(task))

    def public_answer(self, task: hab.Task, answer: bytes) -> str:
        return prediction.without_ids(answer, prediction.answer_key(task))

    def restore_answer(self, task: hab.Task, public: str) -> bytes:
        return prediction.with_ids(public, prediction.answer_key(task))

    def is_public_item(self, item: str) -> bool:
        return item == _ITEM


def _shortfall(answer: bytes, key: AnswerKey, mark: float) -> list[hab.Finding]:
    """Why a valid submission does not pass, if it does not."""
    metrics = verdict(answer, key, mark)
    if metrics["passed"]:
        return []
    reached, limit = metrics["auroc"], chance_limit(key.events)
    if len({row[0] for row in read_submission(answer, key.columns, key.keys)}) == 1:
        cause, why = "constant_prediction", "Every patient has the same probability."
    elif 1 - reached >= limit:
        cause, why = "reversed_prediction", "Patients with the outcome were given the lower probabilities."
    elif reached < limit:
        cause, why = "no_better_than_chance", "Random probabilities, or rows under the wrong ids, would do as well."
    else:
        cause, why = "below_baseline", f"It is {mark - reached:.2g} short."
    detail = f"The AUROC is {reached:.4f}, and the pass mark {mark:.4f}. {why}"
    return [hab.Finding(item=_ITEM, cause=cause, detail=detail)]


def _options(selection: hab.Selection) -> Options:
    return hab.configure(Options, selection.options, owner=SUITE)


def _is_sample(selection: hab.Selection) -> bool:
    return set(selection.sources) == {"sample"} and not selection.index


def _mark(task: hab.Task) -> float:
    return float(json.loads(task.private(MARK_FILE)))
