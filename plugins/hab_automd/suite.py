"""The suite `automd`: building its tasks and scoring them."""

import asyncio
from collections.abc import Iterator, Sequence

from attrs import evolve

import hab
from hab.files.sources import is_sample
from hab.terminal import say
from hab_automd import prediction
from hab_automd.catalog import FromRelease, catalog
from hab_automd.packages import Package
from hab_automd.prediction import Options, answer_key
from hab_automd.task.verify import grade


class AutoMD(hab.Suite):
    """Train a prediction model, and submit its predictions for a hidden test set."""

    name = "automd"
    options_class = Options
    licence = (
        "Tasks: Auto-MD-bench (MIT). Data: SUPPORT, free with acknowledgement (hbiostat.org/data, courtesy of the "
        "Vanderbilt University Department of Biostatistics); METABRIC, ODbL 1.0; Rotterdam and GBSG, LGPL; "
        "UCI's diabetes encounters, CC BY 4.0; PhysioNet 2012, ODC-By 1.0; a package of other data, its own terms."
    )
    report_by = ("package", "primary_metric")

    def tasks(self, selection: hab.Selection) -> list[hab.Listing]:
        _options(selection)
        return [hab.Listing(name, _facts(entry.name)) for name, entry in catalog(selection).items()]

    def is_published(self, selection: hab.Selection) -> bool:
        entries = catalog(selection).values()
        return bool(selection.sources) and all(
            isinstance(each, FromRelease) and each.is_published() for each in entries
        )

    def fetch(self, selection: hab.Selection, ids: Sequence[str]) -> None:
        entries = catalog(selection)
        for name in ids:
            entries[name].fetch()

    def cases(self, selection: hab.Selection, ids: Sequence[str]) -> Iterator[hab.Case]:
        entries, options = catalog(selection), _options(selection)
        for name in ids:
            yield self._case(name, entries[name].name, entries[name].package(), options)

    def cpus(self, task: hab.Task) -> float:
        return prediction.cores(task)

    async def score(self, task: hab.Task, submission: hab.Submission, judge: hab.Model | None) -> hab.Score:
        # Reuse the verifier's metrics: it runs the same code, which takes seconds on a large task.
        metrics = submission.verified.metrics if submission.verified else {}
        if "normalized" not in metrics:
            metrics = await asyncio.to_thread(grade, submission.answer, answer_key(task))
        labels = {name: value for name, value in metrics.items() if name != "reason" and value is not None}
        return hab.Score(metrics["normalized"], None, metrics, labels)

    def graded_reward(self, task: hab.Task, submission: hab.Submission, score: hab.Score) -> float | None:
        """The benchmark rewards AUROC even where it asks for calibration. Training should reward what is asked."""
        if (asked_for := task.metadata.get("asked_for", "auroc")) == "auroc":
            return None
        if not score.metrics["valid"]:
            return 0.0
        if asked_for == "auroc_and_ece":
            return max(float(score.metrics["normalized"] - score.metrics["ece"]), 0.0)
        events = answer_key(task).events
        rate = sum(events) / len(events)
        return max(1 - float(score.metrics["brier"]) / (rate * (1 - rate)), 0.0)

    def explain(self, task: hab.Task, submission: hab.Submission, trajectory: hab.Trajectory) -> list[hab.Finding]:
        return prediction.format_findings(submission.answer, answer_key(task))

    def public_answer(self, task: hab.Task, answer: bytes) -> str:
        return prediction.without_ids(answer, answer_key(task))

    def restore_answer(self, task: hab.Task, public: str) -> bytes:
        return prediction.with_ids(public, answer_key(task))

    def _case(self, task_id: str, name: str, package: Package, options: Options) -> hab.Case:
        if package.metadata.get("as_published") is False and not is_sample(package.metadata):
            say(f"{task_id}: these tables do not give the published task, so its scores are not comparable.")
        metadata = {
            **package.metadata,
            "package": name,
            "primary_metric": package.key.primary,
            "n_test": len(package.key.keys),
            "eval_criterion": f"normalized {package.key.primary}, with no pass mark",
            "subject": _facts(name)["subject"],
        }
        return prediction.prediction_case(task_id, self.name, evolve(package, metadata=metadata), options)


def _facts(package: str) -> hab.Json:
    # Tasks that are named after one dataset share its patients.
    return {"package": package, "subject": prediction.subject(package.split("_")[0])}


def _options(selection: hab.Selection) -> Options:
    return hab.configure(Options, selection.options, owner="automd")
