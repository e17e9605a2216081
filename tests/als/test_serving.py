import copy
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest

import gpucf
from gpucf import Ratings, resources
from gpucf.als.parameters import prior_shares
from gpucf.errors import DataError, OptionError, RegressionError
from gpucf.trained.seen import ItemLists
from tests.als.tastes import als, choices, clicks, fpsgd, genre, stars
from tests.als.test_training import dense_loss_terms, dense_solutions, solved_users

HORROR, HORRORS, COMEDIES = 3, [3, 11, 19], [5, 13, 21]
MAKERS = {"als": als, "choices": fpsgd, "bpr": lambda: fpsgd(loss="bpr", epochs=40)}


@cache
def _trained(name):
    return MAKERS[name]().fit(stars())


def trained(name="als"):
    return copy.copy(_trained(name))


def horrors(items):
    return np.count_nonzero(genre(items) == HORROR)


def test_a_folded_in_user_and_item_solve_the_dense_equations():
    model, (users, items, values) = trained(), choices()
    terms, (p, q) = dense_loss_terms(model), (solved_users(model), model.item_factors.copy())
    model.update(
        Ratings.from_arrays(users[users == 4] + 9000, items[users == 4], values[users == 4])
    )
    expected = dense_solutions(*terms, q.astype(float))[4]
    np.testing.assert_allclose(solved_users(model)[-1], expected, atol=1e-4)
    model.update(
        Ratings.from_arrays(users[items == 9], items[items == 9] + 900, values[items == 9])
    )
    expected = dense_solutions(*(term.T for term in terms), p.astype(float))[9]
    np.testing.assert_allclose(model.item_factors[-1], expected, atol=1e-4)


@pytest.mark.parametrize("name", MAKERS)
def test_three_liked_films_bring_their_genre_and_three_hated_ones_do_not(name):
    model = trained(name)
    assert horrors(model.recommend_from(HORRORS, [5] * 3)[0]) >= 5
    assert horrors(model.recommend_from(HORRORS, [0.5] * 3)[0]) <= 2
    mixed = HORRORS + COMEDIES, [0.5] * 3 + [5] * 3
    assert horrors(model.recommend_from(*mixed)[0]) <= 1
    model.update(Ratings.from_arrays([9000] * 6, *mixed))
    listed = model.recommend(9000)[0]
    assert horrors(listed) <= 1 and not set(listed) & set(mixed[0])


@pytest.mark.parametrize("name", MAKERS)
def test_dislikes_teach_no_taste_in_training(name):
    extra = [9000] * 6, HORRORS + COMEDIES, [0.5] * 3 + [5] * 3
    ratings = Ratings.from_arrays(*map(np.append, choices(), extra))
    listed = MAKERS[name]().fit(ratings).recommend(9000)[0]
    assert horrors(listed) <= 1 and not set(listed) & set(HORRORS)


@pytest.mark.parametrize("name", MAKERS)
def test_a_dislike_is_no_hit(name):
    listed = trained(name).recommend(4, n=2)[0]
    hated, liked = (Ratings.from_arrays([4, 4], listed, [value, 5]) for value in (0.5, 5))
    assert trained(name).evaluate(hated)["precision_at_10"] == pytest.approx(0.1)
    assert trained(name).evaluate(liked)["precision_at_10"] == pytest.approx(0.2)


def test_a_like_that_turns_into_a_dislike_is_forgotten():
    model = trained().update(Ratings.from_arrays([9000] * 6, HORRORS + COMEDIES, [5] * 6))
    assert horrors(model.recommend(9000)[0]) >= 3
    model.update(Ratings.from_arrays([9000] * 3, HORRORS, [0.5] * 3))
    assert horrors(model.recommend(9000)[0]) <= 1


def test_a_known_user_moves_about_as_far_without_seen_lists(tmp_path):
    trained().save(tmp_path / "model.npz", seen=False)
    unseen = np.setdiff1d(np.arange(3, 240, 8), choices()[1][choices()[0] == 4])[:5]
    new, before = Ratings.from_arrays([4] * 5, unseen, [5] * 5), trained().user_factors[4]
    exact, rough = (
        model.update(new).user_factors[4] - before
        for model in (trained(), gpucf.load(tmp_path / "model.npz"))
    )
    assert np.linalg.norm(rough - exact) < 0.35 * np.linalg.norm(exact)


@pytest.mark.parametrize("make", MAKERS.values())
def test_a_low_count_is_a_choice_and_zero_is_none(make):
    users, items, values = choices()
    counts = np.where(values < 2, 0, np.round(3 ** (values - 2)))
    model = make().fit(Ratings.from_arrays(users, items, pd.Series(counts, name="plays")))
    assert model.trained.liking.kind == "counts"
    nothing, some = (model.recommend_from(HORRORS, [count] * 3)[0] for count in (0, 1))
    assert horrors(nothing) <= 2 and horrors(some) > horrors(nothing)


def test_a_model_of_clicks_refuses_a_few_values_that_may_be_dislikes_and_judges_many():
    model = als().fit(clicks())
    with pytest.raises(DataError, match="count or a dislike"):
        model.recommend_from(HORRORS, [0.5] * 3)
    assert horrors(model.recommend_from(HORRORS, [0] * 3)[0]) <= 2
    users, items, values = (column[:500] for column in choices())
    model.update(Ratings.from_arrays(users + 9000, items, values))
    assert model.parameters.users.masses[600:].sum() == np.count_nonzero(values > 2.5)


@pytest.mark.parametrize("name", ["als", "choices"])
def test_a_visitor_is_served_without_a_look_at_the_machine(name, monkeypatch):
    model = trained(name)
    expected = model.recommend_from(HORRORS, [5, 4, 3])
    model.recommend(1, by="prediction")
    monkeypatch.setattr(resources, "_words", None)
    np.testing.assert_equal(model.recommend_from([*HORRORS, 999], [5, 4, 3, 3]), expected)
    assert horrors(model.recommend_from(HORRORS)[0]) >= 5
    assert len(model.recommend_from(HORRORS, [5, 4, 3], by="prediction")[0]) == 10


@pytest.mark.parametrize("name", ["als", "choices"])
def test_reasons_add_up_to_the_score_and_name_no_dislike(name):
    own, values = [3, 11, 5, 13, 6], [5, 4, 5, 4.5, 1]
    model = trained(name).update(Ratings.from_arrays([9000] * 5, own, values))
    items = model.recommend(9000, n=4)[0]
    reasons, amounts = model.explain(9000, items, n=5)
    assert (genre(reasons[:, 0]) == genre(items)).all() and 6 not in reasons
    np.testing.assert_equal(model.explain(9000, items[0], n=1), (reasons[0, :1], amounts[0, :1]))
    model.update(Ratings.from_arrays([9001] * 2, own[:2], values[:2]))
    item, score = model.recommend(9001, n=1)
    learnt = model.trained.chooser
    prior = prior_shares(learnt.users.clicks)[-1] * learnt.mean_user @ learnt.items.factors[item[0]]
    assert model.explain(9001, item[0])[1].sum() + prior == pytest.approx(score[0], abs=1e-4)


def test_explanations_say_what_they_need(tmp_path):
    trained().save(tmp_path / "model.npz", seen=False)
    with pytest.raises(OptionError, match="--no-seen"):
        gpucf.load(tmp_path / "model.npz").explain(1, 2)
    with pytest.raises(OptionError, match="choice model"):
        trained("bpr").explain(1, 2)
    with pytest.raises(DataError, match="unknown"):
        trained().explain("nobody", 2)


def test_choices_stay_out_of_the_history_and_can_be_left_out():
    model, plain = trained("choices"), fpsgd(choices=False).fit(stars())
    assert {epoch.phase for epoch in model.history} == {"train"}
    assert plain.trained.choices is None and plain.trained.seen_codes is None
    np.testing.assert_equal(plain.recommend(by="prediction"), plain.recommend())
    items, scores = model.recommend(0, by="prediction")
    np.testing.assert_allclose(scores, model.predict(0, items), rtol=1e-5)


def test_the_gate_guards_the_lists_too(tmp_path):
    path = tmp_path / "model.npz"
    fpsgd().fit(stars(), test_size=0.2).save(path)
    with pytest.raises(RegressionError, match="ndcg_at_10"):
        gpucf.publish(fpsgd(choices=False).fit(stars(), test_size=0.2), path, max_regression=0.05)
    same = gpucf.publish(fpsgd().fit(stars(), test_size=0.2), path, max_regression=0)
    assert same["list_comparison"]["regression"] == 0


def test_the_code_for_not_rated_is_remembered(tmp_path):
    users, items, values = choices()
    coded = Ratings.from_arrays(users, items, np.where(items == 7, 99, values), missing=99)
    fpsgd().fit(coded).save(tmp_path / "model.npz")
    model = gpucf.load(tmp_path / "model.npz")
    np.testing.assert_equal(model.recommend_from([3, 5], [5, 99]), model.recommend_from([3], [5]))
    model.update(Ratings.from_arrays([9000] * 2, [3, 5], [5, 99], missing="none"))
    assert model.summary["updates"][0]["ratings"] == 1


def test_many_half_stars_are_no_clicks():
    model = als(epochs=2).fit(clicks())
    model.update(Ratings.from_arrays([9000] * 120, range(120), [0.5] * 120))
    assert not model.parameters.users.masses[-1]


@pytest.mark.parametrize("make", [als, fpsgd])
def test_the_gate_judges_both_models_by_the_same_candidates_and_hits(make, tmp_path):
    """The same factors score the same, whatever the old file knows of who saw and liked what."""
    path, model = tmp_path / "model.npz", make().fit(stars(), test_size=0.2)
    old = copy.copy(model)
    nothing = ItemLists.empty(len(model.user_ids))
    old._trained = replace(model.trained, seen=nothing, seen_codes=None, liking=None)
    old.save(path)
    result = gpucf.publish(model, path, max_regression=0)
    assert result.get("list_comparison", result["comparison"])["regression"] == 0


def test_the_gate_allows_for_chance_and_needs_clicks(tmp_path):
    path, (train, test) = tmp_path / "model.npz", stars().split(0.2)
    losses = []
    for seed in range(4):
        model = fpsgd(seed=seed).fit(train)
        model._trained = replace(model.trained, parameters=fpsgd().fit(train).parameters)
        result = gpucf.publish(model, path, test, max_regression=0)
        losses.append(result.get("list_comparison", {}).get("regression", 0))
    assert max(losses) > 0
    als().fit(train).save(path)
    with pytest.raises(RegressionError, match="is a click"):
        gpucf.publish(als().fit(train), path, test.select(test.matrix.values < 2), 0.1)


def test_one_more_play_does_not_demote_a_favourite():
    users, items, values = choices()
    model = als(epochs=2).fit(Ratings.from_arrays(users, items, pd.Series(3**values, name="plays")))
    before, own = model.parameters.users.masses[4], items[users == 4]
    model.update(Ratings.from_arrays([4] * len(own), own, [1] * len(own)))
    assert model.parameters.users.masses[4] == pytest.approx(before)
    model.update(Ratings.from_arrays([4], own[:1], [1000]))
    assert model.parameters.users.masses[4] > before
