"""Folds new ratings into the users or the items of a trained FPSGD model."""

import math

import numpy as np

from gpucf.algorithms.fpsgd.settings import BIAS_SHRINKAGE
from gpucf.algorithms.fpsgd.units import popularity_biases
from gpucf.algorithms.objectives import OBJECTIVES, check_fit_for_loss, draw_weights
from gpucf.backends.cpu.fold_in import Examples, fold_in_kernel, mean_moment
from gpucf.data.matrix import balanced_cuts
from gpucf.models.hooks import FoldIn
from gpucf.models.knowledge import Knowledge
from gpucf.models.model_file import Arrays
from gpucf.threads import run_tasks

LEAST_PENALTY, LEAST_PRIOR = 0.01, 25  # a row of few ratings has no early stopping to protect it
PAIRS_PER_CLICK = 8
TYPICAL_ROWS = 512
TASK_EXAMPLES = 20_000


def fold_in(knowledge: Knowledge, batch: FoldIn, seed: int, threads: int) -> Arrays:
    details, side = knowledge.details, batch.side
    loss, scale, root = details["loss"], details["scale"], math.sqrt(details["scale"])
    check_fit_for_loss(loss, batch.matrix.values, knowledge.span, "new")
    sides = {
        "user": (knowledge.user_arrays, knowledge.user_counts),
        "item": (knowledge.shared_arrays, knowledge.item_counts),
    }
    other = "item" if side == "user" else "user"
    vectors, other_counts = sides[other][0][f"{other}_factors"], sides[other][1]
    other_biases = sides[other][0][f"{other}_biases"]

    factors = batch.arrays[f"{side}_factors"] / np.float32(root)
    biases = batch.arrays[f"{side}_biases"] / np.float32(scale)
    new = batch.counts == 0
    if loss == "bpr":
        examples = _pairs(batch, other_biases, other_counts, details["biases"], seed)
        kept_biases, biases = biases, np.zeros_like(biases)  # they cancel within a pair
    else:
        columns = batch.matrix.columns.astype(np.int64)
        offsets = other_biases[columns] + np.float32(details["intercept"] - details["shift"])
        values = batch.matrix.values - np.float32(details["shift"])
        examples = Examples(
            batch.matrix.offsets,
            columns,
            np.full_like(columns, -1),
            offsets / scale,
            values / scale,
        )
        if not details["biases"]:  # the factors carry the mean
            own = _typical(sides[side][0][f"{side}_factors"], sides[side][1])
            factors[new] = own.mean(axis=0) / root

    freedoms = _freedoms(knowledge, batch, vectors, other_counts)
    fit_rows = fold_in_kernel("logistic" if loss == "bpr" else loss, details["non_negative"])
    constants = np.float32(1 / root), np.float32(OBJECTIVES[loss].curvature)
    slopes = np.zeros(len(examples.plus), np.float32)
    cuts = balanced_cuts(examples.starts, len(slopes) // TASK_EXAMPLES + 1)

    def fit(task: int) -> None:
        spare = np.zeros((2, vectors.shape[1]), np.float32)
        rows = cuts[task], cuts[task + 1]
        fit_rows(*rows, examples, vectors, *constants, freedoms, factors, biases, slopes, spare)

    run_tasks(fit, range(len(cuts) - 1), threads)
    if loss == "bpr":
        biases = kept_biases
        if side == "item":
            counts = batch.counts + np.diff(batch.matrix.offsets), batch.counts
            after, before = (popularity_biases(count, details["biases"]) for count in counts)
            biases += after - before
    return {f"{side}_factors": factors * root, f"{side}_biases": biases * scale}


def _spread_by_weight(weights: np.ndarray, fractions: np.ndarray) -> np.ndarray:
    totals = np.cumsum(weights)
    return np.searchsorted(totals, fractions * totals[-1], side="right")


def _typical(rows: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """A sample of rows in proportion to their ratings."""
    return rows[_spread_by_weight(counts, (np.arange(TYPICAL_ROWS) + 0.5) / TYPICAL_ROWS)]


def _pairs(
    batch: FoldIn, other_biases: np.ndarray, other_counts: np.ndarray, biases: bool, seed: int
) -> Examples:
    """Each click against several drawn rows, as examples of the logistic loss."""
    by_popularity = biases and batch.side == "user"
    starts = batch.matrix.offsets * PAIRS_PER_CLICK
    plus = np.repeat(batch.matrix.columns.astype(np.int64), PAIRS_PER_CLICK)
    # Every row meets the same draws, so that its result does not depend on the rest of the batch.
    lengths = np.diff(starts)
    fractions = np.random.default_rng(seed).random(lengths.max(initial=0))
    draws = _spread_by_weight(draw_weights(other_counts, by_popularity), fractions)
    minus = draws[np.arange(len(plus)) - np.repeat(starts[:-1], lengths)]
    learnt = other_biases - popularity_biases(other_counts, by_popularity)
    return Examples(
        starts, plus, minus, learnt[plus] - learnt[minus], np.ones(len(plus), np.float32)
    )


def _freedoms(
    knowledge: Knowledge, batch: FoldIn, vectors: np.ndarray, other_counts: np.ndarray
) -> np.ndarray:
    """float32 [rows, 2]: how far the factors and the bias may move. Old ratings hold them back."""
    details = knowledge.details
    objective = OBJECTIVES[details["loss"]]
    old = np.where(batch.counts > 0, np.maximum(batch.counts, details.get("assumed_count", 0)), 0)
    counts = old + np.diff(batch.matrix.offsets)
    evidence = 0.0
    if old.any():
        # What one rating tells of a row, along the directions in which the other side mostly lies.
        typical = _typical(vectors, other_counts) / math.sqrt(details["scale"])
        evidence = objective.curvature * mean_moment(typical)
    penalty = max(details[f"{batch.side}_regularization"], LEAST_PENALTY)
    prior = max(details["prior"], LEAST_PRIOR)
    precision = penalty * (counts + prior) + evidence * old
    shrinkage = BIAS_SHRINKAGE * getattr(knowledge.baseline, f"{batch.side}_shrinkage")
    bias_freedom = details["biases"] / (objective.curvature * (shrinkage + old))
    if details["loss"] == "bpr":
        precision = PAIRS_PER_CLICK * (precision + penalty * counts)
        bias_freedom = np.zeros_like(precision)
    return np.stack([1 / precision, bias_freedom], axis=1).astype(np.float32)
