"""Codes for "not rated" and counts, which could be read wrongly with no error."""

import numpy as np
import pandas as pd
import pytest

from gpucf import Ratings, read_ratings
from gpucf.data.shards.ratings import shard_ratings
from gpucf.errors import DataError, OptionError
from tests.data.helpers import triples
from tests.io.conftest import on_ranks
from tests.ranks.threads import run_ranks


def rated(values):
    return [(n // 10, n % 10, float(value)) for n, value in enumerate(values)]


@pytest.mark.parametrize(
    ("scale", "code"),
    [(np.linspace(-10, 10, 40), 99), (range(1, 6), -1), (range(6, 11), 0), (range(1, 6), 9)],
)
def test_a_code_for_not_rated_stops_the_read(load, scale, code):
    rows = rated(code if n % 3 == 0 else value for n, value in enumerate(np.resize(scale, 120)))
    with pytest.raises(DataError, match=rf"--missing\) to {code}\."):
        load("user,item,rating", rows)
    kept = load("user,item,rating", rows, missing=code)[0]
    assert [row[:2] for row in kept] == [row[:2] for row in rows if row[2] != code]
    assert len(load("user,item,rating", rows, missing="none")[0]) == 120
    assert len(load("user,item,plays", rows)[0]) == 120


@pytest.mark.parametrize(
    ("scale", "codes", "strays"),
    [
        (range(1, 6), (98, 99), []),
        (range(1, 6), (-9, -8), []),
        (range(1, 6), (-1, 99), []),
        (range(1, 6), (99,), [97]),
        (range(6, 11), (-1,), [0]),
        (range(1, 6), (-1,), [0]),
        (np.linspace(-10, 10, 400), (98, 99), [50]),
    ],
)
def test_codes_are_not_hidden_by_each_other_or_by_strays(load, scale, codes, strays):
    rows = rated([*np.resize(scale, 400), *np.resize(codes, 100), *strays])
    listed = ",".join(map(str, codes))
    with pytest.raises(DataError, match=rf"--missing\) to {listed}[.,]"):
        load("user,item,rating", rows)
    for missing in (codes, listed):
        assert len(load("user,item,rating", rows, missing=missing)[0]) == 400 + len(strays)


@pytest.mark.parametrize(("count", "every"), [(100_000, 125), (100_000, 999), (1000, 333)])
def test_a_code_too_common_for_training_to_clamp_stops_the_read(count, every):
    values = np.resize([1, 2, 3, 4, 5], count)
    values[::every] = 99
    with pytest.raises(DataError, match="are 99"):
        Ratings.from_arrays(*np.divmod(np.arange(count), 71), values)


def test_a_heavy_weight_is_no_code(load):
    assert len(load("user,item,weight", rated(np.resize([1, 1, 1, 2, 3, 10, 1], 200)))[0]) == 200
    with pytest.raises(DataError, match="are 99"):
        load("user,item,weight", rated(np.resize([1, 1, 1, 2, 3, 99, 1], 200)))


def test_ratings_remember_their_codes(write, command, tmp_path):
    path = write("user,item,rating\n1,1,-8\n1,2,4\n2,1,-9\n2,2,5\n3,1,2\n")
    ratings = read_ratings(path, missing=[-8, -9])
    parts = run_ranks(2, lambda c: shard_ratings("", None if c.rank else ratings, c, 1).ratings)
    for one in (ratings, *ratings.split(), *parts, *on_ranks(path, missing="-8,-9")):
        assert one.missing == (-9, -8)
    assert read_ratings(path).missing == read_ratings(path, missing="none").missing == ()
    assert "2 rows" in command("convert", path, tmp_path / "r.pq", "--missing=-9,-8")[2]


def test_a_code_is_found_in_a_large_set_despite_a_stray_value():
    values = np.resize([1, 2, 3, 4, 5, 99, 4], 100_000)
    values[::5000] = 999
    with pytest.raises(DataError, match="are 99"):
        Ratings.from_arrays(*np.divmod(np.arange(100_000), 70), values)


@pytest.mark.parametrize(
    "values",
    [
        np.resize(range(11), 200),
        np.resize([-1, 1], 200),
        np.resize([1, 2, 99], 200),
        np.resize([1, 4, 4.5, 5, 5, 5, 5], 200),
        np.resize([0, 2, 3, 4, 5, 5, 5], 200),
        np.resize([1, 2, 3, 5, 5, 5, 5], 200),
        [0, 7, 8, 9, 0, 10],
        [1, 500, 2, 3, 500],
        [*np.resize([0, 3, 4, 5, 6, 7, 8], 600), 1, 2],
        np.resize([-3, -2, -1, 1, 2, 3, 1], 200),
        np.resize([1, 2, 3, 8, 9, 10, 1], 200),
        [*np.resize(range(1, 6), 200), 999],
        [20_000 if n % 10 == 0 else 5 + n % 95 for n in range(400)],  # one dear item
    ],
)
def test_other_values_are_no_code(values):
    assert len(Ratings.from_arrays(*zip(*rated(values), strict=True))) == len(values)


def test_a_dropped_row_leaves_no_trace(read, write, command, tmp_path):
    content = "user,item,rating\nann,lamp,4\nann,lamp,-1\nbob,desk,-1\n"
    ratings = read(content, missing=-1)
    assert triples(ratings) == [("ann", "lamp", 4)]
    assert (len(ratings.users), len(ratings.items)) == (1, 1)
    status, _, notes = command("convert", write(content), tmp_path / "r.pq", "--missing", "-1")
    assert status == 0 and '2 rows of "not rated" dropped' in notes
    with pytest.raises(DataError, match="every value"):
        read("1,2,99\n", missing=99)
    with pytest.raises(DataError, match="position 1"):
        Ratings.from_arrays(["a", ""], [1, 2], [99, 1], missing=99)
    with pytest.raises(OptionError, match="--missing"):
        Ratings.from_arrays([1], [1], [1], missing="often")


@pytest.mark.parametrize(
    ("name", "options", "value"),
    [
        *((name, {}, 31) for name in ("plays", "count", "Quantity", "playCount", "click_count")),
        ("n_purchases", {"columns": "1,2,3"}, 31),
        ("discount", {"columns": "1,2,3"}, 1),
        ("plays", {"duplicates": "latest"}, 1),
        ("rating", {}, 1),
    ],
)
def test_counts_add_up(load, name, options, value):
    assert load(f"user,item,{name}", [(1, 2, 30), (1, 2, 1)], **options)[0] == [(1, 2, value)]


def test_a_series_named_as_a_count_adds_up():
    plays = pd.Series([30, 1], name="plays")
    assert triples(Ratings.from_arrays([1, 1], [2, 2], plays)) == [(1, 2, 31)]


def test_counts_stay_counts_through_convert(write, command, tmp_path):
    source, output = write("user,item,plays\n1,2,30\n1,2,1\n"), tmp_path / "old.parquet"
    assert command("convert", source, output)[0] == 0
    assert triples(read_ratings([output, source])) == [(1, 2, 62)]
    with pytest.raises(DataError, match=r"counts.*--duplicates"):
        read_ratings([output, write("user,item,rating\n1,2,5\n", "stars.csv")])
