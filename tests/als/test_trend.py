"""Lists follow what is being chosen now, where the times say something."""

import numpy as np
import pytest

import gpucf
from gpucf import ALS, FPSGD, Ratings
from gpucf.errors import OptionError
from tests.planted import FACTORS
from tests.ranks.threads import run_ranks

USERS, ITEMS, DAY, START = 600, 200, 86_400, 1.6e9


def purchases(seasonal=True, days=(0, 200), count=16_000, seed=0):
    """Each item sells in a season of its own, mostly to the users of its kind."""
    random = np.random.default_rng(seed)
    when = random.uniform(*days, count)
    users = random.integers(0, USERS, count)
    near = when + random.normal(0, 8, count) if seasonal else random.uniform(0, ITEMS, count)
    items = (
        near.astype(int) // 4 * 4 % ITEMS
        + np.where(random.random(count) < 0.8, users, when.astype(int)) % 4
    )
    return users, items, START + when * DAY


def timed(users, items, times, values=None):
    return Ratings.from_arrays(users, items, values, timestamps=times)


def als(**options):
    return ALS(**{"factors": 16, "device": "cpu", "threads": 1} | options)


PAST = purchases(days=(0, 170))
FUTURE = timed(*purchases(days=(170, 176), count=900, seed=1), values=np.full(900, 5))


def ndcg(model):
    return model.evaluate(FUTURE)["ndcg_at_10"]


def test_a_trend_is_found_on_every_device_and_rank_count(device):
    plain = ndcg(als(half_life="none").fit(timed(*PAST)))
    models = [als(device=device).fit(timed(*PAST))]
    if device == "cpu":
        models += run_ranks(2, lambda comm: als(comm=comm).fit(timed(*PAST)))
    assert all(ndcg(model) > 2 * plain for model in models)


def test_a_choice_model_follows_it_and_predictions_do_not(tmp_path):
    stars = timed(*PAST, values=np.random.default_rng(0).integers(3, 6, len(PAST[0])))
    model, plain = (FPSGD(factors=FACTORS, half_life=one).fit(stars) for one in (None, "none"))
    model.save(tmp_path / "model.npz")
    assert ndcg(gpucf.load(tmp_path / "model.npz")) == ndcg(model) > 2 * ndcg(plain)
    np.testing.assert_array_equal(model.predict(3, np.arange(50)), plain.predict(3, np.arange(50)))


@pytest.mark.parametrize("kind", ["shuffled", "one moment", "mostly missing"])
def test_times_that_say_nothing_change_nothing(kind):
    users, items, times = purchases(seasonal=kind != "shuffled")
    if kind != "shuffled":
        times = np.where(
            users > 50,
            START if kind == "one moment" else np.nan,
            times if kind != "one moment" else START,
        )
    model, plain = (
        als().fit(timed(users, items, times)),
        als().fit(Ratings.from_arrays(users, items)),
    )
    np.testing.assert_equal(model.recommend(), plain.recommend())


@pytest.mark.parametrize("change", ["milliseconds", "placeholders", "zeros", "dates"])
def test_the_unit_of_time_and_a_mistyped_date_make_no_difference(change):
    users, items, times = PAST
    days = times.astype("datetime64[s]").astype("datetime64[D]").astype(str)
    times = {
        "milliseconds": times * 1000,
        "placeholders": np.where(times < START + 15 * DAY, 4e9, times),
        "zeros": np.where(users < 5, 0, times),
        "dates": np.char.replace(days, "-", "").astype(int),
    }[change]
    found, clean = (als().fit(timed(users, items, one)) for one in (times, PAST[2]))
    assert ndcg(found) == pytest.approx(ndcg(clean), rel=0.08)


def test_every_way_of_scoring_agrees_and_similar_ignores_the_trend():
    model, plain = (als(half_life=one).fit(timed(*PAST)) for one in (5, "none"))
    assert model.parameters.trend.half_life == 5
    items, scores = model.recommend(3)
    np.testing.assert_allclose(model.predict(3, items), scores, rtol=1e-4)
    gains = scores / plain.predict(3, items)
    np.testing.assert_allclose(
        model.explain(3, items)[1], plain.explain(3, items)[1] * gains[:, None], rtol=1e-3
    )
    np.testing.assert_array_equal(model.similar_items(40)[0], plain.similar_items(40)[0])
    assert model.recommend_from([])[0].min() > 140  # a stranger gets this season's items


@pytest.mark.parametrize("seen", [True, False])
def test_an_update_keeps_it_current_and_counts_a_click_once(seen, tmp_path):
    als().fit(timed(*purchases())).save(tmp_path / "model.npz", seen=seen)
    model = gpucf.load(tmp_path / "model.npz")
    users, items, times = purchases(days=(50, 56), count=2500, seed=2)
    revival = timed(users, items, times + 150 * DAY)
    assert not (abs(model.recommend_from([])[0] - 53) < 20).any()
    once = model.update(revival).parameters.trend.gains
    assert (abs(model.recommend_from([])[0] - 53) < 20).mean() > 0.7
    np.testing.assert_array_equal(model.update(revival).parameters.trend.gains, once)


def test_an_update_with_old_history_does_not_turn_the_trend_back():
    model = als().fit(timed(*PAST))
    before, (users, items, times) = ndcg(model), purchases(days=(0, 20), count=3000, seed=3)
    assert ndcg(model.update(timed(users + USERS, items, times))) > 0.97 * before


def test_the_training_clicks_are_not_counted_again():
    model = als().fit(timed(*PAST))
    gains = model.parameters.trend.gains
    np.testing.assert_array_equal(model.update(timed(*PAST)).parameters.trend.gains, gains)


def test_a_few_clicks_after_a_long_pause_do_not_take_over():
    model = als().fit(timed(*PAST))
    before = ndcg(model)
    assert ndcg(model.update(timed([1, 2], [5, 999], [START + 900 * DAY] * 2))) > 0.97 * before


@pytest.mark.parametrize("value", [0, -1, "never", np.inf])
def test_an_impossible_half_life_is_refused(value):
    with pytest.raises(OptionError, match="half_life"):
        als(half_life=value)


def test_repeat_purchases_do_not_hide_the_trend():
    users, items, times = PAST
    again = np.random.default_rng(0).random(len(users)) < 0.3
    late = np.full(again.sum(), times.max()) - np.arange(again.sum())
    repeats = timed(
        *map(np.concatenate, ([users, users[again]], [items, items[again]], [times, late]))
    )
    assert als().fit(repeats).parameters.trend is not None


def test_a_random_split_does_not_keep_a_trend_from_being_published(tmp_path):
    als(half_life="none").fit(timed(*PAST), test_size=0.2).save(tmp_path / "model.npz")
    model = als().fit(timed(*PAST), test_size=0.2)
    gpucf.publish(model, tmp_path / "model.npz", max_regression=0.02)
    assert gpucf.load(tmp_path / "model.npz").parameters.trend is not None


def test_a_few_coarse_dates_are_enough():
    users, items, times = PAST
    months = START + (times - START) // (15 * DAY) * (15 * DAY)
    assert (
        als()
        .fit(
            timed(
                users[months < months.max()],
                items[months < months.max()],
                months[months < months.max()],
            )
        )
        .parameters.trend
    )


def test_removing_a_user_moves_no_other_list():
    model = als().fit(timed(*PAST))
    model.update(timed([1] * 30, np.arange(900, 930), [PAST[2].max() + 1] * 30))
    asked = {"users": np.arange(2, USERS), "allow": np.arange(ITEMS)}
    before = model.recommend(**asked)
    np.testing.assert_equal(model.remove_users([1]).recommend(**asked), before)
