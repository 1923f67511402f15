"""Slips that make a filter keep too little or too much, in a shell command, Python, pandas or SQL."""

import itertools
import re
from collections.abc import Iterator, Sequence
from random import Random

import hab
from hab_branch.slips.edits import ID, Edit, TextSlip, line_before, replacements

_QUOTED = r"""(?:'[^'\n]*'|"(?:[^"\\\n]|\\.)*")"""
_BRACKETED = rf"""[(\[](?:{_QUOTED}|[^'"()\[\]\n])*[)\]]"""
for _ in range(2):  # Brackets three deep.
    _BRACKETED = rf"""[(\[](?:{_QUOTED}|{_BRACKETED}|[^'"()\[\]\n])*[)\]]"""
#: A name, a literal or a call, with all that is attached to it.
_VALUE = rf"(?:{_QUOTED}|{_BRACKETED}|[\w.$])++"
_SHELL_WORDS = rf"""(?: +(?!\d>)(?:{_QUOTED}|[^\s'"|;&<>()`])++)++"""

#: The alternatives of a regular expression, such as 'asthma|copd'.
_TERM = r"""(?! )(?:[^'"()|\\\n]|\\[^|()\n])++(?<! )"""
_ALTERNATIVES = re.compile(rf"""(?<=['"(])(?<!\$\(){_TERM}(?:\\?\|{_TERM})+(?=['")]|\\\))""")
#: A list of words or codes to look for, such as IN (50912, 50971).
_ITEM = rf"(?:{_QUOTED}|\d+(?![\w.]))"
_LIST = re.compile(
    rf"(?:\b(?i:in) ?[(\[{{]|\bisin\(\[|^ *\w+ = [(\[{{])\s*({_ITEM}(?:,\s*{_ITEM})+),?\s*[)\]}}]", re.MULTILINE
)
_PATTERN_FLAG = rf" -e (?:{_QUOTED}|[\w.-]+)"
#: What shows, on the same line, that the words after it are ruled out.
_EXCLUDES = re.compile(r"grep(?: -\w+)* -[a-zA-Z]*[vL]|[ (](?:not|NOT) |[\[&] ?~|(?i:exclu|skip|ignore|reject)")

_NARROWER = {
    r"\b(grep(?: -[a-zA-Z]+)*) -i(?= )": r"\1",
    r"\b(grep(?: -[a-zA-Z]+)* -(?=\w\w)[a-zA-Z]*)i": r"\1",
    r", (?:(?:flags=)?re\.(?:I|IGNORECASE)|case=False)(?=[,)])": "",
    r"\bILIKE\b": "LIKE",
    r"(?<![<>=!-])([<>])=(?!=)": r"\1",
}
_WITHOUT_AN_EXCLUSION = {
    rf" *(?<!\|)\| *(?:xargs(?: -r)? grep(?: -\w+)* -[a-zA-Z]*L|grep(?: -\w+)* -[a-zA-Z]*v)[a-zA-Z]*{_SHELL_WORDS}": "",
    rf" (?:and|AND) (?:(?:not|NOT) {_VALUE}|{_VALUE} (?:not in|NOT (?:IN|I?LIKE)|!=|<>) {_VALUE})"
    rf"""(?= *(?:[:)\];"]|$)| (?:and|or|AND|OR|ORDER|GROUP|LIMIT)\b)""": "",
    rf" & ~{_VALUE}(?=[\])]| &)": "",
    r"^ *(\w+) = \1\[~.*\]\n": "",
    r"^( +)if [^\n]+:\s+continue\n(?=\1(?!el)\S)": "",
}


class NarrowFilter(TextSlip):
    """Leaves a term out of a search, matches one letter case, or loses the boundary of a range."""

    name = "narrow_filter"

    def edits(self, text: str) -> Iterator[Edit]:
        edits = (*_without_a_term(text), *replacements(text, _NARROWER))
        return (edit for edit in edits if not _is_in_an_exclusion(text, edit))


class SkippedExclusion(TextSlip):
    """Leaves out a stage, a condition or a term that ruled something out."""

    name = "skipped_exclusion"

    def plant(self, task: hab.Task, trajectory: hab.Trajectory, step: int, random: Random) -> hab.Reply | None:
        can_harm = hab.registry().suite(task.suite).penalises_extras(task)
        return super().plant(task, trajectory, step, random) if can_harm else None

    def edits(self, text: str) -> Iterator[Edit]:
        yield from replacements(text, _WITHOUT_AN_EXCLUSION)
        yield from (edit for edit in _without_a_term(text) if _is_in_an_exclusion(text, edit))


def _is_in_an_exclusion(text: str, edit: Edit) -> bool:
    stage = re.split(r" \| |; |&&", line_before(text, edit.start))[-1]
    # The flags that say so may come just after the edit, as in `grep -iv`.
    return bool(_EXCLUDES.search(stage + re.split(r"""['"\n]| [^-]""", text[edit.start : edit.start + 80])[0]))


def _without_a_term(text: str) -> Iterator[Edit]:
    for found in _ALTERNATIVES.finditer(text):
        yield from _without_one(list(re.compile(_TERM).finditer(text, *found.span())))
    for found in _LIST.finditer(text):
        if not ID.search(found[1]):  # A list of ids is an answer, and not a filter.
            yield from _without_one(list(re.compile(_ITEM).finditer(text, *found.span(1))))
    for found in re.finditer(rf"(?:{_PATTERN_FLAG}){{2,}}", text):
        if "grep" in line_before(text, found.start()):
            yield from (Edit(*flag.span()) for flag in re.compile(_PATTERN_FLAG).finditer(text, *found.span()))


def _without_one(items: Sequence[re.Match[str]]) -> Iterator[Edit]:
    """Each item but the first, with the separator before it. Models begin with the term that they will not forget."""
    is_tuple = items[0].string[: items[0].start()].rstrip().endswith(("in (", "= ("))
    if len(items) > 2 or not is_tuple:  # In Python, ("a") is not a tuple.
        yield from (Edit(before.end(), item.end()) for before, item in itertools.pairwise(items))
