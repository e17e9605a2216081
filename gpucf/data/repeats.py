"""The rows that were merged into one rating, so that a split by time can part them again."""

from dataclasses import dataclass, replace

import numpy as np


@dataclass(frozen=True, eq=False)
class Repeats:
    """Every row of each pair that has several. Those of one pair are in input order."""

    places: np.ndarray  # int64, ascending: the pair's entry in the matrix
    values: np.ndarray  # float32
    times: np.ndarray  # float64
    rule: str  # how they were merged: latest, mean or sum

    def where(self, flags: np.ndarray) -> "Repeats":
        return Repeats(self.places[flags], self.values[flags], self.times[flags], self.rule)

    def among(self, entries: np.ndarray | slice) -> "Repeats":
        """The repeats that are left once the matrix keeps only `entries`: a run, or flags."""
        if isinstance(entries, slice):
            kept = self.where((entries.start <= self.places) & (self.places < entries.stop))
            return replace(kept, places=kept.places - entries.start)
        kept = self.where(entries[self.places])
        return replace(kept, places=np.flatnonzero(entries).searchsorted(kept.places))

    def singles(self, count: int) -> np.ndarray:
        """Flags those of the matrix's `count` entries that came from one row."""
        flags = np.ones(count, bool)
        flags[self.places] = False
        return flags
