"""What the judge is told."""

from collections.abc import Mapping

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
