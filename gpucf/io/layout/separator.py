"""Finds what separates the columns of a text file."""

import re
from dataclasses import dataclass

from gpucf.data.roles.cells import is_number, shown
from gpucf.data.roles.names import roles_named
from gpucf.errors import DataError
from gpucf.io.layout.sample import REMARK, body_of, numeric_columns, rows_of, usual_width

# Of two that fit equally well, the earlier is less likely to occur within a cell.
SEPARATORS = {
    "::": '"::"',
    "\t": "tabs",
    ";": "semicolons",
    "|": "pipes",
    ",": "commas",
    "\x01": "the character 0x01",
    " ": "spaces",
}


@dataclass
class _Reading:
    """What the first lines look like when they are cut at `mark`."""

    mark: str
    lines: list[str]

    def __post_init__(self) -> None:
        rows = rows_of(self.lines, self.mark)[1]
        rows = [row for row in rows if not REMARK.match(row[0])] or rows
        self.body = body_of(rows)
        self.width = usual_width(self.body)
        self.fits = 2 * sum(len(row) > 1 for row in self.body) >= len(self.body) > 0
        self.is_even = all(len(row) == self.width for row in rows[len(rows) // 4 :])
        self.numeric = len(numeric_columns(self.body)) if self.fits else 0
        self.is_table = self.width >= 3 and self.numeric > 0
        self.is_named = any(
            1 < len(row) <= self.width and roles_named(row[:64]) >= min(len(row), 3)
            for row in rows[:10]
        )

    def merit(self) -> tuple[bool, ...]:
        return self.is_named, self.is_table, self.is_even, self.numeric > 0


def find_separator(name: str, lines: list[str]) -> str:
    if declared := re.fullmatch(r'\ufeff?"?sep=(.)"?\s*', lines[0]):
        return declared[1]
    text = "".join(lines)
    present = [mark for mark in SEPARATORS if mark in text or (mark == " " and "\t" in text)]
    fitting = {mark: reading for mark in present if (reading := _Reading(mark, lines)).fits}
    if not fitting:
        raise DataError(
            f"{name} has only one column, or an unusual separator: it starts with "
            f"{shown(text.strip())}. Write user,item,rating on each line, or pass --separator."
        )
    blanks = fitting.pop(" ", None)
    best = max(fitting.values(), key=_Reading.merit, default=None)
    return " " if best is None or (blanks and _blanks_win(name, blanks, best)) else best.mark


def _blanks_win(name: str, blanks: _Reading, other: _Reading) -> bool:
    """Spaces also occur within ids, so they separate only where the other mark plainly does not."""
    cells = [cell for row in blanks.body for cell in row]
    if other.mark == "\t":
        ragged = any(not cell or " " in cell for row in other.body for cell in row[:3])
        is_plain = all(map(is_number, cells)) or (blanks.is_table and not other.is_even)
        return ragged and blanks.is_even and blanks.width in (3, 4) and is_plain
    if blanks.is_named != other.is_named:
        return blanks.is_named
    if other.mark == "," and blanks.width >= 3:
        in_ids = any("," in cell for row in blanks.body for cell in row[:2])
        if not in_ids and all(is_number(cell) for cell in cells if "," in cell):
            return True  # decimal commas
    if not (blanks.is_even and blanks.is_table) or (other.numeric and other.is_even):
        return False
    if any(cell.endswith(other.mark) for cell in cells):
        return False
    if blanks.numeric > 1 or not other.is_even:
        return not other.is_table
    if len(blanks.body) > 1 and len({row[0] for row in blanks.body}) == 1:
        return False  # as in "user 1,item 5"
    raise DataError(
        f"{name} could be separated by spaces or by {SEPARATORS[other.mark]}. "
        "Say which with --separator."
    )
