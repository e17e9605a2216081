"""Co-clustering's passes on a GPU. The items get a transposed copy, so both sides only gather."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy import int32

from gpucf.coclustering.kernels import Clustering, ItemRange, Terms, table_width
from gpucf.data.matrix import RatingMatrix, offsets_of
from gpucf.device.cuda.backend import CudaBackend, Kernel

PASSES, TABLES = "coclustering.cu", "coclustering_tables.cu"
SEGMENT = 1024  # ratings: the most that one warp takes of a row
GROUP_COPIES = 32


class Segments(NamedTuple):
    """The first arguments of the kernels in coclustering.cu."""

    starts: np.ndarray  # int64 [segments + 1]
    rows: np.ndarray  # uint32 [segments]
    length: int
    others: np.ndarray  # uint32 [ratings]
    values: np.ndarray


def _segments(
    gpu: CudaBackend, offsets: np.ndarray, others: np.ndarray, values: np.ndarray
) -> Segments:
    """`offsets` is on the host."""
    counts = -(-np.diff(offsets) // SEGMENT)
    rows = np.repeat(np.arange(len(counts), dtype=np.uint32), counts)
    starts = offsets[rows] + SEGMENT * (np.arange(len(rows)) - offsets_of(counts)[rows])
    bounds = gpu.to_device(np.append(starts, offsets[-1]))
    return Segments(bounds, gpu.to_device(rows), len(rows), others, values)


class CudaClusterPasses:
    def __init__(
        self,
        gpu: CudaBackend,
        multiplies: bool,
        pieces: Sequence[ItemRange],
        whole: RatingMatrix | None,
    ) -> None:
        self._gpu, self._multiplies = gpu, multiplies
        self._items = [piece.items for piece in pieces]
        self._by_user: list[Segments] = []
        self._by_item: list[Segments] = []
        for matrix, items in pieces:
            loaded = whole
            if loaded is None:
                offsets, columns, values = map(
                    gpu.to_device, (matrix.offsets, matrix.columns, matrix.values)
                )
                loaded = RatingMatrix(offsets, columns, values, matrix.item_count)
            self._by_user.append(_segments(gpu, matrix.offsets, loaded.columns, loaded.values))
            self._by_item.append(self._transposed(loaded, self._by_user[-1], items))

    def _transposed(self, matrix: RatingMatrix, by_user: Segments, items: slice) -> Segments:
        """The piece's ratings by item, with rows that count from its first item."""
        gpu = self._gpu
        offsets = offsets_of(gpu.to_host(gpu.item_counts(matrix)))
        moved = gpu.xp.empty_like(matrix.columns), gpu.xp.empty_like(matrix.values)
        self._launch("transpose", by_user, gpu.to_device(offsets), *moved)
        return _segments(gpu, offsets[items.start : items.stop + 1], *moved)

    def _launch(self, name: str, segments: Segments, *arguments: object) -> None:
        kernel = self._gpu.kernel(PASSES, name, MULTIPLIES=self._multiplies)
        kernel.over_warps(segments.length, *segments, *arguments)

    def user_sums(self, piece: int, users: Clustering, items: Clustering) -> None:
        if piece == 0:
            users.sums.fill(0)
        arguments = users.levels, items.levels, items.labels, int32(users.sums.shape[1]), users.sums
        self._launch("user_sums", self._by_user[piece], *arguments)

    def item_sums(self, piece: int, users: Clustering, items: Clustering) -> np.ndarray:
        own = items.rows(self._items[piece])
        sums = self._gpu.xp.zeros(own.sums.shape, np.float64)
        arguments = own.levels, users.levels, users.labels, int32(sums.shape[1]), sums
        self._launch("item_sums", self._by_item[piece], *arguments)
        return sums

    def user_costs(
        self, fixed: np.ndarray, candidates: np.ndarray, labels: np.ndarray
    ) -> np.ndarray:
        return self._costs("user_costs", self._by_user, fixed, candidates, labels, np.float32)

    def item_costs(
        self, piece: int, fixed: np.ndarray, candidates: np.ndarray, labels: np.ndarray
    ) -> np.ndarray:
        own, segments = fixed[self._items[piece]], [self._by_item[piece]]
        return self._costs("item_costs", segments, own, candidates, labels, np.float64)

    def _costs(
        self,
        name: str,
        pieces: list[Segments],
        fixed: np.ndarray,
        candidates: np.ndarray,
        labels: np.ndarray,
        dtype: type,
    ) -> np.ndarray:
        costs = self._gpu.xp.zeros((len(fixed), candidates.shape[1]), dtype)
        tables = fixed, int32(fixed.shape[1]), candidates, int32(candidates.shape[1])
        for segments in pieces:
            self._launch(name, segments, *tables, labels, costs)
        return costs


class CudaClusterKernels:
    def __init__(self, gpu: CudaBackend, divergence: str) -> None:
        self._gpu, self._multiplies = gpu, divergence == "i-divergence"

    def load_bytes(self, matrix: RatingMatrix, pieces: int, clusters: tuple[int, int]) -> int:
        segments = pieces * matrix.user_count + matrix.item_count + 2 * len(matrix) // SEGMENT
        return 8 * len(matrix) + 12 * segments + 4 * matrix.user_count * table_width(clusters[0])

    def load(
        self, pieces: Sequence[ItemRange], whole: RatingMatrix | None = None
    ) -> CudaClusterPasses:
        return CudaClusterPasses(self._gpu, self._multiplies, pieces, whole)

    def _kernel(self, name: str) -> Kernel:
        return self._gpu.kernel(TABLES, name)

    def block_sums(self, side: Clustering, clusters: int) -> np.ndarray:
        rows, others, _ = side.sums.shape
        groups = self._gpu.xp.zeros((GROUP_COPIES, clusters, others, 2), np.float64)
        sizes = map(int32, (2 * others, clusters, GROUP_COPIES))
        self._kernel("add_by_label").over_threads(
            side.sums.size, side.labels, side.sums, rows, *sizes, groups
        )
        return self._gpu.to_host(groups.sum(axis=0))

    def fill_table(self, side: Clustering, terms: Terms, table: np.ndarray) -> None:
        rows, clusters, _ = side.sums.shape
        rule = *map(int32, (clusters, self._multiplies, terms.detail)), np.float32(terms.shrinkage)
        blocks = self._gpu.to_device(np.stack([terms.targets, terms.offsets]))
        self._kernel("fill_table").over_threads(
            rows * clusters, *side, rows, *rule, *blocks, int32(table.shape[1]), table
        )

    def candidates(self, table: np.ndarray) -> np.ndarray:
        return table

    def cheapest(self, costs: np.ndarray, clusters: int) -> np.ndarray:
        rows, width = costs.shape
        labels = self._gpu.xp.empty(rows, np.uint8)
        self._kernel("find_cheapest").over_threads(
            rows, costs, rows, int32(width), int32(clusters), labels
        )
        return labels
