import copy

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gpucf
from gpucf import Ratings
from gpucf.errors import DataError
from tests.formats.samples import HERE
from tests.planted import FACTORS, write_csv
from tests.ranks.models import assert_same_model
from tests.trained_models import (
    KINDS,
    RATED,
    held_out,
    new_ratings,
    ratings_of,
    table,
    trained,
    triples,
)


def grid(model, users, items):
    return model.predict(np.repeat(users, len(items)), np.tile(items, len(users)))


def seen_pairs(model):
    offsets, items = model.trained.seen
    users = np.repeat(model.user_ids, np.diff(offsets))
    return [(str(user), str(item)) for user, item in zip(users, model.item_ids[items], strict=True)]


@pytest.mark.parametrize("side", [0, 1])
def test_newcomers_are_learnt_and_nothing_else_moves(kind, side):
    train, test = (part.to_arrays() for part in ratings_of(kind).split(0.2))

    def part(arrays, new):
        return Ratings.from_arrays(*(a[(arrays[side] % 8 == 3) == new] for a in arrays))

    model = KINDS[kind]().fit(part(train, False))
    old = model.user_ids, model.item_ids
    before, cold = grid(model, *old), model.evaluate(part(test, True))
    model.update(part(train, True))
    np.testing.assert_array_equal(grid(model, *old), before)
    warm = model.evaluate(part(test, True))
    if kind not in RATED:
        assert warm["ndcg_at_10"] > 1.2 * cold["ndcg_at_10"]
    else:
        assert warm["rmse"] < min(0.9 * cold["rmse"], warm["baseline_rmse"])
        assert model.trained.user_counts.sum() == model.trained.item_counts.sum() == len(train[0])


@pytest.mark.parametrize("kind", RATED)
def test_a_few_ratings_refine_a_known_user(kind):
    model = trained(kind)
    item, others = model.recommend(3, n=1)[0][0], np.arange(4, 300)
    before, rest = model.predict(3, model.item_ids), grid(model, others, model.item_ids)
    model.update(Ratings.from_arrays([3], [item], [1]))
    after = model.predict(3, model.item_ids)
    assert 1.5 < after[item] < before[item]
    assert np.corrcoef(before, after)[0, 1] > 0.8
    assert item not in model.recommend(3, n=120)[0]
    np.testing.assert_array_equal(grid(model, others, model.item_ids), rest)


@pytest.mark.parametrize("kind", RATED)
def test_a_pair_that_is_rated_again_counts_once(kind):
    model, new = trained(kind), Ratings.from_arrays(["ann"] * 3, [1, 2, 3], [5, 1, 4])
    once = model.update(new).predict("ann", model.item_ids)
    np.testing.assert_array_equal(model.update(new).predict("ann", model.item_ids), once)
    model.update(Ratings.from_arrays(["ann"], [1], [1]))
    assert model.predict("ann", 1) < once[1]
    assert model.trained.user_counts[model.trained.rows("user", ["ann"])] == 3
    assert [update["rated_again"] for update in model.summary["updates"]] == [0, 3, 1]


IDS = st.sampled_from([-5, 0, 7, 119, 1000, "007", "é", "10"])


@given(st.lists(st.tuples(IDS, IDS), max_size=6))
def test_seen_lists_follow_the_ids_whatever_their_new_order(pairs):
    model, pairs = trained(), [(20, 30), *pairs]
    expected = set(seen_pairs(model)) | {(str(user), str(item)) for user, item in pairs}
    before = grid(model, [50, 51], range(40, 60))
    model.update(Ratings.from_arrays(*zip(*pairs, strict=True), [4] * len(pairs)))
    assert sorted(seen_pairs(model)) == sorted(expected)
    assert (np.diff(model.trained.seen.keys()) > 0).all()
    np.testing.assert_array_equal(grid(model, [50, 51], range(40, 60)), before)


def test_a_chain_of_newcomers_is_followed_and_an_island_is_reported(kind, caplog):
    model = trained(kind)
    users, items = ["a", "a", "b", "b", "island"], [1, "x", "x", "y", "z"]
    model.update(new_ratings(kind, users, items, [5] * 5))
    done = {"ratings": 4, "new_users": 2, "new_items": 2, "rated_again": 0, "unused": 1}
    assert model.summary["updates"] == [done]
    assert "1 ratings are linked to no known" in caplog.text
    assert {"x", "y", "z"} & set(model.recommend(0, n=200)[0]) == {"x", "y"}


def test_held_out_pairs_that_are_folded_in_count_as_trained_on(tmp_path):
    model, test = trained(), held_out()
    assert not model.trained.trained_on(test).any()
    chosen = np.arange(len(test)) % 3 == 0
    model.update(test.select(chosen)).update(Ratings.from_arrays(["a", 1], [1, "b"], [3, 3]))
    model.save(tmp_path / "model.npz")
    np.testing.assert_array_equal(
        gpucf.load(tmp_path / "model.npz").trained.trained_on(test), chosen
    )
    model.save(tmp_path / "private.npz", seen=False)
    private = gpucf.load(tmp_path / "private.npz").trained
    assert not (private.untrained(test) & chosen).any()
    assert private.untrained(test).any()


def members(path):
    with np.load(path) as archive:
        return {name.partition(".")[0] for name in archive}


def test_a_model_without_seen_lists_never_stores_a_pair(tmp_path):
    path = tmp_path / "private.npz"
    trained().save(path, seen=False)
    gpucf.update_file(path, held_out())
    assert not members(path) & {"seen", "folded", "updates"}
    trained().update(held_out()).save(path)
    assert members(path) >= {"seen", "folded", "updates"}
    gpucf.load(path, seen=False).save(path)
    assert not members(path) & {"seen", "folded", "updates"}
    gpucf.load(HERE / "1" / "fpsgd-no-seen-updated.npz").save(path)
    assert not members(path) & {"seen", "folded", "updates"}


def days_ratings(kind):
    """Known users, new users, new items and training pairs, in no order."""
    random = np.random.default_rng(0)
    users, items = random.integers(-20, 60, 600), random.integers(-8, 120, 600)
    return users, items, *([] if kind not in RATED else [random.integers(1, 6, 600)])


def test_a_growing_file_that_is_folded_in_again_and_again_is_learnt_once(kind, tmp_path):
    columns, path = days_ratings(kind), tmp_path / "model.npz"
    once = trained(kind).update(Ratings.from_arrays(*columns))
    trained(kind).save(path)
    for end in (100, 250, 600, 600, 600):
        again = gpucf.update_file(path, Ratings.from_arrays(*(c[:end] for c in columns)))
    assert_same_model(again, once)


def test_a_pair_takes_its_last_value_whichever_update_gave_the_others(kind):
    first, second = ([3, 3, 900], [5, 7, 5], [1, 2, 5]), ([3, 900], [7, 8], [5, 1])
    model = trained(kind).update(new_ratings(kind, *first)).update(new_ratings(kind, *second))
    whole = new_ratings(kind, *(a + b for a, b in zip(first, second, strict=True)))
    assert_same_model(model, trained(kind).update(whole))


@given(st.lists(st.lists(st.tuples(IDS, IDS, st.integers(1, 5)), max_size=5), max_size=3))
def test_any_update_may_be_repeated(batches):
    model = trained()
    for batch in batches:
        ratings = Ratings.from_arrays(*zip((20, 30, 4), *batch, strict=True))
        once = copy.copy(model.update(ratings))
        assert_same_model(model.update(ratings), once)
        assert model.trained.user_counts.sum() == model.trained.item_counts.sum()


def test_an_island_is_learnt_once_something_links_it():
    model = trained().update(Ratings.from_arrays([1, 900], [1, 901], [3, 5]))
    assert 901 not in model.recommend(0, n=200)[0]
    model.update(Ratings.from_arrays([900], [2], [4]))
    assert 901 in model.recommend(0, n=200)[0]


def test_listing_from_ratings_that_were_folded_in_does_not_learn_them_twice(command, tmp_path):
    path, rows = tmp_path / "model.npz", ([3, 3, 900], [5, 7, 5], [1, 2, 5])
    trained().save(path)
    words = "recommend", path, "--ratings", write_csv(tmp_path / "today.csv", *rows)
    before = table(command(*words)[1])
    gpucf.update_file(path, Ratings.from_arrays(*rows))
    after = table(command(*words)[1])
    assert [float(row["score"]) for row in after] == pytest.approx(
        [float(row["score"]) for row in before], abs=2e-3
    )


def test_a_stranger_gets_what_an_update_would_give(kind):
    model, items, values = trained(kind), [4, 9, 17, 60], [5, 1, 5, 2]
    given = [*values, 3] if kind in RATED else None
    held, listed = model.trained, model.recommend_from([*items, "unheard of"], given)
    assert model.trained is held
    assert not np.array_equal(listed[0], model.recommend("new")[0])
    expected = model.update(new_ratings(kind, [5000] * 4, items, values)).recommend(5000)
    np.testing.assert_equal(listed, expected)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        (([1, 2], [1, 2]), "these pairs have none"),
        (([1, 2], [1, 2], [80, 100]), "Put them on that scale"),
        ((["a"], ["b"], [3]), "can learn nothing"),
        ((triples()[1], triples()[0], triples()[2]), "look swapped"),
    ],
)
def test_bad_ratings_leave_the_model_as_it_was(columns, message):
    model = trained()
    held = model.trained
    with pytest.raises(DataError, match=message):
        model.update(Ratings.from_arrays(*columns))
    assert model.trained is held


def test_an_update_that_turns_ids_into_text_says_so(caplog):
    model = trained().update(gpucf.Ratings.from_arrays([1, 999], ["film", 2], [5, 2]))
    assert "A new item id is not a plain integer" in caplog.text
    assert "A new user id" not in caplog.text
    assert isinstance(model.recommend(3)[0][0], str)


@pytest.mark.parametrize("options", [{"biases": False}, {"loss": "kl"}])
def test_a_stranger_starts_as_a_typical_user_where_the_factors_carry_the_mean(options):
    model = gpucf.FPSGD(factors=FACTORS, epochs=20, device="cpu", **options).fit(ratings_of())
    listed = model.recommend_from([4, 9], [5, 1])
    expected = model.update(Ratings.from_arrays([5000] * 2, [4, 9], [5, 1])).recommend(5000)
    np.testing.assert_equal(listed, expected)


def test_ids_that_were_saved_as_floats_do_not_become_new_users():
    with pytest.raises(DataError, match=r'has "42", not "42\.0"'):
        trained().update(Ratings.from_arrays(["42.0", "guest"], [1, 2], [3, 4]))
