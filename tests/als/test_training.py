from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gpucf
from gpucf import Ratings, resources
from gpucf.als import plan
from gpucf.als.parameters import prior_shares
from gpucf.errors import DataError, OptionError, TooLargeError
from gpucf.trained.parameters import CONFIDENCES
from tests.als.tastes import ITEMS, USERS, als, choices, clicks, fpsgd, stars
from tests.ranks.models import assert_same_model
from tests.ranks.threads import run_ranks


def scores(model):
    return model.user_factors.astype(float) @ model.item_factors.T


def solved_users(model):
    """Less the share of the mean user that each one has."""
    learnt = model.parameters
    return model.user_factors - prior_shares(learnt.users.clicks) * learnt.mean_user


def dense_loss_terms(model):
    """The weights of clicks and of all cells, and the penalties, from the definition."""
    learnt, seen = model.parameters, model.trained.seen
    table = np.zeros((USERS, ITEMS))
    owners = np.repeat(np.arange(USERS), np.diff(seen.offsets))
    table[owners, seen.items] = CONFIDENCES[model.trained.seen_codes]
    user_weights = learnt.user_rule.weights(table.sum(axis=1)).astype(float)
    item_weights = learnt.item_rule.weights(table.sum(axis=0)).astype(float)
    cells = np.outer(user_weights, item_weights)
    clicked = table * cells
    unclicked = learnt.unclicked_weight * clicked.sum() / cells.sum() * cells
    return clicked, unclicked, learnt.regularization * (clicked + unclicked)


def dense_solutions(clicked, unclicked, penalties, others):
    matrices = np.einsum("ri,ik,il->rkl", clicked + unclicked, others, others)
    share = np.sqrt(len(clicked) / len(others))
    matrices += share * penalties.sum(axis=1)[:, None, None] * np.eye(others.shape[1])
    return np.linalg.solve(matrices, (clicked @ others)[..., None])[..., 0]


def test_training_ends_where_the_dense_equations_hold(device):
    model = als(device=device, factors=6, epochs=25, regularization=0.01).fit(stars())
    terms, (p, q) = dense_loss_terms(model), (solved_users(model), model.item_factors)
    np.testing.assert_allclose(dense_solutions(*terms, q.astype(float)), p, atol=2e-3)
    turned = (term.T for term in terms)
    np.testing.assert_allclose(dense_solutions(*turned, p.astype(float)), q, atol=3e-2)


@pytest.mark.parametrize("make", [gpucf.ALS, gpucf.FPSGD, gpucf.CoClustering])
def test_lists_with_no_options_are_far_better_than_popularity(make):
    summary = make(device="cpu").fit(stars(), test_size=0.2).summary
    assert summary["test_ndcg_at_10"] > 1.8 * summary["baseline_ndcg_at_10"]


def test_one_run_finds_a_penalty_as_good_as_a_grid_does():
    def ndcg(**options):
        return als(factors=32, **options).fit(clicks(), test_size=0.2).summary["test_ndcg_at_10"]

    grid = [ndcg(epochs=8, regularization=0.003 * 2**step) for step in range(6)]
    assert ndcg() > 0.96 * max(grid) > min(grid)


def test_a_guess_that_is_far_too_low_still_ends_near_popularity(monkeypatch):
    random = np.random.default_rng(0)
    users, items = np.nonzero(random.random((USERS, ITEMS)) < 3 / (np.arange(ITEMS) + 6))
    monkeypatch.setattr(plan, "MOST_GUESSED", 1e-4)
    monkeypatch.setattr(plan, "CHEAP_WORK", 0)
    summary = als().fit(Ratings.from_arrays(users, items), test_size=0.2).summary
    assert summary["test_ndcg_at_10"] > 0.7 * summary["baseline_ndcg_at_10"]


def test_the_slice_that_steers_is_learnt_in_the_end():
    searched = als().fit(clicks())
    assert {epoch.phase for epoch in searched.history} == {"trial", "train"}
    assert searched.parameters.items.masses.tolist() == searched.trained.item_counts.tolist()


def test_validation_steers_in_place_of_the_slice_and_test_ratings_never_do():
    train, held_out = clicks().split(0.2)
    assert {epoch.phase for epoch in als().fit(train, validation=held_out).history} == {"train"}
    assert_same_model(als().fit(train, test=held_out), als().fit(train))


def test_threads_do_not_change_the_bits():
    assert_same_model(als(threads=1).fit(stars()), als(threads=3).fit(stars()))


@pytest.mark.parametrize("size", [2, 3])
def test_ranks_learn_what_one_process_does(size):
    alone = als().fit(stars())
    models = run_ranks(size, lambda comm: als(comm=comm).fit(stars()))
    assert_same_model(models[0], models[-1])
    np.testing.assert_allclose(scores(models[0]), scores(alone), atol=2e-3)
    np.testing.assert_equal(models[0].trained.seen_codes, alone.trained.seen_codes)


def test_ranks_that_hold_parts_save_a_model_that_explains(tmp_path):
    def work(comm):
        part = (column[comm.rank :: 2] for column in choices())
        fpsgd(comm=comm).fit(Ratings.from_arrays(*part)).save(tmp_path / "model.npz")

    run_ranks(2, work)
    saved, alone = gpucf.load(tmp_path / "model.npz"), fpsgd().fit(stars())
    np.testing.assert_equal(saved.trained.seen_codes, alone.trained.seen_codes)
    assert saved.explain(3, 0)[0].tolist() == alone.explain(3, 0)[0].tolist()


def test_a_gpu_learns_what_the_cpu_does(gpu):
    on_gpu, on_cpu = (als(device=device, epochs=3).fit(stars()) for device in ("cuda", "cpu"))
    np.testing.assert_allclose(scores(on_gpu), scores(on_cpu), atol=2e-3)


@pytest.mark.parametrize("make", [als, fpsgd])
@pytest.mark.parametrize("sweep", [1, 3, -1])
def test_a_job_that_stops_in_any_sweep_ends_as_an_unbroken_one(make, sweep, tmp_path, monkeypatch):
    run_epoch, sweeps, fatal = plan.AlsTrainer.run_epoch, [], None

    def counted(trainer, epoch):
        if len(sweeps) == fatal:
            raise InterruptedError
        sweeps.append(epoch)
        return run_epoch(trainer, epoch)

    monkeypatch.setattr(plan.AlsTrainer, "run_epoch", counted)
    unbroken, total = make().fit(stars()), len(sweeps)
    model, fatal = make(checkpoint=tmp_path / "job", checkpoint_interval=0), total + sweep % total
    with pytest.raises(InterruptedError):
        model.fit(stars())
    fatal = None
    assert_same_model(model.fit(stars()), unbroken)
    assert len(sweeps) == 2 * total


def test_a_warm_start_is_short_keeps_its_width_and_learns_new_rows():
    users, items, _ = choices()
    is_old = (users < 500) & (items != 1)
    old = als().fit(Ratings.from_arrays(users[is_old], items[is_old]), test_size=0.2)
    warm = als(factors=None).fit(clicks(), test_size=0.2, warm_start=old)
    cold = als().fit(clicks(), test_size=0.2)
    assert len(warm.history) < len(cold.history) and warm.item_factors.shape == (ITEMS, 16)
    assert warm.summary["test_ndcg_at_10"] > 0.95 * cold.summary["test_ndcg_at_10"]
    assert warm.similar_items(1, n=3)[0][0] % 8 == 1
    with pytest.raises(OptionError, match="has 16 factors"):
        als(factors=8).fit(clicks(), test_size=0.2, warm_start=old)


@pytest.mark.parametrize(
    ("options", "share"), [({"epochs": 1}, 0.95), ({"regularization": 0.03}, 0.95), ({}, 0.3)]
)
def test_a_warm_start_searches_a_penalty_that_was_not_chosen_for_its_data(options, share):
    old = als(**options).fit(clicks().split(share)[1])
    warm, cold = als().fit(clicks(), warm_start=old), als().fit(clicks())
    assert warm.parameters.regularization == cold.parameters.regularization
    assert len(als().fit(clicks(), warm_start=warm).history) < len(cold.history)


def test_a_width_that_does_not_fit_is_lowered_if_ours_and_refused_if_given(monkeypatch):
    ratings = clicks()
    assert als(factors=None, epochs=1).fit(ratings).item_factors.shape[1] == 32
    monkeypatch.setattr(resources, "free_memory", lambda: 350_000)
    assert als(factors=None, epochs=1).fit(ratings).item_factors.shape[1] == 16
    with pytest.raises(TooLargeError, match="ALS with 32 factors"):
        als(factors=32).fit(ratings)


@pytest.mark.parametrize("value", [np.inf, np.nan])
def test_a_confidence_that_is_not_finite_is_refused(value):
    with pytest.raises(DataError, match="not a finite number"):
        als().fit(Ratings.from_arrays([1, 2], [1, 2], [1, value]))
    with pytest.raises(DataError, match="not a finite number"):
        als(epochs=1).fit(stars()).recommend_from([1], [value])


def test_tune_searches_the_penalty_and_the_weight_of_unclicked_cells():
    tuned = gpucf.tune(gpucf.Auto(given={"factors": 16}, device="cpu"), clicks(), trials=3)
    assert tuned.algorithm == "als" and tuned.score >= tuned.default_score
    assert {"regularization", "unclicked_weight"} < tuned.trials[-1].keys()
    searched = (
        {"regularization", "unclicked_weight"} if tuned.score > tuned.default_score else set()
    )
    assert tuned.options.keys() == {"factors"} | searched


VALUES = st.sampled_from([-1, 0, 1e-30, 1, 2, 5, 1e14])


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5), VALUES), min_size=1))
def test_any_tiny_table_gives_finite_lists_or_says_that_it_has_no_click(rows):
    ratings = Ratings.from_arrays(*map(list, zip(*rows, strict=True)), missing="none")
    try:
        model = als().fit(ratings)
    except DataError as error:
        assert "none is a click" in str(error) and ratings.matrix.values.max() <= 0
    else:
        assert np.isfinite(model.recommend(include_seen=True)[1]).all()


def test_ranks_that_hold_parts_know_that_the_values_are_counts():
    users, items, _ = choices()
    frame = pd.DataFrame({"user": users, "item": items, "count": 1 + items % 4})
    models = run_ranks(2, lambda comm: als(comm=comm, epochs=1).fit(frame.iloc[comm.rank :: 2]))
    assert {model.trained.liking.kind for model in models} == {"counts"}


def stop_in_sweep_three(epoch):
    if epoch.number == 3:
        raise InterruptedError


def test_a_checkpoint_keeps_its_width_and_its_kind_of_values(tmp_path, monkeypatch, caplog):
    model = als(factors=None, checkpoint=tmp_path / "job", checkpoint_interval=0)
    with monkeypatch.context() as patch, pytest.raises(InterruptedError):
        patch.setattr(resources, "free_memory", lambda: 350_000)
        model.fit(stars(), on_epoch=stop_in_sweep_three)
    model.fit(replace(stars(), has_counts=True))
    assert "as counts has changed" in caplog.text
    (tmp_path / "job.stale").replace(tmp_path / "job")
    assert model.fit(stars()).item_factors.shape[1] == 16


def test_training_and_evaluate_agree_on_hits_of_another_kind():
    for train, test in (stars(), clicks()), (clicks(), stars()):
        test = test.split(0.2)[1]
        model = als(epochs=2).fit(train.split(0.2)[0], test=test)
        assert model.summary["test_ndcg_at_10"] == pytest.approx(model.evaluate(test)["ndcg_at_10"])


def test_a_warm_start_learns_new_users_who_have_only_new_items():
    users, items, _ = choices()
    both = Ratings.from_arrays([*users, *users + 1000], [*items, *items + 1000])
    warm = als().fit(both, warm_start=als().fit(clicks()))
    assert warm.recommend(1003, n=5)[0].min() >= 1000


def test_a_penalty_that_crushes_the_factors_is_no_silent_one(caplog):
    with pytest.raises(OptionError, match="every factor to 0"):
        als(regularization=1, epochs=20).fit(clicks())
    als(regularization=0.07, epochs=20).fit(clicks())
    assert "much the same list" in caplog.text


def test_heavier_unclicked_cells_lower_the_scores():
    light, heavy = (als(unclicked_weight=w, epochs=4).fit(clicks()) for w in (3, 30))
    assert scores(heavy).mean() < scores(light).mean() / 3


def test_a_wild_count_is_remembered_as_it_was_learnt():
    users, items, values = choices()
    counts = pd.Series([1e9, *np.ceil(values[1:])], name="count")
    model = als(epochs=1).fit(Ratings.from_arrays(users, items, counts))
    remembered = model.trained.clicks_of(np.array([0])).values.sum()
    assert remembered == pytest.approx(model.parameters.users.masses[0])
