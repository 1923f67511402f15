"""Judgments matched to a source's topics, with a warning for each that cannot be used."""

import functools
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

import hab
from hab.files.text import place
from hab.terminal import say
from hab_matching.cohorts.ids import topic_key
from hab_matching.cohorts.qrels import Judgment, read_qrels

_WARNINGS_SHOWN = 5
#: One command may open the same folder several times.
say_once = functools.cache(say)


class Judgments:
    """The judgments in some qrels files, for the topics that were read from `topics_path`."""

    def __init__(self, paths: Sequence[Path], topics: Collection[str], topics_path: Path) -> None:
        self._all = read_qrels(*paths) if paths else []
        self._topics = topics
        self._topics_path = topics_path
        self._reported: set[str] = set()

    @functools.cached_property
    def grades(self) -> dict[str, dict[str, int]]:
        """In an order, and under a spelling, that do not depend on how the qrels file was written."""
        grades: dict[str, dict[str, int]] = {topic_key(topic): {} for topic in self._topics}
        strays: dict[str, Judgment] = {}
        for judgment in self._all:
            if (key := topic_key(judgment.topic)) in grades:
                grades[key][judgment.trial] = judgment.grade
            else:
                strays.setdefault(key, judgment)
        problems = [(each, f"topic {each.topic} is not in {self._topics_path}") for each in strays.values()]
        if problems and not any(grades.values()):
            first, problem = problems[0]
            raise hab.HabError(f"{place(first.path, first.line)}: {problem}, nor is any other.", "Use the same ids.")
        _warn(problems, "its judgments are skipped")
        return {topic: dict(sorted(each.items())) for topic in self._topics if (each := grades[topic_key(topic)])}

    def report_absent(self, absent: set[str], corpus: str) -> None:
        """Warn of those of these trials that are judged, each once."""
        if fresh := absent - self._reported:
            self._reported |= fresh
            first = {each.trial: each for each in reversed(self._all) if each.trial in fresh}
            problems = ((each, f"{each.trial} is judged but has no record in {corpus}") for each in first.values())
            _warn(problems, "it is left out")


def _warn(problems: Iterable[tuple[Judgment, str]], outcome: str) -> None:
    ordered = sorted((each.path, each.line, problem) for each, problem in problems)
    for path, line, problem in ordered[:_WARNINGS_SHOWN]:
        say_once(f"Warning: {place(path, line)}: {problem}; {outcome}.")
    if rest := ordered[_WARNINGS_SHOWN:]:
        say_once(f"Warning: {rest[0][0]}: and {len(rest)} more like these.")
