"""The map from what a row chose to its prior mean, as training and fold-in both use it.

A user's features are the sum of the choice model's vectors of all the items that the user rated,
whatever the rating, and likewise an item's. The choice model's own vector of the row would not do:
it is weighted by the ratings, so the prior would learn them by heart.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpucf.data.matrix import RatingMatrix
from gpucf.device.cpu.sparse import sparse_product
from gpucf.trained.archive import Arrays, prefixed, under
from gpucf.trained.profile import SIDES, Side

MOST_FEATURES = 64  # of the choice model's factors, which come strongest first
SIZE_GAIN, CONSTANT = 0.2, 0.3


def feature_table(sums: np.ndarray, counts: np.ndarray, xp: Any = np) -> np.ndarray:
    """float32 [rows, features + 2]: the direction of `sums`, the row's size, and a constant.

    `counts` are float32. A row with no ratings has no features.
    """
    table = xp.empty((len(sums), sums.shape[1] + 2), np.float32)
    table[:, :-2] = sums / xp.sqrt((sums * sums).sum(axis=1, keepdims=True) + np.float32(1e-30))
    table[:, -2] = SIZE_GAIN * xp.log(xp.maximum(counts, 1))
    table[:, -1] = CONSTANT * xp.minimum(counts, 1)
    return table


@dataclass(frozen=True, eq=False)
class PriorMap:
    """One side's, in the kernel's units."""

    gains: np.ndarray  # float32 [features]: they give the other side's choice factors one size
    coefficients: np.ndarray  # float32 [features + 2, factors + 1], with the bias last

    def named(self, side: Side) -> Arrays:
        return prefixed(f"prior.{side}", vars(self))

    @classmethod
    def of_both(cls, arrays: Arrays) -> dict[Side, "PriorMap"]:
        """The reverse of `named`, for the sides that have one."""
        return {side: cls(**found) for side in SIDES if (found := under(f"prior.{side}", arrays))}

    def means(self, ratings: RatingMatrix, others: np.ndarray | None, threads: int) -> np.ndarray:
        """For rows with these ratings. `others` are the other side's choice vectors."""
        sums = np.zeros((ratings.user_count, len(self.gains)), np.float32)
        if others is not None:
            sums = (
                sparse_product(ratings, others, False, threads)[:, : len(self.gains)] * self.gains
            )
        table = feature_table(sums, np.diff(ratings.offsets).astype(np.float32))
        return np.einsum("rf,fk->rk", table, self.coefficients)  # BLAS would ignore `threads`
