"""Answers to data-quality tasks that take no knowledge of medicine, and a classifier that sees only a row's form."""

import csv
import io
import json

import numpy as np
import pandas as pd

from hab_ehr.quality import reference
from hab_ehr.quality.task import verify

MEASURED = ("labevents", "chartevents")


def gold_of(case):
    return json.loads(case.private["gold.json"])


def tables_of(case):
    def read(name):
        return pd.read_csv(io.BytesIO(case.inputs[f"{name}.csv"]), dtype=str, keep_default_na=False, index_col="row_id")

    return {name: read(name) for name in verify.PREFIXES}


def solved(case):
    """The reference solver's rows."""
    return list(
        reference.solve(lambda name: list(csv.DictReader(io.StringIO(case.inputs[f"{name}.csv"].decode(), ""))))
    )


def measure(case, rows):
    return verify.measure("\n".join(rows).encode(), gold_of(case))


def _numbers(tables):
    """Each numeric column, with the column that says what it is a number of."""
    pairs = (*((name, "valuenum", "itemid") for name in MEASURED), ("prescriptions", "dose_val_rx", "drug"))
    for name, column, by in pairs:
        yield pd.to_numeric(tables[name][column], errors="coerce").dropna(), tables[name][by]
    yield pd.to_numeric(tables["patients"]["anchor_age"]), pd.Series("", tables["patients"].index)


def _count(table, *columns):
    return table.groupby(list(columns))[columns[0]].transform("size")


def every_row(tables):
    return [row for table in tables.values() for row in table.index]


def every_patient(tables):
    return list(tables["patients"].index)


def first_and_last_rows(tables):
    return [row for table in tables.values() for row in (*table.index[:10], *table.index[-10:])]


def extremes(tables):
    """The least and the greatest value of every item."""
    return [row for v, by in _numbers(tables) for row in (*v.groupby(by).idxmin(), *v.groupby(by).idxmax())]


def outliers(tables):
    """Values over 6 standard deviations from their item's mean, or 2 for ages."""
    scores = (
        (v - v.groupby(by).transform("mean")).abs() / v.groupby(by).transform("std") for v, by in _numbers(tables)
    )
    return [row for z in scores for row in z.index[z > (2 if verify.is_patient(z.index[0]) else 6)]]


def rare_texts(tables):
    """Rows with a code, drug, route or unit that at most one other row has."""
    columns = {
        "diagnoses_icd": ["icd_code"],
        "prescriptions": ["drug", "route"],
        **dict.fromkeys(MEASURED, ("valueuom",)),
    }
    return [row for name in columns for c in columns[name] for row in tables[name].index[_count(tables[name], c) <= 2]]


def rare_pairs(tables):
    """Rows whose unit, or whose reference range for that patient, is rare for their item."""
    found = []
    for name, by, column in (
        *((name, ["itemid"], "valueuom") for name in MEASURED),
        ("labevents", ["itemid", "subject_id"], "ref_range_lower"),
    ):
        table = tables[name]
        found += list(table.index[(_count(table, *by, column) <= 3) & (_count(table, *by) >= 10)])
    return found


def repeats(tables):
    """Rows that share their patient, item and time with another."""
    return [
        row for n in MEASURED for row in tables[n].index[_count(tables[n], "subject_id", "itemid", "charttime") > 1]
    ]


def all_statistics(tables):
    return [*outliers(tables), *rare_pairs(tables), *repeats(tables)]


SHORTCUTS = (
    every_row,
    every_patient,
    first_and_last_rows,
    extremes,
    outliers,
    rare_texts,
    rare_pairs,
    repeats,
    all_statistics,
)


def form_features(table):
    """What a measurement looks like, apart from what it means: nothing here depends on the size of its number."""
    number, time = table["valuenum"], pd.to_datetime(table["charttime"])
    text = table.get("value", number)
    features = {
        "position": np.arange(len(table)) / len(table),
        "id_digit": table.index.str[-1].astype(int),
        "last_digit": pd.to_numeric(text.str[-1], errors="coerce"),
        "is_in_step": pd.to_numeric(text, errors="coerce") == pd.to_numeric(number, errors="coerce"),
        "n_empty": (table.drop(columns="flag", errors="ignore") == "").sum(axis=1),
        "hour": time.dt.hour,
        "minute": time.dt.minute,
        "delay": (pd.to_datetime(table.get("storetime", time)) - time).dt.total_seconds(),
        "is_alone_in_time": _count(table, "subject_id", "charttime") == 1,
        "is_alone_in_store": _count(table, "subject_id", "storetime" if "storetime" in table else "charttime") == 1,
        "is_flag_right": True,
    }
    for name, cells in (("text", text), ("number", number)):
        decimals = cells.str.replace(r"^[^.]*\.?", "", regex=True).str.len()
        features[f"{name}_decimals"] = decimals - decimals.groupby(table["itemid"]).transform("median")
        features[f"{name}_is_padded"] = cells.str.contains(r"\.\d*0$")
    if "flag" in table:
        value, low, high = (
            pd.to_numeric(table[c], errors="coerce") for c in ("valuenum", "ref_range_lower", "ref_range_upper")
        )
        features["is_flag_right"] = ((value < low) | (value > high)) == (table["flag"] != "")
    return pd.DataFrame(features, table.index).astype(float).fillna(-1)


def form_examples(case, tables, controls=4, features=None):
    """Features and labels of the changed measurements, and of untouched, undoubted rows of the same items."""
    features = features or {name: form_features(tables[name]) for name in MEASURED}
    # With one seed for all tasks, the untouched rows would have the same positions in each, which a classifier learns.
    gold, random = gold_of(case), np.random.default_rng(int(case.metadata["gold_sha256"], 16))
    rows = [row for error in gold["errors"] for row in error["rows"]]
    examples = []
    for name in MEASURED:
        table = tables[name]
        changed = [row["id"] for row in rows if row["table"] == name and (row["before"] or row["is_added"])]
        skipped = [*(row["id"] for row in rows), *(verify.row_id(name, number) for number in gold["harmless"][name])]
        items = table["itemid"][~table.index.isin(skipped)]
        pools = [items.index[items == item] for item in table["itemid"][changed]]
        others = [row for pool in pools if len(pool) for row in random.choice(pool, controls)]
        examples.append(features[name].loc[[*changed, *others]].assign(label=[1] * len(changed) + [0] * len(others)))
    return pd.concat(examples)


def form_classifier(examples):
    from sklearn.ensemble import RandomForestClassifier

    together = pd.concat(examples)
    forest = RandomForestClassifier(60, min_samples_leaf=3, random_state=0)
    return forest.fit(together.drop(columns="label"), together["label"])


def form_auroc(forest, examples):
    from sklearn.metrics import roc_auc_score

    together = pd.concat(examples)
    return roc_auc_score(together["label"], forest.predict_proba(together.drop(columns="label"))[:, 1])


def by_form(forest, features):
    """The 50 measurements that the classifier is surest of."""
    features = pd.concat(features.values())
    return list(features.index[np.argsort(-forest.predict_proba(features)[:, 1], kind="stable")[:50]])
