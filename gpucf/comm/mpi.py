"""Moves host arrays with MPI.

Where several hosts have several ranks, an allreduce or allgather takes two levels: inside each
host, and between one leader for each. A host's data then crosses the network once.
"""

import os
import sys
import time
from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NoReturn

import numpy as np
from mpi4py import MPI

SPIN = 100e-6  # seconds of polling before the first nap
ROLL_CALL_NAP, TRANSFER_NAP = 2e-3, 100e-6  # the longest naps
MOST_BYTES = 1 << 30  # in one call: before MPI 4, counts and offsets are 32-bit


def _finish(*requests: MPI.Request, longest_nap: float = TRANSFER_NAP) -> None:
    """MPI's own waits spin, which would take the core from the kernels that they overlap."""
    began = time.perf_counter()
    while not MPI.Request.Testall(requests):
        waited = time.perf_counter() - began
        if waited > SPIN:
            time.sleep(min(waited / 20, longest_nap))


def _bytes(array: np.ndarray) -> np.ndarray:
    return array.reshape(-1).view(np.uint8)


def _pieces(array: np.ndarray) -> list[np.ndarray]:
    """Flat views that each fit in one call. An empty array has none."""
    flat, step = array.reshape(-1), MOST_BYTES // array.itemsize
    return [flat[start : start + step] for start in range(0, len(flat), step)]


def _parts(array: np.ndarray, lengths: list[int]) -> list[Any]:
    """A message that holds so many rows from each rank."""
    row_bytes = array[:1].nbytes
    counts = [length * row_bytes for length in lengths]
    return [_bytes(array), (counts, [0, *accumulate(counts[:-1])])]


def _room(like: np.ndarray, length: int) -> np.ndarray:
    return np.empty((length, *like.shape[1:]), like.dtype)


class MpiTransport:
    name = "mpi"

    def __init__(self, comm: MPI.Intracomm, host: int | None = None) -> None:
        """Collective. Ranks that give one `host` form a group; by default, those of a machine."""
        self._all = comm.Dup()  # so that no message of the caller's is taken for ours
        self.rank, self._size = comm.rank, comm.size
        if host is None:
            self._group = self._all.Split_type(MPI.COMM_TYPE_SHARED, self.rank)
        else:
            self._group = self._all.Split(host, self.rank)
        self.hosts: list[int] = self._all.allgather(self._group.bcast(self.rank))
        self._leads = self._group.rank == 0
        self._leaders = self._all.Split(0 if self._leads else MPI.UNDEFINED, self.rank)
        self.has_two_levels = 1 < len(set(self.hosts)) < self._size

    def roll_call(self, words: np.ndarray) -> np.ndarray:
        answers = np.empty((self._size, len(words)), words.dtype)
        _finish(self._all.Iallgather(words, answers), longest_nap=ROLL_CALL_NAP)
        return answers

    def allreduce(self, array: np.ndarray) -> None:
        for piece in _pieces(array):
            self._allreduce_piece(piece)

    def _allreduce_piece(self, array: np.ndarray) -> None:
        if not self.has_two_levels:
            _finish(self._all.Iallreduce(MPI.IN_PLACE, array))
            return
        if self._leads:
            _finish(self._group.Ireduce(MPI.IN_PLACE, array))
            _finish(self._leaders.Iallreduce(MPI.IN_PLACE, array))
        else:
            _finish(self._group.Ireduce(array, None))
        _finish(self._group.Ibcast(array))

    def allgather(self, array: np.ndarray, lengths: list[int]) -> list[np.ndarray]:
        joined, order = _room(array, sum(lengths)), list(range(self._size))
        if joined.nbytes > MOST_BYTES:
            self._broadcast_in_turn(array, lengths, joined)
        elif self.has_two_levels:
            order.sort(key=self.hosts.__getitem__)
            self._gather_by_host(array, lengths, joined)
        else:
            _finish(self._all.Iallgatherv(_bytes(array), _parts(joined, lengths)))
        pieces = np.split(joined, np.cumsum([lengths[rank] for rank in order[:-1]], dtype=int))
        return [pieces[place] for place in np.argsort(order)]

    def _broadcast_in_turn(self, array: np.ndarray, lengths: list[int], joined: np.ndarray) -> None:
        for rank, part in enumerate(np.split(joined, list(accumulate(lengths[:-1])))):
            if rank == self.rank:
                part[...] = array
            for piece in _pieces(_bytes(part)):
                _finish(self._all.Ibcast(piece, rank))

    def _gather_by_host(self, array: np.ndarray, lengths: list[int], joined: np.ndarray) -> None:
        by_host: dict[int, list[int]] = {}
        for host, length in zip(self.hosts, lengths, strict=True):
            by_host.setdefault(host, []).append(length)
        if self._leads:
            ours = by_host[self.rank]
            group = _room(array, sum(ours))
            _finish(self._group.Igatherv(_bytes(array), _parts(group, ours)))
            totals = [sum(theirs) for theirs in by_host.values()]
            _finish(self._leaders.Iallgatherv(_bytes(group), _parts(joined, totals)))
        else:
            _finish(self._group.Igatherv(_bytes(array), None))
        _finish(self._group.Ibcast(_bytes(joined)))

    def alltoall(self, arrays: Sequence[np.ndarray], lengths: list[int]) -> list[np.ndarray]:
        received = [_room(arrays[0], length) for length in lengths]
        others = [rank for rank in range(self._size) if rank != self.rank]
        received[self.rank][...] = arrays[self.rank]
        self._exchange({r: arrays[r] for r in others}, {r: received[r] for r in others})
        return received

    def ring_shift(self, send: np.ndarray, receive: np.ndarray) -> None:
        rank, size = self.rank, self._size
        self._exchange({(rank - 1) % size: send}, {(rank + 1) % size: receive})

    def _exchange(self, sends: dict[int, np.ndarray], receives: dict[int, np.ndarray]) -> None:
        """Pieces cannot be mixed up, since MPI keeps the order of messages between two ranks."""
        requests: list[MPI.Request] = []
        for begin, arrays in (self._all.Irecv, receives), (self._all.Isend, sends):
            for peer, array in arrays.items():
                requests += [begin(piece, peer) for piece in _pieces(_bytes(array))]
        _finish(*requests)

    def abort(self, status: int) -> NoReturn:
        sys.stderr.flush()
        time.sleep(0.1)  # a launcher drops output that it has not passed on yet
        self._all.Abort(status)
        os._exit(status)
