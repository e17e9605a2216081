"""FPSGD's part of the Backend protocol, and the update that every back end must make."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from gpucf.data.matrix import RatingMatrix

# The columns of `Side.terms`.
BIAS, PACE, PENALTY, BIAS_PENALTY = range(4)


@dataclass(frozen=True)
class UpdateRule:
    """What is compiled into the SGD kernel.

    For a rating with stored value v, of a user with factors p and an item with factors q:

        score = user[BIAS] + item[BIAS] + p . q
        slope = -d loss(score, v) / d score                     (gpucf.jit.losses)

    and then, for the user and likewise for the item, both from the old p and q:

        step = rate * user[PACE]
        p += step * (slope * q - user[PENALTY] * p)
        p = sign(p) * max(|p| - step * l1, 0)                   if `l1` is not 0
        p = max(p, 0)                                           if `non_negative`
        user[BIAS] += bias_rate * (slope - user[BIAS_PENALTY] * user[BIAS])
    """

    factors: int
    loss: str = "squared"
    l1: float = 0.0
    non_negative: bool = False


class Side(NamedTuple):
    """The users' or the items' parameters, by position in the `Layout`."""

    factors: np.ndarray  # float32 [rows, width]; columns past `rule.factors` hold 0
    terms: np.ndarray  # float32 [rows, 4]; the kernels write only BIAS


@dataclass(frozen=True, eq=False)
class Layout:
    """Where each user's and item's parameters lie. Host arrays; items agree across ranks."""

    user_order: np.ndarray  # uint32 [users]: the matrix row at each position
    item_order: np.ndarray  # uint32 [items]: the matrix column at each position
    item_counts: np.ndarray  # int64 [items]: ratings at each position, over all ranks
    part_starts: np.ndarray  # int64 [parts + 1]: item positions; a part travels between ranks


class Pace(NamedTuple):
    """What changes from one pass to the next."""

    rate: float
    bias_rate: float
    key: int  # 63 random bits, for the order of the blocks


class BlockedRatings(Protocol):
    """Ratings cut into blocks of a user stripe by an item stripe, to the back end's own taste."""

    def train(self, users: Side, items: Side, part: int, pace: Pace) -> float:
        """Update once for each rating of one part, and return the summed loss.

        No item outside the part is read or written: those may be in transit.
        """


class FactorKernels(Protocol):
    width: int  # the factors, padded

    def blocked_bytes(self, ratings: int, users: int) -> int:
        """The most device memory that `block` takes."""

    def block(
        self, matrix: RatingMatrix, layout: Layout, shift: float, scale: float, key: int
    ) -> BlockedRatings:
        """Cut a loaded matrix into blocks, storing (value - shift) / scale."""

    def randomise(self, factors: np.ndarray, keys: np.ndarray, low: float, high: float) -> None:
        """Fill row r's first `rule.factors` columns from the uint64 stream `keys[r]`.

        Column c gets low + (high - low) * (draw(keys[r], c) >> 40) / 2^24 (gpucf.jit.hashing).
        """

    def scores(
        self, users: Side, items: Side, user_positions: np.ndarray, item_positions: np.ndarray
    ) -> np.ndarray:
        """float32 scores of pairs given as uint32 positions."""
