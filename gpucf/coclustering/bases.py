"""The six bases, as the terms of two tables whose entries combine into an estimate.

With user i in cluster g and item j in cluster h, and A[...] the mean of that part of the matrix:

    basis   user's term   item's term   the clusters' term
    1                                   A[g] + A[h] - A[all]
    2                                   A[g,h]
    3       A[i]                        A[g,h] - A[g]
    4                     A[j]          A[g,h] - A[h]
    5       A[i]          A[j]          A[g,h] - A[g] - A[h]
    6       A[i,h]        A[g,j]        -A[g,h]

Under I-divergence the terms multiply and divide instead.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gpucf.coclustering.kernels import FLOOR, TOTAL, WEIGHT, Detail, Terms

NONE, ROW, CELL = Detail
LEAST_LEFT = 0.01  # of the variation


class Basis(NamedTuple):
    user_detail: Detail
    item_detail: Detail
    signs: tuple[int, int, int, int]  # of A[g,h], A[g], A[h] and A[all]


BASES = {
    1: Basis(NONE, NONE, (0, 1, 1, -1)),
    2: Basis(NONE, NONE, (1, 0, 0, 0)),
    3: Basis(ROW, NONE, (1, -1, 0, 0)),
    4: Basis(NONE, ROW, (1, 0, -1, 0)),
    5: Basis(ROW, ROW, (1, -1, -1, 0)),
    6: Basis(CELL, CELL, (-1, 0, 0, 0)),
}


class StepTerms(NamedTuple):
    """For a row's own label, the two tables combine into the estimate."""

    fixed: Terms  # of the side that moves
    candidates: Terms  # of the other


@dataclass(frozen=True)
class Estimator:
    """Turns block sums into `Terms`. Shrinkages are in the units of the sums' weights."""

    basis: int
    divergence: str
    shrinkage: float  # of a user's or an item's mean
    block_shrinkage: float  # of a block's, if the blocks explain nothing
    variation: float  # the weighted sum of squares that there is to explain

    @property
    def multiplies(self) -> bool:
        return self.divergence == "i-divergence"

    def terms(self, blocks: np.ndarray, side: str) -> StepTerms:
        """For choosing the labels of `side`, "user" or "item". The user's also make estimates."""
        basis, means = BASES[self.basis], self._means(blocks)
        signed = zip(means, basis.signs, strict=True)
        if self.multiplies:
            shared = np.prod([mean**sign for mean, sign in signed], axis=0)
        else:
            shared = np.sum([mean * sign for mean, sign in signed], axis=0)
        nothing = np.full_like(shared, self.multiplies)
        own, others = nothing, shared
        if self.basis == 6 and self.shrinkage > 0:
            # A shrunk A[i,h] is mostly A[g,h] of the present label. If each candidate took away
            # all of its own A[g,h], the blocks would have no say in the choice.
            own = others = np.sqrt(shared) if self.multiplies else shared / 2

        def of(detail: Detail, row_target: np.ndarray, offsets: np.ndarray, flip: bool) -> Terms:
            tables = (nothing, row_target, means[0])[detail], offsets
            laid_out = (np.ascontiguousarray(t.T if flip else t, np.float32) for t in tables)
            return Terms(detail, self.shrinkage, *laid_out)

        users = of(basis.user_detail, means[1], own if side == "user" else others, False)
        items = of(basis.item_detail, means[2], others if side == "user" else own, True)
        return StepTerms(users, items) if side == "user" else StepTerms(items, users)

    def block_pull(self, blocks: np.ndarray) -> float:
        """Blocks that explain most of the variation are no accident, and need little shrinking."""
        totals, weights = blocks[blocks[..., WEIGHT] > 0].T
        explained = np.sum(np.square(totals - weights * (totals.sum() / weights.sum())) / weights)
        left = 1 - explained / self.variation if explained < self.variation else 0.0
        return self.block_shrinkage * max(left, LEAST_LEFT) ** 2

    def _means(self, blocks: np.ndarray) -> np.ndarray:
        """A[g,h], A[g], A[h] and A[all], each spread over [user clusters, item clusters]."""
        means, block_pull = np.empty((4, *blocks.shape[:2])), self.block_pull(blocks)
        total, weight = blocks.sum(axis=(0, 1))
        means[:] = overall = total / weight
        for mean, axes in zip(means, ((), (1,), (0,)), strict=False):
            sums = blocks.sum(axis=axes, keepdims=True)
            pull, weights = block_pull * blocks.size / sums.size, sums[..., WEIGHT]
            np.divide(sums[..., TOTAL] + pull * overall, weights + pull, mean, where=weights > 0)
        return np.maximum(means, FLOOR) if self.multiplies else means


def pair_scores(
    xp: Any,
    multiplies: bool,
    tables: tuple[np.ndarray, np.ndarray],
    labels: tuple[np.ndarray, np.ndarray],
    rows: tuple[np.ndarray, np.ndarray],
) -> np.ndarray:
    """One start's estimates, or their logarithms. Each tuple has the users', then the items'."""
    terms = [
        table.reshape(-1).take(own * table.shape[1] + other_labels.take(other))
        for table, own, other_labels, other in zip(
            tables, rows, labels[::-1], rows[::-1], strict=True
        )
    ]
    return xp.log(terms[0]) + xp.log(terms[1]) if multiplies else terms[0] + terms[1]


def link(
    scores: np.ndarray, multiplies: bool, span: tuple[float, float], xp: Any = np
) -> np.ndarray:
    """From the starts' mean score to a prediction."""
    if multiplies:
        scores = xp.exp(xp.minimum(scores, np.float32(np.log(span[1]) + 1)))
    return xp.clip(scores, *span)
