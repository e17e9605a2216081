"""A cluster's number goes on meaning the same segment."""

import numpy as np
import pytest

from gpucf import CoClustering, Ratings
from tests.coclustering.reference import planted_table, ratings_of
from tests.planted import planted_triples
from tests.ranks.threads import run_ranks


def fit(ratings, previous=None, ranks=1, **options):
    def work(comm="none"):
        settings = {"user_clusters": 6, "item_clusters": 5, "device": "cpu", "threads": 1}
        return CoClustering(comm=comm, **settings | options).fit(ratings, warm_start=previous)

    return work() if ranks == 1 else run_ranks(ranks, work)[-1]


def share_kept(old, new):
    """Of the users or of the items, whichever is less."""
    users = new.user_labels_of(old.user_ids) == old.user_labels
    return min(users.mean(), (new.item_labels_of(old.item_ids) == old.item_labels).mean())


@pytest.mark.parametrize("ranks", [1, 3])
@pytest.mark.parametrize(
    "options", [{}, {"divergence": "i-divergence"}, {"basis": 5}, {"user_clusters": 40}], ids=str
)
def test_numbers_last_while_ratings_come_and_go(options, ranks):
    users, items, values = planted_triples(noise=1.0, density=0.25)
    days = np.random.default_rng(0).integers(40, size=len(users))

    def window(night):
        recent = (days >= night) & (days < night + 30) & (users < 280 + 2 * night)
        return Ratings.from_arrays(users[recent], items[recent], values[recent].clip(0))

    first = model = fit(window(0), **options)
    for night in range(1, 9):
        yesterday, model = model, fit(window(night), model, ranks, seed=night, **options)
        assert share_kept(yesterday, model) > 0.85
    assert share_kept(first, model) > 0.7


def test_a_user_whose_taste_changes_moves_and_nobody_else(device):
    table, clusters, _ = planted_table()
    options = {"user_clusters": 4, "item_clusters": 3}
    old = fit(ratings_of(table), **options)
    other = np.flatnonzero(clusters != clusters[0])[0]
    table[0] = table[other]
    new = fit(ratings_of(table), old, device=device, **options)
    assert new.user_labels[0] == old.user_labels[other] != old.user_labels[0]
    assert (new.user_labels[1:] == old.user_labels[1:]).all()
    assert (new.item_labels == old.item_labels).all()


def test_a_segment_that_leaves_does_not_split_another():
    ratings, options = ratings_of(planted_table()[0]), {"user_clusters": 4, "item_clusters": 3}
    old = fit(ratings, **options)
    users, items, values = ratings.to_arrays()
    stays = old.user_labels_of(users) != 0
    new = fit(Ratings.from_arrays(users[stays], items[stays], values[stays]), old, **options)
    assert (new.user_labels == old.user_labels_of(new.user_ids)).all()
    assert np.isfinite(new.predict(users, items)).all()
