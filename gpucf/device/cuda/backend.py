"""One GPU: its limits, its memory, and compiling and launching kernels on it."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gpucf.data.matrix import RatingMatrix
from gpucf.device.cuda import probe
from gpucf.device.cuda.sources import compile_options, source_text
from gpucf.errors import SetupError
from gpucf.resources import require_memory
from gpucf.threads import slices

WARP = 32
THREADS = 256  # per block, for kernels that have no reason to choose
MORE_GPUS = "Spread them over more GPUs with mpiexec, or use --device cpu."
_DEFAULT_SHARED_BYTES = 48 * 1024
_PIECE_ROWS = 1 << 18  # enough to fill the card, with small temporaries


def struct(*fields: np.generic) -> np.ndarray:
    """A C struct of these NumPy scalars, to be passed to a kernel by value."""
    layout = np.dtype(
        [(f"f{place}", field.dtype) for place, field in enumerate(fields)], align=True
    )
    return np.array([fields], layout)


class KernelKey(NamedTuple):
    file: str
    name: str
    options: tuple[str, ...]


class Kernel:
    """A compiled `extern "C" __global__` function.

    CuPy passes arguments unchecked. Arrays must be contiguous, and of the pointer's type.
    A Python int is an int64, a float a double, and None a null pointer; give any other scalar
    as NumPy's (np.int32, np.float32, np.uint64).
    """

    def __init__(self, gpu: "CudaBackend", function: Any) -> None:
        self._gpu = gpu
        self._function = function
        self._static_bytes = function.shared_size_bytes

    @property
    def max_shared_bytes(self) -> int:
        """The most dynamic shared memory that a block of this kernel can have."""
        return self._gpu.shared_bytes - self._static_bytes

    def resident_blocks(self, threads: int) -> int:
        """How many blocks the card runs at once, given the kernel's registers and static memory."""
        occupancy = self._gpu.xp.cuda.driver.occupancyMaxActiveBlocksPerMultiprocessor
        return self._gpu.multiprocessors * max(occupancy(self._function.kernel.ptr, threads, 0), 1)

    def launch(self, blocks: int, threads: int, *arguments: object, shared_bytes: int = 0) -> None:
        """Queue the kernel on the current stream. With no blocks there is nothing to do."""
        if blocks == 0:
            return
        if shared_bytes + self._static_bytes > _DEFAULT_SHARED_BYTES:
            # The limit belongs to the process, so a lower one could fail another thread's launch.
            self._function.max_dynamic_shared_size_bytes = self.max_shared_bytes
        self._function((int(blocks),), (int(threads),), arguments, shared_mem=int(shared_bytes))

    def over_threads(self, tasks: int, *arguments: object) -> None:
        """Launch a grid-stride loop in which a thread takes one of `tasks` at a time."""
        blocks = min(-(-int(tasks) // THREADS), self.resident_blocks(THREADS))
        self.launch(blocks, THREADS, *arguments)

    def over_warps(self, tasks: int, *arguments: object) -> None:
        """Launch a grid-stride loop in which a warp takes one of `tasks` at a time."""
        self.over_threads(tasks * WARP, *arguments)


class CudaBackend:
    """The Backend protocol on one GPU, which becomes the creating thread's current device."""

    threads = layout_threads = 1

    def __init__(self, index: int) -> None:
        self.card = probe.card(index)
        self.name, self.description = f"cuda:{index}", str(self.card)
        self.xp = probe.import_cupy()
        self.device = self.xp.cuda.Device(index)
        try:
            self.device.use()
            self.device.synchronize()  # creates the context, which a busy or full card refuses
        except self.xp.cuda.runtime.CUDARuntimeError as error:
            raise SetupError(
                f"cuda:{index} ({self.card.name}) cannot be opened: {error}. "
                "See with nvidia-smi what holds it, or choose another device."
            ) from error
        limits = self.device.attributes
        self.multiprocessors: int = limits["MultiProcessorCount"]
        self.threads_per_multiprocessor: int = limits["MaxThreadsPerMultiProcessor"]
        self.resident_threads = self.multiprocessors * self.threads_per_multiprocessor
        self.shared_bytes: int = limits["MaxSharedMemoryPerBlockOptin"]
        self.compile_seconds = 0.0
        self._modules: dict[tuple[object, ...], Any] = {}
        self._kernels: dict[KernelKey, Kernel] = {}
        self.used_kernels: set[KernelKey] = set()  # since a self-check last cleared it
        self.kernel("statistics.cu", "count_items")  # fails while "auto" can still take the CPU

    def kernel(self, file: str | Path, name: str, **constants: int | str) -> Kernel:
        """The kernel `name` of a file in kernels/, compiled with `constants` as macros."""
        return self.load_kernel(KernelKey(str(file), name, compile_options(constants)))

    def load_kernel(self, key: KernelKey) -> Kernel:
        self.used_kernels.add(key)
        if key not in self._kernels:
            file, name, options = key
            started = time.perf_counter()
            if (file, options) not in self._modules:
                module = self.xp.RawModule(code=source_text(file), options=options)
                self._modules[file, options] = module
            try:
                function = self._modules[file, options].get_function(name)
            except (RuntimeError, OSError, self.xp.cuda.compiler.CompileException) as error:
                raise probe.cannot_compile(Path(file).name, error) from error
            self._kernels[key] = Kernel(self, function)
            self.compile_seconds += time.perf_counter() - started
        return self._kernels[key]

    def to_device(self, array: np.ndarray) -> np.ndarray:
        # cupy.asarray would first pin a second host copy of the whole array, and keep it.
        uploaded = self.xp.empty(array.shape, array.dtype)
        uploaded.set(np.asarray(array, order="C"))
        return uploaded

    def to_host(self, array: np.ndarray) -> np.ndarray:
        return self.xp.asnumpy(array)

    def zeros(self, shape: tuple[int, ...]) -> np.ndarray:
        return self.xp.zeros(shape, np.float32)

    def synchronize(self) -> None:
        self.device.synchronize()

    def free_memory(self) -> int:
        """Bytes that can still be allocated, those that CuPy's pool holds idle included."""
        return self.device.mem_info[0] + self.xp.get_default_memory_pool().free_bytes()

    def release_memory(self) -> None:
        """Hand what CuPy's pools hold idle back to the driver, for other programs to use."""
        self.xp.get_default_memory_pool().free_all_blocks()
        self.xp.get_default_pinned_memory_pool().free_all_blocks()

    def require_memory(self, need: float, job: str, cure: str) -> None:
        require_memory(need, job, cure, free=self.free_memory(), where="GPU")

    def load(self, matrix: RatingMatrix) -> RatingMatrix:
        arrays = matrix.offsets, matrix.columns, matrix.values
        self.require_memory(
            sum(array.nbytes for array in arrays),
            f"Holding {len(matrix):,} ratings",
            MORE_GPUS,
        )
        offsets, columns, values = map(self.to_device, arrays)
        return RatingMatrix(offsets, columns, values, matrix.item_count)

    def item_counts(self, matrix: RatingMatrix) -> np.ndarray:
        counts = self.xp.zeros(matrix.item_count, np.int64)
        count_items = self.kernel("statistics.cu", "count_items")
        count_items.over_threads(len(matrix), matrix.columns, len(matrix), counts)
        return counts

    def value_summary(self, matrix: RatingMatrix) -> tuple[float, float, float, float]:
        by_warp = self.xp.empty((self.resident_threads // WARP, 4), np.float64)
        summarise = self.kernel("statistics.cu", "summarise_values")
        summarise.launch(
            self.resident_threads // THREADS, THREADS, matrix.values, len(matrix), by_warp
        )
        sums, squares, least, greatest = self.to_host(by_warp).T
        return float(sums.sum()), float(squares.sum()), float(least.min()), float(greatest.max())

    def bias_sweep(
        self, matrix: RatingMatrix, item_levels: np.ndarray, shrinkage: float
    ) -> tuple[np.ndarray, np.ndarray, float]:
        user_biases = self.xp.empty(matrix.user_count, np.float32)
        item_sums = self.xp.zeros(matrix.item_count, np.float64)
        squares = self.xp.zeros(1, np.float64)
        rows = matrix.offsets, matrix.columns, matrix.values, matrix.user_count
        self.kernel("statistics.cu", "bias_sweep").over_warps(
            matrix.user_count, *rows, item_levels, float(shrinkage), user_biases, item_sums, squares
        )
        return user_biases, item_sums, squares.item()

    def sparse_product(
        self, matrix: RatingMatrix, dense: np.ndarray, weighted: bool = True
    ) -> np.ndarray:
        return self._multiply("sparse_product", matrix, dense, weighted, matrix.user_count)

    def transposed_product(
        self, matrix: RatingMatrix, dense: np.ndarray, weighted: bool = True
    ) -> np.ndarray:
        return self._multiply("transposed_product", matrix, dense, weighted, matrix.item_count)

    def _multiply(
        self, name: str, matrix: RatingMatrix, dense: np.ndarray, weighted: bool, rows: int
    ) -> np.ndarray:
        result = self.zeros((rows, dense.shape[1]))
        sparse = matrix.offsets, matrix.columns, matrix.values if weighted else None
        self.kernel("sparse.cu", name).over_warps(
            matrix.user_count, *sparse, matrix.user_count, dense, dense.shape[1], result
        )
        return result

    def in_pieces[Result](self, work: Callable[[slice], Result], rows: int) -> list[Result]:
        return [work(piece) for piece in slices(rows, _PIECE_ROWS)]
