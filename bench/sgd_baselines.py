"""The FPSGD paper's other ways to order SGD. Each stands in for the product's blocked ratings."""

import dataclasses
from collections.abc import Callable
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np

from gpucf.fpsgd.cpu import scheduler
from gpucf.fpsgd.cpu.grid import GROUP, LOOKAHEAD, Records
from gpucf.fpsgd.cpu.passes import CpuBlockedRatings
from gpucf.fpsgd.cpu.scheduler import finish, take
from gpucf.fpsgd.cpu.sgd import flat_rows, rates_of, walker, workspace
from gpucf.fpsgd.cpu.slopes import ONE, squared
from gpucf.fpsgd.kernels import BlockedRatings, Embeddings, StepSizes
from gpucf.jit.compiler import kernel
from gpucf.jit.vectors import lane, load, store
from gpucf.threads import run_tasks


def _blocks(blocked: CpuBlockedRatings) -> list[tuple[int, int, slice]]:
    starts = blocked.grid.block_starts
    return [
        (row, column, slice(*bounds))
        for row in range(len(starts))
        for column, bounds in enumerate(pairwise(starts[row]))
    ]


class Barriers:
    """DSGD: all threads wait at the end of each diagonal of the grid."""

    def __init__(self, blocked: CpuBlockedRatings) -> None:
        self.blocked = blocked

    def train(
        self, users: Embeddings, items: Embeddings, part: int, step_sizes: StepSizes
    ) -> float:
        grid = self.blocked.grid
        rows, columns = len(grid.block_starts), grid.part_stripes[part]
        whole = scheduler.plan(rows, columns, step_sizes.key, dynamic=False)
        diagonals = np.split(whole.blocks, max(rows, len(columns)))
        schedules = (whole._replace(blocks=d, control=whole.control.copy()) for d in diagonals)
        return sum(
            self.blocked.follow(schedule, users, items, step_sizes) for schedule in schedules
        )


def random_in_blocks(blocked: CpuBlockedRatings) -> CpuBlockedRatings:
    """The same scheduler, but each block is shuffled instead of being walked user by user."""
    grid, random = blocked.grid, np.random.default_rng(0)
    pairs, values = grid.records.rows.view(np.uint32).copy(), grid.records.values.copy()
    for _, _, block in _blocks(blocked):
        order = random.permutation(block.stop - block.start)
        pairs[block], values[block] = pairs[block][order], values[block][order]
    records = grid.records._replace(rows=pairs.view(np.uint16), values=values)
    grid = dataclasses.replace(grid, records=records, single_starts=grid.block_starts)
    return dataclasses.replace(blocked, grid=grid)


@cache
def _walk_kernel(width: int) -> Any:
    walk = walker(width, 1, "squared", False, False)

    @kernel
    def run(records: Records, start: int, end: int, rows: Any, rates: Any, scratch: Any) -> float:
        return walk(records, start, end, rows, rates, scratch)

    return run


class Hogwild:
    """No blocks and no locks: the product's vector update over all ratings in random order."""

    def __init__(self, blocked: CpuBlockedRatings) -> None:
        grid, self.threads = blocked.grid, blocked.threads
        self.count = int(grid.block_starts[-1, -1])
        table = np.zeros((self.count + LOOKAHEAD + GROUP, 2), np.uint32)
        pairs = grid.records.rows.reshape(-1, 2)
        for row, column, block in _blocks(blocked):
            table[block] = pairs[block] + np.array(
                [grid.user_starts[row], grid.item_starts[column]]
            )
        order = np.random.default_rng(0).permutation(self.count)
        table[: self.count] = table[order]
        self.records = grid.records._replace(
            rows=table.reshape(-1), values=grid.records.values[order]
        )

    def train(
        self, users: Embeddings, items: Embeddings, part: int, step_sizes: StepSizes
    ) -> float:
        run, rest = (
            _walk_kernel(users.factors.shape[1]),
            (flat_rows(users, items), rates_of(step_sizes, 0)),
        )
        pieces = np.array(list(pairwise(np.linspace(0, self.count, 65).astype(np.int64))))
        pieces = np.random.default_rng(step_sizes.key).permutation(pieces)
        return sum(
            run_tasks(
                lambda ends: run(self.records, *ends, *rest, workspace()[0]), pieces, self.threads
            )
        )


@kernel
def _scalar_worker(
    schedule: Any,
    user_starts: Any,
    item_starts: Any,
    starts: Any,
    records: Any,
    rows: Any,
    rates: Any,
    width: int,
) -> float:
    """Vectors of one lane keep LLVM from vectorising the loops by itself."""
    p, user_terms, q, item_terms = rows
    total = 0.0
    while True:
        row, column = take(schedule)
        if row < 0:
            return total
        stripe = column - len(starts)
        for n in range(starts[row, stripe], starts[row, stripe + 1]):
            u, i = (
                user_starts[row] + records.rows[2 * n],
                item_starts[stripe] + records.rows[2 * n + 1],
            )
            even = odd = np.float32(0)
            for k in range(0, width, 2):
                even += lane(load(p, u * width + k, 1) * load(q, i * width + k, 1), 0)
                odd += lane(load(p, u * width + k + 1, 1) * load(q, i * width + k + 1, 1), 0)
            score = user_terms[2 * u] + item_terms[2 * i] + even + odd
            slope, loss = squared(
                score, (np.float32(records.values[n]) - records.origin) * records.gain
            )
            total += loss
            step, push = rates.rate * slope, rates.bias_rate * slope
            mine, its = rates.user_decay, rates.item_decay
            user_share, item_share = user_terms[2 * u + 1], item_terms[2 * i + 1]
            user_terms[2 * u] += push - mine.bias * user_share * user_terms[2 * u]
            item_terms[2 * i] += push - its.bias * item_share * item_terms[2 * i]
            user_keep = ONE - mine.per_rating - mine.per_row * user_share
            item_keep = ONE - its.per_rating - its.per_row * item_share
            for k in range(width):
                x, y = load(p, u * width + k, 1), load(q, i * width + k, 1)
                store(p, u * width + k, user_keep * x + step * y)
                store(q, i * width + k, item_keep * y + step * x)
        finish(schedule, row, column)


class Scalar:
    """The product's grid and scheduler, with no vector instructions."""

    def __init__(self, blocked: CpuBlockedRatings) -> None:
        self.grid, self.threads = blocked.grid, blocked.threads

    def train(
        self, users: Embeddings, items: Embeddings, part: int, step_sizes: StepSizes
    ) -> float:
        grid = self.grid
        schedule = scheduler.plan(
            len(grid.block_starts), grid.part_stripes[part], step_sizes.key, False
        )
        bounds = grid.user_starts, grid.item_starts, grid.block_starts
        rest = grid.records, flat_rows(users, items), rates_of(step_sizes, 0)
        arguments = schedule, *bounds, *rest, users.factors.shape[1]
        return sum(
            run_tasks(lambda _: _scalar_worker(*arguments), range(self.threads), self.threads)
        )


Rearrange = Callable[[CpuBlockedRatings], BlockedRatings]
