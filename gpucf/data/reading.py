"""Reads ratings from files."""

from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import csv

from gpucf.data.arrays import one_chunk
from gpucf.data.ratings import Ratings
from gpucf.read_options import ReadOptions


def _columns(source: Any) -> list[Any]:
    with Path(source).open() as file:
        first = file.readline()
    separator = next(mark for mark in "\t, " if mark in first)
    table = csv.read_csv(
        source,
        csv.ReadOptions(autogenerate_column_names=True, skip_rows=int(first[0].isalpha())),
        csv.ParseOptions(delimiter=separator),
        csv.ConvertOptions(column_types={"f0": pa.string(), "f1": pa.string(), "f2": pa.float32()}),
    )
    return [one_chunk(column) for column in table.columns[:3]]


def read_ratings(source: Any, *, threads: int | None = None, **options: Any) -> Ratings:
    duplicates = ReadOptions(**options).duplicates
    return Ratings.from_arrays(*_columns(source), duplicates=duplicates, threads=threads)


def read_pairs(source: Any, *, threads: int | None = None, **options: Any) -> tuple[Any, Any]:
    """Raw user and item ids as two Arrow arrays, in input order, with repeats kept."""
    users, items = _columns(source)[:2]
    return users, items
