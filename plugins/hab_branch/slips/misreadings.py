"""Slips in which the model takes what it was shown for something else: a number, a negation or an id."""

import re
from collections.abc import Iterator, Sequence
from random import Random

import hab
from hab.slips import rewrite, shown_texts, written_texts
from hab_branch.slips.edits import ID, LIMIT, Edit, TextSlip, replacements

#: A quantity of two digits or more, and not a part of a name, a path, a flag, a date or a time.
_NUMBER = re.compile(r"(?<![\w./$\\{%-])(?<!\d[:,])(?:\d{1,5}\.\d{1,4}|[1-9]\d{1,4})(?![\w/]|[.:-]\d|,\d{3}\b)")
#: A misread value is one of this many on either side of the right one.
_NEAR = 3

#: Facts that a script states, such as `smoker = False`. No filter is inverted, since its output would give it away.
_FACT = r"""((?:^[ \t]*|[;{,] *)['"]?\w+['"]?(?:=| = |: )['"]?)"""
_OPPOSITES = (("False", "True"), ("false", "true"), ("no", "yes"), ("negative", "positive"), ("absent", "present"))
_IN_CODE = {
    rf"""{_FACT}{one}(?=['"]?(?:[;}}]|,\s*['"]|,?[ \t]*(?:#|$)))""": rf"\g<1>{other}"
    for pair in _OPPOSITES
    for one, other in (pair, pair[::-1])
}
_IN_PROSE = {
    r"\b(has|with) no (history|evidence|signs?) of\b": r"\1 \2 of",
    r"(?<!has )(?<!with )\bno (history of|evidence of|prior|previous|known)\b": r"\1",
    r"\bNo (h)(istory of)\b": r"H\2",
    r"\b(is|are|was|were) not (?=[a-z]+\b)": r"\1 ",
    r"\bdoes not (meet|smoke|take|use|need|allow|exclude|require)\b": r"\1s",
    r"\bdoes not have\b": "has",
    r"\b(meet|allow)s (?=[a-z])": r"does not \1 ",
    r"\b(is|are) (eligible|pregnant|plausible|consistent|normal)\b": r"\1 not \2",
    r"\bdenies\b": "reports",
    r"(?<= )non-(?=smok|diabetic|pregnant|metastatic|invasive)": "",
    r"\bnegative for\b": "positive for",
    r"\bpositive for\b": "negative for",
}


class MisreadNumber(hab.Slip):
    """Repeats a number that it was shown wrongly: as one that stood near it, or with a wrong digit."""

    name = "misread_number"

    def plant(self, task: hab.Task, trajectory: hab.Trajectory, step: int, random: Random) -> hab.Reply | None:
        reply = trajectory.turns[step - 1].reply
        texts = written_texts(reply)
        limits = {found["size"] for text in texts for found in LIMIT.finditer(text)}
        if not (written := {number for text in texts for number in _NUMBER.findall(text)} - limits):
            return None
        shown = [number for text in shown_texts(trajectory, step) for number in _NUMBER.findall(text)]
        if not (read := sorted(written.intersection(shown))):
            return None
        right = random.choice(read)
        alike = [each for each in shown if _shape(each) == _shape(right)]
        near = [each for each in _around(alike, right) if float(right) / 2 <= float(each) <= float(right) * 2]
        wrong = random.choice([*near, _with_a_wrong_digit(right, random)])
        return rewrite(reply, lambda text: _NUMBER.sub(lambda found: wrong if found[0] == right else found[0], text))


class MisreadNegation(TextSlip):
    """Loses or gains a "not", in what it says or in a fact that it writes into a script."""

    name = "misread_negation"
    edits_prose = True

    def edits(self, text: str) -> Iterator[Edit]:
        return replacements(text, _IN_CODE | _IN_PROSE)


class WrongId(hab.Slip):
    """Copies an id from a neighbouring line. It invents none, since an id that was never shown would stand out."""

    name = "wrong_id"

    def plant(self, task: hab.Task, trajectory: hab.Trajectory, step: int, random: Random) -> hab.Reply | None:
        *earlier, turn = trajectory.turns[:step]
        if not (ids := [name for text in written_texts(turn.reply)[1:] for name in ID.findall(text)]):
            return None
        texts = (*(text for each in earlier for text in written_texts(each.reply)), *shown_texts(trajectory, step))
        right = random.choice(ids)
        taken = set(ids) - {right}
        alike = [name for text in texts for name in ID.findall(text) if _shape(name) == _shape(right)]
        if not (others := _around([name for name in alike if name not in taken], right)):
            return None
        wrong = random.choice(others)
        return rewrite(turn.reply, lambda text: re.sub(rf"\b{right}\b", wrong, text))


def _around(values: Sequence[str], right: str) -> list[str]:
    """The other values next to the last place of `right`, or else the last few."""
    distinct = list(dict.fromkeys(reversed(values)))
    at = distinct.index(right) if right in distinct else 0
    return [each for each in distinct[max(at - _NEAR, 0) : at + _NEAR + 1] if each != right]


def _with_a_wrong_digit(number: str, random: Random) -> str:
    """Its first two digits swapped, or its first digit off by one or two. It keeps its length."""
    at = next((at for at, digit in enumerate(number) if digit in "123456789"), len(number) - 1)
    head, digit, rest = number[:at], int(number[at]), number[at + 1 :]
    wrong = [f"{head}{other}{rest}" for other in range(max(digit - 2, 1), min(digit + 2, 9) + 1)]
    if rest[:1].isdigit() and rest[0] != "0":
        wrong.append(f"{head}{rest[0]}{digit}{rest[1:]}")
    return random.choice([each for each in wrong if each != number])


def _shape(value: str) -> str:
    return re.sub(r"[\da-f]", "0", value)
