"""Judges a line with more or fewer columns than the rest: could a used value have moved?"""

from dataclasses import dataclass

from gpucf.data.roles.cells import MISSING, TRUTH, Rows, is_moment, is_number
from gpucf.io.layout.sample import usual_width


def _kind(cell: str) -> str:
    if is_moment(cell):
        return "time"
    return "number" if is_number(cell) or cell.lower() in TRUTH else "text"


@dataclass(frozen=True)
class ColumnKinds:
    """What the first lines hold from the last used column on. A shift always reaches that one."""

    last: int
    usual_width: int
    kinds: tuple[frozenset[str], ...]  # of the cells of that column, and of each later one

    @classmethod
    def of(cls, rows: Rows, last: int, width: int) -> "ColumnKinds":
        usual = usual_width(rows)
        even = [row for row in rows if len(row) in (width, usual)]
        columns = ({row[at] for row in even if at < len(row)} for at in range(last, width))
        kinds = (frozenset(map(_kind, cells - MISSING - {""})) for cells in columns)
        return cls(last, usual, tuple(kinds))

    def may_have_moved(self, cells: list[str]) -> bool:
        """`cells` reach the last used column, but are not as many as the columns."""
        own, *later = self.kinds
        cell, extra = cells[self.last], len(cells) - self.last - len(self.kinds)
        if extra < 0:  # the cell may have come from a later column
            return any(kinds and (not cell or _kind(cell) in kinds) for kinds in later[:-extra])
        if len(cells) == self.usual_width and not any(cells[-extra:]):
            return False  # every line ends in a separator
        # The true value may have been pushed to a later cell, or be cut in two.
        pushed = {_kind(text) for text in cells[self.last + 1 :][:extra] if text}
        if "text" in own or not own:
            return bool(pushed)
        return bool(pushed & own) or (bool(cell) and _kind(cell) not in own)
