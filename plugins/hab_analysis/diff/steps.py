"""Which step of one attempt goes beside which step of the other."""

import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence

from hab.record.query import split
from hab_analysis.diff.sequences import Match, aligned
from hab_analysis.diff.sides import Step

type Thread = Sequence[Step]
type StepPair = tuple[Step | None, Step | None]

#: Two conversations are about the same thing if they share this much of the words that tell them from the others.
_LIKENESS = 0.5
#: Past this many pairs of conversations that open differently, none are compared by their words.
_MAX_COMPARED = 500**2


def pair_steps(a: Sequence[Thread], b: Sequence[Thread]) -> list[StepPair]:
    """Every step of both, in A's order. Conversations pair by what they are about, in whatever order they ran."""
    if min(len(a), len(b)) <= 1:
        return aligned(_merged(a), _merged(b), _with_results, _intent)
    matches = _pair_threads(a, b)
    pairs = [pair for i, j in matches for pair in aligned(a[i], b[j], _with_results, _intent)]
    rest = [_unmatched(a, matches, 0).values(), _unmatched(b, matches, 1).values()]
    # Two histories that were compacted open differently, and may still go on alike.
    one, other = (_merged([thread for thread in side if len(thread) > 1]) for side in rest)
    pairs += aligned(one, other, _with_results, _intent, only_related=True)
    pairs += [(thread[0], None) for thread in rest[0] if len(thread) == 1]
    pairs += [(None, thread[0]) for thread in rest[1] if len(thread) == 1]
    return _in_order(pairs)


def _with_results(step: Step) -> str:
    return "\n".join([step.intent, *(block.text for block in step.blocks if block.kind == "output" and not block.role)])


def _intent(step: Step) -> str:
    return step.intent


def _merged(threads: Sequence[Thread]) -> list[Step]:
    return sorted((step for thread in threads for step in thread), key=lambda step: step.number)


def _unmatched(threads: Sequence[Thread], matches: Sequence[Match], side: int) -> dict[int, Thread]:
    taken = {match[side] for match in matches}
    return {at: thread for at, thread in enumerate(threads) if at not in taken}


def _pair_threads(a: Sequence[Thread], b: Sequence[Thread]) -> list[Match]:
    matches: list[Match] = []
    # An agent may ask one question several times, and then equal replies pair first.
    keys: Sequence[Callable[[Step], Hashable]] = (lambda step: (step.opening, step.intent), lambda step: step.opening)
    for key in keys:
        matches += _with_equal_keys(_unmatched(a, matches, 0), _unmatched(b, matches, 1), key)
    left, right = _unmatched(a, matches, 0), _unmatched(b, matches, 1)
    if 0 < len(left) * len(right) <= _MAX_COMPARED:
        one, other = _telling_words(a), _telling_words(b)
        shares = {(i, j): share for i in left for j in right if (share := _share(one[i], other[j])) >= _LIKENESS}
        for i, j in sorted(shares, key=shares.__getitem__, reverse=True):
            if i in left and j in right:
                matches.append((i, j))
                del left[i], right[j]
    return matches


def _with_equal_keys(a: dict[int, Thread], b: dict[int, Thread], key: Callable[[Step], Hashable]) -> Iterator[Match]:
    others = split(b, lambda j: key(b[j][0]))
    for each, positions in split(a, lambda i: key(a[i][0])).items():
        yield from zip(positions, others.get(each, ()), strict=False)


def _telling_words(threads: Sequence[Thread]) -> list[set[str]]:
    """The words of each opening, less those of most openings with its system prompt, such as the patient's note."""
    words = [set(re.findall(r"\w+", thread[0].opening)) for thread in threads]

    def system(at: int) -> tuple[str, ...]:
        return tuple(block.text for block in threads[at][0].blocks if block.role == "system")

    for group in split(range(len(threads)), system).values():
        counts = Counter(word for at in group for word in words[at])
        common = {word for word, n in counts.items() if n > max(len(group) / 2, 1)}
        for at in group:
            words[at] -= common
    return words


def _share(one: set[str], other: set[str]) -> float:
    shared = len(one & other)
    return shared and shared / (len(one) + len(other) - shared)


def _in_order(pairs: Sequence[StepPair]) -> list[StepPair]:
    """A step that only B has follows the row of B's step before it."""
    places, after = {}, 0
    for one, other in sorted(pairs, key=lambda pair: pair[1].number if pair[1] else 0):
        after = one.number if one and other else after
        places[one, other] = (one.number, 0) if one else (after, other.number if other else 0)
    return sorted(pairs, key=places.__getitem__)
