"""ALS's passes on every back end, beside a float64 reference."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gpucf.als.cpu import passes as cpu_passes
from gpucf.als.cpu.passes import CpuAlsKernels
from gpucf.als.cuda import passes as cuda_passes
from gpucf.als.cuda.passes import CudaAlsKernels
from gpucf.als.kernels import Problem, make_workspace
from gpucf.device.cpu.backend import CpuBackend
from gpucf.errors import TooLargeError
from tests.als import reference
from tests.als.reference import NO_CLICK, click_matrix, random_codes, random_problem
from tests.cuda.emulator.card import CARD

WIDTH = 48
# Either side of the CPU's group of 4, a warp's batch of 32, and the chunk of 40 set below.
TABLE = random_codes([0, 1, 2, 3, 4, 5, 130, 31, 32, 33, 0, 40, 41, 80, 81, 7, 0], columns=130)
TABLE[5] = np.minimum(TABLE[5], 0)  # a row with clicks and no weight


@pytest.fixture(params=["rows", "tiles"])
def cpu_mode(request, monkeypatch):
    if request.param == "tiles":
        monkeypatch.setattr(cpu_passes, "CACHED_BYTES", 0)
        monkeypatch.setattr(cpu_passes, "BLOCK_BYTES", 4 * WIDTH * 30)
        monkeypatch.setattr(cpu_passes, "TILE_BYTES", 4 * WIDTH * 4)
    return request.param


def kernels_on(backend):
    if backend.name == "cpu":
        return CpuAlsKernels(backend.threads, backend.zeros)
    return CudaAlsKernels(backend, chunk_clicks=40)


class Side:
    """A solver for the table's rows, which are the users or the items, and its own problem."""

    def __init__(self, backend, table, problem, side="users"):
        self.backend, self.width = backend, len(problem.gram)
        by_user = table if side == "users" else table.T
        solvers = kernels_on(backend).solvers(click_matrix(by_user), by_user.shape[1], self.width)
        self.solver = solvers[side == "items"]
        self.problem = Problem(*(backend.to_device(array.copy()) for array in problem))

    def vectors(self):
        return self.backend.to_host(self.problem.vectors)

    def solved(self, steps):
        self.solver.solve(self.problem, steps)
        return self.vectors()

    def dirty_workspace(self, rows):
        space = make_workspace(self.backend.zeros, rows, self.width)
        for array in space:
            array[...] = np.nan
        return space

    def solved_in_stages(self, steps, cuts):
        runs = [slice(*pair) for pair in pairwise(cuts)]
        spaces = [self.dirty_workspace(rows.stop - rows.start + 1) for rows in runs]
        for stage in range(steps + 2):
            for rows, space in zip(runs, spaces, strict=True):
                self.solver.run_stage(self.problem, steps, stage, rows, space)
        assert all(np.isnan(self.backend.to_host(a)[-1]).all() for s in spaces for a in s)
        return self.vectors()


def assert_close(got, expected, tolerance=2e-5):
    np.testing.assert_allclose(got, expected, rtol=tolerance, atol=tolerance, equal_nan=False)


@pytest.mark.parametrize("side", ["users", "items"])
def test_many_steps_reach_the_solution_and_stay_there(backend, side):
    problem = random_problem(TABLE, WIDTH)
    got = Side(backend, TABLE, problem, side).solved(steps=60)
    assert_close(got, reference.exact(TABLE, problem))
    assert not got[:, -3:].any()


@pytest.mark.parametrize("side", ["users", "items"])
@pytest.mark.parametrize("steps", [1, 2, 3])
def test_steps_are_those_of_conjugate_gradients(backend, side, steps):
    problem = random_problem(TABLE, WIDTH)
    got = Side(backend, TABLE, problem, side).solved(steps)
    assert_close(got, reference.conjugate_gradient(TABLE, problem, steps))


def check_width(backend, width):
    table = TABLE[4:10]
    problem = random_problem(table, width)
    expected = reference.conjugate_gradient(table, problem, steps=2)
    assert_close(Side(backend, table, problem).solved(steps=2), expected)


def test_the_least_width(backend):
    check_width(backend, 16)


@pytest.mark.parametrize("width", [128, 272, 1008])
def test_widths_that_a_warp_holds_differently(gpu, width):
    check_width(gpu, width)


@pytest.mark.parametrize("steps", [1, 3])
def test_stages_in_pieces_equal_one_solve(backend, steps):
    problem = random_problem(TABLE, WIDTH)
    got = Side(backend, TABLE, problem).solved_in_stages(steps, cuts=[0, 1, 7, 7, 13, len(TABLE)])
    np.testing.assert_array_equal(got, Side(backend, TABLE, problem).solved(steps), strict=True)
    assert np.isfinite(got).all()


@pytest.mark.parametrize("cut", [0, 55])
def test_ranks_that_add_their_sums_solve_the_whole(backend, cut):
    """The table's rows are items, and each rank has some of the users, or none."""
    problem, steps, rows = random_problem(TABLE, WIDTH), 2, slice(0, len(TABLE))
    ranks = [
        Side(
            backend,
            TABLE[:, own],
            problem._replace(others=problem.others[own], other_scales=problem.other_scales[own]),
            "items",
        )
        for own in (slice(0, cut), slice(cut, None))
    ]
    first, second = spaces = [rank.dirty_workspace(len(TABLE)) for rank in ranks]
    for stage in range(steps + 2):
        for rank, space in zip(ranks, spaces, strict=True):
            rank.solver.run_stage(rank.problem, steps, stage, rows, space)
        assert backend.to_host(second.products).any() == (stage < steps)
        assert backend.to_host(second.curvatures).any() == (stage == steps)
        first.products[...] = second.products[...] = first.products + second.products
        first.curvatures[...] = second.curvatures[...] = first.curvatures + second.curvatures
    assert_close(ranks[0].vectors(), reference.conjugate_gradient(TABLE, problem, steps))
    np.testing.assert_array_equal(ranks[0].vectors(), ranks[1].vectors())


def test_a_row_that_is_solved_stays_as_it_is(backend):
    table = np.full((3, 4), NO_CLICK)
    problem = random_problem(table, WIDTH)._replace(vectors=np.zeros((3, WIDTH), np.float32))
    assert not Side(backend, table, problem).solved(steps=3).any()


@pytest.mark.parametrize("side", ["users", "items"])
def test_sums(backend, side):
    problem = random_problem(TABLE, WIDTH)
    ours = Side(backend, TABLE, problem, side)
    got = backend.to_host(ours.solver.sums(ours.problem.confidences, ours.problem.other_scales))
    expected = reference.confidences_of(TABLE) @ problem.other_scales
    np.testing.assert_allclose(got, expected, rtol=1e-6, strict=True)


@pytest.mark.parametrize("rows", [0, 1, 2500])
def test_gram_and_rotate(backend, monkeypatch, rows):
    monkeypatch.setattr(cuda_passes, "PIECE_FLOATS", 1000 * WIDTH)
    random, kernels = np.random.default_rng(0), kernels_on(backend)
    host = random.normal(size=(rows, WIDTH)).astype(np.float32)
    vectors, precise = backend.to_device(host.copy()), host.astype(np.float64)
    gram = kernels.gram(vectors)
    np.testing.assert_allclose(gram, precise.T @ precise, atol=2e-6 * rows, strict=True)
    rotation = np.linalg.qr(random.normal(size=(WIDTH, WIDTH)))[0].astype(np.float32).T
    kernels.rotate(vectors, rotation)
    assert_close(backend.to_host(vectors), precise @ rotation)


@pytest.mark.parametrize("side", ["users", "items"])
def test_the_cpu_gives_the_same_bits_however_rows_are_shared_out(cpu_mode, side):
    problem = random_problem(TABLE, WIDTH)
    alone = Side(CpuBackend(1), TABLE, problem, side)
    assert (alone.solver._tile > 1) == (cpu_mode == "tiles")
    assert_close(alone.solved(steps=3), reference.conjugate_gradient(TABLE, problem, steps=3))
    for threads in 2, 5:
        whole, staged = (Side(CpuBackend(threads), TABLE, problem, side) for _ in range(2))
        np.testing.assert_array_equal(whole.solved(steps=3), alone.vectors())
        got = staged.solved_in_stages(steps=3, cuts=[0, 7, len(TABLE)])
        np.testing.assert_array_equal(got, alone.vectors())


def test_a_gpu_gives_the_same_bits_in_any_order_of_warps(gpu, monkeypatch):
    problem = random_problem(TABLE, WIDTH)
    first = Side(gpu, TABLE, problem, "items").solved(steps=2)
    monkeypatch.setattr(CARD, "seed", 1)
    monkeypatch.setattr(gpu, "multiprocessors", 1)
    np.testing.assert_array_equal(Side(gpu, TABLE, problem, "items").solved(steps=2), first)


def test_a_gpu_refuses_more_rows_than_its_keys_hold(gpu):
    clicks = click_matrix(TABLE)
    with pytest.raises(TooLargeError, match="more than one GPU can index"):
        cuda_passes.transposed(gpu, None, clicks, items=1 << 52)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(data=st.data(), side=st.sampled_from(["users", "items"]), steps=st.integers(1, 3))
def test_any_small_matrix(backend, data, side, steps):
    columns = data.draw(st.sampled_from([0, 1, 2, 8, 64, 90]))
    table = random_codes(data.draw(st.lists(st.integers(0, columns), max_size=6)), columns)
    problem = random_problem(table, WIDTH)
    expected = reference.conjugate_gradient(table, problem, steps)
    assert_close(Side(backend, table, problem, side).solved(steps), expected)
    cuts = 0, data.draw(st.integers(0, len(table))), len(table)
    assert_close(Side(backend, table, problem, side).solved_in_stages(steps, cuts), expected)
