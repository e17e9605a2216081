"""Folds new ratings into a trained model: all of it that is the same for every algorithm.

An update puts its users and its new items back as training left them, and learns them again from
all the ratings that updates have given them. So a rating that comes twice is learnt once.
"""

import dataclasses
import logging
from functools import partial
from typing import Any

import numpy as np

from gpucf.data.ids import IdMap
from gpucf.data.ratings import Ratings
from gpucf.data.splits import pair_fractions
from gpucf.data.time_units import as_moments
from gpucf.errors import DataError
from gpucf.resources import require_memory
from gpucf.serving.folding import learn, taken
from gpucf.serving.growing import Renumbered, grown
from gpucf.serving.new_ratings import (
    checked_pairs,
    note_unknown_items,
    values_to_learn,
    without_missing,
)
from gpucf.trained import seen
from gpucf.trained.archive import Arrays, prefixed
from gpucf.trained.feature_maps import newcomer_rows
from gpucf.trained.model import TrainedModel
from gpucf.trained.profile import Pairs, Side, trained_rows
from gpucf.trained.seen import ItemLists, contains, pair_keys
from gpucf.trained.unknown_ids import NEWCOMERS
from gpucf.trained.update_log import LEARNT, RATED_AGAIN, UpdateLog

log = logging.getLogger("gpucf")
MOST_ROUNDS = 8  # of new users who rate only new items, which only new users have rated, and so on


def updated(old: TrainedModel, ratings: Ratings, threads: int) -> TrainedModel:
    """A new model. The old one stays as it is, and shares the ids and items that do not change."""
    ratings = without_missing(old, ratings)
    is_known = checked_pairs(old, ratings, NEWCOMERS).known
    values, is_trained = values_to_learn(old, ratings), old.trained_on(ratings)
    repeated = is_trained & is_known
    _require_room_for_a_copy(old)
    users, old_users = grown(old.users, ratings.users, "user")
    items, old_items = grown(old.items, ratings.items, "item")
    new = _with_ids(old, "user", users, old_users)
    new = dataclasses.replace(new, item_counts=old.item_counts.copy())
    if items is not old.items:
        new = _with_ids(new, "item", items, old_items)
    new_items = _moved_items(old, items, old_items)
    pairs = _by_row(ratings, users, items, values)
    keys = pair_keys(pairs.users, pairs.items)
    if old.seen is not None:
        new = _with_seen(new, old_users, new_items, pairs)

    given = _log_for(old, new, old_users, new_items).with_ratings(keys, values, repeated)
    given, chosen = _rewind(new, given, pairs)
    if items is old.items and not new.item_counts[given.items[chosen]].all():
        new = new.with_rows("item", np.copy)  # since an unknown item is about to be learnt
    learnt = _learn_in_rounds(new, given, chosen, threads)
    given.flags[chosen] = given.flags[chosen] & RATED_AGAIN | np.where(learnt, LEARNT, 0)
    is_used = given.flags[np.searchsorted(given.keys, keys)] & LEARNT > 0
    _refuse_if_none_teach(is_used)

    updated_users = np.zeros(len(users), np.uint8)
    if old.updated_users is not None:
        updated_users = taken(old.updated_users, old_users)
    updated_users[pairs.users] = 1
    new = dataclasses.replace(new, updated_users=updated_users)
    if old.seen is not None:
        held_out = _held_out(new, given.keys[chosen[learnt]])
        folded = old.folded or ItemLists.empty(len(old.users))
        new = dataclasses.replace(
            new,
            folded=seen.merged(folded, old_users, new_items, held_out)[0] if new.split else None,
            update_log=given,
        )
    new = _following(new, old, ratings, pairs, is_trained)
    return _with_summary(new, old, repeated, ~is_used)


def _require_room_for_a_copy(model: TrainedModel) -> None:
    arrays = [*(array for one in model.learners for array in one.arrays()), *(model.seen or ())]
    arrays += [] if model.seen_codes is None else [model.seen_codes]
    arrays += model.update_log.to_arrays().values() if model.update_log else []
    cure = "Use a machine with more memory."
    require_memory(sum(array.nbytes for array in arrays), "Updating the model", cure)


def _following(
    new: TrainedModel, old: TrainedModel, ratings: Ratings, pairs: Pairs, is_trained: np.ndarray
) -> TrainedModel:
    """Brings the trend up to date."""
    if not ((chooser := new.chooser) and chooser.trend):
        return new
    times = np.full(len(ratings), np.nan) if ratings.timestamps is None else ratings.timestamps
    times = as_moments(times)
    is_new = ~(is_trained | brought_by_updates(old, ratings))
    if old.seen is None:  # only its time can show that a click has come before
        is_new = np.isnan(times)
    is_click = chooser.codes(pairs.values) > 0
    trend = chooser.trend.after(pairs.items[is_click], times[is_click], is_new[is_click])
    return new.with_chooser(dataclasses.replace(chooser, trend=trend))


def reindexed(old: TrainedModel, users: Renumbered, items: Renumbered) -> TrainedModel:
    """A new model of these users, and of items that include the old ones. New rows are zeros."""
    new = _with_ids(_with_ids(old, "user", *users), "item", *items)
    old_users, new_items = users.old_rows, _moved_items(old, *items)
    nothing = np.empty(0, np.int64)
    if old.seen is not None:
        new = _with_seen(
            new, old_users, new_items, Pairs(nothing, nothing, np.empty(0, np.float32))
        )
    return dataclasses.replace(
        new,
        folded=old.folded and seen.merged(old.folded, old_users, new_items, nothing)[0],
        update_log=old.update_log and _log_for(old, new, old_users, new_items),
        updated_users=None if old.updated_users is None else taken(old.updated_users, old_users),
    )


def _with_ids(model: TrainedModel, side: Side, ids: IdMap, old_rows: np.ndarray) -> TrainedModel:
    """With copies of that side's arrays, in which an old row of -1 is zeros."""
    changed: Any = {f"{side}s": ids}
    return dataclasses.replace(model.with_rows(side, partial(taken, rows=old_rows)), **changed)


def _new_rows(old_rows: np.ndarray, old_count: int) -> np.ndarray:
    """The inverse of `old_rows`, with -1 for a row that is gone."""
    rows = np.full(old_count + 1, -1)
    rows[old_rows] = np.arange(len(old_rows))
    return rows[:-1]


def _moved_items(old: TrainedModel, items: IdMap, old_rows: np.ndarray) -> np.ndarray | None:
    """The new row of each old item, unless none has moved."""
    if items is old.items:
        return None
    return _new_rows(old_rows, len(old.items)).astype(np.uint32)


def visited(old: TrainedModel, ratings: Ratings, anonymous: bool, threads: int) -> TrainedModel:
    """A model of the users of `ratings` alone, after those ratings. Items stay as they are."""
    ratings = without_missing(old, ratings)
    if anonymous:
        old_users, repeated = np.full(len(ratings.users), -1), np.zeros(len(ratings), bool)
    else:
        checked_pairs(old, ratings, NEWCOMERS)
        old_users, repeated = old.users.lookup(ratings.users.column), old.trained_on(ratings)
    new = _with_ids(old, "user", ratings.users, old_users)
    new = dataclasses.replace(new, split=None, folded=None, update_log=None, updated_users=None)
    pairs = _by_row(ratings, new.users, new.items, values_to_learn(old, ratings))
    usable = (pairs.items >= 0) & (old.evidence("item")[pairs.items] > 0)
    note_unknown_items(usable)
    if old.seen is not None or (old_users < 0).all():
        new = _with_seen(new, old_users, None, Pairs(*(part[usable] for part in pairs)))
    if old.update_log and not anonymous:
        given = _log_for(old, new, old_users, None).with_ratings(
            pair_keys(pairs.users, pairs.items)[usable], pairs.values[usable], repeated[usable]
        )
        given.restore(np.ones(len(new.users), bool), _user_arrays(new))
        np.subtract.at(new.user_counts, given.users[given.is_counted], 1)
        pairs = Pairs(given.users, given.items, given.values)
        usable, repeated = old.evidence("item")[pairs.items] > 0, given.flags & RATED_AGAIN > 0
    learn(old, new, "user", pairs, usable, repeated, threads)
    return new


def with_newcomers(old: TrainedModel, ratings: Ratings, threads: int) -> TrainedModel:
    """A model of the users of `ratings` alone, in which only those that `old` lacks learn them."""
    old_users = trained_rows(old.users.lookup(ratings.users.column), old.user_counts)
    new = _with_ids(old.without_seen(), "user", ratings.users, old_users)
    is_newcomers = np.repeat(old_users < 0, np.diff(ratings.matrix.offsets))
    ratings = ratings.select(is_newcomers, threads=threads)
    pairs = new.align(ratings)._replace(users=ratings.user_rows().astype(np.int64))
    learn(old, new, "user", pairs, pairs.items >= 0, np.zeros(len(ratings), bool), threads)
    return new


def before_updates(model: TrainedModel) -> TrainedModel:
    """With the parameters and counts that training left. The seen lists stay as they are."""
    if (given := model.update_log) is None:
        return model
    model = dataclasses.replace(
        model.with_rows("user", np.copy), item_counts=model.item_counts.copy(), update_log=None
    )
    _rewind(model, given, Pairs(given.users, given.items, given.values))
    return model


def brought_by_updates(model: TrainedModel, ratings: Ratings) -> np.ndarray:
    """Flags the pairs that the model has seen, but has not learnt `before_updates`."""
    if (given := model.update_log) is None:
        return np.zeros(len(ratings), bool)
    pairs = _by_row(ratings, model.users, model.items, ratings.matrix.values)
    return contains(given.keys[given.flags & RATED_AGAIN == 0], pair_keys(*pairs[:2]))


def _with_seen(
    model: TrainedModel, old_users: np.ndarray, new_items: np.ndarray | None, pairs: Pairs
) -> TrainedModel:
    """Brings the seen lists, which are still by the old rows, up to date."""
    keys = pair_keys(pairs.users, pairs.items)
    order, codes = np.argsort(keys, kind="stable"), None
    if model.chooser:
        old_codes = np.empty(0, np.uint8) if model.seen_codes is None else model.seen_codes
        codes = old_codes, model.chooser.codes(pairs.values[order])
    before = model.seen or ItemLists.empty(0)
    # A count may be today's or a running total, and neither makes an item less wanted.
    are_counts = bool(model.liking and model.liking.kind == "counts")
    lists, new_codes = seen.merged(before, old_users, new_items, keys[order], codes, are_counts)
    return dataclasses.replace(model, seen=lists, seen_codes=new_codes)


def _user_arrays(model: TrainedModel) -> Arrays:
    """All that learning a user moves, but the count."""
    arrays = model.parameters.users.named("user") | {"baseline": model.baseline.users}
    return arrays | prefixed("choices", model.choices.users.named("user") if model.choices else {})


def _log_for(
    old: TrainedModel, new: TrainedModel, old_users: np.ndarray, new_items: np.ndarray | None
) -> UpdateLog:
    """The log of `old`, by the rows of `new`, whose users had the rows `old_users`."""
    if old.update_log is None:
        return UpdateLog.empty(_user_arrays(new))
    return old.update_log.renumbered(_new_rows(old_users, len(old.users)), new_items)


def _rewind(model: TrainedModel, given: UpdateLog, pairs: Pairs) -> tuple[UpdateLog, np.ndarray]:
    """Undo, in place, what updates have taught the users and the new items of `pairs`.

    Returns the log, and the places in it of the pairs that must be learnt.
    """
    users, items, is_counted = given.users, given.items, given.is_counted
    user_counts, item_counts = model.user_counts, model.item_counts
    has_user = np.bincount(pairs.users, minlength=len(user_counts)) > 0
    has_item = np.bincount(pairs.items, minlength=len(item_counts)) > 0
    is_new_item = item_counts == np.bincount(items[is_counted], minlength=len(item_counts))
    is_chosen = has_user[users] | (has_item & is_new_item)[items]
    np.subtract.at(user_counts, users[is_chosen & is_counted], 1)
    np.subtract.at(item_counts, items[is_chosen & is_counted], 1)
    arrays = _user_arrays(model)
    given.restore(has_user, arrays)
    trained_users = np.flatnonzero(has_user & (user_counts > 0))
    return given.with_originals(trained_users, arrays), np.flatnonzero(is_chosen)


def _learn_in_rounds(
    model: TrainedModel, given: UpdateLog, chosen: np.ndarray, threads: int
) -> np.ndarray:
    """Learn the `chosen` pairs in place, and flag those that were linked to something known."""
    user_counts, item_counts = model.user_counts, model.item_counts
    pairs = Pairs(given.users[chosen], given.items[chosen], given.values[chosen])
    repeated, waiting = given.flags[chosen] & RATED_AGAIN > 0, np.ones(len(chosen), bool)
    item_has_features = newcomer_rows(model, "item", pairs.items) >= 0
    user_has_features = newcomer_rows(model, "user", pairs.users) >= 0
    for _ in range(MOST_ROUNDS):
        # An item moves only while it is unknown. A user's rating of it then teaches the item.
        for_users = waiting & (item_counts[pairs.items] > 0)
        for_users |= waiting & item_has_features & (user_counts[pairs.users] == 0)
        learn(model, model, "user", pairs, for_users, repeated, threads)
        for_items = waiting & ~for_users & ((user_counts[pairs.users] > 0) | user_has_features)
        learn(model, model, "item", pairs, for_items, repeated, threads)
        np.add.at(item_counts, pairs.items[for_users & ~repeated], 1)
        np.add.at(user_counts, pairs.users[for_items], 1)
        waiting &= ~(for_users | for_items)
        if not (waiting.any() and for_items.any()):
            break
    return ~waiting


def _held_out(model: TrainedModel, keys: np.ndarray) -> np.ndarray:
    """Those of `keys` that lie on the held-out side of the split."""
    if model.split is None:
        return keys[:0]
    hashes = _hashes(model.users, keys >> 32), _hashes(model.items, keys & 0xFFFFFFFF)
    return keys[pair_fractions(*hashes, model.split.seed) < model.split.test_size]


def _hashes(ids: IdMap, rows: np.ndarray) -> np.ndarray:
    """Without hashing all of a map that is new."""
    distinct, places = np.unique(rows, return_inverse=True)
    return ids.some(distinct).hashes()[places]


def _by_row(ratings: Ratings, users: IdMap, items: IdMap, values: np.ndarray) -> Pairs:
    user_rows = users.lookup(ratings.users.column)[ratings.user_rows()]
    return Pairs(user_rows, items.lookup(ratings.items.column)[ratings.matrix.columns], values)


def _refuse_if_none_teach(used: np.ndarray) -> None:
    if not used.any():
        raise DataError(
            f"All {len(used):,} ratings have both an unknown user and an unknown item, so the "
            "model can learn nothing from them. Check the ids and columns (--columns), or retrain."
        )


def _with_summary(
    new: TrainedModel, old: TrainedModel, repeated: np.ndarray, waiting: np.ndarray
) -> TrainedModel:
    def known(counts: np.ndarray) -> int:
        return int(np.count_nonzero(counts))

    update = {
        "ratings": known(~waiting),
        "new_users": known(new.evidence("user")) - known(old.evidence("user")),
        "new_items": known(new.evidence("item")) - known(old.evidence("item")),
        "rated_again": known(repeated),
        "unused": known(waiting),
    }
    if update["unused"]:
        log.warning(
            "%s ratings are linked to no known user or item. They count as seen, but teach "
            "nothing until they are linked.",
            f"{update['unused']:,}",
        )
    updates = [*old.summary.get("updates", []), update]
    return dataclasses.replace(new, summary=old.summary | {"updates": updates})
