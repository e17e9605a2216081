"""The first rows of a file, seen as a wide matrix: its header, its ids and its ratings."""

import re
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from statistics import median

from gpucf.data.roles import names as naming
from gpucf.data.roles.by_position import counts_up
from gpucf.data.roles.cells import MISSING, TRUTH, Rows, column_of, is_date, mostly, readings
from gpucf.errors import DataError
from gpucf.io.layout.sample import REMARK, Sample, are_integers, body_of, trimmed
from gpucf.options.reading import ReadOptions

UNRATED = MISSING - {"inf", "#VALUE!", "#REF!", "#DIV/0!", "#NAME?", "#NUM!"} | {"", "-", "?"}
SUMMARY = re.compile(
    r"((grand |sub)?totals?|sum|average|avg|mean)([ _]?(rat(ed|ings?)|scores?))?:?|all|"
    r"(n|num|number)[ _]?(of )?rat(ed|ings)",
    re.I,
)
_ATTRIBUTE = re.compile(r"age|gender|sex|zip ?(code)?|occupation|country|(is|has)_\w+", re.I)
_COMMON_SHARE = 0.2  # of the cells, for a value that may be a code
_LARGEST_STAR = 5
_MOST_LEVELS = 21  # of a scale, as from -10 to 10


@lru_cache(1 << 12)
def _number(cell: str) -> float | None:
    return TRUTH.get(cell.lower(), next(iter(readings(cell).values()), None))


def _is_cell_of_ratings(cell: str) -> bool:
    return cell in UNRATED or _number(cell) is not None


@dataclass(frozen=True)
class Grid:
    sample: Sample
    start: int  # the first row of data
    names: list[str] | None
    id_column: int | None = 0
    first: int = 1  # the columns of ratings run from here
    stop: int | None = None

    @classmethod
    def of(cls, sample: Sample, options: ReadOptions) -> "Grid | None":
        """None if there are no rows below the titles and the header."""
        rows, has_ids = sample.rows, options.layout != "matrix"
        width = max(map(len, body_of(rows)), default=0)
        top = next((at for at, row in enumerate(rows) if not _is_title(row, width, sample)), None)
        if top is None:
            return None
        grid = cls(sample, top, None)
        if _is_header(sample.name, rows[top], rows[top + 1 :], options):
            names = rows[top]
            if has_ids and len(names) == width - 1 and not naming.roles_named(names[:1]):
                names = ["", *names]  # R leaves the column of row names out of the header
            below = trimmed(rows[top + 1]) if top + 1 < len(rows) else []
            if len(below) == 1 and naming.roles_named(below):  # pandas names the index on a line
                names, top = [*below, *names[1:]], top + 1
            grid = cls(sample, top + 1, trimmed(names))
        if not grid.rows:
            return None
        at = grid._find_ids() if has_ids else None
        return replace(grid, id_column=at, first=0 if at is None else at + 1)

    def _find_ids(self) -> int:
        """They may follow pandas' row numbers, or the time at which a form was sent."""
        if not self.names or len(self.names) < 3:
            return 0
        if not self.names[0] and naming.best_named("user", self.names[1:2]):
            return 1
        second = column_of(self.rows, 1)
        is_named = naming.best_named("user", self.names[1:2]) or not mostly(
            _is_cell_of_ratings, second
        )
        return int(bool(is_named and second) and mostly(is_date, column_of(self.rows, 0)))

    @cached_property
    def rows(self) -> Rows:
        below = self.sample.rows[self.start :]
        return [row for row in below if not REMARK.match(row[0]) and trimmed(row) != self.names]

    @cached_property
    def width(self) -> int:
        return len(self.names or self.rows[0])

    @property
    def columns(self) -> range:
        return range(self.first, self.stop or self.width)

    @property
    def ids(self) -> list[str]:
        return column_of(self.rows, self.id_column or 0)

    @property
    def has_distinct_ids(self) -> bool:
        return len(set(self.ids)) == len(self.ids)

    @cached_property
    def cells(self) -> Counter[str]:
        return Counter(cell for row in self.rows for cell in row[self.first : self.columns.stop])

    @cached_property
    def values(self) -> Counter[float]:
        found: Counter[float] = Counter()
        for cell, count in self.cells.items():
            if cell not in UNRATED and (value := _number(cell)) is not None:
                found[value] += count
        return found

    @property
    def gaps(self) -> int:
        return sum(self.cells[cell] for cell in UNRATED)

    @property
    def is_numeric(self) -> bool:
        """Whether it is a grid of numbers, and wider than a user, an item and a rating."""
        is_even = len({len(row) for row in self.rows}) == 1 or bool(self.names and self.gaps)
        filled = self.cells.total() - self.gaps
        return is_even and len(self.columns) >= 3 and self.values.total() > 0.95 * filled

    @property
    def largest(self) -> float:
        return max(map(abs, self.values), default=0)

    @property
    def is_binary(self) -> bool:
        """Beside empty cells, a 0 is a dislike."""
        return set(self.values) <= ({1} if self.gaps else {0, 1})

    def likely_code(self) -> float | None:
        """What may stand for "not rated", besides an empty cell."""
        if self.is_binary or not self.values:
            return None
        values, low, high = self.values, min(self.values), max(self.values)
        common = max(_COMMON_SHARE * values.total(), self.gaps / 4)
        others = [value for value in values if value != high]
        is_far = bool(others) and high - max(others) > max(others) - low > 0
        if is_far and high > _LARGEST_STAR and (values[high] >= common or high == 99):
            return high
        for code in (0.0, low) if low < 0 else (0.0,):
            if values[code] >= common and values[code] > 4 * self.gaps:
                return code
        return 0.0 if low == 0 and not self.gaps else None

    def counts_ratings(self, codes: tuple[float, ...]) -> bool:
        """Whether the first column says how many items each user rated, as Jester's does."""
        return len(self.rows) > 2 and all(
            row[0] == str(sum(c not in UNRATED and _number(c) not in codes for c in row[1:]))
            for row in self.rows
        )

    def odd_columns(self) -> list[int]:
        """Those that seem to describe the user, by their name or by their values."""
        if not self.names:
            return []
        cells = {
            at: [c for c in column_of(self.rows, at) if c not in UNRATED] for at in self.columns
        }
        numbers = {at: [n for c in cells[at] if (n := _number(c)) is not None] for at in cells}
        top = max(median([max(found) for found in numbers.values() if found] or [1]), 1)

        def is_odd(at: int, name: str) -> bool:
            is_full = 2 * len(cells[at]) > len(self.rows)
            if SUMMARY.fullmatch(name):  # or else it is a title
                return at in (self.columns[0], self.columns[-1]) or is_full
            if _ATTRIBUTE.fullmatch(name) or (
                naming.best_named("user", [name]) and naming.is_certain("user", name)
            ):
                return True
            return is_full and (not numbers[at] or median(numbers[at]) > 2 * top)

        return [at for at in self.columns if is_odd(at, self.names[at])]


def _is_title(row: list[str], width: int, sample: Sample) -> bool:
    is_short = len(row) < width - 1 if sample.separator == " " else len(trimmed(row)) == 1
    is_level = len(row) > 2 and not row[0] and len(set(trimmed(row)[1:])) == 1  # of a pivot table
    return bool(REMARK.match(row[0])) or is_level or (is_short and not row[0].isdecimal())


def _is_header(name: str, row: list[str], below: Rows, options: ReadOptions) -> bool:
    if options.header:
        return options.header == "yes"
    has_ids = options.layout != "matrix"
    if has_ids and (not row[0] or (len(row[0]) > 1 and naming.roles_named(row[:1]))):
        return True
    cells = trimmed(row[has_ids:])
    if not all(map(_is_cell_of_ratings, cells)):
        return sum(map(_is_cell_of_ratings, cells)) <= len(cells) / 2
    if has_ids and not row[0].isdecimal() and are_integers(column_of(below, 0)):
        return True
    if not (all(map(str.isdecimal, cells)) and len(set(cells)) == len(cells) > 2):
        return False
    seen = {cell for later in below for cell in later[has_ids:]}
    if len(below) > _MOST_LEVELS >= len(seen) and 2 * len(set(cells) - seen) > len(cells):
        return True
    if options.layout and (counts_up(cells) or seen.isdisjoint(cells)):
        raise DataError(
            f"{name} starts with {naming.listed(row)}, which may be the items' ids or a user's "
            "ratings. Say which with --header yes or --header no."
        )
    return False
