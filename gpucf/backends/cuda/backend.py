"""The Backend protocol on one NVIDIA GPU."""

import numpy as np

from gpucf.backends.coclustering_protocol import ClusterKernels
from gpucf.backends.cuda import statistics
from gpucf.backends.cuda.fpsgd import CudaFactorKernels
from gpucf.backends.cuda.gpu import Gpu
from gpucf.backends.cuda.top import CudaRanker
from gpucf.backends.fpsgd_protocol import UpdateRule
from gpucf.data.matrix import RatingMatrix


class CudaBackend:
    """For the thread that creates it, whose current device it sets."""

    layout_threads = 1

    def __init__(self, index: int) -> None:
        self.gpu = Gpu(index)
        self.name = f"cuda:{index}"
        self.description = str(self.gpu.card)
        self.xp = self.gpu.xp
        self.gpu.kernel("statistics.cu", "count_items")  # fails while "auto" can still take the CPU

    @property
    def compile_seconds(self) -> float:
        return self.gpu.compile_seconds

    def to_device(self, array: np.ndarray) -> np.ndarray:
        return self.gpu.upload(array)

    def to_host(self, array: np.ndarray) -> np.ndarray:
        return self.gpu.download(array)

    def zeros(self, shape: tuple[int, ...]) -> np.ndarray:
        return self.xp.zeros(shape, np.float32)

    def synchronize(self) -> None:
        self.gpu.device.synchronize()

    def require_memory(self, need: float, job: str, cure: str) -> None:
        self.gpu.require_memory(need, job, cure)

    def load(self, matrix: RatingMatrix) -> RatingMatrix:
        arrays = matrix.offsets, matrix.columns, matrix.values
        self.require_memory(
            sum(array.nbytes for array in arrays),
            f"Holding {len(matrix):,} ratings",
            "Spread them over more GPUs with mpiexec, or use --device cpu.",
        )
        offsets, columns, values = map(self.to_device, arrays)
        return RatingMatrix(offsets, columns, values, matrix.item_count)

    def item_counts(self, matrix: RatingMatrix) -> np.ndarray:
        return statistics.item_counts(self.gpu, matrix)

    def value_summary(self, matrix: RatingMatrix) -> tuple[float, float, float, float]:
        return statistics.value_summary(self.gpu, matrix)

    def bias_sweep(
        self, matrix: RatingMatrix, item_levels: np.ndarray, shrinkage: float
    ) -> tuple[np.ndarray, np.ndarray, float]:
        return statistics.bias_sweep(self.gpu, matrix, item_levels, shrinkage)

    def factor_kernels(self, rule: UpdateRule) -> CudaFactorKernels:
        return CudaFactorKernels(self.gpu, rule)

    def cluster_kernels(self, divergence: str) -> ClusterKernels:
        from gpucf.backends.cuda.coclustering import CudaClusterKernels

        return CudaClusterKernels(self.gpu, divergence)

    def ranker(self, vectors: np.ndarray, biases: np.ndarray) -> CudaRanker:
        return CudaRanker(self.gpu, vectors, biases)
