"""The Hogwild baseline as FactorKernels, so that it has the product's start, rates and scoring."""

from pathlib import Path
from typing import Any

import numpy as np

from gpucf.data.matrix import RatingMatrix
from gpucf.data.splits import select_entries
from gpucf.device.cuda.backend import WARP, CudaBackend, struct
from gpucf.fpsgd.cuda.passes import CudaFactorKernels
from gpucf.fpsgd.kernels import Embeddings, Layout, StepSizes, UpdateRule

SOURCE = Path(__file__).resolve().with_name("hogwild.cu")
FACTORS, THREADS = 128, 128  # as in the source


class HogwildKernels(CudaFactorKernels):
    """For one rank, and fewer than 2^31 ratings."""

    def __init__(self, gpu: CudaBackend, rule: UpdateRule, warps_per_multiprocessor: int) -> None:
        if (rule.factors, rule.loss) != (FACTORS, "squared"):
            raise ValueError(
                f"The baseline has {FACTORS} factors and the squared loss, not {rule}."
            )
        super().__init__(gpu, rule)
        self.blocks = gpu.multiprocessors * warps_per_multiprocessor * WARP // THREADS

    def block(
        self,
        matrix: RatingMatrix,
        layout: Layout,
        shift: float,
        scale: float,
        key: int,
        skipped: np.ndarray | None = None,
    ) -> Any:
        if skipped is not None:
            arrays = map(self.gpu.to_host, (matrix.offsets, matrix.columns, matrix.values))
            on_host = RatingMatrix(*arrays, matrix.item_count)
            matrix = self.gpu.load(select_entries(on_host, skipped, False))
        gpu, count, users = self.gpu, len(matrix), matrix.user_count
        orders = layout.user_order, layout.item_order
        positions = [gpu.to_device(np.argsort(order).astype(np.uint32)) for order in orders]
        listed, shuffled = (gpu.xp.empty((count, 4), np.uint32) for _ in range(2))
        keys = gpu.xp.empty(count, np.uint64)
        rows, units = (
            (matrix.offsets, matrix.columns, matrix.values),
            map(np.float32, (shift, scale)),
        )
        gpu.kernel(SOURCE, "list_ratings").over_warps(
            users, *rows, users, *positions, *units, listed, keys
        )
        keys.sort()
        gpu.kernel(SOURCE, "shuffle").over_threads(count, listed, keys, count, shuffled)
        return ShuffledRatings(gpu, shuffled, self.blocks)


class ShuffledRatings:
    def __init__(self, gpu: CudaBackend, ratings: np.ndarray, blocks: int) -> None:
        self._gpu, self._ratings, self._blocks = gpu, ratings, blocks
        self._kernel = gpu.kernel(SOURCE, "hogwild")

    def train(
        self, users: Embeddings, items: Embeddings, part: int, step_sizes: StepSizes
    ) -> float:
        """The two conversions touch each row once, where the kernel does so for each rating."""
        p, q = users.factors.astype(np.float16), items.factors.astype(np.float16)
        fields = (
            step_sizes.rate,
            step_sizes.bias_rate,
            *step_sizes.user_decay,
            *step_sizes.item_decay,
            step_sizes.intercept,
        )
        loss = self._gpu.xp.zeros(1, np.float64)
        sides, ratings = (p, users.terms, q, items.terms), (self._ratings, len(self._ratings))
        self._kernel.launch(
            self._blocks, THREADS, *sides, *ratings, struct(*map(np.float32, fields)), loss
        )
        users.factors[...], items.factors[...] = p, q
        return loss.item()
