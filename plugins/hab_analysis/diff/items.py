"""Finding the missed and wrongly included items of two attempts in a text."""

import bisect
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence

from attrs import frozen

import hab
from hab.record.query import split

#: A start and an end within a line, and the position of the item in `Items.all`.
type Mention = tuple[int, int, int]

VERBS = {"miss": "missed", "extra": "wrongly included"}
_EVIDENCE_WORDS = 12


@frozen
class Item:
    """`sides` are the attempts that have a finding of this kind on it: 0 for A, 1 for B."""

    name: str
    kind: str
    sides: tuple[int, ...]
    #: The position of the finding among those of the first of `sides`.
    at: int

    def remark(self, letters: str = "AB") -> str:
        return f"{VERBS[self.kind]} by {' and '.join(sorted(letters[side] for side in self.sides))}"


class Items:
    """An item is found by its name, as a whole word in any case. It is also found by its evidence."""

    def __init__(self, findings: Sequence[Iterable[hab.Finding]]) -> None:
        found = [(side, f, at) for side, part in enumerate(findings) for at, f in enumerate(part) if f.item.strip()]
        by_name = split(sorted(found, key=lambda each: each[1].kind != "miss"), lambda each: _lower(each[1].item))
        self._numbers = {name: at for at, name in enumerate(by_name)}
        self.all = [
            Item(first.item, first.kind, tuple(sorted({side for side, f, _ in part if f.kind == first.kind})), at)
            for part in by_name.values()
            for _, first, at in part[:1]
        ]
        # A pattern that starts with fixed characters is many times faster, so each first character has its own.
        groups = split(sorted(by_name, key=len, reverse=True), lambda name: name[0]).values()
        self._names = [re.compile(rf"(?:{'|'.join(map(re.escape, names))})(?![^\W_])") for names in groups]
        # An agent may print a row without its id, and a record's criteria are far from its id.
        self._evidence = {
            (re.compile(r"\W{1,200}".join(words) + r"\b"), self.number(each.item))
            for _, each, _ in found
            if _lower(each.item) not in (evidence := _lower(each.evidence))
            and (words := re.findall(r"\w+", evidence)[:_EVIDENCE_WORDS])
        }

    def number(self, name: str) -> int:
        return self._numbers.get(_lower(name), -1)

    def mentions(self, lines: Sequence[str]) -> dict[int, list[Mention]]:
        """By line, in order. Evidence may run over several lines."""
        found: dict[int, list[Mention]] = {}
        if not (spans := sorted(self._find(_lower("\n".join(lines))))):
            return found
        starts = [0, *itertools.accumulate(len(line) + 1 for line in lines)]
        for start, end, item in spans:
            for at in range(bisect.bisect_right(starts, start) - 1, bisect.bisect_left(starts, end)):
                if lines[at].strip():
                    span = max(start - starts[at], 0), min(end - starts[at], len(lines[at]))
                    found.setdefault(at, []).append((*span, item))
        return found

    def _find(self, text: str) -> Iterator[Mention]:
        for pattern, item in (*((names, None) for names in self._names), *self._evidence):
            for match in pattern.finditer(text):
                start = match.start()
                # In JSON, a line break before a name is written with a letter.
                if not text[start - 1 : start].isalnum() or text.endswith(("\\n", "\\t"), 0, start):
                    yield *match.span(), self._numbers[match[0]] if item is None else item


def _lower(text: str) -> str:
    """Keeps every character's position. Only the dotted I grows in lower case."""
    return text.replace("\N{LATIN CAPITAL LETTER I WITH DOT ABOVE}", "i").lower()
