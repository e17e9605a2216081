"""Reads the cells of a feature table as numbers, dates or tags.

Every column is first written as text, so that a CSV file, Parquet and a data frame agree.
"""

import re
import unicodedata
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpucf.data.arrays import Text, flags_from_arrow, from_arrow, one_chunk, to_arrow
from gpucf.data.roles.cells import MISSING, TRUTH, is_date, mostly, readings, shown
from gpucf.data.times import PLAIN_NUMBER, parse_times
from gpucf.data.twins import SAVED_AS_FLOAT
from gpucf.errors import DataError

_TAG = "\x02"  # comes before each tag of a list whose tags are already told apart
_SEPARATORS = "|;,"  # an earlier one is less likely to be part of a tag
_BRACKETED = r"(?s)^\[.*\]$|^\{.*\}$"
_LIST = f"^{_TAG}|{_BRACKETED}"  # a cell that needs no separator
_ELEMENT = r"""\s*(?:'((?:[^'\\]|\\.)*)'|"((?:[^"\\]|\\.)*)"|([^,]+))\s*,?"""
_TRUTH = TRUTH | {"yes": 1.0, "no": 0.0, "y": 1.0, "n": 0.0}
_SAMPLE = 200


def strings(values: Any) -> Any:
    return Text.of_strings(list(values)).to_arrow()


def matches(text: Any, pattern: str) -> np.ndarray:
    return flags_from_arrow(pc.match_substring_regex(text, pattern))


def places_in(text: Any, values: Any) -> np.ndarray:
    """The place of each string among the strings `values`, or -1."""
    found = pc.index_in(text, values if isinstance(values, pa.Array) else strings(values))
    return np.where(flags_from_arrow(found.is_valid()), from_arrow(found, np.int32), -1)


def as_text(column: Any) -> Any:
    """An Arrow column of any type as large strings, which are empty where it has no value."""
    column = one_chunk(column)
    empty, tag = strings(["", _TAG])
    if pa.types.is_dictionary(column.type):
        text = as_text(column.dictionary).take(column.indices)
    elif hasattr(column, "value_lengths"):
        offsets = np.zeros(len(column) + 1, np.int64)
        lengths = column.value_lengths().cast(pa.int64())
        offsets[1:] = np.cumsum(from_arrow(lengths.fill_null(to_arrow(offsets)[0]), np.int64))
        tags = pc.binary_join_element_wise(tag, as_text(column.flatten()), empty)
        text = pc.binary_join(pa.LargeListArray.from_arrays(to_arrow(offsets), tags), empty)
    elif pa.types.is_timestamp(column.type):  # spelling a zone needs a time zone database
        text = column.cast(pa.timestamp(column.type.unit)).cast(pa.large_string())
    elif pa.types.is_floating(column.type):
        text = _float_text(column)
    else:
        try:
            text = column.cast(pa.large_string())
        except pa.ArrowException:
            text = strings("" if cell is None else str(cell) for cell in column.to_pylist())
    return pc.utf8_trim_whitespace(text.fill_null(empty))


def _float_text(column: Any) -> Any:
    """pandas holds integers as floats once one is missing, and Arrow would write them as 1e+10."""
    numbers = from_arrow(column.cast(pa.float64()), np.float64)
    is_whole = (np.abs(numbers) < 2**53) & (numbers == np.trunc(numbers))
    whole = to_arrow(np.where(is_whole, numbers, 0).astype(np.int64)).cast(pa.large_string())
    text = pc.if_else(to_arrow(is_whole), whole, column.cast(pa.large_string()))
    return pc.if_else(pc.is_finite(column), text, strings([""])[0])


def _distinct(text: Any) -> tuple[Any, np.ndarray]:
    """The distinct values in order, and the place of each string among them: -1 if missing."""
    encoded = text.dictionary_encode()
    spelled = pc.utf8_trim_whitespace(encoded.dictionary)
    spelled = pc.replace_substring_regex(spelled, SAVED_AS_FLOAT, r"\1")
    values = spelled.filter(to_arrow(places_in(spelled, ["", "NaT", *MISSING]) < 0)).unique().sort()
    return values, places_in(spelled, values)[from_arrow(encoded.indices, np.int32)]


@dataclass(frozen=True)
class Tags:
    """The tags of a column, in the order of its rows. A row may have one twice."""

    names: Any  # distinct and in order
    rows: np.ndarray
    places: np.ndarray  # among `names`


class Column:
    """A column as its distinct values, so that each is parsed once however many ids have it."""

    def __init__(self, name: str, values: Any, places: np.ndarray) -> None:
        self.name, self.values = name, values
        self.places = places  # of each row among `values`, or -1

    @classmethod
    def of_text(cls, name: str, text: Any) -> "Column":
        return cls(name, *_distinct(text))

    @cached_property
    def rows(self) -> np.ndarray:
        """The rows that have a value."""
        return np.flatnonzero(self.places >= 0)

    @cached_property
    def counts(self) -> np.ndarray:
        """How many rows have each value."""
        return np.bincount(self.places[self.rows], minlength=len(self.values))

    @cached_property
    def numbers(self) -> np.ndarray:
        """The number that each value spells, or NaN. True is 1, and $5 and 5% are 5."""
        numbers = np.full(len(self.values), np.nan)
        is_plain = matches(self.values, PLAIN_NUMBER)
        plain = self.values.filter(to_arrow(is_plain))
        numbers[is_plain] = from_arrow(plain.cast(pa.float64()), np.float64)
        spelled = matches(self.values, r"^[-+\x{2212}\p{Sc}\pZ]*\d[\d.,'\pZ]*[%\p{Sc}]?$")
        if (spelled & ~is_plain).any():
            bare = pc.replace_substring_regex(self.values, r"\pZ*[%\p{Sc}]\pZ*", "")
            found = list(map(readings, bare.filter(to_arrow(spelled)).to_pylist()))
            mark = max(("point", "comma"), key=lambda mark: sum(mark in each for each in found))
            numbers[spelled] = [each.get(mark, np.nan) for each in found]
        is_short = np.diff(Text.of_arrow(self.values).offsets) <= len("false")
        words = pc.utf8_lower(self.values.filter(to_arrow(is_short)))
        truths = np.array([*_TRUTH.values(), np.nan])[places_in(words, _TRUTH)]
        numbers[is_short] = np.fmax(numbers[is_short], truths)
        return np.where(np.isfinite(numbers), numbers, np.nan)

    def doubtful_number(self) -> int | None:
        """The place of a value such as 1.234, unless others show whether its mark is decimal."""
        doubtful = matches(self.values, r"^\D*[1-9]\d{0,2}[.,]\d{3}\D*$")
        is_settled = (matches(self.values, "[.,]") & ~doubtful).any()
        return int(doubtful.argmax()) if doubtful.any() and not is_settled else None

    def has_dates(self) -> bool:
        sample = self.values.take(
            to_arrow(np.linspace(0, len(self.values) - 1, _SAMPLE, dtype=int))
        )
        return mostly(is_date, sample.to_pylist(), share=0.5)

    @cached_property
    def dates(self) -> np.ndarray:
        """Each value as seconds since 1970, or NaN. A year alone is its first day."""
        text = pc.replace_substring_regex(self.values, r"^(\d{4})$", r"\1-01-01")
        seconds = np.where(matches(text, PLAIN_NUMBER), np.nan, parse_times(text))
        either_way = matches(text, r"^0?[1-9]\d?[/-]0?[1-9]\d?[/-]\d\d")
        if either_way.any() and np.isnan(seconds[either_way]).all():
            raise DataError(
                f"in the column {shown(self.name)}, {shown(text[either_way.argmax()].as_py())} "
                "may have its day or its month first. Write dates as 2024-01-31."
            )
        return seconds

    def separator(self) -> str:
        """What stands between tags, if anything. A mark that few cells have is passed over."""
        is_plain = ~matches(self.values, _LIST)
        cells = {
            mark: self.counts[
                is_plain & flags_from_arrow(pc.match_substring(self.values, mark))
            ].sum()
            for mark in _SEPARATORS
        }
        return next((mark for mark in cells if 10 * cells[mark] > max(cells.values())), "")

    def tags(self, separator: str) -> Tags:
        text = self.values
        if separator:
            is_list = to_arrow(matches(text, _LIST))
            text = pc.if_else(is_list, text, pc.replace_substring(text, separator, _TAG))
        if (is_bracketed := matches(self.values, _BRACKETED)).any():
            mask = to_arrow(is_bracketed)
            text = pc.replace_with_mask(text, mask, _unbracketed(text.filter(mask)))
        lists = pc.split_pattern(text, _TAG).take(to_arrow(self.places[self.rows]))
        spellings, places = _distinct(lists.flatten())
        names, merged = _distinct(_folded(spellings))
        places = np.append(merged, -1)[places]
        rows = np.repeat(self.rows, from_arrow(lists.value_lengths(), np.int32))
        return Tags(names, rows[places >= 0], places[places >= 0])


def _folded(text: Any) -> Any:
    """One spelling for Café and CAFÉ, however the accent is encoded."""
    is_other = pc.invert(pc.string_is_ascii(text))
    others = (unicodedata.normalize("NFKC", cell) for cell in text.filter(is_other).to_pylist())
    return pc.utf8_lower(pc.replace_with_mask(text, is_other, strings(others)))


def _unbracketed(text: Any) -> Any:
    """Lists as JSON, Python, NumPy and PostgreSQL write them."""
    inner = pc.utf8_slice_codeunits(text, 1, -1)
    text = pc.replace_substring_regex(inner, _ELEMENT, _TAG + r"\1\2\3")
    escaped = pc.match_substring(text, "\\")
    plain = (
        re.sub(r"(\\u[\da-fA-F]{4})+|\\.", _unescaped, cell)
        for cell in text.filter(escaped).to_pylist()
    )
    return pc.replace_with_mask(text, escaped, strings(plain))


def _unescaped(escape: re.Match[str]) -> str:
    if escape[1]:
        return bytes.fromhex(escape[0].replace("\\u", "")).decode("utf-16-be", "replace")
    return escape[0][1]
