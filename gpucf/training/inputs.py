"""Gives each rank its users' ratings, from whatever the caller passed."""

import glob
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gpucf.data.ids import IdMap
from gpucf.data.ratings import Ratings, check_is_ratings
from gpucf.data.shards.ratings import shard_ratings
from gpucf.data.shards.routing import Ownership, Shard
from gpucf.errors import DataError, OptionError
from gpucf.options.reading import ReadOptions
from gpucf.trained.seen import ItemLists
from gpucf.training.session import Session

BYTES_PER_RATING = 8  # in a file: text takes more, and Parquet less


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


def gather_inputs(
    session: Session, ratings: Any, validation: Any, test: Any, options: ReadOptions | None
) -> Inputs:
    """Collective. Each is `Ratings` (see `shard_ratings`), a frame, or files that every rank names.

    It also settles the session's device, which starts meanwhile.
    """
    options = options or ReadOptions()
    if not isinstance(options, ReadOptions):
        raise OptionError(f"read_options must be a gpucf.ReadOptions, not {options!r}.")
    session.placement.anticipate(_likely_count(ratings))
    inputs = _gather(session, ratings, validation, test, options)
    with session.stopwatch.section("compile"):
        session.placement.settle(inputs.train.matrix.values)
    return inputs


def _likely_count(given: Any) -> float:
    """A guess at the ratings in files, from their size. Anything else counts as none."""
    size = 0
    for part in given if isinstance(given, list | tuple) else [given]:
        if isinstance(part, str | os.PathLike):
            with suppress(OSError, ValueError):  # the reader says what is wrong with a name
                for path in map(Path, glob.glob(os.fspath(part))):  # noqa: PTH207
                    files = path.rglob("*") if path.is_dir() else [path]
                    size += sum(file.stat().st_size for file in files)
    return size / BYTES_PER_RATING


def _gather(
    session: Session, ratings: Any, validation: Any, test: Any, options: ReadOptions
) -> Inputs:
    """The held-out files come first, so that a fault in one is found before a long read."""
    comm, threads = session.comm, session.threads
    if ratings is None and comm.size == 1:
        check_is_ratings("ratings", ratings)
    with session.stopwatch.section("read"):
        given = {"validation": validation, "test": test, "ratings": ratings}
        validation, test, ratings = (_read(*one, options, session) for one in given.items())
    is_callers = isinstance(given["ratings"], Ratings)
    if comm.size == 1:
        return Inputs(ratings.users, ratings, validation, test, is_callers)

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
    validation = shard("validation ratings", validation, train.ownership)
    test = shard("test ratings", test, train.ownership)
    holds_all = isinstance(ratings, Ratings) and train.ownership.users is ratings.users
    return Inputs(
        train.ownership.users,
        train.ratings,
        validation and validation.ratings,
        test and test.ratings,
        is_callers and np.may_share_memory(ratings.matrix.columns, train.ratings.matrix.columns),
        ItemLists(ratings.matrix.offsets, ratings.matrix.columns) if holds_all else None,
        wanted_everywhere=not _is_source(given["ratings"]),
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
    return read_own_share(given, options, session.comm, session.threads)
