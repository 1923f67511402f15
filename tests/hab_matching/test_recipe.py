import csv
import itertools
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

import hab
from hab_matching import recipe
from hab_matching.index import published_rows
from hab_matching.pools import JudgedSource
from support.matching import grades


def test_the_published_index_has_110_tasks_with_their_auditors():
    assert Counter(row.gold_source for row in published_rows()) == {
        "llm-audit:claude-sonnet-5": 101,
        "microsoft-hand-audit": 9,
    }


def test_all_110_pools_rebuild_to_the_published_hashes(real_data, monkeypatch, tmp_path):
    monkeypatch.setenv("HAB_MIRROR", str(real_data / "trec"))
    monkeypatch.setenv("HAB_HOME", str(tmp_path))
    registry = type(hab.registry())()
    sources = {name: JudgedSource(registry.source(name)) for name in ("trec-2021", "trec-2022")}
    pools = {row: sources[row.source].trials(row) for row in published_rows()}
    rebuilt = {
        (str(row.year), row.topic, row.gold_source, str(len(pool)), *(recipe.digest(x)[:12] for x in (row.gold, pool)))
        for row, pool in pools.items()
    }
    with (real_data / "gold.tsv").open() as table:
        assert rebuilt == {tuple(cells[:6]) for cells in list(csv.reader(table, delimiter="\t"))[1:]}
    assert len({trial for pool in pools.values() for trial in pool}) == 34_536


@pytest.mark.parametrize(
    ("topic", "gold", "pool"),
    [
        ("7", "5f0273f133c8", "f840c9bece48"),
        ("007", "60736e7b209b", "c999097ed67a"),
        ("asthma", "3b80e990bda1", "bb3b9f95fe39"),
    ],
)
def test_draws_never_change(topic, gold, pool):
    """Indexes that people have shared depend on these."""
    judged = grades(30, 900)
    assert recipe.digest(recipe.draw_gold(topic, recipe.eligible(judged)))[:12] == gold
    assert recipe.digest(recipe.draw_distractors(topic, judged, 10))[:12] == pool


@given(st.text(min_size=1), st.integers(0, 40), st.integers(0, 700), st.randoms(use_true_random=True))
def test_a_draw_is_within_its_limits_and_ignores_order(topic, n_eligible, n_others, random):
    judged = grades(n_eligible, n_others)
    shuffled = dict(random.sample(list(judged.items()), len(judged)))
    gold = recipe.draw_gold(topic, [trial for trial in shuffled if shuffled[trial] == 2])
    distractors = recipe.draw_distractors(topic, shuffled, len(gold))
    assert gold == recipe.draw_gold(topic, recipe.eligible(judged))
    assert distractors == recipe.draw_distractors(topic, judged, len(gold))
    assert (len(gold), len(distractors)) == (min(n_eligible, 10), min(n_others, 500 - len(gold)))
    assert all(judged[trial] < 2 for trial in distractors)


@pytest.mark.parametrize("n_others", [495, 600, 5000])
def test_the_draw_for_the_least_gold_contains_every_other_draw(n_others):
    judged = grades(10, n_others)
    widest = set(recipe.draw_distractors("7", judged, 1))
    assert all(widest.issuperset(recipe.draw_distractors("7", judged, n_gold)) for n_gold in range(2, 11))


def test_chance_is_the_share_of_orders_that_pass():
    orders = list(itertools.permutations(range(6)))
    assert recipe.chance(2, 6, cutoff=3) == sum({0, 1} <= set(order[:3]) for order in orders) / len(orders)
    assert recipe.chance(3, 40, cutoff=50) == 1


def test_task_names():
    assert recipe.task_name(2021, "6") == "clinical_trial_matching_task_6"
    assert recipe.task_name(2022, "6") == "clinical_trial_matching_2022_task_6"
    assert recipe.task_name("ward", "sigir-20141") == "clinical_trial_matching_ward_task_sigir-20141"


@given(st.sets(st.text(min_size=1) | st.sampled_from(["a b", "a/b", "a-b", "..", "x" * 300]), max_size=8))
def test_any_ids_make_distinct_plain_names(topics):
    names = {recipe.task_name("ward", topic) for topic in topics}
    assert len(names) == len(topics)
    assert all(name.replace("-", "_").isidentifier() and name.isascii() and len(name) < 150 for name in names)
