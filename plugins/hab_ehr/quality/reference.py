"""The reference solver: `python3 reference.py DATA ANSWER`.

It runs in the sandbox on the standard library. It knows tests and diagnoses by their names, as a clinician would, and
shares no table with the code that plants errors. Its rules are model-written.
"""

from __future__ import annotations

import csv
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from pathlib import Path

Row = dict[str, str]
Found = Iterator[tuple[Row, str]]

# A name in lower case, its units, and the least and greatest values that a patient could live through.
LIMITS = (
    ("potassium", "meq/l mmol/l", 0.8, 15),
    ("sodium", "meq/l mmol/l", 90, 260),
    ("chloride", "meq/l mmol/l", 40, 200),
    ("bicarbonate", "meq/l mmol/l", 0, 90),
    ("creatinine", "mg/dl", 0, 75),
    ("urea nitrogen", "mg/dl", 0, 450),
    ("calcium, total", "mg/dl", 1.8, 30),
    ("magnesium", "mg/dl", 0, 35),
    ("phosphate", "mg/dl", 0, 50),
    ("albumin", "g/dl", 0, 8),
    ("ph", "units", 6.2, 8.1),
    ("hemoglobin", "g/dl", 0.5, 28),
    ("hematocrit", "%", 1.5, 90),
    ("mcv", "fl", 40, 170),
    ("platelet count", "k/ul", 0, 15000),
    ("white blood cells", "k/ul", 0, 1500),
    ("heart rate", "bpm", 0, 350),
    ("respiratory rate", "insp/min", 0, 150),
    ("o2 saturation pulseoxymetry", "%", 0, 100),
    ("temperature fahrenheit", "°f", 55, 116),
    ("non invasive blood pressure systolic", "mmhg", 0, 380),
)
# The chart's names for laboratory tests, once any "(serum)" is removed.
CHART_NAMES = {
    "hco3": "bicarbonate",
    "bun": "urea nitrogen",
    "calcium non-ionized": "calcium, total",
    "phosphorous": "phosphate",
    "wbc": "white blood cells",
    "lactic acid": "lactate",
    "ph (arterial)": "ph",
}
# The upper limit of normal is at least this for men, and less for women.
MALE_UPPER_LIMIT = {"hemoglobin": 16.5, "hematocrit": 49, "red blood cells": 5.6}
ORGANS = {
    "M": r"prostat|\btest[ie]s\b|testicular|orchitis|epididym|\bpenis|"
    r"\bbalan[io]|erectile|impotence|scrot|\bmale genital",
    "F": r"\buter[iu]|ovar(y|ian)|endometri|\bcervix|vagin|vulv|menopaus|fallopian|pregnan",
}
NEWBORN = r"(?<!not of )newborn|neonatal"
MAX_TABLETS = 20


def number(text: str) -> float | None:
    try:
        return float(text.replace(",", ""))
    except ValueError:
        return None


def grouped(rows: Iterable[Row], *columns: str) -> Iterable[list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[tuple(row[column] for column in columns)].append(row)
    return groups.values()


class Records:
    """The tables. Each measurement and diagnosis gets its `name` from a dictionary."""

    def __init__(self, read: Callable[[str], list[Row]]) -> None:
        self.patients = {row["subject_id"]: row for row in read("patients")}
        self.admissions, self.orders, self.diagnoses = map(read, ("admissions", "prescriptions", "diagnoses_icd"))
        tests = {
            row["itemid"]: row["label"].lower() for row in read("d_labitems") if row.get("fluid", "Blood") == "Blood"
        }
        signs = {row["itemid"]: row["label"].lower().replace(" (serum)", "") for row in read("d_items")}
        titles = {(row["icd_code"], row["icd_version"]): row["long_title"] for row in read("d_icd_diagnoses")}
        self.labs = [row for row in read("labevents") if row["valuenum"] and row["itemid"] in tests]
        self.chart = [row for row in read("chartevents") if row["valuenum"] and row["itemid"] in signs]
        for row in self.labs:
            row["name"] = tests[row["itemid"]]
        for row in self.chart:
            row["name"] = CHART_NAMES.get(signs[row["itemid"]], signs[row["itemid"]])
        for row in self.diagnoses:
            row["name"] = titles.get((row["icd_code"], row["icd_version"]), "").lower()


def impossible_values(records: Records) -> Found:
    limits = {name: (units.split(), low, high) for name, units, low, high in LIMITS}
    for row in (*records.labs, *records.chart):
        if row["name"] in limits:
            units, low, high = limits[row["name"]]
            if row["valueuom"].lower() not in ("", *units) or not low <= float(row["valuenum"]) <= high:
                yield row, f"{row['name']} of {row['valuenum']} {row['valueuom']}"
    for row in records.orders:
        if row["form_unit_disp"] in ("TAB", "CAP") and (number(row["form_val_disp"]) or 0) > MAX_TABLETS:
            yield row, f"{row['form_val_disp']} tablets of {row['drug']} at once"
    pressures = (row for row in records.chart if row["name"].startswith("non invasive blood pressure"))
    for rows in grouped(pressures, "subject_id", "charttime"):
        values = {row["name"].split()[-1]: float(row["valuenum"]) for row in rows}
        if values.get("diastolic", 0) > values.get("systolic", 1000):
            yield from ((row, "diastolic over systolic") for row in rows if not row["name"].endswith("mean"))


def conflicts(records: Records) -> Found:
    for rows in grouped(records.labs, "specimen_id", "itemid"):
        if len({float(row["valuenum"]) for row in rows}) > 1:
            yield rows[0], f"two results of {rows[0]['name']} on one specimen"
    for rows in grouped(records.labs, "specimen_id"):
        values = {row["name"]: float(row["valuenum"]) for row in rows}
        hemoglobin, hematocrit, mchc = (values.get(name) for name in ("hemoglobin", "hematocrit", "mchc"))
        if hemoglobin and hematocrit and mchc and not 0.9 < 100 * hemoglobin / hematocrit / mchc < 1.1:
            yield next(row for row in rows if row["name"] == "hemoglobin"), "the red-cell indices do not fit"
    results = defaultdict(list)
    for row in records.labs:
        results[row["subject_id"], row["charttime"], row["name"]].append(float(row["valuenum"]))
    for row in records.chart:
        in_lab, value = results.get((row["subject_id"], row["charttime"], row["name"])), float(row["valuenum"])
        if in_lab and "temperature" not in row["name"] and all(abs(value - each) > 0.1 * value for each in in_lab):
            yield row, f"{row['name']} is {value:g} in the chart and {in_lab[0]:g} in the laboratory"
    for rows in grouped((row for row in records.chart if row["name"] == "daily weight"), "subject_id"):
        for first in rows:
            for second in rows:
                gap = datetime.fromisoformat(second["charttime"]) - datetime.fromisoformat(first["charttime"])
                if abs(gap.total_seconds()) <= 7200 and float(second["valuenum"]) > 1.15 * float(first["valuenum"]):
                    yield second, f"weighs {first['valuenum']} and {second['valuenum']} kg within two hours"


def demographics(records: Records) -> Found:
    signs = []
    for row in records.labs:
        if row["name"] in MALE_UPPER_LIMIT and (upper := number(row["ref_range_upper"])):
            signs.append((row, "M" if upper >= MALE_UPPER_LIMIT[row["name"]] else "F"))
    for row in records.diagnoses:
        if "family history" not in row["name"]:
            signs += [(row, sex) for sex, organs in ORGANS.items() if re.search(organs, row["name"])]
    signs += [(row, "F") for row in records.orders if row["route"] in ("VG", "PV")]
    votes = Counter((row["subject_id"], sex) for row, sex in signs)
    married = {row["subject_id"] for row in records.admissions if row["marital_status"] not in ("", "SINGLE")}
    for subject, patient in records.patients.items():
        recorded, age = patient["gender"], number(patient["anchor_age"]) or 0
        other = "F" if recorded == "M" else "M"
        if votes[subject, other] > 1 + votes[subject, recorded]:
            yield patient, "the record is that of the other sex"
        else:
            yield from (
                (row, "of the other sex") for row, sex in signs if row["subject_id"] == subject and sex == other
            )
        if age < 14 and subject in married:
            yield patient, f"has been married at the age of {age:g}"
        for row in records.diagnoses:
            if row["subject_id"] == subject and age > 1 and re.search(NEWBORN, row["name"]):
                yield row, f"{row['name']} at the age of {age:g}"


def solve(read: Callable[[str], list[Row]]) -> dict[str, str]:
    """The wrong rows, each with a reason."""
    records = Records(read)
    return {row["row_id"]: why for rule in (impossible_values, conflicts, demographics) for row, why in rule(records)}


def main(data: Path, answer: Path) -> None:
    def read(name: str) -> list[Row]:
        with (data / f"{name}.csv").open(encoding="utf-8", newline="") as file:
            return list(csv.DictReader(file))

    found = solve(read)
    answer.write_text("".join(f"{row}\n" for row in found))
    for row, why in found.items():
        print(row, ascii(why)[1:-1])


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
