"""FPSGD's passes on the CPU."""

from dataclasses import dataclass

import numpy as np

from gpucf.data.matrix import RatingMatrix
from gpucf.device.cpu.backend import CpuBackend
from gpucf.device.cpu.halves import as_stored, converted
from gpucf.device.cpu.products import pair_products
from gpucf.fpsgd.cpu import scheduler
from gpucf.fpsgd.cpu.grid import Grid, cut_grid
from gpucf.fpsgd.cpu.sgd import flat_rows, rates_of, sgd_worker, workspace
from gpucf.fpsgd.kernels import BIAS, Embeddings, Layout, StepSizes, UpdateRule
from gpucf.jit.compiler import kernel
from gpucf.jit.hashing import draw
from gpucf.jit.vectors import padded
from gpucf.threads import run_tasks


@dataclass
class CpuBlockedRatings:
    grid: Grid
    rule: UpdateRule
    threads: int

    def train(
        self, users: Embeddings, items: Embeddings, part: int, step_sizes: StepSizes
    ) -> float:
        stripes = len(self.grid.block_starts), self.grid.part_stripes[part]
        schedule = scheduler.plan(*stripes, step_sizes.key, self.rule.schedule == "dynamic")
        return self.follow(schedule, users, items, step_sizes)

    def follow(
        self,
        schedule: scheduler.Schedule,
        users: Embeddings,
        items: Embeddings,
        step_sizes: StepSizes,
    ) -> float:
        grid, rule = self.grid, self.rule
        work = sgd_worker(users.factors.shape[1], rule.loss, rule.l1 > 0, rule.non_negative)
        bounds = grid.user_starts, grid.item_starts, grid.block_starts, grid.single_starts
        rows, rates = flat_rows(users, items), rates_of(step_sizes, rule.l1)
        losses = np.zeros(grid.block_starts.shape)  # per block, so that the sum has one order
        shared = (
            *bounds,
            grid.pool,
            grid.pool_starts,
            grid.records,
            rows,
            rates,
            step_sizes.key,
            losses,
        )
        run_tasks(
            lambda _: work(schedule, *shared, *workspace()),
            range(self.threads),
            self.threads,
            interrupt=lambda: scheduler.stop(schedule),
        )
        return float(losses.sum())


class CpuFactorKernels:
    def __init__(self, rule: UpdateRule, backend: CpuBackend) -> None:
        self.rule, self.threads, self.layout_threads = rule, backend.threads, backend.layout_threads
        self._backend, self.width = backend, padded(rule.factors, backend.layout_lanes)

    def blocked_bytes(self, ratings: int, users: int) -> int:
        return 5 * ratings + 24 * users  # `cut_grid` asks for more if the values need it

    def block(
        self,
        matrix: RatingMatrix,
        layout: Layout,
        shift: float,
        scale: float,
        key: int,
        skipped: np.ndarray | None = None,
    ) -> CpuBlockedRatings:
        units = float(shift), float(scale)
        grid = cut_grid(matrix, layout, *units, self.layout_threads, self.threads, skipped)
        return CpuBlockedRatings(grid, self.rule, self.threads)

    def randomise(self, factors: np.ndarray, keys: np.ndarray, low: float, high: float) -> None:
        bounds = np.float32(low), np.float32((high - low) / 2**24)

        def fill(run: slice) -> None:
            rows = np.zeros(factors[run].shape, np.float32)
            _randomise(rows, keys[run], self.rule.factors, *bounds)
            factors[run] = converted(rows, factors.dtype)

        self._backend.in_pieces(fill, len(keys))

    def scores(
        self,
        users: Embeddings,
        items: Embeddings,
        user_positions: np.ndarray,
        item_positions: np.ndarray,
    ) -> np.ndarray:
        scores = pair_products(
            as_stored(users.factors),
            as_stored(items.factors),
            user_positions,
            item_positions,
            self.threads,
        )
        scores += users.terms[:, BIAS].take(user_positions)
        scores += items.terms[:, BIAS].take(item_positions)
        return scores


@kernel
def _randomise(
    factors: np.ndarray, keys: np.ndarray, columns: int, low: np.float32, step: np.float32
) -> None:
    for row in range(len(keys)):
        key = keys[row]
        for column in range(columns):
            factors[row, column] = low + step * np.float32(np.int32(draw(key, column) >> 40))
