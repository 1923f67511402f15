"""A ridge-penalised Cox model with piecewise-linear effects, which runs inside a task's sandbox.

Usage: python3 cox.py DATA_FOLDER SUBMISSION
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

Array = NDArray[np.float64]
_KNOTS = (0.1, 0.3, 0.5, 0.7, 0.9)
_PENALTIES = (1.0, 10.0, 100.0, 1000.0)
_FOLDS = 5


def design(train: Any, test: Any) -> tuple[Array, Array]:
    """Standardised columns: each feature, its hinges at the training quantiles, and whether it is missing."""
    both = pd.get_dummies(pd.concat([train[test.columns], test]).drop(columns="patient_id"), dtype=float)
    columns = []
    for values in both.to_numpy(float).T:
        known = values[: len(train)][~np.isnan(values[: len(train)])]
        if known.size:
            filled = np.nan_to_num(values, nan=float(np.median(known)))
            knots = [knot for knot in np.unique(np.quantile(known, _KNOTS, method="lower")) if knot > known.min()]
            columns += [filled, np.isnan(values), *(np.maximum(filled - knot, 0) for knot in knots)]
    x = np.column_stack(columns)
    x = x[:, x[: len(train)].std(axis=0) > 0]
    x = (x - x[: len(train)].mean(axis=0)) / x[: len(train)].std(axis=0)
    return x[: len(train)], x[len(train) :]


class SurvivalData:
    """Patients in ascending order of time, with Breslow's treatment of ties."""

    def __init__(self, x: Array, time: Array, event: Array) -> None:
        order = np.argsort(time, kind="stable")
        self.x, self.time, self.event = x[order], time[order], event[order]
        self._first_tied = np.searchsorted(self.time, self.time, "left")

    def part(self, chosen: NDArray[np.bool_]) -> "SurvivalData":
        return SurvivalData(self.x[chosen], self.time[chosen], self.event[chosen])

    def log_likelihood(self, beta: Array) -> float:
        return float(self.event @ (self.x @ beta - np.log(self._at_risk(np.exp(self.x @ beta)))))

    def cumulative_hazard(self, beta: Array, times: Array) -> Array:
        steps = np.cumsum(self.event / self._at_risk(np.exp(self.x @ beta)))
        return np.concatenate([[0.0], steps])[np.searchsorted(self.time, times, "right")]

    def fit(self, penalty: float) -> Array:
        """Newton's method, halving a step that overshoots."""

        def objective(beta: Array) -> float:
            return self.log_likelihood(beta) - penalty * float(beta @ beta) / 2

        beta: Array = np.zeros(self.x.shape[1])
        for _ in range(50):
            risk = np.exp(self.x @ beta)
            expected = risk * self.cumulative_hazard(beta, self.time)
            means = (self._at_risk(risk[:, None] * self.x) / self._at_risk(risk)[:, None])[self.event == 1]
            information = (self.x.T * expected) @ self.x - means.T @ means + penalty * np.eye(len(beta))
            step = np.linalg.solve(information, self.x.T @ (self.event - expected) - penalty * beta)
            reached = objective(beta)
            while np.abs(step).max() > 1e-4 and not objective(beta + step) >= reached:
                step /= 2
            beta = beta + step
            if np.abs(step).max() <= 1e-4:
                break
        return beta

    def _at_risk(self, values: Array) -> Array:
        """For each patient, the sum of `values` over those who were followed at least as long."""
        return np.cumsum(values[::-1], axis=0)[::-1][self._first_tied]


def best_penalty(patients: SurvivalData) -> float:
    """The penalty with the highest cross-validated partial likelihood."""
    fold = np.arange(len(patients.time)) % _FOLDS
    pairs = [(patients.part(fold != k), patients.part(fold == k)) for k in range(_FOLDS)]
    return max(
        _PENALTIES,
        key=lambda penalty: sum(validation.log_likelihood(training.fit(penalty)) for training, validation in pairs),
    )


def main(data: Path, submission: Path) -> None:
    train, test, grid = (pd.read_csv(data / f"{name}.csv") for name in ("train", "test_features", "time_grid"))
    x_train, x_test = design(train, test)
    patients = SurvivalData(x_train, train["duration"].to_numpy(float), train["event"].to_numpy(float))
    penalty = best_penalty(patients)
    beta = patients.fit(penalty)
    curves = np.exp(-np.outer(np.exp(x_test @ beta), patients.cumulative_hazard(beta, grid["time"].to_numpy(float))))
    pd.DataFrame(curves, index=test["patient_id"], columns=grid["column"]).to_csv(submission, float_format="%.8f")
    print(f"Fitted {len(beta)} coefficients to {len(train)} patients with a penalty of {penalty:g}.")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:3]))
