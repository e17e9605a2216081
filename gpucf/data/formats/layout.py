"""Works out a text file's layout from its first lines: separator, header and columns.

Nothing learnt here is trusted later: a line that does not fit is kept whole or is refused.
"""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import islice

from gpucf.data.formats.cells import FLOAT_ID, MISSING, is_date, is_number, readings, records
from gpucf.data.formats.jobs import Request, shown
from gpucf.data.roles import (
    ASK,
    Roles,
    find_name,
    is_position,
    refuse_wide,
    roles_as_given,
    roles_by_name,
    roles_named,
)
from gpucf.errors import DataError

SAMPLE = 200
_SEPARATORS = {"::": '"::"', "\t": "tabs", ";": "semicolons", "|": "pipes", ",": "commas"}
_SEPARATORS |= {"\x01": "the character 0x01", " ": "spaces"}
_REMARK = re.compile(r"\ufeff?(#(?!N/A|[A-Z/0]+[!?])|%|//|```)")  # but no spreadsheet's error
Rows = list[list[str]]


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
    label: str = ""

    def describe(self) -> str:
        separated = _SEPARATORS.get(self.separator, shown(self.separator))
        form = f"separated by {separated}" + ("" if self.names else ", no header")
        return self.label or f"{form}; {self.roles.describe(self.names)}"


def _column(rows: Rows, at: int) -> list[str]:
    return [row[at] for row in rows if at < len(row) and row[at] and row[at] not in MISSING]


def _mostly(test: Callable[[str], object], cells: list[str], share: float = 0.7) -> bool:
    return bool(cells) and sum(bool(test(cell)) for cell in cells) >= share * len(cells)


def _usual_width(rows: Rows) -> int:
    return max(Counter(map(len, rows)).items(), key=lambda pair: pair[::-1])[0] if rows else 0


def _body(rows: Rows) -> Rows:
    """Rows that lie below any title or header."""
    return rows[len(rows) // 2 :][-30:]


def _numeric(rows: Rows) -> list[int]:
    width = min(_usual_width(rows), 64)
    return [at for at in range(width) if _mostly(is_number, _column(rows, at), 0.5)]


def _rows(lines: list[str], separator: str) -> tuple[list[int], Rows]:
    """A line with broken quotes becomes a lone number, which is never skipped as a title."""
    found = list(records(lines, separator))
    return [line for line, _ in found], [cells or ["0"] for _, cells in found]


def _find_separator(name: str, lines: list[str]) -> str:
    if declared := re.fullmatch(r'\ufeff?"?sep=(.)"?\s*', lines[0]):
        return declared[1]
    text = "".join(lines)
    tables = {
        mark: _rows(lines, mark)[1]
        for mark in _SEPARATORS
        if mark in text or (mark == " " and "\t" in text)
    }
    bodies = {mark: _body(rows) for mark, rows in tables.items()}
    fitting = [
        m for m, body in bodies.items() if 2 * sum(len(r) > 1 for r in body) >= len(body) > 0
    ]
    if " " in fitting and not all(_blanks_beat(mark, bodies) for mark in fitting):
        fitting.remove(" ")
    elif " " in fitting:
        return " "
    if not fitting:
        raise DataError(
            f"{name} has only one column, or an unusual separator: it starts with "
            f"{shown(text.strip())}. Write user,item,rating on each line, or pass --separator."
        )

    def merit(mark: str) -> tuple[bool, bool, bool]:
        named = any(roles_named(row[:64]) >= 2 for row in tables[mark][:20])
        numeric = bool(_numeric(bodies[mark]))
        return named, numeric and _usual_width(bodies[mark]) >= 3, numeric

    return fitting[0] if len(fitting) == 1 else max(fitting, key=merit)


def _blanks_beat(mark: str, bodies: dict[str, Rows]) -> bool:
    """Spaces also occur within ids, so they separate only where `mark` plainly does not."""
    cells = [cell for row in bodies[" "] for cell in row]
    if mark == "\t":
        ragged = any(not cell or " " in cell for row in bodies[mark] for cell in row[:3])
        widths = set(map(len, bodies[" "]))
        return ragged and len(widths) == 1 and widths <= {3, 4} and all(map(is_number, cells))
    if mark == " ":
        return True
    is_decimal = mark == "," and not any(mark in cell for row in bodies[" "] for cell in row[:2])
    return is_decimal and all(is_number(cell) for cell in cells if mark in cell)


def _uncommented(row: list[str]) -> list[str]:
    if not _REMARK.match(row[0]):
        return row
    first = row[0].lstrip("#%/ ")
    return [first, *row[1:]] if first else row[1:]


def _find_header(name: str, rows: Rows, separator: str, request: Request) -> tuple[int | None, int]:
    """The header's row, if there is one, and the first row of data."""
    options, body = request.options, _body(rows)
    width, numeric = _usual_width(body), _numeric(body)
    wanted = [column for column in options.columns or () if column and not is_position(column)]

    def is_named(row: list[str]) -> bool:
        row = _uncommented(row)[:1000]
        if wanted and all(find_name(column, row) for column in wanted):
            return True
        known = roles_named([cell for cell in row if len(cell) > 1])
        return (known >= 2 or roles_named(row) >= 3) and not any(map(is_number, row))

    def is_remark(row: list[str]) -> bool:
        tagged = len(row) >= width and len(row[0]) > 1 and 0 not in numeric and " " not in row[0]
        return bool(_REMARK.match(row[0])) and not (tagged and is_data(row))

    def is_data(row: list[str]) -> bool:
        filled = len(row) >= min(width, 3) and sum(map(bool, row)) >= min(width, 3)
        return filled and all(at >= len(row) or is_number(row[at]) for at in numeric[-1:])

    def starts_data(row: list[str]) -> bool:
        return is_data(row) and (is_number(row[0]) or separator != " " or 0 not in numeric)

    def is_title(row: list[str]) -> bool:
        if separator != " " and sum(map(bool, row)) > 1:
            return False
        return not any(map(is_number, row[:1] + row[1:3] * (0 not in numeric)))

    header = None
    for at, row in enumerate(rows if options.header != "no" else ()):
        if is_named(row) and (separator != " " or len(_uncommented(row)) <= width):
            header = at
        elif not is_remark(row) and (header is not None or starts_data(row)):
            break
    if header is not None:
        return header, header + 1

    def is_skipped(row: list[str]) -> bool:
        return is_remark(row) or (is_title(row) and (separator != " " or len(row) != width))

    top = next((at for at, row in enumerate(rows) if not is_skipped(row)), len(rows))
    if top == len(rows) or options.header == "no":
        return None, top
    if options.header == "yes" or _is_header(name, rows[top], rows[top + 1 :], separator):
        return top, top + 1
    return None, top


def _is_header(name: str, row: list[str], below: Rows, separator: str) -> bool:
    """For a first row that does not name the user and the item in known words."""
    if len(row) > 2 and (not row[0] or roles_named(row[:1])) and len(row[0]) != 1:
        counts_up = row[1:] == [str(at) for at in range(len(row) - 1)] and len(row) <= 4
        if all(map(is_number, row[1:])) and row[0] not in _column(below, 0):
            if (row[0] or len(row) > 4) and not (counts_up and not row[0]):
                raise refuse_wide(name, len(row))
            if counts_up:
                return True
    if not below:
        return False
    numeric = _numeric(below[:30])
    recurs = [at for at in (0, 1) if at < len(row) and row[at] in _column(below, at)]
    if row == [str(at) for at in range(len(row))] and separator != " " and len(row) <= 4:
        # pandas writes 0,1,2 above columns that have no names.
        unclear = 0 not in recurs and len(below) >= 20
        if any(not any(map(str.isdecimal, _column(below, at))) for at in range(len(row))):
            return True
    elif any(map(is_number, row)):
        unclear = {0, 1} <= set(numeric) and not any(map(is_number, row[:2])) and all(row[:2])
        unclear &= separator == " "
    else:
        words = all(re.search(r"[^\W\d]", cell) and cell not in MISSING for cell in row[1:3])
        if not numeric:
            return bool(roles_named([cell for cell in row if len(cell) > 1])) and not recurs
        return words and not recurs and not any(c.lower() in ("inf", "-inf") for c in row)
    if unclear:
        raise DataError(
            f"{name} starts with {shown(separator.join(row))}, which may be a header or a rating. "
            "Say which with --header yes or --header no."
        )
    return False


def _is_time(cells: list[str]) -> bool:
    return _mostly(lambda cell: is_date(cell) or readings(cell).get("point", 0) >= 1e8, cells)


def _counts_up(cells: list[str]) -> bool:
    return len(cells) > 2 and cells in ([str(n + k) for n in range(len(cells))] for k in (0, 1))


def _roles_by_position(name: str, rows: Rows, width: int, pairs_only: bool) -> Roles:
    first, second, third, fourth = (_column(rows, at) for at in range(4))

    def unclear(reason: str) -> DataError:
        return DataError(f"{name} has no header, and {reason}. {ASK}")

    timed = width >= 4 and _is_time(fourth)
    if width >= 4 and not timed:
        rest = [cell for row in rows[:20] for cell in row[1:50] if cell and cell not in MISSING]
        if width > 4 and _mostly(is_number, rest, 0.95):
            raise refuse_wide(name, width)
        if _mostly(is_number, fourth):
            ratings, later = ([readings(c).get("point", 0) for c in cs] for cs in (third, fourth))
            timed = width == 4 and bool(ratings) and max(ratings) <= 10 < max(later)
            timed &= max(ratings, default=0) < min(later) or len(set(later)) > 0.9 * len(later)
            if not timed or _counts_up(first):
                raise unclear(f"its {width} columns could be in any order, or be a wide matrix")
    for at, cells in enumerate((first, second)):
        fractions = [cell for cell in cells if re.fullmatch(r"-?\d{1,3}[.,]\d*[1-9]0*", cell)]
        if (fractions and _mostly(is_number, cells, 1)) or _mostly(is_date, cells):
            raise unclear(f"column {at + 1} holds {shown((fractions or cells)[0])}, unlike an id")
    if pairs_only or width == 2:
        return Roles(0, 1)
    if width == 3 and _mostly(is_date, third):
        return Roles(0, 1, None, 2)
    if _is_time(third):
        raise unclear(f"column 3 holds {shown(third[0])}, more like a time than a rating")
    if len(third) > 1 and not any(map(is_number, third)):
        raise unclear(f"column 3 holds {shown(third[0])}, which is no rating")
    return Roles(0, 1, 2, 3 if timed else None)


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
    usual = _usual_width(rows)
    width = min(len(rows[0]), usual) if len(rows[0]) >= 3 else usual
    while width > 3 and not any(len(row) >= width and row[width - 1] for row in rows):
        width -= 1
    return width


def find_layout(name: str, lines: list[str], request: Request) -> Layout | None:
    """None for a file with no data. `lines` are its first ones, with their line ends."""
    options = request.options
    filled = (at for at, line in enumerate(lines) if line.strip() and not _REMARK.match(line))
    sampled = list(islice(filled, SAMPLE))
    if not "".join(lines).strip("\ufeff \t\r\n"):
        return None
    lines = lines[: sampled[-1] + 1 if sampled else SAMPLE]
    if re.match(r'\ufeff?\s*(\[\s*)?\{\s*"|\ufeff?\s*(\[\s*\[|<[?!]|<html)', "".join(lines[:5])):
        raise DataError(f"{name} is JSON, XML or HTML. Export it as CSV or Parquet.")
    separator = options.separator or _find_separator(
        name, [lines[at] for at in range(len(lines)) if not _REMARK.match(lines[at])] or lines
    )
    numbers, rows = _rows(lines, separator)
    header, start = _find_header(name, rows, separator, request)
    data = [row for row in rows[start:] if not _REMARK.match(row[0])] or rows[start:]
    if not data:
        return None
    width = _width_of(data)
    names = None if header is None else tuple(_uncommented(rows[header]))
    if names is None and request.header and len(request.header) == _usual_width(data):
        names = request.header
    if names is not None and all(len(row) == len(names) + 1 and row[-1] for row in data):
        firsts = _column(data, 0)
        if _counts_up(firsts):
            names = ("", *names)  # R leaves the column of row names out of the header
        elif len(set(firsts)) == len(firsts) > 2 and not options.columns:
            raise DataError(f"{name} has one more column than its header has names. {ASK}")
    if options.columns:
        most = max(_usual_width(data), len(names or ()))
        roles = roles_as_given(name, options.columns, names, most, request.pairs_only)
        if names is None and len(options.columns) == 3 and roles == Roles(0, 1, 2):
            roles = replace(roles, time=3 if width > 3 and _is_time(_column(data, 3)) else None)
    elif names is None or all(re.fullmatch(r"(V|_c|column_?)?\d", n) for n in names if n):
        shift = int(names is not None and not names[0])
        found = _roles_by_position(
            name, [r[shift:] for r in data], width - shift, request.pairs_only
        )
        roles = Roles(*(None if at is None else at + shift for at in vars(found).values()))  # type: ignore[arg-type]
    else:
        roles = roles_by_name(name, names, request.pairs_only)
    if roles.time is not None and all(len(row) <= roles.time for row in data):
        roles = replace(roles, time=None)
    ratings = [] if roles.value is None else _column(data, roles.value)
    ids = {at: _column(data, at) for at in {0, roles.user, roles.item}}
    whole, floated = re.compile(rf"-?\d+|{FLOAT_ID}").fullmatch, re.compile(FLOAT_ID).fullmatch
    return Layout(
        separator,
        len(names) if names else max(width, max(roles.positions()) + 1),
        roles,
        first_line=numbers[start],
        titles=start - (header is not None),
        names=names,
        decimal=options.decimal or _find_decimal(name, ratings, separator),
        integers=frozenset(at for at, cells in ids.items() if _mostly(whole, cells)),
        floats=frozenset(at for at, cells in ids.items() if _mostly(floated, cells, 1)),
    )
