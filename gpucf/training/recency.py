"""Where a job's present lies among the times of its ratings."""

from typing import NamedTuple

import numpy as np

from gpucf.comm.protocol import Communicator
from gpucf.data.ratings import Ratings
from gpucf.threads import run_slices
from gpucf.trained.latest_times import in_seconds, tomorrow

LATEST_SHARE = 0.05
SLIPS = 0.001  # of the times, at either end, may be mistyped
SAMPLED_TIMES = 1 << 17
LEAST_DATED = 0.5  # of the ratings


class Recency(NamedTuple):
    """In seconds, over all ranks."""

    first: float
    cut: float  # the latest ratings are those after it
    now: float

    @classmethod
    def of(cls, times: np.ndarray | None, count: int, comm: Communicator) -> "Recency | None":
        """Collective. None unless the times tell the latest of `count` ratings from the others."""
        times = np.empty(0) if times is None else times
        step = count // SAMPLED_TIMES + 1
        sample = np.concatenate(comm.allgather(in_seconds(times[::step].copy())).wait())
        sample = sample[np.isfinite(sample) & (sample < tomorrow())]
        if len(sample) * step < LEAST_DATED * count:
            return None
        shares = SLIPS, 1 - LATEST_SHARE, 1 - SLIPS
        first, cut, now = np.quantile(sample, shares, method="lower").tolist()
        earlier = sample[sample < now]  # with coarse times, the last moment is the latest
        return cls(first, min(cut, float(earlier.max())), now) if len(earlier) else None

    def latest(self, ratings: Ratings, threads: int) -> np.ndarray:
        """Flags the ratings after the cut."""
        flags, times = np.zeros(len(ratings), bool), ratings.timestamps
        if times is not None:
            run_slices(
                lambda run: np.greater(in_seconds(times[run]), self.cut, out=flags[run]),
                len(flags),
                threads,
            )
        return flags
