import logging

import numpy as np
import pytest

from gpucf import Ratings
from gpucf.errors import DataError
from tests.fpsgd.test_training import fpsgd
from tests.planted import planted, planted_triples
from tests.ranks.threads import run_ranks


def data_for(loss, **shape):
    if loss == "bpr":
        users, items, values = planted_triples(density=1.0, **shape)
        liked = values > np.quantile(values, 0.85)
        return Ratings.from_arrays(users[liked], items[liked])
    users, items, values = planted_triples(**shape)
    if loss == "kl":
        values = np.maximum(values, 0)
    elif loss in ("logistic", "hinge", "squared-hinge"):
        values = values > 3
    return Ratings.from_arrays(users, items, values.astype(np.float32))


METRICS = {
    "absolute": "mae",
    "kl": "kl",
    "logistic": "log_loss",
    "hinge": "accuracy",
    "squared-hinge": "accuracy",
    "bpr": "precision_at_10",
}


def gain_over_baseline(summary, metric):
    ratio = summary[f"test_{metric}"] / summary[f"baseline_{metric}"]
    return ratio if metric in ("accuracy", "precision_at_10") else 1 / ratio


@pytest.mark.parametrize(("loss", "metric"), METRICS.items())
def test_each_loss_beats_its_baseline_and_agrees_with_evaluate(loss, metric):
    train, test = data_for(loss).split(0.2)
    model = fpsgd(loss=loss).fit(train, test=test)
    assert gain_over_baseline(model.summary, metric) > 1.1
    assert model.evaluate(test)[metric] == pytest.approx(model.summary[f"test_{metric}"], rel=1e-3)


def learnt_score(loss, **options):
    """The held-out score of a short run, which must be well ahead of the baseline's."""
    density = {} if loss == "bpr" else {"density": 0.6}
    ratings = data_for(loss, users=200, items=100, rank=2, **density)
    summary = fpsgd(loss=loss, epochs=30, threads=1, **options).fit(ratings, test_size=0.3).summary
    assert gain_over_baseline(summary, METRICS[loss]) > 1.15, "no better than the baseline"
    return summary[f"test_{METRICS[loss]}"]


@pytest.mark.parametrize("loss", METRICS)
def test_each_loss_trains_on_every_device_and_on_several_ranks(device, loss):
    expected = pytest.approx(learnt_score(loss), rel=0.05)
    if device == "cpu":
        scores = run_ranks(2, lambda comm: learnt_score(loss, comm=comm))
        assert scores[0] == scores[1] == expected
    else:
        assert learnt_score(loss, device=device) == expected


@pytest.mark.parametrize("loss", METRICS)
def test_an_untrained_model_fails_that_check(loss):
    with pytest.raises(AssertionError, match="no better than the baseline"):
        learnt_score(loss, learning_rate=1e-9)


@pytest.mark.parametrize("loss", [*METRICS, "squared"])
def test_folded_in_users_score_nearly_as_well_as_trained_ones(loss):
    users, items, values = data_for(loss).to_arrays()
    late, held_out = users >= 240, np.random.default_rng(0).random(len(users)) < 0.25
    early, arriving, everyone, test = (
        Ratings.from_arrays(users[part], items[part], values[part])
        for part in (~late, late & ~held_out, ~(late & held_out), late & held_out)
    )
    metric = METRICS.get(loss, "rmse")
    folded = fpsgd(loss=loss).fit(early).update(arriving).evaluate(test)
    trained = fpsgd(loss=loss).fit(everyone).evaluate(test)
    assert folded[metric] == pytest.approx(trained[metric], rel=0.15)
    assert gain_over_baseline(folded | {f"test_{metric}": folded[metric]}, metric) > 1.1


def test_equal_values_are_trained_as_clicks_and_said_to_be(caplog):
    users, items, _ = data_for("bpr").to_arrays()
    with caplog.at_level(logging.INFO, "gpucf"):
        model = fpsgd(epochs=3).fit(Ratings.from_arrays(users, items, np.full(len(users), 5)))
    assert "ranking loss" in caplog.text
    assert model.predict(users, items).std() > 0.1


@pytest.mark.parametrize(
    ("loss", "values", "message"),
    [
        ("kl", [1, -2, 3], "0 or more.*-2"),
        ("logistic", [1, 2, 3], "two values.*include 2"),
        ("hinge", [1, 1, 1], "Every rating is 1"),
        ("squared", [4, 4, 4], "--loss bpr"),
    ],
)
def test_values_that_a_loss_cannot_take_are_refused(loss, values, message):
    with pytest.raises(DataError, match=message):
        fpsgd(loss=loss).fit(Ratings.from_arrays([1, 2, 3], [1, 2, 1], values))


def test_logistic_predicts_probabilities_for_zeros_and_ones():
    train, test = data_for("logistic").split(0.2)
    users, items, values = test.to_arrays()
    chances = fpsgd(loss="logistic").fit(train).predict(users, items)
    assert 0 < chances.min() < 0.1 < 0.9 < chances.max() < 1
    assert chances.mean() == pytest.approx(values.mean(), abs=0.03)


def test_logistic_keeps_up_with_its_baseline_when_one_class_is_rare():
    users, items, values = planted_triples(users=900, density=0.1, noise=1.0)
    ratings = Ratings.from_arrays(users, items, (values > 1) * 1.0)
    summary = fpsgd(loss="logistic").fit(ratings, test_size=0.3).summary
    assert summary["test_log_loss"] < 1.005 * summary["baseline_log_loss"]


@pytest.mark.parametrize("choices", [True, False])
@pytest.mark.parametrize("spread", [0, 0.5])
def test_kl_keeps_up_with_its_baseline_on_counts_that_are_mostly_zero(spread, choices):
    users, items, values = planted_triples(users=1000, density=0.3)
    counts = np.random.default_rng(0).poisson(np.exp(spread * (values - 3) - 2.3))
    ratings = Ratings.from_arrays(users, items, counts)
    summary = fpsgd(loss="kl", choices=choices).fit(ratings, test_size=0.3).summary
    assert summary["test_kl"] < 1.02 * summary["baseline_kl"]


@pytest.mark.parametrize("options", [{"loss": "kl"}, {"biases": False}], ids=str)
def test_factors_carry_a_mean_that_dwarfs_the_noise(options):
    users, items, values = planted_triples()
    summary = (
        fpsgd(**options)
        .fit(Ratings.from_arrays(users, items, values + 1000), test_size=0.2)
        .summary
    )
    assert summary["test_rmse"] < 1.02 * summary["baseline_rmse"]


def test_constraints_hold_in_the_trained_model():
    model = fpsgd(epochs=20, non_negative=True, l1=0.1, biases=False).fit(planted())
    factors = np.vstack([model.user_factors, model.item_factors])
    assert factors.min() == 0
    plain = fpsgd(epochs=20, non_negative=True, l1=1e-9, biases=False).fit(planted())
    assert (model.item_factors == 0).sum() > 2 * (plain.item_factors == 0).sum()
    product = model.user_factors[:50] @ model.item_factors[0]
    expected = np.clip(product, *model.trained.span)
    np.testing.assert_allclose(model.predict(np.arange(50), 0), expected, rtol=1e-5)


def test_users_with_one_click_each_train_with_no_options():
    model = fpsgd().fit(Ratings.from_arrays(np.arange(900), np.arange(900) ** 2 % 40))
    assert {epoch.phase for epoch in model.history} == {"train"}
