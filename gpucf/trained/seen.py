"""Lists of items, such as those that users have seen, looked up and rebuilt in bounded memory."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple, NoReturn, cast

import numpy as np

from gpucf.comm.streams import Stream
from gpucf.data.arrays import frozen
from gpucf.data.matrix import balanced_cuts, offsets_of
from gpucf.errors import GpucfError
from gpucf.jit.compiler import kernel
from gpucf.resources import require_memory

BATCH_ENTRIES = 1 << 22


class ItemLists(NamedTuple):
    """List u holds the item rows items[offsets[u] : offsets[u + 1]], which ascend."""

    offsets: np.ndarray  # int64
    items: np.ndarray  # uint32

    @classmethod
    def empty(cls, lists: int) -> "ItemLists":
        return cls(np.zeros(lists + 1, np.int64), np.empty(0, np.uint32))

    @classmethod
    def of_keys(cls, keys: np.ndarray, lists: int) -> "ItemLists":
        """The reverse of `keys`."""
        offsets = np.searchsorted(keys, np.arange(lists + 1, dtype=np.int64) << 32)
        return cls(offsets, keys.astype(np.uint32))

    def keys(self) -> np.ndarray:
        """An int64 for each entry, as `pair_keys` gives it. They ascend."""
        lengths = np.diff(self.offsets)
        return pair_keys(np.repeat(np.arange(len(lengths)), lengths), self.items)

    def beside(self, values: np.ndarray) -> "ItemLists":
        """Lists of the same shape, to `take` values that are aligned with `items`."""
        return ItemLists(self.offsets, values)

    def take(self, rows: np.ndarray) -> "ItemLists":
        """The lists of `rows`, where -1 stands for an empty one."""
        starts = self.offsets[rows]
        lengths = np.where(rows < 0, 0, self.offsets[rows + 1] - starts)
        offsets = offsets_of(lengths)
        shifts = starts - offsets[:-1]
        if len(rows) and (shifts == shifts[0]).all():
            return ItemLists(offsets, self.items[starts[0] : starts[0] + offsets[-1]])
        return ItemLists(offsets, self.items[np.repeat(shifts, lengths) + np.arange(offsets[-1])])


def pair_keys(lists: np.ndarray, items: np.ndarray) -> np.ndarray:
    return lists.astype(np.int64, copy=False) << 32 | items


def contains(keys: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Which of `wanted` are among the ascending `keys`."""
    if not len(keys):
        return np.zeros(wanted.shape, bool)
    return keys.take(np.searchsorted(keys, wanted), mode="clip") == wanted


def lengths(lists: ItemLists, rows: np.ndarray) -> np.ndarray:
    return np.where(rows < 0, 0, lists.offsets[rows + 1] - lists.offsets[rows])


def batches(costs: np.ndarray) -> Iterator[slice]:
    """Runs of users whose `costs` add up to about BATCH_ENTRIES. There is always one."""
    offsets = offsets_of(costs)
    cuts = np.unique(balanced_cuts(offsets, int(offsets[-1]) // BATCH_ENTRIES + 1)).tolist()
    return (slice(*run) for run in pairwise(cuts if len(costs) else [0, 0]))


def holds(lists: ItemLists, users: np.ndarray, items: np.ndarray) -> np.ndarray:
    """Whether each user's list holds the item beside it. Rows of -1 are in no list."""
    found = np.zeros(len(users), bool)
    pairs = frozen(users, np.int64), frozen(items, np.int64)
    _find(frozen(lists.offsets), frozen(lists.items, np.uint32), *pairs, found)
    return found


@kernel
def _find(
    offsets: np.ndarray, listed: np.ndarray, users: np.ndarray, items: np.ndarray, found: np.ndarray
) -> None:
    for at in range(len(users)):
        if users[at] >= 0 and offsets[users[at]] < offsets[users[at] + 1]:
            low, size = offsets[users[at]], offsets[users[at] + 1] - offsets[users[at]]
            while size > 1:
                half = size // 2
                low += half * (listed[np.uint64(low + half)] <= items[at])
                size -= half
            found[at] = listed[low] == items[at]


def without(lists: ItemLists, dropped: ItemLists) -> ItemLists:
    """`lists` less the entries of `dropped`, all of which it holds."""
    if not len(dropped.items):
        return lists
    places = np.searchsorted(lists.keys(), dropped.keys())
    return ItemLists(lists.offsets - dropped.offsets, np.delete(lists.items, places))


def renumbered(lists: ItemLists, rows: np.ndarray, new_items: np.ndarray) -> ItemLists:
    """The lists of `rows`, with item i as `new_items[i]`, or left out if that is -1.

    Their order stays as it is, so they ascend only if `new_items` does.
    """
    offsets = np.zeros(len(rows) + 1, np.int64)
    items = np.empty(lengths(lists, rows).sum(), np.uint32)
    given = frozen(lists.offsets), frozen(lists.items, np.uint32), frozen(rows, np.int64)
    _renumber(*given, frozen(new_items, np.int32), offsets, items)
    return ItemLists(offsets, items[: offsets[-1]])


@kernel
def _renumber(
    starts: np.ndarray,
    listed: np.ndarray,
    rows: np.ndarray,
    new_items: np.ndarray,
    offsets: np.ndarray,
    items: np.ndarray,
) -> None:
    filled = np.uint64(0)
    for at, row in enumerate(rows):
        if row >= 0:
            for entry in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
                items[filled] = item = new_items[listed[entry]]
                filled += np.uint64(item >= 0)
        offsets[at + 1] = filled


def interleaved(one: ItemLists, other: ItemLists) -> ItemLists:
    """The entries of both, list by list. An item that is in both comes twice."""
    items = np.empty(len(one.items) + len(other.items), np.uint32)
    _interleave(*(frozen(array) for array in (*one, *other)), items)
    return ItemLists(one.offsets + other.offsets, items)


@kernel
def _interleave(
    offsets: np.ndarray,
    listed: np.ndarray,
    other_offsets: np.ndarray,
    other_listed: np.ndarray,
    items: np.ndarray,
) -> None:
    for user in range(len(offsets) - 1):
        at, end = np.uint64(offsets[user]), np.uint64(offsets[user + 1])
        other_at, other_end = np.uint64(other_offsets[user]), np.uint64(other_offsets[user + 1])
        while at < end and other_at < other_end:
            is_first = listed[at] < other_listed[other_at]
            items[at + other_at] = min(listed[at], other_listed[other_at])
            at, other_at = at + np.uint64(is_first), other_at + np.uint64(not is_first)
        for rest in range(at, end):
            items[rest + other_at] = listed[rest]
        for rest in range(other_at, other_end):
            items[end + rest] = other_listed[rest]


def holders(lists: ItemLists, items: np.ndarray, item_count: int) -> ItemLists:
    """For each of `items`, the lists that hold it. A row of -1 is in none."""
    is_wanted = np.zeros(item_count, bool)
    is_wanted[items[items >= 0]] = True
    places = np.flatnonzero(is_wanted[lists.items])
    keys = pair_keys(lists.items[places], np.searchsorted(lists.offsets, places, "right") - 1)
    return ItemLists.of_keys(np.sort(keys), item_count).take(items)


def merged(
    lists: ItemLists,
    old_users: np.ndarray,
    new_items: np.ndarray | None,
    added: np.ndarray,
    codes: tuple[np.ndarray, np.ndarray] | None = None,
    greater_wins: bool = False,
) -> tuple[ItemLists, np.ndarray | None]:
    """The lists of `old_users`, with item i renumbered to `new_items[i]`, and the `added` keys.

    Those ascend, and are in the new numbers. `codes` are the bytes that go with the entries of
    `lists` and with `added`. Of a pair in both, the added one wins, or else the greater.
    """
    sizes = lengths(lists, old_users)
    items, filled = np.empty(sizes.sum() + len(added), np.uint32), 0
    all_codes = np.empty(len(items) if codes else 0, np.uint8)
    for run in batches(sizes + 1):
        part = lists.take(old_users[run])
        if new_items is not None:
            part = ItemLists(part.offsets, new_items.take(part.items))
        first, last = np.searchsorted(added, [run.start << 32, run.stop << 32])
        keys = np.concatenate([part.keys(), added[first:last] - (run.start << 32)])
        order = keys.argsort(kind="stable") if codes else None
        keys.sort(kind="stable")  # which merges ascending runs in linear time
        repeats = np.flatnonzero(keys[1:] == keys[:-1])
        keys = np.delete(keys, repeats)
        part = ItemLists.of_keys(keys, run.stop - run.start)
        sizes[run], items[filled : filled + len(keys)] = np.diff(part.offsets), part.items
        if codes:
            both = lists.beside(codes[0]).take(old_users[run]).items, codes[1][first:last]
            own = np.concatenate(both)[order]
            if greater_wins:
                own[repeats + 1] = np.maximum(own[repeats], own[repeats + 1])
            all_codes[filled : filled + len(keys)] = np.delete(own, repeats)
        filled += len(keys)
    return ItemLists(offsets_of(sizes), items[:filled]), all_codes[:filled] if codes else None


class SpreadSeen:
    """Stands for seen lists that no rank holds whole, since they are as large as the ratings."""

    def __init__(self, offsets: np.ndarray, items: Stream, codes: Stream | None) -> None:
        self.codes = codes
        self.stream, self.for_saving = items, ItemLists(offsets, cast(np.ndarray, items))

    def __deepcopy__(self, memo: dict[int, Any]) -> "SpreadSeen":
        return self  # nothing can change it

    def _refuse(self) -> NoReturn:
        raise GpucfError(
            "Each rank trained on a part of the ratings, so none knows all that each user has "
            "seen. Call save on every rank, then gpucf.load the file."
        )

    offsets = items = property(_refuse)
    __iter__ = __reduce__ = _refuse

    def on_rank_zero(self) -> ItemLists:
        """Collective. For when rank 0 must use the model before it is saved."""
        if self.stream.comm.rank == 0:
            require_memory(4 * self.stream.shape[0], "Comparing two models", "Use more memory.")
        return ItemLists(self.for_saving.offsets, self.stream.collect(everywhere=False))
