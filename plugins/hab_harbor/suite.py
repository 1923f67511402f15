"""The suite `harbor`: third-party task directories, graded by their own verifiers."""

import math
import shutil
import subprocess
import tomllib
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Annotated

import attrs

import hab
from hab.files import read_text
from hab.files.sources import by_name, slug, source_paths
from hab.privacy import is_restricted_path
from hab_harbor.compose import host_paths

_MAX_DEPTH = 3


class Options:
    """The suite's options."""

    def __init__(
        self,
        pass_mark: Annotated[str, "The lowest reward that passes, or none for a reward with no pass mark."] = "1",
        reward_key: Annotated[str, "Which number in reward.json is the reward. The others become metrics."] = "",
    ) -> None:
        self.pass_mark = None if pass_mark.lower() == "none" else float(pass_mark)
        self.reward_key = reward_key
        if self.pass_mark is not None and not math.isfinite(self.pass_mark):
            raise ValueError("pass_mark must be a finite number, or none")


class HarborTasks(hab.Suite):
    """Runs task directories where they are, such as those of Microsoft's HealthAgentBench."""

    name = "harbor"
    options_class = Options
    licence = "These tasks and their data keep their own terms, which may demand credentials."
    report_by = ("category",)
    runs_in_place = True

    def tasks(self, selection: hab.Selection) -> list[hab.Listing]:
        found = self._load(selection)
        return [
            hab.Listing(name, {"category": t.metadata["category"], "path": str(t.path)}) for name, t in found.items()
        ]

    def cases(self, selection: hab.Selection, ids: Sequence[str]) -> Iterator[hab.Task]:
        found = self._load(selection)
        return (attrs.evolve(found[name], writes_into=_writes_into(found[name])) for name in ids)

    def cpus(self, task: hab.Task) -> float:
        return float(_config(task).get("environment", {}).get("cpus") or 0)

    async def score(self, task: hab.Task, submission: hab.Submission, judge: hab.Model | None) -> hab.Score:
        if submission.verified is None:
            raise hab.Fault(hab.Ending.VERIFIER, f"Only its own verifier can grade {task.id}, and that gave no reward.")
        reward, mark = submission.verified.reward, task.metadata.get("pass_mark")
        passed = None if mark is None else reward >= mark
        return hab.Score(reward, passed, submission.verified.metrics, {} if passed is None else {"passed": passed})

    def _load(self, selection: hab.Selection) -> dict[str, hab.Task]:
        options = hab.configure(Options, selection.options, owner=self.name)
        if not (sources := source_paths(selection)):
            raise hab.HabError("The suite harbor has no tasks of its own.", "Add --source FOLDER.")
        tasks = []
        for source in sources:
            if not (folders := list(_task_folders(source, _MAX_DEPTH))):
                fix = f"Give a task directory, or a folder with such directories up to {_MAX_DEPTH} levels down."
                raise hab.HabError(f"{source} has no task.toml.", fix)
            tasks += [self._task(folder, source, options.pass_mark, options.reward_key) for folder in folders]
        return by_name((task.id, str(task.path), task) for task in tasks)

    def _task(self, folder: Path, source: Path, mark: float | None, reward_key: str) -> hab.Task:
        task = hab.Task.load(folder)
        if task.suite and not task.has_verifier:
            cause = f"{folder} has no verifier: it is a task of the suite {task.suite}, which grades on the host."
            raise hab.HabError(cause, f"Run it with --suite {task.suite}.")
        *groups, name = folder.relative_to(source).parts or (source.resolve().name,)
        given = (task.metadata.get("benchmark"), task.metadata.get("category"), *groups[:1])
        category = next((value for value in given if value and isinstance(value, str)), "uncategorised")
        task_id = f"harbor_{slug('_'.join([*groups, name]))}"
        # The task's other metadata stays out of the trace, where keys such as `task_id` have a meaning already.
        metadata: dict[str, object] = {
            "category": category,
            "dataset": category,
            "licence": "That of the task's own data",
            "restricted": is_restricted_path(source),
            "subject": task_id,
            "quote_warning": "Trajectories may quote credentialed data. Check its terms before you share them.",
            "eval_criterion": "the task's reward, with no pass mark" if mark is None else f"reward >= {mark:g}",
        }
        if mark is not None:
            metadata |= {"pass_mark": mark, "gt_event": f"The answer is wrong: the task's reward is under {mark:g}."}
        if key := reward_key or task.metadata.get("reward_key"):
            metadata["reward_key"] = str(key)
        return attrs.evolve(
            task, id=task_id, suite=self.name, answer_path=_answer_path(task), in_place=True, metadata=metadata
        )


def _task_folders(folder: Path, depth: int) -> Iterator[Path]:
    if (folder / "task.toml").is_file():
        yield folder
    elif depth and folder.is_dir():
        for child in sorted(folder.iterdir()):
            if not child.name.startswith("."):
                yield from _task_folders(child, depth - 1)


def _config(task: hab.Task) -> hab.Json:
    return tomllib.loads(read_text(task.path / "task.toml"))


def _answer_path(task: hab.Task) -> str | None:
    """The file to store as the answer: the file that the task names, or else its only artifact.

    A name with no extension may be a folder, which is left to Harbor.
    """
    artifacts = _config(task).get("artifacts")
    only = artifacts[0] if isinstance(artifacts, list) and len(artifacts) == 1 else None
    named = (path for path in (task.metadata.get("submission_path"), only) if isinstance(path, str))
    return task.answer_path or next(
        (path for path in named if path.startswith("/") and PurePosixPath(path).suffix), None
    )


def _writes_into(task: hab.Task) -> dict[str, tuple[str, ...]]:
    """The paths in the task that its services may write, each with its files that git does not ignore.

    Microsoft's tasks fetch their gold labels into tests/ each time they start.
    """
    root = task.path.resolve()
    mounts = (used.path for used in host_paths(root / "environment") if used.use == "write")
    places = {root if root.is_relative_to(path) else path for path in mounts}
    if not (inside := [path.relative_to(root) for path in sorted(places) if path.is_relative_to(root)]):
        return {}
    names = sorted(set(task.file_names()) - _ignored_by_git(root))
    return {str(place): tuple(name for name in names if Path(name).is_relative_to(place)) for place in inside}


def _ignored_by_git(folder: Path) -> set[str]:
    """Empty outside a checkout, or if git ignores the whole task. The user's global ignore rules do not apply."""
    if not shutil.which("git"):
        return set()
    listing = ["git", "ls-files", "-z", "--others", "--ignored", "--exclude-per-directory=.gitignore"]
    done = subprocess.run(listing, cwd=folder, capture_output=True, text=True, errors="surrogateescape")
    ignored = set(done.stdout.split("\0"))
    return set() if "task.toml" in ignored else ignored
