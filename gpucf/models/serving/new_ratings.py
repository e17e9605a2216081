"""Checks ratings that a trained model is given, to be scored on or to learn from."""

import logging
from typing import Any

import numpy as np

from gpucf.algorithms.held_out import Pairs
from gpucf.algorithms.wild_values import usual_levels
from gpucf.data.ratings import Ratings, check_is_ratings
from gpucf.errors import DataError
from gpucf.models.knowledge import Knowledge
from gpucf.models.serving.id_arguments import every_id
from gpucf.models.unknown_ids import check_swapped, check_unknown, unknown_counts

log = logging.getLogger("gpucf")
MOST_FAR_OUT = 0.1  # of the ratings; more means another scale


def require_ratings(ratings: Any) -> None:
    check_is_ratings("ratings", ratings)
    if not len(ratings):
        raise DataError("There are no ratings. Give at least one.")


def checked_pairs(knowledge: Knowledge, ratings: Ratings, fate: str) -> Pairs:
    """`ratings` by the model's rows. `fate` says what becomes of those with an unknown id."""
    require_ratings(ratings)
    pairs = knowledge.align(ratings)
    unknown = unknown_counts(pairs)
    check_swapped("ratings", *knowledge.sides, ratings, unknown[2])
    if unknown[2]:
        users, items = knowledge.sides
        users.check_spelling("user", every_id(ratings.users))
        items.check_spelling("item", every_id(ratings.items))
    check_unknown("ratings", len(ratings), *unknown, fate=fate)
    return pairs


def check_kind(knowledge: Knowledge, ratings: Ratings) -> None:
    """Refuse values that the model's loss cannot take."""
    takes, (low, high), values = knowledge.objective.takes, knowledge.span, ratings.matrix.values
    if takes != "clicks" and not ratings.has_values:
        raise DataError(
            f"The model was trained on ratings from {low:g} to {high:g}, but these pairs have "
            "none. Give a rating for each, or name its column with columns (--columns)."
        )
    if takes in ("amounts", "classes"):
        wrong = values < 0 if takes == "amounts" else (values != low) & (values != high)
        if wrong.any():
            rule = "values of 0 or more" if takes == "amounts" else f"{low:g} and {high:g}"
            raise DataError(
                f"The model takes only {rule}, but the ratings include {values[wrong][0]:g}. "
                "Recode them as the training data were."
            )


def values_to_learn(knowledge: Knowledge, ratings: Ratings) -> np.ndarray:
    """The values, within the range that the model can predict."""
    check_kind(knowledge, ratings)
    (low, high), values = knowledge.span, ratings.matrix.values
    if knowledge.objective.takes == "clicks":
        return np.full(len(values), high, np.float32)
    clipped = np.clip(values, low, high)
    is_far = np.abs(values - clipped) > (high - low) / 2
    for wild in knowledge.wild_ranges:  # training took these, and clamped them too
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
