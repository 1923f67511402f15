"""The parents of a run's attempts: checking their records, copying them, and grading a replay against them.

A run has a copy of each parent, so that it needs no other folder.
"""

import math
from collections.abc import Iterable

import hab
from hab.record.checkpoints import Checkpoints, archive_name
from hab.record.history import IMAGES
from hab.record.ledger import PARENTS
from hab.record.query import Entry
from hab.record.seal import is_intact, judge_journal
from hab_engine.replay.activity import Activity
from hab_engine.replay.cassette import Cassette, Request, agrees_with, read_calls, read_journal
from hab_engine.replay.findings import Drift, contrast
from hab_engine.run_folder import link_or_copy
from hab_models.calls import Answer, Call


def check_parent(parent: Entry) -> tuple[hab.Trajectory, str | None]:
    """The attempt's trajectory and protocol. Raises `HabError` if its record lacks what playing it back needs."""
    calls, trajectory = read_calls(parent.run, parent.attempt), parent.run.trajectory(parent.attempt)
    parent.run.submission(parent.attempt)
    assert trajectory
    if not is_intact(parent.run, parent.attempt):
        raise hab.HabError("Its journal, trajectory or verdict has been changed since it was recorded.", "Restore it.")
    Checkpoints.read(parent.run, parent.attempt).verify()
    Activity.read(parent)
    if calls and not agrees_with(calls, trajectory):
        raise hab.HabError("Its trajectory and its journal disagree, so one of them has been changed.")
    return trajectory, next((call.api for call in calls if not call.helper), None)


def copy_parents(run: hab.Run, parents: Iterable[Entry]) -> None:
    copied, store = read_parents(run), hab.Run(run.path / PARENTS)
    for parent in (each for each in parents if each.attempt.attempt_id not in copied):
        source, attempt = parent.run, parent.attempt
        names = [name for name in (attempt.trajectory, attempt.answer, attempt.exchanges, attempt.journal) if name]
        images = [path for name in names for path in (source.path / name).with_name(IMAGES).glob("*")]
        names += filter(None, [archive_name(source, attempt), judge_journal(source, attempt)])
        for name in {*names, *(str(path.relative_to(source.path)) for path in images)}:
            file = source.file(name).resolve()
            target = store.path / file.relative_to(source.path.resolve())
            target.parent.mkdir(parents=True, exist_ok=True)
            target.unlink(missing_ok=True)
            link_or_copy(str(file), str(target))
        store.append(attempt)


def read_parents(run: hab.Run) -> dict[str, Entry]:
    store = hab.Run(run.path / PARENTS)
    return {attempt.attempt_id: Entry(store, attempt) for attempt in store.attempts()}


class RecordedJudge:
    """Gives the replies that the parent's judge gave to the same questions."""

    def __init__(self, parent: Entry) -> None:
        calls = read_journal(parent.run.file(name)) if (name := judge_journal(parent.run, parent.attempt)) else []
        self._cassette = Cassette([call for call in calls if call.reply])

    def take(self, call: Call, settings: hab.ModelSettings) -> Answer:
        if recorded := self._cassette.same(Request(call.history, call.tools)):
            self._cassette.unused.remove(recorded)

        async def answer() -> hab.Reply | None:
            if recorded is None:
                raise hab.Fault(hab.Ending.DIVERGED, "The recording has no reply of the judge to this question.")
            return recorded.reply

        return answer


def check_same_ending(parent: Entry, submission: hab.Submission) -> None:
    original, drift = parent.run.submission(parent.attempt), Drift(parent.attempt)
    if submission.stop_reason != original.stop_reason:
        raise _diverged(f"The agent ended with {submission.stop_reason}, and had ended with {original.stop_reason}.")
    if submission.answer != original.answer:
        suite, answers = hab.registry().suite(parent.attempt.suite), (original.answer, submission.answer)
        described = [each and suite.answer_text(each) for each in answers]
        if described[0] and described[0] == described[1]:
            return
        old, new = (
            text or (answer or b"").decode(errors="backslashreplace")
            for text, answer in zip(described, answers, strict=True)
        )
        if old == new or drift.mask(old) != drift.mask(new):
            raise _diverged(f"The answer differs. {contrast(old, new)}")


def check_same_score(parent: Entry, score: hab.Score) -> None:
    old, new = (parent.attempt.passed, parent.attempt.reward), (score.passed, score.reward)
    if old[0] != new[0] or not math.isclose(old[1] or 0.0, new[1] or 0.0, abs_tol=1e-9):
        cause = (
            f"The ledger has passed={old[0]} and reward={old[1]}, and the replay passed={new[0]} and reward={new[1]}."
        )
        raise _diverged(f"The verdict differs. {cause}")


def _diverged(message: str) -> hab.Fault:
    return hab.Fault(hab.Ending.DIVERGED, message)
