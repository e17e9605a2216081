import numpy as np
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gpucf.data.matrix import RatingMatrix, offsets_of


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.integers(0, 70), st.integers(1, 150), st.floats(0, 1), st.floats(0.01, 50))
def test_statistics_match_dense_arithmetic(backend, users, items, density, shrinkage):
    random = np.random.default_rng(users)
    rated = random.random((users, items)) < density * random.random((users, 1))
    table = random.normal(3, 2, rated.shape).astype(np.float32)
    levels = random.normal(3, 1, items).astype(np.float32)
    columns, values = np.nonzero(rated)[1].astype(np.uint32), table[rated].astype(np.float64)
    matrix = backend.load(RatingMatrix(offsets_of(rated.sum(axis=1)), columns, table[rated], items))

    np.testing.assert_array_equal(backend.to_host(backend.item_counts(matrix)), rated.sum(axis=0))
    extremes = values.min(initial=np.inf), values.max(initial=-np.inf)
    np.testing.assert_allclose(
        backend.value_summary(matrix), (values.sum(), values @ values, *extremes)
    )

    biases, sums, squares = backend.bias_sweep(matrix, backend.to_device(levels), shrinkage)
    gaps = (table.astype(np.float64) - levels) * rated
    expected = gaps.sum(axis=1) / (rated.sum(axis=1) + shrinkage)
    residuals = (gaps - expected[:, None]) * rated
    np.testing.assert_allclose(backend.to_host(biases), expected, atol=1e-5)
    np.testing.assert_allclose(backend.to_host(sums), residuals.sum(axis=0), atol=1e-3)
    np.testing.assert_allclose(squares, np.square(residuals).sum(), rtol=1e-5, atol=1e-6)
