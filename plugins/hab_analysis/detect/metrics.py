"""A detector's figures, each with an interval from drawing patients again."""

import functools
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from attrs import frozen
from numpy.typing import NDArray
from scipy import sparse, special

from hab_analysis.results import stats

type Numbers = NDArray[np.float64]
type Flags = NDArray[np.bool_]

FALSE_ALARM_RATE = 0.05
_DRAWS, _DRAWS_AT_ONCE = 1000, 50
_BINS = 10


@frozen(eq=False)
class Estimate:
    """A figure on the attempts as they are, and then on each draw. Where it is undefined, it is NaN."""

    values: Numbers
    n_patients: int
    #: If it is a difference, the figure and the one that was taken from it.
    sides: tuple["Estimate", "Estimate"] | None = None

    @property
    def value(self) -> float | None:
        return None if np.isnan(self.values[0]) else float(self.values[0])

    @property
    def interval(self) -> stats.Interval | None:
        if self.value is None or (n := self.n_patients) < 2:
            return None
        # Draws of few patients spread too little. Hesterberg's expanded percentiles make up for it.
        tail = special.ndtr(np.sqrt(n / (n - 1)) * special.stdtrit(n - 1, 0.025))
        ends = np.nanquantile(self.values[1:], (tail, 1 - tail)).tolist()
        for sign, share in zip((1, -1), self.sides or (self,), strict=False):
            if share.value in (0, 1):  # No draw can differ from it, which does not make it certain.
                exact = stats.mean_interval([share.value] * n) or ()
                ends += [self.value + sign * (end - share.value) for end in exact]
        return min(ends), max(ends)

    def __sub__(self, other: "Estimate") -> "Estimate":
        """Paired, since the same patients always give the same draws."""
        return Estimate(self.values - other.values, self.n_patients, (self, other))


class Patients:
    """The patient of each attempt, and figures over those attempts."""

    def __init__(self, subjects: Sequence[str]) -> None:
        names, self._patient = np.unique(np.array(subjects, dtype=str), return_inverse=True)
        self.count = len(names)

    @functools.cached_property
    def _draws(self) -> Numbers:
        """How often each patient (a row) is in each draw. The first has each once."""
        drawn = np.random.default_rng(0).multinomial(self.count, np.full(self.count, 1 / self.count), _DRAWS)
        return np.column_stack([np.ones(self.count), drawn.T])

    def ranking(self, wrong: Flags, scores: Numbers, false_alarm_rate: float) -> dict[str, Estimate]:
        """The figures that depend on the order of the scores alone."""
        _, level = np.unique(-scores, return_inverse=True)
        fails, passes = self._sums(wrong, level), self._sums(~wrong, level)

        def figures(draws: Numbers) -> Mapping[str, Numbers]:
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

    def auroc_within(self, groups: Sequence[str], wrong: Flags, scores: Numbers) -> Estimate:
        """Over the pairs of a fail and a pass in one group. Each pair counts towards the patient of its fail."""
        _, group = np.unique(np.array(groups, dtype=str), return_inverse=True)
        # One number that sorts by group and then by score.
        start, rank = group * len(scores), np.unique(scores, return_inverse=True)[1]
        passes = np.sort((start + rank)[~wrong])
        first, below, through, end = (np.searchsorted(passes, start + at) for at in (0, rank, rank + 1, len(scores)))
        return self.ratio(wrong * ((below + through) / 2 - first), wrong * (end - first))

    def balanced_accuracy(self, wrong: Flags, called_wrong: Flags) -> Estimate:
        recall, specificity = self.ratio(wrong & called_wrong, wrong), self.ratio(~wrong & ~called_wrong, ~wrong)
        return Estimate((recall.values + specificity.values) / 2, self.count)

    def calibration(self, wrong: Flags, probabilities: Numbers) -> dict[str, Estimate]:
        every = np.ones(len(wrong))
        gaps, sizes = self._sums(probabilities - wrong, _bin(probabilities)), self._sums(every)
        error = self._estimate(lambda draws: {"calibration_error": abs(gaps @ draws).sum(0) / (sizes @ draws)[0]})
        return {"brier": self.ratio((probabilities - wrong) ** 2, every), **error}

    def ratio(self, above: Numbers | Flags, below: Numbers | Flags) -> Estimate:
        """One sum over the attempts divided by another. Only patients who add to `below` count as evidence."""
        with np.errstate(invalid="ignore"):
            values = (self._sums(above) @ self._draws / (self._sums(below) @ self._draws))[0]
        return Estimate(values, len(np.unique(self._patient[below > 0])))

    def _sums(self, values: Numbers | Flags, row: NDArray[np.intp] | None = None) -> sparse.csr_array:
        """The attempts' values added up, in a column for each patient."""
        row = np.zeros_like(self._patient) if row is None else row
        return sparse.csr_array((values.astype(float), (row, self._patient)), shape=(row.max() + 1, self.count))

    def _estimate(self, figures: Callable[[Numbers], Mapping[str, Numbers]]) -> dict[str, Estimate]:
        with np.errstate(invalid="ignore"):
            parts = [figures(self._draws[:, at : at + _DRAWS_AT_ONCE]) for at in range(0, _DRAWS + 1, _DRAWS_AT_ONCE)]
        return {name: Estimate(np.concatenate([part[name] for part in parts]), self.count) for name in parts[0]}


def reliability(wrong: Flags, probabilities: Numbers) -> list[dict[str, float]]:
    """For each tenth of the scale that has scores: how many, their mean, and the share of them that are fails."""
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


def _bin(probabilities: Numbers) -> NDArray[np.intp]:
    return np.minimum(probabilities * _BINS, _BINS - 1).astype(np.intp)
