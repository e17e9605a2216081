"""Bregman co-clustering."""

from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from gpucf.als.choices import ModelOfValues
from gpucf.coclustering.cuda.self_check import coclustering_check
from gpucf.coclustering.options import CoClusteringOptions
from gpucf.coclustering.parameters import CoClusteringParameters
from gpucf.coclustering.plan import fit_coclustering
from gpucf.coclustering.telling import telling_lists
from gpucf.data.columns import IdColumn
from gpucf.device.cuda.self_check import SelfCheck
from gpucf.options.serving import DEFAULT_LENGTH, LENGTH
from gpucf.serving.id_arguments import given_ids
from gpucf.serving.streams import ListTable, Titles
from gpucf.trained.profile import Side
from gpucf.training.job import Fitted, Job


@dataclass(kw_only=True, eq=False)
class CoClustering(ModelOfValues[CoClusteringParameters], CoClusteringOptions):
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

    def plan(self, job: Job) -> Fitted:
        return fit_coclustering(self, job)

    def self_checks(self, clicks: bool) -> list[SelfCheck]:
        return [coclustering_check(self.divergence), *super().self_checks(clicks)]

    @property
    def user_labels(self) -> np.ndarray:
        """The cluster of each of `user_ids`; -1 for one with no training rating."""
        return self._labels("user", None)

    @property
    def item_labels(self) -> np.ndarray:
        return self._labels("item", None)

    def user_labels_of(self, users: Any) -> np.ndarray:
        """The cluster of each raw id; -1 for an unknown one."""
        return self._labels("user", given_ids(users, "user id"))

    def item_labels_of(self, items: Any) -> np.ndarray:
        return self._labels("item", given_ids(items, "item id"))

    @property
    def user_cluster_sizes(self) -> np.ndarray:
        return np.bincount(self.user_labels + 1, minlength=len(self.block_counts) + 1)[1:]

    @property
    def item_cluster_sizes(self) -> np.ndarray:
        return np.bincount(self.item_labels + 1, minlength=self.block_counts.shape[1] + 1)[1:]

    @property
    def block_counts(self) -> np.ndarray:
        """[user clusters, item clusters]: the training ratings in each block."""
        return self.parameters.block_counts

    @property
    def block_means(self) -> np.ndarray:
        """Each block's mean training rating, unshrunk; for an empty one, the mean of all."""
        return self.parameters.block_means

    def telling_items(self, n: int = DEFAULT_LENGTH, *, titles: Titles = None) -> Any:
        """Up to `n` items that each user cluster likes and chooses more than other users do.

        An Arrow batch of user_cluster, item, score, rank and, with `titles`, title.
        """
        model = self.trained
        items = cast(CoClusteringParameters, model.parameters).items
        lists = telling_lists(items, model.baseline.noise, LENGTH.check("n", n))
        clusters, table = np.arange(len(lists.rows)), ListTable(model.items, titles)
        return next(table.batches(("user_cluster", "item"), clusters, iter([(slice(None), lists)])))

    def _labels(self, side: Side, ids: IdColumn | None) -> np.ndarray:
        model = self.trained
        rows = model.rows(side, model.ids(side).column if ids is None else ids)
        return np.where(rows >= 0, model.parameters.rows(side).labels[rows, 0].astype(np.int32), -1)
