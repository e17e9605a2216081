"""Reins in the few ratings that lie wildly far from all the others, such as a 999 among stars.

Under squared error, one such value would set the mean, the scale and the shrinkage for everyone.
"""

import dataclasses
import logging

import numpy as np

from gpucf.algorithms.metrics import ValueRange
from gpucf.comm.protocol import Communicator
from gpucf.data.ratings import Ratings

log = logging.getLogger("gpucf")
SUSPECT = 10  # standard deviations from the mean; nearer than this, nothing is looked into
TAIL = 0.001  # of the ratings, at each end, lie outside the bulk
REACH = 3  # widths of the bulk; a value farther than this from it is wild
SAMPLE = 1_000_000


def tamed(
    ratings: Ratings,
    count: int,
    mean: float,
    deviation: float,
    span: ValueRange,
    comm: Communicator,
) -> Ratings:
    """`ratings` itself, unless some are wild. The statistics cover all ranks."""
    if max(span.high - mean, mean - span.low) <= SUSPECT * deviation:
        return ratings
    values = ratings.matrix.values
    sample = np.concatenate(comm.allgather(values[:: count // SAMPLE + 1].copy()).wait())
    sample.sort()
    trim = max(int(TAIL * len(sample)), 1)
    low, high = float(sample[trim]), float(sample[-1 - trim])
    reach = REACH * (high - low)
    least, most = max(low - reach, span.low), min(high + reach, span.high)
    if low == high or (least, most) == span:
        return ratings
    reined = np.clip(values, least, most)
    wild = comm.allreduce(np.array([np.count_nonzero(reined != values)])).wait()[0]
    log.warning(
        "Nearly all ratings lie from %g to %g, but %d reach as far as %g. "
        "Those are trained on as if they lay within %g to %g.",
        *(low, high, wild, span.high if span.high > most else span.low, least, most),
    )
    return dataclasses.replace(ratings, matrix=dataclasses.replace(ratings.matrix, values=reined))
