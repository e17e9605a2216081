"""The communicator of several ranks: a thread runs the operations, in order, beside computation.

MPI's own non-blocking collectives make no progress between calls, hence the thread.

Every operation opens with a roll call, in which each rank names it. A rank that has raised
answers with its error instead. So all ranks learn of a failure at the same operation, with nothing
in flight, and ranks that are out of step get an error and not each other's bytes.
"""

import logging
import queue
import threading
import zlib
from collections.abc import Callable, Iterator, Sequence
from concurrent import futures
from contextlib import contextmanager
from dataclasses import dataclass
from time import perf_counter
from typing import Any

import numpy as np

from gpucf.comm import failures
from gpucf.comm.devices import DeviceLink, StagedLink
from gpucf.comm.transport import HostTransport, Transport
from gpucf.errors import SetupError

log = logging.getLogger("gpucf")

PATIENCE = 15.0  # seconds that a failed rank gives the others to notice, before it aborts the job
INTERRUPT_PATIENCE = 1.0
LATE = 60.0  # seconds after which a rank says whom it waits for
_FAILED = -1
_NOTHING = np.empty(0, np.uint8)


@dataclass
class _Handle[Result]:
    owner: "ThreadedCommunicator"
    future: futures.Future[Any]
    deliver: Callable[[Any], Result] | None = None  # the waiting thread's part of the work
    result: Any = None

    def wait(self) -> Result:
        if self.deliver:
            self.owner.block_on(self.future)
            self.result, self.deliver = self.deliver(self.future.result()), None
        return self.result


def _same[Result](result: Result) -> Result:
    return result


class ThreadedCommunicator:
    def __init__(self, transport: HostTransport) -> None:
        self.transport = transport
        self.rank, self.size = transport.rank, len(transport.hosts)
        self.overlap = True  # False: an operation has ended when the call that begins it returns
        self.link: DeviceLink = StagedLink(transport)
        self.waiting_seconds = 0.0
        self.has_parted = False  # some rank has left for good
        self._failure: BaseException | None = None  # ends every operation, until it is shared
        self._agreed: BaseException | None = None  # the last error that a roll call brought
        self._shared: BaseException | None = None  # the last error to have left `together`
        self._queue: queue.SimpleQueue[Any] = queue.SimpleQueue()
        # A daemon, since the interpreter must not wait for ranks that will never answer.
        threading.Thread(target=self._serve, name="gpucf-comm", daemon=True).start()

    @property
    def name(self) -> str:
        return self.link.name

    def allreduce(self, array: np.ndarray) -> _Handle[np.ndarray]:
        def run(transport: Transport, lengths: list[int]) -> None:
            transport.allreduce(array)

        return self._begin(f"allreduce {len(array) if array.ndim else 1}", [array], run, array)

    def allgather(self, array: np.ndarray) -> _Handle[list[np.ndarray]]:
        return self._begin("allgather", [array], lambda way, lengths: way.allgather(array, lengths))

    def alltoall(self, arrays: Sequence[np.ndarray]) -> _Handle[list[np.ndarray]]:
        if len(arrays) != self.size:
            raise ValueError(f"alltoall takes {self.size} arrays, not {len(arrays)}")
        arrays = list(arrays)

        def run(transport: Transport, _: list[int]) -> list[np.ndarray]:
            counts = [np.array([len(array)], np.int64) for array in arrays]
            lengths = np.concatenate(self.transport.alltoall(counts, [1] * self.size))
            return transport.alltoall(arrays, lengths.tolist())

        return self._begin("alltoall", arrays, run)

    def ring_shift(self, send: np.ndarray, receive: np.ndarray) -> _Handle[None]:
        def run(transport: Transport, lengths: list[int]) -> None:
            transport.ring_shift(send, receive)

        return self._begin("ring_shift", [send, receive], run)

    @contextmanager
    def together(self, task: str) -> Iterator[None]:
        try:
            arrival = self._submit(f"enter {task}")
            if not futures.wait([arrival], LATE).done:
                log.warning("Rank %d is waiting for every other rank to call %s.", self.rank, task)
            arrival.result()
            yield
            self._submit(f"leave {task}").result()
        except BaseException as error:
            if error is not self._shared:
                self._share(error)
            raise

    def part(self) -> None:
        """Tell any rank that still counts on this one that it has ended."""
        if not self.has_parted:
            futures.wait([self._submit("exit")])
        self.has_parted = True
        self._queue.put(None)

    def block_on(self, future: futures.Future[Any]) -> None:
        began = perf_counter()
        futures.wait([future])
        self.waiting_seconds += perf_counter() - began

    def _begin(
        self,
        operation: str,
        arrays: list[np.ndarray],
        run: Callable[[Transport, list[int]], Any],
        result: Any = None,
    ) -> _Handle[Any]:
        first, on_host = arrays[0], isinstance(arrays[0], np.ndarray)
        for array in arrays:
            alike = (array.dtype, array.shape[1:]) == (first.dtype, first.shape[1:])
            if not (alike and array.flags.c_contiguous and type(array) is type(first)):
                raise ValueError(f"{operation} takes contiguous arrays with rows of one kind")
        name = f"{operation} of {first.dtype}{list(first.shape[1:])} on the "
        length = len(first) if first.ndim else 1
        deliver: Callable[[Any], Any] = _same
        if on_host:
            future = self._submit(name + "host", length, lambda sizes: run(self.transport, sizes))
        else:
            link, lane = self.link, self.link.after_queued_work()
            future = self._submit(name + "GPU", length, lambda sizes: lane(run, sizes))
            deliver = link.deliver
        if not self.overlap:
            self.block_on(future)
        return _Handle(self, future, deliver if result is None else lambda _: result)

    def _submit(
        self, name: str, length: int = 0, run: Callable[[list[int]], Any] = _same
    ) -> futures.Future[Any]:
        return self._enqueue(lambda: run(self._roll_call(name, length)))

    def _enqueue(self, work: Callable[[], Any]) -> futures.Future[Any]:
        if self.has_parted:
            raise SetupError("A rank has ended, so the ranks cannot work together any more.")
        future: futures.Future[Any] = futures.Future()
        self._queue.put((work, future))
        return future

    def _serve(self) -> None:
        while task := self._queue.get():
            work, future = task
            try:
                future.set_result(work())
            except BaseException as error:
                self._failure = self._failure or error
                future.set_exception(error)
            del task, work, future  # they hold the arrays

    def _roll_call(self, name: str, length: int, error: np.ndarray = _NOTHING) -> list[int]:
        """Each rank's `length`, if all of them are at the operation `name`."""
        if self._failure:
            raise self._failure
        code = _FAILED if len(error) else zlib.crc32(name.encode())
        codes, lengths = self.transport.roll_call(np.array([code, length], np.int64)).T.tolist()
        if code != _FAILED and codes == [code] * self.size:
            return lengths
        text = error if len(error) else np.frombuffer(name.encode(), np.uint8)
        sizes = self.transport.roll_call(np.array([len(text)], np.int64))[:, 0].tolist()
        texts = self.transport.allgather(text, sizes)
        self.has_parted |= zlib.crc32(b"exit") in codes
        if _FAILED in codes:
            self._agreed = failures.unpack(texts[codes.index(_FAILED)])
        else:
            other = next(rank for rank in range(self.size) if codes[rank] != codes[0])
            steps = (f'rank {rank} is at "{texts[rank].tobytes().decode()}"' for rank in (0, other))
            self._agreed = SetupError(
                f"The ranks are out of step: {' and '.join(steps)}. Every rank must call fit and "
                "save, in the same order. To train on each rank alone, pass comm=MPI.COMM_SELF."
            )
        raise self._agreed

    def _share(self, error: BaseException) -> None:
        """Make the other ranks raise too, and leave this communicator fit for use again."""

        def tell() -> bool:
            try:
                self._roll_call("fail", 0, failures.pack(error, self.rank))
            except BaseException as answer:
                self._failure = None
                return answer is self._agreed
            return False

        self._shared = error
        if self.has_parted:
            return
        interrupted = isinstance(error, KeyboardInterrupt)
        # Staggered, so that of several ranks with one error only the first reports it.
        patience = INTERRUPT_PATIENCE if interrupted else PATIENCE + 10 * self.rank / self.size
        told = self._enqueue(tell)
        if not (futures.wait([told], patience).done and told.result()):
            log.critical("%s", failures.describe(error, self.rank)[1] or "Interrupted.")
            self.transport.abort(130 if interrupted else 1)
