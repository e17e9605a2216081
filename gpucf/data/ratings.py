"""`Ratings`: where every reader ends, and where every algorithm starts."""

import dataclasses
import logging
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from gpucf.data import splits, time_splits
from gpucf.data.columns import as_ids, as_times, as_values
from gpucf.data.events import check_events, describe_events, weigh
from gpucf.data.ids import PIECE, IdMap
from gpucf.data.matrix import RatingMatrix
from gpucf.data.repeats import Repeats
from gpucf.data.review import (
    Gather,
    alone,
    owner_of_dates,
    refuse_doubtful_id,
    refuse_unrated_codes,
)
from gpucf.data.roles.hints import NO_HINTS, OF_EVENTS, Hints
from gpucf.data.roles.names import is_count, is_weight
from gpucf.data.sorting import sort_triples
from gpucf.data.triples import Batch, Packed, TripleCollector, Triples
from gpucf.data.twins import without_twins
from gpucf.errors import DataError
from gpucf.options.declare import whole
from gpucf.options.reading import COLUMNS, Events, Missing, ReadOptions, missing_codes
from gpucf.options.splitting import SPLITS, HoldOutOptions, Moment
from gpucf.resources import usable_cores
from gpucf.threads import run_tasks
from gpucf.wording import counted

log = logging.getLogger("gpucf")
_SEED = whole(0, 2**64 - 1)


def thread_count(threads: int | None) -> int:
    return usable_cores() if threads is None else int(whole(1, 4096).check("threads", threads))


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Ratings:
    """Id maps and one row-major sparse matrix, with no pair twice.

    `timestamps` is float64 and aligned with `matrix.values`: numbers as they were given, dates as
    seconds since 1970, NaN where unknown. Without `has_values` the data are clicks, all of value 1.
    With `has_counts` the values are sums of clicks, or their column was named as a count.
    `missing` holds the codes for "not rated" that were stated, and whose rows were dropped.
    `repeats` holds the rows of the pairs that were merged, if there are times.
    `events` holds the weights, if the values are sums of events. It is empty if each weighs 1.
    """

    users: IdMap
    items: IdMap
    matrix: RatingMatrix
    timestamps: np.ndarray | None = None
    has_values: bool = True
    has_counts: bool = False
    missing: tuple[float, ...] = ()
    repeats: Repeats | None = None
    events: dict[str, float] | None = None

    def __len__(self) -> int:
        return len(self.matrix)

    def __repr__(self) -> str:
        return f"<Ratings: {len(self):,} by {len(self.users):,} users of {len(self.items):,} items>"

    @classmethod
    def from_arrays(
        cls,
        users: Any,
        items: Any,
        values: Any = None,
        *,
        timestamps: Any = None,
        duplicates: str = "auto",
        missing: Missing = None,
        events: Events = None,
        threads: int | None = None,
    ) -> "Ratings":
        """From aligned lists, NumPy or Arrow arrays, or series. No `values` means clicks.

        `duplicates` and `missing` are as for `read_ratings`. A series' name is its column's.
        With the weights `events`, the values are names of events.
        """
        options = ReadOptions(duplicates=duplicates, missing=missing, events=events)
        name = str(getattr(values, "name", ""))
        hints = Hints(has_counts=is_count(name), has_weights=is_weight(name))
        hints = OF_EVENTS if options.events else hints
        return cls._from_columns([users, items, values, timestamps], hints, options, threads)

    @classmethod
    def _from_columns(
        cls, given: list[Any], hints: Hints, options: ReadOptions, threads: int | None
    ) -> "Ratings":
        users, items, values, timestamps = given
        threads = thread_count(threads)
        found: Counter[str] = Counter()
        if hints.has_events and values is not None:
            values = weigh(values, options.events, found)
        columns: dict[str, Any] = {
            "users": as_ids(users, "user id"),
            "items": as_ids(items, "item id"),
            "values": None if values is None else as_values(values),
            "timestamps": None if timestamps is None else as_times(timestamps),
        }
        lengths = {name: len(column) for name, column in columns.items() if column is not None}
        if len(set(lengths.values())) > 1:
            sizes = ", ".join(f"{length:,} {name}" for name, length in lengths.items())
            raise DataError(f"The columns must be equally long, but there are {sizes}.")
        if not lengths["users"]:
            raise DataError("There are no ratings: the columns are empty.")
        events = check_events("The data", found, options)
        if found:
            log.info("The data has %s.", describe_events(found, events))
        collector = TripleCollector(options.missing)

        def pack(start: int) -> Packed:
            parts: list[Any] = [_cut(column, start) for column in columns.values()]
            return collector.pack(Batch(*parts), start, copy=False)

        packed = run_tasks(pack, range(0, lengths["users"], PIECE), threads)
        triples = without_twins(collector.finish(packed, threads))
        if not triples.count:
            raise DataError('There are no ratings: every value is the code for "not rated".')
        ratings = cls.from_triples(triples, options.duplicates, threads, hints)
        ratings = dataclasses.replace(ratings, events=events)
        if merged := triples.count - len(ratings):
            rule = merge_rule(options.duplicates, hints)
            log.info("%s.", describe_merged(merged, rule, timestamps is not None))
        return ratings.reviewed(hints, options.missing, "The ratings", triples.count)

    @classmethod
    def from_frame(
        cls,
        frame: Any,
        columns: Any = None,
        *,
        duplicates: str = "auto",
        missing: Missing = None,
        events: Events = None,
        threads: int | None = None,
    ) -> "Ratings":
        """From a pandas, Polars or Arrow table. Columns are found as they are in a file."""
        from gpucf.data.frames import frame_columns

        chosen = None if columns is None else COLUMNS.check("columns", columns)
        options = ReadOptions(duplicates=duplicates, missing=missing, events=events)
        given, hints, description = frame_columns(frame, chosen, bool(options.events))
        log.info("Columns of the frame: %s.", description)
        return cls._from_columns(given, hints, options, threads)

    @classmethod
    def from_sparse(
        cls,
        matrix: Any,
        *,
        duplicates: str = "auto",
        missing: Missing = None,
        threads: int | None = None,
    ) -> "Ratings":
        """From a SciPy matrix of users by items. Ids are row and column numbers, from 0.

        Every stored entry is a rating, a stored 0 too.
        """
        if not hasattr(matrix, "tocoo") or len(matrix.shape) != 2:
            raise DataError(
                f"from_sparse needs a SciPy sparse matrix of two dimensions, not this "
                f"{type(matrix).__name__}. For triples, use Ratings.from_arrays."
            )
        stored = matrix.tocoo()
        return cls.from_arrays(
            stored.row,
            stored.col,
            stored.data,
            duplicates=duplicates,
            missing=missing,
            threads=threads,
        )

    @classmethod
    def from_triples(
        cls, triples: Triples, duplicates: str, threads: int, hints: Hints = NO_HINTS
    ) -> "Ratings":
        """Sorts and merges `triples`, and uses them up."""
        users, items, rule = triples.users, triples.items, merge_rule(duplicates, hints)
        result = sort_triples(triples.pieces, triples.count, len(users), len(items), rule, threads)

        def named(pair: tuple[int, int]) -> str:
            return f'User "{users.take(pair[0])}" rates item "{items.take(pair[1])}" more than once'

        if result.repeated and duplicates == "error":
            raise DataError(
                f"{named(result.repeated)}; repeats in all: {result.merged:,}. Remove them, or "
                "set duplicates (--duplicates) to latest, mean or sum."
            )
        if result.repeated and duplicates == "auto" and hints.has_counts and hints.has_ratings:
            raise DataError(
                f"{named(result.repeated)}. Some of the files hold counts, which add up, and some "
                "ratings, which do not. Set duplicates (--duplicates) to sum or latest."
            )
        if result.undecided and hints.rival_times:
            raise DataError(
                f"{named(result.undecided)}, and the time could be any of {hints.rival_times}. "
                "Name it with --columns USER,ITEM,RATING,TIME."
            )
        if result.undecided and result.times is not None:
            raise DataError(
                f"{named(result.undecided)}, and a missing or unclear timestamp hides which is the "
                "latest. Write dates as 2024-01-31; or let the last row win, by ending the columns "
                "with a comma (--columns USER,ITEM,RATING,); or pass --duplicates mean."
            )
        summed = rule == "sum" and result.merged > 0
        if summed and not np.isfinite(result.matrix.values).all():
            raise DataError(
                "The sum of a pair's ratings is too large for float32. Scale them down."
            )
        has_counts = hints.has_counts if triples.has_values else summed
        has_values = triples.has_values or summed
        return cls(
            users,
            items,
            result.matrix,
            result.times,
            has_values,
            has_counts,
            repeats=result.repeats,
        )

    def reviewed(
        self,
        hints: Hints,
        missing: Missing,
        name: str,
        rows: int,
        gather: Gather = alone,
    ) -> "Ratings":
        """Refuses a wrong id or a likely code for "not rated", and drops dates that are no times.

        `rows` were read in all. With several ranks, these are the ratings of one rank's users, and
        the call is collective.
        """
        refuse_doubtful_id(name, hints, rows, self.matrix, gather)
        if missing is None and self.has_values and not self.has_counts:
            refuse_unrated_codes(name, self.matrix, hints, gather)
        times, repeats = self.timestamps, self.repeats
        if hints.time_is_guess and (owner := owner_of_dates(self.matrix, self.timestamps, gather)):
            log.info("%s: each %s has one date, so the dates are not kept as times.", name, owner)
            times = repeats = None
        return dataclasses.replace(
            self, timestamps=times, repeats=repeats, missing=missing_codes(missing)
        )

    def user_rows(self) -> np.ndarray:
        """The uint32 user row of each rating."""
        return self.matrix.user_rows()

    def to_arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Raw users, raw items and values, ordered by user and then by item."""
        users = np.repeat(self.users.raw, np.diff(self.matrix.offsets))
        return users, self.items.take(self.matrix.columns), self.matrix.values.copy()

    def select(self, mask: Any, *, threads: int | None = None) -> "Ratings":
        """The ratings that `mask` flags. The id maps stay whole, so a row can be empty."""
        return self._side(mask, True, threads)

    def divide(self, mask: Any, *, threads: int | None = None) -> tuple["Ratings", "Ratings"]:
        """The ratings that `mask` does not flag, and those that it does."""
        return self._side(mask, False, threads), self._side(mask, True, threads)

    def _side(self, mask: Any, flag: bool, threads: int | None) -> "Ratings":
        mask = np.asarray(mask)
        if mask.dtype != bool or mask.shape != (len(self),):
            raise DataError(
                f"The mask must hold {len(self):,} booleans, one for each rating, "
                f"not {mask.dtype} of shape {mask.shape}."
            )
        matrix = splits.select_entries(self.matrix, mask, flag, thread_count(threads))
        times = None if self.timestamps is None else self.timestamps[mask == flag]
        repeats = self.repeats and self.repeats.among(mask == flag)
        return dataclasses.replace(self, matrix=matrix, timestamps=times, repeats=repeats)

    def split(
        self,
        test_size: float | None = None,
        seed: int = 0,
        by: str | None = None,
        *,
        test_from: Moment | None = None,
        threads: int | None = None,
    ) -> tuple["Ratings", "Ratings"]:
        """A training and a test part, both with the whole id maps. `test_size` defaults to 0.1.

        "random", the default, goes by a hash of the seed and the two raw ids, so a pair keeps its
        side as the data grow. "user" holds out that share of each user's ratings. "time" holds out
        the latest, or those from the date `test_from` on; and "last", each user's last. These two
        cut the rows as they were before duplicates were merged.
        """
        by = None if by is None else SPLITS.check("by", by)
        options = HoldOutOptions(test_size=test_size, split=by, test_from=test_from)
        return self.split_by(options, _SEED.check("seed", seed), thread_count(threads))

    def split_by(
        self, options: HoldOutOptions, seed: int, threads: int, gather: Gather = alone
    ) -> tuple["Ratings", "Ratings"]:
        """As `split`. With several ranks, these are one rank's users, and it is collective."""
        if options.kind == "user":
            mask = splits.per_user_mask(self, options.share, seed, threads)
            return self.divide(mask, threads=threads)
        if options.kind in (None, "random"):
            mask = splits.held_out_mask(self, options.share, seed, threads)
            return self.divide(mask, threads=threads)
        timed = time_splits.Timed.checked(self.matrix, self.timestamps, self.repeats, gather)
        moments: float | np.ndarray
        if options.kind == "last":
            moments = time_splits.last_moments(timed)
        elif options.test_from is None:
            moments = time_splits.Timeline(timed, gather).start_of_latest(options.share)
        else:
            moments = time_splits.Timeline(timed, gather).moment_of(options.test_from)
        train, test = (
            dataclasses.replace(self, matrix=matrix, timestamps=times, repeats=repeats)
            for matrix, times, repeats in time_splits.cut_at(timed, moments, threads)
        )
        return train, test

    def folds(
        self, k: int = 5, seed: int = 0, *, threads: int | None = None
    ) -> Iterator[tuple["Ratings", "Ratings"]]:
        """`k` (train, test) pairs, made one at a time. Each rating is tested once."""
        k, seed = whole(2, 1000).check("k", k), _SEED.check("seed", seed)
        count = thread_count(threads)
        masks = (splits.mask_between(self, at / k, (at + 1) / k, seed, count) for at in range(k))
        return (self.divide(mask, threads=count) for mask in masks)


def check_is_ratings(name: str, given: Any) -> None:
    if not isinstance(given, Ratings):
        raise DataError(
            f"{name} must be a gpucf.Ratings, not a {type(given).__name__}. Make one with "
            "gpucf.read_ratings, Ratings.from_frame, .from_arrays or .from_sparse."
        )


def _cut(column: Any, start: int) -> Any:
    return None if column is None else column[start : start + PIECE]


def merge_rule(duplicates: str, hints: Hints) -> str:
    if duplicates != "auto":
        return duplicates
    return "sum" if hints.has_counts else "latest"


def describe_merged(merged: int, rule: str, has_times: bool) -> str:
    latest = "the latest by timestamp wins" if has_times else "the last row wins"
    how = latest if rule == "latest" else f"by their {rule}"
    return f"{counted(merged, 'duplicate')} merged ({how})"
