"""Co-clustering's passes on the CPU.

Each stripe of users scatters into a float32 table of its own, and those are added in float64.
The stripes depend on the data alone, so the result does not depend on the number of threads.
"""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gpucf.coclustering.cpu import loops
from gpucf.coclustering.kernels import Clustering, ItemRange, Terms, table_width
from gpucf.data.matrix import RatingMatrix, balanced_cuts
from gpucf.threads import run_tasks

Zeros = Callable[[tuple[int, ...]], np.ndarray]
MOST_STRIPES = 32
RATINGS_A_CELL = 12  # in a stripe's table; with fewer, adding the tables up costs too much
TASK_CELLS = 1 << 18  # of a table; less is not worth another thread
TASK_RATINGS = 1 << 20


class Candidates(NamedTuple):
    table: np.ndarray
    logs: np.ndarray  # read only under I-divergence


def _over_rows(work: Callable[[slice], object], table: np.ndarray, threads: int) -> list:
    step = max(TASK_CELLS // math.prod(table.shape[1:]), 1)
    parts = [slice(start, start + step) for start in range(0, len(table), step)]
    return run_tasks(work, parts, threads) if len(parts) > 1 else [work(slice(0, step))]


def _stripe_count(ratings: int, cells: int) -> int:
    """A power of two, which most thread counts divide."""
    affordable = ratings // (RATINGS_A_CELL * max(cells, 1))
    return 1 << min(max(affordable, 2), MOST_STRIPES).bit_length() - 1


def _user_runs(matrix: RatingMatrix, count: int) -> list[slice]:
    return [slice(*ends) for ends in pairwise(balanced_cuts(matrix.offsets, count).tolist())]


def _ratings_of(matrix: RatingMatrix, users: slice) -> tuple[np.ndarray, ...]:
    return matrix.offsets[users.start : users.stop + 1], matrix.columns, matrix.values


class CpuClusterPasses:
    def __init__(self, pieces: Sequence[ItemRange], owner: "CpuClusterKernels") -> None:
        self._pieces, self._threads, self._zeros = pieces, owner.threads, owner.zeros
        self._multiplies = owner.multiplies
        self._runs = [
            _user_runs(matrix, self._threads * (1 + len(matrix) // (self._threads * TASK_RATINGS)))
            for matrix, _ in pieces
        ]
        self._costs = self._partials = self._zeros((0,))

    def user_sums(self, piece: int, users: Clustering, items: Clustering) -> None:
        add, matrix = loops.sums_kernel(self._multiplies, False), self._pieces[piece].matrix

        def work(rows: slice) -> None:
            if piece == 0:
                users.sums[rows] = 0
            levels = users.levels[rows], items.levels
            add(*_ratings_of(matrix, rows), *levels, items.labels, 0, users.sums[rows])

        run_tasks(work, self._runs[piece], self._threads)

    def item_sums(self, piece: int, users: Clustering, items: Clustering) -> np.ndarray:
        count, clusters, _ = items.sums[self._pieces[piece].items].shape
        by_cluster = self._scatter(
            loops.sums_kernel(self._multiplies, True),
            self._pieces[piece],
            (clusters, count, 2),
            lambda rows: (users.levels[rows], items.levels, users.labels[rows]),
        )
        # As a complex number, a cell moves in one piece.
        return self._transposed(by_cluster.view(np.complex128)[..., 0])[..., None].view(np.float64)

    def user_costs(
        self, fixed: np.ndarray, candidates: Candidates, labels: np.ndarray
    ) -> np.ndarray:
        add, shape = (
            loops.costs_kernel(self._multiplies, False),
            (len(fixed), candidates.table.shape[1]),
        )
        if self._costs.shape != shape:
            self._costs = self._zeros(shape)

        def work(rows: slice) -> None:
            costs = self._costs[rows]
            costs[...] = 0
            for matrix, _ in self._pieces:
                add(*_ratings_of(matrix, rows), fixed[rows], *candidates, labels, 0, costs)

        run_tasks(work, max(self._runs, key=lambda runs: len(runs)), self._threads)
        return self._costs

    def item_costs(
        self, piece: int, fixed: np.ndarray, candidates: Candidates, labels: np.ndarray
    ) -> np.ndarray:
        by_label = self._transposed(fixed[self._pieces[piece].items])
        return self._scatter(
            loops.costs_kernel(self._multiplies, True),
            self._pieces[piece],
            (by_label.shape[1], candidates.table.shape[1]),
            lambda rows: (by_label, candidates.table[rows], candidates.logs[rows], labels[rows]),
        )

    def _transposed(self, table: np.ndarray) -> np.ndarray:
        result = np.empty(table.shape[::-1], table.dtype)
        source, target = (table, result.T) if len(table) > len(result) else (table.T, result)
        _over_rows(lambda rows: np.copyto(target[rows], source[rows]), source, self._threads)
        return result

    def _scatter(
        self,
        add: Callable[..., None],
        piece: ItemRange,
        shape: tuple[int, ...],
        arguments: Callable[[slice], tuple[np.ndarray, ...]],
    ) -> np.ndarray:
        matrix, items = piece
        totals = np.zeros(shape)
        stripes = _user_runs(matrix, _stripe_count(len(matrix), shape[0] * shape[1]))
        size = len(stripes) * totals.size
        if len(self._partials) < size:
            self._partials = self._zeros((size,))
        partials = self._partials[:size].reshape(len(stripes), totals.size)

        def work(stripe: int) -> None:
            rows, table = stripes[stripe], partials[stripe].reshape(totals.shape)
            add(*_ratings_of(matrix, rows), *arguments(rows), items.start, table)

        run_tasks(work, range(len(stripes)), self._threads)
        flat = totals.reshape(-1)
        _over_rows(
            lambda cells: loops.drain(partials, cells.start, flat[cells]),
            partials.T,
            self._threads,
        )
        return totals


class CpuClusterKernels:
    def __init__(self, divergence: str, threads: int, zeros: Zeros) -> None:
        self.multiplies, self.threads, self.zeros = divergence == "i-divergence", threads, zeros

    def load_bytes(self, matrix: RatingMatrix, pieces: int, clusters: tuple[int, int]) -> int:
        user_width, item_width = map(table_width, clusters)
        cells = matrix.item_count * max(user_width, item_width)
        partials = 8 * cells * _stripe_count(len(matrix), cells)
        return partials + 4 * matrix.user_count * (user_width + self.multiplies * item_width)

    def load(
        self, pieces: Sequence[ItemRange], whole: RatingMatrix | None = None
    ) -> CpuClusterPasses:
        return CpuClusterPasses(pieces, self)

    def block_sums(self, side: Clustering, clusters: int) -> np.ndarray:
        columns = 2 * side.sums.shape[1]
        sums = side.sums.reshape(-1, columns)

        def work(rows: slice) -> np.ndarray:
            groups = np.zeros((clusters, columns))
            loops.add_by_label(side.labels[rows], sums[rows], groups)
            return groups

        # A fixed number of runs bounds the memory of their results.
        step = max(-(-len(sums) // MOST_STRIPES), TASK_CELLS // columns)
        runs = [slice(start, start + step) for start in range(0, max(len(sums), 1), step)]
        groups = run_tasks(work, runs, self.threads) if len(runs) > 1 else [work(runs[0])]
        return np.sum(groups, axis=0).reshape(clusters, -1, 2)

    def fill_table(self, side: Clustering, terms: Terms, table: np.ndarray) -> None:
        fill = loops.table_kernel(self.multiplies, int(terms.detail))
        rule = np.float32(terms.shrinkage), terms.targets, terms.offsets
        _over_rows(
            lambda rows: fill(*side.rows(rows), *rule, table[rows]),
            table,
            self.threads,
        )

    def candidates(self, table: np.ndarray) -> Candidates:
        if not self.multiplies:
            return Candidates(table, table)
        logs = self.zeros(table.shape)
        _over_rows(lambda rows: np.log(table[rows], out=logs[rows]), table, self.threads)
        return Candidates(table, logs)

    def cheapest(self, costs: np.ndarray, clusters: int) -> np.ndarray:
        labels = np.empty(len(costs), np.uint8)
        _over_rows(
            lambda rows: loops.find_cheapest(costs[rows], clusters, labels[rows]),
            costs,
            self.threads,
        )
        return labels
