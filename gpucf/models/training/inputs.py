"""The ratings of a training job, as one rank holds them."""

from dataclasses import dataclass
from time import perf_counter
from typing import Any

from gpucf.data.ids import IdMap
from gpucf.data.ratings import Ratings, check_is_ratings
from gpucf.data.shards.ratings import shard_ratings
from gpucf.data.shards.routing import shard_whole
from gpucf.errors import DataError
from gpucf.models.knowledge import Seen
from gpucf.models.training.session import Session
from gpucf.options.reading import ReadOptions


@dataclass(frozen=True, eq=False)
class Inputs:
    """`train`, `validation` and `test` hold the ratings of this rank's users alone."""

    session: Session
    users: IdMap  # of `train`, over all ranks
    train: Ratings
    validation: Ratings | None
    test: Ratings | None
    seen: Seen | None = None  # everyone's, where each rank was given all ratings
    wanted_everywhere: bool = False  # the model; otherwise only rank 0 may use it
    sharding_seconds: float = 0.0


def inputs_from_ratings(session: Session, ratings: Any, validation: Any, test: Any) -> Inputs:
    """Collective. See `shard_ratings` for what each rank may pass."""
    comm, threads, began = session.comm, session.threads, perf_counter()
    for name, given in {"ratings": ratings, "validation": validation, "test": test}.items():
        may_lack = name != "ratings" or comm.size > 1
        if given is not None or not may_lack:
            check_is_ratings(name, given)
    if comm.size == 1:
        return Inputs(session, ratings.users, ratings, validation, test)
    train = shard_ratings("ratings", ratings, comm, threads)
    if train is None:
        raise DataError("There are no ratings: every rank passed None. Pass them on at least one.")
    validation, test = (
        shard_ratings(f"{name} ratings", given, comm, threads, train.ownership)
        for name, given in {"validation": validation, "test": test}.items()
    )
    holds_all = ratings is not None and train.ownership.users is ratings.users
    return Inputs(
        session,
        train.ownership.users,
        train.ratings,
        validation and validation.ratings,
        test and test.ratings,
        Seen(ratings.matrix.offsets, ratings.matrix.columns) if holds_all else None,
        wanted_everywhere=True,
        sharding_seconds=perf_counter() - began,
    )


def inputs_from_files(
    session: Session, options: ReadOptions, ratings: Any, validation: Any, test: Any
) -> Inputs:
    """Collective. Each names files, as for `read_ratings`; `ratings` may also be whole `Ratings`.

    The held-out files come first, so that a fault in one is found before a long read.
    """
    from gpucf.data.reading import read_ratings  # Arrow is slow to import, and `fit` needs none
    from gpucf.data.shards.files import read_own_share, settle

    comm, threads, held_out = session.comm, session.threads, (validation, test)
    if comm.size == 1:
        validation, test, ratings = (
            source
            if source is None or isinstance(source, Ratings)
            else read_ratings(source, threads=threads, **vars(options))
            for source in (*held_out, ratings)
        )
        return Inputs(session, ratings.users, ratings, validation, test)
    shares = [
        None if source is None else read_own_share(source, options, comm, threads)
        for source in held_out
    ]
    if isinstance(ratings, Ratings):
        train = shard_whole(ratings, comm)
    else:
        share = read_own_share(ratings, options, comm, threads)
        train = settle(share, options.duplicates, comm, threads)
    validation, test = (
        share and settle(share, options.duplicates, comm, threads, train.ownership).ratings
        for share in shares
    )
    return Inputs(session, train.ownership.users, train.ratings, validation, test)
