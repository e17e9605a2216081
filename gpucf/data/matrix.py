"""The row-major sparse matrix that every algorithm starts from."""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np


class ValueRange(NamedTuple):
    """The least and the greatest rating; for two classes, their labels."""

    low: float
    high: float

    @property
    def middle(self) -> float:
        return (self.low + self.high) / 2


@dataclass(frozen=True, eq=False)
class RatingMatrix:
    """Users by items, with no duplicates. A row or a column may be empty.

    The arrays are NumPy's, or a device's after `Backend.load`.
    """

    offsets: np.ndarray  # int64 [users + 1]: user u owns entries offsets[u] to offsets[u + 1]
    columns: np.ndarray  # uint32 [ratings]: item rows, ascending within each user
    values: np.ndarray  # float32 [ratings]
    item_count: int

    def __len__(self) -> int:
        return len(self.columns)

    @property
    def user_count(self) -> int:
        return len(self.offsets) - 1

    def user_rows(self) -> np.ndarray:
        """The uint32 user row of each entry of a host matrix."""
        return np.repeat(np.arange(self.user_count, dtype=np.uint32), np.diff(self.offsets))

    def take(self, rows: np.ndarray) -> "RatingMatrix":
        """These rows of a host matrix, in their order, perhaps as views. A row of -1 is empty."""
        offsets, places = entries_of(self.offsets, rows)
        return RatingMatrix(offsets, self.columns[places], self.values[places], self.item_count)


def row_lengths(offsets: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """A row of -1 is empty."""
    return np.where(rows < 0, 0, offsets[rows + 1] - offsets[rows])


def entries_of(offsets: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray | slice]:
    """The offsets of `rows` once they are put end to end, and the places of their entries."""
    lengths = row_lengths(offsets, rows)
    own = offsets_of(lengths)
    shifts = offsets[rows] - own[:-1]
    if len(rows) and (shifts == shifts[0]).all():
        return own, slice(shifts[0], shifts[0] + own[-1])
    return own, np.repeat(shifts, lengths) + np.arange(own[-1])


def runs_within(costs: np.ndarray, budget: int) -> list[slice]:
    """Runs of rows whose `costs` add up to about `budget`, or less. There is always one."""
    offsets = offsets_of(costs)
    cuts = np.unique(balanced_cuts(offsets, int(offsets[-1]) // budget + 1)).tolist()
    return [slice(*run) for run in pairwise(cuts if len(costs) else [0, 0])]


def balanced_cuts(offsets: np.ndarray, pieces: int) -> np.ndarray:
    """Cut rows into `pieces` runs of about equal rating count; returns `pieces + 1` row numbers."""
    cuts = np.searchsorted(offsets, np.linspace(offsets[0], offsets[-1], pieces + 1))
    cuts[-1] = len(offsets) - 1
    return cuts


def offsets_of(counts: np.ndarray) -> np.ndarray:
    offsets = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=offsets[1:])
    return offsets
