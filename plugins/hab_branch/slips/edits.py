"""What the slips share: replacing one piece of a reply's text, and the patterns that several of them look for."""

import re
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from random import Random
from typing import NamedTuple

import hab
from hab.slips import rewrite, written_texts

#: Such as NCT01234567, patient_0042, 10014729 or a hash.
ID = re.compile(r"\b(?:(?=[a-f]*\d)[0-9a-f]{12,64}|[A-Za-z][A-Za-z_-]*\d{4,}|(?<!\.)\d{6,})\b")
#: A limit on how much is printed. The group `chars` matches if it counts characters.
LIMIT = re.compile(
    r"(?:\b(?:head|tail) (?:-n ?|-)|\bgrep [^|;\n]*?-[a-zA-Z]*[mA] ?|\bsed -n ['\"]?1,|\[:|\.head\(|\b(?:LIMIT|limit) "
    r"|(?P<chars>\b(?:head|tail) -c ?|\bcut -c ?1?-|\.read\())(?P<size>\d+)"
)


class Edit(NamedTuple):
    """A piece of a text, and what replaces it."""

    start: int
    end: int
    new: str = ""


class TextSlip(hab.Slip):
    """Makes one of the edits that are possible in a reply's texts."""

    #: Whether it also edits what the model says, and not only its tool calls.
    edits_prose = False

    @abstractmethod
    def edits(self, text: str) -> Iterator[Edit]: ...

    def plant(self, task: hab.Task, trajectory: hab.Trajectory, step: int, random: Random) -> hab.Reply | None:
        reply = trajectory.turns[step - 1].reply
        texts = written_texts(reply)[0 if self.edits_prose else 1 :]
        choices = [(text, edit) for text in texts for edit in self.edits(text)]
        return apply(reply, *random.choice(choices)) if choices else None


def apply(reply: hab.Reply, text: str, edit: Edit) -> hab.Reply:
    return rewrite(reply, lambda each: text[: edit.start] + edit.new + text[edit.end :] if each == text else each)


def replacements(text: str, rules: Mapping[str, str]) -> Iterator[Edit]:
    """An edit for each match of each pattern."""
    for pattern, new in rules.items():
        yield from (Edit(*found.span(), found.expand(new)) for found in re.finditer(pattern, text, re.MULTILINE))


def line_before(text: str, at: int) -> str:
    return text[text.rfind("\n", 0, at) + 1 : at]
