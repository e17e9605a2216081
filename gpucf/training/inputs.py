"""Gives each rank its users' ratings, from whatever the caller passed."""

import os
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from gpucf.data.features import Features
from gpucf.data.ids import IdMap
from gpucf.data.ratings import Ratings, check_is_ratings
from gpucf.data.shards.ratings import shard_ratings
from gpucf.data.shards.routing import Ownership, Shard
from gpucf.errors import DataError, GpucfError, OptionError
from gpucf.options.reading import ReadOptions
from gpucf.resources import unshared_memory
from gpucf.trained.profile import Side
from gpucf.trained.seen import ItemLists
from gpucf.training.features import read_table, widened
from gpucf.training.session import Session

BYTES_PER_RATING = 8  # in a file: text takes more, and Parquet less


class Cut(NamedTuple):
    """What is left to know of the ratings from which `Inputs.test` was cut."""

    facts: dict[str, Any]  # for the summary
    latest_times: list[float]


@dataclass(frozen=True, eq=False)
class Inputs:
    """`train`, `validation` and `test` hold the ratings of this rank's users alone."""

    users: IdMap  # of `train`, over all ranks
    train: Ratings
    validation: Ratings | None
    test: Ratings | None
    is_borrowed: bool  # `train` lies in the caller's arrays, which must never change
    seen: ItemLists | None = None  # everyone's, where each rank was given all ratings
    wanted_everywhere: bool = False  # the model; from files, only rank 0 gets it whole
    features: dict[Side, Features] = field(default_factory=dict)  # `train` has all of their ids
    cut: Cut | None = None


def gather_inputs(
    session: Session,
    ratings: Any,
    validation: Any,
    test: Any,
    options: ReadOptions | None,
    tables: dict[Side, Any] | None = None,
) -> Inputs:
    """Collective. Each is `Ratings` (see `shard_ratings`), a frame, or files that every rank names.

    It also settles the session's device, which starts meanwhile.
    """
    options = options or ReadOptions()
    if not isinstance(options, ReadOptions):
        raise OptionError(f"read_options must be a gpucf.ReadOptions, not {options!r}.")
    session.placement.anticipate(_likely_count(ratings))
    inputs = _gather(session, ratings, validation, test, options, tables or {})
    with session.stopwatch.section("compile"):
        session.placement.settle(inputs.train.matrix.values)
    return inputs


def _likely_count(given: Any) -> float:
    """A guess at the ratings in files, from their size. Anything else counts as none."""
    if not _is_source(given):
        return 0
    from gpucf.io.sources import find_sources

    with suppress(GpucfError):  # the reader says what is wrong with a name
        return sum(source.size for source in find_sources(given)) / BYTES_PER_RATING
    return 0


def _gather(
    session: Session,
    ratings: Any,
    validation: Any,
    test: Any,
    options: ReadOptions,
    tables: dict[Side, Any],
) -> Inputs:
    """The held-out files come first, so that a fault in one is found before a long read."""
    comm, threads = session.comm, session.threads
    if ratings is None and comm.size == 1:
        check_is_ratings("ratings", ratings)
    with session.stopwatch.section("read"):
        given = {"validation": validation, "test": test, "ratings": ratings}
        validation, test, ratings = (_read(*one, options, session) for one in given.items())
    is_callers = isinstance(given["ratings"], Ratings)
    features: dict[Side, Features] = {}

    def with_features(side: Side, known: IdMap) -> IdMap:
        """Reads that side's table, if there is one, and adds its ids."""
        if side not in tables:
            return known
        with session.stopwatch.section("read"):
            features[side] = read_table(tables[side], side, known, options.encoding)
        return known.union(features[side].ids)

    if comm.size == 1:
        if tables:
            ids = with_features("user", ratings.users), with_features("item", ratings.items)
            ratings = widened(ratings, *ids)
        return Inputs(ratings.users, ratings, validation, test, is_callers, features=features)

    def shard(name: str, own: Any, ownership: Ownership | None) -> Shard | None:
        if own is None or isinstance(own, Ratings):
            with session.stopwatch.section("prepare"):
                return shard_ratings(name, own, comm, threads, ownership)
        from gpucf.io.shares import settle

        with session.stopwatch.section("read"):
            return settle(own, options.duplicates, comm, threads, ownership)

    train = shard("ratings", ratings, None)
    if train is None:
        raise DataError("There are no ratings: every rank passed None. Pass them on at least one.")
    holds_all = isinstance(ratings, Ratings) and train.ownership.users is ratings.users
    is_borrowed = is_callers and np.may_share_memory(
        ratings.matrix.values, train.ratings.matrix.values
    )
    if tables:
        ownership = train.ownership.among(with_features("user", train.ownership.users))
        own_users = ownership.users.some(np.arange(*ownership.cuts[comm.rank : comm.rank + 2]))
        items = with_features("item", train.ratings.items)
        train = Shard(widened(train.ratings, own_users, items), ownership)
        ratings = widened(ratings, ownership.users, items) if holds_all else None
    validation = shard("validation ratings", validation, train.ownership)
    test = shard("test ratings", test, train.ownership)
    return Inputs(
        train.ownership.users,
        train.ratings,
        validation and validation.ratings,
        test and test.ratings,
        is_borrowed,
        ItemLists(ratings.matrix.offsets, ratings.matrix.columns) if holds_all else None,
        wanted_everywhere=not _is_source(given["ratings"]),
        features=features,
    )


def _is_source(given: Any) -> bool:
    parts = given if isinstance(given, list | tuple) and given else [given]
    return all(isinstance(part, str | os.PathLike) or hasattr(part, "read") for part in parts)


def _read(name: str, given: Any, options: ReadOptions, session: Session) -> Any:
    """`Ratings` or None; or, of files that several ranks read, this rank's share."""
    if hasattr(given, "columns"):
        return Ratings.from_frame(
            given,
            options.columns,
            duplicates=options.duplicates,
            missing=options.missing,
            events=options.events,
            threads=session.threads,
        )
    if not _is_source(given):
        if given is not None:
            check_is_ratings(name, given)
        return given
    from gpucf.io.reading import read_ratings  # Arrow is slow to import, and may not be needed
    from gpucf.io.shares import read_own_share

    if session.comm.size == 1:
        return read_ratings(given, threads=session.threads, **vars(options))
    with unshared_memory():  # rank 0 alone reads a pipe; a reader checks what is left as it goes
        return read_own_share(given, options, session.comm, session.threads)
