"""The one quantile that every report needs. SciPy has it, but takes a quarter of a second to load."""

import itertools
import math

_PRECISION = 1e-10


def lower_quantile(a: float, b: float, tail: float) -> float:
    """The x below which Beta(a, b) has the share `tail`, which must be small. `b` must be at least 1.

    The log of that share is concave in log x, so Newton's method from the mean cannot go astray.
    """
    log_scale = math.lgamma(a + b) - math.lgamma(a + 1) - math.lgamma(b) - math.log(tail)
    log_x, step = math.log(a) - math.log(a + b), math.inf
    while abs(step) > _PRECISION and (x := math.exp(log_x)):
        fraction = _continued_fraction(a, b, x)
        step = (log_scale + a * log_x + b * math.log1p(-x) + math.log(fraction)) * (1 - x) * fraction / a
        log_x -= step
    return math.exp(log_x)


def _continued_fraction(a: float, b: float, x: float) -> float:
    """That of the incomplete beta function, by Lentz's method."""
    value, upper, lower = 1.0, 1.0, 0.0
    for n in itertools.count(1):
        m = n // 2
        term = x * (-(a + m) * (a + b + m) if n % 2 else m * (b - m)) / ((n - 1 + a) * (n + a))
        upper, lower = 1 + term / upper, 1 / (1 + term * lower)
        value *= upper * lower
        if abs(upper * lower - 1) < 1e-14:
            break
    return 1 / value
