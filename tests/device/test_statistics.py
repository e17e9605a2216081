import numpy as np
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gpucf.comm.single import SingleCommunicator
from gpucf.data.matrix import RatingMatrix, offsets_of
from gpucf.training.ridge import SparseRidge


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


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.integers(0, 70), st.integers(1, 90), st.floats(0, 1), st.integers(1, 70), st.booleans())
def test_sparse_products_match_dense_ones(backend, rows, columns, density, width, weighted):
    random = np.random.default_rng(rows)
    filled = random.random((rows, columns)) < density * random.random((rows, 1))
    table = random.normal(size=filled.shape).astype(np.float32)
    cells = offsets_of(filled.sum(axis=1)), np.nonzero(filled)[1].astype(np.uint32), table[filled]
    matrix, whole = (
        backend.load(RatingMatrix(*cells, columns)),
        filled * (table if weighted else 1.0),
    )
    for multiply, left in (backend.sparse_product, whole), (backend.transposed_product, whole.T):
        dense = random.normal(size=(left.shape[1], width)).astype(np.float32)
        found = backend.to_host(multiply(matrix, backend.to_device(dense), weighted))
        np.testing.assert_allclose(found, left.astype(np.float64) @ dense, atol=1e-4)


def test_ridge_regression_matches_the_normal_equations(backend):
    random = np.random.default_rng(0)
    table = (random.random((200, 30)) < 0.1) * random.random((200, 30), np.float32)
    weights, targets = random.random(200, np.float32), random.random((200, 3), np.float32)
    filled = table > 0
    cells = offsets_of(filled.sum(axis=1)), np.nonzero(filled)[1].astype(np.uint32), table[filled]
    ridge = SparseRidge(backend, SingleCommunicator(), RatingMatrix(*cells, 30), weights, 2.0)
    weighted = table.T.astype(np.float64) * weights
    expected = np.linalg.solve(weighted @ table + 2 * np.eye(30), weighted @ targets)
    found = backend.to_host(ridge.fit(backend.to_device(targets), steps=20))
    np.testing.assert_allclose(found, expected, atol=1e-4)
