"""What updates have given a model since training, so that it can learn a row again from all."""

from dataclasses import dataclass, replace

import numpy as np

from gpucf.trained.archive import Arrays, prefixed, under
from gpucf.trained.seen import contains, pair_keys

# Bits of a pair's flags.
RATED_AGAIN = 1  # training had the pair too
LEARNT = 2  # it is linked to something known, and so has taught its user or its item


@dataclass(frozen=True, eq=False)
class UpdateLog:
    keys: np.ndarray  # the `pair_keys` of user rows and item rows, ascending
    values: np.ndarray  # float32: the last that each pair was given
    flags: np.ndarray  # uint8
    moved_users: np.ndarray  # int64: the rows of trained users that updates have moved
    originals: Arrays  # those rows of each per-user array, as training left them

    @classmethod
    def empty(cls, user_arrays: Arrays) -> "UpdateLog":
        none = np.empty(0, np.int64)
        originals = {name: array[none] for name, array in user_arrays.items()}
        return cls(none, np.empty(0, np.float32), np.empty(0, np.uint8), none, originals)

    @property
    def users(self) -> np.ndarray:
        return self.keys >> 32

    @property
    def items(self) -> np.ndarray:
        return self.keys & 0xFFFFFFFF

    @property
    def is_counted(self) -> np.ndarray:
        """Flags the pairs that have added 1 to their user's and their item's count."""
        return self.flags == LEARNT

    def renumbered(self, new_users: np.ndarray, new_items: np.ndarray | None) -> "UpdateLog":
        """With user u as `new_users[u]`, or left out if that is -1, and items likewise."""
        items = self.items if new_items is None else new_items[self.items]
        keys, moved = pair_keys(new_users[self.users], items), new_users[self.moved_users]
        order = np.argsort(keys, kind="stable")[np.count_nonzero(keys < 0) :]
        originals = {name: array[moved >= 0] for name, array in self.originals.items()}
        pairs = keys[order], self.values[order], self.flags[order]
        return UpdateLog(*pairs, moved[moved >= 0], originals)

    def with_ratings(
        self, keys: np.ndarray, values: np.ndarray, was_trained: np.ndarray
    ) -> "UpdateLog":
        """A pair that is here already takes its new value, and keeps its flags."""
        order = np.argsort(keys, kind="stable")
        added = order[~contains(self.keys, keys[order])]
        places = np.searchsorted(self.keys, keys[added])
        merged = np.insert(self.keys, places, keys[added])
        merged_values = np.insert(self.values, places, 0)
        merged_values[np.searchsorted(merged, keys)] = values
        flags = np.insert(self.flags, places, np.where(was_trained[added], RATED_AGAIN, 0))
        return replace(self, keys=merged, values=merged_values, flags=flags)

    def with_originals(self, users: np.ndarray, user_arrays: Arrays) -> "UpdateLog":
        """Keep the rows of those trained `users` that have not moved before."""
        first_time = np.setdiff1d(users, self.moved_users, assume_unique=True)
        moved = np.concatenate([self.moved_users, first_time])
        order = np.argsort(moved)
        originals = {
            name: np.concatenate([kept, user_arrays[name][first_time]])[order]
            for name, kept in self.originals.items()
        }
        return replace(self, moved_users=moved[order], originals=originals)

    def restore(self, is_chosen: np.ndarray, user_arrays: Arrays) -> None:
        """Put the flagged users back as training left them, in place."""
        chosen = is_chosen[self.moved_users]
        for name, kept in self.originals.items():
            user_arrays[name][self.moved_users[chosen]] = kept[chosen]

    def to_arrays(self) -> Arrays:
        arrays = {name: getattr(self, name) for name in ("keys", "values", "flags", "moved_users")}
        return arrays | prefixed("originals", self.originals)

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "UpdateLog":
        pairs = arrays["keys"], arrays["values"], arrays["flags"]
        return cls(*pairs, arrays["moved_users"], under("originals", arrays))
