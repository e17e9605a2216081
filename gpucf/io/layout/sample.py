"""Views of a file's first rows, for working out its layout."""

import re
from collections import Counter

from gpucf.data.roles.cells import Rows, column_of, is_number, mostly
from gpucf.io.records import records

REMARK = re.compile(r"\ufeff?(#(?!N/A|[A-Z/0]+[!?])|%|//|```)")  # but no spreadsheet's error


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
