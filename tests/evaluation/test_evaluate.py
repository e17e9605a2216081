import numpy as np
import pytest
from sklearn import metrics

import gpucf
from gpucf import Ratings
from gpucf.errors import DataError, OptionError
from gpucf.trained.origin import Origin
from tests.planted import FACTORS
from tests.serving.test_recommend import all_scores
from tests.trained_models import KINDS, RATED, held_out, ratings_of, trained, triples


def least_liked():
    return np.nextafter(np.float32(trained().trained.liking.cutoff), np.float32(9))


def by_scikit_learn(scores, train, test, n, least):
    (users, items, _), (test_users, test_items, values) = train.to_arrays(), test.to_arrays()
    scores, truth = scores.copy(), np.zeros(scores.shape, bool)
    scores[users, items], truth[test_users, test_items] = -1e9, values >= least
    scores, truth = scores[truth.any(axis=1)], truth[truth.any(axis=1)]
    listed = scores >= np.sort(scores)[:, [-n]]
    return {
        f"precision_at_{n}": metrics.precision_score(truth, listed, average="samples"),
        f"recall_at_{n}": metrics.recall_score(truth, listed, average="samples"),
        f"ndcg_at_{n}": metrics.ndcg_score(truth, scores, k=n),
    }


@pytest.mark.parametrize("options", [{}, {"n": 3, "relevant": 4}])
def test_ranking_metrics_agree_with_scikit_learn(options, monkeypatch):
    monkeypatch.setattr("gpucf.trained.seen.BATCH_ENTRIES", 5000)
    model, parts = trained(), ratings_of().split(0.2)
    report, settings = model.evaluate(parts[1], **options), options.values() or [10, least_liked()]
    popularity = np.tile(model.trained.item_counts - np.arange(120) / 1000, (300, 1))
    for prefix, scores in ("", all_scores(model)), ("baseline_", popularity):
        for name, value in by_scikit_learn(scores, *parts, *settings).items():
            assert report[prefix + name] == pytest.approx(value)


def test_known_and_unknown_ids_are_scored_apart():
    users, items, values = held_out().to_arrays()
    users[:30], items[30:50] = users[:30] + 1000, items[30:50] + 1000
    report = trained().evaluate(Ratings.from_arrays(users, items, values))
    predictions = trained().predict(users, items)
    parts = (
        (report, slice(None)),
        (report["unknown"], slice(50)),
        (report["known"], slice(50, None)),
    )
    for scores, part in parts:
        pair = values[part], predictions[part]
        assert scores["pairs"] == len(values[part])
        assert scores["rmse"] == pytest.approx(metrics.root_mean_squared_error(*pair))
        assert scores["mae"] == pytest.approx(metrics.mean_absolute_error(*pair))
    assert report["unknown"]["ranked_users"] == len(set(users[:30][values[:30] >= least_liked()]))
    assert report["unknown"]["rmse"] == report["unknown"]["baseline_rmse"]


def test_it_repeats_the_score_that_training_reported(kind):
    model = trained(kind)
    report, name = (
        model.evaluate(held_out(kind)),
        "precision_at_10" if kind not in RATED else "rmse",
    )
    assert report[name] == pytest.approx(
        model.summary[f"test_{name}"], rel=1e-2 if kind not in RATED else 1e-4
    )
    assert report[f"baseline_{name}"] == pytest.approx(model.summary[f"baseline_{name}"], rel=1e-2)
    assert ("rmse" in report) == (kind in RATED)


def test_training_pairs_are_named_and_kept_out_of_the_ranking(caplog):
    whole, honest = trained().evaluate(ratings_of()), trained().evaluate(held_out())
    assert "flatters" in caplog.text
    assert whole["rmse"] < whole["untrained"]["rmse"] == honest["rmse"]
    assert whole["ndcg_at_10"] == honest["ndcg_at_10"]
    assert "untrained" not in honest


def test_a_list_longer_than_the_catalogue_misses_in_its_empty_places():
    report = trained().evaluate(held_out(), n=1000, relevant=0)
    assert report["recall_at_1000"] == 1
    assert report["precision_at_1000"] == pytest.approx(
        len(held_out()) / report["ranked_users"] / 1000
    )


def test_without_seen_lists_there_is_no_ranking():
    rated, clicked = (
        type(m).from_trained(m.trained.without_seen(), Origin(), "cpu", None)
        for m in map(trained, ("fpsgd", "clicks"))
    )
    assert "precision_at_10" not in rated.evaluate(held_out())
    with pytest.raises(DataError, match="--no-seen"):
        clicked.evaluate(held_out("clicks"))


def test_two_classes_have_their_own_metrics_and_only_likes_are_hits():
    users, items, values = triples()
    train, test = Ratings.from_arrays(users, items, values > 3).split(0.2)
    model = gpucf.FPSGD(factors=FACTORS, loss="logistic", epochs=30).fit(train)
    report = model.evaluate(test)
    assert report["log_loss"] < report["baseline_log_loss"]
    assert report == model.evaluate(test, relevant=1) != model.evaluate(test, relevant=0)
    with pytest.raises(DataError, match="only two values, here 0 and 1"):
        model.evaluate(held_out())


def test_cross_validation_tests_each_rating_once_and_leaves_the_model_alone():
    model = trained()
    held, report = model.trained, model.cross_validate(ratings_of(), folds=3)
    assert model.trained is held
    assert sum(fold["pairs"] for fold in report["folds"]) == len(ratings_of())
    errors = [fold["rmse"] for fold in report["folds"]]
    assert (report["rmse"], report["spread"]["rmse"]) == pytest.approx(
        (np.mean(errors), np.std(errors, ddof=1))
    )
    with pytest.raises(OptionError, match="either"):
        model.cross_validate(ratings_of(), folds=3, split="time")


@pytest.mark.parametrize("split", ["random", "time", "user"])
def test_one_split_of_each_kind(split):
    times = np.random.default_rng(0).permutation(len(triples()[0]))
    ratings = Ratings.from_arrays(*triples(), timestamps=times)
    train, test = ratings.split(0.25, by=split)
    report = KINDS["fpsgd"]().cross_validate(ratings, split=split, test_size=0.25)
    assert report == KINDS["fpsgd"]().fit(train).evaluate(test)
