"""Turns a column from any library into ids, ratings or times."""

import numbers
import sys
from decimal import Decimal
from typing import Any

import numpy as np

from gpucf.data.arrays import Text, flags_from_arrow, from_arrow, one_chunk, to_arrow
from gpucf.data.roles.cells import MISSING, SAMPLE, is_timestamp, mostly
from gpucf.errors import DataError

IdColumn = np.ndarray | Text  # an array holds integers that fit int64
_TIME_TYPES = "timestamp", "date", "int", "uint", "double"  # of Arrow


class BadValueError(DataError):
    """One entry of a column cannot be used. A reader names the file and the row."""

    def __init__(self, position: int, problem: str) -> None:
        super().__init__(position, problem)
        self.position, self.problem = position, problem

    def __str__(self) -> str:
        return f"At position {self.position:,}, {self.problem}. Fix or drop that entry."


def refuse_any(flags: np.ndarray, problem: str, values: np.ndarray | None = None) -> None:
    if flags.any():
        position = int(flags.argmax())
        raise BadValueError(position, problem.format(None if values is None else values[position]))


def id_text(raw: Any, name: str = "id") -> str:
    """The one spelling of an id: 42, 42.0 and "42" give "42"."""
    if isinstance(raw, str):
        return raw
    if raw is None or type(raw).__name__ in ("NAType", "NaTType") or raw != raw:
        raise DataError(f"the {name} is missing")
    if isinstance(raw, bytes):
        try:
            return raw.decode()
        except UnicodeDecodeError:
            raise DataError(f"the {name} {raw!r} is not UTF-8 text") from None
    if isinstance(raw, float | np.floating):
        if abs(float(raw)) >= 2 ** (np.finfo(type(raw)).nmant + 1):
            raise DataError(f"the {name} {raw} is a float too large to have kept all its digits")
        return str(int(raw)) if raw == int(raw) else str(raw)
    if isinstance(raw, numbers.Integral) or (isinstance(raw, Decimal) and raw == int(raw)):
        return str(int(raw))
    if hasattr(raw, "__len__") or hasattr(raw, "__next__"):
        raise DataError(f"the {name} is a {type(raw).__name__}, not a number or a string")
    return str(raw)


def as_ids(column: Any, name: str = "id") -> IdColumn:
    if isinstance(column, Text):
        return column
    column = _plain(column, name)
    if isinstance(column, list):
        return _ids_of_objects(column, name)
    if not isinstance(column, np.ndarray):
        return _ids_of_arrow(column, name)
    if column.dtype.kind in "iu":
        fits = column.dtype != np.uint64 or column.max(initial=0) < 2**63
        if fits:
            return column.view(np.int64) if column.dtype == np.uint64 else column
        return Text.of_arrow(to_arrow(column))
    if column.dtype.kind == "f":
        exact = np.abs(column) < 2 ** (np.finfo(column.dtype).nmant + 1)
        if exact.all() and np.array_equal(whole := column.astype(np.int64), column):
            return whole
        return _ids_of_objects(list(column), name)
    return _ids_of_objects(column.tolist(), name)


def _ids_of_objects(ids: list[Any], name: str) -> IdColumn:
    kinds = set(map(type, ids))
    if all(issubclass(kind, int | np.signedinteger) for kind in kinds):
        try:
            return np.fromiter(ids, np.int64, len(ids))
        except OverflowError:
            pass
    if kinds != {str}:
        spelled: list[str] = []
        try:
            for raw in ids:
                spelled.append(id_text(raw, name))
        except DataError as error:
            raise BadValueError(len(spelled), str(error)) from None
        ids = spelled
    try:
        return Text.of_strings(ids)
    except UnicodeEncodeError:
        raise DataError(f"Each {name} must be valid Unicode text, and one is not.") from None


def _ids_of_arrow(column: Any, name: str) -> IdColumn:
    if column.null_count:
        refuse_any(flags_from_arrow(column.is_null()), f"the {name} is missing")
    if is_text(column.type):
        return Text.of_arrow(column)
    if (dtype := _numpy_type(column.type)) is not None:
        return as_ids(from_arrow(column, dtype), name)
    return _ids_of_objects(column.to_pylist(), name)


def is_text(arrow_type: Any) -> bool:
    return str(arrow_type) in ("string", "large_string", "string_view")


def _numpy_type(arrow_type: Any) -> np.dtype | None:
    import pyarrow as pa

    if pa.types.is_floating(arrow_type):
        return np.dtype(f"float{arrow_type.bit_width}")
    return np.dtype(str(arrow_type)) if pa.types.is_integer(arrow_type) else None


def _plain(column: Any, name: str) -> Any:
    """A list, a NumPy array of one dimension, or an Arrow array with no dictionary."""
    if isinstance(column, list):
        return column
    if isinstance(column, np.ma.MaskedArray):
        refuse_any(np.ma.getmaskarray(column), f"the {name} is missing")
    is_numpy = isinstance(getattr(column, "dtype", None), np.dtype)
    if not is_numpy and (hasattr(column, "__arrow_c_stream__") or _is_arrow(column)):
        import pyarrow as pa

        try:
            column = one_chunk(column if _is_arrow(column) else pa.chunked_array(column))
        except (pa.ArrowException, OverflowError):  # mixed kinds, or integers of over 64 bits
            return list(column)
        if pa.types.is_dictionary(column.type):
            words = column.dictionary
            return (words.cast("large_string") if is_text(words.type) else words).take(
                column.indices
            )
        return column
    if hasattr(column, "__array__"):
        column = np.asarray(column)
        if column.ndim != 1:
            raise DataError(f"The {name}s must have one dimension, not the shape {column.shape}.")
        return (
            column.astype(column.dtype.newbyteorder("=")) if not column.dtype.isnative else column
        )
    if isinstance(column, str | bytes) or not hasattr(column, "__iter__"):
        raise DataError(f"The {name}s must be a list or an array, not {column!r}.")
    return list(column)


def _is_arrow(column: Any) -> bool:
    pa = sys.modules.get("pyarrow")
    return pa is not None and isinstance(column, pa.Array | pa.ChunkedArray)


def as_values(column: Any) -> np.ndarray:
    """Finite float32 ratings."""
    column = _plain(column, "rating")
    if _is_arrow(column):
        if column.null_count:
            refuse_any(flags_from_arrow(column.is_null()), "the rating is missing")
        dtype = _numpy_type(column.type)
        column = column.to_pylist() if dtype is None else from_arrow(column, dtype)
    if isinstance(column, np.ndarray) and column.dtype.kind in "cmM":
        raise DataError(f"The ratings must be real numbers, not {column.dtype}.")
    with np.errstate(over="ignore"):
        try:
            values = np.asarray(column, np.float32)
        except (TypeError, ValueError, OverflowError):
            values = np.array([number_or_nan(value) for value in column], np.float32)
    if values.ndim != 1:
        raise DataError(f"The ratings must have one dimension, not the shape {values.shape}.")
    if len(values) and not np.isfinite([values.min(), values.max()]).all():
        position = int(np.isfinite(values).argmin())
        raise BadValueError(position, f'the rating "{column[position]}" is not a finite number')
    return values


def number_or_nan(value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return np.nan


def as_times(column: Any, clock: Any = None) -> np.ndarray:
    """float64: numbers as they are, dates as seconds since 1970, and NaN for the unknown.

    `clock` holds times of day, which are added to dates that have none.
    """
    if clock is not None:
        dates = as_times(column)
        return dates + np.where(dates % 86400 == 0, _seconds_of_day(clock), 0)
    column = _plain(column, "timestamp")
    if _is_arrow(column):
        return _times_of_arrow(column)
    column = np.asarray(column)
    if column.dtype.kind == "M":
        return (column.astype("M8[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "s")
    if column.dtype.kind in "iuf":
        return column.astype(np.float64)
    strings = ["" if value is None else str(value) for value in column.tolist()]
    return _times_of_arrow(Text.of_strings(strings).to_arrow())


def times_if_dated(column: Any) -> np.ndarray | None:
    """`as_times` for part of a column that started out empty; None unless it holds timestamps."""
    column = _plain(column, "timestamp")
    if _is_arrow(column) and is_text(column.type):
        text = column.cast("large_string").drop_null()
        filled = np.flatnonzero(np.diff(Text.of_arrow(text).offsets))
        first = text.take(to_arrow(filled[:SAMPLE])).to_pylist()
    elif _is_arrow(column) and not str(column.type).startswith(_TIME_TYPES):
        return None
    else:
        times = as_times(column)
        first = times[~np.isnan(times)][:SAMPLE].tolist()
    cells = [str(cell) for cell in first if cell not in MISSING]
    return as_times(column) if mostly(is_timestamp, cells) else None


def _seconds_of_day(column: Any) -> np.ndarray:
    """0 for whatever is not written like 9:30."""
    column = _plain(column, "timestamp")
    if _is_arrow(column):
        encoded = column.dictionary_encode(null_encoding="encode")
        clocks, codes = encoded.dictionary.to_pylist(), from_arrow(encoded.indices, np.int32)
    else:
        clocks, codes = np.unique(np.asarray(column).astype(str), return_inverse=True)
    texts = (str(clock).strip() for clock in clocks)
    dated = [f"1970-01-01 {text}" if ":" in text else "1970-01-01" for text in texts]
    return np.nan_to_num(_times_of_arrow(Text.of_strings(dated).to_arrow()))[codes]


def _times_of_arrow(column: Any) -> np.ndarray:
    import pyarrow as pa

    from gpucf.data.times import parse_times

    if is_text(column.type):
        return parse_times(column.cast("large_string"))
    if pa.types.is_date(column.type):
        column = column.cast(pa.timestamp("s"))
    per_second = 1
    if pa.types.is_timestamp(column.type):
        per_second = 1000 ** ["s", "ms", "us", "ns"].index(column.type.unit)
        column = column.cast(pa.int64())
    try:
        times = from_arrow(column.cast(pa.float64(), safe=False), np.float64) / per_second
    except pa.ArrowException:
        raise DataError(f"Timestamps must be numbers or dates, not {column.type}.") from None
    if column.null_count:
        times[flags_from_arrow(column.is_null())] = np.nan
    return times
