"""The search alone, against simulated rollouts."""

from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hab_branch.search import Count, Search, halvings, max_probes

ROLLOUTS = 8


def search(n_steps, rate_from, random, guess=None):
    """The ended search, and its number of probes."""
    counts, n_probes = {}, 0
    while step := (state := Search(n_steps, counts, guess)).next_step(ROLLOUTS):
        passes = sum(random.random() < rate_from(step) for _ in range(ROLLOUTS))
        counts[step] = Count(state.count(step).passes + passes, state.count(step).rollouts + ROLLOUTS)
        n_probes += 1
    return state, n_probes


@pytest.mark.parametrize("n_steps", [4, 12, 100])
def test_noisy_agents_of_which_some_recover_are_located_in_about_log_probes(n_steps):
    random, outcomes = Random(n_steps), []
    for _ in range(150):
        slip, rate = random.randint(1, n_steps), random.uniform(0.3, 0.8)
        rates = {True: rate, False: rate * random.choice([0, 0.1, 0.3])}
        guess = random.choice([None, slip, random.randint(1, n_steps)])
        state, n_probes = search(n_steps, lambda step, r=rates, s=slip: r[step <= s], random, guess)
        first, last = state.interval()
        outcomes.append((state.is_decided, state.is_decided and state.best == slip, first <= slip <= last, n_probes))
    decided, right, covered, n_probes = map(sum, zip(*outcomes, strict=True))
    assert decided >= 0.9 * 150 and right >= 0.95 * decided and covered >= 0.93 * 150
    assert n_probes / 150 <= 2 * halvings(n_steps)


def test_a_right_guess_is_tried_first_and_saves_probes():
    def rate_from(step):
        return 0.8 * (step <= 37)

    assert Search(100, {}, 37).next_step(ROLLOUTS) == 37
    assert search(100, rate_from, Random(0), guess=37)[1] < search(100, rate_from, Random(0))[1]


def test_a_task_that_no_rollout_passes_has_no_step():
    state, _ = search(12, lambda _: 0, Random(0))
    assert (state.is_decided, state.best) == (True, 0)
    assert state.count(1).rollouts >= 2 * ROLLOUTS


def test_a_rate_that_only_fades_is_mostly_undecided():
    ended = [search(60, lambda step: 0.5 * (1 - step / 60) ** 2, Random(seed)) for seed in range(20)]
    assert sum(state.is_decided for state, _ in ended) <= 6
    assert max(n_probes for _, n_probes in ended) == max_probes(60)


@given(st.dictionaries(st.integers(1, 6), st.tuples(st.integers(0, 500), st.integers(1, 500))))
def test_a_step_is_named_only_with_a_pass_before_it_and_far_fewer_after(given):
    state = Search(6, {step: Count(min(passes, n), n) for step, (passes, n) in given.items()})
    assert state.probabilities.sum() == pytest.approx(1)
    assert state.next_step(ROLLOUTS) in (None, 1, 2, 3, 4, 5, 6)
    if state.is_decided and state.best:
        before, after = state.count(state.best), state.count(state.best + 1)
        assert before.passes and (
            state.best == 6 or after.passes / after.rollouts < before.passes / before.rollouts / 2
        )
    elif state.is_decided:
        assert not any(passes for passes, _ in given.values())
