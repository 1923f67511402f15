"""The scorers against their definitions, written the slow way, and against SciPy and scikit-learn."""

import itertools
import math

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from pytest import approx
from scipy import integrate, stats
from sklearn import metrics

from hab_automd.task import binary, survival
from hab_automd.task.survival import Outcome

GRID = [0.0, 2.0, 3.0, 7.0]
# Few distinct values, so that ties in time and in prediction are common.
LEVELS = st.sampled_from([0.0, 0.2, 0.3, 0.5, 0.7, 1.0])
CURVES = st.lists(LEVELS, min_size=len(GRID), max_size=len(GRID)).map(lambda curve: sorted(curve, reverse=True))
OUTCOMES = st.builds(Outcome, st.integers(0, 8).map(float), st.booleans())
PATIENTS = st.lists(st.tuples(CURVES, OUTCOMES), min_size=2, max_size=25)
RISKS = st.lists(st.tuples(st.booleans(), LEVELS | st.floats(0, 1)), min_size=1, max_size=40)


def kaplan_meier(outcomes):
    data = stats.CensoredData.right_censored([o.duration for o in outcomes], [not o.event for o in outcomes])
    return stats.ecdf(data).sf.evaluate


@given(PATIENTS)
def test_concordance_is_the_mean_over_comparable_pairs(patients):
    credits = []
    for (curve, i), (other, j) in itertools.permutations(patients, 2):
        column = max(k for k, time in enumerate(GRID) if time <= i.duration)
        a, b = curve[column], other[column]
        if i.event and (i.duration < j.duration or (i.duration == j.duration and not j.event)):
            credits.append((a < b) + (a == b) / 2)
        elif i.duration == j.duration and j.event:
            credits.append((1 if a == b else 0.5) if i.event else (a > b) + (a == b) / 2)
    assert survival.concordance(*zip(*patients, strict=True), GRID) == approx(np.mean(credits or [0.5]))


@given(PATIENTS)
def test_integrated_losses_are_weighted_for_censoring(patients):
    curves, outcomes = zip(*patients, strict=True)
    assume(any(o.event for o in outcomes) or max(o.duration for o in outcomes) > GRID[-1])
    uncensored = kaplan_meier([Outcome(o.duration, not o.event) for o in outcomes])
    briers, logs = [], []
    for column, time in enumerate(GRID):
        alive = np.array([o.duration > time for o in outcomes])
        weights = [
            1 / uncensored(time if o.duration > time else o.duration - 0.5) if o.event or o.duration > time else 0
            for o in outcomes
        ]
        s = np.array(curves)[:, column]
        clipped = s.clip(1e-7, 1 - 1e-7)
        briers.append(np.average((alive - s) ** 2, weights=weights))
        logs.append(np.average(-np.log(np.where(alive, clipped, 1 - clipped)), weights=weights))
    expected = [integrate.simpson(losses, x=GRID) / GRID[-1] for losses in (briers, logs)]
    assert survival.integrated_losses(curves, outcomes, GRID) == approx(expected, abs=1e-7)


@given(st.lists(st.tuples(st.floats(0.1, 10), st.floats(0, 1)), min_size=2, max_size=12))
def test_simpson_agrees_with_scipy(points):
    x, y = np.cumsum([gap for gap, _ in points]).tolist(), [value for _, value in points]
    assert survival.simpson(x, y) == approx(integrate.simpson(y, x=x), abs=1e-9)


@given(st.lists(OUTCOMES, min_size=1, max_size=30), st.integers(0, 9))
def test_kaplan_meier_agrees_with_scipy(outcomes, time):
    ours, theirs = survival.KaplanMeier(outcomes), kaplan_meier(outcomes)
    assert (ours.at(time), ours.before(time)) == approx(theirs([time, time - 0.5]).tolist())


def test_survival_calibration_needs_twenty_events_and_five_patients_per_bin():
    def error(count):
        return survival.calibration_error([[1, 0.25, 0.25, 0]] * count, [Outcome(2.0, True)] * count, GRID)

    assert (error(19), error(40), error(45), error(50)) == (None, 0, approx(0.25 * 25 / 45), approx(0.25))


@given(RISKS)
def test_binary_scores_agree_with_scikit_learn(rows):
    truth, risk = zip(*rows, strict=True)
    assume(len(set(truth)) == 2)
    flagged = [value > 0.5 for value in risk]
    least = min(score(truth, flagged, zero_division=0) for score in (metrics.recall_score, metrics.precision_score))
    assert binary.auroc(truth, risk) == approx(metrics.roc_auc_score(truth, risk))
    assert binary.average_precision(truth, risk) == approx(metrics.average_precision_score(truth, risk))
    assert binary.brier(truth, risk) == approx(metrics.brier_score_loss(truth, risk))
    assert binary.min_se_ppv(truth, flagged) == approx(least)


@given(RISKS)
def test_binary_calibration_has_ten_bins(rows):
    truth, risk = map(np.array, zip(*rows, strict=True))
    gaps, _ = np.histogram(risk, np.linspace(0, 1, 11), weights=truth - risk)
    assert binary.calibration_error(truth.tolist(), risk.tolist()) == approx(np.abs(gaps).sum() / len(rows))


def test_one_class_has_defined_scores():
    assert (binary.auroc([True], [0.3]), binary.average_precision([False], [0.3])) == (0.5, 0)
    assert binary.min_se_ppv([False], [False]) == binary.sepsis_utility([([False], [True])]) == 0


SEPTIC = [False] * 10 + [True] * 10


@pytest.mark.parametrize(
    ("stays", "utility"),
    [
        ([(SEPTIC, [True] * 20)], 17.3 / 17.5),
        ([(SEPTIC, [False] * 20)], 0),
        ([(SEPTIC, [False] * 4 + [True] * 16)], 1),
        ([(SEPTIC, [True] * 20), ([False] * 6, [True] * 6)], 17.0 / 17.5),
        ([(SEPTIC + [True] * 9, [False] * 20 + [True] * 9)], 0),
    ],
)
def test_sepsis_utility(stays, utility):
    assert binary.sepsis_utility(stays) == approx(utility)


@given(st.lists(st.lists(st.tuples(st.booleans(), st.booleans()), min_size=1, max_size=30), min_size=1, max_size=4))
def test_no_alarms_beat_the_best(stays):
    utility = binary.sepsis_utility(tuple(map(list, zip(*stay, strict=True))) for stay in stays)
    assert math.isfinite(utility) and utility <= 1 + 1e-12
