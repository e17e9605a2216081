"""Recognises a file that has a user and then all of their items on each line."""

import re

from gpucf.data.roles.cells import Rows, column_of, is_fraction, is_moment, is_number, mostly
from gpucf.data.roles.names import best_named
from gpucf.io.layout.layouts import ListLayout
from gpucf.io.layout.sample import REMARK, Sample, are_integers, body_of, rows_of, trimmed
from gpucf.options.reading import ReadOptions

PACKED_IDS = re.compile(r"\[?\d+([ ,;|]+\d+)+\]?")
_USER_AND_LIST = re.compile(r"[^\s,;|:]+([\t;|:]) ?\[?[\d, ]*\]?\s*")
_LARGEST_RATING = 10
_CELLS_SEEN = 50  # of each line


def items_packed_in(cell: str) -> list[str]:
    return re.findall(r"[^\s,;|\[\]]+", cell)


def split_for_lists(sample: Sample, lines: list[str]) -> Sample:
    """In "7: 11,12,13" the separator is the rarer mark, which follows the user."""
    found = [_USER_AND_LIST.fullmatch(lines[at]) for at in sample.lines[len(sample.lines) // 2 :]]
    marks = {match[1] if match else None for match in found}
    if len(marks) != 1 or not (mark := marks.pop()):
        return sample
    return Sample(sample.name, mark, *rows_of(lines, mark))


def _items(rows: Rows) -> list[str]:
    return [cell for row in rows for cell in row[1:_CELLS_SEEN] if cell]


def _first_row(rows: Rows, options: ReadOptions) -> tuple[int, bool]:
    """Where the data start, and whether the row above is a header."""
    has_numbers = are_integers([item for c in _items(body_of(rows)) for item in items_packed_in(c)])
    for at, row in enumerate(map(trimmed, rows)):
        if REMARK.match(row[0]) or (len(row) == 1 and not is_number(row[0])):
            continue
        is_named = bool(best_named("user", [row[0]])) and len(row[0]) > 1
        if options.header == "yes" or (is_named and options.header != "no"):
            return at + 1, True
        if not (has_numbers and re.search(r"[^\W\d]", "".join(row[1:2]))):  # or it is a title
            return at, False
    return len(rows), False


def _is_packed(rows: Rows) -> bool:
    has_one_cell = all(len(trimmed(row)) <= 2 for row in rows)
    return has_one_cell and any(map(PACKED_IDS.fullmatch, column_of(rows, 1)))


def _unpacked(rows: Rows) -> Rows:
    if _is_packed(rows):
        return [[row[0], *items_packed_in("".join(row[1:]))] for row in rows]
    return list(map(trimmed, rows))


def list_layout(sample: Sample, options: ReadOptions) -> ListLayout | None:
    start, has_header = _first_row(sample.rows, options)
    if not (rows := sample.rows[start:]):
        return None
    sides = column_of(rows, 0), _items(_unpacked(rows))
    return ListLayout(
        separator=sample.separator,
        first_line=sample.lines[start],
        titles=start - has_header,
        names=tuple(sample.rows[start - 1]) if has_header else None,
        integers=frozenset(at for at, cells in enumerate(sides) if are_integers(cells)),
        is_packed=_is_packed(rows),
    )


def are_surely_lists(sample: Sample, options: ReadOptions) -> bool:
    """Each user has one line, the lines vary in length, and nothing on them may be a rating."""
    start, has_header = _first_row(sample.rows, options)
    given = [row for row in sample.rows[start:] if not REMARK.match(row[0])]
    rows, is_packed = _unpacked(given), _is_packed(given)
    if has_header and len(trimmed(sample.rows[start - 1])) > 2:
        return False
    lengths = {len(row) for row in rows if len(row) > 1}
    if len(lengths) < (2 if is_packed else 3) or len({row[0] for row in rows}) < len(rows):
        return False
    items = _items(rows)
    if any("" in row for row in rows) or len(set(map(is_number, items))) > 1:
        return False
    if any(is_fraction(item) or ":" in item for item in items) or mostly(is_moment, items, 0.1):
        return False
    if any(re.search(r"[\t;|:,]", row[0]) for row in rows):
        return False  # another separator sets the user apart
    if sample.separator == " " and not all(re.search(r"\d", item) for item in items):
        return False  # the words of a title
    # Ratings recur within a line. They may also alternate with the items, or follow a count.
    if sum(len(set(row[1:_CELLS_SEEN])) for row in rows) < 0.75 * len(items):
        return False
    if _may_be_ratings(column_of(rows, 2)) and not _may_be_ratings(column_of(rows, 1)):
        return False
    return not all(row[1:2] == [str(len(row) - 2)] for row in rows)


def _may_be_ratings(cells: list[str]) -> bool:
    return all(cell.isdecimal() and float(cell) <= _LARGEST_RATING for cell in cells)
