"""Clusters as a result, and what is particular to co-clustering in using a model."""

import csv
import io

import numpy as np
import pytest

import gpucf
from gpucf import FPSGD, CoClustering, Ratings
from gpucf.errors import OptionError
from tests.coclustering.reference import DIVERGENCES, Dense, planted_table, ratings_of
from tests.planted import FACTORS

SMALL = {"user_clusters": 4, "item_clusters": 3, "device": "cpu"}
TABLE, USER_GROUPS, ITEM_GROUPS = planted_table()


@pytest.fixture(scope="module", params=DIVERGENCES)
def model(request):
    return CoClustering(divergence=request.param, **SMALL).fit(ratings_of(TABLE))


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text)))


def test_sizes_and_block_means_are_those_of_the_labels(model):
    dense = Dense(TABLE, (model.user_labels, model.item_labels), (4, 3), 2, "euclidean")
    np.testing.assert_allclose(model.block_means, dense.of_gh, rtol=1e-5)
    assert (model.block_counts == dense.block_sums[..., 1]).all()
    assert (model.user_cluster_sizes == np.bincount(model.user_labels)).all()
    assert model.item_cluster_sizes.tolist() == [30, 30, 30]


def test_labels_go_by_raw_id(model):
    labels = model.user_labels
    assert model.user_labels_of(["7", "nobody", "3"]).tolist() == [labels[7], -1, labels[3]]
    assert model.item_labels_of([999, 4]).tolist() == [-1, model.item_labels[4]]


def test_an_id_with_no_training_rating_has_no_cluster():
    ratings = ratings_of(TABLE)
    model = CoClustering(epochs=2, **SMALL).fit(ratings.select(ratings.user_rows() != 5))
    assert model.user_labels[5] == -1
    assert model.user_cluster_sizes.sum() == len(TABLE) - 1


def test_the_command_lists_blocks_and_labels(model, command, tmp_path):
    model.save(path := tmp_path / "model.npz")
    blocks = rows_of(command("clusters", path)[1])
    assert list(blocks[0]) == ["user_cluster", "item_cluster", "users", "items", "ratings", "mean"]
    assert [float(row["mean"]) for row in blocks] == pytest.approx(model.block_means.ravel())
    for side, labels in {"user": model.user_labels, "item": model.item_labels}.items():
        listed = rows_of(command("clusters", path, f"{side}s")[1])
        assert [(int(row[side]), int(row["cluster"])) for row in listed] == list(enumerate(labels))


def test_the_command_keeps_ids_as_text_and_refuses_other_models(command, tmp_path):
    ratings = Ratings.from_arrays(["=1+1", "=1+1", "a,b"], [1, 2, 1], [1, 2, 3])
    CoClustering(device="cpu").fit(ratings).save(path := tmp_path / "model.npz")
    assert {row["user"] for row in rows_of(command("clusters", path, "users")[1])} == {
        "'=1+1",
        "a,b",
    }
    FPSGD(factors=FACTORS, epochs=1, device="cpu").fit(ratings).save(path)
    status, _, message = command("clusters", path)
    assert status
    assert "--algorithm coclustering" in message


def test_a_loaded_model_ranks_by_its_predictions(model, tmp_path):
    model.save(tmp_path / "model.npz")
    items, scores = gpucf.load(tmp_path / "model.npz").recommend(3, n=5, by="prediction")
    unseen = np.flatnonzero(np.isnan(TABLE[3]))
    np.testing.assert_allclose(scores, np.sort(model.predict(3, unseen))[::-1][:5], rtol=1e-5)
    np.testing.assert_allclose(scores, model.predict(3, items), rtol=1e-5)


@pytest.mark.parametrize("shrinkage", [None, 0])
@pytest.mark.parametrize("divergence", DIVERGENCES)
def test_new_users_and_items_join_their_own_kind(divergence, shrinkage):
    ratings = ratings_of(TABLE)
    is_new = (ratings.user_rows() < 8) ^ (ratings.matrix.columns < 6)
    is_old = (ratings.user_rows() >= 8) & (ratings.matrix.columns >= 6)
    options = {
        "divergence": divergence,
        "shrinkage": shrinkage,
        "basis": 5 if shrinkage == 0 else 6,
    }
    model = CoClustering(**SMALL, **options).fit(ratings.select(is_old))
    before = model.predict(20, range(6, 90))
    model = model.update(ratings.select(is_new))
    assert (model.user_labels[:8] == model.user_labels[8:16]).all()
    assert (model.item_labels[:6] == model.item_labels[6:12]).all()
    assert (model.predict(20, range(6, 90)) == before).all()
    users, items, values = ratings.select(~is_new & ~is_old).to_arrays()
    assert np.sqrt(np.mean((model.predict(users, items) - values) ** 2)) < 0.3 * values.std()


@pytest.mark.parametrize("shrinkage", [5, 0])
@pytest.mark.parametrize("divergence", DIVERGENCES)
def test_a_known_users_sums_become_those_of_all_its_ratings(divergence, shrinkage):
    ratings = ratings_of(TABLE)
    late = (ratings.user_rows() == 2) & (ratings.matrix.columns < 20)
    model = CoClustering(divergence=divergence, shrinkage=shrinkage, epochs=3, **SMALL)
    model = model.fit(ratings.select(~late)).update(ratings.select(late))
    arrays = model.parameters.to_file().users | model.parameters.to_file().shared
    combine = np.add if divergence == "euclidean" else np.multiply
    baseline = combine.outer(arrays["user_levels"], arrays["item_levels"])
    dense = Dense(TABLE, (model.user_labels, model.item_labels), (4, 3), 6, divergence, baseline)
    np.testing.assert_allclose(arrays["user_sums"][:, 0], dense.user_sums, atol=1e-3)


def test_a_warm_start_keeps_the_clusters_by_raw_id(model):
    users, items, values = ratings_of(TABLE).to_arrays()
    later = Ratings.from_arrays(np.where(users == 0, 1000, users), items, values)
    warm = CoClustering(divergence=model.divergence, **SMALL).fit(later, warm_start=model)
    assert {epoch.phase for epoch in warm.history} == {"train"}
    assert warm.history[0].train == pytest.approx(model.history[-1].train, rel=0.1)
    pairs = zip(warm.user_labels_of([1000, *range(1, 150)]), model.user_labels, strict=True)
    assert len(set(pairs)) == 4
    with pytest.raises(OptionError, match=r"--user-clusters\) is 16.* has 4"):
        CoClustering(item_clusters=3).fit(later, warm_start=model)
