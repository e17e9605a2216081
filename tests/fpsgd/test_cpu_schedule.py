import dataclasses

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpucf.data.matrix import RatingMatrix, offsets_of
from gpucf.device.cpu.backend import CpuBackend
from gpucf.fpsgd.cpu import scheduler
from gpucf.fpsgd.cpu.grid import GROUP, STRIPE_ROWS, cut_grid
from gpucf.fpsgd.kernels import Layout, UpdateRule
from gpucf.jit.atomics import atomic_add, yield_core
from gpucf.jit.compiler import kernel
from gpucf.threads import run_tasks
from tests.fpsgd.test_sgd import PACE, Problem, skewed_pattern, values_for
from tests.planted import FACTORS

take, finish = scheduler.take, scheduler.finish


@kernel
def count_clashes(schedule, holders, visits):
    clashes = 0
    while True:
        row, column = take(schedule)
        if row < 0:
            return clashes
        clashes += atomic_add(holders, row, 1) + atomic_add(holders, column, 1)
        visits[row, column] += 1
        yield_core()
        atomic_add(holders, row, -1)
        atomic_add(holders, column, -1)
        finish(schedule, row, column)


@pytest.mark.parametrize("dynamic", [False, True])
@given(st.integers(1, 12), st.integers(0, 5), st.integers(0, 12), st.integers(0, 2**63 - 1))
def test_each_block_runs_once_and_alone_in_its_stripes(dynamic, rows, first, columns, key):
    schedule = scheduler.plan(rows, range(first, first + columns), key, dynamic)
    holders = np.zeros(rows + first + columns, np.int64)
    visits = np.zeros((rows, len(holders)), np.int64)
    assert not any(run_tasks(lambda _: count_clashes(schedule, holders, visits), range(4), 4))
    assert (visits[:, rows + first :] == 1).all()
    assert visits.sum() == rows * columns


def test_threads_give_the_bits_of_the_serial_order():
    rated = skewed_pattern(400, 300)
    problem = Problem(CpuBackend(4), UpdateRule(FACTORS), rated, values_for("squared", rated.sum()))
    threaded = problem.train(PACE), problem.found
    problem.blocks = dataclasses.replace(problem.blocks, threads=1)
    np.testing.assert_equal((problem.train(PACE), problem.found), threaded)


@pytest.mark.parametrize("levels", [256, 257])
def test_the_grid_holds_every_rating_also_where_a_stripe_would_outgrow_its_16_bits(levels):
    random = np.random.default_rng(0)
    size = 10 * STRIPE_ROWS
    busy = random.integers(0, 50, 6000) * size + random.integers(0, 400, 6000)
    users, items = np.divmod(np.unique(np.append(random.integers(0, size**2, 300), busy)), size)
    values = np.arange(len(users), dtype=np.float32) % levels / 2
    offsets = offsets_of(np.bincount(users, minlength=size))
    order = np.arange(size, dtype=np.uint32)
    layout = Layout(order, order, np.bincount(items, minlength=size), np.array([0, size]))
    grid = cut_grid(
        RatingMatrix(offsets, items.astype(np.uint32), values, size), layout, 0.0, 1.0, 2, 2
    )

    pairs, stored, origin, gain = grid.records
    records = np.rec.fromarrays(
        [*pairs.reshape(-1, 2)[: len(stored)].T, (stored - origin) * gain], names="user,item,value"
    )
    found = []
    for row, column in np.ndindex(len(grid.user_starts) - 1, len(grid.item_starts) - 1):
        start, end = grid.block_starts[row, column : column + 2]
        groups = records["user"][start : grid.single_starts[row, column]].reshape(-1, GROUP)
        assert (groups == groups[:, :1]).all()
        first_user, first_item = grid.user_starts[row], grid.item_starts[column]
        found += [(first_user + u, first_item + i, v) for u, i, v in records[start:end].tolist()]
    assert sorted(found) == list(zip(users, items, values, strict=True))
    assert (grid.single_starts[:, :-1] > grid.block_starts[:, :-1]).any()
