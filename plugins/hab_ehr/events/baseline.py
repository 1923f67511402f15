"""The baseline that sets a task's pass mark: counts of events, with gradient boosting.

The mark is part of a task's bytes, so it must be the same on every machine. A library's boosting changes with its
version and its rounding. Here every sum is of whole numbers, and so is exact in any order, and nothing is random.
"""

import numpy as np

from hab_automd.physionet2012 import Events, Flags, Integers, Numbers

_VALUE_BINS = 5
_COUNT_BINS = 8
_TREES = 150
_DEPTH = 3
#: A leaf moves a prediction by its mean residual divided by this.
_SHRINKAGE = 12
_MIN_LEAF = 20
#: The trees take turns with this many groups of features.
_GROUPS = 4
#: A label of 1, as a whole number.
_ONE = 1 << 20


def predict(events: Events, labels: Flags, n_stays: int) -> Integers:
    """The risks of the stays that have no label. The first stays have one each."""
    counts = count_events(events, len(labels), n_stays)
    binned = np.array([_bins(column, column[: len(labels)], _COUNT_BINS) for column in counts.T]).T
    return boost(binned, labels)[len(labels) :]


def count_events(events: Events, n_train: int, n_stays: int) -> Integers:
    """For each stay, how often each parameter was measured, and how often in each fifth of its training values."""
    columns = []
    for name in sorted(events.parameters):
        rows = events.of(name) & ~np.isnan(events.value)
        stay, value = events.stay[rows], events.value[rows]
        if (known := value[stay < n_train]).size:
            cells = stay * _VALUE_BINS + _bins(value, known, _VALUE_BINS)
            counts = np.bincount(cells, minlength=n_stays * _VALUE_BINS).reshape(n_stays, _VALUE_BINS)
            columns += [counts.sum(axis=1), *counts.T]
    return np.array([column for column in columns if np.ptp(column[:n_train])], np.int64).reshape(-1, n_stays).T


def boost(binned: Integers, labels: Flags) -> Integers:
    """Fit trees to the first rows by least squares, and return the risk of every row."""
    n_train, target = len(labels), labels * _ONE
    risk = np.full(len(binned), int(target.sum()) // n_train)
    groups = [np.ascontiguousarray(binned[:, at::_GROUPS]) for at in range(min(_GROUPS, binned.shape[1]))]
    for tree in range(_TREES if groups else 0):
        features, residual = groups[tree % len(groups)], target - risk[:n_train]
        node = np.zeros(len(binned), np.int64)
        for depth in range(_DEPTH):
            feature, cut = _best_splits(features[:n_train], residual, node[:n_train], 1 << depth)
            node = 2 * node + (features[np.arange(len(node)), feature[node]] > cut[node])
        sums = np.bincount(node[:n_train], residual, 1 << _DEPTH).astype(np.int64)
        sizes = np.bincount(node[:n_train], minlength=1 << _DEPTH)
        risk += (sums // (np.maximum(sizes, 1) * _SHRINKAGE))[node]
    return risk


def _best_splits(features: Integers, residual: Integers, node: Integers, n_nodes: int) -> tuple[Integers, Integers]:
    """For each node, a feature and its last bin on the left. If no split is allowed, every row goes left."""
    shape = (n_nodes, features.shape[1], _COUNT_BINS)
    cells = ((node[:, None] * shape[1] + np.arange(shape[1])) * _COUNT_BINS + features).ravel()
    left_sum = np.bincount(cells, np.repeat(residual, shape[1]), int(np.prod(shape))).reshape(shape).cumsum(axis=2)
    left = np.bincount(cells, minlength=left_sum.size).reshape(shape).cumsum(axis=2)
    right_sum, right = left_sum[..., -1:] - left_sum, left[..., -1:] - left
    gain = left_sum * left_sum / np.maximum(left, 1) + right_sum * right_sum / np.maximum(right, 1)
    gain = np.where(np.minimum(left, right) >= _MIN_LEAF, gain, -1).reshape(n_nodes, -1)
    feature, cut = np.divmod(gain.argmax(axis=1), _COUNT_BINS)
    return feature, np.where(gain.max(axis=1) < 0, _COUNT_BINS, cut)


def _bins(values: Numbers | Integers, known: Numbers | Integers, count: int) -> Integers:
    """Which of `count` equal shares of `known` each value falls in. Equal values share a bin."""
    ordered = np.sort(known)
    edges = np.unique(ordered[np.arange(1, count) * len(ordered) // count])
    if edges[0] == ordered[-1]:  # Nearly all have the highest value, so set the others apart.
        edges = ordered[ordered < ordered[-1]][-1:]
    return np.searchsorted(edges, values, "left").astype(np.int64)
