"""The weights of the loss, which follow from the clicks alone.

    loss = sum over clicks of     confidence * w[u] * w[i] * (1 - p[u] . q[i])^2
         + sum over all cells of  unclicked * w[u] * w[i] * (p[u] . q[i])^2
         + sum over rows of       regularization * w * penalty * |vector|^2

A row's *mass* is the sum of its confidences, and w falls with it, so that the busiest rows do not
take all of the factors. A row's penalty is in proportion to the weight of its cells.
"""

import math
from typing import NamedTuple

import numpy as np

from gpucf.als.kernels import Solver
from gpucf.training.job import Job

# Of 1 / mass. Where clicks spread over many items, the popular ones must leave more to the rest.
USER_POWER, ITEM_POWERS, ITEMS_IN_EFFECT = 0.5, (0.2, 0.4), (2_000, 10_000)


def items_in_effect(counts: np.ndarray) -> float:
    """How many equally popular items would make two clicks as likely to share one."""
    return float(counts.sum() ** 2.0 / np.square(counts, dtype=np.float64).sum())


class SideRule(NamedTuple):
    """Gives any row of one side its weight and its penalty, in training and afterwards."""

    power: float
    mean_mass: float
    slope: float = 0.0
    floor: float = 0.0

    def weights(self, masses: np.ndarray) -> np.ndarray:
        return ((np.maximum(masses, 1) / self.mean_mass) ** -self.power).astype(np.float32)

    def penalties(self, clicked: np.ndarray) -> np.ndarray:
        """From the sum of confidence * the other row's weight, over each row's clicks."""
        return (self.slope * clicked + self.floor).astype(np.float32)


class SideWeights(NamedTuple):
    """Host arrays: for this rank's users, or for all items."""

    rule: SideRule
    masses: np.ndarray
    clicks: np.ndarray
    weights: np.ndarray
    penalties: np.ndarray  # for a regularization of 1


def weigh(
    job: Job, solvers: tuple[Solver, Solver], table: np.ndarray, unclicked_weight: float
) -> tuple[list[SideWeights], float]:
    """Collective. Both sides' weights, and that of an unclicked cell. `table` is on the device."""
    backend = job.backend

    def sums(side: int, weights: np.ndarray, table: np.ndarray = table) -> np.ndarray:
        own = backend.to_host(solvers[side].sums(table, backend.to_device(weights)))
        return job.comm.allreduce(own).wait() if side else own

    def total(side: int, values: np.ndarray) -> float:
        own = float(values.sum(dtype=np.float64))
        return own if side else job.total(own)[0]

    sizes, sides = (len(job.data.user_counts), len(job.data.item_counts)), (0, 1)
    masses = [sums(side, np.ones(sizes[1 - side], np.float32)) for side in sides]
    active = [total(side, masses[side] > 0) for side in sides]
    spread = math.log(items_in_effect(job.data.item_counts))
    powers = USER_POWER, float(np.interp(spread, np.log(ITEMS_IN_EFFECT), ITEM_POWERS))
    rules = [SideRule(powers[side], total(side, masses[side]) / active[side]) for side in sides]
    weights = [rules[side].weights(masses[side]) for side in sides]
    breadths = [total(side, weights[side][masses[side] > 0]) for side in sides]
    clicked = [sums(side, weights[1 - side]) for side in sides]
    unclicked = unclicked_weight * total(1, weights[1] * clicked[1]) / math.prod(breadths)
    result = []
    for side in sides:
        slope = math.sqrt(active[side] / active[1 - side])
        rule = rules[side]._replace(slope=slope, floor=slope * unclicked * breadths[1 - side])
        clicks = sums(side, np.ones(sizes[1 - side], np.float32), (table > 0).astype(np.float32))
        counts = masses[side].astype(np.float32), clicks.astype(np.float32)
        result.append(SideWeights(rule, *counts, weights[side], rule.penalties(clicked[side])))
    return result, unclicked
