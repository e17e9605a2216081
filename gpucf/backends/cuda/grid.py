"""Chooses, on the host, which items share a tile and which users a stripe."""

import math
from dataclasses import dataclass

import numpy as np

from gpucf.backends.cuda.tuning import Tuning
from gpucf.backends.fpsgd_protocol import Layout
from gpucf.data.matrix import balanced_cuts, offsets_of

MAX_STRIPES = 512  # as in kernels/stripes.cuh
_ACTIVITY_LEVELS = 64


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
    stripes = min(math.ceil(workers * tuning.stripes_per_worker), MAX_STRIPES)

    tiles: list[np.ndarray] = []
    part_tiles = [0]
    for start, end in zip(layout.part_starts[:-1], layout.part_starts[1:], strict=True):
        waves = math.ceil((end - start) / (workers * tile_capacity))
        count = min(waves * workers, int(end - start))
        tiles += [start + tile for tile in _deal_items(layout.item_counts[start:end], count)]
        part_tiles.append(len(tiles))
    tile_starts = offsets_of(np.array([len(tile) for tile in tiles], np.int64))
    positions = np.concatenate([np.empty(0, np.int64), *tiles]).astype(np.uint32)
    counts = np.maximum(layout.item_counts[positions], 1)
    hot_shares = counts[tile_starts[:-1]] / np.diff(offsets_of(counts)[tile_starts])

    stripe_starts = balanced_cuts(offsets_of(user_counts), stripes).astype(np.int64)
    return Grid(
        workers,
        np.array(part_tiles),
        tile_starts,
        positions,
        hot_shares.astype(np.float32),
        stripe_starts,
        _busiest_first(user_counts, stripe_starts),
    )


def _deal_items(counts: np.ndarray, tiles: int) -> list[np.ndarray]:
    """Deal items like cards, the most rated first, and within a hand to the lightest tile first.

    An epoch lasts as long as its heaviest tile, and one item may be a third of a tile, so
    cutting the items into ranges would not balance them.
    """
    if tiles == 0:
        return []
    by_count = np.argsort(-counts, kind="stable")
    dealt = np.full((math.ceil(len(counts) / tiles), tiles), -1)
    loads = np.zeros(tiles, np.int64)
    for slot, first in enumerate(range(0, len(counts), tiles)):
        hand = by_count[first : first + tiles]
        takers = np.argsort(loads, kind="stable")[: len(hand)]
        dealt[slot, takers] = hand
        loads[takers] += counts[hand]
    return [tile[tile >= 0] for tile in dealt.T]


def _busiest_first(user_counts: np.ndarray, stripe_starts: np.ndarray) -> np.ndarray:
    """Long runs then start early, and do not keep a whole block waiting at its end."""
    stripe_of = np.repeat(np.arange(len(stripe_starts) - 1), np.diff(stripe_starts))
    activity = np.minimum(3 * np.log2(user_counts + 1), _ACTIVITY_LEVELS - 1).astype(np.int64)
    keys = ((stripe_of + 1) * _ACTIVITY_LEVELS - activity).astype(np.uint16)  # for a radix sort
    return np.argsort(keys, kind="stable").astype(np.uint32)
