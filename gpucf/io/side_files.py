"""Tells, by their first lines, the files of a folder that hold no ratings."""

import re
from collections import Counter
from pathlib import PurePath

from gpucf.data.roles.cells import Rows, is_number
from gpucf.data.roles.names import best_named, find_name
from gpucf.errors import DataError
from gpucf.io.formats.tables import parquet_outline
from gpucf.io.opening import opened
from gpucf.io.records import records, split_lines
from gpucf.io.sources import Source, failures_named
from gpucf.threads import run_tasks

_MAIN = re.compile(r"ratings\.")
_PUBLISHED = re.compile(r"(movies|users|tags|links|genome-(scores|tags))\.(csv|dat)$")
_AT_ONCE = 8  # files, since a store takes long to answer
_PEEK = 1 << 14  # bytes
_LONG_SERIES = 100  # so many numbered files are shards, and too many for each rank to look into


def without_side_files(sources: list[Source]) -> tuple[list[Source], tuple[str, ...]]:
    """The sources to read, and the names of the rest. A file that was named is always read."""
    names = {source: PurePath(source.name).name for source in sources if source.is_shard}
    lengths = Counter(source.series for source in names)
    few = [one for one in names if lengths[one.series] < _LONG_SERIES]
    rows = dict(zip(few, run_tasks(_first_rows, few, _AT_ONCE), strict=True))
    main = next((rows[one] for one in rows if _MAIN.match(names[one])), None)
    left_out = [
        one
        for one, first in rows.items()
        if first
        and (_is_output(first[0]) or (main is not None and _is_side_table(names[one], first, main)))
    ]
    kept = [source for source in sources if not (source.is_shard and source in left_out)]
    return (kept, tuple(names[one] for one in left_out)) if kept else (sources, ())


def _first_rows(source: Source) -> Rows:
    """No rows if the file is of another form, or damaged, which reading it will report."""
    if not source.size:
        return []
    try:
        with opened(source) as file, failures_named(source.name):
            if file.start.startswith(b"PAR1"):
                return [parquet_outline(source)[0]] if file.is_plain else []
            start = file.content.read(_PEEK)
    except DataError:
        return []
    lines = [] if b"\0" in start else split_lines(start.decode(errors="replace"))[:20]
    mark = re.search(r"::|[,;\t|]", "".join(lines[:1]))
    return [cells for _, cells in records(lines, mark[0] if mark else " ") if cells]


def _is_output(header: list[str]) -> bool:
    """Whether gpucf wrote it: lists of items, or predictions."""
    is_list = header[:1] in (["user"], ["item"]) and header[2:4] == ["score", "rank"]
    return is_list or header == ["user", "item", "prediction"]


def _is_side_table(name: str, rows: Rows, main: Rows) -> bool:
    """Whether a file describes the users or the items of the ratings that start with `main`."""
    first, is_published = rows[0], bool(_PUBLISHED.match(name))
    if "rating" in name.casefold() or rows[:1] == main[:1]:
        return False
    if any(map(is_number, first)):  # no header
        kinds = [list(map(is_number, row[:3])) for row in (first, *main[-1:])]
        return is_published and not (kinds[0] == kinds[-1] and is_number("".join(first[2:3])))
    user, item, rating = (bool(best_named(role, first)) for role in ("user", "item", "rating"))
    if user and item:
        return is_published and not rating and bool(find_name("tag", first))
    has_row_for_each = (user or item) and len({row[0] for row in rows}) == len(rows)
    if rating:  # a film's mean rating, or a user's rating under a header that is not understood
        return is_published and has_row_for_each and bool(find_name("title", first))
    return is_published or has_row_for_each
