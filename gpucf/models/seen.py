"""Looks up and rebuilds the lists of items that users have seen, in bounded memory."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from gpucf.backends.ranking_protocol import ItemLists
from gpucf.data.arrays import frozen
from gpucf.data.matrix import balanced_cuts, offsets_of
from gpucf.jit.compiler import kernel

BATCH_ENTRIES = 1 << 22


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


def merged(
    lists: ItemLists, old_users: np.ndarray, new_items: np.ndarray | None, added: np.ndarray
) -> ItemLists:
    """The lists of `old_users`, with item i renumbered to `new_items[i]`, and the `added` keys.

    Those ascend, and are in the new numbers.
    """
    sizes = lengths(lists, old_users)
    items, filled = np.empty(sizes.sum() + len(added), np.uint32), 0
    for run in batches(sizes + 1):
        part = lists.take(old_users[run])
        if new_items is not None:
            part = ItemLists(part.offsets, new_items.take(part.items))
        first, last = np.searchsorted(added, [run.start << 32, run.stop << 32])
        keys = np.concatenate([part.keys(), added[first:last] - (run.start << 32)])
        keys.sort(kind="stable")  # which merges ascending runs in linear time
        keys = np.delete(keys, np.flatnonzero(keys[1:] == keys[:-1]))
        part = ItemLists.of_keys(keys, run.stop - run.start)
        sizes[run], items[filled : filled + len(keys)] = np.diff(part.offsets), part.items
        filled += len(keys)
    return ItemLists(offsets_of(sizes), items[:filled])
