"""The pairs of attempts that an HTML file can show side by side. It has no server to compare any others."""

import functools
import itertools
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence

import hab
from hab_analysis.diff.attempts import AttemptDiff
from hab_analysis.diff.sides import Side, read_side
from hab_analysis.results.branches import parent_of
from hab_analysis.viewer.contents import ViewedRuns
from hab_analysis.viewer.pair_data import BESIDE, pair_json

#: Comparing takes time, so a file stops at this many pairs, or at this much text in the attempts of all its pairs.
MAX_PAIRS, MAX_COMPARED_BYTES = 500, 50 << 20
#: Pairs that only the menus offer are added while the file has used less than this share of either limit.
_MENU_SHARE = 0.2


def embedded_pairs(
    contents: ViewedRuns, details: Mapping[str, str], parts: Iterable[hab.Json]
) -> tuple[dict[str, hab.Json], bool]:
    """Each pair by its key, and whether every linked one is there.

    `details` is the JSON of the file's attempts, by id, and `parts` are its other parts, such as comparisons.
    """
    comparisons = (comparison for part in parts for comparison in part.get("comparisons", ()))
    flips = [flip["attempts"] for comparison in comparisons for flip in comparison["flipped"]]
    ids = dict.fromkeys(name for name in details if contents.has_text(name))
    pairs: dict[str, hab.Json] = {}
    size = 0

    @functools.lru_cache(maxsize=64)
    def side(name: str) -> Side:
        return read_side(contents.by_id[name].attempt, json.loads(details[name]))

    def add(wanted: Iterable[Sequence[str]], share: float) -> bool:
        nonlocal size
        is_whole = True
        for a, b in wanted:
            if a in ids and b in ids and not {f"{a}{BESIDE}{b}", f"{b}{BESIDE}{a}"} & pairs.keys():
                if len(pairs) >= share * MAX_PAIRS:
                    return False
                if (cost := len(details[a]) + len(details[b])) + size > share * MAX_COMPARED_BYTES:
                    is_whole = False
                    continue
                size += cost
                pairs[f"{a}{BESIDE}{b}"] = pair_json(AttemptDiff(side(a), side(b)))
        return is_whole

    is_whole = add(_linked(contents, list(ids), flips), 1)
    tasks = ([entry.attempt.attempt_id for entry in task] for task in contents.by_task.values())
    add((pair for task in tasks for pair in itertools.combinations(filter(ids.__contains__, task), 2)), _MENU_SHARE)
    return pairs, is_whole


def _linked(contents: ViewedRuns, ids: Sequence[str], flips: Iterable[Sequence[str]]) -> Iterator[Sequence[str]]:
    """The pairs that links lead to, the most useful first. Compare and the fails take turns, so both have some."""

    def partnered(names: Iterable[str]) -> Iterator[tuple[str, str]]:
        return ((name, partner) for name in names if (partner := contents.partner_of(name)))

    listed = [name for name in ids if name not in contents.related]
    fails = [name for name in listed if contents.by_id[name].verdict == "fail"]
    yield from filter(None, itertools.chain.from_iterable(itertools.zip_longest(partnered(fails), flips)))
    yield from ((parent_of(contents.by_id[name]), name) for name in ids)
    yield from partnered(ids)
