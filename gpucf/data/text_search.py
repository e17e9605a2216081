"""Bisects text that is in the order of its bytes. Arrow has no sorted search."""

import numpy as np

from gpucf.data.arrays import Text, frozen
from gpucf.jit.compiler import helper, kernel


@helper
def _compare(left: np.ndarray, right: np.ndarray) -> int:
    for at in range(min(len(left), len(right))):
        if left[at] != right[at]:
            return -1 if left[at] < right[at] else 1
    return len(left) - len(right)


@kernel
def _bisect(
    offsets: np.ndarray,
    data: np.ndarray,
    wanted_offsets: np.ndarray,
    wanted_data: np.ndarray,
    places: np.ndarray,
    is_found: np.ndarray,
) -> None:
    for at in range(len(places)):
        wanted = wanted_data[wanted_offsets[at] : wanted_offsets[at + 1]]
        low, high = 0, len(offsets) - 1
        while low < high:
            middle = (low + high) // 2
            order = _compare(data[offsets[middle] : offsets[middle + 1]], wanted)
            is_found[at] |= order == 0
            low, high = (middle + 1, high) if order < 0 else (low, middle)
        places[at] = low


def search_sorted(ordered: Text, wanted: Text) -> tuple[np.ndarray, np.ndarray]:
    """How many of `ordered` come before each wanted string, and whether it is among them."""
    places, is_found = np.empty(len(wanted), np.int64), np.zeros(len(wanted), bool)
    texts = ordered.offsets, ordered.data, wanted.offsets, wanted.data
    _bisect(*map(frozen, texts), places, is_found)
    return places, is_found
