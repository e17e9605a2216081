import logging

import numpy as np
import pyarrow.csv
import pyarrow.parquet
import pytest

import gpucf
from gpucf import Ratings, read_ratings
from gpucf.errors import DataError, OptionError
from tests.ranks.threads import run_ranks

WEIGHTS = "view=1,addtocart=3,purchase=10"
LOG = """timestamp,visitorid,event,itemid,transactionid,quantity,price
1700000000000,7,purchase,31,5,2,9.5
1700000005000,7,View,31,,,9.5
1700000009000,8,addtocart,32,,,1.5
"""


@pytest.fixture(params=["text", "uneven text", "parquet", "frame"])
def read(request, tmp_path):
    path = tmp_path / "log.csv"
    path.write_text(LOG + (LOG.splitlines()[0] if request.param == "uneven text" else ""))
    if request.param == "frame":
        return lambda **options: Ratings.from_frame(pyarrow.csv.read_csv(path), **options)
    if request.param == "parquet":
        pyarrow.parquet.write_table(pyarrow.csv.read_csv(path), path)
    return lambda **options: read_ratings(path, **options)


def test_events_add_up_by_their_weights(read, caplog):
    with caplog.at_level(logging.INFO, "gpucf"):
        plain = read()
    assert '"addtocart" (1), "purchase" (1), "view" (1); each weighs 1' in caplog.text
    assert plain.matrix.values.tolist() == [2, 1]
    assert plain.has_counts and plain.events == {} and plain.timestamps is not None
    assert read(events=WEIGHTS).matrix.values.tolist() == [11, 3]
    assert read(events={"view": 0, "addtocart": 0, "purchase": 2}).matrix.values.tolist() == [2, 0]


def test_what_would_misweigh_events_is_refused(read):
    with pytest.raises(DataError, match=r'does not name: "addtocart" \(1\), "purchase" \(1\)'):
        read(events="view=1")
    with pytest.raises(DataError, match="no column of events"):
        read(events=WEIGHTS, columns="visitorid,itemid")
    with pytest.raises(DataError, match="erase"):
        read(duplicates="latest")


@pytest.mark.parametrize("events", ["view", "view=-1", "view=0", "a=1,A=2", "a=nan", {}, 3])
def test_bad_weights_are_refused(events):
    with pytest.raises(OptionError, match="--events"):
        gpucf.ReadOptions(events=events)


@pytest.mark.parametrize(
    ("text", "options", "value"),
    [
        ("user,item,action,rating\n1,2,rate,4\n", {}, 4),
        ("user,event,rating\n1,opera,4\n", {}, 4),
        ("user,item,behavior_type\n1,2,4\n", {"events": "4=7"}, 7),
        ("user,item,what\n1,2,buy\n", {"events": "buy=7", "columns": "user,item,what"}, 7),
        ("user,item,event\n1,2,buy\n1,2,\n", {"skip_bad_lines": True}, 1),
    ],
)
def test_which_column_holds_the_values(text, options, value, tmp_path):
    (tmp_path / "log.csv").write_text(text)
    assert read_ratings(tmp_path / "log.csv", **options).matrix.values.tolist() == [value]


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_log_trains_als_and_updates_keep_its_weights(ranks, tmp_path):
    random, path, saved = np.random.default_rng(0), tmp_path / "log.csv", tmp_path / "m.npz"
    rows = [f"{user},{item},view" for user, item in random.integers(40, size=(400, 2))]
    path.write_text("\n".join(["user,item,event", *rows, "1,1,purchase"]))

    def work(comm):
        model = gpucf.Auto(comm=comm, threads=1, device="cpu", epochs=2, given={"factors": 16})
        model.fit(path, read_options=gpucf.ReadOptions(events=WEIGHTS)).save(saved)

    run_ranks(ranks, work)
    model = gpucf.load(saved)
    assert model.trained_algorithm == "als"
    path.write_text("user,item,event\n1,1,view\n")
    with pytest.raises(DataError, match=f"to {WEIGHTS}"):
        model.update(read_ratings(path))
    before = model.trained.seen_codes.copy()
    model.update(read_ratings(path, events=WEIGHTS))
    np.testing.assert_array_equal(model.trained.seen_codes, before)

    def after(event):
        model.update(Ratings.from_arrays([1], [99], [event], events=WEIGHTS))
        return model.trained.parameters.arrays()

    np.testing.assert_equal(after("purchase"), after("view"))  # of an item that is new


def test_a_column_of_weights_beside_the_events_adds_up(tmp_path):
    path = tmp_path / "log.csv"
    path.write_text("user,item,event,weight\n1,10,purchase,10\n1,10,view,1\n2,11,view,1\n")
    assert read_ratings(path).matrix.values.tolist() == [11, 1]


def test_a_warm_start_does_not_silently_drop_the_weights(tmp_path):
    (path := tmp_path / "log.csv").write_text(LOG)
    old = gpucf.ALS(epochs=1).fit(read_ratings(path, events=WEIGHTS))
    with pytest.raises(OptionError, match="purchase=10"):
        gpucf.ALS(epochs=1).fit(path, warm_start=old)
