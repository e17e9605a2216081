"""Shards the `Ratings` that Python callers pass on each rank."""

from dataclasses import replace
from functools import partial

import numpy as np

from gpucf.comm.protocol import Communicator
from gpucf.comm.team import gather_values
from gpucf.data.fingerprint import fingerprint
from gpucf.data.ids import PIECE
from gpucf.data.ratings import Ratings
from gpucf.data.shards.routing import NO_TRIPLES, Ownership, Shard, route, shard_whole, united
from gpucf.data.sorting import Piece
from gpucf.data.triples import Triples
from gpucf.errors import DataError


def shard_ratings(
    name: str,
    ratings: Ratings | None,
    comm: Communicator,
    threads: int,
    ownership: Ownership | None = None,
) -> Shard | None:
    """Collective. The ranks pass the same ratings, or else parts of them with no pair in common.

    A rank with no part passes None. Parts that overlap are refused: they are more likely folds
    of a cross-validation, which must not be trained on together.
    """
    mark = None
    if ratings is not None:
        mark = [len(ratings), fingerprint(ratings, threads), int(ratings.items.hashes().sum())]
    marks = gather_values(comm, mark)
    if marks == [mark] * comm.size:
        if ratings is None:
            return None
        return shard_whole(_with_agreed_facts(ratings, ratings, comm), comm, ownership)
    triples, ownership, _ = route(
        NO_TRIPLES if ratings is None else _unmerged(ratings, threads), comm, threads, ownership
    )
    repeats = None if ratings is None else ratings.repeats
    rules = set(gather_values(comm, repeats and repeats.rule))
    rule, *others = sorted(filter(None, rules)) or ["mean"]
    if others:
        raise DataError(
            f"Some ranks merged the duplicates of their {name} by {rule}, and some by {others[0]}. "
            "Give them all the same duplicates."
        )
    merged = Ratings.from_triples(triples, rule, threads)
    if shared := sum(gather_values(comm, len(ratings or ()) - len(merged))):
        raise DataError(
            f"The ranks passed different {name}, and yet {shared:,} pairs of a user and an item "
            "are on more than one rank. Pass the same on every rank, or parts with no pair in "
            "common. To train on each rank alone, pass comm=MPI.COMM_SELF."
        )
    return Shard(_with_agreed_facts(merged, ratings, comm), ownership)


def _with_agreed_facts(ratings: Ratings, part: Ratings | None, comm: Communicator) -> Ratings:
    """Collective. What any rank's `part` says of its values holds for all."""
    own = [False, (), None] if part is None else [part.has_counts, part.missing, part.events]
    have_counts, codes, weights = zip(*gather_values(comm, own), strict=True)
    events, *others = [one for one in weights if one is not None] or [None]
    if any(other != events for other in others):
        raise DataError("The ranks weigh their events differently. Give them all the same events.")
    missing = tuple(sorted(set().union(*codes)))
    return replace(ratings, has_counts=any(have_counts), missing=missing, events=events)


def gather_ratings(part: Ratings, comm: Communicator, threads: int) -> Ratings:
    """Collective. All ranks' parts on rank 0, and no ratings on the others. Parts may overlap."""
    if comm.size == 1:
        return part
    users = united(part.users, comm)
    all_first = Ownership(users, np.array([0] + [len(users)] * comm.size))
    triples = route(_triples(part), comm, threads, all_first)[0]
    return _with_agreed_facts(Ratings.from_triples(triples, "mean", threads), part, comm)


def _unmerged(ratings: Ratings, threads: int) -> Triples:
    """With all the rows of the pairs that repeat, which a split by time needs."""
    if not (repeats := ratings.repeats):
        return _triples(ratings)
    triples = _triples(ratings.select(repeats.singles(len(ratings)), threads=threads))
    users = ratings.matrix.offsets.searchsorted(repeats.places, "right") - 1
    items = ratings.matrix.columns[repeats.places]
    for run in (slice(start, start + PIECE) for start in range(0, len(users), PIECE)):
        rows = users[run].view, items[run].view
        triples.pieces.append(Piece(*rows, repeats.values[run], repeats.times[run]))
    return replace(triples, count=triples.count + len(users))


def _triples(ratings: Ratings) -> Triples:
    matrix, times = ratings.matrix, ratings.timestamps

    def user_rows(start: int) -> np.ndarray:
        stop = min(start + PIECE, len(matrix))
        first, last = matrix.offsets.searchsorted([start, stop - 1], "right") - 1
        counts = np.diff(matrix.offsets[first : last + 2].clip(start, stop))
        return np.arange(first, last + 1, dtype=np.uint32).repeat(counts)

    pieces = [
        Piece(
            partial(user_rows, start),
            matrix.columns[start : start + PIECE].view,
            matrix.values[start : start + PIECE],
            None if times is None else times[start : start + PIECE],
        )
        for start in range(0, len(matrix), PIECE)
    ]
    return Triples(ratings.users, ratings.items, pieces, len(matrix), ratings.has_values)
