"""Which of a job's ratings count as the latest, and which time counts as now."""

from typing import NamedTuple

import numpy as np

from gpucf.comm.protocol import Communicator
from gpucf.data.ratings import Ratings
from gpucf.data.time_units import as_moments
from gpucf.threads import run_slices

LATEST_SHARE = 0.05
MISTYPED_SHARE = 0.001  # of the times may lie too late by mistake
SAMPLED_TIMES = 1 << 17
LEAST_DATED = 0.5  # of the ratings


class Recency(NamedTuple):
    """In seconds, over all ranks."""

    median: float
    cut: float  # the latest ratings are those after it
    now: float

    @classmethod
    def of(cls, times: np.ndarray | None, count: int, comm: Communicator) -> "Recency | None":
        """Collective. None unless the times tell the latest of `count` ratings from the others."""
        times = np.empty(0) if times is None else times
        step = count // SAMPLED_TIMES + 1
        sample = np.concatenate(comm.allgather(as_moments(times[::step])).wait())
        sample = sample[np.isfinite(sample)]
        if len(sample) * step < LEAST_DATED * count:
            return None
        shares = 0.5, 1 - LATEST_SHARE, 1 - MISTYPED_SHARE
        median, cut, now = np.quantile(sample, shares, method="lower").tolist()
        earlier = sample[sample < now]  # with coarse times, the cut must still lie before now
        if not len(earlier):
            return None
        last = float(earlier.max())
        return cls(median=min(median, last), cut=min(cut, last), now=now)

    def latest(self, ratings: Ratings, threads: int) -> np.ndarray:
        """Flags the ratings after the cut."""
        flags, times = np.zeros(len(ratings), bool), ratings.timestamps
        if times is not None:
            run_slices(
                lambda run: np.greater(as_moments(times[run]), self.cut, out=flags[run]),
                len(flags),
                threads,
            )
        return flags
