"""Solves single rows to the end, at any width: for fold-in, visitors and explanations.

A row's matrix is  diag(diagonal) + coupling + sum over its clicks of weight * q q',  where
`coupling` has no rows if the other side's Gram matrix is diagonal.
"""

from typing import NamedTuple

import numpy as np
from numpy import float32, uint64

from gpucf.jit.compiler import helper, kernel
from gpucf.jit.rows import dot

TOLERANCE = 1e-11  # on the square of the residual, relative to the first
SPARE_ROWS = 4


class Systems(NamedTuple):
    """Several rows' matrices, in float32."""

    offsets: np.ndarray  # int64 [rows + 1]
    columns: np.ndarray  # uint32 [clicks]
    weights: np.ndarray  # [clicks]
    others: np.ndarray  # flat [the other side's rows, width]
    diagonals: np.ndarray  # [rows, width]
    coupling: np.ndarray  # [width, width], with 0 on its diagonal


@helper
def _add(target: np.ndarray, gain: float, source: np.ndarray, start: int) -> None:
    for column in range(len(target)):
        target[uint64(column)] += gain * source[uint64(start + column)]


@helper
def _solve(systems: Systems, row: int, x: np.ndarray, spare: np.ndarray) -> None:
    """Conjugate gradients. `x` holds the right-hand side, and then the solution."""
    width, diagonal = len(x), systems.diagonals[row]
    residual, direction, product = spare[0], spare[1], spare[2]
    norm = 0.0
    for column in range(width):
        residual[column], direction[column] = x[column], x[column] / diagonal[column]
        norm += residual[column] * direction[column]
        x[column] = 0
    enough = max(TOLERANCE * norm, 1e-36)
    for _ in range(2 * width + 8):
        if norm <= enough:
            break
        for column in range(width):
            product[column] = diagonal[column] * direction[column]
        for column in range(len(systems.coupling)):
            product[column] += dot(systems.coupling[column], 0, direction, 0, width)
        for at in range(systems.offsets[row], systems.offsets[row + 1]):
            if systems.weights[at] > 0:
                start = np.int64(systems.columns[at]) * width
                pull = systems.weights[at] * dot(systems.others, start, direction, 0, width)
                _add(product, pull, systems.others, start)
        step = float32(norm / max(dot(direction, 0, product, 0, width), 1e-36))
        _add(x, step, direction, 0)
        _add(residual, -step, product, 0)
        for column in range(width):
            product[column] = residual[column] / diagonal[column]
        old_norm, norm = norm, dot(residual, 0, product, 0, width)
        keep = float32(norm / old_norm)
        for column in range(width):
            direction[column] = product[column] + keep * direction[column]


@kernel
def fit_rows(
    systems: Systems, first: int, last: int, vectors: np.ndarray, spare: np.ndarray
) -> None:
    """`vectors` hold what earlier clicks add to the right-hand sides, and then the solutions."""
    for row in range(first, last):
        for at in range(systems.offsets[row], systems.offsets[row + 1]):
            start = np.int64(systems.columns[at]) * vectors.shape[1]
            _add(vectors[row], systems.weights[at], systems.others, start)
        _solve(systems, row, vectors[row], spare)


@kernel
def find_reasons(
    systems: Systems,
    first: int,
    last: int,
    listed: np.ndarray,
    reasons: np.ndarray,
    amounts: np.ndarray,
    spare: np.ndarray,
) -> None:
    """A score is the sum of weight * q' inverse(matrix) listed, over the clicks (Hu et al. 2008).

    `reasons` start at -1 and `amounts` at 0, and get the largest terms above 0.
    """
    x, width = spare[3], spare.shape[1]
    for row in range(first, last):
        for place in range(listed.shape[1]):
            item, best, most = listed[row, place], reasons[row, place], amounts[row, place]
            if item < 0:
                continue
            x[:] = 0
            _add(x, float32(1), systems.others, np.int64(item) * width)
            _solve(systems, row, x, spare)
            for at in range(systems.offsets[row], systems.offsets[row + 1]):
                column = np.int64(systems.columns[at])
                amount = systems.weights[at] * dot(systems.others, column * width, x, 0, width)
                rank = len(most) - 1
                if amount > most[rank] and column != item:
                    while rank and amount > most[rank - 1]:
                        best[rank], most[rank] = best[rank - 1], most[rank - 1]
                        rank -= 1
                    best[rank], most[rank] = column, amount
