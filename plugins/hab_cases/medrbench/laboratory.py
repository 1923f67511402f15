"""A case's hidden test results, and the `request-tests` command that reveals them."""

import re
from collections.abc import Sequence

from attrs import frozen

import hab
from hab_cases.judging import look_up, sentences

COMMAND = "request-tests"
_BULLET = re.compile(r"^(?:[-*•#]+|\d+[.)])\s+")
_TESTS_HEADING = re.compile(r"^\*?ancillary tests[^:]*:|^ancillary tests$", re.IGNORECASE)
_SEMICOLON = re.compile(r";\s+(?![^(]*\))")
_LABEL = re.compile(r"[^:.]{1,60}:(?=\s)")
# Such as "Diagnosis after testing: ...", but not "The biopsy confirmed the diagnosis: ...", which goes on to a result.
_DIAGNOSIS_LABEL = re.compile(r"(?:^|: )[^:.]{0,60}(?<!the )\bdiagnos[ie]s\b[^:./]{0,40}:", re.IGNORECASE)


def results_in(block: str) -> list[str]:
    """Split a block of Markdown into sentences, each prefixed with its headings and its label.

    A sentence labelled as the diagnosis is the authors' conclusion rather than a test result, so it is left out.
    """
    results: list[str] = []
    headings: list[tuple[int, str]] = []
    for line in block.expandtabs().splitlines():
        text, is_tests_heading = _TESTS_HEADING.subn("", _BULLET.sub("", line.replace("**", "").strip()))
        # On the heading line, semicolons separate the items of a list.
        text = (_SEMICOLON.sub("\n", text) if is_tests_heading else text).strip()
        if not re.search(r"\w", text):
            continue
        depth = -1 if line.startswith("#") else len(line) - len(line.lstrip())
        headings = [heading for heading in headings if heading[0] < depth]
        if text.endswith(":"):
            headings.append((depth, text))
            continue
        label: list[str] = []
        for sentence in sentences(text):
            new_label = _LABEL.match(sentence)
            results.append(" ".join([*(heading for _, heading in headings), *([] if new_label else label), sentence]))
            label = [new_label[0]] if new_label else label
    return [result for result in results if not _DIAGNOSIS_LABEL.search(result)]


@frozen
class Laboratory(hab.Service):
    """Answers up to `limit` requests for tests."""

    results: Sequence[str]
    limit: int
    judge: hab.Model | None
    command: str = COMMAND

    async def answer(self, arguments: Sequence[str], history: Sequence[hab.Exchange]) -> hab.Exchange:
        request, left = " ".join(arguments).strip(), self.limit - len(revealed_by(history))
        if request in ("", "-h", "--help"):
            return hab.Exchange(tuple(arguments), f'Usage: {COMMAND} "TEST, TEST, ..."\nRequests left: {left}.\n')
        if left <= 0:
            return hab.Exchange(tuple(arguments), "No requests are left. Write your diagnosis.\n")
        chosen = await look_up(self.judge, request, self.results)
        lines = [f"- {self.results[index]}" for index in chosen] or ["No result is on record for that request."]
        closing = f"Requests left: {left - 1}." if left > 1 else "That was your last request. Write your diagnosis."
        return hab.Exchange(tuple(arguments), "\n".join([*lines, closing, ""]), {"revealed": chosen})


def revealed_by(exchanges: Sequence[hab.Exchange]) -> list[list[int]]:
    """The results that each answered request revealed."""
    return [exchange.facts["revealed"] for exchange in exchanges if "revealed" in exchange.facts]
