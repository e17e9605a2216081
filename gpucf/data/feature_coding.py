"""Decides what each column of a feature table is, and turns its cells into features.

Each column gives a row a part of about unit length, so that one penalty suits them all.
"""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpucf.data.arrays import to_arrow
from gpucf.data.feature_cells import Column, places_in
from gpucf.data.features import Coding, ColumnCoding, Kind
from gpucf.data.matrix import RatingMatrix, offsets_of
from gpucf.data.roles.cells import shown
from gpucf.data.roles.names import is_key, listed
from gpucf.wording import counted

log = logging.getLogger("gpucf")
UNNAMED = "column "  # and its position, where a table has no header
KNOTS = 8  # a number becomes a weight on each of the two knots that it lies between
FEW_VALUES = 32  # up to so many each get a knot: they may be unordered codes, as of occupations
IDS_PER_KNOT = 3
MANY_FLAGS = 3  # from so many on, the yes-or-no columns are taken as one list of tags
NEARLY_ALL = 0.8
MOST_DESCRIBED = 30


class _Entries(NamedTuple):
    """One column's part of the matrix, ordered by row and then by level."""

    rows: np.ndarray
    levels: np.ndarray
    values: np.ndarray


class _Useless(Exception):
    """Says why a column is left out."""


def choose_coding(columns: Sequence[Column]) -> tuple[list[ColumnCoding], dict[str, list[str]]]:
    """The codings of the useful columns, and the names of the others under each reason."""
    used: list[ColumnCoding] = []
    left_out: dict[str, list[str]] = {}
    for column in columns:
        try:
            used.append(_choose(column))
        except _Useless as reason:
            left_out.setdefault(str(reason), []).append(column.name)
    if sum(coding.kind == "flag" for coding in used) < MANY_FLAGS:
        # A lone flag's "no" says as much as its "yes". In a list of many, it is only an absence.
        used = [
            replace(c, kind="number", levels=(0.0, 1.0)) if c.kind == "flag" else c for c in used
        ]
    return used, left_out


def _choose(column: Column) -> ColumnCoding:
    if not len(column.values):
        raise _Useless("empty")
    if column.counts[0] == len(column.places):
        raise _Useless("the same for every id")
    kind: Kind = "date" if column.has_dates() else "number"
    numbers = column.dates if kind == "date" else column.numbers
    is_read = ~np.isnan(numbers)
    has_one_word = (~is_read).sum() == 1 and is_read.sum() > 1  # such as "unknown"
    if is_read.mean() < NEARLY_ALL and not has_one_word:
        return _choose_tags(column)
    numbers, places = np.unique(numbers[is_read], return_inverse=True)
    counts = np.bincount(places, column.counts[is_read])
    if np.isin(numbers, (0, 1)).all():
        if counts[numbers == 1].sum() < 2:
            raise _Useless("true of one id at most")
        return ColumnCoding(column.name, "flag", (1.0,))
    is_code = is_key(column.name) or (column.name.startswith(UNNAMED) and counts.max() == 1)
    if kind == "number" and is_code and (numbers == np.trunc(numbers)).all():
        return _choose_tags(column)
    return ColumnCoding(column.name, kind, tuple(_knots(numbers, counts).tolist()))


def _knots(numbers: np.ndarray, counts: np.ndarray) -> np.ndarray:
    most = max(int(counts.sum()) // IDS_PER_KNOT, 2)
    if len(numbers) <= min(most, FEW_VALUES):
        return numbers
    knots = min(most, KNOTS)
    # A very common value, such as 0, would otherwise take every knot.
    weights = np.minimum(counts, np.sort(counts)[-knots])
    shares = (np.arange(knots) + 0.5) / knots  # not the ends, which may be outliers
    return np.unique(np.quantile(numbers, shares, weights=weights, method="inverted_cdf"))


def _choose_tags(column: Column) -> ColumnCoding:
    separator = column.separator()
    tags = column.tags(separator)
    if not len(tags.rows):
        raise _Useless("empty")
    rows, places = _pairs(tags.rows, tags.places)
    is_shared = np.bincount(places) > 1
    # Titles that are cut at their commas share endings, such as "The", but not beginnings.
    firsts = tags.places[np.diff(tags.rows, prepend=-1) > 0]
    if is_shared[firsts].mean() <= 1 - NEARLY_ALL:
        raise _Useless("nearly unique to each id")
    levels = tuple(tags.names.filter(to_arrow(is_shared)).to_pylist())
    return ColumnCoding(
        column.name, "list" if len(rows) > len(firsts) else "category", levels, separator
    )


def _pairs(rows: np.ndarray, levels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each pair once, in order."""
    pairs = np.sort(rows << 32 | levels)
    pairs = pairs[np.diff(pairs, prepend=-1) > 0]
    return pairs >> 32, pairs.astype(np.uint32)


def encode(name: str, columns: Sequence[Column], coding: Coding) -> RatingMatrix:
    """`columns` are those of `coding`, in its order. `name` is the table's."""
    count = len(columns[0].places)
    parts = [_entries(name, *pair) for pair in zip(columns, coding.columns, strict=True)]
    flags = [part for part, c in zip(parts, coding.columns, strict=True) if c.kind == "flag"]
    flag_counts = np.zeros(count)
    for part in flags:
        flag_counts[part.rows] += 1
    for part in flags:
        part.values[:] = flag_counts[part.rows] ** -0.5
    starts = offsets_of(np.array([len(column.levels) for column in coding.columns]))
    rows = np.concatenate([part.rows for part in parts])
    order = np.argsort(rows, kind="stable")
    features = [part.levels + start for part, start in zip(parts, starts.tolist(), strict=False)]
    return RatingMatrix(
        offsets=offsets_of(np.bincount(rows, minlength=count)),
        columns=np.concatenate(features, dtype=np.uint32, casting="unsafe")[order],
        values=np.concatenate([part.values for part in parts], dtype=np.float32)[order],
        item_count=coding.feature_count,
    )


def _entries(name: str, column: Column, coding: ColumnCoding) -> _Entries:
    if coding.kind in ("category", "list"):
        return _tag_entries(name, column, coding)
    numbers = column.dates if coding.kind == "date" else column.numbers
    if (is_word := np.isnan(numbers)).any():
        log.warning(
            "%s: in %s, %s such as %s cannot be read as a %s, and so count as empty.",
            name,
            shown(column.name),
            counted(int(column.counts[is_word].sum()), "cell"),
            shown(column.values[is_word.argmax()].as_py()),
            coding.kind,
        )
    if (at := column.doubtful_number()) is not None:
        log.warning(
            "%s: in %s, %s is read as %g. If that is wrong, save it with a decimal point and no "
            "thousands marks.",
            name,
            shown(column.name),
            shown(column.values[at].as_py()),
            numbers[at],
        )
    numbers = numbers[column.places[column.rows]]
    is_used = numbers > 0 if coding.kind == "flag" else ~np.isnan(numbers)
    position = np.interp(numbers[is_used], coding.levels, np.arange(len(coding.levels)))
    below = position.astype(np.uint32)
    values = np.stack([1 - (position - below), position - below], 1).ravel().astype(np.float32)
    levels = np.stack([below, below + 1], 1).ravel()
    kept = values > 0
    return _Entries(np.repeat(column.rows[is_used], 2)[kept], levels[kept], values[kept])


def _tag_entries(name: str, column: Column, coding: ColumnCoding) -> _Entries:
    tags = column.tags(coding.separator or column.separator())
    levels = places_in(tags.names, coding.levels)[tags.places]
    if len(levels) and levels.max() < 0:
        log.warning(
            "%s: the model knows none of the values in %s, such as %s. It knows %s.",
            name,
            shown(column.name),
            shown(tags.names[0].as_py()),
            listed(coding.levels),
        )
    rows, levels = _pairs(tags.rows[levels >= 0], levels[levels >= 0])
    return _Entries(rows, levels, np.bincount(rows).astype(np.float32)[rows] ** -0.5)


def describe(coding: Coding) -> str:
    """As in: "genres" (a list of 20 tags), "year" (a number)."""
    parts = []
    for column in coding.columns:
        count = len(column.levels)
        kinds = {
            "category": "1 category" if count == 1 else f"{count:,} categories",
            "list": f"a list of {counted(count, 'tag')}",
            "number": f"a number, {counted(count, 'knot')}",
            "date": f"a date, {counted(count, 'knot')}",
        }
        if column.kind != "flag":
            parts.append(f"{shown(column.name)} ({kinds[column.kind]})")
    if len(parts) > MOST_DESCRIBED:
        parts[MOST_DESCRIBED:] = [f"{len(parts) - MOST_DESCRIBED:,} more"]
    if flags := [column.name for column in coding.columns if column.kind == "flag"]:
        parts.append(f"{len(flags):,} flags as one list ({listed(flags)})")
    return ", ".join(parts)
