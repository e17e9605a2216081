"""Measures of ranked lists against the items that users went on to choose."""

import numpy as np

from gpucf.backends.ranking_protocol import ItemLists, pair_keys


def ranking_names(n: int = 10) -> tuple[str, ...]:
    return f"precision_at_{n}", f"recall_at_{n}", f"ndcg_at_{n}"


def contains(keys: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Which of `wanted` are among the ascending `keys`."""
    if not len(keys):
        return np.zeros(wanted.shape, bool)
    return keys.take(np.searchsorted(keys, wanted), mode="clip") == wanted


def ranking_sums(
    top: np.ndarray, relevant: ItemLists, totals: np.ndarray | None = None
) -> np.ndarray:
    """Each metric's sum over the users with a relevant item, then the count of those users.

    These add across pieces and ranks, and `metrics.metric_values` turns them into means. `top`
    is [users, n], as `Ranker.top` gives it. `totals` counts each user's relevant items, where
    some have no row and so cannot be in `relevant`.
    """
    users, n = top.shape
    totals = np.diff(relevant.offsets) if totals is None else totals
    hits = contains(relevant.keys(), pair_keys(np.arange(users)[:, None], top))
    hits, totals = hits[totals > 0], totals[totals > 0]
    gains = 1 / np.log2(np.arange(n) + 2)
    found, ideal = hits.sum(axis=1), gains.cumsum()[np.minimum(totals, n) - 1]
    ndcg = (hits * gains).sum(axis=1) / ideal
    return np.array([found.sum() / n, (found / totals).sum(), ndcg.sum(), len(totals)])


def popular_items(
    counts: np.ndarray, n: int, allowed: np.ndarray, skipped: ItemLists
) -> np.ndarray:
    """The popularity baseline: like the rows of `Ranker.top`, with `counts` as everyone's score."""
    from_most = np.flatnonzero(allowed)[np.argsort(-counts[allowed], kind="stable")]
    standings = np.full(len(counts), len(counts), np.uint32)
    standings[from_most] = np.arange(len(from_most))
    users = np.arange(len(skipped.offsets) - 1)
    top, reach = np.full((len(users), n), -1, np.int32), n
    while len(users):
        reach = min(3 * reach, len(from_most))
        lists = skipped.take(users)
        entries = np.flatnonzero((standings < reach).take(lists.items))
        owners = np.repeat(np.arange(len(users)), np.diff(np.searchsorted(entries, lists.offsets)))
        free = np.ones((len(users), reach), bool)
        free[owners, standings[lists.items[entries]]] = False
        places = free.cumsum(axis=1, dtype=np.int32)
        who, which = np.nonzero(free & (places <= n))
        top[users[who], places[who, which] - 1] = from_most[which]
        users = users[(top[users, -1] < 0) & (reach < len(from_most))]
    return top
