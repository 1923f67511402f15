"""Pairing the elements of two sequences: lines, words, calls or steps. RapidFuzz does the comparing."""

import functools
import itertools
import math
import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence

import numpy as np
from rapidfuzz import process
from rapidfuzz.distance import Indel

#: A position in each sequence.
type Match = tuple[int, int]

#: The work grows with the product of the lengths, so longer sequences are compared in pieces. About 0.3 s and 2 ms.
_MAX_EQUAL_CELLS, _MAX_ALIKE_CELLS = 50_000**2, 200**2
#: Two texts are alike if they have this share of their first characters in common.
_LIKENESS, _LIKENESS_CHARS = 0.6, 200
#: Two steps are related if they have this share of their first words in common, counting rare words most.
_RELATEDNESS, _RELATEDNESS_CHARS = 0.2, 2000
_WORD = re.compile(r"\w+")


def equal(a: Sequence[Hashable], b: Sequence[Hashable]) -> list[Match]:
    """A longest common subsequence."""
    # RapidFuzz compares hashes, which can collide. Small numbers cannot.
    numbers: dict[Hashable, int] = {}
    one, other = ([numbers.setdefault(each, len(numbers)) for each in side] for side in (a, b))
    return _in_pieces(_equal, one, other, _MAX_EQUAL_CELLS)


def alike(a: Sequence[str], b: Sequence[str]) -> list[Match]:
    """The texts that resemble each other, in order."""
    return _in_pieces(_alike, a, b, _MAX_ALIKE_CELLS)


def gaps(matches: Iterable[Match], n_a: int, n_b: int) -> Iterator[tuple[range, range]]:
    """The positions between one match and the next, where either side has any."""
    for (i, j), (next_i, next_j) in itertools.pairwise([(-1, -1), *matches, (n_a, n_b)]):
        if next_i > i + 1 or next_j > j + 1:
            yield range(i + 1, next_i), range(j + 1, next_j)


def aligned[T](
    a: Sequence[T], b: Sequence[T], *texts: Callable[[T], str], only_related: bool = False
) -> list[tuple[T | None, T | None]]:
    """Every element, in order. Pairs are equal in the last of `texts`, or else related in one, or else left between."""
    if len(a) == len(b) == 1 and not only_related:
        return [(a[0], b[0])]
    matches = equal(list(map(texts[-1], a)), list(map(texts[-1], b)))
    for text in texts if len(matches) < min(len(a), len(b)) else ():
        one, other = ([frozenset(_WORD.findall(text(each), 0, _RELATEDNESS_CHARS)) for each in side] for side in (a, b))
        related = functools.partial(_related, Counter(itertools.chain(*one)) | Counter(itertools.chain(*other)))
        for left, right in list(gaps(sorted(matches), len(a), len(b))):
            found = _in_pieces(related, [one[i] for i in left], [other[j] for j in right], _MAX_ALIKE_CELLS)
            matches += [(left[i], right[j]) for i, j in found]
    pairs: list[tuple[T | None, T | None]] = []
    for (i, j), (next_i, next_j) in itertools.pairwise([(-1, -1), *sorted(matches), (len(a), len(b))]):
        lone_a, lone_b = a[i + 1 : next_i], b[j + 1 : next_j]
        if only_related:
            pairs += [*((each, None) for each in lone_a), *((None, each) for each in lone_b)]
        else:
            pairs += itertools.zip_longest(lone_a, lone_b)
        if next_i < len(a):
            pairs.append((a[next_i], b[next_j]))
    return pairs


def _equal(a: Sequence[int], b: Sequence[int]) -> list[Match]:
    blocks = Indel.editops(a, b).as_matching_blocks()
    return [(block.a + at, block.b + at) for block in blocks for at in range(block.size)]


def _alike(a: Sequence[str], b: Sequence[str]) -> list[Match]:
    one, other = ([text.strip()[:_LIKENESS_CHARS] for text in side] for side in (a, b))
    return _best_in_order(process.cdist(one, other, scorer=Indel.normalized_similarity), _LIKENESS)


def _related(uses: Counter[str], a: Sequence[frozenset[str]], b: Sequence[frozenset[str]]) -> list[Match]:
    """So two ways to read one file are closer than one way to read two files."""

    def weight(words: frozenset[str]) -> float:
        return sum(uses[word] ** -2 for word in words)

    one, other = ([(words, math.sqrt(weight(words)) or 1) for words in side] for side in (a, b))
    return _best_in_order(np.array([[weight(x & y) / (m * n) for y, n in other] for x, m in one]), _RELATEDNESS)


def _best_in_order(likeness: np.ndarray, least: float) -> list[Match]:
    """The matches that do not cross, and have the highest total likeness."""
    gains = np.where(likeness >= least, likeness, 0)
    totals = np.zeros((len(gains) + 1, len(gains[0]) + 1))
    for i, row in enumerate(gains):
        totals[i + 1, 1:] = np.maximum.accumulate(np.maximum(totals[i, 1:], totals[i, :-1] + row))
    matches, (i, j) = [], gains.shape
    while totals[i, j]:
        if totals[i, j] == totals[i - 1, j]:
            i -= 1
        elif totals[i, j] == totals[i, j - 1]:
            j -= 1
        else:
            i, j = i - 1, j - 1
            matches.append((i, j))
    return matches[::-1]


def _in_pieces[T](
    match: Callable[[Sequence[T], Sequence[T]], list[Match]], a: Sequence[T], b: Sequence[T], max_cells: int
) -> list[Match]:
    """Cuts `a` in the middle, and `b` at the same element if it has it. Matches across the cut are lost."""
    if len(a) * len(b) <= max_cells or len(a) == 1:
        return match(a, b) if a and b else []
    i, middle = len(a) // 2, len(b) // 2
    j = min((at for at, each in enumerate(b) if each == a[i]), key=lambda at: abs(at - middle), default=middle)
    later = _in_pieces(match, a[i:], b[j:], max_cells)
    return _in_pieces(match, a[:i], b[:j], max_cells) + [(i + x, j + y) for x, y in later]
