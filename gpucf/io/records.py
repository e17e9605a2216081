"""Splits lines into cells with the standard library, and reads a rating or an id from one."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from decimal import Decimal
from functools import lru_cache, partial
from itertools import islice
from typing import NamedTuple

from gpucf.data.roles.cells import TRUTH, readings, shown

LONGEST_LINE = 1 << 21
UNIT = "\x1f"  # stands in for "::", as parsers take separators of one character
OFTEN_UNQUOTED = ("\t", "|", "::")  # with these separators, a quote may be plain text
UNPAIRED = "its quotes do not pair up"
SHORTEST_CODE = 10  # among ids this long, such as UUIDs, NULL is no one's name
FLOAT_ID = r"-?(0|[1-9][0-9]*)\.0+|-?[0-9](\.[0-9]+)?[eE]\+[0-9]{1,2}"
# What database shells and Markdown draw around a table: rules, and a count of its rows.
_BORDER = re.compile(
    r"([-+|](?=.*--)[-+|,;:\s]*|\(\d+ rows?( affected)?\)|\d+ rows? (in set \(.*\)|selected\.))\s*"
)


class Record(NamedTuple):
    line: int  # from 0
    cells: list[str] | None  # None: its quotes do not pair up


def delimiter_of(separator: str) -> str:
    return UNIT if separator == "::" else separator


def split_lines(text: str) -> list[str]:
    return io.StringIO(text, newline="").readlines()


def records(lines: list[str], separator: str) -> Iterator[Record]:
    """The records that are neither blank nor a table's border, with their cells trimmed."""
    if csv.field_size_limit() < LONGEST_LINE:
        csv.field_size_limit(LONGEST_LINE)
    delimiter = delimiter_of(separator)

    def prepared(line: str) -> str:
        line = line.removeprefix("\ufeff").removesuffix("\x1a\n")  # an old end-of-file mark
        if separator == " ":
            return line.replace("\t", " ").strip() + "\n"
        return line.replace("::", UNIT) if separator == "::" else line

    parse = partial(csv.reader, delimiter=delimiter, skipinitialspace=True, strict=True)

    def misquoted(line: str) -> list[str] | None:
        if '\\"' in line:  # Spark and MySQL put a backslash before a quote within quotes
            with suppress(csv.Error):
                return next(parse([line], escapechar="\\"))
        return line.split(delimiter) if separator in OFTEN_UNQUOTED else None

    def swallowed(row: list[str], spanned: list[str]) -> bool:
        """Whether two stray quotes have made one cell of lines that are each a whole row."""
        is_even = len({line.count(separator) for line in spanned if line.strip()}) == 1
        return is_even and any(delimiter in cell and "\n" in cell for cell in row)

    start = 0
    while start < len(lines):
        reader = parse(prepared(lines[at]) for at in range(start, len(lines)))
        base = start
        try:
            for row in reader:
                end = base + reader.line_num
                may_be_stray = end > start + 1 and separator in OFTEN_UNQUOTED
                if may_be_stray and swallowed(row, lines[start:end]):
                    raise csv.Error
                cells = [cell.strip() for cell in row]
                if any(cells) and not _BORDER.fullmatch(lines[start]):
                    yield Record(start, cells)
                start = end
        except csv.Error:
            found = misquoted(prepared(lines[start]))
            yield Record(start, found and [cell.strip() for cell in found])
            start += 1


def first_cells(data: bytes, separator: str) -> list[str] | None:
    lines = split_lines(data.lstrip(b"\r\n")[:4096].decode(errors="replace"))
    return next((record.cells for record in islice(records(lines, separator), 1)), None)


def rating_of(text: str, decimal: str | None, stated: bool) -> float:
    """`decimal` is the file's mark, if known; `stated`, whether the user gave it."""
    if text.lower() in TRUTH:
        return TRUTH[text.lower()]
    found = readings(text)
    # 1.234 is plain unless the file has decimal commas; 1,234 is plain only if it has.
    is_plain = stated or ("," in text) == (decimal == "comma")
    if len(set(found.values())) > 1 and not is_plain:
        raise ValueError(
            f"the rating {shown(text)} may have a decimal mark or a thousands mark; "
            "say which with --decimal point or --decimal comma"
        )
    value = found.get(decimal or "point")
    if value is None and not stated:
        value = next(iter(found.values()), None)
    if not text:
        raise ValueError("the rating is empty")
    if value is None:
        raise ValueError(f"the rating {shown(text)} is not a number")
    if abs(value) > 3.4e38:
        raise ValueError(f"the rating {shown(text)} is too large")
    return value


def rating_reader(decimal: str | None, stated: bool) -> Callable[[str], float]:
    """`rating_of` for one file, whose values mostly recur."""
    return lru_cache(1 << 12)(partial(rating_of, decimal=decimal, stated=stated))


def whole_id(text: str, name: str) -> str:
    """The integer that a tool wrote as 42.0 or 1e+05."""
    number = Decimal(text)
    _, digits, exponent = number.as_tuple()
    assert isinstance(exponent, int)
    if (exponent > 0 and len(digits) > 1) or abs(number) >= 2**53:
        raise ValueError(f"the {name} {shown(text)} was saved as a float, and has lost digits")
    return str(int(number)) if number == int(number) else text
