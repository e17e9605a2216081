"""Writes ratings as Parquet, which is the quickest form to read again."""

import numpy as np
import pyarrow as pa
from pyarrow.parquet import ParquetWriter

from gpucf.data.arrays import to_arrow
from gpucf.data.ratings import Ratings
from gpucf.io.locations import PathLike
from gpucf.io.outputs import replacing

ROW_GROUP = 1 << 20  # what one thread or rank reads at a time


def _row_group(ratings: Ratings, start: int) -> pa.Table:
    matrix, run = ratings.matrix, slice(start, start + ROW_GROUP)
    first, last = matrix.offsets.searchsorted([run.start, run.stop], "right") - 1
    counts = np.diff(matrix.offsets[first : last + 2].clip(run.start, run.stop))
    columns = {
        "user": ratings.users.take_arrow(np.repeat(first + np.arange(len(counts)), counts)),
        "item": ratings.items.take_arrow(matrix.columns[run]),
    }
    if ratings.has_values:
        columns["count" if ratings.has_counts else "rating"] = to_arrow(matrix.values[run])
    if ratings.timestamps is not None:
        columns["timestamp"] = to_arrow(ratings.timestamps[run])
    return pa.Table.from_arrays(list(columns.values()), list(columns))


def write_parquet(ratings: Ratings, path: PathLike) -> None:
    """Columns user, item and, where there are any, rating (or count) and timestamp; by user."""
    group = _row_group(ratings, 0)
    with (
        replacing(path) as file,
        ParquetWriter(file, group.schema, write_page_checksum=True) as writer,
    ):
        writer.write_table(group)
        for start in range(ROW_GROUP, len(ratings), ROW_GROUP):
            writer.write_table(_row_group(ratings, start))
