"""Building the yes-or-no packages from their publishers' files, with the benchmark's splits, columns and ids."""

import functools
import hashlib
import math
from collections.abc import Iterable, Mapping, Sequence
from importlib.resources import files
from pathlib import Path

import numpy as np

import hab
from hab_automd.packages import Package, as_csv
from hab_automd.physionet2012 import Stays
from hab_automd.splits import TEST_ID_SEED, held_out, opaque_ids
from hab_automd.tables import DataFile
from hab_automd.task.validate import parse_number
from hab_automd.task.verify import AnswerKey

#: What `_package` hashes, for the benchmark's data and split.
_DIABETES_SHA256 = "9e2598935d266c68cf9a13975ec87f28abff05a11d1bb4b1c863301c70042bb5"
_STAYS_SHA256 = "257d27a08abb583bca19edda37d858ad35ddab65b3196a7c785e79e5d572193e"
_ROW_SEED = 4242
#: The benchmark reads the table with pandas, which takes `None`, a test that was not done, for a missing value.
_MISSING = frozenset({"?", "", "None"})
_METRICS = {
    "auroc": "The area under the ROC curve (AUROC) on the test encounters: 0.5 is chance and 1 is perfect.",
    "brier": "The Brier score on the test encounters, which is the mean squared error of the probabilities. Lower is "
    "better.",
    "auroc_and_ece": "Two count, on the test encounters: the area under the ROC curve (AUROC), for which higher is "
    "better, and the expected calibration error (ECE) over 10 bins of equal width, for which lower is better.",
}
#: In the publisher's order. The benchmark drops `weight`, `payer_code` and `medical_specialty`, which are often empty.
_FEATURES = (
    *("race", "gender", "age", "admission_type_id", "discharge_disposition_id", "admission_source_id"),
    *("time_in_hospital", "num_lab_procedures", "num_procedures", "num_medications", "number_outpatient"),
    *("number_emergency", "number_inpatient", "diag_1", "diag_2", "diag_3", "number_diagnoses", "max_glu_serum"),
    *("A1Cresult", "metformin", "repaglinide", "nateglinide", "chlorpropamide", "glimepiride", "acetohexamide"),
    *("glipizide", "glyburide", "tolbutamide", "pioglitazone", "rosiglitazone", "acarbose", "miglitol"),
    *("troglitazone", "tolazamide", "examide", "citoglipton", "insulin", "glyburide-metformin"),
    *("glipizide-metformin", "glimepiride-pioglitazone", "metformin-rosiglitazone", "metformin-pioglitazone"),
    *("change", "diabetesMed"),
)


def readmissions(path: Path, text: str, asked_for: str, facts: hab.Json) -> Package:
    """The task on diabetic patients' encounters. Its variants differ only in the metric that they ask for."""
    tables, key, n_train = _split_encounters(path, text)
    about = _description("readmissions.md", n_train=n_train, n_test=len(key.keys), metric=_METRICS[asked_for])
    return _package(about, tables, key, _DIABETES_SHA256, {**facts, "asked_for": asked_for})


def icu_deaths(stays: Stays, facts: hab.Json) -> Package:
    """The task on intensive-care stays, which trains on set A and tests on the sets B and C."""
    is_train = stays.sets == "a"
    train = np.flatnonzero(is_train).tolist()
    test = sorted(np.flatnonzero(~is_train).tolist(), key=stays.ids.__getitem__)
    ids = list(map(str, stays.ids))
    for stay, name in zip(test, _test_ids("t", len(test)), strict=True):
        ids[stay] = name
    died = stays.died_in_hospital.tolist()
    _check_both_outcomes("The sets of stays", *([died[stay] for stay in side] for side in (train, test)))
    columns = ["record_id", "PredictedProbability", "PredictedLabel"]
    risk = _prevalence(died[stay] for stay in train)
    tables = {
        "train_series.csv": stays.events.take(is_train[stays.events.stay]).as_csv(ids),
        "train_labels.csv": as_csv(["record_id", "label"], ([ids[stay], int(died[stay])] for stay in train)),
        "test_features.csv": stays.events.take(~is_train[stays.events.stay]).as_csv(ids),
        "sample_submission.csv": as_csv(columns, sorted([ids[stay], risk, "0"] for stay in test)),
    }
    key = AnswerKey(columns, [(ids[stay],) for stay in test], [died[stay] for stay in test])
    about = _description("icu_deaths.md", n_train=len(train), n_test=len(test), events=events_description())
    return _package(about, tables, key, _STAYS_SHA256, facts)


def events_description() -> str:
    """What an agent is told of the columns that `Events.as_csv` writes."""
    return _description("events.md").strip()


@functools.lru_cache(maxsize=1)  # The three variants share it.
def _split_encounters(path: Path, text: str) -> tuple[dict[str, bytes], AnswerKey, int]:
    table = DataFile.of_text(path, text)
    encounters, patients = table.whole_numbers("encounter_id", unique=True), table.whole_numbers("patient_nbr")
    labels = [cell == "<30" for cell in table.text("readmitted", among=("<30", ">30", "NO"))]
    features = list(zip(*(_encoded(table.text(name)) for name in _FEATURES), strict=True))

    everyone, readmitted = sorted(set(patients)), {each for each, label in zip(patients, labels, strict=True) if label}
    hidden = {everyone[at] for at in held_out(len(everyone), [each in readmitted for each in everyone])}
    train = [row for row, patient in enumerate(patients) if patient not in hidden]
    test = [row for row, patient in enumerate(patients) if patient in hidden]
    _check_both_outcomes(f"The rows of {path}", *([labels[row] for row in side] for side in (train, test)))
    ids = dict(zip(test, _test_ids("e", len(test)), strict=True))
    shuffled = [test[at] for at in np.random.RandomState(_ROW_SEED).permutation(len(test))]
    columns, risk = ["encounter_id", "PredictedProbability"], _prevalence(labels[row] for row in train)
    tables = {
        "train.csv": as_csv(
            ["encounter_id", "patient_nbr", *_FEATURES, "label"],
            ([encounters[row], patients[row], *features[row], int(labels[row])] for row in train),
        ),
        "test_features.csv": as_csv(["encounter_id", *_FEATURES], ([ids[row], *features[row]] for row in shuffled)),
        "sample_submission.csv": as_csv(columns, ([ids[row], risk] for row in shuffled)),
    }
    return tables, AnswerKey(columns, [(ids[row],) for row in test], [labels[row] for row in test]), len(train)


def _encoded(cells: Sequence[str]) -> list[str]:
    """A column of numbers as it is, and any other as each text's position in alphabetical order."""
    levels = sorted(set(cells) - _MISSING)
    if all(math.isfinite(parse_number(level)) for level in levels):
        codes = {level: repr(parse_number(level)).removesuffix(".0") for level in levels}
    else:
        codes = {level: f"{position}.0" for position, level in enumerate(levels)}
    return [codes.get(cell, "") for cell in cells]


def _test_ids(prefix: str, count: int) -> list[str]:
    return opaque_ids(prefix, count, TEST_ID_SEED, digits=max(4, len(str(count))))


def _prevalence(labels: Iterable[bool]) -> str:
    return str(round(float(np.mean(list(labels))), 6))


def _check_both_outcomes(what: str, train: Sequence[bool], test: Sequence[bool]) -> None:
    if len(set(train)) < 2 or len(set(test)) < 2:
        raise hab.HabError(f"{what} do not give both outcomes in training and in test.", "Is this all of the data?")


def _description(name: str, **blanks: object) -> str:
    return (files("hab_automd.task") / name).read_text("utf-8").format(**blanks)


def _package(about: str, tables: Mapping[str, bytes], key: AnswerKey, published: str, facts: hab.Json) -> Package:
    digest = hashlib.sha256()
    for data in (*tables.values(), key.dump()):
        digest.update(data)
    marks = {"data_sha256": digest.hexdigest(), "as_published": digest.hexdigest() == published}
    if "credit" in facts:
        marks["credit"] = f"{facts['credit']} The task and its split: Auto-MD-bench (MIT)."
    return Package({"description.md": about.encode(), **tables}, key, {**facts, **marks})
