"""Clamps the few ratings that lie wildly far from the others, such as a 999 among stars.

Under squared error, one such value would set the mean, the scale and the shrinkage for everyone.
A value that agrees with most others of its item or its user is not wild.
"""

import dataclasses
import logging

import numpy as np

from gpucf.comm.protocol import Communicator
from gpucf.data.matrix import ValueRange
from gpucf.data.ratings import Ratings

log = logging.getLogger("gpucf")
SUSPECT = 10  # standard deviations from the mean; nearer than this, nothing is looked into
TAIL = 0.001  # of the ratings, at each end, lie outside the bulk
REACH = 3  # widths of the bulk; a value farther than this from it is wild
FARTHEST = 10_000  # widths; past this, float32 could not hold a row's level and the bulk's detail
LEAST_AGREEING = 3  # ratings of a row; a slip is easily made twice
SAMPLE = 1_000_000


def may_be_wild(span: ValueRange, mean: float, deviation: float) -> bool:
    return max(span.high - mean, mean - span.low) > SUSPECT * deviation


def clamp_wild(
    ratings: Ratings, item_counts: np.ndarray, comm: Communicator
) -> tuple[Ratings, list[ValueRange]]:
    """Collective. The ratings to train on, and the range of the wild ones on each side, if any."""
    values = ratings.matrix.values
    sample = np.sort(_gathered(values[:: item_counts.sum() // SAMPLE + 1].copy(), comm))
    first, middle, last = np.quantile(sample, [0.05, 0.5, 0.95])
    if first < last:  # no bulk reaches this far, however many values do
        sample = sample[np.abs(sample - middle) <= FARTHEST * (last - first)]
    trim = max(int(TAIL * len(sample)), 1)
    low, high = float(sample[trim]), float(sample[-1 - trim])
    if low == high:
        return ratings, []
    clamped, ranges = values, []
    for sign, edge, outside in (-1, -low, values < low), (1, high, values > high):
        places = np.flatnonzero(outside)
        tail = sign * values[places]  # so that one rule serves both ends
        limits = _limits(ratings, places, tail, edge, high - low, item_counts, comm)
        is_wild = tail > limits
        wild = sign * _gathered(tail[is_wild], comm)
        if not len(wild):
            continue
        # Predictions stay within the trained range, which a wild value must not widen.
        greatest = _gathered(tail[~is_wild], comm).max(initial=edge)
        clamped = clamped.copy()
        clamped[places[is_wild]] = sign * np.minimum(limits[is_wild], greatest)
        ranges.append(ValueRange(float(wild.min()), float(wild.max())))
        log.warning(
            "Nearly all ratings lie from %g to %g, but %d reach as far as %g, unlike the others of "
            "their items and users. Those are trained on as values no farther out than %g.",
            low,
            high,
            len(wild),
            sign * (sign * wild).max(),
            sign * greatest,
        )
    matrix = dataclasses.replace(ratings.matrix, values=clamped)
    return dataclasses.replace(ratings, matrix=matrix), ranges


def _limits(
    ratings: Ratings,
    places: np.ndarray,
    tail: np.ndarray,
    edge: float,
    width: float,
    item_counts: np.ndarray,
    comm: Communicator,
) -> np.ndarray:
    """How great each value above the bulk may be, once the bulk takes in its item and its user."""
    offsets, items = ratings.matrix.offsets, ratings.matrix.columns[places]
    users = np.searchsorted(offsets, places, "right") - 1
    by_user = usual_levels(users, tail, np.diff(offsets))[users]
    by_item = usual_levels(_gathered(items, comm), _gathered(tail, comm), item_counts)[items]
    top = np.maximum(np.maximum(by_user, by_item), edge)
    top[top > edge + FARTHEST * width] = edge
    return top + REACH * (width + top - edge)


def usual_levels(rows: np.ndarray, tail: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """For each row, the greatest value that any one rating finds most of its others to reach.

    `tail` has only the values above some edge, and `counts` counts all. Below the edge it is -inf.
    """
    order = np.lexsort((-tail, rows))
    rows, tail = rows[order], tail[order]
    middle = np.maximum((counts[rows] + 1) // 2, LEAST_AGREEING - 1)
    is_middle = np.arange(len(rows)) - np.searchsorted(rows, rows) == middle
    levels = np.full(len(counts), -np.inf)
    levels[rows[is_middle]] = tail[is_middle]
    return levels


def _gathered(array: np.ndarray, comm: Communicator) -> np.ndarray:
    return np.concatenate(comm.allgather(array).wait())
