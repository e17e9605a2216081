"""One run must find its own penalty, whatever the noise, and still learn every rating."""

import numpy as np
import pytest

from gpucf import Ratings
from gpucf.fpsgd.trainer import FactorTrainer
from tests.fpsgd.test_training import fpsgd, rmse
from tests.planted import planted, planted_triples
from tests.ranks.threads import run_ranks


def test_with_no_options_there_is_one_run():
    history = fpsgd().fit(planted()).history
    assert [(e.phase, e.number) for e in history] == [("train", n + 1) for n in range(len(history))]


@pytest.mark.parametrize("epochs", [None, 60])
def test_the_penalty_follows_the_noise(epochs):
    quiet, loud = (fpsgd(epochs=epochs).fit(planted(noise=n), test_size=0.1) for n in (0.05, 1.0))
    assert 5 * quiet.parameters.user_regularization < loud.parameters.user_regularization
    assert quiet.summary["test_rmse"] < 0.1


@pytest.mark.parametrize("choices", [True, False])
@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_pure_noise_is_not_learnt(loss, choices):
    users, items, _ = planted_triples(users=600, density=0.6)
    values = np.random.default_rng(0).integers(0, 2, len(users))
    model = fpsgd(loss=loss, choices=choices).fit(
        Ratings.from_arrays(users, items, values), test_size=0.3
    )
    assert model.summary["test_rmse"] < 1.005 * model.summary["baseline_rmse"]


@pytest.mark.parametrize("epochs", [6, 20, 30, 40])
def test_a_run_too_short_to_find_the_signal_does_not_end_in_the_noise(epochs):
    summary = fpsgd(epochs=epochs).fit(Ratings.from_arrays(*tastes(700)), test_size=0.3).summary
    assert summary["test_rmse"] < 1.01 * summary["baseline_rmse"]


def test_penalties_that_are_given_stay_and_end_the_run_before_it_overfits():
    options = {"regularization": 0.002, "prior": 10, "factors": 64}
    free, full = (
        fpsgd(epochs=n, **options).fit(planted(noise=1.0), test_size=0.2) for n in (None, 80)
    )
    assert (free.parameters.user_regularization, free.parameters.prior) == (0.002, 10)
    assert free.summary["test_rmse"] < min(full.summary["test_rmse"], free.summary["baseline_rmse"])


def test_the_slice_is_held_out_for_half_of_the_run_and_then_learnt(monkeypatch, device):
    ratings, trained, one_pass = planted(users=100), [], FactorTrainer._pass

    def counting(trainer, epoch, blocks, step_sizes):
        """With so low an intercept, the absolute loss is about that much for each rating."""
        still = step_sizes._replace(rate=0.0, bias_rate=0.0, intercept=-1e5)
        trained.append(round(one_pass(trainer, epoch, blocks, still) / 1e5))
        return one_pass(trainer, epoch, blocks, step_sizes)

    monkeypatch.setattr(FactorTrainer, "_pass", counting)
    fpsgd(loss="absolute", epochs=4, choices=False, device=device).fit(ratings)
    assert 0.85 * len(ratings) < trained[0] == trained[1] < 0.95 * len(ratings)
    assert trained[2:] == [len(ratings)] * 2


def tastes(users=1500):
    """People choose among the items of their kind, and rate by it, though they rate few."""
    random = np.random.default_rng(0)
    kinds, liking = np.arange(users) % 4, random.normal(0, 0.7, (4, 80))
    chances = np.where(kinds[:, None] == np.arange(80) % 4, 0.4, 0.04)
    users, items = np.nonzero(random.random(chances.shape) < chances)
    return users, items, 3 + liking[kinds[users], items] + random.normal(0, 1, len(users))


def test_what_users_chose_improves_their_predictions_on_every_device_and_rank_count(device):
    def error(**options):
        model = fpsgd(threads=1, epochs=30, **options)
        return model.fit(Ratings.from_arrays(*tastes()), test_size=0.3).summary["test_rmse"]

    alone = error()
    assert alone < 0.99 * error(choices=False)
    others = (
        run_ranks(3, lambda comm: error(comm=comm)) if device == "cpu" else [error(device=device)]
    )
    assert others == pytest.approx([alone] * len(others), rel=0.01)


def test_fold_in_gives_a_new_user_the_same_prior():
    users, items, values = tastes()
    late, held_out = users >= 1000, np.random.default_rng(1).random(len(users)) < 0.4
    early, arriving, everyone, test = (
        Ratings.from_arrays(users[part], items[part], values[part])
        for part in (~late, late & ~held_out, ~(late & held_out), late & held_out)
    )
    folded, plain = (
        rmse(fpsgd(choices=on).fit(early).update(arriving), test) for on in (True, False)
    )
    assert folded < min(0.99 * plain, 1.02 * rmse(fpsgd().fit(everyone), test))
