import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats as reference

from hab_analysis.results import stats

TRIALS = 600
# Three standard errors of a simulated coverage below 95%.
LEAST_COVERAGE = 0.95 - 3 * (0.95 * 0.05 / TRIALS) ** 0.5
#: How tasks' true pass rates are spread, and their mean.
POPULATIONS = {
    "varied": (lambda draw, n: draw.beta(0.5, 0.5, n), 0.5),
    "nearly all failed": (lambda draw, n: draw.beta(0.1, 4.9, n), 0.02),
    "nearly all passed": (lambda draw, n: draw.beta(1.9, 0.1, n), 0.95),
    "alike": (lambda draw, n: np.full(n, 0.3), 0.3),
    "alike but for a few": (lambda draw, n: np.where(draw.random(n) < 0.03, 1, 0.1), 0.127),
    "all or nothing": (lambda draw, n: 1.0 * (draw.random(n) < 0.3), 0.3),
}
shares = st.lists(st.floats(0, 1), min_size=1, max_size=30)


@pytest.mark.parametrize(("passes", "tasks"), [(0, 1), (1, 1), (0, 3), (3, 3), (2, 9), (0, 110), (47, 110), (110, 110)])
def test_one_attempt_a_task_gives_clopper_and_pearsons_interval(passes, tasks):
    expected = reference.binomtest(passes, tasks).proportion_ci(method="exact")
    assert stats.mean_interval([1] * passes + [0] * (tasks - passes)) == pytest.approx(tuple(expected))


def test_rewards_beyond_0_and_1_give_students_intervals():
    before, after = [3.0, -1.5, 8.0, 2.0], [4.0, 0.5, 7.5, 6.0]
    assert stats.mean_interval(before) == pytest.approx(reference.ttest_1samp(before, 0).confidence_interval())
    paired = reference.ttest_rel(after, before).confidence_interval()
    assert stats.difference_interval(before, after) == pytest.approx(paired)
    assert stats.mean_interval([3.0]) is None


@pytest.mark.parametrize("population", POPULATIONS)
@pytest.mark.parametrize(("tasks", "attempts"), [(3, 1), (3, 20), (10, 5), (110, 1), (110, 5)])
def test_the_interval_covers_the_true_rate(population, tasks, attempts):
    (rates, truth), draw = POPULATIONS[population], np.random.default_rng(0)
    samples = (draw.binomial(attempts, rates(draw, tasks)) / attempts for _ in range(TRIALS))
    intervals = [stats.mean_interval(sample.tolist(), tasks * attempts) for sample in samples]
    assert np.mean([low <= truth <= high for low, high in intervals]) >= LEAST_COVERAGE


def test_repeats_narrow_the_interval_only_where_tasks_are_alike():
    def width(values, trials):
        low, high = stats.mean_interval(values, trials)
        return high - low

    assert width([0, 1] * 55, 1100) == pytest.approx(width([0, 1] * 55, 110))
    assert width([0.4, 0.6] * 55, 1100) < 0.5 * width([0, 1] * 55, 110)


@pytest.mark.parametrize(("gain", "loss"), [(0, 0), (0.05, 0), (0.3, 0.05), (0.5, 0.5), (0.9, 0)])
@pytest.mark.parametrize("tasks", [1, 3, 10, 110])
def test_the_interval_covers_the_true_difference(gain, loss, tasks):
    luck = np.random.default_rng(0).random((TRIALS, tasks))
    intervals = [stats.difference_interval((1.0 * (u > 1 - loss)).tolist(), (1.0 * (u < gain)).tolist()) for u in luck]
    assert np.mean([low <= gain - loss <= high for low, high in intervals]) >= LEAST_COVERAGE


@pytest.mark.parametrize(("gains", "losses"), [(1, 0), (5, 0), (3, 3), (14, 5), (700, 800)])
def test_one_attempt_a_task_gives_mcnemars_exact_test(gains, losses):
    expected = reference.binomtest(gains, gains + losses).pvalue
    assert stats.sign_flip_p_value([1] * gains + [-1] * losses + [0] * 7) == pytest.approx(expected)


def permuted(differences, **options):
    return reference.permutation_test((differences,), np.sum, permutation_type="samples", **options).pvalue


@given(st.lists(st.integers(-4, 4).map(lambda n: n / 4), min_size=2, max_size=8))
def test_the_p_value_is_the_exact_permutation_tests(differences):
    assert stats.sign_flip_p_value(differences) == pytest.approx(permuted(differences))


def test_too_many_permutations_are_sampled():
    differences = np.random.default_rng(1).normal(0.2, 1, 60).tolist()
    p_value = stats.sign_flip_p_value(differences)
    assert p_value == pytest.approx(permuted(differences, n_resamples=30_000, rng=0), abs=0.015)
    assert p_value == stats.sign_flip_p_value(differences)


@given(shares)
def test_an_interval_holds_its_estimate_and_is_never_a_point(values):
    low, high = stats.mean_interval(values)
    assert 0 <= low <= stats.mean(values) <= high <= 1
    assert low < high


@given(st.lists(st.tuples(st.floats(0, 1), st.floats(0, 1)), min_size=1, max_size=30))
def test_swapping_the_sides_mirrors_the_difference(pairs):
    before, after = zip(*pairs, strict=True)
    low, high = stats.difference_interval(before, after)
    assert low - 1e-9 <= stats.mean(after) - stats.mean(before) <= high + 1e-9
    assert stats.difference_interval(after, before) == pytest.approx((-high, -low))


@given(st.lists(st.booleans(), min_size=1, max_size=7), st.data())
def test_all_of_counts_the_subsets(verdicts, data):
    k = data.draw(st.integers(1, len(verdicts)))
    expected = np.mean([all(subset) for subset in itertools.combinations(verdicts, k)])
    assert stats.all_of(k, sum(verdicts), len(verdicts)) == pytest.approx(expected)


def test_holms_method_gives_the_textbooks_values():
    assert stats.holm([0.01, 0.04, 0.03, 0.005, 0.9]) == pytest.approx([0.04, 0.09, 0.09, 0.025, 0.9])


@pytest.mark.parametrize(("tasks", "models"), [(8, 6), (40, 3)])
def test_no_level_is_named_by_luck_when_tasks_favour_one_prompt_under_every_model(tasks, models):
    draw = np.random.default_rng(0)
    rates = draw.beta(0.3, 0.3, (TRIALS, 3, tasks, 1))
    results = (draw.random((TRIALS, 3, tasks, models)) < rates).mean(axis=3)
    p_values = [[stats.sign_flip_p_value((b - a).tolist()) for a, b in itertools.combinations(r, 2)] for r in results]
    assert np.mean([min(stats.holm(each)) >= stats.LEVEL for each in p_values]) >= LEAST_COVERAGE


@pytest.mark.parametrize(
    ("tasks", "attempts", "rate"), [(9, 1, 0), (110, 1, 0), (110, 1, 0.1), (110, 1, 0.4), (110, 5, 0.3), (30, 3, 0.3)]
)
def test_the_detectable_difference_is_found_about_four_times_in_five(tasks, attempts, rate):
    draw = np.random.default_rng(0)

    def differences(gain):
        return (
            (draw.binomial(attempts, rate + gain, tasks) - draw.binomial(attempts, rate, tasks)) / attempts
        ).tolist()

    gain = np.median([stats.detectable_difference(differences(0)) for _ in range(40)])
    power = np.mean([stats.sign_flip_p_value(differences(gain)) < stats.LEVEL for _ in range(TRIALS // 2)])
    assert 0.72 <= power <= 0.92


def test_too_few_tasks_can_detect_nothing():
    assert stats.sign_flip_p_value([1] * (stats.MIN_TASKS - 1)) > stats.LEVEL
    assert stats.detectable_difference([1] * (stats.MIN_TASKS - 1)) is None
    assert stats.detectable_difference([0] * stats.MIN_TASKS) == pytest.approx(0.8 ** (1 / 6), abs=1e-3)
