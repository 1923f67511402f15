"""Check the format of a submission, with the code that will read it for grading.

Usage: python3 validate.py [SUBMISSION]
"""

import csv
import io
import itertools
import math
import os
import re
import sys
from array import array
from collections.abc import Iterator, Sequence
from pathlib import Path

MAX_BYTES = 256 << 20
TOLERANCE = 1e-6
_WHOLE_NUMBER = re.compile(r"0*([0-9]{1,40})(\.0*)?")
_THOUSANDS = re.compile(r"[1-9][0-9]{0,2},[0-9]{3}")
_FLAGS: dict[object, bool] = {"true": True, "false": False, 1: True, 0: False}

Key = tuple[str, ...]


class Invalid(Exception):
    """Why a file cannot be graded."""


def rows_of(data: bytes) -> Iterator[tuple[int, list[str]]]:
    """The line number and cells of each row that is not blank, header first."""
    if len(data) > MAX_BYTES:
        raise Invalid(f"the file is over the limit of {MAX_BYTES >> 20} MiB")
    text = io.TextIOWrapper(io.BytesIO(data), "utf-8-sig", errors="replace")
    delimiter = max(",;\t|", key=text.read(1 << 12).lstrip().partition("\n")[0].count)
    text.seek(0)
    reader = csv.reader(text, delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any(cells):
                yield reader.line_num, cells
    except csv.Error as error:
        raise Invalid(f"line {reader.line_num} is not CSV: {error}") from error


def key_width(columns: Sequence[str]) -> int:
    """How many leading columns identify a row: a patient's hour needs two."""
    return 2 if "ICULOS" in columns else 1


def key_of(cells: Sequence[str]) -> Key:
    """A row's identity. A data frame may turn the id 007 into 7 or 7.0 on the way through."""
    return tuple(found[1] if (found := _WHOLE_NUMBER.fullmatch(cell)) else cell for cell in cells)


def layout(sample: bytes) -> tuple[list[str], list[Key]]:
    """The columns and keys that a submission must have, which are those of the sample submission."""
    rows = (cells for _, cells in rows_of(sample))
    columns = next(rows, [])
    return columns, [key_of(cells[: key_width(columns)]) for cells in rows]


def read_submission(data: bytes, columns: Sequence[str], keys: Sequence[Key]) -> list[Sequence[float]]:
    """Each key's predictions, in the order of `keys`."""
    rows = rows_of(data)
    _, header = next(rows, (0, []))
    _check_header(header, columns)
    width = key_width(columns)
    wanted = set(keys)
    found: dict[Key, Sequence[float]] = {}
    for line, cells in rows:
        try:
            if len(cells) != len(columns):
                raise Invalid(f"there are {len(cells)} cells, not {len(columns)}")
            key = key_of(cells[:width])
            if key in found or key not in wanted:
                raise Invalid(f"{_quote(*cells[:width])} " + ("is repeated" if key in found else "is not a test row"))
            found[key] = _predictions(cells[width:], columns[width:])
        except Invalid as error:
            raise Invalid(f"line {line}: {error}") from None
    if missing := [key for key in keys if key not in found]:
        raise Invalid(f"{len(missing)} of {len(keys)} test rows are missing, such as {_quote(*missing[0])}")
    return [found[key] for key in keys]


def _check_header(header: Sequence[str], columns: Sequence[str]) -> None:
    if not header:
        raise Invalid("the file is empty")
    for number, (given, wanted) in enumerate(itertools.zip_longest(header, columns), 1):
        if given != wanted:
            hint = " (write no index column)" if number == 1 and not given else ""
            was, should = (("absent" if name is None else _quote(name)) for name in (given, wanted))
            raise Invalid(f"column {number} of the header is {was}, and must be {should}{hint}")


def _predictions(cells: Sequence[str], columns: Sequence[str]) -> Sequence[float]:
    is_curve = columns[0] == "t_000"
    slack = TOLERANCE if is_curve else 0.0
    values = array("d")
    previous = 1 + slack
    for index, cell in enumerate(cells):
        column = columns[index]
        if column == "PredictedLabel":
            if (flag := parse_flag(cell)) is None:
                raise Invalid(f"{column} is {_quote(cell)}, and must be 0 or 1")
            values.append(flag)
            continue
        value = parse_number(cell)
        if not -slack <= value <= 1 + slack:
            raise Invalid(f"{column} is {_quote(cell)}, and must be a number from 0 to 1")
        if is_curve and value - previous > slack:
            raise Invalid(f"the survival curve rises at {column}")
        values.append(min(max(value, 0.0), 1.0))
        previous = value
    return values


def parse_number(cell: str) -> float:
    """The number in a cell, else NaN. A comma is a decimal comma, unless it could be separating thousands."""
    if "_" in cell or ("," in cell and _THOUSANDS.fullmatch(cell)):
        return math.nan
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return math.nan


def parse_flag(cell: str) -> bool | None:
    return _FLAGS.get(cell.lower(), _FLAGS.get(parse_number(cell)))


def _quote(*cells: str) -> str:
    return ascii(",".join(cells)[:40])


def main() -> int:
    path = Path(sys.argv[1] if len(sys.argv) > 1 else os.environ.get("HAB_ANSWER_PATH", "submission.csv"))
    columns, keys = layout(Path(__file__).with_name("sample_submission.csv").read_bytes())
    try:
        with path.open("rb") as file:
            read_submission(file.read(MAX_BYTES + 1), columns, keys)
    except (Invalid, OSError) as error:
        print(f"Invalid: {error}.")
        return 1
    print(f"Valid: {len(keys)} rows.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
