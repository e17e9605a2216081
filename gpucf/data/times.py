"""Reads timestamps that are written as text."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpucf.data.arrays import flags_from_arrow, from_arrow, to_arrow
from gpucf.data.roles.cells import MONTHS

PLAIN_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
_ISO_DATE, _ISO_CLOCK = r"\d{4}-\d\d-\d\d", r"[T ]\d\d:\d\d(:\d\d(\.\d{1,6})?)?"
_ISO_ZONE = r"(Z|[+-]\d\d(:?\d\d)?)"
# The spellings that Arrow can cast, and the type of each.
_KINDS = {
    PLAIN_NUMBER: pa.float64(),
    f"^{_ISO_DATE}({_ISO_CLOCK})?$": pa.timestamp("us"),
    f"^{_ISO_DATE}{_ISO_CLOCK}{_ISO_ZONE}$": pa.timestamp("us", "UTC"),
}
# Other spellings that have only one meaning, each rewritten towards ISO 8601.
_REWRITES = [
    (r"^(\d{5,}),(\d+)$", r"\1.\2"),  # a spreadsheet's day number, with a decimal comma
    (r"^(\d{1,3})[,.\pZ](\d{3})[,.\pZ](\d{3})(?:[,.\pZ](\d{3}))?$", r"\1\2\3\4"),  # thousands marks
    (r"^(\d\d) (\d\d?), (\d{4})$", r"\3-\1-\2"),  # Amazon's reviewTime
    (r"^(\d{4}-\d\d)$", r"\1-01"),
    (r"^(\d{4})[/.](\d\d?)[/.](\d\d?)", r"\1-\2-\3"),
    (r"^(\d\d?)\.(\d\d?)\.(\d{4})", r"\3-\2-\1"),
    (r"^(\d{4})-(\d)-", r"\1-0\2-"),
    (r"^(\d{4}-\d\d)-(\d)\b", r"\1-0\2"),
    (r"(?i) 12(:[\d:.]+ ?[AP]M)$", r" 00\1"),
    (r"(?i) ?[AP]M$", ""),
    (r" (\d):", r" 0\1:"),
    (r"(\.\d{6})\d+", r"\1"),
    (r" ?(UTC|GMT)$", "Z"),
    (r" ([+-]\d\d:?\d\d)$", r"\1"),
]
_MONTH, _DAY = rf"({MONTHS})[a-z]*\.?", r"(\d\d?)(?:st|nd|rd|th|\.)?"
# Dates that name their month, rewritten by way of "14 Mar 2024" to "2024-3-14".
_MONTH_REWRITES = [
    (r"(?i)^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +", ""),
    (rf"(?i)^{_MONTH} +(\d\d?) ([\d:]+(?: \S+)?) (\d{{4}})$", r"\2 \1 \4 \3"),  # as `date` prints
    (rf"(?i)^{_MONTH}[-/ ]+{_DAY}[-/, ]+(\d\d)", r"\2 \1 \3"),
    (rf"(?i)^(\d{{4}})[-/ ]{_MONTH}[-/ ](\d\d?)", r"\3 \2 \1"),
    (rf"(?i)^{_MONTH}[-/, ]+(\d{{4}})$", r"1 \1 \2"),
    (rf"(?i)^{_DAY}(?: of)?[-/ ]*{_MONTH}[-/, ]*(\d\d)", r"\1 \2 \3"),
    (r"^(\d\d? \pL+) (69|[7-9]\d)\b", r"\1 19\2"),  # years of two digits, as POSIX reads them
    (r"^(\d\d? \pL+) (\d\d)\b", r"\1 20\2"),
    (r"^(\d\d? \pL+ \d{4})(?:,? at |, |:)", r"\1 "),
    *(
        (rf"(?i)^(\d\d?) {month} (\d{{4}})", rf"\2-{number}-\1")
        for number, month in enumerate(MONTHS.split("|"), 1)
    ),
]
# Hours from UTC, as RFC 2822 has them, and those of Central Europe.
_ZONES = {"EDT": -4, "EST|CDT": -5, "CST|MDT": -6, "MST|PDT": -7, "PST": -8, "CET": 1, "CEST": 2}
_RARE = r"年|GMT[+-]|[SDE]T$"  # one search spares most files the rewrites below
_RARE_REWRITES = [
    (r"^(\d{4})年(\d\d?)月(\d\d?)日", r"\1-\2-\3"),
    (r" GMT([+-]\d{4})( \(.*\))?$", r" \1"),  # as JavaScript prints
    *((rf"(\d) ({zones})$", rf"\1 {hours:+03}00") for zones, hours in _ZONES.items()),
]


def parse_times(text: Any) -> np.ndarray:
    """Numbers as they are, and dates as seconds since 1970.

    Anything else is NaN, and so is 01/02/2024 unless another date shows which part is the day.
    That is an error only where the order matters.
    """
    if not text.null_count:
        for kind in _KINDS.values():
            try:
                _seconds(text[:1], kind)  # a cast that fails is slow on a whole column
                return _seconds(text, kind)
            except pa.ArrowInvalid:
                continue
    encoded = pc.dictionary_encode(text, null_encoding="encode")
    distinct = pc.utf8_trim_whitespace(encoded.dictionary)
    afternoon = flags_from_arrow(pc.ends_with(distinct, "PM", ignore_case=True))
    names_months = pc.match_substring_regex(distinct, MONTHS, ignore_case=True).true_count
    rewrites = _day_and_month(distinct) + (_MONTH_REWRITES if names_months else []) + _REWRITES
    if pc.match_substring_regex(distinct, _RARE).true_count:
        rewrites = _RARE_REWRITES + rewrites
    for pattern, replacement in rewrites:
        distinct = pc.replace_substring_regex(distinct, pattern, replacement)
    times = np.full(len(distinct), np.nan)
    known = flags_from_arrow(distinct.is_valid())
    for pattern, kind in _KINDS.items():
        fits = known & flags_from_arrow(pc.match_substring_regex(distinct, pattern))
        times[fits] = _seconds_or_nan(distinct.filter(to_arrow(fits)), kind)
    times[afternoon] += 12 * 3600
    return times[from_arrow(encoded.indices, np.int32)]


def _day_and_month(text: Any) -> list[tuple[str, str]]:
    """The rewrite of dates that end in their year, if a day above 12 settles the order."""
    late_day = r"(1[3-9]|[23]\d)"
    signs = {
        r"\3-\2-\1": rf"^{late_day}[/-]\d\d?[/-]\d{{4}}",
        r"\3-\1-\2": rf"^\d\d?[/-]{late_day}[/-]\d{{4}}",
    }
    orders = [to for to, sign in signs.items() if pc.match_substring_regex(text, sign).true_count]
    if pc.match_substring_regex(text, rf"^\d\d?/{late_day}/\d\d\b").true_count:  # as in 3/14/24
        short = r"^(\d\d?)/(\d\d?)/"
        return [(rf"{short}(69|[7-9]\d)\b", r"19\3-\1-\2"), (rf"{short}(\d\d)\b", r"20\3-\1-\2")]
    return [(r"^(\d\d?)[/-](\d\d?)[/-](\d{4})", orders[0])] if len(orders) == 1 else []


def _seconds(text: Any, kind: Any) -> np.ndarray:
    if kind == pa.float64():
        return from_arrow(text.cast(kind), np.float64)
    return from_arrow(text.cast(kind), np.int64) / 1e6


def _seconds_or_nan(text: Any, kind: Any) -> np.ndarray:
    """NaN for an impossible date such as 0000-00-00, which is found by halving the column."""
    try:
        return _seconds(text, kind)
    except pa.ArrowInvalid:
        half = len(text) // 2
        if half == 0:
            return np.full(1, np.nan)
        return np.concatenate([_seconds_or_nan(part, kind) for part in (text[:half], text[half:])])
