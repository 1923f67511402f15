"""Scores of survival curves: one curve a patient, given at the times of a grid that ascends from 0."""

import itertools
import math
import statistics
from bisect import bisect_left, bisect_right, insort
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

Curves = Sequence[Sequence[float]]
_LOG_CLIP = 1e-7
_MIN_EVENTS_FOR_ECE = 20
_MIN_BIN = 5


class Outcome(NamedTuple):
    """How long a patient was followed, and whether that ended in the event."""

    duration: float
    event: bool


class KaplanMeier:
    """The product-limit estimate. Whoever is censored at a time is still at risk at that time."""

    def __init__(self, outcomes: Sequence[Outcome]) -> None:
        durations = sorted(outcome.duration for outcome in outcomes)
        events = Counter(duration for duration, event in outcomes if event)
        self._times = sorted(events)
        self._levels = [1.0]
        for time in self._times:
            at_risk = len(durations) - bisect_left(durations, time)
            self._levels.append(self._levels[-1] * (1 - events[time] / at_risk))

    def at(self, time: float) -> float:
        return self._levels[bisect_right(self._times, time)]

    def before(self, time: float) -> float:
        return self._levels[bisect_left(self._times, time)]


def concordance(curves: Curves, outcomes: Sequence[Outcome], grid: Sequence[float]) -> float:
    """Antolini's time-dependent concordance, adjusted for ties. Ranks stand in for the quadratic number of pairs."""
    latest_first = sorted(range(len(outcomes)), key=lambda i: -outcomes[i].duration)
    credit, pairs, passed, column = 0.0, 0, 0, -1
    later: list[float] = []
    for time, group in itertools.groupby(latest_first, lambda i: outcomes[i].duration):
        if column != (reached := max(bisect_right(grid, time) - 1, 0)):
            column = reached
            later = sorted(curves[i][column] for i in latest_first[:passed])
        tied = [(curves[i][column], outcomes[i].event) for i in group]
        died = [value for value, event in tied if event]
        censored = sorted(value for value, event in tied if not event)
        # A tie between an event and a censoring counts once in each order.
        credit += sum(_above(later, value) + 2 * _above(censored, value) for value in died)
        tied_events = len(died) * (len(died) - 1)
        credit += (tied_events + sum(count * (count - 1) for count in Counter(died).values())) / 2
        pairs += len(died) * (passed + 2 * len(censored)) + tied_events
        for value, _ in tied:
            insort(later, value)
        passed += len(tied)
    return credit / pairs if pairs else 0.5


def _above(ascending: Sequence[float], value: float) -> float:
    """How many are greater than `value`, with an equal one counting half."""
    return len(ascending) - (bisect_left(ascending, value) + bisect_right(ascending, value)) / 2


def integrated_losses(curves: Curves, outcomes: Sequence[Outcome], grid: Sequence[float]) -> tuple[float, float]:
    """The Brier score and the binomial log loss, weighted for censoring and averaged over the grid's span."""
    uncensored = KaplanMeier([Outcome(duration, not event) for duration, event in outcomes])
    weights_once_over = [1 / uncensored.before(duration) if event else 0.0 for duration, event in outcomes]
    briers, log_losses = [], []
    for column, time in enumerate(grid):
        share_uncensored = uncensored.at(time)
        brier = log_loss = total = 0.0
        for index, outcome in enumerate(outcomes):
            is_alive = outcome.duration > time
            weight = 1 / share_uncensored if is_alive else weights_once_over[index]
            likelihood = curves[index][column] if is_alive else 1 - curves[index][column]
            brier += weight * (1 - likelihood) ** 2
            log_loss -= weight * math.log(min(max(likelihood, _LOG_CLIP), 1 - _LOG_CLIP))
            total += weight
        briers.append(brier / total if total else 0.0)
        log_losses.append(log_loss / total if total else 0.0)
    span = grid[-1] - grid[0]
    return simpson(grid, briers) / span, simpson(grid, log_losses) / span


def simpson(x: Sequence[float], y: Sequence[float]) -> float:
    """Simpson's rule for uneven spacing. An odd interval at the end takes the parabola of the last three points."""
    if len(x) == 2:
        return (x[1] - x[0]) * (y[0] + y[1]) / 2

    def area(left: int, third: int) -> float:
        # Under a parabola, between two neighbouring points: the trapezoid, less what the curvature takes away.
        width = x[left + 1] - x[left]
        slope = (y[left + 1] - y[left]) / width
        curvature = ((y[third] - y[left]) / (x[third] - x[left]) - slope) / (x[third] - x[left + 1])
        return width * (y[left] + y[left + 1]) / 2 - curvature * width**3 / 6

    return math.fsum(area(i, i + 2 if i % 2 == 0 and i + 2 < len(x) else i - 1) for i in range(len(x) - 1))


def calibration_error(curves: Curves, outcomes: Sequence[Outcome], grid: Sequence[float]) -> float | None:
    """The gap between predicted and observed survival by decile, averaged over the quartiles of the event times."""
    event_times = [duration for duration, event in outcomes if event]
    if len(event_times) < _MIN_EVENTS_FOR_ECE:
        return None
    error = 0.0
    for quartile in statistics.quantiles(event_times, n=4, method="inclusive"):
        _, column = min((abs(time - quartile), index) for index, time in enumerate(grid))
        deciles: list[list[tuple[float, int]]] = [[] for _ in range(10)]
        for rank, patient in enumerate(sorted((curve[column], index) for index, curve in enumerate(curves))):
            deciles[10 * rank // len(curves)].append(patient)
        for decile in deciles:
            if len(decile) >= _MIN_BIN:
                observed = KaplanMeier([outcomes[index] for _, index in decile]).at(grid[column])
                error += len(decile) / len(curves) * abs(statistics.fmean(value for value, _ in decile) - observed)
    return error / 3
