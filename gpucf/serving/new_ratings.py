"""Checks ratings that a trained model is given, to be scored on or to learn from."""

import logging
from typing import Any

import numpy as np

from gpucf.data.ratings import Ratings, check_is_ratings
from gpucf.data.wild_values import usual_levels
from gpucf.errors import DataError
from gpucf.trained.model import TrainedModel
from gpucf.trained.profile import Pairs
from gpucf.trained.unknown_ids import check_swapped, check_unknown, known_ids, unknown_counts

log = logging.getLogger("gpucf")
MOST_FAR_OUT = 0.1  # of the ratings; more means another scale


def require_ratings(ratings: Any) -> None:
    check_is_ratings("ratings", ratings)
    if not len(ratings):
        raise DataError("There are no ratings. Give at least one.")


def checked_pairs(model: TrainedModel, ratings: Ratings, consequence: str) -> Pairs:
    """`ratings` by the model's rows. `consequence` is that of an unknown id."""
    require_ratings(ratings)
    pairs = model.align(ratings)
    unknown = unknown_counts(pairs)
    check_swapped("ratings", *known_ids(model), ratings, unknown[2])
    if unknown[2]:
        users, items = known_ids(model)
        users.check_spelling("user", ratings.users.column)
        items.check_spelling("item", ratings.items.column)
    check_unknown("ratings", len(ratings), *unknown, consequence=consequence)
    return pairs


def check_kind(model: TrainedModel, ratings: Ratings) -> None:
    """Refuse values that the model's loss cannot take."""
    target, span = model.target, model.span
    if not (target.is_ranking or ratings.has_values):
        raise DataError(
            f"The model was trained on ratings from {span.low:g} to {span.high:g}, but these pairs "
            "have none. Give a rating for each, or name its column with columns (--columns)."
        )
    for value in target.unfit(ratings.matrix.values, span)[:1]:
        raise DataError(
            f"The model takes only {target.rule(span)}, but the ratings include {value:g}. "
            "Recode them as the training data were."
        )


def values_to_learn(model: TrainedModel, ratings: Ratings) -> np.ndarray:
    """The values, within the range that the model can predict."""
    check_kind(model, ratings)
    (low, high), values = model.span, ratings.matrix.values
    if model.target.is_ranking:
        return np.full(len(values), high, np.float32)
    clipped = np.clip(values, low, high)
    is_far = np.abs(values - clipped) > (high - low) / 2
    for wild in model.wild_ranges:  # training took these, and clamped them too
        is_far &= (values < wild.low) | (values > wild.high)
    if is_far.mean() > MOST_FAR_OUT or _is_usual_for_an_item(ratings, is_far):
        raise DataError(
            f"The new ratings run from {values.min():g} to {values.max():g}, but the model's from "
            f"{low:g} to {high:g}. Put them on that scale, check columns (--columns), or retrain."
        )
    if outside := np.count_nonzero(values != clipped):
        message = "%s ratings lie outside the model's range of %g to %g, and count as its ends."
        log.warning(message, f"{outside:,}", low, high)
    return clipped


def _is_usual_for_an_item(ratings: Ratings, flagged: np.ndarray) -> bool:
    """Whether some item's flagged values bear each other out, and so are no slip to clamp."""
    if not flagged.any():
        return False
    items, values = ratings.matrix.columns, ratings.matrix.values
    levels = usual_levels(items[flagged], values[flagged], np.bincount(items))
    return bool(np.isfinite(levels).any())
