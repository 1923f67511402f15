"""Reading and validating the columns of a user's CSV, Parquet or HDF5 file."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

from attrs import frozen

import hab
from hab.files import read_text
from hab_automd.task.validate import Invalid, parse_flag, parse_number, rows_of

#: Just under the largest single-precision number.
_MAX_FLOAT32 = 1e38
_Rows = Iterator[tuple[int, list[str]]]


@frozen
class DataFile:
    """A file's cells as text, by lower-case column name. `lines` has each row's line number."""

    path: Path
    columns: Mapping[str, Sequence[str]]
    lines: Sequence[int]

    @classmethod
    def read(cls, path: Path) -> "DataFile":
        reader = {".parquet": _parquet_rows, ".h5": _deepsurv_rows}.get(path.suffix.lower())
        return cls._of_rows(path, reader(path)) if reader else cls.of_text(path, read_text(path))

    @classmethod
    def of_text(cls, path: Path, text: str) -> "DataFile":
        return cls._of_rows(path, rows_of(text.encode()))

    @classmethod
    def _of_rows(cls, path: Path, rows: _Rows) -> "DataFile":
        try:
            (_, header), *body = list(rows) or [(0, [])]
        except (Invalid, OSError, ValueError, KeyError) as error:
            raise hab.HabError(f"Cannot read {path}: {error}.", "Is it the right file, and complete?") from error
        if not body:
            raise hab.HabError(f"{path} has no rows.", "Is it the right file?")
        for line, cells in body:
            if len(cells) != len(header):
                raise hab.HabError(f"{path}, line {line}: {len(cells)} cells under {len(header)} names.", "Fix it.")
        columns = dict(zip(map(str.lower, header), zip(*(cells for _, cells in body), strict=True), strict=True))
        return cls(path, columns, [line for line, _ in body])

    def text(self, name: str, among: Collection[str] = ()) -> Sequence[str]:
        if name.lower() not in self.columns:
            raise hab.HabError(f"{self.path} has no column {name}.", "Its first line must name the columns.")
        cells = self.columns[name.lower()]
        for row, cell in enumerate(cells):
            if among and cell not in among:
                raise self._bad_cell(name, row, f"one of {', '.join(among)}")
        return cells

    def numbers(self, name: str, minimum: float = -_MAX_FLOAT32) -> list[float]:
        numbers = [parse_number(cell) for cell in self.text(name)]
        for row, number in enumerate(numbers):
            if not minimum <= number <= _MAX_FLOAT32:
                raise self._bad_cell(name, row, "a number" if minimum else "a number that is not negative")
        return numbers

    def whole_numbers(self, name: str, *, unique: bool = False) -> list[int]:
        numbers, seen = self.numbers(name, minimum=0), set()
        for row, number in enumerate(numbers):
            if not number.is_integer() or number >= 1 << 53:
                raise self._bad_cell(name, row, "a whole number of at most 15 digits")
            if unique and number in seen:
                raise self._bad_cell(name, row, "different in every row")
            seen.add(number)
        return list(map(int, numbers))

    def times(self, name: str) -> list[float]:
        return self.numbers(name, minimum=0)

    def flags(self, name: str) -> list[bool]:
        flags = [parse_flag(cell) for cell in self.text(name)]
        if None in flags:
            raise self._bad_cell(name, flags.index(None), "0 or 1")
        return [bool(flag) for flag in flags]

    def _bad_cell(self, name: str, row: int, wanted: str) -> hab.HabError:
        cell = self.columns[name.lower()][row]
        return hab.HabError(f"{self.path}, line {self.lines[row]}: {name} is {cell[:40]!r}.", f"It must be {wanted}.")


def _parquet_rows(path: Path) -> _Rows:
    import pyarrow.parquet

    table = pyarrow.parquet.read_table(path).to_pydict()
    yield 0, list(table)
    yield from enumerate((list(map(str, row)) for row in zip(*table.values(), strict=True)), 1)


def _deepsurv_rows(path: Path) -> _Rows:
    """DeepSurv's `train` group and then its `test` group, as one table with the benchmark's column names."""
    import h5py

    with h5py.File(path, "r") as file:
        yield 0, [*(f"x{index}" for index in range(file["train"]["x"].shape[1])), "duration", "event"]
        rows = (row for part in ("train", "test") for row in zip(*(file[part][key][()] for key in "xte"), strict=True))
        yield from enumerate((list(map(str, (*x, t, e))) for x, t, e in rows), 1)
