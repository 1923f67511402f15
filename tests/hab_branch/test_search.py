"""The search alone, against simulated rollouts."""

from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hab_branch.search import Count, Search, expected_rollouts, max_rollouts
from support.simulated_search import search, simulate


@pytest.mark.parametrize(("n_steps", "n_fails", "most"), [(4, 60, 36), (12, 150, 50), (100, 30, 78)])
def test_noisy_agents_of_which_some_recover_are_located_in_few_rollouts(n_steps, n_fails, most):
    found = simulate(n_steps, n_fails, "test")
    assert found.right >= 0.88 and found.wrong <= 0.05 and found.covered >= 0.93
    assert 0.75 * expected_rollouts(n_steps, 1) <= found.rollouts <= most


def test_a_right_guess_is_tried_first_and_saves_rollouts():
    assert Search(100, {}, 37).next_step() == 37
    right, none = (simulate(30, 20, "test", guesses) for guesses in ("right", "none"))
    assert right.rollouts < 0.8 * none.rollouts


@pytest.mark.parametrize("guesses", ["one step off", "elsewhere"])
def test_a_misleading_guess_is_not_taken_for_the_error_step(guesses):
    found = simulate(12, 80, "test", guesses)
    assert found.wrong <= 0.05 and found.right >= 0.88
    for guess in range(1, 13):
        assert not Search(12, {}, guess).is_decided
        assert search(12, lambda step: step <= 5, Random(0), guess).best == 5


@pytest.mark.parametrize("probe", [1, 8])
def test_a_task_that_no_rollout_passes_has_no_step(probe):
    state = search(12, lambda _: 0, Random(0), probe=probe)
    assert (state.is_decided, state.best) == (True, 0)
    assert state.count(1).rollouts >= 16


@pytest.mark.parametrize(("probe", "n_fails"), [(1, 10), (8, 20)])
def test_a_rate_that_only_fades_is_mostly_undecided(probe, n_fails):
    ended = [search(60, lambda step: 0.5 * (1 - step / 60) ** 2, Random(seed), probe=probe) for seed in range(n_fails)]
    assert sum(state.is_decided for state in ended) <= 0.3 * n_fails
    assert max(state.n_rollouts for state in ended) == max_rollouts(60, probe)


@given(st.dictionaries(st.integers(1, 6), st.tuples(st.integers(0, 500), st.integers(1, 500))))
def test_a_step_is_named_only_with_a_pass_before_it_and_far_fewer_after(given):
    state = Search(6, {step: Count(min(passes, n), n) for step, (passes, n) in given.items()})
    assert state.probabilities.sum() == pytest.approx(1)
    assert state.next_step() in (None, 1, 2, 3, 4, 5, 6)
    if state.is_decided and state.best:
        before, after = state.count(state.best), state.count(state.best + 1)
        assert before.passes and (
            state.best == 6 or after.passes / after.rollouts < before.passes / before.rollouts / 2
        )
    elif state.is_decided:
        assert not any(passes for passes, _ in given.values())
