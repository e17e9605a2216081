import contextlib
import logging

import numpy as np
import pytest

import gpucf
from gpucf.errors import DataError
from tests.planted import FACTORS


def pairs(users, items, count=400):
    random = np.random.default_rng(count)
    return random.choice(users, count), random.choice(items, count)


def model_of(users, items):
    users, items = pairs(users, items, 6000)
    ratings = gpucf.Ratings.from_arrays(users, items, np.arange(6000) % 5)
    return gpucf.FPSGD(factors=FACTORS, epochs=1).fit(ratings)


def each_call(model, users, items):
    ratings = gpucf.Ratings.from_arrays(users, items, np.full(len(users), 3))
    yield lambda: model.predict(users, items)
    yield lambda: model.evaluate(ratings)
    yield lambda: model.update(ratings)


RANGES = [(300, 120), (120, 300), (200, 170), (600, 20)]


@pytest.mark.parametrize(
    ("users", "items"),
    [*RANGES, (np.arange(100), np.arange(500, 600)), (list("abcdefgh"), list("stuvwxyz"))],
)
def test_swapped_columns_are_refused_even_where_the_ranges_overlap(users, items):
    for call in each_call(model_of(users, items), *pairs(items, users)):
        with pytest.raises(DataError, match="look swapped"):
            call()


@pytest.mark.parametrize("share", [0.1, 0.5, 1])
@pytest.mark.parametrize("side", [0, 1])
@pytest.mark.parametrize("sizes", RANGES)
def test_newcomers_are_not_taken_for_a_swap(sizes, side, share, caplog):
    """They get the next numbers, which the other side may already use."""
    columns = pairs(*sizes)
    new = slice(int(400 * share))
    columns[side][new] = sizes[side] + columns[side][new] % 20
    columns[1 - side][0] = 5000
    with caplog.at_level(logging.INFO, "gpucf"):
        results = [call() for call in each_call(model_of(*sizes), *columns)]
    assert np.isfinite(results[0]).all()
    assert f"({share:.1%}) {'an unknown item' if side else 'name an unknown user'}" in caplog.text


def test_a_few_busy_newcomers_are_no_evidence():
    """Their ids are items', and the items that they rate have the ids of users."""
    for call in each_call(model_of(100, 300), *pairs([1, 2, 100, 101], 100)):
        assert call() is not None


@pytest.mark.parametrize("count", [3, 400])
def test_ids_that_are_spelled_another_way_are_refused_unless_they_are_few(count):
    users, items = (np.char.add("#", column.astype(str)) for column in pairs(300, 120, count))
    with pytest.raises(DataError, match="Nearly all") if count > 3 else contextlib.nullcontext():
        assert np.isfinite(model_of(300, 120).predict(users, items)).all()


def test_items_are_not_taken_for_new_users():
    model = model_of(np.arange(100), np.arange(500, 600))
    with pytest.raises(DataError, match="known as items"):
        model.recommend(model.item_ids)
    assert model.recommend(np.arange(100, 200))[0].shape == (100, 10)


PLAIN, PADDED = np.arange(50, 200), np.array([f"{number:03}" for number in range(50, 200)])


@pytest.mark.parametrize(("known", "given"), [(PADDED, PLAIN), (PLAIN, PADDED)])
def test_ids_that_lost_their_leading_zeros_are_refused(known, given):
    users = np.arange(1000, 1100)
    model = model_of(users, known)
    for call in (
        *each_call(model, *pairs(users, given)),
        lambda: model.predict(1000, given),
        lambda: model.similar_items(given),
        lambda: model.recommend(1000, deny=given[:1]),
    ):
        with pytest.raises(DataError, match="leading zeros"):
            call()
    assert np.isfinite(model.predict(1000, given[0])).all()


def test_a_model_with_both_spellings_keeps_them_apart():
    users = np.arange(1000, 1100)
    model = model_of(users, [*PADDED, "7"])
    model.update(gpucf.Ratings.from_arrays(*pairs(users, PLAIN), np.full(400, 3)))
    assert {"050", "50", "099", "99"} & set(model.item_ids) > {"050", "099"}
