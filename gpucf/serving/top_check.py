"""The self-check of top-N on a GPU."""

import numpy as np

from gpucf.device.cuda.backend import CudaBackend
from gpucf.device.cuda.self_check import SelfCheck, expect
from gpucf.serving.top_cuda import PANEL_ITEMS, CudaRanker
from gpucf.trained.seen import ItemLists

KINDS, WIDTH, LENGTH = 23, 37, 10  # users of one kind have the same vector and skipped items


def _check_top(gpu: CudaBackend) -> None:
    """Small whole numbers make every score exact, and many of them tie."""
    random, items = np.random.default_rng(0), PANEL_ITEMS * (gpu.multiprocessors + 3) - 1
    user_vectors, item_vectors, biases = (
        random.integers(-3, 4, shape).astype(np.float32)
        for shape in ((KINDS, WIDTH), (items, WIDTH), items)
    )
    allowed = random.random(items) < 0.9
    scores = np.einsum("uk,ik->ui", user_vectors, item_vectors) + biases
    # The best items are the ones whose skipping shows.
    is_skipped = (scores > np.quantile(scores, 0.97)) & (random.random(scores.shape) < 0.5)
    skipped = ItemLists(np.append(0, is_skipped.sum(axis=1).cumsum()), is_skipped.nonzero()[1])
    scores[is_skipped | ~allowed] = -np.inf
    rows = np.argsort(-scores, axis=1, kind="stable")[:, :LENGTH]
    best = np.take_along_axis(scores, rows, axis=1)

    ranker = CudaRanker(gpu, item_vectors, biases)
    for users in (1, 20 * gpu.multiprocessors):
        kinds = np.arange(users) % KINDS
        got_rows, got_scores = ranker.top(user_vectors[kinds], LENGTH, allowed, skipped.take(kinds))
        expect("listed items", got_rows, rows[kinds])
        expect("listed scores", got_scores, best[kinds])


TOP_CHECK = SelfCheck("top-N", _check_top)
