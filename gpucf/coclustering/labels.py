"""Labels that go by raw id, so that they depend on neither the row order nor the ranks."""

import numpy as np

from gpucf.jit.hashing import mix


def random_labels(keys: np.ndarray, clusters: int) -> np.ndarray:
    return (keys % np.uint64(clusters)).astype(np.uint8)


def reseeded(labels: np.ndarray, keys: np.ndarray, clusters: int) -> np.ndarray:
    """Give each empty cluster a random half of the largest one, while that has two members.

    The finer partition can still express the old estimates, so the objective need not rise.
    """
    labels, order = labels.copy(), mix(keys)
    sizes = np.bincount(labels, minlength=clusters)
    for empty in np.flatnonzero(sizes == 0):
        largest = sizes.argmax()
        half = sizes[largest] // 2
        if half == 0:
            break
        members = np.flatnonzero(labels == largest)
        labels[members[np.argpartition(order[members], half)[:half]]] = empty
        sizes[largest] -= half
        sizes[empty] = half
    return labels
