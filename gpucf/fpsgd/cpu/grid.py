"""Cuts the ratings into a grid of blocks that are each walked in order."""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gpucf.data.arrays import frozen
from gpucf.data.matrix import RatingMatrix, balanced_cuts, offsets_of
from gpucf.fpsgd.kernels import LEAST_RANKING_STRIPE, Layout
from gpucf.jit.compiler import kernel
from gpucf.jit.vectors import prefetch
from gpucf.resources import require_memory
from gpucf.threads import run_slices, run_tasks

STRIPE_ROWS = 1 << 16  # a rating names its rows in 16 bits each, counted from the stripe's start
# For each thread: enough that it seldom waits. Each item stripe loads the users' rows once more.
USER_STRIPES, ITEM_STRIPES = 4, 2
GROUP = 4  # ratings of one user that share a load and a store of the user's row
LOOKAHEAD = 48  # the kernel prefetches the rows of the record this far ahead


class Records(NamedTuple):
    """Record n has the value (values[n] - origin) * gain."""

    rows: np.ndarray  # uint16: its user at 2n, and its item at 2n + 1
    values: np.ndarray  # uint8 if all ratings are whole numbers of halves that fit, else float32
    origin: np.float32
    gain: np.float32


@dataclass(frozen=True)
class Grid:
    user_starts: np.ndarray  # int64 [user stripes + 1]: positions
    item_starts: np.ndarray  # int64 [item stripes + 1]: positions
    part_stripes: list[range]  # the item stripes of each part
    block_starts: np.ndarray  # int64 [user stripes, item stripes + 1]: indices into `records`
    single_starts: np.ndarray  # likewise: a block has its groups first, then what is left over
    records: Records
    pool: np.ndarray  # uint16: each stripe's items, as often as they should be drawn as negatives
    pool_starts: np.ndarray  # int64 [item stripes + 1]


def _stripe_starts(offsets: np.ndarray, stripes: int) -> np.ndarray:
    """Stripes of about equal rating count, cut again wherever one has too many rows."""
    starts = [0]
    for start, end in pairwise(balanced_cuts(offsets, stripes)):
        pieces = -(-(end - start) // STRIPE_ROWS)
        starts.extend(np.linspace(start, end, pieces + 1)[1:].astype(np.int64))
    return np.array(starts, np.int64)


def _item_stripes(layout: Layout, stripes_a_part: int) -> tuple[np.ndarray, list[range]]:
    offsets = offsets_of(layout.item_counts)
    starts, part_stripes = [0], []
    for first, last in pairwise(layout.part_starts):
        stripes = stripes_a_part
        if layout.draw_weights is not None:
            stripes = min(stripes, max((last - first) // LEAST_RANKING_STRIPE, 1))
        cuts = first + _stripe_starts(offsets[first : last + 1], stripes)[1:]
        part_stripes.append(range(len(starts) - 1, len(starts) - 1 + len(cuts)))
        starts.extend(cuts)
    return np.array(starts, np.int64), part_stripes


def cut_grid(
    matrix: RatingMatrix,
    layout: Layout,
    shift: float,
    scale: float,
    workers: int,
    threads: int,
    skipped: np.ndarray | None = None,
) -> Grid:
    """A grid on which `workers` can train at once, cut by `threads`."""
    side = ITEM_STRIPES * max(workers, 2)
    user_offsets = offsets_of(np.diff(matrix.offsets)[layout.user_order])
    user_starts = _stripe_starts(user_offsets, USER_STRIPES * max(workers, 2))
    parts = len(layout.part_starts) - 1
    # A lone thread waits for no stripe, so its parts can share the stripes out between them.
    item_starts, part_stripes = _item_stripes(layout, -(-side // parts) if workers == 1 else side)

    stripe_at = np.repeat(np.arange(len(item_starts) - 1), np.diff(item_starts))
    places = np.empty(matrix.item_count, np.uint32)
    in_stripe = np.arange(len(places)) - item_starts[stripe_at]
    places[layout.item_order] = stripe_at << 16 | in_stripe
    weights = np.zeros_like(in_stripe) if layout.draw_weights is None else layout.draw_weights
    pool = np.repeat(in_stripe.astype(np.uint16), weights), offsets_of(weights)[item_starts]

    values, steps = _room_for_values(matrix.values, threads)
    pairs = np.zeros(len(matrix) + LOOKAHEAD + GROUP, np.uint32)
    units = np.float32(steps * shift), np.float32(1 / (steps * scale))
    records = Records(pairs.view(np.uint16), values, *units)
    block_starts, single_starts = np.zeros((2, len(user_starts) - 1, len(item_starts)), np.int64)

    skipped = np.zeros(0, bool) if skipped is None else skipped

    def fill(stripe: int) -> None:
        rows = layout.user_order[user_starts[stripe] : user_starts[stripe + 1]]
        source = matrix.offsets, matrix.columns, skipped, rows, places
        # The spare rows keep other threads' cursors off these cache lines.
        starts, fronts, backs, marks = np.zeros((12, len(item_starts)), np.int64)[4:8]
        _count_blocks(*source, starts[1:])
        # What is skipped leaves a gap at the end of the stripe.
        starts[0] = user_offsets[user_starts[stripe]]
        fronts[:] = block_starts[stripe] = np.cumsum(starts)
        backs[:-1] = fronts[1:]
        _fill_blocks(*source, matrix.values, fronts, backs, marks, pairs, values, np.float32(steps))
        single_starts[stripe] = fronts

    run_tasks(fill, range(len(block_starts)), threads)
    return Grid(user_starts, item_starts, part_stripes, block_starts, single_starts, records, *pool)


def _room_for_values(values: np.ndarray, threads: int) -> tuple[np.ndarray, int]:
    """An array for them, and what they are multiplied by there. Stars take a byte each."""
    if all(run_slices(lambda run: _are_halves(frozen(values[run])), len(values), threads)):
        return np.zeros(len(values), np.uint8), 2
    require_memory(8 * len(values), f"Training on {len(values):,} ratings", "Use more ranks.")
    return np.zeros(len(values), np.float32), 1


@kernel
def _are_halves(values: np.ndarray) -> bool:
    """Whether twice each value is a uint8."""
    misses = 0
    for at in range(len(values)):
        twice = values[at] + values[at]
        misses += (twice != np.floor(twice)) | (twice < 0) | (twice > 255)
    return misses == 0


@kernel
def _count_blocks(
    offsets: np.ndarray,
    columns: np.ndarray,
    skipped: np.ndarray,
    rows: np.ndarray,
    places: np.ndarray,
    counts: np.ndarray,
) -> None:
    for user in range(len(rows)):
        prefetch(offsets, rows[min(user + 16, len(rows) - 1)], 1)
        prefetch(columns, offsets[rows[min(user + 8, len(rows) - 1)]], 32)
        for entry in range(np.uint64(offsets[rows[user]]), np.uint64(offsets[rows[user] + 1])):
            if len(skipped) and skipped[entry]:
                continue
            counts[np.uint32(places[columns[entry]] >> 16)] += 1


@kernel
def _fill_blocks(
    offsets: np.ndarray,
    columns: np.ndarray,
    skipped: np.ndarray,
    rows: np.ndarray,
    places: np.ndarray,
    values: np.ndarray,
    fronts: np.ndarray,
    backs: np.ndarray,
    marks: np.ndarray,
    pairs: np.ndarray,
    stored: np.ndarray,
    steps: np.float32,
) -> None:
    """Stack each rating at the back of its block; a user's GROUP of them moves to the front.

    `marks` holds user * GROUP + the number of that user's ratings on top of each stack.
    """
    for user in range(len(rows)):
        prefetch(offsets, rows[min(user + 16, len(rows) - 1)], 1)
        soon = offsets[rows[min(user + 8, len(rows) - 1)]]
        prefetch(columns, soon, 32)
        prefetch(values, soon, 32)
        for entry in range(np.uint64(offsets[rows[user]]), np.uint64(offsets[rows[user] + 1])):
            if len(skipped) and skipped[entry]:
                continue
            place = places[columns[entry]]
            block = np.uint32(place >> 16)
            back, mark = backs[block] - 1, max(marks[block], user * GROUP) + 1
            pairs[np.uint64(back)] = (place & 0xFFFF) << 16 | user
            stored[np.uint64(back)] = values[entry] * steps
            if mark == (user + 1) * GROUP:
                front = fronts[block]
                for member in range(GROUP):
                    pairs[np.uint64(front + member)] = pairs[np.uint64(back + member)]
                    stored[np.uint64(front + member)] = stored[np.uint64(back + member)]
                fronts[block], back, mark = front + GROUP, back + GROUP, 0
            backs[block], marks[block] = back, mark
