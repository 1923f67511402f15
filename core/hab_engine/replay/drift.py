"""Drift: harmless differences between two runs of a command, such as times and temporary file names."""

import datetime
import re
from collections.abc import Iterable, Iterator

import hab

_MONTH = "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"
_CLOCK = r"\d\d?:\d\d:\d\d(?:[.,]\d+)?"
#: Each pattern's group is what may differ. They are narrow, so that a patient's dates and values are not masked.
_KINDS = (
    ("times", rf"^[-dl][-rwxsStT]{{9}}.{{1,80}}? ({_MONTH} +\d+ +(?:\d\d:\d\d|\d{{4}})) "),
    ("times", rf"\b([A-Z][a-z]{{2}} {_MONTH} +\d+ {_CLOCK} (?:[A-Z]+ )?\d{{4}})"),
    ("times", rf"(?<![\d:])({_CLOCK})"),
    ("durations", r"^(?:real|user|sys)\s+(\d+m[\d.]+s|[\d.]+)$"),
    (
        "durations",
        r"(?i:\b(?:in|took|elapsed|wall time|duration_seconds))\W{1,3}(\d+\.\d+|\d+ ?ms\b)(?= ?m?s|[,}\n]|$)",
    ),
    ("process ids", r"(?:(?i:\bp?pid|\bprocess(?: id)?)\W{1,3}|^\[\d+\] |: line \d+: +|/proc/)(\d+)\b"),
    ("addresses", r"(?:\bat 0x|127\.0\.0\.1:|Chunk ID: )([0-9a-f]{4,})\b"),
    ("random names", r"/tmp/tmp\.?(\w{6,})"),
    ("random names", r"/tmp/[\w./-]{0,80}?[-_/]([0-9a-f]{12,})\b"),
    ("random names", r"\b([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})\b"),
)


class Drift:
    """Masks what may differ between an attempt and its replay. `kinds` are the kinds of drift seen so far.

    A date is masked only near today or the day of the attempt. The names in `models` are treated as equal.
    """

    def __init__(self, attempt: hab.Attempt, models: Iterable[str] = ()) -> None:
        dates = {datetime.datetime.fromisoformat(at).date() for at in (attempt.started_at, attempt.finished_at)}
        dates.add(datetime.datetime.now(datetime.UTC).date())
        near = {str(date + datetime.timedelta(offset)) for date in dates for offset in (-1, 0, 1)}
        self._patterns = [*_KINDS, ("times", f"({'|'.join(sorted(near))})")]
        if names := sorted(models, key=len, reverse=True):
            self._patterns.append(("model names", rf"(?<!\w)({'|'.join(map(re.escape, names))})(?!\w)"))
        self._pattern = re.compile("|".join(pattern for _, pattern in self._patterns), re.MULTILINE)
        self._masked: dict[str, str] = {}
        self.kinds: set[str] = set()
        #: Maps each random name in the recording to its name in the replay.
        self.renamed: dict[str, str] = {}

    def mask(self, text: str) -> str:
        if text not in self._masked:
            # Keys were removed from the recording.
            self._masked[text] = self._pattern.sub(_blank, hab.redact(text))
        return self._masked[text]

    def note(self, recorded: str, replayed: str) -> None:
        """Record the drift between two texts that are equal once masked."""
        if recorded == replayed:
            return
        for (kind, old), (_, new) in zip(self._found(recorded), self._found(replayed), strict=False):
            if old != new:
                self.kinds.add(kind)
                if kind == "random names":
                    self.renamed[old] = new

    def contrast(self, recorded: str, replayed: str) -> str:
        """The two texts around their first real difference."""
        texts = self.mask(recorded), self.mask(replayed)
        shared = next((at for at, (a, b) in enumerate(zip(*texts, strict=False)) if a != b), min(map(len, texts)))
        start = max(shared - 30, 0)
        old, new = (text[start : start + 100] for text in texts)
        return f"The recording has {old!r}, and the replay {new!r}."

    def _found(self, text: str) -> Iterator[tuple[str, str]]:
        for match in self._pattern.finditer(text):
            group = match.lastindex or 0
            yield self._patterns[group - 1][0], match[group]


def _blank(match: re.Match[str]) -> str:
    start, stop = match.span(match.lastindex or 0)
    return f"{match.string[match.start() : start]}\N{HORIZONTAL ELLIPSIS}{match.string[stop : match.end()]}"
