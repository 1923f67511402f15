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
#: Single rollouts waste none, since each is placed with all the earlier results known.
DEFAULT_PROBE = 1

#: The pass rate before the error step, with its prior weight.
_RATES = {0.1: 1, 0.2: 2, 0.3: 3, 0.4: 4, 0.5: 4, 0.6: 4, 0.7: 4, 0.8: 3, 0.9: 2, 0.98: 2}
#: The rate after the error step as a share of the rate before, with its prior weight.
_RECOVERIES = {0.0: 4, 0.1: 3, 0.3: 3}
_BEFORE = np.repeat(list(_RATES), len(_RECOVERIES))
_AFTER = _BEFORE * np.tile(list(_RECOVERIES), len(_RATES))
_RATE_WEIGHTS = np.outer(list(_RATES.values()), list(_RECOVERIES.values())).ravel()
_NEVER_PRIOR = 0.1
#: The first guess is at most this many times as likely as its neighbour, so rollouts must still tell them apart.
_GUESS_ODDS = 4.0


class Count(NamedTuple):
    """The scored rollouts from one step."""

    passes: int = 0
    rollouts: int = 0


class Search:
    """The posterior over the error step of a fail with `n_steps`. Step 0 stands for "no rollout can pass".

    `probe` is the number of rollouts that are made at one step at a time.
    """

    def __init__(
        self, n_steps: int, counts: Mapping[int, Count], guess: int | None = None, probe: int = DEFAULT_PROBE
    ) -> None:
        self._n_steps, self.counts, self._probe = n_steps, counts, probe
        self.n_rollouts = sum(each.rollouts for each in counts.values())
        self._guess = guess if guess and guess <= n_steps else None
        self._joint = self._posterior()
        self.probabilities = self._joint.sum(axis=1)
        self.best = int(self.probabilities.argmax())

    @property
    def is_decided(self) -> bool:
        """Whether one step is likely enough, and the rollouts on its two sides show the drop in pass rate."""
        if not self._is_sure() or self._unprobed_side():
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

    def next_step(self) -> int | None:
        """The most informative step to probe next. None once the search is decided or has used all its rollouts."""
        if self.is_decided or self.n_rollouts >= max_rollouts(self._n_steps, self._probe):
            return None
        if self._guess and not self.counts:
            return self._guess
        if self._is_sure() and (side := self._unprobed_side()):
            return side
        return int(self._information().argmax()) + 1

    def _is_sure(self) -> bool:
        """A young search must be surer than `CONFIDENCE`. Its evidence is cheap, and a small probe may stop on luck."""
        maturity = min(1.0, self.n_rollouts * self._probe**2 / (17 * _scale(self._n_steps)))
        return bool(self.probabilities[self.best] >= 1 - (1 - CONFIDENCE) * maturity)

    def _unprobed_side(self) -> int | None:
        sides = (step for step in (self.best, self.best + 1) if 1 <= step <= self._n_steps)
        return next((step for step in sides if not self.count(step).rollouts), None)

    def _posterior(self) -> NDArray[np.float64]:
        """The probability of each step, from 0, with each pair of rates."""
        steps = np.full(self._n_steps, 1 / self._n_steps)
        if self._guess:
            near = _GUESS_ODDS ** -abs(np.arange(1, self._n_steps + 1) - self._guess)
            steps = (steps + near / near.sum()) / 2
        log = np.log(np.outer([_NEVER_PRIOR, *(1 - _NEVER_PRIOR) * steps], _RATE_WEIGHTS))
        for step, (passes, rollouts) in self.counts.items():
            log[step:] += _log_binomial(passes, rollouts, _BEFORE)
            log[1:step] += _log_binomial(passes, rollouts, _AFTER)
            log[0] += _log_binomial(passes, rollouts, 0.0)
        return np.asarray(special.softmax(log))

    def _information(self) -> NDArray[np.float64]:
        """For each step from 1, how much a probe there should tell about the error step."""
        rollouts, results = self._probe, np.arange(self._probe + 1)
        before, after = (
            self._joint @ np.exp(_log_binomial(results, rollouts, rates[:, None])) for rates in (_BEFORE, _AFTER)
        )
        after[0] = self.probabilities[0] * (results == 0)

        def total(on_track: NDArray[np.float64], lost: NDArray[np.float64]) -> NDArray[np.float64]:
            """For each probed step, sum `lost` over the error steps before it and `on_track` over the rest."""
            return np.asarray(np.cumsum(lost, axis=0)[:-1] + np.cumsum(on_track[::-1], axis=0)[::-1][1:])

        overall = total(before, after)
        if (chance := self.probabilities[self.best]) <= 0.5:
            # The mutual information of the result and the error step, less a constant.
            information = special.entr(overall) - total(special.entr(before), special.entr(after))
        else:
            # Once one step leads, the evidence that is expected for it against all the others.
            is_on_track = np.arange(1, self._n_steps + 1)[:, None] <= self.best
            own = np.where(is_on_track, before[self.best], after[self.best])
            others = np.maximum(overall - own, 1e-12)
            information = special.rel_entr(own / chance, others / others.sum(axis=1, keepdims=True))
        return np.asarray(information.sum(axis=1))


def expected_rollouts(n_steps: int, probe: int) -> int:
    """About what a search takes, by simulation."""
    return max(probe * (_halvings(n_steps) + 3), 8 * _halvings(n_steps) + 12)


def max_rollouts(n_steps: int, probe: int) -> int:
    return 5 * max(probe, 8) * _scale(n_steps)


def _halvings(n_steps: int) -> int:
    """The rollouts that a search would need if none were unlucky."""
    return math.ceil(math.log2(n_steps + 1))


def _scale(n_steps: int) -> int:
    return max(_halvings(n_steps), 3)


def _log_binomial(
    passes: int | NDArray[np.int_], rollouts: int, rate: float | NDArray[np.float64]
) -> NDArray[np.float64]:
    ways = special.gammaln(rollouts + 1) - special.gammaln(passes + 1) - special.gammaln(rollouts - passes + 1)
    return np.asarray(ways + special.xlogy(passes, rate) + special.xlog1py(rollouts - passes, -rate))
