"""Moves arrays that lie on a GPU, on a second stream, so that kernels run meanwhile."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gpucf.comm.transport import HostTransport, Transport

Operation = Callable[[Transport, list[int]], Any]


class DeviceLink(Transport, ABC):
    """A transport whose methods run on the communication thread, with its own stream current."""

    name: str

    def __init__(self, host: HostTransport) -> None:
        self.host = host
        self._streams: dict[int, Any] = {}

    def after_queued_work(self) -> Callable[[Operation, list[int]], Any]:
        """Called on the computing thread: what runs an operation after the kernels so far."""
        import cupy

        device, ready = cupy.cuda.Device(), cupy.cuda.get_current_stream().record()
        if device.id not in self._streams:
            self._streams[device.id] = cupy.cuda.Stream(non_blocking=True)
        stream = self._streams[device.id]

        def run(operation: Operation, lengths: list[int]) -> Any:
            with device, stream:
                stream.wait_event(ready)
                result = operation(self, lengths)
                self._finish(stream)
            return result

        return run

    def deliver(self, results: list[np.ndarray] | None) -> list[np.ndarray] | None:
        """Called on the computing thread: new arrays, in memory of that thread's stream.

        CuPy's pool hands a freed block straight back to the stream that allocated it, whatever
        another stream's kernels are still doing with it.
        """
        import cupy

        if results is None:
            return None
        copies = [cupy.array(result) for result in results]
        cupy.cuda.get_current_stream().synchronize()
        return copies

    @abstractmethod
    def _finish(self, stream: Any) -> None:
        """Return once the work on `stream` is done."""


class StagedLink(DeviceLink):
    """Goes through pinned host memory, which works with any MPI and for ranks that share a GPU."""

    def __init__(self, host: HostTransport) -> None:
        super().__init__(host)
        self.name = host.name

    def allreduce(self, array: np.ndarray) -> None:
        staged = _download(array)
        self.host.allreduce(staged)
        _upload(staged, array)

    def allgather(self, array: np.ndarray, lengths: list[int]) -> list[np.ndarray]:
        return self.host.allgather(_download(array), lengths)

    def alltoall(self, arrays: Sequence[np.ndarray], lengths: list[int]) -> list[np.ndarray]:
        return self.host.alltoall([_download(array) for array in arrays], lengths)

    def ring_shift(self, send: np.ndarray, receive: np.ndarray) -> None:
        staged = _pinned_like(receive)
        self.host.ring_shift(_download(send), staged)
        _upload(staged, receive)

    def _finish(self, stream: Any) -> None:
        stream.synchronize()


def _pinned_like(array: np.ndarray) -> np.ndarray:
    import cupyx

    return (cupyx.empty_pinned if array.size else np.empty)(array.shape, array.dtype)


def _download(array: Any) -> np.ndarray:
    return array.get(out=_pinned_like(array))  # on the current stream, which it waits for


def _upload(staged: np.ndarray, array: Any) -> None:
    import cupy

    array.set(staged)
    cupy.cuda.get_current_stream().synchronize()  # before `staged` goes back to its pool
