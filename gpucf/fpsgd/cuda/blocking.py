"""Sorts a matrix on the device into the blocks of a grid; see kernels/blocking.cu."""

from typing import NamedTuple

import numpy as np

from gpucf.data.matrix import RatingMatrix, offsets_of
from gpucf.device.cuda.backend import CudaBackend, struct
from gpucf.errors import TooLargeError
from gpucf.fpsgd.cuda.grid import Grid
from gpucf.fpsgd.kernels import Layout

# A key, and then either the sort's spare key or, if each rating is a run, its start and user.
BYTES_PER_RATING = 8 + 12


class Blocks(NamedTuple):
    """Device arrays. Block `tile * stripes + stripe` is a range of runs, and a run of entries."""

    block_runs: np.ndarray  # int64 [blocks + 1]
    run_starts: np.ndarray  # int64 [runs + 1]
    run_users: np.ndarray  # uint32 [runs]: positions
    entries: np.ndarray  # uint32 [2 * ratings]: as `update` in kernels/sgd_update.cuh reads them


def cut_blocks(
    gpu: CudaBackend,
    matrix: RatingMatrix,
    layout: Layout,
    grid: Grid,
    longest_row: int,
    shift: float,
    scale: float,
    key: int,
    skipped: np.ndarray | None,
) -> Blocks:
    xp, users, ratings = gpu.xp, matrix.user_count, len(matrix)
    blocks = grid.tiles * grid.stripes
    key_format = _key_format(grid.tiles, users, longest_row, key)
    rows = gpu.to_device(layout.user_order[grid.ranked_positions])
    places = gpu.to_device(_places(layout, grid))

    keys = xp.empty(ratings, np.uint64)
    flags = None if skipped is None else gpu.to_device(skipped.view(np.uint8))
    gpu.kernel("blocking.cu", "make_keys").over_warps(
        users, matrix.offsets, matrix.columns, flags, rows, users, places, key_format, keys
    )
    del flags
    if ratings > 1:
        keys.sort()
    if skipped is not None:  # they have sorted last
        ratings -= int(np.count_nonzero(skipped))

    stripe_starts, block_starts = gpu.to_device(grid.stripe_starts), xp.empty(blocks + 1, np.int64)
    gpu.kernel("blocking.cu", "find_blocks").over_threads(
        blocks + 1, keys, ratings, stripe_starts, grid.stripes, blocks, key_format, block_starts
    )
    run_counts = xp.empty(blocks, np.int64)
    gpu.kernel("blocking.cu", "count_runs").over_warps(
        blocks, keys, block_starts, blocks, key_format, run_counts
    )
    host_block_runs = offsets_of(gpu.to_host(run_counts))
    block_runs, runs = gpu.to_device(host_block_runs), int(host_block_runs[-1])
    run_starts, run_users = xp.empty(runs + 1, np.int64), xp.empty(runs, np.uint32)
    positions = gpu.to_device(grid.ranked_positions)
    gpu.kernel("blocking.cu", "write_runs").over_warps(
        blocks + 1,
        keys,
        block_starts,
        block_runs,
        blocks,
        positions,
        key_format,
        run_starts,
        run_users,
    )
    source = matrix.offsets, matrix.columns, matrix.values, ratings
    gpu.kernel("blocking.cu", "keys_to_entries").over_threads(
        ratings, *source, rows, places, key_format, float(shift), 1 / float(scale), keys
    )
    return Blocks(block_runs, run_starts, run_users, keys.view(np.uint32))


def _key_format(tiles: int, users: int, longest_row: int, seed: int) -> np.ndarray:
    rank_bits, turn_bits = users.bit_length(), longest_row.bit_length()
    if tiles.bit_length() + rank_bits + turn_bits > 64:
        raise TooLargeError(
            f"{users:,} users with up to {longest_row:,} ratings each, in {tiles:,} item tiles, "
            "are more than one GPU can index. Use more ranks, or fewer factors."
        )
    return struct(np.uint64(seed), np.int32(rank_bits), np.int32(turn_bits))


def _places(layout: Layout, grid: Grid) -> np.ndarray:
    """uint32 [items, 2]: the tile and the slot of each matrix column."""
    tile_of = np.repeat(np.arange(grid.tiles), np.diff(grid.tile_starts))
    slot_of = np.arange(len(tile_of)) - grid.tile_starts[tile_of]
    places = np.empty((len(tile_of), 2), np.uint32)
    places[layout.item_order[grid.tile_positions]] = np.column_stack([tile_of, slot_of])
    return places
