from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gpucf
from gpucf import FPSGD, Ratings
from gpucf.errors import DataError, OptionError, TooLargeError, TrainingError
from gpucf.fpsgd.losses import LOSSES
from tests.planted import FACTORS, planted, planted_triples


def fpsgd(**options):
    return FPSGD(**{"factors": FACTORS, "device": "cpu", "threads": 2} | options)


def rmse(model, ratings):
    users, items, values = ratings.to_arrays()
    return np.sqrt(np.mean((model.predict(users, items) - values) ** 2))


def test_defaults_come_near_the_planted_noise_and_report_the_true_error():
    train, test = planted(noise=0.3).split(0.1)
    model = fpsgd().fit(train, test=test)
    assert model.summary["test_rmse"] == pytest.approx(rmse(model, test), rel=1e-5)
    assert model.summary["test_rmse"] < 0.38 < 0.75 < model.summary["baseline_rmse"]
    assert model.summary["ratings"] == len(train) == model.trained.user_counts.sum()


def test_the_test_ratings_never_steer_training():
    train, test = planted().split(0.1)
    users, items, values = test.to_arrays()
    models = [
        fpsgd().fit(train, test=held_out)
        for held_out in (None, test, Ratings.from_arrays(users, items, values[::-1] + 9))
    ]
    for model in models[1:]:
        np.testing.assert_array_equal(model.user_factors, models[0].user_factors)


def test_one_seed_gives_one_model_in_any_row_order():
    users, items, values = planted_triples()
    shuffled = np.random.default_rng(0).permutation(len(users))
    first = fpsgd(epochs=5).fit(Ratings.from_arrays(users, items, values))
    again = fpsgd(epochs=5).fit(
        Ratings.from_arrays(users[shuffled], items[shuffled], values[shuffled])
    )
    np.testing.assert_equal(again.parameters.arrays(), first.parameters.arrays())


@pytest.mark.parametrize(
    "option",
    [
        {"seed": 1},
        {"epochs": 6},
        {"learning_rate": 0.02},
        {"regularization": 0.2},
        {"user_regularization": 0.2},
        {"item_regularization": 0.2},
        {"prior": 0},
        {"biases": False},
        {"schedule": "dynamic"},
        {"l1": 0.01, "non_negative": True},
    ],
    ids=str,
)
def test_every_option_has_an_effect(option):
    plain, changed = (fpsgd(**{"epochs": 5} | extra).fit(planted()) for extra in ({}, option))
    assert np.isfinite(changed.item_factors).all()
    assert not np.array_equal(changed.item_factors, plain.item_factors)


def test_epochs_alone_means_exactly_that_many_passes():
    history = fpsgd(epochs=7).fit(planted()).history
    assert [(epoch.phase, epoch.number) for epoch in history] == [("train", n) for n in range(1, 8)]


def test_validation_stops_early_and_keeps_the_best_epoch():
    train, validation = planted(noise=1.0).split(0.3)
    options = {"epochs": 200, "regularization": 0.001, "learning_rate": 0.04, "prior": 0}
    model = fpsgd(**options).fit(train, validation=validation)
    errors = [epoch.validation["rmse"] for epoch in model.history]
    assert model.summary["epochs"] == np.argmin(errors) + 1 < len(errors) < 200
    assert rmse(model, validation) == pytest.approx(min(errors), rel=1e-5)


@pytest.mark.parametrize(("scale", "shift"), [(25, 0), (1e-3, 0), (1, -3), (100, 5000)])
def test_the_rating_scale_makes_no_difference(scale, shift):
    users, items, values = planted_triples()
    errors = [
        fpsgd(epochs=15)
        .fit(Ratings.from_arrays(users, items, v), test_size=0.1)
        .summary["test_rmse"]
        for v in (values, values * scale + shift)
    ]
    assert errors[1] / scale == pytest.approx(errors[0], rel=0.01)
    assert errors[0] < 0.6  # biases alone give 0.84


def test_play_counts_with_a_heavy_tail_do_no_worse_than_the_mean():
    users, items, values = planted_triples(users=600)
    train, test = Ratings.from_arrays(users, items, np.exp(1.5 * values).round()).split(0.2)
    of_the_mean = np.sqrt(np.mean((test.matrix.values - train.matrix.values.mean()) ** 2))
    assert rmse(fpsgd().fit(train), test) <= of_the_mean


@pytest.mark.parametrize("wild", [25, 9999, -1e9])
def test_one_wild_rating_does_not_spoil_the_rest(wild):
    users, items, values = planted_triples()
    test = Ratings.from_arrays(users[1::10], items[1::10], values[1::10])
    values[0] = wild
    train = Ratings.from_arrays(*(np.delete(a, np.s_[1::10]) for a in (users, items, values)))
    assert rmse(fpsgd().fit(train), test) < 0.5


@pytest.mark.parametrize("mean", [4, -6])
def test_factors_that_carry_the_mean_stay_stable_with_few_items(device, mean):
    users, items, values = planted_triples(users=1500, items=6, density=0.9)
    ratings = Ratings.from_arrays(users, items, values - 3 + mean)
    model = fpsgd(biases=False, epochs=5, device=device).fit(ratings)
    assert rmse(model, ratings) < values.std()


def test_divergence_names_the_epoch_and_leaves_the_model_as_it_was(device):
    model = fpsgd(epochs=2, device=device).fit(planted(users=60))
    before = model.user_factors.copy()
    model.learning_rate = 50.0
    with pytest.raises(TrainingError, match=r"epoch \d.*--learning-rate"):
        model.fit(planted(users=60))
    np.testing.assert_array_equal(model.user_factors, before)


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5), st.integers(-3, 9)), min_size=1))
def test_any_tiny_table_gives_finite_predictions_in_its_range(rows):
    ratings = Ratings.from_arrays(*map(list, zip(*rows, strict=True)))
    low, high = ratings.matrix.values.min(), ratings.matrix.values.max()
    if low == high <= 0:
        with pytest.raises(DataError, match="none is a click"):
            fpsgd().fit(ratings)
        return
    predictions = fpsgd().fit(ratings).predict([0, 1, 2, 77], [0, 3, 88, 1])
    assert np.isfinite(predictions).all()
    assert low == high or low <= predictions.min() <= predictions.max() <= high


@pytest.mark.parametrize(
    "option",
    [{"factors": 0}, {"factors": 1025}, {"epochs": 2.5}, {"learning_rate": np.nan}, {"seed": -1}],
    ids=str,
)
def test_an_impossible_option_is_refused_by_name(option):
    with pytest.raises(OptionError, match=next(iter(option))):
        FPSGD(**option)


def test_too_large_a_job_states_need_and_free_memory(monkeypatch):
    ratings = planted()
    monkeypatch.setattr(gpucf.resources, "free_memory", lambda: 1e6)
    with pytest.raises(TooLargeError, match=r"needs about .* is free.*--factors"):
        fpsgd(factors=1024, epochs=1).fit(ratings)


def test_held_out_ratings_must_exist():
    with pytest.raises(DataError, match="no test ratings"):
        fpsgd().fit(planted(users=3, items=4, density=1), test_size=1e-9)


def test_a_default_rate_that_diverges_is_lowered(monkeypatch):
    monkeypatch.setitem(LOSSES, "squared", replace(LOSSES["squared"], rate=4.0))
    model = fpsgd(epochs=30).fit(planted(), test_size=0.1)
    assert model.parameters.learning_rate < 1
    assert model.summary["test_rmse"] < model.summary["baseline_rmse"]


def test_held_out_pairs_that_are_trained_on_neither_steer_nor_count():
    train, held_out = planted().split(0.2)
    mixed = planted().select(planted().user_rows() < 150)
    clean = held_out.select(held_out.user_rows() < 150)
    for role in ("validation", "test"):
        found, expected = (fpsgd(epochs=2).fit(train, **{role: part}) for part in (mixed, clean))
        assert getattr(found.history[-1], role) == getattr(expected.history[-1], role)
    with pytest.raises(DataError, match="leaves none to score"):
        fpsgd(epochs=2).fit(planted(), validation=planted(), test_size=0.5)


def test_pairs_that_a_warm_start_has_learnt_are_not_scored():
    old = fpsgd(epochs=30).fit(planted(), test_size=0.3)
    model = fpsgd(seed=1).fit(planted(), test_size=0.3, warm_start=old)
    fair = planted().split(0.3)[1].split(0.3, seed=1)[1]
    assert model.summary["test_rmse"] == pytest.approx(rmse(model, fair), rel=1e-5)
    old = fpsgd(epochs=2).fit(planted())
    assert "test_rmse" not in fpsgd().fit(planted(), test_size=0.3, warm_start=old).summary


def test_a_test_split_that_cannot_be_ranked_is_refused_before_training():
    clicks, epochs = Ratings.from_arrays(np.arange(100), np.arange(100) % 7), []
    with pytest.raises(DataError, match="no ranking can be scored"):
        fpsgd().fit(clicks, test_size=0.2, on_epoch=epochs.append)
    assert not epochs
