"""What the cells of an Excel workbook show. The work follows the cells that are stored, wherever they are."""

import warnings
import zipfile
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

import hab

MAX_BYTES = 256 << 20
MAX_TAGS = 4_000_000
#: Excel's own.
_MAX_ROWS, _MAX_COLUMNS = 1_048_576, 16_384
AS_XLSX = "Save it as .xlsx or CSV."


class Span(NamedTuple):
    """A cell's text, and the first and last columns that it covers."""

    first: int
    last: int
    text: str


type Rows = list[tuple[int, list[Span]]]


class _OverLimit(Exception):
    """Which limit a workbook is past."""


def read_workbook(path: Path) -> list[tuple[str, Rows]]:
    """Each sheet's title, and its numbered rows that hold anything. A merged cell is in every row that it covers."""
    from openpyxl import load_workbook

    try:
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):  # They are about styles.
            _check_size(file)
            return [(sheet.title, _rows(sheet)) for sheet in load_workbook(file, read_only=True).worksheets]
    except _OverLimit as error:
        raise hab.HabError(f"{path} {error}.", "Copy the rows that matter into a new workbook.") from error
    except Exception as error:  # A damaged workbook can raise nearly anything.
        why = str(error) or type(error).__name__
        raise hab.HabError(f"{path} cannot be read as an Excel workbook: {why}.", AS_XLSX) from error


def _check_size(file: IO[bytes]) -> None:
    archive = zipfile.ZipFile(file)
    if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
        raise _OverLimit(f"unpacks to over the limit of {MAX_BYTES >> 20} MiB")
    if sum(chunk.count(b"<") for chunk in _chunks(archive)) > MAX_TAGS:
        raise _OverLimit(f"is over the limit of {MAX_TAGS:,} XML tags")


def _chunks(archive: zipfile.ZipFile) -> Iterator[bytes]:
    for member in archive.infolist():
        with archive.open(member) as opened:
            while chunk := opened.read(1 << 20):
                yield chunk


def _rows(sheet: Any) -> Rows:
    # openpyxl's public readers make an object for every place in a gap or a merged range.
    from openpyxl.worksheet._reader import WorkSheetParser

    class Parser(WorkSheetParser):
        def parse_cell(self, element: Any) -> Any:
            cell: Any = super().parse_cell(element)
            if cell["row"] > _MAX_ROWS or cell["column"] > _MAX_COLUMNS:
                raise _OverLimit(f"has a cell past the limit of {_MAX_ROWS:,} rows and {_MAX_COLUMNS:,} columns")
            return cell

    texts: dict[int, dict[int, str]] = {}
    with sheet._get_source() as source:
        parser: Any = Parser(source, sheet._shared_strings, data_only=True, date_formats=sheet.parent._date_formats)
        for cell in (cell for _, row in parser.parse() for cell in row if cell["value"] is not None):
            texts.setdefault(cell["row"], {})[cell["column"]] = str(cell["value"])
    numbers = sorted(texts)
    merged: dict[int, list[Span]] = {}
    n_covered = 0
    for area in parser.merged_cells.mergeCell if parser.merged_cells else ():
        span = Span(area.min_col, area.max_col, texts.get(area.min_row, {}).get(area.min_col, ""))
        covered = numbers[bisect_left(numbers, area.min_row) : bisect_right(numbers, area.max_row)]
        if (n_covered := n_covered + len(covered)) > MAX_TAGS:
            raise _OverLimit(f"is over the limit of {MAX_TAGS:,} merged cells")
        for number in covered:
            merged.setdefault(number, []).append(span)
    return [(number, _shown(merged.pop(number, []), texts.pop(number))) for number in numbers]


def _shown(merged: list[Span], texts: dict[int, str]) -> list[Span]:
    """Without the values that a merged cell hides, which some programs keep."""
    shown: list[Span] = []
    for span in sorted([*merged, *(Span(at, at, text) for at, text in texts.items())], key=lambda span: span.first):
        if not shown or span.first > shown[-1].last:
            shown.append(span)
    return shown
