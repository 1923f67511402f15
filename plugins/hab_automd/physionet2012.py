"""Reading the intensive-care stays of the PhysioNet/Computing in Cardiology Challenge 2012."""

import functools
import io
import itertools
import math
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.compute
import pyarrow.csv
from attrs import evolve, frozen
from numpy.typing import NDArray

import hab
from hab.files.text import place
from hab_automd import samples
from hab_automd.archives import text_of, texts_in
from hab_automd.packages import as_csv
from hab_automd.releases import PHYSIONET2012, RECORD_NAME, SETS
from hab_automd.tables import DataFile
from hab_automd.task.validate import parse_number

#: What a record gives at admission. Weight is also measured later.
DESCRIPTORS = ("Age", "Gender", "Height", "ICUType", "Weight")
_COLUMNS = ("Time", "Parameter", "Value")
_TIME = re.compile(r"([0-9]{1,4}):([0-5][0-9])")

type Integers = NDArray[np.int64]
type Numbers = NDArray[np.float64]
type Flags = NDArray[np.bool_]


@frozen(eq=False)
class Events:
    """Measurements, as columns. `stay` counts from 0, and `code` is a position in `parameters`."""

    stay: Integers
    minutes: Integers
    code: Integers
    #: NaN if it is missing.
    value: Numbers
    parameters: Sequence[str]

    def of(self, *parameters: str) -> Flags:
        """Which rows measure one of these."""
        return np.array([name in parameters for name in self.parameters], dtype=bool)[self.code]

    def take(self, rows: Flags | Integers) -> "Events":
        return Events(self.stay[rows], self.minutes[rows], self.code[rows], self.value[rows], self.parameters)

    def as_csv(self, ids: Sequence[str]) -> bytes:
        """A table with a row for each measurement, which calls each stay by its entry in `ids`."""
        values = pyarrow.array(self.value).dictionary_encode()
        written = ["" if math.isnan(value) else repr(value).removesuffix(".0") for value in values.dictionary.tolist()]
        quoted = [as_csv([name], ()).decode()[:-1] if name else "" for name in self.parameters]
        lines = pyarrow.compute.binary_join_element_wise(
            pyarrow.array(ids, "string").take(self.stay),
            pyarrow.array(self.minutes).cast("string"),
            pyarrow.array(quoted, "string").take(self.code),
            pyarrow.array([f"{text}\n" for text in written], "string").take(values.indices),
            ",",
        )
        (body,) = pyarrow.compute.binary_join(pyarrow.ListArray.from_arrays([0, len(lines)], lines), "")
        return b"record_id,minutes,parameter,value\n" + bytes(body.as_buffer())


@frozen(eq=False)
class Stays:
    """The stays in order of set and id. Days count from admission to the ICU, and are -1 if none is recorded."""

    ids: Sequence[int]
    sets: NDArray[np.str_]
    days_in_hospital: Numbers
    days_to_death: Numbers
    died_in_hospital: Flags
    events: Events


def read_stays(paths: Mapping[str, Path]) -> Stays:
    """Read the files of `PHYSIONET2012`. SAPS-I and SOFA are left out, since they sum up the whole first day."""
    sets: dict[int, str] = {}
    outcomes: list[tuple[float, float, bool]] = []
    codes: dict[str, int] = {}
    parts: list[tuple[Integers, Integers, Integers, Numbers]] = []
    for letter in SETS:
        archive, table = paths[f"set-{letter}.tar.gz"], paths[f"Outcomes-{letter}.txt"]
        records = sorted(texts_in(archive, RECORD_NAME).items(), key=lambda record: _id(record[0]))
        known = _outcomes(table)
        _check_same_stays(archive, [_id(name) for name, _ in records], table, known)
        parts += _measurements(archive, records, len(sets), codes)
        for record in sorted(known):
            if sets.setdefault(record, letter) != letter:
                raise hab.HabError(f"The record {record} is in the sets {sets[record]} and {letter}.", "Remove one.")
            outcomes.append(known[record])
    stay, minutes, code, value = (np.concatenate(column) for column in zip(*parts, strict=True))
    events = Events(stay, minutes, code, value, list(codes))
    events = evolve(events, value=np.where(events.of(*DESCRIPTORS) & (value < 0), np.nan, value))
    in_hospital, to_death, died = np.array(outcomes).T
    letters = np.array(list(sets.values()))
    return Stays(list(sets), letters, in_hospital, to_death, died == 1, events.take(~events.of("RecordID")))


@functools.cache
def sample_stays() -> Stays:
    with tempfile.TemporaryDirectory() as folder:
        return read_stays(PHYSIONET2012.open_path(samples.write_stays(Path(folder))).paths)


def _id(file_name: str) -> int:
    return int(file_name.removesuffix(".txt"))


def _outcomes(path: Path) -> dict[int, tuple[float, float, bool]]:
    table = DataFile.of_text(path, text_of(path))
    rows = zip(
        table.numbers("Length_of_stay"), table.numbers("Survival"), table.flags("In-hospital_death"), strict=True
    )
    return dict(zip(table.whole_numbers("RecordID", unique=True), rows, strict=True))


def _check_same_stays(archive: Path, records: Sequence[int], table: Path, known: Mapping[int, object]) -> None:
    fix = "The set needs one file, such as 132539.txt, for each row of its outcomes."
    if absent := known.keys() - records:
        raise hab.HabError(f"{archive} lacks {len(absent)} of the records in {table}, such as {min(absent)}.", fix)
    if unknown := set(records) - known.keys():
        raise hab.HabError(f"{table} lacks {len(unknown)} of the records in {archive}, such as {min(unknown)}.", fix)
    if len(records) > len(known):
        raise hab.HabError(f"{archive} has two files for one record.", fix)


def _measurements(
    archive: Path, records: Sequence[tuple[str, str]], first_stay: int, codes: dict[str, int]
) -> Iterator[tuple[Integers, Integers, Integers, Numbers]]:
    """The records' rows. Parameters that are new are added to `codes`."""
    for header, group in itertools.groupby(records, key=lambda record: record[1].partition("\n")[0]):
        names, texts = zip(*group, strict=True)
        batch = _Batch([archive / name for name in names], header, texts)
        (times, time_at), (parameters, parameter_at), (values, value_at) = map(batch.column, _COLUMNS)
        minutes = np.array([int(t[1]) * 60 + int(t[2]) if (t := _TIME.fullmatch(text)) else -1 for text in times], int)
        code = np.array([codes.setdefault(name, len(codes)) for name in parameters], int)
        numbers = np.array([parse_number(text) for text in values], float)
        has_value = np.array(list(map(bool, values)), bool)[value_at]
        is_filled = has_value | np.array(list(map(bool, times)), bool)[time_at]
        batch.refuse(is_filled & (minutes[time_at] < 0), "Time", "hours and minutes, such as 07:30")
        batch.refuse(has_value & ~np.isfinite(numbers)[value_at], "Value", "a number")
        rows = np.flatnonzero(is_filled)
        yield (
            first_stay + batch.file_of[rows],
            minutes[time_at[rows]],
            code[parameter_at[rows]],
            numbers[value_at[rows]],
        )
        first_stay += len(names)


class _Batch:
    """Files with the same header, parsed as one table. A set has millions of rows, but few distinct cells."""

    def __init__(self, paths: Sequence[Path], header: str, texts: Sequence[str]) -> None:
        delimiter = max(",;\t|", key=header.count)
        headings = [heading.strip(' "').lower() for heading in header.split(delimiter)]
        for name in _COLUMNS:
            if headings.count(name.lower()) != 1:
                raise hab.HabError(
                    f"{paths[0]} needs one column {name}.", f"Its first line must be {','.join(_COLUMNS)}."
                )
        bodies = [text[len(header) + 1 :].removesuffix("\n") + "\n" for text in texts]
        self._paths = paths
        self.file_of = np.repeat(np.arange(len(paths)), [body.count("\n") for body in bodies])
        uneven: list[int] = []

        def stop_at(row: "pyarrow.csv.InvalidRow") -> str:
            uneven.append(row.number - 1)
            return "error"

        try:
            self._table = pyarrow.csv.read_csv(
                io.BytesIO("".join(bodies).encode()),
                pyarrow.csv.ReadOptions(column_names=headings, use_threads=False),
                pyarrow.csv.ParseOptions(delimiter=delimiter, ignore_empty_lines=False, invalid_row_handler=stop_at),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(headings, "string")),
            )
        except pyarrow.ArrowInvalid as error:
            where = self._place(uneven[0]) if uneven else paths[0].parent
            raise hab.HabError(f"{where}: a row does not have {len(headings)} cells.", "Fix it.") from error
        if len(self._table) != len(self.file_of):
            raise hab.HabError(f"A record in {paths[0].parent} has an unclosed quotation mark.", "Remove the mark.")

    def column(self, name: str) -> tuple[list[str], Integers]:
        """The column's distinct cells, and each row's position among them."""
        cells = self._table[name.lower()].combine_chunks().dictionary_encode()
        return [cell.strip() for cell in cells.dictionary.tolist()], cells.indices.to_numpy()

    def refuse(self, is_wrong: Flags, name: str, wanted: str) -> None:
        if is_wrong.any():
            row = int(is_wrong.argmax())
            cell = self._table[name.lower()][row].as_py()
            raise hab.HabError(f"{self._place(row)}: {name} is {cell[:40]!r}.", f"It must be {wanted}.")

    def _place(self, row: int) -> str:
        file = self.file_of[row]
        return place(self._paths[file], row - int(np.searchsorted(self.file_of, file)) + 2)
