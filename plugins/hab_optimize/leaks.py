"""Finding gold ids and patients' text in a prompt."""

import hashlib
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import PurePosixPath

import hab
from hab.record.splits import subject_of

#: This many words in a row are a quotation. Ordinary advice shares shorter phrases with many notes.
_QUOTATION = 8
#: A text that is shorter than a quotation counts if it is copied whole, and has this many words.
_SHORTEST = 4
#: A trial's, a row's or a patient's number, with or without its prefix. Doses and counts are shorter.
_ID = re.compile(r"(?<!\d\.)(?<!\d)\d{7,}")
#: What may part the digits of an id, as in NCT 0434-8240.
_GROUPING = re.compile(r"(?<=\d)[ ,_-](?=\d)")
#: Such as the abbreviation after a diagnosis.
_ASIDE = re.compile(r"\([^()]*\)")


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
            self._gold_ids.update(*map(_ids, _references(task)))
            for text in _texts_of(task):
                texts[key := hashlib.sha256(text.encode()).digest()] = text
                by_text[key].add(subject)
            for phrase in _phrases(_words(task.instruction)):
                by_phrase[phrase].add(subject)
        # A file that several patients' tasks have, such as a verifier, is no patient's.
        self._texts = [text for key, text in texts.items() if len(by_text[key]) == 1]
        self._allowed = {*_phrases(_words(start)), *(each for each, known in by_phrase.items() if len(known) > 1)}

    def found_in(self, prompt: str, shown: Iterable[hab.Task] = ()) -> str | None:
        """Why the prompt is rejected, without quoting it. None if it is not.

        Good advice may name a disease, so a diagnosis counts only if it is that of a task which its writer was `shown`.
        """
        known = _ids(self._start)
        if (ids := _ids(prompt) - known) & self._gold_ids or (_ids(_GROUPING.sub("", prompt)) - known) & self._gold_ids:
            return "it holds a gold id"
        own, start = _words(prompt), _words(self._start)

        def is_copied(words: Sequence[str]) -> bool:
            return bool(words) and _holds(own, words) and not _holds(start, words)

        if any(is_copied(_words(_ASIDE.sub("", text))) for task in shown for text in _references(task)):
            return "it holds a reference answer"
        phrases = set(_phrases(own)) - self._allowed
        for text in self._texts:
            words = _words(text)
            is_short_copy = _SHORTEST <= len(words) < _QUOTATION and is_copied(words)
            if is_short_copy or not phrases.isdisjoint(_phrases(words)) or (ids and ids & _ids(text)):
                return "it holds a patient's text"
        return None


def _references(task: hab.Task) -> Iterable[str]:
    return hab.registry().suite(task.suite).reference(task).values()


def _ids(text: str) -> set[str]:
    return {digits.lstrip("0") for digits in _ID.findall(unicodedata.normalize("NFKC", text))}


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
                # A table's header is no patient's text, and a prompt may well list the columns.
                yield data.decode().partition("\n")[2] if name.endswith(".csv") else data.decode()


def _words(text: str) -> list[str]:
    """A line break that JSON has escaped parts words too."""
    return re.findall(r"\w+", text.replace("\\n", " ").casefold())


def _phrases(words: Sequence[str]) -> Iterator[tuple[str, ...]]:
    return zip(*(words[skipped:] for skipped in range(_QUOTATION)), strict=False)


def _holds(words: Sequence[str], part: Sequence[str]) -> bool:
    return f" {' '.join(part)} " in f" {' '.join(words)} "
