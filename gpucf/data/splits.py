"""Chooses held-out ratings, and cuts a matrix by a mask."""

from itertools import pairwise
from typing import Protocol

import numpy as np

from gpucf.data.arrays import frozen
from gpucf.data.ids import IdMap
from gpucf.data.matrix import RatingMatrix, balanced_cuts, offsets_of
from gpucf.jit.compiler import helper, kernel
from gpucf.jit.hashing import GOLDEN, mix
from gpucf.resources import require_memory, usable_cores
from gpucf.threads import run_tasks

_TASK_RATINGS = 1 << 20
u64 = np.uint64


class HasPairs(Protocol):
    """What a split needs of `Ratings`."""

    @property
    def users(self) -> IdMap: ...
    @property
    def items(self) -> IdMap: ...
    @property
    def matrix(self) -> RatingMatrix: ...


def _user_keys(user_hashes: np.ndarray, seed: int) -> np.ndarray:
    return np.asarray(mix(user_hashes ^ mix(np.array([seed % 2**64], np.uint64) + GOLDEN)))


@helper
def _fraction(user_key: np.ndarray, item_hash: np.ndarray) -> np.ndarray:
    return (mix(user_key + item_hash) >> u64(11)) * 2.0**-53


def pair_fractions(user_hashes: np.ndarray, item_hashes: np.ndarray, seed: int) -> np.ndarray:
    """A number in [0, 1) for each pair, fixed forever by the seed and the two raw ids.

    The hashes are those of `IdMap.hashes`, and broadcast against each other.
    """
    return _fraction(_user_keys(user_hashes, seed), item_hashes)


@kernel
def _mark_between(
    offsets: np.ndarray,
    columns: np.ndarray,
    user_keys: np.ndarray,
    item_hashes: np.ndarray,
    low: float,
    high: float,
    mask: np.ndarray,
) -> None:
    for user in range(len(offsets) - 1):
        key = user_keys[user]
        for at in range(u64(offsets[user]), u64(offsets[user + 1])):
            fraction = _fraction(key, item_hashes[columns[at]])
            mask[at] = (low <= fraction) & (fraction < high)


def _user_runs(matrix: RatingMatrix) -> list[tuple[int, int]]:
    cuts = balanced_cuts(matrix.offsets, len(matrix) // _TASK_RATINGS + 1).tolist()
    return list(pairwise(cuts))


def mask_between(
    ratings: HasPairs, low: float, high: float, seed: int, threads: int | None = None
) -> np.ndarray:
    """Flags the ratings whose `pair_fractions` lie in [low, high)."""
    matrix = ratings.matrix
    offsets, columns = frozen(matrix.offsets), frozen(matrix.columns)
    keys, hashes = _user_keys(ratings.users.hashes(), seed), ratings.items.hashes()
    mask = np.empty(len(matrix), bool)

    def mark(run: tuple[int, int]) -> None:
        users = offsets[run[0] : run[1] + 1]
        _mark_between(users, columns, keys[run[0] :], hashes, float(low), float(high), mask)

    run_tasks(mark, _user_runs(matrix), threads or usable_cores())
    return mask


def held_out_mask(
    ratings: HasPairs, test_size: float, seed: int, threads: int | None = None
) -> np.ndarray:
    """The random split: a pair is held out if its fraction is below `test_size`."""
    return mask_between(ratings, 0.0, test_size, seed, threads)


def per_user_mask(ratings: HasPairs, test_size: float, seed: int, threads: int) -> np.ndarray:
    """`test_size` of each user's ratings, rounded at random, and never all of them."""
    matrix, users = ratings.matrix, ratings.users.hashes()
    offsets, columns = frozen(matrix.offsets), frozen(matrix.columns)
    counts = np.diff(offsets)
    rounding = pair_fractions(users, np.zeros(1, np.uint64), seed)
    quotas = np.minimum((counts * test_size + rounding).astype(np.int64), counts - 1)
    keys, hashes = _user_keys(users, seed), ratings.items.hashes()
    mask = np.empty(len(matrix), bool)

    def mark(run: tuple[int, int]) -> None:
        first, last = run
        room = np.empty(counts[first:last].max(initial=0), np.uint32)
        own = offsets[first : last + 1], columns, keys[first:], hashes, quotas[first:]
        _mark_least(*own, room, mask)

    run_tasks(mark, _user_runs(matrix), threads)
    return mask


@kernel
def _mark_least(
    offsets: np.ndarray,
    columns: np.ndarray,
    user_keys: np.ndarray,
    item_hashes: np.ndarray,
    quotas: np.ndarray,
    ranks: np.ndarray,
    mask: np.ndarray,
) -> None:
    """Flag each user's `quotas` of least fraction. Of equal ones, the earlier come first."""
    for user in range(len(offsets) - 1):
        start, count, quota = (
            u64(offsets[user]),
            u64(offsets[user + 1] - offsets[user]),
            quotas[user],
        )
        for at in range(count):
            ranks[at] = mix(user_keys[user] + item_hashes[columns[start + at]]) >> u64(32)
        # Ranks are uniform, so a limit with the right number below it takes few guesses.
        low, high, below_low, below_high = 0, 2**32, 0, int(np.int64(count))
        while below_low < quota < below_high and high - low > 1:
            share = (quota - below_low + 0.5) / (below_high - below_low + 1)
            limit = min(max(low + int(share * (high - low)), low + 1), high - 1)
            below = np.uint32(0)
            for at in range(count):
                below = np.uint32(below + (ranks[at] < np.uint32(limit)))
            if below <= quota:
                low, below_low = limit, int(np.int64(below))
            else:
                high, below_high = limit, int(np.int64(below))
        ties = quota - below_low
        for at in range(count):
            mask[start + at] = ranks[at] < low
        for at in range(count if ties > 0 else u64(0)):
            if ranks[at] == low and ties > 0:
                mask[start + at], ties = True, ties - 1


@kernel
def copy_flagged(
    offsets: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    mask: np.ndarray,
    flag: bool,
    counts: np.ndarray,
    kept_columns: np.ndarray,
    kept_values: np.ndarray,
) -> None:
    """The kept arrays may be the fronts of `columns` and `values`."""
    kept, room = u64(0), u64(len(kept_columns))
    for user in range(len(offsets) - 1):
        before = kept
        for at in range(u64(offsets[user]), u64(offsets[user + 1])):
            # Always writing, and advancing only for a kept entry, avoids a random branch.
            if kept < room:
                kept_columns[kept], kept_values[kept] = columns[at], values[at]
                kept += u64(mask[at] == flag)
        counts[user] = kept - before


def select_entries(
    matrix: RatingMatrix, mask: np.ndarray, flag: bool, threads: int | None = None
) -> RatingMatrix:
    """The entries whose `mask` equals `flag`, in a matrix of the same shape."""
    offsets, columns, values = frozen(matrix.offsets), frozen(matrix.columns), frozen(matrix.values)
    mask, runs = frozen(mask), _user_runs(matrix)
    parts = [mask[offsets[first] : offsets[last]] for first, last in runs]
    sizes = [
        np.count_nonzero(part) if flag else len(part) - np.count_nonzero(part) for part in parts
    ]
    starts = offsets_of(np.array(sizes))
    require_memory(8 * starts[-1], "Splitting the ratings", "Use a machine with more memory.")
    counts = np.zeros(matrix.user_count, np.int64)
    kept_columns, kept_values = np.empty(starts[-1], np.uint32), np.empty(starts[-1], np.float32)

    def copy(task: int) -> None:
        (first, last), to = runs[task], slice(starts[task], starts[task + 1])
        kept = counts[first:last], kept_columns[to], kept_values[to]
        copy_flagged(offsets[first : last + 1], columns, values, mask, flag, *kept)

    run_tasks(copy, range(len(runs)), threads or usable_cores())
    return RatingMatrix(offsets_of(counts), kept_columns, kept_values, matrix.item_count)
