import json
from datetime import date

import numpy as np
import pytest

import gpucf
from gpucf import Ratings
from gpucf.data import partition
from gpucf.errors import DataError, OptionError
from gpucf.training import fitting
from tests.planted import planted_triples
from tests.ranks.models import small
from tests.ranks.threads import run_ranks

DAY, START = 86_400, 1_704_067_200  # 2024-01-01


def log(rows=6000):
    """Users, items, values and times. Many pairs repeat, and many rows share a day."""
    random = np.random.default_rng(0)
    users, items, values = planted_triples(users=200, items=100)
    picked = random.integers(len(users), size=rows)
    values = np.abs(values[picked]).round() + random.integers(1, 3, rows)
    return users[picked], items[picked], values, START + DAY * random.integers(100, size=rows)


def ratings_of(columns, flags=slice(None), rule="sum"):
    *triples, times = (column[flags] for column in columns)
    return Ratings.from_arrays(*triples, timestamps=times, duplicates=rule)


def written(path, columns, flags=slice(None)):
    rows = (",".join(map(str, row)) for row in zip(*(c[flags] for c in columns), strict=True))
    path.write_text("\n".join(["user,item,count,timestamp", *rows]))
    return path


def rows_of(ratings):
    return list(zip(*ratings.to_arrays(), ratings.timestamps, strict=True))


def is_last(users, times):
    return np.array(
        [
            times[users == user].min() < time == times[users == user].max()
            for user, time in zip(users, times, strict=True)
        ]
    )


@pytest.mark.parametrize("rule", ["sum", "mean", "latest"])
def test_a_cut_equals_reading_each_side_alone(rule, monkeypatch):
    monkeypatch.setattr("gpucf.data.sorting.BUCKET_RATINGS", 500)
    columns = users, _, _, times = log()
    whole, moment = ratings_of(columns, rule=rule), START + 60 * DAY
    nearest = min(np.unique(times), key=lambda time: abs(np.mean(times >= time) - 0.2))
    for sides, is_late in (
        (whole.split(0.2, by="time"), times >= nearest),
        (whole.split(test_from="2024-03-01"), times >= moment),
        (whole.split(by="last"), is_last(users, times)),
    ):
        for side, flags in zip(sides, (~is_late, is_late), strict=True):
            assert rows_of(side) == rows_of(ratings_of(columns, flags, rule))
    twice = whole.split(test_from=nearest)[0].split(test_from=moment)[0]
    assert rows_of(twice) == rows_of(ratings_of(columns, times < moment, rule))


def test_a_first_purchase_stays_in_training():
    ratings = Ratings.from_arrays(["ann", "bob", "ann"], ["milk"] * 3, timestamps=[1, 2, 9])
    train, test = ratings.split(0.3, by="time")
    assert rows_of(train) == [("ann", "milk", 1, 1), ("bob", "milk", 1, 2)]
    assert rows_of(test) == [("ann", "milk", 1, 9)]


@pytest.mark.parametrize(
    "times", [np.array([0, 1, 2]) * DAY * 1000 + START * 1000, [20240101, 20240102, 20240103]]
)
def test_a_date_takes_the_form_of_the_times(times):
    ratings = Ratings.from_arrays([1, 2, 3], [1, 1, 1], timestamps=times)
    assert len(ratings.split(test_from=date(2024, 1, 2))[1]) == 2
    with pytest.raises(DataError, match="leaves one side empty"):
        ratings.split(test_from="2025-01-01")


@pytest.mark.parametrize(
    "options",
    [
        {"by": "last", "test_size": 0.1},
        {"test_from": 5, "test_size": 0.1},
        {"test_from": 5, "by": "user"},
        {"test_from": "soon"},
    ],
)
def test_options_that_do_not_fit_are_refused(options):
    with pytest.raises(OptionError):
        ratings_of(log()).split(**options)


def test_a_partition_in_place_keeps_the_times(monkeypatch):
    monkeypatch.setattr(partition, "_RUN", 100)
    ratings, original = ratings_of(log()), ratings_of(log())
    mask = np.random.default_rng(0).random(len(ratings)) < 0.3
    split = partition.Partition(ratings, mask, in_place=True, threads=1)
    assert [*map(rows_of, (split.rest, split.held))] == [*map(rows_of, original.divide(mask))]
    split.restore()
    assert rows_of(ratings) == rows_of(original)


@pytest.mark.parametrize("split", ["random", "user", "time", "last"])
@pytest.mark.parametrize(("ranks", "form"), [(1, "file"), (3, "file"), (2, "whole"), (2, "parts")])
def test_training_gets_the_training_side_alone(split, ranks, form, tmp_path, monkeypatch):
    columns, loaded, load = log(), [], fitting.load_training_data
    path, whole = written(tmp_path / "log.csv", columns), ratings_of(columns)

    def recorded(ratings, *others):
        loaded.extend(rows_of(ratings))
        return load(ratings, *others)

    def work(comm):
        part = ratings_of(columns, columns[1] % ranks == comm.rank)
        given = {"file": path, "whole": whole, "parts": part}[form]
        small(epochs=1, choices=False, comm=comm).fit(given, split=split).save(tmp_path / "m.npz")

    monkeypatch.setattr(fitting, "load_training_data", recorded)
    run_ranks(ranks, work)
    train, model = whole.split(by=split)[0], gpucf.load(tmp_path / "m.npz")
    assert sorted(loaded) == rows_of(train)
    assert model.trained.trained_on(train).all()
    assert model.trained.trained_on(whole).sum() == len(train)
    assert "test_rmse" in model.summary


def test_a_test_side_of_strangers_and_repeats_is_not_scored(caplog):
    users, items = ["ann", "bob", "cy", "ann"], ["milk", "tea", "tea", "milk"]
    ratings = Ratings.from_arrays(users, items, timestamps=[1, 2, 8, 9])
    model = gpucf.ALS(factors=16, epochs=1, device="cpu").fit(ratings, test_from=5)
    assert model.summary["held_out"] == {"split": "time", "pairs": 2, "share": 1 - 2 / 3, "from": 8}
    assert "none is scored" in caplog.text


def test_the_gate_compares_on_the_future_of_both_models(command, tmp_path):
    columns, model = log(), tmp_path / "model.npz"
    columns[0][columns[3] == START + 78 * DAY] = 999  # only the second model knows this user
    columns[0][columns[3] == START + 88 * DAY] = 999
    flags = ["--split", "time", "--test-size", "0.2", "--max-regression", "0.5", "--json"]
    flags += ["--no-choices", "--epochs", "2", "--factors", str(small().factors), "--output", model]

    def night(days):
        path = written(tmp_path / "log.csv", columns, columns[3] < START + days * DAY)
        return command("train", path, *flags)

    assert night(90)[0] == 0
    status, out, errors = night(100)
    assert status == 0, errors
    train, test = ratings_of(columns).split(0.2, by="time")
    new = {row[:2] for row in rows_of(test) if row[0] != 999} - {row[:2] for row in rows_of(train)}
    assert json.loads(out)["comparison"]["pairs"] == len(new)
    assert "older" in night(95)[2]
