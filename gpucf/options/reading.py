"""The options of reading."""

import codecs
import dataclasses
import math
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

from gpucf.options.declare import SWITCH, Options, Rule, one_of, option

Columns = tuple[str | int, ...]
Missing = float | Sequence[float] | str | None  # the codes for "not rated", "none", or not stated
Events = Mapping[str, float] | str | None  # weights by name, or as "view=1,purchase=10"


def _listed(value: Any) -> Columns:
    parts = [part.strip() for part in value.split(",")] if isinstance(value, str) else value
    return tuple(part if isinstance(part, str) else int(part) for part in parts)


def _are_columns(value: Any) -> bool:
    if not isinstance(value, str | list | tuple):
        return False
    if not all(isinstance(part, str | numbers.Integral) for part in value):
        return False
    parts = _listed(value)
    named = [part for part in parts if part != ""]
    return 2 <= len(parts) <= 4 and "" not in parts[:2] and len(set(named)) == len(named)


def _is_encoding(value: Any) -> bool:
    try:
        return isinstance(value, str) and "a".encode(value).decode(value) == "a"
    except (LookupError, ValueError):
        return False


def missing_codes(missing: Missing) -> tuple[float, ...]:
    if missing is None or (isinstance(missing, str) and missing == "none"):
        return ()
    parts: Any = missing.split(",") if isinstance(missing, str) else missing
    return tuple(sorted(set(map(float, parts if isinstance(parts, list | tuple) else [parts]))))


def _are_codes(value: Any) -> bool:
    parts = value if isinstance(value, list | tuple) else [value]
    if any(isinstance(part, bool) or not isinstance(part, str | numbers.Real) for part in parts):
        return False
    try:
        return all(math.fabs(code) < 3e38 for code in missing_codes(value))
    except (ValueError, OverflowError):
        return False


def event_name(event: object) -> str:
    return str(event).strip().casefold()


def _weights(value: Any) -> list[tuple[str, float]]:
    is_text = isinstance(value, str)
    pairs = [part.rsplit("=", 1) for part in value.split(",")] if is_text else value.items()
    return [(event_name(name), float(weight)) for name, weight in pairs]


def _are_weights(value: Any) -> bool:
    try:
        weights = _weights(value)
    except (AttributeError, TypeError, ValueError, OverflowError):
        return False
    are_valid = all(name and 0 <= weight < 1e15 for name, weight in weights)
    return are_valid and len(dict(weights)) == len(weights) and any(dict(weights).values())


def _separator(value: str) -> str:
    return {"tab": "\t", "\\t": "\t", "space": " "}.get(value, value)


COLUMNS = Rule(
    "two to four different names or positions, as in user,item,rating or 1,2,3",
    _are_columns,
    normalise=_listed,
    metavar="USER,ITEM,RATING[,TIME]",
)
DUPLICATES = one_of("auto", "latest", "mean", "sum", "error")
MISSING = Rule(
    'the numbers that stand for "not rated", such as 99 or 98,99, or none',
    _are_codes,
    normalise=lambda value: missing_codes(value) or "none",
    metavar="VALUE[,VALUE]|none",
)
EVENTS = Rule(
    "a weight of 0 or more for each event, not all 0, as in view=1,addtocart=3,purchase=10",
    _are_weights,
    normalise=lambda value: dict(_weights(value)),
    metavar="NAME=WEIGHT,...",
)
ENCODING = Rule(
    "the name of a text encoding, such as utf-8, utf-16 or cp1252",
    _is_encoding,
    normalise=lambda value: codecs.lookup(value).name,
    metavar="NAME",
)
SEPARATOR = Rule(
    "one ASCII character, or ::, tab or space",
    lambda value: (
        isinstance(value, str)
        and (value == "::" or len(_separator(value)) == 1)
        and value.isascii()
        and value not in '"\r\n\0'
    ),
    normalise=_separator,
    metavar="TEXT",
)


@dataclasses.dataclass(kw_only=True, eq=False)
class ReadOptions(Options):
    """How to read ratings. What is left at None is worked out from the file."""

    columns: Columns | None = option(
        None, COLUMNS, "columns to read, by name or by position from 1; two mean clicks"
    )
    layout: str | None = option(
        None,
        one_of("long", "lists", "wide", "matrix"),
        "what a line holds: one rating; a user and their items; a user and a cell for each item; "
        "or those cells alone",
    )
    duplicates: str = option(
        "auto",
        DUPLICATES,
        "what to do with a pair that occurs twice; auto sums counts, else latest",
    )
    missing: Missing = option(
        None, MISSING, 'codes for "not rated", whose rows are dropped; or none, if there is none'
    )
    events: Any = option(
        None, EVENTS, "what each kind of event weighs, as in view=1,purchase=10 (default: 1 each)"
    )
    encoding: str = option("utf-8", ENCODING, "encoding of a text file")
    skip_bad_lines: bool = option(False, SWITCH, "skip and count malformed lines")
    separator: str | None = option(None, SEPARATOR, "what stands between columns")
    header: str | None = option(None, one_of("yes", "no"), "whether the first row names columns")
    decimal: str | None = option(
        None, one_of("point", "comma"), "decimal mark, for ratings such as 1,234"
    )
