"""What is particular to the CUDA SGD kernel. test_sgd.py checks the update rule itself."""

import numpy as np
import pytest

from gpucf import FPSGD
from gpucf.device.cuda.backend import CudaBackend
from gpucf.errors import TrainingError
from gpucf.fpsgd.kernels import UpdateRule
from tests.cuda.emulator.card import CARD
from tests.fpsgd.cuda_problems import STILL, Problem, skewed_table
from tests.planted import FACTORS, planted


def assert_follows_the_gradient(problem):
    """At a tiny rate the order of the updates does not matter."""
    rate = 1e-4
    p, q = problem.factors()
    errors = np.nan_to_num(problem.table - p @ q.T)
    loss = problem.train(STILL._replace(rate=rate, bias_rate=rate))
    assert loss == pytest.approx(np.sum(errors**2) / 2, rel=0.005)
    for old, new, gradient in zip(
        (p, q), problem.factors(), (errors @ q, errors.T @ p), strict=True
    ):
        assert np.linalg.norm((new - old) / rate - gradient) < 0.02 * np.linalg.norm(gradient)


@pytest.mark.parametrize(
    ("factors", "tuning"),
    [
        (8, {}),
        (8, {"stale_rate": 1e-4}),
        (128, {}),
        (128, {"lanes": 32, "threads": 1024, "lane_major": False}),
        (256, {"lanes": 16}),
        (128, {"lanes": 16, "threads": 256, "prefetch": False, "blocks_per_multiprocessor": 2}),
    ],
    ids=str,
)
def test_every_tuning_makes_the_same_updates(gpu, factors, tuning):
    table = skewed_table(60, 200, density=0.3)
    assert_follows_the_gradient(Problem(gpu, table, UpdateRule(factors), parts=2, **tuning))


def test_a_small_card_takes_its_tiles_in_rounds(emulated_gpu, monkeypatch):
    monkeypatch.setattr(CARD, "shared_bytes", 64 * 1024)
    monkeypatch.setattr(CARD, "threads_per_multiprocessor", 1024)
    problem = Problem(CudaBackend(0), skewed_table(30, 1000, density=0.05), UpdateRule(128))
    assert problem.blocked.grid.tiles > 2 * problem.blocked.grid.workers
    assert_follows_the_gradient(problem)


@pytest.mark.parametrize("fault", [np.nan, np.inf, 200.0, "growth"])
def test_the_fixed_point_never_wraps_silently(gpu, fault):
    """The absolute loss stays small whatever the factors do, so only the check can tell."""
    problem = Problem(gpu, np.full((40, 1), 1.0), UpdateRule(8, "absolute"), spread=0)
    if fault == "growth":
        problem.users.factors[:, 0] = 50
        problem.users.terms[:, 0] = -1e5
    else:
        problem.items.factors[0, 0] = fault
    assert not np.isfinite(problem.train(STILL._replace(rate=0.1)))


def test_a_wild_outlier_is_not_taken_for_divergence(gpu):
    problem = Problem(gpu, np.array([[1e4]]), UpdateRule(8), spread=0)
    problem.users.factors[0, 0] = problem.items.factors[0, 0] = 90
    problem.items.terms[0, 0] = 1900
    assert problem.train(STILL._replace(rate=0.01, bias_rate=0.01)) == 0


def test_a_crowd_on_one_item_stays_stable(emulated_gpu, monkeypatch):
    monkeypatch.setattr(CARD, "threads_per_multiprocessor", 2048)
    monkeypatch.setattr(CARD, "burst", 1)

    def loss(**tuning):
        problem = Problem(CudaBackend(0), np.ones((1500, 1)), UpdateRule(8), spread=0, **tuning)
        return problem.train(STILL._replace(rate=0.2, bias_rate=0.2))

    assert loss() < 10
    assert loss(stale_rate=1e3) > 1000


def test_negatives_come_from_the_tile_by_weight(gpu):
    problem = Problem(gpu, skewed_table(150, 200, density=0.3), UpdateRule(8, "bpr"), parts=2)
    p, q = problem.factors()
    loss = problem.train(STILL)
    tiles, _, users, words = problem.entries()
    items = problem.item_positions(tiles[:, None], words.view(np.uint16))
    assert problem.rated[users, items[:, 0]].all()
    scores = np.einsum("nk,nmk->nm", p[users], q[items])
    assert loss == pytest.approx(np.sum(np.log(np.exp(scores).sum(axis=1)) - scores[:, 0]), 1e-4)

    grid, drawn = problem.blocked.grid, np.bincount(items[:, 1:].ravel(), minlength=200)
    for positions in np.split(grid.tile_positions, grid.tile_starts[1:-1]):
        weights = problem.layout.draw_weights[positions]
        expected = 3 * problem.rated[:, positions].sum() * weights / weights.sum()
        assert (np.abs(drawn[positions] - expected) <= 4.5 * np.sqrt(expected)).all()
    problem.train(STILL._replace(key=6))
    assert (problem.entries()[3] != words).mean() > 0.9


def test_training_reaches_the_cpus_held_out_error(gpu):
    train, test = planted(users=500).split(0.2, seed=0)
    truth = test.matrix.values

    def error(device):
        model = FPSGD(factors=FACTORS, epochs=25, device=device).fit(train, test=test)
        return model.summary["test_rmse"]

    on_cpu = error("cpu")
    assert on_cpu < 0.5 * truth.std()
    assert error("cuda") == pytest.approx(on_cpu, rel=0.01)


def test_divergence_is_reported(gpu):
    with pytest.raises(TrainingError, match="epoch"):
        FPSGD(factors=FACTORS, epochs=5, learning_rate=50, device="cuda").fit(planted())
