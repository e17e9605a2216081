import numpy as np
import pytest

from gpucf.fpsgd.fold_in import mean_moment


@pytest.mark.parametrize("width", [1, 7, 40])
def test_the_mean_moment_equals_its_formula(width):
    rows = np.random.default_rng(0).normal(1, 2, (50, width))
    moments = rows.T @ rows / len(rows)
    assert mean_moment(rows) == pytest.approx(np.square(moments).sum() / np.trace(moments), 1e-12)
    assert mean_moment(0 * rows) == 0
