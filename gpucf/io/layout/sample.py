"""Views of a file's first rows, for working out its layout."""

import re
from collections import Counter
from typing import NamedTuple

from gpucf.data.roles.cells import Rows, column_of, is_number, mostly, readings, shown
from gpucf.errors import DataError
from gpucf.io.records import FLOAT_ID, SHORTEST_CODE, records

REMARK = re.compile(r"\ufeff?(#(?!N/A|[A-Z/0]+[!?])|%|//|```)")  # but no spreadsheet's error
_WHOLE = re.compile(rf"-?\d+|{FLOAT_ID}")


class Sample(NamedTuple):
    name: str
    separator: str
    lines: list[int]  # of each row, from 0
    rows: Rows


def usual_width(rows: Rows) -> int:
    return max(Counter(map(len, rows)).items(), key=lambda pair: pair[::-1])[0] if rows else 0


def body_of(rows: Rows) -> Rows:
    """Rows that lie below any title or header."""
    return rows[len(rows) // 2 :][-30:]


def numeric_columns(rows: Rows) -> list[int]:
    width = min(usual_width(rows), 64)
    return [at for at in range(width) if mostly(is_number, column_of(rows, at), 0.5)]


def rows_of(lines: list[str], separator: str) -> tuple[list[int], Rows]:
    """A line with broken quotes becomes a lone number, which is never skipped as a title."""
    found = list(records(lines, separator))
    return [line for line, _ in found], [cells or ["0"] for _, cells in found]


def trimmed(row: list[str]) -> list[str]:
    """Without the empty cells at its end, with which a spreadsheet fills short rows."""
    return row[: max((at + 1 for at, cell in enumerate(row) if cell), default=0)]


def are_integers(cells: list[str]) -> bool:
    return mostly(_WHOLE.fullmatch, cells)


def are_codes(cells: list[str]) -> bool:
    lengths = set(map(len, cells))
    return len(set(cells)) > 2 and len(lengths) == 1 and min(lengths) >= SHORTEST_CODE


def find_decimal(name: str, cells: list[str], separator: str) -> str | None:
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
