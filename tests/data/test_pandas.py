from datetime import time

import pandas as pd
import pytest

from gpucf import Ratings, read_ratings
from gpucf.errors import DataError
from tests.data.helpers import ROWS, triples

FRAME = pd.DataFrame(ROWS, columns=["user", "item", "rating"])


@pytest.mark.parametrize("index", ["user", ["item", "user"]])
@pytest.mark.parametrize("drop", [True, False])
def test_ids_may_be_in_the_index(index, drop):
    assert triples(Ratings.from_frame(FRAME.set_index(index, drop=drop))) == ROWS


def test_a_level_of_any_name_can_be_asked_for():
    frame = FRAME.rename(columns={"user": "who"}).set_index("who")
    assert triples(Ratings.from_frame(frame, "who,item,rating")) == ROWS


def test_a_time_index_decides_which_rating_is_the_latest():
    index = pd.DatetimeIndex(["2024-02-01", "2024-01-01"], name="date")
    frame = pd.DataFrame({"user": 1, "item": 2, "rating": [5, 1]}, index)
    assert triples(Ratings.from_frame(frame)) == [(1, 2, 5)]


def test_a_pivot_table_of_three_items_is_not_taken_for_triples():
    frame = pd.DataFrame([[5, 3, 4], [4, 2, 1]], pd.Index([7, 8], name="user"), [1, 2, 3])
    with pytest.raises(DataError, match="wide matrix"):
        Ratings.from_frame(frame)


def test_the_saved_index_of_a_filtered_frame_is_no_column(tmp_path):
    pd.DataFrame(ROWS, index=[9, 3, 4, 1, 0, 7]).to_parquet(tmp_path / "ratings.parquet")
    assert triples(read_ratings(tmp_path / "ratings.parquet")) == ROWS


def test_unnamed_columns_are_judged_as_in_a_file():
    timed = pd.DataFrame([(1, 2, 5, 964982703), (1, 2, 1, 864982703)])
    assert triples(Ratings.from_frame(timed)) == [(1, 2, 5)]
    with pytest.raises(DataError, match="more like a time"):
        Ratings.from_frame(pd.DataFrame([(1, 2, 964982703)]))


@pytest.mark.parametrize("clocks", [["1:00 PM", "9:30 AM"], [time(13), time(9, 30)]])
@pytest.mark.parametrize("columns", [None, "user,item,rating"])
def test_a_time_of_day_beside_the_date_counts(tmp_path, write, clocks, columns):
    frame = pd.DataFrame(
        {"user": 1, "item": 2, "rating": [5, 1], "Date": "2024-01-31", "Time": clocks}
    )
    frame.to_parquet(tmp_path / "ratings.parquet")
    text = frame.to_csv(index=False)
    files = [tmp_path / "ratings.parquet", write(text), write(text + "# end\n", "uneven.csv")]
    found = [read_ratings(file, columns=columns) for file in files]
    for ratings in [*found, Ratings.from_frame(frame, columns)]:
        assert triples(ratings) == [(1, 2, 5)]
        assert ratings.timestamps.tolist() == [pd.Timestamp("2024-01-31 13:00Z").timestamp()]
