"""The user's own items that did most to put an item on the list."""

from typing import Any

import numpy as np

from gpucf.errors import DataError, OptionError
from gpucf.serving.id_arguments import given_ids, is_one_id
from gpucf.serving.recommending import Recommender
from gpucf.serving.search import Lists
from gpucf.trained.parameters import ChoiceParameters


class Explainer:
    def __init__(self, recommender: Recommender) -> None:
        self._model, self._threads = recommender.model, recommender.threads
        if not isinstance(recommender.ranked_by, ChoiceParameters):
            raise OptionError(
                "Only the lists of ALS and of a choice model can be explained (--explain). "
                + (
                    "Leave out --by prediction."
                    if self._model.choices
                    else "This model has neither: train it again with the default options."
                )
            )
        if self._model.seen is None:
            raise OptionError(
                "An explanation (--explain) names items that the user has seen, and this model "
                "does not hold them: it was saved with --no-seen, or loaded with seen=False."
            )
        self._chooser = recommender.ranked_by

    def of_rows(self, users: np.ndarray, listed: np.ndarray, count: int) -> Lists:
        """[users, length, count], for [users, length] item rows."""
        clicks = self._model.clicks_of(users)
        return Lists(*self._chooser.reasons(clicks, listed, count, self._threads))

    def explain(self, user: Any, items: Any, count: int) -> tuple[np.ndarray, np.ndarray]:
        model = self._model
        if not is_one_id(user):
            raise DataError("explain takes one user. For many, use stream_recommendations.")
        row = model.rows("user", given_ids(user, "user id"))
        listed = model.rows("item", given_ids(items, "item id"))
        if row[0] < 0 or (listed < 0).any():
            unknown = f'The user "{user}"' if row[0] < 0 else "An item"
            raise DataError(f"{unknown} is unknown to the model, so there is nothing to explain.")
        lists = Lists(*(array[0] for array in self.of_rows(row, listed[None], count)))
        return lists.only(model.items) if is_one_id(items) else lists.by_id(model.items)
