"""Scores of yes-or-no predictions, for a patient or for each of a patient's hours."""

import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Sequence

# Multiplied, not divided, to fall on the same side of 0.3, 0.6 and 0.7 as the benchmark's own edges.
_BIN_EDGES = [step * 0.1 for step in range(1, 10)]


def auroc(truth: Sequence[bool], risk: Sequence[float]) -> float:
    """The chance that a positive outranks a negative, with a tie counting half."""
    wins, positives, negatives = 0.0, 0, 0
    for positive, negative in _tallies(truth, risk):
        wins += negative * (positives + positive / 2)
        positives, negatives = positives + positive, negatives + negative
    return wins / (positives * negatives) if positives and negatives else 0.5


def average_precision(truth: Sequence[bool], risk: Sequence[float]) -> float:
    total, positives, flagged = 0.0, 0, 0
    for positive, negative in _tallies(truth, risk):
        positives, flagged = positives + positive, flagged + positive + negative
        total += positive * positives / flagged
    return total / positives if positives else 0.0


def _tallies(truth: Sequence[bool], risk: Sequence[float]) -> list[tuple[int, int]]:
    """The numbers of positives and negatives at each risk, highest first."""
    counts = Counter(zip(risk, truth, strict=True))
    return [(counts[value, True], counts[value, False]) for value in sorted(set(risk), reverse=True)]


def brier(truth: Sequence[bool], risk: Sequence[float]) -> float:
    return math.fsum((p - y) ** 2 for y, p in zip(truth, risk, strict=True)) / len(truth)


def calibration_error(truth: Sequence[bool], risk: Sequence[float]) -> float:
    """The gap between predicted and observed rates in ten bins of equal width."""
    gaps = [0.0] * 10
    for y, p in zip(truth, risk, strict=True):
        gaps[bisect_right(_BIN_EDGES, p)] += y - p
    return sum(map(abs, gaps)) / len(truth)


def min_se_ppv(truth: Sequence[bool], flagged: Sequence[bool]) -> float:
    """The lesser of sensitivity and positive predictive value."""
    hits = sum(y and flag for y, flag in zip(truth, flagged, strict=True))
    return hits / max(sum(truth), sum(flagged), 1)


def hourly_utilities(septic: Sequence[bool]) -> list[tuple[float, float]]:
    """For each hour of one stay, the worth of an alarm and of silence. Labels turn on six hours before the onset."""
    if not any(septic):
        return [(-0.05, 0.0)] * len(septic)
    onset = septic.index(True) + 6

    def worth(delay: int) -> tuple[float, float]:
        if delay <= -6:
            return max((delay + 12) / 6, -0.05), 0.0
        return ((3 - delay) / 9, -2 * (delay + 6) / 9) if delay <= 3 else (0.0, 0.0)

    return [worth(hour - onset) for hour in range(len(septic))]


def sepsis_utility(stays: Iterable[tuple[Sequence[bool], Sequence[bool]]]) -> float:
    """The utility of each stay's alarms, given its labels, on a scale from silence (0) to the best alarms (1)."""
    gained = possible = 0.0
    for septic, alarms in stays:
        for (alarm, silence), raised in zip(hourly_utilities(septic), alarms, strict=True):
            gained += (alarm - silence) * raised
            possible += max(alarm - silence, 0.0)
    return gained / possible if possible else 0.0
