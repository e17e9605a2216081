"""Every back end's ranker against brute force."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpucf.device.cpu.backend import CpuBackend
from gpucf.evaluation.metrics import Popularity
from gpucf.serving.top import make_ranker
from gpucf.trained.seen import ItemLists


def lists_of(flags):
    return ItemLists(np.append(0, flags.sum(axis=1).cumsum()), flags.nonzero()[1].astype(np.uint32))


def case(users, items, width, seed=0, whole=False):
    """Norms vary widely, so that panels are passed over. Whole numbers are exact, and tie."""
    random = np.random.default_rng(seed)
    arrays = (
        random.normal(size=(users, width)),
        random.normal(size=(items, width)) * random.exponential(size=(items, 1)),
        random.normal(size=items),
    )
    arrays = [(array.round() if whole else array).astype(np.float32) for array in arrays]
    skipped = random.random((users, items)) < random.choice([0, 0.3, 1], (users, 1))
    return *arrays, random.random(items) < 0.9, skipped


def search(backend, count, vectors, items, biases, allowed, skipped):
    return make_ranker(backend, items, biases).top(vectors, count, allowed, lists_of(skipped))


def brute_force(count, vectors, items, biases, allowed, skipped):
    scores = np.where(allowed & ~skipped, vectors.astype(float) @ items.T + biases, -np.inf)
    scores = np.pad(scores, ((0, 0), (0, count)), constant_values=-np.inf)
    rows = np.argsort(-scores, axis=1, kind="stable")[:, :count]
    scores = np.take_along_axis(scores, rows, axis=1)
    return np.where(np.isfinite(scores), rows, -1), scores


@pytest.mark.parametrize("whole", [False, True])
@pytest.mark.parametrize(
    ("users", "items", "width", "count"),
    [
        (1, 1, 1, 1),
        (0, 5, 2, 3),
        (2, 33, 3, 40),
        (131, 290, 19, 10),
        (5, 1500, 4, 2),
        (70, 900, 33, 3),
    ],
)
def test_equals_brute_force(backend, users, items, width, count, whole):
    arrays = case(users, items, width, whole=whole)
    rows, scores = search(backend, count, *arrays)
    expected_rows, expected_scores = brute_force(count, *arrays)
    np.testing.assert_array_equal(rows, expected_rows)
    np.testing.assert_allclose(scores, expected_scores, rtol=1e-5, atol=1e-5)


@given(st.integers(1, 70), st.integers(1, 400), st.integers(1, 5), st.integers(1, 20))
def test_passing_over_panels_loses_no_tie(users, items, width, count):
    arrays = case(users, items, width, seed=items, whole=True)
    np.testing.assert_equal(search(CpuBackend(2), count, *arrays), brute_force(count, *arrays))


def test_the_bits_do_not_depend_on_the_device_or_the_batch(backend):
    vectors, items, biases, allowed, skipped = arrays = case(7, 200, 37)
    together = search(backend, 10, *arrays)
    for user in range(len(vectors)):
        one = slice(user, user + 1)
        alone = search(CpuBackend(1), 10, vectors[one], items, biases, allowed, skipped[one])
        np.testing.assert_equal(alone, (together[0][one], together[1][one]))


def test_padding_keeps_the_sign_of_a_zero(backend):
    vectors, items, biases = np.float32([[0]]), np.float32([[-1]]), np.float32([-0.0])
    _, scores = search(backend, 1, vectors, items, biases, np.ones(1, bool), np.zeros((1, 1), bool))
    assert np.signbit(scores).all()


def test_a_gpu_works_through_users_in_batches(backend, monkeypatch):
    monkeypatch.setattr("gpucf.serving.top_cuda.BATCH_BYTES", 1000)
    arrays = case(11, 50, 3, whole=True)
    np.testing.assert_equal(search(backend, 4, *arrays), brute_force(4, *arrays))


@given(st.lists(st.integers(-1, 5), max_size=8))
def test_lists_are_taken_in_any_order(rows):
    flags = np.random.default_rng(0).random((7, 9)) < np.array([[0, 1, 0.5, 0, 0.5, 1, 0]]).T
    taken = lists_of(flags[:6]).take(np.array(rows, np.int64))
    np.testing.assert_equal(tuple(taken), tuple(lists_of(flags[rows])))
    np.testing.assert_equal(tuple(ItemLists.of_keys(taken.keys(), len(rows))), tuple(taken))


@given(st.integers(0, 20), st.integers(1, 200), st.integers(1, 12))
def test_the_popularity_baseline_equals_brute_force(users, items, count):
    vectors, item_vectors, counts, allowed, skipped = case(users, items, 1, items, whole=True)
    expected, _ = brute_force(count, 0 * vectors, item_vectors, counts, allowed, skipped)
    np.testing.assert_array_equal(
        Popularity(counts, allowed).top(count, lists_of(skipped)), expected
    )
