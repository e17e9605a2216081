"""Divides ratings into a training and a held-out part without a second copy of the matrix."""

from dataclasses import replace

import numpy as np

from gpucf.data.arrays import frozen
from gpucf.data.matrix import RatingMatrix
from gpucf.data.ratings import Ratings
from gpucf.data.splits import copy_flagged
from gpucf.jit.compiler import kernel
from gpucf.threads import slices

_RUN = 1 << 20  # times that move at once


class Partition:
    """`held` has the ratings that `mask` flags, and `rest` the others.

    `in_place` moves `rest` to the front of the arrays of `ratings`, and `held` to their back, so
    `ratings` mean nothing until `restore`. It is only for ratings that no one else holds.
    """

    def __init__(self, ratings: Ratings, mask: np.ndarray, in_place: bool, threads: int) -> None:
        self.held = ratings.select(mask, threads=threads)
        self._whole = whole = ratings.matrix
        self._in_place = in_place
        if not in_place:
            self.rest = ratings.select(~mask, threads=threads)
            return
        offsets = whole.offsets - self.held.matrix.offsets
        front = whole.columns[: offsets[-1]], whole.values[: offsets[-1]]
        source = map(frozen, (whole.offsets, whole.columns, whole.values, mask))
        copy_flagged(*source, False, np.empty(whole.user_count, np.int64), *front)
        self._timed = None if ratings.timestamps is None else (ratings.timestamps, mask)
        self.rest = replace(
            ratings,
            matrix=RatingMatrix(offsets, *front, whole.item_count),
            timestamps=_move_to_front(*self._timed) if self._timed else None,
            repeats=ratings.repeats and ratings.repeats.among(~mask),
        )
        held, back = self.held.matrix, slice(offsets[-1], None)
        whole.columns[back], whole.values[back] = held.columns, held.values
        self._hold(whole.columns[back], whole.values[back])

    def restore(self) -> Ratings:
        """Make the ratings whole again, and return the held ones. Both earlier parts are void."""
        if self._in_place:
            whole, held = self._whole, self.held.matrix
            held = self._hold(held.columns.copy(), held.values.copy())
            added = map(frozen, (held.offsets, held.columns, held.values))
            _merge_back(frozen(whole.offsets), whole.columns, whole.values, *added)
            if self._timed and self.held.timestamps is not None:
                _move_back(*self._timed, self.held.timestamps)
            self._in_place = False
        return self.held

    def _hold(self, columns: np.ndarray, values: np.ndarray) -> RatingMatrix:
        matrix = replace(self.held.matrix, columns=columns, values=values)
        self.held = replace(self.held, matrix=matrix)
        return matrix


def _move_to_front(times: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """The times that `mask` does not flag, as the front of `times`."""
    end = 0
    for run in slices(len(times), _RUN):
        kept = times[run][~mask[run]]
        times[end : end + len(kept)] = kept
        end += len(kept)
    return times[:end]


def _move_back(times: np.ndarray, mask: np.ndarray, held: np.ndarray) -> None:
    end = len(times) - len(held)
    for run in reversed(slices(len(times), _RUN)):
        is_kept = ~mask[run]
        size = int(np.count_nonzero(is_kept))
        times[run][is_kept] = times[end - size : end].copy()
        end -= size
    times[mask] = held


@kernel
def _merge_back(
    offsets: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    held_offsets: np.ndarray,
    held_columns: np.ndarray,
    held_values: np.ndarray,
) -> None:
    """Goes from the end, so that every entry has moved before its place is written."""
    for user in range(len(offsets) - 2, -1, -1):
        first, to = offsets[user] - held_offsets[user], offsets[user + 1] - 1
        rest, held = to - held_offsets[user + 1], held_offsets[user + 1] - 1
        while to >= offsets[user]:
            if held >= held_offsets[user] and (rest < first or held_columns[held] > columns[rest]):
                columns[to], values[to] = held_columns[held], held_values[held]
                held -= 1
            else:
                columns[to], values[to] = columns[rest], values[rest]
                rest -= 1
            to -= 1
