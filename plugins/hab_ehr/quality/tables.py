"""The tables of one group of patients, before any error is planted."""

import functools
import hashlib
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

import hab
from hab_ehr.groups import group_of
from hab_ehr.mimic import Mimic

type Row = dict[str, str]
type Mask = NDArray[np.bool_]
type Numbers = NDArray[np.float64]
type Positions = NDArray[np.intp]

#: The columns that a task has. Those with a ? may be absent. Any other is dropped, since a planted row could leave it
#: out of step, as it would `labevent_id`.
COLUMNS = {
    "patients": "subject_id gender anchor_age anchor_year anchor_year_group? dod",
    "admissions": "subject_id hadm_id admittime dischtime deathtime admission_type? admission_location? "
    "discharge_location? insurance? language? marital_status race? hospital_expire_flag?",
    "icustays": "subject_id hadm_id stay_id first_careunit? last_careunit? intime outtime los?",
    "diagnoses_icd": "subject_id hadm_id seq_num icd_code icd_version",
    "prescriptions": "subject_id hadm_id pharmacy_id starttime stoptime drug_type drug formulary_drug_cd? gsn? ndc? "
    "prod_strength form_rx? dose_val_rx dose_unit_rx form_val_disp form_unit_disp doses_per_24_hrs? route",
    "labevents": "subject_id hadm_id specimen_id itemid charttime storetime value valuenum valueuom ref_range_lower "
    "ref_range_upper flag priority? comments",
    "chartevents": "subject_id hadm_id stay_id caregiver_id? charttime storetime? itemid value? valuenum valueuom "
    "warning?",
    "d_labitems": "itemid label fluid? category?",
    "d_items": "itemid label abbreviation? category? unitname? param_type?",
    "d_icd_diagnoses": "icd_code icd_version long_title",
}
#: Each dictionary, with the table that it describes and their shared column.
DICTIONARIES = {
    "d_labitems": ("labevents", "itemid"),
    "d_items": ("chartevents", "itemid"),
    "d_icd_diagnoses": ("diagnoses_icd", "icd_code"),
}
_NEEDS_QUOTES = '[",\r\n]'


class Table:
    """A table of text, whose columns are also read as arrays. An empty cell is NaN in those."""

    def __init__(self, cells: pa.Table, place: str) -> None:
        self.cells, self.place = cells, place
        self.columns: list[str] = cells.column_names
        self._arrays: dict[tuple[str, str], Any] = {}
        self._rows: dict[int, Row] = {}

    def __len__(self) -> int:
        return len(self.cells)

    def row(self, at: int) -> Row:
        if at not in self._rows:
            self._rows[at] = {name: cells[at].as_py() for name, cells in self._texts.items()}
        return self._rows[at]

    @functools.cached_property
    def _texts(self) -> dict[str, pa.Array]:
        return {name: self.cells[name].combine_chunks() for name in self.columns}

    def keep(self, mask: Mask) -> "Table":
        return Table(self.cells.filter(mask), self.place)

    def distinct(self, column: str) -> list[str]:
        """The column's texts, in the order in which they first appear."""
        return list(self._encoded(column)[0])

    def codes(self, column: str) -> Positions:
        """Each cell's position in `distinct`."""
        return self._encoded(column)[1]

    def each(self, column: str, function: Callable[[str], float]) -> Numbers:
        """A function of each cell, which is called once for each distinct text."""
        return np.array([function(text) for text in self.distinct(column)], float)[self.codes(column)]

    def has(self, column: str, *texts: str) -> Mask:
        known, codes = self._encoded(column)
        if len(texts) == 1:
            return np.equal(codes, known.get(texts[0], -1))
        wanted = np.zeros(len(known), bool)
        wanted[[known[text] for text in texts if text in known]] = True
        return wanted[codes]

    def is_empty(self, column: str) -> Mask:
        mask: Mask = pc.equal(self.cells[column], "").to_numpy()
        return mask

    def matches(self, column: str, pattern: str) -> Mask:
        found = pc.match_substring_regex(pa.array(self.distinct(column), pa.string()), pattern, ignore_case=True)
        mask: Mask = found.to_numpy(zero_copy_only=False)[self.codes(column)]
        return mask

    def lookup(self, column: str, other: "Table", values: Numbers) -> Numbers:
        """For each row, the value of the row of `other` that has the same text in `column`, or NaN."""
        found = dict(zip(other.cells[column].to_pylist(), values.tolist(), strict=True))
        return self.each(column, lambda text: found.get(text, np.nan))

    def numbers(self, column: str) -> Numbers:
        return self._cast(column, pa.float64(), "a number such as 4.5")

    def minutes(self, column: str) -> Numbers:
        return self._cast(column, pa.timestamp("s"), "a time such as 2150-03-01 14:30:00") / 60

    def _cast(self, column: str, kind: pa.DataType, expected: str) -> Numbers:
        if (key := (column, "cast")) not in self._arrays:
            cells = self.cells[column]
            try:
                values = pc.if_else(pc.equal(cells, ""), None, cells).cast(kind)
            except pa.ArrowInvalid as error:
                raise hab.HabError(f"{self.place}, column {column}: {error}.", f"Give {expected}.") from error
            if kind != pa.float64():
                values = values.cast(pa.int64()).cast(pa.float64())
            self._arrays[key] = values.to_numpy()
        found: Numbers = self._arrays[key]
        return found

    def _encoded(self, column: str) -> tuple[dict[str, int], Positions]:
        if (key := (column, "codes")) not in self._arrays:
            encoded = self.cells[column].combine_chunks().dictionary_encode()
            known = {text: code for code, text in enumerate(encoded.dictionary.to_pylist())}
            self._arrays[key] = known, encoded.indices.to_numpy().astype(np.intp)
        found: tuple[dict[str, int], Positions] = self._arrays[key]
        return found

    @functools.cached_property
    def lines(self) -> pa.Array:
        """Each row as `csv_line` writes it. A library's way of quoting may change, and with it every task's hash."""
        columns = []
        for cells in self._texts.values():
            text = bytes(cells.buffers()[2] or b"")
            if any(mark in text for mark in b'",\r\n'):
                quoted = pc.binary_join_element_wise('"', pc.replace_substring(cells, '"', '""'), '"', "")
                cells = pc.if_else(pc.match_substring_regex(cells, _NEEDS_QUOTES), quoted, cells)
            columns.append(cells)
        return pc.binary_join_element_wise(*columns, ",")


def csv_line(cells: Iterable[str]) -> str:
    return ",".join('"' + cell.replace('"', '""') + '"' if re.search(_NEEDS_QUOTES, cell) else cell for cell in cells)


def joined(texts: pa.Array, separator: str = "") -> pa.Buffer:
    return pc.binary_join(pa.ListArray.from_arrays([0, len(texts)], texts), separator)[0].as_buffer()


def read_table(mimic: Mimic, name: str) -> Table:
    listed = COLUMNS[name].split()
    cells = mimic.table(name, [column for column in listed if not column.endswith("?")])
    present = [column for each in listed if (column := each.rstrip("?")) in cells.column_names]
    cells = cells.select(present)
    if name == "chartevents" and "value" not in present:  # Then a row with no number says nothing.
        cells = cells.filter(pc.not_equal(cells["valuenum"], ""))
    return Table(cells, mimic.place(name))


def rows_with(table: Table, column: str, texts: Collection[str]) -> Table:
    return table.keep(pc.is_in(table.cells[column], pa.array(list(texts), pa.string())))


def tables_of(source: Mapping[str, Table], group: int) -> dict[str, Table]:
    """The rows of one group's patients."""
    patients = [each for each in source["patients"].distinct("subject_id") if group_of(each) == group]
    tables = {name: table for name, table in source.items() if name not in DICTIONARIES}
    return {name: table.keep(table.has("subject_id", *patients)) for name, table in tables.items()}


def fingerprint(tables: Iterable[Table]) -> str:
    digest = hashlib.sha256()
    for table in tables:
        digest.update(joined(table.lines, "\n"))
    return digest.hexdigest()
