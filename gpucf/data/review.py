"""Judges what only the whole of the data can show: wrong ids, codes, and whose dates are."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from gpucf.data.matrix import RatingMatrix
from gpucf.data.roles.hints import Hints
from gpucf.errors import DataError

Gather = Callable[[Any], list[Any]]  # gives every rank's JSON value, by rank
_SAMPLE = 20_000
_COMMON_SHARE, _COMMON_COUNT = 0.01, 5
# Training clamps values that lie _FAR widths from the scale, if they are under 0.1% of all.
# Half of that share leaves room for the error of the sample.
_FAR, _FAR_SHARE, _FAR_COUNT = 3, 0.0005, 2
_ENOUGH_VALUES = 50  # to show a scale, beside a code that is not common
_MOST_CODES, _STRAY_SHARE, _STRAY_LEVELS = 4, 0.005, 2
_MANY_MERGED = 0.05  # of the rows
_ENOUGH_ROWS = 1000  # for most ids to recur


def alone(value: Any) -> list[Any]:
    """The `Gather` of one process."""
    return [value]


def refuse_doubtful_id(
    name: str, hints: Hints, rows: int, matrix: RatingMatrix, gather: Gather
) -> None:
    """`rows` were read, on all ranks together, before duplicates were merged."""
    merged = rows - sum(gather(len(matrix)))
    if hints.id_if_merged and merged > _MANY_MERGED * rows:
        problem = f"{hints.id_if_merged}: {merged:,} of {rows:,} rows would vanish as duplicates"
    elif hints.item_if_unique and rows >= _ENOUGH_ROWS and 2 * matrix.item_count > rows:
        problem = f"{hints.item_if_unique}: most of its values occur only once"
    else:
        return
    raise DataError(f"{name}: {problem}. Name the columns with --columns USER,ITEM,RATING.")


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


def refuse_unrated_codes(name: str, matrix: RatingMatrix, hints: Hints, gather: Gather) -> None:
    users, items, values = _sample(matrix, gather)
    levels, counts = np.unique(values, return_counts=True)
    is_common = counts >= max(_COMMON_SHARE * len(values), _COMMON_COUNT)
    recurs = counts >= max(_FAR_SHARE * len(values), _FAR_COUNT)
    # A few stray values must not bridge the gap to a code. Low ratings are merely rare.
    is_stray = ~recurs & ((levels <= 0) | (levels > np.median(values)))
    are_few = is_stray.sum() <= _STRAY_LEVELS and counts[is_stray].sum() <= _STRAY_SHARE * len(
        values
    )
    kept = ~is_stray if are_few else np.ones(len(levels), bool)
    levels, counts, is_common, recurs = levels[kept], counts[kept], is_common[kept], recurs[kept]
    found: list[tuple[list[float], np.ndarray]] = []
    for run in _possible_scales(levels, counts, is_common):
        scale = levels[run]
        is_far = np.maximum(scale[0] - levels, levels - scale[-1]) > _FAR * np.ptp(scale)
        is_frequent = is_common | (recurs & is_far & (len(values) >= _ENOUGH_VALUES))
        is_code = is_frequent & _is_apart(levels, run, is_common & ~is_far)
        if hints.has_weights:  # they have no bounded scale: a purchase may well weigh 10 or 50
            is_code &= (levels < 0) | (is_far & (levels % 5 != 0))
        # One dear item, or one lavish user, explains a value far from the rest.
        codes = [
            code
            for code in levels[is_code]
            if _is_spread(items, values == code) and _is_spread(users, values == code)
        ]
        if codes:
            found.append((codes, scale))
    if found:
        codes, scale = max(found, key=lambda one: len(one[0]))
        raise _refusal(name, codes, float(np.isin(values, codes).mean()), scale)


def _refusal(name: str, codes: list[float], share: float, scale: np.ndarray) -> DataError:
    spelled = [f"{code:.7g}" for code in codes]
    setting = ",".join(spelled)
    if len(codes) > 1 and codes[0] < 0:  # without "=", it would pass for a flag
        setting += f", as in --missing={setting}"
    return DataError(
        f"{name}: {float(f'{100 * share:.2g}'):g}% of the values are {' or '.join(spelled)}, far "
        f'from the others, which run from {scale[0]:.7g} to {scale[-1]:.7g}. If that means "not '
        f'rated", set missing (--missing) to {setting}. If it is a rating, pass --missing none.'
    )


def _possible_scales(
    levels: np.ndarray, counts: np.ndarray, is_common: np.ndarray
) -> Iterator[slice]:
    """Ever shorter runs of `levels`, each cut from the last at its widest gap."""
    total = counts.sum()
    votes = np.minimum(counts, max(total // 50, 1))  # a code may be commoner than the whole scale
    start, stop = 0, len(levels)
    while stop - start > 3:
        cut = start + 1 + int(np.diff(levels[start:stop]).argmax())
        if votes[start:cut].sum() >= votes[cut:stop].sum():
            stop = cut
        else:
            start = cut
        outside = np.r_[:start, stop : len(levels)]
        strays = np.sort(counts[outside])[:-_MOST_CODES].sum()
        if stop - start < 3 or strays > _STRAY_SHARE * total:
            return
        if np.count_nonzero(is_common[outside]) < min(stop - start, _MOST_CODES + 1):
            yield slice(start, stop)


def _is_apart(levels: np.ndarray, run: slice, is_rival: np.ndarray) -> np.ndarray:
    """Flags the levels beyond a gap from the scale `run`. Rivals may be more of that scale."""
    scale = levels[run]
    low, high, step = scale[0], scale[-1], np.diff(scale).max()
    flags = np.zeros(len(levels), bool)
    for side, distances in (levels < low, low - levels), (levels > high, levels - high):
        if not side.any():
            continue
        # A small file may well lack one level of its scale, but a sign marks a code.
        changes_sign = levels[side].max() < 0 < low
        least = 1.5 * step if changes_sign else max(2.5 * step, (high - low) / 10)
        gap, rivals = distances[side].min(), levels[side & is_rival]
        if gap > least and (not len(rivals) or np.ptp(rivals) <= gap):
            flags |= side
    return flags & ((levels > high) | (levels <= 0))  # no one codes "not rated" as a low 1


def _is_spread(rows: np.ndarray, flags: np.ndarray) -> bool:
    return len(np.unique(rows[flags])) >= min(len(np.unique(rows)), int(flags.sum()), 3)


def owner_of_dates(matrix: RatingMatrix, times: np.ndarray | None, gather: Gather) -> str | None:
    """The word "item" or "user", if the dates vary between those and never within one."""
    if not any(gather(times is not None)):
        return None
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
