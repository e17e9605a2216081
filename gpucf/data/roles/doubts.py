"""Compares columns in the first rows, to see whether the one taken for an id may be wrong."""

from collections.abc import Sequence

from gpucf.data.roles.cells import Cells

_ENOUGH_REPEATS = 10


def _repeats(cells: Cells, key: Sequence[int], column: int) -> tuple[int, int]:
    """How many rows repeat an earlier row's `key`, and how many of those differ in `column`."""
    first: dict[tuple[str, ...], str] = {}
    repeats = differ = 0
    for row in zip(*map(cells.by_row, (*key, column)), strict=False):
        if row[:-1] in first:
            repeats += 1
            differ += first[row[:-1]] != row[-1]
        else:
            first[row[:-1]] = row[-1]
    return repeats, differ


def varies_within(cells: Cells, key: int, column: int) -> bool:
    return _repeats(cells, [key], column)[1] > 0


def describes(cells: Cells, key: int, column: int) -> bool:
    """Whether `column` is shown to follow from `key`, as a director does from a film."""
    repeats, differ = _repeats(cells, [key], column)
    return repeats >= _ENOUGH_REPEATS and not differ


def tells_apart(cells: Cells, pair: Sequence[int], column: int) -> bool:
    """Whether `column` may differ between the rows of one `pair` of ids."""
    repeats, differ = _repeats(cells, pair, column)
    if repeats and (differ or repeats >= _ENOUGH_REPEATS):
        return 4 * differ >= repeats
    # In a shuffled file, the rows of a pair lie far apart.
    return bool(cells(column)) and not any(describes(cells, key, column) for key in pair)
