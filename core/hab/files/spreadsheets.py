"""Tables that a person opens in a spreadsheet and saves again: CSV and Excel's .xlsx."""

import csv
import io
import re
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import zip_longest
from pathlib import Path

import hab
from hab.files import has_columns, read_text, write_atomic
from hab.files.tables import DELIMITERS, column, place, rows
from hab.files.workbooks import AS_XLSX, MAX_BYTES, Span, read_workbook
from hab.terminal import printable

type Cell = str | int | float | None
#: For each column, the headings that it may have, in lower case and without punctuation.
type Headings = Mapping[str, Sequence[str]]

_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")
_MAX_CELL_CHARS = 32_000  # Excel holds 32,767.
_MAX_PARTS = 500
_TITLE_LINES = 50
_WIDEST = 70
_OVERFLOWS = "[This may be longer than the row shows. Open the cell to read it all.]"
_LINE_POINTS = 15
_TALLEST = 409  # Excel allows no more.


def inert(cell: object) -> object:
    """A cell for CSV. A spreadsheet runs text that starts like a formula, unless an apostrophe comes first."""
    if not isinstance(cell, str):
        return cell
    return "'" + printable(cell) if _FORMULA.match(cell) else printable(cell)


def write_sheet(
    path: Path, header: Sequence[str], body: Iterable[Sequence[Cell]], choices: Mapping[str, Sequence[str]] = {}
) -> None:
    """Write .xlsx or CSV, by the path's ending. In .xlsx, the columns named in `choices` offer those in a list."""
    columns = (each for cells in zip(header, *body, strict=True) for each in _continued(cells))
    table = list(zip(*columns, strict=True))
    if path.suffix.lower() == ".xlsx":
        data = _workbook(table, choices)
    elif path.suffix.lower() == ".csv":
        csv.writer(text := io.StringIO()).writerows(map(inert, row) for row in table)
        data = text.getvalue().encode("utf-8-sig")  # Without the mark, Excel assumes a legacy encoding.
    else:
        raise hab.HabError(f"{path} names no kind of spreadsheet.", "End the name with .xlsx or .csv.")
    write_atomic(path, data, private=True)  # A sheet names patients, and may quote their notes.


def read_sheet(path: Path, required: Headings, optional: Headings) -> Iterator[tuple[str, dict[str, str]]]:
    """Each row under the header, as its place and its text by column. A workbook's sheets are read in turn."""
    has_header = False
    for sheet in _sheets(path) if zipfile.is_zipfile(path) else [_csv_rows(path, required)]:
        columns: dict[str, Span] = {}
        for where, cells in sheet:
            if _is_header([cell.text for cell in cells], required):
                has_header, columns = True, _columns(where, cells, {**required, **optional})
            elif columns:
                yield where, dict.fromkeys((*required, *optional), "") | _under(where, cells, columns)
    if not has_header:
        raise hab.HabError(f"{path} has no row with the headings {', '.join(required)}.", f"Add them. {AS_XLSX}")


def _continued(cells: Sequence[Cell]) -> Iterator[Sequence[Cell]]:
    """A column, and as many more as its longest text needs. The end of a chart has its newest documents."""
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
        sheet.column_dimensions[letter].width = min(max(12, *(len(str(value)) for value in values)) + 2, _WIDEST)
        for line, value in enumerate(values, 1):
            cell = sheet.cell(line, number, value)
            cell.alignment, cell.font = Alignment(wrap_text=True, vertical="top"), Font("Calibri", 11, b=line == 1)
            if isinstance(value, str) and has_columns(value):
                # A table in a note lines up only in a fixed-width font, and only if its lines are not wrapped.
                cell.font, width = Font(name="Courier New", size=9), sheet.column_dimensions[letter].width
                longest = max(len(each) for each in value.split("\n") if has_columns(each))
                sheet.column_dimensions[letter].width = max(width, min(longest + 4, 2 * _WIDEST))
            if isinstance(value, str):
                # openpyxl takes text that starts with "=" for a formula, and so would Excel once the cell is edited.
                cell.data_type, cell.quotePrefix = "s", bool(_FORMULA.match(value))
        if listed := choices.get(str(values[0])):
            sheet.add_data_validation(menu := DataValidation("list", formula1=f'"{",".join(listed)}"'))
            menu.add(f"{letter}2:{letter}{len(table) + 1}")
    widths = [sheet.column_dimensions[get_column_letter(at + 1)].width for at in range(len(table[0]))]
    for line, row in enumerate(table, 1):
        # Not every program fits a row to its wrapped text.
        heights = [_LINE_POINTS * n for n in map(_n_lines, row, widths)]
        sheet.row_dimensions[line].height = min(max(heights), _TALLEST)
        for number in (at for at, height in enumerate(heights, 1) if height > _TALLEST):
            sheet.cell(line, number).value = f"{_OVERFLOWS}\n{row[number - 1]}"
    book.save(data := io.BytesIO())
    return data.getvalue()


def _n_lines(cell: Cell, width: float) -> int:
    return sum(1 + int(len(line) // width) for line in str(cell).split("\n"))


def _is_header(cells: Sequence[str], required: Headings) -> bool:
    return all(column(cells, names) is not None for names in required.values())


def _columns(where: str, header: Sequence[Span], wanted: Headings) -> dict[str, Span]:
    """The wanted headings that are there, from left to right."""
    texts = [cell.text.strip().casefold() for cell in header]
    columns = {name: at for name, names in wanted.items() if (at := column(texts, names)) is not None}
    for name, at in columns.items():
        if texts[at] in texts[at + 1 :]:
            raise hab.HabError(f"{where}: two columns are headed {name}.", "Keep one, and give each answer a row.")
    return {name: header[columns[name]] for name in sorted(columns, key=columns.__getitem__)}


def _under(where: str, cells: Sequence[Span], columns: Mapping[str, Span]) -> dict[str, str]:
    """Each heading's text. A cell that is merged under several belongs to the first."""
    found: dict[str, str] = {}
    for cell in cells:
        name = next((name for name, top in columns.items() if top.first <= cell.last and cell.first <= top.last), None)
        if name and (text := cell.text.strip()) and found.setdefault(name, text) != text:
            raise hab.HabError(f"{where}: two cells under {name} differ.", "Keep one, and give each answer a row.")
    return found


def _csv_rows(path: Path, required: Headings) -> Iterator[tuple[str, Sequence[Span]]]:
    """The delimiter is the one that makes a header of some line. The lines above that one are not read."""
    if path.suffix.lower() == ".xls":
        raise hab.HabError(f"{path} is in Excel's old format.", AS_XLSX)
    text = read_text(path, max_bytes=MAX_BYTES)
    for number, line in enumerate(text.split("\n", _TITLE_LINES)[:_TITLE_LINES], 1):
        for delimiter in DELIMITERS:
            if _is_header(line.split(delimiter), required):
                for row in rows(path, text, delimiter, start=number):
                    yield place(path, row.line), [Span(at, at, cell) for at, cell in enumerate(row.cells) if cell]
                return


def _sheets(path: Path) -> Iterator[Iterable[tuple[str, Sequence[Span]]]]:
    for title, numbered in read_workbook(path):
        yield ((f"{path}, sheet {title}, row {number}", cells) for number, cells in numbered)
