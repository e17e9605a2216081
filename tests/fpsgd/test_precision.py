import numpy as np
import pytest

from gpucf import FPSGD
from gpucf.device.cpu.halves import converted
from gpucf.fpsgd import precision
from gpucf.jit.vectors import HAS_HALVES
from tests.planted import planted
from tests.ranks.threads import run_ranks

pytestmark = pytest.mark.skipif(not HAS_HALVES, reason="this processor has no float16")
OPTIONS = {"factors": 16, "device": "cpu", "threads": 2}


@pytest.fixture
def halve(monkeypatch):
    def halve():
        monkeypatch.setattr(precision, "LEAST_ITEM_BYTES", 0)
        monkeypatch.setattr(precision, "LEAST_WIDTH", 0)

    return halve


def test_steps_too_small_for_float16_still_add_up():
    start = np.random.default_rng(0).uniform(-2, 2, (1000, 16)).astype(np.float16)
    rows = start.copy()
    for step in np.random.default_rng(1).uniform(0, 2e-4, (100, 1000, 16)).astype(np.float32):
        rows = converted(converted(rows, np.float32) + step, np.float16)
    moved = rows.astype(np.float64) - start
    assert moved[start > 0].mean() == pytest.approx(0.01, rel=0.03)
    assert moved[start < 0].mean() == pytest.approx(0.01, rel=0.03)


def test_what_float16_holds_comes_back_exactly():
    every = np.arange(1 << 16, dtype=np.uint16).view(np.float16).reshape(-1, 16)
    wide = converted(every, np.float32)
    np.testing.assert_array_equal(wide, every.astype(np.float32))
    np.testing.assert_array_equal(converted(wide, np.float16), every)


@pytest.mark.parametrize("options", [{}, {"biases": False}, {"non_negative": True}])
def test_half_precision_is_as_accurate(halve, options):
    train, test = planted(noise=0.3).split(0.1)

    def cold_and_warm():
        cold = FPSGD(**OPTIONS, **options).fit(train, test=test)
        return cold, FPSGD(**OPTIONS, **options).fit(train, test=test, warm_start=cold)

    in_full = cold_and_warm()
    halve()
    for full, half in zip(in_full, cold_and_warm(), strict=True):
        assert half.user_factors.dtype == np.float32
        assert not np.array_equal(half.user_factors, full.user_factors)
        assert half.summary["test_rmse"] == pytest.approx(full.summary["test_rmse"], rel=0.01)


def test_halves_travel_between_ranks(halve):
    train, test = planted(noise=0.3).split(0.1)
    halve()
    models = run_ranks(2, lambda comm: FPSGD(**OPTIONS, comm=comm).fit(train, test=test))
    assert models[0].summary["test_rmse"] < 0.38
