import logging
import pickle

import numpy as np
import pytest

import gpucf
from gpucf.errors import DataError, OptionError
from tests.trained_models import KINDS, RATED, trained, triples


def all_scores(model, parameters=None):
    """In float64, less what does not change a ranking."""
    form = (parameters or model.trained.learners[-1]).bilinear(1)
    return form.user_vectors.astype(float) @ form.item_vectors.T + form.item_biases


@pytest.mark.parametrize("by", ["auto", "prediction"])
def test_lists_are_the_best_unseen_items(kind, by):
    model = trained(kind)
    items, scores = model.recommend(n=7, by=by)
    assert (np.diff(scores) <= 0).all()
    if by == "prediction":
        predicted = model.predict(np.repeat(model.user_ids, 7), items.ravel())
        np.testing.assert_allclose(scores.ravel(), predicted, atol=2e-5)

    user_rows, item_rows = model.trained.users.lookup, model.trained.items.lookup
    expected = all_scores(model, model.parameters if by == "prediction" else None)
    seen_users, seen_items = triples(kind)[:2]
    expected[user_rows(seen_users), item_rows(seen_items)] = -np.inf
    known = model.trained.user_counts > 0
    expected[:, model.trained.item_counts == 0] = -np.inf
    listed = np.take_along_axis(expected, item_rows(items.ravel()).reshape(-1, 7), axis=1)
    np.testing.assert_allclose(listed[known], -np.sort(-expected)[known, :7], atol=1e-5)


def test_one_many_and_all_agree_after_loading_on_any_device(kind, device, tmp_path):
    trained(kind).save(tmp_path / "model.npz")
    model, (items, scores) = (
        gpucf.load(tmp_path / "model.npz", device=device),
        trained(kind).recommend(),
    )
    rows = [5, 2, 5, 200]
    np.testing.assert_equal(model.recommend(model.user_ids[rows]), (items[rows], scores[rows]))
    np.testing.assert_equal(model.recommend(str(model.user_ids[5])), (items[5], scores[5]))
    np.testing.assert_equal(model.similar_items([3, 4]), trained(kind).similar_items([3, 4]))
    np.testing.assert_equal(pickle.loads(pickle.dumps(model)).recommend([5]), model.recommend([5]))


def test_small_batches_change_nothing(monkeypatch):
    expected = trained().recommend(), trained().similar_users()
    monkeypatch.setattr("gpucf.trained.seen.BATCH_ENTRIES", 700)
    np.testing.assert_equal((trained().recommend(), trained().similar_users()), expected)


def test_allow_and_deny_narrow_the_list():
    model = trained()
    ranked = model.recommend(3, n=1000)[0].tolist()
    assert len(ranked) == 120 - np.count_nonzero(triples()[0] == 3)
    assert model.recommend(3, n=3, deny={ranked[1], "unheard of"})[0].tolist() == [
        ranked[0],
        *ranked[2:4],
    ]
    assert model.recommend(3, allow=map(str, ranked[9:5:-1]), deny=ranked[7])[0].tolist() == [
        ranked[6],
        *ranked[8:10],
    ]
    with pytest.raises(DataError, match="allow list"):
        model.recommend(3, allow=["misspelt"])


def test_a_short_list_is_never_filled_up_with_seen_items():
    users, items, _ = triples()
    seen = items[users == 3]
    listed, scores = trained().recommend([3, "new"], allow=seen[:2])
    assert listed[0].tolist() == [None, None]
    assert np.isnan(scores[0]).all()
    assert set(listed[1]) == set(seen[:2])
    assert len(trained().recommend(3, allow=seen)[0]) == 0
    assert len(trained().recommend(3, n=2, allow=seen, include_seen=True)[0]) == 2
    assert trained().recommend([])[0].shape == (0, 10)


def test_an_unknown_user_gets_the_general_list_and_is_reported(kind, caplog):
    model = trained(kind)
    with caplog.at_level(logging.INFO, "gpucf"):
        items, scores = model.recommend(["new", 3], by="prediction")
    assert "1 of 2 users (50.0%) are unknown" in caplog.text
    np.testing.assert_allclose(scores[0], np.sort(model.predict("new", model.item_ids))[:-11:-1])
    np.testing.assert_equal(items[1], model.recommend(3, by="prediction")[0])


def test_ids_with_only_held_out_ratings_are_unknown_but_keep_their_seen_items():
    users, items, values = triples()
    users, items = (
        np.append(users, [999, 0]),
        np.append(items, [trained().recommend("new")[0][0], 777]),
    )
    ratings = gpucf.Ratings.from_arrays(users, items, np.append(values, [5, 5]))
    seed = next(
        s
        for s in range(999)
        if not {999, 777} & set(np.ravel(ratings.split(0.3, s)[0].to_arrays()[:2]))
    )
    model = KINDS["fpsgd"]()
    model.seed = seed
    model.fit(ratings, test_size=0.3)
    general = model.recommend("new", n=200)[0].tolist()
    assert model.recommend(999, n=200)[0].tolist() == [
        item for item in general if item != items[-2]
    ]
    assert 777 not in [*general, *model.recommend(1, n=200)[0], *model.similar_items(1, n=200)[0]]


def test_a_model_without_seen_lists_does_not_pretend(tmp_path):
    trained().save(tmp_path / "model.npz", seen=False)
    model = gpucf.load(tmp_path / "model.npz")
    with pytest.raises(OptionError, match="--include-seen"):
        model.recommend(3)
    assert len(model.recommend(3, n=120, include_seen=True)[0]) == 120
    assert not {1, 2} & set(model.recommend_from([1, 2], [5, 5], n=120)[0])


@pytest.mark.parametrize("n", [0, -1, 2.5, "3", True])
def test_a_bad_length_is_refused(n):
    with pytest.raises(OptionError, match="whole number"):
        trained().recommend(3, n=n)


@pytest.mark.parametrize("side", ["user", "item"])
def test_similar_equals_brute_force(kind, side):
    model = trained(kind)
    vectors = getattr(model.parameters.bilinear(1), f"{side}_vectors").astype(float)
    counts = getattr(model.trained, f"{side}_counts")
    known = counts > 0
    units = vectors[known] / np.linalg.norm(vectors[known], axis=1, keepdims=True)
    units *= np.sqrt(counts / (counts + 10))[known, None]
    cosines, ids = units @ units.T, getattr(model, f"{side}_ids")[known]
    np.fill_diagonal(cosines, -np.inf)
    similar, scores = getattr(model, f"similar_{side}s")(ids, n=5)
    np.testing.assert_allclose(scores, -np.sort(-cosines)[:, :5], atol=1e-5)
    listed = np.take_along_axis(cosines, np.searchsorted(ids, similar), axis=1)
    np.testing.assert_allclose(scores, listed, atol=1e-5)


def test_nothing_is_like_an_unknown_item():
    assert trained().similar_items(["new", 1], n=2)[0][0].tolist() == [None, None]
    with pytest.raises(DataError, match="unknown"):
        trained().similar_items("new")


@pytest.mark.parametrize("form", [np.array, list, np.ndarray.tolist])
def test_a_mask_is_not_taken_for_the_ids_0_and_1(form):
    model = trained()
    mask = form(model.item_ids % 2 == 0)
    for call in (
        lambda: model.recommend(3, allow=mask),
        lambda: model.recommend(3, deny=mask),
        lambda: model.recommend(mask),
        lambda: model.similar_items(mask),
        lambda: model.predict(3, mask),
    ):
        with pytest.raises(DataError, match="True or False"):
            call()


def test_a_stranger_may_have_rated_one_item_or_none(kind):
    model = trained(kind)
    np.testing.assert_equal(model.recommend_from([], deny=5), model.recommend("ann", deny=5))
    top = 5 if kind in RATED else 1
    np.testing.assert_equal(model.recommend_from(7, top), model.recommend_from([7], [top]))
    np.testing.assert_equal(
        model.recommend_from({7: top, 2: 1}), model.recommend_from([7, 2], [top, 1])
    )


def test_one_id_has_a_label_too():
    model = trained("coclustering")
    assert model.user_labels_of("42").tolist() == [model.user_labels[42]]
    assert model.item_labels_of(7).tolist() == [model.item_labels[7]]
