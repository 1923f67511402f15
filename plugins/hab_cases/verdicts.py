"""Asking a judge whether a diagnosis or a treatment plan matches the reference."""

from collections.abc import Mapping

from attrs import frozen

import hab
from hab_models.judging import decide

MAX_ANSWER_CHARS = 20_000

RUBRICS: Mapping[str, str] = {
    "diagnosis": """\
Decide whether a clinician's `answer` reaches the diagnosis in `reference`.
It is correct if it commits to the same disease, under any of its names. Added detail, causes and complications do no \
harm. It is incorrect if it names another disease, only a broader class or a symptom, or several alternatives without \
choosing one.""",
    "treatment": """\
Decide whether the treatment plan in a clinician's `answer` agrees with the plan in `reference`.
It is correct if it includes the reference's essential measures, in any wording. Further sensible measures and other \
details of dose do no harm. It is incorrect if it omits or contradicts an essential measure, or lists alternatives \
without choosing one.""",
}
_VERDICT = """\
Explain your decision in a few sentences. Then end your reply with one word on a line of its own, with no markup or \
punctuation: Correct or Incorrect."""
_VERDICTS = {"correct": True, "incorrect": False}


@frozen
class Verdict:
    """Whether an answer is right. `reason` is the judge's, or says why no judge was needed."""

    correct: bool
    reason: str


async def judge_answer(judge: hab.Model | None, kind: str, reference: str, answer: str) -> Verdict:
    """Compare a `diagnosis` or a `treatment` with the reference. Raises `Fault` where the judge gives no verdict."""
    if not answer.strip():
        return Verdict(False, "No answer was given.")
    if len(answer) > MAX_ANSWER_CHARS:
        return Verdict(False, f"The answer is over the limit of {MAX_ANSWER_CHARS:,} characters.")
    material = {"reference": reference.strip(), "answer": answer.strip()}
    correct, reason = await decide(judge, RUBRICS[kind], _VERDICT, material, _VERDICTS.get)
    return Verdict(correct, reason)


def verdict_labels(judge: hab.Model | None, verdict: Verdict) -> dict[str, object]:
    """Another judge may find otherwise, so a verdict goes into the trace with the name of its own."""
    return {"passed": verdict.correct} | ({"judge": judge.settings.id} if judge else {})
