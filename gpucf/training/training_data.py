"""A rank's ratings on its device, with the statistics that every algorithm starts from."""

from dataclasses import dataclass, field, replace

import numpy as np

from gpucf.comm.protocol import Communicator
from gpucf.data.matrix import RatingMatrix, ValueRange
from gpucf.data.ratings import Ratings
from gpucf.data.wild_values import clamp_wild, may_be_wild
from gpucf.device.protocol import Backend
from gpucf.errors import DataError
from gpucf.trained.liking import Liking
from gpucf.trained.profile import DataProfile
from gpucf.trained.seen import ItemLists
from gpucf.training.biases import fit_biases
from gpucf.training.recency import Recency

LARGEST_VALUE = 1e15  # leaves float32 room for squares


@dataclass(frozen=True, eq=False, kw_only=True)
class TrainingData(DataProfile):
    """Users are this rank's own. Items, and every number, cover all ranks."""

    liking: Liking = field()
    ratings: Ratings
    matrix: RatingMatrix  # on the device
    count: int
    mean: float
    deviation: float
    recency: Recency | None

    @property
    def seen(self) -> ItemLists:
        return ItemLists(self.ratings.matrix.offsets, self.ratings.matrix.columns)


def load_training_data(
    ratings: Ratings, backend: Backend, comm: Communicator, is_clamped: bool = False
) -> TrainingData:
    matrix = backend.load(ratings.matrix)
    user_counts = np.diff(ratings.matrix.offsets)
    item_counts = comm.allreduce(backend.to_host(backend.item_counts(matrix))).wait()
    count = int(item_counts.sum())
    if count == 0:
        raise DataError("There are no ratings to train on. If some are held out, hold out fewer.")
    summaries = np.array(comm.allgather(np.array(backend.value_summary(matrix))).wait())
    mean, mean_square = (summaries[:, :2].sum(axis=0) / count).tolist()
    span = ValueRange(float(summaries[:, 2].min()), float(summaries[:, 3].max()))
    if max(-span.low, span.high) > LARGEST_VALUE:
        raise DataError(
            f"The ratings run from {span.low:g} to {span.high:g}, past the limit of "
            f"{LARGEST_VALUE:g}. Check that the right column holds them, or scale them down."
        )
    deviation = max(mean_square - mean**2, 0) ** 0.5
    if not is_clamped and may_be_wild(span, mean, deviation):
        clamped, wild_ranges = clamp_wild(ratings, item_counts, comm)
        if wild_ranges:
            del matrix
            data = load_training_data(clamped, backend, comm, is_clamped=True)
            return replace(data, wild_ranges=wild_ranges)
    recency, recent_counts = Recency.of(ratings.timestamps, count, comm), None
    if recency:
        latest = ratings.matrix.columns[recency.latest(ratings, backend.threads)]
        recent_counts = comm.allreduce(np.bincount(latest, minlength=len(item_counts))).wait()
    return TrainingData(
        recency=recency,
        recent_counts=recent_counts,
        users=ratings.users,
        items=ratings.items,
        user_counts=user_counts,
        item_counts=item_counts,
        span=span,
        baseline=fit_biases(backend, comm, matrix, user_counts, item_counts, mean),
        liking=Liking.of(span, mean, deviation, ratings.has_counts),
        missing=ratings.missing,
        ratings=ratings,
        matrix=matrix,
        count=count,
        mean=mean,
        deviation=deviation,
    )
