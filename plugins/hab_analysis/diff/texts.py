"""The difference between two texts, down to words, and the lines of each that show while it is folded."""

import functools
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence

from attrs import define, field, frozen

from hab_analysis.diff.items import Items, Mention
from hab_analysis.diff.noise import Span
from hab_analysis.diff.sequences import alike, equal, gaps

#: The parts of a line that are not compared.
type Ignore = Callable[[str], Sequence[Span]]

#: A number keeps its sign, point and time of day, and a name its dots and dashes.
_WORD = re.compile(r"\w+(?:[-.:]\w+)*|\s+|.", re.DOTALL)
_REST_OF_WORD = re.compile(r"(?<=[\w.])[\w.]{1,30}")
_HEAD_LINES = 3
#: A longer line is cut to this much before and after its changes and mentions.
_LINE_CHARS, _BEFORE, _AFTER = 600, 100, 200


@frozen(kw_only=True)
class Marked:
    """One side's text. Lines count from 0, and spans are positions within a line."""

    lines: Sequence[str]
    #: By line, the words that differ from those of its counterpart, or None if it has no counterpart.
    changed: Mapping[int, Sequence[Span] | None]
    #: The changed lines that the other side has in another place.
    moved: frozenset[int]
    mentions: Mapping[int, Sequence[Mention]]
    #: What shows while it is folded, in order: the parts of each line. Every mention does.
    shown: Mapping[int, Sequence[Span]]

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
    #: For each changed line of the other side, the line that is at its place on this one.
    opposite: dict[int, int] = field(factory=dict)


def lines_of(text: str | None) -> list[str]:
    """Without the blank lines at its end."""
    lines = (text or "").split("\n")
    while lines and not lines[-1].strip(" \t\r"):
        lines.pop()
    return lines


def mark(a: str | None, b: str | None, items: Items, *, ignore: Ignore | None, max_changes: int) -> list[Marked]:
    """Both sides. Folded, each shows its first `max_changes` changed lines, and the places of the other's.

    None is a text that is absent.
    """
    sides = lines_of(a), lines_of(b)
    changes = _compare(sides, ignore or (lambda line: ()))
    shared = {*sides[0]} & {*sides[1]}  # Such as tags, which say least about a change.
    firsts = [
        sorted(side.changed, key=lambda at: (not lines[at].strip(), lines[at] in shared))[:max_changes]
        for lines, side in zip(sides, changes, strict=True)
    ]
    marked = []
    for lines, side, own, others in zip(sides, changes, firsts, firsts[::-1], strict=True):
        mentions = items.mentions(lines)
        wanted = {near for at in own for near in (at - 1, at, at + 1)}
        wanted |= {side.opposite[at] + by for at in others if at in side.opposite for by in (-1, 0)}
        shown = {
            at: _cut(lines[at], [*(side.changed.get(at) or ())[:max_changes], *mentions.get(at, ())])
            for at in _fold(len(lines), {*(wanted or range(_HEAD_LINES)), *mentions}, 2 * max_changes)
        }
        marked.append(
            Marked(lines=lines, changed=side.changed, moved=frozenset(side.moved), mentions=mentions, shown=shown)
        )
    return marked


def _compare(sides: Sequence[Sequence[str]], ignore: Ignore) -> tuple[_Changes, _Changes]:
    one, other = changes = _Changes(), _Changes()
    if not all(sides):
        one.changed, other.changed = (dict.fromkeys(range(len(lines))) for lines in sides)
    if not all(sides) or sides[0] == sides[1]:
        return changes
    ignore = functools.cache(ignore)
    has_noise = any(map(ignore, {*sides[0]} ^ {*sides[1]}))
    keys = [[_key(line, ignore(line)) for line in lines] for lines in sides] if has_noise else sides
    hunks = list(gaps(equal(*keys), *map(len, sides)))
    for n, side in enumerate(changes):
        side.changed = dict.fromkeys(at for hunk in hunks for at in hunk[n])
        side.opposite = {at: hunk[n].start for hunk in hunks for at in hunk[1 - n]}
    # A line that recurs, such as a tag, is in any two records without having moved.
    in_both = set.intersection(*({key for key, n in Counter(side).items() if n == 1} for side in keys))
    for n, side in enumerate(changes):
        side.moved = {at for at in side.changed if keys[n][at] in in_both and sides[n][at].strip()}
    for hunk in hunks:
        left, right = ([at for at in hunk[n] if at not in changes[n].moved] for n in (0, 1))
        is_one_line = len(left) == len(right) == 1
        for i, j in [(0, 0)] if is_one_line else alike([sides[0][i] for i in left], [sides[1][j] for j in right]):
            if words := _changed_words(sides[0][left[i]], sides[1][right[j]], ignore):
                one.changed[left[i]], other.changed[right[j]] = words
                one.opposite[right[j]], other.opposite[left[i]] = left[i], right[j]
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
    words, lengths, at = list[str](), list[int](), 0
    for start, end in [*ignored, (len(line), len(line))]:
        found = _WORD.findall(line, at, start)
        words += [*found, "\n"]
        lengths += [*map(len, found), end - start]
        at = end
    return words[:-1], [0, *itertools.accumulate(lengths[:-1])]


def _fold(n_lines: int, wanted: set[int], max_short: int) -> Iterable[int]:
    """All the lines of a short text, and the wanted lines of a long one."""
    if n_lines <= max_short:
        return range(n_lines)
    wanted = {*wanted, -1, n_lines}
    wanted |= {at + 1 for at in wanted if at + 2 in wanted}  # Saying that one line is folded would take a line.
    return sorted(at for at in wanted if 0 <= at < n_lines)


def _cut(line: str, wanted: Sequence[Span | Mention]) -> list[Span]:
    """All of a short line. Of a long one, what is around each of `wanted`, or else its start."""
    if len(line) <= _LINE_CHARS or not wanted:
        return [(0, _word_edge(line, _LINE_CHARS))]
    parts: list[Span] = []
    for first, last, *_ in sorted(wanted):
        start, end = _word_edge(line, first - _BEFORE), _word_edge(line, min(last, first + _LINE_CHARS) + _AFTER)
        if parts and start <= parts[-1][1]:
            start, end = parts[-1][0], max(parts.pop()[1], end)
        parts.append((start, end))
    return parts


def _word_edge(line: str, at: int) -> int:
    """The position, or else the end of the word that it is in. Half of a number would read as another number."""
    at = min(max(at, 0), len(line))
    rest = _REST_OF_WORD.match(line, at)
    return rest.end() if rest else at
