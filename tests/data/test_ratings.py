import datetime
import logging

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse

from gpucf import Ratings, resources
from gpucf.data import sorting, splits
from gpucf.data.columns import as_times
from gpucf.errors import DataError, OptionError, TooLargeError
from tests.data.helpers import ROWS, last_wins, random_triples, triples


@pytest.mark.parametrize(
    "shape", [(1, 1, 1), (5000, 1, 3), (300_000, 900, 700), (200_000, 10**6, 10**12)]
)
def test_the_matrix_is_sorted_and_the_last_row_wins(shape):
    columns = random_triples(*shape)
    assert triples(Ratings.from_arrays(*columns, threads=3)) == last_wins(*columns)


@pytest.mark.parametrize(
    ("options", "value"),
    [
        ({}, 2),
        ({"timestamps": [5, 9, 0, 7]}, 6),
        ({"timestamps": [9, 9, 0, 7]}, 6),
        ({"timestamps": ["2024-02-01", "2024-01-31", "", "2023-12-31"]}, 1),
        ({"duplicates": "mean"}, 3),
        ({"duplicates": "sum"}, 9),
    ],
)
def test_duplicates(options, value, caplog):
    with caplog.at_level(logging.INFO, "gpucf"):
        ratings = Ratings.from_arrays([1, 1, 2, 1], list("aaaa"), [1, 6, 4, 2], **options)
    assert triples(ratings) == [(1, "a", value), (2, "a", 4)]
    assert "2 duplicates merged" in caplog.text


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        ([1, 2], {"duplicates": "error"}, 'User "1" rates item "a" more than once'),
        ([1, 2], {"timestamps": ["01/02/2024", "02/01/2024"]}, "unclear timestamp"),
        ([3e38, 3e38], {"duplicates": "sum"}, "too large"),
        ([1, np.nan], {}, 'position 1, the rating "nan"'),
        ([1, 1e39], {}, "not a finite number"),
        ([1, "good"], {}, '"good"'),
        (pl.Series([1, None]), {}, "missing"),
        ([1], {}, "2 users, 2 items, 1 values"),
    ],
)
def test_bad_arrays(values, options, message):
    with pytest.raises(DataError, match=message):
        Ratings.from_arrays([1, 1], ["a", "a"], values, **options)


def test_clicks_are_ones_until_they_are_summed():
    clicks = Ratings.from_arrays([1, 1], [2, 2])
    counts = Ratings.from_arrays([1, 1], [2, 2], duplicates="sum")
    assert (clicks.has_values, triples(clicks)) == (False, [(1, 2, 1)])
    assert (counts.has_values, triples(counts)) == (True, [(1, 2, 2)])


@pytest.mark.parametrize(
    "day",
    [
        [86400],
        ["1970-01-02"],
        ["1970-01-02T01:00:00+01:00"],
        ["1970-01-02 00:00:00.000000000 UTC"],
        ["1970/1/2 0:00"],
        ["2.1.1970"],
        [datetime.datetime(1970, 1, 2)],
        np.array(["1970-01-02"], "M8[D]"),
        pa.array([datetime.date(1970, 1, 2)]),
        pd.to_datetime(["1970-01-02"], utc=True).to_series(),
    ],
)
def test_dates_become_seconds(day):
    assert as_times(day).tolist() == [86400]


def test_a_late_day_settles_the_order_of_day_and_month():
    american = as_times(["1/2/1970 12:00 AM", "1/1/1970 1:00:00 PM", "1/13/1970 12:00 PM"])
    assert (american / 3600).tolist() == [24, 13, 300]
    assert (as_times(["02/01/1970", "13/01/1970"]) / 86400).tolist() == [1, 12]
    assert np.isnan(as_times(["1/13/1970", "13/1/1970"])).all()


def test_impossible_dates_are_unknown():
    times = as_times(["0000-00-00", "1970-01-02", None, "soon"])
    np.testing.assert_array_equal(times, [np.nan, 86400, np.nan, np.nan])


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pl.LazyFrame, pa.table])
def test_frames(make):
    users, items, values = map(list, zip(*ROWS, strict=True))
    frame = make({"Score": values, "note": items, "movie_id": items, "User-ID": users})
    assert triples(Ratings.from_frame(frame)) == ROWS
    assert triples(Ratings.from_frame(frame, columns=["User-ID", "note", "Score"])) == ROWS
    assert not Ratings.from_frame(frame, columns="4,3").has_values
    with pytest.raises(DataError, match="--columns"):
        Ratings.from_frame(make({"a": users, "b": items, "c": values}))


def test_frames_with_numbered_columns():
    assert triples(Ratings.from_frame(pd.DataFrame(ROWS))) == ROWS
    assert triples(Ratings.from_frame(pd.DataFrame(ROWS), columns=[0, 1, 2])) == ROWS


@pytest.mark.parametrize("form", ["coo", "csr", "csc", "dok", "lil"])
def test_a_stored_zero_is_a_rating(form):
    users, items, values = zip(*ROWS, strict=True)
    matrix = sparse.coo_array((values, (users, items))).asformat(form)
    assert triples(Ratings.from_sparse(matrix)) == ROWS


def test_too_many_ratings_are_refused_before_sorting(monkeypatch):
    monkeypatch.setattr(resources, "free_memory", lambda: 1000)
    with pytest.raises(TooLargeError, match="50,000 ratings"):
        Ratings.from_arrays(*random_triples(50_000, 9, 9))


@pytest.fixture
def ratings(monkeypatch):
    monkeypatch.setattr(splits, "_TASK_RATINGS", 3000)
    return Ratings.from_arrays(*random_triples(20_000, 400, 900), timestamps=np.arange(20_000))


@pytest.mark.parametrize("by", ["random", "time", "user"])
def test_a_split_divides_the_ratings(ratings, by):
    # A pair that repeats may fall on both sides of a cut in time, so these have none.
    ratings = Ratings.from_arrays(*ratings.to_arrays(), timestamps=ratings.timestamps)
    train, test = ratings.split(0.2, seed=2**64 - 1, by=by)
    assert sorted(triples(train) + triples(test)) == triples(ratings)
    assert sorted([*train.timestamps, *test.timestamps]) == sorted(ratings.timestamps)
    assert len(test) / len(ratings) == pytest.approx(0.2, abs=0.01)
    assert test.users is ratings.users and train.items is ratings.items
    if by == "time":
        assert train.timestamps.max() < test.timestamps.min()
    if by == "user":
        assert abs(np.diff(test.matrix.offsets) - 0.2 * np.diff(ratings.matrix.offsets)).max() < 1


def test_a_pair_keeps_its_side_as_the_data_change(ratings):
    rows = triples(ratings)[::2]
    other = Ratings.from_arrays(*zip(*rows, ("new", "new", 1), strict=True))
    held_out = {(int(u), int(i), r) for u, i, r in triples(other.split(0.3, 5)[1]) if u != "new"}
    assert held_out == set(triples(ratings.split(0.3, 5)[1])) & set(rows)


def test_the_mask_follows_the_fractions_and_seeds_are_independent(ratings):
    users = ratings.users.hashes()[ratings.user_rows()]
    fractions = splits.pair_fractions(users, ratings.items.hashes()[ratings.matrix.columns], 1)
    first, second = (splits.held_out_mask(ratings, 0.5, seed) for seed in (1, 2))
    np.testing.assert_array_equal(first, fractions < 0.5)
    assert (first == second).mean() == pytest.approx(0.5, abs=0.02)


def test_folds_test_each_rating_once(ratings):
    folds = list(ratings.folds(3, seed=1))
    assert sorted(row for _, test in folds for row in triples(test)) == triples(ratings)
    assert all(len(train) + len(test) == len(ratings) for train, test in folds)


def test_impossible_splits(ratings):
    with pytest.raises(OptionError, match="fraction"):
        ratings.split(10)
    with pytest.raises(DataError, match="timestamp"):
        Ratings.from_arrays([1], [1]).split(by="time")
    with pytest.raises(DataError, match="booleans"):
        ratings.select([0, 1])
    assert len(ratings.select(np.zeros(len(ratings), bool))) == 0


@pytest.mark.parametrize("share", [0.01, 0.3, 0.99])
def test_a_split_by_user_takes_the_pairs_of_least_fraction(share):
    random = np.random.default_rng(0)
    users = (random.pareto(0.7, 20_000) % 500).astype(int)
    ratings = Ratings.from_arrays(users, random.integers(0, 5000, len(users)))
    mask, rows = splits.per_user_mask(ratings, share, 7, 2), ratings.user_rows()
    hashes = ratings.users.hashes()[rows], ratings.items.hashes()[ratings.matrix.columns]
    fractions = splits.pair_fractions(*hashes, 7)
    for user in range(len(ratings.users)):
        own, held = fractions[rows == user], mask[rows == user]
        assert abs(held.sum() - min(share * len(own), len(own) - 1)) < 1
        assert own[held].max(initial=0) < own[~held].min()


def test_keys_of_over_32_bits_are_sorted_too():
    random = np.random.default_rng(0)
    users, items = random.permutation(140_000), random.permutation(140_000)
    values = random.integers(1, 6, len(users))
    packed = sorting.Piece(lambda: users, lambda: items, values.astype(np.uint8), None)
    matrix = sorting.sort_triples([packed], len(users), len(users), len(items), "latest", 2).matrix
    order = users.argsort()
    assert np.array_equal(matrix.columns, items[order])
    assert np.array_equal(matrix.values, values[order])
