"""CSV and other delimited text, as programs and spreadsheets write it."""

import csv
import io
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path

from attrs import frozen

import hab
from hab.files.text import place
from hab.terminal import printable

DELIMITERS = "\t,;|"
#: How a cell starts that a spreadsheet would run as a formula.
FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")
_MAX_LINES_TO_HEADER = 50
_MAX_HEADING_CHARS = 100
#: One word with a digit in it, as an id is and a title is not.
_ID = re.compile(r"[^\s\d#]*+\d\S*")


@frozen
class CsvRow:
    """The trimmed cells of one row, and the line that it starts on."""

    line: int
    cells: tuple[str, ...]
    untrimmed: Sequence[str] = ()

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


@frozen
class Header:
    """A table's header row, its delimiter, and the line on which the rows under it start."""

    row: CsvRow
    delimiter: str
    body_line: int


def find_header(text: str, is_header: Callable[[Sequence[str]], object]) -> Header | None:
    """The first row that `is_header` accepts with some delimiter. Any lines above it are taken for a title."""
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    filled = ((number, line) for number, line in enumerate(io.StringIO(text), 1) if line.strip())
    lines = dict(islice(filled, _MAX_LINES_TO_HEADER))
    numbers = list(lines)
    for at, number in enumerate(numbers):
        for delimiter in DELIMITERS:
            reader = csv.reader((lines[n] for n in numbers[at:]), delimiter=delimiter, skipinitialspace=True)
            if is_header(cells := tuple(cell.strip() for cell in next(reader))):
                last_line = numbers[at + reader.line_num - 1]  # A quoted heading may hold line breaks.
                return Header(CsvRow(number, cells), delimiter, last_line + 1)
    return None


def rows_under(path: Path, text: str, header: Header) -> Iterator[CsvRow]:
    """The rows after the header, without the repeats of it that concatenated files have."""
    for number, line in enumerate(islice(io.StringIO(text), max(header.row.line - 1, 0)), 1):
        first, *others = (cell.strip() for cell in line.split(header.delimiter))
        if _ID.fullmatch(first) and any(others) and 1 + len(others) >= len(header.row.cells):
            cause = (
                f"{place(path, number)}: this looks like a row of data, but the header is on line {header.row.line}."
            )
            raise hab.HabError(cause, "Put the header on the first line.")
    # The header is read again, strictly, since an unclosed quote in it would swallow rows.
    rows = read_rows(path, text, header.delimiter, start=max(header.row.line, 1))
    return (row for row in rows if row.line >= header.body_line and row.cells != header.row.cells)


def read_rows(path: Path, text: str, delimiter: str, *, start: int = 1) -> Iterator[CsvRow]:
    """The rows from line `start` that are neither blank nor `#` comments. A space as delimiter is any white space."""
    text = text.split("\n", start - 1)[-1] if text.count("\n") >= start - 1 else ""
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    lines = (" ".join(line.split()) for line in io.StringIO(text)) if delimiter == " " else _unpadded(text, delimiter)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = start
    try:
        for raw in reader:
            cells = tuple(map(str.strip, raw))
            if any(cells) and not (cells[0].startswith("#") and not any(cells[1:])):
                yield CsvRow(line, cells, raw)
            line = reader.line_num + start
    except csv.Error as error:
        raise hab.HabError(f"{place(path, line)}: {error}.", "Close the quotation mark, or double it.") from error


def _unpadded(text: str, delimiter: str) -> Iterator[str]:
    # A strict reader catches an unclosed quote, but would also refuse spaces after a closing quote.
    return io.StringIO(re.sub(rf'(?<![^{delimiter}\n])( *+"(?:[^"]++|"")*+") *+', r"\1", text))


def find_column(headings: Sequence[str], wanted: Sequence[str]) -> int | None:
    """The position of the first `wanted` heading that is present, ignoring case and punctuation."""
    plain = [re.sub(r"[\W_]", "", heading[:_MAX_HEADING_CHARS]).casefold() for heading in headings]
    return next((plain.index(name) for name in wanted if name in plain), None)


def inert(cell: object) -> object:
    """A cell that is safe to write to CSV: a leading apostrophe stops a spreadsheet from running it as a formula."""
    if not isinstance(cell, str):
        return cell
    return "'" + printable(cell) if FORMULA.match(cell) else printable(cell)
