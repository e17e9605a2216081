"""Updates a model with tables of features, with ratings, or with both."""

import dataclasses
import logging
from typing import Any

import numpy as np

from gpucf.data.ids import IdMap
from gpucf.data.ratings import Ratings
from gpucf.errors import DataError, OptionError
from gpucf.serving.growing import Renumbered, grown
from gpucf.serving.updating import reindexed, updated
from gpucf.trained.feature_maps import fill_newcomers
from gpucf.trained.model import TrainedModel
from gpucf.trained.profile import SIDES, Side
from gpucf.wording import counted

log = logging.getLogger("gpucf")


def updated_with(
    old: TrainedModel,
    ratings: Ratings | None,
    sources: dict[Side, Any],
    encoding: str,
    threads: int,
) -> TrainedModel:
    """The tables come first, so that their ids can learn from the ratings."""
    if not sources:
        if ratings is None:
            raise OptionError(
                "Give new ratings, item_features (--item-features) or user_features "
                "(--user-features)."
            )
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

    newcomers, brought = dict(old.newcomers), {}
    ids = {side: Renumbered.same(old.ids(side)) for side in SIDES}
    for side, source in sources.items():
        if side not in newcomers:
            raise OptionError(
                f"The model was trained without {side}_features (--{side}-features), so it does "
                "not know what they mean. Train it with them first."
            )
        table = read_features(source, side, old.ids(side), encoding, newcomers[side].coding)
        if not len(table.matrix):
            raise DataError(f"No {side} of the table has a feature that the model knows.")
        if bare := int(np.count_nonzero(np.diff(table.matrix.offsets) == 0)):
            log.warning("%s with no feature that the model knows: left out.", counted(bare, side))
        table = table.without(old.ids(side), old.trained_counts(side) > 0)
        newcomers[side], brought[side] = newcomers[side].merged(table), table.ids
        ids[side] = grown(old.ids(side), newcomers[side].ids, side)
    new = dataclasses.replace(reindexed(old, *ids.values()), newcomers=newcomers)
    for side in sources:
        fill_newcomers(new, side, threads)
    return _relearnt(new, brought, threads)


def _relearnt(model: TrainedModel, brought: dict[Side, IdMap], threads: int) -> TrainedModel:
    """Ratings that earlier updates gave these ids are learnt again, now with their features."""
    if (given := model.update_log) is None:
        return model
    pairs = {"user": model.users.take(given.users), "item": model.items.take(given.items)}
    is_affected = np.any([ids.lookup(pairs[side]) >= 0 for side, ids in brought.items()], axis=0)
    if not is_affected.any():
        return model
    users, items, values = (column[is_affected] for column in (*pairs.values(), given.values))
    ratings = Ratings.from_arrays(users, items, values, missing="none", threads=threads)
    return dataclasses.replace(updated(model, ratings, threads), summary=model.summary)
