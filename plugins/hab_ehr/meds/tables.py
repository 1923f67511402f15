"""The raw tables of one group of patients: the files that the agent gets, and their rows for the conversion."""

from collections.abc import Mapping

import pyarrow as pa
import pyarrow.compute as pc

import hab
from hab_automd.packages import as_csv
from hab_ehr.mimic import Mimic

#: Every column that some seed's requirements name.
COLUMNS = {
    "patients": "subject_id gender anchor_age anchor_year dod",
    "admissions": "subject_id hadm_id admittime dischtime deathtime edregtime admission_type admission_location "
    "discharge_location insurance language marital_status race",
    "labevents": "subject_id hadm_id itemid charttime storetime value valuenum valueuom flag",
    "diagnoses_icd": "subject_id hadm_id seq_num icd_code icd_version",
    "prescriptions": "subject_id starttime stoptime drug_type drug formulary_drug_cd dose_val_rx dose_unit_rx route",
    "icustays": "subject_id first_careunit last_careunit intime outtime los",
    "d_labitems": "itemid label fluid",
    "d_icd_diagnoses": "icd_code icd_version long_title",
}
#: The columns by which a row finds its match in these tables.
KEYS = {"admissions": ("hadm_id",), "d_labitems": ("itemid",), "d_icd_diagnoses": ("icd_code", "icd_version")}
#: A dictionary keeps only the entries that this table's column has.
_USED_BY = {"d_labitems": ("labevents", "itemid"), "d_icd_diagnoses": ("diagnoses_icd", "icd_code")}
#: A row makes at most two events, and the grader reads a million.
_MAX_ROWS = 250_000

type Row = Mapping[str, str]


def read_tables(mimic: Mimic) -> dict[str, pa.Table]:
    return {name: mimic.table(name, columns.split()) for name, columns in COLUMNS.items()}


class GroupTables:
    """The rows of some patients."""

    def __init__(self, mimic: Mimic, source: Mapping[str, pa.Table], subjects: list[str]) -> None:
        self.place = mimic.place
        tables = {name: _having(source[name], "subject_id", subjects) for name in COLUMNS if name not in _USED_BY}
        if sum(map(len, tables.values())) > _MAX_ROWS:
            cause = f"A task's {len(subjects):,} patients are over the limit of {_MAX_ROWS:,} rows in all."
            raise hab.HabError(cause, "Give a folder with fewer patients.")
        for name, (user, column) in _USED_BY.items():
            tables[name] = _having(source[name], column, [cell.strip() for cell in tables[user][column].to_pylist()])
        self.files = {
            f"{name}.csv": as_csv(table.column_names, zip(*table.to_pydict().values(), strict=True))
            for name, table in tables.items()
        }
        #: The needed columns, trimmed.
        self.rows = {name: _trimmed(table.select(COLUMNS[name].split())) for name, table in tables.items()}
        self._by_key = {name: self._index(name, key) for name, key in KEYS.items()}

    def cell(self, row: Row, column: str) -> str:
        """`column` may be `TABLE.COLUMN`."""
        if column in row:
            return row[column]
        table, _, column = column.partition(".")
        return self._by_key[table].get(tuple(row[each] for each in KEYS[table]), {}).get(column, "")

    def _index(self, name: str, key: tuple[str, ...]) -> dict[tuple[str, ...], Row]:
        index: dict[tuple[str, ...], Row] = {}
        for row in self.rows[name]:
            if index.setdefault(value := tuple(row[column] for column in key), row) is not row:
                cause = f"{self.place(name)} has the {' and '.join(key)} {' '.join(value)!r} twice."
                raise hab.HabError(cause, "Remove one of the rows.")
        return index


def _having(table: pa.Table, column: str, values: list[str]) -> pa.Table:
    return table.filter(pc.is_in(pc.utf8_trim_whitespace(table[column]), pa.array(values, pa.string())))


def _trimmed(table: pa.Table) -> list[Row]:
    columns = ([cell.strip() for cell in column.to_pylist()] for column in table.columns)
    names = table.column_names
    return [dict(zip(names, cells, strict=True)) for cells in zip(*columns, strict=True)]
