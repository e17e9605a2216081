"""Works out a text file's layout from its first lines: separator, header and columns.

Nothing learnt here is trusted later: a line that does not fit is kept whole or is refused.
"""

import re
from dataclasses import dataclass, replace
from itertools import accumulate, islice

from gpucf.data.roles.by_name import ASK, Roles, as_events, roles_as_given, roles_by_name
from gpucf.data.roles.by_position import counts_up, refuse_lists, roles_by_position
from gpucf.data.roles.cells import SAMPLE, Cells, Rows, column_of, mostly, readings, shown
from gpucf.data.roles.names import is_unnamed
from gpucf.errors import DataError
from gpucf.io.layout.header import find_header, uncommented
from gpucf.io.layout.sample import REMARK, rows_of, usual_width
from gpucf.io.layout.separator import SEPARATORS, find_separator
from gpucf.io.layout.widths import ColumnKinds
from gpucf.io.records import FLOAT_ID, SHORTEST_CODE
from gpucf.options.reading import ReadOptions

_LIST_OF_IDS = re.compile(r"\[?\d+([ ,;|]+\d+)+\]?")


@dataclass(frozen=True)
class TextLayout:
    separator: str
    width: int
    roles: Roles
    first_line: int = 0  # where the data start
    titles: int = 0  # lines above them that are neither blank nor the header
    names: tuple[str, ...] | None = None
    decimal: str | None = None
    integers: frozenset[int] = frozenset()  # columns that hold whole numbers
    codes: frozenset[int] = frozenset()  # columns of long ids of one length
    kinds: ColumnKinds | None = None  # without one, every line must have `width` columns
    label: str = ""

    def describe(self) -> str:
        separated = SEPARATORS.get(self.separator, shown(self.separator))
        form = f"separated by {separated}" + ("" if self.names else ", no header")
        return self.label or f"{form}; {self.roles.describe(self.names)}"


def _are_codes(cells: list[str]) -> bool:
    lengths = set(map(len, cells))
    return len(set(cells)) > 2 and len(lengths) == 1 and min(lengths) >= SHORTEST_CODE


def _find_decimal(name: str, cells: list[str], separator: str) -> str | None:
    found = [readings(cell) for cell in set(cells) if not cell.isdecimal()]
    proven = {next(iter(marks)) for marks in found if len(marks) == 1}
    if len(proven) == 1:
        return proven.pop()
    dotted = [cell for cell in cells if re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", cell)]
    if separator == ";" and not proven and dotted and any(map(str.isdecimal, cells)):
        raise DataError(
            f"{name}: the point in the rating {shown(dotted[0])} may mark decimals or thousands. "
            "Name the decimal mark with --decimal point or --decimal comma."
        )
    return None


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
    if not columns and mostly(_LIST_OF_IDS.fullmatch, cells(roles.item), 0.5):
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
) -> TextLayout | None:
    """None for a file with no data. `lines` are its first ones, with their line ends.

    `first_header` is that of the first file, for a shard that was cut from it.
    """
    if not "".join(lines).strip("\ufeff \t\r\n"):
        return None
    lines = _sample(lines)
    if re.match(r'\ufeff?\s*(\[\s*)?\{\s*"|\ufeff?\s*(\[\s*\[|<[?!]|<html)', "".join(lines[:5])):
        raise DataError(f"{name} is JSON, XML or HTML. Export it as CSV or Parquet.")
    separator = options.separator or find_separator(name, lines)
    numbers, rows = rows_of(lines, separator)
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
    whole = re.compile(rf"-?\d+|{FLOAT_ID}").fullmatch
    last = max(roles.positions())
    width = max(len(names) if names else _width_of(data), last + 1)
    return TextLayout(
        separator,
        width,
        roles,
        first_line=numbers[start],
        titles=start - (header is not None),
        names=names,
        decimal=options.decimal or _find_decimal(name, ratings, separator),
        # Ids that start out empty are most often numbers, which pandas then writes as 42.0.
        integers=frozenset(at for at, cells in ids.items() if not cells or mostly(whole, cells)),
        codes=frozenset(at for at, cells in ids.items() if _are_codes(cells)),
        kinds=ColumnKinds.of(data, last, width),
    )
