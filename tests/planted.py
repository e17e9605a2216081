"""Small ratings with a known structure."""

import numpy as np

from gpucf import Ratings

# Each width is compiled once, so tests share this one unless the width is their subject.
FACTORS = 8


def planted_triples(users=300, items=120, density=0.3, rank=3, noise=0.3, seed=0):
    """A mean of 3, biases, a low-rank signal and noise."""
    random = np.random.default_rng(seed)
    signal = random.normal(size=(users, rank)) @ random.normal(size=(rank, items)) / np.sqrt(rank)
    table = 3 + random.normal(0, 0.4, (users, 1)) + random.normal(0, 0.4, items) + 0.8 * signal
    rows, columns = np.nonzero(random.random((users, items)) < density)
    return rows, columns, random.normal(table[rows, columns], noise).astype(np.float32)


def planted(**shape):
    return Ratings.from_arrays(*planted_triples(**shape))


def write_csv(path, *columns, header="user,item,rating"):
    lines = [header, *(",".join(map(str, row)) for row in zip(*columns, strict=True))]
    path.write_text("\n".join(lines) + "\n")
    return path
