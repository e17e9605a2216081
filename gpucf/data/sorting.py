"""Sorts triples into a `RatingMatrix`, and merges the pairs that repeat.

Triples are first dealt into buckets of neighbouring users, each small enough for the cache.
Each bucket is then sorted where it lies. Every pass is stable, so repeats stay in input order.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gpucf.data.arrays import frozen
from gpucf.data.matrix import RatingMatrix, offsets_of
from gpucf.data.repeats import Repeats
from gpucf.jit.compiler import kernel
from gpucf.resources import require_memory
from gpucf.threads import run_tasks

BUCKET_RATINGS = 1 << 15
MOST_BUCKETS = 1 << 11
DIGIT_BITS = 15
_LATEST, _MEAN, _SUM = range(3)
_RULES = {"latest": _LATEST, "error": _LATEST, "mean": _MEAN, "sum": _SUM}
_NO_TIMES = np.empty(0, np.float64)
u64 = np.uint64


@dataclass(frozen=True)
class Piece:
    """A run of triples. Columns are made on demand, so that the source can keep them small."""

    user_rows: Callable[[], np.ndarray]
    item_rows: Callable[[], np.ndarray]
    values: np.ndarray | None  # None: all are 1
    times: np.ndarray | None


@dataclass(frozen=True)
class Sorted:
    matrix: RatingMatrix
    times: np.ndarray | None
    merged: int
    repeated: tuple[int, int] | None  # the rows of one pair that repeats
    undecided: tuple[int, int] | None  # of one whose ratings differ, with a time unknown or absent
    repeats: Repeats | None  # only where there are times


@kernel
def _count(keys: np.ndarray, shift: int, mask: int, counts: np.ndarray) -> None:
    for key in keys:
        counts[u64(key) >> u64(shift) & u64(mask)] += 1


@kernel
def _deal(
    users: np.ndarray,
    items: np.ndarray,
    values: np.ndarray,
    times: np.ndarray,
    shift: int,
    item_bits: int,
    heads: np.ndarray,
    dealt_keys: np.ndarray,
    dealt_values: np.ndarray,
    dealt_times: np.ndarray,
) -> None:
    """Append each triple to its bucket at `heads`."""
    for at in range(len(users)):
        bucket = u64(users[at]) >> u64(shift)
        to = u64(heads[bucket])
        heads[bucket] += 1
        dealt_keys[to] = (users[at] - (bucket << u64(shift))) << u64(item_bits) | items[at]
        dealt_values[to] = values[at]
        if len(times):
            dealt_times[to] = times[at]


@kernel
def _order_by_digit(
    keys: np.ndarray, shift: int, mask: int, heads: np.ndarray, order: np.ndarray, to: np.ndarray
) -> None:
    """One pass of a radix sort. `heads` comes in as the count of each digit."""
    total = 0
    for digit in range(len(heads)):
        total, heads[digit] = total + heads[digit], total
    for at in order:
        bin_ = u64(keys[at]) >> u64(shift) & u64(mask)
        to[u64(heads[bin_])] = at
        heads[bin_] += 1


@kernel
def _merge(
    order: np.ndarray,
    items: np.ndarray,
    values: np.ndarray,
    times: np.ndarray,
    rule: int,
    ends: np.ndarray,
    kept_items: np.ndarray,
    kept_values: np.ndarray,
    kept_times: np.ndarray,
    pairs: np.ndarray,
) -> int:
    """Copy a bucket out in `order`, one entry a pair, and return how many were kept.

    `ends` comes in as where each user ends in `order`, and leaves as each user's count.
    `pairs` is int64 [2, 2], for `Sorted.repeated` and `Sorted.undecided`.
    """
    at, kept = u64(0), u64(0)
    for user in range(len(ends)):
        end, first_kept = u64(ends[user]), kept
        while at < end:
            first, chosen = at, order[at]
            item = items[chosen]
            value = values[chosen]
            at += u64(1)
            if at < end and items[order[at]] == item:
                total, differ, unknown = np.float64(value), False, len(times) == 0
                while at < end and items[order[at]] == item:
                    other = order[at]
                    total += values[other]
                    differ |= values[other] != value
                    if len(times):
                        unknown |= times[other] != times[other] or times[chosen] != times[chosen]
                    if len(times) == 0 or not times[other] < times[chosen]:
                        chosen = other
                    at += u64(1)
                pairs[0, 0], pairs[0, 1] = user, item
                if rule == _LATEST:
                    value = values[chosen]
                    if differ and unknown:
                        pairs[1, 0], pairs[1, 1] = user, item
                else:
                    value = np.float32(total / np.float64(at - first) if rule == _MEAN else total)
            kept_items[kept], kept_values[kept] = item, value
            if len(times):
                kept_times[kept] = times[chosen]
            kept += u64(1)
        ends[user] = kept - first_kept
    return int(kept)


class _Buckets:
    """A key is a user's place in the bucket, and below it an item.

    Keys and values are as narrow as they can be, since the source is still in memory.
    """

    def __init__(self, pieces: list[Piece], count: int, user_count: int, item_count: int) -> None:
        wanted = min(max(count // BUCKET_RATINGS, 1), MOST_BUCKETS)
        self.shift = min((user_count // wanted).bit_length(), 16)
        self.count = (user_count >> self.shift) + 1
        self.item_bits = max(item_count - 1, 1).bit_length()
        has_times = any(piece.times is not None for piece in pieces)
        has_short_keys = self.shift + self.item_bits <= 32
        has_bytes = all(piece.values is None or piece.values.dtype == np.uint8 for piece in pieces)
        extra = (8 if has_times else 0) + (0 if has_short_keys else 8) + (1 if has_bytes else 0)
        require_memory(
            count * (8 + extra) + 16 * user_count,
            f"Sorting {count:,} ratings",
            "Use a machine with more memory, or several ranks on several machines.",
        )
        self.user_counts = np.zeros(user_count, np.int64)
        self.items = np.empty(count, np.uint32)
        self.values = np.empty(count, np.float32)
        self.times = np.empty(count if has_times else 0, np.float64)
        self._keys = self.items if has_short_keys else np.empty(count, np.uint64)
        self._dealt_values = np.empty(count, np.uint8) if has_bytes else self.values
        self.repeats: dict[int, tuple[np.ndarray, np.ndarray, np.ndarray]] = {}

    def deal(self, piece: Piece, heads: np.ndarray) -> None:
        users, items = frozen(piece.user_rows(), np.uint32), frozen(piece.item_rows(), np.uint32)
        values = np.ones(len(users), np.uint8) if piece.values is None else piece.values
        values = frozen(values, self._dealt_values.dtype)
        times = frozen(_NO_TIMES if piece.times is None else piece.times, np.float64)
        dealt = self._keys, self._dealt_values, self.times
        _deal(users, items, values, times, self.shift, self.item_bits, heads, *dealt)

    def sort(self, bucket: int, run: slice, rule: int, pairs: np.ndarray) -> int:
        counts = self.user_counts[bucket << self.shift : (bucket + 1) << self.shift]
        keys, kept = self._keys[run], (self.items[run], self.values[run], self.times[run])
        users = frozen(keys >> self.item_bits, np.uint32)
        items = frozen(keys & (2**self.item_bits - 1), np.uint32)
        values, times = frozen(self._dealt_values[run].astype(np.float32)), frozen(kept[2].copy())
        passes = -(-self.item_bits // DIGIT_BITS)
        bits = -(-self.item_bits // passes)
        digits = [(items, shift, 2**bits - 1, 2**bits) for shift in range(0, self.item_bits, bits)]
        digits.append((users, 0, 2**16 - 1, len(counts)))
        order: np.ndarray = np.arange(len(items), dtype="u4" if len(items) < 2**32 else "u8")
        spare = np.empty_like(order)
        for column, shift, mask, bins in digits:
            heads = np.zeros(bins, np.int64)
            _count(column, shift, mask, heads)
            _order_by_digit(column, shift, mask, heads, order, spare)
            order, spare = spare, order
        counts[:] = heads
        size = int(_merge(order, items, values, times, rule, counts, *kept, pairs))
        if len(times) > size:
            is_again = (np.diff(items[order]) == 0) & (np.diff(users[order]) == 0)
            is_first = np.append(True, ~is_again)
            repeats = ~is_first | np.append(is_again, False)
            rows = order[repeats]
            self.repeats[bucket] = is_first.cumsum()[repeats] - 1, values[rows], times[rows]
        return size

    def joined_repeats(self, starts: np.ndarray, rule: str) -> Repeats | None:
        """`starts` are those of the buckets, once they are merged."""
        if not self.repeats:
            return None
        rows = sum(len(places) for places, _, _ in self.repeats.values())
        cure = "Use a machine with more memory, or leave the times out (--columns)."
        require_memory(20 * rows, f"Keeping the times of {rows:,} rows that repeat a pair", cure)
        for bucket, (places, _, _) in self.repeats.items():
            places += starts[bucket]
        columns = zip(*(self.repeats.pop(bucket) for bucket in sorted(self.repeats)), strict=True)
        places, values, times = map(np.concatenate, columns)
        return Repeats(places, values, times, rule)


def sort_triples(
    pieces: list[Piece],
    count: int,
    user_count: int,
    item_count: int,
    duplicates: str,
    threads: int,
) -> Sorted:
    """`pieces` hold `count` triples in input order. The list is emptied, to free them early."""
    has_times = any(piece.times is not None for piece in pieces)
    buckets = _Buckets(pieces, count, user_count, item_count)

    # A task takes neighbouring pieces, so that it writes long runs into each bucket.
    size = len(pieces) // max(8 * threads, count >> 22) + 1
    tasks = [deque(pieces[start : start + size]) for start in range(0, len(pieces), size)]
    pieces.clear()

    def count_task(task: deque[Piece]) -> np.ndarray:
        counts = np.zeros(buckets.count, np.int64)
        for piece in task:
            _count(frozen(piece.user_rows(), np.uint32), buckets.shift, 2**32 - 1, counts)
        return counts

    def deal_task(task: int) -> None:
        while tasks[task]:
            buckets.deal(tasks[task].popleft(), heads[task])

    counts = np.array(run_tasks(count_task, tasks, threads), np.int64).reshape(-1, buckets.count)
    starts = offsets_of(counts.sum(axis=0))
    heads = starts[:-1] + counts.cumsum(axis=0) - counts
    run_tasks(deal_task, range(len(tasks)), threads)

    pairs = np.full((buckets.count, 2, 2), -1, np.int64)

    def sort_bucket(bucket: int) -> int:
        run = slice(starts[bucket], starts[bucket + 1])
        return buckets.sort(bucket, run, _RULES[duplicates], pairs[bucket])

    kept = np.array(run_tasks(sort_bucket, range(buckets.count), threads), np.int64)
    total = int(kept.sum())
    if total < count:
        for array in (buckets.items, buckets.values, buckets.times):
            for start, to, size in zip(starts, offsets_of(kept), kept, strict=False):
                array[to : to + size] = array[start : start + size]

    def first_pair(kind: int) -> tuple[int, int] | None:
        for bucket in np.flatnonzero(pairs[:, kind, 0] >= 0):
            user, item = pairs[bucket, kind].tolist()
            return (int(bucket) << buckets.shift) + user, item
        return None

    offsets = offsets_of(buckets.user_counts)
    matrix = RatingMatrix(offsets, buckets.items[:total], buckets.values[:total], item_count)
    times = buckets.times[:total] if has_times else None
    repeats = buckets.joined_repeats(offsets_of(kept), duplicates)
    return Sorted(matrix, times, count - total, first_pair(0), first_pair(1), repeats)
