"""What a training loop may ask of a device.

Arrays are the device's own (NumPy's or CuPy's) unless a docstring says "host".
"""

from collections.abc import Callable
from types import ModuleType
from typing import Protocol

import numpy as np

from gpucf.data.matrix import RatingMatrix


class Backend(Protocol):
    name: str  # "cpu" or "cuda:N"
    description: str  # for people: the thread count and vector width, or the card
    xp: ModuleType  # numpy or cupy, for arithmetic on small tables
    threads: int  # that run its kernels on the host
    layout_threads: int  # that work is cut for; a checkpoint sets that of the run it continues

    @property
    def compile_seconds(self) -> float:
        """Spent so far on compiling or loading kernels, other than by numba."""

    def to_device(self, array: np.ndarray) -> np.ndarray:
        """A host array on the device. It may be the same memory."""

    def to_host(self, array: np.ndarray) -> np.ndarray:
        """A device array on the host. It may be the same memory."""

    def zeros(self, shape: tuple[int, ...]) -> np.ndarray:
        """float32 zeros, aligned as the kernels like them."""

    def synchronize(self) -> None:
        """Wait for the work queued so far, so that it can be timed."""

    def require_memory(self, need: float, job: str, cure: str) -> None:
        """Raise TooLargeError unless `need` more bytes fit on the device."""

    def load(self, matrix: RatingMatrix) -> RatingMatrix:
        """A host matrix on the device."""

    def item_counts(self, matrix: RatingMatrix) -> np.ndarray:
        """int64 [items]: the ratings of each item."""

    def value_summary(self, matrix: RatingMatrix) -> tuple[float, float, float, float]:
        """The values' sum, sum of squares (both in float64), least and greatest.

        With no ratings: 0, 0, inf and -inf.
        """

    def bias_sweep(
        self, matrix: RatingMatrix, item_levels: np.ndarray, shrinkage: float
    ) -> tuple[np.ndarray, np.ndarray, float]:
        """One alternating step of the bias model, from float32 [items] `item_levels`.

        Returns, with n[u] the ratings of user u:
          user_biases  float32 [users]: sum over u's ratings of (value - item_levels[i]),
                       over (n[u] + shrinkage); 0 for a user with no ratings
          item_sums    float64 [items]: sum over i's ratings of residual, where
                       residual = value - item_levels[i] - user_biases[u]
          squares      the sum of residual^2
        """

    def sparse_product(
        self, matrix: RatingMatrix, dense: np.ndarray, weighted: bool = True
    ) -> np.ndarray:
        """float32 `matrix` times contiguous `dense`. Unless `weighted`, each value counts as 1."""

    def transposed_product(
        self, matrix: RatingMatrix, dense: np.ndarray, weighted: bool = True
    ) -> np.ndarray:
        """Likewise, with the transpose of `matrix`."""

    def in_pieces[Result](self, work: Callable[[slice], Result], rows: int) -> list[Result]:
        """`work` on runs of rows, of the size at which this device does dense arithmetic best."""
