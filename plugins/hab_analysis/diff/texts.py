"""The difference between two texts, down to words, and the lines of each that show while it is folded."""

import re
from collections.abc import Callable, Mapping, Sequence

from attrs import define, field, frozen

from hab_analysis.diff.items import Items, Mention
from hab_analysis.diff.noise import Span
from hab_analysis.diff.sequences import alike, equal, gaps

#: The parts of a line that are not compared.
type Ignore = Callable[[str], Sequence[Span]]

#: A number keeps its sign, point and time of day, and a name its dots and dashes.
_WORD = re.compile(r"\w+(?:[-.:]\w+)*|\s+|.", re.DOTALL)
_HEAD_LINES = 3
_LINE_CHARS, _BEFORE_CHANGE = 400, 120


@frozen(kw_only=True)
class Marked:
    """One side's text. Lines count from 0, and spans are positions within a line."""

    lines: Sequence[str]
    #: By line, the words that differ from those of its counterpart, or None if it has no counterpart.
    changed: Mapping[int, Sequence[Span] | None]
    #: The changed lines that the other side has in another place.
    moved: frozenset[int]
    mentions: Mapping[int, Sequence[Mention]]
    #: What shows while it is folded, in order. A line with a mention always does, whole.
    shown: Mapping[int, Span]

    def changed_items(self) -> set[int]:
        """The items with a mention that is itself marked, and not merely moved."""
        return {
            item
            for at in self.mentions.keys() & self.changed.keys() - self.moved
            for start, end, item in self.mentions[at]
            if (words := self.changed[at]) is None or any(first < end and start < last for first, last in words)
        }


@define
class _Changes:
    changed: dict[int, list[Span] | None] = field(factory=dict)
    moved: set[int] = field(factory=set)
    #: The lines before which only the other side has some.
    lacking: list[int] = field(factory=list)


def lines_of(text: str | None) -> list[str]:
    """White space at the end of a text is not compared."""
    return text.split("\n") if (text := (text or "").rstrip(" \t\r\n")) else []


def mark(a: str | None, b: str | None, items: Items, *, ignore: Ignore | None, max_changes: int) -> list[Marked]:
    """Both sides. Folded, each shows its first `max_changes` changed lines. None is a text that is absent."""
    sides = lines_of(a), lines_of(b)
    return [
        Marked(lines=lines, changed=side.changed, moved=frozenset(side.moved), mentions=mentions, shown=shown)
        for lines, side in zip(sides, _compare(sides, ignore or (lambda line: ())), strict=True)
        for mentions in [items.mentions(lines)]
        for shown in [_fold(lines, side, mentions, max_changes)]
    ]


def _compare(sides: Sequence[Sequence[str]], ignore: Ignore) -> tuple[_Changes, _Changes]:
    one, other = changes = _Changes(), _Changes()
    if not all(sides):
        one.changed, other.changed = (dict.fromkeys(range(len(lines))) for lines in sides)
    if not all(sides) or sides[0] == sides[1]:
        return changes
    key_of = {line: _key(line, ignore(line)) for line in {*sides[0], *sides[1]}}
    keys = [[key_of[line] for line in lines] for lines in sides]
    hunks = list(gaps(equal(*keys), *map(len, sides)))
    for n, side in enumerate(changes):
        side.changed = dict.fromkeys(at for hunk in hunks for at in hunk[n])
        side.lacking = [hunk[n].start for hunk in hunks if not hunk[n]]
    in_both = {keys[0][at] for at in one.changed} & {keys[1][at] for at in other.changed}
    for n, side in enumerate(changes):
        side.moved = {at for at in side.changed if keys[n][at] in in_both and sides[n][at].strip()}
    for hunk in hunks:
        left, right = ([at for at in hunk[n] if at not in changes[n].moved] for n in (0, 1))
        is_one_line = len(left) == len(right) == 1
        for i, j in [(0, 0)] if is_one_line else alike([sides[0][i] for i in left], [sides[1][j] for j in right]):
            if words := _changed_words(sides[0][left[i]], sides[1][right[j]], ignore):
                one.changed[left[i]], other.changed[right[j]] = words
    return changes


def _key(line: str, ignored: Sequence[Span]) -> str:
    """No line holds a line break, so one can stand for what is ignored."""
    for start, end in reversed(ignored):
        line = f"{line[:start]}\n{line[end:]}"
    return line


def _changed_words(a: str, b: str, ignore: Ignore) -> tuple[list[Span], list[Span]] | None:
    """None if they differ in more than white space and have no word in common."""
    (one, one_starts), (other, other_starts) = _words(a, ignore(a)), _words(b, ignore(b))
    matches = equal(one, other)
    if a.split() != b.split() and not any(one[i][0].isalnum() for i, _ in matches):
        return None
    spans: tuple[list[Span], list[Span]] = ([], [])
    previous = None
    for left, right in gaps(matches, len(one), len(other)):
        # A space between two changed words joins them.
        joins = previous is not None and one[previous : left.start] == [" "]
        for found, starts, words in zip(spans, (one_starts, other_starts), (left, right), strict=True):
            found.append((found.pop()[0] if joins else starts[words.start], starts[words.stop]))
        previous = left.stop
    return [span for span in spans[0] if span[0] < span[1]], [span for span in spans[1] if span[0] < span[1]]


def _words(line: str, ignored: Sequence[Span]) -> tuple[list[str], list[int]]:
    """The words, and where each starts, followed by the line's length."""
    words, starts, at = [], [], 0
    for start, end in [*ignored, (len(line), len(line))]:
        for word in _WORD.findall(line, at, start):
            words.append(word)
            starts.append(at)
            at += len(word)
        words.append("\n")
        starts.append(start)
        at = end
    return words[:-1], starts


def _fold(lines: Sequence[str], side: _Changes, mentions: Mapping[int, object], max_changes: int) -> dict[int, Span]:
    """All of a short text. Of a long one, the first changes between their neighbours, or else the first lines."""
    first = sorted(side.changed, key=lambda at: (not lines[at].strip(), at in side.moved))[:max_changes]
    wanted = {near for at in first for near in (at - 1, at, at + 1)}
    wanted |= {near for at in side.lacking[: max_changes - len(first)] for near in (at - 1, at)}
    wanted = wanted or set(range(_HEAD_LINES))
    wanted |= {*mentions, *(range(len(lines)) if len(lines) <= 2 * max_changes else ()), -1, len(lines)}
    wanted |= {at + 1 for at in wanted if at + 2 in wanted}  # Saying that one line is folded would take a line.
    shown = {}
    for at in sorted(near for near in wanted if 0 <= near < len(lines)):
        length = len(lines[at])
        if at in mentions or length <= _LINE_CHARS:
            shown[at] = 0, length
        else:
            start = max(words[0][0] - _BEFORE_CHANGE, 0) if (words := side.changed.get(at)) else 0
            shown[at] = start, min(start + _LINE_CHARS, length)
    return shown
