"""Judges what only the whole of the data can show: codes for "not rated", and whose dates are."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpucf.data.matrix import RatingMatrix
from gpucf.errors import DataError

Gather = Callable[[Any], list[Any]]  # gives every rank's JSON value, by rank
_SAMPLE = 20_000
_COMMON_SHARE, _COMMON_COUNT = 0.01, 5


def _sample(matrix: RatingMatrix, gather: Gather) -> list[np.ndarray]:
    """A number for the user, the item's row and the value, of some ratings from every rank."""
    total = sum(gather(len(matrix)))
    chosen = np.arange(min(len(matrix), _SAMPLE))
    if total > _SAMPLE:
        chosen = np.random.default_rng(0).choice(len(matrix), _SAMPLE * len(matrix) // total)
    users = matrix.offsets.searchsorted(chosen, "right")
    own = [column.tolist() for column in (users, matrix.columns[chosen], matrix.values[chosen])]
    users_by_rank, items, values = zip(*gather(own), strict=True)
    numbered = [np.array(rows, int) + (rank << 32) for rank, rows in enumerate(users_by_rank)]
    return [np.concatenate(column) for column in (numbered, items, values)]


def refuse_unrated_code(name: str, matrix: RatingMatrix, gather: Gather) -> None:
    users, items, values = _sample(matrix, gather)
    levels, counts = np.unique(values, return_counts=True)
    for code in levels[counts >= max(_COMMON_SHARE * len(values), _COMMON_COUNT)]:
        has_code = values == code
        scale = _scale_apart_from(code, values[~has_code])
        # One dear item, or one lavish user, explains a value far from the rest.
        if scale and _is_spread(items, has_code) and _is_spread(users, has_code):
            raise DataError(
                f"{name}: {has_code.mean():.0%} of the values are {code:.7g}, far from the others, "
                f'which run from {scale[0]:.7g} to {scale[1]:.7g}. If it means "not rated", set '
                f"missing (--missing) to {code:.7g}. If it is a rating, pass --missing none."
            )


def _scale_apart_from(code: float, others: np.ndarray) -> tuple[float, float] | None:
    """The ends of the scale that `others` are on, if a gap lies between it and `code`."""
    ordered = np.sort(others)
    outliers = len(ordered) // 200
    scale = np.unique(ordered[outliers : len(ordered) - outliers])
    if len(scale) < 3:
        return None
    low, high, step = scale[0], scale[-1], np.diff(scale).max()
    gap = np.abs(ordered - code).min()
    if code < 0 < low:
        is_apart = gap > 1.5 * step
    else:
        # A small file may well lack one level of its scale. No one codes "not rated" as a low 1.
        is_apart = (code > high or code <= 0) and gap > max(2.5 * step, (high - low) / 10)
    return (low, high) if is_apart else None


def _is_spread(rows: np.ndarray, flags: np.ndarray) -> bool:
    return len(np.unique(rows[flags])) >= min(len(np.unique(rows)), 3)


def owner_of_dates(matrix: RatingMatrix, times: np.ndarray | None, gather: Gather) -> str | None:
    """The word "item" or "user", if the dates vary between those and never within one."""
    times = np.empty(0) if times is None else times
    start = np.arange(min(len(times), _SAMPLE))
    sides: dict[str, tuple[np.ndarray, Callable[[], np.ndarray]]] = {
        "item": (matrix.columns[start], lambda: matrix.columns),
        "user": (matrix.offsets.searchsorted(start, "right"), matrix.user_rows),
    }
    for side, (first_rows, all_rows) in sides.items():
        # Real times vary within the first ratings, which saves a pass over them all.
        if not all(gather(_date_of_each(first_rows, times[start]) is not None)):
            continue
        own = _date_of_each(all_rows(), times)
        found = gather(None if own is None else [column.tolist() for column in own])
        if None in found:
            continue
        rows, dates, counts = (np.concatenate(column) for column in zip(*found, strict=True))
        if side == "item":  # every rank has the same items, and users of its own
            if (merged := _date_of_each(rows.astype(int), dates)) is None:
                continue
            counts = np.bincount(rows.astype(int), counts)[merged[0]]
            dates = merged[1]
        if len(np.unique(dates[counts > 1])) > 1:
            return side
    return None


def _date_of_each(rows: np.ndarray, times: np.ndarray) -> tuple[np.ndarray, ...] | None:
    """The distinct `rows`, with the one time and the count of each. None if one has two times."""
    counts = np.bincount(rows)
    dates = np.empty(len(counts))
    dates[rows] = times
    if not np.array_equal(dates[rows], times, equal_nan=True):
        return None
    distinct = np.flatnonzero(counts)
    return distinct, dates[distinct], counts[distinct]
