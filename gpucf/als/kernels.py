"""What ALS asks of a device, and the solver that every device must run.

The trainer keeps each vector multiplied by its row's *scale*, the root of its weight, and turns
both sides so that the other side's Gram matrix is diagonal. A row x then minimises

    sum over its clicks of  confidence * (scale * other's scale - x . y)^2  +  x . diagonal * x

where y is the clicked row of the other side, and diagonal = gram + the row's penalty. The solver
takes conjugate-gradient steps from the row's present value, with the preconditioner
diagonal + mass * typical. It works in stages, so that ranks can add up `products` between them:

    stage 0        products = sum of confidence * (scale * other's scale - x . y) * y
    stage 1        residual = products - diagonal * x, and the first direction d from it
    stage s > 1    a step along d, and the next direction
    and then       products = sum of confidence * (d . y) * y

No direction follows the last step, which needs only a number for each row. So stage `steps` leaves
`products` at 0 and gives curvatures = sum of confidence * (d . y)^2, which is 0 in other stages.
Stage `steps` + 1 only steps.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

WIDTH_STEP = 16  # on every device, so that ranks agree on the padding
TINY = 1e-30  # a curvature below this means that the row is solved


def padded_width(factors: int) -> int:
    return -(-factors // WIDTH_STEP) * WIDTH_STEP


class ClickMatrix(NamedTuple):
    """Row r has the clicks from offsets[r] up to offsets[r + 1]."""

    offsets: np.ndarray  # int64 [rows + 1]
    columns: np.ndarray  # uint32 [clicks]: rows of the other side, ascending within a row
    codes: np.ndarray  # uint8 [clicks]: places in a table of confidences


class Problem(NamedTuple):
    """One side's least squares. Arrays are float32, and columns past the factors hold 0."""

    vectors: np.ndarray  # [rows, width], which the solver moves
    scales: np.ndarray  # [rows]
    penalties: np.ndarray  # [rows], above 0
    masses: np.ndarray  # [rows]: the sum of each row's confidences, over all ranks
    others: np.ndarray  # [the other side's rows, width]
    other_scales: np.ndarray
    gram: np.ndarray  # [width]
    typical: np.ndarray  # [width]: the mean of y^2 over clicks
    confidences: np.ndarray  # [256], by code


class Workspace(NamedTuple):
    """What a run of rows carries from one stage to the next, in float32."""

    products: np.ndarray  # [rows, width]
    curvatures: np.ndarray  # [rows]
    residuals: np.ndarray  # [rows, width]
    directions: np.ndarray  # [rows, width]
    norms: np.ndarray  # [rows]: residual . preconditioned residual


class Solver(Protocol):
    """One side's clicks, in the form that a device walks fastest."""

    def solve(self, problem: Problem, steps: int) -> None:
        """All stages for all rows, where this rank holds all of their clicks."""

    def run_stage(
        self, problem: Problem, steps: int, stage: int, rows: slice, space: Workspace
    ) -> None:
        """One stage for some rows. `space` begins at the first of them."""

    def sums(self, confidences: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """float64 [rows]: the sum of confidence * the other row's float32 weight."""


class AlsKernels(Protocol):
    def solvers(self, by_user: ClickMatrix, items: int, width: int) -> tuple[Solver, Solver]:
        """The users' and the items', from host arrays."""

    def gram(self, vectors: np.ndarray) -> np.ndarray:
        """The float64 [width, width] product of the vectors' transpose and them, on the host."""

    def rotate(self, vectors: np.ndarray, rotation: np.ndarray) -> None:
        """Multiply the vectors, in place, by a float32 [width, width] host array."""


def make_workspace(
    zeros: Callable[[tuple[int, ...]], np.ndarray], rows: int, width: int
) -> Workspace:
    table = rows, width
    return Workspace(zeros(table), zeros((rows,)), zeros(table), zeros(table), zeros((rows,)))
