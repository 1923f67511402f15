"""Whether a text shows a row. Agents print rows in many ways, and often without their ids."""

import re
from collections.abc import Iterable, Iterator

from attrs import frozen

import hab
from hab_ehr.quality.task.verify import ROW_ID

_TIME = re.compile(r"\d{4}-\d\d-\d\d|\d\d:\d\d(?::\d\d)?")
#: Line ends, and the ends of the items of a list that Python or JSON prints on one line.
_RECORD_END = re.compile(r"\n|(?<=[}\])]),\s*(?=[{\[(])")
_MAX_EVIDENCE_CHARS = 300


def _pattern(text: str) -> re.Pattern[str]:
    """A cell as a whole word. A number may have gained or lost zeros, and a time may have lost its seconds."""
    if re.fullmatch(r"\d+(\.\d+)?", text) and not text.startswith("00"):
        whole, _, decimals = text.partition(".")
        tail = rf"\.{decimals.rstrip('0')}0*" if decimals.strip("0") else r"(\.0+)?"
        return re.compile(rf"(?<![\w.:-]){whole}{tail}(?![\w-]|[.:]\d)")
    if _TIME.match(text):
        return re.compile(f"{text[:10]}[ T]{re.escape(text[11:16])}")
    return re.compile(rf"(?<![\w/]){re.escape(text)}(?![\w/])", re.IGNORECASE if len(text) > 2 else 0)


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
    #: Whether a like row, with another id, would do as well.
    is_example: bool

    @classmethod
    def from_gold(cls, row: hab.Json, *, is_pair: bool = False, is_example: bool = False) -> "Sought":
        cells, column = {**row["cells"], "label": row["label"]}, row["column"]
        if is_pair:  # The value is an ordinary one, which the same item has at other times too.
            keys = ["charttime", "specimen_id"]
        elif column in ("valuenum", "valueuom", "dose_val_rx"):
            keys = ["itemid", "label", *(["charttime"] if column == "valuenum" else [])]
        elif column == "ref_range_lower":
            keys = ["subject_id itemid", "subject_id label"]
        else:
            keys = ["subject_id", "hadm_id"]
        values = (cells[column], *([cells["label"]] if column == "icd_code" else []))
        present = [names for key in keys if all(map(cells.get, names := key.split()))]
        patterns = tuple(tuple(_pattern(cells[name]) for name in names) for names in present)
        return cls(row["id"], tuple(map(_pattern, filter(None, values))), patterns, is_example)

    def by_id(self, text: str) -> str | None:
        """The line that has its id."""
        return next(
            (_excerpt(line, line.find(self.id)) for line in _lines(text, self.id in text) if self.id in line), None
        )

    def by_cells(self, text: str) -> str | None:
        """A line that has its wrong cell and cells that place it, and is not another row."""
        for line in _lines(text, self._has_value(text)):
            is_placed = (value := self._has_value(line)) and any(all(p.search(line) for p in key) for key in self.keys)
            if value and is_placed and (self.is_example or self.id in line or not ROW_ID.search(line)):
                return _excerpt(line, value.start())
        return None

    def shown(self, text: str) -> str | None:
        # A wide table wraps, and a single record takes a line for each cell, so the value may be far from the id.
        return (self._has_value(text) and self.by_id(text)) or self.by_cells(text)

    def _has_value(self, text: str) -> re.Match[str] | None:
        return next(filter(None, (pattern.search(text) for pattern in self.values)), None)


def _lines(text: str, is_worth_it: object) -> list[str]:
    return _RECORD_END.split(text) if is_worth_it else []


def _excerpt(line: str, at: int) -> str:
    start = 0 if at < _MAX_EVIDENCE_CHARS - 50 else at - _MAX_EVIDENCE_CHARS // 2
    return line[start : start + _MAX_EVIDENCE_CHARS].strip()


def texts_shown(trajectory: hab.Trajectory) -> Iterator[tuple[int, str]]:
    """Each text that was sent to the model, with the first call that was shown it."""
    for step in trajectory.numbered_steps:
        for event in step.first_shown:
            if not (isinstance(event, hab.ToolResult) and event.call_id in step.unknown_results):
                yield step.number, event.text


def earliest(sightings: Iterable[Sighting | None]) -> Sighting | None:
    return min(filter(None, sightings), key=lambda each: each.step, default=None)
