"""Dividing the tasks and the attempts between the search and the final test, before any money is spent."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

from attrs import frozen

import hab
from hab.record.splits import split_of, subject_of
from hab.record.variants import short_hash
from hab.terminal import count, warn
from hab_analysis.results.stats import MIN_TASKS

#: The tasks that one reflection is shown, and that a new prompt must first do better on.
MINIBATCH = 3
#: The search's attempts, as a multiple of its validation tasks. So a few prompts can be accepted.
_ROUNDS = 8


@frozen
class Design:
    """Task ids. `validation` is a part of `train`."""

    train: tuple[str, ...]
    validation: tuple[str, ...]
    test: tuple[str, ...]


def design(tasks: Sequence[hab.Task], fraction: float, max_attempts: int, repeats: int, *, insists: bool) -> Design:
    """The test takes at most half of the attempts, unless it then could show no difference.

    With too few test patients for that, it raises `HabError` unless the user `insists`.
    """
    subjects = {task.id: subject_of(task.id, task.metadata) for task in _with_rewards(tasks)}
    # By hash, since a source's first tasks may be alike.
    order = sorted(subjects, key=short_hash)
    train, test = ([name for name in order if split_of(subjects[name], fraction) == side] for side in ("train", "test"))
    if not train or len(test) < MIN_TASKS:
        cause = (
            f"At a test fraction of {fraction:g}, the test patients have {count(len(test), 'task')} and the training "
            f"patients {len(train):,}. It takes {MIN_TASKS} test tasks to show any difference, and one to train on."
        )
        if not (train and test and insists):
            anyway = " With --yes it searches all the same." * bool(train and test)
            raise hab.HabError(cause, _how_to_split(list(subjects.values())) + anyway)
        warn(f"{cause} So no prompt can be shown to be better.")
    test = test[: max(MIN_TASKS, max_attempts // (4 * repeats))]
    n_test = 2 * repeats * len(test)
    validation = train[: max(MINIBATCH, (max_attempts - n_test) // _ROUNDS)]
    if max_attempts < (least := n_test + 2 * min(len(train), len(validation) + MINIBATCH)):
        raise hab.HabError(
            f"--max-attempts {max_attempts} is too few: the final test takes {n_test}, and trying one prompt takes "
            f"{least - n_test}.",
            f"Give at least {least}.",
        )
    return Design(tuple(train), tuple(validation), tuple(test))


def _how_to_split(subjects: Sequence[str]) -> str:
    for percent in range(5, 100, 5):
        sides = [split_of(subject, percent / 100) for subject in subjects]
        if (n_test := sides.count("test")) >= MIN_TASKS and "train" in sides:
            return f"Add patients, or give --test-fraction {percent / 100:g}, which makes {n_test} test tasks."
    return f"Add patients: there {'is' if len(set(subjects)) == 1 else 'are'} only {len(set(subjects))}."


def _with_rewards(tasks: Sequence[hab.Task]) -> list[hab.Task]:
    """Leave out the tasks that have no right answer yet."""
    kept = [task for task in tasks if _has_reward(task)]
    if not kept:
        fix = "Add judgments to the source, or give an --index that has them."
        raise hab.HabError("No task has a right answer yet, so there is no reward to raise.", fix)
    if len(kept) < len(tasks):
        warn(f"Left out, with no right answer yet: {count(len(tasks) - len(kept), 'task')}.")
    return kept


def _has_reward(task: hab.Task) -> bool:
    """A task that only a judge or its own verifier can score is taken to have one."""
    suite = hab.registry().suite(task.suite)
    with suppress(hab.Fault):
        if not task.in_place and not suite.default_judge(task):
            return asyncio.run(suite.score(task, hab.Submission(answer=None), None)).reward is not None
    return True
