"""Launches kernels/als.cu. How work is cut depends on the data alone, and never on the card."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from gpucf.als.kernels import ClickMatrix, Problem, Workspace, make_workspace
from gpucf.data.matrix import offsets_of
from gpucf.device.cuda.backend import MORE_GPUS, CudaBackend, Kernel
from gpucf.errors import TooLargeError

CHUNK_CLICKS = 512  # the most that one warp walks; a row with more is long
PIECE_FLOATS = 1 << 24  # of the vectors, in one dense product
CODE_BITS = 8
BYTES_PER_CLICK = 5 + 16  # the copy by user, a key, and the sort's spare key

KernelByName = Callable[[str], Kernel]


class RowList(NamedTuple):
    """uint32 device arrays."""

    rows: np.ndarray
    places: np.ndarray  # in the workspace


class Schedule(NamedTuple):
    """The warps' tasks for a run of rows, as kernels/als.cu reads them."""

    short: RowList  # longest first, so that the warps finish together
    long: RowList
    first_chunks: np.ndarray  # int64 [long rows + 1]
    chunks: np.ndarray  # uint32 [chunks, 2]


def make_schedule(
    gpu: CudaBackend, offsets: np.ndarray, rows: slice, chunk_clicks: int, packed: bool
) -> Schedule:
    """From host offsets. A `packed` workspace holds only the long rows."""

    def upload(array: np.ndarray) -> np.ndarray:
        return gpu.to_device(array.astype(np.uint32))

    lengths = np.diff(offsets[rows.start : rows.stop + 1])
    short, long = np.flatnonzero(lengths <= chunk_clicks), np.flatnonzero(lengths > chunk_clicks)
    short = short[_order(chunk_clicks - lengths[short])]
    pieces = -(-lengths[long] // chunk_clicks)
    first_chunks, owners = offsets_of(pieces), np.repeat(np.arange(len(long)), pieces)
    # Chunks that lie equally far along their rows read much the same rows of the other side.
    # They run together, so that those rows are found in the L2 cache.
    progress = (np.arange(len(owners)) - first_chunks[owners] + 0.5) / pieces[owners]
    chunks = _order(progress * (1 << 16))
    return Schedule(
        RowList(upload(rows.start + short), upload(short)),
        RowList(upload(rows.start + long), upload(np.arange(len(long)) if packed else long)),
        gpu.to_device(first_chunks),
        upload(np.column_stack([owners[chunks], chunks])),
    )


def _order(keys: np.ndarray) -> np.ndarray:
    """The stable order of keys below 2^16, which NumPy sorts in linear time."""
    return np.argsort(keys.astype(np.uint16), kind="stable")


class CudaSolver:
    def __init__(
        self,
        gpu: CudaBackend,
        kernel: KernelByName,
        clicks: ClickMatrix,
        host_offsets: np.ndarray,
        chunk_clicks: int,
    ) -> None:
        self._gpu, self._kernel, self._clicks, self._offsets = gpu, kernel, clicks, host_offsets
        self._row_count, self._chunk_clicks = len(host_offsets) - 1, chunk_clicks
        self._schedules: dict[tuple[int, int, bool], Schedule] = {}

    def solve(self, problem: Problem, steps: int) -> None:
        schedule = self._schedule(slice(0, self._row_count), packed=True)
        self._run_rows(problem, steps, range(steps + 2), schedule.short, None, walks=True)
        space = make_workspace(self._gpu.zeros, len(schedule.long.rows), len(problem.gram))
        for stage in range(steps + 2):
            self._run_long_rows(problem, steps, stage, schedule, space)

    def run_stage(
        self, problem: Problem, steps: int, stage: int, rows: slice, space: Workspace
    ) -> None:
        schedule = self._schedule(rows, packed=False)
        self._run_rows(problem, steps, range(stage, stage + 1), schedule.short, space, walks=True)
        self._run_long_rows(problem, steps, stage, schedule, space)

    def sums(self, confidences: np.ndarray, weights: np.ndarray) -> np.ndarray:
        sums = self._gpu.xp.empty(self._row_count, np.float64)
        self._kernel("sum_rows").over_warps(
            len(sums), *self._clicks, len(sums), confidences, weights, sums
        )
        return sums

    def _schedule(self, rows: slice, packed: bool) -> Schedule:
        key = rows.start, rows.stop, packed
        if key not in self._schedules:
            self._schedules[key] = make_schedule(
                self._gpu, self._offsets, rows, self._chunk_clicks, packed
            )
        return self._schedules[key]

    def _run_rows(
        self,
        problem: Problem,
        steps: int,
        stages: range,
        tasks: RowList,
        space: Workspace | None,
        walks: bool,
    ) -> None:
        count = len(tasks.rows)
        self._kernel("run_stages").over_warps(
            count,
            *self._clicks,
            *problem,
            *(space or [None] * len(Workspace._fields)),
            tasks.rows,
            tasks.places if space else None,
            count,
            *map(np.int32, (stages.start, stages.stop, steps)),
            np.bool_(walks),
        )

    def _run_long_rows(
        self, problem: Problem, steps: int, stage: int, schedule: Schedule, space: Workspace
    ) -> None:
        rows, chunks = len(schedule.long.rows), len(schedule.chunks)
        self._run_rows(problem, steps, range(stage, stage + 1), schedule.long, space, walks=False)
        if stage > steps:
            return
        totals = space.curvatures if stage == steps else space.products
        width = 1 if stage == steps else len(problem.gram)
        partials = self._gpu.xp.empty((chunks, width), np.float32)
        self._kernel("walk_chunks").over_warps(
            chunks,
            *self._clicks,
            problem.scales,
            problem.others,
            problem.other_scales,
            problem.confidences,
            space.directions,
            *schedule.long,
            schedule.first_chunks,
            schedule.chunks,
            chunks,
            np.int32(stage),
            np.int32(steps),
            partials,
        )
        self._kernel("add_chunks").over_threads(
            rows * width, partials, schedule.first_chunks, schedule.long.places, rows, width, totals
        )


class CudaAlsKernels:
    def __init__(self, gpu: CudaBackend, chunk_clicks: int = CHUNK_CLICKS) -> None:
        self._gpu, self._chunk_clicks = gpu, chunk_clicks

    def solvers(
        self, by_user: ClickMatrix, items: int, width: int
    ) -> tuple[CudaSolver, CudaSolver]:
        gpu, clicks = self._gpu, len(by_user.columns)
        gpu.require_memory(
            BYTES_PER_CLICK * clicks + 8 * (len(by_user.offsets) + items),
            f"Arranging {clicks:,} clicks by user and by item",
            MORE_GPUS,
        )
        kernel = partial(gpu.kernel, "als.cu", WIDTH=width)
        on_device = ClickMatrix(*map(gpu.to_device, by_user))
        by_item = transposed(gpu, kernel, on_device, items)
        return (
            CudaSolver(gpu, kernel, on_device, by_user.offsets, self._chunk_clicks),
            CudaSolver(gpu, kernel, by_item, gpu.to_host(by_item.offsets), self._chunk_clicks),
        )

    def gram(self, vectors: np.ndarray) -> np.ndarray:
        """In float64, since float32 would lose the small eigenvalues over millions of rows."""
        width = vectors.shape[1]
        total = self._gpu.xp.zeros((width, width), np.float64)
        for piece in _pieces(vectors):
            precise = piece.astype(np.float64)
            total += precise.T @ precise
        return self._gpu.to_host(total)

    def rotate(self, vectors: np.ndarray, rotation: np.ndarray) -> None:
        """In full float32: CuPy rounds to TF32 only where CUPY_TF32 asks for it."""
        on_device = self._gpu.to_device(rotation)
        for piece in _pieces(vectors):
            piece[...] = piece @ on_device


def _pieces(vectors: np.ndarray) -> Iterator[np.ndarray]:
    rows = PIECE_FLOATS // vectors.shape[1]
    return (vectors[start : start + rows] for start in range(0, len(vectors), rows))


def transposed(
    gpu: CudaBackend, kernel: KernelByName, by_user: ClickMatrix, items: int
) -> ClickMatrix:
    """The clicks by item, on the device, without those of code 0."""
    xp, users, clicks = gpu.xp, len(by_user.offsets) - 1, len(by_user.columns)
    if int(items).bit_length() + users.bit_length() + CODE_BITS > 64:
        raise TooLargeError(
            f"{users:,} users and {items:,} items are more than one GPU can index. Use more ranks."
        )
    user_bits, keys = np.int32(users.bit_length()), xp.empty(clicks, np.uint64)
    kernel("make_keys").over_warps(users, *by_user, users, items, user_bits, keys)
    if clicks > 1:
        keys.sort()
    offsets = xp.empty(items + 1, np.int64)
    kernel("find_offsets").over_threads(items + 1, keys, clicks, items, user_bits, offsets)
    kept = offsets[-1].item()
    columns, codes = xp.empty(kept, np.uint32), xp.empty(kept, np.uint8)
    kernel("unpack_keys").over_threads(kept, keys, kept, user_bits, columns, codes)
    return ClickMatrix(offsets, columns, codes)
