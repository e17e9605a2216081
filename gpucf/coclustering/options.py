"""The options of co-clustering."""

from dataclasses import dataclass
from typing import ClassVar

from gpucf.options.declare import number, one_of, option, whole
from gpucf.options.training import SearchRange, ValueOptions

MAX_CLUSTERS = 256  # a label is one byte
MAX_SHRINKAGE = 1e9  # keeps its product with any rating inside float32


@dataclass(kw_only=True, eq=False)
class CoClusteringOptions(ValueOptions):
    search_ranges: ClassVar = {
        "user_clusters": SearchRange(1 / 8, 4, (1, MAX_CLUSTERS)),
        "item_clusters": SearchRange(1 / 8, 4, (1, MAX_CLUSTERS)),
    }

    user_clusters: int = option(16, whole(1, MAX_CLUSTERS), "how many groups of users")
    item_clusters: int = option(16, whole(1, MAX_CLUSTERS), "how many groups of items")
    basis: int = option(6, whole(1, 6), "which means make an estimate; 6 has the most detail")
    divergence: str = option(
        "euclidean",
        one_of("euclidean", "i-divergence"),
        "the measure of error; i-divergence takes no negative ratings",
    )
    shrinkage: float | None = option(
        None,
        number(f"a number from 0 to {MAX_SHRINKAGE:g}", lambda value: 0 <= value <= MAX_SHRINKAGE),
        "pseudo-ratings that pull each mean toward a coarser one; 0 is the paper's model "
        "(default: chosen from the data)",
    )
    starts: int | None = option(
        None,
        whole(1, 64),
        "random starts whose predictions are averaged (default: up to 4, or 1 with epochs)",
    )
