"""Whether a text shows a row. Agents print rows in many ways, and often without their ids."""

import re
from collections.abc import Iterable, Iterator

from attrs import frozen

import hab
from hab_ehr.quality.task.verify import ROW_ID

_TIME = re.compile(r"\d{4}-\d\d-\d\d")
#: Line ends, and the ends of the items of a list that Python or JSON prints on one line.
_RECORD_END = re.compile(r"\n|(?<=[}\])]),\s*(?=[{\[(])")
_ITEM_ID = re.compile(r"(?<![\w.])(?:5[0-3][0-9]{3}|22[0-9]{4})\b")
_MAX_EVIDENCE_CHARS = 300


def _pattern(text: str) -> re.Pattern[str]:
    """A cell as a whole word. A number may have gained or lost zeros, and a time may have lost its seconds."""
    if re.fullmatch(r"\d+(\.\d+)?", text) and not text.startswith("00"):
        whole, _, decimals = text.partition(".")
        tail = rf"\.{decimals.rstrip('0')}0*" if decimals.strip("0") else r"(\.0+)?"
        # The digits come before the look-behind, which makes the search many times faster.
        return re.compile(rf"{whole}(?<![\w.:-]{whole}){tail}(?![\w-]|[.:]\d)")
    if _TIME.match(text):
        return re.compile(f"{text[:10]}[ T]{re.escape(text[11:16])}")
    return re.compile(rf"(?<![\w/]){re.escape(text)}(?![\w/])", re.IGNORECASE if len(text) > 2 else 0)


def any_label(labels: Iterable[str]) -> re.Pattern[str]:
    """Longest first, so that "Creatinine, Urine" is not taken for "Creatinine". One letter could be anything."""
    longest = sorted((label for label in labels if len(label) > 1), key=len, reverse=True)
    return re.compile(rf"(?<!\w)(?:{'|'.join(map(re.escape, longest)) or '(?!)'})(?!\w)")


@frozen
class Sighting:
    step: int
    line: str


@frozen
class Sought:
    """One row of the gold. It is shown where its wrong cell is, along with its id or with other cells that place it."""

    id: str
    #: Spellings of the wrong cell.
    values: tuple[re.Pattern[str], ...]
    #: Sets of cells, of which any one places the row.
    keys: tuple[tuple[re.Pattern[str], ...], ...]
    #: The row ids, item ids and labels of its error. A line that has only others is another row. None for a row of
    #: the proof, since a like row would do as well.
    own: frozenset[str] | None
    #: The label of any item of the task.
    labels: re.Pattern[str]

    @classmethod
    def from_gold(cls, row: hab.Json, error: hab.Json, labels: re.Pattern[str]) -> "Sought":
        labels = labels if "itemid" in row["cells"] else any_label(())
        own = frozenset(
            name for each in error["rows"] for name in (each["id"], each["label"], each["cells"].get("itemid", ""))
        )
        cells, column = {**row["cells"], "label": row["label"]}, row["column"]
        if error["seen_with"] == "pair":  # The value is an ordinary one, which the same item has at other times too.
            keys = ["charttime", "specimen_id"]
        elif column in ("valuenum", "valueuom", "dose_val_rx"):
            keys = ["itemid", "label", *(["charttime"] if column == "valuenum" else [])]
        elif column == "ref_range_lower":
            keys = ["subject_id itemid", "subject_id label"]
        else:
            keys = ["subject_id", "hadm_id"]
        values = dict.fromkeys(
            (cells[column], cells["label"] if column == "icd_code" else cells[column].replace(",", ""))
        )
        present = [names for key in keys if all(map(cells.get, names := key.split()))]
        patterns = tuple(tuple(_pattern(cells[name]) for name in names) for names in present)
        return cls(
            row["id"], tuple(map(_pattern, filter(None, values))), patterns, own if row["id"] in own else None, labels
        )

    def by_id(self, text: str) -> str | None:
        return line_with(self.id, text)

    def by_cells(self, text: str) -> str | None:
        """A line that has its wrong cell and cells that place it, and is not another row."""
        for line in _with_indexes(_lines(text, self._has_value(text))):
            is_placed = (value := self._has_value(line)) and any(all(p.search(line) for p in key) for key in self.keys)
            if value and is_placed and not self._is_another_row(line):
                return _excerpt(line, value.start())
        return None

    def shown(self, text: str) -> str | None:
        # A wide table wraps, and a single record takes a line for each cell, so the value may be far from the id.
        return (self._has_value(text) and self.by_id(text)) or self.by_cells(text)

    def _is_another_row(self, line: str) -> bool:
        if self.own is None or self.id in line:
            return False
        named = (pattern.findall(line) for pattern in (ROW_ID, _ITEM_ID, self.labels))
        return any(names and self.own.isdisjoint(names) for names in named)

    def _has_value(self, text: str) -> re.Match[str] | None:
        return next(filter(None, (pattern.search(text) for pattern in self.values)), None)


def line_with(row_id: str, text: str) -> str | None:
    """The first line that has this id."""
    return next((_excerpt(line, line.find(row_id)) for line in _lines(text, row_id in text) if row_id in line), None)


def _lines(text: str, is_worth_it: object) -> list[str]:
    return _RECORD_END.split(text) if is_worth_it else []


def _with_indexes(lines: Iterable[str]) -> Iterator[str]:
    """pandas leaves the outer levels of an index blank where they repeat the line above. This fills them in."""
    above = ""
    for line in lines:
        indent = len(line) - len(line.lstrip(" "))
        if indent > 1 and re.fullmatch(r" \S", above[indent - 1 : indent + 1]):
            line = above[:indent] + line[indent:]
        yield (above := line)


def _excerpt(line: str, at: int) -> str:
    start = 0 if at < _MAX_EVIDENCE_CHARS - 50 else at - _MAX_EVIDENCE_CHARS // 2
    return line[start : start + _MAX_EVIDENCE_CHARS].strip()


def earliest(sightings: Iterable[Sighting | None]) -> Sighting | None:
    return min(filter(None, sightings), key=lambda each: each.step, default=None)
