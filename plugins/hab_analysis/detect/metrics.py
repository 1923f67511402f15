"""A detector's metrics, with 95% intervals from a bootstrap over patients."""

import functools
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from attrs import frozen
from numpy.typing import NDArray
from scipy import sparse, special

from hab_analysis.results import stats

type FloatArray = NDArray[np.float64]
type BoolArray = NDArray[np.bool_]

FALSE_ALARM_RATE = 0.05
_DRAWS, _DRAWS_AT_ONCE = 1000, 50
_BINS = 10


@frozen(eq=False)
class Estimate:
    """A metric's value on the original attempts, followed by its value on each resample. NaN means undefined."""

    values: FloatArray
    n_patients: int
    #: For a difference `a - b`, the estimates `a` and `b`.
    operands: tuple["Estimate", "Estimate"] | None = None

    @property
    def value(self) -> float | None:
        return None if np.isnan(self.values[0]) else float(self.values[0])

    @property
    def interval(self) -> stats.Interval | None:
        if self.value is None or (n := self.n_patients) < 2:
            return None
        # With few patients a bootstrap interval is too narrow. Hesterberg's expanded percentiles correct that.
        tail = special.ndtr(np.sqrt(n / (n - 1)) * special.stdtrit(n - 1, 0.025))
        ends = np.nanquantile(self.values[1:], (tail, 1 - tail)).tolist()
        for sign, share in zip((1, -1), self.operands or (self,), strict=False):
            if share.value in (0, 1):  # Every resample has this value too, so use an exact interval.
                exact = stats.mean_interval([share.value] * n) or ()
                ends += [self.value + sign * (end - share.value) for end in exact]
        return min(ends), max(ends)

    def __sub__(self, other: "Estimate") -> "Estimate":
        """A paired difference, since the same patients always give the same resamples."""
        return Estimate(self.values - other.values, self.n_patients, (self, other))


class PatientBootstrap:
    """Computes metrics over attempts, resampling whole patients. `subjects` has each attempt's patient."""

    def __init__(self, subjects: Sequence[str]) -> None:
        names, self._patient = np.unique(np.array(subjects, dtype=str), return_inverse=True)
        self.count = len(names)

    @functools.cached_property
    def _draws(self) -> FloatArray:
        """How often each patient (a row) is in each resample (a column). The first column is the original sample."""
        drawn = np.random.default_rng(0).multinomial(self.count, np.full(self.count, 1 / self.count), _DRAWS)
        return np.column_stack([np.ones(self.count), drawn.T])

    def ranking(self, wrong: BoolArray, scores: FloatArray, false_alarm_rate: float) -> dict[str, Estimate]:
        """The metrics that depend only on the order of the scores."""
        _, level = np.unique(-scores, return_inverse=True)
        fails, passes = self._sums(wrong, level), self._sums(~wrong, level)

        def figures(draws: FloatArray) -> Mapping[str, FloatArray]:
            hits, alarms = fails @ draws, passes @ draws
            caught, raised = hits.cumsum(0), alarms.cumsum(0)
            n_fails, n_passes = caught[-1], np.where(raised[-1], raised[-1], np.nan)
            allowed = raised <= false_alarm_rate * n_passes + 1e-9
            return {
                "auroc": (alarms * (caught - hits / 2)).sum(0) / n_fails / n_passes,
                "average_precision": (hits * caught / np.maximum(caught + raised, 1)).sum(0) / n_fails + 0 * n_passes,
                "recall_at_false_alarm_rate": (hits * allowed).sum(0) / n_fails + 0 * n_passes,
            }

        return self._estimate(figures)

    def auroc_within(self, groups: Sequence[str], wrong: BoolArray, scores: FloatArray) -> Estimate:
        """AUROC over the pairs of a fail and a pass in one group. A pair belongs to the patient of its fail."""
        _, group = np.unique(np.array(groups, dtype=str), return_inverse=True)
        # One number that sorts by group and then by score.
        start, rank = group * len(scores), np.unique(scores, return_inverse=True)[1]
        passes = np.sort((start + rank)[~wrong])
        first, below, through, end = (np.searchsorted(passes, start + at) for at in (0, rank, rank + 1, len(scores)))
        return self.ratio(wrong * ((below + through) / 2 - first), wrong * (end - first))

    def balanced_accuracy(self, wrong: BoolArray, called_wrong: BoolArray) -> Estimate:
        recall, specificity = self.ratio(wrong & called_wrong, wrong), self.ratio(~wrong & ~called_wrong, ~wrong)
        return Estimate((recall.values + specificity.values) / 2, self.count)

    def calibration(self, wrong: BoolArray, probabilities: FloatArray) -> dict[str, Estimate]:
        ones = np.ones(len(wrong))
        gaps, sizes = self._sums(probabilities - wrong, _bin(probabilities)), self._sums(ones)
        error = self._estimate(lambda draws: {"calibration_error": abs(gaps @ draws).sum(0) / (sizes @ draws)[0]})
        return {"brier": self.ratio((probabilities - wrong) ** 2, ones), **error}

    def ratio(self, numerator: FloatArray | BoolArray, denominator: FloatArray | BoolArray) -> Estimate:
        """The ratio of two sums over the attempts. Only patients who add to the denominator count as evidence."""
        with np.errstate(invalid="ignore"):
            values = (self._sums(numerator) @ self._draws / (self._sums(denominator) @ self._draws))[0]
        return Estimate(values, len(np.unique(self._patient[denominator > 0])))

    def _sums(self, values: FloatArray | BoolArray, row: NDArray[np.intp] | None = None) -> sparse.csr_array:
        """The sums of the attempts' values, with a column for each patient."""
        row = np.zeros_like(self._patient) if row is None else row
        return sparse.csr_array((values.astype(float), (row, self._patient)), shape=(row.max() + 1, self.count))

    def _estimate(self, figures: Callable[[FloatArray], Mapping[str, FloatArray]]) -> dict[str, Estimate]:
        with np.errstate(invalid="ignore"):
            parts = [figures(self._draws[:, at : at + _DRAWS_AT_ONCE]) for at in range(0, _DRAWS + 1, _DRAWS_AT_ONCE)]
        return {name: Estimate(np.concatenate([part[name] for part in parts]), self.count) for name in parts[0]}


def reliability(wrong: BoolArray, probabilities: FloatArray) -> list[dict[str, float]]:
    """For each non-empty tenth of the scale: the number of scores, their mean, and the share of fails."""
    bins = _bin(probabilities)
    return [
        {
            "from": int(at) / _BINS,
            "n": int((bins == at).sum()),
            "mean_score": float(probabilities[bins == at].mean()),
            "share_wrong": float(wrong[bins == at].mean()),
        }
        for at in np.unique(bins)
    ]


def _bin(probabilities: FloatArray) -> NDArray[np.intp]:
    return np.minimum(probabilities * _BINS, _BINS - 1).astype(np.intp)
