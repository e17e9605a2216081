import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import adjusted_rand_score

from gpucf import CoClustering, Ratings
from gpucf.coclustering.start import Start
from gpucf.coclustering.trainer import ClusterTrainer
from gpucf.errors import DataError, OptionError, TooLargeError
from tests.coclustering.reference import (
    DIVERGENCES,
    Dense,
    planted_table,
    random_table,
    ratings_of,
)
from tests.planted import planted
from tests.ranks.threads import run_ranks

SMALL = {"user_clusters": 4, "item_clusters": 3, "device": "cpu"}


def fit(ratings, **options):
    return CoClustering(**SMALL | options).fit(ratings)


def all_predictions(model):
    users, items = np.meshgrid(model.user_ids, model.item_ids, indexing="ij")
    return model.predict(users.ravel(), items.ravel()).reshape(users.shape)


def objectives(model):
    return np.array([next(iter(epoch.train.values())) for epoch in model.history])


@pytest.mark.parametrize("basis", range(1, 7))
@pytest.mark.parametrize("divergence", DIVERGENCES)
def test_on_a_full_matrix_the_papers_objective_never_rises(divergence, basis):
    table = random_table(40, 30, density=1)
    for seed in range(4):
        options = {"basis": basis, "divergence": divergence, "seed": seed}
        values = objectives(fit(ratings_of(table), shrinkage=0, epochs=8, **options))
        assert (np.diff(values) <= 1e-5 * values[1:]).all()


@pytest.mark.parametrize("basis", [2, 5, 6])
@pytest.mark.parametrize("divergence", DIVERGENCES)
def test_no_shrinkage_is_the_papers_model_at_its_best_epoch(device, divergence, basis):
    table = random_table(30, 20, density=0.4) - 1  # with zeros
    options = {"basis": basis, "divergence": divergence, "device": device}
    model = fit(ratings_of(table), shrinkage=0, epochs=4, **options)
    dense = Dense(table, (model.user_labels, model.item_labels), (4, 3), basis, divergence)
    np.testing.assert_allclose(all_predictions(model), dense.estimates().clip(0, 4), atol=1e-4)
    np.testing.assert_allclose(model.block_means, dense.of_gh, atol=1e-5)
    mean = dense.divergences().sum() / dense.rated.sum()
    assert objectives(model).min() == pytest.approx(mean if dense.multiplies else mean**0.5, 1e-4)


@pytest.mark.parametrize(
    "options", [{}, {"divergence": "i-divergence"}, {"basis": 2, "shrinkage": 0, "starts": 8}]
)
def test_planted_clusters_are_recovered(options):
    table, users, items = planted_table()
    model = fit(ratings_of(table), **options)
    assert adjusted_rand_score(users, model.user_labels) == 1
    assert adjusted_rand_score(items, model.item_labels) == 1


def test_every_device_learns_the_same(device):
    ratings = ratings_of(planted_table(60, 40)[0])
    ours, on_cpu = (fit(ratings, epochs=4, starts=2, device=name) for name in (device, "cpu"))
    np.testing.assert_allclose(all_predictions(ours), all_predictions(on_cpu), atol=1e-3)


def test_one_seed_gives_one_result_on_any_threads():
    ratings = planted()
    first, second, other = (
        all_predictions(fit(ratings, threads=threads, seed=seed))
        for threads, seed in [(1, 0), (3, 0), (1, 1)]
    )
    assert (first == second).all()
    assert (first != other).any()


@pytest.mark.parametrize("divergence", DIVERGENCES)
def test_defaults_beat_the_baseline_and_never_see_the_test_part(divergence):
    users, items, values = planted().to_arrays()
    train, test = Ratings.from_arrays(users, items, values - values.min()).split(0.2)
    model = CoClustering(device="cpu", divergence=divergence).fit(train, test=test)
    assert model.summary["test_rmse"] < 0.8 * model.summary["baseline_rmse"]
    errors = model.predict(*test.to_arrays()[:2]) - test.matrix.values
    assert model.summary["test_rmse"] == pytest.approx(np.sqrt(np.mean(errors**2)), 1e-5)
    assert model.block_counts.sum() == len(train)
    blind = CoClustering(device="cpu", divergence=divergence).fit(train)
    assert (all_predictions(blind) == all_predictions(model)).all()


def test_with_nothing_to_find_defaults_do_no_harm():
    model = CoClustering(device="cpu").fit(ratings_of(random_table(300, 100, 0.3)), test_size=0.2)
    assert model.summary["test_rmse"] < 1.002 * model.summary["baseline_rmse"]


def test_epochs_are_exact_and_otherwise_it_stops_by_itself():
    ratings = ratings_of(planted_table()[0])
    assert [epoch.phase for epoch in fit(ratings, epochs=30).history] == ["train"] * 30
    assert len(fit(ratings).history) < 20
    train, validation = ratings.split(0.1)
    assert len(CoClustering(**SMALL).fit(train, validation=validation).history) < 15


@pytest.mark.parametrize(
    "change",
    [
        {"user_clusters": 5},
        {"item_clusters": 5},
        {"basis": 5},
        {"divergence": "i-divergence"},
        {"shrinkage": 3},
        {"starts": 2},
    ],
)
def test_every_option_has_an_effect(change):
    ratings = ratings_of(random_table(40, 30))
    plain, changed = (all_predictions(fit(ratings, epochs=3, **more)) for more in ({}, change))
    assert np.abs(plain - changed).max() > 1e-3


def test_no_cluster_stays_empty(device):
    ratings = ratings_of(planted_table(40, 30, (2, 2), density=1, noise=0)[0])
    model = fit(ratings, user_clusters=7, item_clusters=6, basis=2, epochs=3, device=device)
    assert model.user_cluster_sizes.min() > 0 < model.item_cluster_sizes.min()


@pytest.mark.parametrize("options", [{}, {"divergence": "i-divergence", "user_clusters": 9}])
def test_ranks_learn_what_one_process_does(options):
    ratings, options = ratings_of(planted_table()[0]), options | {"threads": 1, "starts": 2}
    alone = fit(ratings, epochs=3, **options)
    for model in run_ranks(3, lambda comm: fit(ratings, epochs=3, comm=comm, **options)):
        np.testing.assert_allclose(objectives(model), objectives(alone), rtol=5e-3)
        assert (model.item_labels == alone.item_labels).all()
        assert model.user_cluster_sizes.min() > 0
        assert model.block_counts.sum() == len(ratings)


def test_a_rank_with_no_users_is_no_trouble(device):
    ratings, options = ratings_of(random_table(2, 9)), {"epochs": 2, "device": device}
    alone = fit(ratings, **options)
    for model in run_ranks(3, lambda comm: fit(ratings, comm=comm, **options)):
        np.testing.assert_allclose(objectives(model), objectives(alone), rtol=1e-4)


@given(
    cells=st.dictionaries(
        st.tuples(st.integers(0, 6), st.integers(0, 6)),
        st.sampled_from([0, 0, 1e-12, 1, 2, 5e4]),
        min_size=2,
    ).filter(lambda cells: len(set(cells.values())) > 1),
    scale=st.sampled_from([1e-20, 1, 1e10]),
    basis=st.integers(1, 6),
    divergence=st.sampled_from(DIVERGENCES),
    shrinkage=st.sampled_from([None, 0, 1e-9, 1e9]),
    clusters=st.sampled_from([1, 3, 20]),
)
def test_no_valid_input_gives_nan(cells, scale, basis, divergence, shrinkage, clusters):
    values = np.array(list(cells.values())) * scale
    ratings = Ratings.from_arrays(*np.array(list(cells)).T, values, missing="none")
    options = {"basis": basis, "divergence": divergence, "shrinkage": shrinkage, "epochs": 3}
    model = fit(ratings, user_clusters=clusters, item_clusters=clusters, **options)
    assert np.isfinite(all_predictions(model)).all()
    assert np.isfinite(model.block_means).all()


def test_refusals_name_their_cause(monkeypatch):
    table = random_table(10, 8)
    with pytest.raises(DataError, match=r"i-divergence takes no negative ratings.* -2 to 2"):
        fit(ratings_of(table - 3), divergence="i-divergence")
    with pytest.raises(DataError, match=r"Every rating is 1.*als"):
        fit(ratings_of(table / table))
    with pytest.raises(OptionError, match=r"--user-clusters.* 1 to 256"):
        CoClustering(user_clusters=257)
    ratings = ratings_of(table)
    monkeypatch.setattr("gpucf.resources.free_memory", lambda: 1e5)
    with pytest.raises(TooLargeError, match="256 by 256 clusters"):
        fit(ratings, user_clusters=256, item_clusters=256)


def test_basis_5_with_surprises_labels_gives_its_predictions(monkeypatch):
    surprise = pytest.importorskip("surprise")
    import pandas as pd

    ratings = ratings_of(random_table(60, 40, density=0.3))
    frame = pd.DataFrame(dict(enumerate(ratings.to_arrays())))
    data = surprise.Dataset.load_from_df(frame, surprise.Reader()).build_full_trainset()
    peer = surprise.CoClustering(n_cltr_u=4, n_cltr_i=3, random_state=0).fit(data)
    labels = [
        np.array([[theirs[inner(raw)]] for raw in ids.raw], np.uint8)
        for theirs, inner, ids in [
            (peer.cltr_u, data.to_inner_uid, ratings.users),
            (peer.cltr_i, data.to_inner_iid, ratings.items),
        ]
    ]
    monkeypatch.setattr(ClusterTrainer, "_first_labels", lambda self: labels)
    monkeypatch.setattr(Start, "iterate", lambda self, keys: None)
    model = fit(ratings, basis=5, shrinkage=0, epochs=1)
    expected = [[peer.predict(user, item).est for item in range(40)] for user in range(60)]
    np.testing.assert_allclose(all_predictions(model), expected, atol=1e-5)
