"""Scores a model under training on ratings that it does not train on."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpucf.algorithms.metrics import metric_sums, metric_values
from gpucf.algorithms.training_data import TrainingData
from gpucf.backends.protocol import Backend
from gpucf.comm.protocol import Communicator
from gpucf.data.ids import IdMap
from gpucf.data.ratings import Ratings

# From uint32 user rows and item rows, all with training ratings, to predictions; on the device.
Predictor = Callable[[np.ndarray, np.ndarray], np.ndarray]


class Pairs(NamedTuple):
    """Ratings by the rows of a model; -1 marks an id with no training rating."""

    users: np.ndarray
    items: np.ndarray
    values: np.ndarray

    @property
    def known(self) -> np.ndarray:
        return (self.users >= 0) & (self.items >= 0)


def trained_rows(rows: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """`rows`, with -1 also for those that have no ratings."""
    return np.where(np.append(counts, 0)[rows] > 0, rows, -1)


def align(
    ratings: Ratings, users: IdMap, user_counts: np.ndarray, items: IdMap, item_counts: np.ndarray
) -> Pairs:
    def rows(theirs: IdMap, ours: IdMap, counts: np.ndarray) -> np.ndarray:
        found = np.arange(len(ours)) if theirs is ours else ours.lookup(theirs.raw)
        return trained_rows(found, counts)

    return Pairs(
        rows(ratings.users, users, user_counts)[ratings.user_rows()],
        rows(ratings.items, items, item_counts)[ratings.matrix.columns],
        ratings.matrix.values,
    )


def held_out_pairs(ratings: Ratings, data: TrainingData) -> Pairs:
    return align(
        ratings, data.ratings.users, data.user_counts, data.ratings.items, data.item_counts
    )


class ErrorJudge:
    """Measures `metrics` over all ranks. Pairs with an unknown side get the bias baseline."""

    def __init__(
        self,
        ratings: Ratings,
        data: TrainingData,
        metrics: tuple[str, ...],
        backend: Backend,
        comm: Communicator,
    ) -> None:
        self.metrics, self._span, self._xp, self._comm = metrics, data.span, backend.xp, comm
        pairs = held_out_pairs(ratings, data)
        known = pairs.known
        fallback = data.baseline.predict(pairs.users, pairs.items, data.span)
        self.baseline = self._reduce(metric_sums(metrics, fallback, pairs.values, data.span))
        self._unknown_sums = metric_sums(metrics, fallback[~known], pairs.values[~known], data.span)
        self._rows = [backend.to_device(rows[known].astype(np.uint32)) for rows in pairs[:2]]
        self._values = backend.to_device(pairs.values[known])

    def __call__(self, predict: Predictor) -> dict[str, float]:
        sums = metric_sums(self.metrics, predict(*self._rows), self._values, self._span, self._xp)
        return self._reduce(sums + self._unknown_sums)

    def _reduce(self, sums: np.ndarray) -> dict[str, float]:
        return metric_values(self.metrics, self._comm.allreduce(sums).wait())
