"""What each step did: the files that it changed, and the score that the answer would have had after it."""

import asyncio
import itertools
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import PurePosixPath
from typing import Literal

import attrs
from attrs import field, frozen

from hab.endings import Ending
from hab.errors import Fault, HabError
from hab.plugins import registry
from hab.record.checkpoints import Checkpoints, File
from hab.record.ledger import Attempt, Run
from hab.suites import Score, Submission
from hab.tasks import Task
from hab.terminal import count


@frozen
class Change:
    """A path that a step changed. A folder's ends in a slash. `size` is a file's, in bytes, after the step."""

    path: str
    kind: Literal["added", "changed", "removed"]
    size: int | None = None
    #: False for a file that was unreadable or past the size limit.
    is_stored: bool = True


@frozen(kw_only=True)
class StepState:
    """A step's work: all that happened between its model call and the next. What is not known is None."""

    step: int
    #: The answer's file comes first, and the rest by name.
    changes: tuple[Change, ...] | None = None
    #: Whether the answer's file existed after the step, and whether the step changed what it holds.
    has_answer: bool = False
    answer_changed: bool = False
    #: The verdict if the agent had stopped after this step.
    score: Score | None = None
    #: The commands that it left running in the background.
    started: tuple[str, ...] = ()


@frozen
class Timeline:
    """An attempt's steps in order. `note` says why any files or scores are not known."""

    steps: tuple[StepState, ...]
    note: str | None = None
    _checkpoints: Checkpoints | None = field(default=None, repr=False, eq=False)

    def read(self, step: int, path: str) -> bytes | None:
        """A file as it was after a step. None unless the agent had written it. Raises `HabError` if it is not known."""
        if not self._checkpoints or not 1 <= step <= len(self.steps):
            raise HabError(f"There is no step {step}.", f"The attempt has {count(len(self.steps), 'step')}.")
        return self._checkpoints.answer(self._checkpoints.call_after(step), path)

    @property
    def broken_at(self) -> int | None:
        """The step that last turned a passing answer into a failing one, if the answer never passed again."""
        passed = [each.score.passed if each.score else None for each in self.steps]
        last = max((at for at, verdict in enumerate(passed) if verdict), default=None)
        if last is None or set(passed[last + 1 :]) != {False}:
            return None
        return self.steps[last + 1].step

    @property
    def best(self) -> StepState | None:
        """The last step with the highest reward, if the attempt ended with a lower one."""
        rewards = [each.score.reward if each.score else None for each in self.steps]
        if not rewards or rewards[-1] is None:
            return None
        highest, at = max((reward, at) for at, reward in enumerate(rewards) if reward is not None)
        return self.steps[at] if highest > rewards[-1] + 1e-9 and None not in rewards[at:] else None

    @property
    def last_answer_step(self) -> int | None:
        return max((each.step for each in self.steps if each.answer_changed), default=None)


@frozen
class _Answer:
    """What the suite would have been given after one step."""

    file: File | None
    n_exchanges: int
    #: False if the file is not stored, or lies behind a link.
    is_known: bool


def timeline(run: Run, attempt: Attempt) -> Timeline:
    checkpoints = Checkpoints.read(run, attempt)
    if not checkpoints.taken:
        n_steps = checkpoints.n_steps or len(trajectory.turns if (trajectory := run.trajectory(attempt)) else ())
        return Timeline(
            tuple(StepState(step=n + 1) for n in range(n_steps)), checkpoints.why_missing(None), checkpoints
        )
    task = run.task(attempt.task_id)
    known = dict(_step_changes(checkpoints, task.answer_path))
    steps = [known[n][0] if n in known else StepState(step=n) for n in range(1, checkpoints.n_steps + 1)]
    notes = [checkpoints.why_missing(None)] if len(known) < len(steps) else []
    try:
        scores = _scores(run, attempt, task, checkpoints, {step: answer for step, (_, answer) in known.items()})
        steps = [attrs.evolve(each, score=scores.get(each.step)) for each in steps]
        if steps and attempt.status == "scored":
            steps[-1] = attrs.evolve(steps[-1], has_answer=attempt.answer is not None)
        if unknown := sorted(known.keys() - scores.keys()):
            notes.append(f"The answer after step {unknown[0]} has no score: it was past the size limit, or linked.")
    except _NoScores as reason:
        notes.append(f"Steps have no scores, since {reason}.")
    return Timeline(tuple(steps), " ".join(filter(None, notes)) or None, checkpoints)


def _step_changes(checkpoints: Checkpoints, answer_path: str | None) -> Iterator[tuple[int, tuple[StepState, _Answer]]]:
    """Each step that has a checkpoint before it and after it. The checkpoints are gone through once."""
    step_after = {checkpoints.call_after(step): step for step in range(checkpoints.n_steps + 1)}
    folders = [str(folder) for folder in PurePosixPath(answer_path or "/").parents]
    files: dict[str, File] = {}
    before: dict[str, File | None] = {}
    previous, running = None, tuple[str, ...]()
    for call, checkpoint in checkpoints.taken.items():
        before = {path: files.get(path) for path in checkpoint.files} | before
        checkpoint.apply(files)
        if (step := step_after.get(call)) is None:
            continue
        if previous == step - 1:
            changes = sorted(_changes(before, files), key=lambda change: change.path != answer_path)
            answer = files.get(answer_path or "")
            answer = answer if answer and answer.kind == "file" else None
            is_linked = any(folder in files and files[folder].kind == "link" for folder in folders)
            state = StepState(
                step=step,
                changes=tuple(changes),
                has_answer=answer is not None,
                answer_changed=answer_path in before and _contents(before[answer_path]) != _contents(answer),
                started=tuple(command for command in checkpoint.processes if command not in running),
            )
            is_known = not is_linked and not (answer and answer.is_unstored)
            yield step, (state, _Answer(answer, checkpoints.n_exchanges[call], is_known))
        before, previous, running = {}, step, checkpoint.processes


def _contents(file: File | None) -> object:
    return None if file is None or file.kind != "file" else (file.size, file.pieces, file.is_unstored and file.mtime_ns)


def _changes(before: Mapping[str, File | None], after: Mapping[str, File]) -> tuple[Change, ...]:
    """A change of time alone is left out, and so is a folder that a listed path implies."""
    changes = []
    for path, old in before.items():
        new = after.get(path)
        if (old and old.substance, _contents(old)) == (new and new.substance, _contents(new)):
            continue
        if (old is None or old.is_only_touched) and (new is None or new.is_only_touched):
            continue
        existed = old.kind != "deleted" if old else bool(new and not new.is_new)
        exists = new.kind != "deleted" if new else bool(old and not old.is_new)
        name = f"{path}/" if (shown := new if exists else old) and shown.kind == "folder" else path
        kind: Literal["added", "changed", "removed"] = "removed" if not exists else "changed" if existed else "added"
        size = new.size if new and new.kind == "file" else None
        changes.append(Change(name, kind, size, not (new and new.is_unstored)))
    changes.sort(key=lambda change: change.path)
    pairs = itertools.zip_longest(changes, changes[1:])
    return tuple(one for one, next_one in pairs if not (next_one and _implies(next_one, one)))


def _implies(inner: Change, folder: Change) -> bool:
    return folder.path.endswith("/") and inner.path.startswith(folder.path) and inner.kind == folder.kind != "changed"


class _NoScores(Exception):
    """Why no step has a score."""


def _scores(
    run: Run, attempt: Attempt, task: Task, checkpoints: Checkpoints, answers: Mapping[int, _Answer]
) -> dict[int, Score]:
    """Each distinct answer is graded once."""
    if task.in_place or not task.answer_path:
        raise _NoScores("only the task's own verifier can grade it")
    if attempt.error and attempt.error.kind == Ending.INPUTS_CHANGED:
        raise _NoScores("the task's inputs have changed")
    try:
        suite = registry().suite(task.suite)
    except HabError:
        raise _NoScores(f"the suite {task.suite} is not installed") from None
    if suite.default_judge(task):
        raise _NoScores("a judge model grades this task")
    final, scores = run.submission(attempt), dict[int, Score]()
    graded: dict[object, Score] = {}

    async def grade() -> None:
        for step, answer in answers.items():
            key = _contents(answer.file), answer.n_exchanges
            if answer.is_known and key not in graded:
                graded[key] = await score(checkpoints.content(answer.file) if answer.file else None, answer.n_exchanges)
            if answer.is_known:
                scores[step] = graded[key]

    async def score(data: bytes | None, n_exchanges: int) -> Score:
        if verdict and data == final.answer and n_exchanges == len(final.exchanges):
            return verdict
        given = Submission(answer=data, exchanges=final.exchanges[:n_exchanges], stop_reason=Ending.COMPLETED)
        try:
            return await suite.score(task, given, None)
        except Exception as error:
            cause = error if isinstance(error, Fault | HabError) else repr(error)
            raise _NoScores(f"the suite cannot grade an unfinished answer ({cause})") from error

    verdict = Score(attempt.reward, attempt.passed, attempt.metrics) if attempt.status == "scored" else None
    with ThreadPoolExecutor(1) as thread:  # The caller may have a running loop, as a notebook does.
        thread.submit(lambda: asyncio.run(grade())).result()
    # A background process may have written the answer that was graded.
    return scores | ({checkpoints.n_steps: verdict} if verdict and checkpoints.n_steps else {})
