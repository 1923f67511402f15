import numpy as np
import pandas as pd
import pytest
from pytest import approx

from hab_automd.cox import SurvivalData, design
from support.commands import hab, ledger

#: The concordance of the benchmark's neural Cox models.
PUBLISHED = {"support": 0.6216, "metabric": 0.6420, "rotterdam": 0.6855, "rotterdam_gbsg": 0.6862}


@pytest.mark.slow
def test_cox_scores_near_the_published_baselines(real_data, tmp_path):
    hab("run", "--suite", "automd", "--source", real_data / "automd", "--harness", "cox", "--out", tmp_path / "run")
    reached = {line["metadata"]["package"]: line["metrics"]["ctd"] for line in ledger(tmp_path / "run")}
    assert reached == approx(PUBLISHED, abs=0.01)


def test_the_fit_recovers_known_effects():
    random = np.random.default_rng(0)
    x = random.normal(size=(4000, 2))
    time = random.exponential(np.exp(-x @ [0.7, -0.3]))
    cohort = SurvivalData(x, np.minimum(time, 2), (time < 2).astype(float))
    beta = cohort.fit(penalty=1)
    assert beta == approx([0.7, -0.3], abs=0.06)
    assert cohort.cumulative_hazard(beta, np.array([0, 1.0])) == approx([0, 1], abs=0.06)


def test_features_may_be_text_missing_or_constant():
    table = pd.DataFrame({"patient_id": list("abcde"), "n": [1, None, 3, 9, None], "t": list("uvuvw"), "c": 1})
    train, test = design(table[:4].assign(duration=1, event=1), table[4:])
    assert np.isfinite(test).all() and train.std(axis=0) == approx(np.ones(test.shape[1]))


@pytest.mark.slow
def test_cox_fits_every_kind_of_task_in_the_sample(tmp_path):
    hab("run", "--suite", "automd", "--source", "sample", "--harness", "cox", "--out", tmp_path / "run")
    rewards = {line["metadata"]["primary_metric"]: line["reward"] for line in ledger(tmp_path / "run")}
    assert rewards.keys() == {"ctd", "auroc", "min_se_ppv"} and min(rewards.values()) > 0.2
