"""Moves some rows of one side of a model by new ratings, while the other side stays as it is."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from gpucf.data.matrix import RatingMatrix, offsets_of
from gpucf.errors import DataError
from gpucf.trained.feature_maps import features_share, mapped, newcomer_rows
from gpucf.trained.model import TrainedModel
from gpucf.trained.parameters import CONFIDENCES, ChoiceParameters, FoldIn, Guess, Parameters
from gpucf.trained.profile import Pairs, Side, other_side
from gpucf.trained.seen import pair_keys


def taken(array: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """With zeros for a row of -1."""
    result = array.take(rows, axis=0)
    result[rows < 0] = 0
    return result


def learn(
    teacher: TrainedModel,
    model: TrainedModel,
    side: Side,
    pairs: Pairs,
    chosen: np.ndarray,
    repeated: np.ndarray,
    threads: int,
) -> None:
    """Move `model`, in place, by the `chosen` ratings. Its seen lists hold them already.

    `teacher` has the same other side, and all rows of this one.
    """
    if not chosen.any():
        return
    baseline, counts = model.baseline, model.counts(side)
    biases, other_biases = baseline.of(side), baseline.of(other_side(side))
    owners, others = pairs.users[chosen], pairs.items[chosen]
    if side == "item":
        owners, others = others, owners
    shrinkage = baseline.shrinkage(side)
    order = np.argsort(pair_keys(owners, others), kind="stable")
    rows, added = np.unique(owners, return_counts=True)
    values, offsets = pairs.values[chosen][order], offsets_of(added)
    matrix = RatingMatrix(offsets, others[order].astype(np.uint32), values, len(other_biases))

    # The old value of a pair that is rated again is not kept, so an average one is taken back.
    kept = np.maximum(counts[rows] - np.add.reduceat(repeated[chosen][order], offsets[:-1]), 0)
    residuals = values.clip(*model.span).astype(np.float64) - baseline.mean
    residuals -= other_biases[matrix.columns]
    sums = biases[rows] * (counts[rows] + shrinkage) * kept / np.maximum(counts[rows], 1)
    sums += np.add.reduceat(residuals, offsets[:-1])
    new_biases = (sums / (kept + added + shrinkage)).astype(np.float32)

    other_choices = teacher.choices.vectors(other_side(side)) if teacher.choices else None
    for number, (own, teaching) in enumerate(zip(model.learners, teacher.learners, strict=True)):
        before = own.rows(side).map(partial(taken, rows=np.where(kept > 0, rows, -1)))
        batch = FoldIn(side, matrix, before, kept, new_biases, model.options["seed"], other_choices)
        moved, batch = _suited(own, model, rows, batch)
        if not len(moved):
            continue
        if side in model.newcomers:
            batch = replace(batch, guess=_guess(model, number, moved, batch, threads))
        arrays = own.rows(side).named(side)
        for name, after in teaching.fold_in(batch, teacher, threads).named(side).items():
            if not np.isfinite(after).all():
                raise DataError(
                    f"The new ratings make {name} overflow, so the model is unchanged. "
                    "Retrain instead."
                )
            arrays[name][moved] = after
    biases[rows], counts[rows] = new_biases, kept + added


def _guess(
    model: TrainedModel, learner: int, rows: np.ndarray, batch: FoldIn[Any], threads: int
) -> Guess:
    """Only for newcomers that learn from nothing: other rows hold their part already."""
    side, places = batch.side, newcomer_rows(model, batch.side, rows)
    features = model.newcomers[side].matrix.take(places)
    shares = features_share(np.diff(batch.matrix.offsets))
    shares[(places < 0) | (batch.counts > 0)] = 0
    return Guess(mapped(model.feature_maps[side][learner], features, threads), shares)


def _suited(
    parameters: Parameters[Any], model: TrainedModel, rows: np.ndarray, batch: FoldIn[Any]
) -> tuple[np.ndarray, FoldIn[Any]]:
    """The rows that `parameters` can learn from the batch, and the batch as they take it."""
    matrix = batch.matrix
    if isinstance(parameters, ChoiceParameters):
        if batch.side == "user" and model.seen_codes is not None:  # from all of their clicks
            anew = batch.rows.map(np.zeros_like)
            return rows, replace(batch, matrix=model.clicks_of(rows), rows=anew)
        confidences = CONFIDENCES[parameters.codes(matrix.values)]
        return rows, replace(batch, matrix=replace(matrix, values=confidences))
    if not (parameters.target.is_ranking and model.liking):
        return rows, replace(batch, matrix=replace(matrix, values=matrix.values.clip(*model.span)))
    is_click = model.liking.is_click(matrix.values)
    lengths = np.add.reduceat(is_click, matrix.offsets[:-1])
    has_clicks = lengths > 0
    clicks = offsets_of(lengths[has_clicks]), matrix.columns[is_click], matrix.values[is_click]
    return rows[has_clicks], replace(
        batch,
        matrix=RatingMatrix(*clicks, matrix.item_count),
        rows=batch.rows.map(lambda array: array[has_clicks]),
        counts=batch.counts[has_clicks],
        new_biases=batch.new_biases[has_clicks],
    )
