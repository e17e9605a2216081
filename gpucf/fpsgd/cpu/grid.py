"""Cuts the ratings into a grid of blocks that are each walked in order."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from gpucf.data.matrix import RatingMatrix, balanced_cuts, offsets_of
from gpucf.fpsgd.kernels import LEAST_RANKING_STRIPE, Layout
from gpucf.jit.compiler import kernel
from gpucf.jit.vectors import prefetch
from gpucf.threads import run_tasks

STRIPE_ROWS = 1 << 16  # a rating names its rows in 16 bits each, counted from the stripe's start
STRIPES_PER_THREAD = 4  # enough that a worker seldom waits for a stripe
GROUP = 4  # ratings of one user that share a load and a store of the user's row
LOOKAHEAD = 16  # the kernel prefetches the rows of the record this far ahead


@dataclass(frozen=True)
class Grid:
    user_starts: np.ndarray  # int64 [user stripes + 1]: positions
    item_starts: np.ndarray  # int64 [item stripes + 1]: positions
    part_stripes: list[range]  # the item stripes of each part
    block_starts: np.ndarray  # int64 [user stripes, item stripes + 1]: indices into `records`
    single_starts: np.ndarray  # likewise: a block has its groups first, then what is left over
    records: np.ndarray  # uint64 [ratings]: uint16 user, uint16 item, float32 value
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
    side = STRIPES_PER_THREAD * max(workers, 2)
    user_offsets = offsets_of(np.diff(matrix.offsets)[layout.user_order])
    user_starts = _stripe_starts(user_offsets, side)
    parts = len(layout.part_starts) - 1
    # A lone thread waits for no stripe, so its parts can share the stripes out between them.
    item_starts, part_stripes = _item_stripes(layout, -(-side // parts) if workers == 1 else side)

    stripe_at = np.repeat(np.arange(len(item_starts) - 1), np.diff(item_starts))
    places = np.empty(matrix.item_count, np.uint32)
    in_stripe = np.arange(len(places)) - item_starts[stripe_at]
    places[layout.item_order] = stripe_at << 16 | in_stripe
    weights = np.zeros_like(in_stripe) if layout.draw_weights is None else layout.draw_weights
    pool = np.repeat(in_stripe.astype(np.uint16), weights), offsets_of(weights)[item_starts]

    records = np.zeros(len(matrix) + LOOKAHEAD + GROUP, np.uint64)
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
        _fill_blocks(*source, matrix.values, fronts, backs, marks, records, shift, 1 / scale)
        single_starts[stripe] = fronts

    run_tasks(fill, range(len(block_starts)), threads)
    return Grid(user_starts, item_starts, part_stripes, block_starts, single_starts, records, *pool)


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
    records: np.ndarray,
    shift: float,
    inverse_scale: float,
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
            value = np.float32((values[entry] - shift) * inverse_scale).view(np.uint32)
            back, mark = backs[block] - 1, max(marks[block], user * GROUP) + 1
            records[np.uint64(back)] = np.int64(value) << 32 | (place & 0xFFFF) << 16 | user
            if mark == (user + 1) * GROUP:
                front = fronts[block]
                for member in range(GROUP):
                    records[np.uint64(front + member)] = records[np.uint64(back + member)]
                fronts[block], back, mark = front + GROUP, back + GROUP, 0
            backs[block], marks[block] = back, mark
