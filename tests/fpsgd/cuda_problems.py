"""Small FPSGD problems, set up directly on the CUDA kernels."""

from dataclasses import replace

import numpy as np

from gpucf.data.matrix import RatingMatrix, offsets_of
from gpucf.fpsgd.cuda.passes import CudaFactorKernels
from gpucf.fpsgd.cuda.tuning import Tuning
from gpucf.fpsgd.kernels import Decay, Embeddings, Layout, StepSizes

NO_DECAY = Decay(0, 0, 0)
STILL = StepSizes(0.0, 0.0, NO_DECAY, NO_DECAY, intercept=0.0, key=5)


def skewed_table(users, items, density, seed=0):
    """Ratings with NaN for none. The first items are the popular ones."""
    random = np.random.default_rng(seed)
    chances = density * np.outer(random.exponential(size=users), np.linspace(2, 0, items))
    return np.where(
        random.random((users, items)) < chances, random.normal(size=chances.shape), np.nan
    )


class Problem:
    """Users and items are shuffled as in training; `table` is by position."""

    def __init__(self, gpu, table, rule, parts=1, spread=0.1, **tuning):
        random = np.random.default_rng(1)
        orders = [random.permutation(count).astype(np.uint32) for count in table.shape]
        self.gpu, self.table = gpu, table[np.ix_(*orders)]
        self.rated = ~np.isnan(self.table)
        counts = self.rated.sum(axis=0)
        weights = np.ceil(np.sqrt(counts)).astype(np.int64) if rule.loss == "bpr" else None
        cuts = np.linspace(0, len(counts), parts + 1).astype(np.int64)
        self.layout = Layout(*orders, counts, cuts, weights)

        rows, columns = np.nonzero(~np.isnan(table))
        offsets = offsets_of(np.bincount(rows, minlength=len(table)))
        arrays = offsets, columns.astype(np.uint32), table[rows, columns].astype(np.float32)
        self.matrix = RatingMatrix(*map(gpu.to_device, arrays), table.shape[1])
        tuning = replace(Tuning.default(rule), **{"block_ratings": 16, **tuning})
        self.kernels = CudaFactorKernels(gpu, rule, tuning)
        self.blocked = self.kernels.block(self.matrix, self.layout, 0.0, 1.0, key=3)

        def side(count):
            factors = np.zeros((count, self.kernels.width), np.float32)
            factors[:, : rule.factors] = random.normal(0, spread, (count, rule.factors))
            return Embeddings(gpu.to_device(factors), gpu.xp.zeros((count, 2), np.float32))

        self.users, self.items = map(side, table.shape)

    def train(self, step_sizes):
        parts = range(len(self.layout.part_starts) - 1)
        return sum(self.blocked.train(self.users, self.items, part, step_sizes) for part in parts)

    def factors(self):
        return [side.factors.get().astype(np.float64) for side in (self.users, self.items)]

    def entries(self):
        """For each stored rating: its tile, its stripe, its user's position and its two words."""
        block_runs, run_starts, run_users, entries = (array.get() for array in self.blocked.blocks)
        blocks = np.repeat(np.arange(len(block_runs) - 1), np.diff(run_starts[block_runs]))
        users = np.repeat(run_users, np.diff(run_starts))
        return *np.divmod(blocks, self.blocked.grid.stripes), users, entries.reshape(-1, 2)

    def item_positions(self, tiles, slots):
        grid = self.blocked.grid
        assert (slots < np.diff(grid.tile_starts)[tiles]).all()
        return grid.tile_positions[grid.tile_starts[tiles] + slots]
