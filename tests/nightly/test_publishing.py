import json

import pytest

import gpucf
from gpucf.errors import RegressionError
from tests.fpsgd.test_losses import data_for
from tests.fpsgd.test_training import fpsgd
from tests.planted import FACTORS, planted, planted_triples, write_csv


@pytest.fixture
def train(command, tmp_path):
    ratings = write_csv(tmp_path / "ratings.csv", *planted_triples(users=600, noise=0.8))
    fixed = ["--factors", FACTORS, "--device", "cpu", "--output", tmp_path / "model.npz"]
    return lambda *flags: command("train", ratings, *fixed, "--test-size", 0.3, *flags)


def test_a_worse_model_is_refused_and_the_old_one_kept(train, tmp_path):
    assert train("--max-regression", 0.01)[0] == 0
    before = (tmp_path / "model.npz").read_bytes()
    status, _, errors = train("--max-regression", 0.01, "--epochs", 1)
    assert status == 1
    assert "old model is kept" in errors
    assert (tmp_path / "model.npz").read_bytes() == before
    assert train("--max-regression", 1, "--epochs", 1)[0] == 0
    assert (tmp_path / "model.npz").read_bytes() != before


@pytest.mark.parametrize("flags", [[], ["--no-seen"]])
def test_pairs_that_the_old_model_trained_on_do_not_count(train, flags):
    train(*flags)
    status, out, _ = train("--max-regression", 0.03, "--seed", 1, "--json")
    summary = json.loads(out)
    assert status == 0
    assert summary["comparison"]["pairs"] == pytest.approx(summary["ratings"] / 0.7 * 0.09, rel=0.1)


def test_nothing_is_replaced_without_a_fair_comparison(tmp_path):
    ratings, path = planted(), tmp_path / "model.npz"
    train, test = ratings.split(0.1)
    model = fpsgd(epochs=2).fit(train)
    fpsgd(epochs=2).fit(ratings).save(path)
    with pytest.raises(RegressionError, match="Only 0 of"):
        gpucf.publish(model, path, test, 0.5)
    model.save(path, seen=False)
    with pytest.raises(RegressionError, match="--no-seen"):
        gpucf.publish(model, path, test, 0.5)


def test_click_models_are_compared_by_their_lists(tmp_path):
    train, test = data_for("bpr").split(0.2)
    good, poor = fpsgd(epochs=30).fit(train), fpsgd(epochs=1, learning_rate=1e-6).fit(train)
    assert gpucf.publish(poor, tmp_path / "model.npz", test, 0.05) == {}
    assert gpucf.publish(good, tmp_path / "model.npz", test, 0.05)["comparison"]["regression"] < 0
    with pytest.raises(RegressionError, match="ndcg_at_10"):
        gpucf.publish(poor, tmp_path / "model.npz", test, 0.05)


def test_a_model_of_an_export_that_was_cut_short_is_refused(tmp_path):
    ratings = planted()
    fpsgd(epochs=2).fit(ratings, test_size=0.1).save(tmp_path / "model.npz")
    train, test = ratings.select(ratings.user_rows() < 150).split(0.1)
    with pytest.raises(RegressionError, match=r"lacks users that had \d\d%"):
        gpucf.publish(fpsgd(epochs=9).fit(train), tmp_path / "model.npz", test, 0.02)
