"""Chooses, on the host, which items share a tile and which users a stripe."""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from gpucf.data.matrix import balanced_cuts, offsets_of
from gpucf.fpsgd.cuda.tuning import Tuning
from gpucf.fpsgd.kernels import LEAST_RANKING_STRIPE, Layout

MAX_STRIPES = 512  # as in kernels/stripes.cuh
_ACTIVITY_LEVELS = 64
_HANDS_PER_ROUND = 4  # more balance better, and take longer


@dataclass(frozen=True, eq=False)
class Grid:
    workers: int  # CUDA blocks to run at once
    part_tiles: np.ndarray  # int64 [parts + 1]: each part's tiles
    tile_starts: np.ndarray  # int64 [tiles + 1], into `tile_positions`
    tile_positions: np.ndarray  # uint32 [items]: item positions, by tile and slot
    hot_shares: np.ndarray  # float32 [tiles]: the share of a tile's ratings that its top item has
    stripe_starts: np.ndarray  # int64 [stripes + 1], into `ranked_positions`
    ranked_positions: np.ndarray  # uint32 [users]: user positions, by stripe, the busiest first

    @property
    def tiles(self) -> int:
        return len(self.tile_starts) - 1

    @property
    def stripes(self) -> int:
        return len(self.stripe_starts) - 1


def plan_grid(
    user_counts: np.ndarray, layout: Layout, max_workers: int, tile_capacity: int, tuning: Tuning
) -> Grid:
    """`user_counts` is by position. No tile crosses a part or exceeds `tile_capacity` items."""
    parts = len(layout.part_starts) - 1
    blocks = user_counts.sum() / parts / tuning.block_ratings
    workers = max(1, min(max_workers, int(math.sqrt(blocks / tuning.stripes_per_worker))))
    least, divide = 1, _deal_items
    if layout.draw_weights is not None:
        least, divide = LEAST_RANKING_STRIPE, _cut_items

    tiles: list[np.ndarray] = []
    part_tiles = [0]
    for start, end in pairwise(layout.part_starts.tolist()):
        needed = math.ceil((end - start) / tile_capacity)
        if needed:
            wanted = math.ceil(needed / workers) * workers
            count = max(needed, min(wanted, (end - start) // least))
            divided = divide(layout.item_counts[start:end], count, tile_capacity)
            tiles += [start + tile for tile in divided]
        part_tiles.append(len(tiles))
    tile_starts = offsets_of(np.array([len(tile) for tile in tiles], np.int64))
    positions = np.concatenate([np.empty(0, np.int64), *tiles]).astype(np.uint32)
    counts, firsts = np.maximum(layout.item_counts[positions], 1), tile_starts[:-1]
    hot_shares = np.maximum.reduceat(counts, firsts) / np.add.reduceat(counts, firsts)

    workers = max(1, min(workers, int(np.diff(part_tiles).max())))
    stripes = min(math.ceil(workers * tuning.stripes_per_worker), MAX_STRIPES)
    stripe_starts = balanced_cuts(offsets_of(user_counts), stripes).astype(np.int64)
    return Grid(
        workers=workers,
        part_tiles=np.array(part_tiles),
        tile_starts=tile_starts,
        tile_positions=positions,
        hot_shares=hot_shares.astype(np.float32),
        stripe_starts=stripe_starts,
        ranked_positions=_busiest_first(user_counts, stripe_starts),
    )


def _deal_items(counts: np.ndarray, tiles: int, capacity: int) -> list[np.ndarray]:
    """Deal the items, the most rated first, in hands that go to the lightest tiles with room.

    An epoch lasts as long as its heaviest tile, and one item may be a third of a tile, so
    cutting the items into ranges would not balance them.
    """
    left = np.argsort(-counts, kind="stable")
    dealt = np.empty((tiles, capacity), np.int64)
    loads, sizes = np.zeros((2, tiles), np.int64)
    while len(left):
        with_room = np.flatnonzero(sizes < capacity)
        lightest = with_room[np.argsort(loads[with_room], kind="stable")]
        takers = lightest[: min(math.ceil(tiles / _HANDS_PER_ROUND), len(left))]
        hand, left = left[: len(takers)], left[len(takers) :]
        dealt[takers, sizes[takers]] = hand
        sizes[takers] += 1
        loads[takers] += counts[hand] + 1
    return [tile[:size] for tile, size in zip(dealt, sizes, strict=True)]


def _cut_items(counts: np.ndarray, tiles: int, capacity: int) -> list[np.ndarray]:
    """Ranges of the shuffled items, as balanced as the limits on their size allow.

    Ranking compares items only within a tile, and dealing would never let two top items meet.
    """
    items = len(counts)
    least = min(LEAST_RANKING_STRIPE, items // tiles)
    cuts = balanced_cuts(offsets_of(counts), tiles).tolist()
    for tile in range(1, tiles):
        later = tiles - tile
        earliest = max(cuts[tile - 1] + least, items - later * capacity)
        latest = min(cuts[tile - 1] + capacity, items - later * least)
        cuts[tile] = min(max(cuts[tile], earliest), latest)
    return [np.arange(start, end) for start, end in pairwise(cuts)]


def _busiest_first(user_counts: np.ndarray, stripe_starts: np.ndarray) -> np.ndarray:
    """Long runs then start early, and do not keep a whole block waiting at its end."""
    stripe_of = np.repeat(np.arange(len(stripe_starts) - 1), np.diff(stripe_starts))
    activity = np.minimum(3 * np.log2(user_counts + 1), _ACTIVITY_LEVELS - 1).astype(np.int64)
    keys = ((stripe_of + 1) * _ACTIVITY_LEVELS - activity).astype(np.uint16)  # for a radix sort
    return np.argsort(keys, kind="stable").astype(np.uint32)
