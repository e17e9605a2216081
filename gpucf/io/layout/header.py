"""Tells titles, comments and the header from the first row of data."""

import re

from gpucf.data.roles.by_name import refuse_wide
from gpucf.data.roles.cells import MISSING, Rows, column_of, is_number, mostly, shown
from gpucf.data.roles.names import find_name, is_position, roles_named
from gpucf.errors import DataError
from gpucf.io.layout.sample import REMARK, body_of, numeric_columns, usual_width
from gpucf.options.reading import ReadOptions

# A rating typed with another separator than the rest is a bad line, not a title.
_OTHER_SEPARATOR = re.compile(r"\d[\d\W]*|([^,;|\t]+[,;|\t]){2}[\d\W]+")


def uncommented(row: list[str]) -> list[str]:
    if not REMARK.match(row[0]):
        return row
    first = row[0].lstrip("#%/ ")
    return [first, *row[1:]] if first else row[1:]


def find_header(
    name: str, rows: Rows, separator: str, options: ReadOptions
) -> tuple[int | None, int]:
    """The header's row, if there is one, and the first row of data."""
    body = body_of(rows)
    width, numeric = usual_width(body), numeric_columns(body)
    wanted = [column for column in options.columns or () if column and not is_position(column)]

    def is_named(row: list[str]) -> bool:
        row = uncommented(row)[:1000]
        if wanted and all(find_name(column, row) for column in wanted):
            return True
        known = roles_named([cell for cell in row if len(cell) > 1])
        return (known >= 2 or roles_named(row) >= 3) and not any(map(is_number, row))

    def is_remark(row: list[str]) -> bool:
        tagged = len(row) >= width and len(row[0]) > 1 and 0 not in numeric and " " not in row[0]
        return bool(REMARK.match(row[0])) and not (tagged and is_data(row))

    def is_data(row: list[str]) -> bool:
        filled = len(row) >= min(width, 3) and sum(map(bool, row)) >= min(width, 3)
        return filled and all(at >= len(row) or is_number(row[at]) for at in numeric[-1:])

    def starts_data(row: list[str]) -> bool:
        cells = [row[at] for at in numeric if at < len(row) and row[at] not in MISSING]
        return is_data(row) and all(map(is_number, filter(None, cells)))

    def is_title(row: list[str]) -> bool:
        if separator != " " and sum(map(bool, row)) > 1:
            return False
        if _OTHER_SEPARATOR.fullmatch(row[0]):
            return False
        return not any(map(is_number, row[:1] if 0 in numeric else row[:3]))

    header = None
    for at, row in enumerate(rows if options.header != "no" else ()):
        if is_named(row) and (separator != " " or len(uncommented(row)) <= width):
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
        if all(map(is_number, row[1:])) and row[0] not in column_of(below, 0):
            if (row[0] or len(row) > 4) and not (counts_up and not row[0]):
                raise refuse_wide(name, len(row))
            if counts_up:
                return True
    if not below or len(row) < 2:
        return False
    numeric = numeric_columns(below[:30])
    recurs = [at for at in (0, 1) if at < len(row) and row[at] in column_of(below, at)]
    if row == [str(at) for at in range(len(row))] and separator != " " and len(row) <= 4:
        # pandas writes 0,1,2 above columns that have no names.
        unclear = 0 not in recurs and len(below) >= 20
        if any(not any(map(str.isdecimal, column_of(below, at))) for at in range(len(row))):
            return True
    elif any(map(is_number, row)):
        unclear = {0, 1} <= set(numeric) and not any(map(is_number, row[:2])) and all(row[:2])
        unclear &= separator == " "
    else:
        words = all(re.search(r"[^\W\d]", cell) and cell not in MISSING for cell in row[1:3])
        if numeric:
            return words and not recurs and not any(c.lower() in ("inf", "-inf") for c in row)
        if roles_named([cell for cell in row if len(cell) > 1]):
            return not recurs
        # Plain words above ids such as u17 are probably names in another language.
        digit = re.compile(r"\d").search
        unclear = not any(map(digit, row)) and len(below) >= 3
        unclear &= any(mostly(digit, column_of(below, at), 1) for at in (0, 1))
    if unclear:
        raise DataError(
            f"{name} starts with {shown(separator.join(row))}, which may be a header or a rating. "
            "Say which with --header yes or --header no."
        )
    return False
