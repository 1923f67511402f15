"""What every suite of prediction tasks shares: its options, a package as a case, and the checks of a submission."""

import tomllib
from importlib.resources import files
from typing import Annotated

from attrs import field, frozen
from attrs.validators import gt, lt

import hab
from hab_automd.packages import Package, as_csv
from hab_automd.task.validate import Invalid, read_submission
from hab_automd.task.verify import KEY_FILE, AnswerKey

ANSWER_PATH = "/workspace/submission/submission.csv"
_LIBRARIES = ("numpy==2.5.5", "pandas==3.1.2", "scikit-learn==1.10.0", "scipy==1.18.1")
_PARQUET = "pyarrow==27.0.0"
_VERIFIER_MODULES = ("__init__.py", "binary.py", "survival.py", "validate.py")


@frozen(kw_only=True)
class Options:
    """The agent's time, machine and libraries."""

    hours: Annotated[float, "The time limit, which the agent is told."] = field(default=12, validator=[gt(0), lt(1000)])
    cpus: Annotated[int, "The sandbox's CPU cores."] = field(default=2, validator=gt(0))
    memory_mb: Annotated[int, "The sandbox's memory."] = field(default=8192, validator=gt(0))
    packages: Annotated[str, "Extra pinned pip requirements for the agent's python3, separated by spaces."] = ""


def prediction_case(task_id: str, suite: str, package: Package, options: Options) -> hab.Case:
    needs_parquet = any(file.endswith(".parquet") for file in package.public)
    added = options.packages.split()
    requirements = {_project(pin): pin for pin in (*_LIBRARIES, *[_PARQUET] * needs_parquet, *added)}
    checker = "check_submission.py" if "validate.py" in package.public else "validate.py"
    instruction = shipped("instruction.md").decode()
    return hab.Case(
        id=task_id,
        suite=suite,
        instruction=instruction.format(checker=checker, libraries=", ".join(requirements), hours=options.hours),
        answer_path=ANSWER_PATH,
        inputs={**package.public, checker: shipped("validate.py")},
        private={
            KEY_FILE: package.key.dump(),
            "verify.py": shipped("verify.py"),
            "hab_tasks/__init__.py": b"",
            **{f"hab_tasks/automd/{module}": shipped(module) for module in _VERIFIER_MODULES},
        },
        solution=package.solution(),
        verifier="verify.py",
        metadata=package.metadata,
        packages=tuple(requirements.values()),
        timeout_sec=options.hours * 3600,
        cpus=options.cpus,
        memory_mb=options.memory_mb,
    )


def subject(dataset: str) -> str:
    """The `subject` of every task that has all of a data set. They share patients, so no split may part them."""
    return f"automd:{dataset}"


def cores(task: hab.Task) -> float:
    """Training a model uses all of the task's cores."""
    return float(tomllib.loads((task.path / "task.toml").read_text("utf-8"))["environment"]["cpus"])


def answer_key(task: hab.Task) -> AnswerKey:
    return AnswerKey.parse(task.private(KEY_FILE))


def format_findings(answer: bytes | None, key: AnswerKey) -> list[hab.Finding]:
    """Why an answer cannot be graded, if it cannot."""
    if answer is None:
        return [hab.Finding(item="submission.csv", cause="no_submission", detail=f"{ANSWER_PATH} is missing.")]
    try:
        read_submission(answer, key.columns, key.keys)
    except Invalid as error:
        return [hab.Finding(item="submission.csv", cause="invalid_submission", detail=str(error))]
    return []


def without_ids(answer: bytes, key: AnswerKey) -> str:
    """The predictions alone, a line for each row of the key, since an id may be a patient's. Empty if it is invalid."""
    try:
        rows = read_submission(answer, key.columns, key.keys)
    except Invalid:
        return ""
    return "\n".join(",".join(map(repr, row)) for row in rows)


def with_ids(predictions: str, key: AnswerKey) -> bytes:
    """The inverse of `without_ids`. Too few or too many lines give an invalid submission."""
    if len(lines := predictions.splitlines()) != len(key.keys):
        return b""
    rows = (
        [*name, *line.encode(errors="replace").decode().split(",")] for name, line in zip(key.keys, lines, strict=True)
    )
    return as_csv(key.columns, rows)


def shipped(name: str, package: str = "hab_automd.task") -> bytes:
    """A file that goes into tasks. There, the modules of `hab_automd.task` are in the package `hab_tasks`."""
    # Read as text, so that a checkout with Windows line endings builds the same bytes.
    text = (files(package) / name).read_text("utf-8")
    return text.replace("hab_automd.task", "hab_tasks.automd").encode()


def _project(requirement: str) -> str:
    return requirement.partition("==")[0].lower()
