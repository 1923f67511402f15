"""Finding gold ids and patients' text in a prompt."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import PurePosixPath

import hab
from hab.record.splits import subject_of

#: This many words in a row are a quotation. Ordinary advice shares shorter phrases with many notes.
_QUOTATION = 8
#: A text that is shorter than a quotation counts if it is copied whole, and has this many words.
_SHORTEST = 4
#: A trial's, a row's or a patient's number, with or without its prefix. Doses and counts are shorter.
_ID = re.compile(r"(?<![\d.])\d{7,}")


class Leaks:
    """What a prompt may not hold. It may repeat the starting prompt, and what patients' instructions have in common."""

    def __init__(self, tasks: Sequence[hab.Task], start: str) -> None:
        self._start = start
        self._gold_ids: set[str] = set()
        texts: dict[bytes, str] = {}
        # The patients whose tasks have each text, and each phrase of an instruction.
        by_text: defaultdict[bytes, set[str]] = defaultdict(set)
        by_phrase: defaultdict[tuple[str, ...], set[str]] = defaultdict(set)
        for task in tasks:
            subject = subject_of(task.id, task.metadata)
            for text in hab.registry().suite(task.suite).reference(task).values():
                self._gold_ids.update(_ID.findall(text))
            for text in _texts_of(task):
                texts[key := hashlib.sha256(text.encode()).digest()] = text
                by_text[key].add(subject)
            for phrase in _phrases(_words(task.instruction)):
                by_phrase[phrase].add(subject)
        # A file that several patients' tasks have, such as a verifier, is no patient's.
        self._texts = [text for key, text in texts.items() if len(by_text[key]) == 1]
        self._allowed = {*_phrases(_words(start)), *(each for each, known in by_phrase.items() if len(known) > 1)}

    def found_in(self, prompt: str) -> str | None:
        """Why the prompt is rejected, without quoting it. None if it is not."""
        ids = set(_ID.findall(prompt)) - set(_ID.findall(self._start))
        if ids & self._gold_ids:
            return "it holds a gold id"
        own, start = _words(prompt), _words(self._start)
        phrases = set(_phrases(own)) - self._allowed
        for text in self._texts:
            words = _words(text)
            is_copied = _SHORTEST <= len(words) < _QUOTATION and _holds(own, words) and not _holds(start, words)
            if is_copied or not phrases.isdisjoint(_phrases(words)) or not ids.isdisjoint(_ID.findall(text)):
                return "it holds a patient's text"
        return None


def _texts_of(task: hab.Task) -> Iterator[str]:
    """What the agent is given and what it is graded by, except for records with public ids, such as trials."""
    suite = hab.registry().suite(task.suite)
    yield task.instruction
    if task.in_place:
        return
    private = {path.name: path.read_bytes() for path in (task.path / "tests").iterdir() if path.is_file()}
    for name, data in (*task.inputs().items(), *private.items()):
        stem = PurePosixPath(name).stem
        with suppress(UnicodeDecodeError):
            if not (_ID.search(stem) and suite.is_public_item(stem)):
                yield data.decode()


def _words(text: str) -> list[str]:
    """A line break that JSON has escaped parts words too."""
    return re.findall(r"\w+", text.replace("\\n", " ").casefold())


def _phrases(words: Sequence[str]) -> Iterator[tuple[str, ...]]:
    return zip(*(words[skipped:] for skipped in range(_QUOTATION)), strict=False)


def _holds(words: Sequence[str], part: Sequence[str]) -> bool:
    return f" {' '.join(part)} " in f" {' '.join(words)} "
