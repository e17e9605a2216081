"""Updates a model with tables of features, with ratings, or with both."""

import dataclasses
from typing import Any

import numpy as np

from gpucf.data.ratings import Ratings
from gpucf.errors import DataError, OptionError
from gpucf.serving.updating import before_updates, updated, with_more_ids
from gpucf.trained.feature_maps import fill_newcomers
from gpucf.trained.model import TrainedModel
from gpucf.trained.profile import SIDES, Side


def updated_with(
    old: TrainedModel,
    ratings: Ratings | None,
    sources: dict[Side, Any],
    encoding: str,
    threads: int,
) -> TrainedModel:
    """The tables come first, so that their ids can learn from the ratings."""
    if not sources:
        return updated(old, ratings, threads)
    new = _described(old, sources, encoding, threads)
    done = dict.fromkeys(["ratings", "new_users", "new_items", "rated_again", "unused"], 0)
    if ratings is not None:
        new = updated(new, ratings, threads)
        done = new.summary["updates"][-1]
    for side in SIDES:
        before, after = (int(np.count_nonzero(model.evidence(side))) for model in (old, new))
        done[f"new_{side}s"] = after - before
    updates = [*old.summary.get("updates", []), done]
    return dataclasses.replace(new, summary=old.summary | {"updates": updates})


def _described(
    old: TrainedModel, sources: dict[Side, Any], encoding: str, threads: int
) -> TrainedModel:
    """A new model that knows every id of these tables. Ids that it trained on do not move."""
    from gpucf.io.feature_tables import read_features

    newcomers, ids = dict(old.newcomers), {side: old.ids(side) for side in SIDES}
    trained = before_updates(old)
    for side, source in sources.items():
        if side not in newcomers:
            raise OptionError(
                f"The model was trained without {side}_features (--{side}-features), so it does "
                "not know what they mean. Train it with them first."
            )
        table = read_features(source, side, ids[side], encoding, newcomers[side].coding)
        if not len(table.matrix):
            raise DataError(f"No {side} of the table has a feature that the model knows.")
        newcomers[side] = newcomers[side].merged(table.without(ids[side], trained.counts(side) > 0))
        ids[side] = ids[side].union(newcomers[side].ids)
    new = dataclasses.replace(with_more_ids(old, *ids.values()), newcomers=newcomers)
    for side in sources:
        fill_newcomers(new, side, threads)
    return new
