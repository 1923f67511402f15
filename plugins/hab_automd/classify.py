"""Logistic regression and gradient boosting for a yes-or-no task, which run inside the task's sandbox.

Usage: python3 classify.py DATA_FOLDER SUBMISSION MODEL...
"""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import expit, ndtri
from sklearn.ensemble import HistGradientBoostingClassifier  # type: ignore[import-untyped]
from sklearn.linear_model import LogisticRegression  # type: ignore[import-untyped]

Array = NDArray[np.float64]


def summaries(series: Any) -> Any:
    """A row for each stay: every parameter's level, spread and trend, and how often and how lately it was measured."""
    series = series.dropna().sort_values("minutes", kind="stable")
    groups = series.groupby(["record_id", "parameter"])
    table = groups["value"].agg(["count", "first", "last", "min", "max", "mean", "std"])
    late = series[series["minutes"] > series["minutes"].max() * 0.75].groupby(["record_id", "parameter"])["value"]
    table = table.assign(
        total=table["count"] * table["mean"],
        change=table["last"] - table["first"],
        last_time=groups["minutes"].max(),
        late_mean=late.mean(),
    ).unstack()
    return table.fillna({column: 0 for column in table if column[0] == "count"})


def logistic(train: Array, labels: Array, test: Array) -> Array:
    """Ridge regression on each feature's normal score, that score's size, and whether the feature is missing."""
    columns = []
    for values in np.vstack([train, test]).T:
        known = np.sort(values[: len(train)][~np.isnan(values[: len(train)])])
        rank = np.searchsorted(known, values, "left") + np.searchsorted(known, values, "right")
        score = np.where(np.isnan(values), 0, ndtri((rank + 1) / (2 * len(known) + 2)))
        columns += [score, np.abs(score), np.isnan(values)]
    x = np.array(columns, np.float32).T
    x -= x[: len(train)].mean(axis=0)
    model = LogisticRegression(alpha=200, max_iter=500).fit(x[: len(train)], labels)
    return np.asarray(model.decision_function(x[len(train) :]), float)


def boosting(train: Array, labels: Array, test: Array) -> Array:
    model = HistGradientBoostingClassifier(
        learning_rate=0.04,
        max_iter=200,
        max_depth=4 if len(train) < 20_000 else 6,
        l2_regularization=10,
        max_features=0.15,
        max_bins=32,
        early_stopping=False,
        random_state=0,
    )
    return np.asarray(model.fit(train, labels).decision_function(test), float)


#: Each gives the log-odds of the test rows.
MODELS = {"logistic": logistic, "boosting": boosting}


def predict(train: Any, labels: Any, test: Any, models: Sequence[str]) -> Array:
    """The test rows' probabilities, from the mean log-odds of the models."""
    both = pd.get_dummies(pd.concat([train, test.reindex(columns=train.columns)]), dtype=float).to_numpy(float)
    both = both[:, ~np.isnan(both[: len(train)]).all(axis=0)]
    odds = [MODELS[name](both[: len(train)], labels.to_numpy(float), both[len(train) :]) for name in models]
    return np.asarray(expit(np.mean(odds, axis=0)))


def _table(data: Path, name: str) -> Any:
    path = data / f"{name}.parquet"
    return pd.read_parquet(path) if path.exists() else pd.read_csv(path.with_suffix(".csv"))


def main(data: Path, path: Path, models: Sequence[str]) -> None:
    submission = _table(data, "sample_submission")
    key, test = submission.columns[0], _table(data, "test_features")
    if "parameter" in test:
        labels = _table(data, "train_labels").set_index(key)["label"]
        train, test = summaries(_table(data, "train_series")).reindex(labels.index), summaries(test)
    else:
        train, test = _table(data, "train"), test.set_index(key)
        train, labels = train[test.columns], train["label"]
    submission["PredictedProbability"] = risk = predict(train, labels, test.reindex(submission[key]), models)
    if "PredictedLabel" in submission:
        # Sensitivity equals positive predictive value when as many are flagged as have the outcome.
        submission["PredictedLabel"] = (risk >= np.quantile(risk, 1 - labels.mean())).astype(int)
    submission.to_csv(path, index=False, float_format="%.6f")
    print(f"Fitted {' and '.join(models)} to {len(train)} rows of {train.shape[1]} features.")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:])
