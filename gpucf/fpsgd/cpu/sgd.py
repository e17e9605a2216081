"""The SGD kernel: a worker takes blocks from the schedule, and makes `UpdateRule`'s update.

Two things make it fast. A batch of ratings is scored before any is applied, so that the long
chain from dot product to slope never stalls the stores. And the ratings of a group have one user,
whose row is loaded and stored once for them all.

Indices are unsigned because numba checks signed ones for wrap-around.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy import uint64

from gpucf.device.cpu.halves import as_stored
from gpucf.fpsgd.cpu.grid import GROUP, LOOKAHEAD, Records
from gpucf.fpsgd.cpu.scheduler import NO_BLOCK, Schedule, finish, take
from gpucf.fpsgd.cpu.slopes import ONE, SLOPES, ZERO, softmax
from gpucf.fpsgd.kernels import BIAS, NEGATIVES, RANKING_LOSS, SHARE, Decay, Embeddings, StepSizes
from gpucf.jit.compiler import helper, kernel
from gpucf.jit.hashing import below, draw
from gpucf.jit.vectors import (
    LANES,
    dots,
    lane,
    load,
    maximum,
    minimum,
    prefetch,
    several,
    store_rounded,
)

BATCH = 16  # records; a multiple of GROUP
MOST_STALE = 0.8  # of a slope that a batch's updates, all on one row, may undo together
DRAWN_CLICKS = 256  # whose negatives are drawn at a time


class Rates(NamedTuple):
    """`StepSizes` as the kernel takes it, in float32."""

    rate: Any
    bias_rate: Any
    user_decay: Decay
    item_decay: Decay
    intercept: Any
    threshold: Any  # rate * l1
    batch: int


class FlatRows(NamedTuple):
    """Both `Embeddings`, flat and `as_stored`. Inside a block they begin at the block's stripes."""

    p: np.ndarray
    user_terms: np.ndarray
    q: np.ndarray
    item_terms: np.ndarray


def rates_of(step_sizes: StepSizes, l1: float) -> Rates:
    rate, bias_rate, intercept = np.array(
        [step_sizes.rate, step_sizes.bias_rate, step_sizes.intercept], np.float32
    )
    user_decay, item_decay = (
        Decay(*np.array(decay, np.float32))
        for decay in (step_sizes.user_decay, step_sizes.item_decay)
    )
    is_calm = BATCH * step_sizes.rate * step_sizes.stiffness <= MOST_STALE
    return Rates(
        rate=rate,
        bias_rate=bias_rate,
        user_decay=user_decay,
        item_decay=item_decay,
        intercept=intercept,
        threshold=rate * np.float32(l1),
        batch=BATCH if is_calm else GROUP,
    )


def flat_rows(users: Embeddings, items: Embeddings) -> FlatRows:
    return FlatRows(*(as_stored(array).reshape(-1) for array in (*users, *items)))


def workspace() -> tuple[np.ndarray, np.ndarray]:
    """A worker's `scratch` and `drawn`, long enough to keep other workers' cache lines away."""
    drawn_records = DRAWN_CLICKS * (1 + NEGATIVES) + LOOKAHEAD + GROUP
    return np.zeros(256, np.float32), np.zeros(2 * drawn_records, np.uint16)


@helper
def _step_bias(terms: np.ndarray, row: int, decay: Decay, push: np.float32) -> np.float32:
    """Update a row's bias, and return the share of its factors that the L2 penalty leaves."""
    bias, share = uint64(2 * row + BIAS), terms[uint64(2 * row + SHARE)]
    terms[bias] = (ONE - decay.bias * share) * terms[bias] + push
    return (ONE - decay.per_rating) - decay.per_row * share


def _group_update(width: int, group: int, has_l1: bool, non_negative: bool) -> Callable[..., Any]:
    lanes = min(LANES, width)

    @helper
    def constrain(vector: Any, threshold: np.float32) -> Any:
        if has_l1:
            vector = vector - minimum(maximum(vector, -threshold), threshold)
        return maximum(vector, ZERO) if non_negative else vector

    @helper
    def update(
        rows: FlatRows, user: int, items: Any, slopes: Any, rates: Rates, spare: Any
    ) -> None:
        p, user_terms, q, item_terms = rows
        user_keep = ONE
        for member in range(group):
            push = rates.bias_rate * lane(slopes, member)
            user_keep *= _step_bias(user_terms, user, rates.user_decay, push)
            spare[BATCH + member] = _step_bias(item_terms, items[member], rates.item_decay, push)
        item_keeps, steps = load(spare, BATCH, group), rates.rate * slopes
        for column in range(0, width, lanes):
            old_p = load(p, user * width + column, lanes)
            new_p = user_keep * old_p
            for member in range(group):
                place, step = items[member] * width + column, lane(steps, member)
                old_q = load(q, place, lanes)
                new_q = lane(item_keeps, member) * old_q + step * old_p
                store_rounded(q, place, constrain(new_q, rates.threshold))
                new_p = new_p + step * old_q
            store_rounded(
                p, user * width + column, constrain(new_p, np.float32(group) * rates.threshold)
            )

    return update


@helper
def _pick_rivals(drawn: np.ndarray, first: int, last: int, scratch: np.ndarray) -> np.float32:
    """Turn each group's scores into two slopes, and move its rival up beside the clicked item."""
    product = 1.0  # so that one logarithm serves the whole batch
    for n in range(first, last, 1 + NEGATIVES):
        chance = np.float32(drawn[uint64(2 * (n + 1))]) * np.float32(2**-16)
        slope, rival, odds = softmax(scratch, n - first, chance)
        scratch[uint64(n - first)], scratch[uint64(n - first + 1)] = slope, -slope
        drawn[uint64(2 * (n + 1) + 1)] = drawn[uint64(2 * (n + rival) + 1)]
        product *= odds
    return np.float32(np.log(product))


def walker(width: int, group: int, loss: str, *constraints: bool) -> Callable[..., Any]:
    """Trains on a run of records in which every `group` consecutive ones share a user."""
    ranking = loss == RANKING_LOSS
    loss_of: Any = _pick_rivals if ranking else SLOPES[loss]
    updated = 2 if ranking else group
    update = _group_update(width, updated, *constraints)

    @helper
    def walk(
        records: Records, start: int, end: int, rows: FlatRows, rates: Rates, scratch: Any
    ) -> Any:
        p, user_terms, q, item_terms = rows
        total = 0.0
        for first in range(start, end, rates.batch):
            last, batch_total = min(first + rates.batch, end), ZERO
            for n in range(first, last, group):
                user = np.int64(records.rows[uint64(2 * n)])
                items = several(records.rows, 2 * n + 1, 2, group)
                scores = dots(p, user, q, items, width)
                scores = scores + (rates.intercept + user_terms[uint64(2 * user + BIAS)])
                slot = n - first
                for member in range(group):
                    score = lane(scores, member) + item_terms[uint64(2 * items[member] + BIAS)]
                    if ranking:
                        scratch[uint64(slot + member)] = score
                    else:
                        stored = np.float32(records.values[uint64(n + member)])
                        value = (stored - records.origin) * records.gain
                        scratch[uint64(slot + member)], cost = loss_of(score, value)
                        batch_total += cost
            if ranking:
                batch_total = loss_of(records.rows, first, last, scratch)
            total += float(batch_total)
            for n in range(first, last, group):
                user = np.int64(records.rows[uint64(2 * (n + LOOKAHEAD))])
                prefetch(p, user * width, width)
                prefetch(user_terms, 2 * user, 1)
                for item in several(records.rows, 2 * (n + LOOKAHEAD) + 1, 2, group):
                    prefetch(q, item * width, width)
                    prefetch(item_terms, 2 * item, 1)
                user = np.int64(records.rows[uint64(2 * n)])
                items = several(records.rows, 2 * n + 1, 2, updated)
                update(rows, user, items, load(scratch, n - first, updated), rates, scratch)
        return total

    return walk


@helper
def _draw_negatives(
    records: Records, start: int, end: int, pool: Any, key: int, drawn: Any
) -> None:
    """Write each record to `drawn` as a group: the clicked item, then its negatives.

    Only the first names the user. In that place, the second has 16 random bits to pick the rival.
    """
    for n in range(start, end):
        place = 2 * (1 + NEGATIVES) * (n - start)
        drawn[uint64(place)] = records.rows[uint64(2 * n)]
        drawn[uint64(place + 1)] = records.rows[uint64(2 * n + 1)]
        first, second = draw(key, 2 * n), draw(key, 2 * n + 1)
        words = first, first << uint64(32), second
        for member in range(NEGATIVES):
            drawn[uint64(place + 2 * member + 3)] = pool[uint64(below(words[member], len(pool)))]
        drawn[uint64(place + 2)] = second & uint64(0xFFFF)


@cache
def sgd_worker(width: int, loss: str, has_l1: bool, non_negative: bool) -> Any:
    ranking = loss == RANKING_LOSS
    walk_groups = walker(width, 1 + NEGATIVES if ranking else GROUP, loss, has_l1, non_negative)
    walk_singles = walker(width, 1, loss, has_l1, non_negative)

    @kernel
    def work(
        schedule: Schedule,
        user_starts: np.ndarray,
        item_starts: np.ndarray,
        block_starts: np.ndarray,
        single_starts: np.ndarray,
        pool: np.ndarray,
        pool_starts: np.ndarray,
        records: Records,
        sides: FlatRows,
        rates: Rates,
        key: int,
        losses: np.ndarray,
        scratch: np.ndarray,
        drawn: np.ndarray,
    ) -> None:
        while True:
            row, column = take(schedule)
            if row == NO_BLOCK:
                return
            stripe = column - len(block_starts)
            user, item = user_starts[row], item_starts[stripe]
            rows = FlatRows(
                sides.p[user * width :],
                sides.user_terms[user * 2 :],
                sides.q[item * width :],
                sides.item_terms[item * 2 :],
            )
            start, end = block_starts[row, stripe], block_starts[row, stripe + 1]
            total = 0.0
            if ranking:
                stripe_pool = pool[pool_starts[stripe] : pool_starts[stripe + 1]]
                groups = Records(drawn, records.values, records.origin, records.gain)
                for first in range(start, end, DRAWN_CLICKS):
                    last = min(first + DRAWN_CLICKS, end)
                    _draw_negatives(records, first, last, stripe_pool, key, drawn)
                    count = (last - first) * (1 + NEGATIVES)
                    total += walk_groups(groups, np.int64(0), count, rows, rates, scratch)
            else:
                middle = single_starts[row, stripe]
                total += walk_groups(records, start, middle, rows, rates, scratch)
                total += walk_singles(records, middle, end, rows, rates, scratch)
            losses[row, stripe] = total
            finish(schedule, row, column)

    return work
