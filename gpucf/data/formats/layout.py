"""Works out a text file's layout from its first lines: separator, header and columns.

Nothing learnt here is trusted later: a line that does not fit is kept whole or is refused.
"""

import re
from dataclasses import dataclass, replace
from itertools import accumulate, islice

from gpucf.data.formats.cells import FLOAT_ID, SHORTEST_CODE, readings
from gpucf.data.formats.header import find_header, uncommented
from gpucf.data.formats.jobs import Request, shown
from gpucf.data.formats.positions import counts_up, is_time, roles_by_position
from gpucf.data.formats.sample import (
    REMARK,
    Rows,
    column_of,
    mostly,
    rows_of,
    usual_width,
)
from gpucf.data.formats.separator import SEPARATORS, find_separator
from gpucf.data.roles import (
    ASK,
    Roles,
    is_unnamed,
    roles_as_given,
    roles_by_name,
)
from gpucf.errors import DataError

SAMPLE = 200


@dataclass(frozen=True)
class Layout:
    separator: str
    width: int
    roles: Roles
    first_line: int = 0  # where the data start
    titles: int = 0  # lines above them that are neither blank nor the header
    names: tuple[str, ...] | None = None
    decimal: str | None = None
    integers: frozenset[int] = frozenset()  # columns that hold whole numbers
    floats: frozenset[int] = frozenset()  # those that write them all as 42.0
    codes: frozenset[int] = frozenset()  # columns of long ids of one length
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


def _find_roles(name: str, data: Rows, names: tuple[str, ...] | None, request: Request) -> Roles:
    columns, pairs_only = request.options.columns, request.pairs_only
    if columns:
        width = max(usual_width(data), len(names or ()))
        roles = roles_as_given(name, columns, names, width, pairs_only)
        if not names and len(columns) == 3 and roles == Roles(0, 1, 2):
            roles = replace(roles, time=3 if is_time(column_of(data, 3)) else None)
    elif names is None or all(map(is_unnamed, filter(None, names))):
        index = int(names is not None and not names[0])  # a first column with no name
        rows = [row[index:] for row in data]
        found = roles_by_position(name, rows, _width_of(data) - index, pairs_only)
        value, time = (None if at is None else at + index for at in (found.value, found.time))
        roles = Roles(found.user + index, found.item + index, value, time)
    else:
        roles = roles_by_name(name, names, pairs_only)
    if roles.time is not None and all(len(row) <= roles.time for row in data):
        return replace(roles, time=None, clock=None)
    if roles.clock is not None and not any(":" in cell for cell in column_of(data, roles.clock)):
        return replace(roles, clock=None)
    return roles


def _sample(lines: list[str]) -> list[str]:
    """The first lines, not cut off within a quoted text of several lines."""
    filled = (at for at, line in enumerate(lines) if line.strip() and not REMARK.match(line))
    end = max(islice(filled, SAMPLE), default=SAMPLE) + 1
    quotes = list(accumulate(line.count('"') for line in lines[: end + SAMPLE]))
    return lines[: next((at + 1 for at in range(end - 1, len(quotes)) if not quotes[at] % 2), end)]


def find_layout(name: str, lines: list[str], request: Request) -> Layout | None:
    """None for a file with no data. `lines` are its first ones, with their line ends."""
    options = request.options
    if not "".join(lines).strip("\ufeff \t\r\n"):
        return None
    lines = _sample(lines)
    if re.match(r'\ufeff?\s*(\[\s*)?\{\s*"|\ufeff?\s*(\[\s*\[|<[?!]|<html)', "".join(lines[:5])):
        raise DataError(f"{name} is JSON, XML or HTML. Export it as CSV or Parquet.")
    separator = options.separator or find_separator(name, lines)
    numbers, rows = rows_of(lines, separator)
    header, start = find_header(name, rows, separator, request)
    data = [row for row in rows[start:] if not REMARK.match(row[0])] or rows[start:]
    if not data:
        return None
    names = None if header is None else tuple(uncommented(rows[header]))
    if names is None and request.header and len(request.header) == usual_width(data):
        names = request.header
    if names is not None and all(len(row) == len(names) + 1 and row[-1] for row in data):
        firsts = column_of(data, 0)
        if counts_up(firsts):
            names = ("", *names)  # R leaves the column of row names out of the header
        elif len(set(firsts)) == len(firsts) > 2 and not options.columns:
            raise DataError(f"{name} has one more column than its header has names. {ASK}")
    roles = _find_roles(name, data, names, request)
    ratings = [] if roles.value is None else column_of(data, roles.value)
    ids = {at: column_of(data, at) for at in {0, roles.user, roles.item}}
    whole, floated = re.compile(rf"-?\d+|{FLOAT_ID}").fullmatch, re.compile(FLOAT_ID).fullmatch
    return Layout(
        separator,
        len(names) if names else max(_width_of(data), max(roles.positions()) + 1),
        roles,
        first_line=numbers[start],
        titles=start - (header is not None),
        names=names,
        decimal=options.decimal or _find_decimal(name, ratings, separator),
        integers=frozenset(at for at, cells in ids.items() if mostly(whole, cells)),
        floats=frozenset(at for at, cells in ids.items() if mostly(floated, cells, 1)),
        codes=frozenset(at for at, cells in ids.items() if _are_codes(cells)),
    )
