"""Holds a warm start's known rows to their old clusters, so that a number keeps its meaning.

Many rows fit several clusters about equally well. Left free, they change at every iteration, and
within a few nights a number stands for another segment.
"""

from typing import Any, NamedTuple

import numpy as np

from gpucf.training.job import Job

LEAST_GAIN = 2.0  # for which a row leaves its old cluster, in divergences of a typical rating


class Anchors(NamedTuple):
    """Device arrays, with an element for each row of one side."""

    labels: np.ndarray  # in the old model
    discounts: np.ndarray  # float32, off the cost of that label; 0 for a new row

    def discount(self, xp: Any, costs: np.ndarray, first_row: int = 0) -> None:
        """Lower `costs`, which are [rows from `first_row` on, clusters], in place."""
        rows = slice(first_row, first_row + len(costs))
        costs[xp.arange(len(costs)), self.labels[rows]] -= self.discounts[rows]


def anchors_of(job: Job, labels: list[np.ndarray], multiplies: bool) -> list[Anchors]:
    """The users' and the items'. `labels` are a warm start's first ones: [rows, starts]."""
    typical = job.data.baseline.noise**2
    if multiplies:  # the I-divergence of a small error
        typical /= 2 * job.data.mean
    discounts = (np.where(rows >= 0, LEAST_GAIN * typical, 0) for rows in job.warm_start_rows())
    return [
        Anchors(side[:, 0].copy(), job.backend.to_device(discount.astype(np.float32)))
        for side, discount in zip(labels, discounts, strict=True)
    ]
