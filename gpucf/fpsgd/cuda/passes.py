"""Launches FPSGD's kernels: kernels/sgd.cu and kernels/factors.cu."""

import math

import numpy as np

from gpucf.data.matrix import RatingMatrix, offsets_of
from gpucf.device.cuda.backend import CudaBackend, struct
from gpucf.fpsgd.cuda.blocking import BYTES_PER_RATING, Blocks, cut_blocks
from gpucf.fpsgd.cuda.grid import Grid, plan_grid
from gpucf.fpsgd.cuda.tuning import Tuning
from gpucf.fpsgd.kernels import Embeddings, Layout, StepSizes, UpdateRule

_TERMS_BYTES = 16  # TileTerms
_RESERVED_SHARED_BYTES = 3 * 1024  # what each further block of a multiprocessor needs for itself
_SCORE_LANES = 8


class CudaFactorKernels:
    def __init__(self, gpu: CudaBackend, rule: UpdateRule, tuning: Tuning | None = None) -> None:
        self.gpu, self.rule = gpu, rule
        self.tuning = tuning or Tuning.default(rule)
        self.width = self.tuning.width(rule.factors)
        self.slot_bytes = 4 * self.width + _TERMS_BYTES
        self.train_round = gpu.kernel("sgd.cu", "train_round", **self.tuning.constants(rule))

    def blocked_bytes(self, ratings: int, users: int) -> int:
        # CuPy's pool may be unable to reuse the sort's spare keys for the runs.
        return (BYTES_PER_RATING + 8) * ratings + 8 * users + 2**26

    def block(
        self,
        matrix: RatingMatrix,
        layout: Layout,
        shift: float,
        scale: float,
        key: int,
        skipped: np.ndarray | None = None,
    ) -> "CudaBlockedRatings":
        gpu, sharing = self.gpu, self.tuning.blocks_per_multiprocessor
        counts = np.diff(gpu.to_host(matrix.offsets))[layout.user_order]
        room = self.train_round.max_shared_bytes - (sharing - 1) * _RESERVED_SHARED_BYTES
        capacity = room // sharing // self.slot_bytes
        grid = plan_grid(counts, layout, gpu.multiprocessors * sharing, capacity, self.tuning)
        longest_row = int(counts.max(initial=0))
        blocks = cut_blocks(gpu, matrix, layout, grid, longest_row, shift, scale, key, skipped)
        extremes = gpu.value_summary(matrix)[2:] if len(matrix) else (shift,)
        largest_value = max(abs(value - shift) / scale for value in extremes)
        return CudaBlockedRatings(self, layout, grid, blocks, _fixed_point_unit(largest_value))

    def randomise(self, factors: np.ndarray, keys: np.ndarray, low: float, high: float) -> None:
        shape = len(factors), self.width, int(self.rule.factors)
        self.gpu.kernel("factors.cu", "randomise").over_warps(
            len(factors), factors, keys, *shape, float(low), float(high - low)
        )

    def scores(
        self,
        users: Embeddings,
        items: Embeddings,
        user_positions: np.ndarray,
        item_positions: np.ndarray,
    ) -> np.ndarray:
        pairs = len(user_positions)
        scores = self.gpu.xp.empty(pairs, np.float32)
        self.gpu.kernel("factors.cu", "score_pairs").over_threads(
            pairs * _SCORE_LANES,
            *users,
            *items,
            self.width,
            user_positions,
            item_positions,
            pairs,
            scores,
        )
        return scores


class CudaBlockedRatings:
    def __init__(
        self, kernels: CudaFactorKernels, layout: Layout, grid: Grid, blocks: Blocks, unit: float
    ) -> None:
        self.kernels, self.grid, self.blocks, self.unit = kernels, grid, blocks, unit
        gpu = kernels.gpu
        self._tile_starts = gpu.to_device(grid.tile_starts)
        self._tile_positions = gpu.to_device(grid.tile_positions)
        self._hot_shares = gpu.to_device(grid.hot_shares)
        self._locks = gpu.xp.zeros(grid.stripes, np.int32)
        self._tile_bytes = int(np.diff(grid.tile_starts).max(initial=0)) * kernels.slot_bytes
        self._weight_bounds = None
        if layout.draw_weights is not None:
            self._weight_bounds = gpu.to_device(
                offsets_of(layout.draw_weights[grid.tile_positions])
            )

    def train(
        self, users: Embeddings, items: Embeddings, part: int, step_sizes: StepSizes
    ) -> float:
        gpu, tuning, grid = self.kernels.gpu, self.kernels.tuning, self.grid
        first, end = grid.part_tiles[part : part + 2].tolist()
        tiles = end - first
        rounds = min(math.ceil(tiles / grid.workers), tuning.max_rounds)
        tickets, loss = gpu.xp.zeros(rounds, np.int32), gpu.xp.zeros(1, np.float64)
        block_runs, *runs = self.blocks
        if self._weight_bounds is not None:
            self._draw_negatives(first, tiles, step_sizes.key)
        for round_number in range(rounds):
            self.kernels.train_round.launch(
                min(grid.workers, tiles),
                min(tuning.threads, gpu.threads_per_multiprocessor),
                *users,
                *items,
                self._tile_starts[first:],
                self._tile_positions,
                self._hot_shares[first:],
                block_runs[first * grid.stripes :],
                *runs,
                self._locks,
                tickets,
                loss,
                self._step_argument(step_sizes),
                np.uint64(step_sizes.key),
                *map(np.int32, (tiles, grid.stripes, round_number, rounds)),
                shared_bytes=self._tile_bytes,
            )
        return loss.item()

    def _draw_negatives(self, first_tile: int, tiles: int, key: int) -> None:
        stripes = self.grid.stripes
        self.kernels.gpu.kernel("negatives.cu", "draw_negatives").over_warps(
            tiles * stripes,
            self._tile_starts[first_tile:],
            self._weight_bounds,
            self.blocks.block_runs[first_tile * stripes :],
            self.blocks.run_starts,
            tiles * stripes,
            stripes,
            ~np.uint64(key),  # the order of the blocks has the key's own stream
            self.blocks.entries,
        )

    def _step_argument(self, step_sizes: StepSizes) -> np.ndarray:
        """The struct `Step` of kernels/sgd_update.cuh, field by field."""
        rule = self.kernels.rule
        fastest = max(step_sizes.rate * step_sizes.stiffness, step_sizes.bias_rate, 1e-6)
        fields = (
            step_sizes.rate,
            step_sizes.bias_rate,
            *step_sizes.user_decay,
            *step_sizes.item_decay,
            step_sizes.intercept,
            step_sizes.rate * rule.l1,
            self.unit,
            1 / self.unit,
            self.kernels.tuning.stale_rate / fastest,
        )
        return struct(*map(np.float32, fields))


def _fixed_point_unit(largest_value: float) -> float:
    """A power of two, such that 2^30 units are well above any factor needed to fit that value."""
    limit = max(64, 8 * math.sqrt(largest_value))
    return 2.0 ** (math.ceil(math.log2(limit)) - 30)
