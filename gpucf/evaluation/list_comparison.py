"""Scores two models' lists on equal terms: the same users, candidates and hits."""

from typing import NamedTuple

import numpy as np

from gpucf.data.ratings import Ratings
from gpucf.evaluation.evaluator import MOST_SAMPLE, Evaluator, Lister
from gpucf.evaluation.metrics import GROUPS, PairedScores, ndcg_name
from gpucf.serving.snapshot import Snapshot
from gpucf.trained import seen
from gpucf.trained.model import TrainedModel
from gpucf.trained.seen import ItemLists, pair_keys


class ListScores(NamedTuple):
    users: int
    scores: PairedScores


def compare_lists(
    new: Snapshot, old: Snapshot, fair: Ratings, unfair: Ratings
) -> ListScores | None:
    """Both models' NDCG on the `fair` ratings, or None if no user can be ranked.

    Both lists skip what the new model has seen, and the `unfair` pairs, which a model may know.
    """
    evaluator = Evaluator.of_model(new, fair)
    evaluator.seen = _seen_with(new.model, unfair)
    is_known_to_old = old.model.rows("user", fair.users.column) >= 0
    sample = evaluator.sample(MOST_SAMPLE) & is_known_to_old & (evaluator.wanted > 0)
    if not (users := int(np.count_nonzero(sample))):
        return None
    listers = [evaluator.lister(new), _in_rows_of(new.model, old.model, evaluator.lister(old))]
    count, name = min(GROUPS, users), ndcg_name(evaluator.n)
    group_of_user = sample.cumsum() % count
    groups = [sample & (group_of_user == group) for group in range(count)]
    scores = np.array([[one[name] for one in evaluator.ranking(listers, own)] for own in groups])
    means = np.average(scores, axis=0, weights=[group.sum() for group in groups]).tolist()
    return ListScores(users, PairedScores.of(name, means, scores))


def _seen_with(model: TrainedModel, ratings: Ratings) -> ItemLists:
    assert model.seen is not None
    pairs = model.align(ratings)
    is_new = pairs.known & ~seen.holds(model.seen, pairs.users, pairs.items)
    if not is_new.any():
        return model.seen
    keys = np.sort(pair_keys(pairs.users[is_new], pairs.items[is_new]))
    return seen.merged(model.seen, np.arange(len(model.users)), None, keys)[0]


def _in_rows_of(new: TrainedModel, old: TrainedModel, lister: Lister) -> Lister:
    """The old model's `lister`, as one that takes and gives the new model's rows."""
    old_users, old_items = old.rows("user", new.users.column), old.rows("item", new.items.column)
    new_items = np.append(new.rows("item", old.items.column), -1)
    is_known_to_old = old.evidence("item") > 0

    def top(rows: np.ndarray, n: int, allowed: np.ndarray, skipped: ItemLists) -> np.ndarray:
        items = old_items[skipped.items]
        keys = np.sort(pair_keys(skipped.keys() >> 32, items)[items >= 0])
        is_allowed = np.append(allowed, False)[new_items[:-1]] & is_known_to_old
        return new_items[lister(old_users[rows], n, is_allowed, ItemLists.of_keys(keys, len(rows)))]

    return top
