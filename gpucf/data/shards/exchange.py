"""Sends triples to other ranks a piece at a time, so that what is sent is freed as more arrives.

A message of n triples is one array of 32-bit words: n user rows, n item rows, n float32 values
and, if there are timestamps, n float64.
"""

from collections import deque
from functools import partial

import numpy as np

from gpucf.comm.protocol import Communicator, Pending
from gpucf.data.arrays import Store, frozen
from gpucf.data.matrix import offsets_of
from gpucf.data.sorting import Piece
from gpucf.jit.compiler import kernel
from gpucf.threads import run_tasks

IN_FLIGHT = 4  # pieces beyond those just packed, so that a slow rank does not hold the others up
_NO_PIECE = Piece(partial(np.empty, 0, np.uint32), partial(np.empty, 0, np.uint32), None, None)
u64 = np.uint64


@kernel
def _address(users: np.ndarray, table: np.ndarray, found: np.ndarray, counts: np.ndarray) -> None:
    for at in range(len(users)):
        found[at] = table[users[at]]
    for address in found:
        counts[address >> u64(32)] += 1


@kernel
def _fill_messages(
    addresses: np.ndarray,
    items: np.ndarray,
    item_rows: np.ndarray,
    values: np.ndarray,
    times: np.ndarray,
    counts: np.ndarray,
    starts: np.ndarray,
    heads: np.ndarray,
    words: np.ndarray,
) -> None:
    """`values` and `times` come as words. `heads` comes in as each message's start."""
    for at in range(len(addresses)):
        owner = addresses[at] >> u64(32)
        to, count = u64(heads[owner]), u64(counts[owner])
        heads[owner] += 1
        words[to] = np.uint32(addresses[at])
        words[to + count] = item_rows[items[at]]
        words[to + count + count] = values[at]
        if len(times):
            pair = u64(3) * count + u64(2) * to - u64(starts[owner])
            words[pair], words[pair + u64(1)] = times[2 * at], times[2 * at + 1]


class TripleExchange:
    """`owners` goes by the users of all ranks. The two tables lead there from the sender's rows."""

    def __init__(
        self,
        comm: Communicator,
        owners: np.ndarray,
        user_rows: np.ndarray,
        item_rows: np.ndarray,
        has_values: bool,
        has_times: bool,
    ) -> None:
        self._comm, self._has_values, self._has_times = comm, has_values, has_times
        self._width = 5 if has_times else 3
        order = np.argsort(owners, stable=True)
        ranks = owners[order].astype(np.int64)
        addresses = np.empty(len(owners), np.uint64)  # the owner, and the user's row there
        addresses[order] = ranks << 32 | np.arange(len(ranks)) - ranks.searchsorted(ranks)
        self._addresses, self._item_rows = addresses[user_rows], item_rows.astype(np.uint32)

    def deliver(self, pieces: list[Piece], rounds: int, threads: int) -> tuple[list[Piece], int]:
        """Collective. Empties `pieces`, of which no rank has more than `rounds`.

        Returns the pieces that arrived, in the order of their senders, and their triples' count.
        """
        comm, count = self._comm, 0
        arrived: list[list[Piece]] = [[] for _ in range(comm.size)]
        stores = [Store() for _ in range(comm.size)]
        travelling: deque[Pending[list[np.ndarray]]] = deque()
        while rounds or travelling:
            batch = [pieces.pop(0) if pieces else _NO_PIECE for _ in range(min(threads, rounds))]
            rounds -= len(batch)
            travelling.extend(map(comm.alltoall, run_tasks(self._pack, batch, threads)))
            while len(travelling) > (IN_FLIGHT + threads if rounds else 0):
                for sender, message in enumerate(travelling.popleft().wait()):
                    if len(message):
                        arrived[sender].append(self._unpack(message, stores[sender]))
                        count += len(message) // self._width
        return [piece for from_one_rank in arrived for piece in from_one_rank], count

    def _pack(self, piece: Piece) -> list[np.ndarray]:
        users, items = frozen(piece.user_rows(), np.uint32), frozen(piece.item_rows(), np.uint32)
        addresses, counts = np.empty(len(users), np.uint64), np.zeros(self._comm.size, np.int64)
        _address(users, self._addresses, addresses, counts)
        values = _words(piece.values, len(users), 1, np.float32)
        times = _words(piece.times, len(users) if self._has_times else 0, np.nan, np.float64)
        starts = offsets_of(counts * self._width)
        words = np.empty(starts[-1], np.uint32)
        places = counts, starts, starts.copy(), words
        _fill_messages(addresses, items, self._item_rows, values, times, *places)
        return np.split(words, starts[1:-1])

    def _unpack(self, message: np.ndarray, store: Store) -> Piece:
        count = len(message) // self._width
        users, items, values, times = np.split(message, [count, 2 * count, 3 * count])
        return Piece(
            partial(np.asarray, store.keep(users), np.uint32),
            partial(np.asarray, store.keep(items), np.uint32),
            store.keep(values.view(np.float32)) if self._has_values else None,
            store.keep(times.copy().view(np.float64)) if self._has_times else None,
        )


def _words(column: np.ndarray | None, length: int, default: float, dtype: type) -> np.ndarray:
    return frozen(np.full(length, default) if column is None else column, dtype).view(np.uint32)
