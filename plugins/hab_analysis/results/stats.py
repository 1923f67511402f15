"""Intervals and tests on one value per task. docs/reference/reports.md gives the methods.

NumPy and SciPy are slow to load, so each function imports what it needs.
"""

import bisect
import math
from collections import Counter
from collections.abc import Sequence

type Interval = tuple[float, float]

LEVEL = 0.05
#: With fewer tasks, a side that wins every task still has a p-value above `LEVEL`.
MIN_TASKS = 6
_TAIL = LEVEL / 2
_POWER = 0.8
# A few tasks that happen to agree say little about the rest, so this much is added to the observed spread.
_UNSEEN_SPREAD = 2.0
_MAX_OUTCOMES = 1 << 20
_DRAWS = 100_000


def mean(values: Sequence[float]) -> float:
    return math.fsum(values) / len(values)


def mean_interval(values: Sequence[float], max_size: float = math.inf) -> Interval | None:
    """A 95% interval for the mean over tasks like these.

    For values in [0, 1] it is the Clopper-Pearson interval at an effective sample size. That is the number of tasks if
    every value is 0 or 1, and grows towards `max_size` as the values spread less.
    """
    from scipy.special import betaincinv

    if not all(0 <= value <= 1 for value in values):
        return _t_interval(values)
    rate = mean(values)
    widest = len(values) * rate * (1 - rate)
    size = min(max_size, len(values) * (widest + _UNSEEN_SPREAD) / (_spread(values) + _UNSEEN_SPREAD))
    hits, misses = size * rate, size * (1 - rate)
    low = float(betaincinv(hits, misses + 1, _TAIL)) if hits else 0.0
    high = 1 - float(betaincinv(misses, hits + 1, _TAIL)) if misses else 1.0
    return min(low, rate), max(high, rate)


def difference_interval(before: Sequence[float], after: Sequence[float]) -> Interval | None:
    """A 95% interval for the mean of `after - before`, paired by task.

    For values in [0, 1], a full win for each side is added first, as Bonett and Price do for paired proportions.
    """
    differences = [b - a for a, b in zip(before, after, strict=True)]
    if not all(0 <= value <= 1 for value in (*before, *after)):
        return _t_interval(differences)
    low, high = _t_interval([*differences, -1, 1]) or (-1, 1)
    return max(low, -1.0), min(high, 1.0)


def sign_flip_p_value(differences: Sequence[float]) -> float:
    """The two-sided sign-flip permutation test. For outcomes of 0 and 1 it is McNemar's exact test."""
    import numpy as np

    sizes = Counter(round(abs(difference), 12) for difference in differences if difference)
    threshold = abs(math.fsum(differences)) - 1e-9
    if math.prod(count + 1 for count in sizes.values()) > _MAX_OUTCOMES:
        draw = np.random.default_rng(0)
        sums = sum(size * (2 * draw.binomial(count, 0.5, _DRAWS) - count) for size, count in sizes.items())
        return (int(np.count_nonzero(np.abs(sums) >= threshold)) + 1) / (_DRAWS + 1)
    totals, chances = np.zeros(1), np.ones(1)
    for size, count in sizes.items():
        totals = np.add.outer(totals, size * (2 * np.arange(count + 1) - count)).ravel()
        chances = np.multiply.outer(chances, [math.comb(count, up) / 2**count for up in range(count + 1)]).ravel()
    return min(1.0, float(chances[np.abs(totals) >= threshold].sum()))


def holm(p_values: Sequence[float]) -> list[float]:
    """The p-values, adjusted for multiple comparisons by Holm's method."""
    adjusted, running_max = [1.0] * len(p_values), 0.0
    for rank, at in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        adjusted[at] = running_max = max(running_max, min(1.0, p_values[at] * (len(p_values) - rank)))
    return adjusted


def detectable_difference(differences: Sequence[float]) -> float | None:
    """The smallest true difference that the sign-flip test finds with 80% power, given this many tasks and this noise.

    Each task is assumed to move up by one step, down by one, or not at all. The moves that cancel are the noise.
    """
    import numpy as np
    from scipy import special

    count, moved = len(differences), math.fsum(map(abs, differences))
    if count < MIN_TASKS:
        return None
    step = math.fsum(difference**2 for difference in differences) / moved if moved else 1.0
    noise = (moved - abs(math.fsum(differences))) / step / count
    moves = np.arange(MIN_TASKS, count + 1)
    too_few_ups = np.ceil(special.bdtrik(1 - _TAIL, moves, 0.5))

    def power(gain: float) -> float:
        share = min(1.0, noise + gain)
        chances = special.bdtrc(moves - 1, count, share) - special.bdtrc(moves, count, share)
        return float(chances @ special.bdtrc(too_few_ups, moves, (share + gain) / 2 / share))

    gains = np.linspace(0.0001, 1, 10_000).tolist()
    return step * float(gains[bisect.bisect_left(gains, _POWER, key=power)])


def all_of(k: int, hits: int, attempts: int) -> float:
    """The chance that `k` attempts, drawn without replacement, are all among the hits."""
    return math.comb(hits, k) / math.comb(attempts, k)


def _spread(values: Sequence[float]) -> float:
    centre = mean(values)
    return math.fsum((value - centre) ** 2 for value in values)


def _t_interval(values: Sequence[float]) -> Interval | None:
    from scipy import special

    count = len(values)
    if count < 2:
        return None
    margin = float(special.stdtrit(count - 1, 1 - _TAIL)) * math.sqrt(_spread(values) / (count - 1) / count)
    return mean(values) - margin, mean(values) + margin
