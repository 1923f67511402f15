"""Building survival packages from source tables, with the benchmark's splits, ids and time grid."""

import hashlib
import itertools
from collections.abc import Mapping, Sequence
from importlib.resources import files
from pathlib import Path

import numpy as np
from attrs import frozen

import hab
from hab_automd.cohorts import COHORTS
from hab_automd.packages import Package, as_csv
from hab_automd.splits import TEST_ID_SEED, held_out, opaque_ids
from hab_automd.tables import DataFile
from hab_automd.task.survival import KaplanMeier, Outcome
from hab_automd.task.verify import AnswerKey

_SIZE_CLASSES = {"<=20": 1.0, "20-50": 2.0, ">50": 3.0}
_BREAST_FEATURES = ("age", "meno", "sizecat", "grade", "nodes", "pgr", "er", "hormon")


@frozen
class Patients:
    """A source table as numbers. Each row has the features, the duration and the event."""

    features: Sequence[str]
    rows: Sequence[Sequence[float]]


def build(name: str, tables: Mapping[str, Path], test_rows: Path | None = None) -> Package:
    """The package of one of `COHORTS`. A file of test rows, if it lists any for this task, replaces the split."""
    cohort = COHORTS[name]
    trained_on, *others = (_patients(table, DataFile.read(tables[table])) for table in cohort.tables)
    tested_on = others[0] if others else trained_on
    chosen = _listed_test_rows(test_rows, name, len(tested_on.rows)) if test_rows else {}
    chosen = chosen or split(name, [bool(row[-1]) for row in tested_on.rows])
    test = {patient: tested_on.rows[row] for row, patient in chosen.items()}
    count = len(trained_on.rows)
    ids = opaque_ids("r", count, 7) if cohort.tables[0] == "rotterdam" else list(map(str, range(count)))
    train_rows = [row for row in range(count) if others or row not in chosen]
    train = {
        ids[row]: trained_on.rows[row]
        for row in (sorted(train_rows, key=ids.__getitem__) if name == "rotterdam" else train_rows)
    }

    outcomes = [Outcome(row[-2], bool(row[-1])) for row in train.values()]
    grid = time_grid(outcomes)
    if len(grid) < 2 or not test:
        raise hab.HabError(f"{tables[cohort.tables[0]]} has too few events to make a task.", "Is it the whole table?")
    columns = ["patient_id", *(f"t_{index:03d}" for index in range(len(grid)))]
    curve = [round(level, 6) for level in map(KaplanMeier(outcomes).at, grid)]
    description = (files("hab_automd.task") / "description.md").read_text("utf-8")
    public = {
        "description.md": description.format(
            cohort=cohort, n_train=len(train), n_test=len(test), last_column=columns[-1]
        ).encode(),
        "train.csv": _patients_csv([*trained_on.features, "duration", "event"], train),
        "test_features.csv": _patients_csv(trained_on.features, test),
        "time_grid.csv": as_csv(["column", "time"], zip(columns[1:], grid, strict=True)),
        "sample_submission.csv": as_csv(columns, ([patient, *curve] for patient in test)),
    }
    durations = [float(_cell(row[-2])) for row in test.values()]
    key = AnswerKey(
        columns, [(patient,) for patient in test], [bool(row[-1]) for row in test.values()], durations, grid
    )
    digest = hashlib.sha256(
        public["train.csv"] + _patients_csv([*trained_on.features, "duration", "event"], test)
    ).hexdigest()
    return Package(public, key, {**cohort.facts, "data_sha256": digest, "as_published": digest == cohort.sha256})


def split(name: str, events: Sequence[bool]) -> dict[int, str]:
    """The test patients' rows in their source table and their ids, in order of id."""
    if name == "rotterdam_gbsg":
        ids = dict(enumerate(opaque_ids("g", len(events), 11)))
    elif name == "rotterdam":
        named = opaque_ids("r", len(events), 7)
        ids = {row: named[row] for row in held_out(len(events), events)}
    else:
        rows = held_out(len(events))
        prefix, rows = ("m", rows) if name == "metabric" else ("t", sorted(rows))
        ids = dict(zip(rows, opaque_ids(prefix, len(rows), TEST_ID_SEED), strict=True))
    return dict(sorted(ids.items(), key=lambda pair: pair[1]))


def time_grid(outcomes: Sequence[Outcome]) -> list[float]:
    times = [duration for duration, event in outcomes if event]
    return sorted({0.0, *map(float, np.quantile(times, np.linspace(0, 1, 100)))}) if times else []


def _listed_test_rows(path: Path, name: str, count: int) -> dict[int, str]:
    table = DataFile.read(path)
    lines = zip(table.text("task"), table.numbers("source_row"), table.text("patient_id"), strict=True)
    listed = [(row, patient) for task, row, patient in lines if task.lower() == name]
    chosen = {int(row): patient for row, patient in listed if row.is_integer() and 0 <= row < count}
    if len(set(chosen.values())) < len(listed):
        raise hab.HabError(f"{path} has rows of {name} that repeat or are not in its table.", "Fix or remove the file.")
    return chosen


def _patients(name: str, table: DataFile) -> Patients:
    columns: list[Sequence[float]]
    if name not in ("rotterdam", "gbsg"):
        features: Sequence[str] = list(itertools.takewhile(table.columns.__contains__, map("x{}".format, range(99))))
        columns = [*map(table.numbers, features or ["x0"]), table.times("duration"), table.flags("event")]
    else:
        features = _BREAST_FEATURES
        if name == "rotterdam":
            sizes = [_SIZE_CLASSES[size] for size in table.text("size", among=_SIZE_CLASSES)]
            durations = list(map(min, table.times("rtime"), table.times("dtime")))
            events = list(map(max, table.flags("recur"), table.flags("death")))
        else:
            sizes = [1.0 + (size > 20) + (size > 50) for size in table.numbers("size")]
            durations, events = table.times("rfstime"), table.flags("status")
        columns = [*(sizes if each == "sizecat" else table.numbers(each) for each in features), durations, events]
    # The benchmark stores DeepSurv's tables in single precision, which affects METABRIC's time grid.
    return Patients(features, np.array(columns, dtype=np.float32).T.tolist())


def _patients_csv(columns: Sequence[str], patients: Mapping[str, Sequence[float]]) -> bytes:
    rows = ([patient, *map(_cell, row[: len(columns)])] for patient, row in patients.items())
    return as_csv(["patient_id", *columns], rows)


def _cell(value: float) -> str:
    return str(int(value)) if value.is_integer() else np.format_float_positional(np.float32(value))
