"""Exact top-N in one pass: scores are made in registers, and few are ever looked at.

Items lie in panels, likely winners first. A user passes over a panel if no item of it could beat
the worst of the user's best so far, by the bound bias + |user| |item|, or if none is on the user's
own allow list.
"""

import math
from functools import cached_property

import numpy as np

from gpucf.data.arrays import frozen
from gpucf.jit.compiler import helper, kernel
from gpucf.jit.selection import at_least, lowest_bit
from gpucf.jit.vectors import CACHE_LINE, LANES, load, store
from gpucf.threads import run_tasks
from gpucf.trained.seen import ItemLists

PANEL = 4 * LANES  # items; the scores of three users then fill twelve registers
GROUP = 64  # users that share a panel while it is in the cache: one bit of a word each
TASK_PRODUCTS = 1 << 28
ROUNDING = 2.0**-22  # for each column, well above what float32 can add to a score
WINNING_COSINE = 0.5  # a guess, which only orders the panels
NOTHING = np.float32(-np.inf)
u64 = np.uint64
_NO_PLACES = frozen(np.empty(0, np.uint32))


class CpuRanker:
    def __init__(self, vectors: np.ndarray, biases: np.ndarray, threads: int) -> None:
        self._threads, (self._item_count, width) = threads, vectors.shape
        norms = np.sqrt(np.einsum("ij,ij->i", vectors, vectors, dtype=np.float64))
        rows = _panel_rows(biases, norms)

        spare = np.empty(rows.size * (width + 1) + CACHE_LINE // 4, np.float32)
        panels = spare[-spare.ctypes.data % CACHE_LINE // 4 :][: rows.size * (width + 1)]
        table = panels.reshape(len(rows), width + 1, PANEL)
        vectors = frozen(vectors, np.float32)
        runs = [slice(start, start + 64) for start in range(0, len(rows), 64)]
        run_tasks(lambda run: _fill_panels(vectors, rows[run], table[run]), runs, threads)
        table[:, 0] = biases[rows]
        table[:, 0, 1:][rows[:, 1:] == rows[:, :-1]] = np.nan  # padding passes no comparison

        slack = ROUNDING * (width + 2)
        bounds = (
            (biases + slack * np.abs(biases, dtype=np.float64))[rows],
            norms[rows] * (1 + slack),
        )
        self._items = panels, rows.astype(np.uint32).ravel(), *(b.max(axis=1) for b in bounds)

    @cached_property
    def _places(self) -> np.ndarray:
        """Where each item lies in the panels. Its padding comes later."""
        return frozen(np.unique(self._items[1], return_index=True)[1], np.uint32)

    def top(
        self,
        vectors: np.ndarray,
        count: int,
        allowed: np.ndarray,
        skipped: ItemLists,
        only: ItemLists | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """With `only`, an item must also be in the user's list of those, in any order."""
        users = len(vectors)
        rows, scores = np.empty((users, count), np.int32), np.empty((users, count), np.float32)
        vectors, allowed = frozen(vectors, np.float32), frozen(allowed)
        offsets, items = frozen(skipped.offsets), frozen(skipped.items, np.uint32)
        own_offsets, own_items, places = offsets, items, _NO_PLACES
        if only is not None:
            own_offsets, own_items = frozen(only.offsets), frozen(only.items, np.uint32)
            places = self._places

        def search(run: slice) -> None:
            marks = np.zeros(self._item_count, np.uint64)
            scratch = np.empty(GROUP), np.empty(GROUP, np.uint64), np.empty(3 * PANEL, np.float32)
            lists = allowed, offsets[run.start :], items, marks
            lanes = np.zeros((0 if only is None else len(self._items[2]), GROUP), np.uint64)
            own = own_offsets[run.start :], own_items, places, lanes
            _search(*self._items, vectors[run], *lists, *own, *scratch, rows[run], scores[run])

        if users <= GROUP:
            search(slice(0, users))
        else:
            size = min(TASK_PRODUCTS // len(self._items[0]), users // (4 * self._threads))
            size = max(size // GROUP, 1) * GROUP
            runs = (slice(start, start + size) for start in range(0, users, size))
            run_tasks(search, runs, self._threads)
        return rows, scores


@kernel
def _fill_panels(vectors: np.ndarray, rows: np.ndarray, table: np.ndarray) -> None:
    for panel in range(len(rows)):
        for first in range(0, vectors.shape[1], 16):  # a cache line of each vector at a time
            for place in range(PANEL):
                row = u64(rows[panel, place])
                for column in range(first, min(first + 16, vectors.shape[1])):
                    table[panel, u64(column + 1), place] = vectors[row, u64(column)]


def _panel_rows(biases: np.ndarray, norms: np.ndarray) -> np.ndarray:
    """[panels, PANEL] item rows, the last of them repeated as padding.

    A panel's bound is tight only if its items are alike in both bias and norm. So items are cut
    into strips by norm, and each strip into panels by bias.
    """
    strip = PANEL * (math.isqrt(len(norms) // PANEL) + 1) if np.ptp(biases) else 1
    by_norm = np.argsort(-norms)
    order = by_norm[np.lexsort((-biases[by_norm], np.arange(len(norms)) // strip))]
    rows = np.pad(order, (0, -len(order) % PANEL), "edge").reshape(-1, PANEL)
    promise = biases + norms * np.sqrt(np.mean(norms**2)) * WINNING_COSINE
    return rows[np.argsort(-promise[rows].mean(axis=1))]


@helper
def _is_worse(score: float, row: int, other_score: float, other_row: int) -> bool:
    return (score < other_score) | ((score == other_score) & (row > other_row))


@kernel
def _sink(
    rows: np.ndarray, scores: np.ndarray, user: int, size: int, row: int, score: float
) -> None:
    """Put an item in place of the root of a user's heap, which is the worst of `size`."""
    at, left = u64(0), u64(1)
    while left < u64(size):
        right = min(left + u64(1), u64(size - 1))
        is_right = _is_worse(
            scores[user, right], rows[user, right], scores[user, left], rows[user, left]
        )
        child = right if is_right else left
        if not _is_worse(scores[user, child], rows[user, child], score, row):
            break
        rows[user, at], scores[user, at] = rows[user, child], scores[user, child]
        at, left = child, child + child + u64(1)
    rows[user, at], scores[user, at] = row, score


@kernel
def _search(
    panels: np.ndarray,  # [panels, 1 + width, PANEL], flat: the biases, then each column
    panel_rows: np.ndarray,
    bias_bounds: np.ndarray,
    norm_bounds: np.ndarray,
    vectors: np.ndarray,
    allowed: np.ndarray,
    offsets: np.ndarray,
    skipped: np.ndarray,
    marks: np.ndarray,  # [items], zeros: a bit for each user of the group who skips the item
    own_offsets: np.ndarray,
    own_items: np.ndarray,
    places: np.ndarray,
    lanes: np.ndarray,  # [panels or 0, GROUP], zeros: a bit for each item on a user's allow list
    norms: np.ndarray,
    active: np.ndarray,
    tile: np.ndarray,
    rows: np.ndarray,
    scores: np.ndarray,
) -> None:
    width, count, has_own = vectors.shape[1], rows.shape[1], len(lanes) > 0
    for first in range(0, len(vectors), GROUP):
        last = min(first + GROUP, len(vectors))
        for user in range(u64(first), u64(last)):
            squares = 0.0
            for column in range(width):
                squares += np.float64(vectors[user, column]) * vectors[user, column]
            norms[user % u64(GROUP)] = np.sqrt(squares)
            for place in range(count):
                rows[user, place], scores[user, place] = -1, NOTHING
            for entry in range(u64(offsets[user]), u64(offsets[user + u64(1)])):
                marks[skipped[entry]] |= u64(1) << user % u64(GROUP)
            if has_own:
                for entry in range(u64(own_offsets[user]), u64(own_offsets[user + u64(1)])):
                    spot = u64(places[own_items[entry]])
                    lanes[spot // u64(PANEL), user % u64(GROUP)] |= u64(1) << spot % u64(PANEL)

        for panel in range(len(bias_bounds)):
            waiting, start = 0, panel * (width + 1) * PANEL
            for user in range(u64(first), u64(last)):
                active[u64(waiting)] = user
                bound = bias_bounds[panel] + norm_bounds[panel] * norms[user % u64(GROUP)]
                waiting += bound >= scores[user, 0]
            if has_own:
                within_bound, waiting = waiting, 0
                for at in range(within_bound):
                    active[u64(waiting)] = active[at]
                    waiting += lanes[panel, active[at] % u64(GROUP)] != 0
            for at in range(0, waiting, 3):
                members = min(waiting - at, 3)
                a, x = active[at], load(panels, start, PANEL)
                if members == 1:
                    for column in range(width):
                        x = (
                            x
                            + load(panels, start + (column + 1) * PANEL, PANEL) * vectors[a, column]
                        )
                else:
                    b, c, y, z = active[at + 1], active[at + members - 1], x, x
                    for column in range(width):
                        items = load(panels, start + (column + 1) * PANEL, PANEL)
                        x = x + items * vectors[a, column]
                        y = y + items * vectors[b, column]
                        z = z + items * vectors[c, column]
                    store(tile, PANEL, y)
                    store(tile, 2 * PANEL, z)
                store(tile, 0, x)

                for member in range(members):
                    user = active[u64(at + member)]
                    hopeful = at_least(load(tile, member * PANEL, PANEL), scores[user, 0])
                    if has_own:
                        hopeful &= lanes[panel, user % u64(GROUP)]
                    while hopeful:
                        lane = lowest_bit(hopeful)
                        hopeful &= hopeful - u64(1)
                        row = np.int32(panel_rows[u64(panel * PANEL + lane)])
                        score = tile[u64(member * PANEL + lane)]
                        is_free = marks[u64(row)] >> user % u64(GROUP) & u64(1) == 0
                        is_better = _is_worse(scores[user, 0], rows[user, 0], score, row)
                        if is_free & is_better & allowed[u64(row)]:
                            _sink(rows, scores, user, count, row, score)

        for user in range(u64(first), u64(last)):
            for size in range(count - 1, 0, -1):
                row, score = rows[user, size], scores[user, size]
                rows[user, size], scores[user, size] = rows[user, 0], scores[user, 0]
                _sink(rows, scores, user, size, row, score)
        for entry in range(u64(offsets[first]), u64(offsets[last])):
            marks[skipped[entry]] = 0
        for panel in range(len(lanes)):
            for member in range(GROUP):
                lanes[panel, member] = 0
