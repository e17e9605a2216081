"""The incremental update: new ratings change only the sums of their own rows.

The block sums and the other side stay as they are. A new row takes its cheapest label. A known
row keeps its label, which its earlier ratings chose, and adds the new ratings to its sums.
"""

import numpy as np

from gpucf.algorithms.coclustering.bases import Estimator, StepTerms
from gpucf.algorithms.coclustering.workspace import scaled_level
from gpucf.backends.coclustering_protocol import (
    TOTAL,
    WEIGHT,
    Detail,
    Piece,
    Side,
    Terms,
    table_width,
)
from gpucf.backends.cpu.backend import CpuBackend
from gpucf.data.matrix import RatingMatrix
from gpucf.models.coclustering.tables import estimator_of, side_of, table_of
from gpucf.models.hooks import FoldIn
from gpucf.models.knowledge import Knowledge
from gpucf.models.model_file import Arrays


def fold_in(knowledge: Knowledge, batch: FoldIn, threads: int) -> Arrays:
    """The passes treat the batch's rows as users, whichever side they are."""
    estimator, name, arrays = estimator_of(knowledge), batch.side, batch.arrays
    other_name = "item" if name == "user" else "user"
    other_arrays = knowledge.shared_arrays if name == "user" else knowledge.user_arrays
    kernels = CpuBackend(threads).cluster_kernels(estimator.divergence)
    # Only the rated rows of the other side matter, and one user has few.
    rated, columns = np.unique(batch.matrix.columns, return_inverse=True)
    matrix = RatingMatrix(
        batch.matrix.offsets, columns.astype(np.uint32), batch.matrix.values, len(rated)
    )
    passes = kernels.load([Piece(matrix, slice(0, len(rated)))])
    keys = (f"{other_name}_{part}" for part in ("labels", "levels", "sums"))
    other_arrays = {key: other_arrays[key][rated] for key in keys}
    # The old value of a pair that is rated again is not kept, so an average one is taken back.
    summed = arrays[f"{name}_summed"]
    kept = np.minimum(summed, batch.counts)
    arrays[f"{name}_sums"] *= (kept / np.maximum(summed, 1))[:, None, None, None]
    summed[:] = kept + np.diff(matrix.offsets)
    _move_levels(knowledge, batch, other_arrays[f"{other_name}_levels"][columns])

    is_new = batch.counts == 0
    for start, blocks in enumerate(knowledge.shared_arrays["block_sums"]):
        own, other = side_of(arrays, name, start), side_of(other_arrays, other_name, start)
        own = Side(own.labels, own.levels, np.empty_like(own.sums))
        passes.user_sums(0, own, other)
        own.sums[...] += arrays[f"{name}_sums"][:, start]
        arrays[f"{name}_sums"][:, start] = own.sums

        terms, clusters = _unlabelled(estimator, blocks, name), other.sums.shape[1]
        fixed = table_of(kernels, own, terms.fixed, own.sums.shape[1])
        table = table_of(kernels, other, terms.candidates, table_width(clusters))
        costs = passes.user_costs(fixed, kernels.candidates(table), other.labels)
        is_empty = ~blocks[..., WEIGHT].any(axis=1 if name == "user" else 0)
        costs[:, np.flatnonzero(is_empty)] = np.inf
        arrays[f"{name}_labels"][is_new, start] = kernels.cheapest(costs, clusters)[is_new]
    return arrays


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


def _move_levels(knowledge: Knowledge, batch: FoldIn, other_levels: np.ndarray) -> None:
    """Refit the rows' levels, and restate their earlier sums against the new ones."""
    details, baseline, is_new = knowledge.details, knowledge.baseline, batch.counts == 0
    levels, sums = (batch.arrays[f"{batch.side}_{part}"] for part in ("levels", "sums"))
    multiplies, mean = estimator_of(knowledge).multiplies, details["mean"]
    neutral = mean if batch.side == "item" else float(multiplies)
    if not details["has_baseline"]:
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
        shrinkage = baseline.user_shrinkage if batch.side == "user" else baseline.item_shrinkage
        new = neutral * scaled_level(total, neutral * weight, shrinkage * mean)
        sums[..., WEIGHT] *= (new / levels)[:, None, None]
        levels[:] = new
