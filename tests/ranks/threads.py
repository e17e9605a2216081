"""Ranks as threads of one process: the product's communicator, over memory instead of MPI.

models = run_ranks(3, lambda comm: FPSGD(comm=comm, threads=1).fit(ratings))
"""

import threading
import time
from concurrent.futures import Future

import numpy as np

from gpucf.comm.threaded import ThreadedCommunicator

TIMEOUT = 120


class Aborted(BaseException):
    """What MPI_Abort would have done."""


class Table:
    """Where the ranks lay things down for each other."""

    def __init__(self, size, timeout=TIMEOUT):
        self.barrier, self._places = threading.Barrier(size, timeout=timeout), [None] * size

    def exchange(self, rank, thing):
        self._places[rank] = thing
        self.barrier.wait()
        things = list(self._places)
        self.barrier.wait()
        return things


class MemoryTransport:
    name = "threads"

    def __init__(self, table, rank, hosts):
        self._table, self.rank, self.hosts = table, rank, hosts

    def _exchange(self, thing):
        return self._table.exchange(self.rank, thing)

    def roll_call(self, words):
        return np.array(self._exchange(words))

    def allreduce(self, array):
        first, *rest = self._exchange(array.copy())
        array[...] = sum(rest, first)

    def allgather(self, array, lengths):
        return [piece.copy() for piece in self._exchange(array.copy())]

    def alltoall(self, arrays, lengths):
        return [sent[self.rank] for sent in self._exchange([array.copy() for array in arrays])]

    def ring_shift(self, send, receive):
        arrived = self._exchange(send.copy())[(self.rank + 1) % len(self.hosts)]
        assert arrived.shape == receive.shape
        receive[...] = arrived

    def abort(self, status):
        self._table.barrier.abort()
        raise Aborted(status)


def rank_futures(size, work, timeout=TIMEOUT, hosts=None):
    """Run `work(comm)` on `size` threads, and return each rank's finished future."""
    table, futures = Table(size, timeout), [Future() for _ in range(size)]

    def run(rank):
        comm = ThreadedCommunicator(MemoryTransport(table, rank, hosts or [0] * size))
        try:
            futures[rank].set_result(work(comm))
        except BaseException as error:
            futures[rank].set_exception(error)
        comm.part()

    threads = [threading.Thread(target=run, args=[rank], daemon=True) for rank in range(size)]
    for thread in threads:
        thread.start()
    deadline = time.monotonic() + timeout
    for thread in threads:
        thread.join(max(deadline - time.monotonic(), 0))
    table.barrier.abort()
    assert all(future.done() for future in futures), f"The ranks hung for {timeout} s."
    return futures


def run_ranks(size, work, timeout=TIMEOUT, hosts=None):
    """Each rank's `work(comm)`, by rank. If any raised, so does this."""

    def guarded(comm):
        with comm.together("work"):
            return work(comm)

    futures = rank_futures(size, guarded, timeout, hosts)
    # The rank at fault has the telling traceback; the others only heard of it.
    errors = [future.exception() for future in futures if future.exception()]
    if errors:
        raise min(errors, key=lambda error: str(error).startswith("Rank "))
    return [future.result() for future in futures]
