"""Lists of items, such as those that users have seen, looked up and rebuilt in bounded memory."""

from typing import Any, NamedTuple, NoReturn, cast

import numpy as np

from gpucf.comm.streams import Stream
from gpucf.data.arrays import frozen
from gpucf.data.matrix import entries_of, offsets_of, row_lengths, runs_within
from gpucf.errors import GpucfError
from gpucf.jit.compiler import helper, kernel
from gpucf.resources import require_memory

BATCH_ENTRIES = 1 << 22


class ItemLists(NamedTuple):
    """List u holds the item rows items[offsets[u] : offsets[u + 1]], which ascend."""

    offsets: np.ndarray  # int64
    items: np.ndarray  # uint32; a model's whole lists may be of `item_type`, which `take` widens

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

    def take(self, rows: np.ndarray) -> "ItemLists":
        """The lists of `rows`, where -1 stands for an empty one."""
        offsets, places = entries_of(self.offsets, rows)
        return ItemLists(offsets, self.items[places].astype(np.uint32, copy=False))


def item_type(item_count: int) -> type:
    """The narrowest type for item rows. Seen lists are often the largest part of a model."""
    return np.uint16 if item_count <= 1 << 16 else np.uint32


def pair_keys(lists: np.ndarray, items: np.ndarray) -> np.ndarray:
    return lists.astype(np.int64, copy=False) << 32 | items


def contains(keys: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Which of `wanted` are among the ascending `keys`."""
    if not len(keys):
        return np.zeros(wanted.shape, bool)
    return keys.take(np.searchsorted(keys, wanted), mode="clip") == wanted


def lengths(lists: ItemLists, rows: np.ndarray) -> np.ndarray:
    return row_lengths(lists.offsets, rows)


def batches(costs: np.ndarray) -> list[slice]:
    """Runs of users, with `costs` in entries of a list."""
    return runs_within(costs, BATCH_ENTRIES)


def holds(lists: ItemLists, users: np.ndarray, items: np.ndarray) -> np.ndarray:
    """Whether each user's list holds the item beside it. Rows of -1 are in no list."""
    found = np.zeros(len(users), bool)
    pairs = frozen(users, np.int64), frozen(items, np.int64)
    _find(frozen(lists.offsets), frozen(lists.items), *pairs, found)
    return found


@helper
def _last_up_to(listed: np.ndarray, low: int, size: int, item: int) -> int:
    """In a list that is not empty, the place of the last entry up to `item`, or else the first."""
    while size > 1:
        half = size // 2
        low += half * (listed[np.uint64(low + half)] <= item)
        size -= half
    return low


@kernel
def _find(
    offsets: np.ndarray, listed: np.ndarray, users: np.ndarray, items: np.ndarray, found: np.ndarray
) -> None:
    for at in range(len(users)):
        if users[at] >= 0 and offsets[users[at]] < offsets[users[at] + 1]:
            low, size = offsets[users[at]], offsets[users[at] + 1] - offsets[users[at]]
            found[at] = listed[_last_up_to(listed, low, size, items[at])] == items[at]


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
    ends = int(items.min(initial=item_count, where=items >= 0)), int(items.max(initial=-1))
    given = frozen(lists.offsets), frozen(lists.items), is_wanted, *ends
    counts = np.zeros(item_count, np.int64)
    _note_holders(*given, counts, np.empty(0, np.uint32))
    found = ItemLists(offsets_of(counts), np.empty(counts.sum(), np.uint32))
    _note_holders(*given, found.offsets[:-1].copy(), found.items)
    return found.take(items)


@kernel
def _note_holders(
    offsets: np.ndarray,
    listed: np.ndarray,
    is_wanted: np.ndarray,
    least: int,
    most: int,
    places: np.ndarray,
    users: np.ndarray,
) -> None:
    """Advances each wanted item's place in `users`, and writes there unless `users` is empty.

    Only entries from `least` to `most` are read, or else each batch of items would read them all.
    """
    for user in range(len(offsets) - 1):
        start, end = offsets[user], offsets[user + 1]
        for at in range(np.uint64(_last_up_to(listed, start, end - start, least)), np.uint64(end)):
            item = listed[at]
            if item > most:
                break
            if is_wanted[item]:
                if len(users):
                    users[places[item]] = user
                places[item] += 1


def merged(
    lists: ItemLists,
    old_users: np.ndarray,
    new_items: np.ndarray | None,
    added: np.ndarray,
    codes: tuple[np.ndarray, np.ndarray] | None = None,
    greater_wins: bool = False,
) -> tuple[ItemLists, np.ndarray | None]:
    """The lists of distinct `old_users`, with item i as `new_items[i]`, and the `added` keys.

    Those strictly ascend, in the new numbers. `codes` are the bytes that go with the entries of
    `lists` and with `added`. Of a pair in both, the added one wins, or else the greater.
    """
    old_codes, added_codes = codes or (np.empty(0, np.uint8),) * 2
    new_items = np.empty(0, np.uint32) if new_items is None else new_items
    most = max(int(new_items.max(initial=0)), int(added.astype(np.uint32).max(initial=0)))
    dtype = np.promote_types(lists.items.dtype, item_type(most + 1))
    if (new_items[1:] < new_items[:-1]).any():  # numbers and text are ordered differently
        lists, old_codes = _sorted_by(new_items, lists, old_codes)
    has_all = len(old_users) >= len(lists.offsets) - 1
    size = (len(lists.items) if has_all else lengths(lists, old_users).sum()) + len(added)
    offsets, items = np.zeros(len(old_users) + 1, np.int64), np.empty(size, dtype)
    all_codes = np.empty(size if codes else 0, np.uint8)
    old = frozen(lists.offsets), frozen(lists.items), frozen(old_codes)
    moves = frozen(old_users, np.int64), frozen(new_items, np.uint32)
    new = frozen(added, np.int64), frozen(added_codes), greater_wins
    _merge(*old, *moves, *new, offsets, items, all_codes)
    return ItemLists(offsets, items[: offsets[-1]]), all_codes[: offsets[-1]] if codes else None


def _sorted_by(
    new_items: np.ndarray, lists: ItemLists, codes: np.ndarray
) -> tuple[ItemLists, np.ndarray]:
    """With each list, and any codes, in the order that its items will have."""
    items, moved = np.empty_like(lists.items), np.empty_like(codes)
    for run in batches(np.diff(lists.offsets)):
        part = lists.take(np.arange(run.start, run.stop))
        order = ItemLists(part.offsets, new_items[part.items]).keys().argsort()
        entries = slice(lists.offsets[run.start], lists.offsets[run.stop])
        items[entries] = part.items[order]
        if len(codes):
            moved[entries] = codes[entries][order]
    return ItemLists(lists.offsets, items), moved


@kernel
def _merge(
    starts: np.ndarray,
    listed: np.ndarray,
    old_codes: np.ndarray,
    old_users: np.ndarray,
    new_items: np.ndarray,  # empty if no item moves
    added: np.ndarray,
    added_codes: np.ndarray,
    greater_wins: bool,
    offsets: np.ndarray,
    items: np.ndarray,
    codes: np.ndarray,  # empty if there are none
) -> None:
    """Copies a run of lists as one block, then merges the last one's added items from the end."""
    user, first = -1, 0
    while user + 1 < len(old_users):
        next_changed = added[first] >> 32 if first < len(added) else len(old_users) - 1
        source, target = np.uint64(starts[old_users[user + 1]]), np.uint64(offsets[user + 1])
        while True:
            user += 1
            row = old_users[user]
            size = starts[row + 1] - starts[row] if row >= 0 else 0
            offsets[user + 1] = end = offsets[user] + size
            if user == next_changed or row < 0 or old_users[user + 1] != row + 1:
                break
        count = np.uint64(end) - target
        if len(new_items):
            for at in range(count):
                items[target + at] = new_items[listed[source + at]]
        else:
            for at in range(count):
                items[target + at] = listed[source + at]
        if len(codes):
            for at in range(count):
                codes[target + at] = old_codes[source + at]

        last, old, free = first, end - 1, end
        while last < len(added) and added[last] >> 32 == user:
            item = added[last] & 0xFFFFFFFF
            free += size == 0 or items[_last_up_to(items, offsets[user], size, item)] != item
            last += 1
        offsets[user + 1] = free
        for new in range(last - 1, first - 1, -1):
            item, code = added[new] & 0xFFFFFFFF, added_codes[new] if len(codes) else 0
            while old >= offsets[user] and items[old] >= item:
                if items[old] > item:
                    free -= 1
                    items[free] = items[old]
                    if len(codes):
                        codes[free] = codes[old]
                elif greater_wins and len(codes):
                    code = max(code, codes[old])
                old -= 1
            free -= 1
            items[free] = item
            if len(codes):
                codes[free] = code
        first = last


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
