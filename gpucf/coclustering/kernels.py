"""What co-clustering asks of a device.

Two quantities *combine* by adding under squared Euclidean distance, and by multiplying under
I-divergence. A rating's baseline b is its user's level combined with its item's level.
"""

from collections.abc import Sequence
from enum import IntEnum
from typing import Any, NamedTuple, Protocol

import numpy as np

from gpucf.data.matrix import RatingMatrix

TILE = 16  # candidates that are scored together; tables are padded to a multiple
FLOOR = 1e-6  # the least mean under I-divergence, where means are ratios to the baseline
LEAST_ENTRY = 1e-37  # of a table under I-divergence, so that its logarithm is finite

# The last axis of all sums. A rating a adds (a - b, 1), or under I-divergence (a, b).
TOTAL, WEIGHT = range(2)


def table_width(clusters: int) -> int:
    return -(-clusters // TILE) * TILE


class Clustering(NamedTuple):
    """The users or the items."""

    labels: np.ndarray  # uint8 [rows]
    levels: np.ndarray  # float32 [rows]
    sums: np.ndarray  # float32 [rows, the other side's clusters, 2]

    def rows(self, part: slice | np.ndarray) -> "Clustering":
        return Clustering(*(array[part] for array in self))


class Detail(IntEnum):
    """Which mean of its own a row has in a basis."""

    NONE = 0
    ROW = 1  # over all of its ratings
    CELL = 2  # over those in each cluster of the other side


class Terms(NamedTuple):
    """How a `Clustering` becomes a table. With g the row's label and c a cluster of the other side:

    mean = (total + shrinkage * targets[g, c]) / (weight + shrinkage), or the target if 0 / 0
    table[row, c] = the row's level, the mean if there is one, and offsets[g, c], combined
    """

    detail: Detail
    shrinkage: float
    targets: np.ndarray  # float32 [this side's clusters, the other's], on the host
    offsets: np.ndarray  # likewise


class ItemRange(NamedTuple):
    """The ratings of a run of items. The matrix is on the host, and keeps every row and column."""

    matrix: RatingMatrix
    items: slice


class ClusterPasses(Protocol):
    """Passes over the ratings. Item arrays are given whole; results cover the piece's items.

    A row's cost for the candidate cluster c is a sum over its ratings a. With the rating's other
    end o, f = fixed[row, label of o] and x = candidates[o, c], each adds

        (a - f - x)^2           or, under I-divergence,         f * x - a * log(x)

    Costs in the padding of a table mean nothing.
    """

    def user_sums(self, piece: int, users: Clustering, items: Clustering) -> None:
        """Add the piece's ratings to `users.sums`, which piece 0 first clears."""

    def item_sums(self, piece: int, users: Clustering, items: Clustering) -> np.ndarray:
        """float64 [items, user clusters, 2]."""

    def user_costs(self, fixed: np.ndarray, candidates: Any, labels: np.ndarray) -> np.ndarray:
        """float32 [users, width] over all pieces. The next call may reuse the memory."""

    def item_costs(
        self, piece: int, fixed: np.ndarray, candidates: Any, labels: np.ndarray
    ) -> np.ndarray:
        """float64 [items, width]."""


class ClusterKernels(Protocol):
    def load_bytes(self, matrix: RatingMatrix, pieces: int, clusters: tuple[int, int]) -> int:
        """The most device memory that `load` and its passes take."""

    def load(self, pieces: Sequence[ItemRange], whole: RatingMatrix | None = None) -> ClusterPasses:
        """`whole` is the only piece's matrix, if that is on the device already."""

    def block_sums(self, side: Clustering, clusters: int) -> np.ndarray:
        """The rows' sums by their labels: float64 [clusters, the other side's, 2], on the host."""

    def fill_table(self, side: Clustering, terms: Terms, table: np.ndarray) -> None:
        """`table` is float32 [rows, width]. Its padding is left as it is."""

    def candidates(self, table: np.ndarray) -> Any:
        """A table in the form that the cost passes take."""

    def cheapest(self, costs: np.ndarray, clusters: int) -> np.ndarray:
        """uint8 [rows] from float32 costs: the first of each row's least."""
