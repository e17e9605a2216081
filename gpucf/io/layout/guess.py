"""Works out a text file's layout from its first lines: separator, header and columns.

Nothing learnt here is trusted later: a line that does not fit is kept whole or is refused.
"""

import re
from dataclasses import replace
from itertools import accumulate, islice

from gpucf.data.roles.by_name import ASK, Roles, as_events, roles_as_given, roles_by_name
from gpucf.data.roles.by_position import counts_up, refuse_lists, roles_by_position
from gpucf.data.roles.cells import SAMPLE, Cells, Rows, column_of
from gpucf.data.roles.names import is_unnamed
from gpucf.errors import DataError
from gpucf.io.layout.header import find_header, uncommented
from gpucf.io.layout.layouts import Layout, TextLayout
from gpucf.io.layout.lists import are_surely_lists, list_layout, may_be_packed, split_for_lists
from gpucf.io.layout.sample import (
    REMARK,
    Sample,
    are_codes,
    are_integers,
    find_decimal,
    rows_of,
    usual_width,
)
from gpucf.io.layout.separator import find_separator
from gpucf.io.layout.wide import refuse_if_wide, sure_wide_layout, wide_layout
from gpucf.io.layout.widths import ColumnKinds
from gpucf.options.reading import ReadOptions


def _width_of(rows: Rows) -> int:
    """The columns that lines start out with. Empty ones at the end do not count."""
    usual = usual_width(rows)
    width = min(len(rows[0]), usual) if len(rows[0]) >= 3 else usual
    while width > 3 and not any(len(row) >= width and row[width - 1] for row in rows):
        width -= 1
    return width


def _find_roles(
    name: str, data: Rows, names: tuple[str, ...] | None, options: ReadOptions, pairs_only: bool
) -> Roles:
    columns = options.columns
    cells = Cells.of_rows(data)
    if columns:
        width = max(usual_width(data), len(names or ()))
        roles = roles_as_given(name, columns, names, width, cells, pairs_only)
    elif names is None or all(map(is_unnamed, filter(None, names))):
        index = int(names is not None and not names[0])  # a first column with no name
        rows = [row[index:] for row in data]
        found = roles_by_position(name, rows, _width_of(data) - index, pairs_only)
        value, time = (None if at is None else at + index for at in (found.value, found.time))
        roles = Roles(found.user + index, found.item + index, value, time, hints=found.hints)
    else:
        roles = roles_by_name(name, names, cells, pairs_only, bool(options.events))
    if options.events:
        roles = as_events(roles)
    if not columns and may_be_packed(cells(roles.item), "".join((names or ())[roles.item :][:1])):
        raise refuse_lists(name)
    if roles.time is not None and all(len(row) <= roles.time for row in data):
        return replace(roles, time=None, clock=None)
    return roles


def _sample(lines: list[str]) -> list[str]:
    """The first lines, not cut off within a quoted text of several lines."""
    filled = (at for at, line in enumerate(lines) if line.strip() and not REMARK.match(line))
    end = max(islice(filled, SAMPLE), default=SAMPLE) + 1
    quotes = list(accumulate(line.count('"') for line in lines[: end + SAMPLE]))
    return lines[: next((at + 1 for at in range(end - 1, len(quotes)) if not quotes[at] % 2), end)]


def find_layout(
    name: str,
    lines: list[str],
    options: ReadOptions,
    pairs_only: bool,
    first_header: tuple[str, ...] | None,
) -> Layout | None:
    """None for a file with no data. `lines` are its first ones, with their line ends.

    `first_header` is that of the first file, for a shard that was cut from it.
    """
    if not "".join(lines).strip("\ufeff \t\r\n"):
        return None
    lines = _sample(lines)
    if re.match(r"\ufeff?\s*\{\s*u?'", lines[0]):
        raise DataError(
            f"{name} has Python's dictionaries, not JSON. Convert each line with "
            "json.dumps(ast.literal_eval(line))."
        )
    if re.match(
        r'\ufeff?\s*(\[\s*)?\{\s*["\']|\ufeff?\s*(\[\s*\[|<[?!]|<html)', "".join(lines[:5])
    ):
        raise DataError(
            f"{name} is a JSON document, XML or HTML. Export it as CSV, Parquet or JSON Lines, "
            "which has an object on each line, as from jq -c '.[]'."
        )
    separator = options.separator or find_separator(name, lines)
    sample = Sample(name, separator, *rows_of(lines, separator))
    if options.layout == "lists":
        return list_layout(split_for_lists(sample, lines), options)
    if options.layout in ("wide", "matrix"):
        return wide_layout(sample, options, first_header)
    if options.layout or options.columns or options.events:
        return _long_layout(sample, options, pairs_only, first_header)
    if wide := sure_wide_layout(sample, options):
        return wide
    if are_surely_lists(lists := split_for_lists(sample, lines), options):
        return list_layout(lists, options)
    try:
        return _long_layout(sample, options, pairs_only, first_header)
    except DataError:
        refuse_if_wide(sample, options)
        raise


def _long_layout(
    sample: Sample, options: ReadOptions, pairs_only: bool, first_header: tuple[str, ...] | None
) -> TextLayout | None:
    name, separator, numbers, rows = sample
    header, start = find_header(name, rows, separator, options)
    data = [row for row in rows[start:] if not REMARK.match(row[0])] or rows[start:]
    if not data:
        return None
    names = None if header is None else tuple(uncommented(rows[header]))
    if names is None and first_header and len(first_header) == usual_width(data):
        names = first_header
    if names is not None and all(len(row) == len(names) + 1 and row[-1] for row in data):
        firsts = column_of(data, 0)
        if counts_up(firsts):
            names = ("", *names)  # R leaves the column of row names out of the header
        elif len(set(firsts)) == len(firsts) > 2 and not options.columns:
            raise DataError(f"{name} has one more column than its header has names. {ASK}")
    roles = _find_roles(name, data, names, options, pairs_only)
    ratings = [] if roles.value is None else column_of(data, roles.value)
    ids = {at: column_of(data, at) for at in {0, roles.user, roles.item}}
    last = max(roles.positions())
    width = max(len(names) if names else _width_of(data), last + 1)
    return TextLayout(
        separator=separator,
        width=width,
        roles=roles,
        first_line=numbers[start],
        titles=start - (header is not None),
        names=names,
        decimal=options.decimal or find_decimal(name, ratings, separator),
        # Ids that start out empty are most often numbers, which pandas then writes as 42.0.
        integers=frozenset(at for at, cells in ids.items() if not cells or are_integers(cells)),
        codes=frozenset(at for at, cells in ids.items() if are_codes(cells)),
        kinds=ColumnKinds.of(data, last, width),
    )
