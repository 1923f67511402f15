"""Grading a replay: with its parent's recorded judge, and only to its parent's verdict."""

import math

import hab
from hab.record.query import Entry
from hab_engine.replay.cassette import Cassette, read_journal
from hab_engine.replay.drift import Drift
from hab_engine.replay.parents import judge_journal
from hab_models.calls import Answer, Call


class RecordedJudge:
    """Gives the replies that the parent's judge gave to the same questions."""

    def __init__(self, parent: Entry) -> None:
        calls = read_journal(path) if (path := judge_journal(parent)) else []
        self._cassette = Cassette([call for call in calls if call.reply], Drift(parent.attempt))

    def take(self, call: Call) -> Answer:
        recorded = self._cassette.take(call.history, call.tools)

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
        old, new = ((each.answer or b"").decode(errors="backslashreplace") for each in (original, submission))
        if old == new or drift.mask(old) != drift.mask(new):
            raise _diverged(f"The answer differs. {drift.contrast(old, new)}")


def check_same_score(parent: Entry, score: hab.Score) -> None:
    old, new = (parent.attempt.passed, parent.attempt.reward), (score.passed, score.reward)
    if old[0] != new[0] or not math.isclose(old[1] or 0.0, new[1] or 0.0, abs_tol=1e-9):
        cause = (
            f"The ledger has passed={old[0]} and reward={old[1]}, and the replay passed={new[0]} and reward={new[1]}."
        )
        raise _diverged(f"The verdict differs. {cause}")


def _diverged(message: str) -> hab.Fault:
    return hab.Fault(hab.Ending.DIVERGED, message)
