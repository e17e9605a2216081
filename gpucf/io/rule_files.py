"""Reads an allow or a deny file: ids that hold for everyone, or pairs of a user and an item.

Pairs must never pass for a list of ids, so a file that could be either is refused.
"""

import io
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Literal

from gpucf.data.ids import IdMap
from gpucf.data.ratings import Ratings
from gpucf.data.roles.cells import SAMPLE, Rows, column_of
from gpucf.data.roles.names import best_named, is_index, is_key, is_vague, listed, plain
from gpucf.data.twins import as_meant, without_twins
from gpucf.errors import DataError
from gpucf.io.formats.blocks import TextFile
from gpucf.io.formats.files import read_tables
from gpucf.io.formats.tables import parquet_outline
from gpucf.io.formats.tasks import Span
from gpucf.io.id_files import read_ids, separator_of
from gpucf.io.opening import opened
from gpucf.io.records import records, split_lines
from gpucf.io.scanning import read_share
from gpucf.io.sources import Source, failures_named, unchanged_sources
from gpucf.options.reading import ReadOptions

Form = Literal["ids", "named pairs", "pairs"]
Ids = Mapping[Any, IdMap]  # by side
CURE = (
    'For a list for each user, start the file with the header "user,item". For one that holds '
    "for everyone, keep only the column of ids."
)


def read_rules(
    source: Any, ids: Ids, side: str, encoding: str, threads: int
) -> list[str] | Ratings:
    with unchanged_sources(source) as sources:
        files = [_readable_again(one) for one in sources]
        starts = {file().name: _first_rows(file, ids[side], encoding) for file in files}
        forms = {_form(name, rows, ids, side): name for name, rows in starts.items() if rows}
        if len(forms) > 1:
            raise DataError(f"{' and '.join(forms.values())} have different columns. {CURE}")
        sources = [file() for file in files if starts[file().name]]
        if not sources:
            return []
        if "ids" in forms:
            return read_ids(sources, ids[side], side, encoding)
        options = ReadOptions(encoding=encoding)
        if "pairs" in forms:
            options = replace(options, columns=(1, 2), header="no")
        # As shards, files that look like gpucf's own output would be left out.
        sources = [replace(one, is_shard=False) for one in sources]
        triples, report = read_share(sources, options, threads, pairs_only=True)
    return Ratings.from_triples(without_twins(triples), "sum", threads) if report.rows else []


def _readable_again(source: Source) -> Callable[[], Source]:
    if source.is_file:
        return lambda: source
    with opened(source) as file, failures_named(source.name):
        content = file.content.read()
    return lambda: Source(source.name, stream=io.BytesIO(content))


def _first_rows(file: Callable[[], Source], ids: IdMap, encoding: str) -> Rows:
    """Empty for a file with no rules. Pairs may run to millions, so are seldom read whole."""
    source, rows = file(), []
    with opened(source) as content:
        if content.start.startswith(b"PAR1"):
            with failures_named(source.name):
                names, count = parquet_outline(source) if content.is_plain else ([], 0)
            if _names_both(names):
                return [names] if count else []
        elif b"\0" not in content.start and not content.start.startswith(b"{"):
            text = TextFile(source, content, encoding, Span()).first.text(source.name)
            lines = split_lines(text.removeprefix("\ufeff"))[:SAMPLE]
            rows = [cells for _, cells in records(lines, separator_of(ids, lines)) if cells]
    if not rows:
        tables = read_tables(file(), encoding, partial(separator_of, ids))
        rows = tables[0].rows[:SAMPLE] if tables else []
    if rows and max(map(len, rows)) == 1 and not _known_share(column_of(rows, 0), ids):
        # A list of ids is never split at spaces, but pairs may be.
        spaced = [row[0].split() for row in rows]
        rows = spaced if len(set(map(len, spaced))) == 1 else rows
    return [] if len(rows) == 1 and _names_both(rows[0]) else rows


def _names_both(names: list[str]) -> bool:
    users, items = best_named("user", names), best_named("item", names)
    return bool(users and items) and not (
        is_vague("user", names[users[0]]) or is_vague("item", names[items[0]])
    )


def _form(name: str, rows: Rows, ids: Ids, side: str) -> Form:
    first, other = rows[0], "user" if side == "item" else "item"
    if _names_both(first):
        return "named pairs"
    if len(first) < 2 or (len(rows) == 1 and _known_share(first, ids[side]) == 1):
        return "ids"  # or ids side by side, which `read_ids` refuses

    def holds(at: int, of: str, least: float = 0.5) -> bool:
        return _known_share(column_of(rows[1:] or rows, at), ids[of]) > least

    vague = best_named(other, first)
    if named := best_named(side, first):
        # A number after the id, such as its stock, is often some user's id too.
        before = [at for at in range(named[0]) if not is_index(first[at])]
        before = [at for at in before if plain(first[at]) not in ("id", "rank")]
        suspects = range(len(first)) if ids[other].is_text else before + vague
        is_unclear = any(is_key(first[at]) for at in vague)
        is_unclear |= any(holds(at, other) for at in suspects if at != named[0])
    elif not first[0]:  # row numbers, as pandas and R leave them
        return "ids"
    elif len(first) == 2 and holds(0, "user") and holds(1, "item") and not holds(0, side, 0):
        return "pairs"
    else:
        is_unclear = holds(1, "item") or holds(1, "user") or any(holds(at, other) for at in vague)
    if is_unclear:
        raise DataError(
            f"{name}: the {side} could be any of {listed(first)}, or these are pairs. {CURE}"
        )
    return "ids"


def _known_share(cells: list[str], ids: IdMap) -> float:
    return float((ids.lookup(as_meant(cells, ids)) >= 0).mean()) if cells else 0.0
