"""A 64-bit mixer: the source of every random choice that a kernel makes."""

import numpy as np

from gpucf.jit.compiler import helper

GOLDEN = np.uint64(0x9E3779B97F4A7C15)


@helper
def mix(bits: np.uint64) -> np.uint64:
    """SplitMix64's finaliser (Steele, Lea and Flood 2014). Also takes NumPy arrays of uint64."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@helper
def draw(key: int, counter: int) -> np.uint64:
    """The `counter`-th random word of the stream `key`."""
    return mix(np.uint64(key) + np.uint64(counter) * GOLDEN)


@helper
def below(word: np.uint64, limit: int) -> int:
    """A number in [0, limit) from the high half of a random word; `limit` is at most 2^32."""
    return np.int64(((word >> np.uint64(32)) * np.uint64(limit)) >> np.uint64(32))  # type: ignore[return-value]
