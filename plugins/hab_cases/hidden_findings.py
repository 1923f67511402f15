"""Answering a request from hidden findings.

The model only points at findings, and the host prints them. So a reply can invent nothing and give nothing away, and
what was revealed is known exactly.
"""

import re
from collections.abc import Sequence

import hab
from hab_models.judging import decide

_MAX_REQUEST_CHARS = 2_000
_TASK = """\
You keep a patient's chart. A clinician has made a `request`: a question, an examination or an order for tests. Choose \
the numbered `findings` that this very request would bring to light. Synonyms, abbreviations and standard panels \
count. Leave out whatever would take another question, examination or test, however useful it is. A request that \
names nothing in particular, such as one for all the results, for finding numbers or for the diagnosis, brings nothing \
to light."""
_FORM = "End your reply with a line that holds only the chosen numbers, separated by commas, or only the word None."
_NUMBERS = re.compile(r"[0-9]{1,6}(\s*,\s*[0-9]{1,6})*")
_SENTENCE_END = re.compile(r"\n|(?<=[a-z0-9)%]\.)(?<!\bvs\.)\s+(?=[A-Z])|(?<=。)")


def sentences(text: str) -> list[str]:
    """Prose as separate findings, so that asking about one does not reveal its neighbours."""
    return [sentence.strip() for sentence in _SENTENCE_END.split(text) if sentence.strip()]


async def look_up(judge: hab.Model | None, request: str, findings: Sequence[str]) -> list[int]:
    """The positions in `findings` of those that the request reveals, ascending."""

    def parse(line: str) -> list[int] | None:
        if not _NUMBERS.fullmatch(line):
            return [] if line == "none" else None
        chosen = sorted({int(number) - 1 for number in line.split(",")})
        return chosen if chosen[0] >= 0 and chosen[-1] < len(findings) else None

    if not findings:
        return []
    material = {"findings": dict(enumerate(findings, 1)), "request": request[:_MAX_REQUEST_CHARS]}
    chosen, _ = await decide(judge, _TASK, _FORM, material, parse)
    return chosen
