"""Launches kernels/top.cu, on as many users at a time as a table of scores has room for."""

import numpy as np

from gpucf.device.cuda.backend import CudaBackend
from gpucf.trained.seen import ItemLists

TILE, TILE_THREADS = 128, 256  # as in score_items
TABLE_BYTES = 1 << 29


class CudaRanker:
    def __init__(self, gpu: CudaBackend, vectors: np.ndarray, biases: np.ndarray) -> None:
        gpu.require_memory(1.1 * vectors.nbytes, "Ranking", "Use device cpu (--device cpu).")
        self._gpu = gpu
        with gpu.device:
            self._vectors = self._upload(vectors, np.float32)
            self._biases = self._upload(biases, np.float32)

    def _upload(self, array: np.ndarray, dtype: type) -> np.ndarray:
        return self._gpu.xp.asarray(np.ascontiguousarray(array, dtype))

    def top(
        self, vectors: np.ndarray, count: int, allowed: np.ndarray, skipped: ItemLists
    ) -> tuple[np.ndarray, np.ndarray]:
        users = len(vectors)
        rows, scores = np.empty((users, count), np.int32), np.empty((users, count), np.float32)
        with self._gpu.device:  # a server may call from any thread
            room = min(TABLE_BYTES, self._gpu.free_memory() // 2)
            size = max(room // (4 * len(self._vectors) + 8 * count), 1)
            flags = self._upload(allowed, np.uint8)
            for start in range(0, users, size):
                run = slice(start, min(start + size, users))
                lists = skipped.take(np.arange(run.start, run.stop))
                rows[run], scores[run] = self._search(vectors[run], count, flags, lists)
        return rows, scores

    def _search(
        self, vectors: np.ndarray, count: int, allowed: np.ndarray, skipped: ItemLists
    ) -> tuple[np.ndarray, np.ndarray]:
        gpu, xp = self._gpu, self._gpu.xp
        users, (items, width) = len(vectors), self._vectors.shape
        table = xp.empty((users, items), np.float32)
        sides = self._upload(vectors, np.float32), users, self._vectors, items, np.int32(width)
        tiles = -(-users // TILE) * -(-items // TILE)
        gpu.kernel("top.cu", "score_items").launch(
            tiles, TILE_THREADS, *sides, self._biases, allowed, table
        )
        lists = self._upload(skipped.offsets, np.int64), self._upload(skipped.items, np.uint32)
        gpu.kernel("top.cu", "skip_items").over_warps(users, *lists, users, items, table)
        rows, scores = xp.empty((users, count), np.int32), xp.empty((users, count), np.float32)
        gpu.kernel("top.cu", "select_items").over_warps(
            users, table, users, items, int(count), rows, scores
        )
        return rows.get(), scores.get()
