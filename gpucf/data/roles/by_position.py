"""Takes unnamed columns as user, item, rating and time, unless their cells say otherwise."""

import re

from gpucf.data.roles.by_name import ASK, Roles, refuse_wide, with_time
from gpucf.data.roles.cells import (
    MISSING,
    TRUTH,
    Cells,
    Rows,
    column_of,
    is_date,
    is_fraction,
    is_moment,
    is_number,
    mostly,
    readings,
    shown,
)
from gpucf.errors import DataError

LARGEST_SCALE = 100  # a larger number may be a count, but also an id
_ASIN, _REVIEWER = re.compile(r"B0[0-9A-Z]{8}|\d{9}[\dX]"), re.compile(r"A[0-9A-Z]{9,27}")


def is_time(cells: list[str]) -> bool:
    return mostly(is_moment, cells)


def refuse_lists(name: str) -> DataError:
    return DataError(
        f"{name} may be lists: on each line a user, and then all of their items. If so, pass "
        "--layout lists. If it has a column for each item, pass --layout wide. Otherwise name the "
        "columns with --columns USER,ITEM,RATING."
    )


def _are_lists(rows: Rows) -> bool:
    """Whether each user has one line, and the lines vary in length and hold nothing but ids."""
    rows = [[cell for cell in row if cell] for row in rows]
    widths, third = set(map(len, rows)), column_of(rows, 2)
    if len(widths) < 2 or len({row[0] for row in rows}) < len(rows):
        return False
    cells = [cell for row in rows for cell in row[1:50]]
    if len(set(map(is_number, cells))) > 1 or any(is_fraction(c) or is_moment(c) for c in cells):
        return False
    return len(widths) > 2 or not all(cell.isdecimal() and float(cell) <= 10 for cell in third)


def counts_up(cells: list[str]) -> bool:
    return len(cells) > 2 and cells in ([str(n + k) for n in range(len(cells))] for k in (0, 1))


def _gives_sizes(rows: Rows) -> bool:
    """Whether the first row may count users, items and ratings, as in Matrix Market."""
    if len(rows) < 20 or not all(len(row) == 3 and "".join(row[:2]).isdecimal() for row in rows):
        return False
    return all(float(row[at] or 0) <= float(rows[0][at] or 0) for row in rows for at in (0, 1))


def roles_by_position(name: str, rows: Rows, width: int, pairs_only: bool) -> Roles:
    first, second, third, fourth = (column_of(rows, at) for at in range(4))

    def unclear(reason: str) -> DataError:
        return DataError(f"{name} has no header, and {reason}. {ASK}")

    if _are_lists(rows):
        raise refuse_lists(name)
    timed = width >= 4 and is_time(fourth)
    if width >= 4 and not timed:
        rest = [cell for row in rows[:20] for cell in row[1:50] if cell and cell not in MISSING]
        if width > 4 and mostly(is_number, rest, 0.95) and not is_time(column_of(rows, width - 1)):
            raise refuse_wide(name, width)
        if mostly(is_number, fourth):
            ratings, later = ([readings(c).get("point", 0) for c in cs] for cs in (third, fourth))
            timed = width == 4 and bool(ratings) and max(ratings) <= 10 < max(later)
            timed &= max(ratings, default=0) < min(later) or len(set(later)) > 0.9 * len(later)
            if not timed or counts_up(first):
                raise unclear(f"its {width} columns could be in any order, or be a wide matrix")
    for at, cells in enumerate((first, second)):
        fractions = list(filter(is_fraction, cells))
        if (fractions and mostly(is_number, cells, 1)) or mostly(is_date, cells):
            raise unclear(f"column {at + 1} holds {shown((fractions or cells)[0])}, unlike an id")
    if mostly(_ASIN.fullmatch, first) and mostly(_REVIEWER.fullmatch, second):
        raise unclear("it seems to give Amazon's products before their reviewers")
    if pairs_only or width == 2:
        return Roles(0, 1)
    if width == 3 and mostly(is_date, third):
        return Roles(0, 1, None, 2)
    if is_time(third):
        raise unclear(f"column 3 holds {shown(third[0])}, more like a time than a rating")
    if len(third) > 1 and not any(is_number(cell) or cell.lower() in TRUTH for cell in third):
        raise unclear(f"column 3 holds {shown(third[0])}, which is no rating")
    large = [cell for cell in third if readings(cell).get("point", 0) > LARGEST_SCALE]
    if large and large == third[:1] and _gives_sizes(rows):
        raise DataError(
            f"{name} starts with {shown(' '.join(rows[0]))}, like the sizes of a matrix. Pass "
            "--columns 1,2,3, and --header yes to skip that line."
        )
    if large and all(map(str.isdecimal, third)):
        if counts_up(first) and len(first) >= 5:
            raise unclear("column 1 numbers the rows, unlike a user")
        if width > (4 if timed else 3):
            raise unclear(f"column 3 of {width} holds {shown(large[0])}, which may be an id")
    if timed:
        return Roles(0, 1, 2, 3)
    return with_time(name, Roles(0, 1, 2), [""] * width, Cells.of_rows(rows))
