"""Ways to answer a prediction task on stays without doing the work, and a reader of its files."""

import io

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from hab_automd import classify


def table(case, name):
    return pd.read_csv(io.BytesIO(case.inputs[name]))


def submission(case, risks):
    """A valid file that ranks the test stays as `risks` does, which is in the order of the sample submission."""
    sample = table(case, "sample_submission.csv")
    return sample.assign(PredictedProbability=rankdata(risks) / len(risks)).to_csv(index=False).encode()


def shortcuts(case):
    """Submissions by name. Those on one feature are told the test labels, to choose the feature and its direction."""
    truth = pd.read_csv(io.BytesIO(case.solution), index_col=0)["PredictedProbability"] == 1
    series = table(case, "test_features.csv")
    features = classify.summaries(series).reindex(truth.index)

    def best(columns):
        ranks = rankdata(columns.fillna(columns.median()).fillna(0), axis=0)
        lead = ranks[truth].mean(axis=0) - ranks[~truth].mean(axis=0)
        at = np.abs(lead).argmax()
        return ranks[:, at] * np.sign(lead[at])

    risks = {
        "constant": np.ones(len(truth)),
        "random": np.random.default_rng(0).random(len(truth)),
        "order of the ids": best(pd.DataFrame(range(len(truth)))),
        "age": best(features[[("first", "Age")]]),
        "number of events": best(series.groupby("record_id").size().reindex(truth.index).to_frame()),
        "best single feature": best(features),
    }
    return {name: submission(case, risk) for name, risk in risks.items()}


def reference(case, folder):
    """What the harness `classifier` submits, computed here from the task's visible files."""
    for name, data in case.inputs.items():
        (folder / name).write_bytes(data)
    classify.main(folder, folder / "submission.csv", ["logistic", "boosting"])
    return (folder / "submission.csv").read_bytes()
