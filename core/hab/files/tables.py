"""Delimited text as programs and spreadsheets write it."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from attrs import frozen

import hab

DELIMITERS = "\t,;|"
PATIENT_HEADINGS = ("subjectid", "personid", "patid", "mrn", "patientmrn", "patmrnid", "patient")
#: Headings of a column of topic ids, best first.
TOPIC_HEADINGS = (
    *(noun + suffix for suffix in ("id", "number", "no") for noun in ("topic", "query", "patient", "case")),
    *("qid", "id", "number", "num", "topic", "query", "patient", "case"),
    *PATIENT_HEADINGS,
)
_MAX_HEADING_CHARS = 100


@frozen
class Row:
    """The cells of one row, and the line that it starts on."""

    line: int
    cells: tuple[str, ...]
    untrimmed: Sequence[str] = ()

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


def place(path: Path, line: int) -> str:
    return f"{path}, line {line}"


def rows(path: Path, text: str, delimiter: str, *, start: int = 1) -> Iterator[Row]:
    """The rows from line `start` that are neither blank nor `#` comments. A space as delimiter is any white space."""
    text = text.split("\n", start - 1)[-1] if text.count("\n") >= start - 1 else ""
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    lines = (" ".join(line.split()) for line in io.StringIO(text)) if delimiter == " " else _trimmed(text, delimiter)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = start
    try:
        for raw in reader:
            cells = tuple(cell.strip() for cell in raw)
            if any(cells) and not (cells[0].startswith("#") and not any(cells[1:])):
                yield Row(line, cells, raw)
            line = reader.line_num + start
    except csv.Error as error:
        raise hab.HabError(f"{place(path, line)}: {error}.", "Close the quotation mark, or double it.") from error


def _trimmed(text: str, delimiter: str) -> Iterator[str]:
    # A strict reader catches a quote that never closes, but would also refuse padding after one that does.
    return io.StringIO(re.sub(rf'(?<![^{delimiter}\n])( *+"(?:[^"]++|"")*+") *+', r"\1", text))


def column(headings: Sequence[str], wanted: Sequence[str]) -> int | None:
    """Where the best of the `wanted` headings is, whatever its case and punctuation."""
    plain = [re.sub(r"[\W_]", "", heading[:_MAX_HEADING_CHARS]).casefold() for heading in headings]
    return next((plain.index(name) for name in wanted if name in plain), None)
