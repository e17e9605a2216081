"""A hash table that numbers ids in the order in which it first sees them."""

import numpy as np

from gpucf.data.arrays import Text, frozen
from gpucf.data.columns import IdColumn
from gpucf.jit.compiler import helper, kernel
from gpucf.jit.hashing import GOLDEN, mix
from gpucf.jit.vectors import prefetch

_NO_TEXT = Text(np.zeros(1, np.int64), np.zeros(0, np.uint8))
_STEP = 1 << 16
_AHEAD = 12  # ids
u64 = np.uint64


@helper
def word_at(data: np.ndarray, at: np.uint64) -> np.uint64:
    word = u64(0)
    for byte in range(8):  # compiles to one load
        word |= u64(data[at + u64(byte)]) << u64(8 * byte)
    return word


@helper
def _short_number(word: np.uint64, length: np.uint64) -> tuple[np.uint64, bool]:
    """Up to eight digits at once, since a loop of varying length costs a mispredicted branch."""
    digits = (word ^ u64(0x3030303030303030)) << (u64(64) - u64(8) * length)
    good = (digits | digits + u64(0x0606060606060606)) & u64(0xF0F0F0F0F0F0F0F0) == u64(0)
    digits = (digits * u64(10) + (digits >> u64(8))) & u64(0x00FF00FF00FF00FF)
    digits = (digits * u64(100) + (digits >> u64(16))) & u64(0x0000FFFF0000FFFF)
    return (digits * u64(10000) + (digits >> u64(32))) & u64(0xFFFFFFFF), good


@helper
def plain_integer(data: np.ndarray, start: np.uint64, stop: np.uint64) -> tuple[np.int64, bool]:
    """The number in data[start:stop], and whether that is an int64 as Python prints it."""
    if start < stop <= start + u64(8) <= u64(len(data)):
        word = word_at(data, start)
        number, good = _short_number(word, stop - start)
        if good & ((word & u64(255) != u64(48)) | (stop - start == u64(1))):
            return np.int64(number), True
    negative = stop > start and data[start] == 45
    start += u64(negative)
    good = start < stop <= start + u64(19)
    number = u64(0)
    if good:
        good = data[start] != 48 or (stop == start + u64(1) and not negative)
        for at in range(start, stop):
            digit = u64(data[at]) - u64(48)
            good &= digit < u64(10)
            number = number * u64(10) + digit
        good &= number <= u64(2**63 - 1) + u64(negative)
    return -np.int64(number) if negative else np.int64(number), bool(good)


@kernel
def _parse_integers(
    offsets: np.ndarray, data: np.ndarray, numbers: np.ndarray, plain: np.ndarray
) -> None:
    for row in range(len(numbers)):
        numbers[row], plain[row] = plain_integer(data, u64(offsets[row]), u64(offsets[row + 1]))


def plain_integers(text: Text) -> tuple[np.ndarray, np.ndarray]:
    """Each string's value, and whether it is a plain integer: "42" is, "042" and "+42" are not."""
    numbers, plain = np.empty(len(text), np.int64), np.empty(len(text), bool)
    _parse_integers(text.offsets, text.data, numbers, plain)
    return numbers, plain


def integers_if_plain(ids: IdColumn) -> IdColumn:
    if isinstance(ids, Text) and plain_integers(ids[:64])[1].all():
        numbers, plain = plain_integers(ids)
        return numbers if plain.all() else ids
    return ids


@kernel
def _hash_text(offsets: np.ndarray, data: np.ndarray, hashes: np.ndarray) -> None:
    for row in range(len(hashes)):
        at, stop = u64(offsets[row]), u64(offsets[row + 1])
        state = (stop - at + u64(1)) * GOLDEN
        while at + u64(8) <= stop:
            state = mix(state ^ word_at(data, at))
            at += u64(8)
        tail = u64(0)
        for rest in range(at, stop):
            tail = tail << u64(8) | u64(data[rest])
        hashes[row] = mix(state ^ tail)


def hash_ids(ids: IdColumn) -> np.ndarray:
    """Splits depend on these values: they must never change. Integers never collide."""
    if isinstance(ids, Text):
        hashes = np.empty(len(ids), np.uint64)
        _hash_text(ids.offsets, ids.data, hashes)
        return hashes
    return np.asarray(mix(ids.astype(np.int64, copy=False).view(np.uint64) + GOLDEN))


@helper
def _same(
    left: np.ndarray, start: np.uint64, right: np.ndarray, other: np.uint64, length: np.uint64
) -> bool:
    difference = u64(0)
    at = u64(0)
    while at + u64(8) <= length:
        difference |= word_at(left, start + at) ^ word_at(right, other + at)
        at += u64(8)
    for rest in range(at, length):
        difference |= u64(left[start + rest] ^ right[other + rest])
    return bool(difference == u64(0))


@kernel
def _probe(
    hashes: np.ndarray,
    offsets: np.ndarray,
    data: np.ndarray,
    slots: np.ndarray,
    known_offsets: np.ndarray,
    known_data: np.ndarray,
    count: int,
    insert: bool,
    rows: np.ndarray,
) -> int:
    """Write each id's number, or -1, to `rows`; return the new count of known ids.

    `slots` is uint64 [a power of two, 2]: a hash and its id's number plus one. For integers
    `offsets` has one entry, and the hash alone tells them apart.
    """
    mask = u64(len(slots) - 1)
    is_text = len(offsets) > 1
    # A first pass with no branch on what it loads lets the cache misses overlap.
    for at in range(len(rows)):
        home = hashes[at] & mask
        rows[at] = (np.int64(slots[home, 1]) & -np.int64(slots[home, 0] == hashes[at])) - 1
    last = len(rows) - 1
    for at in range(len(rows)):
        if is_text:  # the known id's place, and then its bytes, are two more misses
            prefetch(known_offsets, rows[min(at + 2 * _AHEAD, last)], 1)
            prefetch(known_data, known_offsets[max(rows[min(at + _AHEAD, last)], 0)], 1)
        prefetch(slots, 2 * np.int64(hashes[min(at + _AHEAD, last)] & mask), 1)
        slot = hashes[at] & mask
        start = u64(offsets[at]) if is_text else u64(0)
        length = u64(offsets[at + 1]) - start if is_text else u64(0)
        row = rows[at]
        while True:
            if row >= 0:
                if not is_text:
                    break
                other = u64(known_offsets[row])
                if u64(known_offsets[row + 1]) - other == length and _same(
                    data, start, known_data, other, length
                ):
                    break
                slot = (slot + u64(1)) & mask
            while slots[slot, 1] != 0 and slots[slot, 0] != hashes[at]:
                slot = (slot + u64(1)) & mask
            row = np.int64(slots[slot, 1]) - 1
            if row < 0:
                break
        if row < 0 and insert:
            row = count
            count += 1
            slots[slot, 0], slots[slot, 1] = hashes[at], u64(count)
            if is_text:
                end = u64(known_offsets[row])
                for byte in range(length):
                    known_data[end + byte] = data[start + byte]
                known_offsets[count] = end + length
        rows[at] = row
    return count


class IdTable:
    """Holds integers or text, never both. `add` needs a lock; `find` alone needs none."""

    def __init__(self) -> None:
        self.count = 0
        self._slots = np.zeros((16, 2), np.uint64)
        self._offsets = np.zeros(1, np.int64)
        self._data = np.zeros(0, np.uint8)

    def text(self) -> Text:
        return Text(self._offsets[: self.count + 1], self._data[: self._offsets[self.count]])

    def find(self, ids: IdColumn) -> np.ndarray:
        return self._look(ids, insert=False)

    def add(self, ids: IdColumn) -> np.ndarray:
        return self._look(ids, insert=True)

    def _look(self, ids: IdColumn, insert: bool) -> np.ndarray:
        rows = np.empty(len(ids), np.int64)
        for start in range(0, len(ids), _STEP):
            piece = ids[start : start + _STEP]
            if insert:
                self._make_room(piece)
            self._probe(hash_ids(piece), piece, insert, rows[start : start + _STEP])
        return rows

    def _probe(self, hashes: np.ndarray, ids: IdColumn, insert: bool, rows: np.ndarray) -> None:
        text = ids if isinstance(ids, Text) else _NO_TEXT
        known = self._slots, self._offsets, self._data, self.count
        self.count = _probe(frozen(hashes), text.offsets, text.data, *known, insert, rows)

    def _make_room(self, ids: IdColumn) -> None:
        most = self.count + len(ids)
        if isinstance(ids, Text):
            self._offsets = _grown(self._offsets, most + 1)
            size = self._offsets[self.count] + ids.offsets[-1] - ids.offsets[0]
            self._data = _grown(self._data, size)
        if 2 * most > len(self._slots):
            used = self._slots[self._slots[:, 1] != 0]
            hashes = np.empty(self.count, np.uint64)
            hashes[used[:, 1] - u64(1)] = used[:, 0]
            known = self.text() if isinstance(ids, Text) else hashes
            self._slots, self.count = np.zeros((2 << most.bit_length(), 2), np.uint64), 0
            self._probe(hashes, known, True, np.empty(len(hashes), np.int64))


def _grown(array: np.ndarray, size: int) -> np.ndarray:
    if size <= len(array):
        return array
    larger = np.empty(2 * size, array.dtype)
    larger[: len(array)] = array
    return larger
