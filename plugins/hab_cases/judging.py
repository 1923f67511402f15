"""The judge model's two jobs: grading an answer against the reference, and choosing which findings to reveal.

To answer a request, the judge only picks findings by number, and we print them. So its reply can neither invent nor
leak anything, and the record shows exactly what was revealed.
"""

import re
from collections.abc import Mapping, Sequence

from attrs import frozen

import hab
from hab_models.judging import decide

MAX_ANSWER_CHARS = 20_000
_TOO_LONG = f"The answer is over the limit of {MAX_ANSWER_CHARS:,} characters."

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
_VERDICT_FORM = """\
Explain your decision in a few sentences. Then end your reply with one word on a line of its own, with no markup or \
punctuation: Correct or Incorrect."""
_VERDICTS = {"correct": True, "incorrect": False}


@frozen
class AnswerVerdict:
    """Whether an answer is correct. `reason` is the judge's explanation, or says why no judge was needed."""

    correct: bool
    reason: str


async def judge_answer(judge: hab.Model | None, kind: str, reference: str, answer: str) -> AnswerVerdict:
    """Compare a `diagnosis` or a `treatment` with the reference. Raises `Fault` if the judge gives no verdict."""
    if not answer.strip():
        return AnswerVerdict(False, "No answer was given.")
    if len(answer) > MAX_ANSWER_CHARS:
        return AnswerVerdict(False, _TOO_LONG)
    material = {"reference": reference.strip(), "answer": answer.strip()}
    correct, reason = await decide(judge, RUBRICS[kind], _VERDICT_FORM, material, _VERDICTS.get)
    return AnswerVerdict(correct, reason)


def unjudged_findings(item: str, answer: str, missing: str) -> list[hab.Finding]:
    """Why `judge_answer` asks no judge, if it asks none. `missing` describes an empty answer."""
    if not answer.strip():
        return [hab.Finding(item=item, cause="no_submission", detail=missing)]
    if len(answer) > MAX_ANSWER_CHARS:
        return [hab.Finding(item=item, cause="invalid_submission", detail=_TOO_LONG)]
    return []


def verdict_labels(judge: hab.Model | None, verdict: AnswerVerdict) -> dict[str, object]:
    """A verdict's labels. They name the judge, since another judge might decide differently."""
    return {"passed": verdict.correct} | ({"judge": judge.settings.id} if judge else {})


_MAX_REQUEST_CHARS = 2_000
_LOOK_UP_TASK = """\
You keep a patient's chart. A clinician has made a `request`: a question, an examination or an order for tests. Choose \
the numbered `findings` that this very request would bring to light. Synonyms, abbreviations and standard panels \
count. Leave out whatever would take another question, examination or test, however useful it is. A request that \
names nothing in particular, such as one for all the results, for finding numbers or for the diagnosis, brings nothing \
to light."""
_LOOK_UP_FORM = (
    "End your reply with a line that holds only the chosen numbers, separated by commas, or only the word None."
)
_NUMBERS = re.compile(r"[0-9]{1,6}(\s*,\s*[0-9]{1,6})*")
_SENTENCE_END = re.compile(r"\n|(?<=[a-z0-9)%]\.)(?<!\bvs\.)\s+(?=[A-Z])|(?<=。)")


def sentences(text: str) -> list[str]:
    """Split prose into separate findings, so that asking about one finding does not reveal its neighbours."""
    return [sentence.strip() for sentence in _SENTENCE_END.split(text) if sentence.strip()]


async def look_up(judge: hab.Model | None, request: str, findings: Sequence[str]) -> list[int]:
    """The indexes of the findings that the request reveals, in ascending order."""

    def parse(line: str) -> list[int] | None:
        if not _NUMBERS.fullmatch(line):
            return [] if line == "none" else None
        chosen = sorted({int(number) - 1 for number in line.split(",")})
        return chosen if chosen[0] >= 0 and chosen[-1] < len(findings) else None

    if not findings:
        return []
    material = {"findings": dict(enumerate(findings, 1)), "request": request[:_MAX_REQUEST_CHARS]}
    chosen, _ = await decide(judge, _LOOK_UP_TASK, _LOOK_UP_FORM, material, parse)
    return chosen
