"""Recognises a file that has a user and then all of their items on each line."""

import re
from dataclasses import replace

from gpucf.data.roles.cells import Rows, column_of, is_fraction, is_moment, is_number, mostly
from gpucf.data.roles.names import best_named
from gpucf.io.layout.layouts import ListLayout
from gpucf.io.layout.sample import REMARK, Sample, are_integers, body_of, rows_of, trimmed
from gpucf.options.reading import ReadOptions

_NUMBERS = re.compile(r"\d+([ ,;|]+\d+)+")
_BRACKETED = re.compile(r"\[(.*)\]|\{(.*)\}|c?\((.*)\)", re.S)  # as Python, SQL and R print lists
_QUOTED = re.compile(r"'((?:[^'\\]|\\.)*)'|" + r'"((?:[^"\\]|\\.)*)"')
_USER_AND_REST = re.compile(r"[^\t,;|:]+([\t;|:])[^\t;|:]*")
_LARGEST_RATING = 10
_CELLS_SEEN = 50  # of each line


def items_packed_in(cell: str) -> list[str]:
    if found := _BRACKETED.fullmatch(cell):
        cell = found[found.lastindex or 0]
        if cell.startswith(("'", '"', "np.str_")):
            return [re.sub(r"\\(.)", r"\1", one or other) for one, other in _QUOTED.findall(cell)]
        cell = re.sub(r"np\.\w+\((.*?)\)", r"\1", cell)
    words = re.findall(r"[^\s,;|]+", cell)
    if all(re.search(r"\d", word) for word in words):  # or else spaces lie within titles
        return words
    return [part.strip() for part in re.split(r"[,;|]", cell) if part.strip()]


def _are_packed(cells: list[str]) -> bool:
    """Whether these are surely lists, each in one cell."""
    listed = [cell for cell in cells if _NUMBERS.fullmatch(cell) or _BRACKETED.fullmatch(cell)]
    return 2 * len(listed) >= len(cells) and any(len(items_packed_in(c)) > 1 for c in listed)


def may_be_packed(cells: list[str], name: str) -> bool:
    """For the column `name`, which would otherwise be taken for the item."""
    is_plural = name.casefold().endswith("s")
    return _are_packed(cells) or (is_plural and mostly(lambda cell: "," in cell, cells, 0.5))


def split_for_lists(sample: Sample, lines: list[str]) -> Sample:
    """In "7: 11,12,13" the separator is the rarer mark, which follows the user."""
    found = [_USER_AND_REST.fullmatch(lines[at]) for at in sample.lines[len(sample.lines) // 2 :]]
    marks = {match[1] if match else None for match in found}
    if len(marks) != 1 or (mark := marks.pop()) in (None, sample.separator):
        return sample
    assert mark
    return Sample(sample.name, mark, *rows_of(lines, mark))


def _items(rows: Rows) -> list[str]:
    return [cell for row in rows for cell in row[1:_CELLS_SEEN] if cell]


def _first_row(sample: Sample, options: ReadOptions) -> tuple[int, bool]:
    """Where the data start, and whether the row above is a header."""
    rows = sample.rows
    has_numbers = are_integers([item for c in _items(body_of(rows)) for item in items_packed_in(c)])
    numbered = [str(at) for at in range(max(map(len, rows), default=0))]  # as by pandas
    for at, row in enumerate(map(trimmed, rows)):
        if REMARK.match(row[0]) or (len(row) == 1 and not is_number(row[0])):
            continue
        is_named = not row[0] or (len(row[0]) > 1 and bool(best_named("user", row[:1])))
        is_named |= row == numbered and sample.separator != " "
        if options.header == "yes" or (is_named and options.header != "no"):
            return at + 1, True
        first = items_packed_in("".join(row[1:2]))
        if not (has_numbers and re.search(r"[^\W\d]", "".join(first))):  # or it is a title
            return at, False
    return len(rows), False


def unpacked(row: list[str], layout: ListLayout) -> list[str]:
    """The user, and then the items."""
    row = trimmed(row[layout.has_index :]) or [""]
    if len(row) == 2 and (layout.is_packed or row[1].startswith("[")):
        return [row[0], *items_packed_in(row[1])]
    return [row[0], *row[1 + layout.has_counts :]]


def list_layout(sample: Sample, options: ReadOptions) -> ListLayout | None:
    start, has_header = _first_row(sample, options)
    if not (rows := [row for row in sample.rows[start:] if not REMARK.match(row[0])]):
        return None
    names = tuple(sample.rows[start - 1]) if has_header else None
    has_index = bool(names and not names[0] and best_named("user", names[1:2]))
    cells = [trimmed(row[has_index:]) for row in rows]
    layout = ListLayout(
        separator=sample.separator,
        first_line=sample.lines[start],
        titles=start - has_header,
        names=names,
        has_index=has_index,
        has_counts=len(rows) > 2 and all(row[1:2] == [str(len(row) - 2)] for row in cells),
        is_packed=all(len(row) <= 2 for row in cells),
    )
    rows = [unpacked(row, layout) for row in rows]
    sides = column_of(rows, 0), _items(rows)
    return replace(layout, integers=frozenset(at for at in (0, 1) if are_integers(sides[at])))


def are_surely_lists(sample: Sample, options: ReadOptions) -> bool:
    """Each user has one line, the lines vary in length, and no cell looks like a rating."""
    is_packed = _are_packed([row[-1] for row in body_of(sample.rows)])
    if not is_packed and len({len(trimmed(row)) for row in sample.rows}) < 3:
        return False
    layout = list_layout(sample, options)
    if not layout or layout.has_counts or layout.is_packed != is_packed:
        return False
    names = layout.names or ()
    if len(trimmed(list(names))) > 2 + layout.has_index and names[0] != "0":
        return False
    given = (row for at, row in zip(*sample[2:], strict=True) if at >= layout.first_line)
    rows = [unpacked(row, layout) for row in given if not REMARK.match(row[0])]
    lengths, items = {len(row) for row in rows if len(row) > 1}, _items(rows)
    if len(lengths) < (2 if is_packed else 3) or len({row[0] for row in rows}) < len(rows):
        return False
    if any("" in row or re.search(r"[\t;|:,]", row[0]) for row in rows):
        return False  # gaps, as in a matrix; or another separator sets the user apart
    if is_packed and not any(map(is_fraction, items)):
        return True
    if len(set(map(is_number, items))) > 1 or mostly(is_moment, items, 0.1):
        return False
    if any(is_fraction(item) or ":" in item for item in items):
        return False
    if sample.separator == " " and not all(re.search(r"\d", item) for item in items):
        return False  # the words of a title
    # Ratings recur within a line. They may also alternate with the items.
    if sum(len(set(row[1:_CELLS_SEEN])) for row in rows) < 0.75 * len(items):
        return False
    return _may_be_ratings(column_of(rows, 1)) or not _may_be_ratings(column_of(rows, 2))


def _may_be_ratings(cells: list[str]) -> bool:
    return all(cell.isdecimal() and float(cell) <= _LARGEST_RATING for cell in cells)
