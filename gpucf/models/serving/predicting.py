"""Predictions for pairs, any of whose ids may be unknown."""

from typing import TYPE_CHECKING, Any

import numpy as np

from gpucf.errors import DataError
from gpucf.models.serving.id_arguments import given_ids, is_one_id
from gpucf.models.unknown_ids import LEAST_EVIDENCE, check_pairs, check_unknown
from gpucf.models.unknown_zeros import check_zeros

if TYPE_CHECKING:
    from gpucf.models.base import Model


def predict(model: "Model", users: Any, items: Any) -> np.ndarray:
    knowledge = model.knowledge
    has_one = is_one_id(users) or is_one_id(items)
    users = given_ids(users, "user id")
    items = given_ids(items, "item id")
    user_rows, item_rows = knowledge.user_rows(users), knowledge.item_rows(items)
    if has_one:
        user_rows, item_rows = np.broadcast_arrays(user_rows, item_rows)
    if len(user_rows) != len(item_rows):
        raise DataError(
            f"predict takes one item for each user, but got {len(user_rows):,} users and "
            f"{len(item_rows):,} items."
        )
    unknown = np.flatnonzero((user_rows | item_rows) < 0)
    if len(users) == len(items):
        check_pairs("pairs", *knowledge.sides, users, items, len(users), len(unknown))
    new_users, new_items = (unknown[rows[unknown] < 0] for rows in (user_rows, item_rows))
    if len(users) > 1:
        check_zeros("user ids", knowledge.users, users, new_users, LEAST_EVIDENCE)
    if len(items) > 1:
        check_zeros("item ids", knowledge.items, items, new_items, LEAST_EVIDENCE)
    check_unknown("pairs", len(user_rows), len(new_users), len(new_items), len(unknown))
    return predict_rows(model, user_rows, item_rows, unknown)


def predict_rows(
    model: "Model", user_rows: np.ndarray, item_rows: np.ndarray, unknown: np.ndarray
) -> np.ndarray:
    """`unknown` lists the places at which either row is -1."""
    users, items = user_rows.astype(np.uint32), item_rows.astype(np.uint32)
    if not len(unknown):
        return model._predict_rows(users, items)
    # Stand-ins cost less than moving all the known pairs.
    users[unknown] = model.knowledge.user_counts.argmax()
    items[unknown] = model.knowledge.item_counts.argmax()
    predictions = model._predict_rows(users, items)
    predictions[unknown] = model._predict_unknown(user_rows[unknown], item_rows[unknown])
    return predictions
