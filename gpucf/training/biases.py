"""The bias model: mean + user bias + item bias, each shrunk by as much as the data calls for.

It is the baseline beside every held-out score, the start of every algorithm, and the prediction
wherever a user or an item is unknown.
"""

from typing import Any

import numpy as np

from gpucf.comm.protocol import Communicator
from gpucf.data.matrix import RatingMatrix
from gpucf.device.protocol import Backend
from gpucf.trained.profile import Biases

MOST_SWEEPS = 12
SETTLED = 2e-4  # relative change in the squared error
FIRST_SHRINKAGE, LEAST_SHRINKAGE, MOST_SHRINKAGE = 5.0, 0.01, 1e4


def _shrinkage(variance: float, degrees: float, squares: float) -> float:
    """Noise variance over the biases' variance, by MacKay's evidence rule."""
    ratio = variance * degrees / squares if squares > 0 else MOST_SHRINKAGE
    return min(max(ratio, LEAST_SHRINKAGE), MOST_SHRINKAGE)


def fit_biases(
    backend: Backend,
    comm: Communicator,
    matrix: RatingMatrix,
    user_counts: np.ndarray,
    item_counts: np.ndarray,
    mean: float,
) -> Biases:
    """Alternate between the sides. `item_counts` and `mean` are over all ranks."""
    count, rated = item_counts.sum(), item_counts > 0
    items = np.zeros(len(item_counts))
    user_shrinkage = item_shrinkage = FIRST_SHRINKAGE
    previous = np.inf
    for _ in range(MOST_SWEEPS):
        levels = (mean + items).astype(np.float32)
        users, sums, squares = backend.bias_sweep(matrix, backend.to_device(levels), user_shrinkage)
        users = backend.to_host(users)
        local: list[Any] = [
            squares,
            np.count_nonzero(user_counts),
            users.sum(dtype=np.float64),
            np.square(users, dtype=np.float64).sum(),
            np.sum(user_counts / (user_counts + user_shrinkage)),
        ]
        reduced = comm.allreduce(np.append(backend.to_host(sums), local)).wait()
        sums, (squares, active, user_total, user_squares, user_degrees) = np.split(reduced, [-5])

        # Alternation alone moves a common offset between the terms very slowly, so centre both.
        offset = user_total / active
        users = np.where(user_counts > 0, users - np.float32(offset), np.float32(0))
        item_means = levels + offset + sums / np.maximum(item_counts, 1)
        trust = item_counts / (item_counts + item_shrinkage)
        mean = float(np.average(item_means, weights=trust))
        items = np.where(rated, trust * (item_means - mean), 0)

        variance = squares / max(count - user_degrees - trust.sum(), 1)
        if abs(previous - squares) <= SETTLED * squares:
            break
        previous = squares
        user_shrinkage = _shrinkage(variance, user_degrees, user_squares - offset * user_total)
        item_shrinkage = _shrinkage(variance, trust.sum(), np.square(items).sum())
    return Biases(
        mean=mean,
        users=users,
        items=items.astype(np.float32),
        user_shrinkage=float(user_shrinkage),
        item_shrinkage=float(item_shrinkage),
        noise=float(np.sqrt(variance)),
    )
