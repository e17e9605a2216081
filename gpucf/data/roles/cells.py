"""Says what a cell of a table holds, from its text."""

import re
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

from gpucf.data.time_units import UNITS

MISSING = {"NA", "N/A", "n/a", "NaN", "nan", "inf", "NULL", "null", "None", "\\N", "<NA>"}
MISSING |= {"#N/A", "#VALUE!", "#REF!", "#DIV/0!", "#NAME?", "#NUM!"}
_POINT = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?")
_GROUPED = {
    "point": re.compile(r"[+-]?[1-9]\d{0,2}([, '\xa0\u202f]\d{3})+(\.\d*)?"),
    "comma": re.compile(r"[+-]?[1-9]\d{0,2}([. '\xa0\u202f]\d{3})+(,\d*)?"),
}
MONTHS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
_DATE = re.compile(
    r"\d{4}([-/.])\d\d?\1\d\d?(?!\d)|\d\d?([-/.])\d\d?\2(\d{4}|\d\d)\b(?!\.\d)|\d\d \d\d?, \d{4}|"
    rf"([a-z]+,? )?(\d\d?(st|nd|rd|th)?[-/. ]*|\d{{4}}[-/ ])({MONTHS})[a-z]*[-/., ]*\d\d|"
    rf"([a-z]+,? )?({MONTHS})[a-z]*[-/. ]+\d\d?(st|nd|rd|th)?[-/, ]+\d\d|"
    rf"({MONTHS})[a-z]*[-/., ]+\d{{4}}$|(19|20)\d\d-[01]\d$|\d{{4}}年\d\d?月\d\d?日",
    re.I,
)
_COMPACT_DATE = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d")
TOTAL = re.compile(r"(grand |sub)?totals?:?|sum|average|mean", re.I)
TRUTH = {"true": 1.0, "false": 0.0}
SAMPLE = 200  # rows
A_DATE = "1970-01-01"  # stands for typed dates, which need a time zone database to be spelled
Rows = list[list[str]]


def readings(text: str) -> dict[str, float]:
    """The number that `text` spells, under each decimal mark that makes it one."""
    found = {}
    text = text.replace("\u2212", "-")
    for mark, own, other in (("point", ".", ","), ("comma", ",", ".")):
        if _GROUPED[mark].fullmatch(text):
            found[mark] = float(re.sub(rf"[^\d{own}-]", "", text).replace(own, "."))
        elif other not in text and _POINT.fullmatch(text.replace(own, ".")):
            found[mark] = float(text.replace(own, "."))
    return found


def is_number(text: str) -> bool:
    return text.isdecimal() or bool(_POINT.fullmatch(text) or readings(text))


def is_date(text: str) -> bool:
    return bool(_DATE.match(text))


def is_moment(text: str) -> bool:
    """A date, or a number that is large enough to be a timestamp."""
    if is_date(text) or _COMPACT_DATE.fullmatch(text):
        return True
    return len(text) > 4 and readings(text).get("point", 0) >= 1e8


def is_timestamp(text: str) -> bool:
    """A date, 20240601, or the seconds, ms, µs or ns from 1970 to a day from 1995 to 2039."""
    if is_date(text) or _COMPACT_DATE.fullmatch(text.removesuffix(".0")):
        return True
    number = float(text) if _POINT.fullmatch(text) else 0
    return any(7.9e8 < number / unit < 2.2e9 for unit in UNITS)


def is_fraction(text: str) -> bool:
    return bool(re.fullmatch(r"-?\d{1,3}[.,]\d*[1-9]0*", text))


def column_of(rows: Rows, at: int) -> list[str]:
    return [row[at] for row in rows if at < len(row) and row[at] and row[at] not in MISSING]


class Cells:
    """The first cells of a table's columns, as text. Calling it leaves out the empty ones."""

    def __init__(self, values_of: Callable[[int], Iterable[Any]]) -> None:
        self.by_row = cache(lambda at: [_cell(value) for value in values_of(at)])

    def __call__(self, at: int) -> list[str]:
        return list(filter(None, self.by_row(at)))

    @classmethod
    def of_rows(cls, rows: Rows) -> "Cells":
        return cls(lambda at: (row[at] if at < len(row) else "" for row in rows))


def _cell(value: Any) -> str:
    text = str(value)
    return "" if text in MISSING or text == "NaT" else text


def mostly(test: Callable[[str], object], cells: list[str], share: float = 0.7) -> bool:
    return bool(cells) and sum(bool(test(cell)) for cell in cells) >= share * len(cells)


def shown(text: str) -> str:
    """A user's text, short and printable enough for a message."""
    cut = text if len(text) <= 60 else text[:57] + "..."
    return '"' + "".join(c if c.isprintable() else repr(c)[1:-1] for c in cut) + '"'
