import json

import numpy as np
import pytest

import gpucf
from gpucf.errors import RegressionError
from tests.fpsgd.test_losses import data_for
from tests.fpsgd.test_training import fpsgd
from tests.planted import FACTORS, planted, planted_triples, write_csv
from tests.ranks.models import small
from tests.ranks.threads import run_ranks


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
    train, test = ratings.split(0.05)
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


def export(rows=slice(None), change=lambda times: times):
    """A year of ratings in time order, in which every user and item is active all year."""
    users, items, values = planted_triples()
    order = np.random.default_rng(0).permutation(len(users))
    times = change(1.7e9 + np.linspace(0, 365 * 86400, len(users)))
    columns = (column[rows] for column in (users[order], items[order], values[order]))
    return gpucf.Ratings.from_arrays(*columns, timestamps=None if times is None else times[rows])


def publish_over(path, old, new, test_size=0.1):
    fpsgd(epochs=2).fit(old, test_size=0.1).save(path)
    model = fpsgd(epochs=2).fit(new, test_size=test_size)
    return gpucf.publish(model, path, new.split(test_size)[1], 1.0)


def mistyped(times):
    return np.where(np.arange(len(times)) % 50 == 0, times * 2, times)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (export(), export(slice(8400)), r"2\d% fewer"),
        (export(change=lambda _: None), export(slice(9300), lambda _: None), r"1\d% fewer"),
        (export(), export(slice(-400)), "older.*2024-10-3.*2024-11-1"),
        (export(slice(400, None)), export(slice(-400)), "older"),
        (export(change=mistyped), export(slice(-400), mistyped), "older"),
        (export(), export(slice(-400), lambda times: 1000 * times), "older"),
    ],
)
def test_data_that_has_shrunk_or_grown_older_is_refused(tmp_path, old, new, cause):
    with pytest.raises(RegressionError, match=f"{cause}.*leave out max_regression"):
        publish_over(tmp_path / "model.npz", old, new)


@pytest.mark.parametrize(
    ("old", "new", "test_size"),
    [
        (export(), export(), 0.3),
        (export(slice(-400)), export(slice(400, None)), 0.1),  # a window that moves on
        (export(slice(5000, None)), export(), 0.1),  # older history is added
        (export(), export().select(export().user_rows() % 20 > 0), 0.1),  # some users leave
        (export(slice(-200), mistyped), export(), 0.1),
        (export(), export(change=lambda _: None), 0.1),
        (export(change=lambda times: 1e6 * times), export(), 0.1),
    ],
)
def test_data_that_is_as_fresh_is_published(tmp_path, old, new, test_size):
    assert publish_over(tmp_path / "model.npz", old, new, test_size)["comparison"]


@pytest.mark.parametrize("in_parts", [False, True])
def test_several_ranks_find_the_same_times_and_publish_together(tmp_path, in_parts):
    path, ratings = tmp_path / "model.npz", export()
    small(epochs=2).fit(ratings, test_size=0.1).save(path)
    expected = gpucf.load(path).trained.latest_times

    def work(comm):
        own = ratings.select(np.arange(len(ratings)) % 2 == comm.rank) if in_parts else ratings
        model = small(epochs=2, comm=comm).fit(own, test_size=0.1)
        return gpucf.publish(model, path, ratings.split(0.1)[1], 1.0)

    first, second = run_ranks(2, work)
    assert first == second != {}
    assert gpucf.load(path).summary["ranks"] == 2
    assert gpucf.load(path).trained.latest_times == expected != []


def test_an_updated_model_without_seen_lists_is_still_compared_fairly(tmp_path):
    path, ratings = tmp_path / "model.npz", planted()
    model, test = fpsgd(epochs=2).fit(ratings, test_size=0.1), ratings.split(0.1)[1]
    model.save(path, seen=False)
    is_folded = test.user_rows() < 100
    gpucf.update_file(path, test.select(is_folded))
    assert gpucf.publish(model, path, test, 0)["comparison"]["pairs"] == (~is_folded).sum()


def test_an_export_that_lacks_what_updates_brought_is_refused(tmp_path):
    path, model = tmp_path / "model.npz", fpsgd(epochs=2).fit(export(slice(8000)), test_size=0.1)
    model.save(path)
    gpucf.update_file(path, export(slice(8000, None)))
    with pytest.raises(RegressionError, match="fewer"):
        gpucf.publish(model, path, max_regression=1)
