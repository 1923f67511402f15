"""The reference solver: `python3 reference.py DATA_FOLDER ANSWER`. It runs in the sandbox, and imports nothing of hab.

It reads the requirements from the words that the agent gets, and converts with pandas, so it checks both the
instruction and the answer key.
"""

import json
import re
import sys
import tarfile
import tempfile
from pathlib import Path
from typing import Any

import meds
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

_MATCHES = {
    "diagnoses_icd": {"admissions": ["hadm_id"], "d_icd_diagnoses": ["icd_code", "icd_version"]},
    "labevents": {"d_labitems": ["itemid"]},
}


def find(pattern: str, text: str) -> tuple[str, ...]:
    found = re.search(pattern, text)
    return found.groups() if found else ()


def read_table(folder: Path, name: str) -> Any:
    table = pd.read_csv(folder / f"{name}.csv", dtype=object, keep_default_na=False).map(str.strip)
    for other, key in _MATCHES.get(name, {}).items():
        matched = read_table(folder, other).add_prefix(f"{other}.")
        table = table.merge(matched, how="left", left_on=key, right_on=[f"{other}.{column}" for column in key])
    return table.fillna("").astype(object)


def chosen_rows(folder: Path, words: str) -> Any:
    table, *names = re.findall(r"`(.+?)`", words)
    rows = read_table(folder, table)
    if "is not empty" in words:
        return rows[rows[names[0]] != ""]
    if "is at most" in words:
        return rows[rows[names[0]].astype(int) <= int(names[1])]
    return rows[rows[names[0]] == names[1]] if names else rows


def times(rows: Any, words: str) -> Any:
    text = pd.Series("", rows.index, dtype=object)
    if day := find(r"YEAR(-\S+)", words):
        text = (rows.anchor_year.astype(int) - rows.anchor_age.astype(int)).astype(str) + day[0]
    else:
        for column in re.findall(r"`(.+?)`", words):
            text = text.where(text != "", rows[column])
    time = pd.to_datetime(text, format="ISO8601").astype("datetime64[us]")
    return time.dt.normalize() + pd.Timedelta(clock[0]) if (clock := find(r", at (\S+)", words)) else time


def codes(rows: Any, template: str, text: str) -> Any:
    (empty,) = find(r"Write `(\w+)` for an empty cell", text)
    code = pd.Series("", rows.index, dtype=object)
    for literal, column, length in re.findall(r"([^{]+)(?:\{([\w.]+):?(\d?)\})?", template):
        code = code + literal
        if column:
            cells = rows[column].str[: int(length)] if length else rows[column]
            code = code + (cells.str.upper() if "in upper case" in text else cells).replace("", empty)
    return code


def events_of(folder: Path, rule: dict[str, str], text: str) -> Any:
    rows = chosen_rows(folder, rule["Rows"])

    def cells(title: str) -> Any:
        column = find(r"`(.+?)`", rule.get(title, ""))
        return rows[column[0]].where(rows[column[0]] != "") if column else pd.Series(None, rows.index, dtype=object)

    factor = find(r"times (\d+)", rule.get("Numeric value", "")) or ("1",)
    number = pd.to_numeric(cells("Numeric value"), errors="coerce") * int(factor[0])
    number = number.where(number.abs() != float("inf"))
    words = cells("Text value")
    events = pd.DataFrame(
        {
            "subject_id": rows.subject_id.astype("int64"),
            "time": times(rows, rule["Time"]),
            "code": codes(rows, rule["Code"].strip("`"), text),
            "numeric_value": number.astype("float32"),
            "text_value": words.where(number.isna()) if "only if" in rule.get("Text value", "") else words,
            "description": cells("Description"),
        }
    )
    return events if "static" in rule["Time"] else events.dropna(subset="time")


def cohort(folder: Path, text: str) -> Any:
    patients = read_table(folder, "patients")[["subject_id", "anchor_age", "anchor_year"]].astype("int64")
    if limit := find(r"whose `anchor_age` is (under|over) (\d+)", text):
        age = patients.anchor_age
        patients = patients[~(age < int(limit[1]) if limit[0] == "under" else age > int(limit[1]))]
    order, held_out, tuning = find(r"patients by (.+), in ascending order.\s+Put the last (\d+) .*? the (\d+) ", text)
    patients = patients.sort_values(re.findall(r"`(.+?)`", order))
    n_train = len(patients) - int(held_out) - int(tuning)
    return patients.assign(split=["train"] * n_train + ["tuning"] * int(tuning) + ["held_out"] * int(held_out))


def write(table: Any, schema: Any, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    arrow = pa.Table.from_pandas(table, pa.schema(f for f in schema.schema() if f.name in table), preserve_index=False)
    schema.validate(arrow)
    pq.write_table(arrow, path)


def solve(folder: Path, text: str, answer: Path) -> None:
    rules = [dict(re.findall(r"^- (.+?): (.+)", section, re.MULTILINE)) for section in text.split("\n### ")[1:]]
    patients = cohort(folder, text)
    events = pd.concat([events_of(folder, rule, text) for rule in rules]).merge(patients[["subject_id", "split"]])
    if "keep only one" in text:
        events = events.drop_duplicates(meds.DataSchema.columns())
    events = events.sort_values(["subject_id", "time"], na_position="first")
    name, version = find(r'`dataset_name` "(.+?)" and the `dataset_version` "(.+?)"', text)
    with tempfile.TemporaryDirectory() as scratch, tarfile.open(answer, "w") as archive:
        root = Path(scratch)
        for split, shard in events.groupby("split"):
            write(shard, meds.DataSchema, root / meds.data_subdirectory / split / "0.parquet")
        write(events.drop_duplicates("code"), meds.CodeMetadataSchema, root / meds.code_metadata_filepath)
        write(patients, meds.SubjectSplitSchema, root / meds.subject_splits_filepath)
        about = {"dataset_name": name, "dataset_version": version, "meds_version": meds.__version__}
        (root / meds.dataset_metadata_filepath).write_text(json.dumps(about))
        archive.add(root, ".", filter=lambda member: member.replace(mtime=0, uid=0, gid=0, deep=False))
    print(f"Wrote {len(events)} events of {len(patients)} patients.")


if __name__ == "__main__":
    data = Path(sys.argv[1])
    solve(data, (data / "requirements.md").read_text("utf-8"), Path(sys.argv[2]))
