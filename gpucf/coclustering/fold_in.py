"""The incremental update: new ratings change only the sums of their own rows.

The block sums and the other side stay as they are. A new row takes its cheapest label. A known
row keeps its label, which its earlier ratings chose, and adds the new ratings to its sums.
"""

import numpy as np

from gpucf.coclustering.bases import Estimator, StepTerms
from gpucf.coclustering.kernels import (
    TOTAL,
    WEIGHT,
    Detail,
    ItemRange,
    Terms,
    table_width,
)
from gpucf.coclustering.tables import ClusterRows, table_of
from gpucf.coclustering.workspace import make_kernels, scaled_level
from gpucf.data.matrix import RatingMatrix
from gpucf.device.cpu.backend import CpuBackend
from gpucf.trained.parameters import FoldIn
from gpucf.trained.profile import Biases


def fold_in(
    batch: FoldIn[ClusterRows],
    others: ClusterRows,
    block_sums: np.ndarray,
    estimator: Estimator,
    baseline: Biases | None,
    mean: float,
    threads: int,
) -> ClusterRows:
    """The passes treat the batch's rows as users, whichever side they are."""
    name, rows = batch.side, batch.rows
    kernels = make_kernels(CpuBackend(threads), estimator.divergence)
    # Only the rated rows of the other side matter, and one user has few.
    rated, columns = np.unique(batch.matrix.columns, return_inverse=True)
    matrix = RatingMatrix(
        batch.matrix.offsets, columns.astype(np.uint32), batch.matrix.values, len(rated)
    )
    passes = kernels.load([ItemRange(matrix, slice(0, len(rated)))])
    others = others.map(lambda array: array[rated])
    # The old value of a pair that is rated again is not kept, so an average one is taken back.
    kept = np.minimum(rows.summed, batch.counts)
    rows.sums[...] *= (kept / np.maximum(rows.summed, 1))[:, None, None, None]
    rows.summed[:] = kept + np.diff(matrix.offsets)
    _move_levels(batch, others.levels[columns], estimator.multiplies, baseline, mean)

    is_new = batch.counts == 0
    for start, blocks in enumerate(block_sums):
        own, other = rows.of_start(start), others.of_start(start)
        own = own._replace(sums=np.empty_like(own.sums))
        passes.user_sums(0, own, other)
        own.sums[...] += rows.sums[:, start]
        rows.sums[:, start] = own.sums

        terms, clusters = _unlabelled(estimator, blocks, name), other.sums.shape[1]
        fixed = table_of(kernels, own, terms.fixed, own.sums.shape[1])
        table = table_of(kernels, other, terms.candidates, table_width(clusters))
        costs = passes.user_costs(fixed, kernels.candidates(table), other.labels)
        is_empty = ~blocks[..., WEIGHT].any(axis=1 if name == "user" else 0)
        costs[:, np.flatnonzero(is_empty)] = np.inf
        rows.labels[is_new, start] = kernels.cheapest(costs, clusters)[is_new]
    return rows


def _unlabelled(estimator: Estimator, blocks: np.ndarray, side: str) -> StepTerms:
    """The terms for a row that has no label yet to shrink its means toward."""
    fixed, candidates = estimator.terms(blocks, side)
    if fixed.detail != Detail.CELL:
        average = np.full_like(fixed.targets, fixed.targets.mean())
        return StepTerms(fixed._replace(targets=average), candidates)
    # Means of its own would fit any label, so it takes the cluster whose means are nearest.
    nothing = np.full_like(fixed.offsets, estimator.multiplies)
    return StepTerms(
        Terms(Detail.NONE, 0, nothing, nothing), candidates._replace(offsets=nothing.T.copy())
    )


def _move_levels(
    batch: FoldIn[ClusterRows],
    other_levels: np.ndarray,
    multiplies: bool,
    baseline: Biases | None,
    mean: float,
) -> None:
    """Refit the rows' levels, and restate their earlier sums against the new ones."""
    levels, sums, is_new = batch.rows.levels, batch.rows.sums, batch.counts == 0
    neutral = mean if batch.side == "item" else float(multiplies)
    if baseline is None:
        levels[:] = neutral
    elif not multiplies:
        new = batch.new_biases + (baseline.mean if batch.side == "item" else 0)
        sums[..., TOTAL] -= (new - levels)[:, None, None] * sums[..., WEIGHT]
        levels[:] = new
    else:
        levels[is_new] = neutral
        firsts, earlier = batch.matrix.offsets[:-1], sums[:, 0].sum(axis=1, dtype=np.float64)
        total = earlier[:, TOTAL] + np.add.reduceat(batch.matrix.values, firsts, dtype=np.float64)
        weight = earlier[:, WEIGHT] / levels + np.add.reduceat(other_levels, firsts, dtype=float)
        shrinkage = baseline.shrinkage(batch.side)
        new = neutral * scaled_level(total, neutral * weight, shrinkage * mean)
        sums[..., WEIGHT] *= (new / levels)[:, None, None]
        levels[:] = new
