import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gpucf
from gpucf import Ratings
from gpucf.errors import DataError
from tests.serving.conftest import KINDS, RATED, held_out, ratings_of, trained, triples


def grid(model, users, items):
    return model.predict(np.repeat(users, len(items)), np.tile(items, len(users)))


def seen_pairs(model):
    offsets, items = model.knowledge.seen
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
    if kind == "clicks":
        assert warm["ndcg_at_10"] > 1.2 * cold["ndcg_at_10"]
    else:
        assert warm["rmse"] < min(0.9 * cold["rmse"], warm["baseline_rmse"])
        assert (
            model.knowledge.user_counts.sum() == model.knowledge.item_counts.sum() == len(train[0])
        )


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
    assert model.knowledge.user_counts[model.knowledge.user_rows(["ann"])] == 3
    assert [update["rated_again"] for update in model.summary["updates"]] == [0, 3, 1]


IDS = st.sampled_from([-5, 0, 7, 119, 1000, "007", "é", "10"])


@given(st.lists(st.tuples(IDS, IDS), max_size=6))
def test_seen_lists_follow_the_ids_whatever_their_new_order(pairs):
    model, pairs = trained(), [(20, 30), *pairs]
    expected = set(seen_pairs(model)) | {(str(user), str(item)) for user, item in pairs}
    before = grid(model, [50, 51], range(40, 60))
    model.update(Ratings.from_arrays(*zip(*pairs, strict=True), [4] * len(pairs)))
    assert sorted(seen_pairs(model)) == sorted(expected)
    assert (np.diff(model.knowledge.seen.keys()) > 0).all()
    np.testing.assert_array_equal(grid(model, [50, 51], range(40, 60)), before)


def test_a_chain_of_newcomers_is_followed_and_an_island_is_reported(kind, caplog):
    model = trained(kind)
    users, items = ["a", "a", "b", "b", "island"], [1, "x", "x", "y", "z"]
    model.update(Ratings.from_arrays(users, items, [5] * 5))
    done = {"ratings": 4, "new_users": 2, "new_items": 2, "rated_again": 0, "unused": 1}
    assert model.summary["updates"] == [done]
    assert "1 ratings are linked to no known" in caplog.text
    assert {"x", "y", "z"} & set(model.recommend(0, n=200)[0]) == {"x", "y"}


def test_held_out_pairs_that_are_folded_in_count_as_trained_on(tmp_path):
    model, test = trained(), held_out()
    assert not model.knowledge.trained_on(test).any()
    chosen = np.arange(len(test)) % 3 == 0
    model.update(test.select(chosen)).update(Ratings.from_arrays(["a", 1], [1, "b"], [3, 3]))
    model.save(tmp_path / "model.npz")
    np.testing.assert_array_equal(
        gpucf.load(tmp_path / "model.npz").knowledge.trained_on(test), chosen
    )
    model.save(tmp_path / "private.npz", seen=False)
    private = gpucf.load(tmp_path / "private.npz").update(test).knowledge
    assert (private.seen, private.folded, private.split) == (None, None, None)


def test_a_stranger_gets_what_an_update_would_give(kind):
    model, items, values = trained(kind), [4, 9, 17, 60], [5, 1, 5, 2]
    knowledge, listed = model.knowledge, model.recommend_from([*items, "unheard of"], [*values, 3])
    assert model.knowledge is knowledge
    assert not np.array_equal(listed[0], model.recommend("new")[0])
    expected = model.update(Ratings.from_arrays([5000] * 4, items, values)).recommend(5000)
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
    knowledge = model.knowledge
    with pytest.raises(DataError, match=message):
        model.update(Ratings.from_arrays(*columns))
    assert model.knowledge is knowledge


def test_an_update_that_turns_ids_into_text_says_so(caplog):
    model = trained().update(gpucf.Ratings.from_arrays([1, 999], ["film", 2], [5, 2]))
    assert "A new item id is not a plain integer" in caplog.text
    assert "A new user id" not in caplog.text
    assert isinstance(model.recommend(3)[0][0], str)
