"""Measures of predictions, for NumPy and CuPy arrays alike, and of ranked lists."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpucf.data.matrix import ValueRange
from gpucf.threads import slices
from gpucf.trained.seen import ItemLists, contains, pair_keys

Scores = dict[str, float]  # metrics by name; the first one decides when to stop
TINY = 1e-7  # keeps a logarithm finite
HOST_PIECE = 1 << 16  # pairs; keeps the temporary arrays small
RANKING_METRICS = ("precision", "recall", "ndcg")  # all that an epoch is scored by
MORE_RANKING_METRICS = ("hit_rate", "map", "mrr")
BASELINE = "baseline_"  # before a metric's name, for the baseline's score
RECENT = "recent_"  # before a metric's name, among the baselines' scores
GROUPS = 20  # of users or pairs, whose spread shows what chance does


class PairedScores(NamedTuple):
    """Two models' scores on the same data."""

    metric: str
    new: float
    old: float
    standard_error: float  # of the difference

    @classmethod
    def of(cls, metric: str, whole: list[float], groups: np.ndarray) -> "PairedScores":
        """`whole`, and each row of `groups`, holds the new model's score and the old one's."""
        gaps = groups[:, 0] - groups[:, 1]
        error = float(gaps.std(ddof=1)) / len(gaps) ** 0.5 if len(gaps) > 1 else math.inf
        return cls(metric, new=whole[0], old=whole[1], standard_error=error)


def _squared(xp: Any, predictions: np.ndarray, values: np.ndarray, _: ValueRange) -> np.ndarray:
    return xp.square(predictions - values)


def _absolute(xp: Any, predictions: np.ndarray, values: np.ndarray, _: ValueRange) -> np.ndarray:
    return xp.abs(predictions - values)


def _kl(xp: Any, predictions: np.ndarray, values: np.ndarray, _: ValueRange) -> np.ndarray:
    ratios = xp.maximum(values, TINY) / xp.maximum(predictions, TINY)
    return values * xp.log(ratios) - values + predictions


def _log_loss(xp: Any, predictions: np.ndarray, values: np.ndarray, span: ValueRange) -> np.ndarray:
    chances = 1 - xp.abs(predictions - values) / (span.high - span.low)
    return -xp.log(xp.maximum(chances, TINY))


def _correct(xp: Any, predictions: np.ndarray, values: np.ndarray, span: ValueRange) -> np.ndarray:
    # As floats, since CuPy would compile for seconds to sum booleans.
    return ((predictions > span.middle) == (values > span.middle)).astype(np.float64)


_TERMS: dict[str, Callable[..., np.ndarray]] = {
    "rmse": _squared,
    "mae": _absolute,
    "kl": _kl,
    "log_loss": _log_loss,
    "accuracy": _correct,
}


def metric_sums(
    names: tuple[str, ...],
    predictions: np.ndarray,
    values: np.ndarray,
    span: ValueRange,
    xp: Any = np,
) -> np.ndarray:
    """Each metric's sum over the pairs, then their count: a host array that adds across pieces."""
    terms, sums = xp.empty(len(values), np.float64), []
    step = HOST_PIECE if xp is np else len(values) + 1
    for name in names:
        for run in slices(len(values), step):
            terms[run] = _TERMS[name](xp, predictions[run].astype(np.float64), values[run], span)
        sums.append(float(terms.sum()))
    return np.array([*sums, len(values)], np.float64)


def metric_values(names: tuple[str, ...], sums: np.ndarray) -> dict[str, float]:
    means = dict(zip(names, (sums[:-1] / sums[-1]).tolist(), strict=True))
    return {name: math.sqrt(mean) if name == "rmse" else mean for name, mean in means.items()}


def badness(name: str, value: float) -> float:
    """A metric turned so that less is always better."""
    return value if name in _TERMS and name != "accuracy" else -value


def ndcg_name(n: int) -> str:
    return f"ndcg_at_{n}"


def ranking_names(n: int, full: bool = False) -> tuple[str, ...]:
    names = RANKING_METRICS + MORE_RANKING_METRICS if full else RANKING_METRICS
    return tuple(f"{name}_at_{n}" for name in names)


def ranking_sums(
    top: np.ndarray,
    relevant: ItemLists,
    totals: np.ndarray | None = None,
    n: int | None = None,
    full: bool = False,
) -> np.ndarray:
    """The sum of each of `ranking_names` over the users with a relevant item, then their count.

    These add across pieces and ranks, and `metric_values` turns them into means. `top` is
    [users, length], as `Ranker.top` gives it; if that is less than `n`, the other places are
    misses. `totals` counts each user's relevant items, where some have no row and so cannot be
    in `relevant`.
    """
    (users, length), n = top.shape, n or top.shape[1]
    totals = np.diff(relevant.offsets) if totals is None else totals
    hits = contains(relevant.keys(), pair_keys(np.arange(users)[:, None], top))
    hits, totals = hits[totals > 0], totals[totals > 0]
    found, possible = hits.sum(axis=1), np.minimum(totals, n)
    places = np.arange(1, possible.max(initial=length) + 1)
    gains = 1 / np.log2(places + 1)
    ndcg = (hits * gains[:length]).sum(axis=1) / gains.cumsum()[possible - 1]
    sums = [found.sum() / n, (found / totals).sum(), ndcg.sum()]
    if full:
        reciprocals = hits / places[:length]
        average_precision = (reciprocals * hits.cumsum(axis=1)).sum(axis=1) / possible
        sums += [np.count_nonzero(found), average_precision.sum(), reciprocals.max(axis=1).sum()]
    return np.array([*sums, len(totals)])


class Popularity:
    """The baseline for lists: every user gets the items with the highest `counts`.

    The items are sorted once, and not for each batch of users.
    """

    def __init__(self, counts: np.ndarray, allowed: np.ndarray) -> None:
        self._order = np.flatnonzero(allowed)[np.argsort(-counts[allowed], kind="stable")]
        self._ranks = np.full(len(counts), len(counts), np.uint32)  # each item's place in that
        self._ranks[self._order] = np.arange(len(self._order))

    def top(self, n: int, skipped: ItemLists) -> np.ndarray:
        """Like the rows of `Ranker.top`. Users whose lists are not yet full look ever deeper."""
        order, ranks = self._order, self._ranks
        users = np.arange(len(skipped.offsets) - 1)
        top, depth = np.full((len(users), n), -1, np.int32), n
        while len(users):
            depth = min(3 * depth, len(order))
            lists = skipped.take(users)
            entries = np.flatnonzero((ranks < depth).take(lists.items))
            lengths = np.diff(np.searchsorted(entries, lists.offsets))
            free = np.ones((len(users), depth), bool)
            free[np.repeat(np.arange(len(users)), lengths), ranks[lists.items[entries]]] = False
            places = free.cumsum(axis=1, dtype=np.int32)
            who, which = np.nonzero(free & (places <= n))
            top[users[who], places[who, which] - 1] = order[which]
            users = users[(top[users, -1] < 0) & (depth < len(order))]
        return top
