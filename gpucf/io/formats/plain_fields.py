"""Cuts the commonest kind of block into columns, several times as fast as Arrow does.

It has no quotes, and as many fields on every line. Any other block is left to Arrow.
"""

from typing import Any

import numpy as np

from gpucf.data.arrays import Text, to_arrow
from gpucf.data.id_table import plain_integer, word_at
from gpucf.jit.compiler import helper, kernel
from gpucf.jit.selection import bytes_equal, lowest_bit

NEWLINE, RETURN, MINUS, ZERO = b"\n\r-0"
MOST_DIGITS = 18  # of a number, so that they fit an int64
u64 = np.uint64


class PlainFields:
    def __init__(self, data: np.ndarray, marks: np.ndarray, width: int) -> None:
        """Field n of the block lies between `marks[n]` and `marks[n + 1]`."""
        self._fields, self._rows = (data, marks, width), (len(marks) - 1) // width

    @classmethod
    def of(cls, block: bytes, separator: str, width: int) -> "PlainFields | None":
        data = np.frombuffer(block.lstrip(b"\r\n"), np.uint8)
        if b"\r" in block and _has_lone_return(data):
            return None
        marks = np.empty(len(data) + 1, np.int32)
        count = _find_marks(data, np.uint8(ord(separator)), width, marks)
        return cls(data, marks[:count], width) if count > 1 else None

    def integers_or_text(self, column: int) -> Any:
        """An Arrow array, of integers only if every field is one as Python prints it."""
        numbers = np.empty(self._rows, np.int64)
        is_plain = _read_integers(*self._fields, column, numbers)
        return to_arrow(numbers) if is_plain else self.text(column)

    def text(self, column: int) -> Any:
        offsets, text = np.empty(self._rows + 1, np.int64), np.empty_like(self._fields[0])
        _copy_text(*self._fields, column, offsets, text)
        return Text(offsets, text[: offsets[-1]]).to_arrow()

    def decimals(self, column: int, point: str) -> Any:
        """An Arrow array of float32, or None unless every field is like 4 or -3.25."""
        numbers = np.empty(self._rows, np.float32)
        is_plain = _read_decimals(*self._fields, column, np.uint8(ord(point)), numbers)
        return to_arrow(numbers) if is_plain else None


@kernel
def _has_lone_return(data: np.ndarray) -> bool:
    """Arrow takes one for a line end."""
    found = False
    for at in range(len(data) - 1):
        found |= (data[u64(at)] == RETURN) & (data[u64(at + 1)] != NEWLINE)
    return found


@kernel
def _find_marks(data: np.ndarray, separator: np.uint8, width: int, marks: np.ndarray) -> int:
    """Write -1, and then where each field ends. Return how many that makes, or 0 if uneven."""
    marks[0], count, whole = -1, u64(1), len(data) - len(data) % 64
    for start in range(0, whole, 64):
        found = bytes_equal(data, start, separator) | bytes_equal(data, start, np.uint8(NEWLINE))
        while found:
            marks[count] = start + lowest_bit(found)
            found &= found - u64(1)
            count += u64(1)
    for at in range(whole, len(data)):
        marks[count] = at
        count += u64((data[at] == separator) | (data[at] == NEWLINE))
    is_even = (np.int64(count) - 1) % width == 0
    for first in range(1, np.int64(count) if is_even else 0, width):
        for field in range(first, first + width - 1):
            is_even &= data[u64(marks[u64(field)])] != NEWLINE
        is_even &= data[u64(marks[u64(first + width - 1)])] == NEWLINE
    return int(np.int64(count)) if is_even else 0


@helper
def _bounds(data: np.ndarray, marks: np.ndarray, field: int) -> tuple[np.uint64, np.uint64]:
    start, stop = u64(marks[u64(field)] + 1), u64(marks[u64(field + 1)])
    if start < stop and data[stop - u64(1)] == RETURN and data[stop] == NEWLINE:
        stop -= u64(1)
    return start, stop


@kernel
def _read_integers(
    data: np.ndarray, marks: np.ndarray, width: int, column: int, numbers: np.ndarray
) -> bool:
    for row in range(len(numbers)):
        start, stop = _bounds(data, marks, row * width + column)
        numbers[row], is_plain = plain_integer(data, start, stop)
        if not is_plain:
            return False
    return True


@kernel
def _read_decimals(
    data: np.ndarray,
    marks: np.ndarray,
    width: int,
    column: int,
    point: np.uint8,
    numbers: np.ndarray,
) -> bool:
    for row in range(len(numbers)):
        start, stop = _bounds(data, marks, row * width + column)
        is_negative = data[start] == MINUS
        whole, digits, has_point, divisor = u64(0), 0, False, 1.0
        for at in range(start + u64(is_negative), stop):
            digit = u64(data[at]) - u64(ZERO)
            if digit < u64(10):
                whole, digits = whole * u64(10) + digit, digits + 1
                divisor *= 10.0 if has_point else 1.0
            elif data[at] == point and not has_point:
                has_point = True
            else:
                return False
        if not 0 < digits <= MOST_DIGITS:
            return False
        numbers[row] = np.int64(whole) / (-divisor if is_negative else divisor)
    return True


@kernel
def _copy_text(
    data: np.ndarray,
    marks: np.ndarray,
    width: int,
    column: int,
    offsets: np.ndarray,
    text: np.ndarray,
) -> None:
    offsets[0], filled = 0, u64(0)
    for row in range(len(offsets) - 1):
        start, stop = _bounds(data, marks, row * width + column)
        if stop - start <= u64(16) and start + u64(16) <= u64(len(data)):
            words = word_at(data, start), word_at(data, start + u64(8))
            for byte in range(16):  # compiles to two stores, with no branch on the length
                text[filled + u64(byte)] = words[byte // 8] >> u64(byte % 8 * 8)
        else:
            for byte in range(stop - start):
                text[filled + byte] = data[start + byte]
        filled += stop - start
        offsets[row + 1] = filled
