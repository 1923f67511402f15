"""Scripted policies against trial matching's graded reward."""

import asyncio
import statistics
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

import hab
import hab_env
from hab_engine.grading import grade
from support import matching

pytestmark = pytest.mark.slow


def policies(task, seed=0):
    gold, pool = (task.private(name).decode().split() for name in ("gold.txt", "pool_ncts.txt"))
    draw = Random(seed)
    shuffled = draw.sample(pool, len(pool))
    wrong = [trial for trial in shuffled if trial not in gold]
    return {
        "gold": gold,
        "half": gold[: (len(gold) + 1) // 2],
        "gold, padded to 50": (gold + wrong)[:50],
        "gold, then the pool": gold + wrong,
        "guess 5": shuffled[:5],
        "guess 50": shuffled[:50],
        "the pool": pool,
        "nothing": [],
    }


def reward(task, trials):
    score = asyncio.run(grade(task, hab.Submission(answer=matching.answer(*trials)), None))
    return score.labels["graded_reward"]


def check(env):
    """One real episode of each policy, and the guessers' mean over many draws."""
    task, results = env.task(env.task_ids[0]), {}
    episodes = {name: env.episode(task.id) for name in policies(task)}
    for name, trials in policies(task).items():
        if trials:
            episodes[name].call("write_submission", {"content": "\n".join(trials)})
        results[name] = episodes[name].finish()
    rewards = {name: result.reward for name, result in results.items()}
    for name in ("guess 5", "guess 50"):
        assert rewards[name] == reward(task, policies(task)[name])
        rewards[name] = statistics.mean(reward(task, policies(task, seed)[name]) for seed in range(200))
    print(task.id, task.metadata["n_gold"], task.metadata["n_pool"], {k: round(v, 3) for k, v in rewards.items()})
    assert [name for name, result in results.items() if result.passed] == ["gold", *list(rewards)[2:4]]
    assert rewards["gold"] == 1 > rewards["half"] > 0.6 > 0.35 > rewards["gold, padded to 50"]
    assert rewards["gold, then the pool"] == rewards["the pool"] == rewards["nothing"] == 0
    assert rewards["guess 5"] < 0.05 and rewards["guess 50"] < 0.05


def test_padding_guessing_and_empty_answers_earn_little_reward(env):
    check(env)


@pytest.mark.parametrize("pool", ["ct2022", "ct2023"])
def test_guessing_earns_little_reward_on_the_real_pools(real_data, tmp_path, pool):
    with hab_env.Environment(source=real_data / "pools" / pool, out=tmp_path / "run") as env:
        check(env)


@given(st.data())
def test_a_right_line_never_lowers_the_reward_and_a_wrong_line_never_raises_it(env, data):
    task = env.task(env.task_ids[0])
    gold, pool = (task.private(name).decode().split() for name in ("gold.txt", "pool_ncts.txt"))
    trials = st.sampled_from(gold) | st.sampled_from([*pool, "NCT00000001"])
    listed, added = data.draw(st.sets(trials, max_size=60)), data.draw(trials)
    before, after = reward(task, listed), reward(task, listed | {added})
    assert 0 <= before <= 1 and (before == 1) == (listed == set(gold))
    assert after >= before if added in gold else after <= before
