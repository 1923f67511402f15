"""Dividing the tasks and the attempts between the search and the final test, before any money is spent."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

from attrs import frozen

import hab
from hab.record.splits import TEST_FRACTION, split_of, subject_of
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

    fraction: float
    train: tuple[str, ...]
    validation: tuple[str, ...]
    test: tuple[str, ...]


def design(
    tasks: Sequence[hab.Task], fraction: float | None, max_attempts: int, repeats: int, *, insists: bool
) -> Design:
    """The test takes at most half of the attempts, unless it then could show no difference.

    With too few test patients for that, it raises `HabError` unless the user `insists`.
    """
    subjects = {task.id: subject_of(task.id, task.metadata) for task in _with_rewards(tasks)}
    # By hash, since a source's first tasks may be alike.
    order = sorted(subjects, key=short_hash)
    enough = _enough_to_test(list(subjects.values()))
    if fraction is None:
        fraction = TEST_FRACTION
        if enough and sum(split_of(subject) == "test" for subject in subjects.values()) < MIN_TASKS:
            fraction = enough
            warn(f"The test fraction is {enough:g}, since the usual {TEST_FRACTION:g} leaves too few test patients.")
    train, test = ([name for name in order if split_of(subjects[name], fraction) == side] for side in ("train", "test"))
    if not train or len(test) < MIN_TASKS:
        cause = (
            f"At a test fraction of {fraction:g}, the test patients have {count(len(test), 'task')} and the training "
            f"patients {len(train):,}. It takes {MIN_TASKS} test tasks to show any difference, and one to train on."
        )
        if not (train and test and insists):
            anyway = " With --yes it searches all the same." * bool(train and test)
            fix = (
                f"Give --test-fraction {enough:g}."
                if enough
                else f"Add patients: there are only {len({*subjects.values()})}."
            )
            raise hab.HabError(cause, fix + anyway)
        warn(f"{cause} So no prompt can be shown to be better.")
    n_held_out, test = len(test), test[: max(MIN_TASKS, max_attempts // (4 * repeats))]
    n_test = 2 * repeats * len(test)
    validation = train[: max(MINIBATCH, (max_attempts - n_test) // _ROUNDS)]
    if max_attempts < (least := n_test + 2 * min(len(train), len(validation) + MINIBATCH)):
        raise hab.HabError(
            f"--max-attempts {max_attempts} is too few: the final test takes {n_test}, and trying one prompt takes "
            f"{least - n_test}.",
            f"Give at least {least}.",
        )
    if len(test) < n_held_out:
        warn(f"--max-attempts leaves room for {len(test):,} of the test patients' {n_held_out:,} tasks.")
    return Design(fraction, tuple(train), tuple(validation), tuple(test))


def _enough_to_test(subjects: Sequence[str]) -> float | None:
    """The fraction that holds out nearest to a third of the tasks, if any gives enough to test and one to train on."""
    sizes = {n / 100: sum(split_of(subject, n / 100) == "test" for subject in subjects) for n in range(1, 100)}
    possible = (fraction for fraction, size in sizes.items() if MIN_TASKS <= size < len(subjects))
    return min(possible, key=lambda fraction: abs(3 * sizes[fraction] - len(subjects)), default=None)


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
