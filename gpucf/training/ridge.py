"""Ridge regression on a sparse table, in memory that grows only with its filled cells."""

from dataclasses import replace

import numpy as np

from gpucf.comm.protocol import Communicator
from gpucf.data.matrix import RatingMatrix
from gpucf.device.protocol import Backend

TINY = 1e-30


class SparseRidge:
    """Minimises sum of weight * (target - row . coefficients)^2, plus ridge * |coefficients|^2.

    Among ranks, each has some of the rows, and the methods are collective.
    """

    def __init__(
        self,
        backend: Backend,
        comm: Communicator,
        table: RatingMatrix,
        weights: np.ndarray,
        ridge: float,
    ) -> None:
        """`table` and the float32 `weights` of its rows are on the host."""
        self._backend, self._comm, self._ridge = backend, comm, np.float32(ridge)
        self._table, self._weights = backend.load(table), backend.to_device(weights[:, None])
        squares = replace(self._table, values=self._table.values**2)
        self._diagonal = self._summed(squares, self._weights) + self._ridge

    def predict(self, coefficients: np.ndarray) -> np.ndarray:
        return self._backend.sparse_product(self._table, coefficients)

    def fit(self, targets: np.ndarray, steps: int) -> np.ndarray:
        """Preconditioned conjugate gradients from 0, for each column of `targets` on its own."""
        residual = self._summed(self._table, targets * self._weights)
        direction = residual / self._diagonal
        coefficients, norms = (
            self._backend.zeros(direction.shape),
            (residual * direction).sum(axis=0),
        )
        for _ in range(steps):
            product = self._summed(self._table, self.predict(direction) * self._weights)
            product += self._ridge * direction
            step = norms / ((direction * product).sum(axis=0) + TINY)
            coefficients += step * direction
            residual -= step * product
            preconditioned = residual / self._diagonal
            old_norms, norms = norms, (residual * preconditioned).sum(axis=0)
            direction = preconditioned + norms / (old_norms + TINY) * direction
        return coefficients

    def _summed(self, table: RatingMatrix, dense: np.ndarray) -> np.ndarray:
        return self._comm.allreduce(self._backend.transposed_product(table, dense)).wait()
