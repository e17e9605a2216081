"""Takes users out of a trained model."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np

from gpucf.data.arrays import Text
from gpucf.data.ids import IdMap
from gpucf.data.twins import as_meant
from gpucf.errors import DataError
from gpucf.serving.folding import taken
from gpucf.serving.growing import Renumbered
from gpucf.serving.id_arguments import given_ids
from gpucf.serving.updating import reindexed
from gpucf.trained.feature_maps import fill_newcomers
from gpucf.trained.latest_times import after_removal
from gpucf.trained.model import TrainedModel
from gpucf.trained.unknown_zeros import check_zeros

log = logging.getLogger("gpucf")


def without_users(old: TrainedModel, users: Any, threads: int) -> TrainedModel:
    """A new model. The old one and its arrays stay as they are."""
    is_removed = _flags(old.users, users)
    if not old.user_counts[~is_removed].any():
        raise DataError(
            f"Removing these {is_removed.sum():,} users would leave none with a rating. Check the "
            "ids, or delete the model."
        )
    kept = np.flatnonzero(~is_removed)
    new = reindexed(old, Renumbered(old.users.some(kept), kept), Renumbered.same(old.items))
    if features := old.newcomers.get("user"):
        features = features.without(old.users, is_removed)
        new = replace(new, newcomers=new.newcomers | {"user": features})
    if given := old.update_log:
        new = _uncounted(new, given.items[is_removed[given.users] & given.is_counted], threads)

    # The gate compares the next export with these figures, and that export will lack the users.
    trained = old.trained_counts("user")[is_removed]
    removal = {"users": int(is_removed.sum()), "ratings": int(old.user_counts[is_removed].sum())}
    lost = {"users": int(np.count_nonzero(trained)), "ratings": int(trained.sum())}
    left = {name: max(old.summary[name] - lost[name], 1) for name in lost if name in old.summary}
    removals = [*old.summary.get("removals", []), removal]
    gone = sum(one["ratings"] for one in removals)
    times = after_removal(old.latest_times, gone - removal["ratings"], gone)
    return replace(new, latest_times=times, summary=old.summary | left | {"removals": removals})


def _flags(ids: IdMap, users: Any) -> np.ndarray:
    users = given_ids(users, "user id")
    if isinstance(users, Text):
        users = given_ids(as_meant(users.to_arrow().to_pylist(), ids), "user id")
    rows = ids.lookup(users)
    unknown = np.flatnonzero(rows < 0)
    check_zeros("user ids", ids, users, unknown, least=1)
    if len(unknown):
        log.warning(
            "%s of the %s users are not in the model.", f"{len(unknown):,}", f"{len(rows):,}"
        )
    return np.bincount(rows[rows >= 0], minlength=len(ids)) > 0


def _uncounted(model: TrainedModel, items: np.ndarray, threads: int) -> TrainedModel:
    """Less one rating that an update gave each of `items`. Later updates count on the two to agree.

    An item with none left was learnt from the removed users alone, so its row would show theirs.
    """
    counts = model.item_counts - np.bincount(items, minlength=len(model.items))
    rows = np.where((counts == 0) & (model.item_counts > 0), -1, np.arange(len(counts)))
    trend = model.chooser and model.chooser.trend  # totals, which every item's gain depends on
    model = replace(model.with_rows("item", lambda array: taken(array, rows)), item_counts=counts)
    if model.chooser and trend:
        model = model.with_chooser(replace(model.chooser, trend=trend))
    if "item" in model.newcomers:
        fill_newcomers(model, "item", threads)
    return model
