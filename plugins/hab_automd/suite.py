"""The suite `automd`: building its tasks and scoring them."""

import asyncio
import tomllib
from collections.abc import Iterator, Sequence
from importlib.resources import files
from typing import Annotated

from attrs import field, frozen
from attrs.validators import gt, lt

import hab
from hab.terminal import say
from hab_automd.catalog import catalog
from hab_automd.packages import Package
from hab_automd.task.validate import Invalid, read_submission
from hab_automd.task.verify import KEY_FILE, AnswerKey, grade

ANSWER_PATH = "/workspace/submission/submission.csv"
_LIBRARIES = ("numpy==2.5.5", "pandas==3.1.2", "scikit-learn==1.10.0", "scipy==1.18.1")
_PARQUET = "pyarrow==27.0.0"
_VERIFIER_MODULES = ("__init__.py", "binary.py", "survival.py", "validate.py")


@frozen(kw_only=True)
class Options:
    """The suite's options."""

    hours: Annotated[float, "The time limit, which the agent is told."] = field(default=12, validator=[gt(0), lt(1000)])
    cpus: Annotated[int, "The sandbox's CPU cores."] = field(default=2, validator=gt(0))
    memory_mb: Annotated[int, "The sandbox's memory."] = field(default=8192, validator=gt(0))
    packages: Annotated[str, "Extra pinned pip requirements for the agent's python3, separated by spaces."] = ""


class AutoMD(hab.Suite):
    """Train a prediction model, and submit its predictions for a hidden test set."""

    name = "automd"
    options_class = Options
    licence = (
        "Tasks: Auto-MD-bench (MIT). Data: SUPPORT, free with acknowledgement (hbiostat.org/data, courtesy of the "
        "Vanderbilt University Department of Biostatistics); METABRIC, ODbL 1.0; Rotterdam and GBSG, LGPL; "
        "a package of other data, its own terms."
    )
    report_by = ("package", "primary_metric")

    def tasks(self, selection: hab.Selection) -> list[hab.Listing]:
        _options(selection)
        return [hab.Listing(name, {"package": entry.name}) for name, entry in catalog(selection).items()]

    def fetch(self, selection: hab.Selection, ids: Sequence[str]) -> None:
        entries = catalog(selection)
        for name in ids:
            entries[name].fetch()

    def cases(self, selection: hab.Selection, ids: Sequence[str]) -> Iterator[hab.Case]:
        entries, options = catalog(selection), _options(selection)
        for name in ids:
            yield self._case(name, entries[name].name, entries[name].package(), options)

    def cpus(self, task: hab.Task) -> float:
        """Training a model uses all of the task's cores."""
        return float(tomllib.loads((task.path / "task.toml").read_text("utf-8"))["environment"]["cpus"])

    async def score(self, task: hab.Task, submission: hab.Submission, judge: hab.Model | None) -> hab.Score:
        # Reuse the verifier's metrics: it runs the same code, which takes seconds on a large task.
        metrics = submission.verified.metrics if submission.verified else {}
        if "normalized" not in metrics:
            metrics = await asyncio.to_thread(grade, submission.answer, _key(task))
        labels = {name: value for name, value in metrics.items() if name != "reason" and value is not None}
        return hab.Score(metrics["normalized"], None, metrics, labels)

    def explain(self, task: hab.Task, submission: hab.Submission, trajectory: hab.Trajectory) -> list[hab.Finding]:
        if submission.answer is None:
            return [hab.Finding(item="submission.csv", cause="no_submission", detail=f"{ANSWER_PATH} is missing.")]
        key = _key(task)
        try:
            read_submission(submission.answer, key.columns, key.keys)
        except Invalid as error:
            return [hab.Finding(item="submission.csv", cause="invalid_submission", detail=str(error))]
        return []

    def _case(self, task_id: str, name: str, package: Package, options: Options) -> hab.Case:
        if package.metadata.get("as_published") is False and name != "sample":
            say(f"{task_id}: these tables do not give the published task, so its scores are not comparable.")
        needs_parquet = any(file.endswith(".parquet") for file in package.public)
        added = options.packages.split()
        requirements = {_project(pin): pin for pin in (*_LIBRARIES, *[_PARQUET] * needs_parquet, *added)}
        checker = "check_submission.py" if "validate.py" in package.public else "validate.py"
        instruction = _shipped("instruction.md").decode()
        return hab.Case(
            id=task_id,
            suite=self.name,
            instruction=instruction.format(checker=checker, libraries=", ".join(requirements), hours=options.hours),
            answer_path=ANSWER_PATH,
            inputs={**package.public, checker: _shipped("validate.py")},
            private={
                KEY_FILE: package.key.dump(),
                "verify.py": _shipped("verify.py"),
                "hab_tasks/__init__.py": b"",
                **{f"hab_tasks/automd/{module}": _shipped(module) for module in _VERIFIER_MODULES},
            },
            solution=package.solution(),
            verifier="verify.py",
            metadata={
                **package.metadata,
                "package": name,
                "primary_metric": package.key.primary,
                "n_test": len(package.key.keys),
                "eval_criterion": f"normalized {package.key.primary}, with no pass mark",
                # Tasks that are named after one dataset share its patients.
                "subject": f"automd:{name.split('_')[0]}",
            },
            packages=tuple(requirements.values()),
            timeout_sec=options.hours * 3600,
            cpus=options.cpus,
            memory_mb=options.memory_mb,
        )


def _options(selection: hab.Selection) -> Options:
    return hab.configure(Options, selection.options, owner="automd")


def _key(task: hab.Task) -> AnswerKey:
    return AnswerKey.parse(task.private(KEY_FILE))


def _project(requirement: str) -> str:
    return requirement.partition("==")[0].lower()


def _shipped(name: str) -> bytes:
    # Read as text, so that a checkout with Windows line endings builds the same bytes. Inside a task, these modules are
    # in the package hab_tasks.
    text = (files("hab_automd.task") / name).read_text("utf-8")
    return text.replace("hab_automd.task", "hab_tasks.automd").encode()
