"""Sheets that a person opens in a spreadsheet program and saves again: CSV and Excel's .xlsx."""

import csv
import io
import warnings
import zipfile
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import IO, Any, NamedTuple

import hab
from hab.files import read_text, write_atomic
from hab.files.tables import FORMULA, find_column, find_header, inert, rows_under
from hab.files.text import place
from hab.terminal import printable
from hab_matching.text import has_columns

type Cell = str | int | float | None
#: For each column, the headings that it may have, in lower case and without punctuation.
type Headings = Mapping[str, Sequence[str]]

_MAX_CELL_CHARS = 32_000  # Excel holds 32,767.
_MAX_PARTS = 500
_MAX_COLUMN_WIDTH = 70
_OVERFLOW_NOTICE = "[This may be longer than the row shows. Open the cell to read it all.]"
_LINE_POINTS = 15
_MAX_ROW_POINTS = 409  # Excel allows no more.
MAX_BYTES = 256 << 20
MAX_TAGS = 4_000_000
#: Excel's limits.
_MAX_ROWS, _MAX_COLUMNS = 1_048_576, 16_384
_AS_XLSX = "Save it as .xlsx or CSV."


class SheetCell(NamedTuple):
    """A cell's text, and the first and last columns that it covers if it is merged."""

    first: int
    last: int
    text: str


type _NumberedRows = list[tuple[int, list[SheetCell]]]


class _OverLimit(Exception):
    """Says which limit a workbook exceeds."""


def write_sheet(
    path: Path, header: Sequence[str], body: Iterable[Sequence[Cell]], choices: Mapping[str, Sequence[str]] = {}
) -> None:
    """Write .xlsx or CSV, by the path's suffix. In .xlsx, each column named in `choices` gets a drop-down list."""
    columns = (part for cells in zip(header, *body, strict=True) for part in _with_continuations(cells))
    table = list(zip(*columns, strict=True))
    if path.suffix.lower() == ".xlsx":
        data = _workbook(table, choices)
    elif path.suffix.lower() == ".csv":
        csv.writer(text := io.StringIO()).writerows(map(inert, row) for row in table)
        data = text.getvalue().encode("utf-8-sig")  # Without the byte order mark, Excel assumes a legacy encoding.
    else:
        raise hab.HabError(f"{path} is not named as a spreadsheet.", "End the name with .xlsx or .csv.")
    write_atomic(path, data, private=True)  # A sheet names patients, and may quote their notes.


def read_sheet(path: Path, required: Headings, optional: Headings) -> Iterator[tuple[str, dict[str, str]]]:
    """Each row under the header, as its place and its text by column. A workbook's sheets are read in turn."""
    has_header = False
    for sheet in _sheets(path) if zipfile.is_zipfile(path) else [_csv_rows(path, required)]:
        columns: dict[str, SheetCell] = {}
        for where, cells in sheet:
            if _is_header([cell.text for cell in cells], required):
                has_header, columns = True, _columns(where, cells, {**required, **optional})
            elif columns:
                yield where, dict.fromkeys((*required, *optional), "") | _by_heading(where, cells, columns)
    if not has_header:
        raise hab.HabError(f"{path} has no row with the headings {', '.join(required)}.", f"Add them. {_AS_XLSX}")


def _with_continuations(cells: Sequence[Cell]) -> Iterator[Sequence[Cell]]:
    """A column, and continuation columns for long text. Truncating a chart would lose its newest documents."""
    parts = [_parts(cell) if isinstance(cell, str) else [cell] for cell in cells]
    for number, (heading, *body) in enumerate(zip_longest(*parts), 1):
        yield [heading or f"{cells[0]}, part {number}", *body]


def _parts(text: str) -> Sequence[Cell]:
    text = printable(text).replace("\ufffe", "").replace("\uffff", "")  # XML cannot hold these two either.
    if len(text) > _MAX_PARTS * _MAX_CELL_CHARS:
        limit = f"{_MAX_PARTS * _MAX_CELL_CHARS:,} characters"
        raise hab.HabError(f"A note or a record is over a sheet's limit of {limit}.", "Shorten it, and run it again.")
    *first, last = [text[at : at + _MAX_CELL_CHARS] for at in range(0, len(text) or 1, _MAX_CELL_CHARS)]
    return [*(f"[This goes on in the next column.]\n{part}" for part in first), last]


def _workbook(table: Sequence[Sequence[Cell]], choices: Mapping[str, Sequence[str]]) -> bytes:
    from openpyxl import Workbook
    from openpyxl.styles import Alignment, Font
    from openpyxl.utils import get_column_letter
    from openpyxl.worksheet.datavalidation import DataValidation

    book = Workbook()
    sheet = book.worksheets[0]
    sheet.freeze_panes = "A2"
    for number, values in enumerate(zip(*table, strict=True), 1):
        letter = get_column_letter(number)
        sheet.column_dimensions[letter].width = min(
            max(12, *(len(str(value)) for value in values)) + 2, _MAX_COLUMN_WIDTH
        )
        for line, value in enumerate(values, 1):
            cell = sheet.cell(line, number, value)
            cell.alignment, cell.font = Alignment(wrap_text=True, vertical="top"), Font("Calibri", 11, b=line == 1)
            if isinstance(value, str) and has_columns(value):
                # A table in a note lines up only in a fixed-width font, and only if its lines are not wrapped.
                cell.font, width = Font(name="Courier New", size=9), sheet.column_dimensions[letter].width
                longest = max(len(text) for text in value.split("\n") if has_columns(text))
                sheet.column_dimensions[letter].width = max(width, min(longest + 4, 2 * _MAX_COLUMN_WIDTH))
            if isinstance(value, str):
                # openpyxl takes text that starts with "=" for a formula, and so would Excel once the cell is edited.
                cell.data_type, cell.quotePrefix = "s", bool(FORMULA.match(value))
        if listed := choices.get(str(values[0])):
            sheet.add_data_validation(menu := DataValidation("list", formula1=f'"{",".join(listed)}"'))
            menu.add(f"{letter}2:{letter}{len(table) + 1}")
    widths = [sheet.column_dimensions[get_column_letter(at + 1)].width for at in range(len(table[0]))]
    for line, row in enumerate(table, 1):
        # Not every program fits a row to its wrapped text.
        heights = [_LINE_POINTS * n for n in map(_n_lines, row, widths)]
        sheet.row_dimensions[line].height = min(max(heights), _MAX_ROW_POINTS)
        for number in (at for at, height in enumerate(heights, 1) if height > _MAX_ROW_POINTS):
            sheet.cell(line, number).value = f"{_OVERFLOW_NOTICE}\n{row[number - 1]}"
    book.save(data := io.BytesIO())
    return data.getvalue()


def _n_lines(cell: Cell, width: float) -> int:
    return sum(1 + int(len(line) // width) for line in str(cell).split("\n"))


def _is_header(cells: Sequence[str], required: Headings) -> bool:
    return all(find_column(cells, names) is not None for names in required.values())


def _columns(where: str, header: Sequence[SheetCell], wanted: Headings) -> dict[str, SheetCell]:
    """The wanted headings that are present, from left to right."""
    texts = [cell.text.strip().casefold() for cell in header]
    columns = {name: at for name, names in wanted.items() if (at := find_column(texts, names)) is not None}
    for name, at in columns.items():
        if texts[at] in texts[at + 1 :]:
            raise hab.HabError(f"{where}: two columns are headed {name}.", "Keep one, and give each answer a row.")
    return {name: header[columns[name]] for name in sorted(columns, key=columns.__getitem__)}


def _by_heading(where: str, cells: Sequence[SheetCell], columns: Mapping[str, SheetCell]) -> dict[str, str]:
    """The row's text by heading. A cell that is merged across several headings belongs to the first."""
    found: dict[str, str] = {}
    for cell in cells:
        name = next((name for name, top in columns.items() if top.first <= cell.last and cell.first <= top.last), None)
        if name and (text := cell.text.strip()) and found.setdefault(name, text) != text:
            raise hab.HabError(f"{where}: two cells under {name} differ.", "Keep one, and give each answer a row.")
    return found


def _csv_rows(path: Path, required: Headings) -> Iterator[tuple[str, Sequence[SheetCell]]]:
    if path.suffix.lower() == ".xls":
        raise hab.HabError(f"{path} is in Excel's old format.", _AS_XLSX)
    text = read_text(path, max_bytes=MAX_BYTES)
    if header := find_header(text, lambda cells: _is_header(cells, required)):
        for row in (header.row, *rows_under(path, text, header)):
            yield place(path, row.line), [SheetCell(at, at, cell) for at, cell in enumerate(row.cells) if cell]


def _sheets(path: Path) -> Iterator[Iterable[tuple[str, Sequence[SheetCell]]]]:
    for title, numbered in _read_workbook(path):
        yield ((f"{path}, sheet {title}, row {number}", cells) for number, cells in numbered)


def _read_workbook(path: Path) -> list[tuple[str, _NumberedRows]]:
    """Each sheet's title, and its numbered non-empty rows. A merged cell appears in every row that it covers."""
    from openpyxl import load_workbook

    try:
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):  # openpyxl warns about styles.
            _check_size(file)
            return [(sheet.title, _rows(sheet)) for sheet in load_workbook(file, read_only=True).worksheets]
    except _OverLimit as error:
        raise hab.HabError(f"{path} {error}.", "Copy the rows that matter into a new workbook.") from error
    except Exception as error:  # A damaged workbook can raise nearly anything.
        why = str(error) or type(error).__name__
        raise hab.HabError(f"{path} cannot be read as an Excel workbook: {why}.", _AS_XLSX) from error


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


def _rows(sheet: Any) -> _NumberedRows:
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
    merged: dict[int, list[SheetCell]] = {}
    n_covered = 0
    for area in parser.merged_cells.mergeCell if parser.merged_cells else ():
        span = SheetCell(area.min_col, area.max_col, texts.get(area.min_row, {}).get(area.min_col, ""))
        covered = numbers[bisect_left(numbers, area.min_row) : bisect_right(numbers, area.max_row)]
        if (n_covered := n_covered + len(covered)) > MAX_TAGS:
            raise _OverLimit(f"is over the limit of {MAX_TAGS:,} merged cells")
        for number in covered:
            merged.setdefault(number, []).append(span)
    return [(number, _visible_cells(merged.pop(number, []), texts.pop(number))) for number in numbers]


def _visible_cells(merged: list[SheetCell], texts: dict[int, str]) -> list[SheetCell]:
    """Drops the values that a merged cell hides, which some programs still store."""
    shown: list[SheetCell] = []
    for span in sorted(
        [*merged, *(SheetCell(at, at, text) for at, text in texts.items())], key=lambda span: span.first
    ):
        if not shown or span.first > shown[-1].last:
            shown.append(span)
    return shown
