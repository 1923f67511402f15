"""Finding the error step from noisy rollouts. docs/guides/error-steps.md describes the statistical model.

A rollout replays the steps before some step, and lets the model continue from there. Rollouts that start at or before
the error step pass at one rate, and later ones at a much lower rate or never.
Neither rate is known, so every step is weighed with every pair of rates.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

CONFIDENCE = 0.95

_RATES = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.98)
#: The rate after the error step as a share of the rate before, with its prior probability.
_RECOVERIES = {0.0: 0.5, 0.1: 0.25, 0.25: 0.25}
_BEFORE = np.repeat(_RATES, len(_RECOVERIES))
_AFTER = _BEFORE * np.tile(list(_RECOVERIES), len(_RATES))
_RATE_PRIOR = np.tile(list(_RECOVERIES.values()), len(_RATES)) / len(_RATES)
#: The prior that the task is never solvable, and the extra prior on the first guess, such as the evidence step.
_NEVER_PRIOR, _GUESS_PRIOR = 0.1, 0.1
_PROBES_PER_HALVING = 5


class Count(NamedTuple):
    """The scored rollouts from one step."""

    passes: int = 0
    rollouts: int = 0


class Search:
    """The posterior over the error step of a fail with `n_steps`. Step 0 stands for "no rollout can pass"."""

    def __init__(self, n_steps: int, counts: Mapping[int, Count], guess: int | None = None) -> None:
        self._n_steps, self.counts = n_steps, counts
        self._guess = guess if guess and guess <= n_steps else None
        self._joint = self._posterior()
        self.probabilities = self._joint.sum(axis=1)
        self.best = int(self.probabilities.argmax())

    @property
    def is_decided(self) -> bool:
        """Whether one step is likely enough, and the rollouts on its two sides show the drop in pass rate."""
        if self.probabilities[self.best] < CONFIDENCE or self._unprobed_side():
            return False
        before, after = (self.count(step) for step in (self.best, self.best + 1))
        return not self.best or before.passes * max(after.rollouts, 1) > 2 * after.passes * before.rollouts

    def count(self, step: int) -> Count:
        return self.counts.get(step, Count())

    def interval(self) -> tuple[int, int]:
        """The shortest range that holds the error step with 95% probability, given that there is an error step."""
        total = np.cumsum([0, *self.probabilities[1:]])
        ends = np.searchsorted(total, total + CONFIDENCE * total[-1])
        spans = [(start + 1, int(end)) for start, end in enumerate(ends) if end <= self._n_steps]
        return min(spans, key=lambda span: span[1] - span[0])

    def next_step(self, rollouts: int) -> int | None:
        """The most informative step to probe next. None once the search is decided or has used all its probes."""
        if self.is_decided or sum(each.rollouts for each in self.counts.values()) >= rollouts * max_probes(
            self._n_steps
        ):
            return None
        if self._guess and not self.counts:
            return self._guess
        if self.probabilities[self.best] >= CONFIDENCE and (side := self._unprobed_side()):
            return side
        return int(self._information(rollouts).argmax()) + 1

    def _unprobed_side(self) -> int | None:
        sides = (step for step in (self.best, self.best + 1) if 1 <= step <= self._n_steps)
        return next((step for step in sides if not self.count(step).rollouts), None)

    def _posterior(self) -> NDArray[np.float64]:
        """The probability of each step, from 0, with each pair of rates."""
        prior = np.full(self._n_steps + 1, (1 - _NEVER_PRIOR - _GUESS_PRIOR * bool(self._guess)) / self._n_steps)
        prior[0] = _NEVER_PRIOR
        if self._guess:
            prior[self._guess] += _GUESS_PRIOR
        log = np.log(np.outer(prior, _RATE_PRIOR))
        for step, (passes, rollouts) in self.counts.items():
            log[step:] += _log_binomial(passes, rollouts, _BEFORE)
            log[1:step] += _log_binomial(passes, rollouts, _AFTER)
            log[0] += _log_binomial(passes, rollouts, 0.0)
        return np.asarray(special.softmax(log))

    def _information(self, rollouts: int) -> NDArray[np.float64]:
        """For each step from 1, the mutual information of a probe's result and the error step, less a constant."""
        results = np.arange(rollouts + 1)
        before, after = (
            self._joint @ np.exp(_log_binomial(results, rollouts, rates[:, None])) for rates in (_BEFORE, _AFTER)
        )
        after[0] = self.probabilities[0] * (results == 0)

        def total(on_track: NDArray[np.float64], lost: NDArray[np.float64]) -> NDArray[np.float64]:
            """For each probed step, sum `lost` over the error steps before it and `on_track` over the rest."""
            return np.asarray(np.cumsum(lost, axis=0)[:-1] + np.cumsum(on_track[::-1], axis=0)[::-1][1:])

        information = special.entr(total(before, after)) - total(special.entr(before), special.entr(after))
        return np.asarray(information.sum(axis=1))


def halvings(n_steps: int) -> int:
    """The probes that a search would need if rollouts were never unlucky."""
    return math.ceil(math.log2(n_steps + 1))


def max_probes(n_steps: int) -> int:
    return _PROBES_PER_HALVING * max(halvings(n_steps), 3)


def _log_binomial(
    passes: int | NDArray[np.int_], rollouts: int, rate: float | NDArray[np.float64]
) -> NDArray[np.float64]:
    ways = special.gammaln(rollouts + 1) - special.gammaln(passes + 1) - special.gammaln(rollouts - passes + 1)
    return np.asarray(ways + special.xlogy(passes, rate) + special.xlog1py(rollouts - passes, -rate))
