"""What differs between any two runs of a command, and so is no difference between two attempts."""

import datetime
import re
from collections.abc import Iterable

import hab
from hab_engine.replay.findings import CLOCK, DATE_OUTPUT

type Span = tuple[int, int]

_DATE, _DAY = r"\d{4}-\d\d-\d\d", r"[A-Z][a-z]{2} +\d\d?"
_MODE = r"[-dl]r[-w][-xsS](?:[-r][-w][-xsStT]){2}[.+]? +\d+ "
#: Each pattern's group is what may differ. Replay needs fewer, since it sees what varies between two replays.
_VARYING = (
    rf"{_MODE}.{{1,80}}? ({_DAY} +(?:\d\d:\d\d|\d{{4}})|{_DATE} \d\d:\d\d) ",
    rf"^( *\d+ +)(?:\d+ +)?{_MODE}",  # The inode in `find -ls` and `ls -li`.
    r"^Device: (\S+\s+Inode: \d+ *)",
    r"^(?:real|user|sys)\t(\d+m[\d.]+s)",
    # `stat` and `ls` print nine decimals and a zone, and `find -printf` ten decimals. No record is so exact.
    rf"({_DATE} \d\d:\d\d:\d\d\.\d{{9}} [+-]\d{{4}})",
    rf"((?:{_DATE}[ +T]|[A-Z][a-z]{{2}} {_DAY} )\d\d:\d\d:\d\d\.\d{{10}}(?: \d{{4}})?|\b\d{{10}}\.\d{{10}})\b",
    r"\b(?:call|toolu)_(?=[a-z_]*[A-Z0-9])(\w{8,})",
    r"/tmp/(tmp\.?\w{8,10}|[\w-]+-[0-9a-f]{8,})\b",
)
_PATTERNS = list(map(re.compile, _VARYING))
#: A time of day with no date and no decimals is as likely a record's as a log's.
_TIME = re.compile(
    rf"(?P<spelled>{DATE_OUTPUT})|(?P<date>{_DATE})(?:[ T](?:{CLOCK}|\d\d:\d\d))?|(?<![\d:])\d\d:\d\d:\d\d\.\d+"
)
#: Most lines have none of these, and are spared the patterns.
_SIGN = re.compile(r"[-:]\d\d[-: ]|\.\d{3}|r[-w][-xsS][-r]|Inode|call_|toolu_|/tmp/")
_MARGIN = datetime.timedelta(minutes=1)


class Noise:
    """Finds files' times, the ids of calls and temporary names, and times at which one of the attempts was running.

    Any other date or time may be a patient's.
    """

    def __init__(self, attempts: Iterable[hab.Attempt]) -> None:
        self._periods = [(_utc(each.started_at) - _MARGIN, _utc(each.finished_at) + _MARGIN) for each in attempts]
        days = {moment.replace(hour=0, minute=0, second=0, microsecond=0) for each in self._periods for moment in each}
        self._days = {name: day for day in days for name in (f"{day:%Y-%m-%d}", f"{day:%b} {day.day} {day.year}")}

    def spans(self, line: str) -> list[Span]:
        """In order, and apart."""
        if not _SIGN.search(line):
            return []
        spans = [match.span(1) for pattern in _PATTERNS for match in pattern.finditer(line)]
        spans += [time.span() for time in _TIME.finditer(line) if self._was_running(time)]
        apart: list[Span] = []
        for start, end in sorted(spans, key=lambda span: (span[0], -span[1])):
            if not apart or start >= apart[-1][1]:
                apart.append((start, end))
        return apart

    def _was_running(self, time: re.Match[str]) -> bool:
        """Whether an attempt was running at this date, time of day or both. A sandbox keeps UTC."""
        words = time[0].split()
        day = f"{words[1]} {words[2]} {words[-1]}" if time["spelled"] else time["date"]
        days = [start for name, start in self._days.items() if day in (None, name)]
        if not (days and (clock := re.search(r"(\d\d?):(\d\d)(?::(\d\d))?", time[0]))):
            return bool(days)
        offset = datetime.timedelta(hours=int(clock[1]), minutes=int(clock[2]), seconds=int(clock[3] or 0))
        return any(first <= start + offset <= last for start in days for first, last in self._periods)


def _utc(time: str) -> datetime.datetime:
    return datetime.datetime.fromisoformat(time).astimezone(datetime.UTC)
