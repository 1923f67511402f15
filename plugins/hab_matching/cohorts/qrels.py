"""Judgments from TREC's four columns, BEIR's three, or a spreadsheet's export."""

import re
from collections.abc import Iterator
from pathlib import Path

from attrs import frozen

import hab
from hab.files import read_text
from hab.files.tables import DELIMITERS, TOPIC_HEADINGS, Row, column, place, rows
from hab_matching.cohorts.ids import TRIAL_ID, topic_id, topic_key, without_decimals

MAX_BYTES = 64 << 20
_GRADES = {"0": 0, "1": 1, "2": 2, "not relevant": 0, "excluded": 1, "eligible": 2}
_GRADE_HEADINGS = ("grade", "relevance", "relevancegrade", "score", "rel", "label", "judgment", "judgement", "qrel")
_HEADER_ROWS = 3
_TRIAL_HEADING = re.compile(r"trial|nct|doc|corpus|study", re.IGNORECASE)
# Neither a column headed # nor a spreadsheet's error, such as #N/A or #REF!, begins a comment.
_COMMENT = re.compile(rf"^ *#(?![{DELIMITERS}]|N/A|[A-Z/0]+[!?]|#+[{DELIMITERS}]).*", re.MULTILINE)
_PLAIN_LINE = re.compile(r"^([0-9]{1,9}) 0 (NCT[0-9]{8}) ([012])$", re.MULTILINE)
_EXAMPLE = "A line looks like `1 0 NCT90000001 2`: topic, 0, trial, grade."


@frozen
class Judgment:
    """The grade of one trial for one topic, and the line that gives it."""

    path: Path
    line: int
    topic: str
    trial: str
    grade: int


def read_qrels(*paths: Path) -> list[Judgment]:
    """The files' judgments in their order, each pair once."""
    found: dict[tuple[str, str], Judgment] = {}
    for judgment in (each for path in paths for each in _judgments(path, read_text(path, max_bytes=MAX_BYTES))):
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


def _judgments(path: Path, text: str) -> Iterator[Judgment]:
    # TREC's own form is read on every build, and this is several times faster than the general way.
    plain = _PLAIN_LINE.findall(text)
    if plain and len(plain) == text.rstrip().count("\n") + 1:
        yield from (Judgment(path, n, topic, trial, int(grade)) for n, (topic, trial, grade) in enumerate(plain, 1))
        return
    text = _COMMENT.sub("", text)
    above: list[Row] = []
    columns = None
    for row in rows(path, text, _delimiter(text)):
        if columns is None and not _could_be_judgment(row):
            above.append(row)
        elif not any(row.cells == each.cells for each in above[-_HEADER_ROWS:]):
            columns = columns or _columns(path, above[-_HEADER_ROWS:], row)
            yield _judgment(path, row, *columns)


def _delimiter(text: str) -> str:
    """Whatever makes the trials' ids cells of their own."""
    lines = [line for line in text.split("\n") if TRIAL_ID.search(line)]
    for delimiter in DELIMITERS:
        as_cell = re.compile(rf'(^|[{delimiter}])[ "]*{TRIAL_ID.pattern}[ "]*([{delimiter}]|$)', re.IGNORECASE)
        # Where only some lines have tabs, they are white space like any other.
        if all(map(as_cell.search, lines if delimiter == "\t" else lines[:1])):
            return delimiter
    return " "


def _could_be_judgment(row: Row) -> bool:
    """Tells a first judgment with a slip in it from a title or a header, so that it is not skipped in silence."""
    filled = [cell for cell in row.cells if cell]
    has_id = any(re.search(r"(?i)NCT\W?[0-9]", cell) for cell in filled)
    return has_id or (len(filled) > 1 and filled[-1] in _GRADES and re.search("[0-9]", filled[0]) is not None)


def _columns(path: Path, above: list[Row], first: Row) -> tuple[int, int, int]:
    """Where the topic, the trial and the grade are."""
    trial = next((index for index, cell in enumerate(first.cells) if TRIAL_ID.fullmatch(cell)), None)
    if trial is None:
        raise hab.HabError(f"{place(path, first.line)}: no trial's id (NCT and 8 digits) is here.", _EXAMPLE)
    headings = next((row.cells for row in reversed(above) if _TRIAL_HEADING.search(row.cell(trial))), ())
    topic, grade = column(headings, TOPIC_HEADINGS), column(headings, _GRADE_HEADINGS)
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


def _judgment(path: Path, row: Row, topic: int, trial: int, grade: int) -> Judgment:
    where = place(path, row.line)
    if not TRIAL_ID.fullmatch(row.cell(trial)):
        raise hab.HabError(f"{where}: {row.cell(trial)[:80]!r} is not a trial's id (NCT and 8 digits).", _EXAMPLE)
    value = _GRADES.get(without_decimals(row.cell(grade)).lower().replace("_", " "))
    if value is None:
        raise hab.HabError(
            f"{where}: {row.cell(grade)[:80]!r} is not a grade.", "Use 0 (not relevant), 1 (excluded) or 2 (eligible)."
        )
    return Judgment(path, row.line, topic_id(row.cell(topic), where), row.cell(trial).upper(), value)
