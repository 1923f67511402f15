"""Slips in judging a trial. A model makes them in reasoning that cannot be edited, so they are planted in its lists."""

import functools
import itertools
import re
from collections.abc import Iterator
from random import Random

import hab
from hab.slips import rewrite, shown_texts, written_texts
from hab_matching.suite import TrialMatching
from hab_matching.task_files import is_scored_by_grades, read_cutoff, read_gold, read_grades, read_pool

#: The grade of a trial that suits the patient's condition, and that an exclusion criterion rules out.
_EXCLUDED = 1
_WORD = re.compile(r"\w[\w-]*")
#: What may stand between two ids of a plain list, such as `", "` or `.xml trials/`.
_SEPARATOR = re.compile(r"""(?:\.xml|\.md)?['"]?(?:[,\s]|\\n|\\\n)+['"]?(?:[\w./-]*/)?""")


class DroppedTrial(hab.Slip):
    """Rules out an eligible trial, as after misreading one of its criteria."""

    name = "dropped_trial"

    def plant(self, task: hab.Task, trajectory: hab.Trajectory, step: int, random: Random) -> hab.Reply | None:
        if task.suite != TrialMatching.name:
            return None
        reply, pool = trajectory.turns[step - 1].reply, set(read_pool(task))
        named = sorted(_named(reply).intersection(read_gold(task)))
        for trial in random.sample(named, len(named)):
            changed = rewrite(reply, functools.partial(_without, trial, pool))
            if trial not in _named(changed):  # A mention that is left would point at the step.
                return changed
        return None


class ExcludedTrial(hab.Slip):
    """Lists a trial that it has seen, and that one of its exclusion criteria rules out."""

    name = "excluded_trial"

    def plant(self, task: hab.Task, trajectory: hab.Trajectory, step: int, random: Random) -> hab.Reply | None:
        if task.suite != TrialMatching.name:
            return None
        reply, pool = trajectory.turns[step - 1].reply, set(read_pool(task))
        named, gold = _named(reply) & pool, set(read_gold(task))
        # Under recall alone, one more trial matters only if it can push another past the cutoff.
        if not named & gold or not (is_scored_by_grades(task) or len(named) >= read_cutoff(task)):
            return None
        seen = {word for text in shown_texts(trajectory, step) for word in _WORD.findall(text)} - named
        excluded = sorted(trial for trial, grade in read_grades(task).items() if grade == _EXCLUDED and trial in seen)
        places = sorted({one[0] for text in written_texts(reply)[1:] for one, _ in _plain_pairs(text, pool)})
        if not excluded or not places:
            return None
        return rewrite(reply, functools.partial(_with, random.choice(excluded), random.choice(places), pool))


def _named(reply: hab.Reply) -> set[str]:
    return {word[0] for text in written_texts(reply) for word in _words(text)}


def _words(text: str) -> Iterator[re.Match[str]]:
    return _WORD.finditer(text.replace("\\n", "  "))  # In printf's text, \n stands right before an id.


def _pairs(text: str, pool: set[str]) -> Iterator[tuple[re.Match[str], re.Match[str]]]:
    return itertools.pairwise(found for found in _words(text) if found[0] in pool)


def _plain_pairs(text: str, pool: set[str]) -> Iterator[tuple[re.Match[str], re.Match[str]]]:
    return ((one, other) for one, other in _pairs(text, pool) if _SEPARATOR.fullmatch(text, one.end(), other.start()))


def _without(trial: str, pool: set[str], text: str) -> str:
    """The text less one item of a list: an id with its separator, or a line that gives an id with a remark."""
    for one, other in _plain_pairs(text, pool):
        if trial in (one[0], other[0]):
            start, end = (one.start(), other.start()) if trial == one[0] else (one.end(), other.end())
            return _without(trial, pool, text[:start] + text[end:])
    for one, other in _pairs(text, pool):
        first, second = (text.rfind("\n", 0, each.start()) + 1 for each in (one, other))
        is_next_line = (
            text.count("\n", first, second) == 1 and text[first : one.start()] == text[second : other.start()]
        )
        if trial == one[0] and is_next_line:
            return _without(trial, pool, text[:first] + text[second:])
    return text


def _with(trial: str, after: str, pool: set[str], text: str) -> str:
    for one, other in _plain_pairs(text, pool):
        if one[0] == after:
            return text[: other.start()] + trial + text[one.end() :]
    return text
