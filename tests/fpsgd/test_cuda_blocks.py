"""Blocks hold each rating once, and no two running blocks ever share a stripe."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpucf.device.cuda import backend as gpu_module
from gpucf.device.cuda.sources import source_text
from gpucf.fpsgd.cuda.grid import plan_grid
from gpucf.fpsgd.cuda.tuning import Tuning
from gpucf.fpsgd.kernels import LEAST_RANKING_STRIPE, Decay, Layout, UpdateRule
from tests.fpsgd.cuda_problems import STILL, Problem, skewed_table

AUDIT = Path(__file__).with_name("stripe_audit.cu")
TUNING = Tuning.default(UpdateRule(8))


def layout_of(counts, cuts, ranking=False):
    order = np.arange(len(counts), dtype=np.uint32)
    return Layout(None, order, counts, np.array(cuts), counts if ranking else None)


@given(
    items=st.integers(0, 3000),
    parts=st.integers(1, 5),
    workers=st.integers(1, 132),
    capacity=st.integers(1, 500),
    ranking=st.booleans(),
)
def test_tiles_and_stripes_partition_their_sides(items, parts, workers, capacity, ranking):
    random = np.random.default_rng(items)
    counts, user_counts = (random.lognormal(6, 3, size).astype(np.int64) for size in (items, 200))
    cuts = [0, *sorted(random.integers(0, items + 1, parts - 1)), items]
    grid = plan_grid(user_counts, layout_of(counts, cuts, ranking), workers, capacity, TUNING)
    assert sorted(grid.ranked_positions) == list(range(200))
    assert (grid.stripe_starts[0], grid.stripe_starts[-1]) == (0, 200)
    for part in range(parts):
        starts = grid.tile_starts[grid.part_tiles[part] : grid.part_tiles[part + 1] + 1]
        positions = grid.tile_positions[starts[0] : starts[-1]]
        assert sorted(positions) == list(range(cuts[part], cuts[part + 1]))
        has_room = ranking and capacity >= 2 * LEAST_RANKING_STRIPE
        least = min(LEAST_RANKING_STRIPE, len(positions)) if has_room else 1
        assert all(least <= size <= capacity for size in np.diff(starts))


def test_tiles_are_balanced_and_small_data_gets_few_workers():
    counts = np.exp(6 + 2.3 * np.random.default_rng(0).normal(size=17_770).clip(-2, 2.9))
    counts = counts.astype(np.int64)
    layout = layout_of(counts, [0, len(counts)])
    grid = plan_grid(np.full(5000, 20_000), layout, 132, 430, TUNING)
    loads = np.add.reduceat(counts[grid.tile_positions], grid.tile_starts[:-1])
    assert grid.workers == grid.tiles == 132
    assert loads.max() < 1.02 * loads.mean()
    assert plan_grid(np.full(500, 200), layout, 132, 430, TUNING).workers < 16


@pytest.mark.parametrize(
    ("shape", "parts"), [((90, 70), 1), ((90, 70), 3), ((3, 2), 4), ((0, 5), 1)]
)
def test_blocks_hold_each_rating_once(gpu, shape, parts):
    problem = Problem(gpu, skewed_table(*shape, density=0.4), UpdateRule(8), parts)
    tiles, stripes, users, words = problem.entries()
    rebuilt = np.full(shape, np.nan, np.float32)
    rebuilt[users, problem.item_positions(tiles, words[:, 0])] = words[:, 1].view(np.float32)
    assert len(users) == problem.rated.sum()
    np.testing.assert_array_equal(rebuilt, problem.table.astype(np.float32))
    assert len(set(zip(users, stripes, strict=True))) == len(set(users))
    assert len(set(zip(users, tiles, strict=True))) == len(problem.blocked.blocks.run_users)
    assert np.isfinite(problem.train(STILL))


def most_holders_of_a_stripe(gpu):
    blocks, stripes = 3 * gpu.multiprocessors, 6  # more blocks than stripes, to make them fight
    locks, holders, visits, most, busy = (
        gpu.xp.zeros(size, np.int32) for size in (stripes, stripes, blocks * stripes, 1, 2)
    )
    gpu.kernel(AUDIT, "audit").launch(blocks, 64, locks, holders, stripes, visits, most, busy)
    assert (visits.get() == 1).all()
    assert busy.get()[1] > 1, "no two blocks ran at once, so nothing was shown"
    assert not locks.get().any()
    return most.item()


def lost_updates(gpu):
    """An update that only shrinks rows gives one result in any order, so a lost one shows."""
    problem = Problem(gpu, skewed_table(200, 80, density=0.5), UpdateRule(8))
    assert problem.blocked.grid.workers >= 4
    problem.users.factors[:, 0] = 1
    problem.items.terms[:, 0] = 0
    problem.users.terms[:, 0] = -100  # so that every slope is at its limit, 8
    problem.train(STILL._replace(bias_rate=2**-10, user_decay=Decay(0.01, 0, 0)))
    user_updates = np.rint(np.log(problem.factors()[0][:, 0]) / np.log(0.99))
    item_updates = problem.items.terms.get()[:, 0] * 2**7
    missed = problem.rated.sum(axis=1) - user_updates, problem.rated.sum(axis=0) - item_updates
    return sum(np.abs(counts).sum() for counts in missed)


def test_no_two_running_blocks_share_a_stripe(gpu):
    assert most_holders_of_a_stripe(gpu) == 1
    assert lost_updates(gpu) == 0


def test_without_the_lock_they_would(emulated_gpu, monkeypatch):
    def unlocked(file):
        return source_text(file).replace("atomicCAS(locks + stripes[place], 0, 1) != 0", "false")

    monkeypatch.setattr(gpu_module, "source_text", unlocked)
    assert most_holders_of_a_stripe(emulated_gpu) > 1
    assert lost_updates(emulated_gpu) > 0
