"""What a replay or a branch found to differ from its parent, and what it could not restore."""

import datetime
import hashlib
import re
from typing import Literal

import attrs
from attrs import frozen

import hab
from hab.files import load_json
from hab.record.journal import Journal

_MONTH = "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"
CLOCK = r"\d\d?:\d\d:\d\d(?:[.,]\d+)?"
#: In `ls -l`, and what `date` prints.
_FILE_TIME = rf"^[-dl][-rwxsStT]{{9}}.{{1,80}}? ({_MONTH} +\d+ +(?:\d\d:\d\d|\d{{4}})) "
DATE_OUTPUT = rf"\b([A-Z][a-z]{{2}} {_MONTH} +\d+ {CLOCK} (?:[A-Z]+ )?\d{{4}})"
#: Two replays may well share a time that an honest record lacks, since a sandbox's clock cannot be set.
#: Each pattern's group is what may differ. They are narrow, so that a patient's dates and times are not masked.
_TIMES = (_FILE_TIME, DATE_OUTPUT, rf"(?<![\d:])(?<!\d{{4}}-\d\d-\d\d[ T])({CLOCK})")
_TEMPORARY = re.compile(r"/tmp/[\w./-]*\w")

#: `request` is a text that the harness wrote itself, and `output` one that came from the sandbox.
type Kind = Literal["request", "output", "files"]


@frozen(kw_only=True)
class Difference:
    """A `differs` line of the journal. Step 0 is all that came before the first reply."""

    step: int
    kind: Kind
    #: Where it is in the parent's record, and a hash of what was found there. Replays are compared by these.
    place: str
    found: str
    detail: str


def read_differences(run: hab.Run, attempt: hab.Attempt) -> list[Difference]:
    lines = Journal(run.file(attempt.journal)).lines() if attempt.journal else ()
    return [load_json(value, Difference) for kind, value in lines if kind == "differs"]


class Drift:
    """Masks times. A date, and the time after it, is masked only near today or the day of the attempt."""

    def __init__(self, attempt: hab.Attempt) -> None:
        dates = {datetime.datetime.fromisoformat(at).date() for at in (attempt.started_at, attempt.finished_at)}
        dates.add(datetime.datetime.now(datetime.UTC).date())
        near = {str(date + datetime.timedelta(offset)) for date in dates for offset in (-1, 0, 1)}
        self._pattern = re.compile("|".join([*_TIMES, f"((?:{'|'.join(near)})(?:[ T]{CLOCK})?)"]), re.MULTILINE)

    def mask(self, text: str) -> str:
        return self._pattern.sub(_blank, hab.redact(text))  # Keys were removed from the record.


def _blank(match: re.Match[str]) -> str:
    start, stop = match.span(match.lastindex or 0)
    return f"{match.string[match.start() : start]}\N{HORIZONTAL ELLIPSIS}{match.string[stop : match.end()]}"


def shared_start(one: str, other: str) -> int:
    """The number of characters before the first difference."""
    return next((at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), min(len(one), len(other)))


def contrast(recorded: str, replayed: str) -> str:
    """The two texts around their first difference."""
    start = max(shared_start(recorded, replayed) - 30, 0)
    old, new = (text[start : start + 100] for text in (recorded, replayed))
    return f"The record has {old!r}, and the replay {new!r}."


class Findings:
    """Gathers one attempt's differences, and writes each to its journal."""

    def __init__(self, parent: hab.Attempt, journal: Journal) -> None:
        self._journal = journal
        self._drift = Drift(parent)
        self._has_drifted = False
        self._not_restored: dict[str, None] = {}
        #: The parent's last step whose reply has been played. What differs now is the work of its tools.
        self.step = 0
        #: The steps that did not reproduce.
        self.steps: set[int] = set()
        #: Each temporary path in the record that the same command has named otherwise here.
        self.renamed: dict[str, str] = {}

    def compare(self, kind: Kind, place: str, what: str, recorded: str, replayed: str) -> bool:
        """Whether two texts differ by more than drift. `what` names them for a reader."""
        if recorded == replayed or hab.redact(recorded) == hab.redact(replayed):
            return False
        old, new = self._drift.mask(recorded), self._drift.mask(replayed)
        if old == new:
            self._has_drifted = True
            return False
        paths = zip(_TEMPORARY.findall(recorded), _TEMPORARY.findall(replayed), strict=False)
        self.renamed |= {before: now for before, now in paths if before != now}
        self.add(kind, place, new, f"{what} differs. {contrast(old, new)}")
        return True

    def add(self, kind: Kind, place: str, found: str, detail: str) -> None:
        digest = hashlib.sha256(found.encode(errors="replace")).hexdigest()[:16]
        difference = Difference(step=self.step, kind=kind, place=place, found=digest, detail=detail)
        self._journal.write("differs", attrs.asdict(difference))
        self.steps.add(self.step)

    def not_restored(self, *sentences: str) -> None:
        self._not_restored |= dict.fromkeys(sentences)

    def metadata(self, *, is_replay: bool) -> hab.Json:
        found = {
            "drift": ["times"] if self._has_drifted else [],
            "not_restored": list(self._not_restored),
            "unconfirmed_steps": sorted(self.steps) if is_replay else [],
        }
        return {key: value for key, value in found.items() if value}
