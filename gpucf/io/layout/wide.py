"""Recognises a wide matrix: a row for each user, and a column for each item."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property

from gpucf.data.roles import names as naming
from gpucf.data.roles.by_name import ASK
from gpucf.data.roles.by_position import LARGEST_SCALE, counts_up
from gpucf.data.roles.cells import MISSING, TOTAL, TRUTH, Rows, column_of, readings, shown
from gpucf.errors import DataError
from gpucf.io.layout.layouts import WideLayout
from gpucf.io.layout.sample import REMARK, Sample, are_integers, body_of, find_decimal, trimmed
from gpucf.options.reading import ReadOptions, missing_codes

UNRATED = MISSING - {"inf", "#VALUE!", "#REF!", "#DIV/0!", "#NAME?", "#NUM!"} | {"", "-", "?"}
_FEWEST_ITEMS, _WIDEST_TABLE = 3, 8
_COMMON_SHARE = 0.2  # of the cells of a matrix with no empty one, for a value that may be a code


def _number(cell: str) -> float | None:
    return TRUTH.get(cell.lower(), next(iter(readings(cell).values()), None))


def _is_cell_of_ratings(cell: str) -> bool:
    return cell in UNRATED or _number(cell) is not None


@dataclass(frozen=True)
class _Matrix:
    """The first rows of a file, if it is a wide matrix."""

    sample: Sample
    start: int  # the first row of data
    names: list[str] | None

    @cached_property
    def rows(self) -> Rows:
        below = self.sample.rows[self.start :]
        return [row for row in below if not REMARK.match(row[0]) and trimmed(row) != self.names]

    @cached_property
    def cells(self) -> Counter[str]:
        """Without the first column, which may hold ids."""
        return Counter(cell for row in self.rows for cell in row[1 : self.width])

    @cached_property
    def width(self) -> int:
        return len(self.names) if self.names else max(len(trimmed(row)) for row in self.rows)

    @cached_property
    def values(self) -> Counter[float]:
        found: Counter[float] = Counter()
        for cell, count in self.cells.items():
            if (value := _number(cell)) is not None:
                found[value] += count
        return found

    @property
    def has_gaps(self) -> bool:
        return not UNRATED.isdisjoint(self.cells)

    @property
    def is_numeric(self) -> bool:
        """Whether it is a grid of numbers, and wider than a user, an item and a rating."""
        filled = self.cells.total() - sum(self.cells[cell] for cell in UNRATED)
        is_even = len({len(row) for row in self.rows}) == 1 or bool(self.names and self.has_gaps)
        return is_even and self.width > _FEWEST_ITEMS and self.values.total() > 0.95 * filled

    @property
    def is_one_scale(self) -> bool:
        return max(map(abs, self.values)) <= LARGEST_SCALE

    @property
    def has_distinct_ids(self) -> bool:
        return len(set(column_of(self.rows, 0))) == len(self.rows)

    @property
    def is_binary(self) -> bool:
        """Beside empty cells, a 0 is a dislike."""
        return set(self.values) <= ({1} if self.has_gaps else {0, 1})

    def likely_code(self) -> float | None:
        """What may stand for "not rated", where no cell is empty."""
        if self.has_gaps or self.is_binary or not self.values:
            return None
        low, high = min(self.values), max(self.values)
        others = [value for value in self.values if value != high]
        is_far = bool(others) and high - max(others) > max(others) - low > 0
        for code in (high, 0.0, low) if is_far else (0.0, low):
            is_common = self.values[code] >= _COMMON_SHARE * self.values.total()
            if self.values[code] and (code > 0) == (code == high) and (is_common or code == high):
                return code
        return 0.0 if low == 0 else None

    def counts_ratings(self, codes: tuple[float, ...]) -> bool:
        """Whether the first column says how many items each user rated, as Jester's does."""
        is_rated = {cell: cell not in UNRATED and _number(cell) not in codes for cell in self.cells}
        return all(
            row[0] == str(sum(is_rated[cell] for cell in row[1 : self.width])) for row in self.rows
        )


def _matrix(sample: Sample, options: ReadOptions, has_ids: bool) -> _Matrix | None:
    """None if there are no rows below the titles and the header."""
    rows, width = sample.rows, max(map(len, body_of(sample.rows)), default=0)

    def is_title(row: list[str]) -> bool:
        is_short = len(row) < width - 1 if sample.separator == " " else len(trimmed(row)) == 1
        return bool(REMARK.match(row[0])) or (is_short and not any(map(str.isdecimal, row[:1])))

    top = next((at for at, row in enumerate(rows) if not is_title(row)), len(rows))
    if top < len(rows) and _is_header(sample.name, rows[top], rows[top + 1 :], options, has_ids):
        names = rows[top]
        if has_ids and len(names) == width - 1 and names[0] and not naming.roles_named(names[:1]):
            names = ["", *names]  # R leaves the column of row names out of the header
        below = trimmed(rows[top + 1]) if top + 1 < len(rows) else []
        if len(below) == 1 and naming.roles_named(below):  # pandas names the index on its own line
            names, top = [*below, *names[1:]], top + 1
        matrix = _Matrix(sample, top + 1, trimmed(names))
    else:
        matrix = _Matrix(sample, top, None)
    return matrix if matrix.rows else None


def _is_header(name: str, row: list[str], below: Rows, options: ReadOptions, has_ids: bool) -> bool:
    if options.header:
        return options.header == "yes"
    if has_ids and (not row[0] or (len(row[0]) > 1 and naming.roles_named(row[:1]))):
        return True
    cells = trimmed(row[has_ids:])
    if not any(map(_is_cell_of_ratings, cells)) or len(set(map(_is_cell_of_ratings, cells))) > 1:
        return sum(map(_is_cell_of_ratings, cells)) <= len(cells) / 2
    if has_ids and not row[0].isdecimal() and are_integers(column_of(below, 0)):
        return True
    seen = {cell for later in below for cell in later[has_ids:]}
    are_ids = all(map(str.isdecimal, cells)) and len(set(cells)) == len(cells) > 2
    if are_ids and (counts_up(cells) or seen.isdisjoint(cells)) and options.layout:
        raise DataError(
            f"{name} starts with {naming.listed(row)}, which may be the items' ids or a user's "
            "ratings. Say which with --header yes or --header no."
        )
    return False


def sure_wide_layout(sample: Sample, options: ReadOptions) -> WideLayout | None:
    """For a file whose header names the user and then items, above cells of one scale."""
    matrix = _matrix(sample, options, has_ids=True)
    if not (matrix and matrix.names and _name_user_and_items(matrix.names) and matrix.is_numeric):
        return None
    # A few full columns may as well be an item, a rating and a day under unknown names.
    is_unlike_a_table = matrix.has_gaps or matrix.is_binary or matrix.width > _WIDEST_TABLE
    if matrix.is_one_scale and matrix.has_distinct_ids and is_unlike_a_table:
        return _layout(matrix, options, has_ids=True)
    return None


def refuse_if_wide(sample: Sample, options: ReadOptions) -> None:
    """Names the flags for a file that has no rating on each line, and may be a matrix."""
    matrix = _matrix(sample, options, has_ids=True)
    if not (matrix and matrix.is_numeric):
        return
    names = matrix.names
    if naming.best_named("item", names[1:]) if names else not matrix.is_one_scale:
        return
    if not names and matrix.width <= 4:
        return  # the message about its columns says more
    has_ids = matrix.has_distinct_ids and not any("." in row[0] for row in matrix.rows)
    flags = f"--layout {'wide' if has_ids else 'matrix'}"
    if options.missing is None and (code := matrix.likely_code()) is not None:
        flags += f' --missing {code:g} (or --missing none, if {code:g} does not mean "not rated")'
    first = "names the user" if has_ids else "names no user"
    if names and naming.best_named("item", names[:1]):
        first = "names the item, and the others are users"
    raise DataError(
        f"{sample.name} may be a wide matrix, whose first column {first}. If it is, pass {flags}. "
        + ("If it has no column of ids, pass --layout matrix. " if has_ids and not names else "")
        + f"If it has a rating on each line: {ASK[0].lower()}{ASK[1:]}"
    )


def _name_user_and_items(names: list[str]) -> bool:
    """A band may be called Stars, but a table of users has columns such as age or clicks."""
    if not naming.best_named("user", names[:1]) or naming.best_named("item", names[1:]):
        return False
    others = [name for name in names[1:] if not name.isdecimal()]
    telling = sum(
        bool(naming.roles_named([name]) or naming.is_count(name) or naming.is_key(name))
        or naming.is_no_id(name)
        for name in others
    )
    return telling <= (len(names) - 1) // 5


def wide_layout(
    sample: Sample, options: ReadOptions, first_header: tuple[str, ...] | None
) -> WideLayout | None:
    """For a file that is said to be one."""
    has_ids = options.layout == "wide"
    if not (matrix := _matrix(sample, options, has_ids)):
        return None
    if matrix.names is None and first_header:
        layout = _layout(replace(matrix, names=list(first_header)), options, has_ids)
        return replace(layout, titles=matrix.start)
    return _layout(matrix, options, has_ids)


def _layout(matrix: _Matrix, options: ReadOptions, has_ids: bool) -> WideLayout:
    name, names, codes = matrix.sample.name, matrix.names, missing_codes(options.missing)
    if options.missing is None and (code := matrix.likely_code()) is not None:
        share = matrix.values[code] / matrix.values.total()
        raise DataError(
            f"{name} is a wide matrix with no empty cell, and {share:.0%} of its first cells are "
            f'{code:g}. If that means "not rated", pass --missing {code:g}. If it is a rating, '
            "pass --missing none."
        )
    is_binary = matrix.is_binary and (options.missing is None or codes == (0,))
    has_counts = not names and len(matrix.rows) > 2 and matrix.counts_ratings(codes)
    has_counts &= not (has_ids and matrix.has_distinct_ids)
    has_ids &= not has_counts
    if has_ids and not names and 2 * len(set(column_of(matrix.rows, 0))) <= len(matrix.rows):
        raise DataError(
            f"{name}: the values in the first column recur, unlike ids. If it holds ratings too, "
            "pass --layout matrix."
        )
    first = int(has_ids or has_counts)
    width = matrix.width if names else len(matrix.rows[0])
    columns = names[first:] if names else [str(at + 1) for at in range(width - first)]
    _check_columns(name, columns, first)
    ratings = list(matrix.cells)
    return WideLayout(
        separator=matrix.sample.separator,
        first_line=matrix.sample.lines[matrix.start],
        titles=matrix.start - bool(names),
        names=tuple(names) if names else None,
        decimal=options.decimal or find_decimal(name, ratings, matrix.sample.separator),
        integers=frozenset([0] if are_integers(column_of(matrix.rows, 0)) else []),
        columns=tuple(columns),
        first_column=first,
        has_ids=has_ids,
        is_transposed=bool(has_ids and names and naming.best_named("item", names[:1])),
        codes=(0,) if is_binary else codes,
        is_binary=is_binary,
        is_guess=options.layout is None,
    )


def _check_columns(name: str, columns: list[str], first: int) -> None:
    seen = set()
    for number, column in enumerate(columns, first + 1):
        if not column:
            problem = "has no name"
        elif column in seen:
            problem = f"is a second {shown(column)}"
        elif TOTAL.fullmatch(column) and number == first + len(columns):
            problem = f"is {shown(column)}, which is no item"
        else:
            seen.add(column)
            continue
        raise DataError(f"{name}: column {number:,} of the matrix {problem}. Rename or delete it.")
