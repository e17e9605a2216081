"""Tells whether two sets of ratings are the same, however each is divided among ranks."""

from itertools import pairwise

import numpy as np

from gpucf.data.arrays import frozen
from gpucf.data.matrix import balanced_cuts
from gpucf.data.ratings import Ratings
from gpucf.jit.compiler import kernel
from gpucf.jit.hashing import GOLDEN, mix
from gpucf.threads import run_tasks

_TASK_RATINGS = 1 << 22


@kernel
def _sum_hashes(
    offsets: np.ndarray, columns: np.ndarray, bits: np.ndarray, users: np.ndarray, items: np.ndarray
) -> np.uint64:
    total = np.uint64(0)
    for user in range(len(offsets) - 1):
        key = mix(users[user])
        for at in range(np.uint64(offsets[user]), np.uint64(offsets[user + 1])):
            total += mix((key ^ items[columns[at]]) + GOLDEN * np.uint64(bits[at]))
    return total


def fingerprint(ratings: Ratings, threads: int) -> int:
    """A hash of every (user, item, value) and of the users. Those of shards add, modulo 2^64."""
    matrix, users, items = ratings.matrix, ratings.users.hashes(), ratings.items.hashes()
    offsets, columns = frozen(matrix.offsets), frozen(matrix.columns)
    bits = frozen(matrix.values).view(np.uint32)

    def hash_run(run: tuple[int, int]) -> int:
        first, last = run
        return int(_sum_hashes(offsets[first : last + 1], columns, bits, users[first:], items))

    runs = pairwise(balanced_cuts(offsets, len(matrix) // _TASK_RATINGS + 1).tolist())
    return (sum(run_tasks(hash_run, runs, threads)) + int(users.sum())) % 2**64
