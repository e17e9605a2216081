"""Splits by time. They cut the rows as they were read, so a pair that repeats can be on both sides.

With several ranks, each has its own users' ratings, and `gather` makes a call collective.
"""

from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import NamedTuple

import numpy as np

from gpucf.data.matrix import RatingMatrix
from gpucf.data.repeats import Repeats
from gpucf.data.review import Gather
from gpucf.data.sorting import Piece, sort_triples
from gpucf.data.splits import select_entries
from gpucf.data.time_units import numbers_for, shown_time
from gpucf.errors import DataError


class Timed(NamedTuple):
    """The part of `Ratings` that a cut changes. A pair's time is that of its latest row."""

    matrix: RatingMatrix
    times: np.ndarray
    repeats: Repeats | None

    @classmethod
    def checked(
        cls, matrix: RatingMatrix, times: np.ndarray | None, repeats: Repeats | None, gather: Gather
    ) -> "Timed":
        times = np.empty(0) if times is None else times
        is_known = len(times) == len(matrix) and np.isfinite(times).all()
        if not all(gather(bool(is_known and (not repeats or np.isfinite(repeats.times).all())))):
            raise DataError(
                "A split by time needs a timestamp for every rating: a number, or a date such as "
                "2024-01-31. Name their column as the fourth of columns (--columns)."
            )
        return cls(matrix, times, repeats)

    def first_times(self) -> np.ndarray:
        """The time of each pair's earliest row."""
        if not self.repeats:
            return self.times
        times = self.times.copy()
        np.minimum.at(times, self.repeats.places, self.repeats.times)
        return times


class Timeline:
    """The times of all rows, on all ranks."""

    def __init__(self, ratings: Timed, gather: Gather) -> None:
        times, repeats = ratings.times, ratings.repeats
        runs = [times[repeats.singles(len(times))], repeats.times] if repeats else [times]
        self._times, self._gather = np.concatenate(runs), gather
        self._times.sort()
        self._first = self._first_from(-np.inf)
        self._last = max(self._of_all(self._times[-1:]), default=-np.inf)
        if not self._first < self._last:
            raise DataError("A split by time needs ratings from at least two different times.")

    def _of_all(self, own: np.ndarray) -> list[float]:
        return [time for times in self._gather(own.tolist()) for time in times]

    def _first_from(self, moment: float) -> float:
        later = self._times[self._times.searchsorted(moment) :]
        return min(self._of_all(later[:1]), default=np.inf)

    def _count_from(self, moment: float) -> int:
        return sum(self._gather(len(self._times) - int(self._times.searchsorted(moment))))

    def start_of_latest(self, share: float) -> float:
        """The time that has about that share of the rows at or after it, and some before it."""
        low, high, wanted = self._first, self._last, share * self._count_from(self._first)
        while low < (middle := low / 2 + high / 2) < high:
            low, high = (middle, high) if self._count_from(middle) > wanted else (low, middle)
        moments = [self._first_from(one) for one in (high, low) if one > self._first]
        return min(moments, key=lambda moment: abs(self._count_from(moment) - wanted))

    def moment_of(self, given: float | str) -> float:
        """A number as it is, or an ISO date in whichever form the times have."""
        if isinstance(given, str):
            forms = numbers_for(datetime.fromisoformat(given))
            usual = self.start_of_latest(0.5)
            moment = min(forms, key=lambda form: abs(form - usual))
        else:
            moment = given
        if not self._first < moment <= self._last:
            raise DataError(
                f"test_from (--test-from) is {given}, which leaves one side empty: the times run "
                f"from {shown_time(self._first)} to {shown_time(self._last)}. Give one in between."
            )
        return moment


def last_moments(ratings: Timed) -> np.ndarray:
    """For each rating, its user's latest time; or infinity, if the user has no earlier one."""
    counts = np.diff(ratings.matrix.offsets)
    starts = ratings.matrix.offsets[:-1][counts > 0]
    last = np.maximum.reduceat(ratings.times, starts)
    first = np.minimum.reduceat(ratings.first_times(), starts)
    return np.where(first < last, last, np.inf).repeat(counts[counts > 0])


def cut_at(ratings: Timed, moments: float | np.ndarray, threads: int) -> tuple[Timed, Timed]:
    """The rows before a moment, and the others. `moments` is one for all, or one for each pair."""
    moments, repeats = np.broadcast_to(moments, len(ratings.matrix)), ratings.repeats
    earlier = later = None
    if repeats:
        is_late = repeats.times >= moments[repeats.places]
        earlier, later = repeats.where(~is_late), repeats.where(is_late)
    return (
        _side(ratings, ratings.first_times() < moments, earlier, threads),
        _side(ratings, ratings.times >= moments, later, threads),
    )


def _side(ratings: Timed, pairs: np.ndarray, rows: Repeats | None, threads: int) -> Timed:
    """The flagged `pairs`. Those that repeat are merged again, from `rows` alone."""
    matrix, times = select_entries(ratings.matrix, pairs, True, threads), ratings.times[pairs]
    if rows is None or not len(rows.places):
        return Timed(matrix, times, None)
    places, numbers = np.unique(rows.among(pairs).places, return_inverse=True)
    # `sort_triples` does the merging, with each pair passed off as a user who has one item.
    piece = Piece(numbers.view, partial(np.zeros, len(numbers), np.uint32), rows.values, rows.times)
    merged = sort_triples(
        [piece],
        count=len(numbers),
        user_count=len(places),
        item_count=1,
        duplicates=rows.rule,
        threads=threads,
    )
    matrix.values[places], times[places] = merged.matrix.values, merged.times
    left = merged.repeats and replace(merged.repeats, places=places[merged.repeats.places])
    return Timed(matrix, times, left)
