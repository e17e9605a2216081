"""Launches kernels/top.cu, on as many users at a time as there is room for."""

import numpy as np

from gpucf.device.cuda.backend import CudaBackend
from gpucf.trained.seen import ItemLists

PANEL_USERS, PANEL_ITEMS, DEPTH, THREADS = 64, 128, 16, 128  # as in the source
BATCH_BYTES = 1 << 29
ITEMS_PER_PLACE = 32  # in a split, at least; with fewer, most of its items would enter its heaps


class CudaRanker:
    def __init__(self, gpu: CudaBackend, vectors: np.ndarray, biases: np.ndarray) -> None:
        self._gpu, (self._item_count, width) = gpu, vectors.shape
        self._width = max(width + -width % DEPTH, DEPTH)
        with gpu.device:
            need = 4 * self._item_count * (width + self._width + 1)
            gpu.require_memory(need, "Ranking", "Use device cpu (--device cpu).")
            self._panels = self._make_panels(vectors, PANEL_ITEMS, 0.0)
            self._biases = self._on_device(biases, np.float32)

    def _on_device(self, array: np.ndarray, dtype: type) -> np.ndarray:
        if isinstance(array, np.ndarray):
            return self._gpu.to_device(np.asarray(array, dtype))
        return self._gpu.xp.ascontiguousarray(array, dtype)

    def _make_panels(self, vectors: np.ndarray, panel_rows: int, zero: float) -> np.ndarray:
        rows, width = vectors.shape
        panels = self._gpu.xp.empty((-(-rows // panel_rows), self._width, panel_rows), np.float32)
        shape = rows, np.int32(width), np.int32(panel_rows), np.int32(self._width)
        matrix = self._on_device(vectors, np.float32)
        self._gpu.kernel("top.cu", "make_panels").over_threads(
            panels.size, matrix, *shape, np.float32(zero), panels.size, panels
        )
        return panels

    def top(
        self, vectors: np.ndarray, count: int, allowed: np.ndarray, skipped: ItemLists
    ) -> tuple[np.ndarray, np.ndarray]:
        users = len(vectors)
        rows, scores = np.empty((users, count), np.int32), np.empty((users, count), np.float32)
        with self._gpu.device:  # a server may call from any thread
            room = min(BATCH_BYTES, self._gpu.free_memory() // 4)
            size = max(room // (8 * self._width + 16 * count), 1)
            flags = self._on_device(allowed, np.uint8)
            for start in range(0, users, size):
                run = slice(start, min(start + size, users))
                lists = skipped.take(np.arange(run.start, run.stop))
                rows[run], scores[run] = self._search(vectors[run], int(count), flags, lists, room)
        return rows, scores

    def _search(
        self, vectors: np.ndarray, count: int, allowed: np.ndarray, skipped: ItemLists, room: int
    ) -> tuple[np.ndarray, np.ndarray]:
        gpu, xp, users = self._gpu, self._gpu.xp, len(vectors)
        search = gpu.kernel("top.cu", "search_split")
        # The padding's product is then -0, the one number whose addition changes no bit.
        panels = self._make_panels(vectors, PANEL_USERS, -0.0)
        most_splits = min(
            search.resident_blocks(THREADS) // len(panels),
            len(self._panels),
            self._item_count // (ITEMS_PER_PLACE * count),
            room // (8 * users * count),
        )
        splits = max(most_splits, 1)
        heaps = [xp.empty((users, splits, count), dtype) for dtype in (np.int32, np.float32)]
        search.launch(
            len(panels) * splits,
            THREADS,
            panels,
            users,
            self._panels,
            self._item_count,
            np.int32(self._width),
            self._biases,
            allowed,
            self._on_device(skipped.offsets, np.int64),
            self._on_device(skipped.items, np.uint32),
            np.int32(splits),
            count,
            *heaps,
        )
        rows, scores = xp.empty((users, count), np.int32), xp.empty((users, count), np.float32)
        gpu.kernel("top.cu", "merge_splits").over_warps(
            users, *heaps, users, splits * count, count, rows, scores
        )
        return rows.get(), scores.get()
