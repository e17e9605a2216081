"""Predictions for pairs, any of whose ids may be unknown."""

from typing import Any

import numpy as np

from gpucf.errors import DataError
from gpucf.serving.id_arguments import given_ids, is_one_id
from gpucf.trained.model import TrainedModel
from gpucf.trained.unknown_ids import LEAST_EVIDENCE, check_pairs, check_unknown, known_ids
from gpucf.trained.unknown_zeros import check_zeros


def predict(model: TrainedModel, users: Any, items: Any, threads: int) -> np.ndarray:
    has_one = is_one_id(users) or is_one_id(items)
    users = given_ids(users, "user id")
    items = given_ids(items, "item id")
    user_rows, item_rows = model.rows("user", users), model.rows("item", items)
    if has_one:
        user_rows, item_rows = np.broadcast_arrays(user_rows, item_rows)
    if len(user_rows) != len(item_rows):
        raise DataError(
            f"predict takes one item for each user, but got {len(user_rows):,} users and "
            f"{len(item_rows):,} items."
        )
    unknown = np.flatnonzero((user_rows | item_rows) < 0)
    if len(users) == len(items):
        check_pairs("pairs", *known_ids(model), users, items, len(users), len(unknown))
    new_users, new_items = (unknown[rows[unknown] < 0] for rows in (user_rows, item_rows))
    if len(users) > 1:
        check_zeros("user ids", model.users, users, new_users, LEAST_EVIDENCE)
    if len(items) > 1:
        check_zeros("item ids", model.items, items, new_items, LEAST_EVIDENCE)
    fallback = "popularity scores those" if model.target.is_ranking else "biases predict those"
    check_unknown(
        "pairs", len(user_rows), len(new_users), len(new_items), len(unknown), consequence=fallback
    )
    return predict_rows(model, user_rows, item_rows, threads)


def predict_rows(
    model: TrainedModel, user_rows: np.ndarray, item_rows: np.ndarray, threads: int
) -> np.ndarray:
    """A row of -1 is unknown."""
    parameters, unknown = model.parameters, np.flatnonzero((user_rows | item_rows) < 0)
    users, items = user_rows.astype(np.uint32), item_rows.astype(np.uint32)
    if not len(unknown):
        return parameters.predict(users, items, threads)
    # Stand-ins cost less than moving all the known pairs.
    users[unknown] = model.user_counts.argmax()
    items[unknown] = model.item_counts.argmax()
    predictions = parameters.predict(users, items, threads)
    predictions[unknown] = parameters.predict_unknown(
        model.baseline, user_rows[unknown], item_rows[unknown]
    )
    return predictions
