"""What FPSGD asks of a device, and the update that every device must make."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from gpucf.data.matrix import RatingMatrix

# The columns of `Embeddings.terms`.
BIAS, SHARE = range(2)
RANKING_LOSS = "bpr"
NEGATIVES = 3
LEAST_RANKING_STRIPE = 32


@dataclass(frozen=True)
class UpdateRule:
    """What is compiled into the SGD kernel.

    For a rating with stored value v, of a user with factors p and an item with factors q:

        score = intercept + user[BIAS] + item[BIAS] + p . q
        slope = -d loss(score, v) / d score                     (gpucf.fpsgd.cpu.slopes)

    and then, for the user and likewise for the item, both from the old p and q:

        p = (1 - decay.per_rating - decay.per_row * user[SHARE]) * p + rate * slope * q
        p = sign(p) * max(|p| - rate * l1, 0)                   if `l1` is not 0
        p = max(p, 0)                                           if `non_negative`
        user[BIAS] = (1 - decay.bias * user[SHARE]) * user[BIAS] + bias_rate * slope

    A slope may be a few updates old when it is applied, but no update is ever lost.

    The ranking loss, "bpr", ignores v. For each rating it draws NEGATIVES items from the block's
    own item stripe, by `Layout.draw_weights` and with replacement, and scores all 1 + NEGATIVES:

        loss = -log softmax(scores)[0]
        slope = 1 - softmax(scores)[0]

    One negative is picked as the rival, by its share of that slope. The clicked item is updated
    with slope and the rival with -slope, each as a rating of its own. On average that is the whole
    gradient, and it writes half as many rows. An item stripe keeps to at least
    LEAST_RANKING_STRIPE items where its part has so many.
    """

    factors: int
    loss: str = "squared"
    l1: float = 0.0
    non_negative: bool = False
    schedule: str = "reproducible"  # or "dynamic"; a GPU is always dynamic

    @property
    def is_ranking(self) -> bool:
        return self.loss == RANKING_LOSS


class Embeddings(NamedTuple):
    """The users' or the items' parameters, by position in the `Layout`."""

    factors: np.ndarray  # [rows, width] of `factor_type`; columns past `rule.factors` hold 0
    terms: np.ndarray  # float32 [rows, 2]: BIAS, and the read-only SHARE, 1 / the row's ratings


@dataclass(frozen=True, eq=False)
class Layout:
    """Where each user's and item's parameters lie. Host arrays; items agree across ranks."""

    user_order: np.ndarray  # uint32 [users]: the matrix row at each position
    item_order: np.ndarray  # uint32 [items]: the matrix column at each position
    item_counts: np.ndarray  # int64 [items]: ratings at each position, over all ranks
    part_starts: np.ndarray  # int64 [parts + 1]: item positions; a part travels between ranks
    draw_weights: np.ndarray | None = None  # int64 [items], by position; only for ranking


class Decay(NamedTuple):
    """One side's L2 penalties, times their rates."""

    per_rating: float
    per_row: float
    bias: float


class StepSizes(NamedTuple):
    """What changes from one pass to the next."""

    rate: float
    bias_rate: float
    user_decay: Decay
    item_decay: Decay
    intercept: float
    key: int  # 63 random bits, for the order of the blocks and for negatives
    stiffness: float = 1.0  # an update undoes about rate * stiffness of its own slope


class BlockedRatings(Protocol):
    """Ratings cut into blocks of a user stripe by an item stripe, to the back end's own taste."""

    def train(
        self, users: Embeddings, items: Embeddings, part: int, step_sizes: StepSizes
    ) -> float:
        """Update once for each rating of one part, and return the summed loss.

        No item outside the part is read or written: those may be in transit.
        """


class FactorKernels(Protocol):
    width: int  # the factors, padded

    def blocked_bytes(self, ratings: int, users: int) -> int:
        """The device memory that `block` takes."""

    def block(
        self,
        matrix: RatingMatrix,
        layout: Layout,
        shift: float,
        scale: float,
        key: int,
        skipped: np.ndarray | None = None,
    ) -> BlockedRatings:
        """Cut a loaded matrix into blocks, storing (value - shift) / scale.

        The entries that the host's boolean `skipped` flags are left out.
        """

    def randomise(self, factors: np.ndarray, keys: np.ndarray, low: float, high: float) -> None:
        """Fill row r's first `rule.factors` columns from the uint64 stream `keys[r]`.

        Column c gets low + (high - low) * (draw(keys[r], c) >> 40) / 2^24 (gpucf.jit.hashing).
        """

    def scores(
        self,
        users: Embeddings,
        items: Embeddings,
        user_positions: np.ndarray,
        item_positions: np.ndarray,
    ) -> np.ndarray:
        """float32 scores, less the intercept, of pairs given as uint32 positions."""
