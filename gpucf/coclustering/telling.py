"""The items that set each user cluster apart from the other users."""

import numpy as np

from gpucf.coclustering.tables import ClusterRows
from gpucf.serving.search import Lists

PSEUDO_RATINGS = 3  # so that one or two ratings tell little
# Clusters go by taste, and one busy user's choices are far from independent draws.
CHOICE_WEIGHT = 0.5
LEAST_SCORE = 0.01  # below it lies rounding, as when one cluster holds every user


def telling_lists(items: ClusterRows, noise: float, n: int) -> Lists:
    """Each user cluster's list. A score adds two surprises, in standard deviations:

        liking = (sum of the cluster's ratings of the item - expected) / (noise * sqrt(count + 3))
        choice = (count - expected) / sqrt(expected + 3)

    Expectations come from the item's totals and the cluster's, so what all users rate often or
    highly scores 0. It needs only the items' sums, which a model without seen lists has too.
    """
    totals, weights = np.moveaxis(items.sums[:, 0], -1, 0)  # each [items, user clusters]
    item_weights = weights.sum(axis=1, dtype=np.float64)
    per_weight = 1 / np.where(item_weights > 0, item_weights, np.inf)
    item_means = totals.sum(axis=1, dtype=np.float64) * per_weight
    shape = totals.shape[1], min(n, len(totals))
    lists = Lists(np.full(shape, -1), np.full(shape, np.nan, np.float32))
    for cluster, (total, weight) in enumerate(zip(totals.T, weights.T, strict=True)):
        # Under I-divergence a weight is a sum of baselines, and only stands for a count.
        counts = items.summed * weight * per_weight
        expected = items.summed * (counts.sum() / items.summed.sum())
        excess = total - weight * item_means
        excess -= weight * (excess.sum() / (weight.sum(dtype=np.float64) or 1))
        liking = excess / ((noise or 1) * np.sqrt(counts + PSEUDO_RATINGS))
        choice = (counts - expected) / np.sqrt(expected + PSEUDO_RATINGS)
        scores = (liking + CHOICE_WEIGHT * choice).astype(np.float32)
        rows = np.flatnonzero((counts > 0) & (scores > LEAST_SCORE))
        rows = rows[np.argsort(-scores[rows], kind="stable")[:n]]
        lists.rows[cluster, : len(rows)], lists.scores[cluster, : len(rows)] = rows, scores[rows]
    return lists
