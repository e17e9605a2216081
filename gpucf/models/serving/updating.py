"""Folds new ratings into what a model knows: all of it that is the same for every algorithm."""

import dataclasses
import logging
from typing import TYPE_CHECKING

import numpy as np

from gpucf.algorithms.held_out import Pairs
from gpucf.backends.ranking_protocol import ItemLists, pair_keys
from gpucf.data.ids import IdMap
from gpucf.data.matrix import RatingMatrix, offsets_of
from gpucf.data.ratings import Ratings
from gpucf.errors import DataError
from gpucf.models import seen
from gpucf.models.hooks import FoldIn, Side
from gpucf.models.knowledge import Knowledge
from gpucf.models.serving.id_arguments import every_id
from gpucf.models.serving.new_ratings import checked_pairs, values_to_learn
from gpucf.models.unknown_ids import NEWCOMERS
from gpucf.resources import require_memory

if TYPE_CHECKING:
    from gpucf.models.base import Model

log = logging.getLogger("gpucf")
MOST_ROUNDS = 8  # of new users who rate only new items, which only new users have rated, and so on


def updated(model: "Model", ratings: Ratings) -> Knowledge:
    """New knowledge. The model and its arrays stay as they are."""
    old = model.knowledge
    checked_pairs(old, ratings, NEWCOMERS)
    values, repeated = values_to_learn(old, ratings), old.trained_on(ratings)
    arrays = [*old.user_arrays.values(), *old.shared_arrays.values(), *(old.seen or ())]
    cure = "Use a machine with more memory."
    require_memory(sum(array.nbytes for array in arrays), "Updating the model", cure)
    users, items = old.users.union(ratings.users), old.items.union(ratings.items)
    for side, before, after in ("user", old.users, users), ("item", old.items, items):
        if "text" in after.to_arrays().keys() - before.to_arrays().keys():
            log.warning("A new %s id is not a plain integer, so all now come back as text.", side)
    old_users = old.users.lookup(every_id(users))
    new = _with_items(_with_users(old, users, old_users), items)
    pairs = _by_row(ratings, users, items, values)

    learner, waiting = model._knowing(new), np.ones(len(ratings), bool)
    for _ in range(MOST_ROUNDS):
        # An item moves only while it is unknown. A user's rating of it then teaches the item.
        for_users = waiting & (new.item_counts[pairs.items] > 0)
        _learn(learner, "user", pairs, for_users, repeated)
        for_items = waiting & ~for_users & (new.user_counts[pairs.users] > 0)
        _learn(learner, "item", pairs, for_items, repeated)
        np.add.at(new.item_counts, pairs.items[for_users & ~repeated], 1)
        np.add.at(new.user_counts, pairs.users[for_items], 1)
        waiting &= ~(for_users | for_items)
        if not (waiting.any() and for_items.any()):
            break
    _refuse_if_none_teach(~waiting)

    renumbered = None if items == old.items else items.lookup(every_id(old.items)).astype(np.uint32)

    def extended(lists: ItemLists | None, chosen: np.ndarray) -> ItemLists:
        lists = lists or ItemLists.empty(len(old.users))
        return seen.merged(lists, old_users, renumbered, _keys(pairs, chosen))

    held_out = old.held_out(ratings) & ~waiting
    new = dataclasses.replace(
        new,
        seen=extended(old.seen, np.ones(len(ratings), bool)) if old.seen else None,
        folded=extended(old.folded, held_out) if old.folded or held_out.any() else None,
    )
    return _with_summary(new, old, repeated, waiting)


def visited(model: "Model", ratings: Ratings, anonymous: bool = False) -> Knowledge:
    """Knowledge of the users of `ratings` alone, after those ratings. Items stay as they are."""
    old = model.knowledge
    if anonymous:
        old_users, repeated = np.full(len(ratings.users), -1), np.zeros(len(ratings), bool)
    else:
        checked_pairs(old, ratings, NEWCOMERS)
        old_users, repeated = old.users.lookup(every_id(ratings.users)), old.trained_on(ratings)
    new = dataclasses.replace(_with_users(old, ratings.users, old_users), split=None, folded=None)
    pairs = _by_row(ratings, new.users, new.items, values_to_learn(old, ratings))
    usable = (pairs.items >= 0) & (old.item_counts[pairs.items] > 0)
    if unused := np.count_nonzero(~usable):
        log.warning("%d of the %d ratings are of unknown items, so not used.", unused, len(usable))
    _learn(model._knowing(new), "user", pairs, usable, repeated)
    if old.seen is None and (old_users >= 0).any():
        return new
    lists = seen.merged(old.seen or ItemLists.empty(0), old_users, None, _keys(pairs, usable))
    return dataclasses.replace(new, seen=lists)


def _keys(pairs: Pairs, chosen: np.ndarray) -> np.ndarray:
    return np.sort(pair_keys(pairs.users[chosen], pairs.items[chosen]))


def _by_row(ratings: Ratings, users: IdMap, items: IdMap, values: np.ndarray) -> Pairs:
    user_rows = users.lookup(every_id(ratings.users))[ratings.user_rows()]
    return Pairs(user_rows, items.lookup(every_id(ratings.items))[ratings.matrix.columns], values)


def _taken(array: np.ndarray, rows: np.ndarray) -> np.ndarray:
    taken = array.take(rows, axis=0)
    taken[rows < 0] = 0
    return taken


def _with_users(old: Knowledge, users: IdMap, rows: np.ndarray) -> Knowledge:
    return dataclasses.replace(
        old,
        users=users,
        user_counts=_taken(old.user_counts, rows),
        baseline=dataclasses.replace(old.baseline, users=_taken(old.baseline.users, rows)),
        user_arrays={name: _taken(array, rows) for name, array in old.user_arrays.items()},
    )


def _with_items(old: Knowledge, items: IdMap) -> Knowledge:
    rows = old.items.lookup(every_id(items))
    moved = {name: _taken(array, rows) for name, array in old.arrays_of("item").items()}
    return dataclasses.replace(
        old,
        items=items,
        item_counts=_taken(old.item_counts, rows),
        baseline=dataclasses.replace(old.baseline, items=_taken(old.baseline.items, rows)),
        shared_arrays=old.shared_arrays | moved,
    )


def _learn(
    model: "Model", side: Side, pairs: Pairs, chosen: np.ndarray, repeated: np.ndarray
) -> None:
    """Move one side's rows, in place, by the `chosen` ratings."""
    if not chosen.any():
        return
    knowledge, baseline = model.knowledge, model.knowledge.baseline
    if side == "user":
        owners, others, counts = pairs.users[chosen], pairs.items[chosen], knowledge.user_counts
        biases, other_biases, shrinkage = baseline.users, baseline.items, baseline.user_shrinkage
    else:
        owners, others, counts = pairs.items[chosen], pairs.users[chosen], knowledge.item_counts
        biases, other_biases, shrinkage = baseline.items, baseline.users, baseline.item_shrinkage
    order = np.argsort(pair_keys(owners, others), kind="stable")
    rows, added = np.unique(owners, return_counts=True)
    values, offsets = pairs.values[chosen][order], offsets_of(added)
    matrix = RatingMatrix(offsets, others[order].astype(np.uint32), values, len(other_biases))

    # The old value of a pair that is rated again is not kept, so an average one is taken back.
    kept = np.maximum(counts[rows] - np.add.reduceat(repeated[chosen][order], offsets[:-1]), 0)
    residuals = values.astype(np.float64) - baseline.mean - other_biases[matrix.columns]
    sums = biases[rows] * (counts[rows] + shrinkage) * kept / np.maximum(counts[rows], 1)
    sums += np.add.reduceat(residuals, offsets[:-1])
    new_biases = (sums / (kept + added + shrinkage)).astype(np.float32)

    arrays, sources = knowledge.arrays_of(side), np.where(kept > 0, rows, -1)
    before = {name: _taken(array, sources) for name, array in arrays.items()}
    batch = FoldIn(side, matrix, before, kept, _taken(biases, sources), new_biases)
    for name, after in model._fold_in(batch).items():
        if not np.isfinite(after).all():
            raise DataError(
                f"The new ratings make {name} overflow, so the model is unchanged. Retrain instead."
            )
        arrays[name][rows] = after
    biases[rows], counts[rows] = new_biases, kept + added


def _refuse_if_none_teach(used: np.ndarray) -> None:
    if not used.any():
        raise DataError(
            f"All {len(used):,} ratings have both an unknown user and an unknown item, so the "
            "model can learn nothing from them. Check the ids and columns (--columns), or retrain."
        )


def _with_summary(
    new: Knowledge, old: Knowledge, repeated: np.ndarray, waiting: np.ndarray
) -> Knowledge:
    def known(counts: np.ndarray) -> int:
        return int(np.count_nonzero(counts))

    update = {
        "ratings": known(~waiting),
        "new_users": known(new.user_counts) - known(old.user_counts),
        "new_items": known(new.item_counts) - known(old.item_counts),
        "rated_again": known(repeated),
        "unused": known(waiting),
    }
    if update["unused"]:
        log.warning(
            "%s ratings are linked to no known user or item. They count as seen, and only a "
            "retrain can learn from them.",
            f"{update['unused']:,}",
        )
    updates = [*old.summary.get("updates", []), update]
    return dataclasses.replace(new, summary=old.summary | {"updates": updates})
