"""Hands blocks to workers so that no two running blocks share a stripe, with no barrier.

Every stripe has a queue of tickets. A worker takes the next block with a ticket for each of its
two stripes, and starts when both are served. Each stripe thus sees its blocks in the order that
they were taken, and with a fixed order the result equals the serial one.
"""

from typing import NamedTuple

import numpy as np

from gpucf.jit.atomics import atomic_add, atomic_read, atomic_swap, yield_core
from gpucf.jit.compiler import helper

LOCK, TAKEN, STOP = range(3)
NO_BLOCK = -1


class Schedule(NamedTuple):
    """One pass over a grid. Stripes are numbered together: the users', then the items'."""

    blocks: np.ndarray  # int64 [blocks, 2]: the two stripes of each block, in order
    issued: np.ndarray  # int64 [stripes]: tickets given out
    served: np.ndarray  # int64 [stripes]: blocks finished
    control: np.ndarray  # int64: LOCK, TAKEN, STOP
    dynamic: bool  # skip ahead to a block that is free now, as the paper does


def plan(user_stripes: int, item_stripes: range, key: int, dynamic: bool) -> Schedule:
    """A random Latin rectangle, or for the dynamic schedule any random order."""
    random = np.random.default_rng(key)
    rows = random.permutation(user_stripes)
    columns = user_stripes + item_stripes.start + random.permutation(len(item_stripes))
    few, many = sorted((rows, columns), key=len)
    diagonals = (random.permutation(len(many))[:, None] + np.arange(len(few))) % len(many)
    blocks = np.sort(np.stack(np.broadcast_arrays(few, many[diagonals]), -1).reshape(-1, 2))
    if dynamic:
        blocks = random.permutation(blocks)
    issued, served = np.zeros((2, user_stripes + item_stripes.stop), np.int64)
    return Schedule(blocks, issued, served, np.zeros(3, np.int64), dynamic)


def stop(schedule: Schedule) -> None:
    """Make the workers return after the blocks that they have taken."""
    schedule.control[STOP] = 1


@helper
def take(schedule: Schedule) -> tuple[int, int]:
    """Wait for a block, and return its stripes; NO_BLOCK twice when none is left."""
    blocks, issued, served, control, dynamic = schedule
    while atomic_swap(control, LOCK, 1):
        yield_core()
    first = control[TAKEN]
    if first == len(blocks) or atomic_read(control, STOP):
        atomic_swap(control, LOCK, 0)
        return NO_BLOCK, NO_BLOCK
    chosen = first
    while dynamic:
        row, column = blocks[chosen, 0], blocks[chosen, 1]
        if (
            atomic_read(served, row) == issued[row]
            and atomic_read(served, column) == issued[column]
        ):
            break
        chosen += 1
        if chosen == len(blocks):  # finishing a block needs no lock, so one will come free
            chosen = first
            yield_core()
    row, column = blocks[chosen, 0], blocks[chosen, 1]
    blocks[chosen, 0], blocks[chosen, 1] = blocks[first, 0], blocks[first, 1]
    control[TAKEN] = first + 1
    row_ticket, column_ticket = atomic_add(issued, row, 1), atomic_add(issued, column, 1)
    atomic_swap(control, LOCK, 0)
    while atomic_read(served, row) != row_ticket or atomic_read(served, column) != column_ticket:
        yield_core()
    return row, column


@helper
def finish(schedule: Schedule, row: int, column: int) -> None:
    atomic_add(schedule.served, row, 1)
    atomic_add(schedule.served, column, 1)
