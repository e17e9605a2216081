"""The self-check of ALS's kernels: both sides' steps and the dense products, beside plain NumPy."""

from functools import partial

import numpy as np

from gpucf.als.cuda.passes import CudaAlsKernels, CudaSolver
from gpucf.als.kernels import TINY, ClickMatrix, Problem, padded_width
from gpucf.device.cuda.backend import CudaBackend
from gpucf.device.cuda.planted import ITEM_KINDS, USER_KINDS, planted_matrix
from gpucf.device.cuda.self_check import SelfCheck, expect
from gpucf.serving.top_check import TOP_CHECK

ROW_LENGTH, CHUNK_CLICKS = 40, 48  # so that most users are short, and most items long
STEPS, LIKELY_WIDTH = 2, 128
PERIOD = 11  # a vector's columns repeat, so that the known answer costs the same at any width
CONFIDENCES = np.arange(256, dtype=np.float32) / 8


def checks_for(factors: int | None) -> list[SelfCheck]:
    """Before the data has chosen a width, a likely one shows whether the card works."""
    return [als_check(padded_width(factors or LIKELY_WIDTH)), TOP_CHECK]


def als_check(width: int) -> SelfCheck:
    """For a padded width."""
    return SelfCheck(f"ALS (width {width})", partial(_check, width))


def _check(width: int, gpu: CudaBackend) -> None:
    matrix, kernels = planted_matrix(gpu, ROW_LENGTH), CudaAlsKernels(gpu, CHUNK_CLICKS)
    ends = matrix.user_rows().astype(np.int64), matrix.columns.astype(np.int64)
    counts, kinds = (matrix.user_count, matrix.item_count), (USER_KINDS, ITEM_KINDS)
    codes = ((ends[0] + ends[1]) % 13).astype(np.uint8)
    solvers = kernels.solvers(ClickMatrix(matrix.offsets, matrix.columns, codes), counts[1], width)
    for own, other in (0, 1), (1, 0):
        cells = ends[own] * kinds[other] + ends[other] % kinds[other]
        weights = np.bincount(cells, CONFIDENCES[codes], counts[own] * kinds[other])
        _check_side(gpu, solvers[own], weights.reshape(counts[own], -1), counts[other], width)
    _check_products(gpu, kernels, width)


def _check_side(
    gpu: CudaBackend, solver: CudaSolver, weights: np.ndarray, other_count: int, width: int
) -> None:
    """Other rows of one kind are alike. `weights` is each row's confidence in each kind."""
    random, (rows, kinds) = np.random.default_rng(0), weights.shape
    columns, kind_of = np.arange(width) % PERIOD, np.arange(other_count) % kinds
    small = Problem(
        vectors=random.normal(0, width**-0.5, (rows, PERIOD)),
        scales=random.uniform(0.5, 1.5, (rows,)),
        penalties=random.uniform(0.5, 1.5, (rows,)),
        masses=weights.sum(axis=1),
        others=random.normal(0, width**-0.5, (kinds, PERIOD)),
        other_scales=random.uniform(0.5, 1.5, (kinds,)),
        gram=random.uniform(1, 4, PERIOD),
        typical=random.uniform(0.5, 1.5, PERIOD) / width,
        confidences=CONFIDENCES,
    )
    whole = small._replace(
        vectors=small.vectors[:, columns],
        others=small.others[:, columns][kind_of],
        other_scales=small.other_scales[kind_of],
        gram=small.gram[columns],
        typical=small.typical[columns],
    )
    problem = Problem(*(gpu.to_device(array.astype(np.float32)) for array in whole))
    sums = gpu.to_host(solver.sums(problem.confidences, problem.other_scales))
    expect("row sums", sums, (weights * small.other_scales).sum(axis=1), relative=1e-5)
    solver.solve(problem, STEPS)
    known = _solved(small, weights, np.bincount(columns)).astype(np.float32)
    expect("factors", gpu.to_host(problem.vectors), known[:, columns], absolute=1e-3 * width**-0.5)


def _solved(problem: Problem, weights: np.ndarray, repeats: np.ndarray) -> np.ndarray:
    """Conjugate gradients for all rows at once, where a column stands for `repeats` of them."""
    x, others, diagonal = problem.vectors, problem.others, problem.gram + problem.penalties[:, None]
    preconditioner = diagonal + problem.masses[:, None] * problem.typical

    def dots(left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return (left * right * repeats).sum(axis=1, keepdims=True)

    def pulls(scores: np.ndarray) -> np.ndarray:
        return np.einsum("rk,kc->rc", weights * scores, others)

    def image_of(vectors: np.ndarray) -> np.ndarray:
        return pulls(np.einsum("rc,kc->rk", vectors * repeats, others)) + diagonal * vectors

    residual = pulls(problem.scales[:, None] * problem.other_scales) - image_of(x)
    direction, norm = np.zeros_like(x), np.ones((len(x), 1))
    for _ in range(STEPS):
        old_norm, norm = norm, dots(residual, residual / preconditioner)
        direction = residual / preconditioner + norm / old_norm * direction
        image = image_of(direction)
        step = norm / (dots(direction, image) + TINY)
        x, residual = x + step * direction, residual - step * image
    return x


def _check_products(gpu: CudaBackend, kernels: CudaAlsKernels, width: int) -> None:
    """Small whole numbers make them exact. A missing cuBLAS also shows here."""
    host = np.random.default_rng(0).integers(-3, 4, (33, width)).astype(np.float32)
    vectors = gpu.to_device(host)
    expect("Gram entries", kernels.gram(vectors), np.einsum("ra,rb->ab", host, host))
    kernels.rotate(vectors, np.roll(np.eye(width, dtype=np.float32), 1, axis=1))
    expect("rotated factors", gpu.to_host(vectors), np.roll(host, 1, axis=1))
