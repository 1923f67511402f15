"""The JSON that the page gets for two attempts side by side. It has positions in their texts, and none of the text."""

import itertools
from collections.abc import Iterable

import hab
from hab_analysis.diff.attempts import AttemptDiff
from hab_analysis.diff.rows import SAME, MarkedBlock
from hab_analysis.diff.texts import Marked

#: Joins two attempts' ids in the key of their pair.
BESIDE = "+"


def pair_json(diff: AttemptDiff) -> hab.Json:
    """`wording` is for A and B as given, and then for the two swapped."""
    return {
        "wording": [
            {
                "summary": diff.summary(letters),
                "answers": diff.answer_summary(letters),
                "items": [item.remark(letters) for item in diff.items],
                "noSteps": [diff.no_steps(at, letters) for at in (0, 1)],
                "states": SAME,
            }
            for letters in ("AB", "BA")
        ],
        "items": [(item.sides, item.at) for item in diff.items],
        "parting": next((at for at, row in enumerate(diff.rows) if row is diff.parting), None),
        "rows": [
            {
                "steps": [step and step.number for step in row.steps],
                "state": row.state,
                "blocks": [list(map(_block, side)) for side in row.blocks],
            }
            for row in diff.rows
        ],
        "answers": list(map(_marked, diff.answers)),
        "metrics": diff.differing_metrics,
        "findings": [[(f.at, f.may_decide, f.other_line, f.row) for f in diff.own_findings(at)] for at in (0, 1)],
    }


def _block(block: MarkedBlock) -> hab.Json:
    return {**_marked(block.text), "beside": block.beside} | ({"isRelabelled": True} if block.is_relabelled else {})


def _marked(text: Marked) -> hab.Json:
    """Without the keys that are empty."""
    found = {
        "shown": _runs(text.shown),
        "cut": {at: parts for at, parts in text.shown.items() if parts != [(0, len(text.lines[at]))]},
        "changed": _runs(text.changed),
        "words": {at: words for at, words in text.changed.items() if words is not None},
        "moved": _runs(text.moved),
        "mentions": text.mentions,
    }
    return {key: value for key, value in found.items() if value}


def _runs(lines: Iterable[int]) -> list[tuple[int, int]]:
    """Each run of consecutive lines, as its first and its length."""
    groups = itertools.groupby(enumerate(sorted(lines)), lambda pair: pair[1] - pair[0])
    return [(run[0][1], len(run)) for _, group in groups for run in [list(group)]]
