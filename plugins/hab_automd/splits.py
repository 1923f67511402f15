"""The benchmark's way to hold out a test set and to rename its rows."""

import math
from collections.abc import Sequence

import numpy as np

TEST_ID_SEED = 1042
_TEST_SHARE = 0.2
_SPLIT_SEED = 42


def held_out(count: int, strata: Sequence[bool] | None = None) -> list[int]:
    """The rows that scikit-learn's `train_test_split` holds out. Without `strata`, their order matches too."""
    random, size = np.random.RandomState(_SPLIT_SEED), math.ceil(_TEST_SHARE * count)
    if strata is None:
        return [int(row) for row in random.permutation(count)[:size]]
    groups = (random.permutation(np.flatnonzero(np.asarray(strata) == stratum)) for stratum in (False, True))
    return [int(row) for group in groups for row in group[round(len(group) * (count - size) / count) :]]


def opaque_ids(prefix: str, count: int, seed: int, digits: int = 4) -> list[str]:
    return [f"{prefix}{number:0{digits}d}" for number in np.random.default_rng(seed).permutation(count)]
