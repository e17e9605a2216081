"""Bregman co-clustering."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gpucf.algorithms.coclustering.run import fit_coclustering
from gpucf.algorithms.job import Fitted, Job
from gpucf.backends.coclustering_protocol import TOTAL, WEIGHT
from gpucf.models.base import Model
from gpucf.models.coclustering.fold_in import fold_in
from gpucf.models.coclustering.tables import ScoreTables
from gpucf.models.hooks import Bilinear, FoldIn
from gpucf.models.model_file import Arrays
from gpucf.models.serving.id_arguments import given_ids
from gpucf.options.coclustering import CoClusteringOptions


@dataclass(kw_only=True, eq=False)
class CoClustering(Model, CoClusteringOptions):
    """Groups users and items at once, and predicts from the groups' means (Narang et al. 2011).

    With user i in cluster g, item j in cluster h and A[...] the mean of that part of the matrix,
    the default basis gives

        estimate = baseline[i, j] + A[i,h] + A[g,j] - A[g,h]

    where the means are of the baseline's residuals, and shrunk. Under I-divergence the terms
    multiply and divide. `shrinkage=0` is the paper's model: raw ratings, and plain means.
    A prediction is the starts' average, clipped to the training range. For an unknown user or
    item, it is the mean plus the known side's bias.

    Labels, sizes and blocks are those of the start that fits the training ratings best. Warm
    starts stay with that one, so a cluster's number goes on meaning the same segment.
    """

    algorithm = "coclustering"
    _tables: ScoreTables | None = field(default=None, init=False, repr=False)

    @property
    def user_labels(self) -> np.ndarray:
        """The cluster of each of `user_ids`; -1 for one with no training rating."""
        knowledge = self.knowledge
        return _labels(knowledge.user_arrays["user_labels"], knowledge.user_counts)

    @property
    def item_labels(self) -> np.ndarray:
        knowledge = self.knowledge
        return _labels(knowledge.shared_arrays["item_labels"], knowledge.item_counts)

    def user_labels_of(self, users: Any) -> np.ndarray:
        """The cluster of each raw id; -1 for an unknown one."""
        knowledge = self.knowledge
        rows = knowledge.user_rows(given_ids(users, "user id"))
        return _labels(knowledge.user_arrays["user_labels"][rows], rows + 1)

    def item_labels_of(self, items: Any) -> np.ndarray:
        knowledge = self.knowledge
        rows = knowledge.item_rows(given_ids(items, "item id"))
        return _labels(knowledge.shared_arrays["item_labels"][rows], rows + 1)

    @property
    def user_cluster_sizes(self) -> np.ndarray:
        return np.bincount(self.user_labels + 1, minlength=len(self.block_counts) + 1)[1:]

    @property
    def item_cluster_sizes(self) -> np.ndarray:
        return np.bincount(self.item_labels + 1, minlength=self.block_counts.shape[1] + 1)[1:]

    @property
    def block_counts(self) -> np.ndarray:
        """[user clusters, item clusters]: the training ratings in each block."""
        return self.knowledge.shared_arrays["block_ratings"][..., WEIGHT].astype(np.int64)

    @property
    def block_means(self) -> np.ndarray:
        """Each block's mean training rating, unshrunk; for an empty one, the mean of all."""
        totals, counts = (
            self.knowledge.shared_arrays["block_ratings"][..., TOTAL],
            self.block_counts,
        )
        return self.knowledge.details["mean"] + totals / np.maximum(counts, 1)

    def _fit(self, job: Job) -> Fitted:
        return fit_coclustering(self, job)

    def _predict_rows(self, user_rows: np.ndarray, item_rows: np.ndarray) -> np.ndarray:
        if self._tables is None or self._tables.knowledge is not self.knowledge:
            self._tables = ScoreTables(self.knowledge, self._threads)
        return self._tables.predict(user_rows, item_rows)

    def _bilinear(self) -> Bilinear:
        return ScoreTables(self.knowledge, self._threads).bilinear()

    def _fold_in(self, batch: FoldIn) -> Arrays:
        return fold_in(self.knowledge, batch, self._threads)


def _labels(of_starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    return np.where(counts > 0, of_starts[:, 0].astype(np.int32), -1)
