"""Top-N's part of the Backend protocol. Every array here is the host's."""

from typing import NamedTuple, Protocol

import numpy as np

from gpucf.data.matrix import offsets_of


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


class Ranker(Protocol):
    """Items, held in the form that a device searches fastest.

    An item's score starts as its bias, and takes one float32 fused multiply-add for each column
    in turn. So every device gives the same bits, however the users are batched.
    """

    def top(
        self, vectors: np.ndarray, count: int, allowed: np.ndarray, skipped: ItemLists
    ) -> tuple[np.ndarray, np.ndarray]:
        """The `count` best items for each of the float32 [users, width] `vectors`.

        An item must be flagged in the bool [items] `allowed`, and not be in the user's list of
        `skipped`. Returns int32 rows and float32 scores, both [users, count]: best first, ties
        to the lowest row, and filled up with -1 and -inf.
        """
