"""Ids that have features and no ratings, through training, serving, updates and files."""

import numpy as np
import pandas as pd
import pytest

import gpucf
from gpucf import Ratings
from gpucf.errors import DataError, OptionError
from tests.planted import FACTORS, write_csv
from tests.ranks.threads import run_ranks

USERS, ITEMS, KINDS = 300, 120, 4
NEW_ITEMS, NEW_USERS = np.arange(0, ITEMS, 5), np.arange(0, USERS, 7)
each_algorithm = pytest.mark.parametrize("algorithm", ["fpsgd", "als"])


def everything():
    """People mostly choose, and prefer, the items of their own kind."""
    random = np.random.default_rng(0)
    is_own = np.arange(USERS)[:, None] % KINDS == np.arange(ITEMS) % KINDS
    users, items = np.nonzero(random.random(is_own.shape) < np.where(is_own, 0.5, 0.08))
    return users, items, (2.5 + 1.5 * is_own[users, items] + random.normal(0, 0.4, len(users)))


def part(is_new=False):
    users, items, values = everything()
    chosen = (np.isin(items, NEW_ITEMS) | np.isin(users, NEW_USERS)) == is_new
    return users[chosen], items[chosen], values[chosen]


def item_table(ids=range(ITEMS)):
    return pd.DataFrame({"item": ids, "tags": [f"kind{i % KINDS}|shelf{i % 3}" for i in ids]})


def user_table(ids=range(USERS)):
    return pd.DataFrame({"user": ids, "country": [f"c{user % KINDS}" for user in ids]})


def trained(algorithm, test=None, items=None, **options):
    make = {"fpsgd": gpucf.FPSGD, "als": gpucf.ALS}[algorithm]
    model = make(**{"factors": FACTORS, "device": "cpu", "threads": 1} | options)
    ratings = Ratings.from_arrays(*part()[: 3 if algorithm == "fpsgd" else 2])
    items = item_table() if items is None else items
    return model.fit(ratings, test=test, item_features=items, user_features=user_table())


def own_kind_share(model, users, allow):
    lists = model.recommend(users, n=3, allow=allow)[0].astype(int)
    return np.mean(lists % KINDS == np.asarray(users)[:, None] % KINDS)


@each_algorithm
def test_new_ids_are_listed_and_given_neighbours(algorithm, device, tmp_path):
    trained(algorithm, device=device, epochs=12).save(tmp_path / "model.npz")
    model = gpucf.load(tmp_path / "model.npz", device="cpu")
    assert own_kind_share(model, np.arange(USERS), NEW_ITEMS) > 0.95
    assert own_kind_share(model, NEW_USERS, None) > 0.95
    assert (model.similar_items(5, n=5)[0] % KINDS == 1).all()
    assert (model.similar_users(7, n=5)[0] % KINDS == 3).all()
    assert (model.recommend_from([5, 25], n=3)[0] % KINDS == 1).all()


def test_new_ids_are_predicted_and_scored_alike_on_any_number_of_ranks():
    test = Ratings.from_arrays(*part(is_new=True))
    alone = trained("fpsgd", test)
    assert alone.summary["test_rmse"] < 0.7 * alone.summary["baseline_rmse"]
    assert alone.evaluate(test)["rmse"] == pytest.approx(alone.summary["test_rmse"], rel=1e-4)
    for model in run_ranks(3, lambda comm: trained("fpsgd", test, comm=comm)):
        assert model.summary["test_rmse"] == pytest.approx(alone.summary["test_rmse"], rel=0.03)
        assert model.evaluate(test)["rmse"] == pytest.approx(model.summary["test_rmse"], rel=1e-4)
        users, items, _ = part()
        assert not set(model.recommend(1, n=ITEMS)[0]) & set(items[users == 1])


@each_algorithm
def test_an_update_brings_ids_as_training_would_have(algorithm):
    rated = np.setdiff1d(np.arange(ITEMS), NEW_ITEMS)
    model, whole = trained(algorithm, items=item_table(rated)), trained(algorithm)
    model.update(Ratings.from_arrays([1, 1], [2, 3], [4, 4] if algorithm == "fpsgd" else None))
    before, seen = model.predict(1, rated), model.recommend(1, n=ITEMS)[0]
    model.update(item_features=item_table(), user_features=user_table([1000, 1001]))
    assert model.summary["updates"][-1]["new_items"] == len(NEW_ITEMS)
    np.testing.assert_array_equal(model.predict(1, rated), before)
    assert set(model.recommend(1, n=ITEMS)[0]) == {*seen, *NEW_ITEMS}
    assert np.corrcoef(model.predict(2, NEW_ITEMS), whole.predict(2, NEW_ITEMS))[0, 1] > 0.98
    assert own_kind_share(model, [1000, 1001], None) == 1


@each_algorithm
def test_a_first_rating_adds_to_the_features_and_counts_once(algorithm):
    model, users = trained(algorithm), np.arange(1, 7)
    guessed = model.predict(users, 5)
    first = Ratings.from_arrays([1], [5], [4] if algorithm == "fpsgd" else None)
    once = model.update(first).predict(users, 5)
    assert np.corrcoef(guessed, once)[0, 1] > 0.9 and not np.array_equal(guessed, once)
    again = model.update(first, item_features=item_table()).predict(users, 5)
    np.testing.assert_allclose(again, once, rtol=1e-5, atol=1e-6)


def test_what_cannot_use_features_says_so():
    ratings = Ratings.from_arrays(*part())
    with pytest.raises(OptionError, match="coclustering cannot use item_features"):
        gpucf.CoClustering().fit(ratings, item_features=item_table())
    with pytest.raises(DataError, match="names none of the items"):
        trained("als", items=item_table(range(1000, 1020)))
    with pytest.raises(OptionError, match="trained without item_features"):
        gpucf.FPSGD(factors=FACTORS, epochs=1).fit(ratings).update(item_features=item_table())


def test_a_checkpoint_is_of_one_table(tmp_path, caplog):
    def interrupt(epoch):
        if epoch.number == 2:
            raise InterruptedError

    model = gpucf.FPSGD(factors=FACTORS, checkpoint=tmp_path / "c", checkpoint_interval=0)
    ratings = Ratings.from_arrays(*part())
    with pytest.raises(InterruptedError):
        model.fit(ratings, item_features=item_table(), on_epoch=interrupt)
    model.fit(ratings, item_features=item_table().assign(tags=["a", "b"] * (ITEMS // 2)))
    assert "table of item features has changed" in caplog.text


def test_the_commands_take_tables(command, tmp_path):
    ratings, model = write_csv(tmp_path / "ratings.csv", *part()), tmp_path / "model.npz"
    item_table().to_csv(items := tmp_path / "items.csv", index=False)
    item_table([500, 501]).to_csv(more := tmp_path / "more.csv", index=False)
    words = "--item-features", items, "--factors", FACTORS
    status, _, err = command("train", ratings, *words, "--output", model)
    assert status == 0 and '"tags"' in err
    status, out, _ = command("update", model, "--item-features", more, "--output", model)
    assert status == 0 and "2 new items" in out
    assert gpucf.load(model).recommend([1, 4], n=1, allow=[500, 501])[0].tolist() == [[501], [500]]
    assert command("train", ratings, *words, "--output", items)[0] != 0


@pytest.mark.parametrize("options", [{"biases": False}, {"loss": "kl"}], ids=str)
def test_validation_on_new_ids_does_not_stop_the_run(options):
    rest, known = Ratings.from_arrays(*part()).split(0.2)
    columns = zip(known.to_arrays(), part(is_new=True), strict=True)
    validation = Ratings.from_arrays(*map(np.concatenate, columns))
    model = gpucf.FPSGD(factors=FACTORS, **options)
    scores = model.fit(rest, validation=validation, item_features=item_table()).evaluate(known)
    assert scores["rmse"] < 0.7 * scores["baseline_rmse"]


def test_a_user_with_features_alone_can_teach_a_new_item():
    model = trained("fpsgd").update(Ratings.from_arrays([7, 7], [900, 901], [4, 2]))
    assert model.predict(7, 900) > model.predict(7, 901)


@each_algorithm
def test_features_may_come_before_or_after_the_ratings(algorithm):
    first = Ratings.from_arrays([1, 2000], [901, 905], [4, 4] if algorithm == "fpsgd" else None)
    table, users = item_table([901, 905]), [1, 2, 3, 2000]
    early = trained(algorithm).update(first, item_features=table)
    late = trained(algorithm).update(first).update(item_features=table)
    np.testing.assert_allclose(late.predict(users, 901), early.predict(users, 901), atol=1e-5)


def test_a_table_of_the_other_side_is_refused():
    with pytest.raises(DataError, match="--user-features"):
        trained("als", items=user_table())
