"""ALS's passes on the CPU. How work is cut depends on the data alone, and never on the threads."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from gpucf.als.cpu.solver import solver_kernel
from gpucf.als.kernels import ClickMatrix, Problem, Workspace, make_workspace
from gpucf.data.arrays import frozen
from gpucf.data.matrix import balanced_cuts, offsets_of
from gpucf.device.cpu.backend import CpuBackend
from gpucf.jit.compiler import kernel
from gpucf.threads import run_tasks

Zeros = Callable[[tuple[int, ...]], np.ndarray]
CACHED_BYTES = 12 << 20  # of the other side's vectors; more than this do not stay in the last cache
BLOCK_BYTES = TILE_BYTES = 1 << 19
LEAST_RUN = 4  # clicks of a row in a block, on average; with fewer, blocks cost more than they save
TASK_WORK = 1 << 25  # multiply-adds, roughly
GRAM_ROWS, GRAM_PIECES = 8192, 32


class CpuSolver:
    def __init__(
        self, clicks: ClickMatrix, other_count: int, width: int, threads: int, zeros: Zeros
    ) -> None:
        self._clicks = ClickMatrix(*map(frozen, clicks))
        self._width, self._threads, self._zeros = width, threads, zeros
        self._run = solver_kernel(width)
        rows, self._block, self._tile = len(clicks.offsets) - 1, max(other_count, 1), 1
        block = BLOCK_BYTES // (4 * width)
        run_length = len(clicks.columns) / max(rows, 1) * block / self._block
        if 4 * width * other_count > CACHED_BYTES and run_length >= LEAST_RUN:
            self._block, self._tile = block, TILE_BYTES // (4 * width)

    def solve(self, problem: Problem, steps: int) -> None:
        def work(rows: tuple[int, int]) -> None:
            tile = min(self._tile, rows[1] - rows[0])
            space, cursors = (
                make_workspace(self._zeros, tile, self._width),
                np.zeros(tile + 16, np.int64),
            )
            self._run(
                self._clicks,
                problem,
                space,
                cursors[:tile],
                *rows,
                0,
                steps + 2,
                steps,
                self._block,
            )

        run_tasks(work, self._tasks(slice(0, len(problem.vectors))), self._threads)

    def run_stage(
        self, problem: Problem, steps: int, stage: int, rows: slice, space: Workspace
    ) -> None:
        def work(own: tuple[int, int]) -> None:
            part = Workspace(*(array[own[0] - rows.start :] for array in space))
            cursors = np.zeros(own[1] - own[0], np.int64)
            self._run(
                self._clicks, problem, part, cursors, *own, stage, stage + 1, steps, self._block
            )

        run_tasks(work, self._tasks(rows), self._threads)

    def sums(self, confidences: np.ndarray, weights: np.ndarray) -> np.ndarray:
        sums = np.zeros(len(self._clicks.offsets) - 1)
        tasks = self._tasks(slice(0, len(sums)))
        run_tasks(
            lambda rows: _sum_rows(self._clicks, confidences, weights, *rows, sums),
            tasks,
            self._threads,
        )
        return sums

    def _tasks(self, rows: slice) -> list[tuple[int, int]]:
        """Runs of rows of about equal work, in which a row counts as a few clicks."""
        work = self._clicks.offsets[rows.start : rows.stop + 1] + 4 * np.arange(
            rows.stop - rows.start + 1
        )
        count = int(work[-1] - work[0]) * self._width // TASK_WORK
        if self._tile > 1:  # a tile must have many rows to gain by its blocks
            count = min(count, len(work) // self._tile)
        count = (count // self._threads + 1) * self._threads
        return list(pairwise((rows.start + np.unique(balanced_cuts(work, count))).tolist()))


class CpuAlsKernels:
    """Dense products are BLAS's, on one thread for each of ours."""

    def __init__(self, threads: int, zeros: Zeros) -> None:
        self._threads, self._zeros = threads, zeros

    def solvers(self, by_user: ClickMatrix, items: int, width: int) -> tuple[CpuSolver, CpuSolver]:
        by_item, users = transposed(by_user, items, self._threads), len(by_user.offsets) - 1
        return (
            CpuSolver(by_user, items, width, self._threads, self._zeros),
            CpuSolver(by_item, users, width, self._threads, self._zeros),
        )

    def gram(self, vectors: np.ndarray) -> np.ndarray:
        pieces = np.array_split(vectors, min(2 * (len(vectors) // GRAM_ROWS + 1), GRAM_PIECES))
        grams = run_tasks(lambda piece: piece.T @ piece, pieces, self._threads)
        return sum(grams, np.zeros(grams[0].shape))

    def rotate(self, vectors: np.ndarray, rotation: np.ndarray) -> None:
        def turn(run: slice) -> None:
            vectors[run] = vectors[run] @ rotation

        CpuBackend(self._threads).in_pieces(turn, len(vectors))


def transposed(clicks: ClickMatrix, column_count: int, threads: int) -> ClickMatrix:
    clicks = ClickMatrix(*map(frozen, clicks))
    runs = list(pairwise(balanced_cuts(clicks.offsets, threads).tolist()))
    counts = np.zeros((threads, column_count), np.int64)
    run_tasks(lambda run: _count_columns(clicks, *runs[run], counts[run]), range(threads), threads)
    offsets = offsets_of(counts.sum(axis=0))
    cursors = offsets[:-1] + counts.cumsum(axis=0) - counts
    result = ClickMatrix(offsets, np.empty(offsets[-1], np.uint32), np.empty(offsets[-1], np.uint8))
    run_tasks(
        lambda run: _scatter(clicks, *runs[run], cursors[run], result), range(threads), threads
    )
    return result


@kernel
def _count_columns(clicks: ClickMatrix, first: int, last: int, counts: np.ndarray) -> None:
    for at in range(np.uint64(clicks.offsets[first]), np.uint64(clicks.offsets[last])):
        counts[clicks.columns[at]] += clicks.codes[at] != 0


@kernel
def _scatter(
    clicks: ClickMatrix, first: int, last: int, cursors: np.ndarray, result: ClickMatrix
) -> None:
    """Code 0 has no weight, so its clicks are left out."""
    for row in range(first, last):
        for at in range(np.uint64(clicks.offsets[row]), np.uint64(clicks.offsets[row + 1])):
            column, code = clicks.columns[at], clicks.codes[at]
            if code:
                place = np.uint64(cursors[column])
                cursors[column] += 1
                result.columns[place], result.codes[place] = row, code


@kernel
def _sum_rows(
    clicks: ClickMatrix,
    confidences: np.ndarray,
    weights: np.ndarray,
    first: int,
    last: int,
    sums: np.ndarray,
) -> None:
    for row in range(first, last):
        total = 0.0
        for at in range(np.uint64(clicks.offsets[row]), np.uint64(clicks.offsets[row + 1])):
            total += confidences[clicks.codes[at]] * weights[clicks.columns[at]]
        sums[row] = total
