"""Deals ratings out among ranks, so that each user has one owner and items agree everywhere.

Rank r owns a run of the ordered user ids, cut by rating count. So the ranks' per-user arrays,
end to end, are those of the whole model.
"""

import dataclasses
from dataclasses import dataclass

import numpy as np

from gpucf.comm.protocol import Communicator
from gpucf.comm.team import gather_values
from gpucf.data.arrays import Text
from gpucf.data.ids import IdMap
from gpucf.data.matrix import RatingMatrix, balanced_cuts, offsets_of
from gpucf.data.ratings import Ratings
from gpucf.data.shards.exchange import TripleExchange
from gpucf.data.triples import Triples
from gpucf.data.twins import merge_twins
from gpucf.errors import DataError

_NO_IDS = IdMap(np.empty(0, np.int64))
_EMPTY_ID_ARRAYS: dict[str, np.ndarray] = {
    "integers": np.empty(0, np.int64),
    "offsets": np.empty(0, np.int64),
    "text": np.empty(0, np.uint8),
}
NO_TRIPLES = Triples(_NO_IDS, _NO_IDS, [], 0, has_values=False)


@dataclass(frozen=True, eq=False)
class Ownership:
    """Rank r owns the rows `cuts[r]` up to `cuts[r + 1]` of `users`."""

    users: IdMap
    cuts: np.ndarray

    @classmethod
    def balanced(cls, users: IdMap, offsets: np.ndarray, ranks: int) -> "Ownership":
        return cls(users, balanced_cuts(offsets, ranks))

    def among(self, users: IdMap) -> "Ownership":
        """Of more `users`, in which the present ones keep their order and their ranks."""
        cuts = np.append(users.lookup(self.users.column), len(users))[self.cuts]
        cuts[0] = 0
        return Ownership(users, cuts)

    def rows_of(self, rank: int) -> slice:
        return slice(*self.cuts[rank : rank + 2].tolist())

    def owners(self, users: IdMap) -> np.ndarray:
        """The rank of each of `users`. Those who do not train are spread by a hash of the id."""
        ranks = len(self.cuts) - 1
        rows = np.arange(len(users)) if users is self.users else self.users.lookup(users.column)
        owners = np.searchsorted(self.cuts, rows, "right") - 1
        strangers = np.flatnonzero(rows < 0)
        if len(strangers):
            owners[strangers] = users.hashes()[strangers] % ranks
        return owners.astype(np.min_scalar_type(ranks))


@dataclass(frozen=True, eq=False)
class Shard:
    """The ratings of one rank's users. Their `items` are the same on every rank."""

    ratings: Ratings
    ownership: Ownership


def shard_whole(ratings: Ratings, comm: Communicator, ownership: Ownership | None = None) -> Shard:
    """This rank's part of ratings that every rank holds whole."""
    matrix = ratings.matrix
    if ownership is None:
        ownership = Ownership.balanced(ratings.users, matrix.offsets, comm.size)
        own = ownership.rows_of(comm.rank)
        rows, offsets = np.arange(own.start, own.stop), matrix.offsets[own.start : own.stop + 1]
        entries: slice | np.ndarray = slice(offsets[0], offsets[-1])  # a view costs no memory
    else:
        is_own, counts = ownership.owners(ratings.users) == comm.rank, np.diff(matrix.offsets)
        rows, offsets = np.flatnonzero(is_own), offsets_of(counts[is_own])
        entries = np.repeat(is_own, counts)
    columns, values = matrix.columns[entries], matrix.values[entries]
    part = RatingMatrix(offsets - offsets[0], columns, values, matrix.item_count)
    users = ratings.users.some(rows)
    times = None if ratings.timestamps is None else ratings.timestamps[entries]
    repeats = ratings.repeats and ratings.repeats.among(entries)
    own_part = dataclasses.replace(ratings, matrix=part, timestamps=times, repeats=repeats)
    return Shard(dataclasses.replace(own_part, users=users), ownership)


def route(
    triples: Triples, comm: Communicator, threads: int, ownership: Ownership | None = None
) -> tuple[Triples, Ownership, IdMap]:
    """Collective. Send each triple to its user's owner, and use `triples` up.

    They arrive in the order of their ranks, and each rank's in the order that it had them.
    Without an `ownership`, these are the training ratings, and decide it.
    Returns what arrived, the ownership, and the users of all ranks' triples.
    """
    has_times = any(piece.times is not None for piece in triples.pieces)
    facts = gather_values(comm, [triples.count, len(triples.pieces), triples.has_values, has_times])
    counts, piece_counts, have_values, have_times = zip(*facts, strict=True)
    if len({has for has, count in zip(have_values, counts, strict=True) if count}) > 1:
        raise DataError(
            "Some ranks have ratings and others only clicks. Give all of them one kind."
        )
    users, user_rows = _shared_ids(triples.users, comm)
    items, item_rows = _shared_ids(triples.items, comm)
    if ownership is None:
        totals = np.zeros(len(users), np.int64)
        np.add.at(totals, user_rows, _user_counts(triples))
        ownership = Ownership.balanced(users, offsets_of(comm.allreduce(totals).wait()), comm.size)
    owners = ownership.owners(users)
    exchange = TripleExchange(comm, owners, user_rows, item_rows, any(have_values), any(have_times))
    pieces, count = exchange.deliver(triples.pieces, max(piece_counts), threads)
    own = users.some(np.flatnonzero(owners == comm.rank))
    return Triples(own, items, pieces, count, any(have_values)), ownership, users


def _shared_ids(own: IdMap, comm: Communicator) -> tuple[IdMap, np.ndarray]:
    """Collective. The ids of all ranks, and the row among them of each of `own`."""
    whole = united(own, comm)
    rows = whole.lookup(own.column)
    if merged := merge_twins(whole):
        return merged[0], merged[1][rows]
    return whole, rows


def _user_counts(triples: Triples) -> np.ndarray:
    counts = np.zeros(len(triples.users), np.int64)
    for piece in triples.pieces:
        np.add.at(counts, piece.user_rows(), 1)
    return counts


def united(ids: IdMap, comm: Communicator) -> IdMap:
    """Collective. The ids of all ranks, in rounds that each double the ranks heard from."""
    for power in range((comm.size - 1).bit_length()):
        to, source = (comm.rank - 2**power) % comm.size, (comm.rank + 2**power) % comm.size
        arrays, arrived = _EMPTY_ID_ARRAYS | ids.to_arrays(), []
        for array in arrays.values():
            messages = [array if rank == to else array[:0] for rank in range(comm.size)]
            arrived.append(comm.alltoall(messages).wait()[source])
        integers, offsets, text = arrived
        ids = ids.union(IdMap(Text(offsets, text) if len(offsets) else integers))
    return ids
