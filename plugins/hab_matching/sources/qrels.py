"""Judgments from a qrels file: TREC's four columns, BEIR's three, or a spreadsheet's export."""

import functools
import re
from collections.abc import Collection, Iterable, Sequence
from itertools import chain
from pathlib import Path

from attrs import frozen

import hab
from hab.files import read_text
from hab.files.tables import DELIMITERS, CsvRow, find_column, find_header, read_rows
from hab.files.text import place
from hab_matching.ids import TOPIC_HEADINGS, TRIAL_ID, topic_id, topic_key, without_decimals
from hab_matching.sources import say_once

MAX_BYTES = 64 << 20
_GRADES = {"0": 0, "1": 1, "2": 2, "not relevant": 0, "excluded": 1, "eligible": 2}
_GRADE_HEADINGS = ("grade", "relevance", "relevancegrade", "score", "rel", "label", "judgment", "judgement", "qrel")
_HEADER_ROWS = 3
_TRIAL_HEADING = re.compile(r"trial|nct|doc|corpus|study", re.IGNORECASE)
# Neither a column headed # nor a spreadsheet's error, such as #N/A or #REF!, begins a comment.
_COMMENT = re.compile(rf"^ *#(?![{DELIMITERS}]|N/A|[A-Z/0]+[!?]|#+[{DELIMITERS}]).*", re.MULTILINE)
_TRIAL_BETWEEN_TABS = re.compile(rf'(^|\t)[ "]*{TRIAL_ID.pattern}[ "]*(\t|$)', re.IGNORECASE)
_EXAMPLE = "A line looks like `1 0 NCT90000001 2`: topic, 0, trial, grade."
_WARNINGS_SHOWN = 5


@frozen
class Judgment:
    """The grade of one trial for one topic, and the line that gives it."""

    path: Path
    line: int
    topic: str
    trial: str
    grade: int


def read_qrels(*paths: Path) -> list[Judgment]:
    """The files' judgments in order, without duplicates."""
    found: dict[tuple[str, str], Judgment] = {}
    for judgment in chain.from_iterable(_judgments(path, read_text(path, max_bytes=MAX_BYTES)) for path in paths):
        first = found.setdefault((topic_key(judgment.topic), judgment.trial), judgment)
        if first.grade != judgment.grade:
            earlier = f"line {first.line}" + ("" if first.path == judgment.path else f" of {first.path}")
            raise hab.HabError(
                f"{place(judgment.path, judgment.line)}: {judgment.trial} has grade {judgment.grade} for topic "
                f"{judgment.topic}, but grade {first.grade} on {earlier}.",
                "Keep one of the two.",
            )
    if not found:
        raise hab.HabError(f"{paths[0]} has no judgments: no line names a trial by NCT and 8 digits.", _EXAMPLE)
    return list(found.values())


@functools.lru_cache(maxsize=4)
def _judgments(path: Path, text: str) -> Sequence[Judgment]:
    """Cached by content, since one command may open its source several times."""
    text = _COMMENT.sub("", text)
    above: list[CsvRow] = []
    judgments = []
    columns = None
    for row in read_rows(path, text, _delimiter(text)):
        if columns is None and not _could_be_judgment(row):
            above.append(row)
        elif not any(row.cells == title.cells for title in above[-_HEADER_ROWS:]):
            columns = columns or _columns(path, above[-_HEADER_ROWS:], row)
            judgments.append(_judgment(path, row, *columns))
    return judgments


def _delimiter(text: str) -> str:
    """The delimiter that puts the first trial id in a cell by itself. Failing that, white space."""
    lines = [line for line in text.split("\n") if TRIAL_ID.search(line)]
    if not lines:
        return "\t"
    first = find_header(lines[0], lambda cells: any(TRIAL_ID.fullmatch(cell.strip('"')) for cell in cells))
    # Where only some lines have tabs, the tabs are ordinary white space.
    if not first or (first.delimiter == "\t" and not all(map(_TRIAL_BETWEEN_TABS.search, lines))):
        return " "
    return first.delimiter


def _could_be_judgment(row: CsvRow) -> bool:
    """Distinguishes a first judgment with a typo from a title or a header, so that it is not silently skipped."""
    filled = [cell for cell in row.cells if cell]
    has_id = any(re.search(r"(?i)NCT\W?[0-9]", cell) for cell in filled)
    return has_id or (len(filled) > 1 and filled[-1] in _GRADES and re.search("[0-9]", filled[0]) is not None)


def _columns(path: Path, above: list[CsvRow], first: CsvRow) -> tuple[int, int, int]:
    """Where the topic, the trial and the grade are."""
    trial = next((index for index, cell in enumerate(first.cells) if TRIAL_ID.fullmatch(cell)), None)
    if trial is None:
        raise hab.HabError(f"{place(path, first.line)}: no trial's id (NCT and 8 digits) is here.", _EXAMPLE)
    headings = next((row.cells for row in reversed(above) if _TRIAL_HEADING.search(row.cell(trial))), ())
    topic, grade = find_column(headings, TOPIC_HEADINGS), find_column(headings, _GRADE_HEADINGS)
    if topic is not None and grade is not None:
        return topic, trial, grade
    filled = [index for index, cell in enumerate(first.cells) if cell]
    is_trec = len(filled) == 4 and (not headings or first.cells[filled[1]].upper() in ("0", "Q0"))
    if (is_trec or len(filled) == 3) and filled[-2] == trial:
        return filled[0], trial, filled[-1]
    raise hab.HabError(
        f"{place(path, first.line)}: cannot tell which column is which.",
        f"{_EXAMPLE} Other layouts need a header with the columns topic, trial and grade.",
    )


def _judgment(path: Path, row: CsvRow, topic: int, trial: int, grade: int) -> Judgment:
    where = place(path, row.line)
    if not TRIAL_ID.fullmatch(row.cell(trial)):
        raise hab.HabError(f"{where}: {row.cell(trial)[:80]!r} is not a trial's id (NCT and 8 digits).", _EXAMPLE)
    value = _GRADES.get(without_decimals(row.cell(grade)).lower().replace("_", " "))
    if value is None:
        raise hab.HabError(
            f"{where}: {row.cell(grade)[:80]!r} is not a grade.", "Use 0 (not relevant), 1 (excluded) or 2 (eligible)."
        )
    return Judgment(path, row.line, topic_id(row.cell(topic), where), row.cell(trial).upper(), value)


class Judgments:
    """The judgments in qrels files, matched to the topics from `topics_path`. Warns of those that cannot be used."""

    def __init__(self, paths: Sequence[Path], topics: Collection[str], topics_path: Path) -> None:
        self._all = read_qrels(*paths) if paths else []
        self._topics = topics
        self._topics_path = topics_path
        self._reported: set[str] = set()

    @functools.cached_property
    def grades(self) -> dict[str, dict[str, int]]:
        """Grades by topic and trial. Their order and spelling do not depend on how the qrels file was written."""
        grades: dict[str, dict[str, int]] = {topic_key(topic): {} for topic in self._topics}
        unknown_topics: dict[str, Judgment] = {}
        for judgment in self._all:
            if (key := topic_key(judgment.topic)) in grades:
                grades[key][judgment.trial] = judgment.grade
            else:
                unknown_topics.setdefault(key, judgment)
        problems = [(j, f"topic {j.topic} is not in {self._topics_path}") for j in unknown_topics.values()]
        if problems and not any(grades.values()):
            first, problem = problems[0]
            raise hab.HabError(f"{place(first.path, first.line)}: {problem}, nor is any other.", "Use the same ids.")
        _warn(problems, "its judgments are skipped")
        return {topic: dict(sorted(found.items())) for topic in self._topics if (found := grades[topic_key(topic)])}

    def report_absent(self, absent: set[str], corpus: str) -> None:
        """Warn once of each judged trial that has no record."""
        if fresh := absent - self._reported:
            self._reported |= fresh
            first = {judgment.trial: judgment for judgment in reversed(self._all) if judgment.trial in fresh}
            problems = (
                (judgment, f"{judgment.trial} is judged but has no record in {corpus}") for judgment in first.values()
            )
            _warn(problems, "it is left out")


def _warn(problems: Iterable[tuple[Judgment, str]], outcome: str) -> None:
    ordered = sorted((judgment.path, judgment.line, problem) for judgment, problem in problems)
    for path, line, problem in ordered[:_WARNINGS_SHOWN]:
        say_once(f"Warning: {place(path, line)}: {problem}; {outcome}.")
    if rest := ordered[_WARNINGS_SHOWN:]:
        say_once(f"Warning: {rest[0][0]}: and {len(rest)} more like these.")
