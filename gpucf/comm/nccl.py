"""Moves arrays straight between GPUs with NCCL. MPI still calls the roll and moves host arrays.

NCCL has no timeout. The roll call sees to it that no operation starts without every rank.
"""

import importlib
import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import ModuleType
from typing import Any

import numpy as np

from gpucf.comm.devices import DeviceLink
from gpucf.comm.team import gather_values
from gpucf.comm.threaded import ThreadedCommunicator
from gpucf.comm.transport import HostTransport
from gpucf.errors import SetupError, TrainingError

_CURE = (
    "Set NCCL_DEBUG=WARN to see why, or use --comm mpi. Under Slurm, ask for --gpus-per-node: "
    "--gpus-per-task hides the ranks' GPUs from each other."
)
NAP = 20e-6  # seconds between looks at the stream
_SUMMED_TYPES = {
    "int8": "NCCL_INT8", "uint8": "NCCL_UINT8", "int32": "NCCL_INT32", "uint32": "NCCL_UINT32",
    "int64": "NCCL_INT64", "uint64": "NCCL_UINT64", "float16": "NCCL_FLOAT16",
    "float32": "NCCL_FLOAT32", "float64": "NCCL_FLOAT64",
}  # fmt: skip


def import_nccl() -> ModuleType:
    try:
        with warnings.catch_warnings(action="ignore"):  # CuPy warns, and gives an empty module
            nccl = importlib.import_module("cupy.cuda.nccl")
        if not nccl.available:
            raise ImportError("libnccl was not found")
    except (ImportError, OSError, RuntimeError) as error:
        reason = " ".join(str(error).split())[:160]
        raise SetupError(
            f"NCCL cannot be loaded ({reason}). Run pip install nvidia-nccl-cu13 (or -cu12)."
        ) from error
    return nccl


def connect(comm: ThreadedCommunicator) -> None:
    """Collective. From now on, NCCL carries `comm`'s arrays that lie on the current GPU."""
    import cupy

    device = cupy.cuda.Device().id
    is_connected = isinstance(comm.link, NcclLink) and comm.link.serves(device)
    if all(gather_values(comm, is_connected)):
        return
    problem, token = None, None
    try:
        nccl = import_nccl()
        if comm.rank == 0:
            token = nccl.get_unique_id().hex()
    except SetupError as error:
        problem = str(error)
    except RuntimeError as error:
        problem = f"NCCL cannot start ({error}). Set NCCL_DEBUG=WARN to see why."
    problems, tokens = zip(*gather_values(comm, [problem, token]), strict=True)
    if any(problems):
        raise SetupError(next(filter(None, problems)))
    try:
        handle = nccl.NcclCommunicator(comm.size, bytes.fromhex(tokens[0]), comm.rank)
    except nccl.NcclError as error:
        # Not a SetupError: the other ranks may be inside NCCL, so there is no falling back.
        raise TrainingError(f"NCCL cannot connect rank {comm.rank} ({error}). {_CURE}") from error
    comm.link = NcclLink(comm.transport, nccl, handle, device)


class NcclLink(DeviceLink):
    name = "nccl"

    def __init__(self, host: HostTransport, nccl: ModuleType, handle: Any, device: int) -> None:
        import cupy

        super().__init__(host)
        self._cupy, self._nccl, self._handle, self._device = cupy, nccl, handle, device
        self._is_aborted = False

    def serves(self, device: int) -> bool:
        return device == self._device and not self._is_aborted

    def allreduce(self, array: Any) -> None:
        kind, nccl = getattr(self._nccl, _SUMMED_TYPES[array.dtype.name]), self._nccl
        if array.size:
            address, stream = array.data.ptr, self._cupy.cuda.get_current_stream().ptr
            with self._reporting_failure():
                self._handle.allReduce(address, address, array.size, kind, nccl.NCCL_SUM, stream)

    def allgather(self, array: np.ndarray, lengths: list[int]) -> list[np.ndarray]:
        return self.alltoall([array] * len(lengths), lengths)  # NCCL's own takes one length only

    def alltoall(self, arrays: Sequence[np.ndarray], lengths: list[int]) -> list[np.ndarray]:
        like = arrays[0]
        received = [self._cupy.empty((length, *like.shape[1:]), like.dtype) for length in lengths]
        self._exchange(dict(enumerate(arrays)), dict(enumerate(received)))
        return received

    def ring_shift(self, send: np.ndarray, receive: np.ndarray) -> None:
        rank, size = self.host.rank, len(self.host.hosts)
        self._exchange({(rank - 1) % size: send}, {(rank + 1) % size: receive})

    def _exchange(self, sends: dict[int, Any], receives: dict[int, Any]) -> None:
        """Outside one group, each send would wait for a receive that is queued behind another."""
        nccl, stream = self._nccl, self._cupy.cuda.get_current_stream().ptr
        with self._reporting_failure():
            nccl.groupStart()
            try:
                for call, arrays in ((self._handle.send, sends), (self._handle.recv, receives)):
                    for peer, array in arrays.items():
                        if array.size:
                            call(array.data.ptr, array.nbytes, nccl.NCCL_UINT8, peer, stream)
            finally:
                nccl.groupEnd()

    def _finish(self, stream: Any) -> None:
        with self._reporting_failure():
            while not stream.done:
                self._handle.check_async_error()
                time.sleep(NAP)

    @contextmanager
    def _reporting_failure(self) -> Iterator[None]:
        """Around every call: NCCL connects two ranks only when they first talk."""
        try:
            yield
        except self._nccl.NcclError as error:
            self._is_aborted = True
            self._handle.abort()
            raise TrainingError(
                f"NCCL failed on rank {self.host.rank} ({error}). {_CURE}"
            ) from error
