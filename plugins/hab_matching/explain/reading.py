"""How much of a gold trial's record reached the model. docs/reference/trial-matching.md gives the rules.

To survive an agent's reformatting, text is reduced to its words of ASCII letters. A phrase is the hash of
`PHRASE_WORDS` consecutive words.
"""

import functools
import re
import string
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

from attrs import evolve, frozen

import hab
from hab.files import decode
from hab_matching.task_files import Inputs, open_inputs
from hab_matching.trials import Trial
from hab_matching.trials.markdown import is_markdown

PHRASE_WORDS = 5
_LETTERS_ONLY = bytes(byte if chr(byte) in string.ascii_lowercase else ord(" ") for byte in range(256))
_ESCAPES = re.compile(rb"\\(?:[nrt]|u[0-9a-f]{4}|x[0-9a-f]{2})")
_ENTITIES = re.compile(rb"&(?:amp;)*#?\w{1,8};")
# What grep puts before each line. The id's digits vanish with all others.
_PATH_PARTS = (b"/workspace/", b"data/trials/", b"trials/", b"nct0", b"nct9", b".xml", b".md")
_TRIAL_ID = re.compile(rb"nct[0-9]{8}")
# The notices that harnesses put where they have cut an output.
_CUT = re.compile(
    rb" (?:char\w*|bytes|lines|tokens) (?:\w+ ){0,2}(?:truncated|omitted|elided|left out|not shown)"
    rb"| output (?:was )?truncated|\[(?:showing l|truncated|output truncated)"
)
#: The criteria count as read if at least this share of their words reached the model.
_MIN_SHARE_READ = 0.5
#: Phrases needed in a passage without the trial's id. One may match by chance, as when two fields are adjacent.
_UNHEADED_PHRASES = 3
_TITLE_WORDS = 4
_TEXT_NODE = re.compile(rb">([^<]{%d,})" % (3 * PHRASE_WORDS))
_CDATA = re.compile(rb"<!\[CDATA\[(.*?)\]\]>", re.DOTALL)
_HEADING = re.compile(rb"^#.*", re.MULTILINE)
_EXCERPT = re.compile(rb"\S[^\n]{0,299}")


@frozen
class SeenText:
    """Part of one output. `trial` is the trial id that it starts with; `cut` means that it borders on a truncation."""

    step: int
    trial: str | None
    text: bytes
    cut: bool


def words(text: bytes) -> list[bytes]:
    text = _ENTITIES.sub(b" ", _ESCAPES.sub(b" ", text.lower()))
    for part in _PATH_PARTS:
        text = text.replace(part, b" ")
    return text.translate(_LETTERS_ONLY).split()


def phrases(words: Sequence[bytes]) -> Iterator[int]:
    """The hash of each run of `PHRASE_WORDS` words."""
    return map(hash, zip(*(words[start:] for start in range(PHRASE_WORDS)), strict=False))


def passages(step: int, output: str, pool: Collection[str]) -> Iterator[SeenText]:
    """Split an output wherever it names another trial of the pool, and wherever it was truncated."""
    text = output.encode("utf-8", "replace")
    lower = text.lower()
    cuts: list[tuple[int, str | None]] = [(found.start(), None) for found in _CUT.finditer(lower)]
    named = ((found.start(), found[0].decode().upper()) for found in _TRIAL_ID.finditer(lower))
    ids = [(at, name) for at, name in named if name in pool]
    # A harness that keeps only the end of an output puts its notice after it.
    start, current, cut = 0, None, bool(cuts)
    for at, trial in sorted(cuts + ids, key=lambda border: border[0]):
        if trial is None or trial != current:
            yield SeenText(step, current, text[start:at], cut or trial is None)
            start, current, cut = at, trial, trial is None
    yield SeenText(step, current, text[start:], cut)


@frozen(kw_only=True)
class Reading:
    """`step` and `evidence` come from the passage that took the criteria past half, else from the first passage."""

    step: int
    evidence: str
    criteria_share: float = 0.0
    cut: bool = False

    @property
    def has_criteria(self) -> bool:
        return self.criteria_share >= _MIN_SHARE_READ


@frozen
class _Match:
    """A passage, and the gold trials' phrases that it holds."""

    passage: SeenText
    found: set[int]


def find_readings(
    task: hab.Task,
    inputs: Inputs,
    trials: Mapping[str, Trial],
    gold: Sequence[str],
    pool: Collection[str],
    trajectory: hab.Trajectory,
) -> dict[str, Reading]:
    """A reading for each of the gold `trials` from which any text reached the model."""
    shown = [(step, text) for step, text in trajectory.texts_shown() if text.strip() != task.instruction.strip()]
    if not shown or not trials:
        return {}
    texts = {name: _phrases_of(inputs.record(name)) for name in trials}
    wanted: set[int] = set().union(*texts.values())
    every = (passage for step, text in shown for passage in passages(step, text, pool))
    matches = [_Match(passage, wanted.intersection(phrases(words(passage.text)))) for passage in every]
    matches = [match for match in matches if match.found or match.passage.trial in trials]
    shared: frozenset[int] = frozenset()
    if any(match.found for match in matches):
        stamp = (task.path / "environment" / "data.tar").stat().st_mtime_ns
        shared = _boilerplate(task.path, stamp, " ".join(gold), " ".join(pool))
    readings = {name: _reading(name, trial, texts[name] - shared, matches) for name, trial in trials.items()}
    return {name: reading for name, reading in readings.items() if reading}


def _reading(name: str, trial: Trial, unique: set[int], matches: Sequence[_Match]) -> Reading | None:
    """`unique` holds the phrases that no other record has."""
    criteria_words = words(trial.criteria.encode())
    criteria = list(phrases(criteria_words))
    unique_criteria = unique.intersection(criteria)
    seen: set[int] = set()
    reading = None
    for match in matches:
        passage, headed = match.passage, match.passage.trial == name
        unique_found = match.found & unique
        if not headed and len(unique_found) < _UNHEADED_PHRASES:
            continue
        seen |= match.found
        share = _share_covered(criteria, seen) if criteria else float(_has_run(words(passage.text), criteria_words))
        # Criteria that are nearly all boilerplate could be a neighbour's, unless their unique words came too.
        if share >= _MIN_SHARE_READ and (len(unique_criteria) < PHRASE_WORDS or seen & unique_criteria):
            evidence = _excerpt(passage, match.found & unique_criteria or set(criteria))
            return Reading(step=passage.step, evidence=evidence, criteria_share=share)
        if reading is None and (unique_found or _has_headline(passage, trial)):
            reading = Reading(step=passage.step, evidence=_excerpt(passage, unique_found))
        if reading:
            reading = evolve(
                reading, criteria_share=share if share < _MIN_SHARE_READ else 0.0, cut=reading.cut or passage.cut
            )
    return reading


def _has_headline(passage: SeenText, trial: Trial) -> bool:
    """A title or a condition is often short, and other trials have it too, so it counts only under the trial's id."""
    if _has_run(words(passage.text), words(trial.title.encode())[:_TITLE_WORDS]):
        return True
    line = words(passage.text.partition(b"\n")[0])
    return any(_has_run(line, words(condition.encode())) for condition in trial.conditions)


def _has_run(text: list[bytes], run: list[bytes]) -> bool:
    return bool(run) and b" %b " % b" ".join(run) in b" %b " % b" ".join(text)


def _share_covered(text: Sequence[int], seen: set[int]) -> float:
    covered = {word for at, phrase in enumerate(text) if phrase in seen for word in range(at, at + PHRASE_WORDS)}
    return len(covered) / (len(text) + PHRASE_WORDS - 1)


def _excerpt(passage: SeenText, among: set[int]) -> str:
    lines = _EXCERPT.findall(passage.text)
    line: bytes = next((line for line in lines if not among.isdisjoint(phrases(words(line)))), passage.text[:300])
    return line.decode("utf-8", "ignore").strip()


def _fields(record: bytes) -> list[bytes]:
    text = decode(record).encode()
    if is_markdown(record):
        return _HEADING.split(text)
    return _TEXT_NODE.findall(text) + _CDATA.findall(text)


def _phrases_of(record: bytes) -> set[int]:
    return {phrase for text in set(_fields(record)) for phrase in phrases(words(text))}


@functools.lru_cache(maxsize=128)
def _boilerplate(task_path: Path, _stamp: int, gold: str, pool: str) -> frozenset[int]:
    """The gold records' phrases that the note or another record has too. It reads the whole pool, hence the cache."""
    with open_inputs(task_path) as inputs:
        holders = Counter(phrase for trial in gold.split() for phrase in _phrases_of(inputs.record(trial)))
        others = {
            text for trial in set(pool.split()).difference(gold.split()) for text in _fields(inputs.record(trial))
        }
        # No record has this word, so no phrase that spans two fields can match.
        elsewhere = words(b" qqqq ".join([inputs.note.encode(), *others]))
    return frozenset(set(holders).intersection(phrases(elsewhere)).union(p for p, n in holders.items() if n > 1))
