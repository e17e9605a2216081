"""Checks ratings that a trained model is given, to be scored on or to learn from."""

import logging
from typing import Any

import numpy as np

from gpucf.data.events import spelled_weights
from gpucf.data.ratings import Ratings, check_is_ratings
from gpucf.data.wild_values import usual_levels
from gpucf.errors import DataError
from gpucf.trained.model import TrainedModel
from gpucf.trained.profile import Pairs, rows_in
from gpucf.trained.seen import contains, pair_keys
from gpucf.trained.unknown_ids import check_swapped, check_unknown, known_ids, unknown_counts

log = logging.getLogger("gpucf")
LEAST_TO_JUDGE = 100  # values, before they show whether they are ratings or counts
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
    if unknown[2]:
        users, items = known_ids(model)
        check_swapped("ratings", users, items, ratings, unknown[2])
        users.check_spelling("user", ratings.users.column)
        items.check_spelling("item", ratings.items.column)
    check_unknown("ratings", len(ratings), *unknown, consequence=consequence)
    return pairs


def check_kind(model: TrainedModel, ratings: Ratings, to_learn: bool = False) -> None:
    """Refuse values that the model's loss cannot take."""
    target, span = model.target, model.span
    if not (target.is_ranking or ratings.has_values):
        raise DataError(
            f"The model was trained on ratings from {span.low:g} to {span.high:g}, but these pairs "
            "have none. Give a rating for each, or name its column with columns (--columns)."
        )
    if to_learn or not (target.is_ranking and all((model.events or {}).values())):
        _check_weights(model, ratings)  # or else any event is a hit, whatever it weighs
    for value in target.unfit(ratings.matrix.values, span)[:1]:
        raise DataError(
            f"The model takes only {target.rule(span)}, but the ratings include {value:g}. "
            "Recode them as the training data were."
        )


def _check_weights(model: TrainedModel, ratings: Ratings) -> None:
    """Events must weigh what they did in training. New kinds may be added to named ones."""
    if ratings.events is None:
        return
    is_of_ratings = model.liking and model.liking.kind == "ratings"
    if model.events is None and (is_of_ratings or not model.target.is_ranking):
        raise DataError(
            "The model was trained on ratings or amounts, but these are events. Give those, or "
            "name their column with columns (--columns)."
        )
    ours, theirs = model.events or {}, ratings.events
    names = ours.keys() & theirs.keys() if ours and theirs else ours.keys() | theirs.keys()
    if any(ours.get(name, 1) != theirs.get(name, 1) for name in names):
        cure = f"Set events (--events) to {spelled_weights(ours)}" if ours else "Leave out --events"
        raise DataError(
            f"These events weigh {spelled_weights(theirs) or '1 each'}, but in training they "
            f"weighed {spelled_weights(ours) or '1 each'}. {cure}, or retrain."
        )


def without_missing(model: TrainedModel, ratings: Ratings) -> Ratings:
    """A code for "not rated" that training was told of is still one."""
    require_ratings(ratings)
    if not (model.missing and ratings.has_values):
        return ratings
    is_code = np.isin(ratings.matrix.values, np.array(model.missing, np.float32))
    if is_code.all():
        raise DataError('There are no ratings: every value is the model\'s code for "not rated".')
    if count := np.count_nonzero(is_code):
        log.info('%s values are the code for "not rated", as in training.', f"{count:,}")
    return ratings.select(~is_code) if count else ratings


def note_unknown_items(is_known: np.ndarray) -> None:
    if unused := len(is_known) - np.count_nonzero(is_known):
        log.warning(
            "%d of the %d ratings are of unknown items, so not used.", unused, len(is_known)
        )


def typical_click(model: TrainedModel) -> float:
    """The value that a click without one stands for."""
    mean = model.baseline.mean
    return mean if model.liking and mean > model.liking.cutoff else model.span.high


def _as_clicks(model: TrainedModel, ratings: Ratings) -> np.ndarray:
    assert model.liking
    values, click = ratings.matrix.values, model.span.high
    is_plain = ((values <= 0) | (values == click) | (values == 1)).all()
    if not (is_plain or ratings.has_counts or len(values) >= LEAST_TO_JUDGE):
        raise DataError(
            f"The model was trained on clicks, so it cannot tell whether {values.min():g} is a "
            "count or a dislike. Give only what was liked, with no values. Counts need a "
            'file, a frame or a series in which they are named "count".'
        )
    return np.where(model.liking.clicks_among(ratings), np.float32(click), np.float32(0))


def values_to_learn(model: TrainedModel, ratings: Ratings) -> np.ndarray:
    """The values, on the model's scale. Whatever predicts values must clip them to its span."""
    values = _on_scale(model, ratings)
    if ratings.events is None:
        return values
    return np.maximum(values, _earlier_values(model, ratings))


def _earlier_values(model: TrainedModel, ratings: Ratings) -> np.ndarray:
    """What each pair is worth already, so that a later view does not demote a purchase.

    The counts of training are left out, since the seen lists keep those.
    """
    values = np.zeros(len(ratings), np.float32)
    if model.liking and model.liking.kind == "clicks":
        values[model.trained_on(ratings)] = model.span.high
    if given := model.update_log:
        users = rows_in(model.users, ratings.users)[ratings.user_rows()]
        keys = pair_keys(users, rows_in(model.items, ratings.items)[ratings.matrix.columns])
        is_logged = contains(given.keys, keys)
        values[is_logged] = given.values[given.keys.searchsorted(keys[is_logged])]
    return values


def _on_scale(model: TrainedModel, ratings: Ratings) -> np.ndarray:
    check_kind(model, ratings, to_learn=True)
    (low, high), values = model.span, ratings.matrix.values
    if model.target.is_ranking:
        if not (model.liking and ratings.has_values):
            return np.full(len(values), typical_click(model), np.float32)
        if model.liking.kind != "ratings":
            return values if model.liking.kind == "counts" else _as_clicks(model, ratings)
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
    return values


def _is_usual_for_an_item(ratings: Ratings, flagged: np.ndarray) -> bool:
    """Whether some item's flagged values bear each other out, and so are no slip to clamp."""
    if not flagged.any():
        return False
    items, values = ratings.matrix.columns, ratings.matrix.values
    levels = usual_levels(items[flagged], values[flagged], np.bincount(items))
    return bool(np.isfinite(levels).any())
