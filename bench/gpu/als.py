"""Sweeps of unweighted ALS through a back end's kernels, with no trainer around them."""

from functools import partial
from time import perf_counter

import numpy as np

from bench.gpu.step import Record
from bench.harness import seconds
from gpucf.als.kernels import AlsKernels, ClickMatrix, Problem
from gpucf.data.matrix import RatingMatrix
from gpucf.device.protocol import Backend

WIDTH, STEPS, SWEEPS = 128, 2, 3
CONFIDENCE, PENALTY = 4.0, 10.0
SAMPLED_ROWS = 500  # of each side


def timed_sweeps(
    backend: Backend, kernels: AlsKernels, matrix: RatingMatrix
) -> tuple[Record, np.ndarray]:
    """The times, and the scores of some users for some items, which no rotation changes."""
    up, counts = backend.to_device, (matrix.user_count, matrix.item_count)
    clicks = ClickMatrix(matrix.offsets, matrix.columns, np.ones(len(matrix), np.uint8))
    began = perf_counter()
    solvers = kernels.solvers(clicks, matrix.item_count, WIDTH)
    backend.synchronize()
    record = {"arranging_seconds": perf_counter() - began}

    random, vectors = np.random.default_rng(0), [backend.zeros((n, WIDTH)) for n in counts]
    vectors[1][...] = up(random.standard_normal((counts[1], WIDTH), np.float32) / 10)
    ones = [up(np.ones(count, np.float32)) for count in counts]
    confidences = up(np.arange(256, dtype=np.float32) * CONFIDENCE)
    masses = [solvers[own].sums(confidences, ones[1 - own]).astype(np.float32) for own in (0, 1)]

    def solve_side(own: int) -> None:
        gram, rotation = np.linalg.eigh(kernels.gram(vectors[1 - own]))
        for side in vectors:
            kernels.rotate(side, rotation.astype(np.float32))
        problem = Problem(
            vectors=vectors[own],
            scales=ones[own],
            penalties=PENALTY * ones[own],
            masses=masses[own],
            others=vectors[1 - own],
            other_scales=ones[1 - own],
            gram=up(gram.astype(np.float32)),
            typical=up((gram / counts[1 - own]).astype(np.float32)),
            confidences=confidences,
        )
        solvers[own].solve(problem, STEPS)
        backend.synchronize()

    times = [[seconds(partial(solve_side, own)) for own in (0, 1)] for _ in range(SWEEPS)]
    record["first_sweep_seconds"] = sum(times[0])
    record["users_seconds"], record["items_seconds"] = min(times, key=sum)
    record["seconds_per_sweep"] = min(map(sum, times))
    users, items = (backend.to_host(side)[:: len(side) // SAMPLED_ROWS + 1] for side in vectors)
    return record, users @ items.T
