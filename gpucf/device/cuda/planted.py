"""The ratings that self-checks run on, and the check of the statistics that every job takes."""

import numpy as np

from gpucf.data.matrix import RatingMatrix, offsets_of
from gpucf.device.cuda.backend import CudaBackend
from gpucf.device.cuda.self_check import SelfCheck, expect

USERS, ITEMS = 96, 80  # for each multiprocessor
USER_KINDS, ITEM_KINDS = 7, 5  # a row's kind is its number modulo these
UNRATED_KIND = ITEM_KINDS - 1
HEAVY_USERS = 2  # the first ones, who rate all that anyone rates
VALUES = np.linspace(0.8, 1.2, USER_KINDS * ITEM_KINDS, dtype=np.float32).reshape(USER_KINDS, -1)


def planted_matrix(gpu: CudaBackend, row_length: int) -> RatingMatrix:
    """A host matrix with enough rows to fill the card, and `row_length` ratings in most of them.

    A rating is VALUES[the user's kind, the item's kind], so that answers can be worked out for
    kinds and not for ratings.
    """
    users, items = USERS * gpu.multiprocessors, ITEMS * gpu.multiprocessors
    rated = np.flatnonzero(np.arange(items) % ITEM_KINDS != UNRATED_KIND).astype(np.uint32)
    cuts = np.linspace(0, len(rated), row_length + 1).astype(np.int64)
    picks = np.random.default_rng(0).integers(
        cuts[:-1], cuts[1:], (users - HEAVY_USERS, row_length)
    )
    columns = np.concatenate([np.tile(rated, HEAVY_USERS), rated[picks].ravel()])
    counts = np.where(np.arange(users) < HEAVY_USERS, len(rated), row_length)
    values = VALUES[np.repeat(np.arange(users) % USER_KINDS, counts), columns % ITEM_KINDS]
    return RatingMatrix(offsets_of(counts), columns, values, items)


def _check_statistics(gpu: CudaBackend) -> None:
    host = planted_matrix(gpu, row_length=40)
    matrix, rows, values = gpu.load(host), host.user_rows(), host.values.astype(np.float64)
    counts = np.bincount(host.columns, minlength=host.item_count)
    expect("item counts", gpu.to_host(gpu.item_counts(matrix)), counts)
    summary = values.sum(), np.square(values).sum(), values.min(), values.max()
    expect("sums and extremes", gpu.value_summary(matrix), summary, relative=1e-9)

    levels, shrinkage = np.linspace(0, 0.5, host.item_count, dtype=np.float32), 3.0
    got_biases, got_sums, got_squares = gpu.bias_sweep(matrix, gpu.to_device(levels), shrinkage)
    values -= levels[host.columns]
    biases = np.bincount(rows, values) / (np.diff(host.offsets) + shrinkage)
    values -= biases[rows]
    expect("user biases", gpu.to_host(got_biases), biases, relative=1e-6)
    sums = np.bincount(host.columns, values, host.item_count)
    expect("item residuals", gpu.to_host(got_sums), sums, absolute=1e-6 * counts)
    expect("squared residuals", got_squares, np.square(values).sum(), relative=1e-5)
    _check_products(gpu, host, matrix)


def _check_products(gpu: CudaBackend, host: RatingMatrix, matrix: RatingMatrix) -> None:
    """Each dense row is a multiple of one pattern, which is wider than a warp."""
    pattern = np.linspace(1, 2, 40)
    users, items = (host.user_rows(), host.user_count), (host.columns, host.item_count)
    for name, multiply, (own, own_count), (other, other_count) in (
        ("sums by user", gpu.sparse_product, users, items),
        ("sums by item", gpu.transposed_product, items, users),
    ):
        gains = np.linspace(1, 2, other_count)
        dense = gpu.to_device(np.outer(gains, pattern).astype(np.float32))
        for weighted, values in (True, host.values), (False, 1):
            known = np.outer(np.bincount(own, values * gains[other], own_count), pattern)
            expect(name, gpu.to_host(multiply(matrix, dense, weighted)), known, relative=1e-4)


STATISTICS_CHECK = SelfCheck("the statistics", _check_statistics)
